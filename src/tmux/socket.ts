import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import { ignoreMissingFile } from '../util/errors.ts';
import { resolveConfigPath } from '../util/files.ts';

/** Returns the socket that `tmux` without flags would use in `environment`. */
export function getDefaultSocket(environment: NodeJS.ProcessEnv): string {
  return findEnclosingSocket(environment) ?? resolveSocketName('default', environment);
}

/** Returns the socket of the server in whose pane `environment` originated, or `undefined` outside tmux. */
export function findEnclosingSocket(environment: NodeJS.ProcessEnv): string | undefined {
  return environment.TMUX?.replace(/,\d+,-?\d+$/, '') || undefined;
}

/** Resolves `socket`, the config's `tmux.socket`: a path as for `tmux -S`, or a name as for `tmux -L`. */
export function resolveConfiguredSocket(socket: string, root: string, environment: NodeJS.ProcessEnv): string {
  return socket.includes('/') ? resolveConfigPath(root, socket) : resolveSocketName(socket, environment);
}

function resolveSocketName(name: string, environment: NodeJS.ProcessEnv): string {
  const base = ignoreMissingFile(() => realpathSync(environment.TMUX_TMPDIR || '/tmp')) ?? '/tmp';
  return join(base, `tmux-${process.getuid?.()}`, name);
}
