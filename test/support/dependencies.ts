// Dependencies for tests that construct modules in the test process.
import { join } from 'node:path';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { openStore } from '../../src/store/store.ts';
import { ensurePrivateDirectory } from '../../src/util/files.ts';
import { SYSTEM_CLOCK } from '../../src/util/time.ts';
import { createTemporaryDirectory } from './scratch.ts';

/** Returns a clock that stays at `startMs` until the test advances it. */
export function createManualClock(startMs = Date.parse('2027-01-04T09:00:00Z')) {
  let nowMs = startMs;
  return {
    now: () => nowMs,
    advance: (durationMs) => {
      nowMs += durationMs;
    },
  };
}

/** Returns `CoreDependencies` with a real store under `root`. The store is closed when the test ends. */
export async function createCoreDependencies({ clock = SYSTEM_CLOCK, root = createTemporaryDirectory() } = {}) {
  const commonDir = join(root, '.git');
  const stateDirectory = ensurePrivateDirectory(commonDir, 'thrum');
  const log = pino({ level: 'error' });
  const store = await openStore(stateDirectory, { clock, onError: (error) => log.error(error) });
  const stopController = new AbortController();
  onTestFinished(() => {
    stopController.abort();
    return store.close();
  });
  return { stateDirectory, commonDir, root, store, clock, log, stopSignal: stopController.signal };
}

/** Returns a `ConfigReader` for `values`, validated by the config section `schema`. */
export function createConfigReader(schema, values = {}, directory = '/') {
  return { current: schema.parse(values), directory, isOutdated: async () => false, locate: async () => {} };
}
