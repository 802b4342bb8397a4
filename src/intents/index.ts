// Write-ahead records for multi-step operations. An operation stores an intent before its first step. If the operation
// is interrupted, the intent's `recover` function finishes or undoes the operation: immediately after an error, or at
// the next start.
import type { CoreDependencies } from '../framework/dependencies.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { IntentLog, operationRecoveredEvent } from './intent-log.ts';

export type { Intent, IntentKind, IntentType, Recovery } from './intent-log.ts';
export { defineIntentKind, endIntentProcesses, operationRecoveredEvent } from './intent-log.ts';

export type Intents = Omit<IntentLog, 'recoverAllIntents' | 'waitUntilIdle'> & { module: Module };

export const intentsDefinition: ModuleDefinition<undefined> = { events: [operationRecoveredEvent] };

export function createIntents(dependencies: CoreDependencies): Intents {
  const intentLog = new IntentLog(dependencies);
  const module = createModule(intentsDefinition, undefined, {
    start: () => intentLog.recoverAllIntents(),
    // Retries a recovery that failed, for example because the disk was still full.
    tick: () => void intentLog.recoverAllIntents(),
    stop: () => intentLog.waitUntilIdle(),
  });
  return Object.assign(intentLog, { module });
}
