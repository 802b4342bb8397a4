// Joins clones of one repository on several machines into one team through NATS JetStream: membership, replication of
// records, calls between machines, migration of sleeping agents, and election of the machine that notifies the user.
// This entry loads no NATS code. `membership/cluster-state.ts` is imported only when the config has a `machines` key.
import type { Call } from '../framework/call.ts';
import { Hook } from '../framework/hooks.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import type { OperationSpec } from '../framework/operation.ts';
import {
  agentMovedEvent,
  type ClusterContext,
  type ClusterDependencies,
  type ClusterHooks,
  type Membership,
  machineLeaseEvent,
  machineStatusEvent,
  openClusterTables,
} from './context.ts';
import { MembershipController } from './membership/controller.ts';
import { createMoveIntentType } from './migration/intent.ts';
import type { JoinedCluster } from './nats/replicator.ts';
import { clusterOperations, machinesStatusSection } from './operations.ts';

export { type ClusterConfig, clusterConfigSection, type MachinesConfig, machineNameSchema } from './config.ts';
export type { ClusterDependencies } from './context.ts';
export { isCredentialFile } from './credential-files.ts';
export type { Bucket } from './nats/bucket.ts';
export type { JoinedCluster, Replicator } from './nats/replicator.ts';
export type { NatsSession } from './nats/session.ts';

export const clusterDefinition: ModuleDefinition<ClusterContext> = {
  operations: clusterOperations,
  statusSections: [machinesStatusSection],
  events: [machineStatusEvent, machineLeaseEvent, agentMovedEvent],
};

export interface Cluster {
  module: Module;
  hooks: ClusterHooks;
  /**
   * Runs `operation` on the machine that owns the target agent or commitment. Returns `undefined` if the call must run
   * locally.
   */
  forwardCall(call: Call, operation: OperationSpec, rawInput: Record<string, unknown>): Promise<unknown> | undefined;
  /** Returns the current cluster, which is a new object after each join, or `undefined` outside a team. */
  getJoinedCluster(): JoinedCluster | undefined;
  /** Returns the identity under which this clone last joined a team. */
  getMembership(): Membership | undefined;
}

export function createCluster(dependencies: ClusterDependencies): Cluster {
  const { store, config, intents, agents, notifications } = dependencies;
  const hooks: ClusterHooks = { loadReplicator: new Hook(), onMembershipReset: new Hook() };
  const membership = new MembershipController(config, async () => {
    const [{ ClusterState }, replicatorFactories] = await Promise.all([
      import('./membership/cluster-state.ts'),
      Promise.all(hooks.loadReplicator.call()),
    ]);
    return (machinesConfig) => new ClusterState(context, machinesConfig, replicatorFactories);
  });
  const tables = openClusterTables(store);
  const remoteRowsByKind = tables.remoteRows.createIndex(({ kind, row }) => (row ? [kind] : []));
  const context: ClusterContext = { ...dependencies, hooks, membership, tables, remoteRowsByKind };

  intents.registerType(createMoveIntentType(context));
  agents.hooks.memberFields.register(() => (membership.cluster ? { machine: membership.cluster.name } : {}));
  notifications.hooks.onAnswer.register((item, answer, actor, resolveItem) =>
    membership.cluster?.commitmentMonitor.handleAnswer(item.key, answer, actor, resolveItem),
  );
  notifications.hooks.onDismiss.register((transaction, item) =>
    membership.cluster?.commitmentMonitor.handleDismissal(transaction, item.key),
  );
  return {
    module: createModule(clusterDefinition, context, {
      start: () => membership.applyConfig(),
      beforeCall: ({ caller }) => {
        membership.captureNatsVariables(caller);
        return membership.applyConfig();
      },
      tick: () => membership.cluster?.tick(),
      stop: () => membership.leaveCluster(),
      // Closing the session forces a new measurement of the server's clock offset and of each heartbeat's age.
      createTimeCorrection: () => () => membership.cluster?.session?.close(new Error('the system clock was set back')),
    }),
    hooks,
    forwardCall: (call, operation, rawInput) => membership.cluster?.rpcClient.forwardCall(call, operation, rawInput),
    getJoinedCluster: () => membership.cluster,
    getMembership: () => tables.membership.get('main'),
  };
}
