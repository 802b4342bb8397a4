// The systemd unit or launchd agent that parks agents at logout and resumes them at login.
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Environment } from '../util/environment.ts';
import { getPackagePath } from '../util/installation.ts';
import { quoteWord } from '../util/text.ts';

export interface ServicePaths {
  path: string;
  /** The symbolic link that enables the systemd unit. */
  linkPath?: string;
  /** The path of `TMUX_SCOPE_DROP_IN`. */
  dropInPath?: string;
}

export const USES_LAUNCHD = process.platform === 'darwin';

/**
 * systemd kills a user's manager after 120 s, and launchd kills a job after 60 s, whatever the service requests.
 * `snapshot` is shutdown's `--timeout`. The remainder of `stop` covers the checkpoints before it and parking after it.
 */
const TIMEOUT_SECONDS = { systemd: { snapshot: 80, stop: 110 }, launchd: { snapshot: 35, stop: 60 } };

/** Runs the recorded Node and thrum. An upgrade can remove those paths, so it falls back to the `thrum` on PATH. */
const LAUNCHER_SCRIPT = 'test -x "$0" && test -f "$1" && exec "$0" "$@"; shift; exec thrum "$@"';

/** A drop-in for every `tmux-spawn-*.scope`, the units in which tmux 3.4 and later can run panes. */
export const TMUX_SCOPE_DROP_IN = `[Unit]
# systemd stops units in reverse order, so panes keep running until thrum has parked its agents.
Before=thrum.service
`;

export function getServicePaths(env: Environment): ServicePaths {
  if (USES_LAUNCHD) return { path: join(homedir(), 'Library', 'LaunchAgents', 'thrum.plist') };
  const unitDirectory = join(env.XDG_CONFIG_HOME || join(homedir(), '.config'), 'systemd', 'user');
  return {
    path: join(unitDirectory, 'thrum.service'),
    linkPath: join(unitDirectory, 'default.target.wants', 'thrum.service'),
    dropInPath: join(unitDirectory, 'tmux-spawn-.scope.d', 'thrum.conf'),
  };
}

/** Returns this platform's service file, which runs the current installation of thrum with `environment`. */
export function formatServiceFile(environment: Environment): string {
  const command = ['/bin/sh', '-c', LAUNCHER_SCRIPT, process.execPath, getPackagePath('dist', 'thrum.cjs')];
  return (USES_LAUNCHD ? formatLaunchdAgent : formatSystemdUnit)(command, environment);
}

export function formatSystemdUnit(thrumCommand: readonly string[], environment: Environment): string {
  const quoteValue = (value: string): string => JSON.stringify(value).replaceAll('%', '%%');
  const command = thrumCommand.map((word) => quoteValue(word).replaceAll('$', '$$$$')).join(' ');
  const variables = Object.entries(environment).map(([name, value]) => `Environment=${quoteValue(`${name}=${value}`)}`);
  return `[Unit]
Description=Park thrum's agents at logout, and bring them back at login

[Service]
Type=oneshot
RemainAfterExit=yes
${variables.join('\n')}
# One agent that fails to start must not keep the others from being parked at logout.
ExecStart=-${command} resume --all-repos
ExecStop=${command} shutdown --all-repos --timeout ${TIMEOUT_SECONDS.systemd.snapshot}s
TimeoutStopSec=${TIMEOUT_SECONDS.systemd.stop}
# A tmux server that this unit started may hold the user's own sessions.
KillMode=process

[Install]
WantedBy=default.target
`;
}

/**
 * Returns a launchd property list. launchd has no stop command, so a shell waits for the SIGTERM that is sent at logout.
 * The job is `Interactive` because launchd throttles the CPU and disk of any other, and tmux and agents inherit that.
 */
export function formatLaunchdAgent(thrumCommand: readonly string[], environment: Environment): string {
  const escapeXml = (text: string): string => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
  const command = thrumCommand.map(quoteWord).join(' ');
  const script = `park() { ${command} shutdown --all-repos --timeout ${TIMEOUT_SECONDS.launchd.snapshot}s; kill $!; exit; }; trap park TERM; ${command} resume --all-repos; sleep 2147483647 & wait`;
  const variables = Object.entries(environment).map(
    ([name, value]) => `<key>${escapeXml(name)}</key><string>${escapeXml(value)}</string>`,
  );
  return `<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>thrum</string>
  <key>ProgramArguments</key><array><string>/bin/sh</string><string>-c</string><string>${escapeXml(script)}</string></array>
  <key>EnvironmentVariables</key><dict>${variables.join('')}</dict>
  <key>ProcessType</key><string>Interactive</string>
  <key>RunAtLoad</key><true/>
  <key>AbandonProcessGroup</key><true/>
  <key>ExitTimeOut</key><integer>${TIMEOUT_SECONDS.launchd.stop}</integer>
</dict>
</plist>
`;
}
