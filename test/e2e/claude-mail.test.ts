import { globSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { installClaude } from '../support/claude.ts';
import { listSentStatuses } from '../support/custom.ts';
import { createSandbox, readText } from '../support/index.ts';

test('text that Claude Code normalizes when it is pasted counts as delivered', async () => {
  const sandbox = await createSandbox();
  const model = await installClaude(sandbox, () => undefined);
  await sandbox.start('api', ['--runtime', 'claude']);
  await sandbox.thrum('wait --agent api --until idle');
  const text = 'a\tb e\u0301 c\u200bd';
  const expectedText = 'a    b \u00e9 cd';
  expect(await sandbox.json(['tmux', 'send', 'api', text])).toMatchObject({ status: 'delivered' });
  await expect.poll(() => model.turns.at(-1)?.prompt).toContain(expectedText);

  // Without the inbox socket, thrum falls back to pasting mail into the pane.
  const [sessionPath] = globSync(join(sandbox.home, '**/session.json'));
  rmSync(JSON.parse(readText(sessionPath)).socket);
  await sandbox.thrum(['send', text, '--to', 'api']);
  await expect.poll(() => model.turns.at(-1).prompt).toContain(`> ${expectedText}`);
  await expect.poll(() => listSentStatuses(sandbox)).toEqual(['delivered']);
});
