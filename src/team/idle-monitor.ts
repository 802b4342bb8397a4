import { type Agent, hasRuntime, type LaunchedAgent } from '../agents/index.ts';
import { createInternalCall } from '../framework/call.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { listTreeProcesses } from '../processes/terminate.ts';
import type { Runtime } from '../runtimes/index.ts';
import { SECOND } from '../util/time.ts';
import type { TeamContext } from './context.ts';
import { continueAfterLimit, getUsage, recordUsage } from './usage.ts';

const PANE_CHECK_INTERVAL_MS = 10 * SECOND;
/** The process count of an agent without background work: the launcher and the runtime. */
const MIN_PROCESS_COUNT = 2;

/**
 * Checks each agent between turns: reads its context usage, clears an expired usage limit, and parks an idle agent.
 */
export class IdleMonitor {
  readonly #context: TeamContext;
  /** The agents for which a check is in progress. */
  readonly #activeAgentIds = new Set<string>();
  /** The agents that have ended a turn since their context usage was last read. */
  readonly #staleUsageAgentIds = new Set<string>();
  /** By agent id, the pids in its process tree when the runtime became ready. Any other pid is background work. */
  readonly #baselinePids = new Map<string, Set<number>>();
  /** By agent id, the earliest `performance.now()` at which its pane is inspected again. */
  readonly #nextPaneCheckTimes = new Map<string, number>();

  constructor(context: TeamContext) {
    this.#context = context;
  }

  recordBaselineProcesses({ id, launch }: Agent): void {
    if (!launch || this.#context.config.current.idle.parkAfter === undefined) return;
    this.#baselinePids.set(id, new Set(this.#listPids(launch)));
  }

  recordTurnEnd(agentId: string): void {
    this.#staleUsageAgentIds.add(agentId);
  }

  /** Starts a background check of `agent` if one is needed. Call it on each tick. */
  checkAgent(agent: Agent): void {
    const context = this.#context;
    const { agents, runtimes, config } = context;
    const { id } = agent;
    if (!hasRuntime(agent) || this.#activeAgentIds.has(id) || agents.isAgentLocked(id)) return;
    continueAfterLimit(context, agent);
    const isUsageStale = this.#staleUsageAgentIds.delete(id);
    const canPark = agent.activity === 'idle' && config.current.idle.parkAfter !== undefined;
    const runtime = isUsageStale || canPark ? runtimes.findRuntime(agent.runtime) : undefined;
    if (!runtime) return;
    this.#activeAgentIds.add(id);
    void runInBackground(context, `check the usage and idle time of ${id}`, async () => {
      const contextUsage = isUsageStale && runtime.readContextUsage?.(agents.getRunningSession(agent));
      if (contextUsage) recordUsage(context, agent, { context: contextUsage });
      if (canPark) await this.#parkIfUnused(agent, runtime);
    }).finally(() => this.#activeAgentIds.delete(id));
  }

  /**
   * Parks `agent` with a checkpoint, and without a model call, if it has been idle for `idle.parkAfter` and has no
   * attached user, queued input, draft or background work.
   */
  async #parkIfUnused(agent: LaunchedAgent, runtime: Runtime): Promise<void> {
    const { agents, messages, config, clock } = this.#context;
    const { id } = agent;
    const { parkAfter } = config.current.idle;
    // Rows are immutable, so an identical row means that the agent has not changed since the check began.
    const isUnused = (): boolean => agents.table.get(id) === agent && !messages.hasQueuedInput(id);
    if (parkAfter === undefined || agent.limitedUntil || clock.now() - Date.parse(agent.changedAt) < parkAfter) return;
    if (performance.now() < (this.#nextPaneCheckTimes.get(id) ?? 0) || !isUnused()) return;
    this.#nextPaneCheckTimes.set(id, performance.now() + Math.min(parkAfter, PANE_CHECK_INTERVAL_MS));
    const { screen, attached } = await agents.inspectPane(agent, runtime);
    if (attached || screen.kind !== 'input' || screen.draft || this.#hasBackgroundWork(agent)) return;
    const options = {
      by: 'idle',
      force: false,
      checkpoint: true,
      until: { wakeOnMail: true },
      onlyIf: isUnused,
    } as const;
    await agents.runWithAgentLock(id, async (lock) => {
      if (isUnused()) await agents.parkAgent(createInternalCall(this.#context, 'idle'), lock, options);
    });
  }

  /** Returns whether `agent` has background work, from the runtime's report or else from pids outside the baseline. */
  #hasBackgroundWork(agent: LaunchedAgent): boolean {
    const { hasBackgroundWork } = getUsage(this.#context, agent);
    if (hasBackgroundWork !== undefined) return hasBackgroundWork;
    const pids = this.#listPids(agent.launch);
    const baselinePids = this.#baselinePids.get(agent.id);
    return baselinePids ? pids.some((pid) => !baselinePids.has(pid)) : pids.length > MIN_PROCESS_COUNT;
  }

  #listPids(launch: LaunchedAgent['launch']): number[] {
    return listTreeProcesses(this.#context.agents.getProcessTree(launch)).map(({ pid }) => pid);
  }
}
