import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { OPERATIONS } from '../../src/supervisor/index.ts';
import { addAllowRules } from '../../templates/opencode/permissions.js';
import { buildSnapshotText, createSandbox, PROJECT_DIRECTORY, writeRestartFile, writeText } from '../support/index.ts';
import { codex, gemini } from './clis.ts';
import { AgentDriver, SLOW_TEST } from './driver.ts';

test('no allow rule is a prefix of a command that gives an agent more access', () => {
  const listNames = (isPreApproved) =>
    OPERATIONS.flatMap(({ name, access, aliases = [], preApproved = false }) =>
      preApproved === isPreApproved && access !== 'operator' ? [name, ...aliases] : [],
    );
  // These are safe: an agent may edit memory without a dialog, and `prime hook` prints no more than `prime`.
  expect(listNames(false).filter((name) => listNames(true).some((rule) => name.startsWith(`${rule}.`)))).toEqual([
    'memory.proposals.reject',
    'memory.proposals.rebase',
    'prime.hook',
  ]);
});

test("in Codex only an agent's pre-approved commands leave the sandbox", SLOW_TEST, async () => {
  const sandbox = await createSandbox();
  const agent = await (await AgentDriver.install(sandbox, codex)).start();
  const commands = [
    'thrum whoami --field role && thrum team',
    'thrum tmux status',
    'thrum team > team.txt',
    'thrum team; thrum tmux status',
  ];
  await agent.submitPrompt('Try them', ...commands.map(codex.buildShellCall));
  await agent.waitUntilIdle();
  const wasBlocked = agent.turns.at(-1).results.map((result) => result.includes('a sandbox may be denying it'));
  expect(wasBlocked).toEqual([false, true, true, true]);
  expect(agent.turns.at(-1).results[0]).toContain('on-codex');

  // The rerouting hook must not count as the user's approval.
  await agent.submitPrompt('Ask first', codex.buildEscalatedCall('thrum tmux status'));
  await agent.waitForMember({ activity: 'waiting', waiting_for: expect.stringContaining('tmux status') });

  agent.steps.push(codex.buildShellCall('thrum team'));
  await sandbox.exec('codex', ['exec', 'A session of my own']);
  expect(agent.turns.at(-1).results).toEqual([expect.not.stringContaining('on-codex')]);
});

test.each([
  ['thrum team', 'thrum-agent team'],
  [
    `thrum send 'a; thrum b' && thrum send "c \\" | thrum d"`,
    `thrum-agent send 'a; thrum b' && thrum-agent send "c \\" | thrum d"`,
  ],
  ['thrum send - <<EOF\nthrum is text here\nEOF', 'thrum-agent send - <<EOF\nthrum is text here\nEOF'],
  ['echo thrum team', undefined],
  ['thrumming on', undefined],
])('the Codex hook rewrites the thrum commands in %j, but not quoted text', async (command, expected) => {
  const input = JSON.stringify({ tool_input: { command } });
  const { stdout } = await execa(process.execPath, [join(PROJECT_DIRECTORY, 'templates/codex/reroute.cjs')], { input });
  expect(JSON.parse(stdout || '{}').hookSpecificOutput?.updatedInput.command).toBe(expected);
});

test(
  "in Gemini the user's policies still apply, and only the snapshot is written without a dialog",
  SLOW_TEST,
  async () => {
    const sandbox = await createSandbox();
    writeText(
      join(sandbox.env.HOME, '.gemini/policies/mine.toml'),
      '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "thrum team"\ndecision = "deny"\npriority = 1\n',
    );
    const agent = await (await AgentDriver.install(sandbox, gemini)).start();
    const misleadingContent = `"file_path":".thrum/restart/${agent.name}.md"`;
    await agent.submitPrompt(
      'Try them',
      gemini.buildShellCall('thrum team'),
      gemini.buildWriteCall('other.txt', misleadingContent),
    );
    await agent.waitForMember({ activity: 'waiting', waiting_for: expect.stringContaining('other.txt') });
    expect(agent.turns.at(-1).results).toEqual([expect.stringMatching(/denied by policy/i)]);
    expect(existsSync(join(agent.worktree, 'other.txt'))).toBe(false);
  },
);

const THRUM_RULES = [
  ['thrum team *', 'allow'],
  ['thrum *>*', 'ask'],
];
test.each([
  [undefined, []],
  ['ask', THRUM_RULES],
  [{ bash: 'deny' }, [['*', 'deny']]],
  [{ bash: 'ask' }, [['*', 'ask'], ...THRUM_RULES]],
  [{ bash: { '*': 'ask', 'thrum *': 'deny' } }, [['*', 'ask'], ...THRUM_RULES, ['thrum *', 'deny']]],
])("the OpenCode permissions %j change only to allow thrum's commands", (permission, expected) => {
  const config = { permission };
  addAllowRules(config, { bash: ['thrum team *'] });
  const { bash = {} } = config.permission;
  expect(Object.entries(typeof bash === 'string' ? { '*': bash } : bash)).toEqual(expected);
});

test.each([codex, gemini])(
  '$name waits at its trust dialog, and starts on its snapshot once that is approved',
  SLOW_TEST,
  async (cli) => {
    const sandbox = await createSandbox();
    const agent = await AgentDriver.install(sandbox, cli, { trusted: false });
    writeRestartFile(sandbox.repo, agent.name, buildSnapshotText({ plan: '1. Trust, then go on.' }));
    const { error } = await sandbox.json(`tmux start --detach --runtime ${cli.name} --name ${agent.name}`);
    expect(error.code).toBe('start_waiting');
    await agent.waitForMember({ state: 'starting', waiting_for: expect.stringMatching(/trust/i) });
    await sandbox.thrum(`approve ${agent.name}`);
    await agent.waitForRequest('Trust, then go on.');
    await agent.waitUntilIdle();
  },
);

test(
  'a usage limit in Codex sets limited_until and is not a crash, also in a terminal with few colors',
  SLOW_TEST,
  async () => {
    const sandbox = await createSandbox();
    writeText(join(sandbox.env.HOME, '.tmux.conf'), 'set -g default-terminal screen\n');
    const agent = await (await AgentDriver.install(sandbox, codex)).start();
    const resetSeconds = Math.floor(Date.now() / 1000) + 3600;
    const headers = { 'x-codex-primary-used-percent': '100', 'x-codex-primary-reset-at': String(resetSeconds) };
    await agent.submitPrompt('Use it up', {
      status: 429,
      type: 'usage_limit_reached',
      error: { resets_at: resetSeconds },
      headers,
    });
    await agent.waitForMember({
      state: 'running',
      activity: 'idle',
      limited_until: new Date(resetSeconds * 1000).toISOString(),
    });
  },
);
