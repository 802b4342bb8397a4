import { z } from 'zod';
import type { Agent, Agents } from '../agents/index.ts';
import type { SectionRegistry } from '../briefing/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { Port } from '../framework/hooks.ts';
import { defineConfigSection } from '../framework/module.ts';
import type { Messages } from '../messages/index.ts';
import type { Notifications } from '../notifications/index.ts';
import type { Table, TableIndex } from '../store/table.ts';
import { DAY, MINUTE } from '../util/time.ts';
import type { Commitment, StoredCommitment } from './commitment.ts';

/** The key under which `supersededIndex` lists each commitment that has `supersededBy` set. */
export const SUPERSEDED_KEY = 'superseded';

const millisecondsSchema = z
  .int()
  .positive()
  .max(3650 * DAY);

const followUpSchema = z.strictObject({
  enabled: z.boolean().default(true),
  dryRun: z.boolean().default(false),
  cadenceMs: millisecondsSchema.default(20 * MINUTE),
  externalBlockWindowMs: millisecondsSchema.default(DAY),
  externalBlockCeilingMs: millisecondsSchema.default(14 * DAY),
  externalBlockSweepMs: millisecondsSchema.default(MINUTE),
});

export const commitmentsConfigSection = defineConfigSection({
  commitments: z.strictObject({ agentOwnedFollowthrough: followUpSchema.prefault({}) }).prefault({}),
});

export type CommitmentsConfig = z.output<typeof commitmentsConfigSection>;
export type FollowUpConfig = z.output<typeof followUpSchema>;

/** The replicas of the open commitments of the other machines in a cluster. */
export interface RemoteCommitments {
  listCommitments(): Commitment[];
  findCommitment(id: string): Commitment | undefined;
}

export interface CommitmentsDependencies extends CoreDependencies {
  config: ConfigReader<CommitmentsConfig>;
  maskCredentials(text: string): string;
  briefing: SectionRegistry<Agent>;
  agents: Pick<Agents, 'table' | 'hooks' | 'requireAgent' | 'isInTeam' | 'tryAutoWake'>;
  messages: Pick<Messages, 'enqueueMessage' | 'enqueuePrompt' | 'cancelPrompt'>;
  notifications: Notifications;
}

export interface CommitmentsContext extends CommitmentsDependencies {
  /** The open commitments. Closed ones are in the archive `history/commitments.jsonl`. */
  commitmentTable: Table<StoredCommitment>;
  /** Indexes commitments by agent id. The key of an unassigned commitment is the empty string. */
  agentIndex: TableIndex<StoredCommitment>;
  /** Indexes commitments by the key that `formatIdempotencyKey` returns. */
  idempotencyIndex: TableIndex<StoredCommitment>;
  /** The commitments that have `supersededBy`. */
  supersededIndex: TableIndex<StoredCommitment>;
  /** The statuses that were read from the archive, by id. A closed status is final, so no entry becomes stale. */
  closedStatusCache: Map<string, Commitment['status']>;
  ports: { remote: Port<RemoteCommitments> };
}

export function createContext(dependencies: CommitmentsDependencies): CommitmentsContext {
  const commitmentTable = dependencies.store.openTable<StoredCommitment>('commitments');
  return {
    ...dependencies,
    commitmentTable,
    agentIndex: commitmentTable.createIndex(({ agent }) => [agent ?? '']),
    idempotencyIndex: commitmentTable.createIndex(({ agent, key }) => (key ? [formatIdempotencyKey(agent, key)] : [])),
    supersededIndex: commitmentTable.createIndex(({ supersededBy }) => (supersededBy ? [SUPERSEDED_KEY] : [])),
    closedStatusCache: new Map(),
    ports: { remote: new Port<RemoteCommitments>({ listCommitments: () => [], findCommitment: () => undefined }) },
  };
}

export function getFollowUpConfig({ config }: CommitmentsContext): FollowUpConfig {
  return config.current.commitments.agentOwnedFollowthrough;
}

/** Returns the index key for `commitment add --key`, whose value is unique for each agent. */
export function formatIdempotencyKey(agentId: string | null | undefined, key: string): string {
  return `${agentId ?? ''} ${key}`;
}
