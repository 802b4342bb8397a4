// Reads commitments from the store (open), the archive (closed) and the replicas of other machines.
import { type Call, requireAccess } from '../framework/call.ts';
import { ArchiveLog } from '../store/archive-log.ts';
import { ThrumError } from '../util/errors.ts';
import { type Commitment, deserializeCommitment, type StoredCommitment } from './commitment.ts';
import type { CommitmentsContext } from './context.ts';

/**
 * The maximum number of ids to search for individually. A single-id search parses only the matching archive lines, so
 * up to this count it is faster than one full scan.
 */
const MAX_SINGLE_SEARCH_COUNT = 8;

export function openArchive({ stateDirectory }: CommitmentsContext): ArchiveLog<StoredCommitment> {
  return new ArchiveLog(stateDirectory, 'commitments');
}

export function findOpenCommitment({ commitmentTable }: CommitmentsContext, id: string): Commitment | undefined {
  const stored = commitmentTable.get(id);
  return stored && deserializeCommitment(stored);
}

/** Returns the local open commitments, oldest first. If `agentId` is set, returns only that agent's. */
export function listOpenCommitments({ commitmentTable }: CommitmentsContext, agentId?: string): Commitment[] {
  return commitmentTable
    .list()
    .filter(({ agent }) => agentId === undefined || agent === agentId)
    .map(deserializeCommitment);
}

export function listOpenCommitmentIds({ agentIndex }: CommitmentsContext, agentId: string): string[] {
  return agentIndex.list(agentId).map(({ id }) => id);
}

/** Like `listOpenCommitments`, followed by the open commitments of other machines. */
export function listTeamCommitments(context: CommitmentsContext, agentId?: string): Commitment[] {
  const replicas = context.ports.remote.current.listCommitments();
  const matchingReplicas = replicas.filter(({ agent }) => agentId === undefined || agent === agentId);
  return listOpenCommitments(context, agentId).concat(matchingReplicas);
}

/**
 * Returns the open, closed or remote commitment `id`. The store takes precedence over the archive: a commitment that is
 * in both is still open, because a crash occurred between the append to the archive and the commit.
 */
export function findCommitment(context: CommitmentsContext, id: string): Commitment | undefined {
  const stored = context.commitmentTable.get(id) ?? openArchive(context).find(id);
  return stored ? deserializeCommitment(stored) : context.ports.remote.current.findCommitment(id);
}

/** Yields each closed commitment once, most recently closed first. */
export function* iterateClosedCommitments(context: CommitmentsContext): Generator<Commitment> {
  const seenIds = new Set<string>();
  for (const stored of openArchive(context).iterateNewestFirst()) {
    if (!seenIds.has(stored.id) && !context.commitmentTable.has(stored.id)) yield deserializeCommitment(stored);
    seenIds.add(stored.id);
  }
}

/** Returns the closed commitments among `ids`, keyed by id. The number of passes over the archive is bounded. */
export function findClosedCommitments(
  context: CommitmentsContext,
  ids: readonly string[],
): Map<string, StoredCommitment> {
  const archive = openArchive(context);
  const closedCommitments = new Map<string, StoredCommitment>();
  const remainingIds = new Set(ids.filter((id) => !context.commitmentTable.has(id)));
  const candidates =
    remainingIds.size > MAX_SINGLE_SEARCH_COUNT
      ? archive.iterateNewestFirst()
      : [...remainingIds].flatMap((id) => archive.find(id) ?? []);
  for (const stored of candidates) {
    if (remainingIds.delete(stored.id)) closedCommitments.set(stored.id, stored);
    if (remainingIds.size === 0) break;
  }
  return closedCommitments;
}

export function wasDelivered(context: CommitmentsContext, id: string): boolean {
  const { commitmentTable, closedStatusCache, ports } = context;
  if (commitmentTable.has(id) || ports.remote.current.findCommitment(id)) return false;
  const status = closedStatusCache.get(id) ?? findCommitment(context, id)?.status;
  if (status) closedStatusCache.set(id, status);
  return status === 'delivered';
}

export function requireCommitment(context: CommitmentsContext, id: string): Commitment {
  const commitment = findCommitment(context, id);
  if (commitment) return commitment;
  throw new ThrumError(
    'not_found',
    `Commitment "${id}" does not exist.`,
    '`thrum commitment list` shows the open commitments.',
  );
}

/** Returns the commitment `id`. Throws `forbidden` unless the caller is its agent, a coordinator or the operator. */
export function requireAccessibleCommitment(context: CommitmentsContext, call: Call, id: string): Commitment {
  const commitment = requireCommitment(context, id);
  if (commitment.agent !== call.caller.agentId) requireAccess(call, 'coordinator', "acting on another's commitment");
  return commitment;
}

/** Like `requireAccessibleCommitment`, but also throws if the commitment is closed or belongs to another machine. */
export function requireMutableCommitment(context: CommitmentsContext, call: Call, id: string): Commitment {
  const commitment = requireAccessibleCommitment(context, call, id);
  const { machine, status } = commitment;
  if (machine)
    throw new ThrumError('moved', `Commitment ${id} has moved to machine ${machine}.`, 'Run the command again.');
  if (status === 'pending') return commitment;
  throw new ThrumError(
    'closed',
    `Commitment ${id} has the final status "${status}"; expected "pending".`,
    'To record further work, run `thrum commitment add`.',
  );
}
