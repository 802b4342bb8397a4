import { homedir } from 'node:os';
import { join } from 'node:path';

declare const BUILD_VERSION: string;
declare const BUILD_TIME: string;

export interface Build {
  version: string;
  time: string;
}

export function getCurrentBuild(): Build {
  return { version: BUILD_VERSION, time: BUILD_TIME };
}

/** Returns the path of a file in the package. Bundles are in `dist/`; tests import this file from `src/util/`. */
export function getPackagePath(...segments: string[]): string {
  const directory = import.meta.dirname;
  return join(directory, directory.endsWith('/src/util') ? '../..' : '..', ...segments);
}

/** Returns a path for state that spans repositories. Ignores `XDG_STATE_HOME`, which a login service may lack. */
export function getUserStatePath(...segments: string[]): string {
  return join(homedir(), '.local', 'state', 'thrum', ...segments);
}
