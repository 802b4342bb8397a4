// The supervisor's database: tables in memory, persisted as a document (`state.json`) and a write-ahead journal.
// A commit is appended to the journal and synced, then applied, and then published to the subscribers.
import { writeDurably } from '../util/files.ts';
import { type Clock, formatFileTimestamp, getTimestamp } from '../util/time.ts';
import { encodeHeader, Journal } from './journal.ts';
import { applyEntry, type RecoveredStore, recoverStore } from './recover.ts';
import { Table } from './table.ts';
import { type EventType, Transaction } from './transaction.ts';
import type { Change, Entry, NewEvent, StoreEvent } from './types.ts';

type Synchronous<Result> = Result extends PromiseLike<unknown> ? never : Result;

export interface StoreOptions {
  clock: Clock;
  /** Receives the errors that have no caller: errors thrown by a compaction, a listener or an index update. */
  onError: (error: unknown) => void;
  /** The journal is compacted into the document when its size exceeds both this value and the document's size. */
  compactAboveBytes?: number;
}

export async function openStore(stateDirectory: string, options: StoreOptions): Promise<Store> {
  return new Store(await recoverStore(stateDirectory), options);
}

export class Store {
  /** Warnings for the operator, such as the repairs made when the store was opened. */
  readonly notices: string[] = [];
  readonly #recovered: RecoveredStore;
  readonly #options: StoreOptions;
  readonly #journal: Journal;
  readonly #tables = new Map<string, Pick<Table<unknown>, 'updateIndexes'>>();
  readonly #listeners = new Set<(entry: Entry) => void>();
  readonly #publishQueue: Entry[] = [];
  #compaction: Promise<void> | undefined;
  #closePromise: Promise<void> | undefined;
  /** After a failed compaction, the journal size at which the next one is attempted. */
  #retryAboveBytes = 0;

  constructor(recovered: RecoveredStore, options: StoreOptions) {
    const { journalPath, journalByteCount, tornTail, journalWasMissing, database } = recovered;
    this.#recovered = recovered;
    this.#options = options;
    if (tornTail.length > 0) {
      const tornTailPath = `${journalPath}.torn-${formatFileTimestamp(options.clock.now())}`;
      writeDurably(tornTailPath, tornTail);
      this.notices.push(
        `The journal ended in a torn write of ${tornTail.length} bytes, which was moved to ${tornTailPath}.`,
      );
    }
    if (journalWasMissing)
      this.notices.push(`${journalPath} was missing, so any changes newer than state.json are lost.`);
    const header = encodeHeader(database.data.entry);
    if (journalByteCount === undefined) writeDurably(journalPath, header);
    this.#journal = new Journal(journalPath, journalByteCount ?? header.length);
  }

  /**
   * Returns the only writable handle for the table `name`. The module that opens a table owns it.
   * Throws if the table is already open.
   */
  openTable<Row>(name: string): Table<Row> {
    if (this.#tables.has(name)) throw new Error(`Table "${name}" is already open; expected one owner for each table.`);
    const { tables } = this.#recovered.database.data;
    const table = new Table<Row>(name, {
      getRows: () => tables.get(name) as Map<string, Row> | undefined,
      subscribe: (listener) => this.subscribe(listener),
      onError: this.#options.onError,
    });
    this.#tables.set(name, table);
    return table;
  }

  /** The sequence number of the last event, or 0 if there is none. */
  get seq(): number {
    return this.#recovered.database.data.events.at(-1)?.seq ?? 0;
  }

  /** Returns the events after `seq`, or `undefined` if some are no longer retained or `seq` is in the future. */
  eventsSince(seq: number): StoreEvent[] | undefined {
    const { events } = this.#recovered.database.data;
    const missedCount = this.seq - seq;
    return missedCount < 0 || missedCount > events.length ? undefined : events.slice(events.length - missedCount);
  }

  /**
   * Calls `build`, commits all that it added to the transaction as one journal entry, and returns its result. Nothing
   * is written if `build` throws or adds nothing. Reads inside `build` see the state before the transaction.
   * `build` must be synchronous, so that no other write comes between a check and the write that depends on it.
   */
  transact<Result>(build: (transaction: Transaction) => Synchronous<Result>): Result {
    const transaction = new Transaction();
    try {
      const result = build(transaction);
      const { changes, events } = transaction.close();
      if (changes.length > 0 || events.length > 0) this.#commit(changes, events);
      return result;
    } finally {
      // If `build` threw, a later write to its transaction must fail instead of being dropped silently.
      transaction.close();
    }
  }

  /** Calls `listener` after each commit, in commit order. Returns the function that unsubscribes. */
  subscribe(listener: (entry: Entry) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Calls `listener` for each committed event of `eventType`. Returns the function that unsubscribes. */
  subscribeToEvent<Data>(eventType: EventType<Data>, listener: (data: Data) => void): () => void {
    return this.subscribe(({ events }) => {
      for (const { type, data } of events) if (type === eventType.type) listener(data as Data);
    });
  }

  /** Writes the document and truncates the journal, or joins a compaction in progress. Errors go to `onError`. */
  compact(): Promise<void> {
    this.#compaction ??= this.#compactJournal().finally(() => {
      this.#compaction = undefined;
    });
    return this.#compaction;
  }

  /** Compacts the journal and closes it. Later calls return the same promise. */
  close(): Promise<void> {
    this.#closePromise ??= Promise.resolve(this.#compaction)
      .then(() => this.compact())
      .then(() => this.#journal.close());
    return this.#closePromise;
  }

  #commit(changes: Change[], newEvents: NewEvent[]): void {
    const state = this.#recovered.database.data;
    const at = newEvents.length > 0 ? getTimestamp(this.#options.clock) : '';
    const events = newEvents.map(({ type, data }, index) => ({ seq: this.seq + index + 1, at, type, data }));
    const entry: Entry = { number: state.entry + 1, changes, events };
    this.#journal.append(entry);
    applyEntry(state, entry);
    for (const { table, id, value } of changes) this.#tables.get(table)?.updateIndexes(id, value ?? undefined);
    this.#publish(entry);
    const thresholdBytes = Math.max(this.#options.compactAboveBytes ?? 2 ** 20, this.#recovered.document.byteCount);
    if (this.#journal.byteCount > Math.max(thresholdBytes, this.#retryAboveBytes)) void this.compact();
  }

  async #compactJournal(): Promise<void> {
    const { database } = this.#recovered;
    const entryNumber = database.data.entry;
    const offset = this.#journal.byteCount;
    try {
      await database.write();
      this.#journal.removeEntries(entryNumber, offset);
      this.#retryAboveBytes = 0;
    } catch (error) {
      this.#retryAboveBytes = this.#journal.byteCount * 1.25;
      this.#options.onError(error);
    }
  }

  /**
   * Calls the listeners with `entry`. A commit made by a listener is queued, so that every listener receives the
   * entries in commit order.
   */
  #publish(entry: Entry): void {
    if (this.#publishQueue.push(entry) > 1) return;
    for (const queuedEntry of this.#publishQueue) {
      for (const listener of this.#listeners) {
        try {
          listener(queuedEntry);
        } catch (error) {
          this.#options.onError(error);
        }
      }
    }
    this.#publishQueue.length = 0;
  }
}
