import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { TOMBSTONE } from '../../src/memory/index.ts';
import { startTeam } from '../cluster/team.ts';
import { findFilesWith } from '../support/find-files.ts';
import { readText, writeText } from '../support/sandbox.ts';

const { nats, sandboxes } = await startTeam(['laptop', 'server'], (tearDown) => afterAll(() => tearDown()));
const [laptop, server] = sandboxes;

const pollValue = (probe) => expect.poll(probe, { timeout: 60_000, interval: 200 });
const getNotePath = (sandbox, name) => join(sandbox.home, 'memory/notes', `${name}.md`);
const readNote = (sandbox, name) =>
  existsSync(getNotePath(sandbox, name)) ? readText(getNotePath(sandbox, name)) : '';
const readBucket = () =>
  nats.runWithBucket('mirror', async (bucket) => {
    const entries = await Promise.all((await Array.fromAsync(await bucket.keys())).map((key) => bucket.get(key)));
    return entries.map((entry) => Buffer.from(entry.json().base64 ?? '', 'base64').toString()).join();
  });

async function replicateNote(name, text) {
  writeText(getNotePath(laptop, name), text);
  await pollValue(() => readNote(server, name)).toBe(text);
}

async function expectNoteErased(name, text) {
  await pollValue(() => sandboxes.map((sandbox) => readNote(sandbox, name))).toEqual([TOMBSTONE, TOMBSTONE]);
  await pollValue(() => sandboxes.flatMap((sandbox) => findFilesWith(sandbox.home, text))).toEqual([]);
  await pollValue(readBucket).not.toContain(text);
}

test('an erasure reaches a machine that was offline, and removes its log entries, proposals and conflicting edit', async () => {
  await replicateNote('first', 'zebra one');
  await replicateNote('first', 'zebra two');
  await server.thrum('memory propose supersede --memory first --reason test --excerpt zebra');
  await server.thrum('daemon stop');
  writeText(getNotePath(server, 'first'), 'zebra offline');
  await laptop.thrum('memory erase first');
  await pollValue(readBucket).not.toContain('zebra');
  await server.thrum('daemon start');
  await expectNoteErased('first', 'zebra');
});

test('an offline erasure overrides a concurrent edit that reached NATS first', async () => {
  await replicateNote('second', 'okapi one');
  laptop.proxy.blockTraffic();
  await laptop.thrum('memory erase second');
  writeText(getNotePath(server, 'second'), 'okapi two');
  await pollValue(readBucket).toContain('okapi two');
  laptop.proxy.restoreTraffic();
  await expectNoteErased('second', 'okapi');
});

test('an unrelated note of the same name is stashed, not erased', async () => {
  const countTombstones = async () => (await readBucket()).split(TOMBSTONE).length - 1;
  const initialCount = await countTombstones();
  await server.thrum('daemon stop');
  writeText(getNotePath(server, 'third'), 'An unrelated tapir.');
  writeText(getNotePath(laptop, 'third'), 'A gnu.');
  await laptop.thrum('memory erase third');
  await pollValue(countTombstones).toBe(initialCount + 1);
  await server.thrum('daemon start');
  await pollValue(() => readNote(server, 'third')).toBe(TOMBSTONE);
  await server.thrum('memory list');
  expect(findFilesWith(join(server.home, 'stash'), 'tapir')).toHaveLength(1);
});
