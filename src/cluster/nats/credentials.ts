import { readFileSync } from 'node:fs';
import { isIPv4 } from 'node:net';
import { join } from 'node:path';
import { credsAuthenticator, type NodeConnectionOptions, nkeyAuthenticator } from '@nats-io/transport-node';
import { parse } from 'dotenv';
import type { Environment } from '../../util/environment.ts';
import { ignoreMissingFile, ThrumError } from '../../util/errors.ts';
import { resolveConfigPath } from '../../util/files.ts';
import { decodeText } from '../../util/text.ts';

/**
 * Returns the options to connect to `addresses`. Credentials come from the `THRUM_NATS_*` variables of `environment`,
 * or else from `nats.env` in `stateDirectory`. Throws `no_credentials` if a non-loopback address has none.
 */
export function buildConnectionOptions(
  stateDirectory: string,
  addresses: string[],
  environment: Environment,
): NodeConnectionOptions {
  const envFilePath = join(stateDirectory, 'nats.env');
  const envFileBytes = ignoreMissingFile(() => readFileSync(envFilePath));
  const variables = { ...(envFileBytes && parse(decodeText(envFileBytes, envFilePath))), ...environment };
  const getVariable = (name: string): string | undefined => variables[`THRUM_NATS_${name}`] || undefined;
  const [token, user, pass] = ['TOKEN', 'USER', 'PASSWORD'].map(getVariable);
  const [creds, seed, ca, cert, key] = ['CREDS', 'NKEY', 'CA', 'CERT', 'KEY'].map((name) =>
    readCredentialFile(stateDirectory, name, getVariable(name)),
  );

  const remoteAddress = addresses.find((address) => !isLoopbackAddress(address));
  if (remoteAddress && !(token || (user && pass) || creds || seed || (cert && key))) {
    throw new ThrumError(
      'no_credentials',
      `NATS server ${remoteAddress} is not on loopback, so it requires credentials and TLS; found no credentials.`,
      `Set THRUM_NATS_TOKEN, or other credentials that docs/machines.md lists, in ${envFilePath}.`,
    );
  }
  const needsTls = remoteAddress !== undefined || !!ca || !!cert || addresses.some((address) => /^tls:/i.test(address));
  return {
    servers: addresses.map((address) => address.replace(/^\w+:\/\/|\/$/g, '')),
    // A loopback server must not be able to redirect the client to a remote server without TLS.
    ignoreClusterUpdates: true,
    ...(needsTls && { tls: { ...(ca && { ca }), ...(cert && { cert }), ...(key && { key }) } }),
    ...(token && { token }),
    ...(user && pass && { user, pass }),
    ...(seed && { authenticator: nkeyAuthenticator(Buffer.from(seed.trim())) }),
    ...(creds && { authenticator: credsAuthenticator(Buffer.from(creds)) }),
  };
}

function isLoopbackAddress(address: string): boolean {
  const host = new URL(`nats://${address.replace(/^\w+:\/\//, '')}`).hostname.toLowerCase();
  return host === 'localhost' || host === '[::1]' || (isIPv4(host) && host.startsWith('127.'));
}

function readCredentialFile(baseDirectory: string, name: string, configuredPath?: string): string | undefined {
  if (configuredPath === undefined) return undefined;
  const path = resolveConfigPath(baseDirectory, configuredPath);
  const bytes = ignoreMissingFile(() => readFileSync(path));
  if (bytes) return decodeText(bytes, path);
  // The message omits the value, because a user may have set the secret itself instead of its path.
  const message = `THRUM_NATS_${name} names a file that does not exist; expected the path of an existing file.`;
  throw new ThrumError('no_credentials', message, `Set THRUM_NATS_${name} to the absolute path of the file.`);
}
