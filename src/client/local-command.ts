// Commands that run in the caller's process, because they need its terminal or must work without a supervisor.
import { z } from 'zod';
import type { ParsedCommand } from '../framework/command-line.ts';
import { createStyle, writeResult } from '../framework/command-output.ts';
import { parseInput } from '../framework/inputs.ts';
import type { CommandSpec } from '../framework/operation.ts';
import type { CommandIo, Invocation } from '../protocol/frames.ts';
import { requireStateDirectory } from '../protocol/locations.ts';
import { findRunningSupervisor } from '../protocol/lock-holder.ts';
import type { Awaitable } from '../util/async.ts';
import { stdio } from './stdio.ts';

export interface LocalCall extends Invocation {
  io: CommandIo;
  json: boolean;
}

/**
 * The executable part of a local command. A handler that has an operation's name wraps that operation: the syntax
 * comes from the manifest, and `input` has only the keys that the handler must validate itself.
 */
export interface CommandHandler<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodType = z.ZodType>
  extends Pick<CommandSpec<Input, Output>, 'name' | 'input' | 'output' | 'format' | 'getExitCode'> {
  run(call: LocalCall, input: z.output<Input>): Awaitable<z.output<Output>>;
}

export interface LocalCommand<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodType = z.ZodType>
  extends CommandSpec<Input, Output>,
    Pick<CommandHandler<Input, Output>, 'run'> {}

export function defineLocalCommand<Input extends z.ZodObject, Output extends z.ZodType>(
  command: LocalCommand<Input, Output>,
): LocalCommand<Input, Output> {
  return command;
}

export function defineOperationWrapper<Input extends z.ZodObject, Output extends z.ZodType>(
  handler: CommandHandler<Input, Output>,
): CommandHandler<Input, Output> {
  return handler;
}

/** Defines `thrum daemon <verb>`, which runs `action` and then prints the state of the supervisor. */
export function defineDaemonCommand(
  verb: string,
  summary: string,
  action: (call: LocalCall) => Awaitable<void>,
): LocalCommand {
  return defineLocalCommand({
    name: `daemon.${verb}`,
    group: 'maintain',
    summary,
    example: `thrum daemon ${verb}`,
    input: z.object({}),
    output: () =>
      z.object({ running: z.boolean(), pid: z.number().nullable(), version: z.string().nullable(), home: z.string() }),
    run: async (call) => {
      await action(call);
      const stateDirectory = getStateDirectory(call);
      const { pid = null, version = null } = findRunningSupervisor(stateDirectory) ?? {};
      return { running: pid !== null, pid, version, home: stateDirectory };
    },
    format: ({ running, pid }) => (running ? `The supervisor is running as pid ${pid}.` : 'The supervisor is stopped.'),
  });
}

/** Validates the parsed input, runs `handler`, prints its result and returns the exit code. */
export async function runHandler(
  handler: CommandHandler,
  { input: rawInput, json }: Pick<ParsedCommand<unknown>, 'input' | 'json'>,
  invocation: Invocation,
): Promise<number> {
  const declaredEntries = Object.entries(rawInput).filter(([key]) => Object.hasOwn(handler.input.shape, key));
  const input = parseInput(handler.name, handler.input, Object.fromEntries(declaredEntries));
  const output = await handler.run({ ...invocation, io: stdio, json }, input);
  return writeResult({ spec: handler, json }, { input, output }, createStyle(Date.now(), invocation), stdio);
}

/** Returns the caller's state directory. Throws `no_repository` outside a git checkout. */
export function getStateDirectory({ cwd, env }: Invocation): string {
  return requireStateDirectory(cwd, env);
}

/** Writes `question` to stderr, and returns the next line of stdin, trimmed. Returns `''` at the end of stdin. */
export async function readAnswer(question: string): Promise<string> {
  const { createInterface } = await import('node:readline/promises');
  using lineReader = createInterface({ input: process.stdin, output: process.stderr, terminal: false });
  const endOfInput = new Promise<string>((resolve) => lineReader.once('close', () => resolve('')));
  return (await Promise.race([lineReader.question(question), endOfInput])).trim();
}

/** Returns whether the user answers `question` with "y" or "yes". */
export async function requestConfirmation(question: string): Promise<boolean> {
  return /^y(es)?$/i.test(await readAnswer(`${question} [y/N] `));
}
