import {
  appendFileSync,
  closeSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readdirSync,
  renameSync,
  rmSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { ConcurrentModificationError, displaceFile, readFileIfExists } from '../../src/mirror/displaced.ts';
import { Replica } from '../../src/mirror/replica.ts';
import { RetentionMonitor, selectExpiredFiles } from '../../src/mirror/retention.ts';
import { getStashPath } from '../../src/mirror/stash.ts';
import { DAY, MINUTE } from '../../src/util/time.ts';
import { createCoreDependencies, createManualClock } from '../support/dependencies.ts';
import { readText, writeText } from '../support/sandbox.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

/** Returns a real store and one shared file, with no supervisor, so that a test decides each interleaving. */
async function createFixture(root = createTemporaryDirectory()) {
  const clock = createManualClock(Date.now());
  const dependencies = await createCoreDependencies({ clock });
  const { store } = dependencies;
  mkdirSync(join(root, '.thrum/files'), { recursive: true });
  const tables = { stashTable: store.openTable('stash'), displacedTable: store.openTable('displaced') };
  const context = { ...dependencies, ...tables, root, memory: { noteDirectory: join(root, 'notes') } };
  const replica = new Replica(context, { name: 'laptop', leaveSignal: dependencies.stopSignal }, () => {});
  const path = join(root, '.thrum/files/plan.md');
  return {
    context,
    path,
    // A new monitor starts with a full scan.
    createMonitor: () => new RetentionMonitor(replica),
    replaceFile: (expected, text) =>
      displaceFile(context, { kind: 'file', name: 'plan.md', path, expected }, text && Buffer.from(text)),
    readStashedTexts: () => context.stashTable.listIds().map((id) => readText(getStashPath(context, id))),
  };
}

/** Linux has a second file system at /dev/shm. */
function createCheckoutOnOtherFileSystem() {
  const directory = mkdtempSync(process.platform === 'linux' ? '/dev/shm/thrum-test-' : '/tmp/thrum-test-');
  onTestFinished(() => rmSync(directory, { recursive: true }));
  return directory;
}

const WRITERS = {
  append: (path, text) => appendFileSync(path, text),
  truncate: (path, text) => writeText(path, text),
  rename: (path, text) => {
    writeText(`${path}.new`, text);
    renameSync(`${path}.new`, path);
  },
};

test.each([
  ['the same', createTemporaryDirectory],
  ['another', createCheckoutOnOtherFileSystem],
])(
  'a write between the check and the replacement survives, with the state directory on %s file system',
  async (_, createRoot) => {
    const { path, createMonitor, replaceFile, readStashedTexts } = await createFixture(createRoot());
    const scenario = fc.record({
      writer: fc.constantFrom(...Object.keys(WRITERS), 'descriptor'),
      exists: fc.boolean(),
      arrival: fc.constantFrom('from a peer\n', null),
    });
    let writeCount = 0;
    const property = fc.property(scenario, ({ writer, exists, arrival }) => {
      const line = `line ${++writeCount}\n`;
      rmSync(path, { force: true });
      if (exists) writeText(path, 'old\n');
      const expected = readFileIfExists(path);
      const descriptor = writer === 'descriptor' ? openSync(path, 'a') : undefined;
      WRITERS[writer]?.(path, line);
      if (!exists && arrival) expect(() => replaceFile(expected, arrival)).toThrow(ConcurrentModificationError);
      else replaceFile(expected, arrival);
      if (descriptor) {
        writeSync(descriptor, line);
        closeSync(descriptor);
      }
      createMonitor().stashLateWrites();
      expect(readFileIfExists(path)?.toString() ?? null).toBe(exists ? arrival : line);
      expect(readStashedTexts().filter((text) => text.includes(line))).toHaveLength(exists ? 1 : 0);
    });
    await fc.assert(property, { seed: 12, numRuns: 40 });
  },
);

test('an expired file is removed only once no process has it open for writing', async () => {
  const { context, path, createMonitor, replaceFile, readStashedTexts } = await createFixture();
  writeText(path, 'has a writer\n');
  const writeDescriptor = openSync(path, 'a');
  replaceFile(readFileIfExists(path), 'has a reader\n');
  const readDescriptor = openSync(path, 'r');
  onTestFinished(() => closeSync(readDescriptor));
  replaceFile(readFileIfExists(path), 'current\n');
  const directory = join(context.stateDirectory, 'displaced');
  const readDisplacedTexts = () => readdirSync(directory).map((name) => readText(directory, name));
  await createMonitor().tick();
  expect(readDisplacedTexts()).toHaveLength(2);

  context.clock.advance(15 * DAY);
  await createMonitor().tick();
  expect(readDisplacedTexts()).toEqual(['has a writer\n']);
  writeSync(writeDescriptor, 'late\n');
  closeSync(writeDescriptor);
  await createMonitor().tick();
  expect([readDisplacedTexts(), readStashedTexts()]).toEqual([[], ['has a writer\nlate\n']]);
});

test('the last 20 versions of a file stay for 14 days, and older ones and notes for a minute', () => {
  const createRecord = (kind, index) => ({
    id: `${kind} ${index}`,
    kind,
    name: 'a.md',
    at: new Date(index).toISOString(),
  });
  const records = [...Array.from({ length: 21 }, (_, index) => createRecord('file', index)), createRecord('note', 0)];
  const listExpiredIds = (now) => selectExpiredFiles(records, now).map(({ id }) => id);
  expect(listExpiredIds(MINUTE - 1)).toEqual([]);
  expect(listExpiredIds(14 * DAY - 1)).toEqual(['file 0', 'note 0']);
  expect(listExpiredIds(15 * DAY)).toHaveLength(22);
});
