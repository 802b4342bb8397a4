// Durable mail and prompts for agents. A message is stored first, dispatched when its recipient can accept input, and
// counted as delivered only when the runtime reports a prompt that contains it.
import { type BoundFunctions, bindContext, runInBackground } from '../framework/dependencies.ts';
import { createModule, type Lifecycle, type Module, type ModuleDefinition } from '../framework/module.ts';
import { shiftTableTimes } from '../framework/time-shift.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { CoalescingTask } from '../util/async.ts';
import { importReadMail, listReadMail } from './archive.ts';
import {
  type Delivery,
  type Message,
  type MessagesContext,
  type MessagesDependencies,
  messageDeliveredEvent,
  messageHeldEvent,
  messageQueuedEvent,
  messageReadEvent,
  messageTypedEvent,
} from './context.ts';
import { MessageDispatcher, retryInterruptedDispatches } from './dispatcher.ts';
import {
  acceptRelayedMessage,
  bounceMail,
  cancelPrompt,
  clearForwarding,
  commitPrompt,
  deleteDeliveries,
  enqueueMessage,
  enqueuePrompt,
  findPendingDelivery,
  hasQueuedInput,
  listPendingDeliveries,
  listRecipientIds,
  listUnreadMail,
  markDelivered,
  markForwarded,
  markRead,
} from './mailbox.ts';
import { readOperations } from './operations/read.ts';
import { sendOperations } from './operations/send.ts';
import { handleRuntimeEvent, reconcileMailbox } from './reconcile.ts';
import { createMailBriefingSection, mailStatusSection } from './sections.ts';

export {
  type Delivery,
  type Message,
  type MessageKind,
  type MessagesConfig,
  type MessagesDependencies,
  messageDeliveredEvent,
  messageHeldEvent,
  messageQueuedEvent,
  messageReadEvent,
  messagesConfigSection,
  messageTypedEvent,
  OPERATOR,
  type PendingDelivery,
  THRUM,
} from './context.ts';
export { describeSender } from './envelope.ts';
export { formatDeliveryId, type NewMessage, type NewPrompt, parseRecipientId } from './mailbox.ts';

const API = {
  enqueueMessage,
  enqueuePrompt,
  cancelPrompt,
  acceptRelayedMessage,
  markForwarded,
  clearForwarding,
  deleteDeliveries,
  markDelivered,
  markRead,
  bounceMail,
  importReadMail,
  listReadMail,
  listPendingDeliveries,
  findPendingDelivery,
  listUnreadMail,
  listRecipientIds,
  hasQueuedInput,
};

export interface Messages extends BoundFunctions<typeof API> {
  module: Module;
  messages: ReadonlyTable<Message>;
  deliveries: ReadonlyTable<Delivery>;
}

export const messagesDefinition: ModuleDefinition<MessagesContext> = {
  operations: [...sendOperations, ...readOperations],
  statusSections: [mailStatusSection],
  events: [messageQueuedEvent, messageTypedEvent, messageDeliveredEvent, messageReadEvent, messageHeldEvent],
};

export function createMessages(dependencies: MessagesDependencies): Messages {
  const { store, agents, briefing } = dependencies;
  const deliveryTable = store.openTable<Delivery>('deliveries');
  const context: MessagesContext = {
    ...dependencies,
    messageTable: store.openTable<Message>('messages'),
    deliveryTable,
    deliveriesByRecipient: deliveryTable.createIndex(({ agent }) => [agent]),
    turnTable: store.openTable<{ times: number[] }>('turns'),
    holdReasons: new Map(),
  };

  briefing.addSection(createMailBriefingSection(context));
  agents.hooks.onRuntimeEvent.register((agent, event) => handleRuntimeEvent(context, agent, event));
  agents.hooks.memberFields.register(({ id }) => ({ unread: listUnreadMail(context, id).length }));
  agents.hooks.onCancelPrompt.register((agentId, key) => cancelPrompt(context, agentId, key));
  agents.hooks.onQueuePrompt.register((prompt) => commitPrompt(context, prompt));
  agents.hooks.onDelete.register((transaction, agentId) => {
    if (context.turnTable.has(agentId)) context.turnTable.delete(transaction, agentId);
  });

  return {
    ...bindContext(context, API),
    module: createModule(messagesDefinition, context, createLifecycle(context)),
    messages: context.messageTable,
    deliveries: deliveryTable,
  };
}

function createLifecycle(context: MessagesContext): Lifecycle {
  const { agents, deliveryTable, turnTable } = context;
  const dispatcher = new MessageDispatcher(context);
  // The task runs in a microtask, so that the call that scheduled it can finish committing first.
  const reconcileTask = new CoalescingTask<string>((agentId) => {
    void runInBackground(context, `reconcile the mailbox of ${agentId}`, () =>
      reconcileMailbox(context, dispatcher, agentId),
    );
  });
  return {
    start: () => {
      for (const agentId of listRecipientIds(context)) retryInterruptedDispatches(context, agentId);
      agents.table.subscribe((agentId) => void reconcileTask.schedule(agentId));
      deliveryTable.subscribe((_id, delivery) => {
        if (delivery?.status === 'queued' && !delivery.handedIn) void reconcileTask.schedule(delivery.agent);
      });
    },
    tick: () => {
      for (const agentId of listRecipientIds(context)) {
        const agent = agents.table.get(agentId);
        if (agent?.state !== 'asleep' || agent.wakeOnMail) void reconcileTask.schedule(agentId);
      }
    },
    createTimeCorrection: (shift) => (transaction) => {
      shiftTableTimes(transaction, deliveryTable, shift, { pastTimes: ['deliveredAt'] });
      shiftTableTimes(transaction, turnTable, shift, { pastTimes: ['times'] });
    },
  };
}
