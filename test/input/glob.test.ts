import { join } from 'node:path';
import { execa } from 'execa';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { listUntrackedMatches } from '../../src/git/status.ts';
import { createGlobMatcher } from '../../src/util/glob.ts';
import { createHarness } from '../memory/harness.ts';
import { createSandbox, writeText } from '../support/index.ts';

test.each([
  ['src/**', ['src', 'src/a', 'src/a/b'], ['srcs', 'src/.git/a']],
  ['**', ['a', 'a/b'], ['.a', '']],
  ['./a/**/b', ['a/b', 'a/x/y/b'], ['a/xb', 'ab']],
  ['a**b', ['ab', 'axb'], ['a/b']],
  ['{src/**,*.{js,ts}}', ['src/a/b', 'a.ts'], ['a/b.ts', '.ts']],
  ['{a,b}/**/c', ['a/c', 'b/x/c'], ['c']],
  ['v{8..11}-{01..03}{a..c}', ['v9-02b', 'v11-03c'], ['v12-02b', 'v9-2b', 'v09-02b', 'v9-02d']],
  ['app/[id]/*', ['app/[id]/page', 'app/i/page'], ['app/id/page']],
  ['[[:upper:]_]?', ['A😀', '_b'], ['ab', 'A/']],
  ['{a}+(b/*', ['{a}+(b/c'], ['ab/c']],
  ['\\*.*', ['*.md'], ['a.md']],
  ['app/(shop)/*.tsx', ['app/(shop)/page.tsx'], ['app/shop/page.tsx']],
  ['src/**/!(*.test).{ts,js}', ['src/a/b.ts'], ['src/a/b.test.ts']],
  ['packages/*/package.json', ['packages/a/package.json'], ['packages/a/b/package.json']],
  ['src/[!b].ts', ['src/a.ts'], ['src/b.ts']],
  ['!*.ts', ['!a.ts'], ['a.js']],
  ['**/*.yml', ['ci.yml'], ['.github/ci.yml']],
])('%s matches %j and not %j', (glob, matchingPaths, otherPaths) => {
  expect([...matchingPaths, ...otherPaths].filter(createGlobMatcher(glob))).toEqual(matchingPaths);
});

test('with `dot`, wildcards match hidden names, but not the parent directory', () => {
  expect(['.github/.ci.yml', '../a.yml'].filter(createGlobMatcher('**/*.yml', { dot: true }))).toEqual([
    '.github/.ci.yml',
  ]);
});

test('within one path segment, the result is the same as in bash', async () => {
  const createConcatenation = (part, maxLength) =>
    fc.array(part, { minLength: 1, maxLength }).map((parts) => parts.join(''));
  const token = fc.constantFrom('a', 'b', 'c', '?', '[ab]', '[!a]', '[b-c]');
  // Bash mishandles a group directly after `*`, so each star is followed by a token.
  const sequence = createConcatenation(
    fc.oneof(
      token,
      token.map((text) => `*${text}`),
    ),
    2,
  );
  const group = fc.tuple(fc.constantFrom(...'?*+@!'), sequence, sequence).map(([type, a, b]) => `${type}(${a}|${b})`);
  const pair = fc.tuple(
    createConcatenation(fc.oneof(sequence, group), 3),
    createConcatenation(fc.constantFrom(...'abc'), 5),
  );
  const cases = await fc.sample(pair, { seed: 1, numRuns: 2000 });
  const script = 'shopt -s extglob\nwhile read -r glob name; do [[ $name == $glob ]] && echo "$glob $name"; done; :';
  const formatCases = (pairs) => pairs.map((words) => `${words.join(' ')}\n`).join('');
  const { stdout } = await execa('bash', ['-c', script], { input: formatCases(cases), stripFinalNewline: false });
  expect(stdout.split('\n').length).toBeGreaterThan(100);
  expect(formatCases(cases.filter(([glob, name]) => createGlobMatcher(glob)(name)))).toBe(stdout);
});

test.each([
  `${'*a'.repeat(490)}b`,
  `${'**/*a/'.repeat(160)}b`,
  `${'+('.repeat(300)}a${')'.repeat(300)}b`,
  `${'*(a|aa)'.repeat(140)}b`,
  `${'{a,*}'.repeat(190)}b`,
  `${'*!('.repeat(200)}a${')'.repeat(200)}b`,
  `*!(${'*a'.repeat(48)})b`,
  `${'!(a)'.repeat(25)}b`,
  `${'{1..999999999}'.repeat(70)}b`,
  '[[:a:]'.repeat(160),
  '{('.repeat(500),
])('a glob that would backtrack is matched in bounded time (case %#)', (glob) => {
  const startUsage = process.cpuUsage();
  expect([`b${'a'.repeat(254)}`, `b${'/a'.repeat(500)}`].filter(createGlobMatcher(glob))).toEqual([]);
  expect(process.cpuUsage(startUsage).user / 1000).toBeLessThan(3000);
});

test('a rule applies to the files that its scope matches, also if that glob would backtrack', async () => {
  const name = `src/${'a'.repeat(44)}`;
  const { memory, addNote } = await createHarness();
  await addNote('Be careful.', { rule: true, scope: `src/${'*a'.repeat(12)}*b` });
  await addNote('Be quick.', { rule: true, scope: `{src,lib}/${'?'.repeat(44)}` });
  const listRules = async (path) => (await memory.listRulesForPath(path)).map(({ text }) => text);
  expect([await listRules(name), await listRules(`${name}b`)]).toEqual([['Be quick.'], ['Be careful.']]);
});

test('`worktrees.copy` takes globs, directories and files, and a glob on which git would backtrack', async () => {
  const sandbox = await createSandbox();
  const deepPath = `${'a/'.repeat(40)}c`;
  for (const file of ['.env', 'apps/web/.env.local', 'certs/dev/key', 'other.txt', deepPath])
    writeText(join(sandbox.repo, file), 'x');
  const globs = ['./.env', 'apps/**/.env.*', 'certs/', `${'**/a/'.repeat(14)}b`];
  expect(await listUntrackedMatches(sandbox.repo, globs)).toEqual(['.env', 'apps/web/.env.local', 'certs/dev/key']);
});
