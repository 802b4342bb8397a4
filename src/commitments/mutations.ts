// Creates, changes, closes and migrates commitments. A change and its effects on the attention list are one
// transaction.
import type { TransactionWriter } from '../notifications/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { generateId } from '../util/ids.ts';
import { truncateText } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import {
  appendHistory,
  type Commitment,
  type CommitmentFields,
  type CommitmentPatch,
  deserializeCommitment,
  getLastChangeTime,
  MAX_COMMITMENT_TEXT_LENGTH,
  needsUser,
  type StoredCommitment,
  serializeCommitment,
  startFollowUpCycle,
  TASK_KEY_PREFIX,
  updateFollowUpCycle,
} from './commitment.ts';
import { type CommitmentsContext, formatIdempotencyKey } from './context.ts';
import { type CommitmentEventType, emitCommitmentEvent } from './events.ts';
import {
  buildListedItem,
  buildUserRequest,
  findEarlierQuestionKey,
  getCommitmentItemKey,
  resolveCommitmentItems,
} from './items.ts';
import { findClosedCommitments, findCommitment, findOpenCommitment, openArchive } from './queries.ts';
import { validateAuthorization, validateStructure } from './validation.ts';

interface NewCommitment extends CommitmentPatch {
  text: string;
  /** An agent's name, or `operator`. */
  actor: string;
  key?: string | undefined;
}

export interface Closure {
  status: Exclude<Commitment['status'], 'pending'>;
  outcome: string | null;
  /** An agent's or a user's name, `operator` or `thrum`. */
  by: string;
}

/**
 * Records a commitment. If the agent has an open commitment with the same `key`, returns that commitment and writes
 * nothing.
 */
export function addCommitment(
  context: CommitmentsContext,
  { text, actor, key, ...fields }: NewCommitment,
): { commitment: Commitment; created: boolean } {
  if (fields.agent) context.agents.requireAgent(fields.agent);
  const createdAt = getTimestamp(context.clock);
  const history = [{ at: createdAt, by: actor, change: 'created' }];
  const commitment = deserializeCommitment({ id: `cmt-${generateId(10)}`, text, createdAt, key: key ?? null, history });
  Object.assign(commitment, computeChanges(commitment, fields));
  commitment.episode.startsAt = commitment.due;
  validateStructure(commitment, (id) => findCommitment(context, id));
  const existing = key && context.idempotencyIndex.list(formatIdempotencyKey(commitment.agent, key)).at(-1);
  if (existing) return { commitment: deserializeCommitment(existing), created: false };
  return { commitment: saveCommitment(context, commitment, 'created'), created: true };
}

/** Records the `task` for which `requester` spawned the agent `agentId`. */
export function addTaskCommitment(
  context: CommitmentsContext,
  agentId: string,
  task: string,
  requester: string,
): Commitment {
  const text = truncateText(task.trim(), MAX_COMMITMENT_TEXT_LENGTH);
  const fields = { text, agent: agentId, actor: requester, key: TASK_KEY_PREFIX + requester };
  const { commitment, created } = addCommitment(context, fields);
  if (created) return commitment;
  // The existing commitment is the unfinished task of a removed agent with the same name. Unassigning it frees the key.
  transitionCommitment(context, commitment, { agent: null }, 'operator');
  return addCommitment(context, fields).commitment;
}

/** Applies `patch` to the open commitment `before`, and commits the result unless no field changes. */
export function transitionCommitment(
  context: CommitmentsContext,
  before: Commitment,
  patch: CommitmentPatch,
  actor: string,
): Commitment {
  if (patch.agent) context.agents.requireAgent(patch.agent);
  const hasNewBlocker = patch.blockedOn !== undefined && patch.blockedOn !== before.blockedOn;
  // `note` describes the blocker, so a new blocker clears it.
  const changes = computeChanges(before, hasNewBlocker ? { ...patch, note: patch.note ?? null } : patch);
  if (Object.keys(changes).length === 0) return before;
  const at = getTimestamp(context.clock);
  const after = appendHistory({ ...before, ...changes }, { at, by: actor, change: 'transition', to: changes });
  validateStructure(after, (id) => findCommitment(context, id));
  if (actor !== 'operator') validateAuthorization(before, after);
  if (after.blockedOn === 'user-authorization' || 'actionClass' in changes) after.grant = null;
  if (!shouldStartCycle(after, changes)) return saveCommitment(context, after, 'changed');
  const restarted = updateFollowUpCycle(startFollowUpCycle(after, at), { startsAt: changes.due ?? null });
  return saveCommitment(context, restarted, 'changed', (transaction) =>
    context.notifications.resolveItem(transaction, getCommitmentItemKey(before), 'changed'),
  );
}

/** Records `probe`. For an externally blocked commitment, that also resets the prompt backoff. */
export function recordProbe(
  context: CommitmentsContext,
  before: Commitment,
  probe: { checked: string; readinessSignal: string },
  actor: string,
): Commitment {
  const at = getTimestamp(context.clock);
  const after = appendHistory({ ...before, lastProbe: { at, ...probe } }, { at, by: actor, change: 'probe', ...probe });
  const cyclePatch = after.blockedOn === 'external' ? { prompts: 0, promptedAt: null } : {};
  return saveCommitment(context, updateFollowUpCycle(after, cyclePatch), 'probed');
}

/**
 * Appends `commitment` to the archive immediately with its final status, and deletes its row in `transaction`. The
 * commitment stays open if `transaction` is not committed.
 */
export function closeCommitment(
  context: CommitmentsContext,
  transaction: Transaction,
  commitment: Commitment,
  { status, outcome: rawOutcome, by }: Closure,
): Commitment {
  const outcome = rawOutcome && context.maskCredentials(rawOutcome);
  const at = getTimestamp(context.clock);
  const closed = appendHistory({ ...commitment, status, outcome, closedAt: at }, { at, by, change: status });
  archiveCommitments(context, [closed]);
  context.commitmentTable.delete(transaction, closed.id);
  emitCommitmentEvent(transaction, status, closed);
  resolveCommitmentItems(context, transaction, commitment, status);
  return closed;
}

export function archiveCommitments(context: CommitmentsContext, commitments: readonly StoredCommitment[]): void {
  openArchive(context).append(commitments);
}

/** Stores the open `commitment`, and emits `commitment.<eventType>` if `eventType` is set. */
export function putCommitment(
  { commitmentTable }: CommitmentsContext,
  transaction: Transaction,
  commitment: Commitment,
  eventType?: CommitmentEventType,
): void {
  commitmentTable.put(transaction, commitment.id, serializeCommitment(commitment));
  if (eventType) emitCommitmentEvent(transaction, eventType, commitment);
}

/**
 * Makes this machine the owner of `commitments` from another machine. A closed version takes precedence over an open
 * one. Of two open versions, the more recently changed one is kept.
 */
export function adoptCommitments(
  context: CommitmentsContext,
  transaction: Transaction,
  commitments: readonly Commitment[],
): void {
  const closedById = findClosedCommitments(
    context,
    commitments.map(({ id }) => id),
  );
  for (const remote of commitments) {
    if (closedById.has(remote.id)) continue;
    const local = findOpenCommitment(context, remote.id);
    const { status, outcome, history, episode } = remote;
    if (status !== 'pending') {
      if (local) closeCommitment(context, transaction, local, { status, outcome, by: history.at(-1)?.by ?? 'thrum' });
      continue;
    }
    if (local && getLastChangeTime(local) >= getLastChangeTime(remote)) continue;
    if (local && local.episode.number !== episode.number)
      resolveCommitmentItems(context, transaction, local, 'changed');
    putCommitment(context, transaction, remote, 'changed');
    if (episode.listedAt) {
      context.notifications.addItemSilently(transaction, buildListedItem(remote, 'stopped', context.clock.now()));
    }
  }
}

/** Deletes the open `commitment` and its items, because it is migrating to another machine. */
export function releaseCommitment(context: CommitmentsContext, transaction: Transaction, commitment: Commitment): void {
  resolveCommitmentItems(context, transaction, commitment, 'moved');
  context.commitmentTable.delete(transaction, commitment.id);
}

/**
 * Stores `commitment` in one transaction with `write`. If the commitment has started to need the user, that transaction
 * also notifies the user.
 */
function saveCommitment(
  context: CommitmentsContext,
  commitment: Commitment,
  eventType: CommitmentEventType,
  write?: TransactionWriter,
): Commitment {
  const mustList = needsUser(commitment) && commitment.episode.listedAt === null;
  const saved = mustList ? updateFollowUpCycle(commitment, { listedAt: getTimestamp(context.clock) }) : commitment;
  const writeChanges: TransactionWriter = (transaction) => {
    write?.(transaction);
    putCommitment(context, transaction, saved, eventType);
  };
  if (mustList && !findEarlierQuestionKey(context, saved)) {
    context.notifications.emitNotification(buildUserRequest(saved), writeChanges);
  } else context.store.transact(writeChanges);
  return saved;
}

/** Returns the fields of `patch` that differ from `commitment`. */
function computeChanges(commitment: Commitment, patch: CommitmentPatch): Partial<CommitmentFields> {
  return Object.fromEntries(
    Object.entries(patch).filter(([name, value]) => value !== undefined && value !== commitment[name as never]),
  );
}

/**
 * Returns whether `changes` resets the follow-up timers. An agent cannot postpone follow-up by editing `note`, and only
 * a new owner or blocker extends the deadline of an external block.
 */
function shouldStartCycle(commitment: Commitment, changes: Partial<CommitmentFields>): boolean {
  const hasChange = (...names: (keyof CommitmentFields)[]): boolean => names.some((name) => name in changes);
  if (hasChange('owner', 'blockedOn')) return true;
  if (needsUser(commitment)) return hasChange('agent', 'note', 'actionClass');
  return commitment.blockedOn === 'none' && hasChange('agent', 'due');
}
