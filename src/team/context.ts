import { z } from 'zod';
import type { Agents } from '../agents/index.ts';
import type { Call } from '../framework/call.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Port } from '../framework/hooks.ts';
import { durationSchema } from '../framework/inputs.ts';
import { defineConfigSection } from '../framework/module.ts';
import type { Messages } from '../messages/index.ts';
import type { Runtimes, TurnEnd } from '../runtimes/index.ts';
import type { Snapshots } from '../snapshots/index.ts';
import type { Table } from '../store/table.ts';
import type { CheckpointQueue } from './checkpoints.ts';

export const teamConfigSection = defineConfigSection({
  idle: z.strictObject({ parkAfter: durationSchema.optional() }).prefault({}),
  context: z
    .strictObject({
      restartAt: z
        .union([z.number().gt(0).max(1), z.literal(false)], 'must be a fraction such as 0.8, or false')
        .default(0.8),
    })
    .prefault({}),
});

export const scheduleSchema = z
  .object({
    id: z.string(),
    agent_id: z.string(),
    cron: z.string(),
    tz: z.string(),
    prompt: z.string(),
    wake: z.boolean(),
    added_by: z.string(),
    next_at: z.string(),
  })
  .meta({ id: 'Schedule' });

export type TeamConfig = z.output<typeof teamConfigSection>;
export type Schedule = z.output<typeof scheduleSchema>;

export interface CrashRecord {
  /** The times of the recent crashes, in milliseconds since the epoch. */
  times: number[];
  /** The tag of the last launch that was counted. */
  launch: string;
}

/** The token counts that a runtime last reported for its conversation. */
export interface Usage {
  /** The `startedAt` of the run that reported them. */
  run: string | null;
  context?: TurnEnd['context'];
  tokensUsed?: number | undefined;
  hasBackgroundWork?: boolean | undefined;
  askedToRestart?: boolean;
}

/** Moves agents between the machines of a cluster. */
export interface AgentMigration {
  /**
   * Moves the agent `agentId` to this machine, asleep. If `isRequested` is false, only completes an interrupted move.
   */
  bringHere(call: Call, agentId: string, isRequested: boolean): Promise<void>;
  /** Waits at most `timeoutMs` for the state of parked agents to upload. Returns the ids of those not uploaded. */
  publishSleeps(timeoutMs: number): Promise<string[]>;
}

export interface TeamDependencies extends CoreDependencies {
  config: ConfigReader<TeamConfig>;
  /** Begins a graceful stop of the supervisor. */
  stopSupervisor(): void;
  runtimes: Pick<Runtimes, 'findRuntime'>;
  snapshots: Pick<Snapshots, 'saveAgentState'>;
  agents: Agents;
  messages: Pick<Messages, 'enqueuePrompt' | 'cancelPrompt' | 'hasQueuedInput'>;
}

export interface TeamContext extends TeamDependencies {
  /** The recent crashes of each agent, by agent id. */
  crashTable: Table<CrashRecord>;
  /** The last reported token usage of each agent, by agent id. */
  usageTable: Table<Usage>;
  scheduleTable: Table<Schedule>;
  checkpointQueue: CheckpointQueue;
  ports: { migration: Port<AgentMigration> };
}
