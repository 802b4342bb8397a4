// The files of a launch that adapters write and read: generated config, adapter state and transcripts.
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { z } from 'zod';
import { ensurePrivateDirectory, openFile, readTextIfExists, statIfExists } from '../util/files.ts';
import { parseJsonLine, readRange } from '../util/jsonl.ts';

const STATE_FILE = 'notes.json';
const DEFAULT_TAIL_BYTES = 256 * 1024;

/** Writes `content` to the file `name` in `launchDirectory`, and returns the path. An object is written as JSON. */
export function writeLaunchFile(launchDirectory: string, name: string, content: string | object): string {
  const path = join(launchDirectory, name);
  ensurePrivateDirectory(dirname(path));
  writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content));
  return path;
}

/** Returns the adapter's state for a launch. The state is on disk, because a launch can outlive the supervisor. */
export function readLaunchState<State extends object>(launchDirectory: string | undefined): Partial<State> {
  return JSON.parse((launchDirectory && readTextIfExists(join(launchDirectory, STATE_FILE))) || '{}');
}

/** Merges `patch` into the adapter's state. Does nothing without a `launchDirectory`. */
export function updateLaunchState<State extends object>(
  launchDirectory: string | undefined,
  patch: Partial<State>,
): void {
  if (launchDirectory) writeLaunchFile(launchDirectory, STATE_FILE, { ...readLaunchState(launchDirectory), ...patch });
}

/** Returns the size in bytes of the transcript at `path`, or 0 if there is none. */
export function getTranscriptSize(path: string | undefined): number {
  return (path && statIfExists(path)?.size) || 0;
}

/** Returns the lines in the last `maxBytes` of `path`, from `offset` on. The first and the last can be incomplete. */
export function readTranscriptLines(path: string | undefined, offset: number, maxBytes: number): string[] {
  const size = getTranscriptSize(path);
  const start = Math.max(offset, size - maxBytes);
  if (!path || start >= size) return [];
  using file = openFile(path, 'r');
  return readRange(file.descriptor, start, size - start)
    .toString()
    .split('\n');
}

/** Returns the entries of the JSONL transcript at `path` that match `schema`, within the last `maxBytes`. */
export function readTranscriptEntries<Entry>(
  path: string | undefined,
  schema: z.ZodType<Entry>,
  offset = 0,
  maxBytes = DEFAULT_TAIL_BYTES,
): Entry[] {
  return readTranscriptLines(path, offset, maxBytes).flatMap(
    (line) => schema.safeParse(parseJsonLine(line)).data ?? [],
  );
}
