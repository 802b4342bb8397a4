// Wakes an agent: launches its runtime or queues the launch, and waits until the runtime is ready.
import { z } from 'zod';
import { type Call, createInternalCall } from '../framework/call.ts';
import { waitForState } from '../framework/dependencies.ts';
import { memberSchema } from '../protocol/member.ts';
import { serializeError, ThrumError } from '../util/errors.ts';
import { formatDuration, getTimestamp, MINUTE } from '../util/time.ts';
import type { AgentsContext } from './context.ts';
import { getEnvironment, recordEnvironment } from './environment.ts';
import { launchRuntime } from './launch.ts';
import { buildMember } from './members.ts';
import { readPaneTail } from './pane.ts';
import { reconcileAgent } from './reconcile.ts';
import { type Agent, canAutoWake, hasRuntime, type WakeCause } from './record.ts';
import { dispatchAction, requireAgent } from './registry.ts';

export const wakeResultSchema = memberSchema.extend({ already_running: z.boolean() }).meta({ id: 'WakeResult' });

export type WakeResult = z.output<typeof wakeResultSchema>;
export type WakeStep = 'running' | 'launched' | 'queued';

interface WakeOptions {
  requestedSession?: string | undefined;
  /** The caller attaches next and sees the pane, so a dialog or a slow start is not an error. */
  willAttach?: boolean;
  /** Runs under the agent's lock, if the agent is about to be launched or queued. */
  beforeLaunch?: () => void;
}

const DIALOG_POLL_INTERVAL_MS = 250;
/** Some agent CLIs take many seconds to start when several start at once. */
const AGENT_CLI_START_TIMEOUT_MS = 60_000;
const CUSTOM_RUNTIME_START_TIMEOUT_MS = 20_000;
const ATTACH_TIMEOUT_MS = 2000;
const AUTO_WAKE_RETRY_DELAY_MS = MINUTE;

/** Starts the agent `id` from any state, and returns when its runtime is ready or its launch is queued. */
export async function wakeAgent(
  context: AgentsContext,
  call: Call,
  id: string,
  options: WakeOptions = {},
): Promise<WakeResult> {
  return waitForWake(context, call, id, await launchOrQueue(context, call, id, options), options.willAttach);
}

/** Launches the runtime of the agent `id` unless it is running. Queues the launch if `maxRunning` is reached. */
export function launchOrQueue(
  context: AgentsContext,
  call: Call,
  id: string,
  options: WakeOptions = {},
): Promise<WakeStep> {
  const { capacity } = context;
  return context.locks.runWithLock(id, async (lock): Promise<WakeStep> => {
    if (hasRuntime(await reconcileAgent(context, lock))) return 'running';
    if (capacity.isShuttingDown() || context.stopSignal.aborted) {
      throw new ThrumError(
        'shutting_down',
        `Cannot start agent "${id}" while a shutdown is in progress.`,
        'Retry after the shutdown has finished.',
      );
    }
    options.beforeLaunch?.();
    if (capacity.hasCapacity(id)) {
      await capacity.runWithReservedSlot(id, () => launchRuntime(context, call, lock, options.requestedSession));
      return 'launched';
    }
    recordEnvironment(context, call, id, getEnvironment(context, call, id));
    dispatchAction(context, id, { type: 'queueWake', queuedAt: getTimestamp(context.clock) });
    return 'queued';
  });
}

/** Completes a wake for which `launchOrQueue` returned `step`. */
export async function waitForWake(
  context: AgentsContext,
  call: Call,
  id: string,
  step: WakeStep,
  willAttach = false,
): Promise<WakeResult> {
  const agent = step === 'queued' ? requireAgent(context, id) : await waitUntilReady(context, call, id, willAttach);
  return { ...buildMember(context, agent), already_running: step === 'running' };
}

/** Begins a background wake if `cause` may wake the agent `id`, and returns whether it did. A failure is logged. */
export function tryAutoWake(context: AgentsContext, id: string, cause: WakeCause): boolean {
  const { autoWakeRetryTimes } = context;
  const agent = context.agentTable.get(id);
  if (!agent || !canAutoWake(agent, cause) || agent.wakeQueuedAt) return false;
  if (context.capacity.isShuttingDown() || context.stopSignal.aborted) return false;
  if ((autoWakeRetryTimes.get(id) ?? 0) > performance.now()) return false;
  autoWakeRetryTimes.set(id, performance.now() + AUTO_WAKE_RETRY_DELAY_MS);
  wakeAgent(context, createInternalCall(context, cause), id).then(
    () => autoWakeRetryTimes.delete(id),
    (error) => context.log.warn({ agent: id, cause, error: serializeError(error) }, 'could not wake the agent'),
  );
  return true;
}

/**
 * Waits until the agent `id` is running. Throws if it exits, shows a dialog or exceeds `startTimeout`. With
 * `willAttach`, a dialog or a timeout returns the starting agent instead.
 */
export async function waitUntilReady(
  context: AgentsContext,
  call: Call,
  id: string,
  willAttach = false,
): Promise<Agent> {
  const isAgentCli = context.runtimes.findRuntime(requireAgent(context, id).runtime)?.planLaunch !== undefined;
  const timeoutMs =
    context.config.current.startTimeout ?? (isAgentCli ? AGENT_CLI_START_TIMEOUT_MS : CUSTOM_RUNTIME_START_TIMEOUT_MS);
  const deadline = performance.now() + (willAttach ? ATTACH_TIMEOUT_MS : timeoutMs);
  let hasReportedResumeFailure = false;
  const findStartOutcome = (): Agent | undefined => {
    const agent = requireAgent(context, id);
    if (agent.resumeFailed && !hasReportedResumeFailure) {
      hasReportedResumeFailure = true;
      call.report(`${id}'s conversation could not be resumed, so it starts from its snapshot and checkpoint.`);
    }
    const willRetry = agent.state === 'crashed' && agent.launch?.retry !== undefined;
    return agent.state === 'starting' || willRetry ? undefined : agent;
  };
  for (;;) {
    const outcome = await waitForState(context.store, call.signal, DIALOG_POLL_INTERVAL_MS, findStartOutcome);
    if (outcome?.state === 'running') return outcome;
    if (outcome) throw createStartFailedError(outcome);
    await context.activityMonitor.detectStartupDialog(id);
    if (findStartOutcome()) continue;
    const agent = requireAgent(context, id);
    if (agent.activity !== 'waiting' && performance.now() < deadline) continue;
    if (willAttach) return agent;
    throw createNotReadyError(agent, timeoutMs, await readPaneTail(agent));
  }
}

export function formatWakeResult({
  agent_id,
  state,
  tmux_session,
  already_running,
  queued,
  machine,
}: WakeResult): string {
  if (queued) return `${agent_id} is queued, and starts when fewer than maxRunning agents are running.`;
  const location = `the tmux session ${tmux_session}${machine ? ` on ${machine}` : ''}`;
  return `${agent_id} is ${already_running ? 'already ' : ''}${state} in ${location}.`;
}

function createStartFailedError({ id, state, failure }: Agent): ThrumError {
  return new ThrumError(
    'start_failed',
    `Agent "${id}" did not start: its state is ${state}, expected running. ${failure ?? ''}`.trim(),
    `Its snapshot, if any, is kept for the next start. Fix the cause, then run \`thrum wake ${id}\`.`,
  );
}

function createNotReadyError({ id, activity }: Agent, timeoutMs: number, paneTail: string): ThrumError {
  const isAtDialog = activity === 'waiting';
  const problem = isAtDialog ? 'is waiting at a dialog' : `is not ready after ${formatDuration(timeoutMs)}`;
  const approveHint = isAtDialog ? `The operator can accept the dialog with \`thrum approve ${id}\`. ` : '';
  return new ThrumError(
    isAtDialog ? 'start_waiting' : 'start_timeout',
    `Agent "${id}" ${problem}. The last lines of its pane are:\n${paneTail}`,
    `The runtime is still starting. ${approveHint}Attach with \`thrum tmux connect ${id}\`, or stop it with \`thrum tmux kill ${id}\`.`,
  );
}
