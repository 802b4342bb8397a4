// Runs commands in the supervisor over its Unix socket. The bin loads this file, so it must not import a library.
import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import {
  type CommandIo,
  type Exit,
  type Invocation,
  PROTOCOL_VERSION,
  type Reply,
  type Request,
} from '../protocol/frames.ts';
import { getSocketPath, requireStateDirectory } from '../protocol/locations.ts';
import { SERVICE_VARIABLE } from '../util/environment.ts';
import { deserializeError, serializeError, ThrumError } from '../util/errors.ts';
import { type Build, getCurrentBuild } from '../util/installation.ts';
import { subscribeToLines } from '../util/lines.ts';

/** The process on whose behalf a command runs. The supervisor derives the caller's identity from it. */
export type CallerProcess = Pick<Invocation, 'cwd' | 'pid' | 'env' | 'terminal'>;

export interface CapturedExit extends Exit {
  stdout: string;
  stderr: string;
}

interface CaptureOptions {
  stdin?: string;
  /** Receives stderr as it arrives, in place of `CapturedExit.stderr`. */
  onStderr?: (text: string) => void;
  signal?: AbortSignal;
}

const MAX_START_ATTEMPT_COUNT = 5;
/** A supervisor exits when a newer build calls it, so a client that will not start its successor sends this build. */
const OLDEST_BUILD: Build = { version: '0', time: '' };

/** Runs `invocation` in the supervisor. Starts one if none is running, and replaces one of an older build. */
export async function runInSupervisor(stateDirectory: string, invocation: Invocation, io: CommandIo): Promise<Exit> {
  // stdin can be read only once, and a supervisor can exit after it has requested the text.
  let textPromise: Promise<string> | undefined;
  const read: CommandIo['read'] = (source) => (textPromise ??= io.read(source));
  for (let attemptIndex = 0; attemptIndex < MAX_START_ATTEMPT_COUNT; attemptIndex++) {
    const exit = await runIfListening(stateDirectory, invocation, { ...io, read }, getCurrentBuild());
    if (exit) return exit;
    const { startSupervisor } = await import('./start-supervisor.ts');
    await startSupervisor(stateDirectory, invocation);
  }
  throw new ThrumError(
    'no_supervisor',
    `The supervisor of ${stateDirectory} did not accept the command after ${MAX_START_ATTEMPT_COUNT} starts.`,
    'See `thrum daemon logs`.',
  );
}

/** Runs `invocation` in the running supervisor. Returns `undefined` if no supervisor accepted the command. */
export function runIfListening(
  stateDirectory: string,
  invocation: Invocation,
  io: CommandIo,
  build = OLDEST_BUILD,
): Promise<Exit | undefined> {
  if (!existsSync(stateDirectory)) return Promise.resolve(undefined);
  return new Promise((resolve, reject) => {
    const socketPath = getSocketPath(stateDirectory);
    const socket = connect(socketPath);
    const sendMessage = (message: object): boolean => socket.write(`${JSON.stringify(message)}\n`);
    sendMessage({ protocol: PROTOCOL_VERSION, build, ...invocation } satisfies Request);
    socket.on('error', ({ code, syscall }: NodeJS.ErrnoException) => {
      if (syscall === 'connect' && (code === 'EPERM' || code === 'EACCES'))
        reject(createBlockedError(socketPath, code));
      // After ECONNRESET or EPIPE, the supervisor has not read the request, so it is safe to send it again.
      else if (syscall === 'connect' || code === 'ECONNRESET' || code === 'EPIPE') resolve(undefined);
    });
    socket.on('close', () => reject(createDisconnectError()));
    if (io.signal?.aborted) socket.destroy();
    io.signal?.addEventListener('abort', () => socket.destroy());
    // stdout is buffered until the exit code arrives, so that `--json` never prints both a result and an error.
    let stdout = '';
    subscribeToLines(socket, (line) => {
      const reply = JSON.parse(line) as Reply;
      if ('out' in reply) stdout += reply.out;
      else if ('err' in reply) io.err(reply.err);
      else if ('retry' in reply) resolve(undefined);
      else if ('exit' in reply) {
        if (stdout !== '') io.out(stdout);
        resolve(reply);
      } else {
        io.read(reply.read).then(
          (text) => sendMessage({ text }),
          (error) => sendMessage({ error: serializeError(error) }),
        );
      }
    });
  });
}

/**
 * Runs the read-only command `argv` if a supervisor is running, and otherwise returns `undefined`. The command is
 * marked as the login service's, so that the supervisor does not load the config with the caller's environment.
 */
export async function queryIfRunning(
  stateDirectory: string,
  { cwd, pid, env, terminal }: CallerProcess,
  argv: string[],
  signal?: AbortSignal,
): Promise<CapturedExit | undefined> {
  const invocation = { argv, cwd, pid, env: { ...env, [SERVICE_VARIABLE]: '1' }, terminal };
  const { io, streams } = createCapturingIo({ signal });
  try {
    const exit = await runIfListening(stateDirectory, invocation, io);
    return exit && { ...exit, ...streams };
  } catch (error) {
    if (serializeError(error).code !== 'supervisor_gone') throw error;
    return undefined;
  }
}

/** Runs `invocation` in the supervisor without a terminal, and returns its exit code and output. */
export async function runAndCapture(invocation: Invocation, options: CaptureOptions = {}): Promise<CapturedExit> {
  const { io, streams } = createCapturingIo(options);
  const stateDirectory = requireStateDirectory(invocation.cwd, invocation.env);
  const exit = await runInSupervisor(stateDirectory, { ...invocation, terminal: { input: false, output: false } }, io);
  return { ...exit, ...streams };
}

/** Runs `argv` with `--json`, and returns the output or throws the error. `onProgress` receives stderr. */
export async function runForJson<Output>(
  { cwd, pid, env, terminal }: CallerProcess,
  argv: string[],
  onProgress?: (text: string) => void,
): Promise<Output> {
  // The error's text is dropped, because the caller that catches the error prints it.
  const onStderr = (text: string): void => (text.startsWith('thrum: ') ? undefined : onProgress?.(text));
  const { stdout } = await runAndCapture({ argv: [...argv, '--json'], cwd, pid, env, terminal }, { onStderr });
  const output = JSON.parse(stdout);
  if (output?.error) throw deserializeError(output.error);
  return output;
}

/** Returns an `io` that appends what it receives to `streams`. */
export function createCapturingIo({ stdin = '', onStderr, signal }: CaptureOptions = {}): {
  io: CommandIo;
  streams: { stdout: string; stderr: string };
} {
  const streams = { stdout: '', stderr: '' };
  const io: CommandIo = {
    out: (text) => (streams.stdout += text),
    err: onStderr ?? ((text) => (streams.stderr += text)),
    read: async () => stdin,
    signal,
  };
  return { io, streams };
}

function createDisconnectError(): ThrumError {
  return new ThrumError(
    'supervisor_gone',
    'The supervisor closed the connection before it sent an exit code, so the command may or may not have taken effect.',
    'Check with `thrum status`, then retry.',
  );
}

function createBlockedError(socketPath: string, systemErrorCode: string): ThrumError {
  return new ThrumError(
    'socket_blocked',
    `Connecting to the supervisor's socket ${socketPath} failed with ${systemErrorCode}; a sandbox may be denying it.`,
    'Run `thrum` as a command of its own, with no pipe or redirection.',
  );
}
