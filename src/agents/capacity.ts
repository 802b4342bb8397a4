import type { ConfigReader } from '../framework/dependencies.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { type Agent, hasRuntime } from './record.ts';

type CapacityConfig = ConfigReader<{ maxRunning?: number | undefined }>;

/** Decides whether a launch may begin. Enforces `maxRunning`, and tracks the shutdowns that are in progress. */
export class CapacityLimiter {
  readonly #agentTable: ReadonlyTable<Agent>;
  readonly #config: CapacityConfig;
  /** The agents whose launch has begun but is not stored yet. */
  readonly #reservedIds = new Set<string>();
  #activeShutdownCount = 0;

  constructor(agentTable: ReadonlyTable<Agent>, config: CapacityConfig) {
    this.#agentTable = agentTable;
    this.#config = config;
  }

  /** Returns whether a slot is free for `agentId`. A crashed agent keeps its slot, because it will be restarted. */
  hasCapacity(agentId: string): boolean {
    const { maxRunning } = this.#config.current;
    if (maxRunning === undefined) return true;
    const usesSlot = (agent: Agent): boolean =>
      hasRuntime(agent) || agent.state === 'crashed' || this.#reservedIds.has(agent.id);
    return this.#agentTable.list().filter((agent) => agent.id !== agentId && usesSlot(agent)).length < maxRunning;
  }

  async runWithReservedSlot(agentId: string, launch: () => Promise<unknown>): Promise<void> {
    this.#reservedIds.add(agentId);
    try {
      await launch();
    } finally {
      this.#reservedIds.delete(agentId);
    }
  }

  /** Blocks every wake until the returned `Disposable` is disposed. */
  beginShutdown(): Disposable {
    this.#activeShutdownCount++;
    return { [Symbol.dispose]: () => void this.#activeShutdownCount-- };
  }

  isShuttingDown(): boolean {
    return this.#activeShutdownCount > 0;
  }
}
