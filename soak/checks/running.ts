import { pollUntil } from '../../src/util/async.ts';
import { formatSingleLine } from '../../src/util/text.ts';
import type { Harness } from '../harness.ts';
import { isAlive, listZombies, type Process } from '../processes.ts';

const TIMEOUT_MS = 30_000;

export function checkNoDuplicateRuntimes(harness: Harness): void {
  const seen = new Map<string | undefined, number>();
  for (const { agent, pid } of harness.listProcesses('runtime')) {
    const other = seen.get(agent);
    // Reading the process table is not atomic, so the first process may have ended before the second started.
    if (other && isAlive(other) && isAlive(pid))
      harness.record.addFinding('twice', `${agent} runs as ${other} and as ${pid}.`);
    seen.set(agent, pid);
  }
}

/**
 * Adds a finding for each process that belongs to neither thrum nor a running agent. All agents must be running and
 * idle.
 */
export function checkNoStrays(harness: Harness, timeoutMs = TIMEOUT_MS): Promise<void> {
  return reportPersistentProcesses(harness, timeoutMs, () => {
    const all = harness.listProcesses();
    const runtimes = all.filter(({ kind }) => kind === 'runtime');
    const [supervisor, server] = ['supervisor', 'tmux server'].map((kind) => all.find((entry) => entry.kind === kind));
    const mapper = all.find(({ kind, parent }) => kind === 'mapper' && parent === supervisor?.pid);
    const isExpected = (entry: Process): boolean =>
      [supervisor, server, mapper].includes(entry) ||
      runtimes.some(({ parent, launch }) => entry.pid === parent || entry.launch === launch);
    return [
      ...all.filter((entry) => !isExpected(entry)).map(formatProcess),
      ...(supervisor ? listZombies(supervisor.pid) : []).map((pid) => `${pid} (a zombie of the supervisor)`),
    ];
  });
}

export function checkNothingIsLeft(harness: Harness, timeoutMs = TIMEOUT_MS): Promise<void> {
  return reportPersistentProcesses(harness, timeoutMs, () => harness.listProcesses().map(formatProcess));
}

async function reportPersistentProcesses(harness: Harness, timeoutMs: number, list: () => string[]): Promise<void> {
  let lasting = list();
  await pollUntil(() => {
    const now = list();
    lasting = lasting.filter((entry) => now.includes(entry));
    return lasting.length === 0;
  }, timeoutMs);
  for (const entry of lasting) harness.record.addFinding('process', `Process ${entry} is left over.`);
}

function formatProcess({ pid, command, agent }: Process): string {
  return `${pid} (${agent ? `${agent}: ` : ''}${formatSingleLine(command, 120)})`;
}
