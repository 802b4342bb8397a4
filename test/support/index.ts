import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { assertValidEvent, assertValidOutput } from './contract.ts';
import { readText, Sandbox, writeText } from './sandbox.ts';

export * from './sandbox.ts';
export * from './snapshot.ts';

/**
 * Returns a sandbox with a repository. JSON results are validated against the contract. The sandbox is destroyed after
 * the test.
 */
export async function createSandbox(name?, files?, whenFinished = onTestFinished) {
  const sandbox = new Sandbox();
  sandbox.validateOutput = assertValidOutput;
  whenFinished(async ({ task }) => {
    if (task.result?.state === 'fail') console.error(await describeSandbox(sandbox));
    await sandbox.destroy();
  });
  await sandbox.createRepository(name, files);
  return sandbox;
}

/** Returns the contents of the tmux panes and the tail of the supervisor's log, for the report of a failed test. */
async function describeSandbox(sandbox) {
  const panes = (await sandbox.tmux('list-panes', '-a', '-F', '#{pane_id}')).split('\n').filter(Boolean).slice(0, 4);
  const screens = await Promise.all(panes.map((pane) => sandbox.tmux('capture-pane', '-p', '-t', pane)));
  return [...screens, (await sandbox.run('daemon logs --lines 12')).all].join('\n-----\n').replace(/\n\s*\n/g, '\n');
}

/** Returns the texts of `kind` (`briefing` or `prompt`) that the scripted agent `name` has received. */
export function listReceived(worktree, name, kind) {
  const path = join(worktree, '.thrum/scripted', `${name}.jsonl`);
  const lines = existsSync(path) ? readText(path).split('\n').slice(0, -1) : [];
  return lines.map((line) => JSON.parse(line)).flatMap((entry) => (entry.kind === kind ? [entry.text] : []));
}

export function getLastBriefing(worktree, name) {
  return listReceived(worktree, name, 'briefing').at(-1);
}

export function writeRestartFile(worktree, name, text) {
  return writeText(join(worktree, '.thrum/restart', `${name}.md`), text);
}

/** Connects to the feed, and collects its frames. Results and events are checked against the contract. */
export async function connectToFeed(url, options?) {
  const socket = new WebSocket(url, options);
  const frames = [];
  const replyHandlers = [];
  socket.on('message', (data) => {
    const frame = JSON.parse(String(data));
    frames.push(frame);
    if (frame.type === 'reply') replyHandlers[frame.id]?.(frame);
  });
  onTestFinished(() => {
    socket.terminate();
    for (const frame of frames) if (frame.type !== 'reply' && frame.type !== 'note') assertValidEvent(frame);
  });
  await new Promise((resolve, reject) => socket.once('open', resolve).on('error', reject));
  const call = async (op, input) => {
    const reply = await new Promise((resolve) =>
      socket.send(JSON.stringify({ id: replyHandlers.push(resolve) - 1, op, input })),
    );
    assertValidOutput([op], reply.data);
    return reply;
  };
  return {
    socket,
    frames,
    call,
    listEvents: (type) => frames.filter((frame) => frame.type === type).map(({ data }) => data),
  };
}

/** Returns the config of a custom runtime that runs the shell `script`. */
export function defineShellRuntime(script, options = {}) {
  return { command: ['sh', '-c', script], ...options };
}
