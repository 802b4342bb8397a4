import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { isRunning, listReceived, readText, writeText } from '../support/index.ts';
import {
  createLandingSandbox,
  createSharedSandboxProvider,
  readRepositoryState,
  spawnWithCommit,
  writeExecutable,
} from './support.ts';

const acquireSandbox = createSharedSandboxProvider();

test("concurrent landings run in sequence, check the merged result, keep the user's edits and retire the agents", async () => {
  const sandbox = await createLandingSandbox({ runtime: 'scripted', land: { check: 'echo *.txt >> ~/checked' } });
  const worktree = await spawnWithCommit(sandbox, 'one');
  await spawnWithCommit(sandbox, 'two', 'echo 1 > two.txt; git add -A; git commit -qm First; echo 2 > two.txt');
  await sandbox.thrum('send secret --to one');
  await sandbox.thrum('inbox', { cwd: worktree });
  writeText(join(sandbox.repo, 'README.md'), 'half edited');
  const results = await Promise.all([sandbox.json('land one'), sandbox.json('land two --squash')]);
  expect(results).toMatchObject([{ retired: true }, { retired: true }]);
  expect(readText(sandbox.env.HOME, 'checked')).toMatch(/^\w+.txt\none.txt two.txt\n$/);
  expect(await sandbox.sh('cat one.txt two.txt README.md')).toBe('one\n2\nhalf edited');
  expect(await sandbox.sh('git log --format=%s main -- two.txt')).toBe('First');
  expect(existsSync(worktree)).toBe(false);
  expect(await sandbox.listSessions()).toEqual([]);
  expect(await sandbox.sh('git branch')).toBe('* main');
  expect((await sandbox.json('team')).members).toEqual([]);
  expect((await sandbox.json('team --all')).members).toMatchObject([{ state: 'retired' }, { state: 'retired' }]);
  expect((await sandbox.json('wake --all')).agents).toEqual([]);
  expect(await sandbox.thrum('commitment list')).not.toContain('Do one');

  await spawnWithCommit(sandbox, 'one', 'echo again > one.txt');
  expect((await sandbox.json('inbox', { cwd: worktree })).messages).toEqual([]);
  expect(listReceived(worktree, 'one', 'briefing')[0]).not.toContain('Previous Session');
});

describe("the agent's work", () => {
  test('uncommitted work blocks the landing', async () => {
    const sandbox = await acquireSandbox();
    await sandbox.sh('echo x > untracked.txt', await spawnWithCommit(sandbox, 'dirty'));
    expect((await sandbox.run('land dirty')).stderr).toMatchInlineSnapshot(`
      "thrum: Agent "dirty" has uncommitted work: untracked.txt; expected a clean worktree. Nothing was landed. [uncommitted_work]
      Ask the agent to finish or discard that work: \`thrum send "…" --to dirty\`."
    `);
  });

  test('--expect rejects commits that were made after the diff was read', async () => {
    const sandbox = await acquireSandbox();
    const worktree = await spawnWithCommit(sandbox, 'moved');
    const { head } = await sandbox.json('diff moved');
    const newHead = await sandbox.sh('git commit -q --allow-empty -m unseen; git rev-parse HEAD', worktree);
    expect((await sandbox.json(['land', 'moved', '--expect', head])).error).toMatchObject({
      code: 'head_moved',
      message: `The HEAD of agent "moved" is ${newHead}; expected ${head}. Nothing was landed.`,
    });
  });

  test('an unfinished rebase in a lost worktree blocks the landing, and can be continued after a wake', async () => {
    const sandbox = await acquireSandbox();
    const worktree = await spawnWithCommit(
      sandbox,
      'lost',
      'echo 1 > 1.txt; git add -A; git commit -qm one; echo 2 > 2.txt',
    );
    await sandbox.sh(
      `GIT_SEQUENCE_EDITOR='sed -i.bak 1s/pick/edit/' git rebase -qi main; thrum tmux kill lost`,
      worktree,
    );
    await sandbox.sh(`git worktree remove --force ${worktree}`);
    expect((await sandbox.json('land lost')).error.message).toContain('in the middle of a rebase');
    await sandbox.sh(`thrum wake lost; cd ${worktree}; git rebase --continue`);
    expect(await sandbox.sh('git log --format=%s lost')).toBe('Work of lost\none\nstart');
  });
});

describe("the target's checkout", () => {
  test.each([
    ['modified', 'README.md'],
    ['untracked', 'new.txt'],
    ['ignored', 'local.env'],
  ])("a landing does not overwrite the user's %s file", async (name, file) => {
    const sandbox = await acquireSandbox({ files: { '.gitignore': '*.env\n' } });
    await sandbox.sh('git config merge.autoStash true');
    await spawnWithCommit(sandbox, name, `echo theirs > ${file}; git add -f ${file}`);
    writeText(join(sandbox.repo, file), 'mine');
    const initialState = await readRepositoryState(sandbox);
    expect((await sandbox.json(['land', name])).error).toMatchObject({
      code: 'target_blocked',
      message: expect.stringContaining(file),
    });
    expect(readText(sandbox.repo, file)).toBe('mine');
    expect(await readRepositoryState(sandbox)).toBe(initialState);
  });

  test('a landing swaps files and directories, unless that would delete an untracked file', async () => {
    const sandbox = await acquireSandbox({
      files: { file: 'file', 'directory/inner': 'inner', 'gone/deep/last': 'last' },
    });
    await spawnWithCommit(
      sandbox,
      'swap',
      'git rm -qr file directory gone; mkdir file; echo 1 > file/new; echo 2 > directory',
    );
    writeText(join(sandbox.repo, 'directory/mine'), 'mine');
    expect((await sandbox.json('land swap')).error.code).toBe('target_blocked');
    await sandbox.sh('mv directory/mine mine; git add mine; thrum land swap');
    expect(await sandbox.sh('cat file/new directory; ls; git status --porcelain')).toBe(
      '1\n2\nREADME.md\ndirectory\nfile\nmine\nthrum.config.ts\nA  mine',
    );
  });

  test("the user's uncommitted merge blocks the landing", async () => {
    const sandbox = await acquireSandbox();
    await spawnWithCommit(sandbox, 'blocked');
    await sandbox.sh('git merge -q --no-ff --no-commit $(git commit-tree -p HEAD -m side HEAD^{tree})');
    expect((await sandbox.json('land blocked')).error).toMatchObject({
      code: 'target_blocked',
      message: expect.stringContaining('in the middle of a merge'),
    });
  });

  test("a rebase of the target or of the agent's branch blocks the landing until it is aborted", async () => {
    const sandbox = await acquireSandbox();
    const worktree = await spawnWithCommit(
      sandbox,
      'rebased',
      'echo 1 > a.txt; git add -A; git commit -qm First; echo 2 > b.txt',
    );
    const checkout = join(sandbox.directory, 'target-checkout');
    await sandbox.sh(`git checkout -qB mine; git worktree add -q ${checkout} main`);
    onTestFinished(() => sandbox.sh(`git worktree remove --force ${checkout}`));
    const message = expect.stringContaining('in the middle of a rebase');
    await sandbox.sh('echo x > x.txt; git add -A; git commit -qm x; git rebase -x false HEAD~ || true', checkout);
    expect((await sandbox.json('land rebased')).error).toMatchObject({
      code: 'target_blocked',
      message: expect.stringContaining('a rebase'),
    });
    await sandbox.sh('git rebase --abort', checkout);
    await sandbox.sh('git rebase -x false main || true', worktree);
    expect((await sandbox.json('land rebased')).error).toMatchObject({ code: 'uncommitted_work', message });
    await sandbox.sh('git rebase --abort', worktree);
    expect(await sandbox.json('land rebased')).toMatchObject({ retired: true });
    expect(await sandbox.sh('ls; git status --porcelain', checkout)).toBe('README.md\na.txt\nb.txt\nx.txt');
  });

  test('--keep advances a target that is not checked out, and a second landing only retires the agent', async () => {
    const sandbox = await acquireSandbox();
    await spawnWithCommit(sandbox, 'kept');
    await sandbox.sh('git checkout -qB mine');
    const result = await sandbox.json('land kept --keep');
    expect(result).toMatchObject({ target: 'main', retired: false });
    expect(await sandbox.sh('git show main:kept.txt; ls')).toBe('kept\nREADME.md\nthrum.config.ts');
    expect((await sandbox.findMember('kept')).state).toBe('running');
    expect(await sandbox.json('land kept')).toEqual({ ...result, retired: true });
  });
});

test('only --pr pushes, and it does not move the target', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git init -q --bare ../origin; git remote add origin ../origin');
  await spawnWithCommit(sandbox, 'local');
  await spawnWithCommit(sandbox, 'pushed');
  await sandbox.thrum('land local');
  expect(await sandbox.sh('git ls-remote origin')).toBe('');
  expect((await sandbox.json('land pushed --pr')).error.code).toBe('gh_missing');
  writeExecutable(join(sandbox.env.PATH, 'gh'), 'echo "$@" > ~/gh-arguments; echo https://example.com/pull/1');
  const [tip, head] = (await sandbox.sh('git rev-parse main pushed')).split('\n');
  expect(await sandbox.json('land pushed --pr')).toMatchObject({
    pull_request: 'https://example.com/pull/1',
    retired: true,
  });
  expect(readText(sandbox.env.HOME, 'gh-arguments')).toBe(
    'pr create --base=main --head=pushed --title=Work of pushed --body-file=-\n',
  );
  expect(await sandbox.sh('git rev-parse main pushed; git ls-remote origin')).toBe(
    `${tip}\n${head}\n${head}\trefs/heads/pushed`,
  );
});

describe('the check', () => {
  const config = { runtime: 'scripted', land: { check: 'echo "3 tests failed"; test ! -e failing.txt' } };

  test('a conflict changes nothing, and is mailed to the agent', async () => {
    const sandbox = await acquireSandbox({ config });
    const worktree = await spawnWithCommit(sandbox, 'conflicting', 'echo theirs > README.md');
    await sandbox.sh('echo ours > README.md; git commit -qm ours README.md');
    const initialState = await readRepositoryState(sandbox);
    expect((await sandbox.json('land conflicting')).error).toMatchInlineSnapshot(`
      {
        "code": "conflict",
        "conflicts": [
          "README.md",
        ],
        "hint": "conflicting has been mailed this error. Land again after the agent has fixed its branch.",
        "message": "The branch of agent "conflicting" was not landed on main, and nothing has changed. The merge has conflicts in: README.md.",
      }
    `);
    expect(await readRepositoryState(sandbox)).toBe(initialState);
    await expect
      .poll(() => listReceived(worktree, 'conflicting', 'prompt').join())
      .toMatch(/git merge main[\s\S]*README.md/);
  });

  test('a failed check changes nothing, and its output is mailed to the agent', async () => {
    const sandbox = await acquireSandbox({ config });
    const worktree = await spawnWithCommit(sandbox, 'failing');
    await sandbox.sh('git commit -q --allow-empty -m other');
    const initialState = await readRepositoryState(sandbox);
    expect((await sandbox.json('land failing')).error.code).toBe('check_failed');
    expect(await readRepositoryState(sandbox)).toBe(initialState);
    await expect.poll(() => listReceived(worktree, 'failing', 'prompt').join()).toContain('3 tests failed');
  });

  test('a target that moves during the check is merged again, and an agent with new work is not retired', async () => {
    const moveTarget = 'cd ~/../repo && echo x > moved.txt && git add moved.txt && git commit -qm moved';
    const check = `test -e moved.txt || (${moveTarget} && echo x > ../repo.worktrees/busy/late.txt)`;
    const sandbox = await acquireSandbox({ config: { land: { check } } });
    const worktree = await spawnWithCommit(sandbox, 'busy');
    expect(await sandbox.json('land busy')).toMatchObject({ retired: false });
    expect(await sandbox.sh('git ls-tree --name-only main')).toBe('README.md\nbusy.txt\nmoved.txt');
    expect(readText(worktree, 'late.txt')).toBe('x\n');
  });

  test('a check that exceeds its timeout is killed with its child processes', async () => {
    const sandbox = await acquireSandbox({
      config: { land: { check: 'sleep 600 & echo $! > ~/pid; wait', timeout: '1s' } },
    });
    await spawnWithCommit(sandbox, 'slow');
    expect((await sandbox.json('land slow')).error.message).toContain('ran for over');
    expect(isRunning(Number(readText(sandbox.env.HOME, 'pid')))).toBe(false);
  });
});
