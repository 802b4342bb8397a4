import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Kvm } from '@nats-io/kv';
import { Objm } from '@nats-io/obj';
import { expect, onTestFinished, test } from 'vitest';
import { openSession } from '../../src/cluster/nats/session.ts';
import { listReceived, writeText } from '../support/index.ts';
import { callOperation, findMember, NatsCluster, startTeam, waitUntilAllOnline } from './team.ts';

const FAILOVER_POLL_OPTIONS = { timeout: 90_000 };

function listStreams(cluster) {
  return cluster.callJetStream((manager) => manager.streams.list().next());
}

/** Returns, for each stream, the number of nodes that hold all of its data. */
async function countCurrentReplicas(cluster) {
  const streams = await listStreams(cluster);
  return streams.map(({ cluster: { replicas = [] } }) => 1 + replicas.filter(({ current }) => current).length);
}

test('streams with one replica are scaled up, so that the team survives the loss of one of three nodes', async () => {
  const cluster = await new NatsCluster().start(3);
  await cluster.callJetStream(async (manager, connection) => {
    for (const name of ['state', 'voice', 'mirror']) await new Kvm(connection).create(`thrum_demo_${name}`);
    await new Objm(connection).create('thrum_demo_blobs');
    await manager.streams.add({ name: 'thrum_demo_post', subjects: ['thrum_demo.post.>'], retention: 'workqueue' });
  });
  const { sandboxes } = await startTeam(['laptop', 'server'], onTestFinished, { cluster });
  const [laptop, server] = sandboxes;
  const worktree = await server.start('api');
  const pollValue = (readValue) => expect.poll(readValue, FAILOVER_POLL_OPTIONS);
  await pollValue(() => countCurrentReplicas(cluster)).toEqual([3, 3, 3, 3, 3]);
  // Scaling a stream can disconnect a machine, and `send` rejects a recipient that it has not seen.
  await pollValue(() => findMember(laptop, 'api')).toBeDefined();

  const stateStream = (await listStreams(cluster)).find(({ config }) => config.name === 'KV_thrum_demo_state');
  await cluster.nodes.find(({ name }) => name === stateStream.cluster.leader).kill();
  const text = 'sent with one node down';
  expect(await callOperation(laptop, 'send', { text, to: 'api' })).toHaveProperty('message_id');
  await callOperation(server, 'commitment.add', { text, agent: 'api' });
  // The file is large enough to be replicated through the object store.
  writeText(join(laptop.repo, '.thrum/files/large.txt'), text.repeat(1000));
  await pollValue(() => listReceived(worktree, 'api', 'prompt').join()).toContain(text);
  await pollValue(async () => (await callOperation(laptop, 'commitment.list')).commitments).toMatchObject([{ text }]);
  await pollValue(() => existsSync(join(server.repo, '.thrum/files/large.txt'))).toBe(true);
  await waitUntilAllOnline(sandboxes);
}, 240_000);

test.each([
  [3, 3],
  [2, 1],
])('on a cluster of %i nodes, the replica count of a new stream is %i', async (nodeCount, replicaCount) => {
  const cluster = await new NatsCluster().start(nodeCount);
  onTestFinished(() => cluster.destroy());
  await openSession({ team: 'demo', lease: 60_000 }, { servers: `127.0.0.1:${cluster.nodes[0].port}` });
  expect((await listStreams(cluster)).map(({ config }) => config.num_replicas)).toEqual(Array(3).fill(replicaCount));
});
