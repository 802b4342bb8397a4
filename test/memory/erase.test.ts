import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { TOMBSTONE } from '../../src/memory/index.ts';
import { findFilesWith } from '../support/find-files.ts';
import { readText, writeText } from '../support/sandbox.ts';
import { createHarness, getErrorCode, reason } from './harness.ts';

test.each([false, true])(
  'erase removes every version, reason and proposal of a note (no_scope: %s)',
  async (no_scope) => {
    const { root, callOperation, addNote, searchIds } = await createHarness();
    const id = await addNote('zebra one', { no_scope, reason: 'zebra reason' });
    const otherId = await addNote('A horse.', { no_scope });
    await callOperation('revise', { ref: id, claim: 'zebra two', reason });
    const proposeClaim = (excerpt) => callOperation('propose', { action: 'supersede', memory: id, reason, excerpt });
    await callOperation('proposals.reject', { id: (await proposeClaim('zebra rejected')).id });
    await proposeClaim('zebra pending');
    const otherRevision = await callOperation('revise', { ref: otherId, claim: 'A pony.', reason });
    expect(await searchIds('zebra')).toEqual([id]);

    const { op_id } = await callOperation('erase', { ref: id });
    expect(findFilesWith(root, 'zebra')).toEqual([]);
    expect(await searchIds('zebra')).toEqual([]);
    expect(await getErrorCode(callOperation('show', { id }))).toBe('unknown_note');
    expect((await callOperation('log', { note: id })).ops).toMatchObject([{ op_id, action: 'erase', undoable: false }]);
    expect(await getErrorCode(callOperation('undo', { op: op_id }))).toBe('not_undoable');
    // The purge moved the other note's entries within the log file.
    await callOperation('undo', { op: otherRevision.op_id });
    expect((await callOperation('show', { id: otherId })).text).toBe('A horse.');
  },
);

test('erase accepts an undone note and an unreadable file, and rejects an unknown reference', async () => {
  const { root, noteDirectory, callOperation, addNote } = await createHarness();
  const undoneId = await addNote('zebra undone');
  await callOperation('undo');
  writeText(join(noteDirectory, 'Broken.md'), '---\nkind: [\n---\nzebra broken');
  expect(findFilesWith(root, 'zebra')).toHaveLength(2);
  for (const ref of [undoneId, 'broken']) await callOperation('erase', { ref });
  expect(findFilesWith(root, 'zebra')).toEqual([]);
  expect(await getErrorCode(callOperation('erase', { ref: 'missing' }))).toBe('unknown_note');
});

test('an erased base file is blank, and can be written again', async () => {
  const { root, callOperation } = await createHarness();
  await callOperation('base-write', { name: 'USER', content: 'zebra user', reason });
  await callOperation('erase', { ref: 'user' });
  expect(findFilesWith(root, 'zebra')).toEqual([]);
  expect((await callOperation('onboard')).blank.map(({ name }) => name)).toContain('USER.md');
  await callOperation('base-write', { name: 'USER', content: 'A rider.', reason });
  expect((await callOperation('show', { id: 'user' })).text).toBe('A rider.');
});

test('the next command completes an interrupted erasure, and removes a torn log line of the note', async () => {
  const { root, noteDirectory, callOperation, addNote } = await createHarness();
  const id = await addNote('zebra');
  const logPath = join(noteDirectory, '../ledger.jsonl');
  const before = readText(noteDirectory, `${id}.md`);
  const erasure = { ...JSON.parse(readText(logPath)), id: 'op-erase', action: 'erase', before, after: TOMBSTONE };
  appendFileSync(logPath, `${readText(logPath).slice(0, -3)}\n${JSON.stringify(erasure)}\n`);
  writeText(join(noteDirectory, '../pending/op-erase'), TOMBSTONE);
  expect((await callOperation('list')).total).toBe(0);
  expect(findFilesWith(root, 'zebra')).toEqual([]);
});

test('erase removes the replicas of a project note, and not of a global note', async () => {
  const { memory, reports, callOperation, addNote } = await createHarness();
  const removedFiles = [];
  memory.replicas.connect({ isReplicating: () => true, removeCopies: async (file) => void removedFiles.push(file) });
  const ids = [await addNote('Project.'), await addNote('Global.', { no_scope: true })];
  for (const ref of ids) await callOperation('erase', { ref });
  expect(removedFiles).toEqual([`${ids[0]}.md`]);
  expect(reports).toEqual(['Each other machine erases the note at its next sync.']);
});
