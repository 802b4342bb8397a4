// The commitment record, its stored form, and pure functions on it.
import { z } from 'zod';
import type { UserMessage } from '../notifications/index.ts';

export const COMMITMENT_OWNERS = ['agent', 'user'] as const;
export const COMMITMENT_BLOCKERS = ['none', 'external', 'user-input', 'user-authorization'] as const;
export const COMMITMENT_STATUSES = ['pending', 'delivered', 'failed', 'withdrawn'] as const;
export const MAX_COMMITMENT_TEXT_LENGTH = 2000;

/** A commitment for a spawned task has this prefix in its `key`, followed by the requester's name. */
export const TASK_KEY_PREFIX = 'spawn:';

const MAX_HISTORY_LENGTH = 50;

const nullableString = z.string().nullable();

/** A period in which a commitment's owner and blocker are unchanged. The user is notified at most once per cycle. */
const followUpCycleSchema = z.object({
  number: z.number(),
  since: z.string(),
  /** The due time that started the cycle, or `null` if another change started it. The time can be in the past. */
  startsAt: nullableString,
  prompts: z.number(),
  promptedAt: nullableString,
  /** When the commitment's attention item was raised, or was last confirmed to be on the list. */
  listedAt: nullableString,
  /** Like `listedAt`, for the item that asks whether to wake the agent. */
  askedAt: nullableString,
});

/** Uses `register`, which assigns the id to the recursive schema itself. `meta` would assign the id to a copy. */
const jsonValueSchema = z.json().register(z.globalRegistry, { id: 'JsonValue' });

export const commitmentSchema = z.object({
  id: z.string(),
  text: z.string(),
  status: z.enum(COMMITMENT_STATUSES),
  agent: nullableString,
  owner: z.enum(COMMITMENT_OWNERS),
  blockedOn: z.enum(COMMITMENT_BLOCKERS),
  actionClass: nullableString,
  supersededBy: nullableString,
  due: nullableString,
  /** The question for the user, or the reason for the block. */
  note: nullableString,
  key: nullableString,
  lastProbe: z.object({ at: z.string(), checked: z.string(), readinessSignal: z.string() }).nullable(),
  grant: z
    .object({ at: z.string(), by: z.string(), text: z.string(), note: nullableString, actionClass: z.string() })
    .nullable(),
  /** The result, or the reason for the failure or withdrawal. */
  outcome: nullableString,
  createdAt: z.string(),
  closedAt: nullableString,
  episode: followUpCycleSchema,
  /** The number of times that thrum has woken an agent for this commitment. */
  wakes: z.number(),
  /** The due time for which the user has received a reminder. */
  remindedOf: nullableString,
  history: z.array(z.object({ at: z.string(), by: z.string(), change: z.string() }).catchall(jsonValueSchema)),
  /** On a replica: the machine that owns the commitment, and when that machine was last online. */
  machine: z.string().optional(),
  asOf: z.string().optional(),
});

export type Commitment = z.output<typeof commitmentSchema>;
export type StoredCommitment = Pick<Commitment, 'id' | 'text' | 'createdAt'> & Partial<Commitment>;
type FollowUpCycle = Commitment['episode'];

/** The fields that a transition can change. `text` is immutable, so that a grant applies to what the user saw. */
export type CommitmentFields = Pick<
  Commitment,
  'agent' | 'owner' | 'blockedOn' | 'actionClass' | 'supersededBy' | 'due' | 'note'
>;

/** `undefined` leaves a field unchanged, and `null` clears it. */
export type CommitmentPatch = { [Name in keyof CommitmentFields]?: CommitmentFields[Name] | undefined };

/** Returns `stored` with a default for each missing field. */
export function deserializeCommitment(stored: StoredCommitment): Commitment {
  const { id, text, createdAt } = stored;
  const defaults: Commitment = {
    id,
    text,
    status: 'pending',
    agent: null,
    owner: 'agent',
    blockedOn: 'none',
    actionClass: null,
    supersededBy: null,
    due: null,
    note: null,
    key: null,
    lastProbe: null,
    grant: null,
    outcome: null,
    createdAt,
    closedAt: null,
    episode: createFollowUpCycle(1, createdAt),
    wakes: 0,
    remindedOf: null,
    history: [],
  };
  return Object.assign(defaults, stored);
}

/** Omits the `null` fields and an unused first cycle from `commitment`, to reduce the bytes that each commit syncs. */
export function serializeCommitment(commitment: Commitment): StoredCommitment {
  const { number, startsAt, promptedAt, listedAt, askedAt } = commitment.episode;
  const isDefaultCycle = number === 1 && !startsAt && !promptedAt && !listedAt && !askedAt;
  const stored: Record<string, unknown> = {};
  for (const name in commitment) {
    const value = commitment[name as keyof Commitment];
    if (value !== null && !(name === 'episode' && isDefaultCycle)) stored[name] = value;
  }
  return stored as StoredCommitment;
}

export function startFollowUpCycle(commitment: Commitment, since: string): Commitment {
  return { ...commitment, episode: createFollowUpCycle(commitment.episode.number + 1, since) };
}

export function updateFollowUpCycle(commitment: Commitment, patch: Partial<FollowUpCycle>): Commitment {
  return { ...commitment, episode: { ...commitment.episode, ...patch } };
}

/**
 * Returns `commitment` with `entry` appended to its history. Keeps only the first and the most recent entries, so that
 * repeated probes cannot grow the record without bound.
 */
export function appendHistory(commitment: Commitment, entry: Commitment['history'][number]): Commitment {
  const history = [...commitment.history, entry];
  if (history.length > MAX_HISTORY_LENGTH) history.splice(1, 1);
  return { ...commitment, history };
}

export function getLastChangeTime({ history, createdAt }: Commitment): string {
  return history.at(-1)?.at ?? createdAt;
}

export function needsUser({ owner, blockedOn }: CommitmentFields): boolean {
  return owner === 'user' || blockedOn === 'user-input' || blockedOn === 'user-authorization';
}

/** Returns who assigned the task, or `undefined` if `spawn` did not create the commitment. */
export function findRequester({ key, history: [firstEntry] }: Commitment): string | undefined {
  const requester = key?.startsWith(TASK_KEY_PREFIX) ? key.slice(TASK_KEY_PREFIX.length) : undefined;
  // Any caller can set `key`, so the requester in `key` is trusted only if it matches the recorded creator.
  return firstEntry?.change === 'created' && firstEntry.by !== requester ? undefined : requester;
}

/** Returns the fields by which a notification refers to a commitment. */
export function getCommitmentTopic({ id, owner, text }: Commitment): NonNullable<UserMessage['commitment']> {
  return { id, owner, text };
}

function createFollowUpCycle(number: number, since: string): FollowUpCycle {
  return { number, since, startsAt: null, prompts: 0, promptedAt: null, listedAt: null, askedAt: null };
}
