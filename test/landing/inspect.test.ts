import { expect, test } from 'vitest';
import { createSandbox } from '../support/index.ts';

test('team, diff and who-has show committed and uncommitted work, also after the worktree is removed', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  await sandbox.start('web');
  const pollMember = () => expect.poll(() => sandbox.findMember('api'));
  await sandbox.sh('echo theirs > README.md; git commit -qam edit; echo fresh > "néw.txt"', worktree);
  await pollMember().toMatchObject({ ahead: 1, behind: 0, changed_files: 2, merges_cleanly: true });
  await sandbox.sh('echo ours > README.md; git commit -qam ours');
  await pollMember().toMatchObject({ behind: 1, merges_cleanly: false, work_checked_at: expect.any(String) });
  expect(await sandbox.thrum('team')).toContain('+1 -1, 2 changed, conflicts');
  expect(await sandbox.thrum('who-has README.md')).toMatchInlineSnapshot(`"api  running  committed"`);

  const diff = await sandbox.thrum('diff api');
  expect(diff).toMatchInlineSnapshot(`
    "# Committed, and not in main
    diff --git a/README.md b/README.md
    index ce01362..950b81b 100644
    --- a/README.md
    +++ b/README.md
    @@ -1 +1 @@
    -hello
    +theirs

    # Uncommitted
    diff --git a/néw.txt b/néw.txt
    new file mode 100644
    index 0000000..92d5444
    --- /dev/null
    +++ b/néw.txt
    @@ -0,0 +1 @@
    +fresh"
  `);
  expect(await sandbox.sh('git diff --cached --name-only', worktree)).toBe('');
  await sandbox.thrum('tmux kill api');
  await sandbox.thrum('worktree teardown api');
  expect(await sandbox.thrum('diff api')).toBe(diff);
  expect((await sandbox.json('diff api --names')).files).toEqual(['README.md', 'néw.txt']);
  expect((await sandbox.json('land api')).error.message).toContain('uncommitted work: néw.txt');

  const teardownTime = new Date().toISOString();
  await expect.poll(async () => (await sandbox.findMember('api')).work_checked_at > teardownTime).toBe(true);
  await sandbox.sh('git commit -q --allow-empty -m later');
  await pollMember().toMatchObject({ ahead: 1, behind: 2, changed_files: 2 });
});

test('a default branch with an unusual name stays the merge target when another branch is checked out', async () => {
  const sandbox = await createSandbox();
  await sandbox.sh('git branch -m stable');
  await sandbox.start('api');
  expect((await sandbox.json('diff api')).target).toBe('stable');
  await sandbox.sh('git checkout -qb experiment');
  expect((await sandbox.json('diff api')).target).toBe('stable');
});
