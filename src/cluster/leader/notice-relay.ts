// A notice is a notification in the shared bucket `voice`. Any machine publishes one, and the leader sends it to the
// channels. The bucket records which channels have received it, so that the next leader does not repeat it.
import { z } from 'zod';
import {
  LEADER_CHANNEL,
  NOTIFICATION_KINDS,
  type OutboxEntry,
  userHeldEvent,
  userSendEvent,
} from '../../notifications/index.ts';
import { newAgentNameSchema } from '../../protocol/agent-names.ts';
import type { Transaction } from '../../store/transaction.ts';
import { hashContent } from '../../util/ids.ts';
import { DAY } from '../../util/time.ts';
import { machineNameSchema } from '../config.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import type { Bucket } from '../nats/bucket.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import {
  makeNullable,
  notificationTextSchema,
  recordIdSchema,
  shortTextSchema,
  timestampSchema,
} from '../replication/schemas.ts';
import { recordDeduplicationKey } from '../rpc/envelopes.ts';

const NOTICE_TTL_MS = 14 * DAY;

const decisionSchema = z.object({
  id: recordIdSchema,
  at: timestampSchema,
  verdict: z.enum(['sent', 'held', 'rerouted']),
  reason: shortTextSchema,
  kind: z.enum(NOTIFICATION_KINDS).exclude(['reply']),
  text: notificationTextSchema,
  agent_id: makeNullable(newAgentNameSchema),
  commitment_id: makeNullable(recordIdSchema),
  attention_id: makeNullable(recordIdSchema),
});

const noticeSchema = z.object({
  origin: machineNameSchema,
  /** The notification's content, or `null` once no channel is waiting for the notice. */
  parcel: z
    .object({ decision: decisionSchema, subject: makeNullable(shortTextSchema), item: makeNullable(shortTextSchema) })
    .nullable(),
  /** The receipts by channel. `shown` is false if a digest counted the notice without showing its text. */
  taken: z.record(shortTextSchema, z.object({ shown: z.boolean(), post: makeNullable(z.number()) })),
});

export type Notice = z.output<typeof noticeSchema>;

/** Publishes this machine's notifications as notices, and keeps each in the outbox until the leader has sent it. */
export class NoticeRelay implements Replicator {
  readonly #cluster: ClusterState;
  readonly #publishTask: ReplicatorTask;
  readonly #buckets = new WeakMap<NatsSession, Bucket>();

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
    this.#publishTask = new ReplicatorTask(cluster, async (session) => {
      const entries = this.#listPendingEntries();
      // The leader needs the attention item to offer its answers, so the rows are published first.
      if (entries.length > 0) await cluster.rowPublisher.flush(session);
      await Promise.all(entries.map((entry) => this.#reconcileEntry(session, entry)));
    });
    cluster.watchTable(cluster.context.notifications.outboxEntries, (_id, entry) => {
      if (entry?.channel === LEADER_CHANNEL) this.#publishTask.schedule();
    });
  }

  async onConnect(session: NatsSession): Promise<void> {
    const bucket = await session.openBucket('voice', { ttl: NOTICE_TTL_MS });
    this.#buckets.set(session, bucket);
    bucket.watch('', (key, { value }) => {
      const notice = this.findNotice(session, key);
      if (notice?.origin === this.#cluster.name) this.#publishTask.schedule(session);
      else if (notice) this.#emitRemoteNotice(key, notice);
      else if (value !== undefined) this.#cluster.rejectRecord(`voice.${key}`, 'expected a valid notice');
    });
  }

  tick(): void {
    if (this.#cluster.session && this.#listPendingEntries().length > 0) this.#publishTask.schedule();
  }

  flush(session: NatsSession): Promise<void> {
    return this.#publishTask.run(session);
  }

  countPending(): Record<string, number> {
    const { session } = this.#cluster;
    const isUnpublished = (entry: OutboxEntry): boolean => !session || !this.findNotice(session, getNoticeKey(entry));
    return { 'user message': this.#listPendingEntries().filter(isUnpublished).length };
  }

  /** Returns the notice bucket of `session`, for which `onConnect` must have run. */
  getBucket(session: NatsSession): Bucket {
    return this.#buckets.get(session) as Bucket;
  }

  findNotice(session: NatsSession, key: string): Notice | undefined {
    return noticeSchema.safeParse(this.getBucket(session).getValue(key)).data;
  }

  #listPendingEntries(): OutboxEntry[] {
    return this.#cluster.context.notifications.outboxEntries.list().filter(({ channel }) => channel === LEADER_CHANNEL);
  }

  async #reconcileEntry(session: NatsSession, entry: OutboxEntry): Promise<void> {
    const { store, clock, notifications } = this.#cluster.context;
    const bucket = this.getBucket(session);
    const key = getNoticeKey(entry);
    const notice = this.findNotice(session, key);
    const { decision, subject, item } = entry;
    // After the TTL, a missing key no longer proves that the notice was never sent.
    const shouldSend = !notifications.isEntryObsolete(entry) && clock.now() - Date.parse(decision.at) < NOTICE_TTL_MS;
    const origin = this.#cluster.name;
    if (!notice && shouldSend)
      await bucket.swap(key, { origin, parcel: { decision, subject, item }, taken: {} }, bucket.getRevision(key));
    else if (notice?.origin !== origin)
      store.transact((transaction) => notifications.deleteOutboxEntries(transaction, [entry]));
    else if (notice.parcel && !shouldSend) await bucket.swap(key, { ...notice, parcel: null }, bucket.getRevision(key));
    else {
      store.transact((transaction) => {
        this.#applyReceipts(transaction, entry, notice);
        if (!notice.parcel) notifications.deleteOutboxEntries(transaction, [entry]);
      });
    }
  }

  /**
   * Resolves a `result` item once a channel has shown it. For other kinds, records the chat messages that show the
   * item.
   */
  #applyReceipts(transaction: Transaction, { item: itemKey, decision }: OutboxEntry, { taken }: Notice): void {
    const { notifications } = this.#cluster.context;
    const item = notifications.attentionItems.get(itemKey ?? '');
    const receipts = Object.entries(taken).filter(([, receipt]) => receipt.shown);
    if (!item || item.id !== decision.attention_id || !receipts[0]) return;
    if (item.kind === 'result') notifications.resolveItem(transaction, item.key, `taken by ${receipts[0][0]}`);
    else {
      const posts = receipts.flatMap(([channel, { post }]) => (post ? `${channel}:${post}` : []));
      notifications.addItemPosts(transaction, item.key, posts);
    }
  }

  /** Emits another machine's notice on the local feed, once for each `key`. */
  #emitRemoteNotice(key: string, { origin, parcel: content }: Notice): void {
    const { context } = this.#cluster;
    if (!content || context.tables.deduplicationKeys.has(`voice:${key}`)) return;
    const event = content.decision.verdict === 'held' ? userHeldEvent : userSendEvent;
    context.store.transact((transaction) => {
      recordDeduplicationKey(context, transaction, `voice:${key}`);
      transaction.emit(event, { ...content.decision, signals: [], machine: origin });
    });
  }
}

/**
 * Returns the notice key of an outbox entry. A dead letter's key derives from its item key, so that the commitment's
 * owner and the leader produce the same notice.
 */
function getNoticeKey({ decision, item }: OutboxEntry): string {
  return decision.kind === 'dead-letter' && item ? getDeadLetterNoticeKey(item) : decision.id;
}

export function getDeadLetterNoticeKey(itemKey: string): string {
  return hashContent(itemKey);
}
