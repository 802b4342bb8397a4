import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { pollUntil } from '../../src/util/async.ts';
import type { Harness } from '../harness.ts';

export interface Footprint {
  pid: number;
  descriptors: number;
  liveBytes: number;
  residentBytes: number;
  /** The number of messages, commitments and notes that the soak had stored. */
  stored: number;
}

const MB = 2 ** 20;
/** The allowed growth. Compiled code and the event buffer grow at first, and each open record stays in memory. */
const ALLOWED = { descriptors: 2, liveBytes: 3 * MB, liveBytesPerStored: 4096, residentBytes: 64 * MB };

/** Restarts the supervisor with `probe.cjs`, which reports memory usage, and `morePreloads` preloaded. */
export async function restartWithProbe(harness: Harness, morePreloads: string[] = []): Promise<void> {
  const preloads = [fileURLToPath(new URL('probe.cjs', import.meta.url)), ...morePreloads];
  const NODE_OPTIONS = preloads.map((path) => `--require ${JSON.stringify(path)}`).join(' ');
  await harness.requireSuccess(['daemon', 'restart'], { env: { NODE_OPTIONS, SOAK_REPORT: getReportPath(harness) } });
}

export async function measureSupervisor(harness: Harness): Promise<Footprint> {
  // The mapper's pipes count as file descriptors, so the mapper is started before every measurement.
  await harness.requireSuccess(['brief', 'src/part-0.txt']);
  const { pid } = await harness.requireSuccess<{ pid: number }>(['daemon', 'status']);
  // The minimum of several samples excludes files that are open only briefly, during a periodic task or a save.
  let descriptors = Number.POSITIVE_INFINITY;
  for (let sampleIndex = 0; sampleIndex < 10; sampleIndex++) {
    descriptors = Math.min(descriptors, readdirSync(`/proc/${pid}/fd`).length);
    await delay(100);
  }
  const report = getReportPath(harness);
  rmSync(report, { force: true });
  process.kill(pid, 'SIGUSR2');
  if (!(await pollUntil(() => existsSync(report), 30_000)))
    throw new Error('The measured supervisor wrote no memory report within 30 s; expected it to be running.');
  const { heapUsed, external, rss } = JSON.parse(readFileSync(report, 'utf8')) as NodeJS.MemoryUsage;
  const { messages, commitments, notes } = harness.record;
  const stored = messages.length + commitments.length + notes.length;
  return { pid, descriptors, liveBytes: heapUsed + external, residentBytes: rss, stored };
}

/**
 * Adds a finding if the growth from `before` to `after` exceeds `ALLOWED`. Both measurements must come from the same
 * supervisor process with the same agents running.
 */
export function checkGrowth({ record }: Harness, before: Footprint, after: Footprint): void {
  const allowedLive = ALLOWED.liveBytes + ALLOWED.liveBytesPerStored * (after.stored - before.stored);
  const change = `from ${formatFootprint(before)} to ${formatFootprint(after)}`;
  if (after.descriptors - before.descriptors > ALLOWED.descriptors)
    record.addFinding('descriptor', `The supervisor's descriptors grew: ${change}.`);
  if (
    after.liveBytes - before.liveBytes > allowedLive ||
    after.residentBytes - before.residentBytes > ALLOWED.residentBytes
  )
    record.addFinding('memory', `The supervisor's memory grew: ${change}.`);
}

export function formatFootprint({ descriptors, liveBytes, residentBytes }: Footprint): string {
  return `${descriptors} descriptors, ${(liveBytes / MB).toFixed(1)} MB live, ${Math.round(residentBytes / MB)} MB resident`;
}

function getReportPath({ directory }: Harness): string {
  return join(directory, 'memory.json');
}
