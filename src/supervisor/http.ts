// The loopback HTTP server. It routes to the dashboard, the API, the feed and the terminal.
import { once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type Server, STATUS_CODES } from 'node:http';
import type { AddressInfo } from 'node:net';
import { WebSocketServer } from 'ws';
import type { Caller } from '../framework/call.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { generateKey, readAccessFile, writeAccessFile } from '../protocol/access.ts';
import { getSystemErrorCode, serializeError, ThrumError } from '../util/errors.ts';
import { authenticateRequest, parseQuery } from './authentication.ts';
import type { ServerContext } from './dispatcher.ts';
import { Feed } from './feed.ts';
import { getHttpStatus } from './openapi.ts';

const MAX_FRAME_BYTES = 8 * 2 ** 20;
const DASHBOARD_PATH_PATTERN = /^\/($|\?|assets\/)/;

/**
 * Starts the HTTP server. If the port has changed, updates `access.json`. Returns a function that closes the server.
 */
export async function serveHttp(context: ServerContext, secret: string): Promise<() => void> {
  const { stateDirectory, modulesStarted } = context;
  const access = { ...readAccessFile(stateDirectory), secret };
  const authenticate = (request: IncomingMessage): Caller => authenticateRequest(context, access.token, request);
  const feed = new Feed(context);
  const websocketServer = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_FRAME_BYTES });
  let apiListener: Promise<RequestListener> | undefined;
  const server = createServer(async (request, response) => {
    await modulesStarted;
    if (DASHBOARD_PATH_PATTERN.test(request.url ?? ''))
      return (await import('./page.ts')).servePage(stateDirectory, access.token, request, response);
    apiListener ??= import('./api.ts').then(({ createApi }) => createApi(context, authenticate));
    (await apiListener)(request, response);
  });
  server.on('upgrade', async (request, socket, head) => {
    socket.on('error', () => socket.destroy());
    await modulesStarted;
    try {
      const caller = authenticate(request);
      const query = parseQuery(request);
      const isTerminal = request.url?.startsWith('/terminal?');
      if (isTerminal && caller.kind !== 'operator') {
        const message = `Only the operator can open the terminal; the caller is agent "${caller.agentId}".`;
        throw new ThrumError('forbidden', message, 'Use `thrum tmux capture`.');
      }
      websocketServer.handleUpgrade(request, socket, head, (client) => {
        client.on('error', () => client.terminate());
        if (isTerminal)
          void runInBackground(context, 'serve a terminal', () => context.agents.serveTerminal(client, query));
        else feed.addClient(client, socket, () => authenticate(request), query);
      });
    } catch (error) {
      const status = getHttpStatus(serializeError(error).code);
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`);
    }
  });
  const port = await bindPort(context, server, access.port);
  // An open dashboard may have sent the token to the program that now has the old port, so the token is replaced too.
  if (port !== access.port) writeAccessFile(stateDirectory, Object.assign(access, { port, token: generateKey() }));
  return () => {
    server.close();
    feed.close();
  };
}

/** Listens on `port`, or on a free port if that is in use. Returns the bound port. */
async function bindPort(context: ServerContext, server: Server, port: number): Promise<number> {
  try {
    await once(server.listen(port, '127.0.0.1'), 'listening');
    return (server.address() as AddressInfo).port;
  } catch (error) {
    if (port === 0 || getSystemErrorCode(error) !== 'EADDRINUSE') throw error;
    context.store.notices.push(`Port ${port} is in use, so the feed has a new address: see \`thrum feed --url\`.`);
    return bindPort(context, server, 0);
  }
}
