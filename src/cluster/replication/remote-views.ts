// Queries on the stored rows of other machines. They hide the rows that a migration has made obsolete.
import type { Commitment } from '../../commitments/index.ts';
import type { AttentionItem } from '../../notifications/index.ts';
import type { Member } from '../../protocol/member.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import type { RowKind, RowTypes } from './schemas.ts';

interface MachineRow<Kind extends RowKind> {
  machine: string;
  row: RowTypes[Kind];
}

export function listRemoteRows<Kind extends RowKind>({ context }: ClusterState, kind: Kind): MachineRow<Kind>[] {
  return context.remoteRowsByKind.list(kind) as unknown as MachineRow<Kind>[];
}

/** Returns the row of each other machine that publishes the record `id`. A migration can leave more than one. */
export function listRowsWithId<Kind extends RowKind>(
  cluster: ClusterState,
  kind: Kind,
  id: string,
): MachineRow<Kind>[] {
  return cluster
    .listOtherMachines()
    .map((machine) => cluster.context.tables.remoteRows.get(`${machine}.${kind}.${id}`))
    .filter((remoteRow) => remoteRow?.row) as unknown as MachineRow<Kind>[];
}

/** Returns the machine that owns the agent `id`, which is not stored here. During an import, that is this machine. */
export function findAgentOwner(cluster: ClusterState, id: string): string | undefined {
  return cluster.context.tables.owners.get(id)?.machine ?? listRowsWithId(cluster, 'agent', id)[0]?.machine;
}

/** Returns the machine to which records for the agent `id` must go, or `undefined` if it is local or unknown. */
export function findRemoteOwner(cluster: ClusterState, id: string): string | undefined {
  const owner = cluster.context.agents.table.has(id) ? undefined : findAgentOwner(cluster, id);
  return owner === cluster.name ? undefined : owner;
}

export function listRemoteMembers(cluster: ClusterState): Member[] {
  return listRemoteRows(cluster, 'agent')
    .filter((agentRow) => isAgentRowVisible(cluster, agentRow))
    .map((agentRow) => buildMemberView(cluster, agentRow));
}

export function findRemoteMember(cluster: ClusterState, id: string): Member | undefined {
  const agentRows = listRowsWithId(cluster, 'agent', id);
  const agentRow = agentRows.find(({ machine }) => machine === findAgentOwner(cluster, id)) ?? agentRows[0];
  return agentRow && buildMemberView(cluster, agentRow);
}

export function listRemoteCommitments(cluster: ClusterState): Commitment[] {
  return listRemoteRows(cluster, 'commitment').flatMap((row) => buildCommitmentView(cluster, row) ?? []);
}

export function findRemoteCommitment(cluster: ClusterState, id: string): Commitment | undefined {
  return listRowsWithId(cluster, 'commitment', id).flatMap((row) => buildCommitmentView(cluster, row) ?? [])[0];
}

/** Returns the attention items of other machines. An item that both the leader and the owner list appears once. */
export function listRemoteItems(cluster: ClusterState): AttentionItem[] {
  const listedKeys = new Set(cluster.context.notifications.attentionItems.listIds());
  return listRemoteRows(cluster, 'item').flatMap(({ machine, row }) => {
    const isCommitmentItem = row.key.startsWith('commitment:');
    const isAgentItem = isCommitmentItem || row.kind === 'agent' || row.kind === 'dialog';
    if (isCommitmentItem && listedKeys.has(row.key)) return [];
    if (isAgentItem && hasAgentLeft(cluster, machine, row.agent_id)) return [];
    listedKeys.add(row.key);
    return { ...row, machine };
  });
}

/**
 * Returns whether `agentId` has migrated away from `machine`. An offline machine's rows for the agent stay published.
 */
function hasAgentLeft({ context: { tables } }: ClusterState, machine: string, agentId: string | null): boolean {
  const owner = tables.owners.get(agentId ?? '');
  const remoteRow = tables.remoteRows.get(`${machine}.agent.${agentId}`);
  return !!owner && owner.machine !== machine && remoteRow?.kind === 'agent' && remoteRow.row?.born === owner.born;
}

/** Keeps the previous owner's row visible until the new owner publishes one, so a migrating agent is always listed. */
function isAgentRowVisible(cluster: ClusterState, { machine, row }: MachineRow<'agent'>): boolean {
  const { agents, tables } = cluster.context;
  const id = row.agent_id;
  if (agents.table.get(id)?.createdAt === row.born) return false;
  return !hasAgentLeft(cluster, machine, id) || !tables.remoteRows.has(`${findAgentOwner(cluster, id)}.agent.${id}`);
}

function buildMemberView(
  { heartbeats }: ClusterState,
  { machine, row: { born: _, ...row } }: MachineRow<'agent'>,
): Member {
  const reachable = heartbeats.isOnline(machine);
  const activity = reachable ? row.activity : 'unknown';
  const as_of = heartbeats.getLastSeenAt(machine) ?? row.changed_at;
  return { ...row, activity, worktree: '', tmux_session: null, pid: null, machine, as_of, reachable };
}

function buildCommitmentView(
  cluster: ClusterState,
  { machine, row }: MachineRow<'commitment'>,
): Commitment | undefined {
  const isLocal = cluster.context.commitments.storedCommitments.has(row.id);
  if (isLocal || hasAgentLeft(cluster, machine, row.agent)) return undefined;
  return { ...row, machine, asOf: cluster.heartbeats.getLastSeenAt(machine) ?? row.createdAt };
}
