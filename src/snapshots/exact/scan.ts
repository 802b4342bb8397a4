// Lists a worktree from the file system, so that no filter, sparse pattern or index flag hides a path from a save.
import { lstatSync, readdirSync, type Stats } from 'node:fs';
import { join, relative } from 'node:path';
import { OPERATION_STATE } from '../../git/git-directory.ts';
import { type Checkout, findCheckoutByRoot } from '../../git/locate.ts';
import { type GitEntry, type HashAlgorithm, readHashAlgorithm, readIndexEntries } from '../../git/objects.ts';
import { readStatus, type Status, type Unsaved } from '../../git/status.ts';
import { createTimeSlicer } from '../../util/async.ts';
import { type BytePath, decodeBytePath, encodeBytePath, joinBytePath } from '../../util/byte-path.ts';
import { getSystemErrorCode, ignoreMissingFile } from '../../util/errors.ts';
import { isInside } from '../../util/files.ts';
import { WORKSPACE_DIRECTORY_NAME } from '../workspace.ts';
import { isAtOrUnder, isObjectPath, type ManifestEntry, type NestedRepository } from './manifest.ts';
import { isReproducibleDirectory } from './reproducible.ts';

/** The top-level repository of the worktree, or a nested repository. */
export interface ScannedRepository {
  /** The manifest path of its checkout, with a trailing slash. Empty for the top-level repository. */
  prefix: BytePath;
  /** The `source` of an entry whose bytes are a blob in this repository. */
  source: string | undefined;
  commonDir: string;
  algorithm: HashAlgorithm;
  /** `index`, `changedPaths` and `ignoredPaths` are keyed by manifest path. */
  index: Map<BytePath, GitEntry>;
  changedPaths: Set<BytePath>;
  ignoredPaths: Set<BytePath>;
}

export interface ScannedPath {
  /** The manifest entry, without `id` and `source`, which `storeScan` sets. */
  entry: ManifestEntry;
  fullPath: string | Buffer;
  stats: Stats;
  /** The containing repository. Absent for a path inside a git directory. */
  repository?: ScannedRepository;
}

export interface Scan {
  paths: ScannedPath[];
  repositories: NestedRepository[];
  unsaved: Unsaved[];
  /** The directories that could not be listed, each with the repository that contains it. */
  unreadableDirectories: { path: BytePath; repository: ScannedRepository }[];
}

/** The maximum number of paths that a save visits inside ignored directories, breadth first. */
const MAX_IGNORED_PATH_COUNT = 2000;
/** Matches the paths in the worktree's git directory that are saved in addition to `OPERATION_STATE`. */
export const SAVED_GIT_PATHS =
  /^(index|HEAD|ORIG_HEAD|SQUASH_MSG|config\.worktree|info(\/sparse-checkout)?|logs(\/HEAD)?|refs|(modules|refs\/worktree)(\/.*)?)$/;
/** The paths that are not saved, because thrum recreates them in a rebuilt worktree. */
const GENERATED_PATHS: ReadonlySet<string> = new Set(
  ['redirect', 'restart', 'scripted'].map((name) => `${WORKSPACE_DIRECTORY_NAME}/${name}`),
);

export function describeRepository(
  { commonDir }: Checkout,
  { paths }: Status,
  index: Map<BytePath, GitEntry>,
  nested?: NestedRepository,
): ScannedRepository {
  const prefix = nested ? `${nested.path}/` : '';
  const { ignored = [], changed = [] } = Object.groupBy(paths, ({ kind }) => (kind === 'ignored' ? kind : 'changed'));
  const convertPaths = (rows: typeof paths): Set<BytePath> =>
    new Set(rows.map(({ bytes }) => prefix + bytes.toString('latin1').replace(/\/$/, '')));
  return {
    prefix,
    source: nested?.gitDirectory,
    commonDir,
    algorithm: readHashAlgorithm(commonDir),
    index: nested ? new Map(Array.from(index, ([path, entry]) => [prefix + path, entry])) : index,
    changedPaths: convertPaths(changed),
    ignoredPaths: convertPaths(ignored),
  };
}

export async function scanWorktree(checkout: Checkout, topRepository: ScannedRepository): Promise<Scan> {
  const { root, gitDir, commonDir } = checkout;
  const isMainCheckout = gitDir === commonDir;
  const scan: Scan = { paths: [], repositories: [], unsaved: [], unreadableDirectories: [] };
  const slicer = createTimeSlicer();
  /**
   * The ignored directories, which are scanned last. `ignoredRoot` is the ancestor that `git status` reports as
   * ignored.
   */
  const ignoredDirectories: { path: BytePath; ignoredRoot: BytePath; repository: ScannedRepository }[] = [];

  /** Returns the result of `read`, or `undefined` if `path` is missing. An unreadable `path` is added to `unsaved`. */
  function readSource<T>(path: BytePath, isIgnored: boolean, read: () => T): T | undefined {
    try {
      return ignoreMissingFile(read);
    } catch (error) {
      if (!isReadError(error)) throw error;
      scan.unsaved.push({ path: decodeBytePath(path), reason: isIgnored ? 'ignored file' : 'unreadable' });
      return undefined;
    }
  }

  function addPath(path: BytePath, fullPath: string | Buffer, isIgnored: boolean, repository?: ScannedRepository) {
    const stats = readSource(path, isIgnored, () => lstatSync(fullPath));
    // Sockets, FIFOs and devices have no content to save.
    if (!stats || !(stats.isFile() || stats.isDirectory() || stats.isSymbolicLink())) return undefined;
    const entry: ManifestEntry = { path, mode: stats.mode };
    if (repository?.index.has(path) && !stats.isDirectory()) entry.tracked = true;
    if (isIgnored) entry.ignored = true;
    scan.paths.push({ entry, fullPath, stats, repository });
    return stats;
  }

  /**
   * Scans `path` recursively. If the caller passes the directory listing as `names`, subdirectories are queued instead,
   * so that `MAX_IGNORED_PATH_COUNT` applies to them.
   */
  async function scanDirectory(path: BytePath, parent: ScannedRepository, ignoredRoot?: BytePath, names?: string[]) {
    const isLimited = names !== undefined;
    names ??= readSource(path, ignoredRoot !== undefined, () => readdirSync(joinBytePath(root, path), 'latin1'));
    if (!names) return void scan.unreadableDirectories.push({ path, repository: parent });
    const repository = path !== '' && names.includes('.git') ? await openNestedRepository(path, parent) : parent;
    if (!repository) return;
    for (const name of names) {
      const child = path === '' ? name : `${path}/${name}`;
      if (child === '.git' || GENERATED_PATHS.has(child) || (child === WORKSPACE_DIRECTORY_NAME && isMainCheckout))
        continue;
      const fullPath = joinBytePath(root, child);
      const isIgnoredRoot = repository.ignoredPaths.has(child);
      const isIgnored = isIgnoredRoot || ignoredRoot !== undefined;
      const stats = addPath(child, fullPath, isIgnored, name === '.git' ? undefined : repository);
      if (slicer.isDue()) await slicer.yieldToEventLoop();
      if (!stats?.isDirectory()) continue;
      if (name === '.git') await scanGitDirectory(root, child, '', isIgnored);
      else if (isIgnoredRoot || (isLimited && repository === parent)) {
        if (isReproducibleDirectory(String(fullPath))) scan.paths.pop();
        else ignoredDirectories.push({ path: child, ignoredRoot: ignoredRoot ?? child, repository });
      } else await scanDirectory(child, repository, ignoredRoot);
    }
  }

  /**
   * Returns the repository at `path`. Returns `parent` if `path` must be saved as plain files, and `undefined` if it is
   * another worktree of the top-level repository.
   */
  async function openNestedRepository(path: BytePath, parent: ScannedRepository) {
    try {
      const nested = findCheckoutByRoot(join(root, decodeBytePath(path)));
      if (nested?.commonDir === commonDir) return undefined;
      if (!nested || nested.gitDir !== nested.commonDir) return parent;
      const isSubmodule = isInside(nested.gitDir, join(gitDir, 'modules'));
      if (!isSubmodule && !isInside(nested.gitDir, root)) return parent;
      const location = isSubmodule ? join('.git', relative(gitDir, nested.gitDir)) : relative(root, nested.gitDir);
      const [status, index] = await Promise.all([readStatus(nested.root), readIndexEntries(nested.root)]);
      const repository = { path, gitDirectory: encodeBytePath(location) };
      scan.repositories.push(repository);
      return describeRepository(nested, status, index, repository);
    } catch {
      // If git cannot read the repository, its files are still saved.
      return parent;
    }
  }

  /** Scans the git directory `directory` under `base`. `prefix` is prepended to its manifest paths. */
  async function scanGitDirectory(base: string, directory: BytePath, prefix: BytePath, isIgnored: boolean) {
    const names = readSource(prefix + directory, isIgnored, () => readdirSync(joinBytePath(base, directory), 'latin1'));
    // `objects` is listed last, so that it includes the commit of each listed ref even if git writes concurrently.
    for (const name of names?.toSorted((a, b) => +(a === 'objects') - +(b === 'objects')) ?? []) {
      const child = directory === '' ? name : `${directory}/${name}`;
      if (/\.lock$|^tmp_|^FETCH_HEAD$/.test(name) || (prefix !== '' && !isSavedGitPath(child))) continue;
      // Commit graphs and multi-pack indexes are caches, and can refer to packs that are not saved.
      if (/\/objects\/(info\/(?!alternates$)|pack\/)/.test(child) && !isObjectPath(prefix + child)) continue;
      const stats = addPath(prefix + child, joinBytePath(base, child), isIgnored);
      if (stats?.isDirectory()) await scanGitDirectory(base, child, prefix, isIgnored);
      if (slicer.isDue()) await slicer.yieldToEventLoop();
    }
  }

  function isSavedGitPath(path: BytePath): boolean {
    // The reftable of the main checkout is skipped, because it contains every ref of the repository.
    return (
      SAVED_GIT_PATHS.test(path) || OPERATION_STATE.test(path) || (isAtOrUnder(path, 'reftable') && !isMainCheckout)
    );
  }

  await scanDirectory('', topRepository);
  const skippedDirectories = new Set<BytePath>();
  let ignoredPathCount = 0;
  for (const { path, ignoredRoot, repository } of ignoredDirectories) {
    const names = readSource(path, true, () => readdirSync(joinBytePath(root, path), 'latin1')) ?? [];
    if (ignoredPathCount + names.length > MAX_IGNORED_PATH_COUNT) skippedDirectories.add(ignoredRoot);
    else {
      ignoredPathCount += names.length;
      await scanDirectory(path, repository, ignoredRoot, names);
    }
  }
  for (const ignoredRoot of skippedDirectories) {
    scan.unsaved.push({ path: `${decodeBytePath(ignoredRoot)}/`, reason: 'ignored folder' });
    if (scan.repositories.some(({ path }) => isAtOrUnder(path, ignoredRoot))) continue;
    // A partial tree could be mistaken for a complete install or build, so only its top-level files are saved.
    scan.paths = scan.paths.filter(
      ({ entry: { path }, stats }) =>
        !path.startsWith(`${ignoredRoot}/`) || !(stats.isDirectory() || path.includes('/', ignoredRoot.length + 1)),
    );
  }
  addPath('.git', gitDir, false);
  await scanGitDirectory(gitDir, '', '.git/', false);
  return scan;
}

/** Returns whether `error` is a failure to read one source file, and not a failure of the destination disk. */
export function isReadError(error: unknown): boolean {
  return ['EACCES', 'EPERM', 'EIO', 'ELOOP', 'ENAMETOOLONG', 'EISDIR', 'EINVAL'].includes(
    getSystemErrorCode(error) ?? '',
  );
}
