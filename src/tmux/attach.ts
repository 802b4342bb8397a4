import { spawnSync } from 'node:child_process';
import { pickBasicVariables } from '../util/environment.ts';
import { findEnclosingSocket } from './socket.ts';

export interface AttachTarget {
  socket: string;
  pane: string;
  /** The caller's environment was passed to the agent, so it can contain secrets that are for that agent only. */
  hasAgentEnvironment?: boolean;
}

/** The index of the first entry that thrum adds to `update-environment`. Lower indexes belong to tmux and the user. */
export const FIRST_ADDED_INDEX = 1000;
const TERMINAL_VARIABLES = ['TERM', 'TERMINFO', 'TERMINFO_DIRS', 'COLORTERM'];

/** Attaches this process's terminal to `pane`, and returns the exit status of tmux. Only the CLI calls it. */
export function attachTerminal({ socket, pane, hasAgentEnvironment }: AttachTarget): number {
  const { TMUX: _enclosingServer, ...clientEnvironment } = process.env;
  if (findEnclosingSocket(process.env) === socket) {
    if (spawnSync('tmux', ['-S', socket, 'switch-client', '-t', pane], { stdio: 'ignore' }).status === 0) return 0;
  }
  const env = hasAgentEnvironment ? filterClientEnvironment(socket, clientEnvironment) : clientEnvironment;
  return spawnSync('tmux', ['-S', socket, 'attach-session', '-t', pane], { stdio: 'inherit', env }).status ?? 1;
}

/**
 * Returns `environment` without the variables that only thrum's entries in `update-environment` would copy.
 * `attach-session -E` is not enough, because tmux copies again whenever the client switches to or creates a session.
 */
function filterClientEnvironment(socket: string, environment: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const { status, stdout } = spawnSync('tmux', ['-S', socket, 'show-options', '-g', 'update-environment'], {
    encoding: 'utf8',
  });
  const entries = status === 0 ? [...stdout.matchAll(/^update-environment\[(\d+)\] (.*)$/gm)] : [];
  const userEntries = entries.filter(([, index]) => Number(index) < FIRST_ADDED_INDEX);
  if (status === 0 && userEntries.length === entries.length) return environment;
  const keptNames = [...TERMINAL_VARIABLES, ...userEntries.map(([, , name = '']) => name)];
  return {
    ...pickBasicVariables(environment),
    ...Object.fromEntries(keptNames.map((name) => [name, environment[name]])),
  };
}
