// Transports envelopes through one work-queue stream, which retains a machine's envelopes while it is offline.
import { AckPolicy, JetStreamApiCodes } from '@nats-io/jetstream';
import { z } from 'zod';
import { formatIssues } from '../../framework/inputs.ts';
import { DAY, HOUR } from '../../util/time.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { receiveHandover } from '../migration/release-agent.ts';
import { parseJson } from '../nats/bucket.ts';
import { ignoreApiError } from '../nats/jetstream.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import { type NatsSession, readBlob, removeBlob, writeBlob } from '../nats/session.ts';
import { type Envelope, envelopeSchema, type OutboundEnvelope } from './envelopes.ts';
import { acceptMail, receiveReceipt } from './mail.ts';
import { storeUnconsumedEnvelope } from './redelivery.ts';
import { receiveCall } from './server.ts';

const PUBLISH_BATCH_SIZE = 100;
/** A pull request is lost together with the NATS node that holds it, and the client renews it only after this time. */
const PULL_TIMEOUT_MS = 4000;
const DEDUPLICATION_KEY_RETENTION_MS = 30 * DAY;

/** Replaces an envelope that is too large for one NATS message. */
const blobReferenceSchema = z.object({ blob: z.string().regex(/^letter\/[\w.-]+$/) });

export class EnvelopeQueue implements Replicator {
  readonly #cluster: ClusterState;
  readonly #publishTask: ReplicatorTask;
  #lastPruneMs = 0;

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
    this.#publishTask = new ReplicatorTask(cluster, (session) => this.#publishEnvelopes(session));
    cluster.watchTable(cluster.context.tables.outbound, (_slot, outbound) => outbound && this.#publishTask.schedule());
  }

  /** Starts to consume this machine's envelopes, in order, until `session` closes. */
  async onConnect(session: NatsSession): Promise<void> {
    const { manager, jetStream, prefix, queueStream: stream } = session;
    const { name } = this.#cluster;
    // A new consumer redelivers immediately, and in order, the messages that the last session did not acknowledge.
    await manager.consumers.delete(stream, name).catch(ignoreApiError(JetStreamApiCodes.ConsumerNotFound));
    const filter_subject = `${prefix}.post.${name}.>`;
    await manager.consumers.add(stream, { durable_name: name, filter_subject, ack_policy: AckPolicy.Explicit });
    const consumer = await jetStream.consumers.get(stream, name);
    const messages = await consumer.consume({ abort_on_missing_resource: true, expires: PULL_TIMEOUT_MS });
    const consumeMessages = async (): Promise<never> => {
      for await (const message of messages) await this.#processMessage(session, message, () => message.ack());
      throw new Error(`the consumer "${name}" of stream ${stream} ended while the NATS connection was open`);
    };
    session.signal.addEventListener('abort', () => messages.stop());
    consumeMessages().catch(session.close);
  }

  tick(): void {
    const { session, context } = this.#cluster;
    if (session && context.tables.outbound.listIds().length > 0) this.#publishTask.schedule();
    this.#pruneDeduplicationKeys();
  }

  flush(session: NatsSession): Promise<void> {
    return this.#publishTask.run(session);
  }

  countPending(): Record<string, number> {
    return { letter: this.#cluster.context.tables.outbound.listIds().length };
  }

  /**
   * Consumes the envelopes about `agentId` from the queue of its previous, offline `machine`. That machine would
   * forward them when it reconnects, by which time the agent may be on a third machine that cannot deduplicate them.
   */
  async drainAgentEnvelopes(session: NatsSession, machine: string, agentId: string): Promise<void> {
    const { streams } = session.manager;
    const stream = session.queueStream;
    const next_by_subj = formatSubject(session, machine, agentId, '*');
    for (let seq = 1; ;) {
      const message = await streams.getMessage(stream, { seq, next_by_subj } as never);
      if (!message) return;
      // The deletion fails if `machine` has reconnected and just consumed the message itself.
      await this.#processMessage(session, message, () =>
        streams.deleteMessage(stream, message.seq, false).catch(ignoreApiError()),
      );
      seq = message.seq + 1;
    }
  }

  async #publishEnvelopes(session: NatsSession): Promise<void> {
    const { store, tables } = this.#cluster.context;
    const pending = tables.outbound.list();
    for (let start = 0; start < pending.length; start += PUBLISH_BATCH_SIZE) {
      const batch = pending.slice(start, start + PUBLISH_BATCH_SIZE);
      const payloads: Buffer[] = [];
      for (const outbound of batch) payloads.push(await encodeEnvelope(session, outbound));
      const acknowledgements = await Promise.all(
        batch.map(({ to, about, letter: envelope }, index) =>
          session.jetStream.publish(formatSubject(session, to, about, envelope.origin), payloads[index]),
        ),
      );
      store.transact((transaction) => {
        for (const [index, outbound] of batch.entries()) {
          // A row that was replaced during the publication must be published again.
          if (tables.outbound.get(outbound.slot) !== outbound) continue;
          tables.outbound.delete(transaction, outbound.slot);
          storeUnconsumedEnvelope(tables, transaction, outbound, acknowledgements[index]?.seq ?? 0);
        }
      });
    }
  }

  /** Commits the effect of `message`, then calls `acknowledge`, and then removes the blob that held its envelope. */
  async #processMessage(
    session: NatsSession,
    message: { subject: string; string(): string },
    acknowledge: () => unknown,
  ): Promise<void> {
    const payload = parseJson(message.string());
    const blobName = blobReferenceSchema.safeParse(payload).data?.blob;
    const blobBytes = blobName ? await readBlob(session, blobName) : undefined;
    // A missing blob means that the message was processed before, and only its acknowledgement was lost.
    if (blobName && !blobBytes) return void (await acknowledge());
    session.signal.throwIfAborted();
    const { data: envelope, error } = envelopeSchema.safeParse(blobBytes ? parseJson(blobBytes.toString()) : payload);
    const sender = message.subject.split('.').at(-1);
    if (!envelope) this.#cluster.rejectRecord(message.subject, formatIssues(error));
    else if (envelope.origin === sender) dispatchEnvelope(this.#cluster, envelope);
    else this.#cluster.rejectRecord(message.subject, `the origin is "${envelope.origin}"; expected "${sender}"`);
    await acknowledge();
    if (blobName) await removeBlob(session, blobName);
  }

  #pruneDeduplicationKeys(): void {
    const { store, tables, clock } = this.#cluster.context;
    if (clock.now() - this.#lastPruneMs < HOUR) return;
    this.#lastPruneMs = clock.now();
    const cutoffMs = clock.now() - DEDUPLICATION_KEY_RETENTION_MS;
    store.transact((transaction) => {
      for (const key of tables.deduplicationKeys.listIds())
        if ((tables.deduplicationKeys.get(key) ?? 0) < cutoffMs) tables.deduplicationKeys.delete(transaction, key);
    });
  }
}

function formatSubject({ prefix }: NatsSession, to: string, agentId: string | null, from: string): string {
  return `${prefix}.post.${to}.${agentId ?? '_'}.${from}`;
}

/** Returns the payload for an envelope. Uploads a large envelope as a blob, and returns a reference to it. */
async function encodeEnvelope(session: NatsSession, { slot, letter: envelope }: OutboundEnvelope): Promise<Buffer> {
  const bytes = Buffer.from(JSON.stringify(envelope));
  if (bytes.length < (session.connection.info?.max_payload ?? 0) / 2) return bytes;
  await writeBlob(session, `letter/${slot}`, bytes);
  return Buffer.from(JSON.stringify({ blob: `letter/${slot}` }));
}

/** Commits the effect of an envelope. Delivery is at least once, so every handler is idempotent. */
function dispatchEnvelope(cluster: ClusterState, { id, origin, body }: Envelope): void {
  if (body.kind === 'mail')
    cluster.context.store.transact((transaction) => acceptMail(cluster, transaction, origin, body));
  else if (body.kind === 'receipt') receiveReceipt(cluster.context, body);
  else if (body.kind === 'call') receiveCall(cluster.context, id, body);
  else if (body.kind === 'outcome') cluster.rpcClient.receiveOutcome(origin, body);
  else receiveHandover(cluster, body.row);
}
