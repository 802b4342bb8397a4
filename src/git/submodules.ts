import { constants, existsSync } from 'node:fs';
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { decodeBytePath } from '../util/byte-path.ts';
import { findCheckoutByRoot } from './locate.ts';
import { diffTrees, parseRawDiff, readTreeEntries, SUBMODULE_MODE } from './objects.ts';
import { NO_WORK_TREE_ENVIRONMENT, readGitRecords, runGit, tryGit } from './run.ts';

/** A submodule pointer that a commit sets. */
export interface SubmodulePointer {
  /** Relative to the root of the top-level checkout. */
  path: string;
  commit: string;
  /** The submodule's git directory that has the commit. */
  source: string | undefined;
  /** The submodule's git directory in the main checkout. */
  destination: string | undefined;
  /** A remote-tracking ref of `origin` in `source` reaches the commit, so other checkouts can fetch it. */
  isPushed: boolean;
}

/** A checkout and its git directory. Either may be missing. */
interface Location {
  root: string;
  gitDir: string | undefined;
}

const GIT_OPTIONS = { env: NO_WORK_TREE_ENVIRONMENT };

/** Returns the pointers that differ between the commits `from` and `to` of the repository at `cwd`, at any depth. */
export async function listChangedPointers(
  cwd: string,
  from: string | undefined,
  to: string,
  source: Location,
  destination: Location,
): Promise<SubmodulePointer[]> {
  const changes = from
    ? await diffTrees(cwd, from, to)
    : Array.from(await readTreeEntries(cwd, to), ([path, after]) => ({ path, before: undefined, after }));
  const pointers: SubmodulePointer[] = [];
  for (const { path: bytePath, before, after } of changes.filter(({ after }) => after.mode === SUBMODULE_MODE)) {
    const path = decodeBytePath(bytePath);
    const name = await findSubmoduleName(cwd, to, path);
    const [nestedSource, nestedDestination] = [
      locateSubmodule(source, path, name),
      locateSubmodule(destination, path, name),
    ];
    const { gitDir } = nestedSource;
    const hasCommit = gitDir !== undefined && (await hasObject(gitDir, after.id));
    // Without an entry in `.gitmodules`, other checkouts have no remote to fetch the commit from.
    const isPushed =
      hasCommit &&
      name !== undefined &&
      (await runGit(gitDir, ['rev-list', '-1', after.id, '--not', '--remotes=origin'], GIT_OPTIONS)) === '';
    pointers.push({
      path,
      commit: after.id,
      source: hasCommit ? gitDir : undefined,
      destination: nestedDestination.gitDir,
      isPushed,
    });
    if (!hasCommit) continue;
    const base = before?.mode === SUBMODULE_MODE && (await hasObject(gitDir, before.id)) ? before.id : undefined;
    const nestedPointers = await listChangedPointers(gitDir, base, after.id, nestedSource, nestedDestination);
    pointers.push(...nestedPointers.map((pointer) => ({ ...pointer, path: `${path}/${pointer.path}` })));
  }
  return pointers;
}

/** Fetches `commit` into the git directory `destination` from `remote`, under a ref that protects it from `git gc`. */
export async function importCommit(destination: string, remote: string, commit: string): Promise<void> {
  const options = ['-c', 'protocol.file.allow=always', '-c', 'protocol.version=2'];
  const fetchArgs = ['fetch', '--quiet', '--no-tags', '--no-recurse-submodules', '--no-write-fetch-head'];
  await runGit(
    destination,
    [...options, ...fetchArgs, '--', remote, `+${commit}:refs/thrum/landed/${commit}`],
    GIT_OPTIONS,
  );
}

/**
 * Copies the git-lfs objects of the git directory `source` that `destination` lacks. `git fetch` does not transfer
 * git-lfs objects.
 */
export async function copyLfsObjects(source: string, destination: string): Promise<void> {
  const [from, to] = [join(source, 'lfs/objects'), join(destination, 'lfs/objects')];
  if (existsSync(from)) await cp(from, to, { recursive: true, force: false, mode: constants.COPYFILE_FICLONE });
}

/**
 * Returns each commit that a commit in `from..to` sets a submodule pointer to, even if a later commit changes the
 * pointer again.
 */
export async function listPointerHistory(
  root: string,
  from: string,
  to: string,
): Promise<{ path: string; commit: string }[]> {
  const input = `${await runGit(root, ['rev-list', `${from}..${to}`])}\n`;
  const args = ['diff-tree', '--stdin', '--no-commit-id', '-r', '-z', '--no-renames', '--ignore-submodules=none'];
  const changes = parseRawDiff(await readGitRecords(root, args, { input }));
  return changes.flatMap(({ path, after }) =>
    after.mode === SUBMODULE_MODE ? { path: decodeBytePath(path), commit: after.id } : [],
  );
}

export function hasObject(gitDir: string, id: string): Promise<boolean> {
  return runGit(gitDir, ['cat-file', '-e', id], GIT_OPTIONS).then(
    () => true,
    () => false,
  );
}

async function findSubmoduleName(cwd: string, commit: string, path: string): Promise<string | undefined> {
  const rows = await tryGit(cwd, [
    'config',
    '-z',
    '--blob',
    `${commit}:.gitmodules`,
    '--get-regexp',
    '^submodule\\..*\\.path$',
  ]);
  const row = rows?.split('\0').find((candidate) => candidate.endsWith(`\n${path}`));
  return row?.slice('submodule.'.length, -`.path\n${path}`.length);
}

function locateSubmodule({ root, gitDir }: Location, path: string, name: string | undefined): Location {
  const isSafeName = name !== undefined && !name.split('/').includes('..');
  const candidates = [
    findCheckoutByRoot(join(root, path))?.gitDir,
    gitDir && isSafeName ? join(gitDir, 'modules', name) : undefined,
  ];
  return {
    root: join(root, path),
    gitDir: candidates.find((candidate) => candidate && existsSync(join(candidate, 'HEAD'))),
  };
}
