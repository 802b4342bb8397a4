import { pollUntil } from '../util/async.ts';
import { ThrumError } from '../util/errors.ts';
import { sendSignal } from '../util/signal.ts';
import { filterAliveProcesses, type ProcessRef, processReader } from './table.ts';

export interface ProcessTree {
  root: ProcessRef | null;
  /** The prefix of an environment entry that all members inherit. The entry identifies members that were reparented. */
  marker: string;
  /**
   * The pids to exclude from the tree. Their descendants are excluded too, unless they are members through `root` or
   * `marker`.
   */
  excludedPids: readonly number[];
}

const EXIT_TIMEOUT_MS = 2000;
const MAX_KILL_ATTEMPTS = 5;

/** Returns `root`, every process with `marker` in its environment, and all their descendants. */
export function listTreeProcesses({ root, marker, excludedPids }: ProcessTree): ProcessRef[] {
  const table = processReader.readAll().filter(({ pid }) => !excludedPids.includes(pid));
  const childrenByPid = Map.groupBy(table, ({ parent }) => parent);
  const members = new Set(
    processReader.withEnvironment(
      table.map(({ pid }) => pid),
      marker,
    ),
  );
  if (root && table.some(({ pid, start }) => pid === root.pid && start === root.start)) members.add(root.pid);
  for (const member of members) for (const child of childrenByPid.get(member) ?? []) members.add(child.pid);
  return table.filter(({ pid }) => members.has(pid));
}

/** Sends SIGTERM to `members`, and then SIGKILL to those that remain and to any new process in `tree`. */
export async function terminateProcessTree(tree: ProcessTree, members: ProcessRef[]): Promise<void> {
  let survivors = members;
  for (let attempt = 0; survivors.length > 0; attempt++) {
    if (attempt > MAX_KILL_ATTEMPTS) {
      const pids = survivors.map(({ pid }) => pid).join(', ');
      throw new ThrumError(
        'kill_failed',
        `These processes are still running after ${MAX_KILL_ATTEMPTS} attempts with SIGKILL: ${pids}.`,
        'Inspect them with `ps`, terminate them, and retry.',
      );
    }
    for (const { pid } of filterAliveProcesses(survivors)) sendSignal(pid, attempt === 0 ? 'SIGTERM' : 'SIGKILL');
    await pollUntil(() => filterAliveProcesses(survivors).length === 0, EXIT_TIMEOUT_MS);
    survivors = [...filterAliveProcesses(survivors), ...listTreeProcesses(tree)];
  }
}
