// Decides whether a message is sent, held or suppressed. Every message for the user passes through this file.
import type { Transaction } from '../store/transaction.ts';
import { generateId, hashContent } from '../util/ids.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatTimestamp, getTimestamp, MINUTE } from '../util/time.ts';
import { createItem } from './attention.ts';
import type { NotificationsContext, TransactionWriter } from './context.ts';
import { recordDecision, wasRecentlySent } from './decision-log.ts';
import { attentionListedEvent, attentionRaisedEvent } from './events.ts';
import type { Decision, ItemMessage, NotificationKind, UserMessage, Verdict } from './message.ts';
import { FEED_CHANNEL, LEADER_CHANNEL, listChannelNames } from './outbox.ts';

export const REWRITE_TIMEOUT_MS = 5 * MINUTE;

/**
 * The kinds that get an attention item without an explicit key. A result's item stays open until a channel displays the
 * result.
 */
const LISTED_KINDS: readonly NotificationKind[] = ['result', 'question', 'failure'];

interface RoutingDecision {
  verdict: Verdict;
  reason: string;
  /** Whether the message is queued for the channels. During quiet hours it waits in the outbox. */
  shouldSend: boolean;
}

/** Routes `rawMessage`. The decision, the attention item, the outbox entries and `write` form one transaction. */
export function emitNotification(
  context: NotificationsContext,
  rawMessage: UserMessage,
  write?: TransactionWriter,
): Decision {
  const message = maskMessage(context, rawMessage);
  const { kind, text, agent = null, commitment, signals = [] } = message;
  const topicId = commitment?.id ?? message.mail?.replyTo;
  const fingerprint = hashContent(JSON.stringify([kind, agent, topicId, text.replace(/\s+/g, ' ')]));
  const key = message.key ?? (LISTED_KINDS.includes(kind) ? `said:${fingerprint}` : undefined);
  const { verdict, reason, shouldSend } = routeNotification(context, message, key, fingerprint);
  const existingItem = key === undefined ? message.replyTo?.item : context.attentionTable.get(key);
  const newItem = shouldSend && key !== undefined && !existingItem ? createItem(context, key, message) : undefined;
  const item = newItem ?? existingItem;
  const decision: Decision = {
    id: generateId(),
    at: getTimestamp(context.clock),
    verdict,
    reason,
    kind,
    text,
    agent_id: agent,
    commitment_id: commitment?.id ?? null,
    attention_id: item?.id ?? null,
    signals: [...signals],
  };
  const isDeduplicated = shouldSend && kind === 'result' && commitment?.owner !== 'user';
  context.store.transact((transaction) => {
    write?.(transaction);
    recordDecision(context, transaction, decision, shouldSend, isDeduplicated ? fingerprint : undefined);
    if (newItem) {
      context.attentionTable.put(transaction, newItem.key, newItem);
      transaction.emit(kind === 'result' ? attentionListedEvent : attentionRaisedEvent, { ...newItem });
    }
    if (shouldSend) enqueueEntries(context, transaction, message, decision, item?.key ?? null);
    if (message.advice !== undefined) holdForRewrite(context, transaction, message);
  });
  return decision;
}

/**
 * Adds an attention item for `message` without sending a notification. Does nothing if `message.key` already has an
 * item.
 */
export function addItemSilently(context: NotificationsContext, transaction: Transaction, message: ItemMessage): void {
  if (context.attentionTable.has(message.key)) return;
  const item = createItem(context, message.key, maskMessage(context, message));
  context.attentionTable.put(transaction, item.key, item);
  transaction.emit(attentionListedEvent, { ...item });
}

/** Returns the id under which a message is held for a rewrite. The next message with that id is the rewrite. */
export function getRewriteSlot({ agent, kind, commitment }: UserMessage): string {
  return `${agent}:${kind}:${commitment?.id ?? ''}`;
}

function routeNotification(
  context: NotificationsContext,
  { kind, commitment, advice, mail, mailedTo }: UserMessage,
  key: string | undefined,
  fingerprint: string,
): RoutingDecision {
  const skipSend = (verdict: Verdict, reason: string): RoutingDecision => ({ verdict, reason, shouldSend: false });
  const allowSend = (verdict: Verdict, reason: string): RoutingDecision => ({ verdict, reason, shouldSend: true });
  if (kind === 'reply') return allowSend('sent', 'the user asked');
  if (mailedTo) return skipSend('rerouted', `mailed to ${mailedTo}, who gave the task`);
  if (advice !== undefined) return skipSend('held', `returned for one rewrite: ${advice}`);
  const { enabled, dryRun } = context.ports.commitments.current.getFollowUpConfig();
  const isUserOwned = commitment?.owner === 'user';
  const isProgressReport = kind === 'status' && !isUserOwned;
  if (isProgressReport && enabled && !dryRun) return skipSend('suppressed', "status of an agent's own work");
  const isDuplicate = kind === 'result' ? wasRecentlySent(context, fingerprint) : context.attentionTable.has(key ?? '');
  if (isDuplicate && kind === 'failure') return skipSend('rerouted', 'it is on the attention list already');
  if (isDuplicate && !isUserOwned) return skipSend('suppressed', 'a repeat');
  if (kind === 'failure') return allowSend('rerouted', 'a failure goes on the attention list');
  if (context.isQuietTime()) return allowSend('held', 'quiet hours');
  if (isProgressReport)
    return allowSend('sent', dryRun ? 'dry run: status would be suppressed' : 'follow-through is off');
  if (mail) return allowSend('sent', 'mail for the operator');
  if (isUserOwned) return allowSend('sent', "about the user's own commitment");
  return allowSend('sent', kind === 'result' ? 'finished work' : 'it needs the user');
}

function maskMessage({ maskCredentials }: NotificationsContext, message: UserMessage): UserMessage {
  const { text, commitment } = message;
  return {
    ...message,
    text: maskCredentials(text),
    commitment: commitment && { ...commitment, text: maskCredentials(commitment.text) },
  };
}

function enqueueEntries(
  context: NotificationsContext,
  transaction: Transaction,
  { replyTo, commitment, text, mail }: UserMessage,
  decision: Decision,
  itemKey: string | null,
): void {
  const isInCluster = context.ports.leader.isConnected;
  const channels = replyTo ? [replyTo.channel] : isInCluster ? [LEADER_CHANNEL] : listChannelNames(context);
  if (decision.verdict === 'held') channels.push(FEED_CHANNEL);
  const subject = commitment && !text.includes(commitment.text) ? formatSingleLine(commitment.text, 100) : null;
  for (const channel of channels) {
    const id = `${decision.id}:${channel}`;
    const entry = { id, channel, decision, subject, item: itemKey, ...(mail && { mail: mail.id }) };
    context.outboxTable.put(transaction, id, entry);
  }
}

function holdForRewrite(
  { heldMessageTable, clock }: NotificationsContext,
  transaction: Transaction,
  { advice: _, ...message }: UserMessage,
): void {
  const slot = getRewriteSlot(message);
  heldMessageTable.put(transaction, slot, { slot, message, until: formatTimestamp(clock.now() + REWRITE_TIMEOUT_MS) });
}
