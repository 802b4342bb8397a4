// Interprets what users send to the bot: answers to attention items, mail for agents, and status requests.
import { createInternalCall } from '../../framework/call.ts';
import { serializeError } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';
import { answerItem, listItems, runOperation } from '../attention.ts';
import type { NotificationsContext } from '../context.ts';
import { userRefusedEvent } from '../events.ts';
import type { AttentionItem } from '../message.ts';
import { emitNotification } from '../routing.ts';

export interface InboundMessage {
  /** The sender's address, as authenticated by the service. */
  channel: string;
  text: string;
  /** The service's id for the message that this message replies to. */
  repliedPost?: number | undefined;
}

const MAX_LISTED_ITEM_COUNT = 10;
const HELP_TEXT = [
  'Reply to a question to answer it. Or send:',
  '/attention for what needs you',
  '/team for who is doing what',
  '/send name text to write to an agent',
].join('\n');

/** Runs the command in `message`, and queues the reply. Only local users are authorized; shared users are not. */
export async function handleInboundMessage(context: NotificationsContext, message: InboundMessage): Promise<void> {
  const { channel } = message;
  const user = context.userTable.get(channel);
  if (!user) return rejectSender(context, channel);
  const sendReply = (text: string, item?: AttentionItem): void => {
    const replyTo = { channel, item: item && { id: item.id, key: item.key } };
    emitNotification(context, { kind: 'reply', text, replyTo });
  };
  if (!/^\/attention\b/.test(message.text)) {
    return sendReply(await runCommand(context, message, user.name).catch((error) => serializeError(error).message));
  }
  const items = listItems(context);
  const omittedCount = items.length - MAX_LISTED_ITEM_COUNT;
  for (const item of items.slice(0, MAX_LISTED_ITEM_COUNT))
    sendReply(`${item.agent_id ?? 'thrum'}: ${item.text}`, item);
  if (omittedCount > 0) sendReply(`${omittedCount} more wait behind these.`);
  if (items.length === 0) sendReply('Nothing needs you.');
}

/** Returns the text of the reply. */
async function runCommand(
  context: NotificationsContext,
  { channel, text, repliedPost }: InboundMessage,
  userName: string,
): Promise<string> {
  const call = createInternalCall(context, `user ${userName}`);
  const [, itemId, answer = ''] = /^\/answer (\S+) (.+)$/s.exec(text) ?? [];
  if (itemId) return answerItem(context, call, itemId, answer, userName);
  const [, recipient, body] = /^(?:\/send +@?|@)(\S+)\s+(.+)$/s.exec(text) ?? [];
  if (recipient && (repliedPost === undefined || text.startsWith('/'))) {
    await runOperation(context, call, 'send', { to: recipient, text: body });
    return `Queued for ${recipient}.`;
  }
  if (/^\/team\b/.test(text)) return formatTeam(context);
  if (repliedPost === undefined) return HELP_TEXT;
  const item = listItems(context).find(({ posts }) => posts?.includes(`${channel}:${repliedPost}`));
  return item ? answerItem(context, call, item.id, text, userName) : `That message has no open question.\n${HELP_TEXT}`;
}

function formatTeam({ agents }: NotificationsContext): string {
  const lines = agents.listMembers().map(({ agent_id, state, activity, waiting_for, intent }) => {
    const detail = waiting_for ?? intent;
    return `${agent_id}: ${state === 'running' ? activity : state}${detail ? `, ${formatSingleLine(detail, 80)}` : ''}`;
  });
  return lines.join('\n') || 'There are no agents.';
}

/** Sends no reply, and emits `user.refused` once for each `channel`, so that a sender cannot fill the journal. */
function rejectSender({ store, log, unauthorizedSenders }: NotificationsContext, channel: string): void {
  log.warn({ channel }, 'refused a sender who is not a user; authorize the account with `thrum user add`');
  if (unauthorizedSenders.has(channel)) return;
  unauthorizedSenders.add(channel);
  store.transact((transaction) => transaction.emit(userRefusedEvent, { channel }));
}
