import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { z } from 'zod';
import type { Agent } from '../agents/index.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { defineEvent } from '../framework/module.ts';
import { canMergeCleanly, countAheadAndBehind, listFilesChangedOnBranch } from '../git/diff.ts';
import type { Member } from '../protocol/member.ts';
import { CoalescingTask } from '../util/async.ts';
import { getFileFingerprint } from '../util/files.ts';
import { formatTimestamp, SECOND } from '../util/time.ts';
import { type MergeTarget, readBranchState, requireMergeTarget } from './branch-state.ts';
import type { LandingContext } from './context.ts';

export const agentWorkEvent = defineEvent('agent.work', "An agent's work has changed against the merge target", {
  agent_id: z.string(),
  ahead: z.number().nullable(),
  behind: z.number().nullable(),
  changed_files: z.number().nullable(),
  merges_cleanly: z.boolean().nullable(),
  work_checked_at: z.string(),
});

/** The part of a branch status that depends only on the two commits, and so is cached until one of them changes. */
interface CommitComparison {
  tip: string;
  head: string;
  ahead: number;
  behind: number;
  changedPaths: string[];
  mergesCleanly: boolean | null;
}

interface Refresh {
  timeMs: number;
  /** `timeMs` in ISO 8601, formatted once because every listing of members includes it. */
  timestamp: string;
  /**
   * Set only for an agent without a worktree. The agent's branch status cannot change while this fingerprint is
   * unchanged.
   */
  inputFingerprint: string | undefined;
}

const UNKNOWN_STATUS = { ahead: null, behind: null, changed_files: null, merges_cleanly: null, work_checked_at: null };
const MAX_LISTED_AGE_MS = 2 * SECOND;
const MAX_WORKING_AGE_MS = 15 * SECOND;
/** A batch ends after this duration, so that the next batch reads the merge target again. */
const MAX_BATCH_DURATION_MS = 2 * SECOND;
/** Each refresh is followed by a delay of this many times its duration, which limits CPU use to a fifth of a core. */
const THROTTLE_FACTOR = 4;

/** Compares each agent's work with the merge target in the background, so that listing members runs no git process. */
export class BranchStatusMonitor {
  readonly #context: LandingContext;
  readonly #refreshTask = new CoalescingTask(() => this.#refreshQueuedAgents());
  readonly #lastRefreshes = new Map<string, Refresh>();
  readonly #comparisons = new Map<string, CommitComparison>();
  /** The ids of the agents to refresh, in order. */
  #queue = new Set<string>();
  #target: { name: string; fingerprint: string } | undefined;

  constructor(context: LandingContext) {
    this.#context = context;
  }

  /** Returns the stored status of `agentId`, and queues a refresh if it is older than `MAX_LISTED_AGE_MS`. */
  getMemberFields(agentId: string): Partial<Member> {
    if (this.#getAgeMs(agentId) > MAX_LISTED_AGE_MS) this.#queue.add(agentId);
    const status = this.#context.branchStatusTable.get(agentId) ?? UNKNOWN_STATUS;
    const refresh = this.#lastRefreshes.get(agentId);
    return refresh ? { ...status, work_checked_at: refresh.timestamp } : status;
  }

  /** Moves `agentId` to the front of the refresh queue. */
  prioritizeAgent(agentId: string): void {
    this.#queue = new Set([agentId, ...this.#queue]);
  }

  /** Clears the caches of the deleted agent `agentId`, so that a new agent with that name does not inherit them. */
  evictAgent(agentId: string): void {
    this.#lastRefreshes.delete(agentId);
    this.#comparisons.delete(agentId);
  }

  /**
   * Queues the agents whose status is outdated, and starts a batch. If no status is outdated, makes at most two `stat`
   * calls.
   */
  scheduleRefresh(): void {
    const fingerprint = this.#target && this.#getRefFingerprint(this.#target.name);
    const hasTargetMoved = fingerprint !== this.#target?.fingerprint;
    if (this.#target && fingerprint !== undefined) this.#target.fingerprint = fingerprint;
    for (const { id, activity, state } of this.#context.agents.table.list()) {
      const isExpired = activity === 'working' && this.#getAgeMs(id) > MAX_WORKING_AGE_MS;
      if (isExpired || (hasTargetMoved && state === 'running')) this.#queue.add(id);
    }
    if (this.#queue.size === 0 || this.#refreshTask.isBusy()) return;
    void runInBackground(this.#context, "refresh the status of agents' branches", () => this.#refreshTask.schedule());
  }

  async #refreshQueuedAgents(): Promise<void> {
    const { agents, log, stopSignal } = this.#context;
    // A repository without a commit has no merge target, so every status stays unknown.
    const target = await requireMergeTarget(this.#context).catch(() => undefined);
    if (!target) return this.#queue.clear();
    this.#target = { name: target.name, fingerprint: this.#getRefFingerprint(target.name) };
    const deadlineMs = performance.now() + MAX_BATCH_DURATION_MS;
    while (performance.now() < deadlineMs && !stopSignal.aborted) {
      const [agentId] = this.#queue;
      if (agentId === undefined) return;
      const startMs = performance.now();
      this.#queue.delete(agentId);
      const agent = agents.table.get(agentId);
      if (!agent) continue;
      const refresh = this.#createRefresh(agent, target);
      const { inputFingerprint } = refresh;
      // Hundreds of agents can be parked without a worktree. Running git for each of them repeatedly would be wasteful.
      if (inputFingerprint !== undefined && inputFingerprint === this.#lastRefreshes.get(agentId)?.inputFingerprint) {
        this.#lastRefreshes.set(agentId, refresh);
        continue;
      }
      await this.#refreshAgent(agent, target, refresh).catch((error) =>
        log.debug({ err: error, agentId }, "could not read the agent's branch status"),
      );
      await delay((performance.now() - startMs) * THROTTLE_FACTOR);
    }
  }

  async #refreshAgent(agent: Agent, { tip }: MergeTarget, refresh: Refresh): Promise<void> {
    const { store, agents, branchStatusTable } = this.#context;
    const { head, uncommittedPaths } = await readBranchState(this.#context, agent);
    if (!head) return;
    const { ahead, behind, changedPaths, mergesCleanly } = await this.#compareCommits(agent.id, tip, head);
    const changedFileCount = new Set([...changedPaths, ...uncommittedPaths]).size;
    const status = { ahead, behind, changed_files: changedFileCount, merges_cleanly: mergesCleanly };
    this.#lastRefreshes.set(agent.id, refresh);
    // Drop a refresh request that arrived during this refresh, unless the agent's record has changed since the refresh
    // began.
    if (agents.table.get(agent.id) === agent) this.#queue.delete(agent.id);
    const stored = branchStatusTable.get(agent.id);
    const isUnchanged = Object.entries(status).every(([key, value]) => stored?.[key as keyof typeof status] === value);
    if (isUnchanged || !agents.table.has(agent.id)) return;
    const record = { ...status, work_checked_at: refresh.timestamp };
    store.transact((transaction) => {
      branchStatusTable.put(transaction, agent.id, record);
      transaction.emit(agentWorkEvent, { agent_id: agent.id, ...record });
    });
  }

  async #compareCommits(agentId: string, tip: string, head: string): Promise<CommitComparison> {
    const cached = this.#comparisons.get(agentId);
    if (cached?.tip === tip && cached.head === head) return cached;
    const { root } = this.#context;
    const { ahead, behind } = head === tip ? { ahead: 0, behind: 0 } : await countAheadAndBehind(root, tip, head);
    const changedPaths = ahead > 0 ? await listFilesChangedOnBranch(root, tip, head) : [];
    const mergesCleanly = ahead === 0 || behind === 0 || (await canMergeCleanly(root, tip, head));
    const comparison = { tip, head, ahead, behind, changedPaths, mergesCleanly };
    this.#comparisons.set(agentId, comparison);
    return comparison;
  }

  #createRefresh(agent: Agent, { tip }: MergeTarget): Refresh {
    const { clock, commonDir, snapshots } = this.#context;
    const timeMs = clock.now();
    const timestamp = formatTimestamp(timeMs);
    if (existsSync(agent.worktree)) return { timeMs, timestamp, inputFingerprint: undefined };
    const savedWork = snapshots.workRecords.get(agent.id)?.versions[0];
    const refFingerprints = [
      this.#getRefFingerprint((savedWork ?? agent).branch ?? ''),
      getFileFingerprint(join(commonDir, 'packed-refs')),
    ];
    return { timeMs, timestamp, inputFingerprint: [tip, savedWork?.at, savedWork?.final, ...refFingerprints].join() };
  }

  /** Returns the time since the last refresh of `agentId`, as an absolute value because the clock can be set back. */
  #getAgeMs(agentId: string): number {
    return Math.abs(this.#context.clock.now() - (this.#lastRefreshes.get(agentId)?.timeMs ?? 0));
  }

  #getRefFingerprint(branch: string): string {
    const { commonDir } = this.#context;
    return (
      getFileFingerprint(join(commonDir, 'refs', 'heads', branch)) ||
      getFileFingerprint(join(commonDir, 'reftable', 'tables.list'))
    );
  }
}
