// Reads /proc without thrum's code, so that the soak can detect bugs in thrum's process tracking.
import { readdirSync, readFileSync } from 'node:fs';

export interface Process {
  pid: number;
  parent: number;
  command: string;
  kind: 'runtime' | 'supervisor' | 'mapper' | 'tmux server' | 'other';
  agent: string | undefined;
  launch: string | undefined;
}

/** Returns the running processes whose HOME is `home`, which is unique to one harness. */
export function listProcessesWithHome(home: string): Process[] {
  const found = readdirSync('/proc').flatMap((name) => (/^\d+$/.test(name) && readProcess(Number(name), home)) || []);
  const byPid = new Map(found.map((entry) => [entry.pid, entry]));
  // Between fork and exec, a child has its parent's command line, so such a child is classified as `other`.
  return found.map((entry) =>
    byPid.get(entry.parent)?.command === entry.command ? { ...entry, kind: 'other' } : entry,
  );
}

export function isAlive(pid: number): boolean {
  return readProc(pid, 'cmdline') !== '';
}

export function killProcess(pid: number): boolean {
  try {
    return process.kill(pid, 'SIGKILL');
  } catch {
    return false;
  }
}

/**
 * Returns the children of `pid` that exited and were not reaped. Zombies have no environment, so they cannot be found
 * by HOME.
 */
export function listZombies(pid: number): number[] {
  const children = readProc(pid, `task/${pid}/children`).split(' ').filter(Boolean).map(Number);
  return children.filter((child) => /^State:\s+Z/m.test(readProc(child, 'status')));
}

function readProcess(pid: number, home: string): Process | undefined {
  const environment = `\0${readProc(pid, 'environ')}`;
  if (!environment.includes(`\0HOME=${home}\0`)) return undefined;
  const getVariable = (name: string): string | undefined => environment.split(`\0${name}=`)[1]?.split('\0', 1)[0];
  const status = readProc(pid, 'status');
  const command = readProc(pid, 'cmdline').replaceAll('\0', ' ').trim();
  if (command === '' || status === '') return undefined;
  return {
    pid,
    parent: Number(/^PPid:\s+(\d+)/m.exec(status)?.[1]),
    command,
    kind: classifyProcess(command, status),
    agent: getVariable('THRUM_AGENT'),
    launch: getVariable('THRUM_LAUNCH_ID'),
  };
}

function classifyProcess(command: string, status: string): Process['kind'] {
  if (command.endsWith('/dist/scripted.cjs')) return 'runtime';
  if (command.includes('/dist/supervisor.cjs ')) return 'supervisor';
  if (command.includes('/dist/mapper.cjs ')) return 'mapper';
  return /^Name:\s+tmux: server/.test(status) ? 'tmux server' : 'other';
}

function readProc(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    // The process has exited, or belongs to another user.
    return '';
  }
}
