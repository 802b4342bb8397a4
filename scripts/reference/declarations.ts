// Generates the package's type declarations from the schemas. The declarations import no library, so they type-check in
// any project.
import type { z } from 'zod';
import { buildInputJsonSchema, convertToJsonSchema } from '../../src/framework/operation.ts';
import { queuedResultSchema } from '../../src/protocol/frames.ts';
import type { JsonSchema } from '../../src/protocol/manifest.ts';
import { EVENTS, OPERATIONS } from '../../src/supervisor/index.ts';
import { ERROR_CODES } from '../../src/util/error-codes.ts';
import { CONFIG_JSON_SCHEMA, listConfigKeys } from './config-keys.ts';

type GetDescription = (schema: JsonSchema) => string | undefined;

export function buildDeclarations(): string {
  const namedSchemas: Record<string, JsonSchema> = {};
  const formatZodType = (schema: z.ZodType): string => {
    const { $defs, ...jsonSchema } = convertToNamedJsonSchema(schema);
    Object.assign(namedSchemas, $defs);
    return formatType(jsonSchema);
  };
  const inputs = OPERATIONS.map((operation) =>
    formatMember(`'${operation.name}'`, formatType(buildInputJsonSchema(operation)), operation.summary),
  );
  const outputs = OPERATIONS.map(({ name, output, routing }) =>
    formatMember(`'${name}'`, [output(), ...(routing ? [queuedResultSchema] : [])].map(formatZodType).join(' | ')),
  );
  const events = EVENTS.map(({ type, description, schema }) =>
    formatMember(`'${type}'`, formatZodType(schema), description),
  );
  const configDescriptions = new Map(listConfigKeys().map(({ schema, description }) => [schema, description]));
  const declarations = [
    '// biome-ignore-all format: `npm run reference` writes this file.',
    `export interface UserConfig ${formatType(CONFIG_JSON_SCHEMA, (schema) => configDescriptions.get(schema))}`,
    `export interface Inputs ${formatBlock(inputs)}`,
    `export interface Outputs ${formatBlock(outputs)}`,
    `export interface Events ${formatBlock(events)}`,
    ...Object.keys(namedSchemas)
      .sort()
      .map((name) => `export type ${name} = ${formatType(namedSchemas[name] ?? {})};`),
    `export type ErrorCode =${Object.keys(ERROR_CODES)
      .map((code) => `\n  | '${code}'`)
      .join('')};`,
  ];
  return `${declarations.join('\n\n')}\n`;
}

/**
 * Converts `schema` to JSON Schema. zod inlines a named root schema, so `schema` is wrapped in an array to make zod
 * emit a `$ref` to its entry in `$defs`.
 */
function convertToNamedJsonSchema(schema: z.ZodType): JsonSchema {
  const { items, $defs } = convertToJsonSchema(schema.array());
  return { ...(items as JsonSchema), ...($defs && { $defs }) };
}

/** Returns the TypeScript type of a JSON Schema that zod generated. A reference becomes the name of its definition. */
export function formatType(
  schema: JsonSchema,
  getDescription: GetDescription = ({ description }) => description,
): string {
  const formatChild = (child: unknown): string => formatType((child ?? {}) as JsonSchema, getDescription);
  const ref = schema.$ref ?? schema.allOf?.[0]?.$ref;
  if (ref) return ref.slice(ref.lastIndexOf('/') + 1);
  const literals = schema.const === undefined ? schema.enum : [schema.const];
  if (literals) return literals.map((value) => (typeof value === 'string' ? `'${value}'` : value)).join(' | ');
  const variants = schema.anyOf ?? schema.oneOf;
  if (variants) return variants.map(formatChild).join(' | ');
  if (schema.type === 'array') {
    const itemType = formatChild(schema.items);
    return /^[^{].* \| |^\} \| /m.test(itemType.replace(/^ .*$/gm, '')) ? `(${itemType})[]` : `${itemType}[]`;
  }
  if (schema.type !== 'object') return [schema.type ?? 'unknown'].flat().join(' | ').replace('integer', 'number');
  if (!schema.properties) return `{ [key: string]: ${formatChild(schema.additionalProperties)} }`;
  return formatBlock(
    Object.entries(schema.properties).map(([key, property]) =>
      schema.required?.includes(key)
        ? formatMember(key, formatChild(property), getDescription(property as JsonSchema))
        : formatMember(`${key}?`, `${formatChild(property)} | undefined`, getDescription(property as JsonSchema)),
    ),
  );
}

function formatMember(key: string, type: string, comment?: string): string {
  return `${comment ? `/** ${comment.replaceAll('*/', '*\\/')} */\n` : ''}${key}: ${type};`;
}

function formatBlock(members: readonly string[]): string {
  return members.length > 0 ? `{\n${members.join('\n').replace(/^/gm, '  ')}\n}` : 'Record<string, never>';
}
