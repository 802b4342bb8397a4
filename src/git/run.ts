import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import type { Environment } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';

export interface GitOptions {
  input?: string | Uint8Array | AsyncIterable<string | Uint8Array>;
  env?: Environment;
}

const GIT_TIMEOUT_MS = 10 * 60_000;

/** Lets git run in a git directory whose checkout is missing, by overriding a submodule's `core.worktree`. */
export const NO_WORK_TREE_ENVIRONMENT: Readonly<Environment> = { GIT_WORK_TREE: '.' };

/**
 * Runs git, and returns its stdout without the final line feed. Throws `git_failed`. `cwd` must be the root of a
 * checkout or a git directory, because discovery of an enclosing repository is disabled.
 */
export async function runGit(cwd: string, args: readonly string[], options: GitOptions = {}): Promise<string> {
  return (await readGitBytes(cwd, args, options)).toString().replace(/\n$/, '');
}

/** Returns the result of `runGit`, or `undefined` if git fails. */
export function tryGit(cwd: string, args: readonly string[]): Promise<string | undefined> {
  return runGit(cwd, args).catch(() => undefined);
}

export async function readGitBytes(cwd: string, args: readonly string[], options: GitOptions = {}): Promise<Buffer> {
  return Buffer.concat(await Array.fromAsync(streamGit(cwd, args, options)));
}

/** Returns the NUL-terminated records of git's output decoded as latin1, which preserves non-UTF-8 paths. */
export async function readGitRecords(cwd: string, args: readonly string[], options?: GitOptions): Promise<string[]> {
  return splitRecords((await readGitBytes(cwd, args, options)).toString('latin1'));
}

export function splitRecords(output: string): string[] {
  return output.split('\0').slice(0, -1);
}

/** Parses `ls-files --stage` or `ls-tree` records. Returns, by path, the result of `parseColumns` for each record. */
export function parseEntryRecords<Entry>(
  records: readonly string[],
  parseColumns: (columns: string[]) => Entry,
): Map<string, Entry> {
  const entries = new Map<string, Entry>();
  for (const record of records) {
    const tabIndex = record.indexOf('\t');
    entries.set(record.slice(tabIndex + 1), parseColumns(record.slice(0, tabIndex).split(' ')));
  }
  return entries;
}

export function encodeGitRecords(records: readonly string[]): Buffer {
  return Buffer.from(records.map((record) => `${record}\0`).join(''), 'latin1');
}

/** Yields git's stdout in chunks. Throws after the last chunk if git failed, or if reading `input` failed. */
export async function* streamGit(
  cwd: string,
  args: readonly string[],
  { input, env }: GitOptions = {},
): AsyncGenerator<Buffer> {
  // With `safe.bareRepository=explicit`, git does not discover a git directory that is the working directory.
  const location = isGitDirectory(cwd) ? ['-C', cwd, '--git-dir=.'] : ['-C', cwd];
  const child = spawn('git', [...location, ...args], {
    env: {
      ...process.env,
      GIT_OPTIONAL_LOCKS: '0',
      GIT_TERMINAL_PROMPT: '0',
      GIT_CEILING_DIRECTORIES: dirname(cwd),
      LC_ALL: 'C',
      ...env,
    },
    timeout: GIT_TIMEOUT_MS,
  });
  const results = Promise.allSettled([once(child, 'close'), text(child.stderr), writeInput(child.stdin, input)]);
  try {
    yield* child.stdout;
  } finally {
    await results;
  }
  const [exit, stderr, write] = await results;
  if (exit.status === 'fulfilled' && child.exitCode === 0 && write.status === 'fulfilled') return;
  const command = args.find((word, index) => !word.startsWith('-') && args[index - 1] !== '-c');
  const failure = [exit, write].find((result) => result.status === 'rejected')?.reason?.message;
  const output = stderr.status === 'fulfilled' ? stderr.value.trim() : '';
  const cause = output || failure || `it exited with ${child.signalCode ?? `status ${child.exitCode}`}`;
  throw new ThrumError(
    'git_failed',
    `git ${command} failed in ${cwd}: ${cause}`,
    'Fix the error that git reports, then retry.',
    {
      status: child.exitCode ?? undefined,
    },
  );
}

async function writeInput(stdin: NodeJS.WritableStream, input: GitOptions['input']): Promise<void> {
  if (typeof input === 'object' && Symbol.asyncIterator in input) return pipeline(input, stdin);
  // git may exit without reading its input. Its exit status reports whether that is a failure.
  stdin.on('error', () => {}).end(input ?? '');
}

function isGitDirectory(directory: string): boolean {
  return !existsSync(`${directory}/.git`) && existsSync(`${directory}/HEAD`);
}
