import { createHash, randomBytes } from 'node:crypto';
import {
  appendFileSync,
  closeSync,
  existsSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Objm } from '@nats-io/obj';
import * as fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { callOperation, disconnectMachine, startTeam, waitUntilAllOnline, waitUntilSynced } from '../cluster/team.ts';
import { isRunning, readText, writeText } from '../support/sandbox.ts';

const { nats, sandboxes } = await startTeam(['laptop', 'server'], (cleanUp) => afterAll(() => cleanUp()));
const [laptop, server] = sandboxes;

const waitUntil = (probe) => expect.poll(probe, { timeout: 30_000, interval: 200 });
const getSharedPath = (sandbox, name = '') => join(sandbox.repo, '.thrum/files', name);
const getNotePath = (sandbox, id) => join(sandbox.home, 'memory/notes', `${id}.md`);
const getStatePath = (sandbox) => join(sandbox.repo, '.thrum/context/project_state.md');
const readTextIfFile = (path) => (existsSync(path) && statSync(path).isFile() ? readText(path) : null);
const countEntries = (path) => (existsSync(path) ? readdirSync(path).length : 0);
const readMirrorStatus = async (sandbox) => (await sandbox.json('status')).mirror;
const listRejections = async (sandbox) =>
  (await readMirrorStatus(sandbox)).refused.map(({ machine, name }) => `${machine} ${name}`).sort();
const rememberNote = (sandbox, text, ...flags) =>
  sandbox.json(['memory', 'remember', text, '--reason', 'a test', ...flags]);
const setFact = (sandbox, scope, value, ...flags) =>
  sandbox.thrum(['state', 'set', '--kind', 'ruling', '--scope', scope, '--value', value, ...flags]);
const readFact = async (sandbox, scope) => (await sandbox.json(['state', 'get', `ruling:${scope}`])).value;
const computeSha256 = (content) => createHash('sha256').update(content).digest('hex');
const getItemKey = (kind, name) => `item.${kind}.${computeSha256(name).slice(0, 32)}`;
const readEntry = (kind, name) =>
  nats.runWithBucket('mirror', async (kv) => (await kv.get(getItemKey(kind, name)))?.json());

/** Writes a file on one machine, and returns once the other has it. */
async function shareFile(name, text, from = laptop, to = server) {
  writeText(getSharedPath(from, name), text);
  await waitUntil(() => readTextIfFile(getSharedPath(to, name))).toBe(text);
}

async function reconnectMachine(sandbox) {
  sandbox.proxy.restoreTraffic();
  await waitUntilAllOnline([laptop, server]);
}

async function readStashedTexts(sandbox) {
  return (await callOperation(sandbox, 'stash.list')).stash.map(({ path }) => readText(path));
}

async function dropAllStashed() {
  for (const sandbox of sandboxes)
    for (const { id } of (await callOperation(sandbox, 'stash.list')).stash)
      await callOperation(sandbox, 'stash.drop', { id });
}

/** Publishes an entry as a third machine would. */
function publishEntry(kind, name, text, overrides = {}) {
  const version = { hash: text && computeSha256(text), clock: { zzzzzzzzzzzz: Date.now() }, rank: 0, by: 'third' };
  const entry = { kind, name, version, base64: Buffer.from(text ?? '').toString('base64'), ...overrides };
  return nats.runWithBucket('mirror', (kv) => kv.put(getItemKey(kind, name), JSON.stringify(entry)));
}

test('notes, base files, facts and the project state are replicated, and a note with no scope is not', async () => {
  const globalNote = await rememberNote(laptop, 'I like tabs.', '--no-scope');
  const { id } = await rememberNote(laptop, 'The queue needs Redis.');
  await laptop.thrum(['memory', 'base-write', 'tooling', 'Run make.', '--reason', 'a test']);
  await setFact(laptop, 'tabs', 'never');
  await laptop.thrum(['project', 'update', 'Moved the jobs.', '--state', 'The queue works.']);
  await waitUntil(() => readTextIfFile(getStatePath(server))).toBe(readText(getStatePath(laptop)));
  await waitUntil(() => readTextIfFile(getNotePath(server, 'TOOLING'))).toContain('Run make.');
  await waitUntil(() => readFact(server, 'tabs')).toBe('never');
  expect(await server.thrum('memory search redis')).toContain(id);
  expect((await server.json(`memory log ${id}`)).ops).toMatchObject([{ actor: 'machine:laptop', action: 'sync' }]);
  expect(await readEntry('note', `${globalNote.id}.md`)).toBeUndefined();
  expect(await readEntry('note', 'USER.md')).toBeUndefined();

  await server.thrum('state delete ruling:tabs');
  await server.thrum(['memory', 'undo', (await server.json(`memory log ${id}`)).ops[0].op_id]);
  await waitUntil(() => readTextIfFile(getNotePath(laptop, id))).toBeNull();
  await waitUntil(() => readFact(laptop, 'tabs')).toBeUndefined();
  expect((await laptop.json('state history ruling:tabs')).history.map(({ value }) => value)).toEqual([null, 'never']);
});

test('no line is lost while both machines append to one file, with and without keeping it open', async () => {
  await shareFile('journal.txt', 'start\n');
  const step = fc.record({ delayMs: fc.nat(80), keepOpen: fc.boolean() });
  const schedules = await fc.sample(fc.array(step, { minLength: 100, maxLength: 100 }), { seed: 12, numRuns: 2 });
  const lines = [];
  const appendLines = async (sandbox, sandboxIndex) => {
    const path = getSharedPath(sandbox, 'journal.txt');
    for (const [index, { delayMs, keepOpen }] of schedules[sandboxIndex].entries()) {
      const descriptor = keepOpen ? openSync(path, 'a') : undefined;
      await delay(delayMs);
      lines.push(`${sandbox.name} ${index}`);
      appendFileSync(descriptor ?? path, `${sandbox.name} ${index}\n`);
      if (keepOpen) closeSync(descriptor);
    }
  };
  await Promise.all(sandboxes.map(appendLines));
  await waitUntil(
    () => readText(getSharedPath(laptop, 'journal.txt')) === readText(getSharedPath(server, 'journal.txt')),
  ).toBe(true);
  for (const sandbox of sandboxes) await waitUntilSynced(sandbox);
  const texts = [
    readText(getSharedPath(laptop, 'journal.txt')),
    ...(await Promise.all(sandboxes.map(readStashedTexts))).flat(),
  ];
  const keptLines = new Set(texts.join('').split('\n'));
  expect(lines.filter((line) => !keptLines.has(line))).toEqual([]);
  await dropAllStashed();
});

test('a write through a descriptor of a replaced or deleted file is stashed, also while the supervisor is down', async () => {
  await shareFile('replaced.txt', 'first\n');
  await shareFile('removed.txt', 'first\n');
  const { id } = await rememberNote(laptop, 'The cache is warm.');
  await waitUntil(() => readTextIfFile(getNotePath(server, id))).toContain('warm');
  const getPaths = (sandbox) => [
    getSharedPath(sandbox, 'replaced.txt'),
    getNotePath(sandbox, id),
    getStatePath(sandbox),
    getSharedPath(sandbox, 'removed.txt'),
  ];
  const originals = getPaths(server).map((path) => readText(path));
  const descriptors = getPaths(server).map((path) => openSync(path, 'a'));
  for (const path of getPaths(laptop).slice(0, 3)) appendFileSync(path, 'from the laptop\n');
  rmSync(getSharedPath(laptop, 'removed.txt'));
  await waitUntil(() => getPaths(server).map(readTextIfFile)).toEqual(getPaths(laptop).map(readTextIfFile));
  expect(await readStashedTexts(server)).toEqual([]);

  for (const descriptor of descriptors) writeSync(descriptor, 'late\n');
  await waitUntil(async () => (await callOperation(server, 'status')).mirror.stash).toHaveLength(4);
  await dropAllStashed();
  await server.killSupervisor();
  for (const descriptor of descriptors) {
    writeSync(descriptor, 'later\n');
    closeSync(descriptor);
  }
  await waitUntilAllOnline(sandboxes);
  expect((await readStashedTexts(server)).sort()).toEqual(originals.map((text) => `${text}late\nlater\n`).sort());
  await dropAllStashed();
});

test('a shared file that another machine overwrote or deleted can be restored', async () => {
  await shareFile('draft.txt', 'first draft');
  await shareFile('draft.txt', 'second draft');
  rmSync(getSharedPath(laptop, 'draft.txt'));
  await waitUntil(() => readTextIfFile(getSharedPath(server, 'draft.txt'))).toBeNull();
  const versions = (await server.json('stash list --all')).stash.filter(({ name }) => name === 'draft.txt');
  expect(versions.map(({ path }) => readText(path))).toEqual(['second draft', 'first draft']);
  await server.sh(versions[1].restore);
  await waitUntil(() => readTextIfFile(getSharedPath(laptop, 'draft.txt'))).toBe('first draft');
  await callOperation(server, 'stash.drop', { id: versions[0].id });
  expect(existsSync(versions[0].path)).toBe(false);
});

test('an emptied project state is restored only once no process has it open for writing', async () => {
  await shareFile('timer.txt', 'x');
  const descriptor = openSync(getStatePath(laptop), 'w');
  // Missing items are evaluated in one pass, so once this deletion has arrived, the missing project state has been
  // evaluated too.
  rmSync(getSharedPath(laptop, 'timer.txt'));
  await waitUntil(() => readTextIfFile(getSharedPath(server, 'timer.txt'))).toBeNull();
  await shareFile('timer.txt', 'y', server, laptop);
  writeSync(descriptor, '# Slow output\n');
  closeSync(descriptor);
  await waitUntil(() => sandboxes.map((sandbox) => readText(getStatePath(sandbox)))).toEqual([
    '# Slow output\n',
    '# Slow output\n',
  ]);

  await disconnectMachine(laptop);
  writeText(getStatePath(laptop), '# Unsent\n');
  await waitUntil(() => readTextIfFile(join(laptop.home, 'shared-project-state.md'))).toBe('# Unsent\n');
  writeText(getStatePath(laptop), '');
  await waitUntil(() => readText(getStatePath(laptop))).toBe('# Unsent\n');
  await reconnectMachine(laptop);
  await waitUntil(() => readText(getStatePath(server))).toBe('# Unsent\n');
  expect(await readStashedTexts(laptop)).toEqual([]);
});

test('a large file goes through the object store, and its deletion is not sent back and removes the object', async () => {
  const bytes = randomBytes(3 * 2 ** 20);
  writeText(getSharedPath(laptop, 'deep/er/data.bin'), bytes);
  // A scan during the write can send a partial version first.
  await waitUntil(() => readFileSync(getSharedPath(server, 'deep/er/data.bin')).equals(bytes)).toBe(true);
  rmSync(getSharedPath(laptop, 'deep'), { recursive: true });
  await waitUntil(() => existsSync(getSharedPath(server, 'deep'))).toBe(false);
  await shareFile('back.txt', 'from the server', server, laptop);
  expect((await readEntry('file', 'deep/er/data.bin')).version).toMatchObject({ hash: null, by: 'laptop' });
  const objects = () =>
    nats.runWithBucket('mirror', async (_, nc) => (await new Objm(nc).open('thrum_demo_blobs')).list());
  await waitUntil(objects).toEqual([]);
});

test('a machine that was disconnected, cleaned and killed reports its unsent items, and stashes each losing version', async () => {
  await shareFile('plan.md', 'first');
  await shareFile('kept.md', 'first');
  await disconnectMachine(laptop);
  writeText(getSharedPath(laptop, 'plan.md'), 'by the laptop');
  writeText(getSharedPath(laptop, 'kept.md'), 'edited');
  await setFact(server, 'db', 'older', '--as-of', '1h ago');
  await setFact(laptop, 'db', 'newer');
  writeText(getSharedPath(server, 'plan.md'), 'by the server');
  rmSync(getSharedPath(server, 'kept.md'));
  await waitUntil(() => laptop.thrum('status')).toMatch(/Waiting to sync: .*1 team fact, 2 shared files/);
  await waitUntil(async () => (await readEntry('file', 'kept.md')).version.hash).toBeNull();
  await laptop.killSupervisor();
  await laptop.sh('git clean -qffdx -e thrum.config.ts .thrum');
  await reconnectMachine(laptop);

  await waitUntil(() => readTextIfFile(getSharedPath(laptop, 'plan.md'))).toBe('by the server');
  await waitUntil(() => readTextIfFile(getSharedPath(server, 'kept.md'))).toBe('edited');
  await waitUntil(() => readFact(server, 'db')).toBe('newer');
  const { stash } = await readMirrorStatus(laptop);
  const [file, fact] = ['file', 'fact'].map((kind) => stash.find((row) => row.kind === kind));
  expect([file.id, fact.id]).toEqual([
    expect.stringMatching(/^from-laptop\..*plan\.md$/),
    expect.stringMatching(/^from-server\./),
  ]);
  expect(readText(fact.path)).toContain('older');

  await laptop.sh(/To restore laptop's: (.*)/.exec(await laptop.thrum('status'))[1]);
  await waitUntil(() => readTextIfFile(getSharedPath(server, 'plan.md'))).toBe('by the laptop');
  const [replaced] = (await laptop.json('stash list')).stash;
  expect([replaced.side, readText(replaced.path)]).toEqual(['server', 'by the server']);
  for (const { id } of [replaced, fact]) await laptop.thrum(`stash drop ${id}`);
  await waitUntil(() => laptop.thrum('status')).not.toMatch(/Mirror|shared file/);
  expect((await laptop.json('stash restore ../state.json')).error.code).toBe('unknown_stash');
});

test('git clean deletes nothing on another machine, and the local files are restored', async () => {
  await shareFile('safe/one.md', 'one');
  const before = await readEntry('file', 'safe/one.md');
  await laptop.sh('git clean -qffdx .thrum');
  await waitUntil(() => readTextIfFile(getSharedPath(laptop, 'safe/one.md'))).toBe('one');
  await shareFile('safe/two.md', 'two');
  expect(await readEntry('file', 'safe/one.md')).toEqual(before);
  expect(readText(getStatePath(laptop))).toBe(readText(getStatePath(server)));
});

test('a large batch of deletions waits for the operator, who may refuse it; a rename does not wait', async () => {
  for (let index = 0; index < 12; index++) writeText(getSharedPath(laptop, `old/${index}.txt`), `text ${index}`);
  await waitUntil(() => countEntries(getSharedPath(server, 'old'))).toBe(12);
  await laptop.sh('mv .thrum/files/old .thrum/files/new');
  await waitUntil(() => [
    countEntries(getSharedPath(server, 'old')),
    countEntries(getSharedPath(server, 'new')),
  ]).toEqual([0, 12]);

  const deleteAll = async () => {
    rmSync(getSharedPath(laptop, 'new'), { recursive: true });
    await waitUntil(() => laptop.thrum('status')).toMatch(/Holding 12 deletions made here: .*thrum confirm/);
  };
  await deleteAll();
  await laptop.thrum('confirm --refuse');
  expect(countEntries(getSharedPath(laptop, 'new'))).toBe(12);
  await deleteAll();
  await laptop.killSupervisor();
  await waitUntilAllOnline([laptop, server]);
  await shareFile('after.txt', 'the restart');
  expect(countEntries(getSharedPath(server, 'new'))).toBe(12);
  expect((await laptop.json('confirm')).deletions).toHaveLength(12);
  await waitUntil(() => countEntries(getSharedPath(server, 'new'))).toBe(0);
  expect((await laptop.json('confirm')).error.code).toBe('nothing_to_confirm');
});

test('unconfirmed remote bulk deletions are held, and refusing them restores the files on every machine', async () => {
  const names = Array.from({ length: 12 }, (_, index) => `many/${index}.txt`);
  for (const name of names) writeText(getSharedPath(laptop, name), name);
  await waitUntil(() => countEntries(getSharedPath(server, 'many'))).toBe(12);
  await Promise.all([laptop, server].map((sandbox) => sandbox.thrum('daemon stop')));
  for (const name of names) {
    const { version } = await readEntry('file', name);
    await publishEntry('file', name, null, {
      version: { ...version, hash: null, clock: { ...version.clock, zzzzzzzzzzzz: 1 } },
    });
  }
  for (const sandbox of [laptop, server])
    await waitUntil(() => sandbox.thrum('status')).toContain('Holding 12 deletions made elsewhere');
  expect(countEntries(getSharedPath(server, 'many'))).toBe(12);
  await server.thrum('confirm');
  await waitUntil(() => countEntries(getSharedPath(server, 'many'))).toBe(0);
  await laptop.thrum('confirm --refuse');
  await waitUntil(() => countEntries(getSharedPath(server, 'many'))).toBe(12);
});

test('a machine that is killed while files arrive does not treat them as local edits', async () => {
  const names = Array.from({ length: 40 }, (_, index) => `burst/${index}.txt`);
  const pid = await server.getSupervisorPid();
  for (const name of names) writeText(getSharedPath(laptop, name), 'first');
  await expect
    .poll(() => countEntries(getSharedPath(server, 'burst')), { timeout: 30_000, interval: 1 })
    .toBeGreaterThan(2);
  process.kill(pid, 'SIGKILL');
  await waitUntil(() => isRunning(pid)).toBe(false);
  for (const name of names) writeText(getSharedPath(laptop, name), 'second');
  await waitUntil(async () => (await readEntry('file', names[0])).version.hash).toBe(computeSha256('second'));
  await waitUntilAllOnline(sandboxes);
  await waitUntil(() => names.filter((name) => readTextIfFile(getSharedPath(server, name)) !== 'second')).toEqual([]);
  expect([(await readMirrorStatus(laptop)).stash, (await readMirrorStatus(server)).stash]).toEqual([[], []]);
});

test('a rejected file is reported on both machines until it is fixed or removed', async () => {
  await shareFile('grows.txt', 'small');
  writeText(getSharedPath(laptop, 'grows.txt'), Buffer.alloc(4 * 2 ** 20 + 1));
  symlinkSync(join(laptop.repo, 'README.md'), getSharedPath(laptop, 'link'));
  writeText(getSharedPath(laptop, '.env'), 'A=1');
  writeText(getSharedPath(laptop, 'token.txt'), `ghp_${'a'.repeat(36)}`);
  writeText(getSharedPath(laptop, 'wide.txt'), Buffer.from(`\uFEFFghp_${'a'.repeat(36)}`, 'utf16le'));
  writeText(getSharedPath(laptop, `ghp_${'a'.repeat(36)}`), 'named after a token');
  await waitUntil(() => listRejections(server)).toContain('laptop (withheld)');
  rmSync(getSharedPath(laptop, `ghp_${'a'.repeat(36)}`));
  const names = ['.env', 'grows.txt', 'link', 'token.txt', 'wide.txt'];
  for (const sandbox of [laptop, server])
    await waitUntil(() => listRejections(sandbox)).toEqual(names.map((name) => `laptop ${name}`));
  expect(await server.thrum('status')).toContain('laptop refuses the shared file link. link is a symlink;');
  expect(await Promise.all(['.env', 'link', 'token.txt'].map((name) => readEntry('file', name)))).toEqual(
    Array(3).fill(undefined),
  );
  expect(readText(getSharedPath(server, 'grows.txt'))).toBe('small');

  await laptop.sh('rm .env link token.txt wide.txt', getSharedPath(laptop));
  await shareFile('grows.txt', 'small again');
  await waitUntil(() => listRejections(server)).toEqual([]);
});

test('paths that collide by case, or as file and directory, overwrite nothing and arrive once the path is free', async () => {
  await disconnectMachine(laptop);
  for (const name of ['Case.md', 'spot']) writeText(getSharedPath(laptop, name), 'laptop');
  for (const name of ['case.md', 'spot/in.md']) writeText(getSharedPath(server, name), 'server');
  await reconnectMachine(laptop);
  await waitUntil(() => listRejections(server)).toEqual([
    'laptop case.md',
    'laptop spot/in.md',
    'server Case.md',
    'server spot',
  ]);
  await laptop.sh('rm Case.md spot', getSharedPath(laptop));
  await waitUntil(() => ['case.md', 'spot/in.md'].map((name) => readTextIfFile(getSharedPath(laptop, name)))).toEqual([
    'server',
    'server',
  ]);
  await waitUntil(() => listRejections(laptop)).toEqual([]);
  expect(readText(getSharedPath(server, 'case.md'))).toBe('server');
});

test('a deny rule applies to inbound items, and is itself replicated', async () => {
  const rule = await rememberNote(server, 'Keep my health out.', '--never-store', 'health', '--no-scope');
  const { id } = await rememberNote(laptop, 'His health is poor.');
  await setFact(laptop, 'leave', 'health reasons');
  writeText(getSharedPath(laptop, 'health.txt'), 'a diary');
  await waitUntil(() => listRejections(laptop)).toEqual([
    'server (withheld)',
    `server ${id}.md`,
    'server ruling:leave',
  ]);
  expect([readTextIfFile(getNotePath(server, id)), readTextIfFile(getSharedPath(server, 'health.txt'))]).toEqual([
    null,
    null,
  ]);
  expect(readText(server.home, 'memory/ledger.jsonl')).not.toContain('poor');
  // A heading of the project state template contains the denied term.
  await laptop.thrum(['project', 'update', 'Added retries.']);
  await waitUntil(() => readTextIfFile(getStatePath(server))).toContain('Added retries');
  await server.thrum(['memory', 'retire', rule.id, '--reason', 'a test']);
  await waitUntil(() => readTextIfFile(getNotePath(server, id))).toContain('poor');

  const team = await rememberNote(laptop, 'No salary talk.', '--never-store', 'salary');
  await waitUntil(() => readTextIfFile(getNotePath(server, team.id))).not.toBeNull();
  expect((await rememberNote(server, 'His salary is high.')).error.code).toBe('never_store');
  const overridden = await rememberNote(server, 'His salary is high.', '--override');
  await waitUntil(() => listRejections(laptop)).toEqual([`server ${overridden.id}.md`]);
  expect(await readEntry('note', `${overridden.id}.md`)).toBeUndefined();
  await server.thrum('memory undo');
  await waitUntil(() => listRejections(laptop)).toEqual([]);
});

test('a rejected name is not stored, an edit adds no denied line, and an old deletion removes no new file', async () => {
  await shareFile('diary.txt', 'an old visit to the clinic\n');
  const rule = await rememberNote(server, 'Keep that out.', '--never-store', 'clinic', '--no-scope');
  writeText(getSharedPath(laptop, 'clinic-bill.txt'), 'paid');
  writeText(getSharedPath(laptop, 'visit.txt'), 'the clinic');
  writeText(getSharedPath(laptop, 'visits.db'), Buffer.from('\0\xffa visit to the clinic\0', 'latin1'));
  await waitUntil(() => listRejections(server)).toEqual(['server (withheld)', 'server visit.txt', 'server visits.db']);
  await laptop.sh('rm clinic-bill.txt visit.txt visits.db', getSharedPath(laptop));
  await waitUntil(() => listRejections(server)).toEqual([]);
  const stored = readdirSync(server.home, { recursive: true }).map((name) => readTextIfFile(join(server.home, name)));
  expect(['visit.txt', 'clinic-bill'].map((name) => stored.some((text) => text?.includes(name)))).toEqual([
    true,
    false,
  ]);

  await shareFile('diary.txt', 'an old visit to the clinic\nlunch\n', server, laptop);
  const edited = 'an old visit to the clinic\nlunch\nthe clinic again\n';
  writeText(getSharedPath(server, 'diary.txt'), edited);
  await waitUntil(() => listRejections(laptop)).toEqual(['server diary.txt']);
  expect(readText(getSharedPath(laptop, 'diary.txt'))).not.toContain('again');
  await server.thrum(['memory', 'retire', rule.id, '--reason', 'a test']);
  await waitUntil(() => readTextIfFile(getSharedPath(laptop, 'diary.txt'))).toBe(edited);
  await shareFile('visit.txt', 'the clinic', server, laptop);
});

test('a denied term is rejected anywhere in front matter, and a manual edit that adds one is not sent', async () => {
  const { id } = await rememberNote(server, 'Lunch is at noon.');
  await waitUntil(() => readTextIfFile(getNotePath(laptop, id))).toContain('noon');
  const rule = await rememberNote(server, 'Keep those out.', '--never-store', 'dentist, source', '--no-scope');
  const frontMatters = {
    key: 'dentist: tuesday',
    nested: 'a: {b: {c: {d: {e: {f: {dentist_visit: ~}}}}}}',
    comment: 'title: Tuesday # dentist',
    structured: 'author: {dentist: yes}',
  };
  for (const [name, yaml] of Object.entries({ ...frontMatters, allowed: 'source: a chat' }))
    writeText(getNotePath(laptop, name), `---\n${yaml}\n---\nAn appointment.\n`);
  const names = Object.keys(frontMatters).sort();
  await waitUntil(() => listRejections(server)).toEqual(names.map((name) => `server ${name}.md`));
  await waitUntil(() => readTextIfFile(getNotePath(server, 'allowed'))).toContain('a chat');
  for (const name of names) rmSync(getNotePath(laptop, name));

  const paths = [getNotePath(server, id), getStatePath(server)];
  const originals = paths.map((path) => readText(path));
  for (const path of paths) appendFileSync(path, 'Then the dentist.\n');
  await waitUntil(() => listRejections(laptop)).toEqual([`server ${id}.md`, 'server project_state.md']);
  const entries = [await readEntry('note', `${id}.md`), await readEntry('state', 'project_state.md')];
  expect(entries.map(({ version }) => version.hash)).toEqual(originals.map(computeSha256));
  await server.thrum(['memory', 'retire', rule.id, '--reason', 'a test']);
  await waitUntil(() => [getNotePath(laptop, id), getStatePath(laptop)].map(readTextIfFile)).toEqual(
    paths.map(readTextIfFile),
  );
  await waitUntil(() => listRejections(laptop)).toEqual([]);
});

test('a bad path, a wrong hash or a malformed record is dropped and counted', async () => {
  const { dropped } = await server.json('machines');
  await publishEntry('file', '../../escaped', 'x');
  await publishEntry('file', 'sub/.git/config', 'x');
  await publishEntry('note', '../escaped.md', 'x');
  await publishEntry('file', 'other.txt', 'x', { blob: 'agent-api' });
  await publishEntry('file', 'wrong.txt', 'x', { base64: 'eQ==' });
  await publishEntry('fact', 'ruling:x', '{"kind":"ruling"}');
  await nats.runWithBucket('mirror', (kv) => kv.put('item.file.junk', 'not JSON'));
  await waitUntil(async () => (await server.json('machines')).dropped).toBe(dropped + 7);
  expect(
    readdirSync(server.repo, { recursive: true }).filter((path) => /escaped|sub$|(wrong|other)\.txt/.test(path)),
  ).toEqual([]);

  symlinkSync(server.env.HOME, getSharedPath(server, 'out'));
  await shareFile('before.txt', 'x');
  writeText(getSharedPath(laptop, 'out/planted'), 'x');
  await waitUntil(() => listRejections(laptop)).toContain('server out/planted');
  expect(existsSync(join(server.env.HOME, 'planted'))).toBe(false);
});

test('after the server loses its store, a stale machine that reconnects first reverts nothing', async () => {
  await shareFile('edited.md', 'old');
  await shareFile('deleted.md', 'old');
  await disconnectMachine(server);
  writeText(getSharedPath(laptop, 'edited.md'), 'new');
  rmSync(getSharedPath(laptop, 'deleted.md'));
  await waitUntil(async () => (await readEntry('file', 'deleted.md')).version.hash).toBeNull();
  await disconnectMachine(laptop);
  await nats.kill();
  rmSync(join(nats.directory, 'jetstream'), { recursive: true });
  await nats.start();
  server.proxy.restoreTraffic();
  await waitUntil(async () => (await readEntry('file', 'edited.md').catch(() => undefined))?.version.hash).toBe(
    computeSha256('old'),
  );
  await reconnectMachine(laptop);
  await waitUntil(() => ['edited.md', 'deleted.md'].map((name) => readTextIfFile(getSharedPath(server, name)))).toEqual(
    ['new', null],
  );
  expect([(await readMirrorStatus(laptop)).stash, (await readMirrorStatus(server)).stash]).toEqual([[], []]);
});

test('forgetting a machine removes its list of rejections', async () => {
  const listed = () => nats.runWithBucket('mirror', async (kv) => (await kv.get('refused.server'))?.operation);
  await waitUntil(() => listRejections(laptop)).toContain('server out');
  expect(await listed()).toBe('PUT');
  await server.thrum('daemon stop');
  await laptop.thrum('machines forget server');
  expect(await listed()).toBe('DEL');
});
