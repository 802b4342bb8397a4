// The standard streams and the invocation of the current process.
import { createReadStream, writeSync } from 'node:fs';
import { isatty } from 'node:tty';
import type { CommandIo, Invocation } from '../protocol/frames.ts';
import type { Environment } from '../util/environment.ts';
import { getErrorMessage, getSystemErrorCode, ThrumError } from '../util/errors.ts';
import { decodeText, MAX_TEXT_BYTES } from '../util/text.ts';

export const stdio: CommandIo = {
  out: (text) => writeText(1, text),
  err: (text) => writeText(2, text),
  read: (source) => readText(source, MAX_TEXT_BYTES),
};

/** Returns an invocation of `argv` with the directory, environment and terminal of this process. */
export function createInvocation(argv: string[]): Invocation {
  const terminal = { input: isatty(0), output: isatty(1) };
  return { argv, cwd: getWorkingDirectory(), pid: process.pid, env: { ...process.env } as Environment, terminal };
}

/** Returns the UTF-8 text of `source`, which is a path or `-` for stdin. Throws if it exceeds `maxBytes`. */
export async function readText(source: string, maxBytes: number): Promise<string> {
  const sourceName = source === '-' ? 'The input' : source;
  const chunks: Buffer[] = [];
  let byteCount = 0;
  try {
    for await (const chunk of source === '-' ? process.stdin : createReadStream(source)) {
      byteCount += chunk.length;
      if (byteCount > maxBytes) break;
      chunks.push(chunk);
    }
  } catch (error) {
    const message = `${sourceName} cannot be read: ${getErrorMessage(error)}`;
    throw new ThrumError('unreadable', message, 'Check the path, and retry.');
  }
  if (byteCount > maxBytes) {
    const message = `${sourceName} is over the limit of ${maxBytes / 2 ** 20} MB: it has at least ${byteCount} bytes.`;
    throw new ThrumError('too_large', message, 'Shorten it, and retry.');
  }
  return decodeText(Buffer.concat(chunks), sourceName);
}

/** Falls back to `PWD`, because `process.cwd()` throws in a worktree that has been removed. */
function getWorkingDirectory(): string {
  try {
    return process.cwd();
  } catch {
    return process.env.PWD ?? '/';
  }
}

/** Writes all of `text` synchronously. Initializing `process.stdout` would make a command about 10% slower. */
function writeText(descriptor: number, text: string): void {
  const bytes = Buffer.from(text);
  for (let offset = 0; offset < bytes.length;) {
    try {
      offset += writeSync(descriptor, bytes, offset);
    } catch (error) {
      if (getSystemErrorCode(error) === 'EPIPE') process.exit(0);
      if (getSystemErrorCode(error) !== 'EAGAIN') throw error;
      // The descriptor is non-blocking and its buffer is full, so sleep for 1 ms.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}
