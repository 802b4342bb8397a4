import { existsSync, mkdtempSync, readdirSync, rmSync, statSync, truncateSync, utimesSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { findExecutable } from '../../src/util/environment.ts';
import { DAY } from '../../src/util/time.ts';
import { worktreesDefinition } from '../../src/worktrees/index.ts';
import { createSandbox, readText, writeText } from '../support/index.ts';
import { createModules } from './modules.ts';
import { IDLE_CONFIG } from './worktree-state.ts';

const FILES = { '.gitignore': '.env\ndata/\nnode_modules/\ntarget/\n', 'package-lock.json': '{}', 'a.txt': 'a\n' };

async function createIdleSandbox(config = {}) {
  const sandbox = await createSandbox('repo', FILES);
  sandbox.configure({ ...IDLE_CONFIG, ...config });
  return sandbox;
}

async function createParkedAgent(sandbox, name, script) {
  const { worktree } = await sandbox.json(['spawn', name, '--prompt', 'Work']);
  await sandbox.sh(`${script}\nthrum tmux kill ${name}`, worktree);
  return worktree;
}

const listEntries = async (sandbox) => (await sandbox.json('trash list')).entries;
const listAttention = async (sandbox) => (await sandbox.json('attention')).items.map(({ text }) => text);

test('a landing keeps ignored files, an edited copy and files under .thrum for 14 days, and they can be restored', async () => {
  const sandbox = await createIdleSandbox({ worktrees: { copy: ['.env'] } });
  writeText(join(sandbox.repo, '.env'), 'A=1\n');
  const script = `echo b > a.txt; git commit -qam work; echo KEY=2 >> .env; echo plan > .thrum/plan.md
    mkdir data node_modules target; echo 1,2 > data/results.csv; echo x > node_modules/x.js
    echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG`;
  const cwd = await createParkedAgent(sandbox, 'api', script);
  expect((await sandbox.run('land api')).stderr).toContain('14 days');
  const [entry] = await listEntries(sandbox);
  expect(entry).toMatchObject({ agent_id: 'api', path: cwd, bytes: expect.any(Number) });
  expect(Math.round((Date.parse(entry.expires_at) - Date.now()) / DAY)).toBe(14);
  expect(await sandbox.json(['trash', 'restore', entry.id])).toMatchObject({ path: cwd, branch: 'api' });
  expect(await sandbox.sh('cat .env data/results.csv .thrum/plan.md; git status --porcelain; ls', cwd)).toBe(
    'A=1\nKEY=2\n1,2\nplan\na.txt\ndata\npackage-lock.json',
  );
  expect(await listEntries(sandbox)).toEqual([]);
});

test('wake after a teardown restores large ignored files and an edited dependency from the trash', async () => {
  const sandbox = await createIdleSandbox();
  const cwd = await createParkedAgent(
    sandbox,
    'api',
    'mkdir data; mkdir -p node_modules/left; echo patched > node_modules/left/index.js',
  );
  truncateSync(writeText(join(cwd, 'data/large.bin'), ''), 80 * 2 ** 20);
  utimesSync(writeText(join(cwd, 'node_modules/.package-lock.json'), '{}'), 1, 1);
  await sandbox.thrum('worktree teardown api');
  await sandbox.thrum('wake api');
  expect([statSync(join(cwd, 'data/large.bin')).size, readText(cwd, 'node_modules/left/index.js')]).toEqual([
    80 * 2 ** 20,
    'patched\n',
  ]);
});

test('an entry expires after 14 days, unless it has the only copy of a commit', async () => {
  const { sandbox, clock, addWorktree, moveToTrash, runOperation } = await createModules(FILES);
  const scripts = {
    plain: 'echo draft > draft.txt',
    detached: 'git checkout -q --detach; git commit -q --allow-empty -m only',
    nested: 'git init -q inner; git -C inner commit -q --allow-empty -m only',
    abandoned: 'git checkout -q --detach; git commit -q --allow-empty -m abandoned; git checkout -q -',
    bare: 'git clone -q --bare . copy.git; git -C copy.git remote remove origin',
    unbranched: 'git commit -q --allow-empty -m branched',
  };
  for (const [name, script] of Object.entries(scripts)) {
    await moveToTrash(await addWorktree(name, script));
    clock.advance(1);
  }
  await sandbox.sh('git branch -qD unbranched; git reflog expire --expire=now --all; git gc -q --prune=now');
  clock.advance(14 * DAY - 1000);
  expect((await runOperation('trash.list')).entries).toHaveLength(6);
  clock.advance(1000);
  const { entries } = await runOperation('trash.list');
  expect(entries.map(({ path, expires_at }) => [basename(path), expires_at])).toEqual([
    ['unbranched', null],
    ['bare', null],
    ['abandoned', null],
    ['nested', null],
    ['detached', null],
  ]);
  const { path } = await runOperation('trash.restore', { id: entries[0].id });
  expect(await sandbox.sh('git log -1 --format=%s; git branch --show-current', path)).toBe('branched\nunbranched');
});

test('trash empty deletes the only copy of a commit only with its id or with force', async () => {
  const { sandbox, addWorktree, moveToTrash, runOperation } = await createModules(FILES);
  const entryIds = [];
  for (const name of ['first', 'second']) {
    entryIds.push(
      await moveToTrash(await addWorktree(name, `git checkout -q --detach; git commit -q --allow-empty -m ${name}`)),
    );
  }
  const [first, second] = entryIds.map((id) => ({ id }));
  expect(await runOperation('trash.empty')).toMatchObject({ deleted: [], kept: [first, second] });
  expect(await runOperation('trash.empty', first)).toMatchObject({ deleted: [first], kept: [] });
  expect(await runOperation('trash.empty', { force: true })).toMatchObject({ deleted: [second], kept: [] });
  expect(await sandbox.sh('ls -A .git/thrum/trash; git for-each-ref refs/thrum/trash')).toBe('');
});

test('trash list and trash empty print each entry', () => {
  const formatOutput = (name, output) =>
    worktreesDefinition.operations.find((operation) => operation.name === name).format(output);
  const expiring = {
    id: 't-1',
    agent_id: 'api',
    kind: 'files',
    path: '/work/api',
    bytes: 2048,
    expires_at: '2027-01-18T09:00:00.000Z',
  };
  const permanent = { id: 't-2', agent_id: null, kind: 'worktree', path: '/work/spike', bytes: 4096, expires_at: null };
  expect(formatOutput('trash.list', { entries: [expiring, permanent] })).toMatchInlineSnapshot(`
    "ID   AGENT  SIZE    EXPIRES     PATH
    t-1  api    2.0 KB  2027-01-18  files in /work/api
    t-2  -      4.0 KB  never       /work/spike
    Entries expire after 14 days, except those that have the only copy of a commit or of unsaved work."
  `);
  expect(formatOutput('trash.empty', { deleted: [expiring], kept: [permanent] })).toMatchInlineSnapshot(`
    "Deleted 1 item from the trash: 2.0 KB.
    Kept t-2 (/work/spike): it has the only copy of a commit or of unsaved work. \`thrum trash empty t-2\` deletes it."
  `);
});

test('a restore overwrites neither a new worktree at the same path nor its branch', async () => {
  const sandbox = await createIdleSandbox();
  const { path } = await sandbox.json('worktree create api');
  writeText(join(path, 'old.txt'), 'old');
  const { trash_id } = await sandbox.json('worktree teardown api');
  await sandbox.thrum('worktree create api');
  writeText(join(path, 'new.txt'), 'new');
  expect(await sandbox.json(['trash', 'restore', trash_id])).toMatchObject({
    path: `${path}-restored`,
    branch: 'api-restored',
  });
  expect([readText(`${path}-restored`, 'old.txt'), readText(path, 'new.txt')]).toEqual(['old', 'new']);
  expect((await sandbox.json(['trash', 'restore', trash_id])).error.code).toBe('not_found');
});

test('a worktree on another file system is moved to a trash directory on that file system', async ({
  onTestFinished,
}) => {
  const directory = mkdtempSync('/dev/shm/thrum-test-');
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  const { createSavedOwner, moveToTrash, ensureWorktree, runOperation } = await createModules(FILES, {
    worktrees: { dir: directory },
  });
  const owner = await createSavedOwner('echo KEY=1 > .env');
  await moveToTrash(owner.worktree);
  expect((await runOperation('trash.list')).entries[0].trash_path).toContain(directory);
  await ensureWorktree(owner);
  expect([readText(owner.worktree, '.env'), readdirSync(directory)]).toEqual(['KEY=1\n', ['api']]);
});

test('removing an agent whose worktree is deleted leaves its last save in the trash', async () => {
  const sandbox = await createIdleSandbox();
  const cwd = await createParkedAgent(sandbox, 'api', 'echo KEY=1 > .env');
  await sandbox.sh(`git worktree remove --force ${cwd}; thrum agent remove api`);
  expect(readText((await listEntries(sandbox))[0].trash_path, '.env')).toBe('KEY=1\n');
  expect(await sandbox.thrum('doctor')).toMatch(/disk +thrum uses \d.*trash [\d.]+ KB/);
});

test('an ignored file is restored from a save, and its content is in no git object', async () => {
  const { sandbox, createSavedOwner, ensureWorktree } = await createModules(FILES);
  const owner = await createSavedOwner('echo KEY=hunter2 > .env; echo visible > new.txt');
  await sandbox.sh(`rm -rf ${owner.worktree}`);
  await ensureWorktree(owner);
  expect(readText(owner.worktree, '.env')).toBe('KEY=hunter2\n');
  const objectContents = await sandbox.sh('git cat-file --batch-all-objects --batch | tr -d "\\000"');
  expect(objectContents).toContain('visible');
  expect(objectContents).not.toContain('hunter2');
});

test('a save omits only the unreadable files, which stay on the attention list until a complete save', async () => {
  const sandbox = await createIdleSandbox();
  // Without these capabilities, root cannot read a file with mode 000 either.
  const dropCapabilities = [
    findExecutable('setpriv', process.env.PATH, '/'),
    '--bounding-set=-dac_override,-dac_read_search',
  ];
  await sandbox.sh(`${process.getuid() === 0 ? dropCapabilities.join(' ') : ''} thrum daemon start`);
  const cwd = await createParkedAgent(
    sandbox,
    'api',
    'echo x > locked; mkdir sealed; chmod 000 locked sealed; echo new > new.txt',
  );
  expect(await listAttention(sandbox)).toEqual([expect.stringMatching(/sealed \(unreadable\).*locked \(unreadable\)/)]);
  await sandbox.sh(`chmod 700 sealed; rm -rf ${cwd}`, cwd);
  expect((await sandbox.run('wake api')).stderr).toMatch(/Not saved.*locked/);
  expect([readText(cwd, 'new.txt'), existsSync(join(cwd, 'locked'))]).toEqual(['new\n', false]);
  await sandbox.thrum('tmux kill api');
  expect(await listAttention(sandbox)).toEqual([]);
});

test('a failed save is on the attention list, and an unchanged worktrees.copy file over the size limit is not', async () => {
  const sandbox = await createIdleSandbox({ worktrees: { copy: ['model.bin'] } });
  truncateSync(writeText(join(sandbox.repo, 'model.bin'), ''), 51 * 2 ** 20);
  const { worktree } = await sandbox.json('spawn api --prompt Work');
  expect([(await sandbox.run('tmux kill api')).stderr, await listAttention(sandbox)]).toEqual(['', []]);
  await sandbox.sh('thrum wake api; echo broken > "$(git rev-parse --git-path index)"; thrum tmux kill api', worktree);
  expect(await listAttention(sandbox)).toEqual([expect.stringMatching(/api.*could not be saved/)]);
});

test('the trash keeps the worktree of a sleeping agent whose save lacks a file', async () => {
  const sandbox = await createIdleSandbox();
  const cwd = await createParkedAgent(sandbox, 'api', 'true');
  truncateSync(writeText(join(cwd, 'model.bin'), ''), 51 * 2 ** 20);
  await sandbox.thrum('worktree teardown api');
  expect((await sandbox.json('trash empty')).kept).toMatchObject([{ agent_id: 'api', expires_at: null }]);
  await sandbox.thrum('wake api');
  expect(statSync(join(cwd, 'model.bin')).size).toBe(51 * 2 ** 20);
});

test.each([
  { subject: 'keeps an edited', editTime: '', expected: 'patched\npatched' },
  { subject: 'deletes an unedited', editTime: '-t 202001010000', expected: 'deleted' },
])('trash maintenance $subject package and virtual environment', async ({ editTime, expected }) => {
  const { sandbox, createSavedOwner, moveToTrash, ensureWorktree } = await createModules(FILES);
  const owner = await createSavedOwner(`mkdir -p node_modules/left target/bin
    for file in node_modules/left/index.js target/core.py; do echo patched > $file; touch ${editTime} $file; done
    touch -t 202001010000 node_modules/left/package.json target/pyvenv.cfg target/bin/python; touch node_modules/.package-lock.json`);
  await moveToTrash(owner.worktree);
  await ensureWorktree(owner);
  const script =
    'if [ -e node_modules -o -e target ]; then cat node_modules/left/index.js target/core.py; else echo deleted; fi';
  expect(await sandbox.sh(script, owner.worktree)).toBe(expected);
});

test.each([
  ['cleaned', (path) => `git -C ${path} clean -qfX`],
  ['replaced with a new one', (path) => `rm -rf ${path}; git worktree prune; git worktree add -q ${path} api`],
])('the last save is built in the trash if the worktree was %s during a sleep', async (_, buildScript) => {
  const { sandbox, reports, createSavedOwner, ensureWorktree, runOperation } = await createModules(FILES);
  const owner = await createSavedOwner('echo edited > a.txt; echo KEY=1 > .env');
  await sandbox.sh(buildScript(owner.worktree));
  await ensureWorktree(owner);
  const [entry] = (await runOperation('trash.list')).entries;
  expect(reports).toEqual([expect.stringContaining(`thrum trash restore ${entry.id}`)]);
  expect(await sandbox.sh('cat a.txt .env', entry.trash_path)).toBe('edited\nKEY=1');
});

test('a save of a large worktree includes a same-size edit made in the same second as the checkout', async () => {
  const sandbox = await createSandbox(
    'repo',
    Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [`${'long'.repeat(50)}/${index}`, '0'])),
  );
  const [worktree, file] = [join(sandbox.directory, 'large'), `${'long'.repeat(50)}/999`];
  await sandbox.sh(`git worktree add -q ${worktree}; printf 1 > ${worktree}/${file}`);
  const { bundle } = await sandbox.json(['worktree', 'teardown', worktree]);
  expect(await sandbox.sh(`git fetch -q ${bundle} refs/thrum/work; git show FETCH_HEAD:${file}`)).toBe('1');
});
