import { describe, expect, test } from 'vitest';
import { canAutoWake } from '../../src/agents/index.ts';
import { parseTimeExpression } from '../../src/util/time-expression.ts';
import { editStore } from '../support/custom.ts';
import { buildSnapshotText, createSandbox, getLastBriefing, listReceived } from '../support/index.ts';
import { openTerminal, readStates } from './fixtures.ts';

describe('canAutoWake', () => {
  const CAUSES = ['mail', 'time', 'commitment', 'schedule', 'forced'];
  const WAKE_TIME = '2030-01-01';
  const listAllowedCauses = (agent) => CAUSES.filter((cause) => canAutoWake(agent, cause));

  describe.each([
    [{ wakeOnMail: false, wakeAt: null }, ['commitment', 'schedule', 'forced']],
    [{ wakeOnMail: true, wakeAt: null }, ['mail', 'commitment', 'schedule', 'forced']],
    [{ wakeOnMail: false, wakeAt: WAKE_TIME }, ['time', 'commitment', 'schedule', 'forced']],
    [{ wakeOnMail: true, wakeAt: WAKE_TIME }, CAUSES],
  ])('with %j', (conditions, automaticCauses) => {
    const causesByParker = {
      self: ['forced'],
      operator: ['forced'],
      shutdown: [],
      idle: automaticCauses,
      timer: automaticCauses,
    };

    test.each(Object.entries(causesByParker))('an agent parked by %s is woken for %j', (parkedBy, expectedCauses) => {
      expect(listAllowedCauses({ ...conditions, state: 'asleep', parkedBy })).toEqual(expectedCauses);
      for (const state of ['lost', 'failed', 'created', 'running']) {
        expect(listAllowedCauses({ ...conditions, state, parkedBy })).toEqual([]);
      }
    });
  });
});

describe('the time in sleep --until', () => {
  test.each([
    ['90 minutes', '2030-03-09T18:30:00.000Z'],
    ['14:30', '2030-03-09T19:30:00.000Z'],
    ['9am', '2030-03-10T13:00:00.000Z'],
    ['tomorrow at 9:00', '2030-03-10T13:00:00.000Z'],
    ['2030-04-01T09:00:00Z', '2030-04-01T09:00:00.000Z'],
  ])('"%s" is %s at noon in New York on the day before daylight-saving time', async (text, expectedTime) => {
    const timeMs = await parseTimeExpression(text, 'America/New_York', Date.parse('2030-03-09T17:00Z'));
    expect(new Date(timeMs).toISOString()).toBe(expectedTime);
  });

  test.each(['30', 'soonish', '2001-01-01', '3pm or so'])('"%s" is rejected', async (text) => {
    await expect(parseTimeExpression(text, 'UTC', Date.parse('2030-03-09T17:00Z'))).rejects.toThrow(text);
  });
});

test('an agent wakes only on the condition that it passed to sleep --until', async () => {
  const sandbox = await createSandbox();
  const startAndPark = async (name, ...flags) =>
    sandbox.thrum(['sleep', '-', ...flags], { cwd: await sandbox.start(name), input: buildSnapshotText() });
  await startAndPark('plain');
  await startAndPark('later', '--until', '2h');
  await startAndPark('mail', '--until', 'message');
  await sandbox.thrum('send hello --to everyone');
  await startAndPark('due', '--until', '1s');
  await expect
    .poll(() => readStates(sandbox))
    .toEqual({ due: 'running', later: 'asleep', mail: 'running', plain: 'asleep' });
});

test('an idle agent is parked and woken by mail, unless it has unsent input, background work or a client', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ idle: { parkAfter: '1h' } });
  for (const name of ['drafting', 'background', 'attached']) await sandbox.start(name);
  await sandbox.tmux('send-keys', '-t', '=drafting:', '-l', 'half');
  await sandbox.runAsAgent('background', 'sleep 600 &');
  await openTerminal(sandbox, ['tmux', 'attach', '-t', 'attached']);
  await expect.poll(() => sandbox.tmux('list-clients', '-F', '#{session_name}')).toBe('attached');
  sandbox.configure({ idle: { parkAfter: '1s' } });
  const worktree = await sandbox.start('idle');
  await sandbox.thrum('wait --agent idle --until asleep');
  expect(await readStates(sandbox)).toEqual({
    attached: 'running',
    background: 'running',
    drafting: 'running',
    idle: 'asleep',
  });
  expect(listReceived(worktree, 'idle', 'prompt')).toEqual([]);
  await sandbox.thrum('send wake-up --to idle');
  await expect.poll(() => getLastBriefing(worktree, 'idle')).toContain('> wake-up');
});

test('maxRunning queues further wakes, and the first in the queue takes a freed slot', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ maxRunning: 1 });
  for (const name of ['a', 'b', 'c']) await sandbox.start(name);
  expect((await sandbox.json('team')).members.map(({ queued }) => queued)).toEqual([false, true, true]);
  await sandbox.thrum('sleep a');
  await sandbox.thrum('wait --agent b --until running');
  expect(await sandbox.listSessions()).toEqual(['b']);
});

test('a schedule fires once for all missed runs after a restart, and wakes a parked agent only with --wake', async () => {
  const sandbox = await createSandbox();
  const runningWorktree = await sandbox.start('api');
  const forcedWorktree = await sandbox.start('forced');
  await sandbox.start('parked');
  for (const name of ['forced', 'parked']) await sandbox.thrum(['sleep', name]);
  const addSchedule = (agentId, ...flags) =>
    sandbox.json(['schedule', 'add', '0 9 1 1 *', 'Triage', '--to', agentId, '--tz', 'Asia/Tokyo', ...flags]);
  await addSchedule('parked');
  const { id, next_at } = await addSchedule('api');
  expect(next_at).toMatch(/-01-01T00:00:00.000Z$/);
  await addSchedule('forced', '--wake');
  for (const cron of ['61 * * * *', 'often']) {
    expect((await sandbox.run(['schedule', 'add', cron, 'x', '--to', 'api'])).exitCode).toBe(2);
  }
  await editStore(sandbox, ({ schedules }) => {
    for (const schedule of Object.values(schedules)) schedule.next_at = '2001-01-01T00:00:00.000Z';
  });
  await sandbox.thrum('daemon start');
  await expect.poll(() => getLastBriefing(forcedWorktree, 'forced')).toContain('> Triage');
  await sandbox.thrum('wait --agent api --until idle');
  expect(listReceived(runningWorktree, 'api', 'prompt')).toEqual([expect.stringContaining('> Triage')]);
  expect((await readStates(sandbox)).parked).toBe('asleep');
  await sandbox.thrum(['schedule', 'remove', id]);
  expect((await sandbox.json('schedule list')).schedules).toMatchObject([
    { agent_id: 'parked', next_at },
    { agent_id: 'forced', next_at },
  ]);
  await sandbox.thrum('agent remove parked');
  expect((await sandbox.json('schedule list')).schedules).toMatchObject([{ agent_id: 'forced' }]);
});
