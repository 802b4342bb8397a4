// Recovers the envelopes that NATS acknowledged and then lost, or whose recipient was removed from the team.
// Recipients ignore duplicates, so an envelope is published again whenever its loss is possible.
import type { Transaction } from '../../store/transaction.ts';
import type { ClusterTables } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { receiveHandover } from '../migration/release-agent.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import type { OutboundEnvelope } from './envelopes.ts';

export interface UnconsumedEnvelope {
  outbound: OutboundEnvelope;
  /** The sequence number of the message in the queue's stream. */
  sequence: number;
}

/** Retains a published handover, call or outcome. Mail needs no retention, since its sender keeps it until it is read. */
export function storeUnconsumedEnvelope(
  { unconsumed }: ClusterTables,
  transaction: Transaction,
  outbound: OutboundEnvelope,
  sequence: number,
): void {
  const { body } = outbound.letter;
  // Only the machine that made a call repeats it. A machine that forwarded the call does not.
  const isAwaited = (body.kind === 'outcome' || (body.kind === 'call' && body.hops === 0)) && !body.quiet;
  if (isAwaited || body.kind === 'handover') unconsumed.put(transaction, outbound.slot, { outbound, sequence });
}

/** Returns the replicator that repeats unread mail and pending calls after the team's streams were recreated. */
export function createEpochMonitor(cluster: ClusterState): Replicator {
  const { store, tables, messages } = cluster.context;
  cluster.watchTable(tables.machines, (name, machine) => machine || failPendingCalls(cluster, name));
  return {
    onConnect: ({ stateBucket, queueCreatedAt }) => {
      // A NATS cluster can lose either stream without the other.
      const epoch = `${stateBucket.createdAt} ${queueCreatedAt}`;
      if (tables.epochs.get('main') === epoch) return;
      store.transact((transaction) => {
        messages.clearForwarding(transaction);
        for (const outbound of tables.pendingCalls.list()) tables.outbound.put(transaction, outbound.slot, outbound);
        tables.epochs.put(transaction, 'main', epoch);
      });
    },
  };
}

/** Returns the replicator that releases consumed envelopes, and publishes again those that NATS may have lost. */
export function createRedelivery(cluster: ClusterState): Replicator {
  const { store, tables } = cluster.context;
  const releaseTask = new ReplicatorTask(cluster, (session) => releaseConsumedEnvelopes(cluster, session));
  cluster.watchTable(tables.machines, (name, machine) => machine || recoverHandovers(cluster, name));
  return {
    onConnect: async (session) => {
      // A message that left the stream while this machine was disconnected was either consumed or lost.
      const missing: OutboundEnvelope[] = [];
      for (const record of tables.unconsumed.list())
        if (!(await isInStream(session, record))) missing.push(record.outbound);
      store.transact((transaction) => {
        for (const outbound of missing) {
          tables.unconsumed.delete(transaction, outbound.slot);
          if (outbound.letter.body.kind !== 'call' || tables.pendingCalls.has(outbound.letter.id))
            tables.outbound.put(transaction, outbound.slot, outbound);
        }
      });
    },
    tick: () => {
      if (tables.unconsumed.listIds().length > 0) releaseTask.schedule();
    },
    flush: (session) => releaseTask.run(session),
  };
}

/**
 * Deletes the retained envelopes that are no longer in the stream. Within one session, a message leaves a work-queue
 * stream only by being consumed.
 */
async function releaseConsumedEnvelopes({ context }: ClusterState, session: NatsSession): Promise<void> {
  const { unconsumed } = context.tables;
  const consumed: UnconsumedEnvelope[] = [];
  for (const recipientQueue of Map.groupBy(unconsumed.list(), ({ outbound }) => outbound.to).values()) {
    for (const record of recipientQueue) {
      if (await isInStream(session, record)) break;
      consumed.push(record);
    }
  }
  if (consumed.length === 0) return;
  const { created } = await session.manager.streams.info(session.queueStream);
  if (created !== session.queueCreatedAt)
    throw new Error(
      `the stream ${session.queueStream} was recreated: its creation time is ${created}, expected ${session.queueCreatedAt}`,
    );
  context.store.transact((transaction) => {
    for (const record of consumed)
      if (unconsumed.get(record.outbound.slot) === record) unconsumed.delete(transaction, record.outbound.slot);
  });
}

async function isInStream(
  { manager, queueStream }: NatsSession,
  { outbound, sequence }: UnconsumedEnvelope,
): Promise<boolean> {
  const message = await manager.streams.getMessage(queueStream, { seq: sequence });
  // After a data loss, the sequence number can belong to another message.
  return message?.string().includes(outbound.letter.id) ?? false;
}

function failPendingCalls({ context, rpcClient }: ClusterState, machine: string): void {
  const message = `Machine "${machine}" was removed from the team before it answered.`;
  const error = { code: 'unknown_machine', message, hint: '' };
  for (const { to, letter: envelope } of context.tables.pendingCalls.list()) {
    if (to !== machine || envelope.body.kind !== 'call') continue;
    const { operation, caller, quiet } = envelope.body;
    rpcClient.receiveOutcome(machine, {
      kind: 'outcome',
      call: envelope.id,
      operation,
      caller,
      quiet,
      error,
      notes: [],
    });
  }
}

/** Routes the commitments that the removed `machine` never received to their agent's machine, or else to this one. */
function recoverHandovers(cluster: ClusterState, machine: string): void {
  const { store, tables } = cluster.context;
  const undelivered = tables.unconsumed.list().flatMap(({ outbound }) => (outbound.to === machine ? outbound : []));
  for (const { letter: envelope } of undelivered)
    if (envelope.body.kind === 'handover') receiveHandover(cluster, envelope.body.row);
  store.transact((transaction) => {
    for (const { slot } of undelivered) tables.unconsumed.delete(transaction, slot);
  });
}
