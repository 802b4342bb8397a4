// The HTTP API. It is loaded on the first request.
import type { IncomingMessage, RequestListener } from 'node:http';
import { getRequestListener, type HttpBindings } from '@hono/node-server';
import { Hono } from 'hono';
import type { Call, Caller } from '../framework/call.ts';
import type { Field } from '../framework/command-line.ts';
import { serializeError, ThrumError } from '../util/errors.ts';
import { getCurrentBuild } from '../util/installation.ts';
import { parseJsonLine } from '../util/jsonl.ts';
import { decodeText, formatSingleLine } from '../util/text.ts';
import { parseQuery } from './authentication.ts';
import type { ServerContext } from './dispatcher.ts';
import { buildOpenApiDocument, getHttpStatus, listRoutes } from './openapi.ts';

type Input = Record<string, unknown>;

const MAX_BODY_BYTES = 8 * 2 ** 20;
const MAX_WARNING_COUNT = 5;
const MAX_WARNING_LENGTH = 400;

export function createApi(
  { dispatcher, stopSignal }: ServerContext,
  authenticate: (request: IncomingMessage) => Caller,
): RequestListener {
  const { commands } = dispatcher;
  const app = new Hono<{ Bindings: HttpBindings }>();
  for (const { method, path, aliasPaths = [], operation } of listRoutes(commands.specs)) {
    app.on(method, [path, ...aliasPaths], async ({ env: { incoming }, req }) => {
      const caller = authenticate(incoming);
      const rawInput =
        method === 'GET'
          ? parseQueryInput(commands.getCommandLine(operation).fields, incoming)
          : parseBody(await readBody(incoming));
      const warnings: string[] = [];
      const call: Call = {
        caller,
        report: (text) => warnings.push(text),
        // A lazy getter, because `AbortSignal.any` is slow and only operations that wait read `signal`.
        get signal() {
          return AbortSignal.any([req.raw.signal, stopSignal]);
        },
      };
      if (stopSignal.aborted) {
        const error = new ThrumError(
          'interrupted',
          'The supervisor is stopping.',
          'Start it again with any thrum command.',
        );
        return createJsonResponse(503, { error: serializeError(error) });
      }
      const input = { ...convertKeysToSnakeCase(rawInput), ...req.param() };
      const { output, queuedMessage } = await dispatcher.dispatchCall(call, operation, input);
      const isCreated = (output as { created?: boolean } | undefined)?.created === true;
      return createJsonResponse(queuedMessage ? 202 : isCreated ? 201 : 200, output ?? null, warnings);
    });
  }
  app.get('/openapi.json', ({ env: { incoming } }) => {
    authenticate(incoming);
    return createJsonResponse(200, buildOpenApiDocument(commands.specs, getCurrentBuild().version));
  });
  app.notFound(({ env, req }) => {
    authenticate(env.incoming);
    throw new ThrumError(
      'not_found',
      `There is no route ${req.method} ${req.path}.`,
      'GET /openapi.json lists the routes.',
    );
  });
  app.onError((thrownError) => {
    const error = serializeError(thrownError);
    return createJsonResponse(getHttpStatus(error.code), { error });
  });
  return getRequestListener(app.fetch);
}

function createJsonResponse(status: number, value: unknown, warnings: readonly string[] = []): Response {
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  if (warnings.length > 0) headers['thrum-notes'] = formatWarningsHeader(warnings);
  return new Response(JSON.stringify(value), { status, headers });
}

/** Returns `warnings` as ASCII-only JSON, truncated for clients that reject more than 16 KB of headers. */
function formatWarningsHeader(warnings: readonly string[]): string {
  const lines = warnings.slice(-MAX_WARNING_COUNT).map((warning) => formatSingleLine(warning, MAX_WARNING_LENGTH));
  return JSON.stringify(lines).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

function readBody(incoming: IncomingMessage): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let byteCount = 0;
    incoming.on('data', (chunk: Buffer) => {
      byteCount += chunk.length;
      if (byteCount <= MAX_BODY_BYTES) chunks.push(chunk);
      else reject(new ThrumError('too_large', 'The request body exceeds the limit of 8 MB.', 'Send a smaller body.'));
    });
    incoming.on('end', () => resolve(Buffer.concat(chunks))).on('error', reject);
  });
}

function parseBody(bytes: Buffer): Input {
  const value = parseJsonLine<Input>(decodeText(bytes, 'The body').trim() || '{}');
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value;
  const actual = value === undefined ? 'invalid JSON' : `the value ${formatSingleLine(JSON.stringify(value), 40)}`;
  throw new ThrumError(
    'usage',
    `The request body must be a JSON object; found ${actual}.`,
    'Send a JSON object, such as {"text": "…"}.',
  );
}

/** Returns the query of `request` as an input, with strings converted to the types that `fields` declare. */
function parseQueryInput(fields: readonly Field[], request: IncomingMessage): Input {
  const { token: _, ...input } = convertKeysToSnakeCase(Object.fromEntries(parseQuery(request)));
  for (const { key, type } of fields) {
    const value = input[key];
    if (typeof value !== 'string') continue;
    if (type === 'boolean' && /^(|true|false|1|0)$/.test(value)) input[key] = !/^(false|0)$/.test(value);
    if ((type === 'integer' || type === 'number') && value !== '') input[key] = Number(value);
  }
  return input;
}

/**
 * Converts the keys of `input` to snake_case, so that a caller can pass a record's field name, such as `blockedOn` for
 * `blocked_on`.
 */
function convertKeysToSnakeCase(input: Input): Input {
  const convertKey = (key: string): string => key.replace(/(?<=[a-z])[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  return Object.fromEntries(Object.entries(input).map(([key, value]) => [convertKey(key), value]));
}
