import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createSandbox, getLastBriefing, writeText } from '../support/index.ts';

const FILES = {
  'src/core.ts': 'export const a = 1;\n',
  'src/mid.ts': "import './core';",
  'src/top.ts': "import './mid';",
  'test/top.test.ts': "import '../src/top';",
};

test('brief reports importers, ripple, tests and rules for a path relative to any directory', async () => {
  const sandbox = await createSandbox('repo', FILES);
  await sandbox.thrum([
    'memory',
    'remember',
    '--rule',
    '--reason',
    'asked for',
    'Never rename an export of src/core.ts.',
  ]);
  await sandbox.thrum(['memory', 'remember', '--rule', '--reason', 'asked for', 'Keep src/top.ts short.']);
  const brief = await sandbox.json('brief core.ts', { cwd: join(sandbox.repo, 'src') });
  expect(brief).toMatchObject({
    path: 'src/core.ts',
    imported_by: ['src/mid.ts'],
    ripple: { files: 3, depth: 3 },
    tests: ['test/top.test.ts'],
    rules: [{ text: 'Never rename an export of src/core.ts.' }],
  });
  const text = await sandbox.thrum('brief src/core.ts', { cwd: join(sandbox.repo, 'test') });
  expect(
    text.replace(brief.commit.slice(0, 7), '<commit>').replace(brief.rules[0].id, '<rule>'),
  ).toMatchInlineSnapshot(`
    "File src/core.ts. Mapped at commit <commit>, not dirty.
    Imported by 1 file: src/mid.ts.
    A change ripples to at least 3 files, 3 steps deep.
    Reached by 1 test: test/top.test.ts.
    Other agents that have changed it: none seen.
    Memory rules that apply:
    - Never rename an export of src/core.ts. (<rule>)
    Blind spots: 0 computed imports, 0 files in languages not parsed, 0 files that failed to parse.
    Importers, ripple and tests are lower bounds: computed imports, other languages, uses within a Go package and tests that run a program are not seen, nor is work outside agents' worktrees."
  `);
  const errorCodes = await Promise.all(
    ['gone.ts', '../x.ts', 'src'].map(async (file) => (await sandbox.json(['brief', file])).error.code),
  );
  expect(errorCodes).toEqual(['no_such_file', 'outside_worktree', 'not_a_file']);
});

test('brief names the agents that changed a file, and not those that are merely behind the merge target', async () => {
  const sandbox = await createSandbox('repo', FILES);
  for (const name of ['committer', 'editor', 'deleter', 'behind', 'gone']) {
    await sandbox.sh(
      `git worktree add -q -b ${name} ../${name}; cd ../${name}; thrum quickstart --name ${name} --role r --module m`,
    );
  }
  const listChanges = async (file, cwd = sandbox.repo) =>
    (await sandbox.json(['brief', file], { cwd })).changed_by.map(({ agent_id, change }) => `${agent_id} ${change}`);
  expect(await listChanges('src/core.ts')).toEqual([]);
  await sandbox.sh(`echo 1 >> src/core.ts; git commit -qam main
    cd ../committer; echo 2 >> src/core.ts; git commit -qam own
    cd ../editor; echo 3 >> src/core.ts; echo 4 > new.ts
    rm ../deleter/src/core.ts; rm -r ../gone`);
  expect(await listChanges('src/core.ts')).toEqual([
    'committer committed',
    'editor uncommitted',
    'deleter uncommitted',
    'gone unknown',
  ]);
  expect(await listChanges('src/core.ts', join(sandbox.directory, 'editor'))).toEqual([
    'committer committed',
    'deleter uncommitted',
    'gone unknown',
  ]);
  expect(await listChanges('new.ts')).toEqual(['editor uncommitted', 'gone unknown']);
  await sandbox.sh('git merge -q -X theirs committer -m merge');
  expect(await listChanges('src/core.ts')).toEqual(['editor uncommitted', 'deleter uncommitted', 'gone unknown']);
});

test('the briefing of a second start lists the changes to the map', async () => {
  const sandbox = await createSandbox('repo', FILES);
  await sandbox.thrum('map');
  const worktree = await sandbox.start('api');
  expect(await sandbox.thrum('prime', { cwd: worktree })).not.toContain('Changed since');
  await sandbox.thrum('tmux kill api');
  await sandbox.sh(`echo "import './top'" > src/new.ts; git add -A; git commit -qm new`, worktree);
  writeText(join(worktree, 'loose.ts'), "import './src/new'; import './gone'");
  await sandbox.thrum('wake api');
  const changeLines = /Changed since your last start:\n(.*?)\n\n/s.exec(getLastBriefing(worktree, 'api'))[1];
  expect(changeLines.split('\n')).toEqual([
    expect.stringMatching(/^- HEAD moved from \w{7}, with 1 file changed: src\/new.ts\.$/),
    '- Newly uncommitted: loose.ts.',
    '- Counts: nodes +2, edges +2, suspects +1.',
    '- New among the hubs: src/new.ts.',
  ]);
});
