// The conditions that delay delivery, including the turn cap, which ends a reply loop between two agents.
import type { Transaction } from '../store/transaction.ts';
import { HOUR } from '../util/time.ts';
import { type HoldReason, type MessagesContext, messageHeldEvent } from './context.ts';

/** The description of each hold reason, as a clause in which "it" is the recipient. */
export const HOLD_DESCRIPTIONS: Readonly<Record<HoldReason, string>> = {
  draft: 'its input box contains unsent text',
  dialog: 'a dialog is up',
  unrecognised: 'its screen is not recognised',
  no_receipt: 'its runtime has reported no receipt for the text that was sent',
  session_ended: 'it has ended its session, and has not started another',
  usage_limit: 'it has hit a usage limit',
  turn_cap: 'thrum has started as many turns for it this hour as mail.maxTurnsPerHour allows',
};

/**
 * Records `reason` as the hold for `agentId`. Emits `message.held` if the reason has changed and needs the user's
 * attention.
 */
export function setHold({ store, holdReasons }: MessagesContext, agentId: string, reason: HoldReason): void {
  if (holdReasons.get(agentId) === reason) return;
  holdReasons.set(agentId, reason);
  // The other reasons are temporary, or are visible in `thrum team`.
  if (reason !== 'no_receipt' && reason !== 'turn_cap' && reason !== 'unrecognised') return;
  store.transact((transaction) =>
    transaction.emit(messageHeldEvent, { agent_id: agentId, reason, detail: HOLD_DESCRIPTIONS[reason] }),
  );
}

/** Returns the description of the hold for `agentId`, or `null` if there is none. */
export function describeHold({ holdReasons }: MessagesContext, agentId: string): string | null {
  const reason = holdReasons.get(agentId);
  return reason ? HOLD_DESCRIPTIONS[reason] : null;
}

export function hasReachedTurnCap(context: MessagesContext, agentId: string): boolean {
  return listRecentTurnTimes(context, agentId).length >= context.config.current.mail.maxTurnsPerHour;
}

/** Counts one turn of `agentId` against `mail.maxTurnsPerHour`. */
export function recordAutomaticTurn(context: MessagesContext, transaction: Transaction, agentId: string): void {
  const times = [...listRecentTurnTimes(context, agentId), context.clock.now()];
  context.turnTable.put(transaction, agentId, { times });
}

function listRecentTurnTimes({ turnTable, clock }: MessagesContext, agentId: string): number[] {
  const nowMs = clock.now();
  return (turnTable.get(agentId)?.times ?? []).filter((timeMs) => nowMs - timeMs < HOUR);
}
