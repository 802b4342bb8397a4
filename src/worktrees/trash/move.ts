// Moves worktrees and files into the trash by renaming them, so that no byte is copied or lost.
import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Call } from '../../framework/call.ts';
import {
  findOperation,
  linkWorktree,
  listSubmoduleLinks,
  readHeadReflog,
  readWorktreeRefs,
} from '../../git/git-directory.ts';
import { pinCommits } from '../../git/objects.ts';
import {
  findAdminDirectory,
  isWorktreeIncomplete,
  readHeadBranch,
  resolveCommit,
  type Worktree,
} from '../../git/repository.ts';
import { defineIntentKind, type IntentType } from '../../intents/index.ts';
import { type BytePath, joinBytePath, listParentPaths } from '../../util/byte-path.ts';
import { renameDurably } from '../../util/disk.ts';
import { ThrumError } from '../../util/errors.ts';
import { isInside } from '../../util/files.ts';
import { getWorktreeResource, runWithWorktreeListLock, type WorktreesContext } from '../context.ts';
import {
  buildEntry,
  commitEntry,
  createEntryDirectories,
  deleteEntry,
  getEntryCheckout,
  getPinRef,
  type TrashEntry,
} from './entries.ts';

interface TrashOptions {
  agentId: string | null;
  /** The agent's next wake restores its worktree from the new entry. */
  isLinked: boolean;
  landedCommit?: string | undefined;
}

interface TeardownData {
  entry: TrashEntry;
  /** The worktree's git directory under `<commonDir>/worktrees`. */
  adminDirectory: string | null;
  isLinked: boolean;
}

const TEARDOWN_INTENT = defineIntentKind<TeardownData, TrashEntry>('teardown');

export function createTeardownIntentType(context: WorktreesContext): IntentType<TeardownData, TrashEntry> {
  return {
    ...TEARDOWN_INTENT,
    describe: ({ entry }) => `teardown of ${entry.path}`,
    runWithLocks: ({ entry }, task) => context.owners.current.runWithOwnerLock(entry.path, task),
    recover: async (_call, { data }) => {
      const { entry } = data;
      const { root, gitDir } = getEntryCheckout(context, entry);
      if (!existsSync(root) && !existsSync(gitDir)) {
        await deleteEntry(context, entry);
        return { outcome: 'undone' };
      }
      await finishTeardown(context, data, { isRecovery: true });
      return { outcome: 'finished', detail: `The worktree is in the trash as ${entry.id}.`, result: entry };
    },
  };
}

/**
 * Throws `nested_worktree` if one of `worktrees` is inside `outerPath`, because moving `outerPath` would also move the
 * nested worktree.
 */
export function requireNoNestedWorktree(worktrees: readonly Worktree[], outerPath: string): void {
  const nested = worktrees.find(({ path, missing }) => !missing && path !== outerPath && isInside(path, outerPath));
  if (!nested) return;
  const message = `Cannot remove ${outerPath}: it contains the worktree ${nested.path}.`;
  throw new ThrumError('nested_worktree', message, `Run \`thrum worktree teardown ${nested.path}\` first.`);
}

/**
 * Moves the worktree at `path` and its git directory to the trash. Either may be missing; if both are, returns
 * `undefined`. The caller holds the owner lock of `path`.
 */
export async function moveWorktreeToTrash(
  context: WorktreesContext,
  call: Call,
  path: string,
  { agentId, isLinked, landedCommit }: TrashOptions,
): Promise<TrashEntry | undefined> {
  const { root, commonDir } = context;
  const gitDir = findAdminDirectory(commonDir, path);
  if (!gitDir && !existsSync(path)) return undefined;
  const entry = { ...buildEntry(context, 'files', agentId, path), landedCommit };
  let pinnedCommits: string[] = [];
  if (gitDir) {
    const checkout = { root: gitDir, gitDir, commonDir };
    if (existsSync(join(gitDir, 'locked')) && !isWorktreeIncomplete(checkout)) {
      const hint = `Unless it is on an unmounted drive, run \`git worktree unlock ${path}\`.`;
      throw new ThrumError('bad_worktree', `Worktree ${path} is locked by \`git worktree lock\`.`, hint);
    }
    const [head, branch, operation, reflog, submodules] = await Promise.all([
      resolveCommit(gitDir, 'HEAD'),
      readHeadBranch(gitDir),
      findOperation(checkout),
      readHeadReflog(gitDir),
      listSubmoduleLinks(path, gitDir),
    ]);
    const refs = await readWorktreeRefs(gitDir, operation !== undefined);
    const commits = [head ?? [], operation?.commits ?? [], Object.values(refs), reflog.abandoned].flat();
    const kind = head === null && branch === null ? 'files' : 'worktree';
    Object.assign(entry, { kind, head, branch, heldBranch: operation?.heldBranch, submodules, commits });
    pinnedCommits = [...commits, ...reflog.commits];
  }
  const data = { entry, adminDirectory: gitDir ?? null, isLinked: isLinked && entry.kind === 'worktree' };
  await context.intents.runWithIntent(call, TEARDOWN_INTENT, getWorktreeResource(path), data, async () => {
    createEntryDirectories(context, entry);
    await pinCommits(root, getPinRef(entry), pinnedCommits);
    await finishTeardown(context, data, { isRecovery: false });
  });
  return entry;
}

/**
 * Moves `paths`, relative to `directory`, into a new entry. The record is committed first, so a crash loses no file.
 */
export function moveFilesToTrash(
  context: WorktreesContext,
  agentId: string | null,
  directory: string,
  paths: readonly BytePath[],
): TrashEntry {
  const entry = buildEntry(context, 'files', agentId, directory);
  const { root } = getEntryCheckout(context, entry);
  commitEntry(context, entry);
  createEntryDirectories(context, entry);
  for (const path of paths) {
    mkdirSync(joinBytePath(root, listParentPaths(path).at(-1) ?? ''), { recursive: true });
    renameSync(joinBytePath(directory, path), joinBytePath(root, path));
  }
  return entry;
}

/**
 * Renames the worktree and its git directory, and commits the entry. The first rename is the commit point. With
 * `isRecovery`, that rename is skipped, because `entry.path` may now be another worktree.
 */
async function finishTeardown(
  context: WorktreesContext,
  { entry, adminDirectory, isLinked }: TeardownData,
  { isRecovery }: { isRecovery: boolean },
): Promise<void> {
  if (context.trashTable.has(entry.id)) return;
  const checkout = getEntryCheckout(context, entry);
  await runWithWorktreeListLock(context, async () => {
    if (!isRecovery && existsSync(entry.path)) renameDurably(entry.path, checkout.root);
    if (adminDirectory && existsSync(adminDirectory) && !existsSync(checkout.gitDir)) {
      renameDurably(adminDirectory, checkout.gitDir);
    }
  });
  if (entry.kind === 'worktree') {
    rmSync(join(checkout.gitDir, 'locked'), { force: true });
    await linkWorktree(checkout, entry.submodules);
  } else if (adminDirectory) rmSync(join(checkout.root, '.git'), { force: true });
  commitEntry(context, entry, { isLinked });
}
