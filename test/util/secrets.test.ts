import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { isCredentialFile } from '../../src/cluster/credential-files.ts';
import { requireNoSecret } from '../../src/memory/moderation.ts';
import { maskCredentials, notificationsConfigSection } from '../../src/notifications/config.ts';

const CONFIG = notificationsConfigSection.parse({});
const TOKEN_BODY = 'aB3'.repeat(12);
const PREFIXES =
  'whsec_ ya29. ya29.c. xapp-1- xoxb- xoxc- tk_ hf_ npm_ sk- sk-svcacct- rk_live_ ghs_ glpat- AIza 123456789:';

function isRejected(text) {
  try {
    requireNoSecret('text', text);
    return false;
  } catch (error) {
    return error.code === 'secret';
  }
}

test.each(PREFIXES.split(' '))(
  'a %s token is rejected by memory, masked in a message, and blocks the transfer of its file',
  (prefix) => {
    for (const [before, after] of [
      ['Use ', ' here'],
      ['"', '"'],
      ['KEY_', ''],
      ['a\\n', '\\n'],
      ['键', '。'],
    ]) {
      const text = before + prefix + TOKEN_BODY + after;
      expect(isRejected(text), text).toBe(true);
      expect(maskCredentials(text, CONFIG)).toBe(`${before}[masked]${after}`);
      expect(isCredentialFile('notes.txt', Buffer.from(text)), text).toBe(true);
    }
  },
);

test.each([
  ['passphrase=hunter2', 'passphrase=[masked]'],
  ['password=$ecret1 next', 'password=[masked] next'],
  ['token=/9j+AbCdEf next', 'token=[masked] next'],
  ['the api key is `a8f3k2j9d0`', 'the api key is `[masked]`'],
  ['{"secret": "two words"}', '{"secret": "[masked]"}'],
  ['Authorization: Basic bWU6cHdkMTIzNA==', 'Authorization: Basic [masked]'],
  [`aws secret key ${'wJalrXUtn/'.repeat(4)}`, 'aws secret key [masked]'],
  [`token=ghp_${TOKEN_BODY}`, 'token=[masked]'],
  ['redis://:p@ss@host', 'redis://:[masked]@host'],
  [`https://discord.com/api/webhooks/1234/${TOKEN_BODY}`, 'https://discord.com/api/webhooks/[masked]'],
])('%s is rejected, and masked as %s', (text, expected) => {
  expect([isRejected(text), maskCredentials(text, CONFIG)]).toEqual([true, expected]);
  expect(isRejected(expected)).toBe(false);
});

test.each([
  'Open /feed?token=TOKEN, or set API_KEY=<your key> or token=$GH_TOKEN.',
  'secret=true, token=lexer.next() and api_key=process.env.KEY',
  'The class sk-fading-circle-dot, the package xapp-status-applet-core and task-0123456789abcdef01',
  '1700000000:550e8400-e29b-41d4-a716-446655440000',
  'The token is /run/secrets/app2',
  'The token is in ~/.config/app2/token',
  'password=$DB_PASSWORD1',
  'postgres://app:password@db/app',
  'http://localhost:3000/a@b',
  'The secret is rotated every 90 days',
  'The task-runner-for-the-nightly-build uses commit 4f2a9c1d8e7b6a5f4e3d2c1b0a9f8e7d6c5b4a39',
  'The API key is 32-character hex',
  'The token is base64url-encoded',
  'The password is argon2id-hashed, and the private key is 4096-bit',
])('%s is not a secret', (text) => {
  const results = [isRejected(text), maskCredentials(text, CONFIG), isCredentialFile('a.txt', Buffer.from(text))];
  expect(results).toEqual([false, text, false]);
});

test.each([
  `AKIA${'A1'.repeat(8)}`,
  `ghp_${'a1'.repeat(18)}`,
  `sk-ant-api03-${'x'.repeat(30)}`,
  '-----BEGIN OPENSSH PRIVATE KEY-----',
  'postgres://app:s3cret@db/app',
  'DB_PASSWORD=hunter2hunter2',
  'password=hunter2',
  'PGPASSWORD=Pa55.word',
  'SECRET_KEY=a8f3k2j9d0s1x7',
  `AWS_SECRET_ACCESS_KEY=${'wJalrXUtn/'.repeat(4)}`,
  `hf_${'aB'.repeat(17)}`,
  'the password is "tr0ub4dor3"',
])('%s is a secret', (text) => {
  expect(isRejected(text)).toBe(true);
});

test('memory rejects exactly the texts that are masked in a message', async () => {
  const parts = [
    ...PREFIXES.split(' '),
    TOKEN_BODY,
    'password',
    'token',
    '=',
    ': ',
    ' is ',
    ' ',
    '"',
    'Bearer ',
    '://a:',
    '@',
    '$X',
  ];
  const textArbitrary = fc.array(fc.constantFrom(...parts), { maxLength: 8 }).map((items) => items.join(''));
  await fc.assert(
    fc.property(textArbitrary, (value) => isRejected(value) === (maskCredentials(value, CONFIG) !== value)),
    { seed: 1, numRuns: 1000 },
  );
});
