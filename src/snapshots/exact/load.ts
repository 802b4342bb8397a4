// Loads a saved version as a manifest. A version without a stored manifest gets one that is built from its git trees.
import { existsSync, mkdtempSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { importBundle } from '../../git/bundle.ts';
import { type Checkout, findCheckoutByRoot } from '../../git/locate.ts';
import { type GitEntry, readIndexEntries, readTreeEntries } from '../../git/objects.ts';
import { NO_WORK_TREE_ENVIRONMENT, runGit } from '../../git/run.ts';
import { NO_SIDE_EFFECT_OPTIONS } from '../../git/tree.ts';
import { awaitAllSettled } from '../../util/async.ts';
import { type BytePath, decodeBytePath } from '../../util/byte-path.ts';
import type { RepositoryLocations } from '../context.ts';
import type { SavedWork } from '../work.ts';
import { getBundlePath } from '../workspace.ts';
import { ContentStore } from './content-store.ts';
import { extractEntries } from './extract.ts';
import { createTrackedEntry, type Manifest, type ManifestEntry, overlayEntries } from './manifest.ts';

type SavedTrees = Pick<SavedWork, 'head' | 'trees'>;

/** Returns the manifest of `version`, and imports the objects of its bundle into the repository. */
export async function loadManifest(
  locations: Pick<RepositoryLocations, 'root' | 'stateDirectory'>,
  ownerId: string,
  version: Pick<SavedWork, 'head' | 'trees' | 'bundle' | 'manifest'>,
): Promise<Manifest> {
  const [manifest] = await awaitAllSettled([
    version.manifest ? new ContentStore(locations.stateDirectory, ownerId).readManifest(version.manifest) : undefined,
    version.bundle && importBundle(locations.root, getBundlePath(locations, ownerId, version.bundle)),
  ]);
  return manifest ?? buildManifestFromTrees(locations.root, version);
}

export async function buildManifestFromTrees(root: string, version: SavedTrees): Promise<Manifest> {
  const tree = version.trees?.working ?? version.head;
  if (tree === null) return { repositories: [], entries: [] };
  const [workingEntries, stagedEntries] = await Promise.all([
    readTreeEntries(root, tree),
    readStagedEntries(root, version),
  ]);
  const entries = Array.from(workingEntries, ([path, entry]): ManifestEntry => {
    const { tracked, ...untrackedEntry } = createTrackedEntry(path, entry);
    return stagedEntries.has(path) ? { ...untrackedEntry, tracked } : untrackedEntry;
  });
  return { repositories: [], entries: overlayEntries([], entries) };
}

export async function readStagedEntries(root: string, { head, trees }: SavedTrees): Promise<Map<BytePath, GitEntry>> {
  const tree = trees?.staged ?? head;
  return tree === null ? new Map() : readTreeEntries(root, tree);
}

/** Writes the saved index file `entry` under `temporaryDirectory`, and returns its path. */
export async function extractIndexFile(
  commonDir: string,
  entry: ManifestEntry,
  contentStore: ContentStore,
  temporaryDirectory: string,
): Promise<string> {
  const root = mkdtempSync(join(temporaryDirectory, 'index-'));
  await extractEntries({ root, gitDir: root, commonDir }, [{ ...entry, path: 'index' }], contentStore);
  return join(root, 'index');
}

/** Returns the entries of `indexFile`, or else of the index in `gitDir`. The checkout of `gitDir` need not exist. */
export function readDetachedIndex(gitDir: string, indexFile?: string): Promise<Map<BytePath, GitEntry>> {
  return readIndexEntries(gitDir, { ...NO_WORK_TREE_ENVIRONMENT, ...(indexFile && { GIT_INDEX_FILE: indexFile }) });
}

/** Creates the index of `gitDir` from the staged tree, for a version that has no index file. */
export async function ensureIndex(gitDir: string, { head, trees }: SavedTrees): Promise<void> {
  const tree = trees?.staged ?? head;
  if (tree !== null && !existsSync(join(gitDir, 'index')))
    await runGit(gitDir, [...NO_SIDE_EFFECT_OPTIONS, 'read-tree', tree]);
}

/** Refreshes the stat data in each index. Otherwise commands such as `git merge --abort` reject the restored files. */
export async function refreshIndexes(
  { root }: Checkout,
  { repositories }: Pick<Manifest, 'repositories'>,
): Promise<void> {
  const checkouts = [root, ...repositories.map(({ path }) => join(root, decodeBytePath(path)))];
  const options = ['-c', 'core.hooksPath=/dev/null', '-c', 'core.fsmonitor='];
  await Promise.allSettled(
    checkouts.map(async (checkout) => {
      // Backdating the index makes git compare the content of every file, so that equal stat data hides no edit.
      utimesSync(join((findCheckoutByRoot(checkout) as Checkout).gitDir, 'index'), 1, 1);
      // `hash-object` writes the empty blob, which an intent-to-add entry needs and `git gc` may have deleted.
      await awaitAllSettled([
        runGit(checkout, [...options, 'update-index', '-q', '--unmerged', '--refresh']),
        runGit(checkout, ['hash-object', '-w', '--no-filters', '--stdin']),
      ]);
    }),
  );
}
