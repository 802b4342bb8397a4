import { delimiter, join, relative } from 'node:path';
import { RUNTIME_HOME_VARIABLES } from '../runtimes/index.ts';
import { lstatIfExists } from '../util/disk.ts';
import type { Environment } from '../util/environment.ts';
import { isInside, resolveRealPath, statIfExists } from '../util/files.ts';
import type { WorktreesContext } from './context.ts';

/** Matches the variables that locate the user's own files. They are never changed, even inside the repository. */
const USER_VARIABLES = /^(HOME|TMPDIR|TMUX_TMPDIR|SSH_AUTH_SOCK|XDG_\w+|\w+_CONFIG_DIR|DIRENV_\w+)$/;

/**
 * Matches the variables that locate code. A directory in such a variable is retargeted even if the corresponding
 * directory in `worktree` does not exist.
 */
const CODE_VARIABLES = /(PATH|FLAGS|OPTS|OPTIONS|LIB)$|^VIRTUAL_ENV$/;

/**
 * Returns `env` with each path in another checkout mapped to `worktree`. direnv and virtual environments set such
 * paths, as in `NODE_PATH=<main>/src`, and a command in `worktree` would then test the other checkout's code.
 */
export function retargetEnvironment(context: WorktreesContext, env: Environment, worktree: string): Environment {
  const { root, commonDir, config, owners } = context;
  if (worktree === root) return env;
  const agentWorktrees = owners.current.listOwners().map((owner) => owner.worktree);
  const checkouts = [...new Set([root, config.directory, ...agentWorktrees])]
    .filter((checkout) => checkout !== commonDir)
    // Longer paths are matched first, because a worktree can be inside the main checkout.
    .sort((a, b) => b.length - a.length);

  const retargetPath = (path: string, isCodeVariable: boolean): string => {
    const checkout = checkouts.find((candidate) => isInside(path, candidate));
    if (!checkout || isInside(path, commonDir) || isInside(path, worktree)) return path;
    const mappedPath = join(worktree, relative(checkout, path));
    // A path that exists only in the other checkout, such as an ignored key or data set, is kept.
    const stats = lstatIfExists(mappedPath) ? undefined : statIfExists(path);
    return stats && (stats.isFile() || !isCodeVariable) ? path : mappedPath;
  };
  // An embedded path starts a word, or follows `=`, a short option as in `-I/path`, or a URL scheme.
  const alternatives = checkouts.map((checkout) => RegExp.escape(checkout)).join('|');
  const embeddedPathPattern = new RegExp(
    `(?<=^|[\\s=,;'"@]|(?:^|\\s)-[A-Za-z]+|^///?)(?:${alternatives})(?:/[^\\s,;'"]*)?(?![^\\s,;'"])`,
    'g',
  );
  const retargetComponent = (component: string, isCodeVariable: boolean): string => {
    const realPath = /^\/(?!\/)/.test(component) ? resolveSymlinks(component) : undefined;
    const mappedPath = realPath && retargetPath(realPath, isCodeVariable);
    if (mappedPath && mappedPath !== realPath) return mappedPath;
    return checkouts.length === 0
      ? component
      : component.replace(embeddedPathPattern, (path) => retargetPath(path, isCodeVariable));
  };

  const entries = Object.entries(env).map(([name, value]) => {
    const isUserVariable = USER_VARIABLES.test(name) || RUNTIME_HOME_VARIABLES.includes(name);
    if (isUserVariable || !value.includes('/')) return [name, value];
    const components = value.split(delimiter).flatMap((component) => {
      const mappedPath = retargetComponent(component, CODE_VARIABLES.test(name));
      // If `mappedPath` does not exist, `component` stays in PATH, so that its tools (`node_modules/.bin`) still resolve.
      return name === 'PATH' && mappedPath !== component && !lstatIfExists(mappedPath)
        ? [mappedPath, component]
        : [mappedPath];
    });
    return [name, components.join(delimiter)];
  });
  return Object.fromEntries(entries);
}

/**
 * Returns the real path of `path`, or `undefined` on any error, such as a parent directory without search permission.
 */
function resolveSymlinks(path: string): string | undefined {
  try {
    return resolveRealPath(path);
  } catch {
    return undefined;
  }
}
