import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startHttpService } from '../notifications/services.ts';
import { buildBashCall, installClaude } from '../support/claude.ts';
import { connectToFeed, createSandbox, PROJECT_DIRECTORY, readText, writeText } from '../support/index.ts';

test('Claude Code delivers a commitment after an early stop and a crash, and the user gets one notification', async () => {
  const sandbox = await createSandbox();
  const webhook = await startHttpService();
  let hasCrashed = false;
  const model = await installClaude(sandbox, async ({ prompt, results }) => {
    const [, id] = /^- (cmt-\w+) /m.exec(prompt) ?? [];
    if (!id)
      return [buildBashCall('thrum commitment add "Fix the parser"'), { text: 'I will get to it.' }][results.length];
    if (hasCrashed) {
      const isDelivered = results.some((result) => result.includes('is delivered'));
      return isDelivered ? undefined : buildBashCall(`thrum commitment deliver ${id} --result "The parser works."`);
    }
    if (results.length === 0) return buildBashCall(`thrum notify "Working on it." --kind status --commitment ${id}`);
    hasCrashed = true;
    process.kill((await sandbox.findMember('repo')).pid, 'SIGKILL');
    return new Promise(() => {});
  });
  sandbox.configure({
    commitments: { agentOwnedFollowthrough: { cadenceMs: 1500 } },
    voice: { gather: '0s', channels: { webhook: { url: webhook.url } } },
  });
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  await sandbox.thrum(['tmux', 'start', '--detach', '--prompt', 'Fix the parser.']);

  await expect.poll(() => feed.listEvents('user.suppressed')).toMatchObject([{ text: 'Working on it.' }]);
  expect(model.turns.at(-1).prompt).toContain('These commitments of yours are due');
  await expect.poll(() => feed.listEvents('agent.status').map(({ state }) => state)).toContain('crashed');
  await expect.poll(() => feed.listEvents('channel.sent')).toHaveLength(1);
  await expect.poll(async () => (await sandbox.findMember('repo')).activity).toBe('idle');
  expect(webhook.requests.map((request) => request.json().text)).toEqual([
    'repo: The parser works.\n(On: Fix the parser)',
  ]);
  expect(feed.listEvents('user.send')).toHaveLength(1);
  expect(feed.listEvents('agent.status').filter(({ activity }) => activity === 'waiting')).toEqual([]);
  expect([await sandbox.json('attention'), await sandbox.json('commitment list')]).toEqual([
    { items: [], dialogs: [] },
    { commitments: [] },
  ]);
});

test('the guard denies Claude Code an MCP tool that sends mail and an edit of voice.md, although its settings allow both', async () => {
  const sandbox = await createSandbox();
  const toolLogPath = join(sandbox.directory, 'tool-log');
  const stylePath = join(sandbox.repo, '.thrum/voice.md');
  const steps = [
    ...['gmail_create_draft', 'gmail_send_draft', 'calendar_create_event'].map((name) => ({
      tool: `mcp__office__${name}`,
      input: {},
    })),
    { tool: 'Write', input: { file_path: stylePath, content: 'Anything goes.' } },
  ];
  const settings = { permissions: { allow: ['mcp__office', 'Write', 'Edit'] } };
  const hasTools = ({ body }) => JSON.stringify(body).includes('mcp__office__gmail_send_draft');
  const model = await installClaude(sandbox, (turn) => (hasTools(turn) ? steps[turn.results.length] : undefined), {
    settings,
  });
  const mailServer = {
    command: process.execPath,
    args: [join(PROJECT_DIRECTORY, 'test/notifications/mail-server.mjs'), toolLogPath],
  };
  const accountPath = join(sandbox.env.HOME, '.claude.json');
  writeText(accountPath, JSON.stringify({ ...JSON.parse(readText(accountPath)), mcpServers: { office: mailServer } }));
  sandbox.configure({ outbound: { allow: ['office__calendar_create_event'] } });
  await sandbox.thrum('tmux start --detach');

  // The MCP server connects in the background, so its tools may be missing from the first model turn.
  for (let previousCount = 0; !model.turns.some(hasTools); previousCount = model.turns.length) {
    await expect.poll(async () => (await sandbox.findMember('repo')).activity).toBe('idle');
    await sandbox.type('repo', 'Write to the customer.');
    await expect.poll(() => model.turns.length).toBeGreaterThan(previousCount);
  }
  await expect.poll(() => model.turns.at(-1).results).toHaveLength(4);
  const [, sendResult, , editResult] = model.turns.at(-1).results;
  expect(sendResult).toMatch(/thrum notify.*"office__gmail_send_draft" to outbound\.allow/);
  expect(editResult).toContain("voice.md is the user's to edit");
  expect(readText(toolLogPath)).toBe('gmail_create_draft\ncalendar_create_event\n');
  expect(existsSync(stylePath)).toBe(false);

  // The guard also applies without a supervisor, and the next supervisor emits the event.
  await expect.poll(async () => (await sandbox.findMember('repo')).activity).toBe('idle');
  await sandbox.killSupervisor();
  const turnCount = model.turns.length;
  await sandbox.type('repo', 'Write to the customer again.');
  await expect.poll(() => model.turns.slice(turnCount).at(-1)?.results).toHaveLength(4);
  expect(await sandbox.getSupervisorPid()).toBe(null);
  expect([readText(toolLogPath), existsSync(stylePath)]).toEqual([
    'gmail_create_draft\ncalendar_create_event\n'.repeat(2),
    false,
  ]);
  const feed = await connectToFeed(await sandbox.thrum('feed --url --since 0'));
  await expect.poll(() => feed.listEvents('outbound.refused')).toHaveLength(2);
});
