import { expect } from 'vitest';
import { recoverStore } from '../../src/store/recover.ts';
import { openStore } from '../../src/store/store.ts';
import { createManualClock } from '../support/dependencies.ts';

/** Opens the store in `directory` with one table named `rows`. By default, a background error fails the test. */
export async function openTestStore(directory, options = {}) {
  const onError = (error) => expect.fail(String(error));
  const store = await openStore(directory, { clock: createManualClock(), onError, ...options });
  const table = store.openTable('rows');
  /** Commits the `[id, row]` pairs in one transaction. A `null` row is a deletion. */
  const writeRows = (...entries) =>
    store.transact((transaction) => {
      for (const [id, row] of entries) {
        if (row === null) table.delete(transaction, id);
        else table.put(transaction, id, row);
      }
    });
  return { store, table, writeRows };
}

/** Returns the table `rows` as a recovery from the files in `directory` finds it. */
export async function readStoredRows(directory) {
  return Object.fromEntries((await recoverStore(directory)).database.data.tables.get('rows') ?? []);
}
