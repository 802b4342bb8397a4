import type { NotificationLeader, OutboxEntry } from '../../notifications/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import type { Notice } from './notice-relay.ts';

export interface NoticeProgress {
  /** The channels for which this machine created an outbox entry. */
  channels: string[];
  /** The receipts of the channels that have received the notice from this machine. */
  taken: Notice['taken'];
}

/** On the leader, converts each notice into local outbox entries, and writes the channels' receipts to the notice. */
export class NoticeSender implements Replicator, NotificationLeader {
  readonly #cluster: ClusterState;
  readonly #reconcileTask: ReplicatorTask;
  /** The keys of the notices, in the current session, that a channel may still have to receive. */
  #openKeys = new Set<string>();

  constructor(cluster: ClusterState) {
    const { noticeProgress } = cluster.context.tables;
    this.#cluster = cluster;
    this.#reconcileTask = new ReplicatorTask(cluster, async (session) => {
      const keys = new Set([...this.#openKeys, ...noticeProgress.listIds()]);
      await Promise.all([...keys].map((key) => this.#reconcileNotice(session, key)));
    });
    cluster.watchTable(noticeProgress, (_key, progress) => progress && this.#reconcileTask.schedule());
  }

  onConnect(session: NatsSession): void {
    const { noticeRelay } = this.#cluster;
    this.#openKeys = new Set();
    noticeRelay.getBucket(session).watch('', (key) => {
      if (!noticeRelay.findNotice(session, key)?.parcel) return void this.#openKeys.delete(key);
      this.#openKeys.add(key);
      if (this.isLeader()) this.#reconcileTask.schedule();
    });
  }

  tick(): void {
    const { session, context } = this.#cluster;
    if (session && this.#openKeys.size + context.tables.noticeProgress.listIds().length > 0)
      this.#reconcileTask.schedule();
  }

  flush(session: NatsSession): Promise<void> {
    return this.#reconcileTask.run(session);
  }

  isLeader(): boolean {
    return this.#cluster.lease.isLeader();
  }

  /** Removes the outbox entries that another leader has sent, and then verifies the lease with a round trip. */
  async confirmLeadership(): Promise<boolean> {
    const { session, noticeRelay, rowSubscriber, lease } = this.#cluster;
    if (!session || !lease.isLeader()) return false;
    try {
      await Promise.all([noticeRelay.getBucket(session).catchUp(), session.stateBucket.catchUp()]);
      rowSubscriber.storeReceivedRows();
      await this.#reconcileTask.run(session);
      return await lease.renewLease(session);
    } catch (error) {
      session.close(error);
      return false;
    }
  }

  recordSent(
    transaction: Transaction,
    entries: readonly OutboxEntry[],
    shownEntries: readonly OutboxEntry[],
    post: number | undefined,
  ): void {
    const { noticeProgress } = this.#cluster.context.tables;
    for (const entry of entries) {
      const progress = noticeProgress.get(entry.notice ?? '');
      if (!progress || !entry.notice) continue;
      const receipt = { shown: shownEntries.includes(entry), post: post ?? null };
      noticeProgress.put(transaction, entry.notice, {
        ...progress,
        taken: { ...progress.taken, [entry.channel]: receipt },
      });
    }
  }

  async #reconcileNotice(session: NatsSession, key: string): Promise<void> {
    const { noticeRelay, context } = this.#cluster;
    const { store, tables, notifications } = context;
    const notice = noticeRelay.findNotice(session, key);
    const progress = tables.noticeProgress.get(key);
    const deleteEntries = (transaction: Transaction, channels: string[]): void =>
      notifications.deleteOutboxEntries(
        transaction,
        channels.map((channel) => ({ id: `${key}:${channel}` })),
      );
    if (!progress) return void (notice && this.isLeader() && this.#acceptNotice(key, notice));
    if (!notice?.parcel) {
      return store.transact((transaction) => {
        deleteEntries(transaction, progress.channels);
        tables.noticeProgress.delete(transaction, key);
      });
    }
    const queuedChannels = progress.channels.filter((channel) => notifications.outboxEntries.has(`${key}:${channel}`));
    // Another machine held the lease in the meantime, and sent the notice to these channels.
    const sentChannels = queuedChannels.filter((channel) => channel in notice.taken);
    store.transact((transaction) => deleteEntries(transaction, sentChannels));
    const taken = { ...progress.taken, ...notice.taken };
    const isComplete = queuedChannels.every((channel) => channel in taken);
    if (!isComplete && Object.keys(taken).length === Object.keys(notice.taken).length) return;
    // Receipts are written even without the lease, so that the next leader does not repeat the notice.
    const bucket = noticeRelay.getBucket(session);
    await bucket.swap(key, { ...notice, taken, parcel: isComplete ? null : notice.parcel }, bucket.getRevision(key));
  }

  /** Creates an outbox entry for each channel that has not received the notice `key`. */
  #acceptNotice(key: string, { parcel: content, taken }: Notice): void {
    if (!content) return;
    const { store, tables, notifications } = this.#cluster.context;
    const channels = notifications.listChannelNames().filter((channel) => !(channel in taken));
    const decision = { ...content.decision, signals: [] };
    const entries = channels.map((channel) => ({
      ...content,
      decision,
      id: `${key}:${channel}`,
      channel,
      notice: key,
    }));
    store.transact((transaction) => {
      notifications.putOutboxEntries(transaction, entries);
      tables.noticeProgress.put(transaction, key, { channels, taken: {} });
    });
  }
}
