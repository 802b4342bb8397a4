import pLimit from 'p-limit';
import type { Agents } from '../agents/index.ts';
import { type CoreDependencies, runInBackground } from '../framework/dependencies.ts';
import type { Snapshots } from '../snapshots/index.ts';

/** Keeps git from using every core when many turns end at the same time. */
const CHECKPOINT_CONCURRENCY = 2;

interface CheckpointDependencies extends Pick<CoreDependencies, 'log'> {
  agents: Pick<Agents, 'table'>;
  snapshots: Pick<Snapshots, 'saveAgentState'>;
}

/** Saves checkpoints and uncommitted work of running agents in the background, so that no agent waits for git. */
export class CheckpointQueue {
  readonly #dependencies: CheckpointDependencies;
  readonly #limitConcurrency = pLimit(CHECKPOINT_CONCURRENCY);
  /** The checkpoints that wait for a slot, by agent id. */
  readonly #pendingCheckpoints = new Map<string, Promise<void>>();

  constructor(dependencies: CheckpointDependencies) {
    this.#dependencies = dependencies;
  }

  /** Queues a checkpoint of `agentId`, unless one is already queued. The returned promise never rejects. */
  scheduleCheckpoint(agentId: string): Promise<void> {
    return this.#pendingCheckpoints.getOrInsertComputed(agentId, () =>
      runInBackground(this.#dependencies, `checkpoint ${agentId}`, () =>
        this.#limitConcurrency(() => this.#saveCheckpoint(agentId)),
      ),
    );
  }

  async checkpointRunningAgents(): Promise<void> {
    const runningAgents = this.#dependencies.agents.table.list().filter(({ state }) => state === 'running');
    await Promise.all(runningAgents.map(({ id }) => this.scheduleCheckpoint(id)));
  }

  async #saveCheckpoint(agentId: string): Promise<void> {
    const { agents, snapshots } = this.#dependencies;
    this.#pendingCheckpoints.delete(agentId);
    const agent = agents.table.get(agentId);
    if (agent?.state !== 'running' || agent.parking) return;
    await snapshots.saveAgentState(agent, 'turn', { isProvisional: true });
  }
}
