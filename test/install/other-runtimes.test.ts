import { expect, test } from 'vitest';
import { gemini, opencode } from '../runtimes/clis.ts';
import { createSandbox } from '../support/index.ts';

const PRIME_COMMAND = 'go on from its resume plan';

async function installForCli(cli) {
  const sandbox = await createSandbox();
  const model = await cli.install(sandbox, () => undefined);
  await sandbox.thrum('install --yes');
  return { sandbox, getLastRequest: () => JSON.stringify(model.turns.at(-1)?.body ?? '') };
}

test('a Gemini that the user starts is briefed by the hook, and has the commands', async () => {
  const { sandbox, getLastRequest } = await installForCli(gemini);
  await sandbox.exec('gemini', ['-p', 'Hello.']);
  expect(getLastRequest()).toContain('Top hubs by importers');
  await sandbox.tmux('new-session', '-d', '-s', 'user', '-c', sandbox.repo, 'gemini');
  const readScreen = () => sandbox.tmux('capture-pane', '-p', '-t', '=user:');
  await expect.poll(readScreen, { timeout: 60_000 }).toContain('Type your');
  // Gemini loads custom commands in the background, and sends one that it does not know yet as plain text.
  await sandbox.tmux('send-keys', '-t', '=user:', '-l', '/thrum:prim');
  await expect.poll(readScreen).toContain('thrum:prime');
  await sandbox.tmux('send-keys', '-t', '=user:', 'Tab');
  await expect.poll(readScreen).toContain('/thrum:prime');
  await sandbox.tmux('send-keys', '-t', '=user:', 'Enter');
  await expect.poll(getLastRequest, { timeout: 60_000 }).toContain(PRIME_COMMAND);
});

test('an OpenCode that the user starts reads the block in AGENTS.md, and has the commands', async () => {
  const { sandbox, getLastRequest } = await installForCli(opencode);
  await sandbox.exec('opencode', ['run', '--command', 'thrum:prime']);
  expect(getLastRequest()).toContain('Run `thrum prime` at the start');
  expect(getLastRequest()).toContain(PRIME_COMMAND);
});
