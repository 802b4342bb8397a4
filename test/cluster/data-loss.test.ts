// The tests share one team, and run in order.
import { jetstreamManager } from '@nats-io/jetstream';
import { afterAll, expect, test } from 'vitest';
import {
  callOperation,
  disconnectMachine,
  readAttentionText,
  readCommitment,
  startTeam,
  waitUntilAllOnline,
  waitUntilSynced,
} from './team.ts';

const { nats, sandboxes } = await startTeam(['laptop', 'server'], (tearDown) => afterAll(() => tearDown()));
const [laptop, server] = sandboxes;

async function restartNatsWithoutData() {
  await nats.eraseData();
  await nats.start();
}

async function reconnectMachine(sandbox) {
  sandbox.proxy.restoreTraffic();
  await waitUntilSynced(sandbox);
}

async function restartSupervisor(sandbox) {
  await sandbox.killSupervisor();
  sandbox.address = new URL(await sandbox.thrum('feed --url'));
}

function addCommitment(sandbox, text) {
  return callOperation(sandbox, 'commitment.add', { text, agent: 'api' });
}

test('the commitment handovers of a migrated agent arrive although NATS loses them', async () => {
  await laptop.start('api');
  const closed = await addCommitment(laptop, 'Closed after the sleep');
  await callOperation(laptop, 'sleep', { agent: 'api', force: true });
  await waitUntilSynced(laptop);
  await disconnectMachine(laptop);
  await callOperation(laptop, 'commitment.withdraw', { id: closed.id });
  const added = await addCommitment(laptop, 'Added after the sleep');
  await expect.poll(async () => (await callOperation(server, 'machines')).machines[0].present).toBe(false);
  expect((await callOperation(server, 'wake', { agent: 'api', on: 'server' })).state).toBe('running');
  await waitUntilSynced(server);
  await disconnectMachine(server);
  await reconnectMachine(laptop);
  expect((await readCommitment(laptop, added.id)).error?.code).toBe('not_found');

  await restartSupervisor(laptop);
  await restartNatsWithoutData();
  await reconnectMachine(server);
  await expect.poll(() => readCommitment(server, closed.id)).toMatchObject({ status: 'withdrawn' });
  await expect.poll(() => readCommitment(laptop, added.id)).toMatchObject({ machine: 'server' });
  expect((await callOperation(server, 'commitment.list')).commitments.map(({ id }) => id)).toEqual([added.id]);
});

test('the failure of a queued call is reported although NATS loses its outcome', async () => {
  const { id } = await addCommitment(server, 'Closed twice');
  await expect.poll(() => readCommitment(laptop, id)).toMatchObject({ machine: 'server' });
  await disconnectMachine(server);
  await callOperation(server, 'commitment.withdraw', { id });
  expect((await callOperation(laptop, 'commitment.fail', { id, reason: 'late' })).status).toBe('queued');
  await waitUntilSynced(laptop);
  await disconnectMachine(laptop);
  await reconnectMachine(server);
  const countOutcomes = () =>
    nats.runWithBucket('state', async (_bucket, connection) => {
      const { streams } = await jetstreamManager(connection);
      const { state } = await streams.info('thrum_demo_post', { subjects_filter: 'thrum_demo.post.laptop.>' });
      return Object.keys(state.subjects ?? {}).length;
    });
  await expect.poll(countOutcomes).toBe(1);
  await restartNatsWithoutData();
  await reconnectMachine(laptop);
  await expect.poll(() => readAttentionText(laptop)).toContain('The queued `thrum commitment fail` failed on server');
});

test('a closed commitment reaches the archive of another machine after a restart and a loss of NATS data', async () => {
  const addClosedCommitment = async (text) => {
    const { id } = await addCommitment(server, text);
    await callOperation(server, 'commitment.withdraw', { id });
    return id;
  };
  await disconnectMachine(laptop);
  const publishedId = await addClosedCommitment('Published, and lost');
  await waitUntilSynced(server);
  await disconnectMachine(server);
  const unpublishedId = await addClosedCommitment('Never published');
  await restartSupervisor(server);
  await restartNatsWithoutData();
  for (const sandbox of sandboxes) sandbox.proxy.restoreTraffic();
  await waitUntilAllOnline(sandboxes);
  for (const id of [publishedId, unpublishedId])
    await expect.poll(() => readCommitment(laptop, id)).toMatchObject({ status: 'withdrawn' });
});

test('a commitment that the previous owner closed during a migration is closed on the new owner', async () => {
  const { id } = await addCommitment(server, 'Open on both');
  await waitUntilSynced(server);
  await nats.runWithBucket('state', async (bucket) => {
    const { row } = (await bucket.get(`row.server.commitment.${id}`)).json();
    const closedRow = { ...row, status: 'withdrawn', closedAt: new Date().toISOString() };
    await bucket.put(`row.laptop.commitment.${id}`, JSON.stringify({ origin: 'laptop', row: closedRow }));
  });
  for (const sandbox of sandboxes)
    await expect.poll(() => readCommitment(sandbox, id)).toMatchObject({ status: 'withdrawn' });
});
