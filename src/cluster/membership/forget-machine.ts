import type { Commitment } from '../../commitments/index.ts';
import { ThrumError } from '../../util/errors.ts';
import { formatList } from '../../util/text.ts';
import { readClaim, removePackage, swapClaim } from '../migration/claims.ts';
import type { NatsSession } from '../nats/session.ts';
import { listRemoteRows } from '../replication/remote-views.ts';
import { parseRemoteRow } from '../replication/subscriber.ts';
import type { ClusterState } from './cluster-state.ts';
import { createUnknownMachineError, findHeartbeat } from './heartbeats.ts';

export interface ForgetResult {
  /** The ids of the agents that the removed machine owned. */
  agents: string[];
  /** The number of the removed machine's open commitments that this machine adopted. */
  commitments: number;
}

/**
 * Removes the machine `name` from the team. Opens a separate session, because this clone cannot connect normally while
 * another clone holds its machine name.
 */
export async function forgetMachine(cluster: ClusterState, name: string, isForced: boolean): Promise<ForgetResult> {
  const { store, commitments } = cluster.context;
  const session = await cluster.connection.createSession().catch((error) => {
    const message = `Cannot forget machine "${name}" without a connection to NATS. ${cluster.connection.formatFailure(error)}`;
    throw new ThrumError('cut_off', message, 'Retry when the NATS server is reachable.');
  });
  try {
    const { stateBucket } = session;
    requireOfflineMachine(cluster, session, name);
    const agentIds = listOwnedAgents(cluster, session, name);
    if (agentIds.length > 0 && !isForced) {
      throw new ThrumError(
        'conflict',
        `Machine "${name}" still owns ${formatList(agentIds)}; expected it to own no agents.`,
        `Move each agent with \`thrum wake <agent> --on ${cluster.name}\`, or add --force.`,
      );
    }
    const orphans = listOrphanedCommitments(cluster, session, name);
    store.transact((transaction) => commitments.adoptCommitments(transaction, orphans));
    // A clone that takes over the name keeps the claims, and so imports those agents from their published packages.
    for (const id of name === cluster.name ? [] : agentIds) {
      const { claim, revision } = readClaim(session, id);
      if (claim?.machine === name && (await swapClaim(session, id, undefined, revision)))
        await removePackage(session, claim);
    }
    await Promise.all(stateBucket.listKeys(`row.${name}.`).map((key) => stateBucket.remove(key)));
    for (const replicator of cluster.replicators) await replicator.forgetMachine?.(session, name);
    await stateBucket.remove(`machine.${name}`);
    return { agents: agentIds, commitments: orphans.filter(({ id }) => commitments.storedCommitments.has(id)).length };
  } finally {
    session.close(new Error('`machines forget` finished'));
  }
}

function requireOfflineMachine(cluster: ClusterState, session: NatsSession, name: string): void {
  const heartbeat = findHeartbeat(session, name);
  // A known machine has no heartbeat if NATS lost its data after that machine last connected.
  if (!heartbeat && !cluster.listOtherMachines().includes(name)) throw createUnknownMachineError(name);
  const ageMs = cluster.context.clock.now() - (session.stateBucket.entries.get(`machine.${name}`)?.writtenAt ?? 0);
  if (!heartbeat || heartbeat.state === 'stopped' || ageMs >= heartbeat.lease) return;
  const message = `Machine "${name}" is online; expected it to be offline.`;
  throw new ThrumError('conflict', message, `Remove the machines key from the config on ${name} first.`);
}

function listOwnedAgents(cluster: ClusterState, session: NatsSession, name: string): string[] {
  const claimedIds = session.stateBucket.listKeys('claim.').map((key) => key.slice('claim.'.length));
  const agentIds = new Set([...claimedIds, ...cluster.context.tables.owners.listIds()]);
  return [...agentIds].filter((id) => findClaimHolder(cluster, session, id) === name);
}

function findClaimHolder({ context }: ClusterState, session: NatsSession, agentId: string): string | undefined {
  return (readClaim(session, agentId).claim ?? context.tables.owners.get(agentId))?.machine;
}

/** Returns the open commitments of the machine `name`, except those that migrated with an agent or a renamed machine. */
function listOrphanedCommitments(cluster: ClusterState, session: NatsSession, name: string): Commitment[] {
  const { stateBucket } = session;
  const published = stateBucket.listKeys(`row.${name}.commitment.`).flatMap((key) => {
    const remoteRow = parseRemoteRow(cluster, key.slice('row.'.length), stateBucket.getValue(key));
    return remoteRow?.kind === 'commitment' && remoteRow.row ? remoteRow.row : [];
  });
  const cached = listRemoteRows(cluster, 'commitment').flatMap(({ machine, row }) => (machine === name ? row : []));
  const otherMachines = cluster.listOtherMachines().filter((machine) => machine !== name);
  return (findHeartbeat(session, name) ? published : cached).filter(
    ({ id, agent, status }) =>
      status === 'pending' &&
      (findClaimHolder(cluster, session, agent ?? '') ?? name) === name &&
      !otherMachines.some((machine) => stateBucket.getValue(`row.${machine}.commitment.${id}`)),
  );
}
