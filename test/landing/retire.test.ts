import { existsSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { getLastBriefing, readText } from '../support/index.ts';
import { createSharedSandboxProvider, spawnWithCommit } from './support.ts';

const acquireSandbox = createSharedSandboxProvider();

test('a branch that is not named after the agent is not deleted', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git branch release; git checkout -qB mine');
  await spawnWithCommit(sandbox, 'one', 'git checkout -q release; echo 1 > one.txt');
  expect(await sandbox.json('land one')).toMatchObject({ retired: true });
  expect(await sandbox.sh('git branch --list one release')).toBe('  one\n  release');
});

test('no branch is deleted if the agent has checked out the target', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git checkout -qB mine');
  const worktree = await spawnWithCommit(sandbox, 'two');
  await sandbox.thrum('land two --keep');
  await sandbox.sh('git checkout -q main', worktree);
  expect(await sandbox.json('land two')).toMatchObject({ retired: true });
  expect(await sandbox.sh('git branch --list main two')).toBe('  main\n  two');
});

test("the agent's branch is not deleted while another worktree has it checked out", async () => {
  const sandbox = await acquireSandbox();
  await spawnWithCommit(sandbox, 'three');
  await sandbox.thrum('tmux kill three');
  await sandbox.thrum('worktree teardown three');
  await sandbox.sh('git checkout -q three');
  expect(await sandbox.json('land three')).toMatchObject({ retired: true });
  expect(await sandbox.sh('git branch --list main three')).toBe('  main\n* three');
});

test('a nested worktree blocks the retirement, and ignored files do not and can be restored from the trash', async () => {
  const sandbox = await acquireSandbox({ files: { '.gitignore': '*.o\nbuild/\n' } });
  const worktree = await spawnWithCommit(
    sandbox,
    'outer',
    'mkdir lib build; echo c > lib/a.c; echo o > lib/a.o; echo x > build/x',
  );
  await sandbox.sh('git worktree add -q --detach build/inner; echo mine > build/inner/draft', worktree);
  expect((await sandbox.run('land outer')).stderr).toContain('build/inner');
  expect(readText(worktree, 'build/inner/draft')).toBe('mine\n');
  await sandbox.sh('git worktree remove --force build/inner', worktree);
  const { stdout, stderr } = await sandbox.run('land outer');
  expect(stdout).toBe(
    `Landed outer's work: main is at ${await sandbox.sh('git rev-parse --short=12 main')}. outer is retired.`,
  );
  expect(existsSync(worktree)).toBe(false);
  await sandbox.thrum(/`thrum (trash restore \S+)`/.exec(stderr)[1]);
  expect([readText(worktree, 'lib/a.o'), readText(worktree, 'build/x')]).toEqual(['o\n', 'x\n']);
});

test('an agent whose worktree is lost lands the commits made after its last save, and its name can be reused', async () => {
  const sandbox = await acquireSandbox({ config: { runtime: 'scripted' } });
  const worktree = await spawnWithCommit(sandbox, 'lost');
  await sandbox.thrum('tmux kill lost');
  await sandbox.thrum('wake lost');
  await sandbox.thrum('daemon stop');
  await sandbox.sh('echo late > late.txt; git add -A; git commit -qm late', worktree);
  rmSync(worktree, { recursive: true });
  expect(await sandbox.json('land lost')).toMatchObject({ retired: true });
  expect(await sandbox.sh('ls; git branch --list "lost*"')).toBe('README.md\nlate.txt\nlost.txt\nthrum.config.ts');
  expect(await sandbox.json('spawn lost --prompt Again')).toMatchObject({ state: 'running' });
});

test("--keep leaves the task open, and a reused name inherits neither the retired agent's mail nor its commitments", async () => {
  const sandbox = await acquireSandbox({ config: { runtime: 'scripted' } });
  const worktree = await spawnWithCommit(sandbox, 'api');
  await expect.poll(() => sandbox.findMember('api')).toMatchObject({ ahead: 1 });
  await sandbox.thrum('land api --keep');
  expect(await sandbox.thrum('commitment list')).toContain('Do api');
  await sandbox.runAsAgent('api', 'thrum commitment add "Old promise"');
  expect(await sandbox.thrum('commitment list')).toContain('Old promise');
  await sandbox.thrum('tmux kill api');
  await sandbox.thrum('send Stale --to api');
  await sandbox.thrum('land api');
  const { members } = await sandbox.json('team --all');
  expect(members.filter(({ agent_id }) => agent_id === 'api')).toMatchObject([{ state: 'retired', ahead: null }]);
  await spawnWithCommit(sandbox, 'api', 'echo again > api.txt');
  expect(await sandbox.thrum('inbox', { cwd: worktree })).not.toContain('Stale');
  expect(getLastBriefing(worktree, 'api')).not.toMatch(/Old promise|Stale/);
});
