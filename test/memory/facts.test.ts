import { beforeEach, expect, test } from 'vitest';
import { HOUR } from '../../src/util/time.ts';
import { createHarness, getErrorCode, type Harness } from './harness.ts';

const key = 'agent_pool:ci:linux';
let harness: Harness;
beforeEach(async () => {
  harness = await createHarness();
  await harness.callOperation('state.set', { kind: 'agent_pool', scope: 'ci:linux', value: '3' });
  await harness.callAsAgent('api', 'state.set', { kind: 'agent_pool', scope: 'ci:linux', value: '4' });
});

const listHistory = async () => (await harness.callOperation('state.history', { key })).history;

test('a team fact has the value and the author of its last write', async () => {
  expect(await harness.callOperation('state.get', { key })).toMatchObject({
    value: '4',
    established_by: 'api',
    stale: false,
  });
});

test('a team fact becomes stale after the age that is configured for its kind', async () => {
  await harness.callOperation('state.set', { kind: 'ruling', scope: 'style', value: 'tabs' });
  harness.clock.advance(2 * HOUR);
  expect(await harness.formatCall('state.list')).toMatchInlineSnapshot(`
    "ruling:style         fresh, 2 hours old, from operator  tabs
    agent_pool:ci:linux  STALE, 2 hours old, from api       4"
  `);
});

test('a deleted team fact keeps its history', async () => {
  await harness.callOperation('state.delete', { key });
  expect(await getErrorCode(harness.callOperation('state.get', { key }))).toBe('unknown_fact');
  expect((await listHistory()).map(({ value }) => value)).toEqual([null, '4', '3']);
});

test('a deletion from another machine is attributed to that machine in the history', async () => {
  harness.clock.advance(1);
  harness.memory.applyReplicatedFact(key, null, 'machine:server');
  expect(harness.memory.facts.listIds()).toEqual([]);
  expect((await listHistory()).map(({ value, established_by }) => [value, established_by])).toEqual([
    [null, 'machine:server'],
    ['4', 'api'],
    ['3', 'operator'],
  ]);
});

test("--as-of is parsed in the caller's time zone", async () => {
  const input = { kind: 'ruling', scope: 'a', value: 'b', as_of: '2020-01-02' };
  const fact = await harness.callAs({ env: { TZ: 'Asia/Tokyo' } }, 'state.set', input);
  expect(fact.as_of).toBe('2020-01-01T15:00:00.000Z');
});
