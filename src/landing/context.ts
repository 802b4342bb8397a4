import { z } from 'zod';
import { type Agent, type Agents, agentFlags } from '../agents/index.ts';
import type { SectionRegistry } from '../briefing/index.ts';
import type { Commitments } from '../commitments/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { durationSchema } from '../framework/inputs.ts';
import { defineConfigSection } from '../framework/module.ts';
import type { Intent, Intents } from '../intents/index.ts';
import type { Messages } from '../messages/index.ts';
import type { Notifications } from '../notifications/index.ts';
import { newAgentNameSchema, roleNameSchema } from '../protocol/agent-names.ts';
import type { Repomap } from '../repomap/index.ts';
import type { Snapshots } from '../snapshots/index.ts';
import type { Table } from '../store/table.ts';
import type { Team } from '../team/index.ts';
import type { Worktrees } from '../worktrees/index.ts';

const { permission_mode: permissionMode, ...otherAgentFlags } = agentFlags;

export const landingConfigSection = defineConfigSection({
  team: z
    .array(z.strictObject({ ...otherAgentFlags, name: newAgentNameSchema, permissionMode }))
    .refine((team) => new Set(team.map(({ name }) => name)).size === team.length, 'names an agent twice')
    .default([]),
  roles: z.record(roleNameSchema, z.string().min(1)).default({}),
  land: z
    .strictObject({
      check: z.union([z.string(), z.array(z.string())]).optional(),
      timeout: durationSchema.prefault('30m'),
    })
    .prefault({}),
});

export type LandingConfig = z.output<typeof landingConfigSection>;

export interface LandingDependencies extends CoreDependencies {
  config: ConfigReader<LandingConfig>;
  intents: Intents;
  briefing: SectionRegistry<Agent>;
  snapshots: Pick<Snapshots, 'workRecords' | 'readWorktreeStatus'>;
  worktrees: Worktrees;
  agents: Agents;
  messages: Pick<Messages, 'enqueueMessage'>;
  team: Pick<Team, 'wakeAgents'>;
  notifications: Pick<Notifications, 'emitNotification' | 'sendNotification'>;
  commitments: Pick<
    Commitments,
    'listOpenCommitments' | 'addTaskCommitment' | 'transitionCommitment' | 'closeCommitment'
  >;
  repomap: Pick<Repomap, 'listAgentChanges'>;
}

export interface LandingContext extends LandingDependencies {
  /** Keyed by agent id. */
  branchStatusTable: Table<BranchStatusRecord>;
  /** Keyed by agent id. */
  landedTable: Table<LandedRecord>;
  /** The temporary worktree of a landing that release 0.1.0 left unfinished. Empty after `migrateLandingRecords`. */
  legacyScratchTable: Table<{ path: string }>;
}

/** The difference between an agent's work and the merge target. */
export interface BranchStatusRecord {
  ahead: number | null;
  behind: number | null;
  /** The number of files with committed or uncommitted changes. */
  changed_files: number | null;
  merges_cleanly: boolean | null;
  work_checked_at: string;
}

/** An agent's last landing, in which its commit `head` moved the branch `target` from `from` to `to`. */
export interface LandedRecord {
  agent: string;
  head: string;
  target: string;
  from: string;
  to: string;
  /** `false` only in a record of release 0.1.0 that `migrateLandingRecords` has not converted. */
  done: boolean;
}

export function createLandResultSchema() {
  return z.object({
    agent_id: z.string(),
    target: z.string(),
    commit: z.string().describe('the new tip of the target or, with --pr, the commit that was pushed'),
    pull_request: z.string().nullable(),
    retired: z.boolean(),
  });
}

export type LandResult = z.output<ReturnType<typeof createLandResultSchema>>;
export type MergeResult = Omit<LandResult, 'agent_id' | 'retired'>;

/** The planned move of the branch `target` from the commit `from` to the checked commit `to`. */
export interface TargetAdvance {
  target: string;
  from: string;
  to: string;
  /** The checkout that has `target` checked out, whose files are updated too. */
  checkout?: string | undefined;
  /** Set for a landing of release 0.1.0, which updated the files before the branch, and so cannot be rolled back. */
  mustFinish?: boolean;
}

/** The stored data of a `land` intent. Each optional field is written before the step that it describes. */
export interface LandingData {
  agent: string;
  keep: boolean;
  /** The actor that requested the landing. */
  by: string;
  /** The agent's commit. */
  head?: string;
  /** The path of the temporary worktree. Recovery deletes only this path, so that it never deletes a user's files. */
  scratchPath?: string | undefined;
  advance?: TargetAdvance | undefined;
  /** The branch may have been pushed for a pull request. */
  isPushing?: boolean;
  /** Set after the work has landed. Only the retirement of the agent remains. */
  result?: MergeResult;
}

export type LandingIntent = Intent<LandingData>;
