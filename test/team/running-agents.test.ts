import { beforeAll, describe, expect, test } from 'vitest';
import { parseStandardHookPayload } from '../../src/runtimes/index.ts';
import {
  buildSnapshotText,
  connectToFeed,
  defineShellRuntime,
  getLastBriefing,
  listReceived,
  type Sandbox,
  writeRestartFile,
} from '../support/index.ts';
import { createSharedSandbox, openTerminal, waitForActivity } from './fixtures.ts';

const CONFIG = { context: { restartAt: 0.5 } };

// The tests share one supervisor, and each starts its own agent.
let sandbox: Sandbox;

beforeAll(async () => {
  sandbox = await createSharedSandbox(CONFIG);
  return () => sandbox.destroy();
});

const sendRuntimeEvent = (cwd, event) => sandbox.thrum('hook native', { cwd, input: JSON.stringify(event) });

test('quitting the runtime parks the agent, and resume does not wake it', async () => {
  await sandbox.start('quitting');
  await sandbox.type('quitting', '/exit');
  await sandbox.thrum('wait --agent quitting --until asleep');
  expect((await sandbox.json('resume')).agents).toEqual([]);
});

test('sleep --until sets the wake time of an agent that is already asleep', async () => {
  await sandbox.start('timed');
  await sandbox.thrum('sleep timed');
  expect((await sandbox.run('sleep timed --until 99999999999d')).exitCode).toBe(2);
  await sandbox.thrum('sleep timed --until 1s');
  await sandbox.thrum('wait --agent timed --until running');
});

describe('usage', () => {
  test('a usage limit is reported, and the agent is prompted to continue when it resets', async () => {
    const worktree = await sandbox.start('limited');
    const feed = await connectToFeed(await sandbox.thrum('feed --url'));
    await sendRuntimeEvent(worktree, { type: 'stop', error: 'rate_limit', limit: { resetsAt: Date.now() + 1500 } });
    await expect.poll(() => listReceived(worktree, 'limited', 'prompt')).toEqual([expect.stringContaining('Go on')]);
    const firstStatus = feed.listEvents('agent.status').find(({ agent_id }) => agent_id === 'limited');
    expect(firstStatus).toMatchObject({ state: 'running', limited_until: expect.any(String) });
  });

  test("the reset time in Claude Code's limit message is the next occurrence of that local time", () => {
    const last_assistant_message = "You've hit your limit · resets 3:30pm";
    const payload = { hook_event_name: 'StopFailure', error: 'rate_limit', last_assistant_message };
    const { limit } = parseStandardHookPayload(payload, { nowMs: new Date(2030, 0, 1, 16).getTime() });
    expect(limit).toEqual({ resetsAt: new Date(2030, 0, 2, 15, 31).getTime() });
  });

  test('an agent is asked to restart when its context usage reaches context.restartAt', async () => {
    const worktree = await sandbox.start('full');
    await sendRuntimeEvent(worktree, { type: 'stop', context: { tokens: 40, window: 100 } });
    expect((await sandbox.findMember('full')).context_percent).toBe(40);
    await sendRuntimeEvent(worktree, { type: 'stop', context: { tokens: 60, window: 100 } });
    await expect.poll(() => getLastBriefing(worktree, 'full')).toContain('# Snapshot of full');
    expect(listReceived(worktree, 'full', 'prompt')).toEqual([expect.stringContaining('60% full')]);
  });
});

describe('restart', () => {
  test('tmux restart starts a new process from a snapshot, and the attached client stays attached', async () => {
    const worktree = await sandbox.start('attached');
    const readClientPid = () => sandbox.tmux('list-clients', '-F', '#{client_pid}');
    await openTerminal(sandbox, ['thrum', 'tmux', 'connect', 'attached']);
    await expect.poll(readClientPid).not.toBe('');
    const clientPid = await readClientPid();
    const { pid: previousPid } = await sandbox.findMember('attached');
    const { pid } = await sandbox.json('tmux restart attached');
    expect(pid).toBeGreaterThan(0);
    expect(pid).not.toBe(previousPid);
    expect(getLastBriefing(worktree, 'attached')).toContain('# Snapshot of attached');
    expect(await readClientPid()).toBe(clientPid);
  });

  test('tmux restart requests a new snapshot if a turn has followed the last one', async () => {
    const worktree = await sandbox.start('outdated');
    writeRestartFile(worktree, 'outdated', buildSnapshotText());
    await sandbox.runAsAgent('outdated', 'echo later');
    await sandbox.thrum('tmux restart outdated');
    expect(getLastBriefing(worktree, 'outdated')).toContain('# Snapshot of outdated');
  });

  test('a restart whose runtime is missing leaves the current process running', async () => {
    sandbox.configure({ ...CONFIG, runtimes: { mine: defineShellRuntime('thrum hook ready; sleep 600') } });
    const cwd = await sandbox.start('custom', ['--runtime', 'mine']);
    const { pid } = await sandbox.findMember('custom');
    sandbox.configure({ ...CONFIG, runtimes: { mine: { command: ['gone'] } } });
    expect((await sandbox.json('restart -', { cwd, input: buildSnapshotText() })).error.code).toBe('runtime_missing');
    expect(await sandbox.findMember('custom')).toMatchObject({ state: 'running', pid });
  });
});

describe('dialogs', () => {
  test('approve and deny answer only the dialog that is open', async () => {
    const worktree = await sandbox.start('asking');
    expect((await sandbox.json('approve asking')).error.code).toBe('no_dialog');
    for (const command of ['approve', 'deny']) {
      await sandbox.type('asking', '/ask Delete it?');
      await expect
        .poll(() => sandbox.findMember('asking'))
        .toMatchObject({ activity: 'waiting', waiting_for: 'Delete it?' });
      expect((await sandbox.json([command, 'asking', '--expect', 'Read it?'])).error.code).toBe('dialog_changed');
      await sandbox.thrum([command, 'asking']);
      await sandbox.thrum('wait --agent asking --until idle');
    }
    expect(listReceived(worktree, 'asking', 'answer')).toEqual(['y', 'n']);
  });

  test('with two concurrent dialogs, approve answers neither, and waiting_for is not truncated', async () => {
    const worktree = await sandbox.start('concurrent');
    await sandbox.type('concurrent', '/ask Delete it?');
    await waitForActivity(sandbox, 'concurrent', 'waiting');
    const question = `Bash: # look\n${' '.repeat(2000)}rm -rf x`;
    await sendRuntimeEvent(worktree, { type: 'waiting', asks: question });
    expect((await sandbox.findMember('concurrent')).waiting_for).toBe(question);
    expect((await sandbox.json('approve concurrent')).error.code).toBe('dialog_changed');
    expect(listReceived(worktree, 'concurrent', 'answer')).toEqual([]);
  });
});
