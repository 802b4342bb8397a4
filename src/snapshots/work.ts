// Saves versions of a worktree. Each version has a git bundle of the uncommitted changes, and a manifest of the exact
// bytes of every file. The owner id is an agent id, or `_<name>` for a worktree without an agent.
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { WorkTrees } from '../git/bundle.ts';
import { type BranchTip, findOperation, readWorktreeRefs } from '../git/git-directory.ts';
import { type Checkout, findCheckoutByRoot } from '../git/locate.ts';
import { listUnpushedLfsObjects, pinCommits, readHashAlgorithm, readIndexEntries } from '../git/objects.ts';
import { isWorktreeIncomplete } from '../git/repository.ts';
import { listChangedFiles, listStagedBlobIds, selectWorkingChanges, type Unsaved } from '../git/status.ts';
import type { Transaction } from '../store/transaction.ts';
import { awaitAllSettled, createTimeSlicer } from '../util/async.ts';
import { joinBytePath, listParentPaths } from '../util/byte-path.ts';
import { lstatIfExists } from '../util/disk.ts';
import { ThrumError } from '../util/errors.ts';
import { ensurePrivateDirectory, getFileFingerprint, statIfExists, writeDurably } from '../util/files.ts';
import { findUnusedName } from '../util/ids.ts';
import { formatFileTimestamp, getTimestamp, MINUTE } from '../util/time.ts';
import type { RepositoryLocations, SnapshotOwner, SnapshotsContext } from './context.ts';
import { type BundleContent, planBundle } from './exact/bundle.ts';
import { ContentStore, DigestCache } from './exact/content-store.ts';
import { extractEntries } from './exact/extract.ts';
import { loadManifest } from './exact/load.ts';
import { CHECKOUT_SOURCE, isDirectoryEntry, isGitPath, type ManifestEntry } from './exact/manifest.ts';
import { describeRepository, scanWorktree } from './exact/scan.ts';
import { omitUnchangedCopies, storeScan } from './exact/store-scan.ts';
import { getBundlePath, runInTemporaryDirectory } from './workspace.ts';

export interface HeadState {
  /** `null` before the first commit. */
  head: string | null;
  /** `null` if HEAD is detached. */
  branch: string | null;
  /** The branch that a rebase or a bisect in progress returns to. */
  heldBranch?: BranchTip | null | undefined;
}

/** One saved version of a worktree. */
export interface SavedWork extends HeadState {
  at: string;
  /** The staged and the working tree, or `null` if there is no uncommitted change. */
  trees: WorkTrees | null;
  /** The file name of the git bundle with every object of this version that no ref reaches. */
  bundle: string | null;
  /** A hash of the bundle's inputs, so that an unchanged bundle is not written again. */
  bundleKey?: string | undefined;
  /** The manifest id. A version without one is restored by a checkout of `trees`, through the repository's filters. */
  manifest?: string | undefined;
  /** The git operation in progress, such as `a rebase`. */
  operation?: string | undefined;
  /** The commits and the autostash that the operation and the per-worktree refs need. */
  operationObjects?: string[] | undefined;
  /** The index in `refs/thrum/pins/<owner>/<slot>`, the ref that keeps `head` and the operation's commits reachable. */
  slot: number;
  /** The version was saved when the agent stopped, so a later commit on the branch is not the agent's. */
  final: boolean;
  /** `final` was once true. It stays true if the agent resumes with the same files. */
  wasFinal: boolean;
  /**
   * The save was automatic, and is not yet confirmed. It may have run while the worktree was being deleted, so a
   * rebuild restores the files that it lacks from older versions.
   */
  provisional?: boolean | undefined;
}

export interface WorkRecord {
  /** Newest first. */
  versions: SavedWork[];
  /** A sample of the untracked files of the newest version, used to detect that they were deleted. */
  untracked?: string[];
  /** A sample of the ignored files of the newest version, used to detect that they were deleted. */
  ignoredFiles?: string[];
  /** The `getCheckoutId` of the worktree that the newest version was saved from. */
  checkoutId?: string | undefined;
  /** The worktree was rebuilt, and its setup commands have not run yet. */
  needsSetup?: boolean;
  /** The trash entry that holds the owner's worktree. The next rebuild restores that entry. */
  trashId?: string | undefined;
}

export interface WorkReport extends SavedWork {
  changed: string[];
  /** The path of a directory ends in a slash. */
  ignored: string[];
  unsaved: Unsaved[];
}

interface SaveOptions {
  final: boolean;
  provisional?: boolean;
  /** Writes no manifest, which avoids a scan of the worktree. */
  bundleOnly?: boolean;
}

/** The `slot` of a version that was received from another machine. The migration pins its commits. */
export const NO_SLOT = -1;

const MAX_RECENT_VERSION_COUNT = 5;
const MAX_FINAL_VERSION_COUNT = 3;
const MAX_SAMPLE_PATH_COUNT = 50;
/** A save restarts if a git command changes the index while it runs. */
const MAX_SAVE_ATTEMPT_COUNT = 5;
const CONFIRMATION_DELAY_MS = MINUTE;

/** Saves `worktree` as a version of `ownerId`. Returns `undefined` if `worktree` is not an intact checkout. */
export function saveWork(
  context: SnapshotsContext,
  ownerId: string,
  worktree: string,
  options: SaveOptions,
): Promise<WorkReport | undefined> {
  return context.saveLocks.run(ownerId, async () => {
    for (let attemptIndex = 0; attemptIndex < MAX_SAVE_ATTEMPT_COUNT; attemptIndex++) {
      const checkout = findIntactCheckout(context, worktree);
      if (!checkout) return undefined;
      const report = await runInTemporaryDirectory(context, (temporaryDirectory) =>
        saveVersion(context, ownerId, checkout, temporaryDirectory, options),
      );
      if (report) return report;
    }
    const message = `The git index of ${worktree} changed during each of ${MAX_SAVE_ATTEMPT_COUNT} attempts to save the worktree.`;
    throw new ThrumError('worktree_busy', message, 'Wait for the git commands in that worktree to finish, and retry.');
  });
}

/** Returns the checkout at `worktree` if it belongs to this repository, has its git directory and is fully created. */
export function findIntactCheckout(
  { commonDir }: Pick<RepositoryLocations, 'commonDir'>,
  worktree: string,
): Checkout | undefined {
  const checkout = findCheckoutByRoot(worktree);
  const isIntact = checkout?.commonDir === commonDir && existsSync(checkout.gitDir) && !isWorktreeIncomplete(checkout);
  return isIntact ? checkout : undefined;
}

/** Returns an id that changes when the worktree is removed and added again at the same path. */
export function getCheckoutId({ gitDir }: Checkout): string {
  return String(statIfExists(gitDir)?.birthtimeMs);
}

/** Writes `bytes` durably as a new bundle of `ownerId`, and returns its file name. */
export function writeBundle(context: SnapshotsContext, ownerId: string, bytes: Buffer): string {
  const directory = ensurePrivateDirectory(getBundlePath(context, ownerId, ''));
  const isUsed = (stem: string): boolean => existsSync(join(directory, `${stem}.bundle`));
  const bundleName = `${findUnusedName(formatFileTimestamp(context.clock.now()), isUsed)}.bundle`;
  writeDurably(join(directory, bundleName), bytes);
  return bundleName;
}

/** Returns the branches that a worktree in this state needs, each with its expected commit. */
export function listBranchTips({ head, branch, heldBranch }: HeadState): BranchTip[] {
  return [branch !== null && head !== null ? { name: branch, tip: head } : [], heldBranch ?? []].flat();
}

export function getWorkRecord({ workTable }: SnapshotsContext, ownerId: string): WorkRecord {
  return workTable.get(ownerId) ?? { versions: [] };
}

export function putWorkRecord(
  { workTable }: SnapshotsContext,
  transaction: Transaction,
  ownerId: string,
  record: WorkRecord,
): void {
  workTable.put(transaction, ownerId, record);
}

export function deleteWorkRecord({ workTable }: SnapshotsContext, transaction: Transaction, ownerId: string): void {
  workTable.delete(transaction, ownerId);
}

/** Clears `provisional` on each version whose worktree still exists `CONFIRMATION_DELAY_MS` after the save. */
export function confirmProvisionalSaves(context: SnapshotsContext, { id, worktree }: SnapshotOwner): void {
  const versions = context.workTable.get(id)?.versions;
  const isDue = ({ provisional, at }: SavedWork): boolean =>
    !!provisional && Math.abs(context.clock.now() - Date.parse(at)) > CONFIRMATION_DELAY_MS;
  if (!versions?.some(isDue) || !findIntactCheckout(context, worktree)) return;
  const confirmedVersions = versions.map((version) => (isDue(version) ? { ...version, provisional: false } : version));
  updateWorkRecord(context, id, { versions: confirmedVersions });
}

/**
 * Saves `worktree`, calls `runSetup`, and restores each file that the setup overwrote, as `cp .env.example .env` does.
 * Changes inside ignored directories are kept, because that is where a setup installs dependencies.
 */
export async function runAndRevertOverwrites(
  context: SnapshotsContext,
  ownerId: string,
  worktree: string,
  runSetup: () => Promise<void>,
): Promise<void> {
  const final = getWorkRecord(context, ownerId).versions[0]?.final ?? true;
  const version = await saveWork(context, ownerId, worktree, { final });
  await runSetup();
  const checkout = findIntactCheckout(context, worktree);
  const manifestId = version?.manifest;
  if (!manifestId || !checkout) return;
  await context.saveLocks.run(ownerId, async () => {
    const contentStore = new ContentStore(context.stateDirectory, ownerId);
    const digests = new DigestCache(contentStore.directory, context.clock);
    const algorithm = readHashAlgorithm(context.commonDir);
    const { entries } = await contentStore.readManifest(manifestId);
    const ignoredDirectories = new Set(
      entries.filter((entry) => entry.ignored && isDirectoryEntry(entry)).map(({ path }) => path),
    );
    const slicer = createTimeSlicer();
    const overwrittenEntries: ManifestEntry[] = [];
    for (const entry of entries) {
      const { path, source } = entry;
      if (isDirectoryEntry(entry) || isGitPath(path) || source === CHECKOUT_SOURCE) continue;
      if (ignoredDirectories.has(listParentPaths(path).at(-1) ?? '')) continue;
      const fullPath = joinBytePath(worktree, path);
      const stats = lstatIfExists(fullPath);
      if (stats?.isFile() && (await digests.getDigest(algorithm, path, fullPath, stats)) !== entry.id) {
        overwrittenEntries.push(entry);
      }
      if (slicer.isDue()) await slicer.yieldToEventLoop();
    }
    if (overwrittenEntries.length === 0) return;
    // Imports the bundle, which has the blobs of the uncommitted files.
    await loadManifest(context, ownerId, version);
    for (const { path } of overwrittenEntries) rmSync(joinBytePath(worktree, path));
    await extractEntries(checkout, overwrittenEntries, contentStore);
  });
}

/**
 * Runs one save attempt. Returns `undefined` if the index changed, because the saved index could then refer to unsaved
 * blobs.
 */
async function saveVersion(
  context: SnapshotsContext,
  ownerId: string,
  checkout: Checkout,
  temporaryDirectory: string,
  { final, provisional = false, bundleOnly = false }: SaveOptions,
): Promise<WorkReport | undefined> {
  const indexPath = join(checkout.gitDir, 'index');
  const indexFingerprint = getFileFingerprint(indexPath);
  const [status, operation, index] = await awaitAllSettled([
    context.statusReader.readWorktreeStatus(checkout.root),
    findOperation(checkout),
    bundleOnly ? undefined : readIndexEntries(checkout.root),
  ]);
  const { head, branch } = status;
  const { versions } = getWorkRecord(context, ownerId);
  const [previous] = versions;
  const contentStore = new ContentStore(context.stateDirectory, ownerId);
  const digests = index && new DigestCache(ensurePrivateDirectory(contentStore.directory), context.clock);
  const changes = selectWorkingChanges(checkout.root, status.paths);
  const plan = await planBundle(checkout, status, changes, operation?.privateObjects ?? [], digests);
  const refs = await readWorktreeRefs(checkout.gitDir, operation !== undefined);
  const otherCommits = [...(operation?.commits ?? []), ...Object.values(refs)];
  const commits = head ? [head, ...otherCommits] : otherCommits;
  const { slot, isPinned } = selectPinSlot(versions, head, otherCommits.length > 0);

  const isBundleCurrent =
    plan.key === previous?.bundleKey &&
    !!previous.bundle &&
    existsSync(getBundlePath(context, ownerId, previous.bundle));
  const saveManifest = async ({ blobIds }: BundleContent): Promise<{ id: string; unsaved: Unsaved[] } | undefined> => {
    if (!index || !digests) return undefined;
    const topRepository = describeRepository(checkout, status, index);
    // The scan occupies the event loop, so it yields once to let the bundle's git process receive its input.
    await setImmediate();
    const [scan, lfsObjects] = await awaitAllSettled([
      scanWorktree(checkout, topRepository),
      listUnpushedLfsObjects(checkout, listStagedBlobIds(status), commits),
    ]);
    const bundled = { ids: blobIds, byteCount: plan.byteCount };
    const request = { scan, topRepository, contentStore, digests, temporaryDirectory, bundled, lfsObjects };
    const { manifest, unsaved } = await storeScan(request);
    return {
      id: await contentStore.addManifest({ ...manifest, refs }),
      unsaved: await omitUnchangedCopies(checkout.root, context.config.directory, unsaved, digests),
    };
  };
  const [newBundle, plannedManifest] = await awaitAllSettled([
    isBundleCurrent ? undefined : plan.createBundle(temporaryDirectory),
    saveManifest(plan),
    isPinned ? undefined : pinCommits(context.root, `refs/thrum/pins/${ownerId}/${slot}`, commits),
  ]);
  // If a file changed after the plan, the bundle lacks a blob that the first manifest refers to.
  const { id: manifest, unsaved = [] } =
    (newBundle && newBundle.key !== plan.key ? await saveManifest(newBundle) : plannedManifest) ?? {};
  digests?.writeCache();
  if (indexFingerprint !== getFileFingerprint(indexPath)) return undefined;

  const ignored = status.paths.flatMap(({ kind, path }) => (kind === 'ignored' ? path : []));
  const report = { changed: listChangedFiles(status), ignored, unsaved };
  const hasSameBundle = isBundleCurrent || !(newBundle || previous?.bundle);
  const hasSameHead = previous?.head === head && previous.branch === branch;
  if (hasSameHead && hasSameBundle && (bundleOnly || previous.manifest === manifest)) {
    return { ...reuseVersion(context, ownerId, previous, final, provisional), ...report };
  }
  const version: SavedWork = {
    at: getTimestamp(context.clock),
    head,
    branch,
    heldBranch: operation?.heldBranch,
    trees: isBundleCurrent ? previous.trees : (newBundle?.trees ?? null),
    bundle: isBundleCurrent ? previous.bundle : newBundle ? writeBundle(context, ownerId, newBundle.bytes) : null,
    bundleKey: newBundle?.key ?? plan.key,
    manifest,
    operation: operation?.name,
    operationObjects: otherCommits.length > 0 ? [...otherCommits, ...(operation?.privateObjects ?? [])] : undefined,
    slot,
    final,
    wasFinal: final,
    provisional,
  };
  const unsavedPaths = new Set(unsaved.map(({ path }) => path));
  addVersion(context, ownerId, version, {
    untracked: changes.flatMap(({ kind, path }) => (kind === 'untracked' ? path : [])).slice(0, MAX_SAMPLE_PATH_COUNT),
    ignoredFiles: ignored
      .filter((path) => !path.endsWith('/') && !unsavedPaths.has(path))
      .slice(0, MAX_SAMPLE_PATH_COUNT),
    checkoutId: getCheckoutId(checkout),
  });
  return { ...version, ...report };
}

/**
 * Returns the slot of a version that already pins `head`, or else an unused slot. If `hasOtherCommits` is true, always
 * returns an unused slot.
 */
function selectPinSlot(
  versions: readonly SavedWork[],
  head: string | null,
  hasOtherCommits: boolean,
): { slot: number; isPinned: boolean } {
  const pinnedVersion = versions.find(
    (version) => version.head === head && version.manifest && version.slot !== NO_SLOT,
  );
  if (pinnedVersion && !hasOtherCommits) return { slot: pinnedVersion.slot, isPinned: true };
  let slot = 0;
  while (versions.some((version) => version.slot === slot)) slot++;
  return { slot, isPinned: false };
}

/**
 * Updates the flags of the newest version, `previous`, for a save that found no change, and returns the updated
 * version.
 */
function reuseVersion(
  context: SnapshotsContext,
  ownerId: string,
  previous: SavedWork,
  final: boolean,
  isProvisional: boolean,
): SavedWork {
  const provisional = previous.provisional && isProvisional;
  const version = { ...previous, final, wasFinal: previous.wasFinal || final, provisional };
  if (previous.final !== final || previous.provisional !== provisional) {
    updateWorkRecord(context, ownerId, { versions: [version, ...getWorkRecord(context, ownerId).versions.slice(1)] });
  }
  return version;
}

/** Records `version` along with `patch`, and deletes the files of the versions that exceed the retention limits. */
function addVersion(context: SnapshotsContext, ownerId: string, version: SavedWork, patch: Partial<WorkRecord>): void {
  const versions = [version, ...getWorkRecord(context, ownerId).versions];
  // Final versions have a separate limit, so that the saves after each turn do not evict them.
  const finalVersionsByBundle = Map.groupBy(
    versions.filter(({ wasFinal, bundle }) => wasFinal && bundle),
    ({ bundle }) => bundle,
  );
  const finalVersions = Array.from(finalVersionsByBundle.values(), ([newest]) => newest).slice(
    0,
    MAX_FINAL_VERSION_COUNT,
  );
  const retainedVersions = versions.filter(
    (candidate, index) => index < MAX_RECENT_VERSION_COUNT || finalVersions.includes(candidate),
  );
  updateWorkRecord(context, ownerId, { ...patch, versions: retainedVersions });
  if (retainedVersions.length === versions.length) return;
  const retainedBundles = new Set(retainedVersions.map(({ bundle }) => bundle));
  for (const { bundle } of versions) {
    if (bundle && !retainedBundles.has(bundle)) rmSync(getBundlePath(context, ownerId, bundle), { force: true });
  }
  const manifestIds = retainedVersions.flatMap(({ manifest }) => manifest ?? []);
  new ContentStore(context.stateDirectory, ownerId).collectGarbage(manifestIds);
}

function updateWorkRecord(context: SnapshotsContext, ownerId: string, patch: Partial<WorkRecord>): void {
  const record = { ...getWorkRecord(context, ownerId), ...patch };
  context.store.transact((transaction) => context.workTable.put(transaction, ownerId, record));
}
