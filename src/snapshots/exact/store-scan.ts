// Converts a scan to a manifest. Files whose bytes are in no git object are copied to the content store, within limits.
import { hash } from 'node:crypto';
import { copyFileSync, existsSync, readdirSync, readFileSync, type Stats } from 'node:fs';
import { dirname, join } from 'node:path';
import pLimit from 'p-limit';
import { getLfsObjectPath } from '../../git/objects.ts';
import { runGit } from '../../git/run.ts';
import { MAX_SAVED_FILE_BYTES, MAX_SAVED_TOTAL_BYTES, type Unsaved } from '../../git/status.ts';
import { awaitAllSettled, createTimeSlicer } from '../../util/async.ts';
import { type BytePath, decodeBytePath } from '../../util/byte-path.ts';
import { lstatIfExists } from '../../util/disk.ts';
import { getSystemErrorCode } from '../../util/errors.ts';
import { type ContentStore, computeDigest, type DigestCache, readContent } from './content-store.ts';
import {
  createTrackedEntry,
  INDEX_PATH,
  isAtOrUnder,
  isObjectPath,
  type Manifest,
  type ManifestEntry,
  overlayEntries,
  STORE_SOURCE,
} from './manifest.ts';
import { isReadError, type Scan, type ScannedPath, type ScannedRepository } from './scan.ts';

interface StoreRequest {
  scan: Scan;
  topRepository: ScannedRepository;
  contentStore: ContentStore;
  digests: DigestCache;
  temporaryDirectory: string;
  /** The blobs in the bundle of the save, and their total size. */
  bundled: { ids: Set<string>; byteCount: number };
  /** The git-lfs objects that the index and the unpushed commits point to. */
  lfsObjects: readonly string[];
}

const SIZE_LIMITS = {
  work: { fileBytes: MAX_SAVED_FILE_BYTES, totalBytes: MAX_SAVED_TOTAL_BYTES },
  ignored: { fileBytes: 10 * 2 ** 20, totalBytes: 50 * 2 ** 20 },
};
const WRITE_CONCURRENCY = 8;

export async function storeScan(request: StoreRequest): Promise<{ manifest: Manifest; unsaved: Unsaved[] }> {
  const { scan, topRepository, contentStore, digests, bundled } = request;
  const unsaved = [...scan.unsaved];
  const omittedEntries = new Set<ManifestEntry>();
  const fallbackEntries: ManifestEntry[] = [];

  /**
   * Omits a file from the manifest. With a `reason`, the file is reported as unsaved, and a tracked file falls back to
   * its version in the index.
   */
  function omitFile({ entry, repository }: ScannedPath, reason?: 'too large' | 'unreadable'): void {
    const { path, ignored } = entry;
    const indexEntry = repository?.index.get(path);
    omittedEntries.add(entry);
    if (reason && indexEntry) fallbackEntries.push(createTrackedEntry(path, indexEntry, repository?.source));
    if (reason) unsaved.push({ path: decodeBytePath(path), reason: ignored ? 'ignored file' : reason });
  }

  /** Returns the result of `read`. If `file` is missing or unreadable, omits it and returns `undefined`. */
  async function readOrOmitFile<T>(file: ScannedPath, read: () => Promise<T>): Promise<T | undefined> {
    try {
      return await read();
    } catch (error) {
      if (getSystemErrorCode(error) === 'ENOENT') omitFile(file);
      else if (isReadError(error)) omitFile(file, 'unreadable');
      else throw error;
      return undefined;
    }
  }

  const pendingFiles: ScannedPath[] = [];
  const slicer = createTimeSlicer();
  for (const file of scan.paths) {
    const { entry, fullPath, stats, repository } = file;
    if (stats.isDirectory()) continue;
    if (slicer.isDue()) await slicer.yieldToEventLoop();
    const { algorithm } = repository ?? topRepository;
    const indexId = repository?.index.get(entry.path)?.id;
    if (isObjectPath(entry.path)) {
      Object.assign(entry, { id: computeObjectKey(entry.path, stats.size), source: STORE_SOURCE });
      await readOrOmitFile(file, () => contentStore.addImmutableFile(entry.id as string, fullPath));
    } else if (!indexId && (entry.ignored || stats.size > MAX_SAVED_FILE_BYTES)) pendingFiles.push(file);
    else {
      entry.id =
        digests.findDigest(algorithm, entry.path, stats) ??
        (await readOrOmitFile(file, () => digests.getDigest(algorithm, entry.path, fullPath, stats)));
      if (entry.id === undefined) continue;
      // An intent-to-add entry refers to the empty blob, which may not exist in the repository.
      if (entry.id === indexId && stats.size > 0) entry.source = repository?.source;
      else if (bundled.ids.has(entry.id)) continue;
      else if (!(await readOrOmitFile(file, () => linkLfsObject(request, file))) && !omittedEntries.has(entry))
        pendingFiles.push(file);
    }
  }

  const usedBytes = { work: bundled.byteCount, ignored: 0 };
  const getRank = ({ entry, repository }: ScannedPath): number =>
    +(!!entry.tracked && !repository?.changedPaths.has(entry.path));
  // Edited files precede files that differ only through a git filter. Small files, usually source code, come first.
  const acceptedFiles = pendingFiles
    .sort((a, b) => getRank(a) - getRank(b) || a.stats.size - b.stats.size)
    .filter((file) => {
      if (!file.repository) return true;
      const kind = file.entry.ignored ? 'ignored' : 'work';
      const { size } = file.stats;
      if (size <= SIZE_LIMITS[kind].fileBytes && usedBytes[kind] + size <= SIZE_LIMITS[kind].totalBytes) {
        usedBytes[kind] += size;
        return true;
      }
      omitFile(file, 'too large');
      return false;
    });
  const limit = pLimit(WRITE_CONCURRENCY);
  await awaitAllSettled(acceptedFiles.map((file) => limit(() => readOrOmitFile(file, () => storeFile(request, file)))));

  for (const { path: directory, repository } of scan.unreadableDirectories) {
    for (const [path, entry] of repository.index) {
      if (isAtOrUnder(path, directory)) fallbackEntries.push(createTrackedEntry(path, entry, repository.source));
    }
  }
  const unreadablePaths = new Set(scan.unreadableDirectories.map(({ path }) => path));
  const entries = scan.paths
    .map(({ entry }) => entry)
    .filter((entry) => !omittedEntries.has(entry) && !unreadablePaths.has(entry.path));
  const additions = [...fallbackEntries, ...(await storeLfsObjects(request))];
  return { manifest: { repositories: scan.repositories, entries: overlayEntries(entries, additions) }, unsaved };
}

/**
 * Returns `unsaved` without the files that are identical in `mainCheckout`, such as unchanged `worktrees.copy` files.
 */
export async function omitUnchangedCopies(
  worktree: string,
  mainCheckout: string,
  unsaved: Unsaved[],
  digests: DigestCache,
): Promise<Unsaved[]> {
  if (worktree === mainCheckout) return unsaved;
  const isUnchanged = async ({ path }: Unsaved): Promise<boolean> => {
    const [copyPath, originalPath] = [join(worktree, path), join(mainCheckout, path)];
    const [copyStats, originalStats] = [lstatIfExists(copyPath), lstatIfExists(originalPath)];
    if (!copyStats?.isFile() || !originalStats?.isFile() || copyStats.size !== originalStats.size) return false;
    const copyDigest = await digests.getDigest('sha1', copyPath, copyPath, copyStats);
    return copyDigest === (await digests.getDigest('sha1', originalPath, originalPath, originalStats));
  };
  const changedFiles: Unsaved[] = [];
  for (const file of unsaved) if (!(await isUnchanged(file).catch(() => false))) changedFiles.push(file);
  return changedFiles;
}

async function storeFile(request: StoreRequest, { entry, fullPath, stats, repository }: ScannedPath): Promise<void> {
  const { contentStore, digests, topRepository } = request;
  const { algorithm } = repository ?? topRepository;
  entry.id ??= await digests.getDigest(algorithm, entry.path, fullPath, stats);
  entry.source = STORE_SOURCE;
  if (contentStore.hasContent(entry.id)) return;
  const content =
    entry.path === INDEX_PATH
      ? await readUnsplitIndex(request, String(fullPath), stats)
      : await readContent(fullPath, stats);
  // The content is hashed again, because the file may have changed after its digest was computed.
  entry.id = computeDigest(algorithm, content);
  await contentStore.addContent(entry.id, content);
}

/** Returns an index that does not depend on a `sharedindex` file, which `core.splitIndex` creates. */
async function readUnsplitIndex({ temporaryDirectory }: StoreRequest, path: string, stats: Stats): Promise<Buffer> {
  const gitDir = dirname(path);
  if (!readdirSync(gitDir).some((name) => name.startsWith('sharedindex.'))) return readContent(path, stats);
  const env = { GIT_INDEX_FILE: join(temporaryDirectory, 'whole-index') };
  copyFileSync(path, env.GIT_INDEX_FILE);
  await runGit(gitDir, ['-c', 'core.splitIndex=false', 'update-index', '--no-split-index'], { env });
  return readFileSync(env.GIT_INDEX_FILE);
}

/**
 * Stores `file` as a hard link to its git-lfs object, exempt from the size limits. Returns whether that object exists.
 */
async function linkLfsObject({ contentStore, digests }: StoreRequest, file: ScannedPath): Promise<boolean> {
  const { entry, fullPath, stats, repository } = file;
  if (!entry.id || !entry.tracked || !repository) return false;
  if (!existsSync(join(repository.commonDir, 'lfs/objects'))) return false;
  const objectPath = join(
    repository.commonDir,
    getLfsObjectPath(await digests.getDigest('lfs', entry.path, fullPath, stats)),
  );
  if (!existsSync(objectPath)) return false;
  await contentStore.addImmutableFile(entry.id, objectPath);
  entry.source = STORE_SOURCE;
  return true;
}

async function storeLfsObjects({ contentStore, topRepository, lfsObjects }: StoreRequest): Promise<ManifestEntry[]> {
  const entries: ManifestEntry[] = [];
  for (const oid of lfsObjects) {
    const path = getLfsObjectPath(oid);
    if (!contentStore.hasContent(oid) && !existsSync(join(topRepository.commonDir, path))) continue;
    await contentStore.addImmutableFile(oid, join(topRepository.commonDir, path));
    entries.push({ path: `.git/${path}`, mode: 0o100644, id: oid, source: STORE_SOURCE });
  }
  return entries;
}

/** Returns a content id from the name of a git object file, so that a large pack is saved without being read. */
function computeObjectKey(path: BytePath, size: number): string {
  return hash('sha1', `${path.slice(path.lastIndexOf('/objects/'))} ${size}`);
}
