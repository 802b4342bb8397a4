// Long-polls the Bot API for users' messages and button presses. This file is loaded only if Telegram is configured.
import { setTimeout as delay } from 'node:timers/promises';
import type { Update } from 'grammy/types';
import type { Api } from 'grammy/web';
import { runInBackground } from '../../framework/dependencies.ts';
import { computeBackoffMs } from '../../util/async.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { hashContent } from '../../util/ids.ts';
import { DAY, formatTimestamp, getTimestamp, MINUTE, SECOND } from '../../util/time.ts';
import { ChannelError } from '../channels/channel.ts';
import type { NotificationsContext } from '../context.ts';
import { type BotSettings, convertApiError, createApi } from './api.ts';
import { handleInboundMessage, type InboundMessage } from './commands.ts';
import { PollingMonitor } from './polling-monitor.ts';

const POLL_TIMEOUT_SECONDS = 50;
/**
 * The maximum backoff after a polling conflict. It is short, because the competing process receives every update during
 * the backoff.
 */
const MAX_CONFLICT_BACKOFF_MS = 10 * SECOND;
/** Telegram keeps an update for a day, and restarts its numbering after a week without updates. */
const OFFSET_TTL_MS = 2 * DAY;

/**
 * Handles each update of `bot` until `signal` aborts. Calls `flushOutbox` after each one, so that replies do not wait.
 */
export async function pollTelegram(
  context: NotificationsContext,
  bot: BotSettings,
  signal: AbortSignal,
  flushOutbox: () => unknown,
): Promise<void> {
  const { store, clock, telegramOffsetTable } = context;
  // The type omits `sendMessage`, because every outgoing message must pass through the outbox.
  const api: Pick<Api, 'getUpdates' | 'answerCallbackQuery'> = createApi(bot, (POLL_TIMEOUT_SECONDS + 15) * SECOND);
  const botId = hashContent(bot.token);
  using monitor = new PollingMonitor(context);
  let failureCount = 0;
  while (!signal.aborted) {
    try {
      const stored = telegramOffsetTable.get(botId);
      const offset = stored && stored.at > formatTimestamp(clock.now() - OFFSET_TTL_MS) ? stored.offset : 0;
      const query = { offset, timeout: POLL_TIMEOUT_SECONDS, allowed_updates: ['message', 'callback_query'] } as const;
      const requestStartMs = performance.now();
      monitor.recordRequest();
      const updates = await api.getUpdates(query, signal as never);
      // Without this delay, a proxy that ends the long poll early would cause a busy loop.
      if (updates.length === 0 && performance.now() - requestStartMs < SECOND)
        await delay(SECOND, undefined, { signal });
      for (const update of updates) {
        if (signal.aborted) return;
        const callbackId = update.callback_query?.id;
        // The acknowledgement only stops the button's progress indicator, so it is not awaited.
        if (callbackId)
          void runInBackground(context, 'acknowledge a button', () => api.answerCallbackQuery(callbackId));
        const message = parseUpdate(update);
        if (message) await handleInboundMessage(context, message);
        const nextOffset = { offset: update.update_id + 1, at: getTimestamp(clock) };
        store.transact((transaction) => telegramOffsetTable.put(transaction, botId, nextOffset));
        flushOutbox();
      }
      failureCount = 0;
    } catch (rawError) {
      if (signal.aborted) return;
      const error = convertApiError(rawError);
      const cause = getErrorMessage(error);
      context.log.warn({ cause }, 'could not read from Telegram');
      const { status, retryAfterMs = 0 } = error instanceof ChannelError ? error : {};
      await runInBackground(context, 'report a Telegram failure', () => monitor.recordFailure(status, cause));
      const backoffMs = computeBackoffMs(failureCount++, SECOND, status === 409 ? MAX_CONFLICT_BACKOFF_MS : MINUTE);
      await delay(Math.max(backoffMs, retryAfterMs), undefined, { signal }).catch(() => {});
    }
  }
}

/** Returns the button press or private message in `update`, or `undefined` for any other update. */
function parseUpdate({ message, callback_query: callback }: Update): InboundMessage | undefined {
  if (callback?.data) return { channel: `telegram:${callback.from.id}`, text: callback.data };
  if (!message?.from || message.chat.type !== 'private') return undefined;
  // The text of a forwarded message is ignored, because the sender did not write it. A photo has no text.
  const text = message.forward_origin ? undefined : message.text?.trim();
  const repliedPost = text ? message.reply_to_message?.message_id : undefined;
  return { channel: `telegram:${message.from.id}`, text: text ?? '', repliedPost };
}
