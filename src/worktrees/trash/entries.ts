// The records and directories of trash entries. An entry is "linked" if it holds the current worktree of its agent.
import { existsSync, mkdirSync, renameSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { SubmoduleLink } from '../../git/git-directory.ts';
import type { Checkout } from '../../git/locate.ts';
import { tryGit } from '../../git/run.ts';
import type { HeadState, WorkRecord } from '../../snapshots/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import { deleteDirectory } from '../../util/disk.ts';
import { getSystemErrorCode, ignoreMissingFile, ThrumError } from '../../util/errors.ts';
import { ensurePrivateDirectory } from '../../util/files.ts';
import { generateId } from '../../util/ids.ts';
import { DAY, formatTimestamp, getTimestamp } from '../../util/time.ts';
import type { WorktreesContext } from '../context.ts';

export interface TrashEntry extends HeadState {
  id: string;
  /** `worktree` includes the git directory. `files` are individual files that thrum would have overwritten. */
  kind: 'worktree' | 'files';
  agentId: string | null;
  /** The original path of the worktree, or the directory that contained the files. */
  path: string;
  /**
   * The directory that holds the files if `path` and the state directory are on different file systems, where a rename
   * fails.
   */
  externalDirectory: string | null;
  submodules: SubmoduleLink[];
  /** HEAD, the commits of an operation in progress, and the commits that only per-worktree refs may reach. */
  commits: string[];
  /** A commit whose changes have landed. It and its ancestors do not prevent the entry from expiring. */
  landedCommit?: string | undefined;
  /** The entry has files that the save of its agent lacks. */
  hasUnsavedFiles?: boolean;
  trashedAt: string;
  /** `null` while the entry holds the only copy of a commit, or of a sleeping agent's work. */
  expiresAt: string | null;
  /** The disk usage. `null` until maintenance has deleted the reproducible directories. */
  bytes: number | null;
}

export const RETENTION_DAYS = 14;
const DELETING_SUFFIX = '.deleting';

/** Returns the record of a new entry. Creates only the trash directory and the parent directory of `path`. */
export function buildEntry(
  { stateDirectory, clock }: WorktreesContext,
  kind: TrashEntry['kind'],
  agentId: string | null,
  path: string,
): TrashEntry {
  const id = `t-${generateId(8)}`;
  const trashedAt = getTimestamp(clock);
  mkdirSync(dirname(path), { recursive: true });
  const isSameFileSystem = canRenameBetween(dirname(path), ensurePrivateDirectory(stateDirectory, 'trash'));
  return {
    id,
    kind,
    agentId,
    path,
    externalDirectory: isSameFileSystem ? null : join(dirname(path), `.thrum-trash-${id}`),
    head: null,
    branch: null,
    submodules: [],
    commits: [],
    trashedAt,
    expiresAt: getExpiryTime(trashedAt),
    bytes: null,
  };
}

export function getExpiryTime(trashedAt: string): string {
  return formatTimestamp(Date.parse(trashedAt) + RETENTION_DAYS * DAY);
}

/** Returns the directory of `entry` in the state directory, followed by its external directory if it has one. */
export function listEntryDirectories({ stateDirectory }: WorktreesContext, entry: TrashEntry): [string, ...string[]] {
  return [join(stateDirectory, 'trash', entry.id), ...(entry.externalDirectory ? [entry.externalDirectory] : [])];
}

/**
 * Returns the paths of the files and the git directory of `entry`. git can run in `root` once the entry is assembled.
 */
export function getEntryCheckout(context: WorktreesContext, entry: TrashEntry): Checkout {
  const [directory, filesParent = directory] = listEntryDirectories(context, entry);
  return { root: join(filesParent, 'files'), gitDir: join(directory, 'git'), commonDir: context.commonDir };
}

export function createEntryDirectories(context: WorktreesContext, entry: TrashEntry): void {
  for (const directory of listEntryDirectories(context, entry)) ensurePrivateDirectory(directory);
}

/** Returns a sentence with the retention time and the restore command of the entry `id`. */
export function formatTrashNotice({ id }: Pick<TrashEntry, 'id'>): string {
  return `It stays in the trash for ${RETENTION_DAYS} days: \`thrum trash restore ${id}\`.`;
}

/** Returns the ref that keeps the commits of the entry `id` reachable. */
export function getPinRef({ id }: TrashEntry): string {
  return `refs/thrum/trash/${id}`;
}

export function putTrashEntry({ trashTable }: WorktreesContext, transaction: Transaction, entry: TrashEntry): void {
  trashTable.put(transaction, entry.id, entry);
}

/**
 * Stores `entry`. With `isLinked`, the same transaction links `entry` to its agent, whose next rebuild then restores
 * it.
 */
export function commitEntry(context: WorktreesContext, entry: TrashEntry, { isLinked = false } = {}): void {
  context.store.transact((transaction) => {
    putTrashEntry(context, transaction, entry);
    if (isLinked && entry.agentId) updateWorkRecord(context, transaction, entry.agentId, { trashId: entry.id });
  });
}

export function updateWorkRecord(
  { snapshots }: WorktreesContext,
  transaction: Transaction,
  agentId: string,
  patch: Partial<WorkRecord>,
): void {
  snapshots.putWorkRecord(transaction, agentId, { ...snapshots.getWorkRecord(agentId), ...patch });
}

/**
 * Deletes the records of entries with an external directory. In a copied repository, those directories belong to the
 * original repository.
 */
export function deleteExternalEntryRecords({ trashTable }: WorktreesContext, transaction: Transaction): void {
  for (const { id, externalDirectory } of trashTable.list()) {
    if (externalDirectory !== null) trashTable.delete(transaction, id);
  }
}

export function requireEntry(context: WorktreesContext, id: string): TrashEntry {
  const entry = context.trashTable.get(id);
  if (entry && !isEntryDeleted(context, entry)) return entry;
  throw new ThrumError('not_found', `The trash has no entry with the id "${id}".`, 'See `thrum trash list`.');
}

/** Returns the entry that is linked to `agentId`. */
export function findAgentEntry({ trashTable, snapshots }: WorktreesContext, agentId: string): TrashEntry | undefined {
  return trashTable.get(snapshots.getWorkRecord(agentId).trashId ?? '');
}

/** Returns the entry of the worktree that was last moved from `path` to the trash. */
export function findNewestEntry({ trashTable }: WorktreesContext, path: string): TrashEntry | undefined {
  return trashTable.list().findLast((entry) => entry.kind === 'worktree' && entry.path === path);
}

/** Returns the `agentId` of an entry if the entry is linked to that agent. */
export function findLinkedAgentId({ snapshots }: WorktreesContext, { id, agentId }: TrashEntry): string | undefined {
  return agentId !== null && snapshots.getWorkRecord(agentId).trashId === id ? agentId : undefined;
}

/**
 * Deletes `entry` permanently, and applies `workPatch` to the work record of its linked agent. The files are deleted
 * before the store transaction, so that the deletion succeeds on a full disk. The directories are renamed first, so
 * that a partly deleted entry cannot be restored.
 */
export async function deleteEntry(
  context: WorktreesContext,
  entry: TrashEntry,
  workPatch: Partial<WorkRecord> = {},
): Promise<void> {
  const directories = listEntryDirectories(context, entry);
  for (const directory of directories) ignoreMissingFile(() => renameSync(directory, directory + DELETING_SUFFIX));
  for (const directory of directories) await deleteDirectory(directory + DELETING_SUFFIX);
  if (entry.commits.length > 0) await tryGit(context.root, ['update-ref', '-d', getPinRef(entry)]);
  const agentId = findLinkedAgentId(context, entry);
  context.store.transact((transaction) => {
    context.trashTable.delete(transaction, entry.id);
    if (agentId) updateWorkRecord(context, transaction, agentId, { trashId: undefined, ...workPatch });
  });
}

/** Returns whether the directory of `entry` is missing, as happens after an interrupted deletion or creation. */
export function isEntryDeleted(context: WorktreesContext, entry: TrashEntry): boolean {
  return !existsSync(listEntryDirectories(context, entry)[0]);
}

function canRenameBetween(sourceDirectory: string, destinationDirectory: string): boolean {
  try {
    // Two mounts of one device have the same `dev`. On Linux, a rename between them fails with EXDEV even if the source
    // file does not exist.
    renameSync(join(sourceDirectory, `.${generateId()}`), join(destinationDirectory, `.${generateId()}`));
  } catch (error) {
    if (getSystemErrorCode(error) === 'EXDEV') return false;
  }
  return statSync(sourceDirectory).dev === statSync(destinationDirectory).dev;
}
