// Routes each mail that is addressed to the operator as a `result`, and resolves its item when the mail is read.
import { type Message, messageQueuedEvent, messageReadEvent, OPERATOR, THRUM } from '../messages/index.ts';
import { truncateText } from '../util/text.ts';
import { resolveItem } from './attention.ts';
import type { NotificationsContext } from './context.ts';
import { MAX_MESSAGE_LENGTH } from './message.ts';
import { detectSignals } from './moderation.ts';
import { emitNotification } from './routing.ts';

/**
 * Processes the operator mail that was read or queued before the supervisor started, and subscribes to later changes.
 */
export function startOperatorMailAlerts(context: NotificationsContext): void {
  const { store, messages } = context;
  for (const id of context.notifiedMailTable.listIds()) resolveReadMail(context, id);
  for (const { message } of messages.listUnreadMail(OPERATOR)) routeMail(context, message);
  store.subscribeToEvent(messageReadEvent, ({ message_id }) => resolveReadMail(context, message_id));
  store.subscribeToEvent(messageQueuedEvent, ({ message_id }) => {
    const pendingDelivery = messages.findPendingDelivery(message_id, OPERATOR);
    if (pendingDelivery) routeMail(context, pendingDelivery.message);
  });
}

function routeMail(context: NotificationsContext, { id, from, body, replyTo }: Message): void {
  if (from === OPERATOR || context.notifiedMailTable.has(id)) return;
  const agent = from === THRUM ? null : from;
  const text = truncateText(body.trim(), MAX_MESSAGE_LENGTH);
  const signals = agent ? detectSignals(text) : [];
  emitNotification(
    context,
    { kind: 'result', key: getMailItemKey(id), text, agent, signals, mail: { id, replyTo } },
    (transaction) => context.notifiedMailTable.put(transaction, id, { id }),
  );
}

function resolveReadMail(context: NotificationsContext, messageId: string): void {
  const { store, messages, notifiedMailTable } = context;
  if (!notifiedMailTable.has(messageId) || messages.findPendingDelivery(messageId, OPERATOR)) return;
  store.transact((transaction) => {
    resolveItem(context, transaction, getMailItemKey(messageId), 'read');
    notifiedMailTable.delete(transaction, messageId);
  });
}

function getMailItemKey(messageId: string): string {
  return `mail:${messageId}`;
}
