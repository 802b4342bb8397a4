// The messages that clients and the supervisor exchange. On the socket, each is one JSON value on one line.
import { z } from 'zod';
import type { AttachTarget } from '../tmux/attach.ts';
import type { Environment } from '../util/environment.ts';
import type { ErrorBody } from '../util/errors.ts';
import type { Build } from '../util/installation.ts';

export const PROTOCOL_VERSION = 1;

/** A command line, and the process that runs it. */
export interface Invocation {
  argv: string[];
  cwd: string;
  pid: number;
  env: Environment;
  /** Whether stdin and stdout are each a terminal. */
  terminal: { input: boolean; output: boolean };
  /** The operation's input. If present, `argv` contains only the command name, and `Exit` has a `result`. */
  input?: Record<string, unknown>;
}

/** The first message that a client sends. */
export interface Request extends Invocation {
  protocol: number;
  build: Build;
}

/** The last message that the supervisor sends for a command that it ran. */
export interface Exit {
  exit: number;
  attach?: AttachTarget | undefined;
  /** The value that `--json` would print. It is present only if the invocation has an `input`. */
  result?: { output: unknown } | { error: ErrorBody } | undefined;
}

/** A message from the supervisor. `retry` means that the supervisor is stopping, and has not run the command. */
export type Reply = { out: string } | { err: string } | { read: string } | { retry: true } | Exit;

/** The client's response to a `read` message. */
export type ReadResult = { text: string } | { error: ErrorBody };

/** The standard streams of a command's caller. */
export interface CommandIo {
  out(text: string): void;
  err(text: string): void;
  /** Returns the text of `source`, which is a path or `-` for stdin. */
  read(source: string): Promise<string>;
  /** Closes the connection when aborted, which cancels a command that is waiting. */
  signal?: AbortSignal | undefined;
}

/** The message that a new supervisor writes to descriptor 3 for the process that started it. */
export type StartReport = { ready: true } | { error: ErrorBody };

/** A file in `spool/`: a runtime hook that no supervisor received. The next supervisor applies it. */
export interface SpooledHook {
  event: string;
  payload: string;
  cwd: string;
  launchId: string | undefined;
  /** Whether the hook process denied the tool call itself, without a supervisor. */
  wasDenied?: boolean;
}

/** The output of a call that is queued for an offline machine. The pure annotation keeps zod out of the executable. */
export const queuedResultSchema = /* @__PURE__ */ (() =>
  z
    .object({
      status: z.literal('queued'),
      queued: z.literal(true),
      machine: z.string(),
      idempotency_key: z.string(),
      message: z.string(),
    })
    .meta({ id: 'Queued' }))();

export type QueuedResult = z.output<typeof queuedResultSchema>;
