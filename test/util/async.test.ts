import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { awaitWithTimeout, CoalescingTask, computeBackoffMs } from '../../src/util/async.ts';
import { DAY } from '../../src/util/time.ts';

describe('CoalescingTask', () => {
  /** Returns a task whose runs stay in progress until the test resolves or rejects them. */
  function createManualTask() {
    const runs = [];
    const task = new CoalescingTask((key) => {
      runs.push({ key, ...Promise.withResolvers() });
      return runs.at(-1).promise;
    });
    return { task, runs };
  }
  const flushMicrotasks = () => new Promise(setImmediate);

  test('requests that precede the start of a run share it', async () => {
    const { task, runs } = createManualTask();
    const requests = [task.schedule('a'), task.schedule('a')];
    expect([runs.length, task.isBusy('a')]).toEqual([0, true]);
    await flushMicrotasks();
    runs[0].resolve();
    await Promise.all(requests);
    expect([runs.length, task.isBusy('a')]).toEqual([1, false]);
  });

  test('requests during a run share one later run, and wait for it', async () => {
    const { task, runs } = createManualTask();
    task.schedule('a');
    await flushMicrotasks();
    let completedCount = 0;
    for (const request of [task.schedule('a'), task.schedule('a')]) request.then(() => completedCount++);
    await flushMicrotasks();
    expect(runs).toHaveLength(1);
    runs[0].resolve();
    await flushMicrotasks();
    expect([runs.length, completedCount]).toEqual([2, 0]);
    runs[1].resolve();
    await flushMicrotasks();
    expect([runs.length, completedCount]).toEqual([2, 2]);
  });

  test('different keys run concurrently', async () => {
    const { task, runs } = createManualTask();
    for (const key of ['a', 'b']) task.schedule(key);
    await flushMicrotasks();
    expect(runs.map(({ key }) => key)).toEqual(['a', 'b']);
  });

  test('a failure rejects the requests of its run, and the next run still starts', async () => {
    const { task, runs } = createManualTask();
    const firstRequest = task.schedule('a');
    await flushMicrotasks();
    const secondRequest = task.schedule('a');
    runs[0].reject(new Error('Expected failure'));
    await expect(firstRequest).rejects.toThrow('Expected failure');
    await flushMicrotasks();
    runs[1].resolve();
    await expect(secondRequest).resolves.toBeUndefined();
  });

  test('waitUntilIdle includes the runs that the task schedules itself', async () => {
    let runCount = 0;
    const task = new CoalescingTask(async () => {
      await flushMicrotasks();
      if (++runCount < 3) task.schedule();
    });
    task.schedule();
    await task.waitUntilIdle();
    expect(runCount).toBe(3);
  });
});

test('computeBackoffMs doubles the delay up to the maximum', () => {
  expect([0, 1, 2, 3, 5000].map((retryIndex) => computeBackoffMs(retryIndex, 100, 500))).toEqual([
    100, 200, 400, 500, 500,
  ]);
});

test('a timeout above the maximum timer delay does not expire immediately', async () => {
  expect(await awaitWithTimeout(30 * DAY, delay(20, 'done'))).toBe('done');
});
