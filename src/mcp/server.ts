// The entry of `dist/mcp.bundle.cjs`: an MCP server on stdio that runs each tool call as a command of this process.
// The supervisor therefore finds the same identity, and applies the same access checks, as for the command line.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import {
  type CallToolResult,
  CLIENT_INFO_META_KEY,
  type Implementation,
  ProtocolError,
  ProtocolErrorCode,
  Server,
  type ServerContext,
} from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import type { Bundles } from '../client/bundles.ts';
import { type CallerProcess, type CapturedExit, createCapturingIo, runAndCapture } from '../client/socket-client.ts';
import { reportError } from '../framework/command-output.ts';
import { serializeError } from '../util/errors.ts';
import { getCurrentBuild, getPackagePath } from '../util/installation.ts';
import { buildTools, type McpTool } from './tools.ts';

/**
 * The clients that show their model `structuredContent` instead of the text when a result has both. They receive only
 * the text, which includes hints and quotes mail. The JSON would also at least double the token count.
 */
const TEXT_ONLY_CLIENTS: ReadonlySet<string> = new Set(['claude-code', 'codex-mcp-client']);

/** Serves until the client closes stdin. The client's first request selects protocol 2026-07-28 or an earlier one. */
export const serveMcp: Bundles['mcp']['serveMcp'] = async (caller) => {
  const tools = buildTools(JSON.parse(readFileSync(getPackagePath('dist', 'manifest.json'), 'utf8')));
  serveStdio(() => createServer(caller, tools));
  await once(process.stdin, 'end');
};

/** Uses the low-level `Server`, because the supervisor validates the input and reports errors in thrum's format. */
function createServer(caller: CallerProcess, tools: readonly McpTool[]): Server {
  const server = new Server({ name: 'thrum', version: getCurrentBuild().version }, { capabilities: { tools: {} } });
  const isTextOnly = ({ envelope }: ServerContext['mcpReq']): boolean => {
    // Protocol 2026-07-28 names the client in each request, and earlier ones name it in `initialize`.
    const metadata: { [CLIENT_INFO_META_KEY]?: Implementation } = envelope ?? {};
    const clientInfo = metadata[CLIENT_INFO_META_KEY] ?? server.getClientVersion();
    return TEXT_ONLY_CLIENTS.has(clientInfo?.name ?? '');
  };
  server.setRequestHandler('tools/list', (_request, { mcpReq }) => ({
    // A client rejects a result without `structuredContent` from a tool that has an output schema.
    tools: tools.map(({ definition }) =>
      isTextOnly(mcpReq) ? { ...definition, outputSchema: undefined } : definition,
    ),
  }));
  server.setRequestHandler('tools/call', async ({ params }, { mcpReq }): Promise<CallToolResult> => {
    const tool = tools.find(({ definition }) => definition.name === params.name);
    if (!tool)
      throw new ProtocolError(
        ProtocolErrorCode.InvalidParams,
        `There is no tool "${params.name}"; expected one of: ${tools.map(({ definition }) => definition.name).join(', ')}.`,
      );
    const { exit, stdout, stderr, result } = await callTool(caller, tool, params.arguments ?? {}, mcpReq.signal);
    const text = `${stdout}${stderr}`.trimEnd() || 'Done.';
    const textResult: CallToolResult = { content: [{ type: 'text', text }], isError: exit !== 0 };
    return isTextOnly(mcpReq) ? textResult : { ...textResult, structuredContent: { text, ...result } };
  });
  return server;
}

/** Runs the operation that `toolInput` selects. Returns a local error in the same format as a supervisor error. */
async function callTool(
  caller: CallerProcess,
  tool: McpTool,
  toolInput: Record<string, unknown>,
  signal: AbortSignal,
): Promise<CapturedExit> {
  try {
    const { operationName, input } = tool.resolveCall(toolInput);
    return await runAndCapture({ ...caller, argv: operationName.split('.'), input }, { signal });
  } catch (error) {
    const { io, streams } = createCapturingIo();
    const exit = reportError(error, [], io);
    return { exit, ...streams, result: { error: serializeError(error) } };
  }
}
