import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { buildSnapshotText, createSandbox, readText, writeText } from '../support/index.ts';
import { useSharedSandbox } from './fixtures.ts';

describe('in a repository without agents', () => {
  const fixture = useSharedSandbox();

  /** Returns the path of the sandbox's config file, and deletes that file when the test ends. */
  function useConfigPath() {
    const path = join(fixture.sandbox.repo, 'thrum.config.ts');
    onTestFinished(() => rmSync(path, { force: true }));
    return path;
  }

  test.each([
    ['taem', 2, 'Did you mean team'],
    ['attach api', 2, 'Did you mean tmux attach'],
    ['restart api', 2, 'For example: thrum tmux restart api'],
    ['send hello', 2, '--to is required [usage]\nFor example: thrum send'],
    ['tmux', 2, 'start, create'],
    ['daemon', 2, 'start, stop, restart, status, logs, run'],
    ['wake --nonsense', 2, 'unknown option'],
    ['doctor --nonsense', 2, 'unknown option'],
    ['agent set-status tired', 2, 'blocked'],
    ['shutdown --all-repos --timeout 5', 2, 'timeout: '],
    ['status --watch --since 5', 2, 'since: '],
    ['feed --since x', 2, 'since: '],
    ['wake nobody', 1, 'no agent "nobody"'],
  ])('`thrum %s` exits with %i and explains the error on stderr', async (command, exitCode, expectedText) => {
    const expected = { exitCode, stdout: '', stderr: expect.stringContaining(expectedText) };
    expect(await fixture.sandbox.run(command)).toMatchObject(expected);
  });

  test('a JSON error has a code, a message and a hint', async () => {
    expect(Object.keys((await fixture.sandbox.json('whoami')).error)).toEqual(['code', 'message', 'hint']);
  });

  test.each([
    ['team', 'no_repository'],
    ['team --nonsense', 'usage'],
  ])('outside a repository, `thrum %s` fails with %s', async (command, expectedCode) => {
    const { sandbox } = fixture;
    expect((await sandbox.json(command, { cwd: sandbox.directory })).error.code).toBe(expectedCode);
  });

  test('init writes a config in which every commented-out setting is valid', async () => {
    const path = useConfigPath();
    await fixture.sandbox.thrum('init');
    writeText(path, readText(path).replace(/\/\/ (\w+: .*,)$/gm, '$1'));
    expect(readText(path)).toMatch(/^ {2}worktrees:/m);
    expect((await fixture.sandbox.json('doctor')).checks).toContainEqual({ name: 'config', ok: true, detail: 'valid' });
  });

  test('init does not overwrite an existing config', async () => {
    const path = writeText(useConfigPath(), 'export default {};\n');
    expect(await fixture.sandbox.json('init')).toEqual({ path, created: false });
    expect(readText(path)).toBe('export default {};\n');
  });

  test.each([
    ['export default { worktrees: { cpoy: [] } }', 'unknown key "worktrees.cpoy"'],
    ['export default { startTimeout: 30 }', 'startTimeout'],
    ['export default { worktrees: { setup: () => 1 } }', '"setup" must be plain data'],
    ['export const config = {}', 'export default'],
    ['export default {', 'thrum.config.ts'],
    ['process.exit(0)', 'exited before'],
  ])('the config `%s` fails with a message that names the cause', async (source, expectedText) => {
    writeText(useConfigPath(), source);
    expect((await fixture.sandbox.json('team')).error).toMatchObject({
      code: 'config_invalid',
      message: expect.stringContaining(expectedText),
    });
  });
});

test("an agent's command does not execute the config, and an invalid config does not prevent a sleep", async () => {
  const sandbox = await createSandbox();
  const cwd = await sandbox.start('api');
  const markerPath = join(sandbox.directory, 'executed');
  writeText(
    join(sandbox.repo, 'thrum.config.ts'),
    `import fs from 'node:fs'; fs.writeFileSync('${markerPath}', ''); export default { typo: 1 };`,
  );
  await sandbox.thrum('daemon stop');
  expect((await sandbox.runAsAgent('api', 'thrum team && thrum doctor')).exitCode).toBe(0);
  expect(existsSync(markerPath)).toBe(false);
  expect(await sandbox.json('sleep -', { cwd, input: buildSnapshotText() })).toMatchObject({ state: 'asleep' });
  expect(existsSync(markerPath)).toBe(true);
});
