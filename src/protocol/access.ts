// The credentials of the supervisor's HTTP server: `access.json`, and the dashboard's single-use login codes.
import { hash, randomBytes } from 'node:crypto';
import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ThrumError } from '../util/errors.ts';
import { ensurePrivateDirectory, readTextIfExists, statIfExists, writeDurably } from '../util/files.ts';
import { HOUR } from '../util/time.ts';

/** The values that persist across a restart, so that clients and running agents can reconnect. */
export interface AccessFile {
  port: number;
  /** The operator's token. */
  token: string;
  /** The key from which launch ids are derived. */
  secret: string;
}

const LOGIN_CODE_LIFETIME_MS = HOUR;

/** Returns the stored values. If there is no file yet, returns port 0 and new keys, which are not stored. */
export function readAccessFile(stateDirectory: string): AccessFile {
  const path = join(stateDirectory, 'access.json');
  const text = readTextIfExists(path);
  if (text === undefined) return { port: 0, token: generateKey(), secret: generateKey() };
  try {
    return JSON.parse(text);
  } catch {
    // The parser's message is omitted, because it quotes the file's secrets.
    throw new ThrumError(
      'store_damaged',
      `${path} is corrupt: the content is not valid JSON; expected an object with the keys port, token and secret.`,
      'Delete the file to generate a new feed URL. Then restart each running agent with `thrum tmux kill` and `thrum wake`.',
    );
  }
}

export function writeAccessFile(stateDirectory: string, access: AccessFile): void {
  writeDurably(join(stateDirectory, 'access.json'), JSON.stringify(access));
}

export function generateKey(): string {
  return randomBytes(24).toString('hex');
}

/**
 * Returns a new login code for `token`, and deletes the expired ones. The dashboard's URL holds a code and not the
 * token, because a browser keeps the URL in its history. Each unused code is an empty file, so it persists across a
 * restart.
 */
export function createLoginCode(stateDirectory: string, token: string): string {
  const directory = ensurePrivateDirectory(stateDirectory, 'login-codes');
  const paths = readdirSync(directory).map((name) => join(directory, name));
  for (const path of paths) if (!isCodeFileValid(path)) rmSync(path, { force: true });
  const code = generateKey();
  writeFileSync(getCodePath(stateDirectory, token, code), '', { mode: 0o600 });
  return code;
}

export function isLoginCodeValid(stateDirectory: string, token: string, code: string): boolean {
  return isCodeFileValid(getCodePath(stateDirectory, token, code));
}

export function revokeLoginCode(stateDirectory: string, token: string, code: string): void {
  rmSync(getCodePath(stateDirectory, token, code), { force: true });
}

/** Returns the path of the file for `code`. The hash covers `token`, so replacing the token revokes its codes. */
function getCodePath(stateDirectory: string, token: string, code: string): string {
  return join(stateDirectory, 'login-codes', hash('sha256', `${token}:${code}`));
}

function isCodeFileValid(path: string): boolean {
  const stats = statIfExists(path);
  return stats !== undefined && Math.abs(Date.now() - stats.mtimeMs) < LOGIN_CODE_LIFETIME_MS;
}
