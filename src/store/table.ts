import type { Transaction } from './transaction.ts';
import type { Entry } from './types.ts';

/** The read-only view of a table that the owning module exposes to other modules. */
export type ReadonlyTable<Row> = Pick<Table<Row>, 'get' | 'has' | 'list' | 'listIds' | 'subscribe' | 'createIndex'>;

/** Finds rows by a derived key. It is updated with each commit, before any subscriber runs. */
export interface TableIndex<Row> {
  /**
   * Returns the rows with `key` in the order in which they were indexed under `key`. Rows that predate the index are in
   * table order.
   */
  list(key: string): Readonly<Row>[];
  count(key: string): number;
  /** Returns each key that at least one row has. */
  listKeys(): string[];
}

interface TableSource<Row> {
  getRows(): ReadonlyMap<string, Row> | undefined;
  subscribe(listener: (entry: Entry) => void): () => void;
  onError(error: unknown): void;
}

/**
 * The records of one type, by id. Reads return committed state. A row is immutable: an update replaces the entire row.
 */
export class Table<Row> {
  readonly #name: string;
  readonly #source: TableSource<Row>;
  readonly #indexUpdaters: ((id: string, row: Row | undefined) => void)[] = [];

  constructor(name: string, source: TableSource<Row>) {
    this.#name = name;
    this.#source = source;
  }

  get(id: string): Readonly<Row> | undefined {
    return this.#source.getRows()?.get(id);
  }

  has(id: string): boolean {
    return this.get(id) !== undefined;
  }

  /** Returns all rows in insertion order. */
  list(): Readonly<Row>[] {
    return Array.from(this.#source.getRows()?.values() ?? []);
  }

  listIds(): string[] {
    return Array.from(this.#source.getRows()?.keys() ?? []);
  }

  put(transaction: Transaction, id: string, row: Row): void {
    transaction.addChange({ table: this.#name, id, value: row });
  }

  delete(transaction: Transaction, id: string): void {
    transaction.addChange({ table: this.#name, id, value: null });
  }

  /** Calls `listener` for each committed write. `row` is `undefined` for a deletion. Returns the unsubscribe function. */
  subscribe(listener: (id: string, row: Readonly<Row> | undefined) => void): () => void {
    return this.#source.subscribe(({ changes }) => {
      for (const { table, id, value } of changes) {
        if (table === this.#name) listener(id, (value as Row | null) ?? undefined);
      }
    });
  }

  /** Returns an index in which each row appears under every key that `getKeys` returns for it. */
  createIndex(getKeys: (row: Readonly<Row>) => readonly string[]): TableIndex<Row> {
    const rowsByKey = new Map<string, Map<string, Row>>();
    const keysById = new Map<string, readonly string[]>();
    const updateIndex = (id: string, row: Row | undefined): void => {
      const keys = row === undefined ? [] : getKeys(row);
      for (const key of keysById.get(id) ?? []) {
        if (keys.includes(key)) continue;
        const rows = rowsByKey.get(key);
        rows?.delete(id);
        if (rows?.size === 0) rowsByKey.delete(key);
      }
      for (const key of keys) rowsByKey.getOrInsertComputed(key, () => new Map()).set(id, row as Row);
      if (keys.length > 0) keysById.set(id, keys);
      else keysById.delete(id);
    };
    for (const [id, row] of this.#source.getRows() ?? []) updateIndex(id, row);
    this.#indexUpdaters.push(updateIndex);
    return {
      list: (key) => Array.from(rowsByKey.get(key)?.values() ?? []),
      count: (key) => rowsByKey.get(key)?.size ?? 0,
      listKeys: () => [...rowsByKey.keys()],
    };
  }

  /** Applies a committed write to every index. Only `Store` calls this. */
  updateIndexes(id: string, row: unknown): void {
    for (const updateIndex of this.#indexUpdaters) {
      try {
        updateIndex(id, row as Row | undefined);
      } catch (error) {
        // The write is already committed, so the other indexes, the subscribers and the caller must not be affected.
        this.#source.onError(error);
      }
    }
  }
}
