import { join } from 'node:path';
import { isAlive, type ProcessRef } from '../processes/table.ts';
import { readTextIfExists } from '../util/files.ts';

/** The content of the lock file: the supervisor that last acquired the lock. */
export interface LockHolder extends ProcessRef {
  version: string;
  /** The state directory that the supervisor opened. */
  home: string;
}

export function getLockPath(stateDirectory: string): string {
  return join(stateDirectory, 'lock');
}

/** Returns the supervisor of `stateDirectory` if it is alive and is not this process. */
export function findRunningSupervisor(stateDirectory: string): LockHolder | undefined {
  const text = readTextIfExists(getLockPath(stateDirectory));
  // The file is rewritten in place, so it can be empty or incomplete.
  if (!text?.endsWith('}')) return undefined;
  const holder = JSON.parse(text) as LockHolder;
  // In a copy of a repository, the lock file names the supervisor of the original.
  return holder.home === stateDirectory && holder.pid !== process.pid && isAlive(holder) ? holder : undefined;
}
