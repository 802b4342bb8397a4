// Moves worktrees and files out of the trash. A restore never overwrites a file or moves an existing branch.
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Call } from '../../framework/call.ts';
import { type BranchTip, formatHead, linkWorktree, writeHead } from '../../git/git-directory.ts';
import { listBranches, listWorktrees } from '../../git/repository.ts';
import { runGit, tryGit } from '../../git/run.ts';
import { defineIntentKind, type Intent, type IntentType } from '../../intents/index.ts';
import { listBranchTips } from '../../snapshots/index.ts';
import { type BytePath, joinBytePath } from '../../util/byte-path.ts';
import { deleteDirectory, lstatIfExists, renameDurably, walkDirectory } from '../../util/disk.ts';
import { findUnusedName } from '../../util/ids.ts';
import { type Assembly, assembleEntry } from '../assemble.ts';
import { getWorktreeResource, runWithWorktreeListLock, type WorktreesContext } from '../context.ts';
import {
  commitEntry,
  deleteEntry,
  findLinkedAgentId,
  getEntryCheckout,
  requireEntry,
  type TrashEntry,
} from './entries.ts';
import { moveFilesToTrash } from './move.ts';

interface RebuildData {
  entry: TrashEntry;
  destination: string;
  /** The entry was created from a save for this rebuild, so an undo can delete it. */
  isDerived: boolean;
  /** Set once the entry is assembled. `created` lists the branches that the rebuild creates. */
  placement?: { branch: string | null; created: BranchTip[] };
}

const REBUILD_INTENT = defineIntentKind<RebuildData, true>('rebuild');

export function createRebuildIntentType(context: WorktreesContext): IntentType<RebuildData, true> {
  return {
    ...REBUILD_INTENT,
    describe: ({ destination }) => `rebuild of ${destination}`,
    runWithLocks: ({ entry }, task) => context.owners.current.runWithOwnerLock(entry.path, task),
    recover: (_call, { data }) =>
      context.entryLocks.run(data.entry.id, async () => {
        if (data.placement && !existsSync(getEntryCheckout(context, data.entry).root)) {
          await finishRebuild(context, data);
          return { outcome: 'finished', result: true };
        }
        await undoRebuild(context, data);
        return { outcome: 'undone' };
      }),
  };
}

/** Returns whether a running or interrupted rebuild uses `entry.path`. If so, `entry` must not be deleted. */
export function isRestoreInProgress({ intents }: WorktreesContext, entry: TrashEntry): boolean {
  return intents.findIntentKind(getWorktreeResource(entry.path)) === REBUILD_INTENT.kind;
}

/**
 * Assembles `entry` and renames it to `destination`, as a worktree of the repository. With `isDerived`, `entry` is not
 * stored yet, and is built from the save of its agent. The caller holds the owner lock of `entry.path`.
 */
export function restoreWorktree(
  context: WorktreesContext,
  call: Call,
  entry: TrashEntry,
  destination: string,
  isDerived = false,
): Promise<Assembly & { branch: string | null }> {
  const data: RebuildData = { entry, destination, isDerived };
  return context.intents.runWithIntent(call, REBUILD_INTENT, getWorktreeResource(entry.path), data, (intent) =>
    context.entryLocks.run(entry.id, async () => {
      if (isDerived && entry.agentId) commitEntry(context, entry, { isLinked: true });
      else requireEntry(context, entry.id);
      const assembly = await assembleEntry(context, context.trashTable.get(entry.id) ?? entry);
      const branch = await restoreBranches(context, call, intent, assembly.entry);
      await finishRebuild(context, intent.data);
      return { ...assembly, branch };
    }),
  );
}

/** Moves the files of `entry` to their original paths. Returns a new entry with the files that were at those paths. */
export function restoreFiles(context: WorktreesContext, entry: TrashEntry): Promise<TrashEntry | undefined> {
  return context.entryLocks.run(entry.id, async () => {
    requireEntry(context, entry.id);
    const { root } = getEntryCheckout(context, entry);
    const paths: BytePath[] = [];
    // A directory that exists both in the trash entry and under `entry.path` is merged. Any other path is moved with
    // one rename.
    await walkDirectory(root, (path, stats) => {
      const isMerged = stats.isDirectory() && !!lstatIfExists(joinBytePath(entry.path, path))?.isDirectory();
      if (!isMerged) paths.push(path);
      return isMerged;
    });
    mkdirSync(entry.path, { recursive: true });
    const existingPaths = paths.filter((path) => lstatIfExists(joinBytePath(entry.path, path)));
    const replacedEntry =
      existingPaths.length > 0 ? moveFilesToTrash(context, entry.agentId, entry.path, existingPaths) : undefined;
    for (const path of paths) renameSync(joinBytePath(root, path), joinBytePath(entry.path, path));
    await deleteEntry(context, entry);
    return replacedEntry;
  });
}

/**
 * Creates the missing branches of `entry`, and returns the branch that its HEAD is on. That is a new branch if the
 * original one has moved or is checked out elsewhere.
 */
async function restoreBranches(
  context: WorktreesContext,
  call: Call,
  intent: Intent<RebuildData>,
  entry: TrashEntry,
): Promise<string | null> {
  const { root } = context;
  const { head, heldBranch } = entry;
  const [branches, worktrees] = await Promise.all([listBranches(root), listWorktrees(root)]);
  let { branch } = entry;
  const currentTip = branch === null ? undefined : branches.get(branch);
  const otherWorktree = worktrees.find((worktree) => worktree.branch === branch);
  if (currentTip !== undefined && (otherWorktree || currentTip !== head)) {
    const reason = otherWorktree ? `is checked out in ${otherWorktree.path}` : 'has moved to another commit';
    branch = findUnusedName(`${entry.branch}-restored`, (name) => branches.has(name));
    call.report(`Branch ${entry.branch} ${reason}, so the worktree is restored on the new branch ${branch}.`);
  }
  const newBranches = listBranchTips({ head, branch, heldBranch }).filter(({ name }) => !branches.has(name));
  intent.update({ entry, placement: { branch, created: newBranches } });

  for (const { name, tip } of newBranches) {
    await runGit(root, ['update-ref', '-m', 'thrum: restored', `refs/heads/${name}`, tip, ''], { env: intent.env });
  }
  if (branch !== entry.branch) await writeHead(getEntryCheckout(context, entry), formatHead({ head, branch }));
  return branch;
}

/**
 * Renames the files and the git directory out of the trash, and deletes the entry. The first rename is the commit
 * point.
 */
async function finishRebuild(context: WorktreesContext, { entry, destination, placement }: RebuildData): Promise<void> {
  const { commonDir } = context;
  if (!context.trashTable.has(entry.id)) return;
  const source = getEntryCheckout(context, entry);
  await runWithWorktreeListLock(context, async () => {
    if (!existsSync(source.gitDir)) return;
    const adminRoot = join(commonDir, 'worktrees');
    // The directory name is restricted, because it becomes part of ref names such as `worktrees/<name>/HEAD`.
    const baseName = basename(destination).replace(/[^\w-]/g, '-');
    const adminName = findUnusedName(baseName, (name) => existsSync(join(adminRoot, name)));
    const gitDir = join(adminRoot, adminName);
    const hasFiles = existsSync(source.root);
    for (const directory of [adminRoot, dirname(destination)]) mkdirSync(directory, { recursive: true });
    for (const file of readdirSync(source.gitDir)) if (file.endsWith('.lock')) rmSync(join(source.gitDir, file));
    const currentCheckout = { ...source, root: hasFiles ? source.root : destination };
    await linkWorktree(currentCheckout, entry.submodules, { root: destination, gitDir, commonDir });
    if (hasFiles) renameDurably(source.root, destination);
    renameDurably(source.gitDir, gitDir);
  });
  const agentId = findLinkedAgentId(context, entry);
  if (agentId && placement) context.owners.current.setOwnerBranch(agentId, placement.branch);
  await deleteEntry(context, entry, { checkoutId: undefined, needsSetup: true });
}

async function undoRebuild(context: WorktreesContext, { entry, isDerived, placement }: RebuildData): Promise<void> {
  const checkout = getEntryCheckout(context, entry);
  if (isDerived) await deleteEntry(context, entry);
  else await deleteDirectory(`${checkout.root}.tmp`);
  for (const { name, tip } of placement?.created ?? []) {
    await tryGit(context.root, ['update-ref', '-d', `refs/heads/${name}`, tip]);
  }
  if (isDerived || !placement) return;
  await writeHead(checkout, formatHead(entry));
  await linkWorktree(checkout, entry.submodules);
}
