// Background work on trash entries: saving the linked agent's work, deleting reproducible directories, and deleting
// expired entries.
import { existsSync, readdirSync, renameSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { runInBackground } from '../../framework/dependencies.ts';
import { listSubmoduleGitDirectories, readHeadReflog } from '../../git/git-directory.ts';
import { findCheckout } from '../../git/locate.ts';
import { resolveCommit } from '../../git/repository.ts';
import { NO_WORK_TREE_ENVIRONMENT, runGit, tryGit } from '../../git/run.ts';
import { hasManualChanges, isReproducibleDirectory } from '../../snapshots/index.ts';
import { decodeBytePath } from '../../util/byte-path.ts';
import { deleteDirectory, measureDiskUsage, walkDirectory } from '../../util/disk.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { isInside } from '../../util/files.ts';
import { MINUTE } from '../../util/time.ts';
import { assembleEntry } from '../assemble.ts';
import type { WorktreesContext } from '../context.ts';
import {
  commitEntry,
  deleteEntry,
  findLinkedAgentId,
  getEntryCheckout,
  getExpiryTime,
  isEntryDeleted,
  listEntryDirectories,
  type TrashEntry,
} from './entries.ts';
import { isRestoreInProgress } from './restore.ts';

const MAINTENANCE_INTERVAL_MS = 10 * MINUTE;

/**
 * Returns a `tick` function that starts `maintainTrash` on its first call, and then every `MAINTENANCE_INTERVAL_MS`.
 */
export function createMaintenanceTick(context: WorktreesContext): () => void {
  let nextRunAtMs = 0;
  return () => {
    if (performance.now() < nextRunAtMs) return;
    nextRunAtMs = performance.now() + MAINTENANCE_INTERVAL_MS;
    void maintainTrash(context);
  };
}

export async function maintainTrash(context: WorktreesContext): Promise<void> {
  for (const entryId of context.trashTable.listIds()) {
    if (!context.stopSignal.aborted) await maintainEntryInBackground(context, entryId);
  }
}

/** Runs `maintainEntry`, and logs its error. The returned promise never rejects. */
export function maintainEntryInBackground(context: WorktreesContext, entryId: string): Promise<void> {
  return runInBackground(context, `maintain the trash entry ${entryId}`, () => maintainEntry(context, entryId));
}

/** Prepares the entry `entryId` if it is new, and deletes it if it has expired. */
export function maintainEntry(context: WorktreesContext, entryId: string): Promise<void> {
  return context.entryLocks.run(entryId, async () => {
    let entry = context.trashTable.get(entryId);
    if (!entry || isRestoreInProgress(context, entry)) return;
    if (isEntryDeleted(context, entry)) return deleteEntry(context, entry);
    if (entry.bytes === null) entry = await prepareEntry(context, entry);
    if (entry.expiresAt === null || Date.parse(entry.expiresAt) > context.clock.now()) return;
    // The check is repeated, because a branch that had the entry's commits may have been deleted.
    if (await hasOnlyCopy(context, entry)) commitEntry(context, { ...entry, expiresAt: null });
    else await deleteEntry(context, entry);
  });
}

/** Returns whether `entry` has the only copy of a commit, or of files that the save of its linked agent lacks. */
export async function hasOnlyCopy(context: WorktreesContext, entry: TrashEntry): Promise<boolean> {
  const isUnsaved = entry.bytes === null || entry.hasUnsavedFiles === true;
  return (isUnsaved && findLinkedAgentId(context, entry) !== undefined) || hasUniqueCommits(context, entry);
}

/** Saves `storedEntry` for its linked agent, deletes its reproducible directories, and sets its size and expiry. */
async function prepareEntry(context: WorktreesContext, storedEntry: TrashEntry): Promise<TrashEntry> {
  const { snapshots } = context;
  const agentId = findLinkedAgentId(context, storedEntry);
  const entry = agentId ? (await assembleEntry(context, storedEntry)).entry : storedEntry;
  const { root } = getEntryCheckout(context, entry);
  let hasUnsavedFiles = false;
  // This save lets the agent wake after the entry has expired, and lets it migrate to another machine.
  if (agentId && (await resolveCommit(root, 'HEAD')) === entry.head) {
    const report = await snapshots.saveWork(agentId, root, { final: true }).catch((error) => {
      snapshots.recordSaveFailure(agentId, error);
      throw error;
    });
    if (report) snapshots.recordSaveResult(agentId, report.unsaved);
    hasUnsavedFiles = !report || !!snapshots.saveProblems.get(agentId);
  }
  if (entry.kind === 'worktree') await deleteReproducibleDirectories(root);
  const [bytes, isUnique] = await Promise.all([
    measureDiskUsage(...listEntryDirectories(context, entry)),
    hasUniqueCommits(context, entry),
  ]);
  const expiresAt = isUnique || hasUnsavedFiles ? null : getExpiryTime(entry.trashedAt);
  const preparedEntry = { ...entry, bytes, hasUnsavedFiles, expiresAt };
  commitEntry(context, preparedEntry);
  return preparedEntry;
}

async function deleteReproducibleDirectories(root: string): Promise<void> {
  const candidates: string[] = [];
  await walkDirectory(root, (path, stats) => {
    if (!stats.isDirectory() || basename(path) === '.git') return false;
    const directory = join(root, decodeBytePath(path));
    if (!isReproducibleDirectory(directory)) return true;
    candidates.push(directory);
    return false;
  });
  // Each directory is moved out of the worktree before it is deleted, so that a restored worktree never contains a
  // partly deleted directory.
  const temporaryPath = join(dirname(root), 'reproducible');
  await deleteDirectory(temporaryPath);
  for (const directory of candidates) {
    if (!(await isUnmodifiedDirectory(directory))) continue;
    renameSync(directory, temporaryPath);
    await deleteDirectory(temporaryPath);
  }
}

/**
 * Returns whether git ignores all of `directory`, and `directory` contains no repository and no file that was edited
 * after installation.
 */
async function isUnmodifiedDirectory(directory: string): Promise<boolean> {
  const checkout = findCheckout(directory);
  if (!checkout || checkout.root === directory) return false;
  const pathspec = `:(literal)${relative(checkout.root, directory)}`;
  const args = ['ls-files', '--cached', '--others', '--exclude-standard', '--', pathspec];
  return (await tryGit(checkout.root, args)) === '' && !(await hasManualChanges(directory));
}

/** Returns whether `entry` has a commit that no branch, tag or remote reaches, in its repository or a nested one. */
async function hasUniqueCommits(context: WorktreesContext, entry: TrashEntry): Promise<boolean> {
  const { root, gitDir } = getEntryCheckout(context, entry);
  const exclusions = [
    '--not',
    '--branches',
    '--tags',
    '--remotes',
    ...(entry.landedCommit ? [entry.landedCommit] : []),
  ];
  const args = ['rev-list', '-1', '--ignore-missing', ...entry.commits, ...exclusions];
  if (entry.commits.length > 0 && (await runGit(context.root, args))) return true;

  const gitDirectories = listSubmoduleGitDirectories(gitDir);
  await walkDirectory(root, (path, stats) => {
    if (basename(path) !== 'HEAD' || !stats.isFile()) return;
    const directory = join(root, dirname(decodeBytePath(path)));
    if (['objects', 'refs'].every((name) => existsSync(join(directory, name)))) gitDirectories.push(directory);
  });
  for (const directory of gitDirectories) {
    const unpushedCommits = await listUnpushedCommits(directory).catch(() => undefined);
    if (unpushedCommits?.length === 0) continue;
    // A landing fetches the commits of a submodule into the main checkout's copy of that submodule.
    const mainGitDirectory = join(context.commonDir, relative(gitDir, directory));
    const hasMainCopy = isInside(directory, gitDir) && existsSync(mainGitDirectory);
    const copiedCommits = new Set(
      hasMainCopy ? (await tryGit(mainGitDirectory, ['rev-list', '--all']))?.split('\n') : [],
    );
    if (!unpushedCommits?.every((commit) => copiedCommits.has(commit))) return true;
  }
  return false;
}

async function listUnpushedCommits(gitDir: string): Promise<string[]> {
  // A clone packs the tags that it receives, so a loose tag was created locally.
  const looseTags =
    ignoreMissingFile(() => readdirSync(join(gitDir, 'refs/tags'), { recursive: true, encoding: 'utf8' })) ?? [];
  const { abandoned } = await readHeadReflog(gitDir);
  const tips = ['HEAD', 'refs/stash', '--branches', ...abandoned, ...looseTags.map((tag) => `refs/tags/${tag}`)];
  const args = ['rev-list', '--ignore-missing', ...tips, '--not', '--remotes', '--'];
  return (await runGit(gitDir, args, { env: NO_WORK_TREE_ENVIRONMENT })).split('\n').filter(Boolean);
}
