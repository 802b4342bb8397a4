import { once } from 'node:events';
import { mkdirSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { getSocketPath } from '../../src/protocol/locations.ts';
import { subscribeToLines } from '../../src/util/lines.ts';
import { createSandbox } from '../support/index.ts';

/** Accepts one connection on the supervisor's socket, sends one of `replies` for each message, and then disconnects. */
async function startFakeSupervisor(sandbox, replies) {
  mkdirSync(sandbox.home, { mode: 0o700 });
  const server = createServer((socket) => {
    server.close();
    subscribeToLines(socket, () => {
      socket.write(`${JSON.stringify(replies.shift())}\n`);
      if (replies.length === 0) socket.end();
    });
  });
  // The path derives from an inode number, so the killed supervisor of an earlier sandbox can have left a socket there.
  rmSync(getSocketPath(sandbox.home), { force: true });
  await once(server.listen(getSocketPath(sandbox.home)), 'listening');
}

test('stdin reaches the next supervisor if the first one exits after requesting it', async () => {
  const sandbox = await createSandbox();
  await startFakeSupervisor(sandbox, [{ read: '-' }, { retry: true }]);
  expect(await sandbox.json('commitment add -', { input: 'Ship it' })).toMatchObject({ text: 'Ship it' });
});

test('--json prints only the error if the supervisor exits between its output and its exit code', async () => {
  const sandbox = await createSandbox();
  await startFakeSupervisor(sandbox, [{ out: '{"members":[]}\n' }]);
  expect(JSON.parse((await sandbox.run('team --json')).stdout).error.code).toBe('supervisor_gone');
});
