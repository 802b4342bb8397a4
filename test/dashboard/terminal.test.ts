import { cpSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { spawn } from 'node-pty';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { createSandbox, listReceived, PROJECT_DIRECTORY } from '../support/index.ts';
import { openDashboard } from './browser.ts';

const readWindowSize = (sandbox) =>
  sandbox.tmux('display-message', '-p', '-t', '=api:', '#{window_width}x#{window_height}');
const readClientSizes = (sandbox) => sandbox.tmux('list-clients', '-F', '#{client_width}x#{client_height}');
const isAttached = async (sandbox) => (await sandbox.json('tmux status')).sessions[0].attached;

test('the terminal is read-only, and does not count as attached, until the user takes the keyboard', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  const page = await openDashboard(sandbox, '#/agent/api');
  await page.expectText('thrum scripted runtime', '.screen');
  await page.locator('.xterm-screen').click();
  await page.keyboard.type('ignored\n');
  expect(await isAttached(sandbox)).toBe(false);

  await page.clickButton('Take the keyboard');
  await page.expectText('thrum scripted runtime', '.typing .screen');
  await expect.poll(() => isAttached(sandbox)).toBe(true);
  const command = "!printf '\\033[38;2;1;2;3m%s\\033[0m\\n' naïve-$((6*7))";
  await page.keyboard.type(`${command}\n`);
  const outputSpan = page.locator('.xterm-rows span', { hasText: 'naïve-42' });
  expect(await outputSpan.evaluate((span) => getComputedStyle(span).color)).toBe('rgb(1, 2, 3)');
  expect(listReceived(worktree, 'api', 'prompt')).toEqual([command]);
  expect(await readWindowSize(sandbox)).toBe('160x48');

  await page.keyboard.press('Control+]');
  await expect.poll(() => isAttached(sandbox)).toBe(false);
  await sandbox.killSupervisor();
  await expect.poll(() => readClientSizes(sandbox)).toBe('');
  await sandbox.thrum(['tmux', 'send', 'api', '!echo back-$((6*7))']);
  await page.expectText('back-42', '.screen');
  await page.clickLink('Timeline');
  await expect.poll(() => readClientSizes(sandbox)).toBe('');
});

test('a read-only client cannot type, and does not change the window size that an attached user set', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  await sandbox.tmux('set-option', '-g', 'status', '2');
  const watcher = new WebSocket(`${(await sandbox.thrum('feed --url')).replace('/feed', '/terminal')}&agent=api`);
  onTestFinished(() => watcher.terminate());
  await expect.poll(() => readClientSizes(sandbox)).toBe('160x50');
  watcher.send('discarded\r');
  expect(await readWindowSize(sandbox)).toBe('160x48');

  const userClient = spawn('tmux', ['attach', '-t', '=api'], { cols: 100, rows: 30, env: sandbox.env });
  await expect.poll(() => readClientSizes(sandbox)).toBe('100x30\n100x30');
  expect(await isAttached(sandbox)).toBe(true);
  userClient.kill();
  await expect.poll(() => readClientSizes(sandbox)).toBe('100x30');
  expect(await readWindowSize(sandbox)).toBe('100x28');
  await sandbox.thrum('tmux send api hello');
  await expect.poll(() => listReceived(worktree, 'api', 'prompt')).toEqual(['hello']);
  await sandbox.thrum('tmux kill api');
  await expect.poll(() => watcher.readyState).toBe(WebSocket.CLOSED);
});

test('without node-pty, the page shows a read-only screen and the reason', async () => {
  const sandbox = await createSandbox();
  const packageCopy = join(sandbox.directory, 'thrum');
  for (const directory of ['dist', 'templates', 'commands'])
    cpSync(join(PROJECT_DIRECTORY, directory), join(packageCopy, directory), { recursive: true });
  mkdirSync(join(packageCopy, 'node_modules'));
  for (const name of readdirSync(join(PROJECT_DIRECTORY, 'node_modules')).filter((entry) => entry !== 'node-pty'))
    symlinkSync(join(PROJECT_DIRECTORY, 'node_modules', name), join(packageCopy, 'node_modules', name));
  await sandbox.exec(process.execPath, [join(packageCopy, 'dist/thrum.cjs'), 'daemon', 'start']);
  await sandbox.start('api');
  const page = await openDashboard(sandbox, '#/agent/api');
  await page.expectText('Read-only. Typing needs node-pty');
  await sandbox.type('api', '!echo seen-$((6*7))');
  await page.expectText('seen-42', '.screen');
  expect(await page.getByRole('button', { name: 'Take the keyboard' }).count()).toBe(0);
  expect(await readClientSizes(sandbox)).toBe('');
});
