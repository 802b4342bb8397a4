// An operation is one definition, from which the command line, HTTP, the feed, MCP and the reference are derived.
import { z } from 'zod';
import type { Access, CommandSyntax, JsonSchema, ManifestEntry, McpExposure } from '../protocol/manifest.ts';
import type { Awaitable } from '../util/async.ts';
import type { Call } from './call.ts';
import type { Style } from './command-output.ts';

/** A command without its handler. Operations and the commands that run in the client both extend it. */
export interface CommandSpec<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodType = z.ZodType>
  extends CommandSyntax {
  /** Keys are snake_case. */
  input: Input;
  /** Returns the schema of the result. It is a function so that the supervisor does not build every schema at start. */
  output(): Output;
  /** Returns the text that the command prints without `--json`. */
  format(output: z.output<Output>, style: Style, input: z.output<Input>): string;
  getExitCode?(output: z.output<Output>): number;
}

export interface OperationSpec<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodType = z.ZodType>
  extends CommandSpec<Input, Output> {
  access: Access;
  /** Whether runtimes may run the command without a permission dialog. */
  preApproved?: boolean;
  /** Runs with the last valid config if the file is invalid. Set it on operations that only read or that save work. */
  allowInvalidConfig?: boolean;
  mcp?: McpExposure;
  /** A route in addition to `POST /api/<name>`. A `:key` in `path` supplies the input of that key. */
  http?: { method: 'GET' | 'POST'; path: string };
  /**
   * Allows another machine to run the operation here, so the input must contain no command, path or environment.
   * `agent`: a call is forwarded to the machine in the input `on`, or else to the owner of the input `agent`.
   * `commitment`: a call is forwarded to the owner of the input `id`. `explicit`: the handler selects the machine.
   */
  routing?: 'agent' | 'commitment' | 'explicit';
}

/** `Context` is the private state and the dependencies of the module that lists the operation. */
export interface Operation<Context, Input extends z.ZodObject = z.ZodObject, Output extends z.ZodType = z.ZodType>
  extends OperationSpec<Input, Output> {
  run(context: Context, call: Call, input: z.output<Input>): Awaitable<z.output<Output>>;
}

/** An operation of a constructed module. */
export interface BoundOperation extends OperationSpec {
  run(call: Call, input: Record<string, unknown>): unknown;
}

/** Finds operations by name, for callers that receive a name at run time: remote calls and a user's stored answers. */
export interface OperationRegistry {
  findOperation(name: string): BoundOperation | undefined;
}

/** Infers the types of `operation`. Annotate only the first parameter of `run`; the schemas determine the rest. */
export function defineOperation<Context, Input extends z.ZodObject, Output extends z.ZodType>(
  operation: Operation<Context, Input, Output>,
): Operation<Context, Input, Output> {
  return operation;
}

/** Returns the schema of the input as callers supply it, before defaults and conversions. */
export function buildInputJsonSchema({ input }: Pick<CommandSpec, 'input'>): JsonSchema {
  return { ...convertToJsonSchema(input), additionalProperties: false };
}

/** Converts `schema` so that objects allow unlisted keys, since a later release can add some. */
export function convertToJsonSchema(schema: z.ZodType): JsonSchema {
  const { $schema: _, ...jsonSchema } = z.toJSONSchema(schema, { io: 'input' });
  return jsonSchema;
}

export function buildManifestEntry(operation: OperationSpec): ManifestEntry {
  const { name, aliases, group, summary, example, positionals, text, access, mcp } = operation;
  const schemas = {
    inputSchema: buildInputJsonSchema(operation),
    outputSchema: convertToJsonSchema(operation.output()),
  };
  return { name, aliases, group, summary, example, positionals, text, access, mcp, ...schemas };
}
