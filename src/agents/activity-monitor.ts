// Infers an agent's activity from its screen, its transcript or a probe, for the changes that fire no runtime hook.
// No other code derives an activity from those sources.
import { setTimeout as delay } from 'node:timers/promises';
import { runInBackground } from '../framework/dependencies.ts';
import type { ActivityProbe, Runtime, Screen } from '../runtimes/index.ts';
import { formatSingleLine } from '../util/text.ts';
import type { AgentsContext } from './context.ts';
import { getRunningSession } from './launch-files.ts';
import type { PaneState } from './pane.ts';
import { type Agent, hasRuntime, type LaunchedAgent } from './record.ts';
import type { AgentAction } from './reducer.ts';

interface ActivityMonitorDependencies
  extends Pick<
    AgentsContext,
    'stateDirectory' | 'log' | 'stopSignal' | 'runtimes' | 'agentTable' | 'locks' | 'runtimeEvents'
  > {
  inspectPane(agent: LaunchedAgent, runtime: Runtime): Promise<PaneState>;
  dispatchAction(id: string, action: AgentAction): void;
}

// Each poll starts a tmux process, and a start can wait at a dialog for hours, so the interval grows with the elapsed
// time.
const MIN_STARTUP_POLL_MS = 50;
const MAX_STARTUP_POLL_MS = 1000;
const STARTUP_POLL_RATIO = 0.05;
const MAX_STARTUP_DIALOG_LENGTH = 300;

export class ActivityMonitor {
  readonly #dependencies: ActivityMonitorDependencies;
  /** The agents whose screen is being polled for readiness. */
  readonly #startingIds = new Set<string>();
  /** The agents that have a probe in progress. */
  readonly #probingIds = new Set<string>();
  /** By agent id, the last probe that contradicted the stored activity, and the record that it contradicted. */
  readonly #pendingCorrections = new Map<string, { agent: Agent; activity: string }>();

  constructor(dependencies: ActivityMonitorDependencies) {
    this.#dependencies = dependencies;
  }

  start(): void {
    this.#dependencies.agentTable.subscribe((_id, agent) => agent && this.#watchStartup(agent));
  }

  tick(): void {
    const { agentTable, runtimes } = this.#dependencies;
    for (const agent of agentTable.list().filter(hasRuntime)) {
      const runtime = runtimes.findRuntime(agent.runtime);
      if (!runtime) continue;
      this.#watchStartup(agent);
      this.#scheduleProbe(agent, runtime);
      this.#detectMissedTurnEnd(agent, runtime);
    }
  }

  /** Records the dialog that the starting agent `id` shows, or its closing. No hook reports a startup dialog. */
  async detectStartupDialog(id: string): Promise<void> {
    const { agentTable, runtimes, inspectPane, dispatchAction } = this.#dependencies;
    const agent = agentTable.get(id);
    const runtime = agent && runtimes.findRuntime(agent.runtime);
    if (!agent || !runtime?.parseScreen || !hasRuntime(agent)) return;
    const { screen } = await inspectPane(agent, runtime);
    const dialogText = screen.kind === 'dialog' ? formatSingleLine(screen.asks, MAX_STARTUP_DIALOG_LENGTH) : null;
    if (dialogText === agent.waitingFor || !this.#isCurrent(agent)) return;
    dispatchAction(
      id,
      dialogText ? { type: 'inferDialog', dialogText } : { type: 'inferActivity', activity: 'unknown' },
    );
  }

  /**
   * Returns the screen of `agent`. An unrecognized screen sets an `idle` activity to `unknown` until a probe succeeds.
   */
  async inspectInputBox(agent: LaunchedAgent, runtime: Runtime): Promise<Screen> {
    const { agentTable, inspectPane, dispatchAction } = this.#dependencies;
    const { screen } = await inspectPane(agent, runtime);
    if (screen.kind === 'unknown' && runtime.parseScreen && agentTable.get(agent.id)?.activity === 'idle')
      dispatchAction(agent.id, { type: 'inferActivity', activity: 'unknown' });
    return screen;
  }

  /** Returns whether no write has replaced the record `agent`, which would invalidate an observation of the agent. */
  #isCurrent(agent: Agent): boolean {
    return this.#dependencies.agentTable.get(agent.id) === agent;
  }

  /** Polls the screen of a starting agent, if its runtime has no hook that reports readiness. */
  #watchStartup({ id, state, runtime }: Agent): void {
    if (state !== 'starting' || this.#startingIds.has(id)) return;
    if (!this.#dependencies.runtimes.findRuntime(runtime)?.isReady) return;
    this.#startingIds.add(id);
    void runInBackground(this.#dependencies, `watch the start of ${id}`, () => this.#pollUntilReady(id)).finally(() =>
      this.#startingIds.delete(id),
    );
  }

  async #pollUntilReady(id: string): Promise<void> {
    const { agentTable, runtimes, runtimeEvents, stopSignal, inspectPane } = this.#dependencies;
    const startTime = performance.now();
    while (!stopSignal.aborted) {
      const intervalMs = Math.max(MIN_STARTUP_POLL_MS, (performance.now() - startTime) * STARTUP_POLL_RATIO);
      await delay(Math.min(intervalMs, MAX_STARTUP_POLL_MS), undefined, { ref: false });
      const agent = agentTable.get(id);
      if (agent?.state !== 'starting') return;
      const runtime = runtimes.findRuntime(agent.runtime);
      if (!runtime || !hasRuntime(agent)) continue;
      const { screen, text } = await inspectPane(agent, runtime);
      if (!this.#isCurrent(agent) || screen.kind !== 'input') continue;
      if (runtime.isReady?.(getRunningSession(this.#dependencies, agent), text))
        runtimeEvents.submitEvent(id, { type: 'ready', activity: 'idle' });
    }
  }

  #detectMissedTurnEnd(agent: LaunchedAgent, runtime: Runtime): void {
    if (!runtime.findMissedTurnEnd || (agent.activity !== 'working' && agent.activity !== 'waiting')) return;
    void runInBackground(this.#dependencies, `check whether the turn of ${agent.id} has ended`, () => {
      const turnEnd = runtime.findMissedTurnEnd?.(getRunningSession(this.#dependencies, agent));
      if (turnEnd) this.#dependencies.runtimeEvents.submitEvent(agent.id, turnEnd);
    });
  }

  #scheduleProbe(agent: LaunchedAgent, runtime: Runtime): void {
    const { id } = agent;
    // A user can open a dialog in an idle runtime, but only the adapter's own probe is cheap enough to poll an idle
    // agent.
    const needsProbe = agent.activity !== 'idle' || runtime.probeActivity !== undefined;
    if (!needsProbe || this.#probingIds.has(id) || this.#dependencies.locks.isLocked(id)) return;
    this.#probingIds.add(id);
    void runInBackground(this.#dependencies, `probe the activity of ${id}`, () =>
      this.#correctActivity(agent, runtime),
    ).finally(() => this.#probingIds.delete(id));
  }

  /** Corrects the stored activity after two consecutive probes agree. A single probe can race with a hook. */
  async #correctActivity(agent: LaunchedAgent, runtime: Runtime): Promise<void> {
    const { runtimeEvents, dispatchAction } = this.#dependencies;
    const { id, state } = agent;
    const probe = await this.#probeActivity(agent, runtime);
    const pendingCorrection = this.#pendingCorrections.get(id);
    this.#pendingCorrections.delete(id);
    if (!probe || probe.activity === agent.activity || !this.#isCurrent(agent)) return;
    const { activity, asks } = probe;
    if (pendingCorrection?.agent !== agent || pendingCorrection.activity !== activity) {
      this.#pendingCorrections.set(id, { agent, activity });
    } else if (activity === 'waiting') {
      runtimeEvents.submitEvent(id, { type: 'waiting', asks });
    } else if (activity === 'idle' && state === 'starting') {
      runtimeEvents.submitEvent(id, { type: 'ready', activity });
    } else if (activity === 'idle' && agent.activity !== 'unknown') {
      runtimeEvents.submitEvent(id, { type: 'stop', error: 'interrupted' });
    } else {
      dispatchAction(id, { type: 'inferActivity', activity: state === 'starting' ? 'unknown' : activity });
    }
  }

  /** Returns the activity according to the adapter's probe, or else the screen. `undefined` means no evidence. */
  async #probeActivity(agent: LaunchedAgent, runtime: Runtime): Promise<ActivityProbe | undefined> {
    const { state, activity } = agent;
    const isRunning = state === 'running';
    const probe = isRunning ? await runtime.probeActivity?.(getRunningSession(this.#dependencies, agent)) : undefined;
    const isHookUnreliable = mayHaveLostHook(agent, runtime);
    const isReportedByHook = isRunning && (activity === 'working' || activity === 'idle') && !isHookUnreliable;
    if (probe || !runtime.parseScreen || isReportedByHook) return probe;
    const { screen } = await this.#dependencies.inspectPane(agent, runtime);
    if (screen.kind === 'dialog') return { activity: 'waiting', asks: screen.asks };
    if (isHookUnreliable) return screen.kind === 'input' && !screen.draft ? { activity: 'idle' } : undefined;
    if (state === 'starting') return { activity: 'unknown' };
    if (screen.kind === 'unknown') return undefined;
    return { activity: activity === 'waiting' ? 'working' : 'idle' };
  }
}

/**
 * Returns whether an empty input box counts as a lost `ready` or `stop` hook. A hook is lost if no supervisor is
 * running and the disk is too full to spool it, so this applies only to a start or turn that predates this process.
 */
function mayHaveLostHook({ state, activity, startedAt, turnStartedAt }: Agent, runtime: Runtime): boolean {
  if (Math.max(Date.parse(startedAt ?? ''), turnStartedAt ?? 0) >= performance.timeOrigin) return false;
  if (state === 'starting') return activity !== 'waiting' && !runtime.isReady;
  // An agent CLI also shows its input box during a turn, so for a CLI the box does not imply that the turn has ended.
  return activity === 'working' && !runtime.planLaunch;
}
