import { getErrorMessage } from '../util/errors.ts';
import { hasAttachedUser } from './panes.ts';
import { isNoServerError, runTmux } from './run.ts';

const DISPLAY_DURATION_MS = 5000;

/** Shows `line` in the status bar of each user attached to `socket`. Returns whether it was shown to anyone. */
export async function showStatusMessage(
  socket: string,
  line: string,
  ignoredTerminals: ReadonlySet<string>,
): Promise<boolean> {
  // tmux expands `#` as a format, which can run a command, and `%` as a time.
  const text = line.replace(/[#%]/g, '$&$&');
  const buildCommand = (...target: string[]): string[] => {
    return ['display-message', ...target, '-d', `${DISPLAY_DURATION_MS}`, '--', text];
  };
  try {
    const output = await runTmux(socket, [['list-clients', '-F', '#{?client_control_mode,,#{client_name}}']]);
    const allClients = output.split('\n');
    const userClients = allClients.filter((client) => hasAttachedUser(client, ignoredTerminals));
    if (userClients.length === 0) return false;
    const commands = userClients.map((client) => buildCommand('-c', client));
    try {
      await runTmux(socket, commands);
    } catch (error) {
      if (!getErrorMessage(error).includes('usage: display-message')) throw error;
      // tmux 3.2 rejects `-c` and uses the last active client, so the fallback requires every client to be a user's.
      if (userClients.length < allClients.length) return false;
      await runTmux(socket, [buildCommand()]);
    }
    return true;
  } catch (error) {
    if (isNoServerError(error)) return false;
    throw error;
  }
}
