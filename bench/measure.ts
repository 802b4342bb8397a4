import { spawnSync } from 'node:child_process';
import { BIN_PATH, Sandbox } from '../test/support/sandbox.ts';

export interface ResultRow {
  label: string;
  /** The measurement, in `unit`. */
  value: number;
  unit: string;
  /** A description of the lower bound that no implementation can beat, or of the reference measurement. */
  floor?: string;
  /** The target, in `unit`. A row has at most one of `maxValue` and `minValue`. */
  maxValue?: number;
  minValue?: number;
}

export function computeMedian(samples: number[]): number {
  return samples.toSorted((a, b) => a - b)[Math.floor(samples.length / 2)] as number;
}

export async function measureDurationMs(task: () => unknown): Promise<number> {
  const startMs = performance.now();
  await task();
  return performance.now() - startMs;
}

/** Returns one sample of N, the wall time of `node -e 0` with an empty environment, in milliseconds. */
export function measureBaselineMs(): number {
  const startMs = performance.now();
  spawnSync(process.execPath, ['-e', '0'], { env: {} });
  return performance.now() - startMs;
}

/**
 * Returns the median of `takeSample` as a multiple of N, the wall time of `node -e 0`. The two measurements are
 * interleaved, so that both run under the same load.
 */
export async function measureRelativeTime(
  runCount: number,
  takeSample: (run: number) => number | Promise<number>,
): Promise<number> {
  const [samplesMs, baselinesMs]: [number[], number[]] = [[], []];
  for (let run = 0; run < runCount; run++) {
    samplesMs.push(await takeSample(run));
    for (let extra = 0; extra < Math.ceil(15 / runCount); extra++) baselinesMs.push(measureBaselineMs());
  }
  return computeMedian(samplesMs) / computeMedian(baselinesMs);
}

/** Runs `file` with `args` and returns its wall time. Throws if the process fails. */
export function measureProcessMs(sandbox: Sandbox, file: string, args: string[], cwd = sandbox.repo): number {
  const startMs = performance.now();
  const { status, stderr } = spawnSync(file, args, { cwd, env: sandbox.env, maxBuffer: 2 ** 28 });
  const elapsedMs = performance.now() - startMs;
  if (status !== 0) throw new Error(`Expected "${args.join(' ')}" to exit with 0, got ${status}: ${stderr}`);
  return elapsedMs;
}

export function measureThrumMs(sandbox: Sandbox, args: string[], cwd = sandbox.repo): number {
  return measureProcessMs(sandbox, process.execPath, [BIN_PATH, ...args], cwd);
}

export async function runInSandbox<T>(
  files: Record<string, string> | undefined,
  task: (sandbox: Sandbox) => Promise<T>,
): Promise<T> {
  const sandbox = new Sandbox();
  sandbox.alwaysRunsBin = true;
  try {
    await sandbox.createRepository('repo', files);
    return await task(sandbox);
  } finally {
    await sandbox.destroy();
  }
}
