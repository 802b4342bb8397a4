import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { awaitWithTimeout, pollUntil } from '../src/util/async.ts';
import { fillDisk, releaseDiskSpace } from './disk.ts';
import type { Harness } from './harness.ts';
import { runAsAgent } from './job.ts';
import { isAlive, killProcess, type Process } from './processes.ts';
import type { Random } from './random.ts';
import type { Agent } from './record.ts';
import { saveSnapshot } from './team.ts';
import { editWorktree, WRITE_ONCE_DIRECTORY } from './worktree.ts';

/** Kills one process of `kind` shortly after a command has started, so that the command is probably incomplete. */
export async function killRandomProcess(harness: Harness, kind: Process['kind'], random: Random): Promise<void> {
  await awaitWithTimeout(3000, once(harness, 'command'));
  await delay(random.nextInteger(20, 250));
  const victims = harness.listProcesses(kind);
  // The newest runtime is the one that may still be starting.
  const victim = random.nextInteger(0, 2) === 0 || victims.length === 0 ? victims.at(-1) : random.pick(victims);
  if (victim && killProcess(victim.pid))
    harness.record.addFault(`killed ${kind}`, `${victim.pid} ${victim.agent ?? ''}`);
}

/**
 * Keeps the disk full for 2 to 8 s. Some runs leave a few pages free, so that a command fails after its first writes.
 */
export async function fillDiskTemporarily(harness: Harness, random: Random): Promise<void> {
  const freeBytes = random.pick([0, 0, 1, 2, 4, 8, 16, 32]) * 4096;
  harness.record.addFault('full disk', `${freeBytes} bytes spare`);
  harness.record.diskIsFull = true;
  try {
    for (let remainingCount = random.nextInteger(4, 16); remainingCount > 0; remainingCount--) {
      fillDisk(harness.disk, freeBytes);
      await delay(500);
    }
  } finally {
    releaseDiskSpace(harness.disk);
    harness.record.diskIsFull = false;
    harness.record.diskFreedAt = Date.now();
    harness.record.log({ diskFreed: true });
  }
}

/**
 * Removes the worktree of `agent`, either while the agent runs, or after putting it to sleep. A sleeping agent's
 * worktree is removed with `rm`, `worktree teardown` or git.
 */
export async function removeWorktree(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const { name, worktree } = agent;
  const method = random.pick(['while running', 'rm', 'teardown', 'git, with its branch'] as const);
  await editWorktree(harness, agent, random);
  if (method === 'while running') return removeUnderRuntime(harness, agent, random);
  if (!(await saveSnapshot(harness, agent, 'sleep', random))) return;
  if (method === 'rm') rmSync(worktree, { recursive: true });
  else if (method === 'teardown') {
    if (!(await harness.thrum(['worktree', 'teardown', name]))) return;
  } else {
    const branch = await harness.git(worktree, 'branch', '--show-current');
    // git can fail if the disk is full, or if another worktree is still being created.
    const removed = await harness.git(harness.repo, 'worktree', 'remove', '--force', worktree).catch(() => undefined);
    if (removed === undefined) rmSync(worktree, { recursive: true, force: true });
    await harness.git(harness.repo, 'branch', '-D', branch).catch(() => {});
  }
  harness.record.addFault('removed worktree', `${name}: ${method}`);
}

/**
 * Removes the worktree in two steps, with a model turn or a runtime exit in between, so that thrum saves a partly
 * removed worktree.
 */
async function removeUnderRuntime(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const { name, worktree } = agent;
  const findRuntime = (): Process | undefined => harness.listProcesses('runtime').find((entry) => entry.agent === name);
  const first = findRuntime();
  if (!first) return;
  rmSync(join(worktree, random.pick(['src', WRITE_ONCE_DIRECTORY])), { recursive: true, force: true });
  if (random.nextInteger(0, 1) === 0) await runAsAgent(harness, agent, 'true');
  else if (isAlive(first.pid)) killProcess(first.pid);
  await delay(random.nextInteger(0, 1500));
  // Wait until the agent is running. A runtime that is still starting would lose its working directory in the second
  // step and never be killed.
  let last: Process | undefined;
  const isUp = async (): Promise<boolean> => {
    last = (await harness.thrum(['wake', name])) && findRuntime();
    return last !== undefined;
  };
  if (!(await pollUntil(isUp, 90_000)) || !last) throw new Error(`Agent ${name} did not wake within 90 s.`);
  rmSync(worktree, { recursive: true, maxRetries: 3 });
  harness.record.addFault('removed worktree', `${name}: while running`);
  const { pid, parent } = last;
  if (isAlive(pid)) killProcess(pid);
  await pollUntil(() => !isAlive(parent), 30_000);
}
