// Parks an agent: saves its work, terminates its processes, and records it as asleep.
import type { z } from 'zod';
import type { Call } from '../framework/call.ts';
import { memberSchema, type ParkCause } from '../protocol/member.ts';
import { formatUnsaved, type SaveResult, saveResultSchema } from '../snapshots/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { serializeError, ThrumError } from '../util/errors.ts';
import { formatCount } from '../util/text.ts';
import type { AgentsContext } from './context.ts';
import { agentSessionEndEvent, agentSleepEvent } from './events.ts';
import { removeLaunchDirectory } from './launch-files.ts';
import type { AgentLock } from './locks.ts';
import { buildMember, readBranch } from './members.ts';
import { terminateLaunch } from './pane.ts';
import { type Agent, isTurnUnfinished, type WakeCondition } from './record.ts';
import { dispatchAction, requireLockedAgent } from './registry.ts';

export const parkResultSchema = memberSchema.extend(saveResultSchema.shape).meta({ id: 'ParkResult' });

export type ParkResult = z.output<typeof parkResultSchema>;

export interface ParkOptions {
  by: ParkCause;
  /** Parks the agent even if the save fails. The worktree is never modified. */
  force: boolean;
  /** Writes a checkpoint even if there is a recent snapshot. */
  checkpoint?: boolean;
  until?: WakeCondition | undefined;
  /** Runs after the save. If it returns `false`, the agent keeps running. */
  onlyIf?: () => boolean;
}

export const EMPTY_SAVE_RESULT: SaveResult = { snapshot: null, checkpoint: false, saved_files: 0, unsaved: [] };

/**
 * Saves the state of the agent of `lock`, and then terminates its processes. The caller must have reconciled the agent.
 */
export async function parkAgent(
  context: AgentsContext,
  call: Call,
  lock: AgentLock,
  options: ParkOptions,
): Promise<ParkResult> {
  const { by, force, checkpoint: withCheckpoint, until, onlyIf } = options;
  const agent = requireLockedAgent(context, lock);
  const { id } = agent;
  const saveResult = await context.snapshots
    .saveAgentState(agent, 'parked', { withCheckpoint })
    .catch((error): SaveResult => {
      const { code, message } = serializeError(error);
      if (!force) {
        const hint = 'Fix the cause, or add --force.';
        throw new ThrumError(code, `Agent "${id}" is still running, because its save failed. ${message}`, hint);
      }
      call.report(`The save of ${id} is incomplete, so keep its worktree. ${message}`);
      return { ...EMPTY_SAVE_RESULT, save_error: message };
    });
  if (onlyIf && !onlyIf()) return { ...buildMember(context, requireLockedAgent(context, lock)), ...saveResult };
  reportUnsavedFiles(call, id, saveResult);
  dispatchAction(context, id, { type: 'beginPark', by, until }, (transaction) => emitSessionEnd(transaction, agent));
  return { ...buildMember(context, await finishPark(context, lock, by)), ...saveResult };
}

/**
 * Terminates the agent of `lock` without a save, and records it as asleep. A pending park request overrides `by`.
 * `agent` is the record that the decision to park was based on.
 */
export async function finishPark(
  context: AgentsContext,
  lock: AgentLock,
  by: ParkCause,
  agent = requireLockedAgent(context, lock),
): Promise<Agent> {
  await terminateLastLaunch(context, lock);
  const { by: parkedBy, ...until } = agent.askedToPark ?? { by };
  const interrupted = isTurnUnfinished(agent);
  const branch = readBranch(context, agent);
  return dispatchAction(
    context,
    agent.id,
    { type: 'park', by: parkedBy, until, interrupted, branch },
    (transaction) => {
      emitSessionEnd(transaction, agent);
      transaction.emit(agentSleepEvent, { agent_id: agent.id, parked_by: parkedBy });
    },
  );
}

/** Terminates any remaining process of the agent of `lock`, and removes its launch directory. */
export async function terminateLastLaunch(context: AgentsContext, lock: AgentLock): Promise<void> {
  const { launch } = requireLockedAgent(context, lock);
  if (!launch || launch.phase === 'swept') return;
  await terminateLaunch(context, launch);
  removeLaunchDirectory(context, launch.tag);
}

/** Emits `agent.session.end`, unless the session has already ended. */
export function emitSessionEnd(transaction: Transaction, { id, sessionEnded }: Agent): void {
  if (!sessionEnded) transaction.emit(agentSessionEndEvent, { agent_id: id });
}

export function reportUnsavedFiles(call: Call, agentId: string, { unsaved }: SaveResult): void {
  const fileList = formatUnsaved(unsaved);
  if (fileList) call.report(`These files exist only in ${agentId}'s worktree, and were not saved: ${fileList}.`);
}

export function formatParkResult({ agent_id, snapshot, checkpoint, saved_files }: ParkResult): string {
  const savedItems = [
    ...(snapshot ? [`its snapshot (${snapshot})`] : []),
    ...(checkpoint ? ['a mechanical checkpoint'] : []),
    ...(saved_files > 0 ? [`uncommitted work in ${formatCount(saved_files, 'file')}`] : []),
  ];
  const savedText = savedItems.length > 0 ? ` Saved: ${savedItems.join(', ')}.` : '';
  return `${agent_id} is asleep.${savedText} Wake it with \`thrum wake ${agent_id}\`.`;
}
