import { runInBackground } from '../../framework/dependencies.ts';
import { HOUR, MINUTE, SECOND } from '../../util/time.ts';
import { commitItemResolution } from '../attention.ts';
import type { NotificationsContext } from '../context.ts';
import { addItemSilently, emitNotification } from '../routing.ts';
import type { BotSettings } from './api.ts';

const ITEM_KEY = 'telegram:polling';
const MIN_RECOVERY_MS = 5 * SECOND;
const MAX_RECOVERY_MS = 2 * MINUTE;
/** An item that is raised again within this time of being resolved is a recurrence of the same fault. */
const RECURRENCE_WINDOW_MS = HOUR;

/**
 * Keeps an attention item open while Telegram rejects `getUpdates`.
 *
 * Two processes that poll one bot terminate each other's requests alternately, so one successful request does not
 * prove recovery. The item is resolved after a period without failures. Each recurrence doubles that period, and is
 * listed without a new notification.
 */
export class PollingMonitor implements Disposable {
  readonly #context: NotificationsContext;
  #reportedText: string | undefined;
  #resolvedAtMs = Number.NEGATIVE_INFINITY;
  #recoveryMs = MIN_RECOVERY_MS;
  #recoveryTimer: NodeJS.Timeout | undefined;

  constructor(context: NotificationsContext) {
    this.#context = context;
  }

  /** Starts the recovery timer, unless it is already running. Call this method before each `getUpdates` request. */
  recordRequest(): void {
    const context = this.#context;
    if (this.#reportedText === undefined && !context.attentionTable.has(ITEM_KEY)) return;
    this.#recoveryTimer ??= setTimeout(() => {
      this.#recoveryTimer = undefined;
      this.#reportedText = undefined;
      this.#resolvedAtMs = performance.now();
      void runInBackground(context, 'resolve the Telegram item', () => resolvePollingItem(context));
    }, this.#recoveryMs).unref();
  }

  /** Cancels the recovery timer, and raises the attention item if the HTTP `status` indicates a non-retryable error. */
  recordFailure(status: number | undefined, description: string): void {
    this.#cancelRecovery();
    const context = this.#context;
    const text = describeRejection(status, description);
    if (text === undefined || text === this.#reportedText) return;
    const isRecurrence = performance.now() - this.#resolvedAtMs < RECURRENCE_WINDOW_MS;
    this.#recoveryMs = isRecurrence ? Math.min(this.#recoveryMs * 2, MAX_RECOVERY_MS) : MIN_RECOVERY_MS;
    if (context.attentionTable.get(ITEM_KEY)?.text !== text) {
      commitItemResolution(context, ITEM_KEY, 'changed');
      const message = { kind: 'notice', key: ITEM_KEY, text } as const;
      if (isRecurrence) context.store.transact((transaction) => addItemSilently(context, transaction, message));
      else emitNotification(context, message);
    }
    this.#reportedText = text;
  }

  [Symbol.dispose](): void {
    this.#cancelRecovery();
  }

  #cancelRecovery(): void {
    clearTimeout(this.#recoveryTimer);
    this.#recoveryTimer = undefined;
  }
}

/**
 * Returns a function that starts, restarts or stops the poller to match the current config and leadership, both of
 * which can change while the supervisor runs. `startPoller` must stop polling when its signal aborts.
 */
export function createPollerReconciler(
  context: NotificationsContext,
  startPoller: (bot: BotSettings, signal: AbortSignal) => Promise<void>,
): () => void {
  let activeBotJson = '';
  let pollerController = new AbortController();
  return () => {
    // Telegram delivers each update to one poller, so only the leader of a cluster polls.
    const bot = context.ports.leader.current.isLeader() ? context.config.current.voice.channels.telegram : undefined;
    const botJson = bot ? JSON.stringify(bot) : '';
    if (!bot) resolvePollingItem(context);
    if (botJson === activeBotJson) return;
    pollerController.abort();
    pollerController = new AbortController();
    activeBotJson = botJson;
    if (!bot) return;
    const signal = AbortSignal.any([pollerController.signal, context.stopSignal]);
    void runInBackground(context, 'poll Telegram', () => startPoller(bot, signal));
  };
}

function resolvePollingItem(context: NotificationsContext): void {
  commitItemResolution(context, ITEM_KEY, 'recovered');
}

function describeRejection(status: number | undefined, description: string): string | undefined {
  const prefix = `Telegram answers ${status} when thrum reads the bot's messages`;
  if (status === 401 || status === 404) {
    return `${prefix}: the bot token is not valid. Correct voice.channels.telegram in the config.`;
  }
  if (status !== 409) return undefined;
  return /webhook/i.test(description)
    ? `${prefix}: the bot has a webhook, which receives your replies instead. Delete the webhook, or use another bot.`
    : `${prefix}: another process polls the same bot, and may receive your replies instead. Stop that process, or give this repository its own bot.`;
}
