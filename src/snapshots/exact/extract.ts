// Writes manifest entries to disk, byte for byte.
import {
  chmodSync,
  closeSync,
  constants,
  copyFileSync,
  existsSync,
  fchmodSync,
  linkSync,
  mkdirSync,
  openSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import type { Checkout } from '../../git/locate.ts';
import { readObjects, runWithTemporaryIndex } from '../../git/objects.ts';
import { encodeGitRecords, NO_WORK_TREE_ENVIRONMENT, runGit } from '../../git/run.ts';
import { NO_SIDE_EFFECT_OPTIONS } from '../../git/tree.ts';
import { createTimeSlicer } from '../../util/async.ts';
import { type BytePath, decodeBytePath, joinBytePath } from '../../util/byte-path.ts';
import { lstatIfExists } from '../../util/disk.ts';
import { getErrorMessage, getSystemErrorCode } from '../../util/errors.ts';
import type { ContentStore } from './content-store.ts';
import {
  CHECKOUT_SOURCE,
  isAtOrUnder,
  isDirectoryEntry,
  isObjectPath,
  isOwnGitPath,
  isSymlinkEntry,
  type ManifestEntry,
  STORE_SOURCE,
} from './manifest.ts';

const PERMISSION_BITS = 0o7777;

/** Converts the manifest path `path` to a path in `checkout`. git-lfs objects are in the common git directory. */
export function resolveManifestPath({ root, gitDir, commonDir }: Checkout, path: BytePath): string | Buffer {
  if (!isOwnGitPath(path)) return joinBytePath(root, path);
  return joinBytePath(isAtOrUnder(path, '.git/lfs') ? commonDir : gitDir, path.slice('.git/'.length));
}

/**
 * Writes `entries` into `checkout`, and returns the paths whose bytes are no longer available. Does not overwrite
 * files or follow symlinks. The entries of nested git directories must be in `entries`, or already on disk.
 */
export async function extractEntries(
  checkout: Checkout,
  entries: readonly ManifestEntry[],
  contentStore: ContentStore,
): Promise<string[]> {
  const resolvePath = (path: BytePath): string | Buffer => resolveManifestPath(checkout, path);
  const slicer = createTimeSlicer();
  const missingEntries: ManifestEntry[] = [];
  const { directories = [], files = [] } = Object.groupBy(entries, (entry) =>
    isDirectoryEntry(entry) ? 'directories' : 'files',
  );
  const newDirectories = directories.filter(({ path }) => !lstatIfExists(resolvePath(path))?.isDirectory());
  for (const { path } of newDirectories) mkdirSync(resolvePath(path));

  const filesBySource = Map.groupBy(files, ({ source }) => source);
  const [storedFiles = [], filteredFiles = []] = [filesBySource.get(STORE_SOURCE), filesBySource.get(CHECKOUT_SOURCE)];
  for (const entry of storedFiles) {
    const source = contentStore.getPath(entry.id ?? '');
    if (existsSync(source)) ignoreExistingFile(() => copyStoredFile(source, resolvePath(entry.path), entry));
    else missingEntries.push(entry);
    if (slicer.isDue()) await slicer.yieldToEventLoop();
  }
  // The top-level repository is read first, because after a migration it contains the files of the nested git
  // directories.
  for (const source of new Set([undefined, ...filesBySource.keys()])) {
    if (source === STORE_SOURCE || source === CHECKOUT_SOURCE) continue;
    const sourceFiles = filesBySource.get(source) ?? [];
    const gitDir = source === undefined ? checkout.commonDir : String(resolvePath(source));
    if (!existsSync(join(gitDir, 'HEAD'))) {
      missingEntries.push(...sourceFiles);
      continue;
    }
    const blobIds = sourceFiles.map(({ id }) => id ?? '');
    let index = 0;
    for await (const content of readObjects(gitDir, blobIds, NO_WORK_TREE_ENVIRONMENT)) {
      const entry = sourceFiles[index++] as ManifestEntry;
      if (content) ignoreExistingFile(() => writeContent(content, resolvePath(entry.path), entry));
      else missingEntries.push(entry);
      if (slicer.isDue()) await slicer.yieldToEventLoop();
    }
  }
  const pendingFiles = filteredFiles.filter(({ path }) => !lstatIfExists(resolvePath(path)));
  await checkOutEntries(checkout, pendingFiles).catch(async (error) => {
    if (!/filter/.test(getErrorMessage(error))) throw error;
    // A filter failed, as git-lfs does when an object is missing. The remaining files are written unfiltered.
    const unwrittenFiles = pendingFiles.filter(({ path }) => !lstatIfExists(resolvePath(path)));
    await extractEntries(
      checkout,
      unwrittenFiles.map((entry) => ({ ...entry, source: undefined })),
      contentStore,
    );
    missingEntries.push(...unwrittenFiles);
  });
  // Modes are set last, because a read-only directory would reject the writes above.
  for (const { path, mode } of newDirectories.toReversed()) chmodSync(resolvePath(path), mode & PERMISSION_BITS);
  return missingEntries.map(({ path }) => decodeBytePath(path));
}

function ignoreExistingFile(createFile: () => void): void {
  try {
    createFile();
  } catch (error) {
    if (getSystemErrorCode(error) !== 'EEXIST') throw error;
  }
}

function copyStoredFile(source: string, destination: string | Buffer, entry: ManifestEntry): void {
  if (isSymlinkEntry(entry)) return void symlinkSync(readFileSync(source), destination);
  try {
    if (isObjectPath(entry.path)) return void linkSync(source, destination);
  } catch (error) {
    if (getSystemErrorCode(error) === 'EEXIST') throw error;
  }
  copyFileSync(source, destination, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
  chmodSync(destination, entry.mode & PERMISSION_BITS);
}

function writeContent(content: Buffer, destination: string | Buffer, entry: ManifestEntry): void {
  if (isSymlinkEntry(entry)) return void symlinkSync(content, destination);
  const descriptor = openSync(destination, 'wx', 0o600);
  try {
    writeFileSync(descriptor, content);
    fchmodSync(descriptor, entry.mode & PERMISSION_BITS);
  } finally {
    closeSync(descriptor);
  }
}

/** Checks out `entries` through the repository's filters, from a temporary index that contains only them. */
async function checkOutEntries({ root, gitDir }: Checkout, entries: readonly ManifestEntry[]): Promise<void> {
  if (entries.length === 0) return;
  const env = { GIT_DIR: gitDir, GIT_WORK_TREE: root, GIT_INDEX_FILE: join(gitDir, 'thrum-index') };
  const indexEntries = entries.map(({ path, mode, id = '' }) => [path, { mode: mode.toString(8), id }] as const);
  const input = encodeGitRecords(entries.map(({ path }) => path));
  const options = [...NO_SIDE_EFFECT_OPTIONS, '-c', 'core.sparseCheckout=false', '-c', 'checkout.workers=0'];
  await runWithTemporaryIndex(root, indexEntries, env, () =>
    runGit(root, [...options, 'checkout-index', '-z', '--stdin'], { env, input }),
  );
}
