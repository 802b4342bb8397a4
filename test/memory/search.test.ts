import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test } from 'vitest';
import { readText, writeText } from '../support/sandbox.ts';
import { createHarness, type Harness, reason } from './harness.ts';

let harness: Harness;
beforeEach(async () => {
  harness = await createHarness();
});

describe('with four notes about Redis', () => {
  let bestId: string;
  let decisionId: string;
  let globalId: string;
  beforeEach(async () => {
    const { addNote, noteDirectory } = harness;
    bestId = await addNote('Redis queue: Redis holds the queue.');
    decisionId = await addNote('We chose a queue in Redis over many other things', { kind: 'decision', scope: 'jobs' });
    globalId = await addNote('My laptop has Redis installed for any project', { no_scope: true });
    writeText(
      join(noteDirectory, 'old.md'),
      '---\nas_of: 2020-01-01\n---\nRedis was slow back then, on the first machine.',
    );
  });

  test('search ranks the notes that contain every word', async () => {
    expect(await harness.searchIds('redis queues')).toEqual([bestId, decisionId]);
  });

  test('search filters by kind, scope and age', async () => {
    const searchWithFilter = (filter) => harness.searchIds('redis', filter);
    expect(await searchWithFilter({ kind: 'decision' })).toEqual([decisionId]);
    expect(await searchWithFilter({ scope: 'jobs' })).toEqual([decisionId]);
    expect(await searchWithFilter({ scope: 'none' })).toEqual([globalId]);
    expect(await searchWithFilter({ older_than: '30d' })).toEqual(['old']);
    expect((await searchWithFilter({ since: '30d' })).sort()).toEqual([bestId, decisionId, globalId].sort());
  });

  test('search returns partial matches if no note contains every word', async () => {
    const input = { words: ['laptop', 'zebra'] };
    expect(await harness.callOperation('search', input)).toMatchObject({ total: 1, matched: 'some' });
    expect(await harness.formatCall('search', input)).toMatchInlineSnapshot(`
      "No note contains all the words. These contain some:
      m-<id>  fact  2027-01-04  My laptop has Redis installed for any project"
    `);
  });

  test('search and list put a retired note last', async () => {
    await harness.callOperation('retire', { ref: bestId, reason });
    expect(await harness.searchIds('redis queue')).toEqual([decisionId, bestId]);
    expect(await harness.formatCall('list', { kind: 'fact', since: '30d' })).toMatchInlineSnapshot(`
      "m-<id>  fact  2027-01-04  My laptop has Redis installed for any project
      m-<id>  fact  2027-01-04  [retired] Redis queue: Redis holds the queue."
    `);
  });

  test('search omits an excluded note until it is unretired', async () => {
    await harness.callOperation('exclude', { ref: bestId, reason });
    expect(await harness.searchIds('redis queue')).toEqual([decisionId]);
    expect(readText(harness.noteDirectory, `${bestId}.md`)).toContain('holds the queue');
    await harness.callOperation('unretire', { ref: bestId, reason });
    expect(await harness.searchIds('redis queue')).toEqual([bestId, decisionId]);
  });
});

test.each([
  ['部署前必须先运行数据库迁移', '数据库'],
  ['我的猫很可爱', '猫'],
  ['デプロイの前にテストを実行する', 'テスト'],
  ['ต้องทดสอบก่อนปล่อยระบบ', 'ทดสอบ'],
  ['배포는 금요일에 하지 않는다', '금요일'],
  ['使用Redis缓存', 'redis'],
  ['Le café est fermé', 'CAFE'],
])('the note "%s" matches the query "%s"', async (text, query) => {
  await harness.addNote('今天天气不错 and some other words');
  const id = await harness.addNote(text);
  expect(await harness.searchIds(query)).toEqual([id]);
});

test('search matches the file name, and a global note can have the name of a base file', async () => {
  const { path } = await harness.callOperation('path', { no_scope: true });
  writeFileSync(join(path, 'TOOLING.md'), 'Zebras.');
  expect(await harness.searchIds('tooling')).toEqual(['TOOLING']);
  await harness.callOperation('exclude', { ref: 'TOOLING', reason });
  expect(await harness.searchIds('tooling')).toEqual([]);
});

test('the next command sees an edit, a rename and a replaced directory', async () => {
  const { noteDirectory, addNote, searchIds, callOperation } = harness;
  const id = await addNote('word0');
  const path = join(noteDirectory, `${id}.md`);
  for (let round = 1; round < 10; round++) {
    writeFileSync(path, readText(path).replace(/word\d/, `word${round}`));
    expect([await searchIds(`word${round}`), await searchIds(`word${round - 1}`)]).toEqual([[id], []]);
  }
  renameSync(path, join(noteDirectory, 'renamed.md'));
  expect((await callOperation('show', { id })).id).toBe('renamed');
  rmSync(noteDirectory, { recursive: true });
  writeText(join(noteDirectory, 'other.md'), 'word9');
  expect(await searchIds('word9')).toEqual(['other']);
});
