import type { ErrorCode, Events, Inputs, Member, Outputs, TeamReport, UserConfig } from './generated.js';

export type * from './generated.js';

/** Returns `config` unchanged. It lets an editor check and complete the keys. */
export function defineConfig(config: UserConfig): UserConfig;

/** Connects to a repository's supervisor, and starts one if none is running. */
export function connect(options?: ConnectOptions): Promise<Client>;

export interface ConnectOptions {
  /** A directory in the repository. Defaults to the current directory. */
  cwd?: string;
  /** The output of `thrum feed --url`, in place of `cwd`. No supervisor is started. */
  url?: string;
  /** Replays the events after this `seq`. */
  since?: number;
  /** Receives each event once and in order, also across a reconnection. */
  onEvent?(event: FeedEvent): void;
  /**
   * How long to keep reconnecting after the connection is lost. 0 disables reconnection, and `Infinity` never stops.
   * Defaults to 10,000, or to 0 after this client has called `shutdown`. Reconnecting never starts a supervisor.
   */
  reconnectTimeoutMs?: number;
}

export interface Client {
  // These operations have several result types, and the input selects one.
  call(
    operation: 'status',
    input?: Inputs['status'] & { line?: false },
    options?: CallOptions,
  ): Promise<Extract<Outputs['status'], { unreadable: unknown }>>;
  call(
    operation: 'status',
    input: Inputs['status'] & { line: true },
    options?: CallOptions,
  ): Promise<Exclude<Outputs['status'], { unreadable: unknown }>>;
  call(
    operation: 'wake',
    input: Inputs['wake'] & { agent: string },
    options?: CallOptions,
  ): Promise<Exclude<Outputs['wake'], TeamReport>>;
  call(operation: 'wake', input: { all: true; force?: boolean }, options?: CallOptions): Promise<TeamReport>;
  call(operation: 'wait', input: Inputs['wait'] & { agent: string }, options?: CallOptions): Promise<Member>;
  call(
    operation: 'wait',
    input?: Inputs['wait'] & { agent?: undefined },
    options?: CallOptions,
  ): Promise<Exclude<Outputs['wait'], Member>>;
  /**
   * Resolves to the value that the command prints with `--json`, or rejects with a `ThrumError`. If the connection is
   * lost before the reply, it rejects with `supervisor_gone` and is not resent. A call that is made while the client
   * is reconnecting is sent once the connection is back.
   */
  call<Name extends keyof Inputs>(
    operation: Name,
    ...rest: object extends Inputs[Name]
      ? [input?: Inputs[Name], options?: CallOptions]
      : [input: Inputs[Name], options?: CallOptions]
  ): Promise<Outputs[Name]>;
  /** Closes the connection, stops reconnecting, and returns `closed`. */
  close(): Promise<void>;
  /** Resolves after `close()`, or when the client has stopped trying to reconnect. It never rejects. */
  closed: Promise<void>;
}

export interface CallOptions {
  /** Receives the progress messages and warnings that the command would print on stderr. */
  onNote?(text: string): void;
}

export type FeedEvent = {
  [Type in keyof Events]: { seq: number; at: string; type: Type; data: Events[Type] };
}[keyof Events];

export class ThrumError extends Error {
  constructor(code: ErrorCode, message: string, hint: string, details?: Record<string, unknown>);
  readonly code: ErrorCode;
  /** What the user can do about the error. */
  readonly hint: string;
  readonly details: Record<string, unknown>;
}
