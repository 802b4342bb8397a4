import { join } from 'node:path';
import { expect, test } from 'vitest';
import { buildBashCall, followSleepCommand, installClaude } from '../support/claude.ts';
import {
  buildSnapshotText,
  connectToFeed,
  createSandbox,
  isRunning,
  readText,
  writeRestartFile,
  writeText,
} from '../support/index.ts';

test.each([
  ['sleep', 11, 2000],
  ['sleep', 11, 100_000],
  ['sleep-extended', 16, 2000],
  ['sleep-extended', 16, 100_000],
])(
  'Claude Code runs /thrum:%s (%i sections, %i bytes), loses its worktree and is woken by a coordinator',
  async (command, sections, bytes) => {
    const sandbox = await createSandbox();
    const snapshot = buildSnapshotText({ sections, bytes });
    const model = await installClaude(sandbox, (turn) => {
      if (turn.system.includes('You are @lead'))
        return turn.results.length === 0 ? buildBashCall('thrum wake api') : undefined;
      return followSleepCommand(turn, snapshot);
    });
    const feed = await connectToFeed(await sandbox.thrum('feed --url'));
    const worktree = await sandbox.start('api', ['--runtime', 'claude', '--model', 'mock-model']);
    expect(await sandbox.sh('git status --porcelain', worktree)).toBe('');
    await sandbox.sh('echo staged > a.txt && git add a.txt && echo loose > b.txt', worktree);
    const { pid } = await sandbox.findMember('api');

    await sandbox.type('api', `/thrum:${command}`);
    await expect.poll(() => feed.listEvents('agent.sleep')).toEqual([{ agent_id: 'api', parked_by: 'self' }]);
    expect(feed.listEvents('agent.status').filter(({ activity }) => activity === 'waiting')).toEqual([]);
    expect(isRunning(pid)).toBe(false);
    expect(readText(sandbox.repo, '.thrum/agents/api/last-sleep-snapshot.md')).toBe(snapshot);

    await sandbox.sh(`git worktree remove --force ${worktree}`);
    const turnCountBeforeWake = model.turns.length;
    await sandbox.thrum([
      'tmux',
      'start',
      '--detach',
      '--name',
      'lead',
      '--role',
      'coordinator',
      '--prompt',
      'Wake api.',
    ]);
    // `wake` is not pre-approved, because it incurs model costs, so the user must confirm the command.
    await expect.poll(() => sandbox.thrum('tmux capture lead')).toContain('Do you want to proceed?');
    await expect.poll(async () => (await sandbox.findMember('lead')).waiting_for).toContain('thrum wake api');
    await sandbox.tmux('send-keys', '-t', '=lead:', 'Enter');

    const findWakeTurn = () =>
      model.turns.slice(turnCountBeforeWake).find(({ system }) => system.includes('You are @api'));
    await expect.poll(findWakeTurn).toBeDefined();
    expect(findWakeTurn().userText.split(snapshot)).toHaveLength(2);
    expect(findWakeTurn().system).not.toContain('Previous Session Context');
    expect(findWakeTurn().body.model).toBe('mock-model');
    expect(feed.listEvents('agent.wake')).toEqual([{ agent_id: 'api', by: 'lead' }]);
    expect(await sandbox.sh('git status --porcelain', worktree)).toBe('A  a.txt\n?? b.txt');
    expect(await sandbox.sh('ps -A -ww -o args')).not.toContain('The parser is half done');
  },
);

test('the sleep command needs no dialog under a path with spaces, quotes and brackets', async () => {
  const sandbox = await createSandbox(`it's (é) [1]/demo.example.io`);
  await installClaude(sandbox, (turn) => followSleepCommand(turn, buildSnapshotText()));
  await sandbox.thrum('tmux start --detach');
  await sandbox.type('demo-example-io', '/thrum:sleep');
  await expect.poll(async () => (await sandbox.findMember('demo-example-io')).state).toBe('asleep');
});

test('at the trust dialog the agent is not running, and its snapshot stays pending', async () => {
  const sandbox = await createSandbox();
  await installClaude(sandbox, () => undefined, { trusted: false });
  const file = writeRestartFile(sandbox.repo, 'repo', buildSnapshotText());
  const { exitCode, stderr } = await sandbox.run('tmux start --detach');
  expect([exitCode, stderr]).toEqual([1, expect.stringContaining('trust this folder')]);
  expect(await sandbox.findMember('repo')).toMatchObject({ state: 'starting', activity: 'waiting' });
  expect(readText(file)).toBe(buildSnapshotText());
});

test('a file mention in a snapshot does not attach that file', async () => {
  const sandbox = await createSandbox();
  const model = await installClaude(sandbox, () => undefined);
  const secret = writeText(join(sandbox.directory, 'secret.txt'), 'the launch code is 1234');
  writeRestartFile(sandbox.repo, 'repo', buildSnapshotText({ plan: `Look at @${secret} and @../secret.txt` }));
  await sandbox.thrum('tmux start --detach');
  await expect.poll(() => model.turns.length).toBeGreaterThan(0);
  expect(model.turns[0].userText).toContain('secret.txt');
  expect(JSON.stringify(model.turns[0].body)).not.toContain('launch code');
});
