import { join } from 'node:path';
import { expect, test } from 'vitest';
import { editStore } from '../support/custom.ts';
import { createSandbox, listReceived, readText, writeText } from '../support/index.ts';

const listItems = async (sandbox) => (await sandbox.json('attention')).items;

test('a lost agent gets one item across a supervisor restart, and the answer "wake" starts it', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  await sandbox.tmux('kill-session', '-t', '=api');
  await expect.poll(() => listItems(sandbox)).toMatchObject([{ kind: 'agent', agent_id: 'api' }]);
  await sandbox.killSupervisor();
  const [item] = await listItems(sandbox);
  await sandbox.thrum(`attention answer ${item.id} wake`);
  expect((await sandbox.findMember('api')).state).toBe('running');
  expect(await listItems(sandbox)).toEqual([]);
  expect((await sandbox.json('voice log')).entries).toHaveLength(1);
});

test('mail that is held by maxTurnsPerHour gets an item', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ mail: { maxTurnsPerHour: 1 } });
  const worktree = await sandbox.start('api');
  await sandbox.start('web');
  await sandbox.runAsAgent('web', 'thrum send first --to api');
  await expect.poll(() => listReceived(worktree, 'api', 'prompt')).toHaveLength(1);
  await sandbox.runAsAgent('web', 'thrum send second --to api');
  await expect
    .poll(() => listItems(sandbox))
    .toMatchObject([{ kind: 'notice', agent_id: 'api', text: expect.stringContaining('maxTurnsPerHour') }]);
});

test('mail to the operator is masked and sent to the channels, and only an exact duplicate is suppressed', async () => {
  const sandbox = await createSandbox();
  const outputPath = writeText(join(sandbox.directory, 'output'), '');
  sandbox.configure({ voice: { gather: '0s', channels: { command: `cat >> ${outputPath}` } } });
  await sandbox.start('api');
  await sandbox.start('web');
  for (const [index, question] of ['Built?', 'Tested?'].entries()) {
    const { message_id } = await sandbox.json(`send ${question} --to api`);
    await sandbox.runAsAgent('api', `thrum reply ${message_id} Yes`);
    await expect.poll(() => readText(outputPath)).toBe('api: Yes\n'.repeat(index + 1));
  }
  const sendCommand = 'thrum send "Use token=hunter22" --to operator,web';
  await sandbox.runAsAgent('api', `${sendCommand}; ${sendCommand}; thrum send Private --to web`);
  await sandbox.thrum('send Note --to operator');
  await sandbox.killSupervisor();
  expect((await sandbox.json('voice log')).entries.map(({ verdict, text }) => `${verdict}: ${text}`)).toEqual([
    'sent: Yes',
    'sent: Yes',
    'sent: Use token=[masked]',
    'suppressed: Use token=[masked]',
  ]);
  expect((await sandbox.json('inbox')).unread).toBe(5);
});

test('mail that was not routed before a crash is routed at the next start, and reading it cancels the send', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ voice: { gather: '1h', channels: { command: 'true' } } });
  await sandbox.start('api');
  await sandbox.runAsAgent('api', 'thrum send Merged --to operator');
  await editStore(sandbox, (tables) => {
    for (const tableName of ['toldMail', 'decisions', 'attention', 'outbox']) delete tables[tableName];
  });
  expect(await listItems(sandbox)).toMatchObject([{ kind: 'result', agent_id: 'api', text: 'Merged' }]);
  await sandbox.thrum('inbox');
  expect(await listItems(sandbox)).toEqual([]);
  await expect.poll(() => readText(sandbox.home, 'journal.jsonl')).toMatch(/"outbox","id":"\w+:command","value":null/);
});
