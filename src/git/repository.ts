// Queries and changes a repository's main checkout, linked worktrees and branches.
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { readTextIfExists } from '../util/files.ts';
import { type Checkout, findCheckoutByRoot } from './locate.ts';
import { runGit, tryGit } from './run.ts';

export interface Worktree {
  path: string;
  head: string | null;
  branch: string | null;
  /** The worktree is registered with git, but its directory does not exist. */
  missing: boolean;
}

export type StartPoint =
  | { branch: string; create: false }
  | { branch: string; create: true; commit: string }
  | { branch: null; commit: string };

interface Repository {
  root: string;
  commonDir: string;
}

/** The lock reason of a worktree that thrum has not finished creating. It is stored in git's `locked` file. */
const INCOMPLETE_LOCK_REASON = 'thrum is rebuilding this worktree';

const REBASE_FILES = ['rebase-merge/head-name', 'rebase-merge/update-refs', 'rebase-apply/head-name'];

/** Returns the main checkout of `commonDir`, or `commonDir` itself for a bare repository. */
export async function resolveMainCheckout(commonDir: string, knownCheckout?: Checkout): Promise<string> {
  if (basename(commonDir) === '.git' && findCheckoutByRoot(dirname(commonDir))) return dirname(commonDir);
  if (knownCheckout?.gitDir === commonDir) return knownCheckout.root;
  // The git directory of a submodule has the path of its checkout in `core.worktree`.
  return (await tryGit(commonDir, ['rev-parse', '--show-toplevel'])) || commonDir;
}

/** Adds `pattern` to `info/exclude`, which applies to every worktree and changes no tracked file. */
export function addExcludePattern(commonDir: string, pattern: string): void {
  const path = join(commonDir, 'info', 'exclude');
  const currentText = readTextIfExists(path) ?? '';
  if (currentText.split(/\r?\n/).includes(pattern)) return;
  mkdirSync(dirname(path), { recursive: true });
  appendFileSync(path, `${currentText === '' || currentText.endsWith('\n') ? '' : '\n'}${pattern}\n`);
}

/**
 * Returns the branch in the HEAD file of `gitDir`: `null` if HEAD is detached, and `undefined` if it cannot be read.
 * Does not start git, because `thrum team` calls this for every agent.
 */
export function readCurrentBranch(gitDir: string): string | null | undefined {
  try {
    const branch = /^ref: refs\/heads\/(.*)$/m.exec(readFileSync(`${gitDir}/HEAD`, 'utf8'))?.[1] ?? null;
    // In a reftable repository, the HEAD file always has this placeholder.
    return branch === '.invalid' ? undefined : branch;
  } catch {
    return undefined;
  }
}

export async function resolveCommit(cwd: string, revision: string): Promise<string | null> {
  return (await tryGit(cwd, ['rev-parse', '--verify', '--quiet', '--end-of-options', `${revision}^{commit}`])) ?? null;
}

/** Returns the tip commit of each local branch, by branch name. */
export async function listBranches(cwd: string): Promise<Map<string, string>> {
  const rows = await runGit(cwd, ['for-each-ref', '--format=%(refname:lstrip=2) %(objectname)', 'refs/heads']);
  return new Map(
    rows
      .split('\n')
      .filter(Boolean)
      .map((row) => row.split(' ') as [string, string]),
  );
}

export async function isValidBranchName(cwd: string, name: string): Promise<boolean> {
  return (await tryGit(cwd, ['check-ref-format', '--branch', name])) === name;
}

export async function isAncestor(root: string, commit: string, descendant: string): Promise<boolean> {
  return (await tryGit(root, ['merge-base', '--is-ancestor', commit, descendant])) !== undefined;
}

export async function listWorktrees(root: string): Promise<Worktree[]> {
  const blocks = (await runGit(root, ['worktree', 'list', '--porcelain'])).split('\n\n');
  return blocks.flatMap((block) => {
    const findField = (name: string): string | null => new RegExp(`^${name}(.+)$`, 'm').exec(block)?.[1] ?? null;
    const path = findField('worktree ');
    return path
      ? [{ path, head: findField('HEAD '), branch: findField('branch refs/heads/'), missing: !existsSync(path) }]
      : [];
  });
}

/**
 * Adds a worktree at `path` with a parallel checkout. `isWorktreeIncomplete` returns `true` for the new worktree until
 * the caller calls `markWorktreeComplete`.
 */
export async function addWorktree(
  root: string,
  path: string,
  start: StartPoint,
  { config = [], env = {} }: { config?: string[]; env?: Environment } = {},
): Promise<void> {
  const startArgs =
    start.branch === null
      ? ['--detach', '--', path, start.commit]
      : start.create
        ? ['--no-track', '-b', start.branch, '--', path, start.commit]
        : ['--', path, start.branch];
  const options = ['checkout.workers=0', ...config].flatMap((setting) => ['-c', setting]);
  await runGit(
    root,
    [...options, 'worktree', 'add', '--quiet', '--lock', '--reason', INCOMPLETE_LOCK_REASON, ...startArgs],
    { env },
  );
}

/** Returns whether thrum started creating the worktree and did not finish. git writes the lock before any file. */
export function isWorktreeIncomplete({ gitDir }: Checkout): boolean {
  return readTextIfExists(join(gitDir, 'locked'))?.trim() === INCOMPLETE_LOCK_REASON;
}

/** Removes the lock that `addWorktree` put on the worktree at `path`. A lock with any other reason is kept. */
export function markWorktreeComplete(commonDir: string, path: string): void {
  const gitDir = findCheckoutByRoot(path)?.gitDir ?? findAdminDirectory(commonDir, path);
  if (gitDir && isWorktreeIncomplete({ root: path, gitDir, commonDir })) rmSync(join(gitDir, 'locked'));
}

/** Returns the git directories of all linked worktrees. */
export function listAdminDirectories(commonDir: string): string[] {
  const parent = join(commonDir, 'worktrees');
  return (ignoreMissingFile(() => readdirSync(parent)) ?? []).map((name) => join(parent, name));
}

/**
 * Returns the directory that holds the HEAD and index of the worktree at `path`. That directory still exists after
 * `path` is deleted.
 */
export function findAdminDirectory(commonDir: string, path: string): string | undefined {
  return listAdminDirectories(commonDir).find(
    (directory) => dirname(resolve(directory, readTextIfExists(join(directory, 'gitdir')) ?? '')) === path,
  );
}

/**
 * Deletes the git directories that an interrupted `addWorktree` left without a worktree path. They hold only a lock.
 */
export async function deleteUnlinkedAdminDirectories(commonDir: string): Promise<void> {
  for (const gitDir of listAdminDirectories(commonDir)) {
    const isUnlinked = !readTextIfExists(join(gitDir, 'gitdir')) && !existsSync(join(gitDir, 'HEAD'));
    if (isUnlinked) await rm(gitDir, { recursive: true, force: true });
  }
}

/** Returns the local branch that HEAD names, or `null` if it is detached. `cwd` may be a git directory. */
export async function readHeadBranch(cwd: string): Promise<string | null> {
  return (await tryGit(cwd, ['symbolic-ref', '--quiet', 'HEAD']))?.replace(/^refs\/heads\//, '') ?? null;
}

export async function repairWorktrees(root: string, paths: readonly string[]): Promise<void> {
  await runGit(root, ['worktree', 'repair', ...paths]);
}

/** Deletes `branch`. Throws if it no longer points to `tip`, or if it is checked out. */
export async function deleteBranch(repository: Repository, branch: string, tip: string): Promise<void> {
  const checkout = await findBranchCheckout(repository, branch);
  if (checkout) throw new Error(`Cannot delete branch ${branch}: it is checked out in ${checkout}.`);
  await runGit(repository.root, ['update-ref', '-d', `refs/heads/${branch}`, tip]);
}

/** Fast-forwards `branch` to `head`, if it exists and is not checked out. */
export async function advanceBranch({ root }: Repository, branch: string, head: string): Promise<void> {
  const tip = await resolveCommit(root, `refs/heads/${branch}`);
  if (!tip || tip === head || !(await isAncestor(root, tip, head))) return;
  if ((await listWorktrees(root)).some((worktree) => worktree.branch === branch && !worktree.missing)) return;
  await runGit(root, ['update-ref', '-m', 'thrum: moved here', `refs/heads/${branch}`, head, tip]);
}

export async function pushBranch(root: string, branch: string, commit: string, env: Environment): Promise<void> {
  const remotes = (await runGit(root, ['remote'])).split('\n');
  const remote = remotes.includes('origin') ? 'origin' : remotes[0] || 'origin';
  await runGit(root, ['push', '--quiet', '--', remote, `${commit}:refs/heads/${branch}`], { env });
}

/** Fetches every remote of the repository at `root`, without prompting for credentials. */
export async function fetchRemotes(root: string, env: Environment): Promise<void> {
  await runGit(root, ['fetch', '--all', '--quiet'], { env: { ...env, GIT_TERMINAL_PROMPT: '0' } });
}

/** Returns the checkout that is on `branch`. Throws if a rebase in progress will update `branch` when it ends. */
export async function findBranchCheckout({ root, commonDir }: Repository, branch: string): Promise<string | undefined> {
  const worktrees = await listWorktrees(root);
  const rebasedRefs = [commonDir, ...listAdminDirectories(commonDir)].flatMap((gitDir) =>
    REBASE_FILES.flatMap((file) => readTextIfExists(join(gitDir, file))?.split('\n') ?? []),
  );
  if (rebasedRefs.includes(`refs/heads/${branch}`)) throw new Error(`Branch ${branch} is in the middle of a rebase.`);
  const path = worktrees.find((worktree) => worktree.branch === branch && !worktree.missing)?.path;
  // With `--separate-git-dir`, git lists the git directory as the path of the main checkout.
  return path === commonDir ? root : path;
}
