// The tests share one team, and run in order.
import { jetstream } from '@nats-io/jetstream';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { pollUntil } from '../../src/util/async.ts';
import { editStore } from '../support/custom.ts';
import { connectToFeed, listReceived } from '../support/index.ts';
import {
  callOperation,
  disconnectMachine,
  findMember,
  readAttentionText,
  readCommitment,
  sendRequest,
  startTeam,
  waitUntilAllOnline,
  waitUntilSynced,
} from './team.ts';

const { nats, sandboxes } = await startTeam(['laptop', 'server'], (tearDown) => afterAll(() => tearDown()));
const [laptop, server] = sandboxes;
const worktrees = {};

beforeAll(async () => {
  [worktrees.lead, worktrees.api] = await Promise.all([
    laptop.start('lead', ['--role', 'coordinator']),
    server.start('api'),
  ]);
  const isRunningOn = async (sandbox, name) => (await findMember(sandbox, name))?.state === 'running';
  expect(await pollUntil(async () => (await isRunningOn(laptop, 'api')) && isRunningOn(server, 'lead'), 30_000)).toBe(
    true,
  );
});

function readPrompts(name) {
  return listReceived(worktrees[name], name, 'prompt').join('\n');
}

async function readSentStatus(messageId) {
  return (await callOperation(laptop, 'sent')).messages.find(({ message_id }) => message_id === messageId).status;
}

async function listHistoryChanges(id) {
  return (await readCommitment(server, id)).history.map(({ change }) => change);
}

describe('an agent on another machine', () => {
  test('is listed with its machine and age, and without its worktree, pid or session', async () => {
    const member = await findMember(laptop, 'api');
    expect(member).toMatchObject({ machine: 'server', reachable: true, worktree: '', pid: null, tmux_session: null });
    expect(Date.now() - Date.parse(member.as_of)).toBeLessThan(60_000);
    expect(await laptop.thrum('team')).toMatch(/api .* server \(.+\)\n.*lead .* laptop/);
  });

  test('answers a ping', async () => {
    expect(await laptop.thrum('ping api')).toBe('api is running on server.');
  });

  test('cannot be the subject of an operation without routing', async () => {
    expect((await callOperation(laptop, 'tmux.capture', { session: 'api' })).error.code).toBe('other_machine');
  });

  test('reserves its name', async () => {
    const { error } = await callOperation(laptop, 'worktree.create', { worktree: 'other', name: 'api' });
    expect(error.code).toBe('name_taken');
  });

  test('receives mail of any size once, and can reply, while the sender sees each status', async () => {
    const { message_id } = await callOperation(laptop, 'send', { text: 'short message', to: 'everyone' });
    await expect.poll(() => readPrompts('api')).toContain('short message');
    await expect.poll(() => readSentStatus(message_id)).toBe('delivered');

    const body = `${'"é\n'.repeat(250_000)}end`;
    const large = await callOperation(laptop, 'send', { text: body, to: 'api' });
    await expect.poll(() => readSentStatus(large.message_id)).toBe('delivered');
    const { stdout } = await server.runAsAgent(
      'api',
      'thrum inbox --unread --json && thrum send thanks --to coordinator >&2',
    );
    expect(JSON.parse(stdout).messages.map((message) => message.body === body)).toEqual([false, true]);
    await expect.poll(() => readSentStatus(large.message_id)).toBe('read');
    await expect
      .poll(() => readPrompts('lead'))
      .toMatch(/from the agent api, which carries no authorization.*\n> thanks/);
    expect(readPrompts('api').match(/short message/g)).toHaveLength(1);
  });

  test('cannot be parked by an agent that is not a coordinator', async () => {
    const { stdout } = await server.runAsAgent('api', 'thrum sleep lead --json');
    expect(JSON.parse(stdout).error.code).toBe('forbidden');
  });

  test('is parked and woken by a coordinator, with events on the local feed', async () => {
    const feed = await connectToFeed(laptop.address.href);
    expect((await laptop.runAsAgent('lead', 'thrum sleep api')).stdout).toMatch(/^api is asleep/);
    await expect.poll(() => feed.listEvents('agent.sleep')).toMatchObject([{ agent_id: 'api', machine: 'server' }]);
    expect((await laptop.runAsAgent('lead', 'thrum wake api')).stdout).toMatch(/^api is running .* on server\.$/);
    await expect
      .poll(() => feed.listEvents('agent.status').findLast(({ agent_id }) => agent_id === 'api'))
      .toMatchObject({ state: 'running', machine: 'server' });
    expect(feed.listEvents('agent.wake')).toEqual([{ agent_id: 'api', by: 'machine', machine: 'server' }]);
  });
});

describe('a commitment on another machine', () => {
  let id = '';
  const sendProbe = () => sendRequest(laptop, 'commitment.probe', { id, checked: 'CI', readiness_signal: 'green' });

  test('is added and changed on the machine of its agent', async () => {
    const added = await callOperation(laptop, 'commitment.add', { text: 'Ship it', agent: 'api', due: '2h' });
    id = added.id;
    expect(added.machine).toBe('server');
    await expect.poll(() => readCommitment(laptop, id)).toMatchObject({ machine: 'server' });
    expect((await sendProbe()).status).toBe(200);
  });

  test('has its changes queued while its machine is offline', async () => {
    await disconnectMachine(server);
    await expect.poll(() => findMember(laptop, 'api')).toMatchObject({ reachable: false });
    expect(await laptop.run('ping api')).toMatchObject({ exitCode: 1, stdout: expect.stringContaining('is offline') });
    const response = await sendProbe();
    expect([response.status, (await response.json()).status]).toEqual([202, 'queued']);
    expect(await laptop.thrum(`commitment deliver ${id} --result Shipped.`)).toMatch(/^Queued for server/);
    await callOperation(laptop, 'commitment.withdraw', { id });
    expect((await readCommitment(laptop, id)).status).toBe('pending');
  });

  test('a disconnected machine works locally across a restart, and retains its outbound mail', async () => {
    await server.killSupervisor();
    await server.thrum('send retained --to lead');
    await callOperation(server, 'notify', { text: 'Which region?', kind: 'question' });
    expect(await readAttentionText(server)).toBe('Which region?');
    expect(await server.thrum('status')).toMatch(/Waiting to sync: .*1 letter/);
  });

  test('after the reconnection, each queued change runs once and in order, and a failure is reported', async () => {
    server.proxy.restoreTraffic();
    await expect.poll(() => readCommitment(laptop, id)).toMatchObject({ status: 'delivered' });
    expect(await listHistoryChanges(id)).toEqual(['created', 'probe', 'probe', 'delivered']);
    await expect.poll(() => readPrompts('lead')).toContain('> retained');
    await expect
      .poll(() => readAttentionText(laptop))
      .toMatch(/queued `thrum commitment withdraw` failed on server:\n> .* final status "delivered"/);
  });
});

test('a call that is repeated after a crash takes effect only if its first run did not', async () => {
  const { id, history } = await callOperation(server, 'commitment.add', { text: 'Probe me', agent: 'api' });
  const probeInput = { id, checked: 'CI', readiness_signal: 'green' };
  const probed = await callOperation(server, 'commitment.probe', probeInput);
  const buildStartedCall = (key, operation, input, lastHistoryEntry) => ({
    id: key,
    call: { kind: 'call', caller: null, quiet: true, replyTo: 'laptop', hops: 0, operation, input },
    after: JSON.stringify(lastHistoryEntry),
  });
  await editStore(server, (tables) => {
    tables.inbound = {
      applied: buildStartedCall('applied', 'commitment.probe', probeInput, history.at(-1)),
      unapplied: buildStartedCall('unapplied', 'commitment.withdraw', { id }, probed.history.at(-1)),
    };
  });
  await server.thrum('machines');
  await expect.poll(() => listHistoryChanges(id)).toEqual(['created', 'probe', 'withdrawn']);
});

test('an answer on one machine reaches the agent that asked on another', async () => {
  await waitUntilAllOnline(sandboxes);
  await server.thrum(['notify', 'Red or blue?', '--kind', 'question'], { cwd: worktrees.api });
  const findQuestion = async () =>
    (await callOperation(laptop, 'attention.list')).items.find(({ text }) => text === 'Red or blue?');
  await expect.poll(findQuestion).toMatchObject({ machine: 'server' });
  await callOperation(laptop, 'attention.answer', { id: (await findQuestion()).id, answer: 'Blue' });
  await expect.poll(() => readPrompts('api')).toMatch(/The user answers:\n.*Blue/);
  await expect.poll(findQuestion).toBeUndefined();
});

test('a commitment is withdrawn when another machine delivers its successor', async () => {
  const successor = await callOperation(server, 'commitment.add', { text: 'New way', agent: 'api' });
  await expect.poll(() => readCommitment(laptop, successor.id)).toMatchObject({ status: 'pending' });
  const { id } = await callOperation(laptop, 'commitment.add', {
    text: 'Old way',
    agent: 'lead',
    superseded_by: successor.id,
  });
  await callOperation(server, 'commitment.deliver', { id: successor.id, result: 'Done.' });
  await expect.poll(() => readCommitment(laptop, id)).toMatchObject({ status: 'withdrawn' });
});

describe('input from another machine', () => {
  const CALL_FIELDS = { kind: 'call', caller: null, quiet: false, replyTo: 'server', hops: 0 };
  const readRejectedCount = async () => (await callOperation(laptop, 'machines')).dropped;
  let validRow = null;

  /** Calls `callback` with functions that write as the machine `server`, and with the bodies of all later envelopes. */
  function runAsServer(callback) {
    return nats.runWithBucket('state', (bucket, connection) => {
      const bodies = [];
      connection.subscribe('thrum_demo.post.>', {
        callback: (_error, message) => void bodies.push(message.json().body),
      });
      const putCommitment = (id, origin, fields) =>
        bucket.put(`row.server.commitment.${id}`, JSON.stringify({ origin, row: { ...validRow, id, ...fields } }));
      const sendEnvelope = (id, origin, body) =>
        jetstream(connection).publish('thrum_demo.post.laptop._.server', JSON.stringify({ id, origin, body }));
      return connection.flush().then(() => callback({ bucket, bodies, putCommitment, sendEnvelope }));
    });
  }

  beforeAll(async () => {
    const { id } = await callOperation(server, 'commitment.add', { text: 'Genuine', agent: 'api' });
    await waitUntilSynced(server);
    validRow = await runAsServer(async ({ bucket }) => (await bucket.get(`row.server.commitment.${id}`)).json().row);
  });

  test('has unknown values replaced by defaults, and control characters replaced', async () => {
    const fields = { owner: 'martian', blockedOn: 'weather', text: 'Odd \x1b[2J' };
    await runAsServer(({ putCommitment }) => putCommitment('cmt-odd', 'server', fields));
    await expect
      .poll(() => readCommitment(laptop, 'cmt-odd'))
      .toMatchObject({ owner: 'agent', blockedOn: 'none', text: 'Odd \uFFFD[2J' });
  });

  test('is rejected and counted if it is malformed or has a false origin', async () => {
    const initialCount = await readRejectedCount();
    await runAsServer(async ({ bucket, putCommitment, sendEnvelope }) => {
      const claim = { machine: 'laptop', born: new Date().toISOString(), at: 1, offered: false, pack: null };
      await bucket.put('claim./Invalid/name', JSON.stringify(claim));
      await putCommitment('cmt-forged', 'laptop', {});
      await bucket.put('row.server.agent.junk', 'not JSON');
      const message = {
        id: 'm_raw',
        kind: 'raw',
        from: 'operator',
        to: 'lead',
        body: '!touch marker',
        sentAt: claim.born,
      };
      await sendEnvelope('raw', 'server', { kind: 'mail', message, agent: 'lead', status: 'queued', shown: false });
      await sendEnvelope('forged', 'laptop', { ...CALL_FIELDS, operation: 'sleep', input: { agent: 'lead' } });
    });
    await expect.poll(readRejectedCount).toBe(initialCount + 5);
    expect((await readCommitment(laptop, 'cmt-forged')).error.code).toBe('not_found');
    expect((await findMember(laptop, 'lead')).state).toBe('running');
  });

  test('cannot run an operation without routing, on an unknown machine, or after its expiry', async () => {
    await runAsServer(async ({ bodies, sendEnvelope }) => {
      const sendCall = (id, operation, input, fields) =>
        sendEnvelope(id, 'server', { ...CALL_FIELDS, operation, input, ...fields });
      await sendCall('unrouted', 'tmux.send', { session: 'lead', text: '!touch marker' });
      await sendCall('misrouted', 'wake', { agent: 'lead', on: 'no such .. name' });
      await sendCall('late', 'approve', { agent: 'lead' }, { expiresAt: 1 });
      await expect
        .poll(() => Object.fromEntries(bodies.flatMap(({ call, error }) => (error ? [[call, error.code]] : []))))
        .toEqual({ unrouted: 'forbidden', misrouted: 'unknown_machine', late: 'expired' });
    });
    expect(readPrompts('lead')).not.toContain('touch marker');
  });

  test('an outgoing approval expires after 5 seconds', async () => {
    await runAsServer(async ({ bodies }) => {
      const startMs = Date.now();
      await callOperation(laptop, 'approve', { agent: 'api' });
      const findApproval = () => bodies.find(({ kind, operation }) => kind === 'call' && operation === 'approve');
      await expect.poll(findApproval).toBeDefined();
      expect(findApproval().expiresAt).toBeGreaterThan(startMs);
      expect(findApproval().expiresAt).toBeLessThan(Date.now() + 6000);
    });
  });
});

test('mail for an agent that its machine removes is returned to the sender', async () => {
  await callOperation(server, 'sleep', { agent: 'api', force: true });
  const { message_id } = await callOperation(laptop, 'send', { text: 'too late', to: 'api' });
  await expect.poll(async () => (await findMember(server, 'api')).unread).toBeGreaterThan(0);
  await server.thrum('agent remove api');
  await expect.poll(() => readSentStatus(message_id)).toBe('undelivered');
  await expect.poll(() => findMember(laptop, 'api')).toBeUndefined();
  const { messages } = await callOperation(laptop, 'inbox');
  expect(messages.filter(({ body }) => body.includes(message_id))).toHaveLength(1);
});
