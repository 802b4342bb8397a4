// Converts local changes to new versions. It needs no connection to NATS.
import type { NoteLibrary } from '../memory/index.ts';
import { createTimeSlicer } from '../util/async.ts';
import { getErrorMessage } from '../util/errors.ts';
import { memoizeValue } from '../util/memoize.ts';
import type { ReplicaAdapter } from './adapters/adapter.ts';
import { MAX_PATH_BYTES, MAX_SEGMENT_BYTES } from './adapters/watched-tree.ts';
import { computeSha256, getItemKey, ITEM_KINDS, type ItemKind, type ItemRecord, type ItemRef } from './context.ts';
import type { Replica } from './replica.ts';
import { DENIED_TERM_REASON, hasNewDeniedTerm, parseShareableContent, violatesDenyList } from './validation.ts';

type OpenNotes = () => Promise<NoteLibrary>;

/** Scans the items in `replica.pendingScans`. The caller holds the replica's lock. */
export async function scanReplica(replica: Replica): Promise<void> {
  const openNotes = memoizeValue(replica.context.memory.openNotes);
  // A changed note may have removed a deny rule.
  if (replica.pendingScans.has('note'))
    for (const { kind, name, why: reason } of replica.outboundRejections.values())
      if (reason === DENIED_TERM_REASON) replica.markChanged(kind, name);
  const timeSlicer = createTimeSlicer();
  const changedItems: ItemRecord[] = [];
  const saveChangedItems = (): void => {
    replica.saveItems(changedItems);
    for (const item of changedItems.splice(0)) replica.pendingKeys.add(getItemKey(item));
  };
  for (const kind of ITEM_KINDS) {
    for (const [name, mustRead] of takeScanCandidates(replica, kind)) {
      const item = await scanItem(replica, { kind, name }, mustRead, openNotes);
      if (item) changedItems.push(item);
      if (!timeSlicer.isDue()) continue;
      saveChangedItems();
      await timeSlicer.yieldToEventLoop();
      replica.cluster.leaveSignal.throwIfAborted();
    }
    saveChangedItems();
  }
}

/**
 * Returns the names to scan, each with whether its content must be read. An item named by a file event is read even
 * if its fingerprint is unchanged, because two edits within one tick of the clock can leave the same fingerprint.
 */
function takeScanCandidates(replica: Replica, kind: ItemKind): Map<string, boolean> {
  const adapter = replica.adapters[kind];
  const pendingScan = replica.pendingScans.get(kind);
  replica.pendingScans.delete(kind);
  if (!pendingScan || adapter.isShared?.() === false) return new Map();
  const existingNames = tryListNames(adapter, pendingScan.isFullScan);
  if (!existingNames) {
    replica.wipedKinds.add(kind);
    return new Map();
  }
  const eventCandidates = [...pendingScan.names].map((name) => [name, true] as const);
  if (!pendingScan.isFullScan) return new Map(eventCandidates);
  const knownItems = replica
    .listItems()
    .filter((item) => item.kind === kind && (item.version.hash !== null || item.arriving));
  for (const [key, rejection] of replica.outboundRejections) {
    if (rejection.kind !== kind || existingNames.has(rejection.name)) continue;
    replica.outboundRejections.delete(key);
    replica.pendingKeys.add(key);
  }
  const names = [...existingNames, ...knownItems.map(({ name }) => name)];
  return new Map([...names.map((name) => [name, false] as const), ...eventCandidates]);
}

/** Returns `undefined` if the directory is wiped or disappears during the listing, and no names unless `isFullScan`. */
function tryListNames(adapter: ReplicaAdapter, isFullScan: boolean): Set<string> | undefined {
  try {
    return adapter.isIntact?.() === false ? undefined : new Set(isFullScan ? adapter.listNames() : []);
  } catch {
    return undefined;
  }
}

/** Returns the item's new record, or `undefined` if the stored one is current. Any error becomes a rejection. */
async function scanItem(
  replica: Replica,
  ref: ItemRef,
  mustRead: boolean,
  openNotes: OpenNotes,
): Promise<ItemRecord | undefined> {
  const { missingKeys, outboundRejections } = replica;
  const { kind, name } = ref;
  const key = getItemKey(ref);
  const item = replica.getItem(ref);
  const adapter = replica.adapters[kind];
  try {
    if (!adapter.isValidName(name))
      throw new Error(
        `The path (${Buffer.byteLength(name)} bytes) is invalid; expected at most ${MAX_PATH_BYTES} bytes (${MAX_SEGMENT_BYTES} for each segment), and no control character, backslash or ".git" segment.`,
      );
    const fingerprint = adapter.getFingerprint(name);
    const isStable = !outboundRejections.has(key) && !missingKeys.has(key) && !item.arriving;
    if (!mustRead && isStable && fingerprint === item.stamp && fingerprint !== '') return undefined;
    const content = adapter.readContent(name);
    const record = await buildItemRecord(replica, { ...item, stamp: fingerprint }, content, openNotes);
    const isMissing = content === null && record.version.hash !== null;
    if (!isMissing || item.held === 'here') missingKeys.delete(key);
    else if (!missingKeys.has(key)) {
      missingKeys.add(key);
      replica.lastChangedAt.set(kind, performance.now());
    }
    if (outboundRejections.delete(key) || mustRead) replica.pendingKeys.add(key);
    if (isMissing || (content === null && record.version === item.version)) return undefined;
    return record.version === item.version && record.held === item.held && fingerprint === item.stamp
      ? undefined
      : record;
  } catch (error) {
    missingKeys.delete(key);
    outboundRejections.set(key, { kind, name, why: getErrorMessage(error) });
    return item.held ? { ...item, held: undefined } : undefined;
  }
}

/** Returns `item` updated for `content`. Throws if the content must not be sent. */
async function buildItemRecord(
  replica: Replica,
  item: ItemRecord,
  content: Buffer | null,
  openNotes: OpenNotes,
): Promise<ItemRecord> {
  const hash = content && computeSha256(content);
  if (hash === item.version.hash) return item.held === 'here' ? { ...item, held: undefined } : item;
  const baseRecord = { ...item, arriving: undefined, held: undefined };
  const adapter = replica.adapters[item.kind];
  if (hash === item.arriving?.hash) {
    // The supervisor crashed during the write, possibly before it updated the backup.
    adapter.writeBackup?.(item.name, content);
    return { ...baseRecord, version: item.arriving, sent: true };
  }
  if (!content) return item;
  const parsedContent = parseShareableContent(replica, item, content);
  // An item that was shared before a deny rule existed stays editable, so only its added lines are checked.
  const needsFullCheck = item.version.hash === null || adapter.isOverridden?.(item.name, await openNotes());
  if (needsFullCheck && violatesDenyList(await openNotes(), parsedContent)) throw new Error(DENIED_TERM_REASON);
  const previousContent = needsFullCheck ? undefined : adapter.readBackup?.(item.name);
  if (
    previousContent &&
    hasNewDeniedTerm(await openNotes(), parsedContent, adapter.parseContent(item.name, previousContent))
  )
    throw new Error(DENIED_TERM_REASON);
  adapter.writeBackup?.(item.name, content);
  return {
    ...baseRecord,
    version: replica.createVersion([item.version], { hash, rank: parsedContent.rank ?? 0 }),
    sent: false,
  };
}
