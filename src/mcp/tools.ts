// Derives the MCP tools from the operations that have an `mcp` field in the manifest.
import type { Tool } from '@modelcontextprotocol/server';
import { convertToJsonSchema } from '../framework/operation.ts';
import { queuedResultSchema } from '../protocol/frames.ts';
import type { JsonSchema, ManifestEntry } from '../protocol/manifest.ts';
import { createUsageError } from '../util/errors.ts';

type ToolInput = Record<string, unknown>;

export interface McpTool {
  definition: Tool;
  /** Returns the operation that `toolInput` selects, and its input. Throws a `usage` error for an unknown command. */
  resolveCall(toolInput: ToolInput): { operationName: string; input: ToolInput };
}

const ERROR_SCHEMA: JsonSchema = {
  type: 'object',
  properties: { code: { type: 'string' }, message: { type: 'string' }, hint: { type: 'string' } },
  required: ['code', 'message', 'hint'],
};

/** Returns one tool for each distinct `mcp.tool` in `manifest`, in alphabetical order. */
export function buildTools(manifest: readonly ManifestEntry[]): McpTool[] {
  const entriesByTool = Map.groupBy(manifest, ({ mcp }) => mcp?.tool);
  const toolNames = [...entriesByTool.keys()].filter((name) => name !== undefined).sort();
  return toolNames.map((toolName) => {
    const entries = entriesByTool.get(toolName) ?? [];
    return entries.length === 1
      ? buildSingleTool(toolName, entries[0] as ManifestEntry)
      : buildGroupTool(toolName, entries);
  });
}

function buildSingleTool(toolName: string, entry: ManifestEntry): McpTool {
  return {
    definition: {
      name: toolName,
      description: entry.summary,
      inputSchema: entry.inputSchema as Tool['inputSchema'],
      outputSchema: buildOutputSchema([entry]),
      annotations: { readOnlyHint: entry.mcp?.readOnly === true },
    },
    resolveCall: (input) => ({ operationName: entry.name, input }),
  };
}

/**
 * Returns a tool whose `command` input selects one of `entries`. Its input schema is one flat object, because model
 * APIs reject a union at the top level.
 */
function buildGroupTool(toolName: string, entries: readonly ManifestEntry[]): McpTool {
  const entriesByCommand = new Map(entries.map((entry) => [entry.name.split('.').at(-1) as string, entry]));
  const commands = [...entriesByCommand.keys()];
  const fieldsByKey = Map.groupBy(entries.flatMap(listInputFields), ({ key }) => key);
  const properties = Object.fromEntries(
    Array.from(fieldsByKey, ([key, fields]) => [key, mergeFieldSchemas(fields.map(({ schema }) => schema))]),
  );
  const signatures = Array.from(entriesByCommand, ([command, entry]) => {
    const keys = listInputFields(entry).map(({ key, isRequired }) => (isRequired ? key : `${key}?`));
    return `${command}(${keys.join(', ')}): ${entry.summary}`;
  });
  return {
    definition: {
      name: toolName,
      description: `Pass one command, with only its own inputs:\n${signatures.join('\n')}`,
      inputSchema: {
        type: 'object',
        properties: { command: { type: 'string', enum: commands }, ...properties },
        required: ['command'],
      } as Tool['inputSchema'],
      outputSchema: buildOutputSchema(entries),
    },
    resolveCall: ({ command, ...input }) => {
      const entry = entriesByCommand.get(command as string);
      if (entry) return { operationName: entry.name, input };
      const message = `command must be one of: ${commands.join(', ')}; got ${JSON.stringify(command) ?? 'none'}.`;
      throw createUsageError(message, entries[0]?.name.split('.')[0] ?? '');
    },
  };
}

/** Returns the input keys of `entry`, positional arguments first. */
function listInputFields(entry: ManifestEntry): { key: string; schema: JsonSchema; isRequired: boolean }[] {
  const { properties = {}, required = [] } = entry.inputSchema;
  const keys = new Set([...(entry.positionals ?? []), ...Object.keys(properties)]);
  return Array.from(keys, (key) => ({
    key,
    schema: properties[key] as JsonSchema,
    isRequired: required.includes(key),
  }));
}

/** Returns a schema that accepts every value of `schemas`. The operation validates its own limits. */
function mergeFieldSchemas(schemas: readonly JsonSchema[]): JsonSchema {
  const [{ type, items } = {}] = schemas;
  const descriptions = new Set(schemas.flatMap(({ description }) => description ?? []));
  const enumValues = schemas.every((schema) => schema.enum) && new Set(schemas.flatMap((schema) => schema.enum ?? []));
  return {
    ...(schemas.every((schema) => schema.type === type) && { type, items }),
    ...(enumValues && { enum: [...enumValues] }),
    ...(descriptions.size > 0 && { description: [...descriptions].join('; or ') }),
  };
}

/** Returns the schema of `structuredContent`. It includes `error`, because some clients also validate error results. */
function buildOutputSchema(entries: readonly ManifestEntry[]): Tool['outputSchema'] {
  const namedSchemas: [string, JsonSchema][] = [
    ...entries.map(({ name, outputSchema }): [string, JsonSchema] => [name, outputSchema]),
    ['queued', convertToJsonSchema(queuedResultSchema)],
  ];
  return {
    type: 'object',
    properties: {
      text: { type: 'string', description: 'The text that the command prints.' },
      output: {
        description: 'The value that the command prints with --json. Absent if there is an error.',
        anyOf: namedSchemas.map(([name]) => ({ $ref: `#/$defs/${name}` })),
      },
      error: ERROR_SCHEMA,
    },
    required: ['text'],
    $defs: Object.fromEntries(
      namedSchemas.map(([name, schema]) => [name, rebaseReferences(schema, `#/$defs/${name}`)]),
    ),
  } as Tool['outputSchema'];
}

/** Returns a copy of `schema` whose local references stay valid when it is embedded at the JSON pointer `base`. */
function rebaseReferences(schema: JsonSchema, base: string): JsonSchema {
  return JSON.parse(JSON.stringify(schema), (key, value) =>
    key === '$ref' && typeof value === 'string' ? value.replace(/^#/, () => base) : value,
  );
}
