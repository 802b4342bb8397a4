import { execaSync } from 'execa';
import type { ProcessInfo, ProcessReader } from './types.ts';

const COLUMNS = ['-o', 'pid=', '-o', 'ppid=', '-o', 'stat=', '-o', 'lstart='];
const ENVIRONMENT_FLAG = process.platform === 'darwin' ? '-E' : 'e';

/**
 * Reads processes with `ps`, on systems without /proc. Always lists all processes, because the exit status of `ps -p`
 * does not distinguish a missing pid from a failure.
 */
export const psReader: ProcessReader = {
  read: (pids) => (pids.length === 0 ? [] : psReader.readAll().filter(({ pid }) => pids.includes(pid))),
  readAll: () => runPs(COLUMNS).flatMap(parseRow),
  createLookup: () => {
    const table = new Map(psReader.readAll().map((info) => [info.pid, info]));
    return (pid) => table.get(pid);
  },
  withEnvironment: (pids, prefix) => {
    const linesWithEnvironment = readCommandLines([ENVIRONMENT_FLAG]);
    const candidatePids = pids.filter((pid) => linesWithEnvironment.get(pid)?.includes(` ${prefix}`));
    if (candidatePids.length === 0) return [];
    // ps prints the arguments and the environment with no delimiter. A match in the arguments must be ignored.
    const plainLines = readCommandLines([]);
    return candidatePids.filter((pid) => {
      const [line = '', command] = [linesWithEnvironment.get(pid), plainLines.get(pid)];
      return command !== undefined && line.startsWith(command) && line.includes(` ${prefix}`, command.length);
    });
  },
};

/** Runs ps without the user's environment, because COMMAND_MODE and PS_PERSONALITY change the meaning of its flags. */
function runPs(args: string[]): string[] {
  const env = { LC_ALL: 'C', TZ: 'UTC' };
  return execaSync('/bin/ps', ['-A', '-ww', ...args], { env, extendEnv: false, lines: true }).stdout;
}

function readCommandLines(flags: string[]): Map<number, string> {
  const rows = runPs([...flags, '-o', 'pid=', '-o', 'command=']);
  return new Map(rows.map((row) => [Number.parseInt(row, 10), row.trim()]));
}

function parseRow(row: string): ProcessInfo[] {
  const [pid, parent, state = '', ...start] = row.trim().split(/\s+/);
  if (state.startsWith('Z')) return [];
  return [{ pid: Number(pid), parent: Number(parent), start: start.join(' '), stopped: state.startsWith('T') }];
}
