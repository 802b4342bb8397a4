import { beforeAll, expect, test } from 'vitest';
import { PROJECT_DIRECTORY, readText, Sandbox } from '../support/index.ts';

const LIMITS_PAGE = readText(PROJECT_DIRECTORY, 'docs/limits.md');
const REMEMBER_COMMAND = 'memory remember Text. --reason';

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = new Sandbox();
  await sandbox.createRepository();
  return () => sandbox.destroy();
});

// This test must precede `quickstart`, after which `inbox` in this checkout shows the agent's mail.
test('a message of exactly 1 MB is stored completely', async () => {
  const input = 'é'.repeat(2 ** 19);
  const { message_id } = await sandbox.json('send - --to @operator', { input });
  const { messages } = await sandbox.json('inbox');
  expect(messages.find((message) => message.message_id === message_id).body).toBe(input);
});

// Each case has the start of a row in docs/limits.md, and a command whose last argument is the limited value.
test.each([
  ["an agent's name or role", 'quickstart --name api --module m --role'],
  ['a module, model', 'quickstart --name api --role r --module'],
  ['an intent', 'agent set-intent'],
  ["a commitment's text", 'commitment add'],
  ['its note', 'commitment add Text. --note'],
  ['its key', 'commitment add Text. --key'],
  ['`notify`', 'notify'],
  ['a reason', REMEMBER_COMMAND],
  ['a title, scope', `${REMEMBER_COMMAND} r --subject`],
  ["a note's source", `${REMEMBER_COMMAND} r --source`],
  ["a team fact's value", 'state set --kind ruling --scope s --value'],
  ['`project update --state`', 'project update Story. --state'],
  ['`project update --summary`', 'project update Story. --summary'],
])('the length limit in the row "%s" is the enforced limit', async (rowPrefix, command) => {
  const limitCell = LIMITS_PAGE.split(`\n| ${rowPrefix}`)[1].split('|')[1];
  const maxLength = Number(/^ [\d,]+/.exec(limitCell)[0].replaceAll(',', ''));
  await sandbox.thrum(`${command} ${'x'.repeat(maxLength)}`);
  const { error } = await sandbox.json(`${command} ${'x'.repeat(maxLength + 1)}`);
  expect(error.message.replaceAll(',', '')).toContain(String(maxLength));
});

test('an infinite input file is rejected', async () => {
  expect((await sandbox.json('send --to @operator --file /dev/zero')).error.message).toContain('limit of 1 MB');
});
