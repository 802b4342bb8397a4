import { join } from 'node:path';
import { expect, test } from 'vitest';
import { findSimilarPairs } from '../../src/memory/notes/similarity.ts';
import { writeText } from '../support/sandbox.ts';
import { createHarness, readFiles } from './harness.ts';

const WORD_SETS = Array.from({ length: 1000 }, (_, setIndex) =>
  Array.from({ length: 12 }, (_, wordIndex) => `w${setIndex}-${wordIndex}`),
);

test('consolidate reports each type of candidate, keeps no note of a cycle, and changes no file', async () => {
  const { noteDirectory, callOperation } = await createHarness();
  const notes = {
    old: ['', 'Apples'],
    new: ['supersedes: old', 'Pears'],
    c1: ['supersedes: c2', 'Red'],
    c2: ['supersedes: [c3]', 'Green'],
    c3: ['supersedes: c1', 'Blue'],
    disputed: ['conflicts: [It is not]', 'Plums'],
    d1: ['', 'The queue tests need a local Redis server running'],
    d2: ['', 'The queue tests need a running local Redis.'],
    s1: ['subject: Ports', 'Eighty'],
    s2: ['subject: port', 'Ninety'],
    s3: ['subject: port\nscope: elsewhere', 'Seventy'],
    t1: ['title: Deploy checklist for staging', 'Monday'],
    t2: ['title: Staging deploy checklist v2', 'Tuesday'],
    rule: ['rule: true\nkind: fact', 'Lock the door'],
    retired: ['status: retired', 'Apples'],
  };
  for (const [id, [frontMatter, body]] of Object.entries(notes)) {
    writeText(join(noteDirectory, `${id}.md`), `---\n${frontMatter}\n---\n${body}`);
  }
  const initialFiles = readFiles(noteDirectory);
  const result = await callOperation('consolidate');
  expect(result.candidates.map(({ type, notes, keep }) => [type, notes.toSorted().join(), keep])).toEqual([
    ['supersession_cycle', 'c1,c2,c3', null],
    ['superseded_active', 'new,old', 'new'],
    ['unsettled_conflict', 'disputed', null],
    ['rule_not_decision', 'rule', null],
    ['near_duplicate', 'd1,d2', null],
    ['same_subject', 's1,s2', null],
    ['similar_titles', 't1,t2', null],
  ]);
  expect(result).toMatchObject({ examined: 14, method: expect.stringContaining('Every pair'), stopped_early: false });
  expect(readFiles(noteDirectory)).toEqual(initialFiles);
});

test('MinHash finds all 50 near-duplicates among 1,050 word sets', async () => {
  const nearDuplicates = WORD_SETS.slice(0, 50).map((words) => [...words.slice(1), 'other']);
  const { pairs, stoppedEarly } = await findSimilarPairs([...WORD_SETS, ...nearDuplicates], 0.7);
  expect(pairs.map(({ firstIndex, secondIndex }) => secondIndex - firstIndex)).toEqual(Array(50).fill(1000));
  expect(stoppedEarly).toBe(false);
});

test('400 identical word sets are reported as an early stop', async () => {
  expect((await findSimilarPairs(Array(400).fill(WORD_SETS[0]), 0.7)).stoppedEarly).toBe(true);
});
