import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { DirectoryWatcher } from '../../src/util/directory-watcher.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

let watcher: DirectoryWatcher;
let changes: Set<string>;
let failedKeys: string[];
let directories: string[];
beforeEach(() => {
  changes = new Set();
  failedKeys = [];
  directories = [createTemporaryDirectory(), createTemporaryDirectory()];
  watcher = new DirectoryWatcher(
    (key, entryName) => changes.add(`${key}/${entryName}`),
    (key) => failedKeys.push(key),
  );
  onTestFinished(() => watcher.close());
});

/** Writes one file in each directory. Events are ordered, so the second file's event follows any for the first. */
async function expectChanges(expectedChanges) {
  writeFileSync(join(directories[0], 'first'), '');
  writeFileSync(join(directories[1], 'second'), '');
  await expect.poll(() => [...changes].sort(), { interval: 10 }).toEqual(expectedChanges);
}

test('a change is reported with the key of its directory and the entry name', async () => {
  watcher.watchDirectory('a', directories[0]);
  watcher.watchDirectory('b', directories[1]);
  await expectChanges(['a/first', 'b/second']);
});

test('watching a key again replaces its directory', async () => {
  for (const directory of directories) watcher.watchDirectory('a', directory);
  expect(watcher.findDirectory('a')).toBe(directories[1]);
  await expectChanges(['a/second']);
});

test('an unwatched key reports no change', async () => {
  watcher.watchDirectory('a', directories[0]);
  watcher.watchDirectory('b', directories[1]);
  watcher.unwatchDirectory('a');
  expect(watcher.listKeys()).toEqual(['b']);
  await expectChanges(['b/second']);
});

test('a watch that cannot start is reported, and removes the previous watch of its key', () => {
  watcher.watchDirectory('a', directories[0]);
  watcher.watchDirectory('a', join(directories[0], 'missing'));
  expect([failedKeys, watcher.listKeys()]).toEqual([['a'], []]);
});
