// The stash, which keeps the losing version of each conflict under `stash/` in the state directory.
import { cpSync, linkSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { ThrumError } from '../util/errors.ts';
import { ensurePrivateDirectory, syncToDisk, writeDurably } from '../util/files.ts';
import { formatSingleLine } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import {
  computeSha256,
  type DisplacedFile,
  getItemKey,
  type ItemRef,
  type MirrorContext,
  mirrorStashedEvent,
  type StashEntry,
} from './context.ts';
import { deleteDisplacedFiles, findDisplacedPath, formatStashId } from './displaced.ts';

/** Stashes the `content` that `machine` wrote, and returns its id. Repeating the call leaves one entry. */
export function stashContent(
  context: MirrorContext,
  { kind, name }: ItemRef,
  machine: string,
  content: Buffer,
): string {
  const discriminator = computeSha256(getItemKey({ kind, name }) + computeSha256(content)).slice(0, 8);
  const id = formatStashId(`from-${machine}`, discriminator, name);
  writeDurably(join(ensurePrivateDirectory(context.stateDirectory, 'stash'), id), content);
  recordStashEntry(context, { id, kind, name, side: machine });
  return id;
}

/** Stashes the displaced file at `path` as a version of `machine`. Later writes to it update the same entry. */
export function stashDisplacedFile(context: MirrorContext, machine: string, record: DisplacedFile, path: string): void {
  const { kind, name } = record;
  const id = formatStashId(`from-${machine}`, computeSha256(record.id).slice(0, 8), name);
  const directory = ensurePrivateDirectory(context.stateDirectory, 'stash');
  rmSync(join(directory, id), { recursive: true, force: true });
  try {
    linkSync(path, join(directory, id));
  } catch {
    // `path` is on another file system, or is a directory that replaced the file just before the exchange.
    cpSync(path, join(directory, id), { recursive: true, verbatimSymlinks: true });
  }
  syncToDisk(directory);
  if (!context.stashTable.has(id)) recordStashEntry(context, { id, kind, name, side: machine });
}

/** Returns the versions that the mirror replaced or deleted without a conflict, and still retains. */
export function listReplacedVersions(context: MirrorContext): StashEntry[] {
  return context.displacedTable.listIds().flatMap((id) => findReplacedVersion(context, id) ?? []);
}

export function requireStashEntry(context: MirrorContext, id: string): StashEntry {
  const entry = context.stashTable.get(id) ?? findReplacedVersion(context, id);
  if (entry) return entry;
  throw new ThrumError(
    'unknown_stash',
    `There is no stash entry with the id "${formatSingleLine(id)}".`,
    'See `thrum stash list`.',
  );
}

export function deleteStashEntry(context: MirrorContext, id: string): StashEntry {
  const entry = requireStashEntry(context, id);
  if (context.displacedTable.has(id)) deleteDisplacedFiles(context, [id]);
  else {
    context.store.transact((transaction) => context.stashTable.delete(transaction, id));
    rmSync(getStashPath(context, id), { recursive: true, force: true });
  }
  return entry;
}

/** Deletes every stashed and displaced version of the note `name`, for `thrum memory erase`. */
export function deleteNoteCopies(context: MirrorContext, name: string): void {
  const selectIds = (records: readonly (ItemRef & { id: string })[]): string[] =>
    records.flatMap((record) => (record.kind === 'note' && record.name === name ? record.id : []));
  for (const id of selectIds(context.stashTable.list())) deleteStashEntry(context, id);
  deleteDisplacedFiles(context, selectIds(context.displacedTable.list()));
}

export function getStashPath(context: MirrorContext, id: string): string {
  return findDisplacedPath(context, id) ?? join(context.stateDirectory, 'stash', id);
}

function recordStashEntry({ store, stashTable, clock }: MirrorContext, entry: Omit<StashEntry, 'at'>): void {
  const { id, kind, side } = entry;
  store.transact((transaction) => {
    stashTable.put(transaction, id, { ...entry, at: getTimestamp(clock) });
    transaction.emit(mirrorStashedEvent, { id, kind, side });
  });
}

function findReplacedVersion(context: MirrorContext, id: string): StashEntry | undefined {
  const record = context.displacedTable.get(id);
  if (!record || !findDisplacedPath(context, id)) return undefined;
  return { id, kind: record.kind, name: record.name, side: context.cluster.getMembership()?.name ?? '', at: record.at };
}
