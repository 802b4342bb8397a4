// Reads the uncommitted changes of a worktree, and selects those that a save or a patch can contain.

import { accessSync, constants, lstatSync, type Stats } from 'node:fs';
import { join, normalize } from 'node:path';
import { type BytePath, joinBytePath } from '../util/byte-path.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { createGlobMatcher } from '../util/glob.ts';
import { createPatch } from './diff.ts';
import type { Checkout } from './locate.ts';
import { createScratchEnvironment } from './objects.ts';
import { encodeGitRecords, readGitRecords, runGit } from './run.ts';
import { copyIndex, createIndexCopyEnvironment, NO_SIDE_EFFECT_OPTIONS } from './tree.ts';

export interface ChangedPath {
  /** Ends in a slash for a directory that git does not descend into. */
  path: string;
  /** The exact bytes of the path, which need not be UTF-8. */
  bytes: Buffer;
  kind: 'tracked' | 'conflicted' | 'untracked' | 'ignored' | 'submodule';
  staged: boolean;
  unstaged: boolean;
  /** The path is in the index, and is deleted from the working tree. */
  isDeleted?: boolean;
  /** The staged mode and object id. The mode is `000000` for a staged deletion. */
  indexEntry?: { mode: string; id: string };
  /** The blobs of a conflict's stages. */
  conflictIds?: string[];
}

export interface Status {
  /** `null` before the first commit. */
  head: string | null;
  /** `null` if HEAD is detached. */
  branch: string | null;
  paths: ChangedPath[];
}

export interface Unsaved {
  path: string;
  /** The last three reasons occur only in records that release 0.1.0 stored. */
  reason:
    | 'ignored file'
    | 'ignored folder'
    | 'too large'
    | 'unreadable'
    | 'nested repository'
    | 'submodule changes'
    | 'merge state';
}

/**
 * A path whose working-tree state differs from the index. `stats` is `undefined` unless the path is a file or symlink.
 */
export interface WorkingChange extends ChangedPath {
  bytePath: BytePath;
  stats: Stats | undefined;
}

const STATUS_ARGS = ['status', '--porcelain=v2', '-z', '--branch', '--no-ahead-behind', '--no-renames'];
const ALL_PATHS_ARGS = ['--untracked-files=all', '--ignored=matching', '--ignore-submodules=none'];
const FIELD_COUNTS_BEFORE_PATH: Record<string, number> = { '1': 8, u: 10, '?': 1, '!': 1 };

export const MAX_SAVED_FILE_BYTES = 50 * 2 ** 20;
export const MAX_SAVED_TOTAL_BYTES = 500 * 2 ** 20;

/** Returns the status of `worktree`. If `indexCopy` is set, git reads and refreshes that file instead of the index. */
export async function readStatus(worktree: string, indexCopy?: string): Promise<Status> {
  const env: Environment = indexCopy ? createIndexCopyEnvironment(worktree, indexCopy) : {};
  const rows = await readGitRecords(worktree, [...NO_SIDE_EFFECT_OPTIONS, ...STATUS_ARGS, ...ALL_PATHS_ARGS], { env });
  const findHeader = (name: string, placeholder: string): string | null => {
    const value = rows.find((row) => row.startsWith(`# branch.${name} `))?.split(' ')[2];
    return value === undefined || value === placeholder ? null : Buffer.from(value, 'latin1').toString();
  };
  return {
    head: findHeader('oid', '(initial)'),
    branch: findHeader('head', '(detached)'),
    paths: rows.flatMap(parseRow),
  };
}

export function listChangedFiles({ paths }: Status): string[] {
  return [...new Set(paths.filter(({ kind }) => kind !== 'ignored').map(({ path }) => path))];
}

/** Returns the blob id of each regular file that has a staged change. */
export function listStagedBlobIds({ paths }: Status): string[] {
  return paths.flatMap(({ staged, kind, indexEntry }) =>
    staged && kind === 'tracked' && indexEntry?.mode.startsWith('100') ? indexEntry.id : [],
  );
}

/** Returns the files marked assume-unchanged or skip-worktree, whose edits `git status` does not report. */
export async function listAssumedUnchangedFiles(worktree: string): Promise<string[]> {
  const rows = (await runGit(worktree, ['ls-files', '-v', '-z'])).split('\0');
  return rows.filter((row) => /^[a-zS] /.test(row)).map((row) => row.slice(2));
}

/** Returns the untracked files, ignored ones included, that match one of `globs`. */
export async function listUntrackedMatches(worktree: string, globs: readonly string[]): Promise<string[]> {
  // Only the literal prefix of each glob is passed to git, because its glob matcher can take exponential time.
  const prefixes = globs.map((glob) => `:(literal)${glob.replace(/[^/]*[*?[{(\\].*/s, '') || '.'}`);
  const paths = (await runGit(worktree, ['ls-files', '--others', '-z', '--', ...prefixes])).split('\0').filter(Boolean);
  return paths.filter(createPathMatcher(globs));
}

/** Returns a predicate for the paths that match one of `globs`, or that are under a directory listed in `globs`. */
export function createPathMatcher(globs: readonly string[]): (path: string) => boolean {
  const directories = globs.map((glob) => `${normalize(glob).replace(/\/$/, '')}/`);
  const matchers = globs.map((glob) => createGlobMatcher(glob, { dot: true }));
  return (path) =>
    directories.some((directory) => `${path}/`.startsWith(directory)) || matchers.some((matches) => matches(path));
}

/**
 * Returns the working-tree changes in `paths` that a commit can hold: readable files within the size limits, and
 * deletions. Deletions come first, so that a directory can replace a deleted file of the same name.
 */
export function selectWorkingChanges(worktree: string, paths: readonly ChangedPath[]): WorkingChange[] {
  const changes = paths.flatMap((change) => {
    const { path, kind, unstaged, bytes } = change;
    if (!unstaged || kind === 'submodule' || path.endsWith('/')) return [];
    if (path.startsWith('.thrum/') && kind !== 'tracked') return [];
    const bytePath = bytes.toString('latin1');
    try {
      const fullPath = joinBytePath(worktree, bytePath);
      const stats = change.isDeleted ? undefined : ignoreMissingFile(() => lstatSync(fullPath));
      if (stats?.isFile()) accessSync(fullPath, constants.R_OK);
      return [{ ...change, bytePath, stats: stats?.isFile() || stats?.isSymbolicLink() ? stats : undefined }];
    } catch {
      return [];
    }
  });
  const getSize = ({ stats }: WorkingChange): number => stats?.size ?? -1;
  let totalBytes = 0;
  // Small files come first, so that source files are saved even if the total limit is reached.
  return changes
    .sort((a, b) => getSize(a) - getSize(b))
    .filter((change) => {
      totalBytes += Math.max(0, getSize(change));
      return getSize(change) <= MAX_SAVED_FILE_BYTES && totalBytes <= MAX_SAVED_TOTAL_BYTES;
    });
}

/**
 * Returns the patch from `commit` to the working tree, as git would commit `changes`: through its filters, and with
 * untracked files. The index is a copy and new objects go to `temporaryDirectory`, so the repository is not modified.
 */
export async function createUncommittedPatch(
  checkout: Checkout,
  temporaryDirectory: string,
  commit: string,
  changes: readonly ChangedPath[],
): Promise<string> {
  const { root, commonDir } = checkout;
  const env = {
    ...createScratchEnvironment(commonDir, temporaryDirectory),
    GIT_INDEX_FILE: join(temporaryDirectory, 'index'),
  };
  copyIndex(checkout, env.GIT_INDEX_FILE);
  const updateIndex = async (flags: string[], paths: ChangedPath[]): Promise<void> => {
    const input = encodeGitRecords(paths.map(({ bytes }) => bytes.toString('latin1')));
    if (paths.length > 0) await runGit(root, ['update-index', ...flags, '-z', '--stdin'], { env, input });
  };
  const { deleted = [], present = [] } = Object.groupBy(changes, ({ isDeleted }) =>
    isDeleted ? 'deleted' : 'present',
  );
  // Plain `--remove` checks for the file first, and fails if a symlink has replaced the file's parent directory.
  await updateIndex(['--force-remove'], deleted);
  await updateIndex(['--add', '--remove', '--replace'], present);
  return createPatch(root, commit, await runGit(root, ['write-tree'], { env }), env);
}

function parseRow(row: string): ChangedPath[] {
  const [type = '', ...fields] = row.split(' ');
  const fieldCount = FIELD_COUNTS_BEFORE_PATH[type];
  if (fieldCount === undefined) return [];
  const bytes = Buffer.from(fields.slice(fieldCount - 1).join(' '), 'latin1');
  const name = { path: bytes.toString(), bytes };
  if (type === '?') return [{ ...name, kind: 'untracked', staged: false, unstaged: true }];
  if (type === '!') return [{ ...name, kind: 'ignored', staged: false, unstaged: false }];
  const [statusCode = '', submodule = ''] = fields;
  const kind = submodule.startsWith('S') ? 'submodule' : type === 'u' ? 'conflicted' : 'tracked';
  const change = { ...name, kind, staged: statusCode[0] !== '.', unstaged: statusCode[1] !== '.' } as const;
  if (type === '1') {
    return [
      { ...change, isDeleted: statusCode[1] === 'D', indexEntry: { mode: fields[3] ?? '', id: fields[6] ?? '' } },
    ];
  }
  const conflictIds = fields.slice(6, 9).filter((_, stage) => /^1[02]0/.test(fields[2 + stage] ?? ''));
  return [{ ...change, conflictIds }];
}
