// The policies that keep a team of agents running without an operator: crash restarts, checkpoints after each turn,
// idle parking, usage limits, timed and queued wakes, and schedules. It also has the commands that act on all agents.
import type { Agent } from '../agents/index.ts';
import { createInternalCall } from '../framework/call.ts';
import { type BoundFunctions, bindContext, runInBackground } from '../framework/dependencies.ts';
import { Port } from '../framework/hooks.ts';
import { createModule, type Lifecycle, type Module, type ModuleDefinition } from '../framework/module.ts';
import { shiftTableTimes } from '../framework/time-shift.ts';
import { recordRepository } from '../protocol/repositories.ts';
import { serializeError } from '../util/errors.ts';
import { CheckpointQueue } from './checkpoints.ts';
import type { AgentMigration, CrashRecord, Schedule, TeamContext, TeamDependencies, Usage } from './context.ts';
import { CrashRecovery } from './crash-recovery.ts';
import { IdleMonitor } from './idle-monitor.ts';
import { teamOperations, teamProgressEvent, wakeAgents } from './operations.ts';
import {
  createScheduleCorrection,
  deleteAgentSchedules,
  fireDueSchedules,
  scheduleFiredEvent,
  scheduleOperations,
} from './schedules.ts';
import { agentUsageEvent, getUsageFields, recordLimit, recordUsage } from './usage.ts';

export { type AgentMigration, type TeamConfig, type TeamDependencies, teamConfigSection } from './context.ts';

export const teamDefinition: ModuleDefinition<TeamContext> = {
  operations: [...teamOperations, ...scheduleOperations],
  events: [agentUsageEvent, teamProgressEvent, scheduleFiredEvent],
};

const API = { wakeAgents };

export interface Team extends BoundFunctions<typeof API>, Pick<TeamContext, 'ports'> {
  module: Module;
}

export function createTeam(dependencies: TeamDependencies): Team {
  const { store } = dependencies;
  const context: TeamContext = {
    ...dependencies,
    crashTable: store.openTable<CrashRecord>('crashes'),
    usageTable: store.openTable<Usage>('usage'),
    scheduleTable: store.openTable<Schedule>('schedules'),
    checkpointQueue: new CheckpointQueue(dependencies),
    ports: { migration: new Port<AgentMigration>({ bringHere: async () => {}, publishSleeps: async () => [] }) },
  };
  const idleMonitor = new IdleMonitor(context);
  registerAgentHooks(context, idleMonitor);
  return {
    ...bindContext(context, API),
    module: createModule(teamDefinition, context, createLifecycle(context, idleMonitor)),
    ports: context.ports,
  };
}

function registerAgentHooks(context: TeamContext, idleMonitor: IdleMonitor): void {
  const { agents, crashTable, usageTable, checkpointQueue } = context;
  agents.hooks.memberFields.register((agent) => getUsageFields(context, agent));
  agents.hooks.onDelete.register((transaction, agentId) => {
    for (const table of [crashTable, usageTable]) if (table.has(agentId)) table.delete(transaction, agentId);
    deleteAgentSchedules(context, transaction, agentId);
  });
  agents.hooks.onRuntimeEvent.register((agent, event) => {
    if (event.type === 'ready') {
      idleMonitor.recordBaselineProcesses(agent);
      recordRepository(context.root);
    }
    if (event.type === 'stop') {
      recordLimit(context, agent, event);
      recordUsage(context, agent, event);
      idleMonitor.recordTurnEnd(agent.id);
    }
    if (event.type === 'stop' || event.type === 'compact' || event.type === 'contextReset') {
      void checkpointQueue.scheduleCheckpoint(agent.id);
    }
  });
}

function createLifecycle(context: TeamContext, idleMonitor: IdleMonitor): Lifecycle {
  const { agents, clock } = context;
  const crashRecovery = new CrashRecovery(context);
  return {
    start: () => {
      agents.table.subscribe((_, agent) => agent && crashRecovery.recoverAgent(agent));
    },
    tick: () => {
      fireDueSchedules(context);
      const allAgents = agents.table.list();
      for (const agent of allAgents) {
        crashRecovery.recoverAgent(agent);
        if (agent.wakeAt && Date.parse(agent.wakeAt) <= clock.now()) agents.tryAutoWake(agent.id, 'time');
        idleMonitor.checkAgent(agent);
      }
      wakeNextQueuedAgent(context, allAgents);
    },
    stop: () => context.checkpointQueue.checkpointRunningAgents(),
    createTimeCorrection: async (shift) => {
      const correctSchedules = await createScheduleCorrection(context, shift);
      return (transaction) => {
        shiftTableTimes(transaction, context.crashTable, shift, { pastTimes: ['times'] });
        correctSchedules(transaction);
      };
    },
  };
}

/** Wakes the agent that has waited longest for a slot under `maxRunning`, if a slot is free. */
function wakeNextQueuedAgent(context: TeamContext, allAgents: readonly Agent[]): void {
  const { agents } = context;
  const getQueueTime = ({ wakeQueuedAt }: Agent): number => Date.parse(wakeQueuedAt ?? '');
  const queue = allAgents.filter(({ wakeQueuedAt }) => wakeQueuedAt).sort((a, b) => getQueueTime(a) - getQueueTime(b));
  const id = queue[0]?.id;
  if (id === undefined || agents.isShuttingDown() || agents.isAgentLocked(id) || !agents.hasCapacity(id)) return;
  void runInBackground(context, `wake ${id}`, () =>
    agents.wakeAgent(createInternalCall(context, 'queue'), id).catch((error) => {
      // An agent that cannot start leaves the queue, so that it does not block the others.
      if (!agents.table.get(id)?.wakeQueuedAt) return;
      agents.dispatchAction(id, { type: 'cancelQueuedWake', failure: serializeError(error).message });
    }),
  );
}
