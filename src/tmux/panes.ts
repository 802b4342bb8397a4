import { quoteWord } from '../util/text.ts';
import { isNoServerError, type RunOptions, runTmux, type TmuxCommand } from './run.ts';

export interface Pane {
  id: string;
  pid: number;
  serverPid: number;
  session: string;
  /** The id of the launch. Empty for a pane that thrum did not create. */
  tag: string;
  /** Whether thrum created the session for this pane. It is false if the user moved the pane to another session. */
  ownsSession: boolean;
  /** Whether a user's terminal is attached to the session. */
  attached: boolean;
}

/** Identifies a pane. A restarted server reuses pane ids, so `pane` is valid only in combination with `tag`. */
export interface PaneRef {
  socket: string;
  pane: string;
  tag: string;
}

export const PANE_TAG = '@thrum_launch';
export const SESSION_TAG = '@thrum_pane';
export const PANE_FORMAT = [
  'pane_id',
  'pane_pid',
  'pid',
  PANE_TAG,
  SESSION_TAG,
  'session_attached_list',
  'session_name',
]
  .map((field) => `#{${field}}`)
  .join('\t');
const MATCH_MARKER = 'thrum-matched';

/** Returns all panes of the server at `socket`, or none if no server is running. */
export async function listPanes(socket: string, ignoredTerminals: ReadonlySet<string>): Promise<Pane[]> {
  try {
    return (await runTmux(socket, [['list-panes', '-a', '-F', PANE_FORMAT]]))
      .split('\n')
      .filter(Boolean)
      .map((row) => parsePane(row, ignoredTerminals));
  } catch (error) {
    if (isNoServerError(error)) return [];
    throw error;
  }
}

/** Parses one `row` in `PANE_FORMAT`. */
export function parsePane(row: string, ignoredTerminals: ReadonlySet<string> = new Set()): Pane {
  const [id = '', pid, serverPid, tag = '', sessionTag, clients = '', session = ''] = row.split('\t');
  const ownsSession = sessionTag === id;
  const attached = hasAttachedUser(clients, ignoredTerminals);
  return { id, pid: Number(pid), serverPid: Number(serverPid), session, tag, ownsSession, attached };
}

/**
 * Returns whether `clients`, a value of `#{session_attached_list}`, includes a user. tmux names a client by its
 * terminal, and `ignoredTerminals` holds the terminals of the supervisor's read-only clients.
 */
export function hasAttachedUser(clients: string, ignoredTerminals: ReadonlySet<string>): boolean {
  return clients.split(',').some((name) => name !== '' && !ignoredTerminals.has(name));
}

export interface PaneCommandOptions extends RunOptions {
  /** Commands that run before the tag is checked. */
  before?: readonly TmuxCommand[];
  /** A command that runs if the tag does not match. */
  otherwise?: TmuxCommand;
}

/** Runs `commands` if the pane still has `ref.tag`, checked atomically. Returns their output, or else `undefined`. */
export async function runOnPane(
  ref: PaneRef,
  commands: readonly TmuxCommand[],
  options: PaneCommandOptions = {},
): Promise<string | undefined> {
  const tagCondition = `#{==:#{pane_id}/#{${PANE_TAG}},${ref.pane}/${ref.tag}}`;
  const branches = [formatCommandList([['display-message', '-p', MATCH_MARKER], ...commands])];
  if (options.otherwise) branches.push(formatCommandList([options.otherwise]));
  try {
    const conditionalCommand = ['if-shell', '-F', '-t', ref.pane, tagCondition, ...branches];
    const output = await runTmux(ref.socket, [...(options.before ?? []), conditionalCommand], options);
    return output.startsWith(MATCH_MARKER) ? output.slice(MATCH_MARKER.length + 1) : undefined;
  } catch (error) {
    if (isNoServerError(error)) return undefined;
    throw error;
  }
}

/** Returns the screen of the pane and `history` lines of scrollback, or `undefined` if the pane does not exist. */
export function capturePane(ref: PaneRef, { history = 0, styled = false } = {}): Promise<string | undefined> {
  return runOnPane(ref, [
    ['capture-pane', '-p', '-J', ...(styled ? ['-e'] : []), '-S', String(-history), '-t', ref.pane],
  ]);
}

function formatCommandList(commands: readonly TmuxCommand[]): string {
  return commands.map((command) => command.map(quoteWord).join(' ')).join(' ; ');
}
