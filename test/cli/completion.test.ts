import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { writeText } from '../support/index.ts';
import { openTerminal, useSharedSandbox } from './fixtures.ts';

const STARTUP_FILES = {
  bash: ['.bashrc', `PS1='ready> '\neval "$(thrum completion bash)"`],
  zsh: ['.zshrc', `PS1='ready> '\nautoload -Uz compinit && compinit -u\neval "$(thrum completion zsh)"`],
  fish: [
    '.config/fish/config.fish',
    "set fish_autosuggestion_enabled 0\nfunction fish_prompt; echo 'ready> '; end\nthrum completion fish | source",
  ],
};

describe('with one agent and a stopped supervisor', () => {
  const fixture = useSharedSandbox(async (sandbox) => {
    await sandbox.thrum('quickstart --name backend --role implementer --module all');
    await sandbox.thrum('daemon stop');
  });

  test.each(['bash', 'zsh', 'fish'])('%s completes commands, flags, files and agent names', async (shell) => {
    const { sandbox } = fixture;
    if (shell !== 'bash') sandbox.link(shell);
    const [startupPath, startupScript] = STARTUP_FILES[shell];
    writeText(join(sandbox.env.HOME, startupPath), `${startupScript}\n`);
    const { readScreen, pressKeys } = await openTerminal(sandbox, shell, shell);
    const readPrompt = async () => (await readScreen()).split('\n').findLast((line) => line.startsWith('ready>'));
    await expect.poll(readPrompt).toBeDefined();
    for (const [input, expectedInput] of [
      ['spa', 'spawn'],
      ['ping ', 'ping backend'],
      ['inbox --agent=', 'inbox --agent=backend'],
      ['ping @', 'ping @backend'],
      ['tmux cap', 'tmux capture'],
      ['wake ba', 'wake backend'],
      ['send "a b" --to @ba', 'send "a b" --to @backend'],
      ['send hi --to=ba', 'send hi --to=backend'],
      ['status --wa', 'status --watch'],
      ['agent set-status bl', 'agent set-status blocked'],
      ['brief READ', 'brief README.md'],
    ]) {
      await pressKeys('C-u', `thrum ${input}`, 'Tab');
      await expect.poll(readPrompt).toBe(`ready> thrum ${expectedInput}`);
    }
    expect(await sandbox.getSupervisorPid()).toBeNull();
  });

  test.each([
    [['wor'], 'worktree'],
    [['wake', ''], ''],
    [['wake', '--help'], '--help\tshow an example'],
  ])('outside a repository, %j completes to %j', async (words, expectedOutput) => {
    const { sandbox } = fixture;
    expect(await sandbox.thrum(['__complete', ...words], { cwd: sandbox.directory })).toBe(expectedOutput);
  });
});
