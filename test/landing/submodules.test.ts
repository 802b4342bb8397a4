import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createSharedSandboxProvider, spawnWithCommit } from './support.ts';

const acquireSandbox = createSharedSandboxProvider();
const COMMIT_IN_SUBMODULE = '(cd lib; echo only > only.txt; git add -A; git commit -qm only)';
const INIT_AND_COMMIT_IN_SUBMODULE = `git submodule -q update --init; ${COMMIT_IN_SUBMODULE}`;

/** Creates the repository `~/<name>`, and returns the command that adds it as the submodule `lib`. */
async function createSubmoduleOrigin(sandbox, name) {
  await sandbox.sh(`git init -q ~/${name}; git -C ~/${name} commit -q --allow-empty -m start`);
  return `git submodule -q add ~/${name} lib`;
}

async function acquireSandboxWithSubmodule(name) {
  const sandbox = await acquireSandbox();
  await sandbox.sh(`${await createSubmoduleOrigin(sandbox, name)}; git commit -qm library`);
  return sandbox;
}

test.each(['live', 'trashed', 'lost'])(
  'an unpushed submodule commit in a %s worktree is copied to the main checkout',
  async (name) => {
    const sandbox = await acquireSandboxWithSubmodule(name);
    const worktree = await spawnWithCommit(sandbox, name, INIT_AND_COMMIT_IN_SUBMODULE);
    if (name !== 'live') await sandbox.thrum(['tmux', 'kill', name]);
    if (name === 'trashed') await sandbox.thrum(['worktree', 'teardown', name]);
    if (name === 'lost') await sandbox.sh(`rm -rf ${worktree}; git worktree prune`);
    expect((await sandbox.run(['land', name])).stderr).toContain('its origin lacks');
    expect((await sandbox.json('trash empty')).kept).toEqual([]);
    expect(await sandbox.sh('git -C lib gc -q --prune=now; git submodule -q update; cat lib/only.txt')).toBe('only');
  },
);

test('a new submodule with an unpushed commit blocks the landing until the commit is pushed', async () => {
  const sandbox = await acquireSandbox();
  const addSubmodule = await createSubmoduleOrigin(sandbox, 'added');
  const worktree = await spawnWithCommit(sandbox, 'added', `${addSubmodule}; ${COMMIT_IN_SUBMODULE}`);
  expect((await sandbox.json('land added')).error).toMatchObject({
    code: 'submodule_unavailable',
    message: expect.stringContaining('lib at'),
  });
  await sandbox.sh('git -C lib push -q origin HEAD:refs/heads/only', worktree);
  await sandbox.thrum('land added');
  expect(await sandbox.sh('git submodule -q update --init; cat lib/only.txt')).toBe('only');
});

test('a commit that is pushed only to a fork is copied with its git-lfs content and its amended predecessor', async () => {
  const sandbox = await acquireSandboxWithSubmodule('forked');
  await sandbox.sh('git lfs install --skip-repo; git init -q --bare ~/fork');
  const script = `${INIT_AND_COMMIT_IN_SUBMODULE}; git commit -qam first
    (cd lib; git lfs track '*.bin'; echo large > x.bin; git add -A; git commit -q --amend -m amended
     git remote add fork ~/fork; git push -q --no-verify fork HEAD:refs/heads/main)`;
  await spawnWithCommit(sandbox, 'forked', script);
  await sandbox.sh('thrum land forked; thrum trash empty --force; git -C lib gc -q --prune=now');
  expect(await sandbox.sh('git submodule -q update; cat lib/x.bin')).toBe('large');
  expect(await sandbox.sh('git checkout -q HEAD~; git submodule -q update; ls lib')).toBe('only.txt');
});

test("a save does not lock or rewrite a submodule's index", async () => {
  const sandbox = await acquireSandboxWithSubmodule('saved');
  const worktree = await spawnWithCommit(sandbox, 'saved', INIT_AND_COMMIT_IN_SUBMODULE);
  const indexPath = await sandbox.sh(
    'touch -t 202001010000 only.txt; git rev-parse --path-format=absolute --git-path index',
    join(worktree, 'lib'),
  );
  const { ino, mtimeMs } = statSync(indexPath);
  await sandbox.thrum('tmux kill saved');
  expect(statSync(indexPath)).toMatchObject({ ino, mtimeMs });
});
