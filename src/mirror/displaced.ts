// No check can prove that a file is unchanged at the instant it is replaced, and a process that has it open can write
// to it afterwards. So the mirror unlinks no user's file: it moves the inode to `displaced/`, where retention.ts
// monitors it.
import { constants, copyFileSync, linkSync, lstatSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { swapSync } from 'fs-native-extensions';
import { ensureRealDirectory, WORKSPACE_DIRECTORY_NAME } from '../snapshots/index.ts';
import { getSystemErrorCode, ignoreMissingFile } from '../util/errors.ts';
import { ensurePrivateDirectory, statIfExists, syncToDisk } from '../util/files.ts';
import { generateId } from '../util/ids.ts';
import { getTimestamp } from '../util/time.ts';
import { computeSha256, type ItemRef, type MirrorContext } from './context.ts';

declare module 'fs-native-extensions' {
  export function swapSync(from: string, to: string): void;
}

const DIRECTORY_NAME = 'displaced';
/** The error codes of a file system with no hard links, or no atomic exchange. */
const UNSUPPORTED_CODES: ReadonlySet<string> = new Set(['EINVAL', 'ENOSYS', 'ENOTSUP', 'EPERM']);

/** The item changed on this machine after the write was planned. Nothing was overwritten. */
export class ConcurrentModificationError extends Error {}

export interface Target extends ItemRef {
  path: string;
  /** The content that the caller has just read at `path`, or `null` if there was no file. */
  expected: Buffer | null;
}

/** Puts `content` at `target.path`, or removes the file if `content` is `null`, and retains the previous inode. */
export function displaceFile(
  context: MirrorContext,
  target: Target,
  content: Buffer | null,
  defaultMode = 0o644,
): void {
  const { path, expected } = target;
  if (!expected && !content) return;
  // Content from a peer is never executable, even where the previous file was.
  const mode = (statIfExists(path)?.mode ?? defaultMode) & 0o666;
  const id = expected ? recordDisplacement(context, target, expected, content) : generateId();
  try {
    runOnSameFileSystem(context, id, (retainedPath) => {
      if (!content) return renameSync(path, retainedPath);
      try {
        writeFileSync(retainedPath, content, { mode, flush: true, flag: 'wx' });
      } catch (error) {
        rmSync(retainedPath, { force: true });
        throw error;
      }
      if (expected) return exchangeFiles(retainedPath, path);
      using _ = { [Symbol.dispose]: () => rmSync(retainedPath) };
      createExclusively(retainedPath, path);
    });
  } catch (error) {
    if (getSystemErrorCode(error) !== 'EEXIST' && getSystemErrorCode(error) !== 'ENOENT') throw error;
    throw new ConcurrentModificationError(`${path} was created or removed during the write.`, { cause: error });
  }
  syncToDisk(dirname(path));
}

/** Retains the inode at `target.path` through a second link, for a file that another module is about to replace. */
export function retainFile(context: MirrorContext, target: Target): void {
  if (!target.expected) return;
  const id = recordDisplacement(context, target, target.expected, null);
  runOnSameFileSystem(context, id, (retainedPath) => createExclusively(target.path, retainedPath));
}

/** Returns the path of the retained file `id`, if it exists. */
export function findDisplacedPath({ stateDirectory, root }: MirrorContext, id: string): string | undefined {
  return [stateDirectory, join(root, WORKSPACE_DIRECTORY_NAME)]
    .map((base) => join(base, DIRECTORY_NAME, id))
    .find((path) => ignoreMissingFile(() => lstatSync(path)));
}

export function deleteDisplacedFiles(context: MirrorContext, ids: readonly string[]): void {
  if (ids.length === 0) return;
  for (const path of ids.flatMap((id) => findDisplacedPath(context, id) ?? [])) rmSync(path, { recursive: true });
  context.store.transact((transaction) => {
    for (const id of ids) context.displacedTable.delete(transaction, id);
  });
}

/** Returns a file name that needs no quoting in a shell command. */
export function formatStashId(prefix: string, discriminator: string, name: string): string {
  const suffix = basename(name).replace(/[^\w.-]+/g, '_');
  return `${prefix}.${discriminator}.${suffix.slice(-60)}`;
}

export function readFileIfExists(path: string): Buffer | null {
  return ignoreMissingFile(() => readFileSync(path)) ?? null;
}

/**
 * Stores a `DisplacedFile` and returns its id. It runs before the file moves, so a crash leaves no inode unmonitored.
 */
function recordDisplacement(
  context: MirrorContext,
  { kind, name }: ItemRef,
  expected: Buffer,
  content: Buffer | null,
): string {
  const id = formatStashId('replaced', generateId(8), name);
  const hashes = { hash: computeSha256(expected), stagedHash: content && computeSha256(content) };
  const record = { id, kind, name, at: getTimestamp(context.clock), ...hashes };
  context.store.transact((transaction) => context.displacedTable.put(transaction, id, record));
  return id;
}

/**
 * Calls `operation` with a retention path on the target's file system, because an inode cannot move between file
 * systems. Tries the state directory first, which `git clean` does not affect.
 */
function runOnSameFileSystem(context: MirrorContext, id: string, operation: (retainedPath: string) => void): void {
  const preferredPath = join(ensurePrivateDirectory(context.stateDirectory, DIRECTORY_NAME), id);
  try {
    operation(preferredPath);
  } catch (error) {
    if (getSystemErrorCode(error) !== 'EXDEV') throw error;
    rmSync(preferredPath, { force: true });
    operation(join(ensureRealDirectory(context.root, WORKSPACE_DIRECTORY_NAME, DIRECTORY_NAME), id));
  }
}

function exchangeFiles(stagedPath: string, path: string): void {
  try {
    swapSync(stagedPath, path);
  } catch (error) {
    if (!UNSUPPORTED_CODES.has(getSystemErrorCode(error) ?? '')) throw error;
    const temporaryPath = `${stagedPath}.tmp`;
    renameSync(stagedPath, temporaryPath);
    using _ = { [Symbol.dispose]: () => rmSync(temporaryPath) };
    renameSync(path, stagedPath);
    createExclusively(temporaryPath, path);
  }
}

/** Throws `EEXIST` if `path` exists. */
function createExclusively(sourcePath: string, path: string): void {
  try {
    linkSync(sourcePath, path);
  } catch (error) {
    if (!UNSUPPORTED_CODES.has(getSystemErrorCode(error) ?? '')) throw error;
    copyFileSync(sourcePath, path, constants.COPYFILE_EXCL);
  }
}
