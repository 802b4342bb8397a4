// Builds the notifications and attention items about a commitment, and finds and resolves those items.
import { getAgentItemKey, type ItemMessage, type NotificationKind, type UserMessage } from '../notifications/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatDuration } from '../util/time.ts';
import { type Commitment, getCommitmentTopic, needsUser } from './commitment.ts';
import type { CommitmentsContext } from './context.ts';
import type { AgentAvailability } from './planner.ts';

/** Returns the key of the item for the commitment's current follow-up cycle. */
export function getCommitmentItemKey({ id, episode }: Commitment): string {
  return `commitment:${id}:${episode.number}`;
}

/**
 * Builds the attention item for a `commitment` that needs the user. The text is not truncated, because the user must
 * see everything that a grant authorizes.
 */
export function buildUserRequest(commitment: Commitment): ItemMessage {
  const { text, note, blockedOn, actionClass } = commitment;
  const description = note ? `${text}\n${note}` : text;
  if (blockedOn === 'user-authorization') {
    const request = `Permission is needed for ${actionClass}: ${description}`;
    return buildItem(commitment, 'authorization', request, ['grant', 'deny']);
  }
  if (blockedOn === 'user-input') {
    return buildItem(commitment, 'question', note ? `${note}\nThis is for: ${text}` : text, []);
  }
  return buildItem(commitment, 'task', `This one is yours: ${description}`, ['done', 'withdraw']);
}

export function buildReminder(commitment: Commitment): UserMessage {
  const { text, agent } = commitment;
  return { kind: 'reminder', text: `This is due now: ${text}`, agent, commitment: getCommitmentTopic(commitment) };
}

export function buildDeadLetter(commitment: Commitment, availability: AgentAvailability, nowMs: number): ItemMessage {
  const duration = formatDuration(nowMs - Date.parse(commitment.episode.since));
  const text = `“${commitment.text}” ${describeStall(commitment, availability, duration)} Wait longer, or withdraw it?`;
  return buildItem(commitment, 'dead-letter', text, ['wait', 'withdraw']);
}

/** Rebuilds the item of a `commitment` that has been listed before: a request to the user, or else a dead letter. */
export function buildListedItem(commitment: Commitment, availability: AgentAvailability, nowMs: number): ItemMessage {
  return needsUser(commitment) ? buildUserRequest(commitment) : buildDeadLetter(commitment, availability, nowMs);
}

/**
 * Builds the item that asks whether to wake the agent. All of the agent's commitments share this item, whose key is
 * also used by the alert for a failed or lost agent.
 */
export function buildWakeQuestion({ agent, text }: Commitment): ItemMessage {
  return {
    kind: 'agent',
    key: getAgentItemKey(agent ?? ''),
    text: `${agent} is not running, and has unfinished work, such as “${text}”. Wake it?`,
    agent,
    answers: ['wake', 'leave'],
  };
}

/** Returns whether `question` is the one on which the commitment is blocked. */
export function isBlockingQuestion({ blockedOn, note }: Commitment, question: string): boolean {
  if (blockedOn !== 'user-input' || note === null) return false;
  return formatSingleLine(note, 2000) === formatSingleLine(question, 2000);
}

/** Returns the item key of the blocking question, if the agent sent it with `notify` before it blocked `commitment`. */
export function findEarlierQuestionKey(
  { notifications }: CommitmentsContext,
  commitment: Commitment,
): string | undefined {
  if (commitment.blockedOn !== 'user-input' || commitment.episode.number === 1) return undefined;
  return notifications.attentionItems
    .list()
    .find(
      ({ key, kind, commitment_id, text }) =>
        commitment_id === commitment.id &&
        kind === 'question' &&
        key.startsWith('said:') &&
        isBlockingQuestion(commitment, text),
    )?.key;
}

/** Returns the keys under which the current follow-up cycle of `commitment` can have an item. */
export function listItemKeys(context: CommitmentsContext, commitment: Commitment): string[] {
  const questionKey = findEarlierQuestionKey(context, commitment);
  return [getCommitmentItemKey(commitment), ...(questionKey ? [questionKey] : [])];
}

export function resolveCommitmentItems(
  context: CommitmentsContext,
  transaction: Transaction,
  commitment: Commitment,
  resolution: string,
): void {
  for (const key of listItemKeys(context, commitment)) context.notifications.resolveItem(transaction, key, resolution);
}

function describeStall(commitment: Commitment, availability: AgentAvailability, duration: string): string {
  const { blockedOn, lastProbe, episode, agent } = commitment;
  if (blockedOn === 'external') {
    const probeSummary = lastProbe ? `The last check was of ${lastProbe.checked}.` : 'Nobody has checked on it.';
    return `has waited on something outside for ${duration}. ${probeSummary}`;
  }
  if (availability === 'gone') return `has been open for ${duration}, and no agent carries it.`;
  const reason = episode.prompts > 0 ? `though ${agent} was reminded of it` : `and ${agent} has not been free for it`;
  return `has not moved for ${duration}, ${reason}.`;
}

function buildItem(commitment: Commitment, kind: NotificationKind, text: string, answers: string[]): ItemMessage {
  const key = getCommitmentItemKey(commitment);
  return { kind, text, answers, key, agent: commitment.agent, commitment: getCommitmentTopic(commitment) };
}
