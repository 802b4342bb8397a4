// The files of launches in the state directory: the launcher script, the liveness FIFO and the `thrum` wrapper.
import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import type { CoreDependencies } from '../framework/dependencies.ts';
import type { RunningLaunch } from '../runtimes/index.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { ensurePrivateDirectory, readTextIfExists, replaceFile } from '../util/files.ts';
import { hashContent } from '../util/ids.ts';
import { getPackagePath, getUserStatePath } from '../util/installation.ts';
import { quoteWord } from '../util/text.ts';
import type { LaunchedAgent } from './record.ts';

type StateLocation = Pick<CoreDependencies, 'stateDirectory'>;

interface LauncherScript {
  launchDirectory: string;
  worktree: string;
  command: readonly string[];
  environment: Environment;
  stdinPath: string | undefined;
  livenessFifoPath: string;
}

/** Runs the script `$0` without the tmux server's environment, except for the variables that describe the pane. */
const CLEAN_EXEC_COMMAND = 'exec env -i TERM="$TERM" TMUX="$TMUX" TMUX_PANE="$TMUX_PANE" /bin/sh "$0"';

/** Returns the directory for the private files of the launch `tag`. */
export function getLaunchDirectory({ stateDirectory }: StateLocation, tag: string): string {
  return join(stateDirectory, 'run', tag);
}

/** Returns the argument that a runtime adapter's functions take for the live launch of `agent`. */
export function getRunningSession(location: StateLocation, agent: LaunchedAgent): RunningLaunch {
  return { agent, launchDirectory: getLaunchDirectory(location, agent.launch.tag) };
}

export function removeLaunchDirectory(location: StateLocation, tag: string): void {
  rmSync(getLaunchDirectory(location, tag), { recursive: true, force: true });
}

export function removeStaleLaunchDirectories(location: StateLocation, liveTags: ReadonlySet<string>): void {
  for (const tag of ignoreMissingFile(() => readdirSync(join(location.stateDirectory, 'run'))) ?? []) {
    if (!liveTags.has(tag)) removeLaunchDirectory(location, tag);
  }
}

/**
 * Writes the script that a pane runs, and returns its command line. The script contains secrets, so it deletes itself.
 */
export function writeLauncherScript(script: LauncherScript): string[] {
  const { launchDirectory, worktree, command, environment, stdinPath, livenessFifoPath } = script;
  const variables = Object.entries(environment).filter(([name]) => /^[A-Za-z_]\w*$/.test(name));
  const stdinRedirection = stdinPath ? ` <${quoteWord(stdinPath)}` : '';
  const lines = [
    `exec 9<>${quoteWord(livenessFifoPath)}`,
    '/bin/rm -f -- "$0" || rm -f -- "$0"',
    // Ctrl-C must affect only the runtime. SIGHUP stays fatal, so that a killed session writes no exit status.
    'trap : INT QUIT',
    ...variables.map(([name, value]) => `command export ${name}=${quoteWord(value)} 2>/dev/null`),
    `cd ${quoteWord(worktree)} && ${command.map(quoteWord).join(' ')} 9>&-${stdinRedirection}`,
    `echo $? >${quoteWord(join(launchDirectory, 'exit'))}`,
  ];
  const path = join(launchDirectory, 'launch.sh');
  writeFileSync(path, `${lines.join('\n')}\n`, { mode: 0o600 });
  return ['/bin/sh', '-c', CLEAN_EXEC_COMMAND, path];
}

/** Returns the exit status of the runtime of the launch `tag`, or `undefined` if the launcher script was killed. */
export function readExitStatus(location: StateLocation, tag: string): number | undefined {
  const text = readTextIfExists(join(getLaunchDirectory(location, tag), 'exit'));
  return text ? Number(text) : undefined;
}

/** Returns the FIFO that the launcher script holds open. When the script exits for any reason, the reader gets EOF. */
export function getLivenessFifoPath({ stateDirectory }: StateLocation, agentId: string): string {
  return join(stateDirectory, 'lifelines', agentId);
}

export async function ensureLivenessFifo(location: StateLocation, agentId: string): Promise<string> {
  const path = getLivenessFifoPath(location, agentId);
  if (existsSync(path)) return path;
  ensurePrivateDirectory(location.stateDirectory, 'lifelines');
  await execa('mkfifo', ['-m', '600', path]);
  return path;
}

/** Returns the directory of the `thrum` wrapper, which is first on each agent's PATH. */
export function getBinDirectory({ stateDirectory }: StateLocation): string {
  // An entry of PATH cannot contain a colon.
  if (stateDirectory.includes(':')) return getUserStatePath('bin', hashContent(stateDirectory));
  return join(stateDirectory, 'bin');
}

/**
 * Writes the `thrum` wrapper. The supervisor calls this at each start, so that running agents use the new version after
 * an upgrade.
 */
export function writeThrumWrapper(location: StateLocation): void {
  const node = quoteWord(process.execPath);
  const thrum = quoteWord(getPackagePath('dist', 'thrum.cjs'));
  const path = join(ensurePrivateDirectory(getBinDirectory(location)), 'thrum');
  // A Node upgrade can remove `process.execPath` while agents run, so the script falls back to `node` on PATH.
  const script = `#!/bin/sh\n[ -x ${node} ] && exec ${node} ${thrum} "$@"\nexec node ${thrum} "$@"\n`;
  if (readTextIfExists(path) !== script) replaceFile(path, script, { mode: 0o700 });
}
