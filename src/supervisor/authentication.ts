// Identifies the caller of an HTTP request or a websocket.
import type { IncomingMessage } from 'node:http';
import type { Caller } from '../framework/call.ts';
import { ThrumError } from '../util/errors.ts';
import { isSameSecret } from '../util/ids.ts';
import type { ServerContext } from './dispatcher.ts';

/**
 * Matches a loopback `Host` header with any port, so that port forwarding works. Any other host name indicates DNS
 * rebinding.
 */
const LOOPBACK_HOST_PATTERN = /^(127\.0\.0\.1|localhost|\[::1\]):\d+$/;

/** Returns the caller of `request`. An agent's token is its launch id. Throws `forbidden` or `unauthorized`. */
export function authenticateRequest(
  { root, agents }: ServerContext,
  operatorToken: string,
  request: IncomingMessage,
): Caller {
  requireSameOrigin(request);
  const token = readToken(request);
  if (isSameSecret(token, operatorToken)) return { kind: 'operator', agentId: undefined, cwd: root, env: undefined };
  const agent = agents.findAgentByLaunchId(token);
  // `cwd` makes an agent's relative paths resolve in its own worktree.
  if (agent) return { kind: 'agent', agentId: agent.id, role: agent.role, cwd: agent.worktree, env: undefined };
  throw new ThrumError(
    'unauthorized',
    "The request's token is missing, invalid or expired; expected the token of the operator or of a running agent.",
    '`thrum feed --url` prints a URL with a valid token.',
  );
}

export function requireSameOrigin({ headers: { host = '', origin } }: IncomingMessage): void {
  if (LOOPBACK_HOST_PATTERN.test(host) && (origin === undefined || origin === `http://${host}`)) return;
  throw new ThrumError(
    'forbidden',
    'The Host or Origin header of the request is not allowed; expected a loopback Host, and an Origin that is absent or matches the Host.',
    'Use the address from `thrum feed --url`.',
  );
}

export function parseQuery({ url = '' }: IncomingMessage): URLSearchParams {
  return new URLSearchParams(url.includes('?') ? url.slice(url.indexOf('?')) : '');
}

/**
 * Returns the token of `request`. A browser sends the token as a websocket subprotocol, because browsers cannot set
 * websocket headers, and they log the URL of a failed connection.
 */
function readToken(request: IncomingMessage): string {
  return (
    /^Bearer (.+)$/i.exec(request.headers.authorization ?? '')?.[1] ??
    /, *token\.([^\s,]+)/.exec(request.headers['sec-websocket-protocol'] ?? '')?.[1] ??
    parseQuery(request).get('token') ??
    ''
  );
}
