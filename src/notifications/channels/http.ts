// The channels that send one HTTP POST for each payload: a generic webhook, ntfy and Slack.
import { unescape as decodePercentEscapes } from 'node:querystring';
import { z } from 'zod';
import { formatSingleLine } from '../../util/text.ts';
import { type Clock, SECOND } from '../../util/time.ts';
import { ChannelError, defineChannel, escapeMarkup, httpUrlSchema, type Receipt, SEND_TIMEOUT_MS } from './channel.ts';

const JSON_HEADERS = { 'content-type': 'application/json' };
const SECRET_HEADER_PATTERN = /auth|key|token|secret|sign|cookie/i;

export const webhookChannel = defineChannel({
  name: 'webhook',
  configSchema: z
    .strictObject({ url: httpUrlSchema, headers: z.record(z.string(), z.string()).default({}) })
    .optional(),
  getSecrets: ({ url, headers }) => [
    url,
    ...Object.entries(headers).flatMap(([name, value]) =>
      SECRET_HEADER_PATTERN.test(name) ? value.replace(/^(Bearer|Basic) /i, '') : [],
    ),
  ],
  limits: { maxLength: Number.POSITIVE_INFINITY, minIntervalMs: SECOND },
  send: ({ payload: { text, shownEntries, omittedCount }, settings: { url, headers } }, { root, clock }) => {
    const messages = shownEntries.map(({ decision }) => decision);
    const body = JSON.stringify({ text, repository: root, messages, more: omittedCount });
    return postBody(clock, url, { ...JSON_HEADERS, ...headers }, body);
  },
});

/** ntfy converts a body over 4,096 bytes to an attachment, and ntfy.sh allows one request every five seconds. */
export const ntfyChannel = defineChannel({
  name: 'ntfy',
  configSchema: z.strictObject({ url: httpUrlSchema, token: z.string().min(1).optional() }).optional(),
  getSecrets: ({ url, token }) => (token ? [url, token] : [url]),
  limits: { maxLength: 4000, measureLength: (text) => Buffer.byteLength(text), minIntervalMs: 5 * SECOND },
  send: ({ payload: { text }, settings: { url, token } }, { clock }) => {
    const authHeaders = token ? { authorization: `Bearer ${token}` } : undefined;
    return postBody(clock, url, { 'content-type': 'text/plain; charset=utf-8', title: 'thrum', ...authHeaders }, text);
  },
});

/** `<` is escaped and formatting is off, so that the text cannot become a mention, a labeled link or markup. */
export const slackChannel = defineChannel({
  name: 'slack',
  configSchema: z.strictObject({ url: httpUrlSchema }).optional(),
  getSecrets: ({ url }) => [url],
  limits: { maxLength: 3900, measureLength: (text) => escapeMarkup(text).length, minIntervalMs: SECOND },
  send: ({ payload: { text }, settings: { url } }, { clock }) => {
    const body = { text: escapeMarkup(text), mrkdwn: false, link_names: false, unfurl_links: false };
    return postBody(clock, url, JSON_HEADERS, JSON.stringify(body));
  },
});

/** Posts `body` to `rawUrl`. Throws a `ChannelError` unless the response has a 2xx status. */
async function postBody(
  clock: Clock,
  rawUrl: string,
  rawHeaders: Record<string, string>,
  body: string,
): Promise<Receipt> {
  const url = new URL(rawUrl);
  const headers = new Headers(rawHeaders);
  // fetch rejects a URL that contains credentials, so they are moved to a header.
  if ((url.username || url.password) && !headers.has('authorization')) {
    const credentials = decodePercentEscapes(`${url.username}:${url.password}`);
    headers.set('authorization', `Basic ${Buffer.from(credentials).toString('base64')}`);
  }
  Object.assign(url, { username: '', password: '' });
  const signal = AbortSignal.timeout(SEND_TIMEOUT_MS);
  // Following a redirect would convert the POST to a GET, whose status 200 does not mean that `body` was delivered.
  const response = await fetch(url, { method: 'POST', headers, body, signal, redirect: 'manual' });
  if (!response.ok) {
    const retryAfter = response.headers.get('retry-after') ?? '0';
    const retryAfterMs = /^\d+$/.test(retryAfter) ? Number(retryAfter) * SECOND : Date.parse(retryAfter) - clock.now();
    throw new ChannelError(response.status, formatSingleLine(await response.text(), 100), retryAfterMs || 0);
  }
  await response.body?.cancel();
  return {};
}
