// The HTTP routes and statuses of the operations, and the OpenAPI document that describes them.
import { z } from 'zod';
import { buildInputJsonSchema, convertToJsonSchema, type OperationSpec } from '../framework/operation.ts';
import { queuedResultSchema } from '../protocol/frames.ts';
import type { Access, JsonSchema } from '../protocol/manifest.ts';
import { ERROR_CODES, type ErrorCode } from '../util/error-codes.ts';

export interface Route<Operation extends OperationSpec = OperationSpec> {
  method: 'GET' | 'POST';
  /** The URL path. A `:key` segment supplies the value of the input field `key`. */
  path: string;
  aliasPaths?: string[];
  operation: Operation;
}

export const ALLOWED_CALLERS: Record<Access, string> = {
  operator: 'the operator',
  coordinator: 'the operator or a coordinator',
  self: 'an agent, for itself',
  any: 'anyone',
};

/** Returns `POST /api/<name>` for each of `operations`, and the additional route of those that declare one. */
export function listRoutes<Operation extends OperationSpec>(operations: readonly Operation[]): Route<Operation>[] {
  return operations.flatMap((operation) => {
    const aliasPaths = operation.aliases?.map((alias) => `/api/${alias}`) ?? [];
    const apiRoute: Route<Operation> = { method: 'POST', path: `/api/${operation.name}`, aliasPaths, operation };
    return operation.http ? [apiRoute, { ...operation.http, operation }] : [apiRoute];
  });
}

/**
 * Returns the HTTP status for `code`, or 409 for an unknown code, which a newer release on another machine can send.
 */
export function getHttpStatus(code: ErrorCode): number {
  return Object.hasOwn(ERROR_CODES, code) ? ERROR_CODES[code].status : 409;
}

export function buildOpenApiDocument(operations: readonly OperationSpec[], version: string): object {
  const schemas: Record<string, unknown> = {};
  /**
   * Moves the named schemas in `schema` to the document's components, and returns a response object that references
   * them.
   */
  const buildResponse = (description: string, schema: z.ZodType): object => {
    const json = JSON.stringify(convertToJsonSchema(schema)).replaceAll('"#/$defs/', '"#/components/schemas/');
    const { $defs, ...bodySchema } = JSON.parse(json) as JsonSchema;
    Object.assign(schemas, $defs);
    const notesHeader = { description: 'The last warnings, as a JSON array of strings.', schema: { type: 'string' } };
    return { description, headers: { 'thrum-notes': notesHeader }, content: buildJsonContent(bodySchema) };
  };
  const errorSchema = z.object({ code: z.enum(Object.keys(ERROR_CODES)), message: z.string(), hint: z.string() });
  const responses = {
    Queued: buildResponse('The call is stored for a machine that is offline.', queuedResultSchema),
    Refused: buildResponse('The cause of the failure, and the next step.', z.object({ error: errorSchema })),
  };
  const paths: Record<string, Record<string, object>> = {};
  for (const route of listRoutes(operations)) {
    const path = route.path.replace(/:(\w+)/g, '{$1}');
    const routeResponses = {
      '2XX': buildResponse('What the command prints with `--json`.', route.operation.output()),
      ...(route.operation.routing && { 202: { $ref: '#/components/responses/Queued' } }),
      default: { $ref: '#/components/responses/Refused' },
    };
    paths[path] = {
      ...paths[path],
      [route.method.toLowerCase()]: { ...describeRequest(route), responses: routeResponses },
    };
  }
  const securitySchemes = { token: { type: 'http', scheme: 'bearer', description: '`thrum feed --url` prints it.' } };
  return {
    openapi: '3.1.0',
    info: { title: 'thrum', version },
    servers: [{ url: '/' }],
    security: [{ token: [] }],
    paths,
    components: { securitySchemes, responses, schemas },
  };
}

function describeRequest({ method, path, operation }: Route): object {
  const { name, summary, access } = operation;
  const { properties = {}, required = [], ...inputSchema } = buildInputJsonSchema(operation);
  const isPathParameter = (key: string): boolean => path.split('/').includes(`:${key}`);
  const parameters = Object.entries(properties)
    .filter(([key]) => method === 'GET' || isPathParameter(key))
    .map(([key, schema]) => ({
      name: key,
      in: isPathParameter(key) ? 'path' : 'query',
      required: required.includes(key),
      schema,
    }));
  const requiredBodyKeys = required.filter((key) => !isPathParameter(key));
  const bodySchema: JsonSchema = {
    ...inputSchema,
    properties: Object.fromEntries(Object.entries(properties).filter(([key]) => !isPathParameter(key))),
    required: requiredBodyKeys,
  };
  return {
    operationId: path.startsWith('/api/') ? name : `${name}.resource`,
    summary,
    description: `For ${ALLOWED_CALLERS[access]}.`,
    tags: [name.split('.')[0]],
    parameters,
    ...(method === 'POST' && {
      requestBody: { required: requiredBodyKeys.length > 0, content: buildJsonContent(bodySchema) },
    }),
  };
}

function buildJsonContent(schema: object): object {
  return { 'application/json': { schema } };
}
