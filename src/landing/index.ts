// Takes work from a task to a merged branch: `spawn` and `up` start agents, `diff`, `who-has` and the member fields show
// their work, and `land` merges a branch in a temporary worktree, checks it, advances the merge target and retires the
// agent. `spawn` and `land` record an intent before each step, so that a crash is recovered.
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { agentLandedEvent } from './advance.ts';
import { agentWorkEvent, BranchStatusMonitor } from './branch-status.ts';
import type { BranchStatusRecord, LandedRecord, LandingContext, LandingDependencies } from './context.ts';
import { inspectOperations } from './inspect.ts';
import { createLandIntentType, landOperation, migrateLandingRecords } from './land.ts';
import { createRoleSection, createSpawnIntentType, spawnOperations } from './spawn.ts';

export { type LandingConfig, type LandingDependencies, landingConfigSection } from './context.ts';

export const landingDefinition: ModuleDefinition<LandingContext> = {
  operations: [...spawnOperations, ...inspectOperations, landOperation],
  events: [agentWorkEvent, agentLandedEvent],
};

export interface Landing {
  module: Module;
}

export function createLanding(dependencies: LandingDependencies): Landing {
  const { store, intents, briefing, agents } = dependencies;
  const branchStatusTable = store.openTable<BranchStatusRecord>('progress');
  const landedTable = store.openTable<LandedRecord>('landed');
  const legacyScratchTable = store.openTable<{ path: string }>('scratch');
  const context: LandingContext = { ...dependencies, branchStatusTable, landedTable, legacyScratchTable };
  const monitor = new BranchStatusMonitor(context);

  intents.registerType(createSpawnIntentType(context));
  intents.registerType(createLandIntentType(context));
  briefing.addSection(createRoleSection(context));
  agents.hooks.memberFields.register(({ id }) => monitor.getMemberFields(id));
  agents.hooks.onRuntimeEvent.register(({ id }, { type }) => {
    if (type === 'ready' || type === 'stop') monitor.prioritizeAgent(id);
  });
  agents.hooks.onDelete.register((transaction, agentId) => {
    for (const table of [branchStatusTable, landedTable]) if (table.has(agentId)) table.delete(transaction, agentId);
  });
  // In a copied repository these rows name directories of the original, which recovery would delete.
  agents.hooks.onRepositoryCopy.register((transaction) => {
    for (const id of legacyScratchTable.listIds()) legacyScratchTable.delete(transaction, id);
  });

  const module = createModule(landingDefinition, context, {
    start: () => {
      agents.table.subscribe((agentId, agent) => {
        if (!agent) monitor.evictAgent(agentId);
      });
      migrateLandingRecords(context);
    },
    tick: () => monitor.scheduleRefresh(),
  });
  return { module };
}
