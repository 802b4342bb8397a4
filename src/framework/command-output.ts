// Writes a command's result or error to the caller. The executable loads this file, so it must not import a library.
import { styleText } from 'node:util';
import type { CommandIo, Invocation } from '../protocol/frames.ts';
import { serializeError } from '../util/errors.ts';
import { sanitizeText } from '../util/text.ts';
import type { CommandSpec } from './operation.ts';

/** The current time and the terminal-dependent helpers that a `format` function receives. */
export interface Style {
  /** The current time, for relative times such as "5 minutes ago". */
  nowMs: number;
  colorize(color: 'red' | 'green' | 'yellow' | 'dim', text: string): string;
  /** Returns `storedText` unchanged for a pipe, and without control characters for a terminal. */
  text(storedText: string): string;
}

export interface CommandResult {
  input: Record<string, unknown>;
  output: unknown;
  /** The message for a call that was queued for another machine. `output` then does not match the output schema. */
  queuedMessage?: string;
}

/** Returns the style for the terminal of `invocation`, or for a pipe if it is omitted. */
export function createStyle(nowMs: number, invocation?: Pick<Invocation, 'terminal' | 'env'>): Style {
  const isTerminal = invocation?.terminal.output === true;
  const hasColor = isTerminal && !invocation.env.NO_COLOR && invocation.env.TERM !== 'dumb';
  return {
    nowMs,
    // The text is for the client's terminal, so this process's stdout must not be checked.
    colorize: (color, text) => (hasColor ? styleText(color, text, { validateStream: false }) : text),
    text: (storedText) => (isTerminal ? sanitizeText(storedText) : storedText),
  };
}

/** Writes the result of `spec` to `io`, as JSON or as text, and returns the exit code. */
export function writeResult(
  { spec, json }: { spec: Pick<CommandSpec, 'format' | 'getExitCode'>; json: boolean },
  { input, output, queuedMessage }: CommandResult,
  style: Style,
  io: CommandIo,
): number {
  const text = json ? JSON.stringify(output ?? null) : (queuedMessage ?? spec.format(output, style, input));
  if (text !== '') io.out(text.endsWith('\n') ? text : `${text}\n`);
  return queuedMessage ? 0 : (spec.getExitCode?.(output) ?? 0);
}

/** Writes `error` to stderr, and also to stdout as JSON if `argv` has `--json`. Returns the exit code. */
export function reportError(error: unknown, argv: readonly string[], io: CommandIo): number {
  const body = serializeError(error);
  if (hasFlag(argv, '--json')) io.out(`${JSON.stringify({ error: body })}\n`);
  io.err(sanitizeText(`thrum: ${body.message} [${body.code}]\n${body.hint}\n`));
  return body.code === 'usage' ? 2 : 1;
}

/** Returns whether `flag` occurs in `argv` before any `--`. */
export function hasFlag(argv: readonly string[], flag: string): boolean {
  const index = argv.indexOf(flag);
  return index !== -1 && !argv.slice(0, index).includes('--');
}
