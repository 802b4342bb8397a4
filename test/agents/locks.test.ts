import { expect, test } from 'vitest';
import { AgentLocks } from '../../src/agents/locks.ts';

test('tasks for one agent run in order, and do not block another agent', async () => {
  const locks = new AgentLocks();
  const { promise, resolve } = Promise.withResolvers();
  const completions = [];
  void locks.runWithLock('api', () => promise.then(() => completions.push('api 1')));
  void locks.runWithLock('api', () => completions.push('api 2'));
  await locks.runWithLock('web', () => completions.push('web'));
  expect([locks.isLocked('api'), locks.isLocked('web')]).toEqual([true, false]);
  resolve();
  await locks.waitUntilIdle();
  expect(completions).toEqual(['web', 'api 1', 'api 2']);
});

test('a token is valid only during its own task', async () => {
  const locks = new AgentLocks();
  const releasedLock = await locks.runWithLock('api', (lock) => {
    locks.assertHeld(lock);
    return lock;
  });
  expect(() => locks.assertHeld(releasedLock)).toThrow('was released');
  await expect(locks.runWithLock('api', () => locks.assertHeld(releasedLock))).rejects.toThrow('was released');
});
