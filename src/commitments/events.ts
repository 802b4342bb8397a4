import { z } from 'zod';
import { defineEvent } from '../framework/module.ts';
import type { Transaction } from '../store/transaction.ts';
import { type Commitment, commitmentSchema } from './commitment.ts';

/** `machine` is present if the event occurred on another machine. */
const stateShape = commitmentSchema.pick({
  id: true,
  agent: true,
  status: true,
  owner: true,
  blockedOn: true,
  machine: true,
}).shape;
const followUpShape = { action: z.string(), ids: z.array(z.string()) };

export const STATE_EVENTS = {
  created: defineEvent('commitment.created', 'A commitment was recorded', stateShape),
  changed: defineEvent('commitment.changed', 'A commitment was changed, or the user answered its item', stateShape),
  probed: defineEvent('commitment.probed', "A check of a commitment's blocker was recorded", stateShape),
  delivered: defineEvent('commitment.delivered', 'A commitment was closed as delivered', stateShape),
  failed: defineEvent('commitment.failed', 'A commitment was closed as failed', stateShape),
  withdrawn: defineEvent('commitment.withdrawn', 'A commitment was closed as withdrawn', stateShape),
};

export const commitmentFollowedEvent = defineEvent(
  'commitment.followed',
  'Follow-through performed an action for these commitments',
  followUpShape,
);

export const commitmentDryRunEvent = defineEvent(
  'commitment.dry_run',
  'Follow-through skipped an action because `dryRun` is set',
  followUpShape,
);

export type CommitmentEventType = keyof typeof STATE_EVENTS;

/** Emits `commitment.<type>`. Pass `machine` if another machine owns the commitment. */
export function emitCommitmentEvent(
  transaction: Transaction,
  type: CommitmentEventType,
  { id, agent, status, owner, blockedOn }: Pick<Commitment, 'id' | 'agent' | 'status' | 'owner' | 'blockedOn'>,
  machine?: string,
): void {
  transaction.emit(STATE_EVENTS[type], { id, agent, status, owner, blockedOn, ...(machine && { machine }) });
}
