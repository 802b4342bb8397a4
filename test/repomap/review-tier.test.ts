import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeText } from '../support/index.ts';
import { createSharedSandboxProvider } from './support.ts';

const buildFiles = (count, buildEntry) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => buildEntry(index)));
const repeatLines = (count) => 'export const value = 1;\n'.repeat(count);

const acquireSandbox = createSharedSandboxProvider({
  'src/plain.ts': 'const a = 1;\n',
  'src/guard.ts': 'if (!isAdmin(user)) throw no;\nconst b = 2;\n',
  'src/hub.ts': '',
  'src/leaf.ts': '',
  'src/user.ts': "import './leaf';",
  ...buildFiles(10, (index) => [`src/user${index}.ts`, "import './hub';"]),
  'app/users.py':
    'class Users:\n    def check_password(\n        a, b\n    ):\n        return a == b\n\n    def name():\n        return 1\n',
  'app/main.py': 'from app import (\n    util,\n)\nimport helper\n',
  'app/util.py': '',
  'helper.py': '',
  'unused.py': '',
  'c.ts': '',
});

test.each(
  [
    [{}, 'low', '0 lines'],
    [{ 'src/plain.ts': 'const author = await block(tokens);\n', 'docs/auth.md': 'login' }, 'low', '2 files'],
    [{ 'src/big.ts': repeatLines(5000) }, 'low', '5000 lines'],
    [buildFiles(30, (index) => [`p${index}/a.ts`, repeatLines(1)]), 'low', '30 files'],
    [buildFiles(12, (index) => [`p${index}/a.ts`, repeatLines(50)]), 'high', 'large and wide'],
    [{ 'src/auth/x.ts': repeatLines(1) }, 'high', 'touches auth'],
    [{ 'src/guard.ts': 'const b = 2;\n' }, 'high', 'touches auth ("is admin")'],
    [{ 'src/plain.ts': 'await writeMutex.acquire();\n' }, 'high', 'touches concurrency'],
    [{ 'a.go': 'package a\nfunc f() {\n\tgo work()\n}\n' }, 'high', 'touches concurrency'],
    [{ 'src/plain.ts': 'const totalCents = 5;\n' }, 'high', 'touches money'],
    [{ 'db/001.py': 'run("ALTER TABLE users")\n' }, 'high', 'touches a data migration'],
    [{ 'src/hub.ts': repeatLines(1) }, 'high', 'is a hub'],
    [{ 'main.rs': 'fn main() {}\n' }, 'high', 'cannot be classified: Rust'],
    [{ 'src/plain.ts': 'import { from' }, 'high', 'failed to parse'],
    [{ 'blob.bin': '\0' }, 'high', 'binary'],
  ].map(([files, tier, reason]) => ({ files, tier, reason })),
)('written files have the tier $tier, with the reason $reason', async ({ files, tier, reason }) => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git checkout -qB work');
  for (const [path, text] of Object.entries(files)) writeText(join(sandbox.repo, path), text);
  const stderr = expect.stringContaining(reason);
  expect(await sandbox.run('review-tier')).toMatchObject({ exitCode: 0, stdout: tier, stderr });
});

test.each([
  [`sed -i.bak 's/a == b/True/' app/users.py; rm app/*.bak`, 'high', 'touches auth'],
  [`sed -i.bak 's/return 1/return 2/' app/users.py; rm app/*.bak`, 'low', '2 lines'],
  [`echo 'if (user.role !== "admin") throw no' > c.ts`, 'high', 'touches auth'],
  [`echo 'acct.balance -= amount' > n.py`, 'high', 'touches money'],
  [`echo 'Thread(target=f).start()' > n.py`, 'high', 'touches concurrency'],
  [`echo 'package a; func f(c chan int) {}' > n.go`, 'high', 'touches concurrency'],
  [`echo 'run("UPDATE users SET a = 1")' > n.py`, 'high', 'a data migration'],
  ['mkdir requirements; echo django > requirements/base.txt', 'high', 'cannot be classified'],
  ['rm app/util.py', 'high', 'app/util.py is deleted'],
  ['rm helper.py', 'high', 'helper.py is deleted'],
  ['rm unused.py', 'low', '1 file'],
  ['rm app/main.py', 'low', '1 file'],
  ['git update-index --assume-unchanged c.ts', 'low', '0 files'],
  [`git update-index --assume-unchanged c.ts; echo 'refund()' > c.ts`, 'high', 'touches money'],
])('after `%s`, the tier is %s', async (script, tier, reason) => {
  const sandbox = await acquireSandbox();
  await sandbox.sh(script);
  expect(await sandbox.run('review-tier')).toMatchObject({ stdout: tier, stderr: expect.stringContaining(reason) });
});

test('staged and committed changes count even if an unstaged edit reverts them', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh(
    'git checkout -qB work; echo "refund()" > src/plain.ts; git add -A; git show main:src/plain.ts > src/plain.ts',
  );
  expect(await sandbox.thrum('review-tier')).toBe('high');
  await sandbox.sh('git commit -qm money; git add -A');
  expect(await sandbox.thrum('review-tier')).toBe('high');
  await sandbox.sh('git reset -q --hard');
  expect([await sandbox.thrum('review-tier'), await sandbox.thrum('review-tier --base HEAD')]).toEqual(['high', 'low']);
});

test('deleting a file that is still imported is high', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git rm -q src/leaf.ts');
  expect(await sandbox.json('review-tier --base HEAD')).toEqual({
    tier: 'high',
    reasons: ['src/leaf.ts is deleted, and that name is still imported'],
  });
});

test('after any error, it prints high and the cause, and exits with 0', async () => {
  const sandbox = await acquireSandbox();
  const results = [
    [await sandbox.run('review-tier --base nowhere'), 'nowhere'],
    [await sandbox.run('review-tier --wrong'), '--wrong'],
    [await sandbox.run('review-tier', { cwd: sandbox.directory }), 'repository'],
  ];
  sandbox.configure({ misspelled: 1 });
  results.push([await sandbox.run('review-tier'), 'misspelled']);
  for (const [result, cause] of results) {
    expect(result).toMatchObject({ exitCode: 0, stdout: 'high', stderr: expect.stringContaining(cause) });
  }
  expect((await sandbox.json('review-tier')).tier).toBe('high');
});
