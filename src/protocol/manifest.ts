// The description of commands as plain data. Clients read it from `dist/manifest.json`, and import no server code.
import type { z } from 'zod';

export type JsonSchema = z.core.JSONSchema.JSONSchema;

/** The headings of `thrum --help` and of the command reference, in display order. */
export const HELP_GROUPS = {
  start: 'Start agents',
  inspect: 'Inspect the team',
  respond: 'Answer agents',
  sleep: 'Sleep and wake',
  messages: 'Messages',
  finish: 'Finish work',
  memory: 'Memory',
  code: 'Analyze code',
  agent: 'As an agent',
  setup: 'Set up',
  maintain: 'Maintain',
} as const;

/** Who may call an operation. `coordinator` includes the operator. `self` requires an agent to act for. */
export type Access = 'operator' | 'coordinator' | 'self' | 'any';

/** The properties that parsing and help need, apart from the input schema. */
export interface CommandSyntax {
  /** The words of the command, joined by dots. */
  name: string;
  aliases?: readonly string[] | undefined;
  /** Commands that share their first word must share their group. */
  group: keyof typeof HELP_GROUPS;
  summary: string;
  example: string;
  /** The input keys that are positional arguments, in order. Every other key becomes a flag. */
  positionals?: readonly string[] | undefined;
  /** The input key whose value can also be read from `--file <path>` or from stdin. */
  text?: string | undefined;
}

/**
 * Exposes an operation through `thrum mcp`. Each tool's schema consumes context tokens in every agent, so expose
 * few.
 */
export interface McpExposure {
  /** The tool's name. Operations with the same `tool` become subcommands, named by the last word of their `name`. */
  tool: string;
  readOnly?: boolean;
}

export interface ManifestEntry extends CommandSyntax {
  access: Access;
  mcp?: McpExposure | undefined;
  inputSchema: JsonSchema;
  outputSchema: JsonSchema;
}

const MAX_NAME_WORD_COUNT = 3;

/** Returns the command with the longest name or alias that `argv` starts with, and the remaining arguments. */
export function findCommand<Spec extends Pick<CommandSyntax, 'name' | 'aliases'>>(
  specs: readonly Spec[],
  argv: readonly string[],
): { spec: Spec; args: string[] } | undefined {
  for (let wordCount = Math.min(MAX_NAME_WORD_COUNT, argv.length); wordCount > 0; wordCount--) {
    const name = argv.slice(0, wordCount).join('.');
    const spec = specs.find((candidate) => candidate.name === name || candidate.aliases?.includes(name));
    if (spec) return { spec, args: argv.slice(wordCount) };
  }
  return undefined;
}
