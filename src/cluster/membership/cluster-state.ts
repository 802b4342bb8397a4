// The state of a joined cluster. This file is the root of the lazily loaded code, and wires all replicators.
import { setMaxListeners } from 'node:events';
import { statSync } from 'node:fs';
import { hostname } from 'node:os';
import { runInBackground } from '../../framework/dependencies.ts';
import { deriveAgentName } from '../../protocol/agent-names.ts';
import type { ReadonlyTable } from '../../store/table.ts';
import { awaitWithTimeout, KeyedQueue } from '../../util/async.ts';
import { generateId } from '../../util/ids.ts';
import { getTimestamp } from '../../util/time.ts';
import type { MachinesConfig } from '../config.ts';
import type { ClusterContext, ClusterTables, Membership } from '../context.ts';
import { OfflineCommitmentMonitor, verdictService } from '../leader/commitment-monitor.ts';
import { LeaderLease } from '../leader/lease.ts';
import { NoticeRelay } from '../leader/notice-relay.ts';
import { NoticeSender } from '../leader/notice-sender.ts';
import { ClaimReconciler } from '../migration/claim-reconciler.ts';
import { claimAgentForLaunch } from '../migration/claims.ts';
import { migrateAgentHere } from '../migration/import-agent.ts';
import { OfferPublisher, offerService } from '../migration/offers.ts';
import { createStreamScaler } from '../nats/jetstream.ts';
import type { JoinedCluster, Replicator, ReplicatorFactory } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import type { ClusterOverview } from '../operations.ts';
import { RowPublisher } from '../replication/publisher.ts';
import {
  findAgentOwner,
  findRemoteCommitment,
  findRemoteMember,
  listRemoteCommitments,
  listRemoteItems,
  listRemoteMembers,
} from '../replication/remote-views.ts';
import { UserReplicator } from '../replication/shared-users.ts';
import { RowSubscriber } from '../replication/subscriber.ts';
import { RpcClient } from '../rpc/client.ts';
import { createMailForwarder } from '../rpc/mail.ts';
import { EnvelopeQueue } from '../rpc/queue.ts';
import { createEpochMonitor, createRedelivery } from '../rpc/redelivery.ts';
import { createRpcServer } from '../rpc/server.ts';
import { ConnectionManager } from './connection.ts';
import { type ForgetResult, forgetMachine } from './forget-machine.ts';
import { HeartbeatMonitor } from './heartbeats.ts';

/** The tables whose rows are meaningless in another team, or in a copy of the repository. */
const TEAM_TABLE_KEYS: readonly (keyof ClusterTables)[] = [
  'machines',
  'remoteRows',
  'owners',
  'claims',
  'outbound',
  'pendingCalls',
  'unconsumed',
  'ownedCommitments',
  'epochs',
  'inboundCalls',
  'mailHolders',
  'noticeProgress',
  'sharedUsers',
];

export class ClusterState implements JoinedCluster {
  readonly context: ClusterContext;
  readonly config: MachinesConfig;
  readonly id: string;
  readonly name: string;
  readonly leaveSignal: AbortSignal;
  readonly connection: ConnectionManager;
  readonly heartbeats: HeartbeatMonitor;
  readonly claimReconciler: ClaimReconciler;
  readonly rowSubscriber: RowSubscriber;
  readonly rowPublisher: RowPublisher;
  readonly noticeRelay: NoticeRelay;
  readonly lease: LeaderLease;
  readonly envelopeQueue: EnvelopeQueue;
  readonly offers: OfferPublisher;
  readonly commitmentMonitor: OfflineCommitmentMonitor;
  readonly rpcClient: RpcClient;
  /** Serializes the imports of each agent. */
  readonly importQueue = new KeyedQueue();
  /** The replicators, in the order in which they connect and flush. */
  readonly replicators: readonly Replicator[];
  /** The store subscriptions and port connections, which end when this machine leaves. */
  readonly #resources = new DisposableStack();
  readonly #leaveController = new AbortController();
  #rejectedRecordCount = 0;

  /** Joins synchronously and connects in the background, so that no local command waits for NATS. */
  constructor(context: ClusterContext, config: MachinesConfig, replicatorFactories: readonly ReplicatorFactory[]) {
    const { id, name } = ensureMembership(context, config);
    this.context = context;
    this.config = config;
    this.id = id;
    this.name = name;
    this.leaveSignal = this.#leaveController.signal;
    setMaxListeners(0, this.leaveSignal);
    this.connection = new ConnectionManager(this);
    this.heartbeats = new HeartbeatMonitor(this);
    this.claimReconciler = new ClaimReconciler(this);
    this.rowSubscriber = new RowSubscriber(this);
    this.rowPublisher = new RowPublisher(this);
    this.noticeRelay = new NoticeRelay(this);
    this.lease = new LeaderLease(this);
    this.envelopeQueue = new EnvelopeQueue(this);
    this.offers = new OfferPublisher(this);
    this.commitmentMonitor = new OfflineCommitmentMonitor(this);
    this.rpcClient = new RpcClient(this);
    const noticeSender = new NoticeSender(this);
    const userReplicator = new UserReplicator(this);
    this.replicators = [
      this.heartbeats,
      // Claims precede rows and envelopes, whose handling depends on which agents have migrated.
      this.claimReconciler,
      this.rowSubscriber,
      this.rowPublisher,
      this.noticeRelay,
      noticeSender,
      this.lease,
      userReplicator,
      createMailForwarder(this),
      createEpochMonitor(this),
      createRpcServer(this, [offerService, verdictService]),
      this.envelopeQueue,
      createRedelivery(this),
      this.offers,
      ...replicatorFactories.map((createReplicator) => createReplicator(this)),
      this.commitmentMonitor,
      createStreamScaler(this),
    ];
    this.#connectPorts(noticeSender, userReplicator);
    // This subscription is registered last, so `onCommit` runs after the replicators' table listeners.
    this.#resources.defer(
      context.store.subscribe((entry) =>
        this.#callReplicators('replicate a commit', (replicator) => replicator.onCommit?.(entry)),
      ),
    );
    this.#callReplicators('start a replicator', (replicator) => replicator.start?.());
    void context.modulesStarted.then(() => this.connection.maintainConnection());
  }

  get session(): NatsSession | undefined {
    return this.connection.session;
  }

  listOtherMachines(): string[] {
    return this.context.tables.machines.listIds().filter((name) => name !== this.name);
  }

  rejectRecord(key: string, reason: string): void {
    this.#rejectedRecordCount++;
    this.context.log.warn({ key, reason }, 'rejected an invalid record from another machine');
  }

  /** Calls `listener` for each committed write to `table` until this machine leaves. */
  watchTable<Row>(table: ReadonlyTable<Row>, listener: (id: string, row: Readonly<Row> | undefined) => void): void {
    this.#resources.defer(table.subscribe(listener));
  }

  tick(): void {
    this.#callReplicators('run the tick of a replicator', (replicator) => replicator.tick?.());
  }

  /** Returns the output of `thrum machines` without contacting NATS. */
  buildOverview(): ClusterOverview {
    const leaseHolder = this.lease.getHolder();
    const machines = [this.name, ...this.listOtherMachines()].sort().map((name) => {
      const self = name === this.name;
      const present = self || this.heartbeats.isOnline(name);
      const last_heard = self ? getTimestamp(this.context.clock) : this.heartbeats.getLastSeenAt(name);
      return { name, self, present, last_heard, holds_lease: name === leaseHolder };
    });
    const pendingCounts = this.replicators.flatMap((replicator) => Object.entries(replicator.countPending?.() ?? {}));
    return {
      team: this.config.team,
      name: this.name,
      connected: this.session !== undefined,
      problem: this.connection.failureReason,
      lease_holder: leaseHolder,
      machines,
      waiting: Object.fromEntries(pendingCounts.filter(([, count]) => count > 0)),
      notices: this.replicators.flatMap((replicator) => replicator.listNotices?.() ?? []),
      dropped: this.#rejectedRecordCount,
    };
  }

  forgetMachine(name: string, isForced: boolean): Promise<ForgetResult> {
    return forgetMachine(this, name, isForced);
  }

  /** Flushes every replicator for at most `timeoutMs`, and then disconnects. */
  async leave(timeoutMs: number): Promise<void> {
    const flush = runInBackground(this.context, 'flush the replicators before leaving the team', async () => {
      const { session } = this;
      if (!session) return;
      for (const replicator of this.replicators) await replicator.flush?.(session);
      await this.heartbeats.publishStopped(session);
    });
    await awaitWithTimeout(timeoutMs, flush);
    this.#resources.dispose();
    this.#leaveController.abort();
  }

  /** Calls `callback` for each replicator. An error is logged, and does not affect the other replicators. */
  #callReplicators(description: string, callback: (replicator: Replicator) => void): void {
    for (const replicator of this.replicators)
      void runInBackground(this.context, description, () => callback(replicator));
  }

  #connectPorts(noticeSender: NoticeSender, userReplicator: UserReplicator): void {
    const { agents, commitments, notifications, team, tables } = this.context;
    const connections = [
      agents.remoteAgents.connect({
        listMembers: () => listRemoteMembers(this),
        findMember: (id) => findRemoteMember(this, id),
        // A local claim without an agent belongs to an agent that has just been removed.
        hasAgent: (id) => !agents.table.has(id) && findAgentOwner(this, id) !== undefined && !tables.claims.has(id),
        claimAgent: (call, lock) => claimAgentForLaunch(this, call, lock.agentId),
      }),
      commitments.ports.remote.connect({
        listCommitments: () => listRemoteCommitments(this),
        findCommitment: (id) => findRemoteCommitment(this, id),
      }),
      notifications.ports.leader.connect(noticeSender),
      notifications.ports.remote.connect({
        listItems: () => listRemoteItems(this),
        listSharedUsers: () => userReplicator.listUsers(),
        shareUser: (...args) => userReplicator.shareUser(...args),
        callOperation: (call, machine, operation, input) =>
          this.rpcClient.callMachine(call, { machine, operation, input }),
      }),
      team.ports.migration.connect({
        bringHere: (call, id, isRequested) => migrateAgentHere(this, call, id, isRequested),
        publishSleeps: (timeoutMs) => this.offers.publishPendingOffers(timeoutMs),
      }),
    ];
    for (const connection of connections) this.#resources.use(connection);
  }
}

/** Returns the identity of this clone. The name is stored, because a laptop's host name changes with its network. */
function ensureMembership(
  { store, tables, hooks, stateDirectory }: ClusterContext,
  config: MachinesConfig,
): Membership {
  const stored = tables.membership.get('main');
  const inode = statSync(stateDirectory).ino;
  const current = stored?.team === config.team && stored.inode === inode ? stored : undefined;
  const name = config.name ?? current?.name ?? deriveAgentName(hostname().replace(/\..*/, '')).replaceAll('_', '-');
  if (current?.name === name) return current;
  const membership = { id: current?.id ?? generateId(), team: config.team, name, inode };
  store.transact((transaction) => {
    if (!current) {
      for (const table of TEAM_TABLE_KEYS.map((key) => tables[key]))
        for (const id of table.listIds()) table.delete(transaction, id);
      hooks.onMembershipReset.call(transaction);
    }
    tables.membership.put(transaction, 'main', membership);
  });
  return membership;
}
