// Notifications are the only path from thrum to the user. A message is moderated, routed and logged, may get an item on
// the attention list, and waits in an outbox until each channel accepts it. This module also receives users' answers,
// and denies agents the tools with which they could send messages as the user.
import { type BoundFunctions, bindContext, runInBackground } from '../framework/dependencies.ts';
import { createModule, type Lifecycle, type Module, type ModuleDefinition } from '../framework/module.ts';
import { shiftTableTimes } from '../framework/time-shift.ts';
import type { ToolUse } from '../runtimes/index.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { awaitWithTimeout } from '../util/async.ts';
import { truncateText } from '../util/text.ts';
import { MINUTE, SECOND } from '../util/time.ts';
import { handleTurnEnd, hasIncident, raiseDueIncidents, startAgentAlerts } from './agent-alerts.ts';
import { addItemPosts, createItem, isAnswerable, listItems, queueAnswer, resolveItem } from './attention.ts';
import { attentionOperations, attentionStatusSection } from './attention-operations.ts';
import { createContext, type NotificationsContext, type NotificationsDependencies, type User } from './context.ts';
import { archiveExpiredDecisions, iterateDecisions } from './decision-log.ts';
import { NOTIFICATION_EVENTS, outboundRefusedEvent } from './events.ts';
import { LossAlerts } from './loss-alerts.ts';
import type { AttentionItem, OutboxEntry } from './message.ts';
import { moderateMessage, releaseExpiredMessages, sendNotification } from './moderation.ts';
import { startOperatorMailAlerts } from './operator-mail.ts';
import { deleteOutboxEntries, isEntryObsolete, listChannelNames, putOutboxEntries } from './outbox.ts';
import { createOutboxFlusher } from './outbox-sender.ts';
import { addItemSilently, emitNotification } from './routing.ts';
import { createBriefingSections, createStyleFileBackup } from './style-file.ts';
import { createPollerReconciler } from './telegram/polling-monitor.ts';
import { findDenyReason } from './tool-guard/index.ts';
import { deleteUser, userOperations } from './users.ts';

export { getAgentItemKey } from './agent-alerts.ts';
export { formatAnswer, isAnswerable } from './attention.ts';
export { maskCredentials, type NotificationsConfig, notificationsConfigSection } from './config.ts';
export type {
  NotificationLeader,
  NotificationsDependencies,
  RemoteNotifications,
  TransactionWriter,
  User,
} from './context.ts';
export {
  attentionListedEvent,
  attentionRaisedEvent,
  attentionSettledEvent,
  userHeldEvent,
  userSendEvent,
  userSuppressedEvent,
} from './events.ts';
export * from './message.ts';
export { formatNotificationResult } from './moderation.ts';
export { LEADER_CHANNEL } from './outbox.ts';

const ARCHIVE_INTERVAL_MS = MINUTE;
const STOP_TIMEOUT_MS = 3 * SECOND;
const MAX_PROMPT_LENGTH = 2000;

export const notificationsDefinition: ModuleDefinition<NotificationsContext> = {
  operations: [...attentionOperations, ...userOperations],
  statusSections: [attentionStatusSection],
  events: NOTIFICATION_EVENTS,
};

const API = {
  emitNotification,
  moderateMessage,
  sendNotification,
  addItemSilently,
  resolveItem,
  createItem,
  listItems,
  addItemPosts,
  queueAnswer,
  hasIncident,
  iterateDecisions,
  recordDeniedTool,
  listChannelNames,
  isEntryObsolete,
  putOutboxEntries,
  deleteOutboxEntries,
  deleteUser,
};

export interface Notifications extends BoundFunctions<typeof API>, Pick<NotificationsContext, 'hooks' | 'ports'> {
  module: Module;
  /** The local attention items, by `key`. */
  attentionItems: ReadonlyTable<AttentionItem>;
  outboxEntries: ReadonlyTable<OutboxEntry>;
  /** The local users, by `channel`. */
  users: ReadonlyTable<User>;
}

export function createNotifications(dependencies: NotificationsDependencies): Notifications {
  const context = createContext(dependencies);
  for (const section of createBriefingSections(context.root)) context.briefing.addSection(section);
  registerAgentHooks(context);
  return {
    ...bindContext(context, API),
    module: createModule(notificationsDefinition, context, createLifecycle(context)),
    hooks: context.hooks,
    ports: context.ports,
    attentionItems: context.attentionTable,
    outboxEntries: context.outboxTable,
    users: context.userTable,
  };
}

function registerAgentHooks(context: NotificationsContext): void {
  const { root, config, agents } = context;
  agents.hooks.beforeTool.register((agent, use) => {
    const denyReason = findDenyReason({ root, allowedTools: config.current.outbound.allow }, use, agent.worktree);
    if (denyReason === undefined) return undefined;
    recordDeniedTool(context, agent.id, use);
    return { refusal: denyReason };
  });
  agents.hooks.onRuntimeEvent.register(({ id }, event) => {
    if (event.type === 'prompt') context.lastPrompts.set(id, truncateText(event.prompt, MAX_PROMPT_LENGTH));
    if (event.type === 'stop') handleTurnEnd(context, id, event);
  });
  agents.hooks.agentsAwaitingAnswer.register(() =>
    listItems(context)
      .filter(isAnswerable)
      .flatMap(({ agent_id }) => agent_id ?? []),
  );
}

/** Emits `outbound.refused` for a denied MCP tool. Never throws, so that a full disk cannot let the tool run. */
function recordDeniedTool({ store, log }: NotificationsContext, agentId: string, use: ToolUse): void {
  if (use.kind !== 'mcp') return;
  const { server, tool } = use;
  try {
    store.transact((transaction) => transaction.emit(outboundRefusedEvent, { agent_id: agentId, server, tool }));
  } catch (error) {
    log.error({ err: error }, 'could not record a denied tool call');
  }
}

function createLifecycle(context: NotificationsContext): Lifecycle {
  const lossAlerts = new LossAlerts(context);
  const flushOutbox = createOutboxFlusher(context);
  const backUpStyleFile = createStyleFileBackup(context);
  const reconcilePoller = createPollerReconciler(context, async (bot, signal) => {
    const { pollTelegram } = await import('./telegram/poller.ts');
    await pollTelegram(context, bot, signal, flushOutbox);
  });
  let lastArchiveMs = 0;
  return {
    start: () => {
      startAgentAlerts(context);
      startOperatorMailAlerts(context);
      lossAlerts.loadStoredItems();
    },
    tick: () => {
      void runInBackground(context, 'update the data-loss alerts', () => lossAlerts.updateItems());
      void flushOutbox();
      reconcilePoller();
      releaseExpiredMessages(context);
      raiseDueIncidents(context);
      backUpStyleFile();
      if (Math.abs(context.clock.now() - lastArchiveMs) < ARCHIVE_INTERVAL_MS) return;
      lastArchiveMs = context.clock.now();
      archiveExpiredDecisions(context);
    },
    beforeCall: () => {
      try {
        lossAlerts.updateItems();
      } catch {
        // A write error, such as a full disk, must not fail the call. The next tick logs the error.
      }
    },
    // A send that exceeds the timeout keeps its outbox entries, and is repeated after the next start.
    stop: async () => void (await awaitWithTimeout(STOP_TIMEOUT_MS, flushOutbox())),
    createTimeCorrection: (shift) => (transaction) => {
      shiftTableTimes(transaction, context.decisionTable, shift, { pastTimes: ['at'] });
      shiftTableTimes(transaction, context.incidentTable, shift, { pastTimes: ['since'] });
      shiftTableTimes(transaction, context.channelStateTable, shift, { deadlines: ['notBefore'] });
      shiftTableTimes(transaction, context.heldMessageTable, shift, { deadlines: ['until'] });
    },
  };
}
