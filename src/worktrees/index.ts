// Creates, provisions and rebuilds git worktrees. A removed worktree is moved to the trash and is never deleted
// directly.
import { type BoundFunctions, bindContext, runInBackground } from '../framework/dependencies.ts';
import { Hook, Port } from '../framework/hooks.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { removeOwnRefLocks } from '../git/git-directory.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { KeyedQueue } from '../util/async.ts';
import {
  recoverWorktree,
  resolveMergeTarget,
  runWithWorktreeListLock,
  type WorktreeOwners,
  type WorktreesContext,
  type WorktreesDependencies,
} from './context.ts';
import {
  createCreationIntentType,
  createWorktree,
  createWorktreeWithIntent,
  getDefaultWorktreePath,
  listFilesToCopy,
  provisionWorktree,
  recoverCreation,
  requireUnusedPath,
  resolveStartPoint,
  undoCreateWorktree,
} from './create.ts';
import { retargetEnvironment } from './environment.ts';
import {
  ensureAgentEntry,
  ensureWorktree,
  rebuildWorktree,
  releaseSavedContent,
  saveRemovedWorktree,
} from './rebuild.ts';
import {
  deleteExternalEntryRecords,
  findAgentEntry,
  findNewestEntry,
  getEntryCheckout,
  putTrashEntry,
  type TrashEntry,
} from './trash/entries.ts';
import { createMaintenanceTick, maintainEntryInBackground } from './trash/maintenance.ts';
import { createTeardownIntentType, moveFilesToTrash, moveWorktreeToTrash } from './trash/move.ts';
import { trashOperations } from './trash/operations.ts';
import { createRebuildIntentType } from './trash/restore.ts';

export type { WorktreeOwner, WorktreeOwners, WorktreesConfig, WorktreesDependencies } from './context.ts';
export { getWorktreeResource, worktreesConfigSection } from './context.ts';
export { isPathLike, type WorktreePlan } from './create.ts';
export { formatTrashNotice, type TrashEntry } from './trash/entries.ts';
export { requireNoNestedWorktree } from './trash/move.ts';

export const worktreesDefinition: ModuleDefinition<WorktreesContext> = { operations: trashOperations };

const API = {
  getDefaultWorktreePath,
  resolveMergeTarget,
  retargetEnvironment,
  recoverCreation,
  requireUnusedPath,
  resolveStartPoint,
  createWorktreeWithIntent,
  createWorktree,
  undoCreateWorktree,
  listFilesToCopy,
  provisionWorktree,
  ensureWorktree,
  rebuildWorktree,
  ensureAgentEntry,
  releaseSavedContent,
  saveRemovedWorktree,
  recoverWorktree,
  moveWorktreeToTrash,
  moveFilesToTrash,
  maintainEntryInBackground,
  findAgentEntry,
  findNewestEntry,
  getEntryCheckout,
  putTrashEntry,
  deleteExternalEntryRecords,
};

export interface Worktrees extends BoundFunctions<typeof API> {
  module: Module;
  ports: { owners: Port<WorktreeOwners> };
  hooks: Pick<WorktreesContext, 'onWorktreeListChange'>;
  trashEntries: ReadonlyTable<TrashEntry>;
  runWithWorktreeListLock<Result>(task: () => Promise<Result>): Promise<Result>;
}

export function createWorktrees(dependencies: WorktreesDependencies): Worktrees {
  const { store, intents } = dependencies;
  const context: WorktreesContext = {
    ...dependencies,
    trashTable: store.openTable<TrashEntry>('trash'),
    branchTable: store.openTable<{ name: string }>('branches'),
    owners: new Port<WorktreeOwners>({
      listOwners: () => [],
      findOwnerByPath: () => undefined,
      runWithOwnerLock: (_path, task) => task(),
      setOwnerBranch: () => {},
    }),
    onWorktreeListChange: new Hook(),
    worktreeListLock: new KeyedQueue(),
    entryLocks: new KeyedQueue(),
  };
  intents.registerType(createCreationIntentType(context));
  intents.registerType(createTeardownIntentType(context));
  intents.registerType(createRebuildIntentType(context));
  return {
    ...bindContext(context, API),
    runWithWorktreeListLock: (task) => runWithWorktreeListLock(context, task),
    ports: { owners: context.owners },
    hooks: { onWorktreeListChange: context.onWorktreeListChange },
    trashEntries: context.trashTable,
    module: createModule(worktreesDefinition, context, {
      start: async () => {
        removeOwnRefLocks(context.commonDir);
        await runInBackground(context, 'locate the config file', () => context.config.locate());
      },
      tick: createMaintenanceTick(context),
    }),
  };
}
