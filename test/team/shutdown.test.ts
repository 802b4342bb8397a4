import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCustomRuntime } from '../support/custom.ts';
import {
  buildSnapshotText,
  createSandbox,
  defineShellRuntime,
  getLastBriefing,
  listReceived,
  readText,
  writeRestartFile,
  writeText,
} from '../support/index.ts';
import { readStates, waitForActivity } from './fixtures.ts';

test('shutdown parks each agent with a snapshot or a checkpoint, and resume wakes only those agents', async () => {
  const sandbox = await createSandbox();
  await startCustomRuntime(sandbox);
  const worktree = await sandbox.start('good');
  await sandbox.start('stuck');
  await sandbox.start('parked');
  await sandbox.thrum('sleep parked');
  await sandbox.type('stuck', '/ask Really?');
  await waitForActivity(sandbox, 'stuck', 'waiting');
  const { stdout, stderr, exitCode } = await sandbox.run('shutdown --timeout 6s');
  expect([exitCode, stdout]).toEqual([0, 'api    checkpoint\ngood   snapshot\nstuck  checkpoint']);
  expect(stderr).toContain('[3/3] api');
  expect((await sandbox.json('daemon status')).running).toBe(false);
  expect(await sandbox.listSessions()).toEqual([]);

  await sandbox.thrum('resume');
  expect(await readStates(sandbox)).toEqual({ api: 'running', good: 'running', parked: 'asleep', stuck: 'running' });
  expect(getLastBriefing(worktree, 'good')).toContain('# Snapshot of good');
  expect(listReceived(worktree, 'good', 'prompt')).toHaveLength(1);
  await sandbox.thrum('wake --all');
  expect((await readStates(sandbox)).parked).toBe('running');
});

test('shutdown saves every agent before it requests a snapshot, so a kill during the wait loses no file', async () => {
  const sandbox = await createSandbox();
  const { cwd, readLog } = await startCustomRuntime(sandbox, { ignoreEnterMs: 1e9 });
  writeText(join(cwd, 'late.txt'), 'late\n');
  const shutdownResult = sandbox.run('shutdown');
  await expect.poll(() => readLog('bytes').join('')).toContain('The whole team is shutting down');
  await sandbox.killSupervisor();
  await shutdownResult;
  await sandbox.sh(`tmux kill-server; rm -rf ${cwd}`);
  await expect.poll(() => readStates(sandbox)).toEqual({ api: 'lost' });
  await sandbox.thrum('resume');
  expect(readText(cwd, 'late.txt')).toBe('late\n');
});

test('a shutdown during a resume leaves no agent running', async () => {
  const sandbox = await createSandbox();
  const readyFlagPath = writeText(join(sandbox.directory, 'ready'), '');
  sandbox.configure({
    runtimes: { slow: defineShellRuntime(`test -e ${readyFlagPath} && thrum hook ready; sleep 600`) },
  });
  for (const name of 'abcdef') await sandbox.start(name, ['--runtime', 'slow']);
  await sandbox.sh(`rm ${readyFlagPath}; tmux kill-server`);
  const resumeResult = sandbox.run('resume');
  await expect.poll(() => sandbox.listSessions()).toHaveLength(4);
  await sandbox.thrum('shutdown --timeout 0s');
  expect((await resumeResult).exitCode).toBe(1);
  expect(await sandbox.listSessions()).toEqual([]);
});

test('a shutdown that cannot save an agent exits with 1, and keeps the worktree and the supervisor', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  const supervisorPid = await sandbox.getSupervisorPid();
  writeText(join(sandbox.repo, '.git/worktrees/api/index'), 'garbage');
  const { exitCode, stdout } = await sandbox.run('shutdown --timeout 0s --json');
  expect([exitCode, JSON.parse(stdout)]).toMatchObject([
    1,
    { ok: false, agents: [{ outcome: 'error', error: expect.stringContaining('not saved') }] },
  ]);
  expect(existsSync(join(worktree, 'README.md'))).toBe(true);
  expect(await sandbox.getSupervisorPid()).toBe(supervisorPid);
});

test('the supervisor saves every running agent when it stops', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  await sandbox.sh('echo late > late.txt; thrum daemon stop; cd ..; rm -rf api; tmux kill-server', worktree);
  await sandbox.thrum('wake api');
  expect(readText(worktree, 'late.txt')).toBe('late\n');
});

test('a supervisor stop during a sleep request leaves the agent running', async () => {
  const sandbox = await createSandbox();
  const { readLog } = await startCustomRuntime(sandbox);
  const sleepResult = sandbox.json('sleep api');
  await expect.poll(() => readLog('submit')).toHaveLength(1);
  await sandbox.thrum('daemon restart');
  expect((await sleepResult).error.code).toBe('interrupted');
  expect((await sandbox.findMember('api')).state).toBe('running');
});

test('after a reboot during a turn, agents are lost until resume restores their mail and files', async () => {
  const sandbox = await createSandbox();
  const { readLog } = await startCustomRuntime(sandbox);
  const worktree = await sandbox.start('web');
  await sandbox.type('web', '!echo draft > notes.txt; sleep 600');
  await sandbox.type('api', 'ask');
  await expect.poll(() => readText(worktree, 'notes.txt')).toBe('draft\n');
  await waitForActivity(sandbox, 'api', 'waiting');
  await sandbox.thrum('send unread --to everyone');
  const tmuxServerPid = Number(await sandbox.tmux('display-message', '-p', '#{pid}'));
  await sandbox.killSupervisor();
  process.kill(tmuxServerPid, 'SIGKILL');

  await expect.poll(() => readStates(sandbox)).toEqual({ api: 'lost', web: 'lost' });
  await sandbox.thrum('resume');
  expect(getLastBriefing(worktree, 'web')).toMatch(/notes.txt[\s\S]*> unread/);
  expect(readLog('briefing')[1]).toContain('> unread');
});

test('after a reboot, resume wakes an agent whose snapshot was rejected or is outdated', async () => {
  const sandbox = await createSandbox();
  const snapshotTexts = { outdated: buildSnapshotText(), rejected: '## 1. Only this' };
  const worktrees = {};
  for (const [name, text] of Object.entries(snapshotTexts)) {
    worktrees[name] = await sandbox.start(name);
    writeRestartFile(worktrees[name], name, text);
  }
  await sandbox.runAsAgent('outdated', 'echo later');
  expect((await sandbox.run('sleep', { cwd: worktrees.rejected })).exitCode).toBe(1);
  await sandbox.tmux('kill-server');
  expect((await sandbox.json('resume')).agents).toEqual([
    { agent_id: 'outdated', outcome: 'running' },
    { agent_id: 'rejected', outcome: 'running' },
  ]);
  for (const [name, text] of Object.entries(snapshotTexts)) {
    expect(getLastBriefing(worktrees[name], name)).toContain(text);
    expect(getLastBriefing(worktrees[name], name)).toContain('Mechanical checkpoint');
  }
});
