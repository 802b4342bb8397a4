import { createHmac, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { isLoginCodeValid, revokeLoginCode } from '../protocol/access.ts';
import { ignoreMissingFile, serializeError, ThrumError } from '../util/errors.ts';
import { isSameSecret } from '../util/ids.ts';
import { getPackagePath } from '../util/installation.ts';
import { DAY, SECOND } from '../util/time.ts';
import { parseQuery, requireSameOrigin } from './authentication.ts';
import { getHttpStatus } from './openapi.ts';

const CONTENT_TYPES: Record<string, string> = { js: 'text/javascript', css: 'text/css', svg: 'image/svg+xml' };
const COOKIE_LIFETIME_SECONDS = (30 * DAY) / SECOND;
const SECURITY_HEADERS = {
  'cache-control': 'no-store',
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
};

/** Serves the dashboard's page and its assets. The page contains `token` only in the first response to a login code. */
export function servePage(
  stateDirectory: string,
  token: string,
  request: IncomingMessage,
  response: ServerResponse,
): void {
  const nonce = randomBytes(16).toString('base64');
  const sendResponse = (status: number, type: string, body: string | Buffer, headers = {}): void => {
    const contentHeaders = {
      'content-type': `${type}; charset=utf-8`,
      'content-security-policy': buildContentSecurityPolicy(nonce),
    };
    response.writeHead(status, { ...SECURITY_HEADERS, ...contentHeaders, ...headers }).end(body);
  };
  try {
    requireSameOrigin(request);
    const url = request.url ?? '';
    const code = parseQuery(request).get('code') ?? '';
    const hasValidCode = isLoginCodeValid(stateDirectory, token, code);
    const cookie = buildCookie(token);
    if (!hasValidCode && !request.headers.cookie?.split(/; */).some((candidate) => isSameSecret(candidate, cookie))) {
      throw new ThrumError(
        'unauthorized',
        'The login code is missing, expired or already used.',
        'Run `thrum ui` to generate a new login code.',
      );
    }
    const [path = ''] = url.split('?');
    if (path !== '/') {
      sendResponse(200, ...readAsset(path));
      return;
    }
    const isLogin = hasValidCode && request.method === 'GET';
    if (isLogin) revokeLoginCode(stateDirectory, token, code);
    const attributes = `Max-Age=${COOKIE_LIFETIME_SECONDS}; Path=/; HttpOnly; SameSite=Lax`;
    sendResponse(200, 'text/html', buildPageHtml(nonce, isLogin ? token : ''), {
      'set-cookie': `${cookie}; ${attributes}`,
    });
  } catch (error) {
    const { code, message, hint } = serializeError(error);
    sendResponse(getHttpStatus(code), 'text/plain', `${message} ${hint}\n`);
  }
}

/**
 * Returns the cookie that authorizes a page reload. Browsers send cookies to every port of a host, so the value is an
 * HMAC derived from `token`, and grants access only to the dashboard's static files.
 */
function buildCookie(token: string): string {
  const key = createHmac('sha256', token).update('page').digest('base64url');
  return `thrum-${key.slice(0, 6)}=${key.slice(6, 28)}`;
}

function readAsset(path: string): [type: string, body: Buffer] {
  const [, name, extension = ''] = /^\/assets\/([\w-]+\.(js|css|svg))$/.exec(path) ?? [];
  const body = name && ignoreMissingFile(() => readFileSync(getPackagePath('dist', 'web', name)));
  if (body) return [CONTENT_TYPES[extension] as string, body];
  throw new ThrumError('not_found', `The dashboard has no asset at ${path}.`, 'Reload the dashboard.');
}

function buildContentSecurityPolicy(nonce: string): string {
  return [
    "default-src 'none'",
    "script-src 'self'",
    `style-src 'self' 'nonce-${nonce}'`,
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; ');
}

function buildPageHtml(nonce: string, token: string): string {
  return `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="thrum-token" content="${token}">
<title>thrum</title>
<link rel="icon" href="/assets/icon.svg">
<link rel="stylesheet" href="/assets/style.css" nonce="${nonce}">
<script type="module" src="/assets/app.js"></script>
<body><noscript>The dashboard needs JavaScript. <code>thrum status</code> shows the same in a terminal.</noscript></body>
</html>
`;
}
