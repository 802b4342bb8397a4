import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { ntfyChannel, slackChannel } from '../../src/notifications/channels/http.ts';
import { tmuxChannel } from '../../src/notifications/channels/local.ts';
import { buildPayload } from '../../src/notifications/channels/payload.ts';
import { telegramChannel } from '../../src/notifications/channels/telegram.ts';
import { maskCredentials, notificationsConfigSection } from '../../src/notifications/index.ts';

const buildEntry = (text, kind = 'result') => ({ decision: { kind, text, agent_id: 'api' }, subject: null });
const buildForChannel = (channel, entries) => buildPayload(entries, () => undefined, channel.limits);
const measureEscaped = (text) => text.replace(/&/g, '&amp;').replace(/[<>]/g, '&lt;').length;

test.each([
  ['slack', 3900, slackChannel, 8, measureEscaped],
  ['ntfy', 4000, ntfyChannel, 8, (text) => new TextEncoder().encode(text).length],
  ['telegram', 4000, telegramChannel, 8, (text) => text.length],
  ['tmux', 250, tmuxChannel, 1, (text) => `thrum: ${text}`.length],
])(
  'a payload for %s is within %i after escaping, and shows or counts every entry',
  async (_name, maxLength, channel, maxLineCount, measureLength) => {
    const entryArbitrary = fc
      .tuple(
        fc.oneof(fc.string({ unit: 'grapheme', minLength: 1 }), fc.constantFrom('&', '<a>', '\ud83d', '日 &')),
        fc.integer({ min: 1, max: 1500 }),
        fc.constantFrom('result', 'question'),
      )
      .map(([text, count, kind]) => buildEntry(text.repeat(count), kind));
    const checkPayload = (entries) => {
      const { text, shownEntries, omittedCount } = buildForChannel(channel, entries);
      const expectedShownCount = Math.min(entries.length, maxLineCount);
      expect(measureLength(text)).toBeLessThanOrEqual(maxLength);
      expect(text.isWellFormed()).toBe(true);
      expect([shownEntries.length, omittedCount]).toEqual([expectedShownCount, entries.length - expectedShownCount]);
      expect(text.match(/^(• )?api( asks)?:/gm)).toHaveLength(expectedShownCount);
    };
    const entriesArbitrary = fc.array(entryArbitrary, { minLength: 1, maxLength: 12 });
    await fc.assert(fc.property(entriesArbitrary, checkPayload), { seed: 4, numRuns: 60 });
  },
);

test.each(['👩‍👩‍👧‍👦', '🇩🇪', 'e\u0301', '👍🏽', '&'])('truncation keeps every complete %s that fits', (grapheme) => {
  for (const padding of ['', 'x', 'xx', 'xxx']) {
    const entry = buildEntry(padding + grapheme.repeat(4000));
    const { text } = buildForChannel(slackChannel, [entry]);
    expect(text.replaceAll(grapheme, '')).toBe(`api: ${padding}…\n(The rest is in \`thrum voice log\`.)`);
    expect(measureEscaped(text + grapheme)).toBeGreaterThan(3900);
    const digest = buildForChannel(slackChannel, [entry, entry]).text;
    expect(digest.replaceAll(grapheme, '')).toBe(`2 messages:${`\n• api: ${padding}…`.repeat(2)}`);
  }
});

describe('maskCredentials', () => {
  const channels = {
    ntfy: { url: 'https://ntfy.example/private-topic', token: 'ntfy-login' },
    slack: { url: 'https://slack.example/private-hook' },
    telegram: { token: 'bot-login' },
    webhook: {
      url: 'https://hook.example/zebrazebra/path',
      headers: { authorization: 'Bearer zebrazebra', via: 'plain-value' },
    },
  };
  const config = notificationsConfigSection.parse({ voice: { channels } });
  const secret = 'aB3'.repeat(12);

  test.each([channels.ntfy.url, 'ntfy-login', channels.slack.url, 'bot-login', channels.webhook.url, 'zebrazebra'])(
    'masks the configured value %s',
    (value) => {
      expect(maskCredentials(`at ${value} now`, config)).toBe('at [masked] now');
    },
  );

  test('masks every known secret format, and keeps the surrounding text', () => {
    const tokenPrefixes = ['sk-ant-', 'ghp_', 'github_pat_', 'xoxb-', 'AIza', 'npm_', 'glpat-', '123456789:'];
    const labels = ['Bearer ', 'API_KEY=', 'DB_PASSWORD=', 'password: ', 'The token is ', 'AWS_SECRET_ACCESS_KEY = '];
    for (const text of [
      ...[...tokenPrefixes, ...labels].map((prefix) => prefix + secret),
      `{"client_secret": "${secret}"}`,
      `postgres://app:${secret}@db/app`,
      `https://hooks.slack.com/services/T1/B1/${secret}`,
      `https://api.telegram.org/bot123456789:${secret}/getMe`,
      `eyJ${secret}.${secret}.${secret}`,
      `-----BEGIN RSA PRIVATE KEY-----\n${secret}\n-----END RSA PRIVATE KEY-----`,
    ]) {
      const maskedText = maskCredentials(`See ${text} here`, config);
      expect(maskedText).toMatch(/^See .*\[masked\].* here$/);
      expect(maskedText).not.toContain(secret);
    }
  });

  test('leaves text about credentials, and the value of an ordinary header, unchanged', () => {
    const text =
      'The token is invalid, so the password: required error shows on http://localhost:3000/a@b (task-force-for-the-new-year), plain-value.';
    expect(maskCredentials(text, config)).toBe(text);
  });
});
