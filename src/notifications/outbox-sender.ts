// Sends outbox entries to their channels, with batching, rate limits and retries. No other file calls a channel.
import { runInBackground } from '../framework/dependencies.ts';
import type { Transaction } from '../store/transaction.ts';
import { computeBackoffMs } from '../util/async.ts';
import { getErrorMessage } from '../util/errors.ts';
import { generateId } from '../util/ids.ts';
import { formatSingleLine } from '../util/text.ts';
import { DAY, formatTimestamp, getTimestamp, MINUTE, SECOND } from '../util/time.ts';
import { addItemPosts, resolveItem } from './attention.ts';
import { ChannelError, type Receipt } from './channels/channel.ts';
import { buildPayload, type ChannelPayload } from './channels/payload.ts';
import { listConfiguredChannels } from './channels/registry.ts';
import type { NotificationsContext, TransactionWriter } from './context.ts';
import { recordDecision } from './decision-log.ts';
import { channelFailedEvent, channelSentEvent } from './events.ts';
import type { OutboxEntry } from './message.ts';
import {
  deleteOutboxEntries,
  FEED_CHANNEL,
  findEntryItem,
  getChannelItemKey,
  isEntryObsolete,
  LEADER_CHANNEL,
  listChannelNames,
  putOutboxEntries,
} from './outbox.ts';
import { emitNotification } from './routing.ts';

const MAX_BACKOFF_MS = 15 * MINUTE;
const MAX_ENTRY_AGE_MS = 7 * DAY;
/** The number of consecutive failures at which a channel gets an attention item. */
const REPORTED_FAILURE_COUNT = 5;
/** The maximum debounce delay for a continuous stream of messages, as a multiple of `voice.gather`. */
const MAX_DEBOUNCE_FACTOR = 5;

/**
 * Returns a function that starts a send on each channel that has entries and no send in progress. Its promise resolves
 * when all sends in progress have ended, and never rejects.
 */
export function createOutboxFlusher(context: NotificationsContext): () => Promise<unknown> {
  const activeSends = new Map<string, Promise<void>>();
  return () => {
    const entries = context.stopSignal.aborted ? [] : context.outboxTable.list();
    for (const [name, channelEntries] of Map.groupBy(entries, ({ channel }) => channel)) {
      if (activeSends.has(name)) continue;
      const send = runInBackground(context, `send to ${name}`, () => flushChannel(context, name, channelEntries));
      activeSends.set(
        name,
        send.finally(() => activeSends.delete(name)),
      );
    }
    return Promise.all(activeSends.values());
  };
}

async function flushChannel(context: NotificationsContext, name: string, entries: OutboxEntry[]): Promise<void> {
  const { store, config, ports } = context;
  if (name === FEED_CHANNEL) return releaseToFeed(context, entries);
  if (name === LEADER_CHANNEL) return ports.leader.isConnected ? undefined : moveToLocalChannels(context, entries);
  const isConfigured = listChannelNames(context).includes(name);
  const isPending = (entry: OutboxEntry): boolean => isConfigured && !isEntryObsolete(context, entry);
  const obsoleteEntries = entries.filter((entry) => !isPending(entry));
  store.transact((transaction) => deleteOutboxEntries(context, transaction, obsoleteEntries));
  if (getTimestamp(context.clock) < (context.channelStateTable.get(name)?.notBefore ?? '')) return;
  const dueEntries = selectBatch(context, entries.filter(isPending));
  if (dueEntries.length === 0) return;
  const batch = await filterByLeadership(context, dueEntries);
  const [type = '', address = ''] = name.split(':');
  // The config can change while the lease is being confirmed. If the channel was removed, the next flush deletes its
  // entries.
  const target = listConfiguredChannels(config.current.voice.channels).find(({ channel }) => channel.name === type);
  if (batch.length === 0 || !target) return;
  const { channel, settings } = target;
  const payload = buildPayload(batch, (entry) => findEntryItem(context, entry), channel.limits);
  let receipt: Receipt | undefined;
  try {
    receipt = await (context.sendPayload ?? channel.send)({ payload, settings, address }, context);
  } catch (error) {
    return recordFailure(context, name, batch, error);
  }
  store.transact((transaction) => {
    deleteOutboxEntries(context, transaction, batch);
    resolveItem(context, transaction, getChannelItemKey(name), 'recovered');
    if (receipt) {
      setChannelDelay(context, transaction, name, channel.limits.minIntervalMs, 0);
      recordReceipt(context, transaction, name, payload, receipt);
    }
    ports.leader.current.recordSent(transaction, batch, receipt ? payload.shownEntries : [], receipt?.post);
  });
}

/**
 * Returns the entries to send now. A reply is sent immediately, in a batch of its own. Other entries wait until the
 * debounce delay and quiet hours have ended.
 */
function selectBatch({ config, clock, isQuietTime }: NotificationsContext, entries: OutboxEntry[]): OutboxEntry[] {
  const reply = entries.find(({ decision }) => decision.kind === 'reply');
  if (reply) return [reply];
  const debounceMs = config.current.voice.gather;
  // `Math.abs` prevents a negative age, which would delay an entry after the clock is set back.
  const getAgeMs = (entry: OutboxEntry | undefined): number =>
    Math.abs(clock.now() - Date.parse(entry?.decision.at ?? ''));
  const hasBurstEnded =
    getAgeMs(entries.at(-1)) >= debounceMs || getAgeMs(entries[0]) >= debounceMs * MAX_DEBOUNCE_FACTOR;
  return hasBurstEnded && !isQuietTime() ? entries : [];
}

/**
 * Omits the copies of shared notices from `entries` unless this machine holds the lease. Confirming the lease deletes
 * the entries that the previous leader has sent, so those are omitted too.
 */
async function filterByLeadership(
  { outboxTable, ports }: NotificationsContext,
  entries: OutboxEntry[],
): Promise<OutboxEntry[]> {
  if (!entries.some(({ notice }) => notice)) return entries;
  const isLeader = await ports.leader.current.confirmLeadership();
  return entries.filter(({ id, notice }) => !notice || (isLeader && outboxTable.has(id)));
}

/** Moves `entries` from the leader's pseudo-channel to the local channels, after this machine has left its cluster. */
function moveToLocalChannels(context: NotificationsContext, entries: readonly OutboxEntry[]): void {
  const channels = listChannelNames(context);
  const localEntries = entries.flatMap((entry) =>
    channels.map((channel) => ({ ...entry, id: `${entry.decision.id}:${channel}`, channel })),
  );
  context.store.transact((transaction) => {
    deleteOutboxEntries(context, transaction, entries);
    putOutboxEntries(context, transaction, localEntries);
  });
}

function releaseToFeed(context: NotificationsContext, entries: readonly OutboxEntry[]): void {
  if (context.isQuietTime()) return;
  const release = { at: getTimestamp(context.clock), verdict: 'sent', reason: 'quiet hours are over' } as const;
  context.store.transact((transaction) => {
    deleteOutboxEntries(context, transaction, entries);
    for (const { decision } of entries.filter((entry) => !isEntryObsolete(context, entry))) {
      recordDecision(context, transaction, { ...decision, ...release, id: generateId() }, true);
    }
  });
}

/** Resolves the items of the results that `payload` displayed, and links any other fully displayed item to `post`. */
function recordReceipt(
  context: NotificationsContext,
  transaction: Transaction,
  channel: string,
  payload: ChannelPayload,
  { post }: Receipt,
): void {
  for (const item of payload.shownEntries.flatMap((entry) => findEntryItem(context, entry) ?? [])) {
    // A remote machine updates its own item when it reads the receipt from the shared notice.
    if (item.machine) continue;
    if (item.kind === 'result') resolveItem(context, transaction, item.key, `taken by ${channel}`);
    else if (post && item.id === payload.item?.id) addItemPosts(context, transaction, item.key, [`${channel}:${post}`]);
  }
  transaction.emit(channelSentEvent, { channel, messages: payload.shownEntries.map(({ decision }) => decision.id) });
}

function recordFailure(context: NotificationsContext, name: string, batch: OutboxEntry[], error: unknown): void {
  const failures = (context.channelStateTable.get(name)?.failures ?? 0) + 1;
  const { status, retryAfterMs = 0 } = error instanceof ChannelError ? error : {};
  const delayMs = Math.min(Math.max(computeBackoffMs(failures - 1, SECOND, MAX_BACKOFF_MS), retryAfterMs), DAY);
  const cause = formatSingleLine(context.maskCredentials(getErrorMessage((error as Error).cause ?? error)));
  context.log.warn({ channel: name, cause, failures }, 'could not send to a channel');
  // A batch that the service repeatedly rejects as malformed is dropped, so that it does not block later messages.
  const isPoison = failures >= REPORTED_FAILURE_COUNT && (status === 400 || status === 413);
  const expiryTime = formatTimestamp(context.clock.now() - MAX_ENTRY_AGE_MS);
  const droppedEntries = batch.filter(({ decision }) => isPoison || decision.at < expiryTime);
  const writeFailure: TransactionWriter = (transaction) => {
    setChannelDelay(context, transaction, name, delayMs, failures);
    deleteOutboxEntries(context, transaction, droppedEntries);
    transaction.emit(channelFailedEvent, { channel: name, cause, failures, given_up: droppedEntries.length });
  };
  if (failures === REPORTED_FAILURE_COUNT) {
    const text = `Messages are not getting through on ${name}: ${cause}.`;
    emitNotification(context, { kind: 'notice', key: getChannelItemKey(name), text }, writeFailure);
  } else context.store.transact(writeFailure);
}

function setChannelDelay(
  { channelStateTable, clock }: NotificationsContext,
  transaction: Transaction,
  name: string,
  delayMs: number,
  failures: number,
): void {
  channelStateTable.put(transaction, name, { notBefore: formatTimestamp(clock.now() + delayMs), failures });
}
