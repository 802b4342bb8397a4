import { z } from 'zod';
import { defineEvent } from '../framework/module.ts';
import { attentionItemSchema, decisionSchema, NOTIFICATION_KINDS } from './message.ts';

/** Present if the event occurred on another machine. */
const machine = z.string().optional();
const decisionShape = { ...decisionSchema.shape, machine };

export const attentionRaisedEvent = defineEvent(
  'attention.raised',
  'An item that needs the user was added to the attention list',
  attentionItemSchema.shape,
);
export const attentionListedEvent = defineEvent(
  'attention.listed',
  'A result, or an item that the user already knows of, was added to the attention list',
  attentionItemSchema.shape,
);
export const attentionSettledEvent = defineEvent('attention.settled', 'An item was removed from the attention list', {
  id: z.string().optional(),
  kind: z.enum(NOTIFICATION_KINDS).optional(),
  how: z.string(),
  machine,
});
export const userSendEvent = defineEvent('user.send', 'A message was accepted for delivery to the user', decisionShape);
export const userHeldEvent = defineEvent('user.held', 'A message is held for quiet hours or a rewrite', decisionShape);
export const userSuppressedEvent = defineEvent('user.suppressed', 'A message was not sent to the user', decisionShape);
export const userAddedEvent = defineEvent('user.added', 'A user was added', { name: z.string(), channel: z.string() });
export const userRemovedEvent = defineEvent('user.removed', 'A user was removed', { name: z.string() });
export const userRefusedEvent = defineEvent('user.refused', 'A sender who is not a user wrote on a channel', {
  channel: z.string(),
});
export const channelSentEvent = defineEvent('channel.sent', 'A channel accepted these messages', {
  channel: z.string(),
  messages: z.array(z.string()),
});
export const channelFailedEvent = defineEvent('channel.failed', 'A send to a channel failed', {
  channel: z.string(),
  cause: z.string(),
  failures: z.number(),
  given_up: z.number(),
});
export const outboundRefusedEvent = defineEvent('outbound.refused', 'The outbound guard denied an MCP tool call', {
  agent_id: z.string(),
  server: z.string(),
  tool: z.string(),
});

export const NOTIFICATION_EVENTS = [
  attentionRaisedEvent,
  attentionListedEvent,
  attentionSettledEvent,
  userSendEvent,
  userHeldEvent,
  userSuppressedEvent,
  userAddedEvent,
  userRemovedEvent,
  userRefusedEvent,
  channelSentEvent,
  channelFailedEvent,
  outboundRefusedEvent,
];
