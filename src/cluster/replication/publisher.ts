import { deserializeCommitment } from '../../commitments/index.ts';
import { parseRecipientId } from '../../messages/index.ts';
import type { Entry } from '../../store/types.ts';
import { DAY, HOUR } from '../../util/time.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import { agentRowSchema, type RowKind } from './schemas.ts';

const PUBLISH_BATCH_SIZE = 200;
const CLOSED_ROW_RETENTION_MS = 7 * DAY;

/** The fields that this file reads from a published commitment. */
type PublishedCommitment = { row?: { agent?: string; closedAt?: string } } | null | undefined;

/**
 * Publishes this machine's agents, commitments and attention items under `row.<machine>.<row key>`, where a row key is
 * `<kind>.<id>`.
 */
export class RowPublisher implements Replicator {
  readonly #cluster: ClusterState;
  readonly #publishTask: ReplicatorTask;
  readonly #pruneTask: ReplicatorTask;
  readonly #dirtyRowKeys = new Set<string>();
  /** The commitments that the current commit wrote. `onCommit` records their ownership in one transaction. */
  readonly #writtenCommitmentIds: string[] = [];
  #inFlightCount = 0;
  #lastPruneMs = 0;

  constructor(cluster: ClusterState) {
    const { agents, commitments, messages, notifications } = cluster.context;
    this.#cluster = cluster;
    this.#publishTask = new ReplicatorTask(cluster, (session) => this.#publishDirtyRows(session));
    this.#pruneTask = new ReplicatorTask(cluster, (session) => this.#pruneRows(session));
    cluster.watchTable(agents.table, (id) => this.#dirtyRowKeys.add(`agent.${id}`));
    cluster.watchTable(messages.deliveries, (id) => this.#markAgentDirty(parseRecipientId(id)));
    cluster.watchTable(commitments.storedCommitments, (id, commitment) => {
      this.#dirtyRowKeys.add(`commitment.${id}`);
      const published = cluster.session?.stateBucket.getValue(`row.${cluster.name}.commitment.${id}`);
      this.#markAgentDirty(commitment?.agent ?? (published as PublishedCommitment)?.row?.agent);
      if (commitment) this.#writtenCommitmentIds.push(id);
    });
    // An item is stored by key and published by id, and its deletion reports only the key.
    const itemIdsByKey = new Map(notifications.attentionItems.list().map(({ key, id }) => [key, id]));
    cluster.watchTable(notifications.attentionItems, (key, item) => {
      for (const id of [itemIdsByKey.get(key), item?.id]) if (id) this.#dirtyRowKeys.add(`item.${id}`);
      if (item) itemIdsByKey.set(key, item.id);
      else itemIdsByKey.delete(key);
    });
  }

  start(): void {
    this.#setOwnership(this.#cluster.context.commitments.storedCommitments.listIds(), true);
  }

  onCommit({ changes }: Entry): void {
    // Any table that is keyed by agent id can contribute a field to that agent's row.
    for (const { id } of changes) this.#markAgentDirty(id);
    this.#setOwnership(this.#writtenCommitmentIds.splice(0), true);
    if (this.#dirtyRowKeys.size > 0) this.#publishTask.schedule();
  }

  onConnect(session: NatsSession): Promise<void> {
    const { agents, commitments, notifications, tables } = this.#cluster.context;
    const { stateBucket } = session;
    const prefix = `row.${this.#cluster.name}.`;
    const openKeys = stateBucket.listKeys(prefix).filter((key) => !isClosedCommitment(stateBucket.getValue(key)));
    const commitmentIds = [...commitments.storedCommitments.listIds(), ...tables.ownedCommitments.listIds()];
    const rowKeys = [
      ...openKeys.map((key) => key.slice(prefix.length)),
      ...agents.table.listIds().map((id) => `agent.${id}`),
      ...commitmentIds.map((id) => `commitment.${id}`),
      ...notifications.attentionItems.list().map(({ id }) => `item.${id}`),
    ];
    for (const rowKey of rowKeys) this.#dirtyRowKeys.add(rowKey);
    return this.#publishTask.run(session);
  }

  tick(): void {
    const { session, context } = this.#cluster;
    if (this.#dirtyRowKeys.size > 0) this.#publishTask.schedule();
    if (!session || context.clock.now() - this.#lastPruneMs < HOUR) return;
    this.#lastPruneMs = context.clock.now();
    this.#pruneTask.schedule();
  }

  flush(session: NatsSession): Promise<void> {
    return this.#publishTask.run(session);
  }

  countPending(): Record<string, number> {
    return { 'changed record': this.#dirtyRowKeys.size + this.#inFlightCount };
  }

  #markAgentDirty(id: string | null | undefined): void {
    if (id && this.#cluster.context.agents.table.has(id)) this.#dirtyRowKeys.add(`agent.${id}`);
  }

  async #publishDirtyRows(session: NatsSession): Promise<void> {
    const rowKeys = [...this.#dirtyRowKeys];
    // A row that changes during this pass becomes dirty again, and the next pass publishes it.
    this.#dirtyRowKeys.clear();
    this.#inFlightCount = rowKeys.length;
    const rows = this.#buildRows(rowKeys);
    try {
      for (let start = 0; start < rowKeys.length; start += PUBLISH_BATCH_SIZE) {
        const batch = rowKeys.slice(start, start + PUBLISH_BATCH_SIZE);
        await Promise.all(batch.map((rowKey) => this.#publishRow(session, rowKey, rows.get(rowKey))));
      }
      // A commitment with no row has migrated to another machine, unless it changed again during this pass.
      const removedKeys = rowKeys.filter((rowKey) => !rows.has(rowKey) && !this.#dirtyRowKeys.has(rowKey));
      this.#setOwnership(selectIds(removedKeys, 'commitment'), false);
    } catch (error) {
      for (const rowKey of rowKeys) this.#dirtyRowKeys.add(rowKey);
      throw error;
    } finally {
      this.#inFlightCount = 0;
    }
  }

  async #publishRow({ stateBucket }: NatsSession, rowKey: string, row: object | undefined): Promise<void> {
    const key = `row.${this.#cluster.name}.${rowKey}`;
    const value = row && { origin: this.#cluster.name, row };
    if (JSON.stringify(value) === JSON.stringify(stateBucket.getValue(key))) return;
    await (value ? stateBucket.put(key, value) : stateBucket.remove(key));
  }

  /** Returns the current rows for `rowKeys`, omitting the records that this machine no longer has. */
  #buildRows(rowKeys: readonly string[]): Map<string, object> {
    const { agents, commitments, notifications } = this.#cluster.context;
    const rows = new Map<string, object>();
    for (const agent of selectIds(rowKeys, 'agent').flatMap((id) => agents.table.get(id) ?? []))
      rows.set(`agent.${agent.id}`, agentRowSchema.parse({ ...agents.buildMember(agent), born: agent.createdAt }));
    const commitmentIds = selectIds(rowKeys, 'commitment');
    const closedCommitments = commitments.findClosedCommitments(commitmentIds);
    for (const id of commitmentIds) {
      const stored = commitments.storedCommitments.get(id) ?? closedCommitments.get(id);
      if (stored) rows.set(`commitment.${id}`, deserializeCommitment(stored));
    }
    if (selectIds(rowKeys, 'item').length > 0)
      for (const item of notifications.attentionItems.list()) rows.set(`item.${item.id}`, item);
    return rows;
  }

  /** Deletes the closed commitments that every machine has seen, and purges deletion markers older than an hour. */
  async #pruneRows({ stateBucket, manager, prefix }: NatsSession): Promise<void> {
    const { clock } = this.#cluster.context;
    for (const [key, { value, writtenAt = clock.now() }] of stateBucket.entries) {
      const ageMs = clock.now() - writtenAt;
      if (!key.startsWith(`row.${this.#cluster.name}.`) || ageMs < HOUR) continue;
      if (isClosedCommitment(value) && ageMs > CLOSED_ROW_RETENTION_MS && this.#isSeenByAllMachines(writtenAt)) {
        this.#setOwnership([key.slice(key.lastIndexOf('.') + 1)], false);
        await stateBucket.remove(key);
      }
      if (value !== undefined) continue;
      // A machine that missed the deletion marker detects the deletion on its next connection, when it compares its
      // stored rows with the bucket.
      const seq = stateBucket.getRevision(key) + 1;
      await manager.streams.purge(`KV_${prefix}_state`, { filter: `$KV.${prefix}_state.${key}`, seq });
      if (stateBucket.getValue(key) === undefined) stateBucket.entries.delete(key);
    }
  }

  /** Returns whether every other machine has been connected since `writtenAtMs`, with an hour's margin for clock skew. */
  #isSeenByAllMachines(writtenAtMs: number): boolean {
    return this.#cluster
      .listOtherMachines()
      .every((name) => Date.parse(this.#cluster.heartbeats.getLastSeenAt(name) ?? '') > writtenAtMs + HOUR);
  }

  #setOwnership(commitmentIds: readonly string[], isOwned: boolean): void {
    const { store, tables } = this.#cluster.context;
    store.transact((transaction) => {
      for (const id of commitmentIds) {
        if (tables.ownedCommitments.has(id) === isOwned) continue;
        if (isOwned) tables.ownedCommitments.put(transaction, id, true);
        else tables.ownedCommitments.delete(transaction, id);
      }
    });
  }
}

function selectIds(rowKeys: readonly string[], kind: RowKind): string[] {
  return rowKeys.filter((rowKey) => rowKey.startsWith(`${kind}.`)).map((rowKey) => rowKey.slice(kind.length + 1));
}

function isClosedCommitment(value: unknown): boolean {
  return !!(value as PublishedCommitment)?.row?.closedAt;
}
