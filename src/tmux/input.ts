import { generateId } from '../util/ids.ts';
import { hasAttachedUser, type PaneRef, runOnPane } from './panes.ts';

export interface PaneView {
  /** The screen with its style sequences, one line for each row. */
  text: string;
  cursorRow: number;
  /** Whether a user's terminal is attached to the session. */
  attached: boolean;
}

/** Returns the screen of the pane `ref`, or `undefined` if the pane does not exist or its program has exited. */
export async function readPaneView(ref: PaneRef, ignoredTerminals: ReadonlySet<string>): Promise<PaneView | undefined> {
  const output = await runOnPane(ref, [
    ['display-message', '-p', '-t', ref.pane, '#{pane_dead} #{cursor_y} #{session_attached_list}'],
    ['capture-pane', '-p', '-e', '-t', ref.pane],
  ]);
  const [header = '', ...rows] = output?.split('\n') ?? [];
  const [deadFlag, cursorRow, clients = ''] = header.split(' ');
  if (deadFlag !== '0') return undefined;
  return { text: rows.join('\n'), cursorRow: Number(cursorRow), attached: hasAttachedUser(clients, ignoredTerminals) };
}

/** Caches the `paste-buffer` flags. The key is the pane, because a restarted server can be another tmux version. */
export type PasteFlagCache = WeakMap<PaneRef, string>;

/**
 * Writes `bytes` unchanged to the pane's program. A paste buffer keeps `bytes` out of argv and bypasses copy mode.
 * Callers add bracketed-paste markers themselves, because `paste-buffer -p` omits them in copy mode.
 */
export async function writeToPane(ref: PaneRef, bytes: string, flagCache?: PasteFlagCache): Promise<void> {
  const flags = await readPasteFlags(ref, flagCache);
  const bufferName = `thrum-${generateId()}`;
  const deleteCommand = ['delete-buffer', '-b', bufferName];
  // Pasting into a dead pane crashes some versions of the server.
  const pasteCommand = [
    'if-shell',
    '-F',
    '-t',
    ref.pane,
    '#{pane_dead}',
    deleteCommand.join(' '),
    `paste-buffer -d ${flags} -b ${bufferName} -t '${ref.pane}'`,
  ];
  await runOnPane(ref, [pasteCommand], {
    input: bytes,
    before: [['load-buffer', '-b', bufferName, '-']],
    otherwise: deleteCommand,
  });
}

/** Returns the flags for a verbatim paste. tmux 3.7 escapes control characters without `-S`, which 3.6 rejects. */
async function readPasteFlags(ref: PaneRef, flagCache: PasteFlagCache | undefined): Promise<string> {
  const cachedFlags = flagCache?.get(ref);
  if (cachedFlags) return cachedFlags;
  const usage = await runOnPane(ref, [['list-commands', '-F', '#{command_list_usage}', 'paste-buffer']]);
  const flags = /\[-\w*S/.test(usage ?? '') ? '-r -S' : '-r';
  if (usage !== undefined) flagCache?.set(ref, flags);
  return flags;
}

/**
 * Sends `keys`, which are tmux key names, to the pane. Exits copy mode first, because copy mode would consume the keys.
 */
export async function pressKeys(ref: PaneRef, keys: readonly string[]): Promise<void> {
  await runOnPane(ref, [
    ['copy-mode', '-q', '-t', ref.pane],
    ['send-keys', '-t', ref.pane, ...keys],
  ]);
}
