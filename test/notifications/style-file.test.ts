import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createSandbox, getLastBriefing, readText, writeText } from '../support/index.ts';

test('voice.md is restored after git clean, and is quoted in the next briefing', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  const style = '\uFEFFBe brief.\r\n';
  writeText(join(sandbox.repo, '.thrum/voice.md'), style);
  await sandbox.thrum('tmux kill api');
  await expect.poll(() => readText(sandbox.home, 'files/voice.md')).toBe(style);
  await sandbox.sh('git clean -ffdxq');
  await sandbox.thrum('wake api');
  expect(readText(sandbox.repo, '.thrum/voice.md')).toBe(style);
  expect(getLastBriefing(worktree, 'api')).toMatch(/\.thrum\/voice\.md, which you may not edit.*> Be brief\./s);
});
