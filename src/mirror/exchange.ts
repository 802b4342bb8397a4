// Applies the sync rule: pushes local versions to NATS, and writes remote versions locally.
import { readFileSync } from 'node:fs';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { NoteLibrary } from '../memory/index.ts';
import { getErrorMessage, ThrumError } from '../util/errors.ts';
import { formatSingleLine } from '../util/text.ts';
import type { ParsedContent } from './adapters/adapter.ts';
import { computeSha256, ITEM_KIND_LABELS, ITEM_KINDS, type ItemRecord, type StashEntry } from './context.ts';
import { getContentKey, holdBulkDeletions } from './deletions.ts';
import { ConcurrentModificationError } from './displaced.ts';
import type { Replica } from './replica.ts';
import { scanReplica } from './scan.ts';
import { deleteStashEntry, getStashPath, requireStashEntry, stashContent } from './stash.ts';
import { type SyncAction, selectSyncAction } from './sync-rule.ts';
import type { MirrorTransport, RemoteEntry } from './transport.ts';
import {
  DENIED_TERM_REASON,
  hasNewDeniedTerm,
  REDACTED_NAME,
  validateInboundContent,
  violatesDenyList,
} from './validation.ts';

interface SyncPlan {
  key: string;
  item: ItemRecord;
  action: SyncAction;
  entry: RemoteEntry | undefined;
}

interface Download extends SyncPlan {
  entry: RemoteEntry;
  content: Buffer | null;
}

const TRANSFER_CONCURRENCY = 16;
const CORRUPT_CONTENT_REASON = 'The content on the NATS server is missing, or does not match its hash.';

/** Synchronizes each key in `replica.pendingKeys`. Throws only if NATS fails; a local failure becomes a rejection. */
export async function exchangeItems(replica: Replica, transport: MirrorTransport): Promise<void> {
  const plans = await replica.runWithLock(() => planExchange(replica, transport));
  const pushPlans = plans.filter(({ action }) => action === 'push');
  // Content is pushed before deletions, so that other machines can recognize a rename.
  for (const isDeletion of [false, true]) {
    const queue = pushPlans.filter(({ item }) => (item.version.hash === null) === isDeletion).values();
    const runWorker = async (): Promise<void> => {
      for (const plan of queue) await pushItem(replica, transport, plan);
    };
    await Promise.all(Array.from({ length: TRANSFER_CONCURRENCY }, runWorker));
  }
  const pullPlans = plans.filter(({ action }) => action !== 'push').sort(comparePullOrder);
  if (pullPlans.length === 0) return;
  const notes = await replica.context.memory.openNotes().catch(getErrorMessage);
  // Nothing is accepted while the deny rules cannot be read.
  if (typeof notes === 'string') {
    for (const plan of pullPlans) rejectInbound(replica, plan, notes);
    return;
  }
  // Deletions are pulled first, because they can free a path that another item needs.
  for (const isDeletion of [true, false]) {
    const queue = pullPlans.filter(({ entry }) => (entry?.version.hash === null) === isDeletion);
    for (let start = 0; start < queue.length; start += TRANSFER_CONCURRENCY) {
      transport.session.signal.throwIfAborted();
      await pullItems(replica, transport, queue.slice(start, start + TRANSFER_CONCURRENCY), notes);
      await yieldToEventLoop();
    }
  }
}

/** Writes the stash entry `id` as a local edit, and stashes the content that it replaces. The caller holds the lock. */
export async function restoreStashEntry(
  replica: Replica,
  id: string,
): Promise<StashEntry & { replaced: string | null }> {
  const { context, cluster } = replica;
  const entry = requireStashEntry(context, id);
  const { kind, name, side } = entry;
  const adapter = replica.adapters[kind];
  let replacedId: string | null = null;
  try {
    const content = readFileSync(getStashPath(context, id));
    if (adapter.isShared?.() === false || adapter.isIntact?.() === false)
      throw new Error(
        `The ${ITEM_KIND_LABELS[kind]} directory is missing, or this machine does not mirror items of that kind.`,
      );
    validateInboundContent(replica, await context.memory.openNotes(), entry, content);
    const beforeWrite = (): Buffer | null => {
      const localContent = adapter.readContent(name);
      const { hash, by } = replica.getItem(entry).version;
      if (localContent && !localContent.equals(content))
        replacedId = stashContent(
          context,
          entry,
          computeSha256(localContent) === hash ? by : cluster.name,
          localContent,
        );
      return localContent;
    };
    await adapter.writeContent({ name, content, sourceMachine: side, isRestore: true, beforeWrite });
  } catch (error) {
    const hint = `Fix the cause and retry, or copy the content from ${getStashPath(context, id)}.`;
    throw new ThrumError('not_restored', `${formatSingleLine(name)} was not restored. ${getErrorMessage(error)}`, hint);
  }
  // Only a `stashTable` entry is deleted. A displaced file may still be open for writing, so it is kept until it
  // expires.
  if (context.stashTable.has(id)) deleteStashEntry(context, id);
  replica.markChanged(kind, name);
  return { ...entry, replaced: replacedId };
}

/** Saves the updates that change only a record, and returns the plans that need a transfer. */
function planExchange(replica: Replica, transport: MirrorTransport): SyncPlan[] {
  const { pendingKeys, inboundRejections } = replica;
  const keys = new Set([...pendingKeys, ...inboundRejections.keys()]);
  pendingKeys.clear();
  const plans: SyncPlan[] = [];
  const records: ItemRecord[] = [];
  for (const key of keys) {
    const entry = transport.entries.get(key);
    const ref = replica.context.itemTable.get(key) ?? entry;
    const item = ref && replica.adapters[ref.kind].isShared?.() !== false ? replica.getItem(ref) : undefined;
    const action = item && selectSyncAction(item.version, entry?.version);
    if (action === undefined || action === 'none' || action === 'adoptClock' || action === 'push')
      inboundRejections.delete(key);
    if (!item || !action) continue;
    // The deletion of an item that was never here is not recorded, because its name may contain a denied term.
    if (action === 'adoptClock' && ref === entry) continue;
    const isRemoteDeletion = action === 'pull' && entry?.version.hash === null;
    const held = isRemoteDeletion || item.held === 'here' ? item.held : undefined;
    const sent = action === 'none' || (item.sent && action !== 'push');
    if (action === 'adoptClock' && entry)
      records.push({ ...item, version: entry.version, sent: true, held, arriving: undefined });
    else if (held !== item.held || sent !== item.sent) records.push({ ...item, held, sent });
    if (action === 'none' || action === 'adoptClock' || replica.outboundRejections.has(key)) continue;
    if (replica.wipedKinds.has(item.kind)) pendingKeys.add(key);
    else plans.push({ key, item, action, entry });
  }
  replica.saveItems(records);
  return omitHeldDeletions(replica, transport, plans);
}

/** Returns `plans` without the remote deletions that must wait for confirmation. */
function omitHeldDeletions(replica: Replica, transport: MirrorTransport, plans: SyncPlan[]): SyncPlan[] {
  const unconfirmedPlans = plans.filter(
    ({ key, item, action, entry }) =>
      action === 'pull' &&
      entry?.version.hash === null &&
      !entry.version.confirmed &&
      !replica.missingKeys.has(key) &&
      (item.held === undefined || item.held === 'elsewhere'),
  );
  if (unconfirmedPlans.length === 0) return plans;
  const newDeletions = unconfirmedPlans.flatMap(({ item }) => (item.held ? [] : item));
  const remoteContent = new Set(Array.from(transport.entries.values(), getContentKey));
  const allowedItems = new Set(holdBulkDeletions(replica, 'elsewhere', newDeletions, remoteContent));
  const heldPlans = new Set(unconfirmedPlans.filter(({ item }) => !allowedItems.has(item)));
  return plans.filter((plan) => !heldPlans.has(plan));
}

/** Sorts deny rules (notes with a high rank) first, so that they apply to the items that follow. */
function comparePullOrder(left: SyncPlan, right: SyncPlan): number {
  const kindOrder = ITEM_KINDS.indexOf(left.item.kind) - ITEM_KINDS.indexOf(right.item.kind);
  return kindOrder || (right.entry?.version.rank ?? 0) - (left.entry?.version.rank ?? 0);
}

async function pushItem(replica: Replica, transport: MirrorTransport, plan: SyncPlan): Promise<void> {
  const { key, item, entry } = plan;
  if (item.version.hash === null) return transport.publishItem(item, null, entry);
  const content = tryReadContent(replica, item);
  // Only the bytes that the scan validated may be sent.
  if (!content || computeSha256(content) !== item.version.hash) {
    if (item.held !== 'here' && !replica.missingKeys.has(key)) replica.markChanged(item.kind, item.name);
    return;
  }
  const reason = await findOutboundRejectionReason(replica, transport, plan, content);
  if (reason) replica.outboundRejections.set(key, { kind: item.kind, name: item.name, why: reason });
  else await transport.publishItem(item, content, entry);
}

/**
 * Returns a rejection reason if a local edit adds a denied term to the version in NATS. The scan cannot check this for
 * a note, because notes have no backup to compare with.
 */
async function findOutboundRejectionReason(
  replica: Replica,
  transport: MirrorTransport,
  { item: { kind, name, version }, entry }: SyncPlan,
  content: Buffer,
): Promise<string | undefined> {
  if (version.by !== replica.cluster.name) return undefined;
  const notes = await replica.context.memory.openNotes().catch(getErrorMessage);
  if (typeof notes === 'string') return notes;
  if (notes.listDeniedTerms().length === 0) return undefined;
  const tryParse = (bytes: Buffer): Promise<ParsedContent | undefined> =>
    Promise.try(() => replica.adapters[kind].parseContent(name, bytes)).catch(() => undefined);
  const parsedContent = await tryParse(content);
  if (!parsedContent || !violatesDenyList(notes, parsedContent)) return undefined;
  const previousContent = entry?.version.hash && (await transport.fetchContent(entry));
  return hasNewDeniedTerm(notes, parsedContent, previousContent ? await tryParse(previousContent) : undefined)
    ? DENIED_TERM_REASON
    : undefined;
}

/** Returns `undefined` if the item cannot be read, and `null` if it does not exist. */
function tryReadContent({ adapters }: Replica, { kind, name }: ItemRecord): Buffer | null | undefined {
  try {
    return adapters[kind].readContent(name);
  } catch {
    return undefined;
  }
}

/** Downloads the remote content of `plans` concurrently, and applies it in order. */
async function pullItems(
  replica: Replica,
  transport: MirrorTransport,
  plans: readonly SyncPlan[],
  notes: NoteLibrary,
): Promise<void> {
  const results = await Promise.all(plans.map((plan) => downloadItem(replica, transport, plan, notes)));
  const downloads = results.filter((download) => download !== undefined);
  if (downloads.length === 0) return;
  await replica.runWithLock(async () => {
    // An `ItemRecord` contains the item's name, so no record is stored if the name contains a denied term.
    const writes = downloads.filter(({ action, item }) => action !== 'keepLocal' && !hasDeniedName(notes, item));
    replica.saveItems(writes.map(({ item, entry }) => ({ ...replica.getItem(item), arriving: entry.version })));
    const recordsByKey = new Map<string, ItemRecord>();
    for (const download of downloads) {
      const record = await acceptDownload(replica, download, notes);
      if (record) recordsByKey.set(download.key, record);
      await yieldToEventLoop();
      replica.cluster.leaveSignal.throwIfAborted();
    }
    // A stale `arriving` would make a later local file with that content count as the old remote version.
    const failedWrites = writes.filter(({ key }) => !recordsByKey.has(key));
    replica.saveItems([
      ...recordsByKey.values(),
      ...failedWrites.map(({ item }) => ({ ...replica.getItem(item), arriving: undefined })),
    ]);
    // The next plan for an item that was modified concurrently must include that modification.
    if (recordsByKey.size < downloads.length) await scanReplica(replica);
  });
}

function rejectInbound(
  replica: Replica,
  { key, item: { kind, name } }: SyncPlan,
  reason: string,
  validationKey?: string,
): undefined {
  replica.inboundRejections.set(key, { kind, name, why: reason, validationKey });
}

/** Returns `undefined` if the entry has been superseded or is rejected. */
async function downloadItem(
  replica: Replica,
  transport: MirrorTransport,
  plan: SyncPlan,
  notes: NoteLibrary,
): Promise<Download | undefined> {
  const { key, item, entry } = plan;
  if (!entry || transport.entries.get(key) !== entry) return undefined;
  if (entry.version.hash === null) return { ...plan, entry, content: null };
  if (replica.inboundRejections.get(key)?.validationKey === getValidationKey(plan, notes)) return undefined;
  try {
    replica.adapters[item.kind].assertPathAvailable?.(item.name);
  } catch (error) {
    return rejectInbound(replica, plan, getErrorMessage(error));
  }
  const content = await transport.fetchContent(entry);
  if (content) return { ...plan, entry, content };
  await transport.bucket.catchUp();
  if (transport.entries.get(key) !== entry) return undefined;
  if (replica.inboundRejections.get(key)?.why !== CORRUPT_CONTENT_REASON)
    replica.cluster.rejectRecord(key, CORRUPT_CONTENT_REASON);
  return rejectInbound(replica, plan, CORRUPT_CONTENT_REASON);
}

/** Validates and applies `download`. Returns the item's new record, or `undefined` if nothing was applied. */
async function acceptDownload(
  replica: Replica,
  download: Download,
  notes: NoteLibrary,
): Promise<ItemRecord | undefined> {
  const { key, item, content } = download;
  let isValid = false;
  try {
    requireUnchangedContent(replica, item);
    if (content) validateInboundContent(replica, notes, item, content);
    isValid = true;
    const record = await applyDownload(replica, download);
    replica.inboundRejections.delete(key);
    return record;
  } catch (error) {
    if (error instanceof ConcurrentModificationError) {
      replica.markChanged(item.kind, item.name);
      replica.pendingKeys.add(key);
      return undefined;
    }
    if (isValid) return rejectInbound(replica, download, getErrorMessage(error));
    replica.cluster.rejectRecord(key, getErrorMessage(error));
    const visibleItem = hasDeniedName(notes, item) ? { ...item, name: REDACTED_NAME } : item;
    return rejectInbound(
      replica,
      { ...download, item: visibleItem },
      getErrorMessage(error),
      getValidationKey(download, notes),
    );
  }
}

async function applyDownload(
  replica: Replica,
  { key, action, item, entry: { version: remote }, content }: Download,
): Promise<ItemRecord> {
  const { kind, name, version: local } = item;
  if (action === 'keepLocal') {
    if (content) stashContent(replica.context, item, remote.by, content);
    replica.pendingKeys.add(key);
    return {
      ...replica.getItem(item),
      version: replica.createVersion([local, remote], { hash: local.hash, rank: local.rank }),
      sent: false,
    };
  }
  const adapter = replica.adapters[kind];
  const beforeWrite = (): Buffer | null => {
    const localContent = requireUnchangedContent(replica, item);
    // If the file is missing, its backup may be the only copy of the losing version.
    const losingContent = action === 'acceptRemote' && (localContent ?? adapter.readBackup?.(name));
    if (losingContent) stashContent(replica.context, item, local.by, losingContent);
    return localContent;
  };
  await adapter.writeContent({ name, content, sourceMachine: remote.by, beforeWrite });
  replica.missingKeys.delete(key);
  // The next scan records the fingerprint, because a fingerprint computed now could already include a local edit.
  replica.markChanged(kind, name);
  return { kind, name, version: remote, stamp: '', sent: true };
}

/** Returns the local content. Throws `ConcurrentModificationError` unless it is the version in the planned `item`. */
function requireUnchangedContent(replica: Replica, item: ItemRecord): Buffer | null {
  const content = tryReadContent(replica, item);
  const isUnchanged =
    content !== undefined &&
    replica.getItem(item).version === item.version &&
    (!content || computeSha256(content) === item.version.hash) &&
    replica.adapters[item.kind].isIntact?.() !== false;
  if (!isUnchanged) throw new ConcurrentModificationError(`${item.name} changed after the exchange was planned.`);
  return content;
}

function hasDeniedName(notes: NoteLibrary, { name }: ItemRecord): boolean {
  return violatesDenyList(notes, { texts: [name] });
}

/** Returns a string that changes whenever an input of `validateInboundContent` does. */
function getValidationKey({ item, entry }: SyncPlan, notes: NoteLibrary): string {
  return `${entry?.version.hash} ${item.version.hash} ${notes.listDeniedTerms()}`;
}
