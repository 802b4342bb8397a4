import { join } from 'node:path';
import { execa } from 'execa';
import { test } from 'vitest';
import { createTemporaryDirectory } from '../support/scratch.ts';

const UNSHARE_FLAGS = ['--mount', ...(process.getuid() === 0 ? [] : ['--map-current-user', '--keep-caps'])];
/**
 * Maps each operation to the number of steps between two injections of the same fault. CRASH_STRIDE=1 injects both
 * faults (kill and full disk) at every step.
 */
const DEFAULT_STRIDES = { land: 7, move: 9, rebuild: 7, teardown: 5, spawn: 5 };
const MIN_STEP_COUNT = 10;

test.for(Object.keys(DEFAULT_STRIDES))(
  'after a kill or a full disk during a %s, no data is lost, the reported outcome is true and a retry succeeds',
  { timeout: 1_200_000 },
  async (operation, { expect }) => {
    const stride = Number(process.env.CRASH_STRIDE ?? DEFAULT_STRIDES[operation]);
    const scriptArgs = [
      join(import.meta.dirname, 'run-scenario.ts'),
      operation,
      createTemporaryDirectory(),
      String(stride),
    ];
    const { stdout } = await execa('unshare', [...UNSHARE_FLAGS, process.execPath, ...scriptArgs]);
    const { kill: kills = [], full: diskFills = [] } = Object.groupBy(JSON.parse(stdout), ({ fault }) => fault);
    for (const injections of [kills, diskFills])
      expect(injections.length).toBeGreaterThanOrEqual(MIN_STEP_COUNT / stride);
    if (stride === 1)
      expect(kills.map(({ outcome }) => outcome)).toEqual(expect.arrayContaining(['undone', 'finished']));
  },
);
