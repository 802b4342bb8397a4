// The log of routing decisions. The store holds the last hour, for duplicate detection, and an archive holds the rest.
import { ArchiveLog } from '../store/archive-log.ts';
import type { Transaction } from '../store/transaction.ts';
import { formatTimestamp, HOUR } from '../util/time.ts';
import type { NotificationsContext } from './context.ts';
import { userHeldEvent, userSendEvent, userSuppressedEvent } from './events.ts';
import type { Decision } from './message.ts';

const DUPLICATE_WINDOW_MS = HOUR;

/** Stores `decision` and emits its event. Pass a fingerprint as `slot` to make `wasRecentlySent` find the decision. */
export function recordDecision(
  { decisionTable }: NotificationsContext,
  transaction: Transaction,
  decision: Decision,
  shouldSend: boolean,
  slot = decision.id,
): void {
  decisionTable.put(transaction, slot, { ...decision, slot });
  const event = decision.verdict === 'held' ? userHeldEvent : shouldSend ? userSendEvent : userSuppressedEvent;
  transaction.emit(event, { ...decision });
}

/**
 * Returns whether a result with `fingerprint` was sent in the last hour. Call this function outside a transaction,
 * because it may commit one.
 */
export function wasRecentlySent(context: NotificationsContext, fingerprint: string): boolean {
  const previousDecision = context.decisionTable.get(fingerprint);
  // An expired decision is archived now, because the next one with this fingerprint overwrites its row.
  if (previousDecision && isExpired(context, previousDecision)) archiveExpiredDecisions(context);
  return context.decisionTable.has(fingerprint);
}

export function archiveExpiredDecisions(context: NotificationsContext): void {
  const { store, decisionTable } = context;
  const expiredDecisions = decisionTable.list().filter((decision) => isExpired(context, decision));
  if (expiredDecisions.length === 0) return;
  openArchive(context).append(expiredDecisions.map(omitSlot));
  store.transact((transaction) => {
    for (const { slot } of expiredDecisions) decisionTable.delete(transaction, slot);
  });
}

/**
 * Yields the decisions, newest first. Deduplicates by id, because a crash during archiving can leave a decision in both
 * the store and the archive.
 */
export function* iterateDecisions(context: NotificationsContext): Generator<Decision> {
  const seenIds = new Set<string>();
  const recentDecisions = context.decisionTable.list().map(omitSlot).reverse();
  for (const source of [recentDecisions, openArchive(context).iterateNewestFirst()]) {
    for (const decision of source) {
      if (!seenIds.has(decision.id)) yield decision;
      seenIds.add(decision.id);
    }
  }
}

function openArchive({ stateDirectory }: NotificationsContext): ArchiveLog<Decision> {
  return new ArchiveLog(stateDirectory, 'voice');
}

function isExpired({ clock }: NotificationsContext, { at }: Decision): boolean {
  return at <= formatTimestamp(clock.now() - DUPLICATE_WINDOW_MS);
}

function omitSlot({ slot: _, ...decision }: Decision & { slot: string }): Decision {
  return decision;
}
