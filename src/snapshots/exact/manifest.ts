// A manifest lists every path of a worktree and of its git directory, with its mode and the id of its bytes.
import { constants } from 'node:fs';
import type { SubmoduleLink } from '../../git/git-directory.ts';
import { type GitEntry, SUBMODULE_MODE } from '../../git/objects.ts';
import { type BytePath, decodeBytePath, listParentPaths } from '../../util/byte-path.ts';

export interface ManifestEntry {
  /** Relative to the worktree. A path under `.git/` refers to the git directory of the worktree. */
  path: BytePath;
  /** `st_mode`: the file type and the permission bits. */
  mode: number;
  /** The git blob id of a file's bytes or a symlink's target. Missing for a directory. */
  id?: string;
  /**
   * The location of the bytes: `STORE_SOURCE`, `CHECKOUT_SOURCE`, or the `gitDirectory` of a nested repository. If
   * absent, the bytes are a blob in the repository, or in the save's bundle.
   */
  source?: string;
  /** The path is in the index of the repository that contains it. */
  tracked?: true;
  /** git ignores the path or one of its parents, so a migration does not transfer it. */
  ignored?: true;
}

/** A submodule or a nested repository. Both paths are manifest paths. */
export interface NestedRepository {
  path: BytePath;
  gitDirectory: BytePath;
}

export interface Manifest {
  repositories: NestedRepository[];
  /** Each directory is listed before its children. */
  entries: ManifestEntry[];
  /** The per-worktree refs, such as `CHERRY_PICK_HEAD`, for a machine that uses another ref storage format. */
  refs?: Record<string, string> | undefined;
  /** In a manifest for a migration, the paths that exist on the source machine and are not transferred. */
  localPaths?: BytePath[] | undefined;
}

/** The `source` of an entry whose bytes are in the owner's content store. */
export const STORE_SOURCE = 'store';
/** The `source` of an entry whose exact bytes are not saved. git checks out its blob through the filters. */
export const CHECKOUT_SOURCE = 'checkout';

const DIRECTORY_MODE = constants.S_IFDIR | 0o755;
export const INDEX_PATH = '.git/index';

export function isDirectoryEntry({ mode }: ManifestEntry): boolean {
  return (mode & constants.S_IFMT) === constants.S_IFDIR;
}

export function isSymlinkEntry({ mode }: ManifestEntry): boolean {
  return (mode & constants.S_IFMT) === constants.S_IFLNK;
}

/** Returns whether `path` is in the worktree's own git directory. */
export function isOwnGitPath(path: BytePath): boolean {
  return path === '.git' || path.startsWith('.git/');
}

/** Returns whether `path` is at or under the `.git` of the worktree or of a nested repository. */
export function isGitPath(path: BytePath): boolean {
  return /(^|\/)\.git(\/|$)/.test(path);
}

/** Returns whether `path` is a content-addressed, immutable object file of git or git-lfs. */
export function isObjectPath(path: BytePath): boolean {
  return /\/objects\/((\w\w\/){1,2}[0-9a-f]{38,64}|pack\/\w+-[0-9a-f]{40,64}\.\w+)$/.test(path) && isGitPath(path);
}

export function isAtOrUnder(path: BytePath, directory: BytePath): boolean {
  return path.startsWith(directory) && (path.length === directory.length || path[directory.length] === '/');
}

/** Returns an entry that restores `path` from its blob in an index or a tree. A submodule becomes a directory. */
export function createTrackedEntry(path: BytePath, { mode, id }: GitEntry, source = CHECKOUT_SOURCE): ManifestEntry {
  if (mode === SUBMODULE_MODE) return { path, mode: DIRECTORY_MODE };
  return { path, mode: Number.parseInt(mode, 8), id, source, tracked: true };
}

export function indexEntriesByPath(entries: readonly ManifestEntry[]): Map<BytePath, ManifestEntry> {
  return new Map(entries.map((entry) => [entry.path, entry]));
}

/**
 * Returns `base` with `additions` and their parent directories. An addition replaces each conflicting entry: the
 * one at its path, a file at one of its parent paths, and the children of a directory that it replaces with a file.
 */
export function overlayEntries(base: readonly ManifestEntry[], additions: readonly ManifestEntry[]): ManifestEntry[] {
  if (additions.length === 0) return [...base];
  const entries = indexEntriesByPath(base);
  const isDirectory = (path: BytePath): boolean => {
    const entry = entries.get(path);
    return entry !== undefined && isDirectoryEntry(entry);
  };
  for (const addition of additions) {
    for (const path of listParentPaths(addition.path)) {
      if (!isDirectory(path)) entries.set(path, { path, mode: DIRECTORY_MODE });
    }
    if (!(isDirectoryEntry(addition) && isDirectory(addition.path))) entries.set(addition.path, addition);
  }
  return [...entries.values()].filter(({ path }) => listParentPaths(path).every(isDirectory));
}

/** Returns the submodules whose git directory is inside the git directory of the worktree. */
export function listSubmodules({ repositories }: Pick<Manifest, 'repositories'>): SubmoduleLink[] {
  return repositories
    .filter(({ gitDirectory }) => isOwnGitPath(gitDirectory))
    .map(({ path, gitDirectory }) => ({
      path: decodeBytePath(path),
      gitDirectory: decodeBytePath(gitDirectory.slice('.git/'.length)),
    }));
}
