// Mail for an agent on another machine stays in the sender's store until it is read, and is forwarded again when the
// agent migrates. Neither the loss of a machine nor a migration can therefore lose it.
import { runInBackground } from '../../framework/dependencies.ts';
import { formatDeliveryId, OPERATOR, type PendingDelivery, parseRecipientId, THRUM } from '../../messages/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import { quoteLines } from '../../util/text.ts';
import type { ClusterContext } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import type { Replicator } from '../nats/replicator.ts';
import { findRemoteOwner } from '../replication/remote-views.ts';
import { type EnvelopeBody, enqueueEnvelope, type Mail, recordDeduplicationKey } from './envelopes.ts';

/** Returns the replicator that forwards mail to its recipient's machine, and sends receipts for received mail. */
export function createMailForwarder(cluster: ClusterState): Replicator {
  const { context } = cluster;
  const { agents, messages, tables } = context;
  const scheduledAgentIds = new Set<string>();
  // Forwarding is deferred to a microtask, so that the commits of one synchronous step share one pass for each agent.
  const scheduleForwarding = (agentId: string): void => {
    if (scheduledAgentIds.has(agentId)) return;
    scheduledAgentIds.add(agentId);
    queueMicrotask(() => {
      scheduledAgentIds.delete(agentId);
      if (!cluster.leaveSignal.aborted)
        void runInBackground(context, 'forward mail', () => forwardMail(cluster, agentId));
    });
  };
  cluster.watchTable(messages.deliveries, (id, delivery) => {
    if (delivery && !delivery.forwardedTo) scheduleForwarding(delivery.agent);
    sendReceipts(cluster, id);
  });
  cluster.watchTable(tables.mailHolders, (id, holders) => holders && sendReceipts(cluster, id));
  cluster.watchTable(tables.owners, scheduleForwarding);
  cluster.watchTable(agents.table, (id, agent) => agent || scheduleForwarding(id));
  return {
    start: () => {
      for (const agentId of messages.listRecipientIds()) forwardMail(cluster, agentId);
      for (const deliveryId of tables.mailHolders.listIds()) sendReceipts(cluster, deliveryId);
    },
  };
}

/**
 * Returns whether a delivery migrates with its agent. thrum regenerates its own prompts, and never transfers raw text.
 */
export function isTransferable({ message, delivery }: PendingDelivery): boolean {
  return message.kind === 'mail' || (message.kind === 'prompt' && message.from !== THRUM && !delivery.onlyIn);
}

export function convertToMail({ message, delivery }: PendingDelivery): Mail {
  const { id, kind, from, to, body, sentAt, replyTo } = message;
  const { agent, status, shown = false, deliveredAt = null } = delivery;
  return { message: { id, kind: kind as 'mail', from, to, body, sentAt, replyTo }, agent, status, shown, deliveredAt };
}

/** Stores `mail`, which the machine `origin` retains until it gets a receipt. A duplicate only registers `origin`. */
export function acceptMail(cluster: ClusterState, transaction: Transaction, origin: string, mail: Mail): void {
  const { messages, tables } = cluster.context;
  const { message, agent, status, shown, deliveredAt } = mail;
  const id = formatDeliveryId(message.id, agent);
  const isStored = messages.deliveries.has(id);
  if (!isStored && tables.deduplicationKeys.has(id))
    return void enqueueReceipt(cluster, transaction, origin, id, 'read');
  if (!isStored) {
    // Text from thrum reaches an agent unquoted, which must not be possible for text from another machine.
    const body = message.from === THRUM ? `From thrum on ${origin}:\n${quoteLines(message.body)}` : message.body;
    messages.acceptRelayedMessage(transaction, { ...message, body }, { agent, status, shown, deliveredAt });
    recordDeduplicationKey(cluster.context, transaction, id);
  }
  const machines = [...new Set([...(tables.mailHolders.get(id)?.machines ?? []), origin])];
  tables.mailHolders.put(transaction, id, { machines, told: false });
}

export function receiveReceipt({ store, messages }: ClusterContext, receipt: EnvelopeBody<'receipt'>): void {
  const { agent, status, shown } = receipt;
  const pending = messages.findPendingDelivery(receipt.message, agent);
  if (!pending) return;
  if (status === 'delivered') messages.markDelivered([pending], () => shown);
  else if (status === 'read' && pending.message.kind === 'mail') messages.markRead([pending]);
  else {
    if (status === 'undelivered') messages.bounceMail(agent, [pending]);
    store.transact((transaction) => messages.deleteDeliveries(transaction, [pending]));
  }
}

/** If `agentId` is on another machine, forwards the agent's transferable deliveries there and deletes the rest. */
function forwardMail(cluster: ClusterState, agentId: string): void {
  const { store, messages } = cluster.context;
  const owner = agentId === OPERATOR ? undefined : findRemoteOwner(cluster, agentId);
  if (!owner) return;
  const unforwarded = messages.listPendingDeliveries(agentId).filter(({ delivery }) => delivery.forwardedTo !== owner);
  const localOnly = unforwarded.filter((pending) => !isTransferable(pending));
  store.transact((transaction) => {
    for (const pending of unforwarded.filter(isTransferable)) {
      enqueueEnvelope(cluster, transaction, owner, { kind: 'mail', ...convertToMail(pending) }, { agentId });
      messages.markForwarded(transaction, pending.delivery, owner);
      recordDeduplicationKey(cluster.context, transaction, pending.delivery.id);
    }
    messages.deleteDeliveries(transaction, localOnly);
  });
}

/** Reports new progress of the delivery `id` to the machines that retain it. */
function sendReceipts(cluster: ClusterState, id: string): void {
  const { store, tables, messages, agents } = cluster.context;
  const holders = tables.mailHolders.get(id);
  const delivery = messages.deliveries.get(id);
  if (!holders || (delivery && (delivery.status === 'queued' || holders.told))) return;
  const agentId = parseRecipientId(id);
  const recipientExists = agents.table.has(agentId) || findRemoteOwner(cluster, agentId) !== undefined;
  const finalStatus = recipientExists ? 'read' : 'undelivered';
  store.transact((transaction) => {
    for (const machine of holders.machines)
      enqueueReceipt(cluster, transaction, machine, id, delivery ? 'delivered' : finalStatus, delivery?.shown);
    if (delivery) tables.mailHolders.put(transaction, id, { ...holders, told: true });
    else tables.mailHolders.delete(transaction, id);
  });
}

function enqueueReceipt(
  cluster: ClusterState,
  transaction: Transaction,
  machine: string,
  deliveryId: string,
  status: EnvelopeBody<'receipt'>['status'],
  shown = false,
): void {
  const [message = '', agent = ''] = deliveryId.split(':');
  enqueueEnvelope(cluster, transaction, machine, { kind: 'receipt', message, agent, status, shown, deliveredAt: null });
}
