import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ReplicatorTask } from '../../src/cluster/nats/replicator.ts';
import { openSession, readBlob, removeBlob, writeBlob } from '../../src/cluster/nats/session.ts';
import { writeText } from '../support/sandbox.ts';
import { NatsServer } from './team.ts';

/** Starts a server, and returns a function that opens a session on it. */
async function startServer(serverConfig = '') {
  const nats = new NatsServer();
  onTestFinished(() => nats.destroy());
  await nats.start('-c', writeText(join(nats.directory, 'server.conf'), `server_name: test\n${serverConfig}`));
  return () => openSession({ team: 'demo', lease: 60_000 }, { servers: `127.0.0.1:${nats.port}` });
}

test('readBlob returns undefined for a blob that is removed during the read', async () => {
  const session = await (await startServer())();
  await writeBlob(session, 'package', Buffer.from('content'));
  expect(String(await readBlob(session, 'package'))).toBe('content');
  // After the purge, the reader finds the blob's metadata and none of its chunks.
  await session.manager.streams.purge('OBJ_thrum_demo_blobs', { filter: '$O.thrum_demo_blobs.C.>' });
  const pendingRead = readBlob(session, 'package');
  await removeBlob(session, 'package');
  expect(await pendingRead).toBeUndefined();
});

test('a compare-and-set that conflicts returns false and caches the winning write', async () => {
  const connect = await startServer();
  const [first, second] = [await connect(), await connect()];
  expect(await first.stateBucket.swap('key', 'first', 0)).toBe(true);
  expect(await second.stateBucket.swap('key', 'second', 0)).toBe(false);
  expect(second.stateBucket.getValue('key')).toBe('first');
});

test('a compare-and-set throws when the server has an earlier revision than the cache', async () => {
  const connect = await startServer();
  const session = await connect();
  for (const value of [1, 2, 3]) await session.stateBucket.put('key', value);
  await session.manager.streams.delete('KV_thrum_demo_state');
  await (await connect()).stateBucket.put('key', 4);
  await expect(session.stateBucket.swap('key', 5, 3)).rejects.toThrow('revision 1 of key, expected 3 or later');
});

test('openSession rejects a server whose max_payload is below 1 MB', async () => {
  const connect = await startServer('max_payload: 65536\n');
  await expect(connect()).rejects.toThrowErrorMatchingInlineSnapshot(
    `[ThrumError: The NATS server's max_payload is 65536 bytes; expected at least 1000000.]`,
  );
});

test('a failed pass of a ReplicatorTask closes the session, and no further pass runs on it', async () => {
  const session = await (await startServer())();
  const failure = new Error('the pass failed');
  let passCount = 0;
  const task = new ReplicatorTask({ session }, async () => {
    passCount++;
    throw failure;
  });
  await expect(task.run(session)).rejects.toBe(failure);
  await expect(task.run(session)).rejects.toBe(failure);
  expect([session.signal.reason, passCount]).toEqual([failure, 1]);
});
