// Removes an agent that another machine has claimed, and hands its commitments over to that machine.
import { rmSync } from 'node:fs';
import type { AgentLock } from '../../agents/index.ts';
import { type Commitment, deserializeCommitment, getLastChangeTime } from '../../commitments/index.ts';
import { createInternalCall } from '../../framework/call.ts';
import { LEADER_CHANNEL } from '../../notifications/index.ts';
import type { PermissionMode } from '../../runtimes/index.ts';
import { getBundlePath, getRestartFilePath, getVersionsDirectory, type WorkRecord } from '../../snapshots/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import { agentMovedEvent } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { findRemoteOwner, listRowsWithId } from '../replication/remote-views.ts';
import { enqueueEnvelope } from '../rpc/envelopes.ts';
import { computeWorkFingerprint, type PackedWork } from './agent-manifest.ts';

/** The state that an agent left on this machine when it migrated away. */
export interface DepartedAgent {
  born: string;
  worktree: string;
  permissionMode: PermissionMode | null;
  /** The work that migrated, or `null` if the worktree's content differs from it. */
  work: PackedWork | null;
  /** The agent's saved work, from which the worktree is rebuilt if it has been deleted when the agent returns. */
  saved?: WorkRecord | undefined;
}

/** Parks the agent of `lock` and deletes its records, because `newOwner` has claimed it. Leaves its worktree unchanged. */
export async function releaseAgent(cluster: ClusterState, lock: AgentLock, newOwner: string): Promise<void> {
  const { context, name } = cluster;
  const { agents, snapshots, notifications, tables } = context;
  const id = lock.agentId;
  const { state } = await agents.reconcileAgent(lock);
  const localClaim = tables.claims.get(id);
  if (state !== 'asleep')
    await agents.parkAgent(createInternalCall(context, 'move'), lock, { by: 'operator', force: true });
  const agent = agents.requireAgent(id);
  await Promise.all([agents.terminateLastLaunch(lock), snapshots.captureSnapshot(agent)]);
  const hasWorkMigrated = !!localClaim?.offered && localClaim.shared?.from === computeWorkFingerprint(context, id);
  const { createdAt, worktree, permissionMode = null } = agent;
  if (!hasWorkMigrated) {
    const text =
      `${id} was started on ${newOwner} while it also existed on ${name}, so the copy on ${name} is parked. ` +
      `Its work is kept there, in ${worktree} and in ${getBundlePath(context, id, '')}, and its snapshots in ${getVersionsDirectory(context, id)}.`;
    notifications.emitNotification({ kind: 'notice', key: `aside:${id}:${localClaim?.at}`, text });
  }
  const work = (hasWorkMigrated && localClaim.shared?.work) || null;
  const departed = { born: createdAt, worktree, permissionMode, work, saved: snapshots.workRecords.get(id) };
  agents.deleteAgentRecords(lock, (transaction) => {
    transferCommitments(cluster, transaction, id, newOwner, localClaim?.shared?.rows ?? []);
    tables.claims.delete(transaction, id);
    tables.departedAgents.put(transaction, id, departed);
    transaction.emit(agentMovedEvent, { agent_id: id, from: name, to: newOwner });
  });
  // The state directory has a copy of the restart file. If the file stayed in the worktree, it would be read as the
  // latest snapshot when the agent returns.
  if (hasWorkMigrated) rmSync(getRestartFilePath(agent), { force: true });
}

/**
 * Sends the commitments of `agentId` to `newOwner`, which may have missed their last changes. Also sends each
 * commitment in `publishedIds` (open at the last upload) that has been closed since.
 */
function transferCommitments(
  cluster: ClusterState,
  transaction: Transaction,
  agentId: string,
  newOwner: string,
  publishedIds: readonly string[],
): void {
  const { commitments, notifications } = cluster.context;
  const closedCommitments = commitments.findClosedCommitments(publishedIds);
  const transferred = [...new Set([...commitments.listOpenCommitmentIds(agentId), ...publishedIds])].flatMap((id) => {
    const stored = commitments.storedCommitments.get(id) ?? closedCommitments.get(id);
    return stored?.agent === agentId ? deserializeCommitment(stored) : [];
  });
  // The new owner recreates each attention item without notifying the user, so an unsent notification is detached from
  // its local item and stays in the outbox.
  const unsentEntries = notifications.outboxEntries
    .list()
    .filter(({ channel, item }) => channel === LEADER_CHANNEL && item?.startsWith('commitment:'))
    .filter(
      ({ decision }) => decision.kind !== 'dead-letter' && transferred.some(({ id }) => id === decision.commitment_id),
    );
  notifications.putOutboxEntries(
    transaction,
    unsentEntries.map((entry) => ({ ...entry, item: null })),
  );
  for (const commitment of transferred) {
    enqueueEnvelope(cluster, transaction, newOwner, { kind: 'handover', row: commitment }, { agentId });
    if (commitment.status === 'pending') commitments.releaseCommitment(transaction, commitment);
  }
}

/** Adopts `commitment`, or forwards it if its agent has migrated to another machine. */
export function receiveHandover(cluster: ClusterState, commitment: Commitment): void {
  const { store, commitments } = cluster.context;
  // A late duplicate must not restore a commitment that was since reassigned to an agent on another machine.
  const isReassigned = listRowsWithId(cluster, 'commitment', commitment.id).some(
    ({ row }) => row.agent !== commitment.agent && getLastChangeTime(row) > getLastChangeTime(commitment),
  );
  if (isReassigned) return;
  const agentId = commitment.agent ?? '';
  const owner = findRemoteOwner(cluster, agentId);
  store.transact((transaction) => {
    if (owner) enqueueEnvelope(cluster, transaction, owner, { kind: 'handover', row: commitment }, { agentId });
    else commitments.adoptCommitments(transaction, [commitment]);
  });
}
