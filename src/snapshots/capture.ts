// Copies each version of an agent's snapshot file into the state directory, and records which one is the latest. Also
// fingerprints the files that the snapshot cites, so that the next briefing can list those that changed.
import { existsSync, lstatSync, readdirSync, readFileSync, utimesSync } from 'node:fs';
import { join, relative, resolve } from 'node:path';
import { z } from 'zod';
import { defineEvent } from '../framework/module.ts';
import { resolveCommit } from '../git/repository.ts';
import type { Transaction } from '../store/transaction.ts';
import { ignoreMissingFile, serializeError } from '../util/errors.ts';
import { ensurePrivateDirectory, getFileFingerprint, isInside, replaceFile } from '../util/files.ts';
import { hashContent } from '../util/ids.ts';
import { formatFileTimestamp, formatTimestamp } from '../util/time.ts';
import type { SnapshotOwner, SnapshotsContext } from './context.ts';
import { extractHeadline } from './sections.ts';
import {
  ensureWorkspaceDirectory,
  getBackupFilePath,
  getRestartFilePath,
  getVersionsDirectory,
  readRegularFile,
  writeVerifiedFile,
  writeWorkspaceFile,
} from './workspace.ts';

/** The record of an agent's latest snapshot. */
export interface Snapshot {
  /** The file name in the agent's versions directory. */
  file: string;
  hash: string;
  /** The modification time of the restart file, in milliseconds. */
  writtenAt: number;
  commit: string | null;
  /** By path, the fingerprint of each cited file at the time of the capture. */
  cited: Record<string, string>;
  /** The file was moved from the restart directory to the agent's `sessions` directory. */
  archived: boolean;
  /** A sleep or restart rejected the snapshot, and the agent kept running. */
  refused?: boolean;
  /** The `startedAt` of the last run whose briefing included the snapshot. */
  offeredIn: string | null;
  /** The `startedAt` of the last run that finished a turn with the snapshot in its briefing. */
  usedIn: string | null;
}

/**
 * The start time (`at`) of a run after a clock correction. It is stored separately, because the original `startedAt`
 * (`run`) identifies the run and must not change.
 */
export interface RunStart {
  run: string;
  at: number;
}

interface StoredVersion {
  file: string;
  hash: string;
  /** No earlier version has the same bytes. */
  isNew: boolean;
}

interface CapturedVersion extends StoredVersion {
  text: string;
  writtenAt: number;
  /** The source is the agent's backup file, and not its restart file. */
  isBackup: boolean;
}

export const snapshotSavedEvent = defineEvent('snapshot.saved', 'A snapshot was copied to the state directory', {
  agent_id: z.string(),
  bytes: z.int(),
  commit: z.string().nullable(),
  headline: z.string(),
});

export const MAX_CITED_FILE_COUNT = 500;
const MAX_CANDIDATE_COUNT = 5000;
const MAX_HASHED_BYTES = 2 ** 20;

/**
 * Copies the restart file and the backup file of `owner` to the state directory if they changed, and updates the
 * record. The copy is synchronous, so the bytes are durable before the returned promise is awaited.
 */
export async function captureSnapshot(context: SnapshotsContext, owner: SnapshotOwner): Promise<void> {
  const backupPath = getBackupFilePath(context, owner.id);
  const paths = [getRestartFilePath(owner), backupPath];
  const versions = paths.flatMap((path) => storeChangedFile(context, owner.id, path, path === backupPath) ?? []);
  try {
    await context.captureLocks.run(owner.id, async () => {
      for (const version of versions) await recordVersion(context, owner, version);
    });
  } catch (error) {
    for (const path of paths) context.capturedFingerprints.delete(path);
    throw error;
  }
}

/** Makes `text` the latest snapshot of `owner`. Without a worktree, it is written only to the state directory. */
export async function writeSnapshot(context: SnapshotsContext, owner: SnapshotOwner, text: string): Promise<void> {
  await captureSnapshot(context, owner);
  if (existsSync(owner.worktree)) {
    ensureWorkspaceDirectory(context, owner.worktree);
    replaceFile(getRestartFilePath(owner), text);
    return captureSnapshot(context, owner);
  }
  const storedVersion = storeVersion(context, owner.id, Buffer.from(text));
  const version = { ...storedVersion, text, writtenAt: context.clock.now(), isBackup: false };
  await context.captureLocks.run(owner.id, () => recordVersion(context, owner, version));
}

export function hasChangedSinceCapture({ capturedFingerprints }: SnapshotsContext, path: string): boolean {
  return getFileFingerprint(path) !== (capturedFingerprints.get(path) ?? '');
}

export function putSnapshot(
  { snapshotTable }: SnapshotsContext,
  transaction: Transaction,
  ownerId: string,
  snapshot: Snapshot,
): void {
  snapshotTable.put(transaction, ownerId, snapshot);
}

/** Merges `patch` into the snapshot record of `ownerId`, if there is one. */
export function updateSnapshot(context: SnapshotsContext, ownerId: string, patch: Partial<Snapshot>): void {
  const { store, snapshotTable } = context;
  const snapshot = snapshotTable.get(ownerId);
  if (snapshot) store.transact((transaction) => snapshotTable.put(transaction, ownerId, { ...snapshot, ...patch }));
}

export function setSnapshotRefused(context: SnapshotsContext, ownerId: string, isRefused: boolean): void {
  const wasRefused = context.snapshotTable.get(ownerId)?.refused ?? false;
  if (isRefused !== wasRefused) updateSnapshot(context, ownerId, { refused: isRefused });
}

/** Writes `bytes` to the versions directory of `ownerId`. An existing version with the same bytes is reused. */
export function storeVersion(context: SnapshotsContext, ownerId: string, bytes: Buffer): StoredVersion {
  const directory = ensurePrivateDirectory(getVersionsDirectory(context, ownerId));
  const hash = hashContent(bytes);
  const existingFile = readdirSync(directory).find((name) => name.endsWith(`-${hash}.md`));
  const file = existingFile ?? `${formatFileTimestamp(context.clock.now())}-${hash}.md`;
  writeVerifiedFile(join(directory, file), bytes);
  return { file, hash, isNew: existingFile === undefined };
}

export function readVersion(context: SnapshotsContext, ownerId: string, { file }: Snapshot): Buffer | undefined {
  return ignoreMissingFile(() => readFileSync(join(getVersionsDirectory(context, ownerId), file)));
}

/** Copies `snapshot` to the `sessions` directory of `ownerId`, unless it is already archived. */
export function archiveVersion(context: SnapshotsContext, ownerId: string, snapshot: Snapshot): void {
  const bytes = !snapshot.archived && readVersion(context, ownerId, snapshot);
  if (!bytes) return;
  const fileName = `${formatFileTimestamp(snapshot.writtenAt)}.md`;
  writeWorkspaceFile(context, join('agents', ownerId, 'sessions', fileName), bytes);
}

/** Writes the latest snapshot to the restart file of `owner`, unless it is archived or that file exists. */
export function restoreRestartFile(context: SnapshotsContext, owner: Pick<SnapshotOwner, 'id' | 'worktree'>): void {
  const snapshot = context.snapshotTable.get(owner.id);
  const bytes = snapshot && !snapshot.archived && readVersion(context, owner.id, snapshot);
  const path = getRestartFilePath(owner);
  if (!snapshot || !bytes || existsSync(path)) return;
  replaceFile(path, bytes);
  utimesSync(path, new Date(context.clock.now()), new Date(snapshot.writtenAt));
}

/** Returns the start time of the latest run of `owner` on the current clock, or `NaN` if it has never run. */
export function getRunStartMs({ runStartTable }: SnapshotsContext, { id, startedAt }: SnapshotOwner): number {
  const correctedStart = runStartTable.get(id);
  return correctedStart?.run === startedAt ? correctedStart.at : Date.parse(startedAt ?? '');
}

/** Returns, by relative path, a fingerprint of each file in `worktree` that `text` mentions. */
export function fingerprintCitedFiles(worktree: string, text: string): Record<string, string> {
  const fingerprints = new Map<string, string>();
  for (const candidate of listPathCandidates(text)) {
    const path = resolve(worktree, candidate);
    const relativePath = relative(worktree, path);
    if (!isInside(path, worktree) || /^\.(thrum|git)(\/|$)/.test(relativePath)) continue;
    const fingerprint = computeFingerprint(path);
    if (fingerprint !== undefined && fingerprints.set(relativePath, fingerprint).size >= MAX_CITED_FILE_COUNT) break;
  }
  return Object.fromEntries(fingerprints);
}

/** Returns the paths in `fingerprints` whose file has changed. A deleted file gets the suffix ` (gone)`. */
export function listChangedCitedFiles(worktree: string, fingerprints: Record<string, string>): string[] {
  return Object.entries(fingerprints).flatMap(([path, storedFingerprint]) => {
    const fingerprint = computeFingerprint(resolve(worktree, path));
    if (fingerprint === storedFingerprint) return [];
    return fingerprint === undefined ? `${path} (gone)` : path;
  });
}

function storeChangedFile(
  context: SnapshotsContext,
  ownerId: string,
  path: string,
  isBackup: boolean,
): CapturedVersion | undefined {
  if (!hasChangedSinceCapture(context, path)) return undefined;
  const fingerprint = getFileFingerprint(path);
  const file = readRegularFile(path);
  let version: CapturedVersion | undefined;
  // An empty file is skipped, because its writer has truncated it and has not written the content yet.
  if (typeof file === 'object' && file.bytes.length > 0) {
    const text = new TextDecoder().decode(file.bytes);
    version = { ...storeVersion(context, ownerId, file.bytes), text, writtenAt: file.writtenAt, isBackup };
  }
  context.capturedFingerprints.set(path, fingerprint);
  return version;
}

/**
 * Makes `version` the latest snapshot. A restart file qualifies if it has new bytes or a later time. A backup file
 * needs both, because thrum itself copies older versions to the backup file.
 */
async function recordVersion(context: SnapshotsContext, owner: SnapshotOwner, version: CapturedVersion): Promise<void> {
  const { id, worktree } = owner;
  const { file, hash, writtenAt, text, isNew, isBackup } = version;
  const previous = context.snapshotTable.get(id);
  const isLater = !previous || writtenAt > previous.writtenAt;
  if (!(isBackup ? isNew && isLater : isNew || isLater)) {
    const wasBackdated = !isBackup && previous?.hash === hash && writtenAt !== previous.writtenAt;
    if (wasBackdated) updateSnapshot(context, id, { writtenAt });
    return;
  }
  // git runs while the cited files are hashed.
  const pendingCommit = resolveCommit(worktree, 'HEAD');
  const cited = fingerprintCitedFiles(worktree, text);
  const commit = await pendingCommit;
  if (!context.owners.current.findOwner(id)) return;
  if (previous && previous.writtenAt < getRunStartMs(context, owner)) archiveReplacedSnapshot(context, id, previous);
  replaceFile(
    join(getVersionsDirectory(context, id), file.replace(/md$/, 'json')),
    JSON.stringify({ commit, written_at: formatTimestamp(writtenAt) }),
  );
  const snapshot: Snapshot = { file, hash, writtenAt, commit, cited, archived: false, offeredIn: null, usedIn: null };
  context.store.transact((transaction) => {
    context.snapshotTable.put(transaction, id, snapshot);
    const headline = extractHeadline(text);
    transaction.emit(snapshotSavedEvent, { agent_id: id, bytes: Buffer.byteLength(text), commit, headline });
  });
}

/**
 * Archives the snapshot of an earlier run. A snapshot is normally archived when a briefing delivers it, but a crash or
 * a full disk can prevent that.
 */
function archiveReplacedSnapshot(context: SnapshotsContext, ownerId: string, snapshot: Snapshot): void {
  try {
    archiveVersion(context, ownerId, snapshot);
  } catch (error) {
    // A full disk is temporary, so the capture fails and is retried. Any other error must not block the agent's sleep.
    if (serializeError(error).code === 'disk_full') throw error;
    context.log.error({ err: error, agent: ownerId }, `could not archive the snapshot ${snapshot.file}`);
  }
}

/** Returns the code spans of `text` without a line number suffix, and the words that have the form of a path. */
function listPathCandidates(text: string): string[] {
  const codeSpans = Array.from(text.matchAll(/`([^`\n]{1,300})`/g), ([, code = '']) =>
    code.replace(/[:#]L?\d[\d:L-]*$/, ''),
  );
  const words = (text.match(/[\p{L}\p{N}_@+./-]+/gu) ?? [])
    .filter((word) => word.length <= 300)
    .map((word) => word.replace(/\.+$/, ''))
    .filter((word) => /[./]|file$/.test(word));
  return [...new Set([...codeSpans, ...words])].slice(0, MAX_CANDIDATE_COUNT);
}

function computeFingerprint(path: string): string | undefined {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return undefined;
    return stats.size > MAX_HASHED_BYTES ? `${stats.size}:${stats.mtimeMs}` : hashContent(readFileSync(path));
  } catch {
    // A candidate is arbitrary text, so it can be an invalid path.
    return undefined;
  }
}
