// Detects that the wall clock was set back, while the supervisor runs or since it last ran, and corrects stored times.
import { z } from 'zod';
import { type CoreDependencies, runInBackground } from '../framework/dependencies.ts';
import { createModule, defineEvent, type Module, type ModuleDefinition } from '../framework/module.ts';
import { createTimeShift } from '../framework/time-shift.ts';
import { SECOND } from '../util/time.ts';

interface ClockMonitorDependencies extends Pick<CoreDependencies, 'store' | 'clock' | 'log'> {
  listModules(): readonly Module[];
}

/** Backward clock steps are not corrected until their sum reaches this threshold. */
const TOLERANCE_MS = 5 * SECOND;

const clockCorrectedEvent = defineEvent('clock.corrected', 'The clock was set back, and stored times were corrected', {
  step_back_ms: z.number(),
});

export const clockDefinition: ModuleDefinition<undefined> = { events: [clockCorrectedEvent] };

export function createClockMonitor(dependencies: ClockMonitorDependencies): Module {
  const { store, clock, log, listModules } = dependencies;
  /** Holds the last known result of `readClockOffset`, from which the next start computes the size of a step. */
  const clockTable = store.openTable<{ offsetMs: number }>('clock');
  /** The clock offset under which the stored times were recorded. */
  let baselineOffsetMs = estimateBaselineOffset();
  let pendingCheck: Promise<void> | undefined;

  /**
   * Returns wall time minus the system's monotonic time. The offset decreases only if the clock is set back or the
   * machine reboots.
   */
  function readClockOffset(): number {
    return clock.now() - Number(process.hrtime.bigint() / 1_000_000n);
  }

  /**
   * Estimates the clock offset under which the stored times were recorded. An event with a future timestamp proves that
   * the clock was set back, and is a lower bound for the step. The stored offset determines the exact step if the
   * machine has not rebooted, but is not sufficient evidence alone, because the store may have been copied from another
   * machine.
   */
  function estimateBaselineOffset(): number {
    const offsetMs = readClockOffset();
    const [lastEvent] = store.eventsSince(store.seq - 1) ?? [];
    const leadMs = lastEvent ? Date.parse(lastEvent.at) - clock.now() : 0;
    if (leadMs <= TOLERANCE_MS) return offsetMs;
    return Math.max(offsetMs + leadMs, clockTable.get('main')?.offsetMs ?? Number.NEGATIVE_INFINITY);
  }

  /** Corrects the stored times if the clock was set back. Never rejects: if a write fails, the next check retries. */
  function checkClock(): Promise<void> | undefined {
    const offsetMs = readClockOffset();
    const stepBackMs = baselineOffsetMs - offsetMs;
    if (Math.abs(stepBackMs) <= TOLERANCE_MS || pendingCheck) return pendingCheck;
    pendingCheck = runInBackground(dependencies, 'correct stored times', async () => {
      if (stepBackMs > 0) await correctStoredTimes(stepBackMs);
      baselineOffsetMs = offsetMs;
      saveClockOffset();
    }).finally(() => {
      pendingCheck = undefined;
    });
    return pendingCheck;
  }

  async function correctStoredTimes(stepBackMs: number): Promise<void> {
    const shift = createTimeShift(clock, stepBackMs);
    const corrections = await Promise.all(listModules().map((module) => module.createTimeCorrection?.(shift)));
    store.transact((transaction) => {
      for (const applyCorrection of corrections) applyCorrection?.(transaction);
      transaction.emit(clockCorrectedEvent, { step_back_ms: stepBackMs });
    });
    log.warn({ stepBackMs }, 'the clock was set back; corrected stored times');
  }

  function saveClockOffset(): void {
    const storedOffsetMs = clockTable.get('main')?.offsetMs;
    if (storedOffsetMs !== undefined && Math.abs(storedOffsetMs - baselineOffsetMs) <= TOLERANCE_MS) return;
    store.transact((transaction) => clockTable.put(transaction, 'main', { offsetMs: baselineOffsetMs }));
  }

  return createModule(clockDefinition, undefined, {
    start: async () => {
      await checkClock();
      await runInBackground(dependencies, 'save the clock offset', saveClockOffset);
    },
    tick: () => void checkClock(),
    beforeCall: checkClock,
  });
}
