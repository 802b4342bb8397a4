import { type Awaitable, KeyedQueue } from '../util/async.ts';

declare const LOCK_BRAND: unique symbol;

/** Proves that the caller holds the lock of the agent `agentId`. Only `AgentLocks` creates one. */
export interface AgentLock {
  readonly agentId: string;
  readonly [LOCK_BRAND]: true;
}

/** One mutex per agent. Launching, parking and removing each take many asynchronous steps that must not interleave. */
export class AgentLocks {
  readonly #queue = new KeyedQueue();
  readonly #heldLocks = new Map<string, AgentLock>();

  /** Runs `task` after all earlier tasks for `agentId`. The lock is not reentrant, and the agent need not exist. */
  runWithLock<Result>(agentId: string, task: (lock: AgentLock) => Awaitable<Result>): Promise<Result> {
    return this.#queue.run(agentId, async () => {
      const lock = { agentId } as AgentLock;
      this.#heldLocks.set(agentId, lock);
      try {
        return await task(lock);
      } finally {
        this.#heldLocks.delete(agentId);
      }
    });
  }

  /** Returns whether a task for `agentId` is running or queued. */
  isLocked(agentId: string): boolean {
    return this.#queue.isBusy(agentId);
  }

  assertHeld(lock: AgentLock): void {
    if (this.#heldLocks.get(lock.agentId) === lock) return;
    throw new Error(`The lock of agent "${lock.agentId}" was released; expected a call inside runWithAgentLock.`);
  }

  waitUntilIdle(): Promise<void> {
    return this.#queue.waitUntilIdle();
  }
}
