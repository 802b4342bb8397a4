import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { createBlockEdit, formatHtmlComment } from '../../src/install/text-edits.ts';
import { createSandbox, readText, type Sandbox, writeText } from '../support/index.ts';

const SETTINGS = '.claude/settings.local.json';
const describeFiles = (sandbox) =>
  sandbox.sh('ls -A . ../home; git status --porcelain --ignored; cat .git/info/exclude');

test('install without --yes prints its plan and writes nothing', async () => {
  const sandbox = await createSandbox();
  const { exitCode, stdout } = await sandbox.run('install');
  expect([exitCode, await sandbox.sh('git status --porcelain --ignored')]).toEqual([1, '']);
  for (const expectedText of ['create AGENTS.md', 'Run `thrum prime`', `create ${SETTINGS}`, '/thrum:sleep', '--yes'])
    expect(stdout).toContain(expectedText);
});

test('install on a terminal asks for confirmation', async () => {
  const sandbox = await createSandbox();
  await sandbox.tmux('new-session', '-d', '-s', 'user', '-c', sandbox.repo, 'thrum install; thrum install; cat');
  const captureScreen = () => sandbox.tmux('capture-pane', '-p', '-t', '=user:');
  await expect.poll(captureScreen).toContain('Write this? [y/N]');
  await sandbox.type('user', 'no');
  await expect
    .poll(async () => (await sandbox.tmux('capture-pane', '-p', '-S', '-200', '-t', '=user:')).split('[y/N]').length)
    .toBe(3);
  expect(existsSync(join(sandbox.repo, 'AGENTS.md'))).toBe(false);
  await sandbox.type('user', 'y');
  await expect.poll(captureScreen).toContain('Installed.');
  expect(readText(sandbox.repo, 'AGENTS.md')).toContain('thrum prime');
});

test("uninstall leaves the user's files as they were, byte for byte", async () => {
  const hooks = { SessionStart: [{ hooks: [{ type: 'command', command: 'thrum prime --hook-json' }] }] };
  const files = {
    'AGENTS.md': '\uFEFF# Ours\r\n\r\nNo newline at the end',
    [SETTINGS]: `\uFEFF${JSON.stringify({ model: 'x', hooks, env: {} }, null, '\t').replaceAll('\n', '\r\n')}`,
    '.claude/commands/thrum/team.md': 'My own.\n',
  };
  const sandbox = await createSandbox();
  for (const [path, text] of Object.entries(files)) writeText(join(sandbox.repo, path), text);
  const initialFiles = await describeFiles(sandbox);
  const command = 'install --yes --runtime claude --runtime gemini --runtime opencode';
  expect(await sandbox.thrum(command)).toContain('skipped .claude/commands/thrum/team.md: thrum did not write it');
  expect(await sandbox.sh('git status --porcelain -uall')).toBe('?? .claude/commands/thrum/team.md\n?? AGENTS.md');
  expect(await sandbox.thrum(command)).toContain('There is nothing to change.');
  expect(await sandbox.sh('ls -A ../home')).toBe('.gitconfig');
  await sandbox.thrum('uninstall');
  for (const [path, text] of Object.entries(files)) expect(readText(sandbox.repo, path)).toBe(text);
  expect(await describeFiles(sandbox)).toBe(initialFiles);
});

test("a refresh keeps the user's block verbatim and backs up other edits, and uninstall keeps the block", async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('install --yes');
  const userBlock = '<!-- thrum:user:begin -->\n  $& keep "this"  \n\n<!-- thrum:user:end -->';
  const paths = ['AGENTS.md', '.claude/commands/thrum/prime.md'];
  for (const path of paths) {
    const text = readText(sandbox.repo, path).replace(/<!-- thrum:user:begin.*user:end -->/s, () => userBlock);
    writeText(join(sandbox.repo, path), text.replace('`thrum prime`', 'outdated'));
  }
  const { backup_directory } = await sandbox.json('install --yes');
  for (const path of paths) {
    expect(readText(backup_directory, path)).toContain('outdated');
    expect(readText(sandbox.repo, path)).toContain(userBlock);
    expect(readText(sandbox.repo, path)).not.toContain('outdated');
  }
  await sandbox.thrum('uninstall');
  for (const path of paths) expect(readText(sandbox.repo, path)).toBe(`${userBlock}\n`);
});

test('quoted markers and appended text stay as the user wrote them', async () => {
  const example = '# Ours\n```md\n<!-- thrum:begin -->\nmy example\n<!-- thrum:end -->\n```\n';
  const [command, mention] = ['.claude/commands/thrum/prime.md', '.claude/commands/thrum/team.md'];
  const sandbox = await createSandbox('repo', { 'AGENTS.md': example });
  writeText(join(sandbox.repo, mention), 'Mine, not thrum:generated.\n');
  await sandbox.thrum('install --yes');
  expect(readText(sandbox.repo, 'AGENTS.md')).toContain(`${example}\n<!-- thrum:begin -->`);
  await sandbox.sh(`echo first >> ${command}`);
  await sandbox.thrum('install --yes');
  await sandbox.sh(`printf second >> ${command}`);
  await sandbox.thrum('uninstall');
  expect(['AGENTS.md', command, mention].map((path) => readText(sandbox.repo, path))).toEqual([
    example,
    '<!-- thrum:user:begin -->\nfirst\nsecond\n<!-- thrum:user:end -->\n',
    'Mine, not thrum:generated.\n',
  ]);
});

describe('an invalid file', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSandbox(undefined, undefined, () => {});
    return () => sandbox.destroy();
  });

  test.each([
    [SETTINGS, '{ "model": }', 'JSON'],
    [SETTINGS, '{ "env": { "A": "1" }, "env": {} }', 'duplicate key'],
    [SETTINGS, '{ "id": 12345678901234567890 }', 'rounded'],
    ['AGENTS.md', '<!-- thrum:begin -->\nmine\n', 'thrum:end'],
    ['AGENTS.md', Buffer.from('\uFEFFmine', 'utf16le'), 'not UTF-8'],
  ])('at %s with %j stops the install, and the error names it', async (path, content, expectedReason) => {
    const absolutePath = writeText(join(sandbox.repo, path), content);
    onTestFinished(() => rmSync(absolutePath));
    const initialFiles = await describeFiles(sandbox);
    const { error } = await sandbox.json('install --yes');
    expect(error).toMatchObject({ code: 'unreadable', message: expect.stringContaining(absolutePath) });
    expect(error.message).toContain(expectedReason);
    expect(await describeFiles(sandbox)).toBe(initialFiles);
  });
});

test('install follows a symlink inside the checkout, but not one to global config', async () => {
  const sandbox = await createSandbox('repo', { 'CLAUDE.md': 'Ours\n', '.gemini/settings.json': '{}' });
  await sandbox.sh('ln -s CLAUDE.md AGENTS.md; mkdir ../home/.claude; ln -s ../home/.claude .claude');
  expect(await sandbox.thrum('install --yes')).toContain('skipped .gemini/settings.json: git tracks it');
  expect(readText(sandbox.repo, 'CLAUDE.md')).toContain('thrum prime');
  expect(await sandbox.sh('ls -A ../home/.claude')).toBe('');
});

test('adding and then removing the block restores any text', async () => {
  const edit = createBlockEdit('AGENTS.md', 'Run it.', formatHtmlComment);
  await fc.assert(
    fc.property(
      fc.array(fc.constantFrom('a', ' ', '\n', '\r\n', '\r', 'see <!-- thrum:end -->', '\n```\n'), { minLength: 1 }),
      (fragments) => {
        const text = fragments.join('');
        expect(edit.add(edit.add(text))).toBe(edit.add(text));
        expect(edit.remove(edit.add(text))).toBe(text);
      },
    ),
    { seed: 6 },
  );
});
