// The channels that need no network: the tmux status line, desktop notifications and a user-defined command.
import { z } from 'zod';
import { getDefaultSocket, resolveConfiguredSocket } from '../../tmux/socket.ts';
import { showStatusMessage } from '../../tmux/status-message.ts';
import { findExecutable } from '../../util/environment.ts';
import { runFilter } from '../../util/shell.ts';
import { formatSingleLine } from '../../util/text.ts';
import { SECOND } from '../../util/time.ts';
import { commandSchema, defineChannel, escapeMarkup, SEND_TIMEOUT_MS } from './channel.ts';

const APPLE_SCRIPT = ['on run argv', 'display notification (item 2 of argv) with title (item 1 of argv)', 'end run'];
const TMUX_PREFIX = 'thrum: ';

export const tmuxChannel = defineChannel({
  name: 'tmux',
  configSchema: z.boolean().default(true),
  limits: { maxLength: 250 - TMUX_PREFIX.length, minIntervalMs: 5 * SECOND },
  send: async ({ payload: { text } }, { config, root, agents }) => {
    const { socket: socketSetting } = config.current.tmux;
    const sockets = new Set([
      socketSetting ? resolveConfiguredSocket(socketSetting, root, process.env) : getDefaultSocket(process.env),
      ...agents.table.list().flatMap(({ launch }) => launch?.socket ?? []),
    ]);
    const line = TMUX_PREFIX + formatSingleLine(text, text.length);
    const results = await Promise.allSettled(
      Array.from(sockets, (socket) => showStatusMessage(socket, line, agents.watcherTerminals)),
    );
    if (results.some((result) => result.status === 'fulfilled' && result.value)) return {};
    for (const result of results) if (result.status === 'rejected') throw result.reason;
    return undefined;
  },
});

export const desktopChannel = defineChannel({
  name: 'desktop',
  configSchema: z.boolean().default(true),
  limits: { maxLength: 600, measureLength: (text) => escapeDesktopBody(text).length, minIntervalMs: SECOND },
  send: async ({ payload: { text } }, { root }) => {
    const isMac = process.platform === 'darwin';
    const program = findExecutable(isMac ? 'osascript' : 'notify-send', process.env.PATH, root);
    if (!program) return undefined;
    const options = isMac ? APPLE_SCRIPT.flatMap((line) => ['-e', line]) : ['--'];
    const command = [program, ...options, 'thrum', escapeDesktopBody(text)];
    // A failure is not retried, because the program is often installed on machines without a desktop session.
    return runFilter(command, { cwd: root, env: process.env, timeoutMs: SEND_TIMEOUT_MS }).then(
      () => ({}),
      () => undefined,
    );
  },
});

/** Runs a user-defined command. The notification text is passed on stdin, never as an argument. */
export const commandChannel = defineChannel({
  name: 'command',
  configSchema: commandSchema.optional(),
  limits: { maxLength: Number.POSITIVE_INFINITY, minIntervalMs: 0 },
  send: async ({ payload: { text, kind }, settings: command }, { root }) => {
    const env = { ...process.env, THRUM_KIND: kind };
    await runFilter(command, { cwd: root, env, input: `${text}\n`, timeoutMs: SEND_TIMEOUT_MS });
    return {};
  },
});

/** Escapes `text` for notify-send, which interprets backslashes and markup. osascript interprets neither. */
function escapeDesktopBody(text: string): string {
  return process.platform === 'darwin' ? text : escapeMarkup(text).replaceAll('\\', '\\\\');
}
