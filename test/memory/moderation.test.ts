import { join } from 'node:path';
import { beforeEach, describe, expect, test } from 'vitest';
import { findDeniedTerm, parseTerms } from '../../src/memory/moderation.ts';
import { readText, writeText } from '../support/sandbox.ts';
import { createHarness, getErrorCode, type Harness, readFiles, reason } from './harness.ts';

test.each([
  ['HEALTH first', 'health', true],
  ['the healthcheck, unhealthy', 'health', false],
  ["health's, my_health", 'health', true],
  ['我的health记录', 'health', true],
  ['ｈｅａｌｔｈ', 'health', true],
  ['hea\u200blth', 'health', true],
  ['mental\n health', 'Mental Health', true],
  ['cafés', 'café', false],
  ['CAFE\u0301', 'café', true],
  ['Здоровье важно', 'здоровье', true],
  ['нездоровье', 'здоровье', false],
  ['我的健康记录', '诊所，健康', true],
  ['건강이 좋다', '건강', true],
  ['in c++ code', 'c++', true],
])('in the text %j, the term list %j matches: %s', (text, termList, expected) => {
  expect(findDeniedTerm(text, parseTerms(termList)) !== undefined).toBe(expected);
});

test.each([
  ['a', 'The term "a" has 1 character; expected at least 2.'],
  ['health, 病', 'The term "病" has 1 character; expected at least 2.'],
  ['😀', 'The term "😀" has 1 character; expected at least 2.'],
  [' , ', 'The never-store list has 0 terms; expected 1 to 200.'],
  ['x'.repeat(101), 'A never-store term has 101 characters; expected at most 100.'],
])('the term list %j is rejected', (termList, message) => {
  expect(() => parseTerms(termList)).toThrow(message);
});

describe('with a rule that denies "health" and "clinic"', () => {
  let harness: Harness;
  let noteId: string;
  let ruleId: string;
  beforeEach(async () => {
    harness = await createHarness();
    noteId = await harness.addNote('A plain note.');
    ruleId = await harness.addNote('Keep health out of memory.', { never_store: 'health, clinic' });
  });

  test.each([
    ['never_store', 'Seen at the Clinic'],
    ['secret', `Use AKIA${'A1'.repeat(8)}`],
  ])('the error %s rejects every kind of write, in every field', async (expectedCode, rejectedText) => {
    const { root, store, noteDirectory, callOperation } = harness;
    const ref = noteId;
    await callOperation('state.set', { kind: 'ruling', scope: 'a', value: 'b' });
    const writes = [
      ['remember', { text: 'ok', reason }, ['text', 'reason', 'scope', 'subject', 'source', 'never_store']],
      ['remember', { text: 'ok', reason, no_scope: true }, ['text']],
      ['create', { kind: 'fact', title: 'ok', oneline: 'ok' }, ['title', 'oneline', 'short', 'full', 'reason']],
      ['revise', { ref, claim: 'ok', reason }, ['claim', 'summary', 'reason', 'never_store_add']],
      ['revise', { ref, action: 'conflict', reason }, ['claim']],
      ['retire', { ref }, ['reason']],
      ['base-write', { name: 'USER', content: 'ok', reason }, ['content', 'reason']],
      ['propose', { action: 'supersede', memory: ref, reason, excerpt: 'ok' }, ['reason', 'excerpt', 'claim']],
      ['import', { path: writeText(join(root, 'rejected.md'), rejectedText), reason }, ['']],
      ['state.set', { kind: 'ruling', scope: 'ok', value: 'ok' }, ['scope', 'value', 'reason']],
      ['state.delete', { key: 'ruling:a' }, ['reason']],
    ];
    const initialState = [readFiles(noteDirectory), store.seq];
    for (const [name, input, fields] of writes) {
      for (const field of fields) {
        const code = await getErrorCode(callOperation(name, field ? { ...input, [field]: rejectedText } : input));
        expect(code, `${name} ${field}`).toBe(expectedCode);
      }
    }
    expect([readFiles(noteDirectory), store.seq]).toEqual(initialState);
  });

  test('the error for a denied term names the field, the term and the rule', async () => {
    await expect(harness.addNote('The clinic')).rejects.toThrow(
      `Nothing was stored: the field "text" contains "clinic", which the rule ${ruleId} bans ("Keep health out of memory.").`,
    );
  });

  test('a secret cannot be overridden, and its error does not include it', async () => {
    await expect(harness.addNote('password=hunter2hunter2', { override: true })).rejects.toMatchObject({
      code: 'secret',
      message: 'Nothing was stored: the field "text" appears to contain a password or key; expected no secrets.',
    });
  });

  test('an agent can add a term', async () => {
    await harness.callAsAgent('api', 'revise', { ref: ruleId, never_store_add: 'dentist, Clinic', reason });
    expect(await getErrorCode(harness.addNote('The dentist'))).toBe('never_store');
  });

  test('replacing and adding terms in one call is a usage error', async () => {
    const input = { ref: ruleId, never_store: 'ab', never_store_add: 'cd', reason };
    expect(await getErrorCode(harness.callOperation('revise', input))).toBe('usage');
  });

  test('an agent cannot narrow, lift or override the rule', async () => {
    const ref = ruleId;
    await harness.callAsAgent('api', 'revise', { ref, never_store_add: 'dentist', reason });
    for (const [name, input] of [
      ['revise', { ref, never_store: 'health' }],
      ['retire', { ref }],
      ['exclude', { ref }],
      ['undo', {}],
      ['remember', { text: 'The clinic', override: true }],
    ]) {
      expect(await getErrorCode(harness.callAsAgent('api', name, { ...input, reason })), name).toBe('forbidden');
    }
  });

  test('the operator can override, narrow and lift the rule, and the log marks each', async () => {
    const { addNote, callOperation } = harness;
    await addNote('The clinic', { override: true });
    await callOperation('revise', { ref: ruleId, never_store: 'health', reason });
    await addNote('The clinic again');
    await callOperation('retire', { ref: ruleId, reason: 'Health is fine to store now' });
    await addNote('Health');
    expect((await callOperation('log')).ops.flatMap(({ marks }) => marks)).toEqual([
      'lifted',
      'narrowed',
      'overridden',
    ]);
  });

  test('an undo cannot restore a denied term', async () => {
    await harness.callOperation('revise', { ref: noteId, claim: 'The clinic', reason, override: true });
    await harness.callOperation('revise', { ref: noteId, claim: 'Somewhere', reason });
    expect(await getErrorCode(harness.callOperation('undo'))).toBe('never_store');
  });

  test('the rule still applies if its file has a syntax error', async () => {
    const path = join(harness.noteDirectory, `${ruleId}.md`);
    writeText(path, readText(path).replace('kind:', 'kind: ['));
    expect(await getErrorCode(harness.addNote('The clinic'))).toBe('never_store');
    expect(await getErrorCode(harness.addNote('Something else'))).toBe('accepted');
  });
});
