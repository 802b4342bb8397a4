// Queries and state changes of messages and deliveries: queued, delivered, read or undelivered.
import type { Transaction } from '../store/transaction.ts';
import { generateId } from '../util/ids.ts';
import { formatSingleLine, quoteLines, truncateText } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import { archiveMessages, openReadArchive, openSentArchive } from './archive.ts';
import {
  type Delivery,
  type Message,
  type MessagesContext,
  messageDeliveredEvent,
  messageQueuedEvent,
  messageReadEvent,
  OPERATOR,
  type PendingDelivery,
  THRUM,
} from './context.ts';

export type NewMessage = Pick<Message, 'kind' | 'from' | 'to' | 'recipients' | 'body'> & {
  replyTo?: string | undefined;
};

type DeliveryOptions = Pick<Delivery, 'key' | 'onlyIn' | 'urgent'>;

export interface NewPrompt extends DeliveryOptions {
  to: string;
  text: string;
  /** `operator` or an agent id. If omitted, the sender is thrum, whose text is not quoted. */
  from?: string;
}

export function formatDeliveryId(messageId: string, agentId: string): string {
  return `${messageId}:${agentId}`;
}

/** Returns the recipient in `deliveryId`, for a delivery whose row is already deleted. */
export function parseRecipientId(deliveryId: string): string {
  return deliveryId.slice(deliveryId.indexOf(':') + 1);
}

export function findPendingDelivery(
  { deliveryTable, messageTable }: MessagesContext,
  messageId: string,
  agentId: string,
): PendingDelivery | undefined {
  const delivery = deliveryTable.get(formatDeliveryId(messageId, agentId));
  const message = messageTable.get(messageId);
  return delivery && message && { delivery, message };
}

/** Returns the queued and the unread messages for `agentId`, oldest first. */
export function listPendingDeliveries(context: MessagesContext, agentId: string): PendingDelivery[] {
  return context.deliveriesByRecipient.list(agentId).flatMap((delivery) => {
    const message = context.messageTable.get(delivery.message);
    return message ? [{ delivery, message }] : [];
  });
}

export function listUnreadMail(context: MessagesContext, agentId: string): PendingDelivery[] {
  return listPendingDeliveries(context, agentId).filter(({ message }) => message.kind === 'mail');
}

/** Returns the ids of the recipients that have at least one pending delivery. */
export function listRecipientIds(context: MessagesContext): string[] {
  return context.deliveriesByRecipient.listKeys();
}

/** Returns whether a message for `agentId` is waiting to be dispatched, or waiting for its receipt. */
export function hasQueuedInput(context: MessagesContext, agentId: string): boolean {
  return listPendingDeliveries(context, agentId).some(
    ({ delivery }) => delivery.status === 'queued' && !delivery.unconfirmed,
  );
}

/** Adds `newMessage` with one delivery for each recipient. Dispatch begins after `transaction` commits. */
export function enqueueMessage(
  context: MessagesContext,
  transaction: Transaction,
  newMessage: NewMessage,
  options: DeliveryOptions = {},
): Message {
  const message: Message = {
    ...newMessage,
    replyTo: newMessage.replyTo ?? null,
    id: `m_${generateId(10)}`,
    sentAt: getTimestamp(context.clock),
  };
  context.messageTable.put(transaction, message.id, message);
  for (const agent of message.recipients) {
    const id = formatDeliveryId(message.id, agent);
    context.deliveryTable.put(transaction, id, { id, message: message.id, agent, status: 'queued', ...options });
  }
  if (message.kind === 'mail') emitQueuedEvent(context, transaction, message);
  return message;
}

/** Queues `prompt` until the recipient is idle or receives a briefing. Does not wake the recipient. */
export function enqueuePrompt(context: MessagesContext, transaction: Transaction, prompt: NewPrompt): Message {
  const { to, text, from = THRUM, ...options } = prompt;
  if (options.key !== undefined) deleteDeliveries(context, transaction, listPromptsWithKey(context, to, options.key));
  return enqueueMessage(context, transaction, { kind: 'prompt', from, to, recipients: [to], body: text }, options);
}

/** Calls `enqueuePrompt` in a new transaction. */
export function commitPrompt(context: MessagesContext, prompt: NewPrompt): void {
  context.store.transact((transaction) => enqueuePrompt(context, transaction, prompt));
}

/** Deletes the undelivered prompt with `key` for `agentId`, if there is one. */
export function cancelPrompt(context: MessagesContext, agentId: string, key: string): void {
  context.store.transact((transaction) =>
    deleteDeliveries(context, transaction, listPromptsWithKey(context, agentId, key)),
  );
}

/**
 * Adds a delivery that another machine has forwarded. If the message is already stored, adds the agent to its
 * `recipients`.
 */
export function acceptRelayedMessage(
  context: MessagesContext,
  transaction: Transaction,
  relayedMessage: Omit<Message, 'recipients'>,
  progress: Pick<Delivery, 'agent' | 'status'> & { shown: boolean; deliveredAt: string | null },
): void {
  const { agent, status, shown, deliveredAt } = progress;
  const previous = context.messageTable.get(relayedMessage.id) ?? { ...relayedMessage, recipients: [] };
  const message = { ...previous, recipients: [...new Set([...previous.recipients, agent])] };
  const id = formatDeliveryId(message.id, agent);
  context.messageTable.put(transaction, message.id, message);
  context.deliveryTable.put(transaction, id, {
    id,
    message: message.id,
    agent,
    status,
    relayed: true,
    ...(status === 'delivered' && { shown, deliveredAt: deliveredAt ?? relayedMessage.sentAt }),
  });
  if (relayedMessage.kind === 'mail' && previous.recipients.length === 0)
    emitQueuedEvent(context, transaction, message);
}

export function markForwarded(
  context: MessagesContext,
  transaction: Transaction,
  delivery: Delivery,
  machine: string,
): void {
  context.deliveryTable.put(transaction, delivery.id, { ...delivery, forwardedTo: machine });
}

/** Removes `forwardedTo` from every delivery, so that each is forwarded again. */
export function clearForwarding({ deliveryTable }: MessagesContext, transaction: Transaction): void {
  for (const { forwardedTo, ...delivery } of deliveryTable.list()) {
    if (forwardedTo) deliveryTable.put(transaction, delivery.id, delivery);
  }
}

/** Applies `patch` to the current row of each of `pending`, in one commit. Skips deleted rows. */
export function updateDeliveries(
  { store, deliveryTable }: MessagesContext,
  pending: readonly PendingDelivery[],
  patch: Partial<Delivery>,
): void {
  store.transact((transaction) => {
    for (const { delivery } of pending) {
      const current = deliveryTable.get(delivery.id);
      if (current) deliveryTable.put(transaction, delivery.id, { ...current, ...patch });
    }
  });
}

/**
 * Deletes the deliveries in `pending`, and each message that has no other delivery. All deliveries must have the same
 * recipient.
 */
export function deleteDeliveries(
  context: MessagesContext,
  transaction: Transaction,
  pending: readonly PendingDelivery[],
): void {
  for (const item of pending) {
    context.deliveryTable.delete(transaction, item.delivery.id);
    if (isLastDelivery(context, item)) context.messageTable.delete(transaction, item.message.id);
  }
}

/** Records the receipt of `pending`. Mail becomes `delivered`, and any other kind is deleted. */
export function markDelivered(
  context: MessagesContext,
  pending: readonly PendingDelivery[],
  wasShown: (pending: PendingDelivery) => boolean,
): void {
  const current = reloadDeliveries(context, pending);
  const deliveredAt = getTimestamp(context.clock);
  context.store.transact((transaction) => {
    for (const item of current.filter(({ message }) => message.kind === 'mail')) {
      const { delivery, message } = item;
      const shown = delivery.shown || wasShown(item);
      context.deliveryTable.put(transaction, delivery.id, { deliveredAt, ...delivery, status: 'delivered', shown });
      if (delivery.status !== 'queued') continue;
      transaction.emit(messageDeliveredEvent, { message_id: message.id, agent_id: delivery.agent });
    }
    const completed = current.filter(({ message }) => message.kind !== 'mail');
    deleteDeliveries(context, transaction, completed);
  });
}

/**
 * Moves the messages in `pending` to the recipient's archive. All deliveries must have the same recipient. A message
 * that every recipient has now read also moves to the sender's archive.
 */
export function markRead(context: MessagesContext, pending: readonly PendingDelivery[]): void {
  const current = reloadDeliveries(context, pending);
  const recipientId = current[0]?.delivery.agent;
  if (recipientId === undefined) return;
  const recipientCopies = current.map(({ message }) => ({ ...message, recipients: [] }));
  archiveMessages(context, openReadArchive(context, recipientId), recipientCopies);
  const completedMessages = current.filter((item) => isLastDelivery(context, item)).map(({ message }) => message);
  for (const [sender, messages] of Map.groupBy(completedMessages, ({ from }) => from)) {
    archiveMessages(context, openSentArchive(context, sender), messages);
  }
  context.store.transact((transaction) => {
    deleteDeliveries(context, transaction, current);
    for (const { message, delivery } of current) {
      transaction.emit(messageReadEvent, { message_id: message.id, agent_id: delivery.agent });
    }
  });
}

/**
 * Marks the mail in `pending` as undelivered for the removed agent `agentId`, and notifies each sender once. Mail whose
 * body the agent had received counts as read. The caller deletes the deliveries afterwards.
 */
export function bounceMail(context: MessagesContext, agentId: string, pending: readonly PendingDelivery[]): void {
  for (const { message, delivery } of pending) {
    const { kind, from, body, undelivered = [] } = message;
    if (kind !== 'mail' || from === THRUM || delivery.relayed || undelivered.includes(agentId)) continue;
    const updatedMessage = delivery.shown ? message : { ...message, undelivered: [...undelivered, agentId] };
    archiveMessages(context, openSentArchive(context, from), [updatedMessage]);
    if (delivery.shown) continue;
    context.store.transact((transaction) => {
      // The stored message outlives this delivery while other recipients have not read it.
      context.messageTable.put(transaction, message.id, updatedMessage);
      if (from !== OPERATOR && !context.agents.isInTeam(from)) return;
      const notice = `${agentId} was removed before your message ${message.id} reached it. It began:\n${quoteLines(truncateText(body, 300))}`;
      enqueueMessage(context, transaction, { kind: 'mail', from: THRUM, to: from, recipients: [from], body: notice });
    });
  }
}

/** Masks credentials in the preview, because every subscriber of the feed receives the event. */
function emitQueuedEvent(context: MessagesContext, transaction: Transaction, { id, from, to, body }: Message): void {
  const preview = formatSingleLine(context.maskCredentials(body.slice(0, 4000)), 120);
  transaction.emit(messageQueuedEvent, { message_id: id, from, to, preview });
}

function listPromptsWithKey(context: MessagesContext, agentId: string, key: string): PendingDelivery[] {
  return listPendingDeliveries(context, agentId).filter(({ delivery }) => delivery.key === key);
}

function isLastDelivery({ deliveryTable }: MessagesContext, { delivery, message }: PendingDelivery): boolean {
  return message.recipients.every(
    (agentId) => agentId === delivery.agent || !deliveryTable.has(formatDeliveryId(message.id, agentId)),
  );
}

/** Returns the current rows for `pending`, without the deliveries that have been deleted since. */
function reloadDeliveries(context: MessagesContext, pending: readonly PendingDelivery[]): PendingDelivery[] {
  return pending.flatMap(({ delivery: { id }, message }) => {
    const delivery = context.deliveryTable.get(id);
    return delivery ? [{ delivery, message: context.messageTable.get(message.id) ?? message }] : [];
  });
}
