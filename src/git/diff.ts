// Compares commits and worktrees, with output that does not depend on the user's diff settings.

import { decodeBytePath } from '../util/byte-path.ts';
import type { Environment } from '../util/environment.ts';
import { diffTrees } from './objects.ts';
import { runGit, splitRecords, tryGit } from './run.ts';

export interface FileDiff {
  path: string;
  /** The added and removed lines, without their `+` or `-` prefix. */
  lines: string[];
  /** The 1-based line number at which each hunk starts in the new file. */
  starts: number[];
  binary: boolean;
}

export interface Commit {
  author: { name: string; email: string };
  subject: string;
  message: string;
}

const PLAIN_DIFF_ARGS = [
  'diff',
  '--no-renames',
  '--no-ext-diff',
  '--no-textconv',
  '--no-color',
  '--no-relative',
  '--inter-hunk-context=0',
  '--diff-algorithm=myers',
  '-O/dev/null',
];

export function findMergeBase(cwd: string, commit: string, otherCommit: string): Promise<string | undefined> {
  return tryGit(cwd, ['merge-base', commit, otherCommit]);
}

/** Returns the object id of each of `names`, such as `main:README.md`, or `undefined` for one that does not exist. */
export async function resolveObjectIds(cwd: string, names: readonly string[]): Promise<(string | undefined)[]> {
  const input = names.map((name) => `${name.includes('\n') ? '?' : name}\n`).join('');
  const rows = (await runGit(cwd, ['cat-file', '--batch-check=%(objectname)'], { input })).split('\n');
  return rows.map((row) => (/^[0-9a-f]+$/.test(row) ? row : undefined));
}

/** Returns the blob id that `path` would have if it were staged, after filters and line ending conversion. */
export function computeStagedId(worktree: string, path: string): Promise<string | undefined> {
  return tryGit(worktree, ['hash-object', '--', path]);
}

/** Returns the diff of each tracked file from `commit` to the working tree, to the index (`staged`), or to `to`. */
export async function diffFromCommit(
  worktree: string,
  commit: string,
  { staged = false, to = '' } = {},
): Promise<FileDiff[]> {
  const formatArgs = ['--numstat', '-z', '--patch', '--unified=0', '--submodule=short', '--ignore-submodules=none'];
  const output = await runGit(worktree, [
    ...PLAIN_DIFF_ARGS,
    ...formatArgs,
    ...(staged ? ['--cached'] : []),
    commit,
    ...(to ? [to] : []),
    '--',
  ]);
  const fileListEnd = output.indexOf('\0\0');
  // A type change, such as from a file to a symlink, produces two patches with the same header.
  const patches = new Map<string, string>();
  for (const patch of output
    .slice(fileListEnd + 2)
    .split(/(?:^|\n)diff --git /)
    .slice(1)) {
    const header = patch.slice(0, patch.indexOf('\n'));
    patches.set(header, `${patches.get(header) ?? ''}${/\n@@[\s\S]*/.exec(patch)?.[0] ?? ''}`);
  }
  const hunks = [...patches.values()];
  const rows = splitRecords(output.slice(0, fileListEnd + 1));
  if (rows.length !== hunks.length) {
    throw new Error(`git diff printed ${hunks.length} patches; expected ${rows.length}, one for each listed file.`);
  }
  return rows.map((row, index) => ({
    path: row.replace(/^[^\t]*\t[^\t]*\t/, ''),
    starts: Array.from((hunks[index] ?? '').matchAll(/\n@@ \S+ \+(\d+)/g), (match) => Number(match[1])),
    binary: row.startsWith('-'),
    lines: (hunks[index] ?? '').split('\n').flatMap((line) => (/^[+-]/.test(line) ? [line.slice(1)] : [])),
  }));
}

/** Returns the latest common ancestor of `commits`, or `undefined` if one of them is not in this repository. */
export function findOctopusMergeBase(cwd: string, commits: readonly string[]): Promise<string | undefined> {
  return tryGit(cwd, ['merge-base', '--octopus', ...commits]);
}

export async function countAheadAndBehind(
  root: string,
  base: string,
  head: string,
): Promise<{ ahead: number; behind: number }> {
  const [behind, ahead] = (await runGit(root, ['rev-list', '--left-right', '--count', `${base}...${head}`])).split(
    '\t',
  );
  return { ahead: Number(ahead), behind: Number(behind) };
}

/**
 * Returns whether `head` merges into `base` without conflicts, or `null` if `git merge-tree --write-tree` fails. That
 * option requires git 2.38.
 */
export function canMergeCleanly(root: string, base: string, head: string): Promise<boolean | null> {
  return runGit(root, ['merge-tree', '--write-tree', '--no-messages', base, head]).then(
    () => true,
    (error) => (error.details?.status === 1 ? false : null),
  );
}

/** Returns the commits in `base..head`, oldest first and without merge commits. */
export async function listCommitsBetween(root: string, base: string, head: string): Promise<Commit[]> {
  const logOptions = [
    '-z',
    '--reverse',
    '--no-merges',
    '--no-show-signature',
    '--encoding=UTF-8',
    '--format=%an%n%ae%n%s%n%B',
  ];
  const rows = (await runGit(root, ['log', ...logOptions, `${base}..${head}`])).split('\0').filter(Boolean);
  return rows.map((row) => {
    const [name = '', email = '', subject = '', ...lines] = row.split('\n');
    return { author: { name, email }, subject, message: lines.join('\n').trim() };
  });
}

/** Returns the files that `head` has changed since its merge base with `base`. */
export async function listFilesChangedOnBranch(root: string, base: string, head: string): Promise<string[]> {
  return listDifferingFiles(root, await requireMergeBase(root, base, head), head);
}

export function requireMergeBase(root: string, commit: string, otherCommit: string): Promise<string> {
  return runGit(root, ['merge-base', commit, otherCommit]);
}

export async function listDifferingFiles(root: string, from: string, to: string): Promise<string[]> {
  return (await diffTrees(root, from, to)).map(({ path }) => decodeBytePath(path));
}

/** Returns the patch from `from` to `to`. Uses a plumbing command, so that the user's diff settings do not apply. */
export function createPatch(cwd: string, from: string, to: string, env: Environment = {}): Promise<string> {
  const settings = [
    'core.quotePath=false',
    'core.abbrev=auto',
    'diff.suppressBlankEmpty=false',
    'diff.indentHeuristic=true',
  ];
  const args = ['diff-tree', '--patch', '--find-renames', '--ignore-submodules=none', from, to, '--'];
  return runGit(cwd, [...settings.flatMap((setting) => ['-c', setting]), ...args], {
    env: { ...env, GIT_DIFF_OPTS: '' },
  });
}
