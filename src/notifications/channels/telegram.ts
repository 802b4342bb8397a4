// The Telegram channel. The grammy library is loaded on first use, through ../telegram/api.ts.
import { z } from 'zod';
import { SECOND } from '../../util/time.ts';
import { defineChannel, httpUrlSchema, SEND_TIMEOUT_MS } from './channel.ts';
import type { ChannelPayload } from './payload.ts';

/**
 * Matches `@name` and `/command`, which Telegram renders as links even in plain text, unless they are marked as code.
 */
const AUTOLINK_PATTERN = /(?<![\w/])[@/]\w+/g;
const MAX_ENTITY_COUNT = 100;

export const telegramChannel = defineChannel({
  name: 'telegram',
  configSchema: z.strictObject({ token: z.string().min(1), apiRoot: httpUrlSchema.optional() }).optional(),
  isPerUser: true,
  getSecrets: ({ token }) => [token],
  limits: { maxLength: 4000, minIntervalMs: SECOND },
  send: async ({ payload, settings, address }) => {
    const { convertApiError, createApi } = await import('../telegram/api.ts');
    const { text } = payload;
    const spans = Array.from(text.matchAll(AUTOLINK_PATTERN), ({ index, 0: word }) => ({
      offset: index,
      length: word.length,
    }));
    const codeSpans = spans.length > MAX_ENTITY_COUNT ? [{ offset: 0, length: text.length }] : spans;
    try {
      const sentMessage = await createApi(settings, SEND_TIMEOUT_MS).sendMessage(Number(address), text, {
        entities: codeSpans.map((span) => ({ type: 'code', ...span })),
        link_preview_options: { is_disabled: true },
        reply_markup: { inline_keyboard: buildButtons(payload) },
      });
      return { post: sentMessage.message_id };
    } catch (error) {
      throw convertApiError(error);
    }
  },
});

/**
 * Returns the rows of the inline keyboard. Answer buttons are included only if the payload has the item's complete
 * text.
 */
function buildButtons({ item, kind }: ChannelPayload): { text: string; callback_data: string }[][] {
  if (kind === 'digest') return [[{ text: 'Show what needs me', callback_data: '/attention' }]];
  if (!item?.answers.length) return [];
  return [item.answers.map((answer) => ({ text: answer, callback_data: `/answer ${item.id} ${answer}` }))];
}
