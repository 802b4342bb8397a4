// Artifacts are the files that an agent declares as results of its work. They are backed up even if git ignores them.
import { existsSync, lstatSync, readFileSync, realpathSync, rmSync, unlinkSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { MAX_SAVED_FILE_BYTES, MAX_SAVED_TOTAL_BYTES, type Unsaved } from '../git/status.ts';
import { listRuntimeTemporaryDirectories } from '../runtimes/index.ts';
import type { Transaction } from '../store/transaction.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile, ThrumError } from '../util/errors.ts';
import { isInside, replaceFile, statIfExists } from '../util/files.ts';
import type { SnapshotOwner, SnapshotsContext } from './context.ts';
import { findIntactCheckout } from './work.ts';
import {
  ensureRealDirectory,
  ensureWorkspaceDirectory,
  getWorkspaceBackupPath,
  listRegularFiles,
  WORKSPACE_DIRECTORY_NAME,
} from './workspace.ts';

/** A declared file or directory. */
export interface Artifact {
  /** Relative to `scratch` if that is set, and otherwise to the worktree. */
  path: string;
  /** The runtime's temporary directory that contains the artifact, or `null` for the worktree. */
  scratch: string | null;
  description: string | null;
  declared_at: string;
  /** The files of the last backup, relative to the same directory as `path`. */
  files: string[];
}

type ArtifactOwner = Pick<SnapshotOwner, 'id' | 'worktree'>;

/** The remaining capacity of one backup. */
interface BackupQuota {
  fileCount: number;
  byteCount: number;
}

export const MAX_ARTIFACT_FILE_COUNT = 1000;

export function listArtifacts({ artifactTable }: SnapshotsContext, ownerId: string): Artifact[] {
  return artifactTable.get(ownerId)?.products ?? [];
}

export function putArtifacts(
  { artifactTable }: SnapshotsContext,
  transaction: Transaction,
  ownerId: string,
  artifacts: Artifact[],
): void {
  artifactTable.put(transaction, ownerId, { products: artifacts });
}

/**
 * Returns the backup directory for an artifact, relative to the main workspace. It is inside the directory of
 * `agentId`, so the agent is allowed to read the backup.
 */
export function getArtifactBackupDirectory(agentId: string, { scratch }: Pick<Artifact, 'scratch'>): string {
  return join('agents', agentId, 'products', scratch === null ? 'worktree' : 'scratch');
}

/**
 * Resolves `requestedPath`. Throws unless it is a file or directory in the worktree or in a runtime's temporary
 * directory.
 */
export function locateArtifact(
  { worktree }: Pick<SnapshotOwner, 'worktree'>,
  requestedPath: string,
  env: Environment,
): Pick<Artifact, 'path' | 'scratch'> {
  const realPath = findRealPath(requestedPath);
  if (realPath === undefined) {
    throw new ThrumError('not_found', `Path ${requestedPath} does not exist.`, 'Check the path, and retry.');
  }
  const baseDirectory = isInside(realPath, worktree)
    ? worktree
    : listRuntimeTemporaryDirectories(worktree, env).find((directory) => isInside(realPath, directory));
  if (baseDirectory === undefined) {
    const subject = `Path ${requestedPath}${realPath === requestedPath ? '' : `, which resolves to ${realPath},`}`;
    const message = `${subject} is outside the worktree ${worktree} and the runtime's temporary directory.`;
    throw new ThrumError('outside_worktree', message, `Copy it into ${worktree}, and declare the copy.`);
  }
  const path = relative(baseDirectory, realPath);
  const stats = statIfExists(realPath);
  if (path === '' || /^\.thrum(\/|$)|(^|\/)\.git(\/|$)/i.test(path) || !(stats?.isFile() || stats?.isDirectory())) {
    const message = `Path ${requestedPath} cannot be declared as a work product: it must be a regular file or a directory below ${baseDirectory}, outside .git and .thrum.`;
    throw new ThrumError('bad_product', message, 'Specify a file or directory that you created.');
  }
  return { path, scratch: baseDirectory === worktree ? null : baseDirectory };
}

/** Returns `path` with every symlink resolved, or `undefined` if it does not exist. */
export function findRealPath(path: string): string | undefined {
  return ignoreMissingFile(() => realpathSync.native(path));
}

/** Returns the regular files at or under `path`, relative to `root`. Returns none if `path` now contains a symlink. */
export function listArtifactFiles(root: string, path: string): string[] {
  const fullPath = join(root, path);
  if (findRealPath(fullPath) !== fullPath) return [];
  const files = lstatSync(fullPath).isFile() ? [fullPath] : listRegularFiles(fullPath);
  return files.map((file) => relative(root, file)).filter((file) => !/(^|\/)\.git(\/|$)/.test(file));
}

/**
 * Copies the artifacts of `owner` into its agent directory. Returns the entries of `unsaved` that this backup does not
 * cover, followed by the artifact files that could not be copied.
 */
export function backUpArtifacts(
  context: SnapshotsContext,
  { id, worktree }: ArtifactOwner,
  unsaved: readonly Unsaved[] = [],
): Unsaved[] {
  const storedArtifacts = listArtifacts(context, id);
  // Without a worktree, the last backup is the only copy, so its file list must not be replaced.
  if (storedArtifacts.length === 0 || !findIntactCheckout(context, worktree)) return [...unsaved];
  ensureWorkspaceDirectory(context, context.root);
  const failures: Unsaved[] = [];
  const quota: BackupQuota = { fileCount: MAX_ARTIFACT_FILE_COUNT, byteCount: MAX_SAVED_TOTAL_BYTES };
  const artifacts = storedArtifacts.map((artifact) => {
    const root = artifact.scratch ?? worktree;
    const files = listArtifactFiles(root, artifact.path).filter((file) => {
      const reason = backUpFile(context, root, file, join(getArtifactBackupDirectory(id, artifact), file), quota);
      if (reason) failures.push({ path: artifact.scratch ? join(root, file) : file, reason });
      return reason === undefined;
    });
    return { ...artifact, files };
  });
  if (JSON.stringify(artifacts) !== JSON.stringify(storedArtifacts)) {
    context.store.transact((transaction) => putArtifacts(context, transaction, id, artifacts));
  }
  const savedPaths = new Set(artifacts.flatMap(({ scratch, path, files }) => (scratch ? [] : [`${path}/`, ...files])));
  const failedPaths = new Set(failures.map(({ path }) => path));
  const isCovered = ({ path, reason }: Unsaved): boolean =>
    failedPaths.has(path) || (savedPaths.has(path) && reason.startsWith('ignored'));
  return [...unsaved.filter((entry) => !isCovered(entry)), ...failures];
}

/** Copies the artifact files that the worktree of `owner` lacks from the backup, and returns their count. */
export function restoreArtifacts(context: SnapshotsContext, { id, worktree }: ArtifactOwner): number {
  let restoredCount = 0;
  for (const file of listArtifacts(context, id).flatMap(({ scratch, files }) => (scratch ? [] : files))) {
    // The source is in the state directory, because `.thrum` may have been deleted along with the worktree.
    const backupPath = getWorkspaceBackupPath(context, getArtifactBackupDirectory(id, { scratch: null }), file);
    if (!existsSync(backupPath) || ignoreMissingFile(() => lstatSync(join(worktree, file)))) continue;
    copyFileWithMode(backupPath, join(ensureRealDirectory(worktree, dirname(file)), basename(file)));
    restoredCount++;
  }
  return restoredCount;
}

/**
 * Copies `file` under `root` to `relativeBackupPath` in the main workspace, if it has changed. Returns the reason if
 * the file is omitted. It does not throw, because one unreadable file must not block an agent's sleep.
 */
function backUpFile(
  context: SnapshotsContext,
  root: string,
  file: string,
  relativeBackupPath: string,
  quota: BackupQuota,
): Unsaved['reason'] | undefined {
  const source = join(root, file);
  const destination = join(context.root, WORKSPACE_DIRECTORY_NAME, relativeBackupPath);
  try {
    const { size } = lstatSync(source);
    if (quota.fileCount === 0 || size > Math.min(MAX_SAVED_FILE_BYTES, quota.byteCount)) return 'too large';
    quota.fileCount--;
    quota.byteCount -= size;
    const changedAtMs = getLatestChangeMs(root, file);
    const backupStats = ignoreMissingFile(() => lstatSync(destination));
    if (backupStats?.isFile() && backupStats.size === size && backupStats.mtimeMs > changedAtMs) return undefined;
    for (const path of [destination, getWorkspaceBackupPath(context, relativeBackupPath)]) deleteConflictingPaths(path);
    ensureRealDirectory(context.root, WORKSPACE_DIRECTORY_NAME, dirname(relativeBackupPath));
    copyFileWithMode(source, destination);
    return undefined;
  } catch (error) {
    context.log.error({ err: error }, `could not back up the artifact file ${source}`);
    return 'ignored file';
  }
}

/**
 * Returns the latest ctime of `file` and its parents below `root`. Renaming a parent changes only that parent's ctime.
 */
function getLatestChangeMs(root: string, file: string): number {
  return file === '.' ? 0 : Math.max(lstatSync(join(root, file)).ctimeMs, getLatestChangeMs(root, dirname(file)));
}

/**
 * Deletes the entries of an earlier backup that block `filePath`: a directory at that path, or a file at a parent path.
 */
function deleteConflictingPaths(filePath: string): void {
  const isDirectory = (path: string): boolean => ignoreMissingFile(() => lstatSync(path))?.isDirectory() === true;
  if (isDirectory(filePath)) rmSync(filePath, { recursive: true });
  for (let parent = dirname(filePath); !isDirectory(parent); parent = dirname(parent)) {
    ignoreMissingFile(() => unlinkSync(parent));
  }
}

function copyFileWithMode(source: string, destination: string): void {
  replaceFile(destination, readFileSync(source), { mode: lstatSync(source).mode });
}
