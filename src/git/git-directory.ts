// Reads and writes a checkout's git directory: the state of an operation in progress, refs, locks, links and config.
import { existsSync, mkdirSync, readdirSync, rmSync, statSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { pollUntil } from '../util/async.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { readTextIfExists, replaceFile, statIfExists } from '../util/files.ts';
import type { Checkout } from './locate.ts';
import { resolveObjects } from './objects.ts';
import { listAdminDirectories, resolveCommit } from './repository.ts';
import { NO_WORK_TREE_ENVIRONMENT, runGit, tryGit } from './run.ts';

/** A merge, rebase, cherry-pick, revert or bisect that is in progress. */
export interface GitOperation {
  /** A noun phrase for messages, such as `a rebase`. */
  name: string;
  /** The commits that git needs in order to continue or abort the operation. */
  commits: string[];
  /**
   * The autostash and `AUTO_MERGE`. thrum creates no ref to these objects, because pushing the ref would publish
   * uncommitted content.
   */
  privateObjects: string[];
  /** The branch that a rebase or a bisect has detached HEAD from. */
  heldBranch: BranchTip | null;
}

export interface BranchTip {
  name: string;
  tip: string;
}

/** `path` is relative to the worktree, and `gitDirectory` to the worktree's git directory. */
export interface SubmoduleLink {
  path: string;
  gitDirectory: string;
}

/** Matches the paths in a git directory that hold the state of an operation in progress. */
export const OPERATION_STATE =
  /^(rebase-(merge|apply)|sequencer|refs\/(bisect|rewritten)|(MERGE|BISECT)_\w+|(CHERRY_PICK|REVERT|REBASE)_HEAD|AUTO_MERGE)(\/|$)/;

const OPERATION_NAMES = {
  'rebase-merge': 'a rebase',
  'rebase-apply': 'a rebase',
  MERGE_HEAD: 'a merge',
  CHERRY_PICK_HEAD: 'a cherry-pick',
  REVERT_HEAD: 'a revert',
  sequencer: 'a cherry-pick or revert',
  BISECT_LOG: 'a bisect',
};
/** These are files in the git directory, except in a reftable repository, where they are refs. */
const OPERATION_REFS = ['CHERRY_PICK_HEAD', 'REVERT_HEAD', 'REBASE_HEAD'];
const PRIVATE_STATE_FILES = ['rebase-merge/autostash', 'rebase-apply/autostash', 'MERGE_AUTOSTASH', 'AUTO_MERGE'];
const STALE_LOCK_MS = 1000;

/** Matches the config keys that can be sent to another machine. None of them runs a program or holds a credential. */
const PORTABLE_KEYS = new RegExp(
  `^(${[
    'core\\.(repositoryformatversion|filemode|bare|logallrefupdates|worktree|autocrlf|eol|sparsecheckout(cone)?)',
    'extensions\\.(objectformat|refstorage|worktreeconfig)',
    'index\\.sparse',
    'user\\.(name|email)',
    'remote\\..+\\.(url|fetch)',
    'branch\\..+\\.(remote|merge)',
    'submodule\\.(.+\\.)?(url|active)',
  ].join('|')})$`,
);

/** Returns the name of the operation in progress in `checkout`, such as `a rebase`. */
export async function findOperationName({ root, gitDir }: Checkout): Promise<string | undefined> {
  const name = Object.entries(OPERATION_NAMES).find(([file]) => existsSync(join(gitDir, file)))?.[1];
  if (name || !existsSync(join(gitDir, 'reftable'))) return name;
  // In a reftable repository these two are refs, not files.
  for (const ref of ['CHERRY_PICK_HEAD', 'REVERT_HEAD'] as const) {
    if (await resolveCommit(root, ref)) return OPERATION_NAMES[ref];
  }
  return undefined;
}

export async function findOperation(checkout: Checkout): Promise<GitOperation | undefined> {
  const name = await findOperationName(checkout);
  if (!name) return undefined;
  const { root, gitDir } = checkout;
  const readState = (file: string): string => readTextIfExists(join(gitDir, file))?.trim() ?? '';
  const files = readdirSync(gitDir)
    .filter((file) => OPERATION_STATE.test(file) || file === 'ORIG_HEAD')
    .flatMap((file) => listFiles(gitDir, file))
    .filter((file) => !PRIVATE_STATE_FILES.includes(file) && !/(MSG|message|patch|\/\d+)$/.test(file));
  // Abbreviated ids are matched too, because the sequencer's todo list uses them.
  const names = new Set(files.flatMap((file) => readState(file).match(/\b[0-9a-f]{7,64}\b/g) ?? []));
  const originalHead = ['rebase-merge/head-name', 'rebase-apply/head-name', 'BISECT_START']
    .map(readState)
    .find(Boolean);
  const branch = originalHead?.replace(/^refs\/heads\//, '');
  const [objects, privateObjects, tip] = await Promise.all([
    resolveObjects(root, [...names]),
    resolveObjects(root, PRIVATE_STATE_FILES.map(readState).filter(Boolean)),
    branch && resolveCommit(root, `refs/heads/${branch}`),
  ]);
  return {
    name,
    commits: [...new Set(objects.filter(({ type }) => type === 'commit').map(({ id }) => id))],
    privateObjects: privateObjects.map(({ id }) => id),
    heldBranch: branch && tip ? { name: branch, tip } : null,
  };
}

/**
 * Returns the commits in the reflog of HEAD, which is deleted along with `gitDir`. `abandoned` lists the commits of a
 * detached HEAD that a checkout moved away from. It excludes commits that an amend or a rebase replaced.
 */
export async function readHeadReflog(gitDir: string): Promise<{ commits: string[]; abandoned: string[] }> {
  const args = ['log', '--walk-reflogs', '--max-count=1000', '--no-show-signature', '--format=%H %gs', 'HEAD', '--'];
  const rows = await runGit(gitDir, args, { env: NO_WORK_TREE_ENVIRONMENT }).catch(() => '');
  const abandoned = Array.from(rows.matchAll(/^\w+ checkout: moving from ([0-9a-f]{40,}) to /gm), ([, id = '']) => id);
  return { commits: rows.match(/^[0-9a-f]+/gm) ?? [], abandoned };
}

/** Returns, by ref name, the commit of each per-worktree ref in `gitDir` other than HEAD. */
export async function readWorktreeRefs(gitDir: string, hasOperation: boolean): Promise<Record<string, string>> {
  if (!hasOperation && !['reftable', 'refs/worktree'].some((name) => existsSync(join(gitDir, name)))) return {};
  const [rows, ...commits] = await Promise.all([
    runGit(gitDir, [
      'for-each-ref',
      '--format=%(refname) %(objectname)',
      'refs/bisect',
      'refs/rewritten',
      'refs/worktree',
    ]),
    ...OPERATION_REFS.map((name) => (hasOperation ? resolveCommit(gitDir, name) : null)),
  ]);
  const pseudoRefs = OPERATION_REFS.flatMap((name, index) => (commits[index] ? [[name, commits[index]]] : []));
  return Object.fromEntries([...pseudoRefs, ...(rows ? rows.split('\n').map((row) => row.split(' ')) : [])]);
}

/**
 * Sets the per-worktree refs in `gitDir` to `refs`. Uses git, because `refs` may come from a repository with another
 * ref storage format.
 */
export async function writeWorktreeRefs(gitDir: string, refs: Record<string, string>): Promise<void> {
  const isReftable = existsSync(join(gitDir, 'reftable'));
  if (isReftable) for (const name of OPERATION_REFS) rmSync(join(gitDir, name), { force: true });
  const current = isReftable ? Object.keys(await readWorktreeRefs(gitDir, true)) : [];
  const commands = [
    ...current.filter((name) => !(name in refs)).map((name) => `delete ${name}\n`),
    ...Object.entries(refs).map(([name, id]) => `update ${name} ${id}\n`),
  ];
  if (commands.length > 0)
    await runGit(gitDir, ['-c', 'core.hooksPath=/dev/null', 'update-ref', '--stdin'], { input: commands.join('') });
}

/** Returns the git directories of all submodules under `gitDir`, at any depth, whether checked out or not. */
export function listSubmoduleGitDirectories(gitDir: string): string[] {
  const findGitDirectories = (directory: string): string[] =>
    existsSync(join(directory, 'HEAD')) && existsSync(join(directory, 'objects'))
      ? [directory, ...listSubmoduleGitDirectories(directory)]
      : (ignoreMissingFile(() => readdirSync(directory)) ?? []).flatMap((name) =>
          findGitDirectories(join(directory, name)),
        );
  return findGitDirectories(join(gitDir, 'modules'));
}

/** Returns each submodule whose git directory is under `gitDir`, and whose `core.worktree` is inside `worktree`. */
export async function listSubmoduleLinks(worktree: string, gitDir: string): Promise<SubmoduleLink[]> {
  const links = listSubmoduleGitDirectories(gitDir).map(async (directory) => {
    const setting = await readWorktreeSetting(directory);
    if (!setting) return [];
    const path = relative(worktree, resolve(directory, setting.value));
    return path.startsWith('../') ? [] : [{ path, gitDirectory: relative(gitDir, directory) }];
  });
  return (await Promise.all(links)).flat();
}

/**
 * Rewrites the links between a worktree, its git directory and its submodules. The link files are written under
 * `current` and contain the paths of `final`, so the caller can rename `current` to `final` afterwards. `current.root`
 * may be missing.
 */
export async function linkWorktree(
  current: Checkout,
  submodules: readonly SubmoduleLink[],
  final: Checkout = current,
): Promise<void> {
  const writeLink = (path: string, text: string): void => {
    if (readTextIfExists(path) !== `${text}\n`) replaceFile(path, `${text}\n`, { mode: 0o644, flush: true });
  };
  writeLink(join(current.gitDir, 'commondir'), relative(final.gitDir, final.commonDir));
  writeLink(join(current.gitDir, 'gitdir'), join(final.root, '.git'));
  // If the worktree and its git directory are siblings, as in the trash, the link is relative, so that it stays valid
  // when the repository moves.
  const link = dirname(final.root) === dirname(final.gitDir) ? relative(final.root, final.gitDir) : final.gitDir;
  if (existsSync(current.root)) writeLink(join(current.root, '.git'), `gitdir: ${link}`);
  for (const { path, gitDirectory } of submodules) {
    const [root, gitDir] = [join(final.root, path), join(final.gitDir, gitDirectory)];
    const directory = join(current.gitDir, gitDirectory);
    if (!existsSync(directory)) continue;
    const gitFilePath = join(current.root, path, '.git');
    if (statIfExists(gitFilePath)?.isFile()) writeLink(gitFilePath, `gitdir: ${relative(root, gitDir)}`);
    const { file = join(directory, 'config'), value } = (await readWorktreeSetting(directory)) ?? {};
    if (value === relative(gitDir, root)) continue;
    // git cannot run in a submodule with invalid links, so a lock can only be from an interrupted call of this
    // function.
    rmSync(`${file}.lock`, { force: true });
    await runGit('/', ['config', '--file', file, 'core.worktree', relative(gitDir, root)]);
  }
}

/** Creates the git directory of a linked worktree, with HEAD at `head`: a commit id, or `ref: refs/heads/…`. */
export async function writeHead({ gitDir, commonDir }: Checkout, head: string): Promise<void> {
  mkdirSync(gitDir, { recursive: true });
  replaceFile(join(gitDir, 'commondir'), `${relative(gitDir, commonDir)}\n`, { mode: 0o644 });
  const isReftable = existsSync(join(commonDir, 'reftable'));
  replaceFile(join(gitDir, 'HEAD'), `${isReftable ? 'ref: refs/heads/.invalid' : head}\n`, { mode: 0o644 });
  if (!isReftable) return;
  mkdirSync(join(gitDir, 'reftable'), { recursive: true });
  const ref = /^ref: (.*)/.exec(head)?.[1];
  await runGit(gitDir, ref ? ['symbolic-ref', 'HEAD', ref] : ['update-ref', '--no-deref', 'HEAD', head]);
}

/**
 * Makes git read `config.worktree`, as `git sparse-checkout` does. Does nothing if the shared config sets
 * `core.bare=true` or `core.worktree`, which would have to move to `config.worktree`.
 */
export async function enableWorktreeConfig(commonDir: string): Promise<void> {
  const config = readTextIfExists(join(commonDir, 'config')) ?? '';
  if (/^\s*(bare\s*=\s*true|worktree(config)?\s*=)/im.test(config)) return;
  await runGit(commonDir, ['config', 'extensions.worktreeConfig', 'true']);
}

export function formatHead({ head, branch }: { head: string | null; branch: string | null }): string {
  return branch === null ? (head ?? '') : `ref: refs/heads/${branch}`;
}

/**
 * Deletes the branch and HEAD locks that were left by a git process killed after `sinceMs`. git holds such a lock for
 * milliseconds, so a lock that is unchanged after `STALE_LOCK_MS` is stale.
 */
export async function removeStaleRefLocks(commonDir: string, sinceMs: number): Promise<void> {
  const headLocks = ['HEAD.lock', 'ORIG_HEAD.lock', 'reftable/tables.list.lock'];
  const paths = [
    ...listFiles(commonDir, 'refs/heads').filter((file) => file.endsWith('.lock')),
    'packed-refs.lock',
    'packed-refs.new',
  ].map((file) => join(commonDir, file));
  for (const gitDir of [commonDir, ...listAdminDirectories(commonDir)])
    paths.push(...headLocks.map((file) => join(gitDir, file)));
  const locks = paths.flatMap((path) => {
    const changedAtMs = statIfExists(path)?.ctimeMs ?? Number.NEGATIVE_INFINITY;
    return changedAtMs < sinceMs - STALE_LOCK_MS
      ? []
      : [{ path, isHeld: () => statIfExists(path)?.ctimeMs === changedAtMs }];
  });
  await pollUntil(() => !locks.some(({ isHeld }) => isHeld()), STALE_LOCK_MS);
  for (const { path, isHeld } of locks) if (isHeld()) rmSync(path, { force: true });
}

/**
 * Deletes the lock files under `refs/thrum`. Only the supervisor writes there, so every such lock is stale when the
 * supervisor starts.
 */
export function removeOwnRefLocks(commonDir: string): void {
  for (const file of listFiles(commonDir, 'refs/thrum')) if (file.endsWith('.lock')) rmSync(join(commonDir, file));
}

/** Returns the git config `content` with only `PORTABLE_KEYS`, without `omittedKey` and URL credentials. */
export async function filterGitConfig(content: Buffer, omittedKey?: string): Promise<Buffer> {
  const rows = (
    await runGit('/', ['config', '--file', '-', '--no-includes', '--list', '-z'], { input: content })
  ).split('\0');
  const quoteValue = (text: string): string => `"${text.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`;
  const lines = rows.flatMap((row) => {
    const [, section, subsection, name, value = 'true'] =
      /^([^.]+)\.(?:([^\n]*)\.)?([^.\n]+)(?:\n(.*))?$/s.exec(row) ?? [];
    const key = row.split('\n', 1)[0] ?? '';
    if (!PORTABLE_KEYS.test(key) || key === omittedKey) return [];
    const header = subsection === undefined ? section : `${section} ${quoteValue(subsection)}`;
    return `[${header}]\n\t${name} = ${quoteValue(value.replace(/^(https?:\/\/)[^/]*@/i, '$1'))}\n`;
  });
  return Buffer.from(lines.join(''));
}

async function readWorktreeSetting(gitDir: string): Promise<{ file: string; value: string } | undefined> {
  for (const file of [join(gitDir, 'config.worktree'), join(gitDir, 'config')].filter((path) => existsSync(path))) {
    const value = await tryGit('/', ['config', '--file', file, 'core.worktree']);
    if (value) return { file, value };
  }
  return undefined;
}

/** Returns the files at or under `path`, relative to `base`. */
function listFiles(base: string, path: string): string[] {
  const stats = statSync(join(base, path), { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return stats ? [path] : [];
  return readdirSync(join(base, path)).flatMap((name) => listFiles(base, join(path, name)));
}
