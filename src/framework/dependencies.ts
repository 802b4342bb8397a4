import type { Logger } from 'pino';
import type { Store } from '../store/store.ts';
import { MAX_TIMER_MS } from '../util/async.ts';
import { ThrumError } from '../util/errors.ts';
import type { Clock } from '../util/time.ts';

/** The dependencies that are not modules. A factory's parameter type extends this with the modules that it uses. */
export interface CoreDependencies {
  /** `<commonDir>/thrum`, which holds the store. */
  stateDirectory: string;
  /** The repository's common git directory. */
  commonDir: string;
  /** The main checkout. */
  root: string;
  store: Store;
  clock: Clock;
  log: Logger;
  /** Aborted when the supervisor begins to stop. */
  stopSignal: AbortSignal;
}

/** A module's view of `thrum.config.ts`. `Config` has only the keys that the module reads. */
export interface ConfigReader<Config> {
  /** The config that an operator's command last loaded. The value can change between two reads. */
  readonly current: Config;
  /** The directory of the config file, which is the base of its relative paths. */
  readonly directory: string;
  /** Returns whether the file has been edited since it was last loaded. */
  isOutdated(): Promise<boolean>;
  /** Updates `directory`, which changes only in a bare repository. */
  locate(): Promise<void>;
}

/** The functions of `Functions` without their first parameter. */
export type BoundFunctions<Functions> = {
  [Name in keyof Functions]: Functions[Name] extends (context: never, ...args: infer Args) => infer Result
    ? (...args: Args) => Result
    : never;
};

/**
 * Binds `context` as the first argument of each of `functions`. Type parameters are lost, so bind generic
 * functions manually.
 */
export function bindContext<Context, Functions extends Record<string, (context: Context, ...args: never[]) => unknown>>(
  context: Context,
  functions: Functions,
): BoundFunctions<Functions> {
  const entries = Object.entries(functions).map(([name, unbound]) => [name, unbound.bind(undefined, context)]);
  return Object.fromEntries(entries);
}

/** Runs `task` and logs its failure as "could not `description`". The returned promise never rejects. */
export async function runInBackground(
  { log }: Pick<CoreDependencies, 'log'>,
  description: string,
  task: () => unknown,
): Promise<void> {
  await Promise.try(task).catch((error) => log.error({ err: error }, `could not ${description}`));
}

/**
 * Calls `check` now and after each commit, and returns its first result that is not `undefined`. Returns `undefined`
 * after `timeoutMs`. Rejects with `interrupted` when `signal` aborts.
 */
export function waitForState<Result>(
  store: Store,
  signal: AbortSignal,
  timeoutMs: number,
  check: () => Result | undefined,
): Promise<Result | undefined> {
  const { promise, resolve, reject } = Promise.withResolvers<Result | undefined>();
  const runCheck = (): void => {
    try {
      const result = check();
      if (result !== undefined) resolve(result);
    } catch (error) {
      reject(error);
    }
  };
  const handleAbort = (): void =>
    reject(new ThrumError('interrupted', 'The supervisor stopped during the wait.', 'Run the command again.'));
  const timer = setTimeout(() => resolve(undefined), Math.min(timeoutMs, MAX_TIMER_MS));
  const unsubscribe = store.subscribe(runCheck);
  signal.addEventListener('abort', handleAbort);
  runCheck();
  if (signal.aborted) handleAbort();
  return promise.finally(() => {
    clearTimeout(timer);
    unsubscribe();
    signal.removeEventListener('abort', handleAbort);
  });
}
