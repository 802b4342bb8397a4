// The operations that queue messages: `send`, `reply` and `tmux send`.
import { z } from 'zod';
import { hasRuntime } from '../../agents/index.ts';
import type { Call } from '../../framework/call.ts';
import { waitForState } from '../../framework/dependencies.ts';
import { longTextSchema } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import { createUsageError, ThrumError } from '../../util/errors.ts';
import { suggestNames } from '../../util/suggest-names.ts';
import { formatList } from '../../util/text.ts';
import { openReadArchive } from '../archive.ts';
import { type Message, type MessagesContext, messageTypedEvent, OPERATOR } from '../context.ts';
import { describeHold } from '../holds.ts';
import { enqueueMessage, formatDeliveryId } from '../mailbox.ts';

const EVERYONE = 'everyone';
/** `tmux send` waits this long for a receipt before it reports the current status. */
const RAW_RECEIPT_TIMEOUT_MS = 3000;

const bodySchema = longTextSchema.refine((body) => body.trim() !== '', 'is empty').describe('the message');

const sendResultSchema = z
  .object({
    message_id: z.string(),
    from: z.string(),
    recipients: z.array(z.string()),
    status: z.literal('queued'),
    parked: z.array(z.string()).describe('the recipients that are not running, or whose machine is offline'),
  })
  .meta({ id: 'SendResult' });
type SendResult = z.output<typeof sendResultSchema>;

export const sendOperations = [
  defineOperation({
    name: 'send',
    group: 'messages',
    summary: 'Send mail to an agent, a role or everyone',
    example: 'thrum send "The schema is merged" --to @api',
    access: 'any',
    preApproved: true,
    mcp: { tool: 'send' },
    input: z.object({
      text: bodySchema,
      to: z
        .preprocess((to) => (typeof to === 'string' ? [to] : to), z.array(z.string()).min(1))
        .describe('@name, a role, @everyone or @operator'),
    }),
    positionals: ['text'],
    text: 'text',
    output: () => sendResultSchema,
    run: (context: MessagesContext, call, { text, to }) => {
      const addresses = to
        .flatMap((list) => list.split(/[,\s]+/))
        .filter(Boolean)
        .map((name) => agentNameSchema.parse(name));
      if (addresses.length === 0) throw createUsageError('--to is empty; expected an agent or a role.', 'send');
      return sendMail(context, call, addresses, text);
    },
    format: formatSendResult,
  }),
  defineOperation({
    name: 'reply',
    group: 'messages',
    summary: 'Reply to a message that you received',
    example: 'thrum reply m_k3v9x2m1q7 "Done"',
    access: 'any',
    preApproved: true,
    input: z.object({ id: z.string().describe('the id of the message'), text: bodySchema }),
    positionals: ['id', 'text'],
    text: 'text',
    output: () => sendResultSchema,
    run: (context: MessagesContext, call, { id, text }) =>
      sendMail(context, call, [requireReceivedMail(context, call, id).from], text, id),
    format: formatSendResult,
  }),
  defineOperation({
    name: 'tmux.send',
    group: 'start',
    summary: "Type raw text into an agent's input box, when it is idle and has no draft",
    example: 'thrum tmux send api /compact',
    access: 'operator',
    input: z.object({ session: agentNameSchema.describe('the name of the session or of its agent'), text: bodySchema }),
    positionals: ['session', 'text'],
    text: 'text',
    output: () =>
      z.object({
        message_id: z.string(),
        agent_id: z.string(),
        status: z.string().describe('delivered, typed, queued or dropped'),
        held: z.string().nullable(),
      }),
    run: (context: MessagesContext, call, { session, text }) => sendRawText(context, call, session, text),
    format: ({ agent_id, status, held }) =>
      ({
        delivered: `Delivered to ${agent_id}.`,
        typed: `Typed into the pane of ${agent_id}. Its runtime reported no receipt, which is normal for a slash command.`,
        queued: `Queued until ${agent_id} can accept input${held ? `: ${held}` : ''}.`,
        dropped: `Delivery to ${agent_id} is unconfirmed, because its runtime has exited.`,
      })[status] ?? '',
  }),
];

/** Returns the name under which the caller sends and reads mail: its agent id, or `operator`. */
export function getMailboxName({ agents }: MessagesContext, call: Call): string {
  return (agents.isActingAsAgent(call) && call.caller.agentId) || OPERATOR;
}

export function createUnknownMessageError(messageId: string, mailboxNames: readonly string[]): ThrumError {
  const message = `Message "${messageId}" is not in the mailbox of ${mailboxNames.join(' or ')}.`;
  return new ThrumError('unknown_message', message, 'See `thrum inbox`.');
}

function sendMail(
  context: MessagesContext,
  call: Call,
  addresses: string[],
  body: string,
  replyTo?: string,
): SendResult {
  const from = getMailboxName(context, call);
  const recipients = [...new Set(addresses.flatMap((address) => resolveRecipients(context, address, from)))];
  const { id } = context.store.transact((transaction) =>
    enqueueMessage(context, transaction, { kind: 'mail', from, to: addresses.join(', '), recipients, body, replyTo }),
  );
  const parked = recipients.filter((name) => name !== OPERATOR && !isAgentRunning(context, name));
  return { message_id: id, from, recipients, status: 'queued', parked };
}

/** Returns the agents for `address`. An agent id takes precedence over a role. A group excludes `sender`. */
function resolveRecipients({ agents }: MessagesContext, address: string, sender: string): string[] {
  if (address === OPERATOR || agents.isInTeam(address)) return [address];
  const remoteAgents = agents.remoteAgents.current.listMembers().map(({ agent_id, role }) => ({ id: agent_id, role }));
  const allAgents = [...agents.table.list(), ...remoteAgents];
  const groupIds = allAgents.filter(({ role }) => address === EVERYONE || role === address).map(({ id }) => id);
  const recipients = groupIds.filter((id) => id !== sender);
  if (recipients.length > 0) return recipients;
  if (groupIds.length > 0 || address === EVERYONE) {
    const message = `@${address} has no member other than the sender, "${sender}".`;
    throw new ThrumError('no_recipient', message, '`thrum team` lists the agents.');
  }
  const validAddresses = new Set([...allAgents.flatMap(({ id, role }) => [id, role]), EVERYONE, OPERATOR]);
  const suggestions = suggestNames(address, [...validAddresses]);
  const question = suggestions.length > 0 ? ` Did you mean @${suggestions.join(' or @')}?` : '';
  throw new ThrumError(
    'unknown_recipient',
    `Recipient "${address}" is neither an agent nor a role.${question}`,
    '`thrum team` lists the agents and their roles.',
    { near: suggestions },
  );
}

function isAgentRunning({ agents }: MessagesContext, agentId: string): boolean {
  const remoteMember = agents.remoteAgents.current.findMember(agentId);
  return (agents.table.get(agentId) ?? (remoteMember?.reachable ? remoteMember : undefined))?.state === 'running';
}

/**
 * Returns the mail `messageId` from the caller's mailbox. If the operator calls from an agent's worktree, also searches
 * that agent's mailbox. Throws `unknown_message` if the mail is not found.
 */
function requireReceivedMail(context: MessagesContext, call: Call, messageId: string): Message {
  const mailboxNames = [...new Set([getMailboxName(context, call), call.caller.agentId ?? OPERATOR])];
  const stored = context.messageTable.get(messageId);
  if (stored?.kind === 'mail' && stored.recipients.some((name) => mailboxNames.includes(name))) return stored;
  const archived = mailboxNames.map((name) => openReadArchive(context, name).find(messageId)).find(Boolean);
  if (archived) return archived;
  throw createUnknownMessageError(messageId, mailboxNames);
}

async function sendRawText(
  context: MessagesContext,
  call: Call,
  session: string,
  body: string,
): Promise<{ message_id: string; agent_id: string; status: string; held: string | null }> {
  const { store, agents, deliveryTable } = context;
  const agent = agents.requireAgentBySession(session);
  const { id, startedAt, state } = agent;
  if (!hasRuntime(agent)) {
    throw new ThrumError(
      'no_tmux_session',
      `Agent "${id}" has no runtime in a tmux pane to type into; its state is ${state}.`,
      `Use \`thrum send --to ${id}\`, which queues the message until the agent runs.`,
    );
  }
  const message = store.transact((transaction) =>
    enqueueMessage(
      context,
      transaction,
      { kind: 'raw', from: OPERATOR, to: id, recipients: [id], body },
      { onlyIn: startedAt },
    ),
  );
  const deliveryId = formatDeliveryId(message.id, id);
  const { seq } = store;
  if (agent.activity !== 'working') {
    await waitForState(store, call.signal, RAW_RECEIPT_TIMEOUT_MS, () => !deliveryTable.has(deliveryId) || undefined);
  }
  const getStatus = (): string => {
    const delivery = deliveryTable.get(deliveryId);
    if (delivery) return delivery.handedIn ? 'typed' : 'queued';
    if (agents.table.get(id)?.state !== 'running') return 'dropped';
    const events = store.eventsSince(seq) ?? [];
    const hadNoReceipt = events.some(
      ({ type, data }) => type === messageTypedEvent.type && data.message_id === message.id,
    );
    return hadNoReceipt ? 'typed' : 'delivered';
  };
  const status = getStatus();
  return { message_id: message.id, agent_id: id, status, held: status === 'queued' ? describeHold(context, id) : null };
}

function formatSendResult({ message_id, recipients, parked }: SendResult): string {
  const summary = `Queued ${message_id} for ${formatList(recipients)}.`;
  if (parked.length === 0) return summary;
  const predicate =
    parked.length === 1
      ? 'is not running, and will receive it when it starts'
      : 'are not running, and will receive it when they start';
  return `${summary} ${formatList(parked)} ${predicate}.`;
}
