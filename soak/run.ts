import { pollUntil } from '../src/util/async.ts';
import { checkGrowth, type Footprint, formatFootprint, measureSupervisor, restartWithProbe } from './checks/growth.ts';
import { checkNoDuplicateRuntimes, checkNoStrays, checkNothingIsLeft } from './checks/running.ts';
import { checkCommitments, checkMail, checkNotes, checkSnapshots } from './checks/stored.ts';
import { runFaultBurst } from './fault-burst.ts';
import type { Harness } from './harness.ts';
import { runAsAgent } from './job.ts';
import { startTeam, wakeAgent } from './team.ts';

export interface Plan {
  seed: number;
  agents: number;
  minutes: number;
}

const ROUNDS = 8;
/**
 * The round that provides the baseline for leak checks. From this round on, the supervisor is not killed, so that a
 * leak can accumulate.
 */
const FIRST_MEASURED_ROUND = 6;
const WATCH_EVERY_MS = 200;

/**
 * Runs rounds of work and faults, and runs every check after each round. Stops after the first round with a finding.
 */
export async function runSoak(harness: Harness, { seed, agents, minutes }: Plan): Promise<void> {
  const { record } = harness;
  using _watchTimer = setInterval(() => checkNoDuplicateRuntimes(harness), WATCH_EVERY_MS);
  await startTeam(harness, agents);
  const startMs = Date.now();
  let baselineFootprint: Footprint | undefined;
  for (let round = 1; round <= ROUNDS && record.findings.length === 0; round++) {
    const preservesSupervisor = round >= FIRST_MEASURED_ROUND;
    if (round === FIRST_MEASURED_ROUND) await restartWithProbe(harness);
    const snapshotsBefore = record.agents.map(({ snapshots }) => snapshots.length);
    await runFaultBurst(harness, {
      seed,
      round,
      preservesSupervisor,
      until: startMs + (minutes * 60_000 * round) / ROUNDS,
    });
    await checkEverything(harness, round === ROUNDS ? [] : snapshotsBefore);
    const footprint = preservesSupervisor ? await measureSupervisor(harness) : undefined;
    if (baselineFootprint && footprint) checkGrowth(harness, baselineFootprint, footprint);
    baselineFootprint ??= footprint;
    const measured = footprint ? `; the supervisor has ${formatFootprint(footprint)}` : '';
    console.error(`Round ${round} of ${ROUNDS}: ${record.commands} commands so far${measured}.`);
  }
  if (record.findings.length > 0) return;
  await harness.requireSuccess(['shutdown']);
  await checkNothingIsLeft(harness);
}

/** Runs every check. `snapshotsChecked` holds the number of already verified snapshots of each agent. */
export async function checkEverything(harness: Harness, snapshotsChecked: number[] = []): Promise<void> {
  const { record } = harness;
  for (const [index, agent] of record.agents.entries()) {
    // The last fault, or a `sleep` command that the fault delayed, may still be in progress.
    const isBack = async (): Promise<boolean> =>
      (await wakeAgent(harness, agent)) && !!(await runAsAgent(harness, agent, 'true'));
    if (!(await pollUntil(isBack, 60_000))) record.addFinding('stuck', `${agent.name} does not wake and take a turn.`);
    await checkSnapshots(harness, agent, snapshotsChecked[index]);
    await checkMail(harness, agent);
  }
  await checkCommitments(harness);
  await checkNotes(harness);
  await checkNoStrays(harness);
}
