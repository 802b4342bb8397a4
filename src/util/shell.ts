// Runs the commands that the config specifies. Each runs in its own process group, which is killed on a timeout.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { awaitWithTimeout } from './async.ts';
import type { Environment } from './environment.ts';
import { ThrumError } from './errors.ts';
import { sendSignal } from './signal.ts';
import { getLastLines } from './text.ts';
import { formatDuration } from './time.ts';

/** A script for `/bin/sh`, or a program followed by its arguments. */
export type ShellCommand = string | readonly string[];

export interface ShellOptions {
  cwd: string;
  env: Environment;
  timeoutMs: number;
  signal: AbortSignal;
}

interface ProcessOptions {
  cwd: string;
  env: NodeJS.ProcessEnv;
  timeoutMs: number;
  signal?: AbortSignal;
  /** The text for the command's stdin. */
  input?: string;
}

interface ProcessResult {
  /** The exit code or the name of the terminating signal. `undefined` after a timeout or an abort. */
  exitStatus: number | string | undefined;
  /** Waits until the output pipes close, or for `timeoutMs`, because a background child can keep them open. */
  waitForOutput(timeoutMs: number): Promise<unknown>;
  closePipes(): void;
}

const MAX_TAIL_LENGTH = 8000;
const MAX_STDOUT_LENGTH = 2 ** 20;
const REPORTED_LINE_COUNT = 60;
const SHELL_OUTPUT_TIMEOUT_MS = 200;
const FILTER_OUTPUT_TIMEOUT_MS = 500;

/**
 * Runs the shell script `command`. Returns `undefined` if it succeeds, or else a description of the failure with the
 * last lines of its output. Throws `interrupted` if `options.signal` aborts. A background child is left running.
 */
export async function runShell(command: string, options: ShellOptions): Promise<string | undefined> {
  let outputTail = '';
  const { exitStatus, waitForOutput } = await runProcess(command, options, (chunk) => {
    outputTail = (outputTail + chunk).slice(-MAX_TAIL_LENGTH);
  });
  if (exitStatus === 0) return undefined;
  if (exitStatus === undefined && options.signal.aborted) {
    throw new ThrumError('interrupted', `\`${command}\` was interrupted.`, 'Run the command again.');
  }
  await waitForOutput(SHELL_OUTPUT_TIMEOUT_MS);
  const failure =
    exitStatus === undefined
      ? `ran for over ${formatDuration(options.timeoutMs)}`
      : `ended with ${formatExitStatus(exitStatus)}`;
  return `\`${command}\` ${failure}.\n${getLastLines(outputTail, REPORTED_LINE_COUNT)}`.trim();
}

/**
 * Runs `command` with `options.input` on its stdin, and returns its stdout. Throws unless it exits with status 0
 * within `options.timeoutMs`. The error does not repeat `command`, which can contain a credential.
 */
export async function runFilter(command: ShellCommand, options: Omit<ProcessOptions, 'signal'>): Promise<string> {
  let stdout = '';
  let stderrTail = '';
  const { exitStatus, waitForOutput, closePipes } = await runProcess(command, options, (chunk, streamName, close) => {
    if (streamName === 'stderr') stderrTail = (stderrTail + chunk).slice(-MAX_TAIL_LENGTH);
    else if (stdout.length < MAX_STDOUT_LENGTH) stdout += chunk;
    else close();
  });
  await waitForOutput(FILTER_OUTPUT_TIMEOUT_MS);
  closePipes();
  if (exitStatus === 0) return stdout;
  if (exitStatus === undefined) throw new Error(`the command did not finish within ${options.timeoutMs / 1000} s`);
  throw new Error(`the command ended with ${formatExitStatus(exitStatus)} ${getLastLines(stderrTail, 2)}`.trim());
}

/**
 * Resolves when `command` itself exits. execa is not used, because it waits for every process that holds the output
 * pipes, and its timeout would then kill a server that a successful command started.
 */
async function runProcess(
  command: ShellCommand,
  { cwd, env, timeoutMs, signal, input }: ProcessOptions,
  handleOutput: (chunk: string, streamName: 'stdout' | 'stderr', closeStream: () => void) => void,
): Promise<ProcessResult> {
  const [file = '', ...args] = typeof command === 'string' ? ['/bin/sh', '-c', command] : command;
  const stdin = input === undefined ? 'ignore' : 'pipe';
  const child = spawn(file, args, { cwd, env, detached: true, stdio: [stdin, 'pipe', 'pipe'] });
  // A command need not read its input, so EPIPE is not a failure.
  child.stdin?.on('error', () => {}).end(input);
  for (const streamName of ['stdout', 'stderr'] as const) {
    const stream = child[streamName]?.setEncoding('utf8');
    stream?.on('data', (chunk: string) => handleOutput(chunk, streamName, () => stream.destroy()));
  }
  const pipesClosed = new Promise((resolve) => child.on('close', resolve));
  const exitArgs = await awaitWithTimeout(timeoutMs, once(child, 'exit', { signal })).catch((error) => {
    if (!signal?.aborted) throw error;
  });
  if (!exitArgs && child.pid && child.exitCode === null) sendSignal(-child.pid, 'SIGKILL');
  return {
    exitStatus: exitArgs ? (exitArgs[1] ?? exitArgs[0]) : undefined,
    waitForOutput: (outputTimeoutMs) => awaitWithTimeout(outputTimeoutMs, pipesClosed),
    closePipes: () => {
      for (const stream of child.stdio) stream?.destroy();
    },
  };
}

function formatExitStatus(exitStatus: number | string): string {
  return typeof exitStatus === 'number' ? `status ${exitStatus}` : exitStatus;
}
