import { expect, test } from 'vitest';
import { listSentStatuses } from '../support/custom.ts';
import { connectToFeed, createSandbox } from '../support/index.ts';

/**
 * Registers an agent outside tmux for each entry of `roles`. Returns, by name, the options that run a command
 * as it.
 */
async function registerAgents(sandbox, roles) {
  const optionsByName = {};
  for (const [name, role] of Object.entries(roles)) {
    optionsByName[name] = { cwd: (await sandbox.json(`worktree create ${name}`)).path };
    await sandbox.thrum(`quickstart --name ${name} --role ${role} --module m`, optionsByName[name]);
  }
  return optionsByName;
}

test('mail survives a supervisor crash, is unread only once, and can be replied to after it is read', async () => {
  const sandbox = await createSandbox();
  const { api, web } = await registerAgents(sandbox, { api: 'dev', web: 'dev' });
  const body = 'é'.repeat(2 ** 19);
  const { message_id } = await sandbox.json('send - --to @web', { ...api, input: body });
  await sandbox.killSupervisor();
  expect(await sandbox.json('inbox', web)).toMatchObject({ unread: 1, messages: [{ message_id, from: 'api', body }] });
  expect(await sandbox.json('inbox --unread', web)).toEqual({ unread: 0, messages: [] });
  expect((await sandbox.json('sent', api)).messages).toMatchObject([{ status: 'read' }]);

  const waitResult = sandbox.json('wait', api);
  await sandbox.thrum(['reply', message_id, 'got it'], web);
  expect((await waitResult).messages).toMatchObject([{ from: 'web', body: 'got it', reply_to: message_id }]);
  expect((await sandbox.json(['reply', message_id, 'mine?'])).error.code).toBe('unknown_message');
  expect((await sandbox.json('send - --to @web', { input: `${body}x` })).error.code).toBe('too_large');
  expect((await sandbox.run('wait --timeout 50ms', api)).exitCode).toBe(1);
});

test('a role or @everyone expands to its current members, and an unknown name gets suggestions', async () => {
  const sandbox = await createSandbox();
  const { api, web } = await registerAgents(sandbox, { api: 'dev', web: 'dev', qa: 'tester' });
  expect((await sandbox.json('send hi --to @dev')).recipients).toEqual(['api', 'web']);
  expect((await sandbox.json('send hi --to @everyone', api)).recipients).toEqual(['web', 'qa']);
  expect((await sandbox.json('send hi --to @wbe')).error.message).toContain('@web');
  const { late } = await registerAgents(sandbox, { late: 'dev' });
  expect((await sandbox.json('inbox', late)).messages).toEqual([]);
  await sandbox.thrum('inbox', api);
  expect(await listSentStatuses(sandbox)).toEqual(['queued']);
  await sandbox.thrum('inbox', web);
  expect(await listSentStatuses(sandbox)).toEqual(['read']);
});

test("an agent cannot send raw text, read another's mail or answer a dialog", async () => {
  const sandbox = await createSandbox();
  await sandbox.start('lead', ['--role', 'coordinator']);
  await sandbox.start('api');
  for (const command of [
    'tmux send api hi',
    'inbox --agent api',
    'approve api',
    'shutdown',
    'schedule add @daily x --to api --wake',
  ]) {
    expect((await sandbox.runAsAgent('lead', `thrum ${command}`)).stderr, command).toContain('[forbidden]');
  }
});

test('group mail is undelivered for each recipient that is removed before reading, and the sender is notified', async () => {
  const sandbox = await createSandbox();
  const { api, web } = await registerAgents(sandbox, { api: 'dev', web: 'dev', qa: 'dev', ops: 'dev' });
  const { message_id } = await sandbox.json('send hi --to @everyone', api);
  const getStatuses = async () => {
    const [{ status, recipients }] = (await sandbox.json('sent', api)).messages;
    return { status, ...Object.fromEntries(recipients.map(({ agent_id, status }) => [agent_id, status])) };
  };
  await sandbox.thrum('agent remove qa');
  await sandbox.thrum('agent remove ops');
  await sandbox.killSupervisor();
  expect(await getStatuses()).toEqual({ status: 'undelivered', web: 'queued', qa: 'undelivered', ops: 'undelivered' });
  await sandbox.thrum('inbox', web);
  expect(await getStatuses()).toEqual({ status: 'undelivered', web: 'read', qa: 'undelivered', ops: 'undelivered' });
  expect((await sandbox.json('inbox', api)).messages.map(({ body }) => body.split(' reached')[0])).toEqual([
    `qa was removed before your message ${message_id}`,
    `ops was removed before your message ${message_id}`,
  ]);
});

test('a limit keeps the most recently sent mail, in whatever order it was read', async () => {
  const sandbox = await createSandbox();
  const { api, web } = await registerAgents(sandbox, { api: 'dev', web: 'dev' });
  const { call } = await connectToFeed(await sandbox.thrum('feed --url'));
  for (let index = 0; index < 55; index++) await call('send', { text: `old ${index}`, to: ['api'] });
  for (let index = 0; index < 5; index++) await call('send', { text: `new ${index}`, to: ['web'] });
  const { message_id } = await sandbox.json('send last --to api');
  await sandbox.thrum('inbox', web);
  await sandbox.thrum(['inbox', message_id], api);
  await sandbox.thrum('inbox', api);
  const listBodies = async (command, options?) =>
    (await sandbox.json(command, options)).messages.map(({ body }) => body);
  expect(await listBodies('mail --limit 3')).toEqual(['last', 'new 4', 'new 3']);
  expect(await listBodies('sent --limit 3')).toEqual(['new 3', 'new 4', 'last']);
  expect(await listBodies('inbox --limit 2', api)).toEqual(['old 54', 'last']);
});
