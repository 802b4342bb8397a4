// A worktree can be deleted during its last save, or can change after it. These functions complete the saved version
// with the commits and index entries that git recorded later, and with files from older saved versions.
import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Checkout } from '../git/locate.ts';
import { type GitEntry, readTreeEntries, resolveObjects } from '../git/objects.ts';
import { isAncestor, resolveCommit } from '../git/repository.ts';
import { runGit } from '../git/run.ts';
import {
  type ContentStore,
  createTrackedEntry,
  extractIndexFile,
  type HeadState,
  indexEntriesByPath,
  isAtOrUnder,
  isDirectoryEntry,
  isGitPath,
  isOwnGitPath,
  loadManifest,
  type Manifest,
  type ManifestEntry,
  overlayEntries,
  type RepositoryLocations,
  readDetachedIndex,
  readStagedEntries,
  resolveManifestPath,
  runInTemporaryDirectory,
  type SavedWork,
} from '../snapshots/index.ts';
import { type BytePath, decodeBytePath, listParentPaths } from '../util/byte-path.ts';

/** Returns the last HEAD of a worktree whose git directory is deleted. Uses `knownBranch` if there is no `version`. */
export async function findLatestHead(
  locations: RepositoryLocations,
  version: SavedWork | undefined,
  knownBranch: string | null,
): Promise<HeadState> {
  const { root } = locations;
  if (version?.final) return version;
  const branch = version ? (version.heldBranch?.name ?? version.branch) : knownBranch;
  const tip = branch === null ? null : await resolveCommit(root, `refs/heads/${branch}`);
  if (!version) return { head: tip ?? (await resolveCommit(root, 'HEAD')), branch };
  // `version` was saved while the agent was running, so commits that descend from `version.head` are the agent's later
  // work.
  if (version.heldBranch) return tip && tip !== version.heldBranch.tip ? { head: tip, branch } : version;
  if (branch === null) return { head: (await findDanglingDescendant(locations, version)) ?? version.head, branch };
  const hasAdvanced = tip && (!version.head || !version.trees || (await isAncestor(root, version.head, tip)));
  return hasAdvanced && tip !== version.head ? { head: tip, branch } : version;
}

/**
 * Returns `manifest` with the content that was staged or committed after `version` was saved, in the top-level
 * repository and in each submodule. Returns `undefined` if no index has changed.
 */
export function addLaterChanges(
  locations: RepositoryLocations,
  checkout: Checkout,
  manifest: Manifest,
  version: SavedWork | undefined,
  contentStore: ContentStore,
): Promise<Manifest | undefined> {
  const { root, commonDir } = locations;
  const savedEntries = indexEntriesByPath(manifest.entries);
  const submodules = manifest.repositories.filter(({ gitDirectory }) => isOwnGitPath(gitDirectory));
  return runInTemporaryDirectory(locations, async (temporaryDirectory) => {
    const additions: ManifestEntry[] = [];
    const deletedPaths = new Set<BytePath>();
    let hasChanged = false;
    for (const { path: directory, gitDirectory } of [{ path: '', gitDirectory: '.git' }, ...submodules]) {
      const gitDir = String(resolveManifestPath(checkout, gitDirectory)).replace(/\/$/, '');
      if (!existsSync(join(gitDir, 'HEAD'))) continue;
      const isTopLevel = directory === '';
      const prefix = isTopLevel ? '' : `${directory}/`;
      const indexEntry = savedEntries.get(`${gitDirectory}/index`);
      const [savedIndex, currentIndex] = await Promise.all([
        indexEntry
          ? readDetachedIndex(gitDir, await extractIndexFile(commonDir, indexEntry, contentStore, temporaryDirectory))
          : readStagedEntries(root, (isTopLevel && version) || { head: null, trees: null }),
        readDetachedIndex(gitDir),
      ]);
      const changedEntries = [...currentIndex].filter(([path, entry]) => !isSameEntry(savedIndex.get(path), entry));
      const removedPaths = [...savedIndex.keys()].filter((path) => !currentIndex.has(path));
      if (changedEntries.length + removedPaths.length === 0) continue;
      hasChanged = true;
      const committedEntries =
        isTopLevel && version?.head ? await readTreeEntries(root, version.head) : new Map<BytePath, GitEntry>();
      for (const [path, entry] of changedEntries) {
        // If the index entry equals the entry in `version.head`, the change was only unstaged, so the saved file is
        // kept.
        if (isSameEntry(committedEntries.get(path), entry) || savedEntries.get(prefix + path)?.id === entry.id)
          continue;
        additions.push(createTrackedEntry(prefix + path, entry, isTopLevel ? undefined : gitDirectory));
      }
      for (const path of removedPaths) {
        // `git rm --cached` and `git reset` remove an index entry and keep the file, so a saved file is deleted only if
        // its content is also a blob in git.
        const id = (isTopLevel ? committedEntries : savedIndex).get(path)?.id;
        if (id !== undefined && savedEntries.get(prefix + path)?.id === id) deletedPaths.add(prefix + path);
      }
    }
    const remainingEntries = manifest.entries.filter(({ path }) => !deletedPaths.has(path));
    return hasChanged ? { ...manifest, entries: overlayEntries(remainingEntries, additions) } : undefined;
  });
}

/**
 * Returns `manifest` plus the files that it lacks, taken from the older `versions` up to the newest one that is not
 * provisional. A provisional save can be incomplete, because it may have run while the worktree was being deleted.
 * Replaces no existing entry, and omits files that git removed from the index.
 */
export async function addProvisionalLosses(
  locations: RepositoryLocations,
  ownerId: string,
  { gitDir }: Checkout,
  manifest: Manifest,
  versions: readonly SavedWork[],
): Promise<{ manifest: Manifest; paths: string[] }> {
  const confirmedIndex = versions.findIndex(({ provisional }) => !provisional);
  const olderVersions = versions.slice(1, confirmedIndex === -1 ? undefined : confirmedIndex + 1);
  const paths: string[] = [];
  if (olderVersions.length === 0) return { manifest, paths };
  const index = await readDetachedIndex(gitDir);
  let { entries, repositories } = manifest;
  for (const version of olderVersions) {
    const olderManifest = await loadManifest(locations, ownerId, version);
    const entriesByPath = indexEntriesByPath(entries);
    const isVacant = (path: BytePath): boolean =>
      !entriesByPath.has(path) &&
      listParentPaths(path).every((parent) => isDirectoryEntry(entriesByPath.get(parent) ?? { path, mode: 0o40000 }));
    const isRemovedByGit = ({ path, tracked }: ManifestEntry): boolean =>
      !!tracked && !index.has(path) && !olderManifest.repositories.some((nested) => isAtOrUnder(path, nested.path));
    const lostEntries = olderManifest.entries.filter(
      (entry) =>
        !isDirectoryEntry(entry) && !isOwnGitPath(entry.path) && isVacant(entry.path) && !isRemovedByGit(entry),
    );
    // git routinely deletes files in its own directories, so a missing file there does not indicate that the worktree
    // was being deleted.
    const lostFiles = lostEntries.filter(({ path }) => !isGitPath(path));
    if (lostFiles.length === 0) continue;
    entries = overlayEntries(entries, lostEntries);
    const knownPaths = new Set(repositories.map(({ path }) => path));
    repositories = [...repositories, ...olderManifest.repositories.filter(({ path }) => !knownPaths.has(path))];
    for (const { path } of lostFiles) paths.push(decodeBytePath(path));
  }
  return { manifest: { entries, repositories }, paths };
}

/**
 * Returns the newest commit that descends from the saved detached HEAD, was written after the save, and that no ref
 * reaches. `git worktree remove` deletes the only ref to such a commit, but the commit remains as a loose object.
 */
async function findDanglingDescendant(
  { root, commonDir }: RepositoryLocations,
  { head, at }: SavedWork,
): Promise<string | undefined> {
  const objectsDirectory = join(commonDir, 'objects');
  const isRecent = (path: string): boolean =>
    (statSync(join(objectsDirectory, path), { throwIfNoEntry: false })?.mtimeMs ?? 0) >= Date.parse(at) - 1000;
  const ids = readdirSync(objectsDirectory)
    .filter((name) => name.length === 2 && isRecent(name))
    .flatMap((name) =>
      readdirSync(join(objectsDirectory, name)).flatMap((idSuffix) =>
        isRecent(`${name}/${idSuffix}`) ? name + idSuffix : [],
      ),
    );
  const commits = (await resolveObjects(root, ids)).filter(({ type }) => type === 'commit');
  if (!head || commits.length === 0) return undefined;
  const input = commits.map(({ id }) => `${id}\n`).join('');
  const args = ['rev-list', '--topo-order', '--parents', '--stdin', '--not', '--all', '--reflog'];
  const rows = (await runGit(root, args, { input })).split('\n').map((row) => row.split(' '));
  const descendants = new Set([head]);
  // Merge commits are skipped, because stashes and saved versions are stored as merge commits.
  for (const [id = '', parent = '', ...otherParents] of rows.toReversed()) {
    if (descendants.has(parent) && otherParents.length === 0 && !(await isIndexCommit(root, id))) descendants.add(id);
  }
  return descendants.size > 1 ? [...descendants].at(-1) : undefined;
}

/** Returns whether `id` is the commit that holds the index in a stash or in a save's bundle. */
async function isIndexCommit(root: string, id: string): Promise<boolean> {
  return /\n\n(thrum: |index on )/.test(await runGit(root, ['cat-file', 'commit', id]));
}

function isSameEntry(a: GitEntry | undefined, b: GitEntry): boolean {
  return a?.id === b.id && a.mode === b.mode;
}
