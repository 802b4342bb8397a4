// Generates the pages of docs/reference from the definitions of commands, config keys, events and errors.
import type { z } from 'zod';
import { groupCommands } from '../../src/cli/help.ts';
import { buildCommandLine } from '../../src/framework/command-line.ts';
import { buildInputJsonSchema, type CommandSpec, convertToJsonSchema } from '../../src/framework/operation.ts';
import type { JsonSchema } from '../../src/protocol/manifest.ts';
import { ALLOWED_CALLERS, EVENTS, OPERATIONS } from '../../src/supervisor/index.ts';
import { ERROR_CODES } from '../../src/util/error-codes.ts';
import { COMMANDS } from '../commands.ts';
import { listConfigKeys } from './config-keys.ts';
import { buildDeclarations, formatType } from './declarations.ts';

/** Returns the text of each generated file, by its path in the project. */
export function buildGeneratedFiles(): Record<string, string> {
  return {
    'docs/reference/commands.md': formatCommandsPage(),
    'docs/reference/config.md': formatConfigPage(),
    'docs/reference/errors.md': formatErrorsPage(),
    'docs/reference/events.md': formatEventsPage(),
    'types/generated.d.ts': buildDeclarations(),
  };
}

function formatCommandsPage(): string {
  return formatPage('Commands', [
    'Every command takes `--json` and `--help`. One that names an operation is also in [the API](../api.md), where `--blocked-on` is the key `blocked_on`. A runtime runs a pre-approved command without asking. `Outputs` in [the types](../../types/generated.d.ts) has the full shape of each result.',
    ...groupCommands(COMMANDS).flatMap(({ title, commands }) => [`## ${title}`, ...commands.flatMap(formatCommand)]),
  ]);
}

function formatCommand(spec: CommandSpec): string[] {
  const { command, fields } = buildCommandLine(spec, buildInputJsonSchema(spec));
  const operation = OPERATIONS.find(({ name }) => name === spec.name);
  const outputKeys = formatKeys(spec.output());
  const sentences = [
    `${spec.summary}.`,
    operation &&
      `Operation \`${spec.name}\`, for ${ALLOWED_CALLERS[operation.access]}${operation.preApproved ? '; pre-approved' : ''}.`,
    spec.aliases &&
      `Also ${spec.aliases.map((alias) => formatCode(`thrum ${alias.replaceAll('.', ' ')}`)).join(', ')}.`,
    spec.text && `\`--file F\` or \`-\` can supply \`${spec.text}\`.`,
    outputKeys && `Result: ${outputKeys}.`,
  ];
  const rows = fields.map(({ key, option, description, required, schema }) => [
    formatCode(option?.flags ?? key),
    required ? 'required' : schema.type === 'boolean' ? '' : formatDefault(schema.default),
    description,
  ]);
  return [
    `### ${command.name()}`,
    sentences.filter(Boolean).join(' '),
    ...(rows.length > 0 ? [formatMarkdownTable(['input', 'default', 'meaning'], rows)] : []),
    `\`\`\`sh\n${spec.example}\n\`\`\``,
  ];
}

function formatConfigPage(): string {
  const rows = listConfigKeys()
    .sort((left, right) => (left.path < right.path ? -1 : 1))
    .map(({ path, schema, required, description = '' }) => [
      formatCode(path),
      formatCode(formatType(schema)),
      required ? 'required' : formatDefault(schema.default),
      description,
    ]);
  return formatPage('Config', [
    "The keys of `thrum.config.ts`. A duration is a string with a unit, such as `'90s'` or `'1h30m'`, except in a key that ends in `Ms`. A required key is needed only when the object around it is given. `[]` is any element of an array, and `*` is a name that you choose.",
    formatMarkdownTable(['key', 'type', 'default', 'meaning'], rows),
  ]);
}

function formatErrorsPage(): string {
  const rows = Object.entries(ERROR_CODES).map(([code, { status, description }]) => [
    formatCode(code),
    String(status),
    description,
  ]);
  return formatPage('Errors', [
    'An error is `{code, message, hint}`, and some have further keys. Match on `code`: the other texts can change.',
    formatMarkdownTable(['code', 'HTTP status', 'meaning'], rows),
  ]);
}

function formatEventsPage(): string {
  const rows = EVENTS.map(({ type, description, schema }) => [formatCode(type), description, formatKeys(schema)]);
  return formatPage('Events', [
    'Each frame of [the feed](../supervisor.md#feed) is `{seq, at, type, data}`. A client should ignore types and fields that it does not know. `machine` is set on an event that happened on another machine.',
    formatMarkdownTable(['type', 'when', 'data'], rows),
  ]);
}

/** Returns the top-level keys of `schema`, with `?` after an optional one and "or" between the variants of a union. */
function formatKeys(schema: z.ZodType): string {
  const rootSchema = convertToJsonSchema(schema);
  const formatVariant = ({ $ref, anyOf, properties = {}, required = [] }: JsonSchema): string => {
    if ($ref) return formatVariant(rootSchema.$defs?.[$ref.slice($ref.lastIndexOf('/') + 1)] ?? {});
    if (anyOf) return anyOf.map(formatVariant).filter(Boolean).join('; or ');
    return Object.keys(properties)
      .map((key) => formatCode(required.includes(key) ? key : `${key}?`))
      .join(', ');
  };
  return formatVariant(rootSchema);
}

function formatPage(title: string, blocks: readonly string[]): string {
  return `${['<!-- `npm run reference` writes this file. -->', `# ${title}`, ...blocks].join('\n\n')}\n`;
}

function formatMarkdownTable(headers: readonly string[], rows: readonly string[][]): string {
  const formatRow = (cells: readonly string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [formatRow(headers), `|${'---|'.repeat(headers.length)}`, ...rows.map(formatRow)].join('\n');
}

function formatDefault(value: unknown): string {
  return value === undefined ? '' : formatCode(JSON.stringify(value));
}

function formatCode(text: string): string {
  return `\`${text}\``;
}
