import { expect, test } from 'vitest';
import { installClaude } from '../support/claude.ts';
import { buildSnapshotText, createSandbox, isRunning, readText } from '../support/index.ts';

test("Claude Code, set up as documented, calls thrum's MCP tools with its own identity, including sleep", async () => {
  const sandbox = await createSandbox();
  const steps = [
    { tool: 'mcp__thrum__send', input: { text: 'By MCP', to: ['@operator'] } },
    { tool: 'mcp__thrum__commitments', input: { command: 'add', text: 'Ship it', blocked_on: 'external' } },
    { tool: 'mcp__thrum__wake', input: { all: true } },
    { tool: 'mcp__thrum__sleep', input: { snapshot: buildSnapshotText() } },
  ];
  const model = await installClaude(
    sandbox,
    ({ prompt, results }) => (prompt.includes('Use the tools.') ? steps[results.length] : undefined),
    {
      settings: { permissions: { allow: ['mcp__thrum'] } },
    },
  );
  await sandbox.sh('claude mcp add --scope user thrum -- thrum mcp');
  await sandbox.start('api', ['--runtime', 'claude']);
  const { pid } = await sandbox.findMember('api');
  await sandbox.thrum(['send', 'Use the tools.', '--to', '@api']);

  await expect.poll(async () => (await sandbox.findMember('api')).parked_by, { timeout: 60_000 }).toBe('self');
  expect(model.turns.at(-1).results[2]).toContain('[forbidden]');
  expect((await sandbox.json('inbox')).messages).toMatchObject([{ from: 'api', body: 'By MCP' }]);
  expect((await sandbox.json('commitment list')).commitments).toMatchObject([{ agent: 'api', text: 'Ship it' }]);
  expect(readText(sandbox.repo, '.thrum/agents/api/last-sleep-snapshot.md')).toBe(buildSnapshotText());
  expect(isRunning(pid)).toBe(false);
});
