import { z } from 'zod';
import type { Briefing } from '../briefing/index.ts';
import type { Call } from '../framework/call.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Hook, Port } from '../framework/hooks.ts';
import { durationSchema } from '../framework/inputs.ts';
import { defineConfigSection } from '../framework/module.ts';
import type { Intents } from '../intents/index.ts';
import type { Member } from '../protocol/member.ts';
import type { HookAnswer, RuntimeEvent, Runtimes, ToolUse } from '../runtimes/index.ts';
import type { Snapshots } from '../snapshots/index.ts';
import type { Table } from '../store/table.ts';
import type { Transaction } from '../store/transaction.ts';
import type { Awaitable } from '../util/async.ts';
import type { Environment } from '../util/environment.ts';
import type { Worktrees } from '../worktrees/index.ts';
import type { ActivityMonitor } from './activity-monitor.ts';
import type { CapacityLimiter } from './capacity.ts';
import type { LivenessMonitor } from './liveness-monitor.ts';
import type { AgentLock, AgentLocks } from './locks.ts';
import type { Agent } from './record.ts';
import type { RuntimeEventQueue } from './runtime-events.ts';
import type { TimelineRecorder } from './timeline.ts';

export const agentsConfigSection = defineConfigSection({
  startTimeout: durationSchema.optional(),
  envFile: z.string().min(1).optional(),
  maxRunning: z.int().min(1).optional(),
  tmux: z.strictObject({ socket: z.string().min(1).optional() }).prefault({}),
});

export type AgentsConfig = z.output<typeof agentsConfigSection>;

export interface AgentsDependencies extends CoreDependencies {
  config: ConfigReader<AgentsConfig>;
  /** The key that signs launch ids. */
  secret: string;
  intents: Intents;
  runtimes: Runtimes;
  briefing: Briefing<Agent>;
  snapshots: Snapshots;
  worktrees: Worktrees;
}

/** An agent's first prompt. Each launch briefing includes it, until a run that received it completes a turn. */
export interface Task {
  text: string;
  from: string;
  /** The `startedAt` of the last run that received the task. */
  offeredIn: string | null;
}

/** Text to deliver to the agent `to` when it is next idle. */
export interface AgentPrompt {
  to: string;
  text: string;
  /** `operator` or an agent id. If omitted, the sender is thrum. */
  from?: string;
  /** Replaces a queued prompt with the same key. */
  key?: string;
  /** Limits the prompt to the run with this `startedAt`. */
  onlyIn?: string | null;
  urgent?: boolean;
}

export interface AgentsHooks {
  /** Runs after `event` was applied to `agent`. An error in a listener is logged, and the others still run. */
  onRuntimeEvent: Hook<[agent: Agent, event: RuntimeEvent]>;
  /** Runs before a tool call. A listener can add context for the model, or reject the call. */
  beforeTool: Hook<[agent: Agent, use: ToolUse], Awaitable<HookAnswer | undefined>>;
  /** Adds keys to the public view of `agent`. */
  memberFields: Hook<[agent: Agent], Partial<Member>>;
  /** Runs in the transaction that deletes an agent, so that each module can delete its own rows. */
  onDelete: Hook<[transaction: Transaction, agentId: string]>;
  /**
   * Runs at the first start in a copied repository, to delete rows that refer to the source repository's directories.
   */
  onRepositoryCopy: Hook<[transaction: Transaction]>;
  onQueuePrompt: Hook<[prompt: AgentPrompt]>;
  onCancelPrompt: Hook<[agentId: string, key: string]>;
  /** Returns the ids of the agents that have an attention item which the user can answer. */
  agentsAwaitingAnswer: Hook<[], string[]>;
}

/** The agents of the other machines in a team. */
export interface RemoteAgents {
  listMembers(): Member[];
  findMember(agentId: string): Member | undefined;
  /** Returns whether `agentId` is on another machine, or is migrating to this one. */
  hasAgent(agentId: string): boolean;
  /** Ensures that no other machine can start the agent of `lock`. Throws if that cannot be guaranteed. */
  claimAgent(call: Call, lock: AgentLock): Promise<void>;
}

export interface AgentsContext extends AgentsDependencies {
  agentTable: Table<Agent>;
  taskTable: Table<Task>;
  /**
   * The names of the environment variables that the operator last supplied for each agent. The values are never stored.
   */
  variableTable: Table<{ names: string[] }>;
  /** The paths of the repository at the last supervisor start, in the row `main`. */
  locationTable: Table<{ root: string; home: string }>;
  hooks: AgentsHooks;
  remoteAgents: Port<RemoteAgents>;
  locks: AgentLocks;
  capacity: CapacityLimiter;
  activityMonitor: ActivityMonitor;
  livenessMonitor: LivenessMonitor;
  runtimeEvents: RuntimeEventQueue;
  timeline: TimelineRecorder;
  /** By agent id, the environment that the operator last supplied. It is never stored, because it contains secrets. */
  operatorEnvironments: Map<string, Environment>;
  /** By agent id, the `performance.now()` value before which no automatic wake is attempted. */
  autoWakeRetryTimes: Map<string, number>;
  /** The git directory of each worktree path. Clear it when worktrees change, because git reuses directory names. */
  gitDirectoryCache: Map<string, string>;
  /** The terminal devices of the dashboard's read-only tmux clients, which do not count as an attached user. */
  watcherTerminals: Set<string>;
}
