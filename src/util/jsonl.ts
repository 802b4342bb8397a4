// Files with one JSON value on each line. A crash during an append can leave a partial last line, without a line feed.
import { appendFileSync, fdatasyncSync, fstatSync, ftruncateSync, readSync } from 'node:fs';
import { dirname } from 'node:path';
import { openFile, statIfExists, syncToDisk, writeDurably } from './files.ts';

export const NEWLINE = 0x0a;
const CHUNK_BYTES = 2 ** 20;

/**
 * Yields each line of the file at `path` from `startOffset` on, with its line feed if it has one. A file can exceed
 * V8's maximum string length (512 MB) and the limit of `readFile` (2 GB), so it is read in chunks.
 */
export function* readLines(path: string, startOffset = 0): Generator<Buffer> {
  using file = openFile(path, 'r');
  const partialLine: Buffer[] = [];
  for (let offset = startOffset; ;) {
    const remainingBytes = Math.max(0, fstatSync(file.descriptor).size - offset);
    const chunk = readRange(file.descriptor, offset, Math.min(CHUNK_BYTES, remainingBytes));
    if (chunk.length === 0) break;
    offset += chunk.length;
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE) + 1; end > 0; start = end, end = chunk.indexOf(NEWLINE, end) + 1) {
      const line = chunk.subarray(start, end);
      yield partialLine.length > 0 ? Buffer.concat([...partialLine.splice(0), line]) : line;
    }
    if (start < chunk.length) partialLine.push(chunk.subarray(start));
  }
  if (partialLine.length > 0) yield Buffer.concat(partialLine);
}

/** Returns the value of `line`, or `undefined` if it is not valid JSON. */
export function parseJsonLine<Value>(line: string): Value | undefined {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

/**
 * Appends one line for each of `values` to the file at `path`, and syncs it. A partial last line is terminated first,
 * so that it cannot corrupt the next one. If a write fails, the file is truncated to its previous size.
 */
export function appendJsonLines(path: string, values: readonly unknown[]): void {
  using file = openFile(path, 'a+', 0o600);
  const { size } = fstatSync(file.descriptor);
  try {
    if (size > 0 && readRange(file.descriptor, size - 1, 1)[0] !== NEWLINE) appendFileSync(file.descriptor, '\n');
    // Each value has its own write, because all of them together can exceed the maximum string length.
    for (const value of values) appendFileSync(file.descriptor, `${JSON.stringify(value)}\n`);
    fdatasyncSync(file.descriptor);
  } catch (error) {
    ftruncateSync(file.descriptor, size);
    throw error;
  }
  if (size === 0) syncToDisk(dirname(path));
}

/**
 * Atomically replaces each line of the file at `path` with the result of `transform`, or removes the line if the result
 * is `null`. A line includes its line feed. Does nothing if the file is missing.
 */
export function rewriteLines(path: string, transform: (line: Buffer, offset: number) => Buffer | null): void {
  if (!statIfExists(path)) return;
  const newLines: Buffer[] = [];
  let offset = 0;
  for (const line of readLines(path)) {
    const newLine = transform(line, offset);
    if (newLine) newLines.push(newLine);
    offset += line.length;
  }
  writeDurably(path, Buffer.concat(newLines));
}

/** Returns at most `byteCount` bytes of the open file `descriptor`, starting at `offset`. */
export function readRange(descriptor: number, offset: number, byteCount: number): Buffer {
  const bytes = Buffer.allocUnsafe(byteCount);
  return bytes.subarray(0, readSync(descriptor, bytes, 0, byteCount, offset));
}
