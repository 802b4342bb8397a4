import { chmodSync, existsSync, mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { buildSnapshotText, createSandbox, getLastBriefing, readText, writeText } from '../support/index.ts';
import { createModules } from './modules.ts';

const FILES = {
  'edited.txt': '0\n',
  'deleted.txt': '0\n',
  'both.txt': '0\n',
  '.gitignore': '.env\nbuilt\nlocal.db\nnode_modules/\n',
};
const WORK_SCRIPT = `echo c > committed.txt; git add committed.txt; git commit -qm unpushed
  echo 1 > both.txt; git add both.txt; echo 2 > both.txt; echo 1 > edited.txt; rm deleted.txt
  echo s > staged.txt; git add staged.txt; mkdir -p new; echo u > "new/é *.txt"; ln -s edited.txt link`;
const STATE_SCRIPT = 'git rev-parse HEAD; git status --porcelain -uall; git diff; git diff --cached; cat new/*';

async function createSleepingAgent(config?) {
  const sandbox = await createSandbox('repo', FILES);
  if (config) sandbox.configure(config);
  const cwd = await sandbox.start('api');
  await sandbox.sh(WORK_SCRIPT, cwd);
  const expectedState = await sandbox.sh(STATE_SCRIPT, cwd);
  await sandbox.thrum('sleep -', { cwd, input: buildSnapshotText() });
  return { sandbox, cwd, expectedState };
}

test('wake restores commits and uncommitted work after the worktree and its branch are deleted and git gc has run', async () => {
  const { sandbox, cwd, expectedState } = await createSleepingAgent({
    worktrees: { copy: ['.env'], setup: 'echo ready > built' },
  });
  writeText(join(sandbox.repo, '.env'), 'KEY=1');
  await sandbox.sh(
    `git worktree remove --force ${cwd}; git branch -qD api; git reflog expire --expire=now --all; git gc -q --prune=now`,
  );
  await sandbox.thrum('wake api');
  expect(await sandbox.sh(STATE_SCRIPT, cwd)).toBe(expectedState);
  expect(await sandbox.sh('git branch --show-current; cat built .env', cwd)).toBe('api\nready\nKEY=1');
});

test.each([
  ['has moved to another commit', 'git branch -f api $(git commit-tree -p api -m other "api^{tree}")'],
  ['is checked out', 'git checkout -q api'],
])(
  'wake restores the work on a new branch, and does not change the original branch if that %s',
  async (reason, script) => {
    const { sandbox, cwd, expectedState } = await createSleepingAgent();
    const tip = await sandbox.sh(`rm -rf ${cwd}; git worktree prune; ${script}; git rev-parse api`);
    expect((await sandbox.run('wake api')).stderr).toMatch(new RegExp(`${reason}.*api-restored`));
    expect(await sandbox.sh(STATE_SCRIPT, cwd)).toBe(expectedState);
    expect(await sandbox.sh('git rev-parse api')).toBe(tip);
    expect((await sandbox.findMember('api')).branch).toBe('api-restored');
  },
);

test('an existing worktree is neither restored nor set up', async () => {
  const { sandbox, createSavedOwner, ensureWorktree } = await createModules(FILES, {
    worktrees: { setup: 'echo ready > built' },
  });
  const owner = await createSavedOwner(WORK_SCRIPT);
  await sandbox.sh('git reset -q --hard; git clean -qfd', owner.worktree);
  await ensureWorktree(owner);
  expect(await sandbox.sh('git status --porcelain; ls', owner.worktree)).toBe(
    'both.txt\ncommitted.txt\ndeleted.txt\nedited.txt',
  );
});

test('wake restores the snapshot and .thrum after git clean in both checkouts', async () => {
  const { sandbox, cwd } = await createSleepingAgent();
  await sandbox.sh(`git clean -qffdx; cd ${cwd}; git clean -qffdx`);
  await sandbox.thrum('wake api');
  expect(getLastBriefing(cwd, 'api')).toContain(buildSnapshotText());
  expect(readText(sandbox.repo, '.thrum/agents/api/last-sleep-snapshot.md')).toBe(buildSnapshotText());
  expect(readText(cwd, '.thrum/redirect').trim()).toBe(join(sandbox.repo, '.thrum'));
});

test.each(['only the repository', 'the repository and its worktrees'])(
  'wake restores the agent after moving %s',
  async (scope) => {
    const { sandbox, cwd, expectedState } = await createSleepingAgent();
    const newParent = join(sandbox.directory, 'moved');
    mkdirSync(newParent);
    for (const name of scope === 'only the repository' ? ['repo'] : ['repo', 'trees'])
      renameSync(join(sandbox.directory, name), join(newParent, name));
    sandbox.repo = join(newParent, 'repo');
    const { worktree } = await sandbox.json('wake api');
    expect(worktree).toBe(existsSync(cwd) ? cwd : join(newParent, 'trees/api'));
    expect(await sandbox.sh(STATE_SCRIPT, worktree)).toBe(expectedState);
    expect(getLastBriefing(worktree, 'api')).toContain(buildSnapshotText());
    expect(readText(worktree, '.thrum/redirect').trim()).toBe(join(sandbox.repo, '.thrum'));
  },
);

test('a supervisor in a copied repository does not affect the agents of the original', async () => {
  const sandbox = await createSandbox();
  const cwd = await sandbox.start('api');
  await sandbox.sh('cp -R repo copy', sandbox.directory);
  expect((await sandbox.json('team', { cwd: join(sandbox.directory, 'copy') })).members).toMatchObject([
    { state: 'asleep', pid: null },
  ]);
  expect(await sandbox.json('whoami', { cwd })).toMatchObject({ state: 'running' });
});

test("worktree create branches from the caller's HEAD or reuses a branch, copies files and runs the setup command", async () => {
  const sandbox = await createSandbox('repo', FILES);
  sandbox.configure({ worktrees: { copy: ['.env'], setup: 'cp .env built' } });
  writeText(join(sandbox.repo, '.env'), 'KEY=1');
  const first = await sandbox.json('worktree create first');
  const head = await sandbox.sh(
    'git commit -q --allow-empty -m more; git branch old HEAD~; git rev-parse HEAD',
    first.path,
  );
  const second = await sandbox.json('worktree create second --name two --role r --module m', { cwd: first.path });
  expect(await sandbox.sh('git rev-parse HEAD; cat built', second.path)).toBe(`${head}\nKEY=1`);
  expect(second.agent).toMatchObject({ agent_id: 'two', state: 'created' });
  const old = await sandbox.json('worktree create old', { cwd: first.path });
  expect(await sandbox.sh('git rev-parse HEAD', old.path)).toBe(await sandbox.sh('git rev-parse main'));
  expect((await sandbox.json('worktree list')).worktrees).toHaveLength(4);
});

test('teardown rejects the worktree of a running agent, even with --force', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  expect((await sandbox.json('worktree teardown api --force')).error.code).toBe('agent_live');
});

test('teardown rejects a worktree that contains another worktree, even with --force', async () => {
  const sandbox = await createSandbox();
  const { path } = await sandbox.json('worktree create outer');
  await sandbox.sh('git worktree add -q --detach inner; echo mine > inner/draft', path);
  expect((await sandbox.json('worktree teardown outer --force')).error.code).toBe('nested_worktree');
  expect(readText(path, 'inner/draft')).toBe('mine\n');
});

test('teardown of a worktree without an agent returns a bundle with its uncommitted work', async () => {
  const sandbox = await createSandbox();
  writeText(join((await sandbox.json('worktree create spike')).path, 'idea.txt'), 'eureka');
  const { bundle } = await sandbox.json('worktree teardown spike');
  expect(await sandbox.sh(`git fetch -q ${bundle} refs/thrum/work; git show FETCH_HEAD:idea.txt`)).toBe('eureka');
});

test('a rebuild that fails on a locked worktree does not affect a worktree that is then added manually', async () => {
  const { sandbox, createSavedOwner, ensureWorktree, moveToTrash } = await createModules(FILES);
  const owner = await createSavedOwner(WORK_SCRIPT);
  const path = owner.worktree;
  await sandbox.sh(`git worktree lock ${path}; rm -rf ${path}`);
  await expect(ensureWorktree(owner)).rejects.toMatchObject({
    code: 'bad_worktree',
    message: expect.stringContaining('locked'),
  });
  await sandbox.sh(
    `git worktree unlock ${path}; git worktree prune; git worktree add -q ${path} api; echo mine > ${path}/mine.txt`,
  );
  await moveToTrash(path);
  await ensureWorktree(owner);
  expect(readText(path, 'mine.txt')).toBe('mine\n');
});

test.each([
  ['fails', 'exit 1', 'running'],
  [
    'kills the supervisor',
    'rm "$0"; kill -9 $(thrum daemon status --json | sed "s/.*pid.:\\([0-9]*\\).*/\\1/")',
    undefined,
  ],
])('a rebuild whose post-checkout hook %s still restores the work', async (_, script, firstState) => {
  const { sandbox, cwd, expectedState } = await createSleepingAgent();
  chmodSync(writeText(join(sandbox.repo, '.git/hooks/post-checkout'), `#!/bin/sh\n${script}\n`), 0o755);
  await sandbox.sh(`rm -rf ${cwd}`);
  expect((await sandbox.json('wake api')).state).toBe(firstState);
  await sandbox.thrum('wake api');
  expect(await sandbox.sh(STATE_SCRIPT, cwd)).toBe(expectedState);
  expect(await sandbox.sh('git worktree list --porcelain')).not.toContain('locked');
});

test("a rebuild keeps the commits made after the last turn's save, and applies the other saved changes on top", async () => {
  const sandbox = await createSandbox('repo', FILES);
  const cwd = await sandbox.start('api');
  await sandbox.runAsAgent(
    'api',
    'echo draft > edited.txt; echo notes > notes.txt; echo s > staged.txt; git add staged.txt',
  );
  await sandbox.thrum('daemon stop');
  await sandbox.sh('echo final > edited.txt; git rm -q deleted.txt; git commit -qm done edited.txt deleted.txt', cwd);
  await sandbox.sh(`git worktree remove --force ${cwd}; tmux kill-server`);
  expect((await sandbox.json('wake api')).branch).toBe('api');
  expect(await sandbox.sh('cat edited.txt; git status --porcelain', cwd)).toBe('final\nA  staged.txt\n?? notes.txt');
});

test('untracked files that git clean deletes during a sleep are reported with a bundle that later saves do not evict', async () => {
  const { sandbox, snapshots, reports, createSavedOwner, ensureWorktree } = await createModules(FILES);
  const owner = await createSavedOwner(WORK_SCRIPT);
  await sandbox.sh('git clean -qffdx', owner.worktree);
  await ensureWorktree(owner);
  const [, bundlePath] = /Deleted from the worktree.*é \*.txt.* in (\S+\.bundle)/.exec(reports.join('\n'));
  for (let turnIndex = 0; turnIndex < 7; turnIndex++) {
    writeText(join(owner.worktree, 'edited.txt'), `turn ${turnIndex}`);
    await snapshots.saveAgentState(owner, 'turn');
  }
  // The five newest versions and the final one remain.
  expect(snapshots.getWorkRecord(owner.id).versions).toHaveLength(6);
  expect(await sandbox.sh(`git fetch -q ${bundlePath} refs/thrum/work; git show "FETCH_HEAD:new/é *.txt"`)).toBe('u');
});

test('a rebuild that cannot read its bundle creates no worktree, and succeeds once the bundle is readable', async () => {
  const { sandbox, createSavedOwner, ensureWorktree } = await createModules(FILES);
  const owner = await createSavedOwner(WORK_SCRIPT);
  const expectedState = await sandbox.sh(STATE_SCRIPT, owner.worktree);
  await sandbox.sh(`rm -rf ${owner.worktree}; mv .git/thrum/work .git/thrum/moved`);
  await expect(ensureWorktree(owner)).rejects.toMatchObject({ code: 'git_failed' });
  expect(existsSync(owner.worktree)).toBe(false);
  await sandbox.sh('mv .git/thrum/moved .git/thrum/work');
  await ensureWorktree(owner);
  expect(await sandbox.sh(STATE_SCRIPT, owner.worktree)).toBe(expectedState);
});

test('the setup command of a rebuilt worktree does not overwrite its saved files', async () => {
  const setup = 'echo template > .env; echo generated > edited.txt; echo ready > built';
  const { sandbox, createSavedOwner, ensureWorktree } = await createModules(FILES, { worktrees: { setup } });
  const owner = await createSavedOwner('echo KEY=mine > .env; echo mine > edited.txt');
  await sandbox.sh(`rm -rf ${owner.worktree}`);
  await ensureWorktree(owner);
  expect(await sandbox.sh('cat .env edited.txt built', owner.worktree)).toBe('KEY=mine\nmine\nready');
});

test.each(['rm -rf', 'git worktree remove --force'])(
  'a commit on a detached HEAD after the last save is restored after %s',
  async (removeCommand) => {
    const { sandbox, createSavedOwner, ensureWorktree } = await createModules(FILES);
    const owner = await createSavedOwner('git checkout -q --detach; echo notes > notes.txt', 'turn');
    const path = owner.worktree;
    const expectedState = await sandbox.sh(
      'echo late > edited.txt; git commit -qam late; git rev-parse HEAD; git status -s',
      path,
    );
    await sandbox.sh(`${removeCommand} ${path}`);
    await ensureWorktree(owner);
    expect(await sandbox.sh('git rev-parse HEAD; git status -s; cat edited.txt', path)).toBe(`${expectedState}\nlate`);
  },
);
