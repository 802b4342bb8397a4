import { appendFileSync, existsSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { beforeEach, describe, expect, test } from 'vitest';
import type { WriteResult } from '../../src/memory/schemas.ts';
import { connectToFeed, createSandbox, readText, writeText } from '../support/index.ts';
import { createHarness, getErrorCode, type Harness, readFiles, reason } from './harness.ts';

test('undoing any sequence of writes restores the files byte for byte', async () => {
  const textArbitrary = fc.oneof(
    fc.string({ unit: 'grapheme', minLength: 1 }),
    fc.constantFrom('a: b', 'x\n---\ny', 'a\r\nb', '\ud800!'),
  );
  const callBuilders = {
    remember: (text) => ['remember', { text }],
    global: (text) => ['remember', { text, no_scope: true }],
    create: (text) => ['create', { kind: 'goal', title: text, oneline: text, short: text }],
    supersede: (claim, ref) => ['revise', { ref, claim }],
    reinforce: (_, ref) => ['revise', { ref, action: 'reinforce' }],
    conflict: (claim, ref) => ['revise', { ref, claim, action: 'conflict' }],
    widen: (_, ref) => ['revise', { ref, never_store_add: 'clinic' }],
    retire: (_, ref) => ['retire', { ref }],
    unretire: (_, ref) => ['unretire', { ref }],
    exclude: (_, ref) => ['exclude', { ref }],
    base: (content) => ['base-write', { name: 'USER', content }],
    import: () => ['import', { path: 'other.md' }],
    undo: () => ['undo', {}],
  };
  const stepArbitrary = fc.tuple(fc.constantFrom(...Object.keys(callBuilders)), textArbitrary, fc.nat());
  const { root, noteDirectory, callOperation, addNote } = await createHarness();
  writeText(join(noteDirectory, 'windows.md'), '\uFEFF---\r\n# mine\r\nkind:   goal\r\n---\r\nBody  \r\n');
  writeText(join(noteDirectory, 'bare.md'), 'No front matter');
  writeText(join(root, 'other.md'), '# From another tool');
  await addNote('Creates the directory of global notes.', { no_scope: true });
  const directories = [noteDirectory, (await callOperation('path', { no_scope: true })).path];
  const readAllFiles = () => directories.map(readFiles);
  const writtenKinds = new Set();
  await fc.assert(
    fc.property(fc.array(stepArbitrary, { minLength: 4, maxLength: 14 }), async (steps) => {
      const undoStack = [];
      const references = ['windows', 'bare'];
      const undoLastWrite = async () => {
        const { op, previousFiles } = undoStack.pop();
        await callOperation('undo', { op });
        expect(readAllFiles()).toEqual(previousFiles);
      };
      for (const [kind, text, referenceIndex] of steps) {
        const [name, input] = callBuilders[kind](text, references[referenceIndex % references.length]);
        if (name === 'undo') {
          if (undoStack.length > 0) await undoLastWrite();
          continue;
        }
        const previousFiles = readAllFiles();
        const output = await callOperation(name, { ...input, reason }).catch((error) => {
          expect(['nothing_to_change', 'usage', 'unknown_note']).toContain(error.code);
        });
        const result = output?.imported ? output.imported[0] : output;
        if (!result) {
          expect(readAllFiles()).toEqual(previousFiles);
          continue;
        }
        undoStack.push({ op: result.op_id, previousFiles });
        if (name !== 'base-write') references.push(result.id);
        writtenKinds.add(kind);
      }
      while (undoStack.length > 0) await undoLastWrite();
    }),
    { seed: 5, numRuns: 40 },
  );
  expect([...writtenKinds, 'undo'].sort()).toEqual(Object.keys(callBuilders).sort());
});

describe('after a note was created, revised by another caller, and followed by a second note', () => {
  let harness: Harness;
  let creation: WriteResult;
  let revision: WriteResult;
  beforeEach(async () => {
    harness = await createHarness();
    creation = await harness.callAsAgent('api', 'remember', { text: 'One.', reason });
    revision = await harness.callOperation('revise', { ref: creation.id, claim: 'Two.', reason });
    await harness.callAsAgent('web', 'remember', { text: 'Three.', reason });
  });

  test('the log marks only the newest change of each note as undoable', async () => {
    expect(await harness.formatCall('log')).toMatchInlineSnapshot(`
      "undo: op-<id>  2027-01-04T09:00:00.004Z  web       remember   m-<id>  test
      undo: op-<id>  2027-01-04T09:00:00.003Z  operator  supersede  m-<id>  test
      op: op-<id>    2027-01-04T09:00:00.002Z  api       remember   m-<id>  test"
    `);
  });

  test('an older change cannot be undone', async () => {
    expect(await getErrorCode(harness.callAsAgent('api', 'undo'))).toBe('not_newest');
  });

  test("undo defaults to the caller's last write, until none remains", async () => {
    expect((await harness.callOperation('undo')).undone).toBe(revision.op_id);
    expect(await getErrorCode(harness.callOperation('undo'))).toBe('nothing_to_undo');
  });

  test('neither an undone change nor its undo can be undone', async () => {
    const { op_id } = await harness.callOperation('undo');
    expect(await getErrorCode(harness.callOperation('undo', { op: revision.op_id }))).toBe('already_undone');
    expect(await getErrorCode(harness.callOperation('undo', { op: op_id }))).toBe('not_undoable');
  });

  test('a manual edit blocks an undo', async () => {
    appendFileSync(join(harness.noteDirectory, `${creation.id}.md`), 'Manual edit.');
    expect(await getErrorCode(harness.callOperation('undo'))).toBe('edited_outside');
    const { ops } = await harness.callOperation('log', { note: creation.id });
    expect(ops.map(({ undoable }) => undoable)).toEqual([false, false]);
  });

  test('show names the note when it receives the id of an operation', async () => {
    await expect(harness.callOperation('show', { id: creation.op_id })).rejects.toMatchObject({
      code: 'is_operation',
      message: `${creation.op_id} is the id of an operation on note ${creation.id}; expected the id of a note.`,
    });
  });
});

test('an interrupted write is completed if the log has its entry, and discarded otherwise', async () => {
  const { noteDirectory, callOperation, addNote, searchIds, reports } = await createHarness();
  const pendingDirectory = join(noteDirectory, '../pending');
  const { id, op_id } = await callOperation('remember', { text: 'Zebras.', reason });
  renameSync(join(noteDirectory, `${id}.md`), join(pendingDirectory, op_id));
  writeText(join(pendingDirectory, 'op-torn'), 'Lions.');
  appendFileSync(join(noteDirectory, '../ledger.jsonl'), '{"format":1,"id":"op-torn","fi');
  expect([await searchIds('zebras'), await searchIds('lions'), readdirSync(pendingDirectory)]).toEqual([[id], [], []]);
  await addNote('Tigers.');
  expect((await callOperation('log')).total).toBe(2);
  expect(reports).toEqual([expect.stringContaining('Skipped 1 corrupt line')]);
});

test('a log entry that lacks only its line feed counts as committed', async () => {
  const { noteDirectory, callOperation, searchIds } = await createHarness();
  const entry = { format: 1, id: 'op-1', at: '', actor: 'api', action: 'remember', file: 'a.md', reason, marks: [] };
  writeText(join(noteDirectory, '../ledger.jsonl'), JSON.stringify({ ...entry, before: null, after: 'Zebras.' }));
  writeText(join(noteDirectory, '../pending/op-1'), 'Zebras.');
  expect(await searchIds('zebras')).toEqual(['a']);
  expect((await callOperation('log')).ops).toMatchObject([{ op_id: 'op-1', undoable: true }]);
});

test('a log with a newer format version is rejected', async () => {
  const { noteDirectory, callOperation } = await createHarness();
  writeText(join(noteDirectory, '../ledger.jsonl'), '{"format":2}\n');
  expect(await getErrorCode(callOperation('list'))).toBe('store_too_new');
});

test('after a SIGKILL during writes, the notes match the log', async () => {
  const sandbox = await createSandbox();
  const noteDirectory = await sandbox.thrum('memory path');
  const feedUrl = await sandbox.thrum('feed --url');
  const acknowledgedIds = [];
  for (let round = 0; round < 8; round++) {
    const { socket, call } = await connectToFeed(feedUrl);
    const pid = await sandbox.getSupervisorPid();
    const socketClosed = new Promise((resolve) => socket.once('close', resolve));
    const killAtCount = acknowledgedIds.length + 8 + round;
    const sendWrite = async (name, input) => {
      const { data } = await call(name, { ...input, reason });
      if (acknowledgedIds.push(data.op_id) === killAtCount) setTimeout(() => process.kill(pid, 'SIGKILL'), round);
      return data;
    };
    const runWriteLoop = async () => {
      for (;;) {
        const { id, op_id } = await sendWrite('memory.remember', { text: `Round ${round}.` });
        await (acknowledgedIds.length % 2
          ? sendWrite('memory.undo', { op: op_id })
          : sendWrite('memory.retire', { ref: id }));
      }
    };
    await Promise.race([socketClosed, runWriteLoop(), runWriteLoop(), runWriteLoop()]);

    const loggedIds = (await sandbox.json('memory log --limit 100000')).ops.map(({ op_id }) => op_id);
    expect(loggedIds).toEqual(expect.arrayContaining(acknowledgedIds));
    const lines = readText(noteDirectory, '../ledger.jsonl').split('\n');
    const entries = lines.filter((line) => line.endsWith('}')).map((line) => JSON.parse(line));
    const lastVersions = new Map(entries.map(({ file, after }) => [file, after]));
    const notes = Object.entries(readFiles(noteDirectory)).filter(([name]) => name.startsWith('m-'));
    expect(new Map(notes)).toEqual(new Map([...lastVersions].filter(([, after]) => after !== null)));
  }
});

test('concurrent writes to a global note from two repositories are serialized', async () => {
  const sandbox = await createSandbox();
  const repositories = [sandbox.repo, await sandbox.createRepository('second')];
  const { id } = await sandbox.json(['memory', 'remember', 'Zebras.', '--no-scope', '--reason', reason]);
  expect(existsSync(join(await sandbox.thrum('memory path --no-scope'), `${id}.md`))).toBe(true);
  const feeds = await Promise.all(
    repositories.map(async (cwd) => connectToFeed(await sandbox.thrum('feed --url', { cwd }))),
  );
  const reinforceNote = ({ call }) => call('memory.revise', { ref: id, action: 'reinforce', reason });
  await Promise.all(feeds.flatMap((feed) => Array.from({ length: 8 }, () => reinforceNote(feed))));
  for (const { call } of feeds) {
    expect((await call('memory.show', { id })).data).toMatchObject({ reinforced: 16, scope: null });
  }
});
