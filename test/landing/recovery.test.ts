// Spawns and landings that are interrupted. test/crash kills the supervisor at every step; these are special cases.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeText } from '../support/index.ts';
import { createSharedSandboxProvider, spawnWithCommit, writeGitHook } from './support.ts';

const acquireSandbox = createSharedSandboxProvider();

test('a commit that reverts a killed landing creates an attention item, and the agent is kept', async () => {
  const sandbox = await acquireSandbox();
  await spawnWithCommit(sandbox, 'reverted');
  const pid = await sandbox.getSupervisorPid();
  writeGitHook(
    sandbox,
    'reference-transaction',
    `if [ $1 = committed ] && grep -q heads/main; then rm "$0"; kill -9 ${pid}; fi`,
  );
  expect((await sandbox.json('land reverted')).error.code).toBe('supervisor_gone');
  await sandbox.sh('rm .git/index.lock; git commit -q --allow-empty -m mine');
  expect((await sandbox.json('attention')).items).toMatchObject([
    { text: expect.stringContaining('has reverted reverted.txt') },
  ]);
  expect((await sandbox.findMember('reverted')).state).toBe('running');
});

test('a spawn and a landing can be repeated after the supervisor and git are killed during a checkout', async () => {
  const files = { '.gitattributes': 'm.txt filter=kill\n', 'a.txt': 'a', 'm.txt': 'm', 'z.txt': 'z' };
  const sandbox = await acquireSandbox({ files });
  const triggerPath = join(sandbox.directory, 'trigger');
  // The filter kills git and the supervisor once, when its directory or index path ends with the trigger file's text.
  const filterPath = writeText(
    join(sandbox.directory, 'kill-filter.sh'),
    `case "$PWD$GIT_INDEX_FILE" in *$(cat ${triggerPath} 2>/dev/null || echo none))
    rm ${triggerPath}; kill -9 $(cat ${sandbox.directory}/pid) $1;; esac; cat`,
  );
  await sandbox.sh(`git config filter.kill.smudge 'sh ${filterPath} $PPID'; thrum daemon start`);
  const setKillTrigger = async (pathSuffix) => {
    writeText(join(sandbox.directory, 'pid'), String(await sandbox.getSupervisorPid()));
    writeText(triggerPath, pathSuffix);
  };

  await setKillTrigger('/api');
  expect((await sandbox.json('spawn api --prompt Work')).error.code).toBe('supervisor_gone');
  expect(await sandbox.thrum('status')).toContain('The spawn of api was interrupted, and is undone.');
  await spawnWithCommit(sandbox, 'api', 'echo 2 > a.txt; echo 2 > m.txt; echo 2 > z.txt');
  await setKillTrigger('/thrum-index');
  expect((await sandbox.json('land api')).error.code).toBe('supervisor_gone');
  expect(await sandbox.thrum('status')).toContain('The landing of api was interrupted, and is undone.');
  expect(await sandbox.sh('git status --porcelain; cat a.txt')).toBe('a');
  expect(existsSync(join(sandbox.repo, '.git/index.lock'))).toBe(false);
  expect(await sandbox.json('land api')).toMatchObject({ retired: true });
});

test('a landing is cancelled if the operator disconnects during the check', async () => {
  const check = 'touch ~/check-started; until test -e ~/check-released; do sleep 0.1; done';
  const sandbox = await acquireSandbox({ config: { land: { check } } });
  await spawnWithCommit(sandbox, 'one');
  await spawnWithCommit(sandbox, 'two');
  const landing = sandbox.run('land one');
  await expect.poll(() => existsSync(join(sandbox.env.HOME, 'check-started'))).toBe(true);
  landing.kill('SIGINT');
  await landing;
  await sandbox.sh('touch ~/check-released');
  await sandbox.thrum('land two');
  expect(await sandbox.sh('git ls-tree --name-only main')).toBe('README.md\ntwo.txt');
});
