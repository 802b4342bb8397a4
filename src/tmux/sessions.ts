import { dirname } from 'node:path';
import { type Environment, pickBasicVariables } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';
import { ensurePrivateDirectory } from '../util/files.ts';
import { FIRST_ADDED_INDEX } from './attach.ts';
import { PANE_FORMAT, PANE_TAG, type Pane, type PaneRef, parsePane, runOnPane, SESSION_TAG } from './panes.ts';
import { isNoServerError, NEW_SERVER_VARIABLE, runTmux, type TmuxCommand } from './run.ts';

export interface PaneProgram {
  tag: string;
  /** Must have at least two elements. tmux runs a single-element command through the user's shell. */
  command: readonly string[];
}

export interface SessionOptions extends PaneProgram {
  socket: string;
  name: string;
  cwd: string;
  environment: Environment;
  /** The names of the operator's variables, including those that `environment` lacks. */
  variableNames: readonly string[];
}

/** Includes the time in which a new server loads the user's tmux.conf and its plugins. */
const START_TIMEOUT_MS = 15_000;
const SIZE_FLAGS = ['-x', '160', '-y', '48'];

/**
 * Creates a session with a tagged pane that remains after its program exits. Returns `undefined` if `name` is
 * in use.
 */
export async function createSession(session: SessionOptions, remainingAttempts = 3): Promise<Pane | undefined> {
  const { socket, name, cwd, tag, command, environment } = session;
  // Selects the pane by position, because a user's tmux hook can split the window and change the active pane.
  const target = `=${name}:^.{top-left}`;
  const commands: TmuxCommand[] = [
    ['new-session', '-d', '-E', '-s', name, '-n', name, ...SIZE_FLAGS, '-c', cwd.replaceAll('#', '##'), ...command],
    ['set-option', '-t', target, 'destroy-unattached', 'off'],
    // tmux 3.2 ignores the size flags of `new-session`. `resize-window` sets `window-size` to manual, so it is then
    // unset.
    ['resize-window', '-t', `=${name}:^`, ...SIZE_FLAGS],
    ['set-option', '-wu', '-t', target, 'window-size'],
    ['set-option', '-F', '-t', target, SESSION_TAG, '#{pane_id}'],
    ['set-option', '-p', '-t', target, 'remain-on-exit', 'on'],
    ...buildTagCommands(target, tag),
    // Prints the server's version only if this call started it.
    ['display-message', '-p', '-t', target, `#{?${NEW_SERVER_VARIABLE},#{version},}`],
    ['set-environment', '-gu', NEW_SERVER_VARIABLE],
  ];
  ensurePrivateDirectory(dirname(socket));
  try {
    const output = await runTmux(socket, commands, { environment, timeoutMs: START_TIMEOUT_MS });
    const [paneRow = '', newServerVersion] = output.split('\n');
    if (newServerVersion) await enableClientEnvironment(socket, newServerVersion, session.variableNames);
    return parsePane(paneRow);
  } catch (error) {
    if (error instanceof ThrumError && error.message.includes('duplicate session')) return undefined;
    // A server that is exiting after its last session has closed disconnects new clients.
    if (isNoServerError(error) && remainingAttempts > 1) return createSession(session, remainingAttempts - 1);
    throw error;
  }
}

/**
 * Configures a server that thrum started, which has only the basic variables, to copy all other variables from the
 * user's client into each session that the user creates or attaches to. thrum passes only names, never values.
 */
async function enableClientEnvironment(
  socket: string,
  version: string,
  variableNames: readonly string[],
): Promise<void> {
  // Before tmux 3.4, a pattern copies only its first match, so each variable must be named.
  const patterns = /^3\.[23](?!\d)/.test(version)
    ? variableNames.filter((name) => /^\w+$/.test(name) && !(name in pickBasicVariables({ [name]: '' })))
    : ['*'];
  // On stdin, because tmux limits a command line to about 16 KB.
  const input = patterns
    .map((pattern, index) => `set-option -g 'update-environment[${FIRST_ADDED_INDEX + index}]' '${pattern}'\n`)
    .join('');
  await runTmux(socket, [['source-file', '-']], { input, timeoutMs: START_TIMEOUT_MS });
}

/**
 * Replaces the program and the tag of the pane `ref`. Clients stay attached. Returns `undefined` if the pane does not
 * exist.
 */
export async function respawnPane(ref: PaneRef, { tag, command }: PaneProgram): Promise<Pane | undefined> {
  const row = await runOnPane(ref, [
    ['respawn-pane', '-k', '-t', ref.pane, ...command],
    ...buildTagCommands(ref.pane, tag),
  ]);
  return row === undefined ? undefined : parsePane(row);
}

/** Kills the session of the pane `ref` if thrum created that session, and otherwise only the pane. */
export async function closePane(ref: PaneRef): Promise<void> {
  const ownsSession = `#{==:#{${SESSION_TAG}},#{pane_id}}`;
  await runOnPane(ref, [
    ['if-shell', '-F', '-t', ref.pane, ownsSession, `kill-session -t '${ref.pane}'`, `kill-pane -t '${ref.pane}'`],
  ]);
}

/** Returns the commands that set `tag` on the pane `target` and print that pane in `PANE_FORMAT`. */
function buildTagCommands(target: string, tag: string): TmuxCommand[] {
  return [
    ['set-option', '-p', '-t', target, PANE_TAG, tag],
    ['display-message', '-p', '-t', target, PANE_FORMAT],
  ];
}
