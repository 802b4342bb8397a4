// The paths through which a client finds a repository's supervisor.
import { existsSync, lstatSync, mkdirSync, statSync } from 'node:fs';
import { findCheckout } from '../git/locate.ts';
import { HOME_VARIABLE } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';

/**
 * Returns the state directory named by `THRUM_HOME` in `env`, which lets an agent run commands from any directory, or
 * else the state directory of the repository containing `cwd`. The directory may not exist yet.
 */
export function requireStateDirectory(cwd: string, env: NodeJS.ProcessEnv): string {
  const inheritedDirectory = env[HOME_VARIABLE];
  if (inheritedDirectory && existsSync(inheritedDirectory)) return inheritedDirectory;
  const checkout = findCheckout(cwd);
  if (!checkout) {
    throw new ThrumError(
      'no_repository',
      `${cwd} is not in a git checkout.`,
      'Run the command in a git checkout, or run `git init`.',
    );
  }
  if (!existsSync(checkout.commonDir)) {
    throw new ThrumError(
      'repository_moved',
      `The repository of worktree ${checkout.root} is no longer at ${checkout.gitDir}.`,
      "Run `thrum status` in the main checkout to repair the links of the agents' worktrees.",
    );
  }
  return `${checkout.commonDir}/thrum`;
}

/** Returns the state directory, or `undefined` if `cwd` is not in a repository in which thrum has run. */
export function findUsedStateDirectory({ cwd, env }: { cwd: string; env: NodeJS.ProcessEnv }): string | undefined {
  try {
    const stateDirectory = requireStateDirectory(cwd, env);
    return existsSync(stateDirectory) ? stateDirectory : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Returns the path of the supervisor's socket, and creates its directory. The path is in /tmp and derives from the
 * inode of `stateDirectory`, so it fits the length limit of a socket address and does not depend on the environment.
 */
export function getSocketPath(stateDirectory: string): string {
  const uid = process.getuid?.();
  const directory = `/tmp/thrum-${uid}`;
  if (!existsSync(directory)) mkdirSync(directory, { recursive: true, mode: 0o700 });
  const stats = lstatSync(directory);
  if (!stats.isDirectory() || stats.uid !== uid || (stats.mode & 0o077) !== 0) {
    const actual = stats.isDirectory()
      ? `uid ${stats.uid} and mode 0${(stats.mode & 0o777).toString(8)}`
      : 'a file or symbolic link';
    throw new ThrumError(
      'unsafe_folder',
      `Socket directory ${directory} must be a directory owned by uid ${uid} with mode 0700; found ${actual}.`,
      `Remove ${directory}, and retry.`,
    );
  }
  const { dev, ino } = statSync(stateDirectory, { bigint: true });
  return `${directory}/${dev}-${ino}.sock`;
}

export function getLogPaths(stateDirectory: string): [rotatedPath: string, currentPath: string] {
  return [`${stateDirectory}/supervisor.log.1`, `${stateDirectory}/supervisor.log`];
}
