import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { WebSocket } from 'ws';
import { BIN_PATH, type Sandbox } from '../../test/support/sandbox.ts';

export interface Request {
  argv: string[];
  operation: string;
  input: Record<string, unknown>;
  asAgent: boolean;
}

/**
 * Sends `request` and returns the response text. Returns `undefined` synchronously if the transport does not support
 * the operation.
 */
export type Transport = (request: Request) => Promise<string> | string | undefined;

export async function openTransports(
  sandbox: Sandbox,
  launchId: string,
): Promise<{ transports: Record<string, Transport>; close(): Promise<void> }> {
  const address = new URL(await sandbox.thrum('feed --url'));
  const tokens = [address.searchParams.get('token'), launchId];
  const sockets = tokens.map(
    (token) => new WebSocket(`ws://${address.host}${address.pathname}?token=${token}`, { maxPayload: 2 ** 28 }),
  );
  await Promise.all(sockets.map((socket) => once(socket, 'open')));
  const mcp = await connectMcpClient(sandbox);
  const tools = (await mcp.listTools()).tools;

  const transports: Record<string, Transport> = {
    CLI: ({ argv, asAgent }) => {
      const env = asAgent ? { ...sandbox.env, THRUM_LAUNCH_ID: launchId } : sandbox.env;
      const { status, stdout, stderr } = spawnSync(process.execPath, [BIN_PATH, ...argv], {
        cwd: sandbox.repo,
        env,
        maxBuffer: 2 ** 28,
      });
      return requireSuccess(status === 0 || (stderr.length === 0 && stdout.length > 0), `${stdout}${stderr}`);
    },
    HTTP: async ({ operation, input, asAgent }) => {
      const headers = { authorization: `Bearer ${tokens[Number(asAgent)]}`, connection: 'keep-alive' };
      const response = await fetch(`http://${address.host}/api/${operation}`, {
        method: 'POST',
        headers,
        body: JSON.stringify(input),
      });
      return requireSuccess(response.ok, await response.text());
    },
    websocket: ({ operation, input, asAgent }) => callOverWebSocket(sockets[Number(asAgent)], operation, input),
    MCP: ({ operation, input, asAgent }) => {
      const [toolName, command] = operation.replace(/^commitment\./, 'commitments.').split('.');
      const tool = tools.find(({ name }) => name === toolName);
      const commands = (tool?.inputSchema.properties?.command as { enum?: string[] } | undefined)?.enum;
      if (!tool || asAgent || (command && !commands?.includes(command))) return undefined;
      return mcp
        .callTool({ name: tool.name, arguments: command ? { command, ...input } : input })
        .then(({ content, isError }) => requireSuccess(!isError, (content as { text: string }[])[0].text));
    },
  };
  const close = (): Promise<void> => {
    for (const socket of sockets) socket.terminate();
    return mcp.close();
  };
  return { transports, close };
}

function callOverWebSocket(socket: WebSocket, op: string, input: object): Promise<string> {
  return new Promise<string>((resolve) => {
    const handleMessage = (data: Buffer): void => {
      if (!data.subarray(0, 120).includes('"type":"reply"')) return;
      socket.off('message', handleMessage);
      resolve(String(data));
    };
    socket.on('message', handleMessage).send(JSON.stringify({ op, input }));
  }).then((text) => requireSuccess(text.slice(0, 160).includes('"ok":true'), text));
}

function requireSuccess(succeeded: boolean, text: string): string {
  if (!succeeded) throw new Error(text.slice(0, 1000));
  return text;
}

/** Starts `thrum mcp` in the repository of `sandbox`, and returns a client that is connected to it. */
export async function connectMcpClient({ repo, env }: Sandbox): Promise<Client> {
  const client = new Client({ name: 'bench', version: '1' });
  await client.connect(
    new StdioClientTransport({ command: process.execPath, args: [BIN_PATH, 'mcp'], cwd: repo, env }),
  );
  return client;
}
