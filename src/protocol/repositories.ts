// The user's list of repositories in which an agent has started. Supervisors write it, and `--all-repos` reads it.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ignoreMissingFile } from '../util/errors.ts';
import { ensurePrivateDirectory, readTextIfExists, writeDurably } from '../util/files.ts';
import { hashContent } from '../util/ids.ts';
import { getUserStatePath } from '../util/installation.ts';

const DIRECTORY_NAME = 'repositories';

/** Adds the main checkout `root` to the list. Each repository has its own file, so supervisors need no shared lock. */
export function recordRepository(root: string): void {
  const path = join(ensurePrivateDirectory(getUserStatePath(DIRECTORY_NAME)), hashContent(root));
  if (readTextIfExists(path) !== root) writeDurably(path, root);
}

/** Returns the sorted paths of the recorded repositories that still exist. */
export function listKnownRepositories(): string[] {
  const directory = getUserStatePath(DIRECTORY_NAME);
  return (ignoreMissingFile(() => readdirSync(directory)) ?? [])
    .filter((name) => !name.startsWith('.'))
    .map((name) => readFileSync(join(directory, name), 'utf8'))
    .filter((root) => existsSync(join(root, '.git')))
    .sort();
}
