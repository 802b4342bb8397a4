// A message for the user, and the record of how it was routed.
import { z } from 'zod';

/** The kinds whose text an agent writes. */
export const AGENT_NOTIFICATION_KINDS = ['result', 'question', 'status', 'failure'] as const;

/**
 * All notification kinds: those that an agent writes, and those that thrum generates. A `reply` responds to a user's
 * message.
 */
export const NOTIFICATION_KINDS = [
  ...AGENT_NOTIFICATION_KINDS,
  'authorization',
  'task',
  'reminder',
  'dead-letter',
  'agent',
  'dialog',
  'notice',
  'reply',
] as const;

/** The results of the heuristic checks on an agent's text. */
export const SIGNALS = ['B19_PARKED_ON_USER', 'B20_INTERNAL_ID_LEAK'] as const;

export const MAX_MESSAGE_LENGTH = 64_000;

export const messageTextSchema = z
  .string()
  .trim()
  .min(1, 'must not be empty')
  .max(MAX_MESSAGE_LENGTH, 'exceeds the limit of 64,000 characters');

export const verdictSchema = z.enum(['sent', 'held', 'suppressed', 'rerouted']);

/** One entry of `thrum voice log`. */
export const decisionSchema = z
  .object({
    id: z.string(),
    at: z.string(),
    verdict: verdictSchema,
    reason: z.string(),
    kind: z.enum(NOTIFICATION_KINDS),
    text: z.string(),
    agent_id: z.string().nullable(),
    commitment_id: z.string().nullable(),
    attention_id: z.string().nullable(),
    signals: z.array(z.enum(SIGNALS)),
  })
  .meta({ id: 'Decision' });

/** A routing decision with `advice`: the judge's rewrite hint, or `null` if the judge requested no rewrite. */
export const notificationResultSchema = z
  .object({ ...decisionSchema.shape, advice: z.string().nullable() })
  .meta({ id: 'NotificationResult' });

export type NotificationKind = (typeof NOTIFICATION_KINDS)[number];
export type Signal = (typeof SIGNALS)[number];
export type Verdict = z.output<typeof verdictSchema>;
export type Decision = z.output<typeof decisionSchema>;
export type NotificationResult = z.output<typeof notificationResultSchema>;

/** The table `returned` stores this type, so its property names are part of the stored format. */
export interface UserMessage {
  kind: NotificationKind;
  text: string;
  /** The agent that wrote the message, or that it is about. */
  agent?: string | null | undefined;
  commitment?: { id: string; owner: 'agent' | 'user'; text: string } | undefined;
  /** The key of the message's attention item. While that item is open, a message with the same key is a duplicate. */
  key?: string | undefined;
  /** The answers that the attention item accepts. A `question` accepts any text. */
  answers?: readonly string[] | undefined;
  signals?: readonly Signal[] | undefined;
  /** The judge's rewrite hint. If set, the message is held so that the agent can rewrite it once. */
  advice?: string | undefined;
  /**
   * Set if another message was held for a rewrite while this message was being moderated. This message is not the
   * rewrite, so it must not replace the held message.
   */
  passesReturned?: boolean;
  /** The mail to the operator that contains the text. Equal texts with different `replyTo` are not duplicates. */
  mail?: { id: string; replyTo: string | null };
  /** The agent that assigned the task, and that received the text instead of the user. */
  mailedTo?: string;
  /** For a `reply`: the destination channel, and the attention item that the reply displays. */
  replyTo?: { channel: string; item?: { id: string; key: string } | undefined } | undefined;
}

/** A message that has an attention item. */
export type ItemMessage = UserMessage & { key: string };

/** A message that is queued for one channel. */
export interface OutboxEntry {
  id: string;
  channel: string;
  decision: Decision;
  /** The commitment's text, unless the message text already contains it. */
  subject: string | null;
  /** The key of the message's attention item. */
  item: string | null;
  /** The id of the mail to the operator that contains the text. */
  mail?: string;
  /** In a cluster: the key of the shared notice that this entry copies. Only the leader may send such an entry. */
  notice?: string;
}

export const attentionItemSchema = z
  .object({
    /**
     * Regenerated each time `key` is raised, so that an answer to a stale item cannot apply to the item that replaced
     * it.
     */
    id: z.string(),
    key: z.string(),
    kind: z.enum(NOTIFICATION_KINDS),
    text: z.string(),
    agent_id: z.string().nullable(),
    commitment_id: z.string().nullable(),
    answers: z.array(z.string()),
    raised_at: z.string(),
    /** The chat messages that display the item, as `<channel>:<number>`. A reply to one of them answers the item. */
    posts: z.array(z.string()).optional(),
    /** On a replica: the machine that owns the item. */
    machine: z.string().optional(),
  })
  .meta({ id: 'AttentionItem' });

export type AttentionItem = z.output<typeof attentionItemSchema>;
