import { setTimeout as delay, setImmediate } from 'node:timers/promises';

/** The maximum delay of a timer. Node runs a timer with a longer delay after 1 ms. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Runs the tasks of one key sequentially, and those of different keys concurrently. */
export class KeyedQueue<Key = string> {
  readonly #tails = new Map<Key, Promise<unknown>>();

  run<T>(key: Key, task: () => Promise<T> | T): Promise<T> {
    const result = (this.#tails.get(key) ?? Promise.resolve()).then(task);
    const releaseKey = (): void => {
      if (this.#tails.get(key) === tail) this.#tails.delete(key);
    };
    const tail: Promise<void> = result.then(releaseKey, releaseKey);
    this.#tails.set(key, tail);
    return result;
  }

  isBusy(key: Key): boolean {
    return this.#tails.has(key);
  }

  async waitUntilIdle(): Promise<void> {
    while (this.#tails.size > 0) await Promise.all(this.#tails.values());
  }
}

export type Awaitable<T> = T | Promise<T>;

/**
 * Runs `task` for a key on request. Runs for one key never overlap, and all requests that arrive before a run has
 * started share that run. Omit the key if `task` takes no argument.
 */
export class CoalescingTask<Key = void> {
  readonly #task: (key: Key) => unknown;
  readonly #queue = new KeyedQueue<Key>();
  readonly #pendingRuns = new Map<Key, Promise<void>>();

  constructor(task: (key: Key) => unknown) {
    this.#task = task;
  }

  /**
   * Returns the outcome of a run that starts after this call, in a microtask at the earliest. A failure is never an
   * unhandled rejection, so the error is discarded unless the caller or `task` handles it.
   */
  schedule(key: Key): Promise<void> {
    return this.#pendingRuns.getOrInsertComputed(key, () =>
      this.#queue.run(key, async () => {
        this.#pendingRuns.delete(key);
        await this.#task(key);
      }),
    );
  }

  /** Returns whether a run for `key` is pending or in progress. */
  isBusy(key: Key): boolean {
    return this.#queue.isBusy(key);
  }

  waitUntilIdle(): Promise<void> {
    return this.#queue.waitUntilIdle();
  }
}

/** Returns `initialMs` doubled `retryIndex` times, and at most `maxMs`. The first retry has the index 0. */
export function computeBackoffMs(retryIndex: number, initialMs: number, maxMs = Number.POSITIVE_INFINITY): number {
  return Math.min(initialMs * 2 ** retryIndex, maxMs);
}

/**
 * Calls `condition` with an increasing delay until it returns `true`, and returns `false` after `timeoutMs`. Use it
 * only where no event exists, such as the exit of a process that is not a child.
 */
export async function pollUntil(condition: () => boolean | Promise<boolean>, timeoutMs: number): Promise<boolean> {
  const deadlineMs = performance.now() + timeoutMs;
  for (let delayMs = 1; !(await condition()); delayMs = Math.min(delayMs * 1.4, 50)) {
    if (performance.now() >= deadlineMs) return false;
    await delay(delayMs);
  }
  return true;
}

/**
 * Returns the value of `promise`, or `undefined` if it is still pending after `timeoutMs`. Does not cancel
 * `promise`.
 */
export async function awaitWithTimeout<T>(timeoutMs: number, promise: Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise<undefined>((resolve) => {
    timer = setTimeout(() => resolve(undefined), Math.min(timeoutMs, MAX_TIMER_MS));
  });
  try {
    return await Promise.race([promise, timeout]);
  } finally {
    clearTimeout(timer);
  }
}

const TIME_SLICE_MS = 10;

/** Returns a timer for a long synchronous loop. Yielding whenever `isDue` is true lets other calls run in between. */
export function createTimeSlicer(): { isDue(): boolean; yieldToEventLoop(): Promise<void> } {
  let deadlineMs = performance.now() + TIME_SLICE_MS;
  return {
    isDue: () => performance.now() > deadlineMs,
    yieldToEventLoop: async () => {
      await setImmediate();
      deadlineMs = performance.now() + TIME_SLICE_MS;
    },
  };
}

/**
 * Like `Promise.all`, but rejects only after every promise has settled, so that no task is still running when
 * the caller handles the error.
 */
export async function awaitAllSettled<const T extends readonly unknown[]>(
  promises: T,
): Promise<{ -readonly [Key in keyof T]: Awaited<T[Key]> }> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
