// Asks a running agent to write its snapshot and then sleep or restart, and waits for it to do so.
import type { Call } from '../framework/call.ts';
import { waitForState } from '../framework/dependencies.ts';
import type { SaveResult } from '../snapshots/index.ts';
import { ThrumError } from '../util/errors.ts';
import type { AgentsContext } from './context.ts';
import { EMPTY_SAVE_RESULT, type ParkOptions, parkAgent, reportUnsavedFiles } from './park.ts';
import { reconcileAgent } from './reconcile.ts';
import { type Agent, hasRuntime } from './record.ts';
import { dispatchAction } from './registry.ts';

type SnapshotCommand = 'sleep' | 'sleep-extended' | 'restart' | 'restart-extended';

interface ParkRequest extends Pick<ParkOptions, 'by' | 'until'> {
  timeoutMs: number;
  extended?: boolean;
}

/** The saved state from which a parked agent continues. `not running` means that there was no runtime to park. */
export const PARK_OUTCOMES = ['snapshot', 'checkpoint', 'not running'] as const;

export type ParkOutcome = (typeof PARK_OUTCOMES)[number];

const PROMPT_KEY = 'hand-over';

/** Queues the body of the slash command `command` as a prompt. Unlike the command, the body works in every runtime. */
export function requestSnapshot(
  context: AgentsContext,
  agent: Agent,
  command: SnapshotCommand,
  reason: string,
  urgent: boolean,
): void {
  const slashCommand = context.runtimes.listSlashCommands().find(({ name }) => name === command);
  const steps = slashCommand?.body.replace(' $ARGUMENTS', '').trim() ?? '';
  const text = `/thrum:${command} is due. ${reason}\n${steps}`;
  context.hooks.onQueuePrompt.call({ to: agent.id, text, key: PROMPT_KEY, onlyIn: agent.startedAt, urgent });
}

/**
 * Requests `command`, and waits until the run of `agent` ends, a dialog or a usage limit blocks it, or `timeoutMs`
 * elapses. The wait continues if the caller disconnects.
 */
export async function requestSnapshotAndWait(
  context: AgentsContext,
  agent: Agent,
  command: SnapshotCommand,
  reason: string,
  timeoutMs: number,
): Promise<void> {
  const isWaitOver = (): boolean => {
    const current = context.agentTable.get(agent.id);
    if (current?.state !== 'running' && current?.state !== 'starting') return true;
    return current.startedAt !== agent.startedAt || current.activity === 'waiting' || !!current.limitedUntil;
  };
  if (timeoutMs === 0 || isWaitOver()) return;
  requestSnapshot(context, agent, command, reason, true);
  try {
    await waitForState(context.store, context.stopSignal, timeoutMs, () => isWaitOver() || undefined);
  } catch (error) {
    // The supervisor is stopping. The agent keeps running, so the request must not apply to a later sleep.
    dispatchAction(context, agent.id, { type: 'cancelParkRequest' });
    throw error;
  } finally {
    context.hooks.onCancelPrompt.call(agent.id, PROMPT_KEY);
  }
}

/** Asks the agent `id` to sleep. If it is not asleep after `request.timeoutMs`, parks it with a checkpoint. */
export async function parkOnRequest(
  context: AgentsContext,
  call: Call,
  id: string,
  request: ParkRequest,
): Promise<SaveResult & { outcome: ParkOutcome }> {
  const { by, until, timeoutMs, extended } = request;
  const agent = await context.locks.runWithLock(id, (lock) => reconcileAgent(context, lock));
  if (hasRuntime(agent)) {
    dispatchAction(context, id, { type: 'requestPark', by, until });
    const reason = by === 'shutdown' ? 'The whole team is shutting down.' : 'You have been asked to sleep.';
    await requestSnapshotAndWait(context, agent, extended ? 'sleep-extended' : 'sleep', reason, timeoutMs);
  } else if (agent.state !== 'crashed' && !agent.wakeQueuedAt) {
    if (until && agent.state !== 'asleep') {
      const actualState = agent.state === 'running' ? 'running outside tmux' : agent.state;
      throw new ThrumError(
        'not_running',
        `Cannot set --until for agent "${id}": it is ${actualState}, expected asleep or running in tmux.`,
        `Run \`thrum wake ${id}\` first.`,
      );
    }
    if (until) dispatchAction(context, id, { type: 'setWakeCondition', by, until });
    return { ...EMPTY_SAVE_RESULT, outcome: 'not running' };
  }
  const { snapshot, saved_files, unsaved, save_error } = await ensureParked(context, call, id, request);
  if (save_error) {
    const message = `Agent "${id}" is asleep, but its work is not saved. ${save_error}`;
    throw new ThrumError('save_failed', message, 'Keep its worktree, which has the only copy.');
  }
  const checkpoint = context.snapshots.checkpoints.get(id)?.run === agent.startedAt;
  return { snapshot, checkpoint, saved_files, unsaved, outcome: snapshot && !checkpoint ? 'snapshot' : 'checkpoint' };
}

/** Parks the agent `id` unless it has parked itself, and returns the result of the save in either case. */
function ensureParked(context: AgentsContext, call: Call, id: string, { by, until }: ParkRequest): Promise<SaveResult> {
  return context.locks.runWithLock(id, async (lock): Promise<SaveResult> => {
    const { state, wakeQueuedAt } = await reconcileAgent(context, lock);
    if (state !== 'asleep' || wakeQueuedAt) return parkAgent(context, call, lock, { by, until, force: true });
    const saveResult = context.snapshots.saveResults.get(id) ?? EMPTY_SAVE_RESULT;
    reportUnsavedFiles(call, id, saveResult);
    return saveResult;
  });
}
