// The transactional outbox: one stored entry for each message and channel, until that channel accepts it.
import type { Transaction } from '../store/transaction.ts';
import { listConfiguredChannels } from './channels/registry.ts';
import type { NotificationsContext } from './context.ts';
import type { AttentionItem, OutboxEntry } from './message.ts';

/** The pseudo-channel of a message that is held for quiet hours. The entry emits `user.send` when quiet hours end. */
export const FEED_CHANNEL = 'feed';
/**
 * In a cluster, the pseudo-channel of all messages except replies. The leader copies these entries to its configured
 * channels.
 */
export const LEADER_CHANNEL = 'speaker';

/**
 * Returns the name of each configured channel. A per-user channel has one name, `<channel>:<address>`, for each user.
 */
export function listChannelNames({ config, userTable, ports }: NotificationsContext): string[] {
  return listConfiguredChannels(config.current.voice.channels).flatMap(({ channel }) => {
    if (!channel.isPerUser) return channel.name;
    const users = [...userTable.list(), ...ports.remote.current.listSharedUsers()];
    return [...new Set(users.map((user) => user.channel))].filter((name) => name.startsWith(`${channel.name}:`));
  });
}

/** Stores `entries` without routing. Use it only for messages that this or another machine has already routed. */
export function putOutboxEntries(
  { outboxTable }: NotificationsContext,
  transaction: Transaction,
  entries: readonly OutboxEntry[],
): void {
  for (const entry of entries) outboxTable.put(transaction, entry.id, entry);
}

export function deleteOutboxEntries(
  { outboxTable }: NotificationsContext,
  transaction: Transaction,
  entries: readonly Pick<OutboxEntry, 'id'>[],
): void {
  for (const { id } of entries) outboxTable.delete(transaction, id);
}

/** Returns the local or remote attention item of an entry, unless that item has been resolved or replaced. */
export function findEntryItem(
  { attentionTable, ports }: NotificationsContext,
  { item: key, decision }: OutboxEntry,
): AttentionItem | undefined {
  if (key === null) return undefined;
  const localItem = attentionTable.get(key);
  if (localItem?.id === decision.attention_id) return localItem;
  return ports.remote.current.listItems().find(({ id }) => id === decision.attention_id);
}

/** Returns whether the reason to send `entry` no longer exists. */
export function isEntryObsolete(context: NotificationsContext, entry: OutboxEntry): boolean {
  const { channel, item: key, mail, decision, notice } = entry;
  // The report that a channel is failing is not sent on that channel.
  if (key === getChannelItemKey(channel)) return true;
  // The machine on which a shared notice originated decides whether it is obsolete.
  if (notice) return !context.ports.leader.isConnected;
  if (mail) return !context.notifiedMailTable.has(mail);
  if (decision.kind === 'reminder') return !context.ports.commitments.current.isOpen(decision.commitment_id ?? '');
  // The first channel that displays a result resolves its item, and the other channels must still receive it.
  return key !== null && decision.kind !== 'result' && !findEntryItem(context, entry);
}

/** Returns the key of the attention item that reports repeated failures of the channel `channelName`. */
export function getChannelItemKey(channelName: string): string {
  return `channel:${channelName}`;
}
