// Owns the agent records and their state machine. It launches runtimes in tmux, identifies callers, monitors liveness
// and activity, and parks and wakes agents. It also drives snapshots, worktrees and briefings for each agent.
import type { WebSocket } from 'ws';
import { type BoundFunctions, bindContext, runInBackground } from '../framework/dependencies.ts';
import { Hook, Port } from '../framework/hooks.ts';
import { createModule, type Lifecycle, type Module, type ModuleDefinition } from '../framework/module.ts';
import { shiftTableTimes } from '../framework/time-shift.ts';
import type { Runtime, Screen } from '../runtimes/index.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { ActivityMonitor } from './activity-monitor.ts';
import { createBriefingSections, importTask, setTask } from './briefing.ts';
import { CapacityLimiter } from './capacity.ts';
import type { AgentsContext, AgentsDependencies, AgentsHooks, RemoteAgents, Task } from './context.ts';
import { getEnvironment } from './environment.ts';
import * as events from './events.ts';
import {
  findAgentByLaunchId,
  findCallerAgent,
  getLaunchId,
  identifyCaller,
  isActingAsAgent,
  requireCallerAgent,
  requireReadable,
  resolveCheckout,
} from './identity.ts';
import { launchRuntime, requireLaunchable } from './launch.ts';
import { getBinDirectory, getRunningSession, removeStaleLaunchDirectories, writeThrumWrapper } from './launch-files.ts';
import { LivenessMonitor } from './liveness-monitor.ts';
import { AgentLocks } from './locks.ts';
import { buildMember, findRetiredLanding, listMembers, recordRetiredAgent } from './members.ts';
import { artifactOperations, createArtifactsSection } from './operations/artifacts.ts';
import { dialogOperations } from './operations/dialog.ts';
import { briefingStatusSection, sessionOperations } from './operations/session.ts';
import { sleepOperations } from './operations/sleep.ts';
import { snapshotOperations } from './operations/snapshots.ts';
import { startOperations } from './operations/start.ts';
import { membersStatusSection, teamOperations } from './operations/team.ts';
import { tmuxOperations } from './operations/tmux.ts';
import { worktreeOperations } from './operations/worktree.ts';
import { getProcessTree, inspectPane, observeLaunch } from './pane.ts';
import { finishPark, parkAgent, terminateLastLaunch } from './park.ts';
import { abandonCrashedAgent, reconcileAgent } from './reconcile.ts';
import type { Agent, LaunchedAgent } from './record.ts';
import { buildAgent, buildLaunchableAgent, deleteAgentRecords, registerAgent, removeAgent } from './registration.ts';
import {
  applyAction,
  dispatchAction,
  findAgentByWorktree,
  isInTeam,
  listAgentsWithPanes,
  requireAgent,
  requireAgentBySession,
  runWithWorktreeLock,
} from './registry.ts';
import { relocateRepository } from './relocate.ts';
import { applyRuntimeEvent, applySpooledHook, RuntimeEventQueue } from './runtime-events.ts';
import { parkOnRequest, requestSnapshot } from './snapshot-request.ts';
import { TimelineRecorder } from './timeline.ts';
import { launchOrQueue, tryAutoWake, waitForWake, wakeAgent } from './wake.ts';

export {
  type AgentPrompt,
  type AgentsConfig,
  type AgentsDependencies,
  agentsConfigSection,
  type RemoteAgents,
  type Task,
} from './context.ts';
export * from './events.ts';
export type { CallerCredentials } from './identity.ts';
export type { AgentLock } from './locks.ts';
export type { RetiredLanding } from './members.ts';
export type { PaneState } from './pane.ts';
export type { ParkOptions } from './park.ts';
export * from './record.ts';
export type { AgentAction } from './reducer.ts';
export { type AgentFlags, agentFlags } from './registration.ts';
export { PARK_OUTCOMES, type ParkOutcome } from './snapshot-request.ts';
export { formatWakeResult, type WakeResult, type WakeStep, wakeResultSchema } from './wake.ts';

export const agentsDefinition: ModuleDefinition<AgentsContext> = {
  operations: [
    ...worktreeOperations,
    ...startOperations,
    ...tmuxOperations,
    ...sleepOperations,
    ...dialogOperations,
    ...teamOperations,
    ...sessionOperations,
    ...snapshotOperations,
    ...artifactOperations,
  ],
  statusSections: [membersStatusSection, briefingStatusSection],
  events: Object.values(events),
};

const API = {
  // Records and views
  requireAgent,
  requireAgentBySession,
  findAgentByWorktree,
  isInTeam,
  buildMember,
  listMembers,
  applyAction,
  dispatchAction,
  // Callers
  identifyCaller,
  getLaunchId,
  findAgentByLaunchId,
  findCallerAgent,
  requireCallerAgent,
  isActingAsAgent,
  requireReadable,
  resolveCheckout,
  // Creation and removal
  buildAgent,
  buildLaunchableAgent,
  registerAgent,
  setTask,
  importTask,
  removeAgent,
  deleteAgentRecords,
  recordRetiredAgent,
  findRetiredLanding,
  relocateRepository,
  // Starting
  getEnvironment,
  requireLaunchable,
  launchRuntime,
  launchOrQueue,
  waitForWake,
  wakeAgent,
  tryAutoWake,
  // Stopping
  requestSnapshot,
  parkOnRequest,
  parkAgent,
  finishPark,
  terminateLastLaunch,
  abandonCrashedAgent,
  // Launches and panes
  reconcileAgent,
  applySpooledHook,
  observeLaunch,
  inspectPane,
  getProcessTree,
  getRunningSession,
  getBinDirectory,
  serveTerminal,
};

const NO_REMOTE_AGENTS: RemoteAgents = {
  listMembers: () => [],
  findMember: () => undefined,
  hasAgent: () => false,
  claimAgent: async () => {},
};

export interface Agents
  extends BoundFunctions<typeof API>,
    Pick<CapacityLimiter, 'hasCapacity' | 'isShuttingDown' | 'beginShutdown'>,
    Pick<LivenessMonitor, 'reconcileExitedAgents' | 'waitForReconciliation'> {
  module: Module;
  hooks: AgentsHooks;
  remoteAgents: Port<RemoteAgents>;
  table: ReadonlyTable<Agent>;
  tasks: ReadonlyTable<Task>;
  watcherTerminals: ReadonlySet<string>;
  runWithAgentLock: AgentLocks['runWithLock'];
  isAgentLocked: AgentLocks['isLocked'];
  inspectInputBox(agent: LaunchedAgent, runtime: Runtime): Promise<Screen>;
}

export function createAgents(dependencies: AgentsDependencies): Agents {
  const context = createContext(dependencies);
  const { briefing, snapshots, worktrees, agentTable, locks, capacity, livenessMonitor } = context;
  for (const section of [...createBriefingSections(context), createArtifactsSection(context)])
    briefing.addSection(section);
  snapshots.ports.owners.connect({ findOwner: (id) => agentTable.get(id) });
  worktrees.hooks.onWorktreeListChange.register(() => context.gitDirectoryCache.clear());
  worktrees.ports.owners.connect({
    listOwners: () => agentTable.list(),
    findOwnerByPath: (path) => findAgentByWorktree(context, path),
    runWithOwnerLock: (path, task) => runWithWorktreeLock(context, path, () => task()),
    setOwnerBranch: (id, branch) => {
      if (agentTable.has(id)) dispatchAction(context, id, { type: 'recordBranch', branch });
    },
  });
  return {
    ...bindContext(context, API),
    module: createModule(agentsDefinition, context, createLifecycle(context)),
    hooks: context.hooks,
    remoteAgents: context.remoteAgents,
    table: agentTable,
    tasks: context.taskTable,
    watcherTerminals: context.watcherTerminals,
    runWithAgentLock: (id, task) => locks.runWithLock(id, task),
    isAgentLocked: (id) => locks.isLocked(id),
    hasCapacity: (id) => capacity.hasCapacity(id),
    isShuttingDown: () => capacity.isShuttingDown(),
    beginShutdown: () => capacity.beginShutdown(),
    reconcileExitedAgents: (agents) => livenessMonitor.reconcileExitedAgents(agents),
    waitForReconciliation: () => livenessMonitor.waitForReconciliation(),
    inspectInputBox: (agent, runtime) => context.activityMonitor.inspectInputBox(agent, runtime),
  };
}

function createContext(dependencies: AgentsDependencies): AgentsContext {
  const { store, clock, config } = dependencies;
  const agentTable = store.openTable<Agent>('agents');
  const runtimeEvents = new RuntimeEventQueue(agentTable, clock, (...args) => applyRuntimeEvent(context, ...args));
  const monitorDependencies = { ...dependencies, agentTable, runtimeEvents, locks: new AgentLocks() };
  const context: AgentsContext = {
    ...monitorDependencies,
    taskTable: store.openTable<Task>('tasks'),
    variableTable: store.openTable<{ names: string[] }>('variables'),
    locationTable: store.openTable<{ root: string; home: string }>('location'),
    hooks: {
      onRuntimeEvent: new Hook(),
      beforeTool: new Hook(),
      memberFields: new Hook(),
      onDelete: new Hook(),
      onRepositoryCopy: new Hook(),
      onQueuePrompt: new Hook(),
      onCancelPrompt: new Hook(),
      agentsAwaitingAnswer: new Hook(),
    },
    remoteAgents: new Port(NO_REMOTE_AGENTS),
    capacity: new CapacityLimiter(agentTable, config),
    activityMonitor: new ActivityMonitor({
      ...monitorDependencies,
      inspectPane: (agent, runtime) => inspectPane(context, agent, runtime),
      dispatchAction: (id, action) => dispatchAction(context, id, action),
    }),
    livenessMonitor: new LivenessMonitor({
      ...monitorDependencies,
      reconcileAgent: (lock, exitTimeMs) => reconcileAgent(context, lock, exitTimeMs),
    }),
    timeline: new TimelineRecorder(dependencies),
    operatorEnvironments: new Map(),
    autoWakeRetryTimes: new Map(),
    gitDirectoryCache: new Map(),
    watcherTerminals: new Set(),
  };
  return context;
}

function createLifecycle(context: AgentsContext): Lifecycle {
  const { snapshots, agentTable, activityMonitor, livenessMonitor, timeline } = context;
  // Each key is the step's description in the log. A step that fails must not prevent the later steps.
  const tickSteps = Object.entries({
    'poll snapshot files': () => {
      for (const agent of agentTable.list()) snapshots.pollOwner(agent);
    },
    'check for exited agents': () => livenessMonitor.tick(),
    'retry runtime events': () => context.runtimeEvents.retryQueuedEvents(),
    'monitor agent activity': () => activityMonitor.tick(),
    'write the timeline': () => timeline.flushChanges(),
  });
  return {
    start: async () => {
      timeline.start();
      activityMonitor.start();
      for (const agent of agentTable.list()) snapshots.watchOwner(agent);
      await runInBackground(context, 'write the thrum wrapper for agents', () => writeThrumWrapper(context));
      removeStaleLaunchDirectories(context, new Set(listAgentsWithPanes(context).map(({ launch }) => launch.tag)));
      await livenessMonitor.start();
    },
    tick: () => {
      for (const [description, runStep] of tickSteps) void runInBackground(context, description, runStep);
    },
    stop: async () => {
      await context.locks.waitUntilIdle();
      timeline.flushChanges();
    },
    beforeCall: ({ caller }) => snapshots.ensureCallerDirectories(caller.agentId),
    createTimeCorrection: (shift) => (transaction) => {
      // `wakeAt` is a time that the user chose, and `startedAt` is the id of a run, so neither is shifted.
      const pastTimes = ['changedAt', 'turnStartedAt', 'wakeQueuedAt'] as const;
      shiftTableTimes(transaction, agentTable, shift, { pastTimes, deadlines: ['limitedUntil'] });
      for (const agent of agentTable.list()) snapshots.correctOwnerTimes(transaction, agent, shift);
    },
  };
}

/** Loads the terminal code on first use, and serves the pane of the agent in `query` to the operator's `client`. */
async function serveTerminal(context: AgentsContext, client: WebSocket, query: URLSearchParams): Promise<void> {
  const terminal = await import('./terminal/index.ts');
  await terminal.serveTerminal({ ...context, requireAgent: (id) => requireAgent(context, id) }, client, query);
}
