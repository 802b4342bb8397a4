// The operations that show mail or wait: `inbox`, `sent`, `mail` and `wait`.
import { z } from 'zod';
import { type Call, requireAccess } from '../../framework/call.ts';
import type { Style } from '../../framework/command-output.ts';
import { waitForState } from '../../framework/dependencies.ts';
import { defineFlag, durationSchema } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import { type Member, memberSchema } from '../../protocol/member.ts';
import { createUsageError, ThrumError } from '../../util/errors.ts';
import { formatTable } from '../../util/table.ts';
import { formatSingleLine, quoteLines, truncateText } from '../../util/text.ts';
import { formatAge, formatDuration, getTimestamp } from '../../util/time.ts';
import {
  compareNewestFirst,
  listArchivedSenders,
  listNewestMessages,
  openReadArchive,
  openSentArchive,
} from '../archive.ts';
import { type Message, type MessagesContext, OPERATOR, type PendingDelivery } from '../context.ts';
import { describeSender } from '../envelope.ts';
import { describeHold } from '../holds.ts';
import { formatDeliveryId, hasQueuedInput, listUnreadMail, markRead } from '../mailbox.ts';
import { createUnknownMessageError, getMailboxName } from './send.ts';

/** The maximum total length of the unread bodies in one response. The remaining mail stays unread. */
const MAX_UNREAD_LENGTH = 8 * 2 ** 20;
const MAX_LOG_BODY_LENGTH = 10_000;
/** The mail statuses, ordered from least to most delivery progress. */
const MAIL_STATUSES = ['undelivered', 'queued', 'delivered', 'read'] as const;
const WAIT_CONDITIONS = ['idle', 'asleep', 'running'] as const;

const limitSchema = z.int().min(0).max(10_000).default(50);
const mailStatusSchema = z.enum(MAIL_STATUSES);
const mailViewSchema = z
  .object({
    message_id: z.string(),
    from: z.string(),
    to: z.string(),
    body: z.string(),
    sent_at: z.string(),
    reply_to: z.string().nullable(),
    status: mailStatusSchema,
  })
  .meta({ id: 'Mail' });
const recipientViewSchema = z.object({ agent_id: z.string(), status: mailStatusSchema, held: z.string().nullable() });

type MailView = z.output<typeof mailViewSchema>;
type RecipientView = z.output<typeof recipientViewSchema>;

export const readOperations = [
  defineOperation({
    name: 'inbox',
    group: 'messages',
    summary: 'Show your mail, and mark it as read',
    example: 'thrum inbox --unread',
    access: 'any',
    preApproved: true,
    mcp: { tool: 'inbox' },
    input: z.object({
      id: z.string().optional().describe('show only this message, with its complete body'),
      unread: defineFlag('omit messages that were already read'),
      peek: defineFlag('mark nothing as read'),
      limit: limitSchema.describe('the maximum number of read messages to show (50)'),
      agent: agentNameSchema.optional().describe("operator only: show this agent's mail, or `operator` for your own"),
    }),
    positionals: ['id'],
    output: () => z.object({ messages: z.array(mailViewSchema), unread: z.number() }),
    run: (context: MessagesContext, call, { id, unread: isUnreadOnly, peek, limit, agent }) => {
      const defaultOwner = call.caller.agentId ?? OPERATOR;
      const owner = agent ?? defaultOwner;
      if (owner !== defaultOwner) requireAccess(call, 'operator', `inbox --agent ${owner}`);
      // The archive also holds the mail of any earlier agent with the same id.
      const createdAt = owner === OPERATOR ? '' : context.agents.requireAgent(owner).createdAt;
      const unread = listUnreadMail(context, owner);
      const selected = limitTotalLength(unread.filter(({ message }) => id === undefined || message.id === id));
      const archive = openReadArchive(context, owner);
      const archived =
        id === undefined ? listNewestMessages(archive, isUnreadOnly ? 0 : limit).reverse() : [archive.find(id)];
      const readViews = archived.flatMap((message) =>
        message && message.sentAt >= createdAt && !selected.some((item) => item.message.id === message.id)
          ? [buildMailView(message, 'read')]
          : [],
      );
      if (id !== undefined && readViews.length + selected.length === 0) {
        throw createUnknownMessageError(id, [owner]);
      }
      if (!peek && (owner === defaultOwner || owner === OPERATOR)) markReadByCaller(context, call, selected);
      return { messages: [...readViews, ...selected.map(buildPendingView)], unread: unread.length };
    },
    format: ({ messages, unread }, style, { id }) => {
      const remainingCount = id === undefined ? unread - messages.filter(({ status }) => status !== 'read').length : 0;
      const text = formatMail(messages, style, id !== undefined) || 'No mail.';
      return remainingCount > 0 ? `${text}\n${remainingCount} more unread: run the command again.` : text;
    },
  }),
  defineOperation({
    name: 'sent',
    group: 'messages',
    summary: 'Show the mail that you sent, with its delivery status',
    example: 'thrum sent',
    access: 'any',
    preApproved: true,
    input: z.object({
      limit: limitSchema.describe('the maximum number of messages to show that everyone has read (50)'),
    }),
    output: () => z.object({ messages: z.array(mailViewSchema.extend({ recipients: z.array(recipientViewSchema) })) }),
    run: (context: MessagesContext, call, { limit }) => {
      const sender = getMailboxName(context, call);
      const stored = context.messageTable.list().filter(({ from, kind }) => from === sender && kind === 'mail');
      const createdAt = context.agents.table.get(sender)?.createdAt ?? '';
      const archived = listCompletedMail(context, sender, limit).filter(({ sentAt }) => sentAt >= createdAt);
      const messages = [...archived.reverse(), ...stored].sort((a, b) => compareNewestFirst(b, a));
      return { messages: messages.map((message) => buildProgressView(context, message)) };
    },
    format: ({ messages }, { nowMs }) =>
      formatTable(
        messages.map(({ message_id, to, status, sent_at, body, recipients }) => {
          const held = recipients.find((recipient) => recipient.held)?.held;
          const progress = held ? `${status}: ${held}` : status;
          return [message_id, `to ${to}`, progress, formatAge(sent_at, nowMs), formatSingleLine(body, 50)];
        }),
      ) || 'Nothing sent.',
  }),
  defineOperation({
    name: 'wait',
    group: 'messages',
    summary: 'Wait for mail, or for an agent to be idle or asleep',
    example: 'thrum wait --agent api --until idle --timeout 10m',
    access: 'any',
    preApproved: true,
    mcp: { tool: 'wait' },
    input: z.object({
      timeout: durationSchema.prefault('30s').describe('exit with status 1 after this duration (30s)'),
      agent: agentNameSchema.optional().describe('wait for this agent instead of for mail'),
      until: z.enum(WAIT_CONDITIONS).optional().describe('the state of --agent to wait for (idle)'),
    }),
    output: () => z.union([z.object({ messages: z.array(mailViewSchema) }), memberSchema]),
    run: async (context: MessagesContext, call, { timeout, agent, until }) => {
      if (until && !agent) throw createUsageError(`--until ${until} requires --agent, which is not set.`, 'wait');
      const condition = until ?? 'idle';
      const result = await (agent
        ? waitForState(context.store, call.signal, timeout, () => findMemberInCondition(context, agent, condition))
        : waitForMail(context, call, timeout));
      if (result) return result;
      const failure = agent ? `Agent "${agent}" was not ${condition}` : 'No mail arrived';
      throw new ThrumError(
        'timeout',
        `${failure} within ${formatDuration(timeout)}.`,
        'Wait again, or pass a longer --timeout.',
      );
    },
    format: (result, style, { until = 'idle' }) =>
      'messages' in result ? formatMail(result.messages, style) : `${result.agent_id} is ${until}.`,
  }),
  defineOperation({
    name: 'mail',
    group: 'messages',
    summary: "Show all of the team's mail, newest first, without marking it as read",
    example: 'thrum mail --limit 20',
    access: 'operator',
    allowInvalidConfig: true,
    input: z.object({ limit: z.int().min(1).max(10_000).default(50).describe('the number of messages to show (50)') }),
    output: () =>
      z.object({ messages: z.array(mailViewSchema.extend({ clipped: z.boolean(), unread_by: z.array(z.string()) })) }),
    run: (context: MessagesContext, _call, { limit }) => {
      const isUnreadBy = (id: string, name: string): boolean => context.deliveryTable.has(formatDeliveryId(id, name));
      const stored = context.messageTable.list().filter(({ kind }) => kind === 'mail');
      const archived = listArchivedSenders(context).flatMap((sender) => listCompletedMail(context, sender, limit));
      const messages = [...stored.reverse(), ...archived]
        .sort(compareNewestFirst)
        // The operator's unread mail is included even beyond `limit`.
        .filter(({ id }, index) => index < limit || isUnreadBy(id, OPERATOR))
        .map((message) => ({
          ...buildMailView(message, buildProgressView(context, message).status),
          body: truncateText(message.body, MAX_LOG_BODY_LENGTH),
          clipped: message.body.length > MAX_LOG_BODY_LENGTH,
          unread_by: message.recipients.filter((name) => isUnreadBy(message.id, name)),
        }));
      return { messages };
    },
    format: ({ messages }) =>
      formatTable(
        messages.map(({ sent_at, from, to, status, body }) => [sent_at, from, to, status, formatSingleLine(body, 80)]),
      ) || 'No mail.',
  }),
];

async function waitForMail(
  context: MessagesContext,
  call: Call,
  timeoutMs: number,
): Promise<{ messages: MailView[] } | undefined> {
  const { agentId } = call.caller;
  const reader = getMailboxName(context, call);
  const startedAt = getTimestamp(context.clock);
  const listUnseenMail = (name: string): PendingDelivery[] =>
    listUnreadMail(context, name).filter(({ delivery }) => !delivery.shown);
  const pending = await waitForState(context.store, call.signal, timeoutMs, () => {
    let unseen = listUnseenMail(reader);
    // In an agent's worktree, the operator also receives that agent's mail, except mail that the operator sent before
    // this call.
    if (unseen.length === 0 && agentId && agentId !== reader) {
      unseen = listUnseenMail(agentId).filter(({ message }) => message.from !== OPERATOR || message.sentAt > startedAt);
    }
    return unseen.length > 0 ? limitTotalLength(unseen) : undefined;
  });
  if (!pending) return undefined;
  markReadByCaller(context, call, pending);
  return { messages: pending.map(buildPendingView) };
}

/** Returns the view of `agentId` if it satisfies `condition`. Throws `not_running` if it has failed or is lost. */
function findMemberInCondition(
  context: MessagesContext,
  agentId: string,
  condition: (typeof WAIT_CONDITIONS)[number],
): Member | undefined {
  const { agents } = context;
  const remoteAgents = agents.remoteAgents.current;
  const remoteMember = remoteAgents.hasAgent(agentId) ? remoteAgents.findMember(agentId) : undefined;
  const { state, activity } = remoteMember ?? agents.requireAgent(agentId);
  if (state === 'failed' || state === 'lost') {
    const message = `Agent "${agentId}" cannot become ${condition}, because its state is ${state}.`;
    throw new ThrumError('not_running', message, `Run \`thrum wake ${agentId}\` to start the agent.`);
  }
  // An agent with pending work is not idle. Otherwise a `wait` directly after a `send` would return too early.
  const isSatisfied =
    condition === 'idle'
      ? state === 'running' && activity === 'idle' && !agents.tasks.has(agentId) && !hasQueuedInput(context, agentId)
      : state === condition;
  if (!isSatisfied || remoteMember?.reachable === false) return undefined;
  return remoteMember ?? agents.buildMember(agents.requireAgent(agentId));
}

/**
 * Marks `pending` as read. Skips mail for another recipient that has not seen the body, because that mail must still be
 * delivered.
 */
function markReadByCaller(context: MessagesContext, call: Call, pending: readonly PendingDelivery[]): void {
  const readable = pending.filter(
    ({ delivery }) =>
      delivery.agent === getMailboxName(context, call) || (delivery.status === 'delivered' && delivery.shown),
  );
  markRead(context, readable);
}

/** Returns the newest `limit` messages from `sender` that have no pending delivery. */
function listCompletedMail(context: MessagesContext, sender: string, limit: number): Message[] {
  return listNewestMessages(openSentArchive(context, sender), limit, ({ id }) => !context.messageTable.has(id));
}

/** Returns the longest prefix of `pending` whose bodies total at most `MAX_UNREAD_LENGTH`. */
function limitTotalLength(pending: readonly PendingDelivery[]): PendingDelivery[] {
  let totalLength = 0;
  return pending.filter(({ message }) => {
    totalLength += message.body.length;
    return totalLength <= MAX_UNREAD_LENGTH;
  });
}

function buildMailView({ id, from, to, body, sentAt, replyTo }: Message, status: MailView['status']): MailView {
  return { message_id: id, from, to, body, sent_at: sentAt, reply_to: replyTo, status };
}

function buildPendingView({ message, delivery }: PendingDelivery): MailView {
  return buildMailView(message, delivery.status);
}

/**
 * Returns the view of `message` with a status for each recipient. The overall status is the earliest of these in
 * `MAIL_STATUSES`.
 */
function buildProgressView(context: MessagesContext, message: Message): MailView & { recipients: RecipientView[] } {
  const recipients = message.recipients.map((agentId): RecipientView => {
    const status =
      context.deliveryTable.get(formatDeliveryId(message.id, agentId))?.status ??
      (message.undelivered?.includes(agentId) ? 'undelivered' : 'read');
    return { agent_id: agentId, status, held: status === 'queued' ? describeHold(context, agentId) : null };
  });
  const overallStatus = MAIL_STATUSES.find((candidate) => recipients.some(({ status }) => status === candidate));
  return { ...buildMailView(message, overallStatus ?? 'read'), recipients };
}

/** Formats unread mail with its complete body. Read mail gets one line, unless `isExpanded` is true. */
function formatMail(messages: readonly MailView[], { colorize, nowMs }: Style, isExpanded = false): string {
  const texts = messages.map(({ message_id, from, body, sent_at, status, reply_to }) => {
    const age = formatAge(sent_at, nowMs);
    if (status === 'read' && !isExpanded) {
      return colorize('dim', `${message_id} from ${from}, ${age}: ${formatSingleLine(body, 80)}`);
    }
    return `[${message_id} from ${describeSender(from)}; ${age}${reply_to ? `; in reply to ${reply_to}` : ''}]\n${quoteLines(body)}`;
  });
  return texts.join('\n');
}
