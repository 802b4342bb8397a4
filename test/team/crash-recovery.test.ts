import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { computeRestartDelayMs, filterRecentCrashes } from '../../src/team/crash-recovery.ts';
import { MINUTE } from '../../src/util/time.ts';
import { editStore } from '../support/custom.ts';
import {
  connectToFeed,
  createSandbox,
  getLastBriefing,
  listChildPids,
  listReceived,
  readText,
} from '../support/index.ts';

test('the first restart is immediate, later ones back off, and the fifth crash gets none', () => {
  expect([1, 2, 3, 4, 5].map(computeRestartDelayMs)).toEqual([0, 1000, 2000, 4000, undefined]);
});

test('a crash counts toward the limit for 15 minutes', () => {
  expect(filterRecentCrashes([0, 1, MINUTE], 15 * MINUTE)).toEqual([1, MINUTE]);
});

test('a crashed runtime restarts in its pane from its last checkpoint, and the fifth crash fails the agent', async () => {
  const sandbox = await createSandbox();
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  const worktree = await sandbox.start('api');
  const listPaneIds = () => sandbox.tmux('list-panes', '-a', '-F', '#{pane_id}');
  const killRuntime = async () => process.kill(listChildPids((await sandbox.findMember('api')).pid)[0], 'SIGKILL');
  const paneId = await listPaneIds();
  await sandbox.runAsAgent('api', 'echo x > half.txt');
  await killRuntime();
  await expect.poll(() => listReceived(worktree, 'api', 'briefing')).toHaveLength(2);
  expect(getLastBriefing(worktree, 'api')).toMatch(/Mechanical checkpoint[\s\S]*half.txt/);
  expect(feed.listEvents('agent.wake')).toEqual([{ agent_id: 'api', by: 'crash' }]);
  expect(await listPaneIds()).toBe(paneId);

  await sandbox.thrum('wait --agent api --until idle');
  await editStore(sandbox, ({ crashes }) => crashes.api.times.push(Date.now(), Date.now(), Date.now()));
  await killRuntime();
  await expect
    .poll(() => sandbox.findMember('api'))
    .toMatchObject({ state: 'failed', failure: expect.stringContaining('5 times') });
  expect(await sandbox.listSessions()).toEqual([]);
});

test('work is saved after each turn, so resume restores a worktree that was deleted under a running agent', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  await sandbox.runAsAgent('api', 'echo kept > new.txt');
  await expect
    .poll(() => existsSync(join(sandbox.home, 'work/api')) && readText(sandbox.home, 'journal.jsonl'))
    .toContain('new.txt');
  await sandbox.sh(`git worktree remove --force ${worktree}; tmux kill-server`);
  await sandbox.thrum('resume');
  expect(readText(worktree, 'new.txt')).toBe('kept\n');
});
