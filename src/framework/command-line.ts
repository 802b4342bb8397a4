// Derives the arguments and flags of each command from its input schema, and parses an argument vector with them.
import { Command, CommanderError, Option } from 'commander';
import { type CommandSyntax, findCommand, type JsonSchema } from '../protocol/manifest.ts';
import { createUsageError, ThrumError } from '../util/errors.ts';
import { suggestNames } from '../util/suggest-names.ts';

export interface Field {
  key: string;
  type: string | undefined;
  description: string;
  schema: JsonSchema;
  required: boolean;
  /** Absent for a positional argument. */
  option: Option | undefined;
}

export interface CommandLine {
  command: Command;
  fields: Field[];
}

export interface ParsedCommand<Spec> {
  spec: Spec;
  input: Record<string, unknown>;
  json: boolean;
  /** The source of the command's text: a path, or `-` for stdin. */
  textSource: string | undefined;
}

/** A set of commands. Each command line is built on first use, because converting a schema is slow. */
export class CommandTable<Spec extends CommandSyntax> {
  readonly specs: readonly Spec[];
  readonly #getInputSchema: (spec: Spec) => JsonSchema;
  readonly #commandLines = new Map<Spec, CommandLine>();

  constructor(specs: readonly Spec[], getInputSchema: (spec: Spec) => JsonSchema) {
    this.specs = specs;
    this.#getInputSchema = getInputSchema;
  }

  getCommandLine(spec: Spec): CommandLine {
    return this.#commandLines.getOrInsertComputed(spec, () => buildCommandLine(spec, this.#getInputSchema(spec)));
  }

  /** Converts `argv` to a command and its input, which is not validated yet. Throws a `usage` error. */
  parseCommand(argv: readonly string[]): ParsedCommand<Spec> {
    const match = findCommand(this.specs, argv);
    if (!match) throw createUnknownCommandError(this.specs, argv);
    const { spec, args } = match;
    const commandLine = this.getCommandLine(spec);
    try {
      commandLine.command.parse(convertStdinArgument(spec, args), { from: 'user' });
    } catch (error) {
      if (!(error instanceof CommanderError)) throw error;
      // For `thrum restart api`, show the example of `thrum tmux restart`, which accepts an agent name.
      const intendedSpec =
        error.code === 'commander.excessArguments' && this.specs.find(({ name }) => name === `tmux.${spec.name}`);
      throw createSyntaxError(error.message.replace(/^error: /, ''), intendedSpec || spec);
    }
    return readParsedInput(spec, commandLine);
  }
}

export function buildCommandLine(spec: CommandSyntax, inputSchema: JsonSchema): CommandLine {
  const command = new Command(`thrum ${spec.name.replaceAll('.', ' ')}`)
    .description(spec.summary)
    .exitOverride()
    .configureOutput({ writeOut: () => {}, writeErr: () => {} })
    // A positional text argument can start with a dash.
    .allowUnknownOption(spec.text !== undefined && spec.positionals?.includes(spec.text) === true);
  const { properties = {}, required = [] } = inputSchema;
  const schemas = properties as Record<string, JsonSchema>;
  const positionals = spec.positionals ?? [];
  const keys = [...positionals, ...Object.keys(schemas).filter((key) => !positionals.includes(key))];
  const fields = keys.map((key): Field => {
    const schema = schemas[key] ?? {};
    const type = schema.type as string | undefined;
    const description = `${schema.description ?? ''}${schema.enum ? ` (${schema.enum.join(', ')})` : ''}`.trim();
    const field = { key, type, description, schema, required: required.includes(key) };
    if (positionals.includes(key)) {
      const name = type === 'array' ? `${key}...` : key;
      command.argument(required.includes(key) && key !== spec.text ? `<${name}>` : `[${name}]`, description);
      return { ...field, option: undefined };
    }
    const option = new Option(`--${key.replaceAll('_', '-')}${type === 'boolean' ? '' : ' <value>'}`, description);
    if (type === 'array') option.argParser((value, previousValues: string[] = []) => [...previousValues, value]);
    // commander treats `--no-x` as the negation of `--x`. Here it is an independent flag.
    option.negate = false;
    command.addOption(option);
    return { ...field, option };
  });
  if (spec.text) command.option('--file <path>', `read the ${spec.text} from a file, or from stdin with -`);
  command.option('--json', 'print one JSON value');
  return { command, fields };
}

function readParsedInput<Spec extends CommandSyntax>(
  spec: Spec,
  { command, fields }: CommandLine,
): ParsedCommand<Spec> {
  const options = command.opts();
  const input: Record<string, unknown> = {};
  for (const [index, { key, type, option }] of fields.entries()) {
    const value = option ? options[option.attributeName()] : command.processedArgs[index];
    const isNumber = (type === 'number' || type === 'integer') && /^-?\d+(\.\d+)?$/.test(value);
    if (value !== undefined) input[key] = isNumber ? Number(value) : value;
  }
  const inlineText = spec.text === undefined ? undefined : input[spec.text];
  if (spec.text && options.file !== undefined && inlineText !== undefined) {
    throw createUsageError(`Both the ${spec.text} argument and --file are set; expected at most one.`, spec.name);
  }
  const textSource = spec.text && (inlineText === '-' ? '-' : options.file);
  const missingField = fields.find(
    ({ key, required }) => required && !(key in input) && !(key === spec.text && textSource),
  );
  if (missingField) throw createSyntaxError(`${missingField.option?.long ?? missingField.key} is required`, spec);
  return { spec, input, json: options.json === true, textSource };
}

function createSyntaxError(message: string, { name, example }: CommandSyntax): ThrumError {
  return new ThrumError('usage', message, `For example: ${example}\n${createUsageError(message, name).hint}`);
}

/** Converts a lone `-` in `words` to `--file=-` for a command whose text is a flag and not a positional argument. */
function convertStdinArgument({ text, positionals }: CommandSyntax, words: string[]): string[] {
  if (text === undefined || positionals?.includes(text)) return words;
  return words.map((word, index) =>
    word === '-' && ![`--${text}`, '--file'].includes(words[index - 1] ?? '') ? '--file=-' : word,
  );
}

function createUnknownCommandError(specs: readonly CommandSyntax[], argv: readonly string[]): Error {
  const [group = '', word] = argv;
  const names = specs.map(({ name }) => name.split('.'));
  const choices = [...new Set(names.flatMap(([first, second]) => (first === group && second ? [second] : [])))];
  if (choices.length > 0) {
    const problem = word ? `has no command "${word}"` : 'needs a command';
    return createUsageError(`thrum ${group} ${problem}. Choose from: ${choices.join(', ')}.`, group);
  }
  // A command may have been typed without its group, as in `thrum attach`.
  const groupedNames = specs
    .flatMap(({ name, aliases = [] }) => [name, ...aliases])
    .filter((name) => name.endsWith(`.${group}`))
    .map((name) => name.replaceAll('.', ' '));
  const suggestions = [...groupedNames, ...suggestNames(group, [...new Set(names.map(([first = '']) => first))])].slice(
    0,
    3,
  );
  return createUsageError(
    `Unknown command "${group}".${suggestions.length > 0 ? ` Did you mean ${suggestions.join(' or ')}?` : ''}`,
    '',
  );
}
