import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { z } from 'zod';
import { defineLocalCommand, getStateDirectory, type LocalCall } from '../../client/local-command.ts';
import { runForJson } from '../../client/socket-client.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { createLoginCode, readAccessFile } from '../../protocol/access.ts';
import { awaitWithTimeout } from '../../util/async.ts';
import { ThrumError } from '../../util/errors.ts';
import { replaceFile } from '../../util/files.ts';

/** A launcher that has not exited after this time is assumed to be the browser itself. */
const LAUNCHER_TIMEOUT_MS = 1500;

export const uiCommand = defineLocalCommand({
  name: 'ui',
  group: 'inspect',
  summary: 'Open the dashboard in your browser',
  example: 'thrum ui --print',
  input: z.object({ print: defineFlag('print a single-use URL, and do not open a browser') }),
  output: () => z.object({ url: z.string(), opened: z.boolean() }),
  run: async (call, { print }) => {
    const url = await createDashboardUrl(call);
    const opened = !print && (await openBrowser(call, url));
    if (!print && !opened) call.io.err('No browser could be started. Open this URL, and do not share it:\n');
    return { url, opened };
  },
  format: ({ url, opened }) =>
    opened ? 'Opened the dashboard. `thrum ui --print` prints a URL for another browser.' : url,
});

/** Returns a URL with a new login code. The caller is the operator if its feed URL has the operator's token. */
async function createDashboardUrl(call: LocalCall): Promise<string> {
  const { host, searchParams } = new URL((await runForJson<{ url: string }>(call, ['feed', '--url'], call.io.err)).url);
  const stateDirectory = getStateDirectory(call);
  const { token } = readAccessFile(stateDirectory);
  if (searchParams.get('token') === token) return `http://${host}/?code=${createLoginCode(stateDirectory, token)}`;
  throw new ThrumError(
    'forbidden',
    '"ui" is for the operator; the caller is an agent.',
    '`thrum status` shows the team.',
  );
}

/**
 * Opens `url`, and returns whether a browser started. The browser receives a private file that redirects to `url`,
 * because other users of the machine can read a process's arguments.
 */
async function openBrowser(call: LocalCall, url: string): Promise<boolean> {
  const { BROWSER, DISPLAY, WAYLAND_DISPLAY } = call.env;
  const desktopLauncher = process.platform === 'darwin' ? 'open' : (DISPLAY || WAYLAND_DISPLAY) && 'xdg-open';
  const launcher = BROWSER || desktopLauncher;
  if (!launcher) return false;
  const redirectPath = join(getStateDirectory(call), 'dashboard.html');
  replaceFile(redirectPath, `<!doctype html><meta http-equiv="refresh" content="0; url=${url}"><title>thrum</title>\n`);
  const child = spawn(launcher, [redirectPath], { detached: true, stdio: 'ignore' });
  child.unref();
  const [exitCode] = (await awaitWithTimeout(LAUNCHER_TIMEOUT_MS, once(child, 'exit')).catch(() => [1])) ?? [0];
  return exitCode === 0;
}
