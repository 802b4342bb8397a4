// Landing under the repository's git settings, hooks and layout.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createSandbox, readText, writeText } from '../support/index.ts';
import {
  createLandingSandbox,
  createSharedSandboxProvider,
  IDLE_CONFIG,
  readRepositoryState,
  spawnWithCommit,
  writeGitHook,
} from './support.ts';

const acquireSandbox = createSharedSandboxProvider();

test('`merge.ff=only` rejects a branch that is behind, and accepts it after a rebase', async () => {
  const sandbox = await acquireSandbox();
  const worktree = await spawnWithCommit(sandbox, 'behind');
  await sandbox.sh('git config merge.ff only; git commit -q --allow-empty -m other');
  expect((await sandbox.json('land behind')).error.code).toBe('not_fast_forward');
  await sandbox.sh('git rebase -q main; thrum land behind', worktree);
  expect(await sandbox.sh('git log --format=%s')).toBe('Work of behind\nother\nstart');
});

test('`merge.ff=false` creates a merge commit where a fast-forward is possible', async () => {
  const sandbox = await acquireSandbox();
  await spawnWithCommit(sandbox, 'ahead');
  await sandbox.sh('git config merge.ff false; thrum land ahead');
  expect(await sandbox.sh('git log --first-parent --format=%s')).toBe("Merge branch 'ahead' into main\nstart");
});

test('merge hooks can reject a landing and edit its message, and `post-merge` runs in the main checkout', async () => {
  const sandbox = await acquireSandbox();
  await spawnWithCommit(sandbox, 'hooked');
  const oldTip = await sandbox.sh('git commit -q --allow-empty -m other; git rev-parse main');
  writeGitHook(sandbox, 'pre-merge-commit', `test -e hooked.txt && test -e ${sandbox.directory}/allowed`);
  writeGitHook(
    sandbox,
    'commit-msg',
    'grep -q JIRA- "$1" || { echo needs a ticket; exit 1; }; echo "\nChecked: yes" >> "$1"',
  );
  writeGitHook(sandbox, 'post-merge', `git rev-parse --show-toplevel ORIG_HEAD >> ${sandbox.directory}/merged`);
  expect((await sandbox.json('land hooked')).error).toMatchObject({
    code: 'hook_failed',
    message: expect.stringContaining('pre-merge-commit'),
  });
  writeText(join(sandbox.directory, 'allowed'), '');
  expect((await sandbox.json('land hooked')).error.message).toContain('needs a ticket');
  await sandbox.thrum(['land', 'hooked', '--message', 'JIRA-1 Add the API']);
  expect(await sandbox.sh('git log -1 --format=%B')).toBe('JIRA-1 Add the API\n\nChecked: yes\n');
  expect(readText(sandbox.directory, 'merged')).toBe(`${sandbox.repo}\n${oldTip}\n`);
});

test('a hook defined in the git config runs with the target as the current branch', async () => {
  const sandbox = await acquireSandbox();
  await spawnWithCommit(sandbox, 'guarded');
  await sandbox.sh(`git commit -q --allow-empty -m other; git config hook.guard.event pre-merge-commit
    git config hook.guard.command 'test "$(git branch --show-current)" != main'`);
  expect((await sandbox.json('land guarded')).error.code).toBe('hook_failed');
  await sandbox.sh('git config hook.guard.enabled false');
  expect(await sandbox.json('land guarded')).toMatchObject({ retired: true });
});

test('a spawn whose `post-checkout` hook fails leaves no worktree or branch, and can be retried', async () => {
  const sandbox = await acquireSandbox();
  const listWorktreesAndBranches = () => sandbox.sh(`mkdir -p ../repo.worktrees; ls -A ../repo.worktrees; git branch`);
  const initialListing = await listWorktreesAndBranches();
  writeGitHook(sandbox, 'post-checkout', 'no-such-tool');
  expect((await sandbox.json('spawn retried --prompt Work')).error.message).toContain('no-such-tool');
  expect(await listWorktreesAndBranches()).toBe(initialListing);
  writeGitHook(sandbox, 'post-checkout', 'true');
  expect(await sandbox.json('spawn retried --prompt Work')).toMatchObject({ state: 'running', branch: 'retried' });
});

test('a landing writes files through a smudge filter whose command is a relative path', async () => {
  const sandbox = await acquireSandbox({ files: { '.gitattributes': '*.up filter=case\n', 'tools/up': 'tr a-z A-Z' } });
  await sandbox.sh(`git config filter.case.smudge 'sh tools/up'; git config filter.case.clean 'tr A-Z a-z'`);
  await spawnWithCommit(sandbox, 'filtered', 'echo HELLO > new.up');
  expect(await sandbox.sh('thrum land filtered >/dev/null; cat new.up; git status --porcelain')).toBe('HELLO');
});

test('a conflict that rerere could resolve is still reported as a conflict', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git config rerere.enabled true; git config rerere.autoUpdate true');
  await spawnWithCommit(sandbox, 'rerere', 'echo theirs > README.md');
  await sandbox.sh('echo ours > README.md; git commit -qam ours; git merge rerere || true');
  await sandbox.sh('echo both > README.md; git commit -qam merged; git reset -q --hard HEAD~');
  const initialState = await readRepositoryState(sandbox);
  expect((await sandbox.json('land rerere')).error).toMatchObject({ code: 'conflict', conflicts: ['README.md'] });
  expect(await readRepositoryState(sandbox)).toBe(initialState);
  expect(await sandbox.sh('ls -A ../repo.worktrees')).not.toContain('.landing');
});

test("git's output settings do not change `thrum diff`", async () => {
  const sandbox = await acquireSandbox({ files: { 'a.txt': '1\n\n2\n3\n4\n5\n', 'b.txt': 'b\n' } });
  const worktree = await spawnWithCommit(sandbox, 'diffed', 'echo 6 >> a.txt; echo c >> b.txt');
  await sandbox.sh('echo 7 >> a.txt; echo new > new.txt', worktree);
  const expectedDiff = await sandbox.json('diff diffed');
  expect(expectedDiff.files).toEqual(['a.txt', 'b.txt', 'new.txt']);
  const settings = [
    'diff.noprefix true',
    'diff.mnemonicPrefix true',
    'diff.context 0',
    'core.abbrev 20',
    'color.ui always',
    `diff.orderFile ${writeText(join(sandbox.directory, 'order'), 'b.txt\n')}`,
  ];
  await sandbox.sh(settings.map((setting) => `git config ${setting}`).join('; '));
  expect(await sandbox.json('diff diffed')).toEqual(expectedDiff);
});

test("paths into the main checkout in an agent's environment are rewritten to its worktree", async () => {
  const command = ['sh', '-c', 'echo "$NODE_PATH $FLAGS $DATA" > variables; exec cat'];
  const config = { runtimes: { idle: { command, hooks: false } } };
  const sandbox = await acquireSandbox({ config, files: { 'src/a.js': '' } });
  const env = {
    NODE_PATH: `/usr/lib:${sandbox.repo}/src`,
    FLAGS: `-I${sandbox.repo}/include --root=${sandbox.repo} ${sandbox.repo}-other`,
    DATA: `${sandbox.repo}/data`,
  };
  writeText(join(sandbox.repo, 'data/untracked'), '');
  const { worktree } = await sandbox.json('spawn env --prompt Work', { env });
  await expect
    .poll(() => readText(worktree, 'variables'))
    .toBe(
      `/usr/lib:${worktree}/src -I${worktree}/include --root=${worktree} ${sandbox.repo}-other ${sandbox.repo}/data\n`,
    );
});

test('the check sees the complete merged tree, despite sparse patterns and a NODE_PATH into the main checkout', async () => {
  const check = `test -e docs/page.md && node -e "process.exit(require('value') - 1)"`;
  const files = { 'src/value.js': 'module.exports = 1;', 'docs/page.md': 'page' };
  const sandbox = await createLandingSandbox({ land: { check } }, files);
  await sandbox.sh('git sparse-checkout set --cone src');
  const env = { NODE_PATH: join(sandbox.repo, 'src') };
  await spawnWithCommit(sandbox, 'bad', 'echo "module.exports = 2;" > src/value.js');
  await spawnWithCommit(sandbox, 'good', 'git sparse-checkout disable; echo more > docs/more.md; echo 1 > src/more.js');
  expect((await sandbox.json('land bad', { env })).error.code).toBe('check_failed');
  expect(await sandbox.json('land good', { env })).toMatchObject({ retired: true });
  expect(await sandbox.sh('ls . src; git status --porcelain')).toBe(
    '.:\nsrc\nthrum.config.ts\n\nsrc:\nmore.js\nvalue.js',
  );
});

test.each([
  ['a worktree', 'main'],
  ['no worktree', '--detach'],
])('a bare repository whose default branch has %s uses the committed config', async (_, worktreeArgument) => {
  const sandbox = await createSandbox('seed', {
    'thrum.config.ts': `import { check } from './check.ts'; export default { ...${JSON.stringify(IDLE_CONFIG)}, land: { check } };`,
    'check.ts': "export const check = 'test ! -e bad.txt';",
  });
  await sandbox.sh(`git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../checkout ${worktreeArgument}
    git config --global safe.bareRepository explicit`);
  sandbox.repo = join(sandbox.directory, 'checkout');
  const worktree = await spawnWithCommit(sandbox, 'api', 'echo bad > bad.txt');
  expect((await sandbox.json('land api')).error.code).toBe('check_failed');
  await sandbox.sh('git mv bad.txt good.txt; git commit -qm rename', worktree);
  expect(await sandbox.json('land api')).toMatchObject({ retired: true });
  expect(await sandbox.sh('git show main:good.txt; git status --porcelain')).toBe('bad');
  expect(await sandbox.thrum('doctor')).toContain('the default is idle');
});

test('a landing needs no git identity and skips `prepare-commit-msg`, and a squash keeps messages and the author', async () => {
  const sandbox = await createLandingSandbox();
  await sandbox.sh('git branch -m trunk');
  await spawnWithCommit(sandbox, 'one');
  const firstCommit = 'git commit -qm First -m "#7 is why" --author "Bot <bot@localhost>"';
  await spawnWithCommit(sandbox, 'two', `echo 1 > two.txt; git add -A; ${firstCommit}; echo 2 > two.txt`);
  await sandbox.sh('echo x > x.txt; git add x.txt; git commit -qm x; git config commit.cleanup strip');
  writeText(join(sandbox.env.HOME, '.gitconfig'), '[user]\nuseConfigOnly = true\n');
  writeGitHook(sandbox, 'prepare-commit-msg', 'exit 1');
  expect(await sandbox.json('land one')).toMatchObject({ target: 'trunk', retired: true });
  expect(await sandbox.json('land two --squash')).toMatchObject({ retired: true });
  expect(await sandbox.sh('git log -1 --format="%an, %cn: %B"')).toBe(
    'Bot, thrum: First\n\n#7 is why\n\nWork of two\n',
  );
});
