import { beforeAll, describe, expect, test } from 'vitest';
import { createSandbox, getLastBriefing, PROJECT_DIRECTORY, readText, Sandbox } from '../support/index.ts';

/** Returns a function that sends an HTTP request with the token of `feedUrl`, and returns `[status, body]`. */
function createHttpClient(feedUrl) {
  const { host, searchParams } = new URL(feedUrl);
  return async (method, path, body?, headers = {}) => {
    const response = await fetch(`http://${host}${path}`, {
      method,
      headers: { authorization: `Bearer ${searchParams.get('token')}`, ...headers },
      body: typeof body === 'object' ? JSON.stringify(body) : body,
    });
    return [response.status, await response.json()];
  };
}

test('a commitment survives a supervisor kill, and moves from the store to the archive when it closes', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const addWithKey = (text) => sandbox.json(['commitment', 'add', text, '--agent', '@api', '--key', 'login']);
  const commitment = await addWithKey('Fix the "login" test');
  const { id } = commitment;
  expect(commitment).toMatchObject({
    status: 'pending',
    owner: 'agent',
    blockedOn: 'none',
    agent: 'api',
    lastProbe: null,
  });
  expect(Date.parse(commitment.next.at) - Date.parse(commitment.createdAt)).toBe(20 * 60_000);
  await sandbox.killSupervisor();
  expect(await addWithKey('Other text')).toMatchObject({ id, created: false });
  expect(await sandbox.thrum(`commitment show ${id}`)).toMatch(/next +\S+ \(in 20 minutes\): the agent is prompted/);
  expect((await sandbox.findMember('api')).open_commitments).toBe(1);

  const delivered = await sandbox.json(['commitment', 'deliver', id, '--result', 'It passes.']);
  expect(delivered).toMatchObject({ status: 'delivered', verdict: 'sent', next: null });
  expect((await sandbox.json('commitment list')).commitments).toEqual([]);
  expect((await sandbox.json('commitment list --all')).commitments).toMatchObject([{ id, outcome: 'It passes.' }]);
  const successor = await addWithKey('Again');
  expect(successor.created).toBe(true);
  expect(await sandbox.thrum('status --since 8h')).toContain('delivered (api): Fix the "login" test → It passes.');
  await sandbox.thrum('daemon stop');
  expect(Object.keys(JSON.parse(readText(sandbox.home, 'state.json')).tables.commitments)).toEqual([successor.id]);
  expect(readText(sandbox.home, 'history/commitments.jsonl')).toContain(id);
});

describe('the HTTP resource', () => {
  const probe = { checked: 'CI', readinessSignal: 'green' };
  let sandbox: Sandbox;
  let sendRequest: ReturnType<typeof createHttpClient>;
  const addCommitment = async (body = {}) =>
    (await sendRequest('POST', '/commitments', { text: 'Ship', ...body }))[1].id;

  beforeAll(async () => {
    sandbox = new Sandbox();
    await sandbox.createRepository();
    sendRequest = createHttpClient(await sandbox.thrum('feed --url'));
    return () => sandbox.destroy();
  });

  // This test is first because it reads the complete attention list.
  test('every command in the skill file runs', async () => {
    const skillText = readText(PROJECT_DIRECTORY, 'commands/commitments.md');
    for (const [, command] of skillText.matchAll(/\| `(thrum .*)` \|/g)) {
      await sandbox.sh(command.replace('<id>', await addCommitment()));
    }
    const kinds = (await sandbox.json('attention')).items.map(({ kind }) => kind);
    expect(kinds).toEqual(['task', 'question', 'authorization', 'question', 'result', 'failure']);
  });

  test('a new commitment gets 201, and a repeated key gets 200', async () => {
    const [status, { id }] = await sendRequest('POST', '/commitments', {
      text: 'Ship',
      blockedOn: 'external',
      key: 'k',
    });
    expect(status).toBe(201);
    expect(await sendRequest('POST', '/commitments', { text: 'Ship', key: 'k' })).toMatchObject([200, { id }]);
    expect(await sendRequest('GET', `/commitments/${id}`)).toMatchObject([200, { blockedOn: 'external' }]);
    expect(await sendRequest('POST', `/commitments/${id}/probe`, probe)).toMatchObject([200, { lastProbe: probe }]);
  });

  test('invalid input gets 400', async () => {
    const id = await addCommitment();
    const predecessorId = await addCommitment({ supersededBy: id });
    for (const [path, body] of [
      ['', '{"text": '],
      ['', '[]'],
      ['', {}],
      ['', { text: ' ' }],
      ['', { text: 'x'.repeat(2001) }],
      ['', { text: 'x', owner: 'nobody' }],
      ['', { text: 'x', status: 'delivered' }],
      ['', { text: 'x', blockedOn: 'user-authorization' }],
      ['', { text: 'x', due: '2030-02-30' }],
      ['', { text: 'x', due: 'soon' }],
      [`/${id}/probe`, { checked: 'CI' }],
      [`/${id}/probe`, { checked: ' ', readinessSignal: 'green' }],
      [`/${id}/transition`, {}],
      [`/${id}/transition`, { blockedOn: 'user-authorization' }],
      [`/${id}/transition`, { supersededBy: id }],
      [`/${id}/transition`, { supersededBy: predecessorId }],
      [`/${id}/transition`, { supersededBy: 'cmt-none' }],
      [`/${id}/deliver`, {}],
    ]) {
      const [status] = await sendRequest('POST', `/commitments${path}`, body);
      expect([path, body, status]).toEqual([path, body, 400]);
    }
  });

  test.each([
    ['an oversized body', 413, ['POST', '/commitments', 'x'.repeat(9 * 2 ** 20)]],
    ['a read of an unknown id', 404, ['GET', '/commitments/cmt-none']],
    ['a write to an unknown id', 404, ['POST', '/commitments/cmt-none/withdraw']],
    ['an operation alias', 200, ['POST', '/api/tmux.list']],
    ['an unknown path', 404, ['GET', '/nothing']],
    ['a wrong token', 401, ['GET', '/commitments', undefined, { authorization: 'Bearer wrong' }]],
    ['an unknown path without a token', 401, ['GET', '/nothing', undefined, { authorization: '' }]],
    ['a foreign origin', 403, ['POST', '/commitments', { text: 'x' }, { origin: 'http://localhost:1' }]],
  ])('%s gets %i', async (_description, expectedStatus, args) => {
    expect((await sendRequest(...args))[0]).toBe(expectedStatus);
  });

  test('a closed commitment gets 409 for every change, and is listed only with ?all', async () => {
    const id = await addCommitment();
    const deliverResponse = await sendRequest('POST', `/commitments/${id}/deliver`, { result: 'Shipped.' });
    expect(deliverResponse).toMatchObject([200, { verdict: 'sent' }]);
    const bodies = {
      withdraw: {},
      probe,
      transition: { owner: 'user' },
      deliver: { result: 'x' },
      fail: { reason: 'x' },
    };
    for (const [verb, body] of Object.entries(bodies)) {
      const response = await sendRequest('POST', `/commitments/${id}/${verb}`, body);
      expect(response).toMatchObject([409, { error: { code: 'closed' } }]);
    }
    const [, { commitments: openCommitments }] = await sendRequest('GET', '/commitments');
    expect(new Set(openCommitments.map(({ status }) => status))).toEqual(new Set(['pending']));
    const [, { commitments }] = await sendRequest('GET', '/commitments?all&limit=1');
    expect(commitments.slice(openCommitments.length)).toMatchObject([{ id, status: 'delivered' }]);
  });
});

describe('access control', () => {
  let sandbox: Sandbox;
  let worktree: string;
  let requestAsWorker: ReturnType<typeof createHttpClient>;
  let requestAsCoordinator: ReturnType<typeof createHttpClient>;

  beforeAll(async () => {
    sandbox = new Sandbox();
    await sandbox.createRepository();
    worktree = await sandbox.start('api');
    await sandbox.start('lead', ['--role', 'coordinator']);
    requestAsWorker = createHttpClient((await sandbox.runAsAgent('api', 'thrum feed --url')).stdout);
    requestAsCoordinator = createHttpClient((await sandbox.runAsAgent('lead', 'thrum feed --url')).stdout);
    return () => sandbox.destroy();
  });

  test("an agent cannot add or change another agent's commitment", async () => {
    const [, { id }] = await requestAsCoordinator('POST', '/commitments', { text: 'Plan' });
    expect((await requestAsWorker('POST', `/commitments/${id}/withdraw`))[0]).toBe(403);
    expect((await requestAsWorker('POST', '/commitments', { text: 'x', agent: 'lead' }))[0]).toBe(403);
  });

  test('only the user grants an authorization, and the grant covers only the action class that they saw', async () => {
    const [, { id: unrelatedId }] = await requestAsCoordinator('POST', '/commitments', { text: 'Review' });
    const fields = { text: 'Deploy', blockedOn: 'user-authorization', actionClass: 'staging-deploy' };
    const [, { id, agent }] = await requestAsWorker('POST', '/commitments', fields);
    const transitionPath = `/commitments/${id}/transition`;
    expect(agent).toBe('api');
    for (const sendRequest of [requestAsWorker, requestAsCoordinator]) {
      expect((await sendRequest('POST', transitionPath, { blockedOn: 'none' }))[0]).toBe(403);
      expect((await sendRequest('POST', transitionPath, { blockedOn: 'user-input' }))[0]).toBe(403);
      expect((await sendRequest('POST', `/commitments/${id}/deliver`, { result: 'Done.' }))[0]).toBe(403);
    }
    const [staleItem] = (await sandbox.json('attention')).items;
    const { stderr } = await sandbox.runAsAgent('lead', `thrum attention answer ${staleItem.id} grant`);
    expect(stderr).toContain('[forbidden]');

    expect((await requestAsCoordinator('POST', transitionPath, { actionClass: 'prod-deploy' }))[0]).toBe(200);
    expect((await sandbox.json(`attention answer ${staleItem.id} grant`)).error.code).toBe('not_found');
    const { items } = await sandbox.json('attention');
    expect(items).toMatchObject([{ kind: 'authorization', text: 'Permission is needed for prod-deploy: Deploy' }]);
    expect(await sandbox.thrum('status')).toMatch(/^1 item for you/);
    expect((await sandbox.run(`attention answer ${items[0].id} maybe`)).exitCode).toBe(2);
    await sandbox.thrum(`attention answer ${items[0].id} yes`);
    expect(await requestAsWorker('GET', `/commitments/${id}`)).toMatchObject([
      200,
      { blockedOn: 'none', grant: { by: 'operator', text: 'Deploy', actionClass: 'prod-deploy' } },
    ]);
    expect((await requestAsWorker('POST', transitionPath, { actionClass: 'drop-database' }))[0]).toBe(403);

    await sandbox.thrum('tmux kill api');
    await sandbox.thrum('wake api');
    const briefing = getLastBriefing(worktree, 'api');
    expect(briefing).toContain(`- ${id} (yours to do; the user granted "prod-deploy"): "Deploy"`);
    expect(briefing).not.toContain(unrelatedId);
  });
});
