// An envelope is one message between two machines: mail, a receipt, a call, its outcome, or a commitment handover.
import { z } from 'zod';
import { OPERATOR, THRUM } from '../../messages/index.ts';
import { newAgentNameSchema } from '../../protocol/agent-names.ts';
import type { Transaction } from '../../store/transaction.ts';
import { generateId } from '../../util/ids.ts';
import { MAX_TEXT_BYTES } from '../../util/text.ts';
import { machineNameSchema } from '../config.ts';
import type { ClusterContext } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import {
  commitmentRowSchema,
  createTextSchema,
  makeNullable,
  recordIdSchema,
  timestampSchema,
} from '../replication/schemas.ts';

export const MAX_OUTCOME_TEXT_LENGTH = 20_000;
export const MAX_OUTCOME_HINT_LENGTH = 4000;
export const MAX_OUTCOME_NOTE_COUNT = 100;

/** Excludes the kind `raw`, because raw text is typed into a pane unchanged and could be a command. */
export const messageSchema = z.object({
  id: z.string().regex(/^m_\w{1,32}$/),
  kind: z.enum(['mail', 'prompt']),
  from: z.union([z.enum([OPERATOR, THRUM]), newAgentNameSchema]),
  to: createTextSchema(MAX_TEXT_BYTES),
  body: z.string().max(2 * MAX_TEXT_BYTES),
  sentAt: timestampSchema,
  replyTo: makeNullable(recordIdSchema),
});

const deliveryFields = {
  agent: newAgentNameSchema,
  status: z.enum(['queued', 'delivered']),
  shown: z.boolean(),
  deliveredAt: makeNullable(timestampSchema),
};

export const mailSchema = z.object({ message: messageSchema, ...deliveryFields });

const callFields = {
  operation: z.string().max(64),
  /** The id of the calling agent, or `null` for the operator. */
  caller: newAgentNameSchema.nullable(),
  /** If true, the caller is not notified of a late failure. */
  quiet: z.boolean(),
};

const bodySchema = z.discriminatedUnion('kind', [
  mailSchema.extend({ kind: z.literal('mail') }),
  z.object({
    kind: z.literal('receipt'),
    message: recordIdSchema,
    ...deliveryFields,
    status: z.enum(['delivered', 'read', 'undelivered']),
  }),
  z.object({
    kind: z.literal('call'),
    ...callFields,
    input: z.record(z.string(), z.unknown()),
    replyTo: machineNameSchema,
    /** The number of times that the call was forwarded because its target agent or commitment had migrated. */
    hops: z.int().min(0),
    /** The time, by the server's clock, after which the call is rejected. */
    expiresAt: z.number().optional(),
  }),
  z.object({
    kind: z.literal('outcome'),
    ...callFields,
    call: recordIdSchema,
    output: z.record(z.string(), z.unknown()).optional(),
    error: z
      .object({
        code: recordIdSchema,
        message: createTextSchema(MAX_OUTCOME_TEXT_LENGTH),
        hint: createTextSchema(MAX_OUTCOME_HINT_LENGTH),
      })
      .optional(),
    notes: z.array(createTextSchema(MAX_OUTCOME_TEXT_LENGTH)).max(MAX_OUTCOME_NOTE_COUNT),
  }),
  z.object({ kind: z.literal('handover'), row: commitmentRowSchema }),
]);

/** `id` is the idempotency key. */
export const envelopeSchema = z.object({ id: recordIdSchema, origin: machineNameSchema, body: bodySchema });

export type Envelope = z.output<typeof envelopeSchema>;
export type EnvelopeBody<Kind extends Envelope['body']['kind']> = Extract<Envelope['body'], { kind: Kind }>;
export type Mail = z.output<typeof mailSchema>;

export interface OutboundEnvelope {
  /** The row id, `<envelope id>.<recipient>`. */
  slot: string;
  to: string;
  /**
   * The id of the envelope's target agent. If the agent migrates, its new machine consumes the envelope from the queue.
   */
  about: string | null;
  letter: Envelope;
}

/** Adds an envelope for the machine `to` to the outbox. It is published after the commit, once there is a session. */
export function enqueueEnvelope(
  { context, name }: ClusterState,
  transaction: Transaction,
  to: string,
  body: Envelope['body'],
  { id = generateId(16), agentId }: { id?: string; agentId?: string | null | undefined } = {},
): OutboundEnvelope {
  const outbound = { slot: `${id}.${to}`, to, about: agentId ?? null, letter: { id, origin: name, body } };
  context.tables.outbound.put(transaction, outbound.slot, outbound);
  return outbound;
}

export function recordDeduplicationKey({ tables, clock }: ClusterContext, transaction: Transaction, key: string): void {
  tables.deduplicationKeys.put(transaction, key, clock.now());
}
