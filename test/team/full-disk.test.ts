import { existsSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { editStore } from '../support/custom.ts';
import { buildSnapshotText, createSandbox, defineShellRuntime, listReceived, writeText } from '../support/index.ts';

test('hooks that fire while the store is unwritable are applied in order when it is writable again', async () => {
  const sandbox = await createSandbox();
  const hookCommands = `thrum hook ready; echo '{"prompt":"x"}' | thrum hook prompt; thrum hook stop`;
  const script = `until [ -e start-hooks ]; do sleep 0.1; done; ${hookCommands}; touch hooks-done; cat`;
  sandbox.configure({ runtimes: { late: defineShellRuntime(script) }, startTimeout: '1s' });
  expect((await sandbox.json('tmux start --detach --runtime late --name api')).error.code).toBe('start_timeout');
  const pid = await sandbox.getSupervisorPid();
  // A file size limit simulates a full disk, and the test can remove the limit later.
  await execa('prlimit', [`--pid=${pid}`, '--fsize=1:']);
  writeText(join(sandbox.repo, 'start-hooks'), '');
  await expect.poll(() => existsSync(join(sandbox.repo, 'hooks-done'))).toBe(true);
  expect((await sandbox.findMember('api')).state).toBe('starting');
  await execa('prlimit', [`--pid=${pid}`, '--fsize=unlimited:']);
  await expect.poll(() => sandbox.findMember('api')).toMatchObject({ state: 'running', activity: 'idle' });
});

test('the next supervisor detects a start and a turn end whose hooks could not be spooled', async () => {
  const sandbox = await createSandbox();
  const worktrees = { working: await sandbox.start('working'), starting: await sandbox.start('starting') };
  await editStore(sandbox, ({ agents }) => {
    Object.assign(agents.working, { activity: 'working', turnStartedAt: Date.now() });
    Object.assign(agents.starting, { state: 'starting', activity: 'unknown' });
  });
  await sandbox.thrum('send hello --to working,starting');
  for (const [name, worktree] of Object.entries(worktrees)) {
    await expect.poll(() => listReceived(worktree, name, 'prompt').join()).toContain('hello');
  }
});

test('a snapshot that could not be archived at delivery is archived before the next one replaces it', async () => {
  const sandbox = await createSandbox();
  const cwd = await sandbox.start('api');
  await sandbox.thrum('sleep -', { cwd, input: buildSnapshotText({ headline: 'First.' }) });
  const archivePath = join(sandbox.repo, '.thrum/agents/api/sessions');
  symlinkSync('nowhere', archivePath);
  await sandbox.thrum('wake api');
  await sandbox.thrum('wait --agent api --until idle');
  rmSync(archivePath);
  await sandbox.thrum('sleep -', { cwd, input: buildSnapshotText({ headline: 'Second.' }) });
  const { sessions } = await sandbox.json('agent sessions list api');
  expect(sessions.map(({ headline }) => headline)).toEqual(['First.']);
});
