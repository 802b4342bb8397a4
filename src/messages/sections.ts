// The sections that this module adds to the briefing and to `thrum status`.
import { z } from 'zod';
import type { Agent } from '../agents/index.ts';
import type { BriefingRequest, BriefingSection, SectionContent } from '../briefing/index.ts';
import { defineStatusSection } from '../framework/module.ts';
import { formatCount, formatSingleLine } from '../util/text.ts';
import { HOLD_REASONS, type MessagesContext, OPERATOR, type PendingDelivery } from './context.ts';
import { formatEnvelope, isSentInline } from './envelope.ts';
import { HOLD_DESCRIPTIONS } from './holds.ts';
import { listPendingDeliveries, listRecipientIds, listUnreadMail, markDelivered } from './mailbox.ts';

/** The part of the byte budget that is reserved for the line that counts the omitted messages. */
const SUMMARY_BYTES = 200;

export const mailStatusSection = defineStatusSection({
  name: 'mail',
  order: 30,
  output: () =>
    z.object({
      unread: z.number(),
      held: z.array(z.object({ agent_id: z.string(), queued: z.number(), reason: z.enum(HOLD_REASONS) })),
    }),
  read: (context: MessagesContext) => ({
    unread: listUnreadMail(context, OPERATOR).length,
    held: listRecipientIds(context).flatMap((agentId) => {
      const reason = context.holdReasons.get(agentId);
      const queued = listPendingDeliveries(context, agentId).filter(({ delivery }) => delivery.status === 'queued');
      return reason && queued.length > 0 ? [{ agent_id: agentId, queued: queued.length, reason }] : [];
    }),
  }),
  format: ({ unread, held }, { colorize }) =>
    [
      ...(unread > 0 ? [`${formatCount(unread, 'message')} for the operator: \`thrum inbox --agent operator\`.`] : []),
      ...held.map(({ agent_id, queued, reason }) =>
        colorize('yellow', `${formatCount(queued, 'message')} held for ${agent_id}: ${HOLD_DESCRIPTIONS[reason]}.`),
      ),
    ].join('\n'),
});

export function createMailBriefingSection(context: MessagesContext): BriefingSection<Agent> {
  return {
    title: 'Unread Mail',
    order: 40,
    needsReceipt: true,
    triggers: ['start', 'compact'],
    limitation: 'Mail that you have read is not here, nor is any sent after this moment; `thrum inbox` has both.',
    render: (request) => renderUnreadMail(context, request),
  };
}

/** Renders the new messages oldest first, and then the processed ones newest first, until the budget is used. */
function renderUnreadMail(
  context: MessagesContext,
  { agent, budgetBytes, trigger }: BriefingRequest<Agent>,
): SectionContent | undefined {
  // A queued message that was dispatched to this run is excluded, because the agent would receive it twice.
  const pending = listPendingDeliveries(context, agent?.id ?? '').filter(
    ({ delivery, message }) =>
      message.kind !== 'raw' &&
      delivery.onlyIn === undefined &&
      (delivery.status === 'delivered' ||
        (delivery.handedIn !== agent?.startedAt && (trigger !== 'compact' || message.kind === 'mail'))),
  );
  if (pending.length === 0) return undefined;
  const included: PendingDelivery[] = [];
  const texts: string[] = [];
  let remainingBytes = budgetBytes - SUMMARY_BYTES;
  for (const item of [...pending.filter(isNewMessage), ...pending.filter((item) => !isNewMessage(item)).reverse()]) {
    const text = formatBriefingEntry(item);
    remainingBytes -= Buffer.byteLength(text) + 1;
    if (remainingBytes < 0) break;
    texts.push(text);
    included.push(item);
  }
  const omittedCount = pending.length - included.length;
  if (omittedCount > 0) {
    texts.push(`${formatCount(omittedCount, 'more message')} did not fit. Run \`thrum inbox --unread\`.`);
  }
  // A compaction does not always start a turn, so new mail stays queued for the dispatcher.
  const delivered = trigger === 'compact' ? [] : included.filter(isNewMessage);
  return {
    text: texts.join('\n'),
    callsForAction: delivered.length > 0,
    onDelivered: () => markDelivered(context, delivered, isSentInline),
  };
}

function isNewMessage({ delivery }: PendingDelivery): boolean {
  return !delivery.digested;
}

function formatBriefingEntry({ delivery, message }: PendingDelivery): string {
  const { id, from, body } = message;
  if (delivery.digested) return `- Seen before, ${id} from ${from}: "${formatSingleLine(body, 100)}"`;
  const warning = '\n(This was typed to you before, with no receipt. You may have acted on it.)';
  return formatEnvelope(message) + (delivery.unconfirmed ? warning : '');
}
