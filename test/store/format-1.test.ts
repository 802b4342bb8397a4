import { once } from 'node:events';
import { appendFileSync, existsSync, globSync, readFileSync, rmSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { basename, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { encodeLine } from '../../src/store/journal.ts';
import { recoverStore } from '../../src/store/recover.ts';
import { generateId } from '../../src/util/ids.ts';
import { NatsServer } from '../cluster/team.ts';
import {
  createSandbox,
  getLastBriefing,
  listReceived,
  PROJECT_DIRECTORY,
  readText,
  writeText,
} from '../support/index.ts';

// A release wrote these fixtures. If a test fails, fix the code, and do not change the fixture.
const FIXTURE_DIRECTORY = join(PROJECT_DIRECTORY, 'test/fixtures/homes');
const [SINGLE_MACHINE, LAPTOP, SERVER] = ['format-1', 'format-1-cluster/laptop', 'format-1-cluster/server'];

/** Every table that the release declared. */
const FORMAT_1_TABLES = `agents attention branches channels checkpoints claims commitments copies crashes decisions
  deliveries departed epochs exchanges facts heard holders inbound landed location
  machines membership messages mirror openings outbound outbox owners preserved products
  progress proposals refusals returned schedules scratch seenMaps sharedUsers snapshots
  speaking standIns stash tasks telegramOffsets toldMail troubles turns unanswered usage
  users variables work`.split(/\s+/);

/** The response keys whose values depend on the clock, the checkouts or the search ranking. */
const DERIVED_KEYS = new Set(
  `age_ms asOf stale next next_at episode score unread worktree ahead behind changed_files merges_cleanly work_checked_at`.split(
    ' ',
  ),
);

test('the fixture that the release wrote has a row in every table of format 1', async () => {
  const tableNames = new Set();
  for (const fixture of [LAPTOP, SERVER]) {
    const { tables } = (await recoverStore((await extractFixture(fixture)).home)).database.data;
    for (const [name, rows] of tables) if (rows.size > 0) tableNames.add(name);
  }
  expect([...tableNames].sort()).toEqual(FORMAT_1_TABLES.toSorted());
});

test.each([SINGLE_MACHINE, LAPTOP, SERVER])('%s returns every response that the release returned', async (fixture) => {
  const sandbox = await extractFixture(fixture);
  const responses = JSON.parse(
    readText(FIXTURE_DIRECTORY, fixture, 'answers.json').replaceAll('<folder>', sandbox.directory),
  );
  expect(Object.keys(responses).length).toBeGreaterThan(fixture === SERVER ? 15 : 30);
  for (const [command, response] of Object.entries(responses)) {
    expect(await sandbox.json(command), command).toEqual(createSupersetMatcher(response));
  }
  expect(await sandbox.thrum('daemon logs')).not.toMatch(/"level":[56]0/);
});

test.each([SINGLE_MACHINE, LAPTOP])(
  'agents of %s wake with their snapshots, mail, commitments and uncommitted work',
  async (fixture) => {
    const sandbox = await extractFixture(fixture);
    const [api, web, docs] = ['api', 'web', 'docs'].map((name) => join(sandbox.directory, 'shop.worktrees', name));
    // The agents must be rebuilt from the state directory alone.
    for (const path of [join(sandbox.repo, '.thrum'), web]) rmSync(path, { recursive: true });
    expect(existsSync(api)).toBe(false);
    // The laptop is disconnected, so it cannot verify that an agent is not running elsewhere.
    const flags = fixture === LAPTOP ? ['--force'] : [];
    for (const name of ['api', 'web', 'docs']) await sandbox.thrum(['wake', name, ...flags]);

    expect(await sandbox.sh('git status --short', api)).toBe(' D old.txt\nMM src/cart.js\n?? logo.bin\n?? notes.txt');
    expect(await sandbox.sh('git log -1 --format=%s && git show :src/cart.js', api)).toBe(
      'Add tax\nexport const cart = [];\n// staged',
    );
    expect(readText(api, 'src/cart.js')).toBe('export const cart = [];\n// staged\n// unstaged\n');
    expect([...readFileSync(join(api, 'logo.bin'))]).toEqual([0, 255]);
    expect([readText(api, 'notes.txt'), readText(api, 'reports/stock.txt')]).toEqual(['naïve 日本語\n', '40 items\n']);
    expect(readText(sandbox.repo, '.thrum/agents/api/plan.md')).toBe('Totals, then tax.\n');
    for (const text of [
      'The cart in `src/cart.js` is half done.',
      'Round totals up.',
      'Add totals',
      'Prices in src/cart.js are whole cents.',
      'The queue works; retries do not.',
      'runs 1.1',
      'Short sentences, please.',
    ]) {
      expect(getLastBriefing(api, 'api')).toContain(text);
    }
    expect(readText(web, 'page.html')).toBe('<h1>Shop</h1>\n');
    expect(getLastBriefing(web, 'web')).toContain('This one is only in the journal.');
    expect(getLastBriefing(docs, 'docs')).toContain('!thrum sleep --force');
  },
);

test('pending items of the fixture can be resolved, and the results persist across a restart', async () => {
  const sandbox = await extractFixture(SINGLE_MACHINE);
  const { items } = await sandbox.json('attention list');
  const request = items.find(({ kind }) => kind === 'authorization');
  await sandbox.thrum(['attention', 'answer', request.id, 'grant']);
  const { ops } = await sandbox.json('memory log');
  await sandbox.thrum(['memory', 'undo', ops.find(({ action }) => action === 'retire').op_id]);
  await sandbox.thrum(['memory', 'proposals', 'approve', (await sandbox.json('memory proposals')).proposals[0].id]);
  await sandbox.thrum('daemon restart');

  expect(await sandbox.json(['commitment', 'show', request.commitment_id])).toMatchObject({
    blockedOn: 'none',
    grant: { actionClass: 'prod-deploy' },
  });
  expect((await sandbox.json('memory list --status retired')).notes.map(({ oneline }) => oneline)).toEqual([
    'The queue tests need Redis 7.',
  ]);
  expect((await sandbox.json(['memory', 'remember', 'Went to the clinic.', '--reason', 'x'])).error.code).toBe(
    'never_store',
  );
});

test('a landing that was killed between the files and the branch is finished', async () => {
  const sandbox = await extractFixture(LAPTOP);
  expect((await recoverStore(sandbox.home)).database.data.tables.get('landed').get('desk').done).toBe(false);
  expect(await sandbox.sh('git status --short -uno && git ls-tree --name-only live review.txt')).toBe('A  review.txt');
  await sandbox.thrum('status');
  expect(await sandbox.sh('git status --short -uno && git show live:review.txt')).toBe('Reviewed.');
});

test('the scratch worktree of a landing that was killed during its check is removed, and the branch is unchanged', async () => {
  const sandbox = await extractFixture(SERVER);
  const listScratchWorktrees = () => globSync('.landing-*', { cwd: join(sandbox.directory, 'shop.worktrees') });
  expect(listScratchWorktrees()).toHaveLength(1);
  const tip = await sandbox.sh('git rev-parse live');
  await sandbox.thrum('status');
  await expect.poll(listScratchWorktrees).toEqual([]);
  expect(await sandbox.sh('git rev-parse live')).toBe(tip);
  expect(await sandbox.sh('git show audit:audit.txt')).toBe('Signed.');
});

test('both machines rejoin on an empty NATS server, and deliver their queued messages', async () => {
  const nats = await new NatsServer().start();
  onTestFinished(() => nats.destroy());
  const [laptop, server] = [await extractFixture(LAPTOP, nats.port), await extractFixture(SERVER, nats.port)];
  for (const sandbox of [laptop, server]) await sandbox.thrum('status');
  const readTableSize = async ({ home }, name) => (await recoverStore(home)).database.data.tables.get(name)?.size ?? 0;
  for (const [sandbox, name] of [
    [laptop, 'outbound'],
    [laptop, 'unanswered'],
    [server, 'inbound'],
  ])
    await expect.poll(() => readTableSize(sandbox, name), { message: name }).toBe(0);

  await server.thrum('wake search');
  const worktree = join(server.directory, 'shop.worktrees/search');
  expect(readText(worktree, 'index.txt')).toBe('Moved between machines.\n');
  const readInputs = () => ['briefing', 'prompt'].flatMap((kind) => listReceived(worktree, 'search', kind)).join('\n');
  await expect.poll(readInputs).toContain('This one waits for NATS.');
  expect(readText(server.repo, '.thrum/files/plan.md')).toBe('The plan of the laptop.\n');
  await server.thrum(['stash', 'restore', (await server.json('stash list')).stash[0].id]);
  await expect.poll(() => readText(laptop.repo, '.thrum/files/plan.md')).toBe('The plan of the server.\n');
});

/** Extracts `fixture` into a new sandbox. Without `natsPort`, a machine that is in a team stays disconnected. */
async function extractFixture(fixture, natsPort?) {
  const sandbox = await createSandbox();
  for (const tool of ['tar', 'gzip']) sandbox.link(tool);
  await sandbox.sh(`tar -xzf '${FIXTURE_DIRECTORY}/${fixture}/files.tar.gz' --no-same-owner`, sandbox.directory);
  sandbox.repo = join(sandbox.directory, 'shop');
  sandbox.env.XDG_DATA_HOME = join(sandbox.env.HOME, '.local/share');
  // The keys in the fixture are public, and this supervisor opens a real port.
  writeText(
    join(sandbox.home, 'access.json'),
    readText(sandbox.home, 'access.json').replaceAll('dummy', generateId(48)),
  );
  if (fixture === SINGLE_MACHINE) return sandbox;
  await adoptStoredLocation(sandbox);
  const address = `127.0.0.1:${natsPort ?? (await startClosingServer())}`;
  for (const path of [join(sandbox.repo, 'thrum.config.ts'), join(sandbox.home, 'config.json')])
    writeText(path, readText(path).replace(/127\.0\.0\.1:\d+/, address));
  return sandbox;
}

/**
 * Appends a journal entry that points the stored inode and scratch path at the extracted files. Otherwise the state
 * directory counts as a copy of a repository, and its cluster tables are deleted.
 */
async function adoptStoredLocation({ directory, home }) {
  const { entry, tables } = (await recoverStore(home)).database.data;
  const membership = { ...tables.get('membership').get('main'), inode: statSync(home).ino };
  const changes = [{ table: 'membership', id: 'main', value: membership }];
  for (const [id, { path }] of tables.get('scratch') ?? [])
    changes.push({ table: 'scratch', id, value: { path: join(directory, 'shop.worktrees', basename(path)) } });
  appendFileSync(join(home, 'journal.jsonl'), encodeLine({ number: entry + 1, changes, events: [] }));
}

/** Returns a loopback port that closes every connection. The stored port may belong to another program by now. */
async function startClosingServer() {
  const server = createServer((socket) => socket.destroy());
  onTestFinished(() => server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

/** Returns a matcher for a superset of `value`, since a later version can add fields and elapsed time can add rows. */
function createSupersetMatcher(value) {
  if (Array.isArray(value)) return value.length === 0 ? [] : expect.arrayContaining(value.map(createSupersetMatcher));
  if (typeof value !== 'object' || value === null) return value;
  const storedEntries = Object.entries(value).filter(([key]) => !DERIVED_KEYS.has(key));
  return expect.objectContaining(
    Object.fromEntries(storedEntries.map(([key, field]) => [key, createSupersetMatcher(field)])),
  );
}
