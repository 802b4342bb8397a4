import { readFileSync, realpathSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { ignoreMissingFile } from '../util/errors.ts';

export interface Checkout {
  root: string;
  gitDir: string;
  /** The git directory that all worktrees share. If the repository has moved, this is its old, missing path. */
  commonDir: string;
}

/** Returns the checkout that contains `directory`. Does not start git, which would add 3 ms to every command. */
export function findCheckout(directory: string): Checkout | undefined {
  const checkout = findCheckoutByRoot(directory);
  return checkout ?? (dirname(directory) === directory ? undefined : findCheckout(dirname(directory)));
}

export function findCheckoutByRoot(root: string): Checkout | undefined {
  const dotGitPath = join(root, '.git');
  const stats = ignoreMissingFile(() => statSync(dotGitPath, { throwIfNoEntry: false }));
  if (!stats) return undefined;
  if (stats.isDirectory()) {
    const gitDir = realpathSync.native(dotGitPath);
    return { root, gitDir, commonDir: gitDir };
  }
  const gitDir = resolve(root, readLine(dotGitPath).replace(/^gitdir: /, ''));
  const commonDir = resolve(gitDir, ignoreMissingFile(() => readLine(join(gitDir, 'commondir'))) ?? '.');
  return { root, gitDir, commonDir: ignoreMissingFile(() => realpathSync.native(commonDir)) ?? commonDir };
}

function readLine(path: string): string {
  return readFileSync(path, 'utf8').replace(/\r?\n$/, '');
}
