import { createServer, get } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { connectToFeed, createSandbox } from '../support/index.ts';

test('a client receives the full status, then events, and can wake an agent', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  await sandbox.thrum('tmux kill api');
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  expect(await feed.call('wake', { agent: '@api' })).toMatchObject({ ok: true, data: { state: 'running' } });
  expect(feed.frames[0]).toMatchObject({ type: 'status', data: { members: [{ agent_id: 'api', state: 'asleep' }] } });
  expect(feed.listEvents('agent.wake')).toEqual([{ agent_id: 'api', by: 'operator' }]);
  expect(feed.listEvents('agent.status').at(-1)).toMatchObject({ agent_id: 'api', state: 'running', status: 'idle' });
  expect((await feed.call('wake', { agent: 'apu' })).data.error.message).toContain('Did you mean api?');
  expect((await feed.call('tmux.list')).ok).toBe(true);
  expect((await feed.call('nonsense')).ok).toBe(false);
  expect((await feed.call('team', { typo: 1 })).data.error.message).toContain('typo');
  feed.socket.send('{');
  expect((await feed.call('team')).ok).toBe(true);
});

test('the address survives a restart, and since replays the missed events or reports a gap', async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('quickstart --name solo --role r --module m');
  const url = await sandbox.thrum('feed --url');
  // The first check of the worktree emits an event, which must precede the recorded sequence number.
  await expect.poll(async () => (await sandbox.findMember('solo')).work_checked_at).not.toBeNull();
  const { seq } = await (await connectToFeed(url)).call('team');
  const tail = sandbox.run('feed --json');
  let printed = '';
  tail.stdout.on('data', (chunk) => {
    printed += chunk;
  });
  await expect.poll(() => printed).toContain('"status"');
  await sandbox.thrum('agent set-status blocked');
  await sandbox.killSupervisor();
  await sandbox.thrum('agent set-status stuck');

  const replay = await connectToFeed(`${url}&since=${seq}`);
  const expected = [
    { seq: seq + 1, type: 'agent.status', data: { status: 'blocked' } },
    { seq: seq + 2, type: 'agent.status', data: { status: 'stuck' } },
  ];
  await expect.poll(() => replay.frames).toMatchObject(expected);
  await expect
    .poll(() =>
      printed
        .trim()
        .split('\n')
        .slice(1)
        .map((line) => JSON.parse(line)),
    )
    .toMatchObject(expected);
  const gap = await connectToFeed(`${url}&since=999999`);
  await expect.poll(() => gap.frames.map(({ type }) => type)).toEqual(['feed.gap', 'status']);
});

test('a foreign Origin, a wrong Host or a missing token is refused, as an upgrade and as a request', async () => {
  const sandbox = await createSandbox();
  const url = await sandbox.thrum('feed --url');
  const { port } = new URL(url);
  const urlWithoutToken = url.replace(/\?.*/, '');
  for (const [address, headers, status] of [
    [url, { origin: 'https://example.com' }, 403],
    [url, { origin: 'null' }, 403],
    [url, { origin: `http://127.0.0.1:${Number(port) + 1}` }, 403],
    [url, { host: `example.com:${port}` }, 403],
    [urlWithoutToken, {}, 401],
    [`${urlWithoutToken}?token=`, {}, 401],
    [`${url}0`, {}, 401],
  ]) {
    await expect(connectToFeed(address, { headers })).rejects.toThrow(String(status));
    const response = await new Promise((resolve) => get(address.replace('ws:', 'http:'), { headers }, resolve));
    expect(response.resume().statusCode).toBe(status);
  }
  expect((await (await connectToFeed(url, { origin: `http://127.0.0.1:${port}` })).call('team')).ok).toBe(true);
});

test("an agent's feed token has only that agent's permissions", async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const feed = await connectToFeed((await sandbox.runAsAgent('api', 'thrum feed --url')).stdout);
  expect((await feed.call('wake', { agent: 'api' })).data.error.code).toBe('forbidden');
  await sandbox.thrum('tmux kill api');
  await expect.poll(() => feed.socket.readyState).toBe(feed.socket.CLOSED);
});

test('a client that stops reading is dropped, and the others miss nothing', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const url = (await sandbox.runAsAgent('api', 'thrum feed --url')).stdout;
  const [stalled, reader] = [await connectToFeed(url), await connectToFeed(url)];
  stalled.socket.pause();
  let sent = 0;
  while (!(await sandbox.thrum('daemon logs')).includes('dropped a feed client')) {
    expect(sent).toBeLessThan(20_000);
    await Promise.all(
      Array.from({ length: 500 }, () => reader.call('agent.set-intent', { intent: `${sent++}${'語'.repeat(990)}` })),
    );
  }
  expect(reader.listEvents('agent.status').filter(({ intent }) => intent).length).toBe(sent);
  stalled.socket.resume();
  await expect.poll(() => stalled.socket.readyState).toBe(stalled.socket.CLOSED);
});

test('if another program has taken the port, the token changes with it', async () => {
  const sandbox = await createSandbox();
  const before = new URL(await sandbox.thrum('feed --url'));
  await sandbox.thrum('daemon stop');
  const otherServer = createServer().listen(Number(before.port), '127.0.0.1');
  onTestFinished(() => void otherServer.close());
  const after = new URL(await sandbox.thrum('feed --url'));
  expect(after.search).not.toBe(before.search);
  expect((await (await connectToFeed(after.href)).call('team')).ok).toBe(true);
});
