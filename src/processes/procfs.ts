import { readdirSync, readFileSync, readSync } from 'node:fs';
import { getSystemErrorCode } from '../util/errors.ts';
import { openFile } from '../util/files.ts';
import { memoizeValue } from '../util/memoize.ts';
import type { ProcessInfo, ProcessReader } from './types.ts';

/** The errors for a process that has exited or that belongs to another user. */
const INACCESSIBLE_CODES: ReadonlySet<string> = new Set(['ENOENT', 'ESRCH', 'EACCES', 'EPERM']);

/** Returns a reader for Linux's /proc. It caches only the boot id, which is constant for the life of a process. */
export function createProcfsReader(): ProcessReader {
  const getBootId = memoizeValue(() => readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').slice(0, 8));
  const statBuffer = Buffer.alloc(1024);

  const readStat = (pid: number): ProcessInfo | undefined => {
    using file = openFile(`/proc/${pid}/stat`, 'r');
    const stat = statBuffer.toString('latin1', 0, readSync(file.descriptor, statBuffer, 0, statBuffer.length, 0));
    // The command name precedes these fields, and can itself contain spaces and parentheses.
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ', 20);
    if (fields[0] === 'Z' || fields[0] === 'X') return undefined;
    return { pid, parent: Number(fields[1]), start: `${getBootId()}:${fields[19]}`, stopped: fields[0] === 'T' };
  };
  const findProcess = (pid: number): ProcessInfo | undefined => ignoreInaccessibleProcess(() => readStat(pid));
  const readProcesses = (pids: readonly number[]): ProcessInfo[] => pids.flatMap((pid) => findProcess(pid) ?? []);

  return {
    read: readProcesses,
    readAll: () => readProcesses(readdirSync('/proc').map(Number).filter(Number.isInteger)),
    createLookup: () => findProcess,
    withEnvironment: (pids, prefix) =>
      pids.filter((pid) =>
        ignoreInaccessibleProcess(() => `\0${readFileSync(`/proc/${pid}/environ`, 'latin1')}`.includes(`\0${prefix}`)),
      ),
  };
}

function ignoreInaccessibleProcess<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (INACCESSIBLE_CODES.has(getSystemErrorCode(error) ?? '')) return undefined;
    throw error;
  }
}
