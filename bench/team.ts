import { once } from 'node:events';
import { WebSocket } from 'ws';
import type { Sandbox } from '../test/support/sandbox.ts';

/** Starts `count` scripted agents named agent0, agent1…, and returns their worktrees. */
export async function startAgents(sandbox: Sandbox, count: number): Promise<string[]> {
  const worktrees: string[] = [];
  for (let index = 0; index < count; index++) worktrees.push(await sandbox.start(`agent${index}`));
  return worktrees;
}

export function buildSourceFiles(count: number): Record<string, string> {
  const buildText = (index: number): string => `export const value${index} = ${index};\n`.repeat(40);
  return Object.fromEntries(
    Array.from({ length: count }, (_, index) => [`src/${Math.floor(index / 50)}/${index % 50}.ts`, buildText(index)]),
  );
}

/** Returns the `performance.now()` time at which the next frame that satisfies `predicate` arrives on `feed`. */
export function waitForFrame(
  feed: WebSocket,
  predicate: (frame: { type: string; data: Record<string, unknown> }) => boolean,
): Promise<number> {
  return new Promise((resolve) => {
    const handleMessage = (data: unknown): void => {
      if (!predicate(JSON.parse(String(data)))) return;
      feed.off('message', handleMessage);
      resolve(performance.now());
    };
    feed.on('message', handleMessage);
  });
}

/** Starts agent0, and returns a feed connection that is authenticated with agent0's token. */
export async function connectAsAgent(sandbox: Sandbox): Promise<WebSocket> {
  await sandbox.start('agent0');
  const socket = new WebSocket((await sandbox.runAsAgent('agent0', 'thrum feed --url')).stdout);
  await once(socket, 'open');
  return socket;
}
