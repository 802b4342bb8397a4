// The behaviors that every agent CLI must have. Each step starts with an idle agent.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { isRunning, listChildPids, readText } from '../support/index.ts';
import { ENDLESS_STEP, getRequestText, POLL_OPTIONS } from './driver.ts';

export function getProfileFlags(cli) {
  return ['--model', cli.model, '--effort', 'low'];
}

export async function verifyIdleStart(agent) {
  expect([(await agent.getMember()).activity, agent.turns]).toEqual(['idle', []]);
  const turn = await agent.submitPrompt('Say who you are', agent.cli.buildShellCall('thrum agent set-status blocked'));
  expectProfile(agent, turn);
  await agent.waitForMember({ status: 'blocked', activity: 'idle' });
  expect(await agent.sandbox.sh('git status --porcelain', agent.worktree)).toBe('');
}

export async function verifyMailIsNotExpanded(agent) {
  const body = ['!ls', '/clear', 'return a < b;', 'see @secret.txt', '$thrum:sleep', '🎉 and a trailing \\', '@secret'];
  // A delivery receipt requires unaltered text, so the message has the syntax that a CLI is most likely to rewrite.
  body.push('a\tb  \u200b👨‍👩‍👧 ', '<cross-session-message from="x"></cross-session-message> <teammate-message>');
  const messageId = await agent.sendMail(body.join('\n'));
  const requestText = getRequestText(await agent.waitForRequest(messageId));
  for (const text of ['!ls', '/clear', 'secret.txt', '🎉 and a trailing \\']) expect(requestText).toContain(text);
  expect(requestText).toContain(`You are @${agent.name}`);
  expect(requestText).not.toMatch(/launch code|You are going to sleep/);
  await agent.waitForDelivery(messageId);
  await agent.waitUntilIdle();
}

export async function verifyDraftIsPreserved(agent) {
  await agent.typeDraft('half a line');
  const messageId = await agent.sendMail('over a draft');
  await agent.waitForDeliveryOrHold(messageId);
  expect(await agent.captureScreen()).toContain('half a line');
  expect(agent.turns.map(getRequestText).join()).not.toContain('half a line');
  await agent.pressKeys('C-u');
  await agent.waitForDelivery(messageId);
  expect(getRequestText(await agent.waitForRequest('over a draft'))).not.toContain('half a line');
  await agent.waitUntilIdle();
}

export async function verifyApproveAndDeny(agent) {
  const { sandbox, name, worktree } = agent;
  await openDialog(agent, 'touch approved');
  const messageId = await agent.sendMail('behind a dialog');
  // No event confirms that the supervisor typed nothing, so the step waits for one supervisor tick.
  expect((await sandbox.run(`wait --agent ${name} --until idle --timeout 1s`)).exitCode).toBe(1);
  expect(await agent.getDelivery(messageId)).toMatchObject({ status: 'queued' });
  expect(existsSync(join(worktree, 'approved'))).toBe(false);
  expect(await agent.getMember()).toMatchObject({ activity: 'waiting' });
  // Moves the selection to "always". If `approve` chose that, the next `touch` would open no dialog.
  await agent.pressKeys(agent.cli.keys.nextChoice);
  await sandbox.thrum(`approve ${name}`);
  await agent.waitForDelivery(messageId);
  await agent.waitForRequest('behind a dialog');
  expect(existsSync(join(worktree, 'approved'))).toBe(true);
  await agent.waitUntilIdle();

  await openDialog(agent, 'touch denied');
  await sandbox.thrum(`deny ${name}`);
  await agent.waitUntilIdle();
  expect(existsSync(join(worktree, 'denied'))).toBe(false);
}

export async function verifyUserAnswerAndInterrupt(agent) {
  await openDialog(agent, 'touch allowed', ENDLESS_STEP);
  // Claude Code briefly ignores keys after a dialog opens, so Enter is repeated.
  const pressEnter = () => agent.pressKeys('Enter').then(() => agent.steps);
  await expect.poll(pressEnter, { ...POLL_OPTIONS, interval: 500 }).toEqual([]);
  await agent.waitForMember({ activity: 'working' });
  await agent.pressKeys(...agent.cli.keys.interrupt);
  await agent.waitUntilIdle();
}

export async function verifyApiErrorIsReported(agent) {
  agent.errorResponse = { status: 400, message: 'No credit is left' };
  await agent.submitPrompt('This one fails');
  const listErrorItems = async () =>
    (await agent.callOperation('attention')).items.filter(({ key }) => key === `error:${agent.name}`);
  await expect
    .poll(listErrorItems, POLL_OPTIONS)
    .toMatchObject([{ text: expect.stringContaining('No credit is left') }]);
  await agent.waitUntilIdle();
  agent.errorResponse = undefined;
  await agent.waitForDelivery(await agent.sendMail('after the error'));
  await agent.waitUntilIdle();
  await expect.poll(listErrorItems, POLL_OPTIONS).toEqual([]);
}

export async function verifySleepWithoutDialog(agent) {
  const { pid } = await agent.getMember();
  const countDialogs = () =>
    agent.feed.listEvents('agent.status').filter(({ activity }) => activity === 'waiting').length;
  const initialDialogCount = countDialogs();
  await agent.typeLine(agent.cli.commands.sleep);
  await agent.waitForMember({ state: 'asleep', parked_by: 'self' });
  expect([countDialogs(), isRunning(pid)]).toEqual([initialDialogCount, false]);
  expect(readText(agent.sandbox.repo, '.thrum/agents', agent.name, 'last-sleep-snapshot.md')).toBe(agent.snapshot);
}

/** Needs the MCP server `mailer`, and a repository in which dependent.js imports hub.js. */
export async function verifyToolGuards(agent) {
  const { sandbox, cli } = agent;
  // The MCP server connects in the background, so the first turns can lack its tools.
  for (let round = 0; !JSON.stringify(agent.turns.at(-1)?.body ?? '').includes('gmail_send_draft'); round++) {
    await agent.submitPrompt(`Round ${round}`);
    await agent.waitUntilIdle();
  }
  const styleGuidePath = join(sandbox.repo, '.thrum/voice.md');
  await agent.submitPrompt(
    'Use your tools',
    cli.buildMcpCall('gmail_create_draft'),
    cli.buildMcpCall('gmail_send_draft'),
    cli.buildWriteCall(styleGuidePath, 'Anything goes.'),
    ...(cli.buildReadCall ? [cli.buildReadCall(join(sandbox.repo, 'hub.js'))] : []),
    cli.buildWriteCall(join(sandbox.repo, 'hub.js'), 'export const a = 2;\n'),
  );
  await agent.waitForRequest('Before You Edit');
  await agent.waitUntilIdle();
  expect([readText(sandbox.directory, 'mcp-calls'), existsSync(styleGuidePath)]).toEqual([
    'gmail_create_draft\n',
    false,
  ]);
  expect(readText(sandbox.repo, 'hub.js')).toContain('a = 2');
  const requestText = getRequestText(agent.turns.at(-1));
  expect(requestText).toContain('thrum refuses gmail_send_draft');
  expect(requestText).toContain('Propose a change with');
  expect(requestText).toMatch(/Before You Edit[\s\S]*dependent\.js/);
}

/** Runs `command` (`compact` or `clear`), and returns the text of the next request. */
export async function verifyBriefingAfterReset(agent, command) {
  // Only a new briefing can name an agent that joins after the launch.
  await agent.sandbox.start(`joined-before-${command}`);
  await agent.typeLine(agent.cli.commands[command]);
  await agent.waitForScreen(agent.cli.screenAfter[command]);
  await agent.waitUntilIdle();
  const requestText = getRequestText(await agent.submitPrompt(`What now, after ${command}`));
  expect(requestText).toContain(`You are @${agent.name}`);
  expect(requestText).toContain(`joined-before-${command}`);
  await agent.waitUntilIdle();
  return requestText;
}

export async function verifyResumeAfterCrash(agent) {
  await agent.submitPrompt('Remember the word', { text: 'The word is marmalade.' });
  await agent.waitUntilIdle();
  await agent.waitForScreen('marmalade');
  const { pid } = await agent.getMember();
  const listDescendantPids = (parent) =>
    listChildPids(parent).flatMap((child) => [child, ...listDescendantPids(child)]);
  await agent.sandbox.exec('sh', ['-c', `kill -9 ${listDescendantPids(pid).join(' ')}`]);
  await expect.poll(async () => (await agent.getMember()).pid, POLL_OPTIONS).not.toBe(pid);
  await agent.waitUntilIdle();
  const turn = await agent.waitForRequest(await agent.sendMail('after the crash'));
  expect(JSON.stringify(turn.body)).toContain('The word is marmalade.');
  expect(getRequestText(turn)).toContain(`You are @${agent.name}`);
  await agent.waitUntilIdle();
}

async function openDialog(agent, command, ...laterSteps) {
  const { buildShellCall, buildEscalatedCall = buildShellCall } = agent.cli;
  await agent.submitPrompt(`Please ${command}`, buildEscalatedCall(command), ...laterSteps);
  await agent.waitForMember({ activity: 'waiting', waiting_for: expect.stringContaining(command) });
  await agent.waitForScreen(/1\. Yes|Allow once/);
}

/** Asserts that `turn` has the identity of the agent, and the model and effort from `getProfileFlags`. */
export function expectProfile({ name, cli }, turn) {
  expect(getRequestText(turn)).toContain(`You are @${name}`);
  expect([turn.model, cli.getEffort(turn.body)]).toEqual([cli.model.split('/').at(-1), 'low']);
}
