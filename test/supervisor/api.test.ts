import { expect, test } from 'vitest';
import { OPERATIONS } from '../../src/supervisor/index.ts';
import { connectToFeed, createSandbox } from '../support/index.ts';

function createHttpClient(feedUrl) {
  const { host, searchParams } = new URL(feedUrl);
  return async (path, body?, headers = {}) => {
    const response = await fetch(`http://${host}${path}`, {
      ...(body && { method: 'POST', body: JSON.stringify(body) }),
      headers: { authorization: `Bearer ${searchParams.get('token')}`, ...headers },
    });
    return { status: response.status, body: await response.json(), notes: response.headers.get('thrum-notes') };
  };
}

test('every operation is on HTTP, on the websocket and in the OpenAPI document', async () => {
  const sandbox = await createSandbox();
  const url = await sandbox.thrum('feed --url');
  const [http, feed] = [createHttpClient(url), await connectToFeed(url)];
  const { openapi, paths, components } = (await http('/openapi.json')).body;
  expect(openapi).toBe('3.1.0');
  for (const { name, input } of OPERATIONS) {
    // A rejected input proves that the call reached its operation, and has no effect.
    const { status, body } = await http(`/api/${name}`, { nonsense: 1 });
    expect([status, body.error.hint]).toEqual([400, `See \`thrum ${name.replaceAll('.', ' ')} --help\`.`]);
    expect((await feed.call(name, { nonsense: 1 })).data).toEqual(body);
    const { schema } = paths[`/api/${name}`].post.requestBody.content['application/json'];
    expect(Object.keys(schema.properties)).toEqual(Object.keys(input.shape));
  }
  const teamSchema = paths['/api/team'].post.responses['2XX'].content['application/json'].schema;
  expect(teamSchema.properties.members.items).toEqual({ $ref: '#/components/schemas/Member' });
  const refs = JSON.stringify([paths, components]).matchAll(/"\$ref":"#\/components\/(\w+)\/(\w+)"/g);
  expect([...refs].filter(([, group, name]) => !components[group][name])).toEqual([]);
  const ids = Object.values(paths).flatMap((path) => Object.values(path).map(({ operationId }) => operationId));
  expect(new Set(ids).size).toBe(ids.length);
  expect(paths['/commitments/{id}/fail'].post.parameters).toMatchObject([{ name: 'id', in: 'path', required: true }]);
});

test("HTTP returns the same values as --json, and an agent's token has that agent's permissions", async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  const operator = createHttpClient(await sandbox.thrum('feed --url'));
  const agent = createHttpClient((await sandbox.runAsAgent('api', 'thrum feed --url')).stdout);
  expect((await operator('/api/ping', { agent: '@api' })).body).toEqual(await sandbox.json('ping api'));
  expect((await agent('/api/send', { text: 'héllo', to: '@operator' })).body.from).toBe('api');
  expect((await operator('/api/inbox', {})).body.messages).toMatchObject([{ body: 'héllo' }]);
  expect((await agent('/api/shutdown', {})).status).toBe(403);
  await sandbox.sh('echo figures >report.txt', worktree);
  expect((await agent('/api/declare', { path: 'report.txt' })).status).toBe(200);
  expect((await operator('/api/wake', { agent: 'nobody' })).status).toBe(404);
  expect((await operator('/api/nonsense', {})).status).toBe(404);
  expect((await operator('/api/status', { watch: true })).status).toBe(400);
  for (const [path, body] of [['/openapi.json'], ['/api/team', {}]]) {
    expect((await operator(path, body, { authorization: '' })).status).toBe(401);
    expect((await operator(path, body, { origin: 'null' })).status).toBe(403);
  }
  const { notes } = await agent('/api/sleep', { force: true });
  expect(JSON.parse(notes)).toEqual([expect.stringContaining('Continuing with a checkpoint')]);
});

test('a missing record of any kind returns 404', async () => {
  const sandbox = await createSandbox();
  const http = createHttpClient(await sandbox.thrum('feed --url'));
  const calls = {
    'memory.show': { id: 'missing' },
    'memory.retire': { ref: 'missing', reason: 'test' },
    'memory.undo': { op: 'op-missing' },
    'memory.proposals.approve': { id: 'missing' },
    'state.get': { key: 'ruling:missing' },
    'state.delete': { key: 'ruling:missing' },
    inbox: { id: 'm_missing' },
    reply: { id: 'm_missing', text: 'hi' },
    send: { to: ['missing'], text: 'hi' },
    brief: { file: 'missing.ts' },
    'worktree.teardown': { worktree: 'missing' },
  };
  for (const [name, input] of Object.entries(calls)) {
    const { status, body } = await http(`/api/${name}`, input);
    expect([name, status, body.error.message]).toEqual([name, 404, expect.stringContaining('missing')]);
  }
});
