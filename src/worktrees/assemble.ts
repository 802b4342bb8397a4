// Builds a missing worktree inside its trash entry, from its last save and its remaining git data. A rebuild then only
// renames the entry to the worktree's path, so a partly built worktree is never visible there.
import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { formatHead, linkWorktree, OPERATION_STATE, writeHead, writeWorktreeRefs } from '../git/git-directory.ts';
import type { Checkout } from '../git/locate.ts';
import { diffTrees, updateIndexEntries } from '../git/objects.ts';
import {
  ContentStore,
  ensureIndex,
  extractEntries,
  type HeadState,
  isOwnGitPath,
  listSubmodules,
  loadManifest,
  type Manifest,
  NO_SLOT,
  refreshIndexes,
  type SavedWork,
} from '../snapshots/index.ts';
import { awaitAllSettled } from '../util/async.ts';
import { deleteDirectory } from '../util/disk.ts';
import type { WorktreesContext } from './context.ts';
import { addLaterChanges, addProvisionalLosses, findLatestHead } from './later-changes.ts';
import {
  commitEntry,
  createEntryDirectories,
  findLinkedAgentId,
  getEntryCheckout,
  type TrashEntry,
} from './trash/entries.ts';

export interface Assembly {
  entry: TrashEntry;
  /** The files that were restored from an older version, because they are missing from a newer, provisional save. */
  recoveredPaths: string[];
  /** The files whose saved bytes are no longer available. */
  missingPaths: string[];
}

const EMPTY_MANIFEST: Manifest = { repositories: [], entries: [] };

/** Writes the git directory and the files of `storedEntry`, if they are missing. The caller holds the entry's lock. */
export async function assembleEntry(context: WorktreesContext, storedEntry: TrashEntry): Promise<Assembly> {
  const checkout = getEntryCheckout(context, storedEntry);
  if (existsSync(checkout.root)) return { entry: storedEntry, recoveredPaths: [], missingPaths: [] };
  const ownerId = findLinkedAgentId(context, storedEntry) ?? '';
  const versions = ownerId ? context.snapshots.getWorkRecord(ownerId).versions : [];
  const [version] = versions;
  const contentStore = new ContentStore(context.stateDirectory, ownerId);
  const hasGitDirectory = existsSync(checkout.gitDir);
  createEntryDirectories(context, storedEntry);
  let [manifest, latestHead] = await awaitAllSettled([
    version ? loadManifest(context, ownerId, version) : EMPTY_MANIFEST,
    hasGitDirectory ? storedEntry : findLatestHead(context, version, storedEntry.branch),
  ]);
  const missingPaths = hasGitDirectory
    ? []
    : await writeGitDirectory(context, storedEntry, manifest, version, latestHead, contentStore);

  if (hasGitDirectory || !version || latestHead.head !== version.head) {
    const updatedManifest = await addLaterChanges(context, checkout, manifest, version, contentStore);
    // If the branch moved while the index did not change, the commits were made outside this worktree.
    const wasMovedExternally = hasGitDirectory && !updatedManifest && version?.final;
    const isBranchDeleted = latestHead.head === null;
    if (version?.branch === latestHead.branch && (wasMovedExternally || isBranchDeleted)) latestHead = version;
    manifest = updatedManifest ?? manifest;
  }
  const recovered = await addProvisionalLosses(context, ownerId, checkout, manifest, versions);
  manifest = recovered.manifest;

  const temporaryCheckout = { ...checkout, root: `${checkout.root}.tmp` };
  await deleteDirectory(temporaryCheckout.root);
  mkdirSync(temporaryCheckout.root);
  await linkWorktree(temporaryCheckout, []);
  const worktreeEntries = manifest.entries.filter(({ path }) => !isOwnGitPath(path));
  missingPaths.push(...(await extractEntries(temporaryCheckout, worktreeEntries, contentStore)));
  const links = [...storedEntry.submodules, ...listSubmodules(manifest)];
  const submodules = [...new Map(links.map((link) => [link.gitDirectory, link])).values()];
  const entry = { ...storedEntry, ...pickHeadState(latestHead), submodules };
  commitEntry(context, entry);
  await linkWorktree(temporaryCheckout, submodules, checkout);
  renameSync(temporaryCheckout.root, checkout.root);
  await refreshIndexes(checkout, manifest);
  return { entry, recoveredPaths: recovered.paths, missingPaths };
}

/** Writes the saved git directory with HEAD at `latestHead`, and returns the paths that are no longer available. */
async function writeGitDirectory(
  context: WorktreesContext,
  entry: TrashEntry,
  manifest: Manifest,
  version: SavedWork | undefined,
  latestHead: HeadState,
  contentStore: ContentStore,
): Promise<string[]> {
  const checkout = getEntryCheckout(context, entry);
  const gitDir = `${checkout.gitDir}.tmp`;
  const temporaryCheckout: Checkout = { ...checkout, gitDir };
  await deleteDirectory(gitDir);
  const savedCommit = version?.head;
  const latestCommit = latestHead.head;
  const hasAdvanced = !!savedCommit && !!latestCommit && latestCommit !== savedCommit;
  // A commit after the save has completed the operation that was in progress, so its state files are omitted.
  const entries = manifest.entries.filter(
    ({ path }) => isOwnGitPath(path) && !(hasAdvanced && OPERATION_STATE.test(path.slice('.git/'.length))),
  );
  const missingPaths = await extractEntries(temporaryCheckout, entries, contentStore);
  await writeHead(temporaryCheckout, formatHead(latestHead));
  if (version?.slot === NO_SLOT) await writeWorktreeRefs(gitDir, manifest.refs ?? {});
  await ensureIndex(gitDir, { head: savedCommit || latestCommit, trees: version?.trees ?? null });
  if (hasAdvanced) {
    const changes = await diffTrees(context.root, savedCommit, latestCommit);
    const indexEntries = changes.map(({ path, after }) => [path, after] as const);
    await updateIndexEntries(gitDir, indexEntries);
  }
  commitEntry(context, { ...entry, ...pickHeadState(latestHead) });
  renameSync(gitDir, checkout.gitDir);
  return missingPaths;
}

function pickHeadState({ head, branch, heldBranch }: HeadState): HeadState {
  return { head, branch, heldBranch };
}
