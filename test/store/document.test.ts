import { constants } from 'node:buffer';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { ArchiveLog } from '../../src/store/archive-log.ts';
import { parseDocument, serializeDocument } from '../../src/store/document.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';
import { openTestStore, readStoredRows } from './open-store.ts';

const keyArbitrary = fc.oneof(fc.string({ unit: 'binary' }), fc.constantFrom('__proto__', '":{', '\\', '7', '\n'));
const rowArbitrary = fc.oneof(fc.json({ maxDepth: 2 }).map(JSON.parse), fc.constantFrom({}, { a: {} }, '}},', '{'));
const createMapArbitrary = (values) =>
  fc.array(fc.tuple(keyArbitrary, values), { maxLength: 4 }).map((entries) => new Map(entries));
const stateArbitrary = createMapArbitrary(createMapArbitrary(rowArbitrary)).map((tables) => ({
  entry: 3,
  events: [{ seq: 1, at: '', type: 'a', data: {} }],
  tables,
}));

const serializeText = (state) => [...serializeDocument(state)].join('');
const parseText = (text) =>
  parseDocument(
    'state.json',
    text.split(/(?<=\n)/).map((line) => Buffer.from(line)),
  );

test('a document parses to the state that was serialized, also after another tool has reformatted it', async () => {
  await fc.assert(
    fc.property(stateArbitrary, (state) => {
      const text = serializeText(state);
      expect(parseText(text)).toEqual(state);
      for (const indent of [0, 2]) expect(parseText(JSON.stringify(JSON.parse(text), null, indent))).toEqual(state);
    }),
    { seed: 1, numRuns: 300 },
  );
});

test('a document that is truncated at any position is reported as corrupt', async () => {
  await fc.assert(
    fc.property(stateArbitrary, (state) => {
      const text = serializeText(state).trimEnd();
      for (let length = 0; length < text.length; length++)
        expect(() => parseText(text.slice(0, length))).toThrow(/The store is corrupt/);
    }),
    { seed: 2, numRuns: 20 },
  );
});

test('the oldest events are dropped when they are too long for one line, and the sequence number is kept', () => {
  const data = { text: 'x'.repeat(2 ** 20) };
  const events = Array.from({ length: 600 }, (_, index) => ({ seq: index + 1, at: '', type: 'a', data }));
  const keptNumbers = parseText(serializeText({ entry: 1, events, tables: new Map() })).events.map(({ seq }) => seq);
  expect(keptNumbers).toEqual(Array.from({ length: 32 }, (_, index) => 569 + index));
});

test('a journal, a document and an archive batch can each exceed the maximum string length', async () => {
  const directory = createTemporaryDirectory();
  const body = 'x'.repeat(2 ** 20);
  const rows = Array.from({ length: 520 }, (_, index) => ({ id: `m${index}`, body }));
  const expectStoredRows = async (fileName) => {
    expect(statSync(join(directory, fileName)).size).toBeGreaterThan(constants.MAX_STRING_LENGTH);
    const storedRows = Object.values(await readStoredRows(directory));
    expect(storedRows.map((row) => row.body === body && row.id)).toEqual(rows.map(({ id }) => id));
  };
  const { store, table, writeRows } = await openTestStore(directory, { compactAboveBytes: 2 ** 31 });
  const entries = rows.map((row) => [row.id, row]);
  expect(() => writeRows(...entries)).toThrow(/A commit of 520 records exceeds the limit/);
  expect(table.listIds()).toEqual([]);
  for (let start = 0; start < rows.length; start += 20) writeRows(...entries.slice(start, start + 20));
  await expectStoredRows('journal.jsonl');
  await store.close();
  await expectStoredRows('state.json');

  const archive = new ArchiveLog(directory, 'mail');
  archive.append(rows);
  expect(archive.listNewest(2).map(({ id }) => id)).toEqual(['m519', 'm518']);
}, 300_000);
