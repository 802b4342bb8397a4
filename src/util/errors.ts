import type { ErrorCode } from './error-codes.ts';

export interface ErrorBody {
  code: ErrorCode;
  message: string;
  hint: string;
  [detail: string]: unknown;
}

/** An error that the user can act on. `message` states the cause, and `hint` the next step. */
export class ThrumError extends Error {
  override readonly name = 'ThrumError';
  readonly code: ErrorCode;
  readonly hint: string;
  readonly details: Record<string, unknown>;

  constructor(code: ErrorCode, message: string, hint: string, details: Record<string, unknown> = {}) {
    super(message);
    this.code = code;
    this.hint = hint;
    this.details = details;
  }
}

export function serializeError(error: unknown): ErrorBody {
  if (isThrumError(error)) {
    return { code: error.code, message: error.message, hint: error.hint, ...error.details };
  }
  if (getSystemErrorCode(error) === 'ENOSPC') {
    return {
      code: 'disk_full',
      message: `The disk is full: ${getErrorMessage(error)}`,
      hint: 'Free disk space and retry.',
    };
  }
  return {
    code: 'internal',
    message: getErrorMessage(error),
    hint: 'See `thrum daemon logs`, and run `thrum doctor`.',
  };
}

/** Avoids `instanceof ThrumError`, because the executable and each bundle have separate copies of the class. */
function isThrumError(error: unknown): error is ThrumError {
  return error instanceof Error && error.name === 'ThrumError';
}

export function deserializeError({ code, message, hint, ...details }: ErrorBody): ThrumError {
  return new ThrumError(code, message, hint, details);
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function getSystemErrorCode(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** Returns the result of `read`, or `undefined` if it throws `ENOENT` or `ENOTDIR`. */
export function ignoreMissingFile<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (getSystemErrorCode(error) === 'ENOENT' || getSystemErrorCode(error) === 'ENOTDIR') return undefined;
    throw error;
  }
}

/** Returns a `usage` error whose hint points to the help of `command`, an operation name such as `tmux.start`. */
export function createUsageError(message: string, command: string): ThrumError {
  return new ThrumError('usage', message, `See \`thrum ${command.replaceAll('.', ' ')} --help\`.`.replace('  ', ' '));
}
