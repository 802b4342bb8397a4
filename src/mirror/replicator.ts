// Schedules the mirror's scans and its exchanges with NATS, for one membership of a team.
import type { JoinedCluster, NatsSession, Replicator } from '../cluster/index.ts';
import { ReplicatorTask } from '../cluster/nats/index.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { memoryChangedEvent } from '../memory/index.ts';
import type { Awaitable } from '../util/async.ts';
import { MINUTE } from '../util/time.ts';
import {
  getItemKey,
  ITEM_KIND_LABELS,
  ITEM_KINDS,
  type ItemRecord,
  type ItemRef,
  type MirrorContext,
  type StashEntry,
} from './context.ts';
import { listPendingDeletions, rebuildDirectory, reconcileMissingItems, resolvePendingDeletions } from './deletions.ts';
import { exchangeItems, restoreStashEntry } from './exchange.ts';
import { Replica } from './replica.ts';
import { RetentionMonitor } from './retention.ts';
import { scanReplica } from './scan.ts';
import { MirrorTransport, REJECTIONS_KEY_PREFIX } from './transport.ts';
import { exchangeRejections, listAllRejections } from './validation.ts';

/** The delay that coalesces the multiple file events of one editor save into one scan. */
const DEBOUNCE_MS = 50;
/** A periodic full scan is needed because the kernel silently drops events when its queue is full. */
const FULL_SCAN_INTERVAL_MS = 10 * MINUTE;

export class MirrorReplicator implements Replicator {
  readonly cluster: JoinedCluster;
  readonly #context: MirrorContext;
  readonly #replica: Replica;
  readonly #retentionMonitor: RetentionMonitor;
  readonly #syncTask: ReplicatorTask;
  readonly #transports = new WeakMap<NatsSession, MirrorTransport>();
  #scanTimer: NodeJS.Timeout | undefined;
  #lastFullScanAt = performance.now();

  constructor(context: MirrorContext, cluster: JoinedCluster) {
    this.cluster = cluster;
    this.#context = context;
    this.#replica = new Replica(context, cluster, () => this.#scheduleScan());
    this.#retentionMonitor = new RetentionMonitor(this.#replica);
    this.#syncTask = new ReplicatorTask(cluster, (session) => this.#syncWithNats(session));
  }

  start(): void {
    const replica = this.#replica;
    const { memory, store } = this.#context;
    const unsubscribeFunctions = [
      memory.facts.subscribe((key) => replica.markChanged('fact', key)),
      // The user's global deny rules are in a directory that the mirror does not watch.
      store.subscribeToEvent(memoryChangedEvent, ({ id }) => replica.markChanged('note', `${id}.md`)),
    ];
    this.cluster.leaveSignal.addEventListener('abort', () => {
      for (const unsubscribe of unsubscribeFunctions) unsubscribe();
      for (const adapter of Object.values(replica.adapters)) adapter.close?.();
    });
    for (const kind of ITEM_KINDS) replica.markChanged(kind);
    // The first scan follows no burst of changes, so it needs no quiet period.
    replica.lastChangedAt.clear();
    this.#runInBackground(() =>
      replica.runWithLock(() => {
        for (const kind of ITEM_KINDS)
          if (replica.adapters[kind].isIntact?.() === false) rebuildDirectory(replica, kind);
        return scanReplica(replica);
      }),
    );
  }

  onConnect(session: NatsSession): void {
    this.#syncTask.schedule(session);
  }

  tick(): void {
    const replica = this.#replica;
    for (const kind of ITEM_KINDS) replica.adapters[kind].pollChanges?.();
    if (performance.now() - this.#lastFullScanAt > FULL_SCAN_INTERVAL_MS) {
      this.#lastFullScanAt = performance.now();
      for (const kind of ITEM_KINDS) replica.markChanged(kind);
    }
    if (replica.missingKeys.size > 0 || replica.wipedKinds.size > 0) this.#scheduleScan();
    if (this.#context.displacedTable.listIds().length > 0) this.#runInBackground(() => this.#retentionMonitor.tick());
  }

  async flush(session: NatsSession): Promise<void> {
    await this.#runAfterScan(() => {});
    await this.#syncTask.run(session);
  }

  countPending(): Record<string, number> {
    const replica = this.#replica;
    const unsentItems = replica.listItems().filter((item) => !item.sent && item.held !== 'here');
    const items = [...unsentItems, ...replica.listMissingItems(), ...this.#listUnscannedItems()];
    const kindsByKey = new Map(items.map((item) => [getItemKey(item), item.kind]));
    const kinds = [...kindsByKey].flatMap(([key, kind]) => (replica.outboundRejections.has(key) ? [] : kind));
    return Object.fromEntries(
      ITEM_KINDS.map((kind) => [ITEM_KIND_LABELS[kind], kinds.filter((other) => other === kind).length]),
    );
  }

  async forgetMachine(session: NatsSession, name: string): Promise<void> {
    await (await session.openBucket('mirror')).remove(REJECTIONS_KEY_PREFIX + name);
  }

  listPendingDeletions(): ItemRecord[] {
    return listPendingDeletions(this.#replica);
  }

  listRejections(): ReturnType<typeof listAllRejections> {
    return listAllRejections(this.#replica);
  }

  resolvePendingDeletions(isConfirmed: boolean): Promise<ItemRecord[]> {
    return this.#runAfterScan(() => resolvePendingDeletions(this.#replica, isConfirmed));
  }

  restoreStashEntry(id: string): Promise<StashEntry & { replaced: string | null }> {
    return this.#runAfterScan(() => restoreStashEntry(this.#replica, id));
  }

  /** Inspects every displaced file, so that the stash includes all writes up to now. */
  stashLateWrites(): Promise<void> {
    return this.#replica.runWithLock(() => this.#retentionMonitor.stashLateWrites());
  }

  /** Records the local changes, runs `task` under the same lock, and schedules an exchange. */
  async #runAfterScan<Result>(task: () => Awaitable<Result>): Promise<Result> {
    const replica = this.#replica;
    try {
      return await replica.runWithLock(async () => {
        for (const kind of ITEM_KINDS) replica.adapters[kind].pollChanges?.();
        await scanReplica(replica);
        await reconcileMissingItems(replica);
        return task();
      });
    } finally {
      this.#syncTask.schedule();
    }
  }

  #scheduleScan(): void {
    this.#scanTimer ??= setTimeout(() => {
      this.#scanTimer = undefined;
      this.#runInBackground(() => this.#runAfterScan(() => {}));
    }, DEBOUNCE_MS).unref();
  }

  #runInBackground(task: () => Promise<unknown>): void {
    void runInBackground(this.#context, 'scan the mirrored items', () =>
      task().catch((error) => {
        if (!this.cluster.leaveSignal.aborted) throw error;
      }),
    );
  }

  async #syncWithNats(session: NatsSession): Promise<void> {
    const replica = this.#replica;
    const existingTransport = this.#transports.get(session);
    const transport = existingTransport ?? (await this.#openTransport(session));
    await exchangeItems(replica, transport);
    await exchangeRejections(replica, transport);
    if (!existingTransport) await transport.deleteOrphanedBlobs();
    const isWiped = (key: string): boolean =>
      replica.wipedKinds.values().some((kind) => key.startsWith(`item.${kind}.`));
    if (replica.pendingKeys.values().some((key) => !isWiped(key))) this.#syncTask.schedule(session);
  }

  async #openTransport(session: NatsSession): Promise<MirrorTransport> {
    const bucket = await session.openBucket('mirror');
    const transport = new MirrorTransport(this.#replica, session, bucket, () => this.#syncTask.schedule(session));
    this.#transports.set(session, transport);
    // The server may have lost its store since the last session, so every item is compared.
    for (const key of this.#context.itemTable.listIds()) this.#replica.pendingKeys.add(key);
    return transport;
  }

  /** Returns the items that have changed since the last scan. */
  #listUnscannedItems(): ItemRef[] {
    const replica = this.#replica;
    return [...replica.pendingScans].flatMap(([kind, { names }]) =>
      Array.from(names, (name) => ({ kind, name })).filter((item) => {
        try {
          return replica.adapters[kind].getFingerprint(item.name) !== replica.getItem(item).stamp;
        } catch {
          return false;
        }
      }),
    );
  }
}
