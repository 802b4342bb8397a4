// Fast-forwards the files of a checkout. `git merge --ff-only` writes them in place, so a kill or a full disk leaves a
// mix of two commits. This module writes the files to a staging directory first, and then renames each one into the
// checkout.
import {
  accessSync,
  constants,
  mkdirSync,
  readdirSync,
  readlinkSync,
  renameSync,
  rmdirSync,
  rmSync,
  symlinkSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { createTimeSlicer } from '../util/async.ts';
import { type BytePath, decodeBytePath, joinBytePath, listParentPaths } from '../util/byte-path.ts';
import { deleteDirectory, lstatIfExists, renameDurably } from '../util/disk.ts';
import type { Environment } from '../util/environment.ts';
import { getSystemErrorCode } from '../util/errors.ts';
import { syncToDisk } from '../util/files.ts';
import { quoteWord } from '../util/text.ts';
import type { Checkout } from './locate.ts';
import { ABSENT_MODE, diffTrees, runWithTemporaryIndex, SUBMODULE_MODE, type TreeChange } from './objects.ts';
import { readGitRecords, runGit, tryGit } from './run.ts';
import { copyIndex, NO_SIDE_EFFECT_OPTIONS } from './tree.ts';

export interface CheckoutUpdate {
  checkout: Checkout;
  from: string;
  to: string;
  /** Must be on the checkout's file system, and ignored by git. */
  stagingDirectory: string;
  env: Environment;
}

export interface PreparedUpdate {
  /** The paths with local changes that the update would overwrite. `apply` does not modify them. */
  blockedPaths: string[];
  /** Renames the staged files and the new index into place. */
  apply(): Promise<void>;
}

const LOCK_TARGET = 'thrum-land';
const SYNC_CONCURRENCY = 8;

/**
 * Acquires git's lock on the index in `gitDir`, unless thrum already holds the lock. thrum's lock is a symlink and
 * git's is a regular file, so crash recovery can distinguish the two.
 */
export function lockIndex({ gitDir }: Checkout): void {
  if (hasIndexLock(gitDir)) return;
  try {
    symlinkSync(LOCK_TARGET, join(gitDir, 'index.lock'));
  } catch (error) {
    if (getSystemErrorCode(error) !== 'EEXIST') throw error;
    throw new Error(`Lock file ${join(gitDir, 'index.lock')} exists: another git command is running, or was killed.`);
  }
}

/** Releases the lock of `lockIndex`, and deletes the temporary files of `prepareCheckoutUpdate`. */
export async function cleanUpCheckoutUpdate({ gitDir }: Checkout, stagingDirectory: string): Promise<void> {
  for (const name of ['thrum-index', 'thrum-index.lock']) rmSync(join(gitDir, name), { force: true });
  await deleteDirectory(stagingDirectory);
  if (hasIndexLock(gitDir)) rmSync(join(gitDir, 'index.lock'));
}

/**
 * Writes the new files and the new index, and changes nothing in the checkout. The caller holds `lockIndex`. The result
 * depends only on the current index and files, so this function also resumes an update whose `apply` was interrupted.
 */
export async function prepareCheckoutUpdate(update: CheckoutUpdate): Promise<PreparedUpdate> {
  const { checkout, from, to, stagingDirectory } = update;
  const { root, gitDir } = checkout;
  const indexFile = join(gitDir, 'thrum-index');
  const env = { ...update.env, GIT_INDEX_FILE: indexFile };
  rmSync(`${indexFile}.lock`, { force: true });
  await deleteDirectory(stagingDirectory);
  mkdirSync(stagingDirectory, { recursive: true });
  copyIndex(checkout, indexFile);

  const changes = await diffTrees(root, from, to);
  const fingerprints = new Map(changes.map(({ path }) => [path, getFingerprint(root, path)]));
  const modifiedPaths = await listModifiedPaths(root, env, changes);
  const readTreeArgs = ['read-tree', '-m', '-u', '--no-recurse-submodules', from, to];
  const locationArgs = [`--git-dir=${gitDir}`, '--work-tree=.'];
  const options = [
    ...locationArgs,
    ...NO_SIDE_EFFECT_OPTIONS,
    '-c',
    'core.fsmonitor=',
    ...(await buildFilterOptions(root)),
  ];
  await runGit(stagingDirectory, [...options, ...readTreeArgs], { env });

  const deletedPaths = new Set(changes.filter(({ after }) => after.mode === ABSENT_MODE).map(({ path }) => path));
  const isDeleted = (path: BytePath): boolean => deletedPaths.has(path) && !modifiedPaths.has(path);
  const deletedFingerprints = new Set([...deletedPaths].filter(isDeleted).map((path) => fingerprints.get(path)));
  deletedFingerprints.delete('');
  const isBlocked = ({ path, before, after }: TreeChange): boolean => {
    const blockingParent = listParentPaths(path).find(
      (parent) => lstatIfExists(joinBytePath(root, parent))?.isDirectory() === false,
    );
    if (blockingParent) return after.mode !== ABSENT_MODE && !isDeleted(blockingParent);
    const stats = lstatIfExists(joinBytePath(root, path));
    // On a case-insensitive file system, the new name of a renamed file resolves to the old file.
    if (deletedFingerprints.has(fingerprints.get(path))) return false;
    if (!stats?.isDirectory()) return !!stats && (before.mode === ABSENT_MODE || modifiedPaths.has(path));
    return ![ABSENT_MODE, SUBMODULE_MODE].includes(after.mode) && !containsOnlyFiles(root, path, isDeleted);
  };
  // A path that a sparse checkout omits, or that the index already has in its new state, is absent from
  // `stagingDirectory`.
  const pendingChanges = changes.filter(
    ({ path }) => deletedPaths.has(path) || lstatIfExists(joinBytePath(stagingDirectory, path)),
  );
  const { blocked = [], allowed = [] } = Object.groupBy(pendingChanges, (change) =>
    isBlocked(change) ? 'blocked' : 'allowed',
  );
  // Write access is checked now, because a rename that fails after the branch has moved would leave the checkout partly
  // updated.
  const parents = new Set(
    allowed.map(
      ({ path }) =>
        listParentPaths(path).findLast((parent) => lstatIfExists(joinBytePath(root, parent))?.isDirectory()) ?? '',
    ),
  );
  for (const parent of parents) accessSync(joinBytePath(root, parent), constants.W_OK);
  await pLimit(SYNC_CONCURRENCY).map(allowed, async ({ path, after }) => {
    if (!after.mode.startsWith('100')) return;
    await using file = await open(joinBytePath(stagingDirectory, path));
    await file.datasync();
  });

  const apply = async (): Promise<void> => {
    const slicer = createTimeSlicer();
    const deletionsFirst = allowed.toSorted((a, b) => +deletedPaths.has(b.path) - +deletedPaths.has(a.path));
    for (const change of deletionsFirst) {
      // A file that was modified since its fingerprint was computed is not overwritten.
      if ([fingerprints.get(change.path), ''].includes(getFingerprint(root, change.path))) applyChange(update, change);
      if (slicer.isDue()) await slicer.yieldToEventLoop();
    }
    // A rename changes a file's ctime. The refresh is only an optimization, so it may fail, as on a full disk.
    await runGit(root, [...NO_SIDE_EFFECT_OPTIONS, 'update-index', '-q', '--refresh'], { env }).catch(() => {});
    syncToDisk(indexFile);
    renameDurably(indexFile, join(gitDir, 'index'));
  };
  return { blockedPaths: blocked.map(({ path }) => decodeBytePath(path)), apply };
}

/**
 * Returns the `-c` options that run each smudge or process filter in `root` instead of the staging directory, because a
 * filter command can contain a path relative to `root`.
 */
async function buildFilterOptions(root: string): Promise<string[]> {
  const rows = await tryGit(root, ['config', '-z', '--get-regexp', '^filter\\..*\\.(smudge|process)$']);
  return Array.from(rows?.matchAll(/([^\n\0]+)\n([^\0]+)\0/g) ?? [], ([, key = '', command]) => {
    // git expands `%` in a smudge command.
    const directory = quoteWord(key.endsWith('.smudge') ? root.replaceAll('%', '%%') : root);
    return ['-c', `${key}=cd ${directory} && ${command}`];
  }).flat();
}

/**
 * Returns the paths in `changes` whose file differs from its `before` entry. Uses a temporary index, because
 * assume-unchanged and skip-worktree flags in the real index hide edits.
 */
async function listModifiedPaths(root: string, env: Environment, changes: TreeChange[]): Promise<Set<BytePath>> {
  const probeEnv = { ...env, GIT_INDEX_FILE: `${env.GIT_INDEX_FILE}-probe` };
  const existingFiles = changes.filter(({ before }) => before.mode !== ABSENT_MODE);
  if (existingFiles.length === 0) return new Set();
  const entries = existingFiles.map(({ path, before }) => [path, before] as const);
  const args = [...NO_SIDE_EFFECT_OPTIONS, '-c', 'core.sparseCheckout=false', 'ls-files', '--modified', '-z'];
  return new Set(
    await runWithTemporaryIndex(root, entries, probeEnv, () => readGitRecords(root, args, { env: probeEnv })),
  );
}

function applyChange({ checkout: { root }, stagingDirectory }: CheckoutUpdate, { path, after }: TreeChange): void {
  const destination = joinBytePath(root, path);
  const parents = listParentPaths(path).map((parent) => joinBytePath(root, parent));
  if (after.mode === ABSENT_MODE) {
    if (!parents.every((parent) => lstatIfExists(parent)?.isDirectory())) return;
    if (lstatIfExists(destination)?.isDirectory() === false) rmSync(destination);
    for (const directory of [destination, ...parents.toReversed()]) {
      if (lstatIfExists(directory)?.isDirectory() && readdirSync(directory).length === 0) rmdirSync(directory);
    }
    return;
  }
  for (const parent of parents) if (!lstatIfExists(parent)) mkdirSync(parent);
  const stats = lstatIfExists(destination);
  if (after.mode === SUBMODULE_MODE && stats?.isDirectory()) return;
  // `containsOnlyFiles` has verified that a directory at `destination` contains only files that the update deletes.
  if (stats && (stats.isDirectory() || after.mode === SUBMODULE_MODE)) rmSync(destination, { recursive: true });
  renameSync(joinBytePath(stagingDirectory, path), destination);
}

/** Returns whether every file under `directory` satisfies `predicate`. */
function containsOnlyFiles(root: string, directory: BytePath, predicate: (path: BytePath) => boolean): boolean {
  return readdirSync(joinBytePath(root, directory), 'latin1').every((name) => {
    const path = `${directory}/${name}`;
    return lstatIfExists(joinBytePath(root, path))?.isDirectory()
      ? containsOnlyFiles(root, path, predicate)
      : predicate(path);
  });
}

/** Returns a string that changes whenever the file at `path` changes, or an empty string if there is no file. */
function getFingerprint(root: string, path: BytePath): string {
  const stats = lstatIfExists(joinBytePath(root, path));
  return stats && !stats.isDirectory() ? `${stats.ino}:${stats.size}:${stats.ctimeMs}` : '';
}

function hasIndexLock(gitDir: string): boolean {
  const path = join(gitDir, 'index.lock');
  return !!lstatIfExists(path)?.isSymbolicLink() && readlinkSync(path) === LOCK_TARGET;
}
