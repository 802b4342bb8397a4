// Decides whether a missing item was deleted or lost, and holds bulk deletions until the operator confirms them.
import { existsSync } from 'node:fs';
import { getErrorMessage } from '../util/errors.ts';
import { MINUTE, SECOND } from '../util/time.ts';
import { type DeletionSide, getItemKey, type ItemKind, type ItemRecord, mirrorHeldEvent } from './context.ts';
import type { Replica } from './replica.ts';
import { findFilesOpenForWriting } from './retention.ts';
import { ABSENT_VERSION } from './sync-rule.ts';

const MAX_UNCONFIRMED_COUNT = 10;
const DELETION_WINDOW_MS = MINUTE;
/** `rm -r` and `git clean` remove files one by one, so removals are evaluated only after this long without a change. */
const QUIET_PERIOD_MS = SECOND;

/**
 * Rebuilds each wiped directory, and records the items missing from intact directories as deleted. Runs after a scan.
 */
export async function reconcileMissingItems(replica: Replica): Promise<void> {
  const { adapters, missingKeys, wipedKinds } = replica;
  const isQuiet = (kind: ItemKind): boolean =>
    performance.now() - (replica.lastChangedAt.get(kind) ?? 0) >= QUIET_PERIOD_MS;
  const candidates = replica.listMissingItems();
  for (const kind of new Set(candidates.map(({ kind }) => kind)))
    if (adapters[kind].isIntact?.() === false) wipedKinds.add(kind);
  for (const kind of wipedKinds) if (isQuiet(kind)) rebuildDirectory(replica, kind);
  const missingItems = candidates.filter((item) => missingKeys.has(getItemKey(item)) && !wipedKinds.has(item.kind));
  if (missingItems.length === 0 || !missingItems.every(({ kind }) => isQuiet(kind))) return;

  const deletedItems = missingItems.filter(({ kind }) => !adapters[kind].isPermanent);
  const remainingItems = replica
    .listItems()
    .filter((item) => item.held !== 'here' && !missingKeys.has(getItemKey(item)));
  recordDeletions(
    replica,
    holdBulkDeletions(replica, 'here', deletedItems, new Set(remainingItems.map(getContentKey))),
  );
  for (const item of deletedItems) missingKeys.delete(getItemKey(item));
  for (const item of missingItems.filter(({ kind }) => adapters[kind].isPermanent)) {
    // A shell redirection (`command > file`) leaves the file empty until the command writes, so a file that is open for
    // writing is not restored.
    const path = adapters[item.kind].getPath?.(item.name) ?? '';
    if (!existsSync(path) || (await findFilesOpenForWriting([path])).size === 0) restoreItems(replica, [item]);
  }
}

/** Recreates the directory of `kind` from the backups. A failure is reported as a rejection of the name `.`. */
export function rebuildDirectory(replica: Replica, kind: ItemKind): void {
  const key = getItemKey({ kind, name: '.' });
  const existingItems = replica.listItems().filter((item) => item.kind === kind && item.version.hash !== null);
  try {
    replica.adapters[kind].rebuildDirectory?.(() => restoreItems(replica, existingItems));
  } catch (error) {
    replica.outboundRejections.set(key, { kind, name: '.', why: getErrorMessage(error) });
    return;
  }
  replica.outboundRejections.delete(key);
  replica.wipedKinds.delete(kind);
  replica.markChanged(kind);
}

/**
 * Returns those of `deletedItems` that may be applied now, and marks the others as pending confirmation. An item whose
 * content key is in `remainingContent` was renamed, and does not count toward the limit.
 */
export function holdBulkDeletions(
  replica: Replica,
  side: DeletionSide,
  deletedItems: ItemRecord[],
  remainingContent: Set<string>,
): ItemRecord[] {
  const lostItems = deletedItems.filter((item) => !remainingContent.has(getContentKey(item)));
  if (lostItems.length === 0) return deletedItems;
  const nowMs = performance.now();
  const recentTimes = [
    ...replica.deletionTimes[side].filter((timeMs) => nowMs - timeMs < DELETION_WINDOW_MS),
    ...lostItems.map(() => nowMs),
  ];
  if (recentTimes.length <= MAX_UNCONFIRMED_COUNT && !replica.listItems().some(({ held }) => held === side)) {
    replica.deletionTimes[side] = recentTimes;
    return deletedItems;
  }
  replica.saveItems(lostItems.map((item) => ({ ...item, held: side })));
  replica.context.store.transact((transaction) =>
    transaction.emit(mirrorHeldEvent, { count: lostItems.length, deleted: side }),
  );
  return deletedItems.filter((item) => remainingContent.has(getContentKey(item)));
}

export function getContentKey({ kind, version }: Pick<ItemRecord, 'kind' | 'version'>): string {
  return `${kind}:${version.hash}`;
}

export function listPendingDeletions(replica: Replica): ItemRecord[] {
  return replica.listItems().filter(({ held }) => held === 'here' || held === 'elsewhere');
}

/** Applies every pending deletion if `isConfirmed`, and otherwise restores the items. Returns those items. */
export function resolvePendingDeletions(replica: Replica, isConfirmed: boolean): ItemRecord[] {
  const items = listPendingDeletions(replica);
  const { here: localItems = [], elsewhere: remoteItems = [] } = Object.groupBy(items, ({ held }) => held ?? 'here');
  if (isConfirmed) {
    recordDeletions(replica, localItems, true);
    replica.saveItems(remoteItems.map((item) => ({ ...item, held: 'agreed' })));
  } else {
    restoreItems(replica, localItems);
    // An edit wins over a deletion, so a new version with the same content restores the item on every machine.
    const reissueItem = (item: ItemRecord): ItemRecord => {
      const version = replica.createVersion([item.version], { hash: item.version.hash, rank: item.version.rank });
      return { ...item, version, sent: false, held: undefined };
    };
    replica.saveItems(remoteItems.map(reissueItem));
  }
  Object.assign(replica.deletionTimes, { here: [], elsewhere: [] });
  for (const item of items) replica.pendingKeys.add(getItemKey(item));
  return items;
}

function recordDeletions(replica: Replica, items: readonly ItemRecord[], confirmed?: true): void {
  const records = items.map(({ kind, name, version }): ItemRecord => {
    replica.adapters[kind].writeBackup?.(name, null);
    replica.pendingKeys.add(getItemKey({ kind, name }));
    return {
      kind,
      name,
      version: replica.createVersion([version], { hash: null, rank: 0, confirmed }),
      stamp: '',
      sent: false,
    };
  });
  replica.saveItems(records);
}

/** Restores `items` from their backups. The record of an item with no backup is reset, so that it is pulled again. */
function restoreItems(replica: Replica, items: readonly ItemRecord[]): void {
  const records = items.map((item): ItemRecord => {
    const { kind, name } = item;
    const adapter = replica.adapters[kind];
    replica.missingKeys.delete(getItemKey(item));
    replica.pendingKeys.add(getItemKey(item));
    try {
      if (adapter.readContent(name) === null) adapter.restoreBackup?.(name);
      if (adapter.readContent(name) !== null) return { ...item, held: item.held === 'here' ? undefined : item.held };
    } catch {
      // The same error is reported as a rejection when the item is pulled.
    }
    return { kind, name, version: ABSENT_VERSION, stamp: '', sent: true };
  });
  replica.saveItems(records);
}
