import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { analyzeScript } from '../../src/repomap/checks/shell.ts';
import { createSandbox, writeText } from '../support/index.ts';
import { buildEmptyFiles, buildMap, createMapQuery } from './support.ts';

const FILES = {
  ...buildEmptyFiles('src/a.ts test/a.test.ts scripts/ok.js scripts/ok.sh web/x.js'),
  '.gitignore': 'lib/\n',
};

/** Returns which of the package scripts `scripts` are suspect, and which are uncertain. */
async function classifyScripts(scripts) {
  const scriptsByName = {
    ok: 'node scripts/ok.js',
    'ok:two': 'node scripts/ok.js',
    ...Object.fromEntries(scripts.map((text) => [text, text])),
  };
  const { referenceCheck } = await buildMap({
    ...FILES,
    'package.json': `\uFEFF${JSON.stringify({ scripts: scriptsByName })}`,
  });
  const listNames = (findings) => findings.map(({ name }) => name);
  return { suspects: listNames(referenceCheck.suspects), uncertain: listNames(referenceCheck.cannot_certify) };
}

test('a script that names a missing file or script, or a pattern with no match, is suspect', async () => {
  const scripts = [
    'node scripts/gone.js',
    'CI=1 npx tsx --import ./scripts/ok.js scripts/gone.ts',
    './scripts/gone.sh || true',
    'bash -e "scripts/gone.sh"',
    'npm run ok && npm run gone',
    'pnpm run gone',
    'yarn test:gone',
    'run-s ok lint:*',
    'eslint "lib2/**/*.ts"',
    'eslint --fix source',
    'prettier --check "src/**/*.{vue,css}"',
    'vitest run test/gone',
    'mocha "spec/**/*.js"',
    'node --test tests/',
    'tsc -p tsconfig.gone.json',
    'jest --config=gone.config.js',
    'cd web && node scripts/ok.js',
    'python -m pytest gone/',
    'go test ./pkg/...',
    'nodemon -w spec/ && mocha spec/a.js',
  ];
  expect(await classifyScripts(scripts)).toEqual({ suspects: scripts, uncertain: [] });
});

test('a script whose references all exist is not reported', async () => {
  const scripts = [
    'node scripts/ok out/report.json > log.txt 2>&1',
    '(cd web && node x.js) && sh scripts/ok.sh # node gone.js',
    'npm run ok -- --filter gone.js',
    'run-p ok:*',
    'eslint --ext .ts,.tsx src --output-file reports/lint.json',
    'prettier --check "**/*.{ts,js}" .',
    'vitest run a.test',
    'npm --prefix . run ok',
    'go vet ./...',
    'node --no-warnings=ExperimentalWarning scripts/ok.js',
    'depcruise -x "^node_modules" src',
  ];
  expect(await classifyScripts(scripts)).toEqual({ suspects: [], uncertain: [] });
});

test('a script whose references cannot be determined is uncertain', async () => {
  const scripts = [
    'tsc',
    'node $SCRIPT',
    'node lib/built.js',
    'node dist/built.js',
    'node -e "require(\'./gone.js\')"',
    'esbuild src/a.ts --outfile=made.js && node made.js',
    'if [ -f local.sh ]; then . ./local.sh; fi',
    'rm -rf gone/*.js',
    'echo "node gone.js"',
    'cat <<EOF\nnode gone.js\nEOF',
    'npm run gone --workspaces',
    'yarn some-tool',
    'npx @scope/tool',
    'pnpm run /^ok/',
    'node ../elsewhere.js',
    'echo "open',
  ];
  expect(await classifyScripts(scripts)).toEqual({ suspects: [], uncertain: scripts });
});

test('CI steps, hooks and make targets are checked', async () => {
  const { suspects } = await buildMap({
    ...FILES,
    'package.json': '{"scripts":{"ok":"true"}}',
    '.github/workflows/ci.yml': `jobs:\r
  test:\r
    steps:\r
      - uses: actions/checkout@v4\r
      - run: npm run ok\r
      - name: Lint\r
        run: npm run lint\r
      - run: node x.js \${{ matrix.os }}\r
        working-directory: web\r
      - uses: ./.github/actions/gone\r
      - run: make hollow fine\r
`,
    '.gitlab-ci.yml': 'unit:\n  script:\n    - ./scripts/ok.sh\n    - ./scripts/gone.sh\n',
    '.husky/pre-commit': '. "$(dirname -- "$0")/_/husky.sh"\nnpm test\n',
    Makefile:
      'DIR := scripts\n.PHONY: fine hollow\nfine: src/a.ts made\n\t@sh $(DIR)/ok.sh\nmade:\n\ttouch $@\ncheck: gone\n\t-node \\\n\t  $(DIR)/gone.js\n',
  });
  expect(suspects).toEqual([
    '.github/workflows/ci.yml test: Lint: package.json has no script "lint"',
    '.github/workflows/ci.yml test: step 5: .github/actions/gone does not exist',
    '.github/workflows/ci.yml test: step 6: Makefile has no target "hollow"',
    '.gitlab-ci.yml unit.script: scripts/gone.sh does not exist',
    '.husky/pre-commit pre-commit: package.json has no script "test"',
    'Makefile check: Makefile has no target "gone", and there is no such file; scripts/gone.js does not exist',
  ]);
});

test('a hook in .git/hooks is suspect in the next query, until the file that it runs exists', async () => {
  const sandbox = await createSandbox();
  const queryMap = createMapQuery(sandbox);
  expect((await queryMap()).referenceCheck.suspects).toEqual([]);
  writeText(join(sandbox.repo, '.git/hooks/pre-push'), '#!/bin/sh\n./check.sh\n');
  expect((await queryMap()).referenceCheck.suspects).toMatchObject([
    { kind: 'git hook', reason: 'check.sh does not exist' },
  ]);
  writeText(join(sandbox.repo, 'check.sh'), '');
  expect((await queryMap()).referenceCheck.suspects).toEqual([]);
});

test('a file with invalid JSON or YAML is uncertain', async () => {
  const { uncertain } = await buildMap({ 'package.json': '{', '.github/workflows/ci.yml': 'a: [' });
  expect(uncertain).toEqual([
    '.github/workflows/ci.yml all: it cannot be read as YAML',
    'package.json all: it cannot be read as JSON',
  ]);
});

test('text in single quotes is never parsed as a command', async () => {
  await fc.assert(
    fc.property(
      fc.array(fc.constantFrom('node a.js', ';', '&&', '\n', '"', '$(', ')', '`', ' ', '#', '\\')),
      (tokens) => {
        expect(analyzeScript(`echo '${tokens.join('')}'`, '').references).toEqual([]);
      },
    ),
    { seed: 6 },
  );
});
