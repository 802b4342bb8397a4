import { existsSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { z } from 'zod';
import { defineLocalCommand, type LocalCommand } from '../../client/local-command.ts';
import { formatServiceFile, getServicePaths, TMUX_SCOPE_DROP_IN, USES_LAUNCHD } from '../../client/login-service.ts';
import { type Environment, LAUNCH_ID_VARIABLE, SERVICE_VARIABLE } from '../../util/environment.ts';
import { ThrumError } from '../../util/errors.ts';

/** The variables that are copied from the installing shell into the service file. */
const COPIED_VARIABLES = ['PATH', 'LANG', 'TMUX_TMPDIR'];

export const serviceCommands: readonly LocalCommand[] = [
  defineLocalCommand({
    name: 'service.install',
    group: 'maintain',
    summary: 'Run `shutdown --all-repos` at logout and `resume --all-repos` at login',
    example: 'thrum service install',
    input: z.object({}),
    output: () => z.object({ path: z.string(), start: z.string() }),
    run: ({ env }) => {
      requireOperator(env);
      const { path, linkPath, dropInPath } = getServicePaths(env);
      const variables = Object.fromEntries(Object.entries(env).filter(([name]) => COPIED_VARIABLES.includes(name)));
      for (const file of [path, linkPath, dropInPath]) if (file) mkdirSync(dirname(file), { recursive: true });
      writeFileSync(path, formatServiceFile({ ...variables, [SERVICE_VARIABLE]: '1' }));
      if (dropInPath) writeFileSync(dropInPath, TMUX_SCOPE_DROP_IN);
      if (linkPath && !existsSync(linkPath)) symlinkSync(path, linkPath);
      const startCommand = USES_LAUNCHD
        ? `launchctl load ${path}`
        : 'systemctl --user daemon-reload && systemctl --user start thrum';
      return { path, start: startCommand };
    },
    format: ({ path, start }) => `Wrote ${path}. The service starts at your next login. To start it now:\n  ${start}`,
  }),
  defineLocalCommand({
    name: 'service.uninstall',
    group: 'maintain',
    summary: 'Remove the login service',
    example: 'thrum service uninstall',
    input: z.object({}),
    output: () => z.object({ path: z.string(), removed: z.boolean() }),
    run: ({ env }) => {
      requireOperator(env);
      const paths = getServicePaths(env);
      const removed = existsSync(paths.path);
      for (const path of Object.values(paths)) rmSync(path, { force: true });
      return { path: paths.path, removed };
    },
    format: ({ path, removed }) => (removed ? `Removed ${path}.` : 'The service was not installed.'),
  }),
];

function requireOperator(env: Environment): void {
  if (!env[LAUNCH_ID_VARIABLE]) return;
  throw new ThrumError(
    'forbidden',
    '"service" is for the operator; the caller is an agent.',
    'Ask the operator to run it.',
  );
}
