import type { JoinedCluster } from '../cluster/index.ts';
import { type Awaitable, KeyedQueue } from '../util/async.ts';
import type { ReplicaAdapter } from './adapters/adapter.ts';
import { createFactAdapter, createNoteAdapter, createProjectStateAdapter } from './adapters/memory.ts';
import { createSharedFileAdapter } from './adapters/shared-files.ts';
import {
  type DeletionSide,
  getItemKey,
  type ItemKind,
  type ItemRecord,
  type ItemRef,
  type MirrorContext,
  type Rejection,
} from './context.ts';
import { ABSENT_VERSION, createSuccessorVersion, type Version } from './sync-rule.ts';

/** This machine's copy of the mirrored items. All in-memory state here is rebuilt by the scan that follows a start. */
export class Replica {
  readonly context: MirrorContext;
  readonly cluster: JoinedCluster;
  readonly adapters: Record<ItemKind, ReplicaAdapter>;
  /** The items that may have changed since the last scan. */
  readonly pendingScans = new Map<ItemKind, { names: Set<string>; isFullScan: boolean }>();
  /** The monotonic time of each kind's last change that may be a removal. */
  readonly lastChangedAt = new Map<ItemKind, number>();
  /** The kinds whose directory is missing or was wiped. */
  readonly wipedKinds = new Set<ItemKind>();
  /** The keys that the next exchange with NATS compares. */
  readonly pendingKeys = new Set<string>();
  /** The keys of items that are missing locally, and are not recorded as deleted yet. */
  readonly missingKeys = new Set<string>();
  /** By key, the local items that must not be sent. */
  readonly outboundRejections = new Map<string, Rejection>();
  /** By key, the rejected remote items. An item is not fetched again while its `validationKey` is unchanged. */
  readonly inboundRejections = new Map<string, Rejection & { validationKey: string | undefined }>();
  /** The monotonic times of the recent deletions that needed no confirmation. */
  readonly deletionTimes: Record<DeletionSide, number[]> = { here: [], elsewhere: [] };
  readonly #scheduleScan: () => void;
  readonly #lock = new KeyedQueue<void>();

  constructor(context: MirrorContext, cluster: JoinedCluster, scheduleScan: () => void) {
    this.context = context;
    this.cluster = cluster;
    this.#scheduleScan = scheduleScan;
    this.adapters = {
      note: createNoteAdapter(context, (name) => this.markChanged('note', name)),
      fact: createFactAdapter(context),
      state: createProjectStateAdapter(context, (name) => this.markChanged('state', name)),
      file: createSharedFileAdapter(context, (name) => this.markChanged('file', name)),
    };
  }

  /** Schedules a scan of the item `name`, or of every item of `kind` if `name` is omitted. */
  markChanged(kind: ItemKind, name?: string): void {
    const pendingScan = this.pendingScans.getOrInsert(kind, { names: new Set(), isFullScan: false });
    if (name === undefined) {
      pendingScan.isFullScan = true;
      this.lastChangedAt.set(kind, performance.now());
    } else pendingScan.names.add(name);
    this.#scheduleScan();
  }

  /** Serializes changes to the items and their records. `task` must not wait for NATS. */
  runWithLock<Result>(task: () => Awaitable<Result>): Promise<Result> {
    return this.#lock.run(undefined, () => {
      this.cluster.leaveSignal.throwIfAborted();
      return task();
    });
  }

  /** Returns the stored record, or the record of an item that this machine has never had. */
  getItem({ kind, name }: ItemRef): ItemRecord {
    const record = this.context.itemTable.get(getItemKey({ kind, name }));
    return record ?? { kind, name, version: ABSENT_VERSION, stamp: '', sent: true };
  }

  listItems(): ItemRecord[] {
    return this.context.itemTable.list();
  }

  listMissingItems(): ItemRecord[] {
    return [...this.missingKeys].flatMap((key) => this.context.itemTable.get(key) ?? []);
  }

  saveItems(items: readonly ItemRecord[]): void {
    this.context.store.transact((transaction) => {
      for (const item of items) this.context.itemTable.put(transaction, getItemKey(item), item);
    });
  }

  /** Returns a new version by this machine that supersedes `parents`. */
  createVersion(parents: readonly Version[], change: Pick<Version, 'hash' | 'rank' | 'confirmed'>): Version {
    return createSuccessorVersion(parents, change, this.cluster, this.context.clock.now());
  }
}
