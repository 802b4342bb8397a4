import { setTimeout as delay } from 'node:timers/promises';
import { JetStreamApiCodes, JetStreamApiError } from '@nats-io/jetstream';
import type { KV, KvEntry } from '@nats-io/kv';
import type { NatsConnection } from '@nats-io/transport-node';
import { pollUntil } from '../../util/async.ts';
import { parseJsonLine } from '../../util/jsonl.ts';
import { hedgeRequest } from './jetstream.ts';

const CATCH_UP_TIMEOUT_MS = 30_000;
const STALL_CHECK_INTERVAL_MS = 2000;
/** A NATS cluster returns `StreamWrongLastSequenceUnknown` while it replicates another write to the same key. */
const CONFLICT_CODES: readonly number[] = [
  JetStreamApiCodes.StreamWrongLastSequence,
  JetStreamApiCodes.StreamWrongLastSequenceUnknown,
];

export interface BucketEntry {
  /** Unvalidated input from another machine. `undefined` for a deleted key, and `null` for invalid JSON. */
  value: unknown;
  revision: number;
  /** The server's time of the write. For a local write it is absent until the watch delivers that write. */
  writtenAt?: number;
}

type BucketListener = (key: string, entry: BucketEntry) => void;

/** A key-value bucket of JSON values, with an in-memory cache that a watch updates for the lifetime of one session. */
export class Bucket {
  readonly entries = new Map<string, BucketEntry>();
  /** The creation time of the bucket's stream, by the server's clock. */
  createdAt = '';
  readonly #name: string;
  readonly #kv: KV;
  readonly #signal: AbortSignal;
  readonly #listeners: [prefix: string, BucketListener][] = [];
  #watchedRevision = 0;

  constructor(name: string, kv: KV, signal: AbortSignal) {
    this.#name = name;
    this.#kv = kv;
    this.#signal = signal;
  }

  /** Starts the watch, and resolves when `entries` has the current content. A later error goes to `onFailure`. */
  async startWatch(connection: NatsConnection, onFailure: (error: unknown) => void): Promise<void> {
    const { created, state } = (await this.#kv.status()).streamInfo;
    const { messages: messageCount, last_seq: lastRevision } = state;
    this.createdAt = created;
    if (messageCount === 0) this.#watchedRevision = lastRevision;
    const updates = await hedgeRequest(
      connection,
      () => this.#kv.watch(),
      (duplicate) => duplicate.stop(),
    );
    const readUpdates = async (): Promise<never> => {
      for await (const entry of updates) {
        this.#cacheServerEntry(entry);
        this.#watchedRevision = Math.max(this.#watchedRevision, entry.revision, entry.delta === 0 ? lastRevision : 0);
      }
      throw new Error(`the watch on bucket "${this.#name}" ended while the NATS connection was open`);
    };
    readUpdates().catch(onFailure);
    if (connection.info?.cluster) this.#detectStall().catch(onFailure);
    await this.#waitForRevision(lastRevision);
  }

  /** Resolves when `entries` reflects every write that the server has acknowledged to any client. */
  async catchUp(): Promise<void> {
    await this.#waitForRevision((await this.#kv.status()).streamInfo.state.last_seq);
  }

  /** Calls `listener` for each existing key that starts with `prefix`, and for every later change of such a key. */
  watch(prefix: string, listener: BucketListener): void {
    this.#listeners.push([prefix, listener]);
    for (const [key, entry] of this.entries) if (key.startsWith(prefix)) listener(key, entry);
  }

  getValue(key: string): unknown {
    return this.entries.get(key)?.value;
  }

  getRevision(key: string): number {
    return this.entries.get(key)?.revision ?? 0;
  }

  /** Returns the keys that start with `prefix` and are not deleted. */
  listKeys(prefix: string): string[] {
    return [...this.entries].flatMap(([key, { value }]) => (value !== undefined && key.startsWith(prefix) ? key : []));
  }

  async put(key: string, value: unknown): Promise<void> {
    this.#cacheEntry(key, { value, revision: await this.#kv.put(key, JSON.stringify(value)) });
  }

  /**
   * Writes `value`, or deletes `key` if it is `undefined`, provided that the key is still at `expectedRevision`.
   * Returns `false` on a conflict, after loading the conflicting write into `entries`.
   */
  async swap(key: string, value: unknown, expectedRevision: number): Promise<boolean> {
    const options = { previousSeq: expectedRevision };
    try {
      if (value === undefined) await this.#kv.delete(key, options).then(() => this.#reloadKey(key));
      else this.#cacheEntry(key, { value, revision: await this.#kv.put(key, JSON.stringify(value), options) });
      return true;
    } catch (error) {
      if (!(error instanceof JetStreamApiError) || !CONFLICT_CODES.includes(error.code)) throw error;
      const serverRevision = await this.#reloadKey(key);
      // The bucket was recreated, or the watch is on a diverged replica. A cached revision never decreases, so every
      // retry in this session would conflict again.
      if (serverRevision !== undefined && serverRevision < expectedRevision)
        throw new Error(
          `bucket "${this.#name}" on the server has revision ${serverRevision} of ${key}, expected ${expectedRevision} or later`,
        );
      return false;
    }
  }

  async remove(key: string): Promise<void> {
    await this.#kv.delete(key);
    await this.#reloadKey(key);
  }

  /**
   * Rejects once the watch is behind the stream and has received nothing for `STALL_CHECK_INTERVAL_MS`. A watch runs on
   * one node of a NATS cluster, and the client library takes a minute to detect the loss of that node.
   */
  async #detectStall(): Promise<never> {
    for (;;) {
      const { last_seq: lastRevision } = (await this.#kv.status()).streamInfo.state;
      const watchedRevision = this.#watchedRevision;
      await delay(STALL_CHECK_INTERVAL_MS, undefined, { signal: this.#signal });
      if (this.#watchedRevision === watchedRevision && watchedRevision < lastRevision)
        throw new Error(
          `the watch on bucket "${this.#name}" stalled at revision ${watchedRevision}, expected ${lastRevision}`,
        );
    }
  }

  /** Reads `key` from the server into `entries`, and returns its revision on the server. */
  async #reloadKey(key: string): Promise<number | undefined> {
    const cachedEntry = this.entries.get(key);
    const serverEntry = await this.#kv.get(key);
    if (serverEntry) this.#cacheServerEntry(serverEntry);
    else if (this.entries.get(key) === cachedEntry) this.entries.delete(key);
    return serverEntry?.revision;
  }

  async #waitForRevision(revision: number): Promise<void> {
    const isCurrent = await pollUntil(
      () => this.#watchedRevision >= revision || this.#signal.aborted,
      CATCH_UP_TIMEOUT_MS,
    );
    this.#signal.throwIfAborted();
    if (isCurrent) return;
    throw new Error(
      `the watch on bucket "${this.#name}" is at revision ${this.#watchedRevision} after ${CATCH_UP_TIMEOUT_MS} ms, expected ${revision}`,
    );
  }

  #cacheServerEntry(entry: KvEntry): void {
    const value = entry.operation === 'PUT' ? parseJson(entry.string()) : undefined;
    this.#cacheEntry(entry.key, { value, revision: entry.revision, writtenAt: entry.created.getTime() });
  }

  #cacheEntry(key: string, entry: BucketEntry): void {
    const cached = this.entries.get(key);
    if (cached && (cached.revision > entry.revision || (cached.revision === entry.revision && cached.writtenAt)))
      return;
    this.entries.set(key, entry);
    if (this.#signal.aborted) return;
    for (const [prefix, listener] of this.#listeners) if (key.startsWith(prefix)) listener(key, entry);
  }
}

/** Returns the value that `text` encodes, or `null` if it is not valid JSON. */
export function parseJson(text: string): unknown {
  return parseJsonLine(text) ?? null;
}
