// Reads the state of a checkout through a copy of its index, so that the user's own git commands are never blocked.
import { createHash, type Hash } from 'node:crypto';
import { copyFileSync, existsSync, rmSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import type { Environment } from '../util/environment.ts';
import { getFileFingerprint, readTextIfExists, statIfExists } from '../util/files.ts';
import type { Checkout } from './locate.ts';
import type { HashAlgorithm } from './objects.ts';
import { readCurrentBranch } from './repository.ts';
import { parseEntryRecords, runGit, splitRecords } from './run.ts';

export interface IndexEntry {
  blob: string;
  kind: 'file' | 'symlink' | 'submodule';
  /** The entry has a flag such as assume-unchanged or skip-worktree, so `git status` does not report its edits. */
  unwatched: boolean;
}

export interface Differences {
  /** The staged, modified, deleted and untracked paths. */
  changed: string[];
  /** The path of a directory ends in a slash. */
  ignored: string[];
}

const KINDS_BY_MODE: Record<string, IndexEntry['kind']> = { '120000': 'symlink', '160000': 'submodule' };
/**
 * The file name appended to a path so that `git check-ignore` treats the path as a directory. A bare trailing slash
 * would match blank lines in a CRLF .gitignore.
 */
const PROBE_FILE_NAME = 'thrum-probe';
/** The options that stop git from writing a shared index file or running a hook. */
export const NO_SIDE_EFFECT_OPTIONS = ['-c', 'core.splitIndex=false', '-c', 'core.hooksPath=/dev/null'];

/**
 * Copies the index of `gitDir` to the path `copy`, which git can refresh without locking the real index. Without a
 * refresh, every `git status` rereads each file that was checked out in the same second as the index was written.
 */
export function copyIndex({ gitDir }: Checkout, copy: string): void {
  const index = join(gitDir, 'index');
  const stats = statIfExists(index);
  rmSync(copy, { force: true });
  if (!stats) return;
  copyFileSync(index, copy);
  // git uses the index's mtime to decide which files to reread, so the copy must not be newer than the original.
  utimesSync(copy, stats.atime, Math.floor(stats.mtimeMs / 1000));
}

/**
 * Returns the environment in which `git status` reads `indexCopy`, and refreshes it. The refresh is disabled if there
 * are submodules, because it would lock the real index of each one, and make the agent's git commands there fail.
 */
export function createIndexCopyEnvironment(root: string, indexCopy: string): Environment {
  return { GIT_INDEX_FILE: indexCopy, GIT_OPTIONAL_LOCKS: existsSync(join(root, '.gitmodules')) ? '0' : '1' };
}

/**
 * Returns the entries of the index file `indexPath`. Unlike `readIndexEntries`, reports flags and decodes paths as
 * UTF-8.
 */
export async function readIndex(root: string, indexPath: string): Promise<Map<string, IndexEntry>> {
  const output = await runGit(root, ['ls-files', '--stage', '-v', '-z'], { env: { GIT_INDEX_FILE: indexPath } });
  return parseEntryRecords(splitRecords(output), ([tag, mode = '', blob = '']) => ({
    blob,
    kind: KINDS_BY_MODE[mode] ?? 'file',
    unwatched: tag !== 'H',
  }));
}

export async function readDifferences(root: string, indexPath: string): Promise<Differences> {
  const flags = ['--porcelain', '-z', '--no-renames', '--untracked-files=all', '--ignored=matching'];
  const env = createIndexCopyEnvironment(root, indexPath);
  const rows = splitRecords(await runGit(root, [...NO_SIDE_EFFECT_OPTIONS, 'status', ...flags], { env }));
  const listPaths = (ignored: boolean): string[] => [
    ...new Set(rows.filter((row) => row.startsWith('!!') === ignored).map((row) => row.slice(3))),
  ];
  return { changed: listPaths(false), ignored: listPaths(true) };
}

/** Returns a string that changes whenever HEAD moves. Does not start git. */
export function getHeadFingerprint({ gitDir, commonDir }: Checkout): string {
  const branch = readCurrentBranch(gitDir);
  const tables = [gitDir, commonDir].map((directory) => join(directory, 'reftable/tables.list'));
  const pointers = [join(gitDir, 'HEAD'), ...(branch ? [join(commonDir, 'refs/heads', branch)] : tables)];
  return [...pointers.map(readTextIfExists), getFileFingerprint(join(commonDir, 'packed-refs'))].join('\0');
}

/**
 * Returns the `paths` that git ignores as a file or as a directory. No path may be in a submodule or under a symlink.
 */
export async function filterIgnoredPaths(root: string, paths: readonly string[]): Promise<Set<string>> {
  if (paths.length === 0) return new Set();
  // `./` keeps a leading colon from being read as pathspec magic.
  const input = paths.map((path) => `./${path}\0./${path}/${PROBE_FILE_NAME}\0`).join('');
  // `git check-ignore` exits with status 1 if no path is ignored.
  const ignored = await runGit(root, ['check-ignore', '--no-index', '--stdin', '-z'], { input }).catch(() => '');
  return new Set(splitRecords(ignored).map((path) => path.slice(2).replace(`/${PROBE_FILE_NAME}`, '')));
}

/**
 * Returns the git blob id of `bytes`. The length of `sampleId`, which is any object id in the repository, selects the
 * algorithm.
 */
export function computeBlobId(bytes: Uint8Array, sampleId = ''): string {
  return createBlobHash(sampleId.length === 64 ? 'sha256' : 'sha1', bytes.length)
    .update(bytes)
    .digest('hex');
}

/** Returns a hash that yields a git blob id once it is updated with the `byteCount` bytes of the blob. */
export function createBlobHash(algorithm: HashAlgorithm, byteCount: number): Hash {
  return createHash(algorithm).update(`blob ${byteCount}\0`);
}
