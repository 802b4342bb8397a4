import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { isSafePath, WatchedTree } from '../../src/mirror/adapters/watched-tree.ts';
import { ABSENT_VERSION, createSuccessorVersion, selectSyncAction } from '../../src/mirror/sync-rule.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

const machine = fc.nat(2);
const histories = fc.array(
  fc.oneof(
    { weight: 3, arbitrary: fc.record({ type: fc.constant('edit'), machine, rank: fc.nat(1) }) },
    { weight: 1, arbitrary: fc.record({ type: fc.constant('delete'), machine }) },
    { weight: 5, arbitrary: fc.record({ type: fc.constant('sync'), machine }) },
    { weight: 1, arbitrary: fc.record({ type: fc.constant('wipe') }) },
  ),
  { maxLength: 40, size: 'max' },
);

/** Simulates three machines and a server that replicate one item. */
class Simulation {
  machines = ['a', 'b', 'c'].map((name) => ({ id: name, name, version: ABSENT_VERSION }));
  server;
  written = [];
  /** The contents that a user edited or deleted, and so replaced intentionally. */
  replaced = new Set();
  stashed = new Set();
  now = 0;

  applyEvent({ type, machine, rank = 0 }) {
    const node = this.machines[machine];
    if (type === 'wipe') this.server = undefined;
    else if (type === 'sync') this.sync(node);
    else if (type === 'edit' || node.version.hash !== null) {
      const hash = type === 'edit' ? `text ${this.written.length}` : null;
      if (hash) this.written.push(hash);
      this.replaced.add(node.version.hash);
      node.version = createSuccessorVersion([node.version], { hash, rank }, node, ++this.now);
    }
  }

  sync(node) {
    const [local, remote] = [node.version, this.server];
    const action = selectSyncAction(local, remote);
    if (action === 'push') this.server = local;
    if (action === 'acceptRemote') this.stashed.add(local.hash);
    if (['adoptClock', 'pull', 'acceptRemote'].includes(action)) node.version = remote;
    if (action === 'keepLocal') {
      this.stashed.add(remote.hash);
      node.version = createSuccessorVersion([local, remote], { hash: local.hash, rank: local.rank }, node, ++this.now);
    }
    return action;
  }

  syncUntilStable() {
    for (let round = 0; round < 10; round++)
      if (this.machines.map((node) => this.sync(node)).every((action) => action === 'none')) return true;
    return false;
  }
}

test('after any edits, deletions and wipes, the machines converge, and each text is current, replaced or stashed', async () => {
  const property = fc.property(histories, (history) => {
    const simulation = new Simulation();
    for (const event of history) simulation.applyEvent(event);
    expect(simulation.syncUntilStable()).toBe(true);
    const hashes = new Set(simulation.machines.map(({ version }) => version.hash));
    expect(hashes.size).toBe(1);
    const isKept = (hash) => hashes.has(hash) || simulation.replaced.has(hash) || simulation.stashed.has(hash);
    expect(simulation.written.filter((hash) => !isKept(hash))).toEqual([]);
  });
  await fc.assert(property, { seed: 9, numRuns: 2000 });
});

test('if only one machine makes changes, its last version wins and nothing is stashed', async () => {
  const property = fc.property(histories, (history) => {
    const simulation = new Simulation();
    for (const event of history) simulation.applyEvent(event.type === 'sync' ? event : { ...event, machine: 0 });
    const last = simulation.machines[0].version;
    simulation.syncUntilStable();
    expect(simulation.machines.map(({ version }) => version)).toEqual([last, last, last]);
    expect(simulation.stashed.size).toBe(0);
  });
  await fc.assert(property, { seed: 9, numRuns: 1000 });
});

test('in a conflict an edit beats a deletion, then the higher rank wins, and then the published version', () => {
  const createVersion = (name, hash, rank = 0) => createSuccessorVersion([], { hash, rank }, { id: name, name }, 1);
  expect(selectSyncAction(createVersion('a', 'x'), createVersion('b', null))).toBe('keepLocal');
  expect(selectSyncAction(createVersion('a', null), createVersion('b', 'y'))).toBe('pull');
  expect(selectSyncAction(createVersion('a', 'x', 2), createVersion('b', 'y', 1))).toBe('keepLocal');
  expect(selectSyncAction(createVersion('a', 'x'), createVersion('b', 'y'))).toBe('acceptRemote');
  expect(selectSyncAction(createVersion('a', 'x'), createVersion('b', 'x'))).toBe('adoptClock');
});

test('a path is safe only if it stays in its directory and has no .git segment', () => {
  const unsafe = ['', '/etc/x', '../x', 'a/../../x', 'a//b', 'a/', '.', '.git/config', 'a/.GIT/x', '.g\u200cit/x'];
  expect([...unsafe, 'a\\b', 'a\nb', 'a\0', '\ud800', 'x'.repeat(241)].filter(isSafePath)).toEqual([]);
  expect(['a', '.gitignore', '..a/b..', 'd é/日本語 😀.md', '-rf'].every(isSafePath)).toBe(true);
});

test('a missing directory that cannot be watched requests one scan, and not one on each poll', () => {
  let scanCount = 0;
  const adapter = new WatchedTree(
    join(createTemporaryDirectory(), 'missing'),
    () => scanCount++,
    () => true,
    0,
  ).buildAdapterMethods();
  expect(() => adapter.listNames()).toThrow('ENOENT');
  adapter.pollChanges();
  adapter.pollChanges();
  expect(scanCount).toBe(1);
});
