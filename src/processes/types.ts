export interface ProcessInfo {
  pid: number;
  parent: number;
  /** The start time, which distinguishes this process from any other with the same pid, even after a reboot. */
  start: string;
  stopped: boolean;
}

/**
 * Reads the process table, without zombies. A failed read throws, so that it is never mistaken for an exited
 * process.
 */
export interface ProcessReader {
  read(pids: readonly number[]): ProcessInfo[];
  readAll(): ProcessInfo[];
  /** Returns a function for repeated lookups by pid, which does not read the entire table for each one. */
  createLookup(): (pid: number) => ProcessInfo | undefined;
  /** Returns those of `pids` whose environment has an entry that starts with `prefix`. */
  withEnvironment(pids: readonly number[], prefix: string): number[];
}
