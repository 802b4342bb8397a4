import { appendFileSync, mkdirSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { execa } from 'execa';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createTemporaryDirectory } from '../support/scratch.ts';
import { openTestStore, readStoredRows } from './open-store.ts';

test('no acknowledged write is lost in 200 SIGKILLs at random times', async () => {
  const directory = createTemporaryDirectory();
  const writerPath = join(directory, 'writer.cjs');
  const entryPoints = [join(import.meta.dirname, 'writer-process.ts')];
  buildSync({ entryPoints, bundle: true, platform: 'node', outfile: writerPath });
  for (const killAfterCount of await fc.sample(fc.integer({ min: 1, max: 60 }), { seed: 5, numRuns: 200 })) {
    const child = execa(process.execPath, [writerPath, directory], { env: {}, extendEnv: false, reject: false });
    let lineCount = 0;
    child.stdout.on('data', (chunk) => {
      lineCount += String(chunk).split('\n').length - 1;
      if (lineCount >= killAfterCount) child.kill('SIGKILL');
    });
    const { stdout, signal, stderr } = await child;
    expect(signal, stderr).toBe('SIGKILL');
    const rows = await readStoredRows(directory);
    expect(rows.last.number).toBeGreaterThanOrEqual(Number(stdout.split('\n').at(-1)));
    for (let number = Math.max(1, rows.last.number - 49); number <= rows.last.number; number++) {
      expect(rows[`slot${number % 50}`].number).toBe(number);
    }
  }
  expect(readdirSync(directory)).toContain('state.json');
});

test('a journal that is truncated at any byte recovers to the last complete commit, with or without compactions', async () => {
  const parentDirectory = createTemporaryDirectory();
  const stepArbitrary = fc.oneof(
    fc.constant('compact'),
    fc.tuple(fc.constantFrom('a', 'b', 'toString'), fc.option(fc.string({ unit: 'binary' }))),
  );
  let runCount = 0;
  await fc.assert(
    fc.property(fc.array(stepArbitrary, { maxLength: 20 }), fc.nat(), async (steps, truncationSeed) => {
      const directory = join(parentDirectory, String(++runCount));
      const journalPath = join(directory, 'journal.jsonl');
      mkdirSync(directory);
      const { store, writeRows } = await openTestStore(directory);
      const model = new Map();
      const captureState = () => ({ size: readFileSync(journalPath).length, rows: Object.fromEntries(model) });
      let states = [captureState()];
      for (const step of steps) {
        if (step === 'compact') {
          await store.compact();
          states = [];
        } else {
          writeRows(step);
          if (step[1] === null) model.delete(step[0]);
          else model.set(...step);
        }
        states.push(captureState());
      }
      const size = states[0].size + (truncationSeed % (states.at(-1).size - states[0].size + 1));
      truncateSync(journalPath, size);
      const expected = states.findLast((state) => state.size <= size);
      const reopened = await openTestStore(directory);
      expect(reopened.store.notices).toHaveLength(size === expected.size ? 0 : 1);
      reopened.writeRows(['later', 1]);
      expect(await readStoredRows(directory)).toEqual({ ...expected.rows, later: 1 });
    }),
    { seed: 6, numRuns: 60 },
  );
});

test('commits that are made during a compaction are preserved', async () => {
  const directory = createTemporaryDirectory();
  const { store, table, writeRows } = await openTestStore(directory, { compactAboveBytes: 2 ** 30 });
  writeRows(...Array.from({ length: 5000 }, (_, index) => [String(index), 'x'.repeat(200)]));
  let isCompacted = false;
  const compaction = store.compact().then(() => {
    isCompacted = true;
  });
  let commitCount = 0;
  for (; !isCompacted; await new Promise(setImmediate)) writeRows([String(commitCount++ * 97), null]);
  await compaction;
  expect(commitCount).toBeGreaterThan(1);
  expect(Object.keys(await readStoredRows(directory))).toEqual(table.listIds());
});

test.each([
  ['state.json', 'is truncated', (path) => truncateSync(path, 40), 'store_damaged'],
  ['state.json', 'is empty', (path) => truncateSync(path), 'store_damaged'],
  ['state.json', 'has trailing bytes', (path) => appendFileSync(path, '\0junk'), 'store_damaged'],
  ['state.json', 'is missing', (path) => rmSync(path), 'store_damaged'],
  ['state.json', 'has a newer format', (path) => writeFileSync(path, '{"format":2}'), 'store_newer'],
  ['journal.jsonl', 'is empty', (path) => truncateSync(path), 'store_damaged'],
  [
    'journal.jsonl',
    'has a modified entry before its last',
    (path) => writeFileSync(path, readFileSync(path, 'utf8').replace('two', 'owt')),
    'store_damaged',
  ],
])('if %s %s, the error names the file and no file is changed', async (name, _, corruptFile, code) => {
  const directory = createTemporaryDirectory();
  const { store, writeRows } = await openTestStore(directory);
  writeRows(['a', 'one']);
  await store.compact();
  writeRows(['b', 'two']);
  writeRows(['c', 'three']);
  const path = join(directory, name);
  corruptFile(path);
  const readFiles = () => readdirSync(directory).map((file) => [file, readFileSync(join(directory, file), 'latin1')]);
  const initialFiles = readFiles();
  await expect(openTestStore(directory)).rejects.toMatchObject({ code, message: expect.stringContaining(path) });
  expect(readFiles()).toEqual(initialFiles);
});
