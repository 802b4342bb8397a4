import { isAbsolute } from 'node:path';
import { z } from 'zod';
import type { Call } from '../framework/call.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Hook, Port } from '../framework/hooks.ts';
import { defineConfigSection } from '../framework/module.ts';
import { listBranches, readCurrentBranch } from '../git/repository.ts';
import { tryGit } from '../git/run.ts';
import type { Intents } from '../intents/index.ts';
import type { SnapshotOwner, Snapshots } from '../snapshots/index.ts';
import type { Table } from '../store/table.ts';
import type { KeyedQueue } from '../util/async.ts';
import type { TrashEntry } from './trash/entries.ts';

const repositoryPathSchema = z
  .string()
  .min(1)
  .refine((path) => !isAbsolute(path) && !path.split('/').includes('..'), 'must be a path inside the repository');

export const worktreesConfigSection = defineConfigSection({
  mergeTarget: z.string().regex(/^[^-]/, 'must be a branch name').optional(),
  worktrees: z
    .strictObject({
      dir: z.string().min(1).optional(),
      copy: z.array(repositoryPathSchema).default([]),
      setup: z.union([z.string(), z.array(z.string())]).optional(),
    })
    .prefault({}),
});

export type WorktreesConfig = z.output<typeof worktreesConfigSection>;

/** The fields of an agent that this module reads. */
export type WorktreeOwner = Pick<SnapshotOwner, 'id' | 'worktree' | 'branch' | 'state'>;

/** The agents that own worktrees. The agents module implements this. */
export interface WorktreeOwners {
  listOwners(): readonly WorktreeOwner[];
  findOwnerByPath(path: string): WorktreeOwner | undefined;
  /** Runs `task` with the lock of the agent whose worktree is `path`, or with a lock on `path` if there is none. */
  runWithOwnerLock<Result>(path: string, task: () => Promise<Result>): Promise<Result>;
  /** Records that the worktree of the agent `id` was restored on `branch`. Does nothing for an unknown `id`. */
  setOwnerBranch(id: string, branch: string | null): void;
}

export interface WorktreesDependencies extends CoreDependencies {
  config: ConfigReader<WorktreesConfig>;
  intents: Intents;
  snapshots: Snapshots;
}

export interface WorktreesContext extends WorktreesDependencies {
  trashTable: Table<TrashEntry>;
  /**
   * The row `default` is the fallback merge target. Storing it keeps the target constant when the user switches
   * branches.
   */
  branchTable: Table<{ name: string }>;
  owners: Port<WorktreeOwners>;
  /**
   * Called after a worktree may have been added or removed. git can reuse the git directory name of a removed worktree
   * for a new one.
   */
  onWorktreeListChange: Hook<[]>;
  worktreeListLock: KeyedQueue<void>;
  /** Keyed by trash entry id. The lock order is: owner, intent resource, trash entry, and then the owner's saves. */
  entryLocks: KeyedQueue;
}

/**
 * Serializes changes to the list of worktrees. `git worktree add` reads the git directory of every worktree, and fails
 * if one is partly written.
 */
export function runWithWorktreeListLock<Result>(
  context: WorktreesContext,
  task: () => Promise<Result>,
): Promise<Result> {
  return context.worktreeListLock.run(undefined, task).finally(() => context.onWorktreeListChange.call());
}

/** Returns the intent resource of the operations that remove or restore the worktree at `path`. */
export function getWorktreeResource(path: string): string {
  return `worktree:${path}`;
}

/** Finishes or undoes an interrupted teardown or rebuild of the worktree at `path`. */
export function recoverWorktree({ intents }: WorktreesContext, call: Call, path: string): Promise<void> {
  return intents.recoverResource(call, getWorktreeResource(path));
}

const CONVENTIONAL_BRANCH_NAMES = ['main', 'master', 'trunk', 'develop'];

/** Returns the local branch that agents' work is merged into: the config's `mergeTarget`, or the default branch. */
export async function resolveMergeTarget(context: WorktreesContext): Promise<string> {
  const { config, root, commonDir, store, branchTable } = context;
  if (config.current.mergeTarget) return config.current.mergeTarget;
  const [branches, remoteHead, initialBranch] = await Promise.all([
    listBranches(root),
    tryGit(root, ['symbolic-ref', '--short', 'refs/remotes/origin/HEAD']),
    tryGit(root, ['config', 'init.defaultBranch']),
  ]);
  const storedBranch = branchTable.get('default')?.name;
  const candidates = [remoteHead?.replace(/^origin\//, ''), initialBranch, ...CONVENTIONAL_BRANCH_NAMES, storedBranch];
  const defaultBranch = candidates.find((candidate) => candidate && branches.has(candidate));
  if (defaultBranch) return defaultBranch;
  const name = readCurrentBranch(commonDir) ?? 'main';
  if (branches.has(name)) store.transact((transaction) => branchTable.put(transaction, 'default', { name }));
  return name;
}
