import {
  closeSync,
  fsyncSync,
  type Mode,
  mkdirSync,
  type OpenMode,
  openSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  type Stats,
  statSync,
  writeFileSync,
} from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { ignoreMissingFile } from './errors.ts';

/** Replaces the file at `path` and syncs it. After a crash, the file has either the old or the new content. */
export function writeDurably(path: string, content: string | Uint8Array, mode = 0o600): void {
  replaceFile(path, content, { mode, flush: true });
  syncToDisk(dirname(path));
}

/**
 * Replaces the file at `path` atomically, and never writes through a symlink. Without `flush`, a power failure can
 * lose `content`, so omit `flush` only for files that can be regenerated.
 */
export function replaceFile(path: string, content: string | Uint8Array, { mode = 0o600, flush = false } = {}): void {
  const temporaryPath = join(dirname(path), `.${basename(path)}.tmp`);
  try {
    rmSync(temporaryPath, { force: true });
    writeFileSync(temporaryPath, content, { mode, flush, flag: 'wx' });
    renameSync(temporaryPath, path);
  } catch (error) {
    rmSync(temporaryPath, { force: true });
    throw error;
  }
}

export function syncToDisk(path: string): void {
  using file = openFile(path, 'r');
  fsyncSync(file.descriptor);
}

export function ensurePrivateDirectory(...segments: string[]): string {
  const path = join(...segments);
  mkdirSync(path, { recursive: true, mode: 0o700 });
  return path;
}

export function readTextIfExists(path: string): string | undefined {
  return ignoreMissingFile(() => new TextDecoder().decode(readFileSync(path)));
}

export function statIfExists(path: string): Stats | undefined {
  return ignoreMissingFile(() => statSync(path, { throwIfNoEntry: false }));
}

/** Returns a string of the inode, size and modification time of `path`, or an empty string if the file is missing. */
export function getFileFingerprint(path: string): string {
  const stats = statIfExists(path);
  return stats ? `${stats.ino}:${stats.size}:${stats.mtimeMs}` : '';
}

export function isInside(path: string, directory: string): boolean {
  return path === directory || path.startsWith(directory.endsWith(sep) ? directory : directory + sep);
}

/** Resolves the symlinks in the longest prefix of `path` that exists. */
export function resolveRealPath(path: string): string {
  return ignoreMissingFile(() => realpathSync.native(path)) ?? join(resolveRealPath(dirname(path)), basename(path));
}

export interface OpenFile extends Disposable {
  readonly descriptor: number;
}

/** Opens `path` synchronously for a `using` declaration, which closes the descriptor at the end of its block. */
export function openFile(path: string, flags: OpenMode, mode?: Mode): OpenFile {
  const descriptor = openSync(path, flags, mode);
  return { descriptor, [Symbol.dispose]: () => closeSync(descriptor) };
}

/** Resolves `path` against `base`, and expands a leading `~`, because no shell processes the config file. */
export function resolveConfigPath(base: string, path: string): string {
  return resolve(
    base,
    path.replace(/^~(?=\/|$)/, () => homedir()),
  );
}
