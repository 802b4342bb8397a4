import type { Agent, Agents, AgentsConfig } from '../agents/index.ts';
import type { SectionRegistry } from '../briefing/index.ts';
import type { Call } from '../framework/call.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { Hook, Port } from '../framework/hooks.ts';
import type { OperationRegistry } from '../framework/operation.ts';
import type { Intents } from '../intents/index.ts';
import type { Messages } from '../messages/index.ts';
import type { Snapshots } from '../snapshots/index.ts';
import type { Table } from '../store/table.ts';
import type { Transaction } from '../store/transaction.ts';
import type { Channel } from './channels/channel.ts';
import { createQuietHoursTest, maskCredentials, type NotificationsConfig } from './config.ts';
import type { AttentionItem, Decision, OutboxEntry, UserMessage } from './message.ts';

/** A callback that adds the caller's writes to a transaction that the callee opens. */
export type TransactionWriter = (transaction: Transaction) => void;

export interface User {
  /** The user's address, such as `telegram:12345`. It is also the row's id. */
  channel: string;
  name: string;
  added_at: string;
}

/** An agent's abnormal condition. It is stored so that a supervisor restart does not notify the user again. */
export interface Incident {
  agent: string;
  /** Identifies the condition and the run in which it occurred. */
  what: string;
  since: string;
  raised: boolean;
}

/** In a cluster, only the machine that holds the lease sends notifications and polls for replies. */
export interface NotificationLeader {
  /** Returns whether this machine holds the lease, according to local state. */
  isLeader(): boolean;
  /** Renews the lease and synchronizes the outbox. Returns whether this machine holds the lease. */
  confirmLeadership(): Promise<boolean>;
  /** Records that a channel accepted `entries`, and displayed `shownEntries` in the chat message with the id `post`. */
  recordSent(
    transaction: Transaction,
    entries: readonly OutboxEntry[],
    shownEntries: readonly OutboxEntry[],
    post: number | undefined,
  ): void;
}

/** The attention items and users of the other machines in a cluster. */
export interface RemoteNotifications {
  listItems(): AttentionItem[];
  /**
   * Returns the users that the cluster shares. They receive notifications, but cannot send commands to this machine.
   */
  listSharedUsers(): Pick<User, 'channel' | 'name'>[];
  /** Records the addition or removal of a local user for replication. */
  shareUser(transaction: Transaction, channel: string, name: string, isRemoved: boolean): void;
  /** Runs `operation` on `machine`. Throws `QueuedError` if that machine is offline. */
  callOperation(call: Call, machine: string, operation: string, input: Record<string, unknown>): Promise<unknown>;
}

/** The queries that routing makes to the commitments module, which is in a higher layer. */
export interface CommitmentSource {
  isOpen(commitmentId: string): boolean;
  /** An agent's `status` messages are suppressed only while follow-through is enabled and is not a dry run. */
  getFollowUpConfig(): { enabled: boolean; dryRun: boolean };
}

export interface NotificationHooks {
  /**
   * Lets the module that raised `item` apply `answer`. A listener that owns the item calls `resolve` in its own
   * transaction, and returns the outcome as text. Any other listener returns `undefined`.
   */
  onAnswer: Hook<[item: AttentionItem, answer: string, actor: string, resolve: TransactionWriter], string | undefined>;
  /** Runs in the transaction that dismisses `item`. */
  onDismiss: Hook<[transaction: Transaction, item: AttentionItem]>;
}

export interface NotificationsDependencies extends CoreDependencies {
  config: ConfigReader<NotificationsConfig & AgentsConfig>;
  operationRegistry: OperationRegistry;
  intents: Pick<Intents, 'listRecoveryFailures'>;
  snapshots: Pick<Snapshots, 'saveProblems'>;
  briefing: SectionRegistry<Agent>;
  agents: Pick<Agents, 'table' | 'hooks' | 'remoteAgents' | 'listMembers' | 'watcherTerminals'>;
  messages: Pick<Messages, 'enqueuePrompt' | 'findPendingDelivery' | 'listUnreadMail'>;
  /** Replaces the `send` function of every channel, for example in a simulation. */
  sendPayload?: Channel['send'];
}

export interface NotificationsContext extends NotificationsDependencies {
  /** Open attention items, by `key`. */
  attentionTable: Table<AttentionItem>;
  /**
   * The routing decisions of the last hour, keyed by `slot`: the fingerprint of a sent result, or else the decision id.
   */
  decisionTable: Table<Decision & { slot: string }>;
  /** Messages that are held for a rewrite. Each is sent unchanged if no rewrite arrives before `until`. */
  heldMessageTable: Table<HeldMessage>;
  outboxTable: Table<OutboxEntry>;
  /** The rate-limit state of each channel. It is stored so that a restart does not exceed a service's limit. */
  channelStateTable: Table<ChannelState>;
  userTable: Table<User>;
  /** The current abnormal condition of each agent, by agent id. */
  incidentTable: Table<Incident>;
  /** The operator's unread mail that has been routed, so that a restart neither drops nor repeats a notification. */
  notifiedMailTable: Table<{ id: string }>;
  /** The id of the next update to request, by a hash of the bot token. */
  telegramOffsetTable: Table<TelegramOffset>;
  hooks: NotificationHooks;
  ports: { leader: Port<NotificationLeader>; remote: Port<RemoteNotifications>; commitments: Port<CommitmentSource> };
  /**
   * The last prompt of each agent. It is passed to the judge, because an internal id that the user requested is not a
   * leak.
   */
  lastPrompts: Map<string, string>;
  /** The senders for which `user.refused` has been emitted. */
  unauthorizedSenders: Set<string>;
  isQuietTime(): boolean;
  maskCredentials(text: string): string;
}

interface HeldMessage {
  slot: string;
  message: UserMessage;
  until: string;
}

interface ChannelState {
  notBefore: string;
  failures: number;
}

interface TelegramOffset {
  offset: number;
  at: string;
}

export function createContext(dependencies: NotificationsDependencies): NotificationsContext {
  const { store, config, clock } = dependencies;
  const isInQuietHours = createQuietHoursTest();
  return {
    ...dependencies,
    attentionTable: store.openTable<AttentionItem>('attention'),
    decisionTable: store.openTable<Decision & { slot: string }>('decisions'),
    heldMessageTable: store.openTable<HeldMessage>('returned'),
    outboxTable: store.openTable<OutboxEntry>('outbox'),
    channelStateTable: store.openTable<ChannelState>('channels'),
    userTable: store.openTable<User>('users'),
    incidentTable: store.openTable<Incident>('troubles'),
    notifiedMailTable: store.openTable<{ id: string }>('toldMail'),
    telegramOffsetTable: store.openTable<TelegramOffset>('telegramOffsets'),
    hooks: { onAnswer: new Hook(), onDismiss: new Hook() },
    ports: {
      leader: new Port<NotificationLeader>({
        isLeader: () => true,
        confirmLeadership: async () => false,
        recordSent: () => {},
      }),
      remote: new Port<RemoteNotifications>({
        listItems: () => [],
        listSharedUsers: () => [],
        shareUser: () => {},
        callOperation: async () => undefined,
      }),
      commitments: new Port<CommitmentSource>({
        isOpen: () => false,
        getFollowUpConfig: () => ({ enabled: true, dryRun: false }),
      }),
    },
    lastPrompts: new Map(),
    unauthorizedSenders: new Set(),
    isQuietTime: () => isInQuietHours(config.current, clock.now()),
    maskCredentials: (text) => maskCredentials(text, config.current),
  };
}
