import { expect, test } from 'vitest';
import { createSandbox } from '../support/index.ts';
import { buildEmptyFiles, buildMap, createMapQuery } from './support.ts';

test('every import form creates an edge, except inside a comment or a string', async () => {
  const { edges, summary, suspects } = await buildMap({
    ...buildEmptyFiles('a.ts b.tsx c/index.js d.cjs e.ts f.ts g.ts h.d.ts i.ts j.json k.ts no.ts'),
    'main.ts': `\uFEFF/// <reference path="h.d.ts" />\r
      const naïve = '日本語 😀 require("./no")'; // import('./no')
      import type { A } from './a.js';
      export * from './b';
      export { c } from './c';
      const d = require('./d.cjs');
      await import(\`./e\`);
      import f = require('./f');
      type G = import('./g').G;
      export {} from './i';
      import type { H } from './h.ts';
      import j from './j.json' with { type: 'json' };
      import k from './k?raw';
      import(name); require('./' + name); import.meta.glob('./*.ts'); other.require('./no');`,
  });
  const targets = 'a.ts b.tsx c/index.js d.cjs e.ts f.ts g.ts h.d.ts i.ts j.json k.ts'.split(' ');
  expect(edges).toEqual(targets.map((path) => `main.ts -> ${path}`));
  expect([summary.blind_spots.computed_imports, summary.orphan_count, suspects]).toEqual([3, 1, []]);
});

test('tsconfig paths, workspaces, exports and imports resolve with nothing installed or built', async () => {
  const { edges, suspects } = await buildMap({
    ...buildEmptyFiles(
      'app/src/x.ts app/src/inner.ts packages/ui/src/index.ts packages/ui/src/button.tsx packages/old/lib.js',
    ),
    ...buildEmptyFiles('libs/db/src/main.ts fixtures/react/index.js'),
    '.gitignore': 'dist',
    'package.json': JSON.stringify({ workspaces: ['app', 'packages/*'], dependencies: { react: '19' } }),
    'pnpm-workspace.yaml': 'packages:\n  - "libs/**"\n',
    'fixtures/react/package.json': JSON.stringify({ name: 'react' }),
    'packages/ui/package.json': JSON.stringify({
      name: '@x/ui',
      exports: { '.': { import: './dist/index.js' }, './*': './src/*.tsx' },
    }),
    'packages/old/package.json': JSON.stringify({ name: 'old', main: 'lib.js' }),
    'libs/db/package.json': JSON.stringify({ name: 'db', main: 'dist/main.js' }),
    'app/package.json': JSON.stringify({ name: 'app', imports: { '#inner': './src/inner.ts' } }),
    'app/tsconfig.json':
      '\uFEFF{ // note\r\n "extends": "@absent/base", "compilerOptions": { "paths": { "@/*": ["./src/*"], } } }',
    'app/src/main.ts': ['@/x', '#inner', '@x/ui', '@x/ui/button', 'old', 'db', 'react', 'fs', '@/gone', '@x/ui/gone']
      .map((name) => `import '${name}';`)
      .join('\n'),
  });
  expect(edges.map((edge) => edge.split(' -> ')[1])).toEqual([
    'app/src/inner.ts',
    'app/src/x.ts',
    'libs/db/src/main.ts',
    'packages/old/lib.js',
    'packages/ui/src/button.tsx',
    'packages/ui/src/index.ts',
  ]);
  expect(suspects).toEqual([
    'app/src/main.ts @/gone: resolves to no file',
    'app/src/main.ts @x/ui/gone: resolves to no file',
  ]);
});

test('an optional import, or one whose target may be generated, is uncertain and not a suspect', async () => {
  const { suspects, uncertain } = await buildMap({
    '.gitignore': '*.gen.ts\r\n\r\nlib/\r\n',
    'a.js': `import './gone'; import './routes.gen'; import './lib/x'; import '../sibling/x'; import '~/alias';
      try { require('./local') } catch {}
      bundle(function (require, module) { require('./inside') });
      // @ts-expect-error: the build makes it
      import './bundle.mjs';`,
  });
  expect(suspects).toEqual(['a.js ./gone: resolves to no file']);
  expect(uncertain).toMatchInlineSnapshot(`
    [
      "a.js ./routes.gen: resolves to no file, but a build may generate it",
      "a.js ./lib/x: resolves to no file, but a build may generate it",
      "a.js ../sibling/x: resolves to no file, but the path is outside this repository",
      "a.js ~/alias: is in no package.json or tsconfig paths; a bundler may supply it",
      "a.js ./bundle.mjs: resolves to no file, but the code allows for that",
      "a.js ./local: resolves to no file, but the code allows for that",
      "a.js ./inside: resolves to no file, but the code allows for that",
    ]
  `);
});

test('Python: absolute, relative, nested and dynamic imports are resolved', async () => {
  const { edges, suspects, summary } = await buildMap({
    ...buildEmptyFiles(
      'pyproject.toml src/app/__init__.py src/app/db.py src/app/api/__init__.py src/app/api/v1.py src/app/late.py src/app/json.py',
    ),
    'src/app/api/views.py': `"""import app.late"""\r\nimport os, json, app.db as db\r\nfrom . import (v1,  # one\r\n  thing)\r\nfrom ..gone import x\r\n`,
    'tests/test_app.py': `import importlib\ndef test():\n    yield\n\f\n    from app import late\n    importlib.import_module("app.db")\n    importlib.import_module(name)\ndef other(): pass\n`,
  });
  expect(edges).toEqual([
    'src/app/api/views.py -> src/app/api/__init__.py',
    'src/app/api/views.py -> src/app/api/v1.py',
    'src/app/api/views.py -> src/app/db.py',
    'tests/test_app.py -> src/app/db.py',
    'tests/test_app.py -> src/app/late.py',
  ]);
  expect(suspects).toEqual(['src/app/api/views.py ..gone:x: resolves to no module']);
  expect(summary.blind_spots).toMatchObject({ computed_imports: 1, failed_files: 0 });
});

test.each([
  ['comment', '/* x\n'],
  ['string', '\\"'],
])('Go: 2 MB after an unclosed %s is a syntax error, and the imports before it are kept', async (_, repeated) => {
  const { edges, summary } = await buildMap({
    'go.mod': 'module m\n',
    'main.go': `package main // it's "/*\nimport "m/type"\n${repeated.repeat(2_000_000 / repeated.length)}`,
    'type/a.go': 'package types\n',
  });
  expect([edges, summary.blind_spots.failed_files]).toEqual([['main.go -> type/a.go'], 1]);
});

test('Go: an import has an edge to each file of the package, and a test to each file of its own package', async () => {
  const { edges, suspects } = await buildMap({
    'go.mod': 'module example.com/m\r\n\r\nrequire example.com/m/v2 v2.0.0\r\n',
    'main.go':
      '/*\nfunc in a comment\n*/\npackage main\n\nimport (\n\t"fmt"\n\ts "example.com/m/store"\n\t"example.com/m/gone"\n\t"example.com/m/v2"\n)\n\nfunc main() {}\n',
    'store/a.go': 'package store\n',
    'store/b.go': 'package store\n',
    'store/a_test.go': 'package store\n',
  });
  expect(edges).toEqual([
    'main.go -> store/a.go',
    'main.go -> store/b.go',
    'store/a_test.go -> store/a.go',
    'store/a_test.go -> store/b.go',
  ]);
  expect(suspects).toEqual(['main.go example.com/m/gone: resolves to no package']);
});

test('unparsed, excluded and failed files are counted', async () => {
  const { summary, graph } = await buildMap({
    ...buildEmptyFiles('a.rs b.rs c.vue app.min.js vendor/x.go notes.md'),
    'huge.js': ' '.repeat(2 ** 21 + 1),
    'bad.ts': 'import { from',
    'bad.py': 'from a import (b,\nx = 1\n',
    'wide.ts': Buffer.from("\uFEFFimport './bad'", 'utf16le'),
  });
  expect(summary.blind_spots).toEqual({
    computed_imports: 0,
    languages_not_parsed: { Rust: 2, Vue: 1 },
    failed_files: 3,
  });
  expect(graph.excluded.map(({ reason }) => reason)).toEqual(['minified', 'over 2 MB', 'vendored']);
  expect(graph.failed.at(-1)).toEqual({ path: 'wide.ts', reason: 'not UTF-8 text' });
});

test('an invalid tsconfig and a sparse checkout make imports uncertain and not suspects', async () => {
  const sandbox = await createSandbox('repo', {
    'tsconfig.json': '{ paths',
    'a/x.ts': "import '../b/y'; import '@/z';",
    'b/y.ts': '',
  });
  const queryMap = createMapQuery(sandbox);
  expect((await queryMap()).summary.edge_count).toBe(1);
  await sandbox.sh('git sparse-checkout set a');
  const { referenceCheck, graph } = await queryMap();
  expect(graph).toMatchObject({ edges: [], excluded: [{ path: 'b/y.ts', reason: 'not checked out' }] });
  expect(referenceCheck).toMatchObject({
    suspects: [],
    cannot_certify: [{ name: '../b/y' }, { reason: 'has a tsconfig that cannot be read' }],
  });
});
