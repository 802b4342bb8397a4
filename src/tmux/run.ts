import { execa } from 'execa';
import { awaitWithTimeout } from '../util/async.ts';
import { type Environment, pickBasicVariables } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';

export type TmuxCommand = readonly string[];

export interface RunOptions {
  input?: string;
  /**
   * The server's environment if this call starts it. Only the basic variables are passed, so the server gets no secret.
   */
  environment?: Environment;
  timeoutMs?: number;
}

/** Set for every client, so it is in the global environment of a server that thrum started. */
export const NEW_SERVER_VARIABLE = 'THRUM_NEW_SERVER';

const NO_SERVER_PATTERN =
  /no server running|error connecting to .*No such file|server exited|lost server|no current target/;

/** Runs `commands` as one sequence, which tmux executes atomically and stops at the first error. Returns stdout. */
export async function runTmux(
  socket: string,
  commands: readonly TmuxCommand[],
  options: RunOptions = {},
): Promise<string> {
  const { input, environment, timeoutMs = 2000 } = options;
  const args = commands.flatMap((command) => [';', ...command.map(escapeSemicolon)]).slice(1);
  // Without -u, tmux turns tabs and non-ASCII text into underscores when no locale is set.
  const client = execa('tmux', ['-u', '-S', socket, ...args], {
    env: { ...pickBasicVariables(process.env), ...pickBasicVariables(environment ?? {}), [NEW_SERVER_VARIABLE]: '1' },
    extendEnv: false,
    reject: false,
    ...(input === undefined ? { stdin: 'ignore' } : { input }),
  });
  // execa's `timeout` option waits for stdout to close, and a server suspended by SIGSTOP keeps it open.
  const result = await awaitWithTimeout(timeoutMs, client);
  if (!result) {
    client.kill('SIGKILL');
    throw createTmuxUnknownError(`the tmux server at ${socket} did not answer within ${timeoutMs / 1000} s`);
  }
  if (!result.failed) return result.stdout;
  if (result.code === 'ENOENT')
    throw new ThrumError('tmux_missing', 'The program "tmux" was not found on PATH.', 'Install tmux 3.2 or newer.');
  const code = NO_SERVER_PATTERN.test(result.stderr) ? 'tmux_no_server' : 'tmux_failed';
  throw new ThrumError(
    code,
    `A tmux command failed on socket ${socket}: ${result.stderr || result.shortMessage}`,
    'Run `thrum doctor`.',
  );
}

/** Returns the `unknown` error for a probe that failed. `reason` is a clause that follows "because". */
export function createTmuxUnknownError(
  reason: string,
  hint = 'Check the tmux server with `tmux ls`, then retry.',
): ThrumError {
  return new ThrumError(
    'unknown',
    `The state of the tmux session is unknown, because ${reason}. Nothing was started or removed.`,
    hint,
  );
}

export function isNoServerError(error: unknown): boolean {
  return error instanceof ThrumError && error.code === 'tmux_no_server';
}

/** Escapes a trailing semicolon in `argument`, which tmux would parse as a command separator. */
function escapeSemicolon(argument: string): string {
  return argument.endsWith(';') ? `${argument.slice(0, -1)}\\;` : argument;
}
