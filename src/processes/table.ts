import { createProcfsReader } from './procfs.ts';
import { psReader } from './ps.ts';
import type { ProcessInfo, ProcessReader } from './types.ts';

/** Identifies a recorded process. `start` is needed because the system can reuse a pid. */
export interface ProcessRef {
  pid: number;
  start: string;
}

export const processReader: ProcessReader = process.platform === 'linux' ? createProcfsReader() : psReader;

/** Returns a reference to the process `pid`. If the process has already exited, the reference matches no process. */
export function getProcessRef(pid: number): ProcessRef {
  return { pid, start: processReader.read([pid])[0]?.start ?? 'ended' };
}

export function isAlive(ref: ProcessRef): boolean {
  return filterAliveProcesses([ref]).length > 0;
}

export function filterAliveProcesses(refs: readonly ProcessRef[]): ProcessInfo[] {
  const expectedKeys = new Set(refs.map(({ pid, start }) => `${pid} ${start}`));
  return processReader
    .read([...new Set(refs.map(({ pid }) => pid))])
    .filter(({ pid, start }) => expectedKeys.has(`${pid} ${start}`));
}

/** Yields the process `pid` and then each of its ancestors, excluding init. */
export function* iterateAncestors(pid: number): Generator<ProcessInfo> {
  const findProcess = processReader.createLookup();
  for (let info = findProcess(pid); info && info.pid > 1; info = findProcess(info.parent)) yield info;
}
