// The schemas of the rows that machines exchange. They sanitize text, and replace unknown values with defaults.
import { z } from 'zod';
import {
  COMMITMENT_BLOCKERS,
  COMMITMENT_OWNERS,
  COMMITMENT_STATUSES,
  type Commitment,
  MAX_COMMITMENT_TEXT_LENGTH,
} from '../../commitments/index.ts';
import { MAX_MESSAGE_LENGTH, NOTIFICATION_KINDS } from '../../notifications/index.ts';
import { newAgentNameSchema, roleNameSchema } from '../../protocol/agent-names.ts';
import { AGENT_ACTIVITIES, AGENT_STATES, AGENT_STATUSES, PARK_CAUSES } from '../../protocol/member.ts';
import { sanitizeText } from '../../util/text.ts';

/** Returns a schema that accepts a string of at most `maxLength` characters and replaces its control characters. */
export function createTextSchema(maxLength: number): z.ZodType<string> {
  return z.string().max(maxLength).transform(sanitizeText);
}

/** Returns a schema that converts a missing value, or one that `schema` rejects, to `null`. */
export function makeNullable<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema> | null> {
  return schema.nullable().catch(null);
}

export const timestampSchema = z.iso.datetime();
export const recordIdSchema = z.string().regex(/^[\w-]{1,64}$/);
export const objectIdSchema = z.string().regex(/^([\da-f]{40}|[\da-f]{64})$/);
export const shortTextSchema = createTextSchema(4000);
/** The limit leaves space for the text that thrum adds around a message of the maximum length. */
export const notificationTextSchema = createTextSchema(2 * MAX_MESSAGE_LENGTH);
const countSchema = z.int().min(0);
/** The additional keys come from `JSON.parse`, so they are JSON values without further validation. */
const historyEntrySchema = z.looseObject({
  at: timestampSchema,
  by: shortTextSchema,
  change: shortTextSchema,
}) as z.ZodType<Commitment['history'][number]>;

/** Omits the worktree, pid and tmux session, which a script on another machine must not act on. */
export const agentRowSchema = z.object({
  agent_id: newAgentNameSchema,
  /** The creation time, which distinguishes two agents with the same name. */
  born: timestampSchema,
  role: roleNameSchema,
  module: shortTextSchema,
  branch: makeNullable(shortTextSchema),
  state: z.enum(AGENT_STATES),
  activity: z.enum(AGENT_ACTIVITIES).catch('unknown'),
  waiting_for: makeNullable(shortTextSchema),
  status: z.enum(AGENT_STATUSES).catch('idle'),
  intent: makeNullable(shortTextSchema),
  runtime: makeNullable(shortTextSchema),
  model: makeNullable(shortTextSchema),
  effort: makeNullable(shortTextSchema),
  permission_mode: makeNullable(shortTextSchema),
  parked_by: makeNullable(z.enum(PARK_CAUSES)),
  wake_at: makeNullable(timestampSchema),
  queued: z.boolean().catch(false),
  limited_until: makeNullable(timestampSchema),
  failure: makeNullable(shortTextSchema),
  changed_at: timestampSchema,
  unread: countSchema.catch(0),
  open_commitments: countSchema.catch(0),
  context_percent: makeNullable(z.number()),
  tokens_used: makeNullable(countSchema),
  ahead: makeNullable(countSchema),
  behind: makeNullable(countSchema),
  changed_files: makeNullable(countSchema),
  merges_cleanly: makeNullable(z.boolean()),
  work_checked_at: makeNullable(timestampSchema),
});

export const commitmentRowSchema = z.object({
  id: recordIdSchema,
  text: createTextSchema(MAX_COMMITMENT_TEXT_LENGTH),
  status: z.enum(COMMITMENT_STATUSES),
  agent: makeNullable(newAgentNameSchema),
  owner: z.enum(COMMITMENT_OWNERS).catch('agent'),
  blockedOn: z.enum(COMMITMENT_BLOCKERS).catch('none'),
  actionClass: makeNullable(shortTextSchema),
  supersededBy: makeNullable(recordIdSchema),
  due: makeNullable(timestampSchema),
  note: makeNullable(shortTextSchema),
  key: makeNullable(shortTextSchema),
  lastProbe: makeNullable(
    z.object({ at: timestampSchema, checked: shortTextSchema, readinessSignal: shortTextSchema }),
  ),
  grant: makeNullable(
    z.object({
      at: timestampSchema,
      by: shortTextSchema,
      text: shortTextSchema,
      note: makeNullable(shortTextSchema),
      actionClass: shortTextSchema,
    }),
  ),
  outcome: makeNullable(notificationTextSchema),
  createdAt: timestampSchema,
  closedAt: makeNullable(timestampSchema),
  episode: z.object({
    number: countSchema,
    since: timestampSchema,
    startsAt: makeNullable(timestampSchema),
    prompts: countSchema,
    promptedAt: makeNullable(timestampSchema),
    listedAt: makeNullable(timestampSchema),
    askedAt: makeNullable(timestampSchema),
  }),
  wakes: countSchema.catch(0),
  remindedOf: makeNullable(timestampSchema),
  history: z.array(historyEntrySchema).max(100),
});

const itemRowSchema = z.object({
  id: recordIdSchema,
  key: shortTextSchema,
  kind: z.enum(NOTIFICATION_KINDS),
  text: notificationTextSchema,
  agent_id: makeNullable(newAgentNameSchema),
  commitment_id: makeNullable(recordIdSchema),
  answers: z.array(z.string().regex(/^[a-z]{1,20}$/)).max(10),
  raised_at: timestampSchema,
  posts: z.array(shortTextSchema).catch([]),
});

export const ROW_SCHEMAS = { agent: agentRowSchema, commitment: commitmentRowSchema, item: itemRowSchema };

export type RowKind = keyof typeof ROW_SCHEMAS;
export type RowTypes = { [Kind in RowKind]: z.output<(typeof ROW_SCHEMAS)[Kind]> };

/**
 * A row of another machine. `row` is `null` for a closed commitment that has been archived, to prevent a second
 * archival.
 */
export type RemoteRow = { [Kind in RowKind]: { machine: string; kind: Kind; row: RowTypes[Kind] | null } }[RowKind];
