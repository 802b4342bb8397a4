import { setTimeout as delay } from 'node:timers/promises';
import { KeyedQueue } from '../src/util/async.ts';
import { fillDiskTemporarily, killRandomProcess, removeWorktree } from './faults.ts';
import type { Harness } from './harness.ts';
import { Random } from './random.ts';
import type { Agent } from './record.ts';
import { wakeAgent } from './team.ts';
import { WORK } from './work.ts';

export interface FaultBurst {
  seed: number;
  round: number;
  until: number;
  preservesSupervisor: boolean;
}

const WORKERS = 3;

/** Runs work and faults concurrently until the time `until`, each on its own random schedule so that faults overlap. */
export async function runFaultBurst(
  harness: Harness,
  { seed, round, until, preservesSupervisor }: FaultBurst,
): Promise<void> {
  const agentLocks = new KeyedQueue();
  const runWithAgent = (random: Random, step: (harness: Harness, agent: Agent, random: Random) => Promise<unknown>) => {
    const agent = random.pick(harness.record.agents);
    return agentLocks.run(agent.name, async () => (await wakeAgent(harness, agent)) && step(harness, agent, random));
  };
  // `resume` can start any agent, so it must not run while the soak is deleting a worktree.
  const runWithResumeLock = (step: () => Promise<unknown>): Promise<unknown> => agentLocks.run('(resume)', step);
  const repeatStep = async (
    name: string,
    meanMs: number,
    step: (random: Random) => Promise<unknown>,
  ): Promise<void> => {
    const random = new Random(seed, `${round} ${name}`);
    for (;;) {
      const delayMs = random.nextInteger(0, 2 * meanMs);
      if (Date.now() + delayMs >= until) return;
      await delay(delayMs);
      await step(random);
    }
  };
  const outcomes = await Promise.allSettled([
    ...Array.from({ length: WORKERS }, (_, index) =>
      repeatStep(`work ${index}`, 900, (random) => runWithAgent(random, random.pickWeighted(WORK).run)),
    ),
    repeatStep('runtime', 4000, (random) => killRandomProcess(harness, 'runtime', random)),
    preservesSupervisor || repeatStep('supervisor', 8000, (random) => killRandomProcess(harness, 'supervisor', random)),
    repeatStep('worktree', 6000, (random) => runWithResumeLock(() => runWithAgent(random, removeWorktree))),
    repeatStep('disk', 25_000, (random) => fillDiskTemporarily(harness, random)),
    repeatStep('tmux', Math.min(70_000, Math.round((until - Date.now()) / 2)), async (random) => {
      await killRandomProcess(harness, 'tmux server', random);
      await delay(random.nextInteger(0, 3000));
      await runWithResumeLock(() => harness.thrum(['resume']));
    }),
  ]);
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
}
