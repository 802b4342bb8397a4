import { expect, test } from 'vitest';
import { claude, codex, gemini, opencode } from '../runtimes/clis.ts';
import { BIN_PATH, createSandbox } from '../support/index.ts';

// This test detects a CLI that must be added to `TEXT_ONLY_CLIENTS`, or that has changed its MCP client's name.
test.each([
  ['claude', claude, ['--print']],
  ['codex', codex, ['exec', '--dangerously-bypass-approvals-and-sandbox']],
  ['gemini', gemini, ['--yolo', '--prompt']],
  ['opencode', opencode, ['run']],
])("%s gives its model a tool's text, and not its structured output", async (name, cli, headlessArgs) => {
  const sandbox = await createSandbox();
  await sandbox.thrum('quickstart --name solo --role implementer --module all');
  const model = await cli.install(
    sandbox,
    ({ results }) => (results.length > 0 ? undefined : cli.buildMcpCall('team')),
    {
      mailer: { command: process.execPath, args: [BIN_PATH, 'mcp'] },
    },
  );
  const { all, exitCode } = await sandbox.exec(name, [...headlessArgs, 'List the team.']);
  expect(exitCode, all).toBe(0);
  const [result] = model.turns.at(-1).results;
  expect(result).toMatch(/AGENT +ROLE.*solo +implementer/s);
  expect(result).not.toContain('agent_id');
});
