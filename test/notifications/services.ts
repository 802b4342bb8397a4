// Loopback servers that imitate the services behind the channels, including their documented limits.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text as readStreamText } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

export const BOT_TOKEN = `123456789:${'A'.repeat(35)}`;

/** Starts a server on which `handleRequest` returns `[status, body, headers]`. `acceptedRequests` got the status 200. */
export async function startHttpService(handleRequest = (_request) => [200, 'ok']) {
  const requests = [];
  const acceptedRequests = [];
  const server = createServer(async (incoming, response) => {
    const body = await readStreamText(incoming);
    const request = {
      url: incoming.url,
      headers: incoming.headers,
      body,
      at: Date.now(),
      json: () => JSON.parse(body),
    };
    requests.push(request);
    const [status, responseBody, headers] = await handleRequest(request, acceptedRequests);
    if (status === 200) acceptedRequests.push(request);
    response
      .writeHead(status, headers)
      .end(typeof responseBody === 'string' ? responseBody : JSON.stringify(responseBody));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}/hook`, requests, acceptedRequests };
}

/** Imitates a Slack incoming webhook, which responds to more than one message a second with 429 and Retry-After. */
export function startSlackService() {
  return startHttpService((request, acceptedRequests) => {
    if (request.at - (acceptedRequests.at(-1)?.at ?? 0) < 1000) return [429, 'rate_limited', { 'retry-after': '1' }];
    return request.json().text ? [200, 'ok'] : [400, 'no_text'];
  });
}

/** Imitates ntfy with attachments disabled, which rejects a body over 4,096 bytes. */
export function startNtfyService(token) {
  return startHttpService(({ headers, body }) => {
    if (headers.authorization !== `Bearer ${token}`) return [403, { code: 40301, http: 403, error: 'forbidden' }];
    return Buffer.byteLength(body) > 4096
      ? [400, { code: 40014, http: 400, error: 'attachments not allowed' }]
      : [200, {}];
  });
}

/**
 * Imitates the Bot API: long polling with offsets, at most 4,096 characters and 64 bytes of callback data, and one
 * message a second in each chat. Set `floodWaitSeconds` to reject the next message with 429.
 */
export async function startTelegramService() {
  const bot = { sent: [], rejections: [], floodWaitSeconds: 0, pollRejection: undefined };
  let updates = [];
  let lastUpdateId = 100;
  let resolvePoll = () => {};
  const rejectRequest = (error_code, description, parameters?) => {
    bot.rejections.push({ error_code, at: Date.now() });
    return [error_code, { ok: false, error_code, description, parameters }];
  };
  const methods = {
    answerCallbackQuery: () => [200, { ok: true, result: true }],
    getUpdates: async ({ offset = 0 }) => {
      updates = updates.filter(({ update_id }) => update_id >= offset);
      if (updates.length === 0 && !bot.pollRejection) await new Promise((resolve) => (resolvePoll = resolve));
      return bot.pollRejection ? rejectRequest(...bot.pollRejection) : [200, { ok: true, result: updates }];
    },
    sendMessage: (message) => {
      const buttons = message.reply_markup?.inline_keyboard.flat() ?? [];
      const previousMessage = bot.sent.findLast(({ chat_id }) => chat_id === message.chat_id);
      const retry_after = bot.floodWaitSeconds || Number(Date.now() - (previousMessage?.at ?? 0) < 1000);
      bot.floodWaitSeconds = 0;
      if (retry_after) return rejectRequest(429, `Too Many Requests: retry after ${retry_after}`, { retry_after });
      if (!message.text || message.text.length > 4096) return rejectRequest(400, 'Bad Request: message is too long');
      if (buttons.some(({ callback_data }) => callback_data.length > 64))
        return rejectRequest(400, 'BUTTON_DATA_INVALID');
      const message_id = bot.sent.length + 1;
      bot.sent.push({ ...message, message_id, buttons, at: Date.now() });
      return [200, { ok: true, result: { message_id } }];
    },
  };
  const { url } = await startHttpService((request) => {
    const [, token, method] = /^\/bot(.*)\/(\w+)$/.exec(request.url);
    return token === BOT_TOKEN ? methods[method](request.json()) : rejectRequest(401, 'Unauthorized');
  });
  const pushUpdate = (update) => {
    updates.push({ update_id: ++lastUpdateId, ...update });
    resolvePoll();
  };
  return Object.assign(bot, {
    config: { token: BOT_TOKEN, apiRoot: new URL(url).origin },
    sendText: (id, text, repliedMessage?) =>
      pushUpdate({ message: { from: { id }, chat: { id, type: 'private' }, text, reply_to_message: repliedMessage } }),
    pressButton: (id, button) =>
      pushUpdate({ callback_query: { id: 'press', from: { id }, data: button.callback_data } }),
    /** Fails the pending and all later `getUpdates` requests with `[status, description]`, until it gets `undefined`. */
    rejectPolls: (rejection) => {
      bot.pollRejection = rejection;
      if (rejection) resolvePoll();
    },
    findMessage: (substring) => bot.sent.findLast(({ text }) => text.includes(substring)),
  });
}
