// The `.thrum` workspace directory of each checkout, and the paths that this module uses in the state directory.
// `git clean` deletes `.thrum`, so the main checkout's `.thrum` is backed up under `<stateDirectory>/files`.
import {
  copyFileSync,
  existsSync,
  linkSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  utimesSync,
} from 'node:fs';
import { basename, dirname, join, relative, sep } from 'node:path';
import { addExcludePattern } from '../git/repository.ts';
import { MAX_SAVED_FILE_BYTES } from '../git/status.ts';
import { getSystemErrorCode, ignoreMissingFile, ThrumError } from '../util/errors.ts';
import {
  ensurePrivateDirectory,
  readTextIfExists,
  replaceFile,
  statIfExists,
  syncToDisk,
  writeDurably,
} from '../util/files.ts';
import { MAX_TEXT_BYTES } from '../util/text.ts';
import type { RepositoryLocations, SnapshotOwner } from './context.ts';

type StateLocation = Pick<RepositoryLocations, 'stateDirectory'>;
type WorkspaceLocations = Pick<RepositoryLocations, 'root' | 'stateDirectory'>;

export const WORKSPACE_DIRECTORY_NAME = '.thrum';
/** The file in an agent's directory that holds the snapshot of its last stop. */
export const BACKUP_FILE_NAME = 'last-sleep-snapshot.md';

/** Returns the path to which an agent writes its snapshot. */
export function getRestartFilePath({ worktree, id }: Pick<SnapshotOwner, 'worktree' | 'id'>): string {
  return join(worktree, WORKSPACE_DIRECTORY_NAME, 'restart', `${id}.md`);
}

export function getAgentDirectory({ root }: Pick<RepositoryLocations, 'root'>, agentId: string): string {
  return join(root, WORKSPACE_DIRECTORY_NAME, 'agents', agentId);
}

export function getBackupFilePath(locations: Pick<RepositoryLocations, 'root'>, agentId: string): string {
  return join(getAgentDirectory(locations, agentId), BACKUP_FILE_NAME);
}

/** Returns the directory that holds every version of the snapshot of `agentId`. */
export function getVersionsDirectory({ stateDirectory }: StateLocation, agentId: string): string {
  return join(stateDirectory, 'snapshots', agentId);
}

/** Returns the backup path of `segments`, a path relative to the main workspace directory. */
export function getWorkspaceBackupPath({ stateDirectory }: StateLocation, ...segments: string[]): string {
  return join(stateDirectory, 'files', ...segments);
}

export function getBundlePath({ stateDirectory }: StateLocation, ownerId: string, bundleName: string): string {
  return join(stateDirectory, 'work', ownerId, bundleName);
}

/** Returns the parent of this supervisor's temporary files. It is deleted at each start. */
export function getTemporaryRoot({ stateDirectory }: StateLocation): string {
  return join(stateDirectory, 'scratch');
}

export function deleteTemporaryDirectories(locations: StateLocation): void {
  rmSync(getTemporaryRoot(locations), { recursive: true, force: true });
}

/** Runs `task` with a new directory on the file system of the state directory, and then deletes that directory. */
export async function runInTemporaryDirectory<Result>(
  locations: StateLocation,
  task: (directory: string) => Promise<Result>,
): Promise<Result> {
  const directory = mkdtempSync(join(ensurePrivateDirectory(getTemporaryRoot(locations)), 'work-'));
  try {
    return await task(directory);
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}

/**
 * Creates the workspace directory of `checkout` and of the main checkout if they are missing, and restores the main
 * one from its backup. Returns whether the directory of `checkout` had to be created.
 */
export function ensureWorkspaceDirectory(locations: RepositoryLocations, checkout: string): boolean {
  const { root, commonDir } = locations;
  if (checkout !== root) ensureWorkspaceDirectory(locations, root);
  const directory = join(checkout, WORKSPACE_DIRECTORY_NAME);
  const redirectPath = join(directory, 'redirect');
  const redirectText = `${join(root, WORKSPACE_DIRECTORY_NAME)}\n`;
  if (readTextIfExists(redirectPath) === redirectText && existsSync(join(directory, 'restart'))) return false;
  addExcludePattern(commonDir, `/${WORKSPACE_DIRECTORY_NAME}/`);
  ensureRealDirectory(checkout, WORKSPACE_DIRECTORY_NAME, 'restart');
  if (checkout === root) restoreWorkspaceDirectory(locations, '');
  // The redirect file marks the directory as complete, so it is written last.
  replaceFile(redirectPath, redirectText, { mode: 0o644 });
  return true;
}

/** Writes and verifies `content` at `relativePath` in the backup and in the main workspace. Returns the latter path. */
export function writeWorkspaceFile(locations: WorkspaceLocations, relativePath: string, content: Buffer): string {
  const directory = ensureRealDirectory(locations.root, WORKSPACE_DIRECTORY_NAME, dirname(relativePath));
  const path = join(directory, basename(relativePath));
  const backupPath = getWorkspaceBackupPath(locations, relativePath);
  ensurePrivateDirectory(dirname(backupPath));
  writeVerifiedFile(backupPath, content);
  writeVerifiedFile(path, content);
  return path;
}

/**
 * Writes `content` durably unless `path` already has it. Throws `backup_failed` if the bytes read back differ from
 * `content`.
 */
export function writeVerifiedFile(path: string, content: Buffer): void {
  if (ignoreMissingFile(() => readFileSync(path))?.equals(content)) return;
  writeDurably(path, content);
  if (readFileSync(path).equals(content)) return;
  const message = `Verification of ${path} failed: its content differs from the ${content.length} bytes just written.`;
  throw new ThrumError('backup_failed', message, 'Check the disk, and retry.');
}

/** Backs up the changed files under `relativeDirectory` of the main workspace. Returns the paths that are too large. */
export function backUpWorkspaceDirectory(locations: WorkspaceLocations, relativeDirectory: string): string[] {
  const oversizedPaths: string[] = [];
  const workspaceDirectory = join(locations.root, WORKSPACE_DIRECTORY_NAME);
  for (const path of listRegularFiles(join(workspaceDirectory, relativeDirectory))) {
    const backupPath = getWorkspaceBackupPath(locations, relative(workspaceDirectory, path));
    const stats = statIfExists(path);
    const backupStats = statIfExists(backupPath);
    if (!stats || (backupStats?.size === stats.size && Math.abs(backupStats.mtimeMs - stats.mtimeMs) < 1)) continue;
    if (stats.size > MAX_SAVED_FILE_BYTES) oversizedPaths.push(path);
    else copyFileWithTimes(path, join(ensurePrivateDirectory(dirname(backupPath)), basename(backupPath)));
  }
  return oversizedPaths;
}

/** Restores each backed-up file under `relativeDirectory` that is missing from the main workspace. */
export function restoreWorkspaceDirectory(locations: WorkspaceLocations, relativeDirectory: string): void {
  for (const backupPath of listRegularFiles(getWorkspaceBackupPath(locations, relativeDirectory))) {
    const relativePath = relative(getWorkspaceBackupPath(locations), backupPath);
    const path = join(locations.root, WORKSPACE_DIRECTORY_NAME, relativePath);
    if (existsSync(path)) continue;
    ensureRealDirectory(locations.root, WORKSPACE_DIRECTORY_NAME, dirname(relativePath));
    copyFileWithTimes(backupPath, path, { overwrite: false });
  }
}

/**
 * Returns the regular files under `directory`, at any depth. Symlinks are skipped, because they can point outside it.
 */
export function listRegularFiles(directory: string): string[] {
  if (!ignoreMissingFile(() => lstatSync(directory))?.isDirectory()) return [];
  return readdirSync(directory, { withFileTypes: true }).flatMap((entry) => {
    if (entry.isDirectory()) return listRegularFiles(join(directory, entry.name));
    return entry.isFile() ? [join(directory, entry.name)] : [];
  });
}

/**
 * Returns the bytes and the modification time of the file at `path`, or `undefined` if it is missing. A symlink at
 * `path` or at its parent is rejected, because its target would reach a briefing without a permission check.
 */
export function readRegularFile(
  path: string,
): { bytes: Buffer; writtenAt: number } | 'too large' | 'not a file' | undefined {
  return ignoreMissingFile(() => {
    const stats = lstatSync(path);
    if (!stats.isFile() || !lstatSync(dirname(path)).isDirectory()) return 'not a file';
    if (stats.size > MAX_TEXT_BYTES) return 'too large';
    return { bytes: readFileSync(path), writtenAt: Math.round(stats.mtimeMs) };
  });
}

/** Creates `segments` under the existing directory `base`, and returns the path. Throws if a segment is a symlink. */
export function ensureRealDirectory(base: string, ...segments: string[]): string {
  let path = base;
  for (const segment of join(...segments).split(sep)) {
    path = join(path, segment);
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (!stats) mkdirSync(path);
    else if (!stats.isDirectory()) {
      const message = `Path ${path} is a ${stats.isSymbolicLink() ? 'symlink' : 'file'}; expected a directory.`;
      throw new ThrumError('not_a_folder', message, 'Move or delete that path, and retry.');
    }
  }
  return path;
}

function copyFileWithTimes(source: string, destination: string, { overwrite = true } = {}): void {
  const { atimeMs, mtimeMs } = lstatSync(source);
  const temporaryPath = `${destination}.thrum-tmp`;
  copyFileSync(source, temporaryPath);
  utimesSync(temporaryPath, atimeMs / 1000, mtimeMs / 1000);
  syncToDisk(temporaryPath);
  if (overwrite) return void renameSync(temporaryPath, destination);
  try {
    // Unlike a rename, a hard link does not replace a file that was created concurrently.
    linkSync(temporaryPath, destination);
  } catch (error) {
    if (getSystemErrorCode(error) !== 'EEXIST') renameSync(temporaryPath, destination);
  }
  rmSync(temporaryPath, { force: true });
}
