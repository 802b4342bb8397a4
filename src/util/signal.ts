import { getSystemErrorCode } from './errors.ts';

/**
 * Sends `signal` to the process `pid`, or to a process group if `pid` is negative. Ignores a target that has exited,
 * which macOS reports as `EPERM` for a group.
 */
export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (getSystemErrorCode(error) !== 'ESRCH' && getSystemErrorCode(error) !== 'EPERM') throw error;
  }
}
