// Validates a new or changed commitment. The checks cover its structure, not the meaning of its text.
import { ThrumError } from '../util/errors.ts';
import { COMMITMENT_BLOCKERS, COMMITMENT_OWNERS, type Commitment, MAX_COMMITMENT_TEXT_LENGTH } from './commitment.ts';

type CommitmentLookup = (id: string) => Commitment | undefined;

/** Throws a `usage` error if `commitment` is malformed. `findCommitment` resolves the ids in `supersededBy`. */
export function validateStructure(commitment: Commitment, findCommitment: CommitmentLookup): void {
  const { text, owner, blockedOn, actionClass } = commitment;
  if (text.trim() === '' || text.length > MAX_COMMITMENT_TEXT_LENGTH) {
    throw new ThrumError(
      'usage',
      `The commitment's text must have 1 to ${MAX_COMMITMENT_TEXT_LENGTH} characters; got ${text.trim() ? text.length : 0}.`,
      'Describe the promised work briefly.',
    );
  }
  validateChoice('owner', owner, COMMITMENT_OWNERS);
  validateChoice('blockedOn', blockedOn, COMMITMENT_BLOCKERS);
  if (blockedOn === 'user-authorization' && !actionClass) {
    throw new ThrumError(
      'usage',
      'actionClass is required when blockedOn is "user-authorization".',
      'Specify an action class, such as `--action-class prod-deploy`.',
    );
  }
  validateSuccessorChain(commitment, findCommitment);
}

/**
 * Throws `forbidden` if the change from `before` to `after` bypasses a pending authorization or extends the scope of a
 * grant. Call this function for every agent caller, including a coordinator.
 */
export function validateAuthorization(before: Commitment, after: Commitment): void {
  const wasPending = before.blockedOn === 'user-authorization';
  const isPending = after.blockedOn === 'user-authorization';
  if (wasPending && (!isPending || after.status === 'delivered')) {
    throw new ThrumError(
      'forbidden',
      `Commitment ${before.id} is blocked on authorization for "${before.actionClass}", which only the user can grant.`,
      "Wait for the user's answer, or run `thrum commitment withdraw` or `fail`.",
    );
  }
  if (before.grant && !isPending && after.actionClass !== before.grant.actionClass) {
    throw new ThrumError(
      'forbidden',
      `The user granted actionClass "${before.grant.actionClass}" for ${before.id}; got "${after.actionClass}".`,
      'To request another authorization, add `--blocked-on user-authorization`.',
    );
  }
}

function validateChoice(fieldName: string, value: string, choices: readonly string[]): void {
  if (choices.includes(value)) return;
  const message = `${fieldName} must be one of ${choices.join(', ')}; got "${value}".`;
  throw new ThrumError('usage', message, 'See `thrum commitment add --help`.');
}

function validateSuccessorChain(commitment: Commitment, findCommitment: CommitmentLookup): void {
  const chainIds = new Set([commitment.id]);
  for (let id = commitment.supersededBy; id !== null;) {
    if (id === commitment.id) {
      throw new ThrumError(
        'usage',
        `supersededBy would create a cycle: ${[...chainIds, id].join(' -> ')}.`,
        'Name the commitment that replaces this one.',
      );
    }
    // Two machines can each write one link of a cycle, so the stored commitments may already contain one.
    if (chainIds.has(id)) {
      throw new ThrumError(
        'usage',
        `supersededBy leads to an existing cycle: ${[...chainIds, id].slice(1).join(' -> ')}.`,
        `Break the cycle with \`thrum commitment transition ${id} --superseded-by none\`.`,
      );
    }
    chainIds.add(id);
    const successor = findCommitment(id);
    if (!successor && id === commitment.supersededBy) {
      throw new ThrumError(
        'usage',
        `supersededBy refers to commitment "${id}", which does not exist.`,
        'See `thrum commitment list`.',
      );
    }
    id = successor?.supersededBy ?? null;
  }
}
