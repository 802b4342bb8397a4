import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { runInBackground } from '../framework/dependencies.ts';
import { filterAliveProcesses, isAlive } from '../processes/table.ts';
import { awaitWithTimeout, pollUntil } from '../util/async.ts';
import { ignoreMissingFile, serializeError } from '../util/errors.ts';
import type { AgentsContext } from './context.ts';
import { getLivenessFifoPath } from './launch-files.ts';
import type { AgentLock } from './locks.ts';
import { type Agent, hasPane, type LaunchedAgent } from './record.ts';

interface LivenessMonitorDependencies
  extends Pick<
    AgentsContext,
    'stateDirectory' | 'log' | 'stopSignal' | 'runtimes' | 'agentTable' | 'locks' | 'runtimeEvents'
  > {
  reconcileAgent(lock: AgentLock, exitTimeMs?: number): Promise<Agent>;
}

/** A runtime without hooks counts as ready if it is alive after this delay. A failed start exits sooner. */
const HOOKLESS_READY_DELAY_MS = 300;
/** The maximum time that a status command or the supervisor's start waits for exits to be recorded. */
const RECONCILE_TIMEOUT_MS = 3000;
const PROCESS_EXIT_TIMEOUT_MS = 500;
const TICKS_PER_FULL_SCAN = 5;

/** Detects that an agent's process has exited, by EOF on its liveness FIFO or by polling, and reconciles the agent. */
export class LivenessMonitor {
  readonly #dependencies: LivenessMonitorDependencies;
  readonly #fifoReaders = new Map<string, Socket>();
  /** By agent id, the reconciliation that is waiting for the agent's lock. */
  readonly #pendingReconciliations = new Map<string, Promise<void>>();
  #tickCount = 0;

  constructor(dependencies: LivenessMonitorDependencies) {
    this.#dependencies = dependencies;
  }

  /** Watches every live launch, and reconciles the agents that exited while no supervisor was running. */
  async start(): Promise<void> {
    for (const agent of this.#listAgentsWithPanes()) this.watchLaunch(agent);
    const reconciliations = this.#findExitedAgents().map(({ id, changedAt }) =>
      this.#scheduleReconciliation(id, Date.parse(changedAt)),
    );
    await awaitWithTimeout(RECONCILE_TIMEOUT_MS, Promise.all(reconciliations));
  }

  /** Polls the process table as a fallback. On Linux, an agent with an open FIFO is polled only in a full scan. */
  tick(): Promise<void> {
    const isFullScan = ++this.#tickCount % TICKS_PER_FULL_SCAN === 0 || process.platform !== 'linux';
    const isWatched = ({ id, launch, parking }: LaunchedAgent): boolean =>
      this.#fifoReaders.get(id)?.readable === true && launch.process !== null && parking === null;
    return this.reconcileExitedAgents(this.#listAgentsWithPanes().filter((agent) => isFullScan || !isWatched(agent)));
  }

  watchLaunch({ id, state, runtime, launch }: LaunchedAgent): void {
    this.unwatchAgent(id);
    if (state === 'created') return;
    const fifoPath = getLivenessFifoPath(this.#dependencies, id);
    const fd = ignoreMissingFile(() => openSync(fifoPath, constants.O_RDONLY | constants.O_NONBLOCK));
    if (fd !== undefined) {
      const reader = new Socket({ fd, writable: false }).resume().unref();
      reader.on('error', () => reader.destroy()).on('end', () => void this.#handleFifoEnd(id));
      this.#fifoReaders.set(id, reader);
    }
    if (state === 'starting' && this.#dependencies.runtimes.findRuntime(runtime)?.hooks === false) {
      const markReady = (): Promise<void> => this.#markReadyIfAlive(id, launch.tag);
      setTimeout(
        () => void runInBackground(this.#dependencies, `mark ${id} as ready`, markReady),
        HOOKLESS_READY_DELAY_MS,
      );
    }
  }

  unwatchAgent(id: string): void {
    this.#fifoReaders.get(id)?.destroy();
    this.#fifoReaders.delete(id);
  }

  /**
   * Reconciles each of `agents` whose process has exited, and waits at most `RECONCILE_TIMEOUT_MS`. Status operations
   * call this first, so that they do not report an exited agent as running.
   */
  async reconcileExitedAgents(agents?: readonly Agent[]): Promise<void> {
    const reconciliations = this.#findExitedAgents(agents).map(({ id }) => this.#scheduleReconciliation(id));
    if (reconciliations.length > 0) await awaitWithTimeout(RECONCILE_TIMEOUT_MS, Promise.all(reconciliations));
  }

  /** Reconciles every agent whose process has exited, with no timeout. */
  async waitForReconciliation(): Promise<void> {
    await Promise.all(this.#findExitedAgents().map(({ id }) => this.#scheduleReconciliation(id)));
  }

  #listAgentsWithPanes(): LaunchedAgent[] {
    return this.#dependencies.agentTable.list().filter(hasPane);
  }

  /** Returns the `agents` whose process has exited, or whose launch or park was interrupted. Does not query tmux. */
  #findExitedAgents(agents: readonly Agent[] = this.#dependencies.agentTable.list()): LaunchedAgent[] {
    const launchedAgents = agents.filter(hasPane);
    const aliveProcesses = filterAliveProcesses(launchedAgents.flatMap(({ launch }) => launch.process ?? []));
    const aliveKeys = new Set(aliveProcesses.map(({ pid, start }) => `${pid} ${start}`));
    return launchedAgents.filter(({ id, launch: { process }, parking }) => {
      if (process && !aliveKeys.has(`${process.pid} ${process.start}`)) return true;
      return (!process || parking !== null) && !this.#dependencies.locks.isLocked(id);
    });
  }

  /** Queues a reconciliation on the lock of the agent `id`. Calls share the queued reconciliation until it starts. */
  #scheduleReconciliation(id: string, exitTimeMs?: number): Promise<void> {
    const { agentTable, locks, stopSignal, reconcileAgent } = this.#dependencies;
    const reconcile = async (lock: AgentLock): Promise<void> => {
      this.#pendingReconciliations.delete(id);
      if (stopSignal.aborted || !agentTable.has(id)) return;
      await reconcileAgent(lock, exitTimeMs).catch((error) => {
        // `unknown` means that tmux did not respond. The record stays unchanged, and a later tick retries.
        if (serializeError(error).code !== 'unknown') throw error;
      });
    };
    return this.#pendingReconciliations.getOrInsertComputed(id, () =>
      runInBackground(this.#dependencies, `reconcile ${id}`, () => locks.runWithLock(id, reconcile)),
    );
  }

  async #handleFifoEnd(id: string): Promise<void> {
    const paneProcess = this.#dependencies.agentTable.get(id)?.launch?.process;
    // A process closes its files shortly before it leaves the process table.
    if (paneProcess) await pollUntil(() => !isAlive(paneProcess), PROCESS_EXIT_TIMEOUT_MS);
    await this.#scheduleReconciliation(id);
  }

  #markReadyIfAlive(id: string, tag: string): Promise<void> {
    const { locks, reconcileAgent, runtimeEvents } = this.#dependencies;
    return locks.runWithLock(id, async (lock) => {
      const { state, launch } = await reconcileAgent(lock);
      if (state === 'starting' && launch?.tag === tag)
        runtimeEvents.submitEvent(id, { type: 'ready', activity: 'unknown' });
    });
  }
}
