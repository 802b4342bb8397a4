import { join } from 'node:path';
import { transform } from 'esbuild';
import { expect, test } from 'vitest';
import { BIN_PATH, createSandbox, PROJECT_DIRECTORY, readText, writeText } from '../support/index.ts';

/** Runs Node with `process.version` reporting 24.1.0. */
function runAsOlderNode(sandbox, args) {
  const preloadPath = writeText(
    join(sandbox.directory, 'older-node.cjs'),
    `Object.defineProperty(process.versions, 'node', { value: '24.1.0' });
     Object.defineProperty(process, 'version', { value: 'v24.1.0' });`,
  );
  return sandbox.exec(process.execPath, ['--require', preloadPath, ...args]);
}

test('on an older Node, thrum and the setup script exit with one line, but a hook runs', async () => {
  const sandbox = await createSandbox();
  const requiredVersion = JSON.parse(readText(PROJECT_DIRECTORY, 'package.json')).engines.node.replace('>=', '');
  const expectedLine = `thrum requires Node ${requiredVersion} or newer; found v24.1.0 at ${process.execPath}.`;
  for (const args of [[BIN_PATH, 'team'], [join(PROJECT_DIRECTORY, 'scripts/setup.mjs')]])
    expect(await runAsOlderNode(sandbox, args)).toMatchObject({ exitCode: 1, all: expectedLine });
  expect(await runAsOlderNode(sandbox, [BIN_PATH, 'hook', 'stop'])).toMatchObject({ exitCode: 0, all: '' });
});

test('the bin uses no syntax newer than ES2019, so that an older Node reaches the version check', async () => {
  const [original, lowered] = await Promise.all(
    ['esnext', 'es2019'].map((target) =>
      transform(readText(BIN_PATH), { target, minifyWhitespace: true, supported: { 'dynamic-import': true } }),
    ),
  );
  expect(lowered.code).toBe(original.code);
});
