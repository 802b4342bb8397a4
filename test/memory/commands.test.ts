import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { connectToFeed, getLastBriefing, PROJECT_DIRECTORY, readText, Sandbox, writeText } from '../support/index.ts';

let sandbox: Sandbox;
let ruleId: string;
let worktree: string;

const addNote = (text, ...flags) => sandbox.json(['memory', 'remember', text, '--reason', 'test', ...flags]);
const runAgentCommand = async (command) =>
  JSON.parse((await sandbox.runAsAgent('api', `thrum ${command} --json`)).stdout);

beforeAll(async () => {
  sandbox = new Sandbox();
  await sandbox.createRepository();
  await sandbox.sh('git remote add origin git@example.invalid:team/shop.git');
  ruleId = (await addNote('Keep health out.\n# Identity', '--never-store', 'clinic, health')).id;
  await Promise.all([
    addNote('For the api.', '--scope', 'agent:@api'),
    addNote('For the web.', '--scope', 'agent:web'),
    sandbox.thrum('memory base-write TOOLING make --reason r'),
    sandbox.thrum('state set --kind topology --scope db --value two'),
  ]);
  worktree = await sandbox.start('api');
  return () => sandbox.destroy();
});

test("an agent's briefing has the rules, the facts, the base files and the notes in its scope", () => {
  expect(getLastBriefing(worktree, 'api')).toMatch(
    /> # Identity\n> Never store: clinic, health[\s\S]*topology:db \(fresh[\s\S]*> make[\s\S]*1 of 1 shown.*\n.*For the api/,
  );
});

test('--scope agent resolves to the calling agent', async () => {
  expect((await runAgentCommand('memory remember Mine --scope agent --reason r')).scope).toBe('agent:api');
});

test('an agent cannot approve a proposal, import from outside its worktree or export to a file', async () => {
  const { id } = await sandbox.json(`memory propose retire --memory ${ruleId} --reason r --excerpt e`);
  const outsidePath = writeText(join(sandbox.directory, 'outside.md'), 'private');
  for (const [command, expectedCode] of [
    [`proposals approve ${id}`, 'forbidden'],
    [`import ${outsidePath}`, 'outside_worktree'],
    [`export ${outsidePath}.json`, 'forbidden'],
  ]) {
    expect((await runAgentCommand(`memory ${command}`)).error.code).toBe(expectedCode);
  }
});

test('a deny rule applies to a call over the feed', async () => {
  const { call } = await connectToFeed(await sandbox.thrum('feed --url'));
  expect((await call('memory.remember', { text: 'ok', reason: 'the clinic' })).data.error.code).toBe('never_store');
});

test("a deny rule applies to the caller's text in a project update, and not to generated headings", async () => {
  expect((await sandbox.json(['project', 'update', 'Story', '--next', 'Call the clinic'])).error.code).toBe(
    'never_store',
  );
  expect((await sandbox.json(['project', 'update', 'Story', '--health', 'Queue | ok'])).session).toBe(1);
});

test('the default scope is the name of the git remote', async () => {
  expect(await addNote('In the default scope.')).toMatchObject({ scope: 'shop' });
});

test.each(['memory remember x --reason r --scope a --no-scope', 'memory remember x'])(
  '"%s" exits with 2',
  async (command) => {
    expect((await sandbox.run(command)).exitCode).toBe(2);
  },
);

test('a text can start with a dash, and log and recall label its retired note', async () => {
  const creation = await addNote('-rf is dangerous');
  const { op_id } = await sandbox.json(`memory retire ${creation.id} --reason r`);
  expect(await sandbox.thrum('memory log')).toMatch(new RegExp(`^undo: ${op_id} .*\\nop: ${creation.op_id} `));
  expect(await sandbox.thrum('memory recall dangerous')).toContain('[retired] -rf is dangerous');
});

test('create reads the full text from stdin and prints the id, and status reports its dead link', async () => {
  const command = 'memory create --kind goal --scope project --title T --oneline O -';
  const id = await sandbox.thrum(command, { input: 'Full [[gone]].' });
  expect(await sandbox.thrum(`memory show ${id}`)).toContain('Full [[gone]].');
  expect(await sandbox.thrum('status')).toContain(`${id} has a dead link: [[gone]]`);
});

test("state set parses --as-of in the client's time zone, and labels an old fact as stale", async () => {
  const command = 'state set --kind topology --scope cache --value two --as-of 2020-01-02';
  expect(await sandbox.thrum(command, { env: { TZ: 'Asia/Tokyo' } })).toContain('STALE');
  expect((await sandbox.json('state get topology:cache')).as_of).toBe('2020-01-01T15:00:00.000Z');
});

test.each(['memory', 'update-project', 'close', 'onboard'])(
  'an agent can run the examples in commands/%s.md',
  async (name) => {
    const { id } = await addNote('A note to work on.');
    const values = { '<id>': id, '<name>': 'USER', '<path>': 'README.md', '<term>': 'zebra' };
    const matches = readText(PROJECT_DIRECTORY, 'commands', `${name}.md`).matchAll(/`(thrum [^`]+)`/g);
    const commands = Array.from(matches, ([, command]) =>
      command.replace(/<\w+>/g, (placeholder) => values[placeholder] ?? placeholder),
    );
    expect(commands.length).toBeGreaterThan(2);
    expect(await sandbox.runAsAgent('api', commands.join(' && '))).toMatchObject({ exitCode: 0, stderr: '' });
  },
);
