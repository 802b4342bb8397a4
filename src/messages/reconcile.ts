// Reacts to changes of an agent or its mailbox: expiry, wake on mail, reminders and dispatch.
import { type Agent, canAutoWake, hasRuntime } from '../agents/index.ts';
import type { RuntimeEvent } from '../runtimes/index.ts';
import { formatCount } from '../util/text.ts';
import { DAY, MINUTE } from '../util/time.ts';
import { type MessagesContext, OPERATOR, type PendingDelivery } from './context.ts';
import { type MessageDispatcher, recordReceipt } from './dispatcher.ts';
import { hasReachedTurnCap, recordAutomaticTurn, setHold } from './holds.ts';
import {
  bounceMail,
  commitPrompt,
  deleteDeliveries,
  listPendingDeliveries,
  listUnreadMail,
  markRead,
  updateDeliveries,
} from './mailbox.ts';

/** The delays after delivery at which an agent is reminded to read mail that was delivered as a preview. */
const REMINDER_DELAYS_MS = [10 * MINUTE, 60 * MINUTE];
/**
 * The delay after delivery at which mail is marked as read, if the recipient has completed a turn since seeing the
 * body.
 */
const AUTO_READ_DELAY_MS = DAY;

/**
 * Processes the pending deliveries of `agentId`: deletes expired deliveries, wakes the agent for new mail, marks old
 * mail as read, queues a due reminder and schedules a dispatch. Idempotent.
 */
export function reconcileMailbox(context: MessagesContext, dispatcher: MessageDispatcher, agentId: string): void {
  const { agents, store } = context;
  if (agentId === OPERATOR || agents.remoteAgents.current.hasAgent(agentId)) return;
  const pending = listPendingDeliveries(context, agentId);
  if (pending.length === 0) return;
  const agent = agents.table.get(agentId);
  if (!agent) bounceMail(context, agentId, pending);
  const expired = pending.filter((item) => !agent || hasRunEnded(agent, item));
  store.transact((transaction) => deleteDeliveries(context, transaction, expired));
  if (agent?.state === 'asleep') wakeForMail(context, agent, pending);
  if (agent?.state !== 'running') return;
  const processed = pending.filter((item) => item.delivery.digested && getAgeMs(context, item) > AUTO_READ_DELAY_MS);
  markRead(context, processed);
  if (agent.activity === 'idle') sendDueReminder(context, agent, pending);
  dispatcher.schedule(agentId);
}

export function handleRuntimeEvent(context: MessagesContext, agent: Agent, event: RuntimeEvent): void {
  if (event.type === 'ready') enqueueFirstPrompt(context, agent);
  if (event.type === 'prompt') recordReceipt(context, agent, event.prompt);
  if (event.type !== 'stop' || event.error) return;
  const processed = listUnreadMail(context, agent.id).filter(({ delivery }) => delivery.shown && !delivery.digested);
  updateDeliveries(context, processed, { digested: true });
}

/** Queues the first prompt of `agent` if its runtime cannot accept a prompt at launch. */
function enqueueFirstPrompt(context: MessagesContext, agent: Agent): void {
  if (!hasRuntime(agent)) return;
  const text = context.runtimes.findRuntime(agent.runtime)?.readFirstPrompt?.(context.agents.getRunningSession(agent));
  if (!text) return;
  commitPrompt(context, { to: agent.id, text, key: 'opening', onlyIn: agent.startedAt, urgent: true });
}

/** Returns whether the message is valid for only one run of `agent`, and that run has ended. */
function hasRunEnded({ startedAt, state }: Agent, { delivery, message }: PendingDelivery): boolean {
  const run = delivery.onlyIn ?? (message.kind === 'raw' ? delivery.handedIn : undefined);
  return run !== undefined && (run !== startedAt || (state !== 'running' && state !== 'starting'));
}

/** Returns the time since delivery, or `NaN` for a message that is still queued. */
function getAgeMs({ clock }: MessagesContext, { delivery }: PendingDelivery): number {
  return clock.now() - Date.parse(delivery.deliveredAt ?? '');
}

/** Queues one reminder that covers all previewed mail in `pending`, if at least one message is due for a reminder. */
function sendDueReminder(context: MessagesContext, agent: Agent, pending: readonly PendingDelivery[]): void {
  const previewed = pending.filter(({ delivery }) => delivery.status === 'delivered' && !delivery.shown);
  const countElapsedDelays = (item: PendingDelivery): number =>
    REMINDER_DELAYS_MS.filter((delayMs) => getAgeMs(context, item) > delayMs).length;
  if (!previewed.some((item) => countElapsedDelays(item) > (item.delivery.reminders ?? 0))) return;
  for (const item of previewed) {
    const reminders = Math.max(countElapsedDelays(item), (item.delivery.reminders ?? 0) + 1);
    updateDeliveries(context, [item], { reminders });
  }
  const text = `You have ${formatCount(previewed.length, 'long message')} unread. Run \`thrum inbox --unread\`.`;
  commitPrompt(context, { to: agent.id, text, key: 'reminder', onlyIn: agent.startedAt });
}

function wakeForMail(context: MessagesContext, agent: Agent, pending: readonly PendingDelivery[]): void {
  const queued = pending.filter(
    ({ delivery, message }) => delivery.status === 'queued' && (message.kind === 'mail' || message.from === OPERATOR),
  );
  if (queued.length === 0 || !canAutoWake(agent, 'mail')) return;
  const isFromOperator = queued.some(({ message }) => message.from === OPERATOR);
  if (!isFromOperator && hasReachedTurnCap(context, agent.id)) setHold(context, agent.id, 'turn_cap');
  else if (context.agents.tryAutoWake(agent.id, 'mail') && !isFromOperator) {
    context.store.transact((transaction) => recordAutomaticTurn(context, transaction, agent.id));
  }
}
