import { renameSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { recoverStore } from '../../src/store/recover.ts';
import { HOUR, MINUTE } from '../../src/util/time.ts';
import { editStore } from '../support/custom.ts';
import {
  buildSnapshotText,
  createSandbox,
  listReceived,
  readText,
  writeRestartFile,
  writeText,
} from '../support/index.ts';

/** Returns a sandbox whose Node processes see a clock that is two hours fast until `correctClock` is called. */
async function createFastSandbox(config = {}) {
  const sandbox = await createSandbox();
  const markerPath = writeText(join(sandbox.directory, 'fast'), '');
  const preloadPath = writeText(
    join(sandbox.directory, 'clock.cjs'),
    `const { existsSync } = require('node:fs');
    const { now } = Date;
    Date.now = () => now() + (existsSync(${JSON.stringify(markerPath)}) ? ${2 * HOUR} : 0);`,
  );
  sandbox.env.NODE_OPTIONS = `--require ${preloadPath}`;
  const logPath = writeText(join(sandbox.directory, 'notifications.log'), '');
  sandbox.configure({
    voice: { gather: '1ms', channels: { tmux: false, desktop: false, command: `cat >>${logPath}` } },
    ...config,
  });
  const correctClock = () => renameSync(markerPath, `${markerPath}.off`);
  return { sandbox, correctClock, readNotifications: () => readText(logPath) };
}

const STEP_CASES = {
  'while the supervisor runs': async (_sandbox, correctClock) => correctClock(),
  'while the supervisor is stopped': async (sandbox, correctClock) => {
    await sandbox.thrum('daemon stop');
    correctClock();
  },
  'during a reboot, which invalidates the stored offset': async (sandbox, correctClock) => {
    await editStore(sandbox, (tables) => delete tables.clock);
    correctClock();
    await sandbox.thrum('daemon start');
  },
};

test.each(Object.keys(STEP_CASES))('timers continue after the clock is set back %s', async (stepCase) => {
  const commitments = { agentOwnedFollowthrough: { cadenceMs: 2000 } };
  const { sandbox, correctClock, readNotifications } = await createFastSandbox({ commitments });
  const [apiWorktree, webWorktree] = [await sandbox.start('api'), await sandbox.start('web')];
  const countPrompts = (text) =>
    listReceived(webWorktree, 'web', 'prompt').filter((prompt) => prompt.includes(text)).length;
  await sandbox.thrum(['notify', 'The first result.']);
  await expect.poll(readNotifications).toContain('The first result.');
  await sandbox.thrum(['schedule', 'add', '*/2 * * * * *', 'Triage the orders', '--to', 'web']);
  await sandbox.thrum(['commitment', 'add', 'Add totals', '--agent', 'web']);

  await STEP_CASES[stepCase](sandbox, correctClock);
  const [scheduleCount, commitmentCount] = [countPrompts('Triage the orders'), countPrompts('Add totals')];
  writeRestartFile(apiWorktree, 'api', buildSnapshotText());
  expect(await sandbox.json('sleep', { cwd: apiWorktree })).toMatchObject({ state: 'asleep' });
  await sandbox.thrum(['notify', 'The second result.']);
  await expect.poll(readNotifications).toContain('The second result.');
  // One prompt may have been queued before the step.
  await expect.poll(() => countPrompts('Triage the orders')).toBeGreaterThan(scheduleCount + 1);
  await expect.poll(() => countPrompts('Add totals')).toBeGreaterThan(commitmentCount);
});

test('a correction keeps remaining delays, times that the user chose, and the age of a snapshot', async () => {
  const { sandbox, correctClock } = await createFastSandbox();
  const worktree = await sandbox.start('api');
  const { due } = await sandbox.json(['commitment', 'add', 'Add totals', '--agent', 'api', '--due', '5h']);
  const fastNow = Date.now() + 2 * HOUR;
  const formatTime = (timeMs) => new Date(timeMs).toISOString();
  await editStore(sandbox, (tables) => {
    tables.channels = { command: { notBefore: formatTime(fastNow + HOUR), failures: 1 } };
    tables.crashes = { api: { times: [fastNow - 3 * HOUR, fastNow - MINUTE], launch: 'earlier' } };
    tables.turns = { api: { times: [fastNow - 30 * MINUTE] } };
  });
  const snapshotPath = writeRestartFile(worktree, 'api', buildSnapshotText());
  utimesSync(snapshotPath, new Date(), new Date(fastNow - 40 * MINUTE));
  correctClock();

  expect((await sandbox.json('sleep', { cwd: worktree })).error.message).toContain('it is 40 minutes old');
  await sandbox.thrum('daemon restart');
  const { tables, events } = (await recoverStore(sandbox.home)).database.data;
  const getMinutesFromNow = (timeMs) => Math.round((timeMs - (fastNow - 2 * HOUR)) / MINUTE);
  expect(getMinutesFromNow(Date.parse(tables.get('channels').get('command').notBefore))).toBe(60);
  expect(tables.get('crashes').get('api').times.map(getMinutesFromNow)).toEqual([-60, -1]);
  expect(tables.get('turns').get('api').times.map(getMinutesFromNow)).toEqual([-30]);
  expect((await sandbox.json('commitment list')).commitments[0].due).toBe(due);
  expect(events.filter(({ type }) => type === 'clock.corrected')).toHaveLength(1);
});
