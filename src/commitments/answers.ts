// Updates a commitment when the user answers or dismisses its attention item.
import { type AttentionItem, formatAnswer, type TransactionWriter } from '../notifications/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { formatSingleLine, truncateText } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import { appendHistory, type Commitment, needsUser, startFollowUpCycle, updateFollowUpCycle } from './commitment.ts';
import type { CommitmentsContext } from './context.ts';
import {
  buildDeadLetter,
  buildUserRequest,
  getCommitmentItemKey,
  listItemKeys,
  resolveCommitmentItems,
} from './items.ts';
import { closeCommitment, putCommitment } from './mutations.ts';
import { findOpenCommitment } from './queries.ts';

const MAX_STORED_ANSWER_LENGTH = 2000;

/**
 * Commits the effects of `answer`, and returns the outcome as text. Returns `undefined` if no commitment owns `item`.
 */
export function handleAnswer(
  context: CommitmentsContext,
  item: AttentionItem,
  answer: string,
  actor: string,
  resolveItem: TransactionWriter,
): string | undefined {
  const commitment = findItemCommitment(context, item);
  if (!commitment) return undefined;
  const { id, agent, text, note } = commitment;
  const { queueAnswer } = context.notifications;
  const actionClass = commitment.actionClass ?? '';
  const subject = `${id} ("${formatSingleLine(text)}")`;
  if (item.kind === 'question') {
    return queueAnswer(agent, `${formatAnswer(item, answer)}\nThat unblocks ${subject}.`, (transaction) => {
      // `clearBlocker` resolves the commitment's own items, and an item must not be resolved twice.
      if (!listItemKeys(context, commitment).includes(item.key)) resolveItem(transaction);
      clearBlocker(context, transaction, commitment, actor, truncateText(answer, MAX_STORED_ANSWER_LENGTH));
    });
  }
  if (answer === 'grant') {
    const grant = { at: getTimestamp(context.clock), by: actor, text, note, actionClass };
    const prompt = `The user grants "${formatSingleLine(actionClass)}" for ${subject}, and for nothing else. Go ahead.`;
    const delivery = queueAnswer(agent, prompt, (transaction) =>
      clearBlocker(context, transaction, { ...commitment, grant }, actor, answer),
    );
    return `Granted. ${delivery}`;
  }
  if (answer === 'wait') {
    context.store.transact((transaction) => {
      resolveItem(transaction);
      restartFollowUp(context, transaction, commitment, actor);
    });
    return 'The commitment stays open, and its follow-up timers restart.';
  }
  const status = answer === 'done' ? 'delivered' : 'withdrawn';
  const outcome =
    answer === 'deny' ? `The user refused "${formatSingleLine(actionClass)}".` : `The user said: ${answer}.`;
  const delivery = queueAnswer(agent, `${outcome} ${subject} is ${status}: do no more on it.`, (transaction) => {
    closeCommitment(context, transaction, commitment, { status, outcome, by: actor });
  });
  return `The commitment is ${status}. ${delivery}`;
}

/**
 * Treats the dismissal of a dead letter as the answer `wait`. Any other dismissed item of a commitment is restored
 * after a day.
 */
export function handleDismissal(context: CommitmentsContext, transaction: Transaction, item: AttentionItem): void {
  const commitment = findItemCommitment(context, item);
  if (!commitment || item.key !== getCommitmentItemKey(commitment)) return;
  if (item.kind === 'dead-letter') restartFollowUp(context, transaction, commitment, 'operator');
  else putCommitment(context, transaction, updateFollowUpCycle(commitment, { listedAt: getTimestamp(context.clock) }));
}

/**
 * Applies `answer` to a dead letter that the cluster's leader raised while this machine was offline. Returns
 * `undefined` if the commitment `id` is closed, or if `itemKey` belongs to an earlier follow-up cycle.
 */
export function answerDeadLetter(
  context: CommitmentsContext,
  id: string,
  itemKey: string,
  answer: 'wait' | 'withdraw',
  actor: string,
): string | undefined {
  const { notifications, clock } = context;
  const commitment = findOpenCommitment(context, id);
  if (!commitment || getCommitmentItemKey(commitment) !== itemKey) return undefined;
  const item = notifications.createItem(itemKey, buildDeadLetter(commitment, 'gone', clock.now()));
  return handleAnswer(context, item, answer, actor, (transaction) =>
    notifications.resolveItem(transaction, itemKey, 'answered'),
  );
}

/**
 * Returns the open commitment that owns `item`. A commitment that is blocked on `user-input` owns every question that
 * refers to it.
 */
function findItemCommitment(context: CommitmentsContext, item: AttentionItem): Commitment | undefined {
  const commitment = findOpenCommitment(context, item.commitment_id ?? '');
  if (!commitment) return undefined;
  const isBlockingInput = item.kind === 'question' && commitment.blockedOn === 'user-input';
  return isBlockingInput || item.key === getCommitmentItemKey(commitment) ? commitment : undefined;
}

function clearBlocker(
  context: CommitmentsContext,
  transaction: Transaction,
  before: Commitment,
  actor: string,
  answer: string,
): void {
  const at = getTimestamp(context.clock);
  const historyEntry = { at, by: actor, change: 'answered', answer };
  const unblocked = startFollowUpCycle(appendHistory({ ...before, blockedOn: 'none', note: null }, historyEntry), at);
  const after = needsUser(unblocked) ? updateFollowUpCycle(unblocked, { listedAt: at }) : unblocked;
  resolveCommitmentItems(context, transaction, before, 'answered');
  putCommitment(context, transaction, after, 'changed');
  // A commitment that the user owns stays on the attention list. No notification is sent, because the user has just
  // answered.
  if (needsUser(after)) context.notifications.addItemSilently(transaction, buildUserRequest(after));
}

function restartFollowUp(
  context: CommitmentsContext,
  transaction: Transaction,
  before: Commitment,
  actor: string,
): void {
  const at = getTimestamp(context.clock);
  const after = startFollowUpCycle(appendHistory(before, { at, by: actor, change: 'wait' }), at);
  putCommitment(context, transaction, after, 'changed');
}
