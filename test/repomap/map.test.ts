import { rmSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { installClaude } from '../support/claude.ts';
import { createSandbox, isRunning, listChildPids, writeText } from '../support/index.ts';
import { createMapQuery, createSharedSandboxProvider, formatEdges, runAfterGitStatus } from './support.ts';

const FILES = { 'a.ts': "import './b';", 'b.ts': '', 'c.ts': '' };
const acquireSandbox = createSharedSandboxProvider(FILES);

function getMapSection(briefing) {
  return briefing.slice(briefing.indexOf('# Repo Map'));
}

test('the briefing headline and `broken-chains` report counts, hubs, findings and blind spots', async () => {
  const sandbox = await acquireSandbox();
  const files = { 'd.rs': '', 'e.ts': "import(x); import './gone'", 'package.json': '{"scripts":{"a":"tsc"}}' };
  for (const [path, text] of Object.entries(files)) writeText(join(sandbox.repo, path), text);
  const commit = await sandbox.sh('git add -A; git commit -qm more; git rev-parse --short=7 HEAD');
  const maskCommit = (text) => text.replace(commit, '<commit>');
  expect(maskCommit(await sandbox.thrum('broken-chains'))).toMatchInlineSnapshot(`
    "Mapped at commit <commit>, not dirty.
    1 suspect, 1 that thrum cannot certify, 0 whose references all exist.

    Suspect:
      e.ts: import "./gone": resolves to no file

    Cannot certify:
      package.json: package script "a": it names no file or script that can be looked up

    Blind spots: 1 computed import, 1 file in languages not parsed (Rust 1), 0 files that failed to parse.
    Only names are looked up. A gate whose files all exist may still check nothing."
  `);
  expect(maskCommit(getMapSection(await sandbox.thrum('prime')))).toMatchInlineSnapshot(`
    "# Repo Map

    Mapped at commit <commit>, not dirty.
    4 nodes, 1 edge, 2 orphans, 0 excluded files.
    Top hubs by importers, a lower bound: b.ts (1).
    Gates and imports: 1 suspect, 1 that thrum cannot certify (\`thrum broken-chains\`).
    Blind spots: 1 computed import, 1 file in languages not parsed (Rust 1), 0 files that failed to parse.
    Before you change a file, run \`thrum brief <file>\`.

    _Blind spot: Only import statements are seen, not dependency injection, config, generated code or calls between services. Finding nothing proves nothing._"
  `);
});

test('no output for an empty map suggests that a change is safe', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.sh('git rm -q a.ts b.ts c.ts; echo hello > README.md; git add -A; git commit -qm empty');
  const outputs = [
    await sandbox.thrum('map'),
    await sandbox.thrum('prime'),
    await sandbox.thrum('brief README.md'),
    await sandbox.thrum('broken-chains'),
  ];
  for (const text of outputs.slice(0, 2)) expect(text).toContain('With no nodes, the map cannot certify anything.');
  for (const text of outputs) expect(text).toContain('cannot certify');
  expect(outputs.join()).not.toMatch(/\b(safe|clean|ok|passed)\b/i);
});

test('an edit, a commit and a checkout are each reflected in the next query', async () => {
  const sandbox = await acquireSandbox();
  const readDirtyFlagAndEdges = async () => {
    const map = await sandbox.json('map');
    expect(map).toMatchObject({ commit: await sandbox.sh('git rev-parse HEAD'), stale: false });
    return [map.dirty, ...formatEdges(map)];
  };
  expect(await readDirtyFlagAndEdges()).toEqual([false, 'a.ts -> b.ts']);
  // This edit changes neither the size nor the modification time.
  await sandbox.sh(`touch -r a.ts ../time; printf "import './c';" > a.ts; touch -r ../time a.ts`);
  expect(await readDirtyFlagAndEdges()).toEqual([true, 'a.ts -> c.ts']);
  expect(getMapSection(await sandbox.thrum('prime'))).toMatch(/^Mapped at commit \w+, dirty\.$/m);
  await sandbox.sh('git commit -qam two');
  expect(await readDirtyFlagAndEdges()).toEqual([false, 'a.ts -> c.ts']);
  await sandbox.sh('git checkout -q HEAD~1');
  expect(await readDirtyFlagAndEdges()).toEqual([false, 'a.ts -> b.ts']);
  await sandbox.sh(`git update-index --assume-unchanged c.ts; echo "import './a'" > c.ts`);
  expect(await readDirtyFlagAndEdges()).toEqual([true, 'a.ts -> b.ts', 'c.ts -> a.ts']);
});

test('a HEAD that moves while the tree is read marks the map as stale', async () => {
  const sandbox = await createSandbox('repo', FILES);
  await sandbox.thrum('map');
  runAfterGitStatus(sandbox, `unset GIT_INDEX_FILE; git -C ${sandbox.repo} commit -q --allow-empty -m moved`);
  expect(getMapSection(await sandbox.thrum('prime'))).toMatch(/^Mapped at .* STALE: HEAD has moved since\.$/m);
});

test('worktrees have separate maps and share the scan cache, which survives a restart', async () => {
  const sandbox = await acquireSandbox();
  await sandbox.thrum('map');
  const countCachedScans = async () =>
    (await sandbox.sh('cat .git/thrum/repomap/scans-*')).split('\n').filter(Boolean).length;
  const initialCount = await countCachedScans();
  await sandbox.sh(`git worktree add -q ../other; echo "import './a' // other" > ../other/c.ts`);
  await sandbox.thrum('daemon stop');
  expect(formatEdges(await sandbox.json('map', { cwd: join(sandbox.directory, 'other') }))).toEqual([
    'a.ts -> b.ts',
    'c.ts -> a.ts',
  ]);
  expect(formatEdges(await sandbox.json('map'))).toEqual(['a.ts -> b.ts']);
  expect(await countCachedScans()).toBe(initialCount + 1);
});

test('a file that crashes the parser is reported as failed, and the mapper exits with the supervisor', async () => {
  const sandbox = await createSandbox('repo', {
    ...FILES,
    'deep.js': `x = ${'['.repeat(500_000)}${']'.repeat(500_000)}`,
  });
  await sandbox.thrum('team');
  const supervisorPid = await sandbox.getSupervisorPid();
  expect(await sandbox.json('map')).toMatchObject({ edges: [{ from: 'a.ts' }], failed: [{ path: 'deep.js' }] });
  const [mapperPid] = listChildPids(supervisorPid);
  expect(isRunning(mapperPid)).toBe(true);
  await sandbox.killSupervisor();
  await expect.poll(() => isRunning(mapperPid)).toBe(false);
});

test('a repository with no commit has a map', async () => {
  const sandbox = await createSandbox();
  const cwd = join(sandbox.directory, `it's é`);
  writeText(join(cwd, 'ä b.ts'), "import './c'");
  writeText(join(cwd, 'c.ts'), '');
  await sandbox.sh('git init -q', cwd);
  expect(await sandbox.json('map', { cwd })).toMatchObject({
    commit: null,
    dirty: true,
    edges: [{ from: 'ä b.ts', to: 'c.ts' }],
  });
});

test('after any edits, the incrementally updated map equals a newly built map', async () => {
  const sandbox = await createSandbox();
  const queryIncrementalMap = createMapQuery(sandbox);
  const path = fc.constantFrom('a.ts', 'a.js', 'a/index.ts', 'b.ts', 'b/a.ts', 'b/index.js', 'x.gen.ts');
  const specifier = fc.constantFrom('./a', './a.js', '../a', './b', './b/a', '.', '@/a', '#b', './x.gen', 'pkg');
  const code = fc.array(specifier, { maxLength: 4 }).map((names) => names.map((name) => `import '${name}';`).join(''));
  const buildTsconfig = (target) => JSON.stringify({ compilerOptions: { paths: { '@/*': [target] } } });
  const edit = fc.oneof(
    { weight: 4, arbitrary: fc.tuple(path, fc.option(code, { freq: 3 })) },
    fc.tuple(fc.constant('tsconfig.json'), fc.constantFrom(null, buildTsconfig('./*'), buildTsconfig('./b/*'))),
    fc.tuple(
      fc.constant('package.json'),
      fc.constantFrom(null, '{"imports":{"#b":"./b.ts"},"scripts":{"t":"node a.js"}}'),
    ),
    fc.tuple(fc.constant('.gitignore'), fc.constantFrom(null, '*.gen.ts')),
  );
  for (const edits of await fc.sample(fc.array(edit, { minLength: 1, maxLength: 2 }), { seed: 6, numRuns: 45 })) {
    for (const [name, text] of edits) {
      if (text === null) rmSync(join(sandbox.repo, name), { force: true });
      else writeText(join(sandbox.repo, name), text);
    }
    expect(await queryIncrementalMap()).toEqual(await createMapQuery(sandbox)());
  }
});

test('a start does not wait for a slow map, and the headline is sent before the first edit', async () => {
  const sandbox = await createSandbox('repo', FILES);
  const edit = { tool: 'Write', input: { file_path: join(sandbox.repo, 'new.ts'), content: '' } };
  const model = await installClaude(sandbox, ({ results }) => [edit][results.length], {
    settings: { permissions: { allow: ['Write'] } },
  });
  runAfterGitStatus(sandbox, `until [ -e ${sandbox.directory}/released ]; do sleep 0.05; done`);
  await sandbox.thrum('tmux start --detach');
  writeText(join(sandbox.directory, 'released'), '');
  await sandbox.thrum('map');
  await sandbox.type('repo', 'Write it.');
  await expect.poll(() => model.turns.length).toBe(2);
  expect(model.turns[0].system).toContain('still being built, so it cannot certify');
  expect(JSON.stringify(model.turns[1].body.messages)).toContain('3 nodes, 1 edge');
});
