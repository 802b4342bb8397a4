// The stored records, events, config and private state of the messages module.
import { z } from 'zod';
import type { Agent, Agents } from '../agents/index.ts';
import type { SectionRegistry } from '../briefing/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { defineConfigSection, defineEvent } from '../framework/module.ts';
import type { Runtimes } from '../runtimes/index.ts';
import type { Table, TableIndex } from '../store/table.ts';

export const OPERATOR = 'operator';
/** The sender of thrum's own messages. The parentheses prevent a collision with an agent named `thrum`. */
export const THRUM = '(thrum)';

/**
 * `mail` is kept until it is read. `prompt` and `raw` messages are deleted on delivery. A `raw` message has no
 * envelope.
 */
export type MessageKind = 'mail' | 'prompt' | 'raw';

/**
 * The content of a message. The delivery status is stored separately in `Delivery`, so that a large body is normally
 * journaled only once.
 */
export interface Message {
  id: string;
  kind: MessageKind;
  from: string;
  /** The addresses as the sender wrote them, which can include a role. */
  to: string;
  recipients: string[];
  body: string;
  sentAt: string;
  replyTo: string | null;
  /** The recipients that were removed before delivery. */
  undelivered?: string[];
  /** The time at which this row was appended to an archive. Rows from older versions lack it. */
  archivedAt?: string;
}

/** The delivery status of one message for one recipient. The row is deleted when the recipient reads the message. */
export interface Delivery {
  id: string;
  /** The id of the message. */
  message: string;
  /** The id of the recipient. */
  agent: string;
  status: 'queued' | 'delivered';
  /** The `startedAt` of the run to which the message was dispatched. A message is dispatched at most once per run. */
  handedIn?: string | null | undefined;
  /** The wait for a receipt timed out. */
  unconfirmed?: boolean;
  deliveredAt?: string;
  /** The delivery contained the complete body, and not a preview. */
  shown?: boolean;
  /** The recipient has completed a turn since the body was shown. */
  digested?: boolean;
  /** The number of reminders sent for an unread long message. */
  reminders?: number;
  /** A newer prompt with the same key replaces this one. */
  key?: string | undefined;
  /** The `startedAt` of the only run for which the message is valid. The delivery is deleted when that run ends. */
  onlyIn?: string | null | undefined;
  /** The message bypasses the turn cap, and is delivered during a turn if the runtime supports that. */
  urgent?: boolean | undefined;
  /** The machine to which the message was forwarded. */
  forwardedTo?: string;
  /** The message came from another machine, which is responsible for notifying the sender of a failure. */
  relayed?: boolean;
}

export interface PendingDelivery {
  delivery: Delivery;
  message: Message;
}

export const HOLD_REASONS = [
  'draft',
  'dialog',
  'unrecognised',
  'no_receipt',
  'session_ended',
  'usage_limit',
  'turn_cap',
] as const;

/** The reason why queued messages are not being delivered to an agent. */
export type HoldReason = (typeof HOLD_REASONS)[number];

export const messagesConfigSection = defineConfigSection({
  mail: z.strictObject({ maxTurnsPerHour: z.int().min(0).default(30) }).prefault({}),
});

export type MessagesConfig = z.output<typeof messagesConfigSection>;

const deliveryEventShape = { message_id: z.string(), agent_id: z.string() };

export const messageQueuedEvent = defineEvent('message.queued', 'Mail was sent', {
  message_id: z.string(),
  from: z.string(),
  to: z.string(),
  preview: z.string(),
});
export const messageTypedEvent = defineEvent(
  'message.typed',
  'Text was typed into a pane, and its runtime gave no receipt',
  deliveryEventShape,
);
export const messageDeliveredEvent = defineEvent('message.delivered', 'Mail has reached an agent', deliveryEventShape);
export const messageReadEvent = defineEvent('message.read', 'Mail was read', deliveryEventShape);
export const messageHeldEvent = defineEvent('message.held', 'Mail cannot be delivered to an agent yet', {
  agent_id: z.string(),
  reason: z.enum(['no_receipt', 'turn_cap', 'unrecognised']),
  detail: z.string(),
});

export interface MessagesDependencies extends CoreDependencies {
  config: ConfigReader<MessagesConfig>;
  agents: Agents;
  runtimes: Pick<Runtimes, 'findRuntime'>;
  briefing: SectionRegistry<Agent>;
  maskCredentials: (text: string) => string;
}

export interface MessagesContext extends MessagesDependencies {
  messageTable: Table<Message>;
  deliveryTable: Table<Delivery>;
  deliveriesByRecipient: TableIndex<Delivery>;
  /** The start times of recent automatic turns (turns that no user prompted), keyed by agent id. */
  turnTable: Table<{ times: number[] }>;
  /**
   * The current hold reason, keyed by agent id. Not persisted, because the next dispatch attempt recomputes the reason.
   */
  holdReasons: Map<string, HoldReason>;
}
