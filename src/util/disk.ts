import { lstatSync, readdirSync, renameSync, type Stats, statfsSync } from 'node:fs';
import { chmod, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { createTimeSlicer } from './async.ts';
import { type BytePath, joinBytePath } from './byte-path.ts';
import { getSystemErrorCode, ignoreMissingFile } from './errors.ts';
import { syncToDisk } from './files.ts';

export function lstatIfExists(path: string | Buffer): Stats | undefined {
  return ignoreMissingFile(() => lstatSync(path, { throwIfNoEntry: false }));
}

/** Renames `source` to `destination`, and syncs both parent directories. */
export function renameDurably(source: string, destination: string): void {
  renameSync(source, destination);
  for (const directory of new Set([dirname(destination), dirname(source)])) syncToDisk(directory);
}

/**
 * Calls `visit` for each path under `root`, parents first, and follows no symlink. Enters a directory unless `visit`
 * returns `false` for that directory. An unreadable directory is treated as empty.
 */
export async function walkDirectory(
  root: string,
  visit: (path: BytePath, stats: Stats) => unknown | Promise<unknown>,
): Promise<void> {
  const slicer = createTimeSlicer();
  const prefixes = [''];
  for (const prefix of prefixes) {
    for (const name of ignoreUnreadablePath(() => readdirSync(joinBytePath(root, prefix), 'latin1')) ?? []) {
      const path = prefix + name;
      const stats = ignoreUnreadablePath(() => lstatSync(joinBytePath(root, path)));
      if (stats && (await visit(path, stats)) !== false && stats.isDirectory()) prefixes.push(`${path}/`);
      if (slicer.isDue()) await slicer.yieldToEventLoop();
    }
  }
}

/** Returns the bytes that `directories` occupy on disk. A file with several hard links counts once. */
export async function measureDiskUsage(...directories: string[]): Promise<number> {
  const linkedInodes = new Set<number>();
  let byteCount = 0;
  for (const directory of directories) {
    await walkDirectory(directory, (_, { ino, nlink, blocks }) => {
      if (!linkedInodes.has(ino)) byteCount += blocks * 512;
      if (nlink > 1) linkedInodes.add(ino);
    });
  }
  return byteCount;
}

/** Deletes `directory` recursively, even if it contains read-only directories, as the Go module cache does. */
export async function deleteDirectory(directory: string): Promise<void> {
  try {
    await rm(directory, { recursive: true, force: true, maxRetries: 3 });
  } catch (error) {
    if (getSystemErrorCode(error) !== 'EACCES') throw error;
    await walkDirectory(directory, (path, stats) => stats.isDirectory() && chmod(joinBytePath(directory, path), 0o700));
    await rm(directory, { recursive: true, force: true });
  }
}

/**
 * Returns whether less than 1 MB is free under `directory`. git's error messages do not always identify a full
 * disk.
 */
export function isDiskFull(directory: string): boolean {
  const { bavail, bsize } = statfsSync(directory);
  return bavail * bsize < 2 ** 20;
}

export function formatByteCount(byteCount: number): string {
  const exponent = Math.min(Math.floor(Math.log2(Math.max(byteCount, 1)) / 10), 4);
  const value = byteCount / 1024 ** exponent;
  return `${value.toFixed(exponent > 0 && value < 10 ? 1 : 0)} ${['B', 'KB', 'MB', 'GB', 'TB'][exponent]}`;
}

function ignoreUnreadablePath<T>(read: () => T): T | undefined {
  try {
    return ignoreMissingFile(read);
  } catch (error) {
    if (getSystemErrorCode(error) === 'EACCES') return undefined;
    throw error;
  }
}
