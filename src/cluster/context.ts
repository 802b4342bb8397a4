import { z } from 'zod';
import type { Agents } from '../agents/index.ts';
import type { Commitments, CommitmentsConfig } from '../commitments/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Hook } from '../framework/hooks.ts';
import { defineEvent } from '../framework/module.ts';
import type { OperationRegistry } from '../framework/operation.ts';
import type { Intents } from '../intents/index.ts';
import type { Messages } from '../messages/index.ts';
import type { Notifications } from '../notifications/index.ts';
import type { Snapshots } from '../snapshots/index.ts';
import type { Store } from '../store/store.ts';
import type { Table, TableIndex } from '../store/table.ts';
import type { Transaction } from '../store/transaction.ts';
import type { Team } from '../team/index.ts';
import type { Worktrees, WorktreesConfig } from '../worktrees/index.ts';
import type { ClusterConfig } from './config.ts';
import type { NoticeProgress } from './leader/notice-sender.ts';
import type { MembershipController } from './membership/controller.ts';
import type { LocalClaim } from './migration/claims.ts';
import type { DepartedAgent } from './migration/release-agent.ts';
import type { ReplicatorFactory } from './nats/replicator.ts';
import type { RemoteRow } from './replication/schemas.ts';
import type { SharedUser } from './replication/shared-users.ts';
import type { OutboundEnvelope } from './rpc/envelopes.ts';
import type { UnconsumedEnvelope } from './rpc/redelivery.ts';
import type { InboundCall } from './rpc/server.ts';

export interface ClusterDependencies extends CoreDependencies {
  config: ConfigReader<ClusterConfig & WorktreesConfig & CommitmentsConfig>;
  intents: Intents;
  snapshots: Snapshots;
  worktrees: Worktrees;
  agents: Agents;
  messages: Messages;
  team: Pick<Team, 'ports'>;
  notifications: Notifications;
  commitments: Commitments;
  operationRegistry: OperationRegistry;
  /** Resolves when every module has started. The first connection waits for it. */
  modulesStarted: Promise<void>;
}

export interface ClusterHooks {
  /** Loads an additional replicator before each join. The returned factory runs synchronously during the join. */
  loadReplicator: Hook<[], Promise<ReplicatorFactory>>;
  /** Deletes the listener's team-specific rows when this clone joins another team, or is a copy of the repository. */
  onMembershipReset: Hook<[transaction: Transaction]>;
}

export interface ClusterContext extends ClusterDependencies {
  hooks: ClusterHooks;
  membership: MembershipController;
  tables: ClusterTables;
  /** Indexes `tables.remoteRows` by kind, without the markers of closed commitments. */
  remoteRowsByKind: TableIndex<RemoteRow>;
}

export interface Membership {
  /** Distinguishes this clone from another clone that uses the same machine name. */
  id: string;
  team: string;
  name: string;
  /** The inode of the state directory. A copy of the repository has a different inode, and so gets a new identity. */
  inode: number;
}

export interface ClusterTables {
  /** Has the single row `main`. */
  membership: Table<Membership>;
  /** The other machines by name. `heardAt` is the last-seen time that a supervisor reports until it connects. */
  machines: Table<{ name: string; heardAt: string }>;
  /** The rows of other machines by `<machine>.<kind>.<id>`, stored so that they are available while disconnected. */
  remoteRows: Table<RemoteRow>;
  /** The ids of local commitments, from their creation until every other machine has seen them closed. */
  ownedCommitments: Table<true>;
  /** The replicated users by channel. Unlike the `users` table, it does not authorize anyone to write to thrum. */
  sharedUsers: Table<SharedUser>;
  /** By agent id, the machine that last held the agent's claim in NATS, and the agent's creation time. */
  owners: Table<{ machine: string; born: string }>;
  /** By agent id, this machine's local record of its claim on the agent. */
  claims: Table<LocalClaim>;
  departedAgents: Table<DepartedAgent>;
  /** By slot, oldest first, the envelopes that NATS has not acknowledged. */
  outbound: Table<OutboundEnvelope>;
  /** By slot, oldest first, the envelopes that NATS has acknowledged and the recipient may not have consumed. */
  unconsumed: Table<UnconsumedEnvelope>;
  /** By idempotency key, the calls of this machine that have no outcome. They are sent again if NATS loses them. */
  pendingCalls: Table<OutboundEnvelope>;
  /** The unfinished calls of other machines, oldest first. */
  inboundCalls: Table<InboundCall>;
  /** By key, the time at which a call, delivery or notice was first seen, so that it takes effect only once. */
  deduplicationKeys: Table<number>;
  /**
   * By delivery id, the machines that retain the mail until it is read. `told` is set once the `delivered` receipt is
   * queued for them.
   */
  mailHolders: Table<{ machines: string[]; told: boolean }>;
  /** The row `main` holds the creation times of the team's streams, which change when NATS loses its data. */
  epochs: Table<string>;
  /** By notice key, the progress of each notice that this machine accepted as the leader. */
  noticeProgress: Table<NoticeProgress>;
  /** By attention item key, the dead-letter items that this machine created on behalf of an offline owner. */
  proxyItems: Table<{ commitment: string }>;
}

/** Opens the tables once for the lifetime of the supervisor, which can leave a cluster and join one again. */
export function openClusterTables(store: Store): ClusterTables {
  return {
    membership: store.openTable<Membership>('membership'),
    machines: store.openTable<{ name: string; heardAt: string }>('machines'),
    remoteRows: store.openTable<RemoteRow>('copies'),
    ownedCommitments: store.openTable<true>('ownedCommitments'),
    sharedUsers: store.openTable<SharedUser>('sharedUsers'),
    owners: store.openTable<{ machine: string; born: string }>('owners'),
    claims: store.openTable<LocalClaim>('claims'),
    departedAgents: store.openTable<DepartedAgent>('departed'),
    outbound: store.openTable<OutboundEnvelope>('outbound'),
    unconsumed: store.openTable<UnconsumedEnvelope>('unconsumed'),
    pendingCalls: store.openTable<OutboundEnvelope>('unanswered'),
    inboundCalls: store.openTable<InboundCall>('inbound'),
    deduplicationKeys: store.openTable<number>('heard'),
    mailHolders: store.openTable<{ machines: string[]; told: boolean }>('holders'),
    epochs: store.openTable<string>('epochs'),
    noticeProgress: store.openTable<NoticeProgress>('speaking'),
    proxyItems: store.openTable<{ commitment: string }>('standIns'),
  };
}

export const machineStatusEvent = defineEvent('machine.status', 'Another machine went online or offline', {
  machine: z.string(),
  present: z.boolean(),
});

export const machineLeaseEvent = defineEvent(
  'machine.lease',
  'The leader lease changed holder; `holder` is null if it was released',
  { holder: z.string().nullable() },
);

export const agentMovedEvent = defineEvent('agent.moved', 'An agent migrated to or from this machine', {
  agent_id: z.string(),
  from: z.string(),
  to: z.string(),
});
