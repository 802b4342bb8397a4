// Restarts crashed agents with an exponential backoff, and marks an agent as failed if it crashes repeatedly.
import type { Agent, AgentLock } from '../agents/index.ts';
import { createInternalCall } from '../framework/call.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { computeBackoffMs } from '../util/async.ts';
import { serializeError } from '../util/errors.ts';
import { MINUTE, SECOND } from '../util/time.ts';
import type { CrashRecord, TeamContext } from './context.ts';

export const MAX_CRASH_COUNT = 5;
const CRASH_WINDOW_MS = 15 * MINUTE;

export function filterRecentCrashes(crashTimes: readonly number[], nowMs: number): number[] {
  return crashTimes.filter((timeMs) => nowMs - timeMs < CRASH_WINDOW_MS);
}

/**
 * Returns the delay before the restart that follows `crashCount` recent crashes, or `undefined` at `MAX_CRASH_COUNT`.
 */
export function computeRestartDelayMs(crashCount: number): number | undefined {
  if (crashCount >= MAX_CRASH_COUNT) return undefined;
  return crashCount <= 1 ? 0 : computeBackoffMs(crashCount - 2, SECOND);
}

export class CrashRecovery {
  readonly #context: TeamContext;
  /** The agents whose restart is waiting for the agent lock. */
  readonly #pendingAgentIds = new Set<string>();

  constructor(context: TeamContext) {
    this.#context = context;
  }

  /** Counts the crash of `agent`, if it has crashed, and restarts it once its delay has elapsed. Idempotent. */
  recoverAgent(agent: Agent): void {
    const context = this.#context;
    const { id, launch } = agent;
    if (agent.state !== 'crashed' || !launch || this.#pendingAgentIds.has(id) || context.stopSignal.aborted) return;
    const { times } = recordCrash(context, agent, launch.tag);
    const delayMs = computeRestartDelayMs(times.length);
    const isDue = agent.resumeFailed || (times.at(-1) ?? 0) + (delayMs ?? 0) <= context.clock.now();
    if (!isDue || context.agents.isShuttingDown()) return;
    this.#pendingAgentIds.add(id);
    void runInBackground(context, `restart ${id}`, () =>
      context.agents.runWithAgentLock(id, (lock) => {
        this.#pendingAgentIds.delete(id);
        return restartCrashedAgent(context, lock, launch.tag, delayMs === undefined);
      }),
    );
  }
}

/** Adds the crash of the launch `launchTag` to the agent's record, unless it is already counted. Returns the record. */
function recordCrash({ store, clock, crashTable }: TeamContext, agent: Agent, launchTag: string): CrashRecord {
  const previousRecord = crashTable.get(agent.id);
  if (previousRecord?.launch === launchTag) return previousRecord;
  const recentTimes = filterRecentCrashes(previousRecord?.times ?? [], clock.now());
  // An exit because the conversation could not be resumed does not count toward the limit.
  const record = { times: agent.resumeFailed ? recentTimes : [...recentTimes, clock.now()], launch: launchTag };
  store.transact((transaction) => crashTable.put(transaction, agent.id, record));
  return record;
}

async function restartCrashedAgent(
  context: TeamContext,
  lock: AgentLock,
  launchTag: string,
  hasReachedLimit: boolean,
): Promise<void> {
  const { agents, crashTable } = context;
  const { agentId } = lock;
  const agent = agents.table.get(agentId);
  if (agent?.state !== 'crashed' || agent.launch?.tag !== launchTag) return;
  const abandonAgent = (state: 'lost' | 'failed', failure: string): Promise<void> =>
    agents.abandonCrashedAgent(lock, state, failure, (transaction) => crashTable.delete(transaction, agentId));
  try {
    const { pane } = await agents.observeLaunch(agent.launch);
    // A missing pane means that the session was killed or the machine rebooted. Neither case triggers a restart.
    if (!pane) await abandonAgent('lost', 'Its tmux session went away.');
    else if (hasReachedLimit) {
      await abandonAgent('failed', `The runtime crashed ${MAX_CRASH_COUNT} times in 15 minutes. ${agent.failure}`);
    } else await agents.launchRuntime(createInternalCall(context, 'crash'), lock);
  } catch (error) {
    const { code, message } = serializeError(error);
    // The code `unknown` means that tmux could not be queried, so the next tick retries.
    if (code !== 'unknown' && agents.table.get(agentId)?.state === 'crashed') {
      await abandonAgent('failed', `The runtime could not be restarted. ${message}`);
    }
  }
}
