import { mkdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import type { Store } from '../../src/store/store.ts';
import type { Table } from '../../src/store/table.ts';
import type { Transaction } from '../../src/store/transaction.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';
import { openTestStore, readStoredRows } from './open-store.ts';

const CREATED_EVENT = { type: 'row.created' };
const OTHER_EVENT = { type: 'other' };

let directory: string;
let errors: string[];
let store: Store;
let table: Table<unknown>;
let writeRows: (...entries: [string, unknown][]) => void;
beforeEach(async () => {
  directory = createTemporaryDirectory();
  errors = [];
  ({ store, table, writeRows } = await openTestStore(directory, { onError: (error) => errors.push(error.message) }));
  onTestFinished(() => store.close());
});

const getJournalSize = () => statSync(join(directory, 'journal.jsonl')).size;
function throwError() {
  throw new Error('Expected failure');
}

describe('transact', () => {
  test('commits the writes to several tables and the events as one entry, and returns the result', () => {
    const otherTable = store.openTable('others');
    const entries = [];
    store.subscribe((entry) => entries.push(entry));
    const result = store.transact((transaction) => {
      table.put(transaction, 'a', { value: 1 });
      otherTable.delete(transaction, 'b');
      transaction.emit(CREATED_EVENT, { id: 'a' });
      transaction.emit(OTHER_EVENT, {});
      return 'result';
    });
    const at = '2027-01-04T09:00:00.000Z';
    expect(result).toBe('result');
    expect(entries).toEqual([
      {
        number: 1,
        changes: [
          { table: 'rows', id: 'a', value: { value: 1 } },
          { table: 'others', id: 'b', value: null },
        ],
        events: [
          { seq: 1, at, type: 'row.created', data: { id: 'a' } },
          { seq: 2, at, type: 'other', data: {} },
        ],
      },
    ]);
  });

  test('reads committed state inside the callback', () => {
    writeRows(['a', 1]);
    const valueInside = store.transact((transaction) => {
      table.put(transaction, 'a', 2);
      return table.get('a');
    });
    expect([valueInside, table.get('a')]).toEqual([1, 2]);
  });

  test('writes nothing if the callback throws or adds nothing', () => {
    const initialSize = getJournalSize();
    store.transact(() => {});
    expect(() =>
      store.transact((transaction) => {
        table.put(transaction, 'a', 1);
        transaction.emit(OTHER_EVENT, {});
        throwError();
      }),
    ).toThrow('Expected failure');
    expect([table.list(), store.seq, getJournalSize()]).toEqual([[], 0, initialSize]);
  });

  test.each([
    ['returned', () => {}],
    ['thrown', throwError],
  ])('rejects a write after the callback has %s', async (_, finishCallback) => {
    let leakedTransaction: Transaction;
    await Promise.allSettled([
      Promise.try(() =>
        store.transact((transaction) => {
          leakedTransaction = transaction;
          finishCallback();
        }),
      ),
    ]);
    expect(() => table.put(leakedTransaction, 'a', 1)).toThrow('The transaction is closed');
    expect(() => leakedTransaction.emit(OTHER_EVENT, {})).toThrow('The transaction is closed');
  });
});

describe('a table', () => {
  test('can be opened only once', () => {
    expect(() => store.openTable('rows')).toThrow('Table "rows" is already open');
  });

  test('is preserved by a compaction although no module has opened it', async () => {
    const otherTable = store.openTable('others');
    store.transact((transaction) => otherTable.put(transaction, 'a', 1));
    await store.close();
    await (await openTestStore(directory)).store.close();
    ({ store } = await openTestStore(directory));
    expect(store.openTable('others').get('a')).toBe(1);
  });
});

describe('subscribers', () => {
  test('of a table receive only its writes, until they unsubscribe', () => {
    const otherTable = store.openTable('others');
    const writes = [];
    const unsubscribe = table.subscribe((id, row) => writes.push([id, row]));
    store.transact((transaction) => otherTable.put(transaction, 'x', 1));
    writeRows(['a', 0], ['a', null]);
    unsubscribe();
    writeRows(['b', 2]);
    expect(writes).toEqual([
      ['a', 0],
      ['a', undefined],
    ]);
  });

  test('of an event type receive only its data', () => {
    const payloads = [];
    store.subscribeToEvent(CREATED_EVENT, (data) => payloads.push(data));
    store.transact((transaction) => {
      transaction.emit(OTHER_EVENT, { id: 'x' });
      transaction.emit(CREATED_EVENT, { id: 'a' });
    });
    expect(payloads).toEqual([{ id: 'a' }]);
  });

  test('receive entries in commit order when an earlier subscriber commits', () => {
    const entryNumbers = [];
    store.subscribe(({ number }) => number < 3 && writeRows(['a', number]));
    store.subscribe(({ number }) => entryNumbers.push(number));
    writeRows(['a', 0]);
    expect(entryNumbers).toEqual([1, 2, 3]);
  });

  test('and indexes that throw affect neither the commit nor each other', () => {
    const counts = [];
    table.createIndex(throwError);
    const index = table.createIndex(() => ['key']);
    store.subscribe(throwError);
    store.subscribe(() => counts.push(index.count('key')));
    writeRows(['a', 1]);
    expect([table.get('a'), counts, errors]).toEqual([1, [1], ['Expected failure', 'Expected failure']]);
  });
});

test('an index lists rows in the order in which they acquired the key', () => {
  const index = table.createIndex(({ tags }) => tags);
  writeRows(['a', { id: 'a', tags: [] }], ['b', { id: 'b', tags: ['x'] }], ['a', { id: 'a', tags: ['x'] }]);
  writeRows(['b', { id: 'b', tags: ['y', 'x'] }]);
  expect(index.list('x')).toEqual([
    { id: 'b', tags: ['y', 'x'] },
    { id: 'a', tags: ['x'] },
  ]);
});

test('a table and its indexes match a naive model after any sequence of commits, aborts, compactions and restarts', async () => {
  const tags = ['x', 'y', '__proto__'];
  const ids = ['a', 'b', 'c', 'toString'];
  const writesArbitrary = fc.array(
    fc.tuple(fc.constantFrom(...ids), fc.option(fc.array(fc.constantFrom(...tags), { maxLength: 3 }))),
    {
      maxLength: 4,
    },
  );
  const stepArbitrary = fc.record({
    action: fc.constantFrom('commit', 'commit', 'commit', 'abort', 'index', 'compact', 'restart'),
    writes: writesArbitrary,
  });
  const sortRows = (rows) => rows.toSorted((a, b) => a.id.localeCompare(b.id));
  let runCount = 0;
  await fc.assert(
    fc.property(fc.array(stepArbitrary, { minLength: 5, maxLength: 25 }), async (steps) => {
      const runDirectory = join(directory, String(++runCount));
      mkdirSync(runDirectory);
      let subject = await openTestStore(runDirectory);
      const createTagIndex = () => subject.table.createIndex((row) => row.tags);
      let indexes = [createTagIndex()];
      const model = new Map();
      for (const [stepIndex, { action, writes }] of steps.entries()) {
        const entries = writes.map(([id, rowTags]) => [id, rowTags && { id, tags: rowTags, stepIndex }]);
        if (action === 'commit') {
          subject.writeRows(...entries);
          for (const [id, row] of entries) {
            if (row) model.set(id, row);
            else model.delete(id);
          }
        } else if (action === 'abort') {
          const buildAndAbort = (transaction) => {
            for (const [id] of entries) subject.table.delete(transaction, id);
            throwError();
          };
          expect(() => subject.store.transact(buildAndAbort)).toThrow('Expected failure');
        } else if (action === 'index') indexes.push(createTagIndex());
        else if (action === 'compact') await subject.store.compact();
        else {
          await subject.store.close();
          subject = await openTestStore(runDirectory);
          indexes = [createTagIndex()];
        }
        const rows = [...model.values()];
        expect([subject.table.listIds(), subject.table.list()]).toEqual([[...model.keys()], rows]);
        for (const id of ids)
          expect([subject.table.has(id), subject.table.get(id)]).toEqual([model.has(id), model.get(id)]);
        for (const index of indexes) {
          expect(index.listKeys().sort()).toEqual([...new Set(rows.flatMap((row) => row.tags))].sort());
          for (const tag of tags) {
            const expectedRows = sortRows(rows.filter((row) => row.tags.includes(tag)));
            expect([sortRows(index.list(tag)), index.count(tag)]).toEqual([expectedRows, expectedRows.length]);
          }
        }
      }
      expect(await readStoredRows(runDirectory)).toEqual(Object.fromEntries(model));
      await subject.store.close();
    }),
    { seed: 16, numRuns: 60 },
  );
});
