// Replicates notes, team facts, the project state and `.thrum/files/` between the machines of a team.
// Only this file, context.ts and operations.ts are loaded outside a team.
import { readFileSync } from 'node:fs';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { TOMBSTONE } from '../memory/index.ts';
import { statIfExists } from '../util/files.ts';
import {
  type DisplacedFile,
  getItemKey,
  type ItemRecord,
  type MirrorContext,
  type MirrorDependencies,
  mirrorHeldEvent,
  mirrorStashedEvent,
  type Rejection,
  type StashEntry,
} from './context.ts';
import { mirrorOperations, mirrorStatusSection } from './operations.ts';

const GENERATED_NOTE_NAME_PATTERN = /^m-[a-z0-9]{8,10}\.md$/;

export const mirrorDefinition: ModuleDefinition<MirrorContext> = {
  operations: mirrorOperations,
  statusSections: [mirrorStatusSection],
  events: [mirrorHeldEvent, mirrorStashedEvent],
};

export function createMirror(dependencies: MirrorDependencies): { module: Module } {
  const { store, cluster, memory } = dependencies;
  const context: MirrorContext = {
    ...dependencies,
    itemTable: store.openTable<ItemRecord>('mirror'),
    rejectionTable: store.openTable<{ refused: Rejection[]; total: number }>('refusals'),
    stashTable: store.openTable<StashEntry>('stash'),
    displacedTable: store.openTable<DisplacedFile>('displaced'),
  };
  cluster.hooks.loadReplicator.register(async () => {
    const { MirrorReplicator } = await import('./replicator.ts');
    return (joinedCluster) => {
      context.replicator = new MirrorReplicator(context, joinedCluster);
      return context.replicator;
    };
  });
  cluster.hooks.onMembershipReset.register((transaction) => {
    for (const table of [context.itemTable, context.rejectionTable])
      for (const id of table.listIds()) table.delete(transaction, id);
  });
  // This port is also connected outside a team, where stashed copies of an erased note can remain.
  memory.replicas.connect({
    isReplicating: () => cluster.getJoinedCluster() !== undefined,
    hasCommonHistory: async (name) => hasCommonHistory(context, name),
    removeCopies: async (name) => (await import('./stash.ts')).deleteNoteCopies(context, name),
  });
  return { module: createModule(mirrorDefinition, context, { tick: () => reapplyStashedErasures(context) }) };
}

/**
 * Returns whether the local and the arriving version of the note `name` have a common ancestor. Two machines can each
 * create a `USER.md`, and erasing one must not destroy the other, which is stashed as usual.
 */
function hasCommonHistory({ itemTable }: MirrorContext, name: string): boolean {
  if (GENERATED_NOTE_NAME_PATTERN.test(name)) return true;
  const item = itemTable.get(getItemKey({ kind: 'note', name }));
  return Object.keys(item?.version.clock ?? {}).some((machineId) => item?.arriving?.clock[machineId] !== undefined);
}

/** Erases each note whose tombstone lost a conflict with a concurrent edit. The new erasure supersedes that edit. */
async function reapplyStashedErasures(context: MirrorContext): Promise<void> {
  for (const { id, kind, name, side } of context.stashTable.list()) {
    if (kind !== 'note') continue;
    const path = (await import('./stash.ts')).getStashPath(context, id);
    if (statIfExists(path)?.size !== TOMBSTONE.length || readFileSync(path, 'utf8') !== TOMBSTONE) continue;
    await (await context.memory.openNotes()).eraseProjectFile(name, `machine:${side}`);
  }
}
