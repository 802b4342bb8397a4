import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { isCredentialFile } from '../../src/cluster/credential-files.ts';
import { buildConnectionOptions } from '../../src/cluster/nats/credentials.ts';
import { writeText } from '../support/sandbox.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

describe('isCredentialFile', () => {
  test.each([
    ['.env', true],
    ['web/.env.production', true],
    ['deploy/server.PEM', true],
    ['.aws/config', true],
    ['id_ed25519', true],
    ['config/secrets.yml', true],
    ['.env.example', false],
    ['id_ed25519.pub', false],
    ['src/secrets.ts', false],
    ['docs/environment.md', false],
  ])('classifies the path %s as %s', (path, expected) => {
    expect(isCredentialFile(path, Buffer.from('const password = "hunter2abc";'))).toBe(expected);
  });

  test('detects a token in a UTF-16 file', () => {
    expect(isCredentialFile('notes.txt', Buffer.from(`ghp_${'a1B2'.repeat(9)}`, 'utf16le'))).toBe(true);
  });
});

// These tests only build options, and open no connection.
describe('buildConnectionOptions', () => {
  const buildOptions = (address, env, directory = createTemporaryDirectory()) =>
    buildConnectionOptions(directory, [address], env);

  test.each(['nats.invalid', 'nats://127.0.0.1.invalid:4222', 'tls://192.0.2.1'])(
    'rejects the non-loopback address %s without credentials',
    (address) => {
      expect(() => buildOptions(address, {})).toThrow(
        `${address} is not on loopback, so it requires credentials and TLS`,
      );
    },
  );

  test('requires TLS for a non-loopback address', () => {
    expect(buildOptions('nats.invalid', { THRUM_NATS_TOKEN: 'x' })).toEqual({
      servers: ['nats.invalid'],
      ignoreClusterUpdates: true,
      tls: {},
      token: 'x',
    });
  });

  test('does not require TLS or credentials on loopback', () => {
    expect(buildOptions('nats://[::1]:4222', {})).toEqual({ servers: ['[::1]:4222'], ignoreClusterUpdates: true });
  });

  test('prefers a variable in the environment to the same one in nats.env', () => {
    const directory = createTemporaryDirectory();
    writeText(join(directory, 'nats.env'), 'THRUM_NATS_USER=me\nTHRUM_NATS_PASSWORD=from-file\n');
    const options = buildOptions('127.0.0.1', { THRUM_NATS_PASSWORD: 'from-env' }, directory);
    expect(options).toMatchObject({ user: 'me', pass: 'from-env' });
  });

  test('does not repeat the value of a path variable that names no file', () => {
    expect(() => buildOptions('127.0.0.1', { THRUM_NATS_NKEY: 'the-secret' })).toThrowErrorMatchingInlineSnapshot(
      `[ThrumError: THRUM_NATS_NKEY names a file that does not exist; expected the path of an existing file.]`,
    );
  });
});
