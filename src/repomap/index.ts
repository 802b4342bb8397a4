// The repo map: the import graph of a worktree, and the reports derived from it (`map`, `brief`, `broken-chains`,
// `review-tier` and two briefing sections). Parsing runs in a child process, whose code is in ./mapper, ./languages and
// ./checks. The supervisor must not import a parser.
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { type AgentChange, AgentChangeFinder } from './agent-changes.ts';
import { createFileSection, createMapSection } from './briefing-sections.ts';
import type { RepomapContext, RepomapDependencies, SeenMap } from './context.ts';
import { MapperClient } from './mapper-client.ts';
import { repomapOperations } from './operations.ts';

export { agentChangeSchema } from './agent-changes.ts';
export type { RepomapDependencies } from './context.ts';
export { fileArgumentSchema, resolveFileArgument } from './operations.ts';

export const repomapDefinition: ModuleDefinition<RepomapContext> = { operations: repomapOperations };

export interface Repomap {
  module: Module;
  /** Returns the agents that have changed the file at `path`, which is relative to the root of a checkout. */
  listAgentChanges(path: string): Promise<AgentChange[]>;
}

export function createRepomap(dependencies: RepomapDependencies): Repomap {
  const { store, briefing, agents } = dependencies;
  const seenMapTable = store.openTable<SeenMap>('seenMaps');
  const changeFinder = new AgentChangeFinder(dependencies);
  const context: RepomapContext = {
    ...dependencies,
    seenMapTable,
    changeFinder,
    mapper: new MapperClient(dependencies),
  };
  briefing.addSection(createMapSection(context));
  briefing.addSection(createFileSection(context));
  agents.hooks.onDelete.register((transaction, agentId) => {
    if (seenMapTable.has(agentId)) seenMapTable.delete(transaction, agentId);
  });
  return {
    module: createModule(repomapDefinition, context),
    listAgentChanges: (path) => changeFinder.listChanges(path),
  };
}
