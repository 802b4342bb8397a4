// Loopback stand-ins for the Anthropic, OpenAI Responses and Gemini APIs.
//
// `script(turn)` returns the model's next step: `{ text }`, `{ tool, input }`, or `{ status }` for an HTTP error. A
// turn has `body`, `model`, `system`, `userText` (all text in the user role), `prompt` (the user text since the model
// last ended a turn) and `results` (the tool results since then). Auxiliary requests, such as one for a conversation
// title, get the default reply and are not recorded in `turns`.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text as readBody } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

const DEFAULT_STEP = { text: 'Done.' };
const OUTPUT_TOKEN_COUNT = 10;

export function startAnthropicStandIn(script, whenFinished = onTestFinished) {
  return startStandIn(script, whenFinished, {
    acceptsRequest: (url, body) => url.startsWith('/v1/messages') && body.stream,
    parseRequest: (body) => ({
      system: extractText(body.system),
      model: body.model,
      entries: body.messages.flatMap(({ role, content }) => {
        const blocks = typeof content === 'string' ? [{ text: content }] : (content ?? []);
        if (role === 'assistant') return { isFinal: !blocks.some(({ type }) => type === 'tool_use') };
        return blocks.map((block) =>
          block.type === 'tool_result' ? { result: extractText(block.content) } : { userText: block.text },
        );
      }),
      isAuxiliary: !body.tools?.length,
    }),
    formatError: ({ type = 'invalid_request_error', message = 'scripted' }) => ({
      type: 'error',
      error: { type, message },
    }),
    writeStep(response, { text, tool, input, tokens = 100 }, { requestId, model }) {
      const usage = { input_tokens: tokens, output_tokens: OUTPUT_TOKEN_COUNT };
      const message = { id: `msg_${requestId}`, type: 'message', role: 'assistant', model, content: [], usage };
      const block = tool
        ? { type: 'tool_use', id: `toolu_${requestId}`, name: tool, input: {} }
        : { type: 'text', text: '' };
      const delta = tool
        ? { type: 'input_json_delta', partial_json: JSON.stringify(input) }
        : { type: 'text_delta', text };
      const events = [
        { type: 'message_start', message },
        { type: 'content_block_start', index: 0, content_block: block },
        { type: 'content_block_delta', index: 0, delta },
        { type: 'content_block_stop', index: 0 },
        { type: 'message_delta', delta: { stop_reason: tool ? 'tool_use' : 'end_turn' }, usage },
        { type: 'message_stop' },
      ];
      writeEventStream(response, events, { hasEventNames: true });
    },
  });
}

export function startResponsesStandIn(script) {
  return startStandIn(script, onTestFinished, {
    acceptsRequest: (url) => url.endsWith('/responses'),
    parseRequest: (body) => ({
      system: body.instructions ?? '',
      model: body.model,
      entries: body.input.map(({ type, role, content, output }) => {
        if (type.endsWith('_call_output')) return { result: extractText(output) };
        if (role === 'assistant') return { isFinal: true };
        return role === 'user' ? { userText: extractText(content) } : { system: extractText(content) };
      }),
      // Codex's request for a title has tools, and differs from a turn only by its output format.
      isAuxiliary: !body.tools?.length || body.text?.format !== undefined,
    }),
    formatError: formatGenericError,
    writeStep(response, { text, tool, namespace, input, tokens = 100 }, { requestId }) {
      const call = { call_id: `call_${requestId}`, name: tool, namespace };
      const toolCall =
        typeof input === 'string'
          ? { type: 'custom_tool_call', ...call, input }
          : { type: 'function_call', ...call, arguments: JSON.stringify(input) };
      const message = {
        type: 'message',
        role: 'assistant',
        id: `msg_${requestId}`,
        content: [{ type: 'output_text', text }],
      };
      const usage = {
        input_tokens: tokens,
        output_tokens: OUTPUT_TOKEN_COUNT,
        total_tokens: tokens + OUTPUT_TOKEN_COUNT,
      };
      writeEventStream(response, [
        { type: 'response.created', response: { id: `resp_${requestId}` } },
        { type: 'response.output_item.done', item: tool ? toolCall : message },
        { type: 'response.completed', response: { id: `resp_${requestId}`, usage } },
      ]);
    },
  });
}

export function startGeminiStandIn(script) {
  return startStandIn(script, onTestFinished, {
    acceptsRequest: (url) => /generateContent/i.test(url),
    parseRequest: (body, url) => ({
      system: extractText(body.systemInstruction?.parts),
      model: /models\/([^:]+)/.exec(url)[1],
      entries: body.contents.flatMap(({ role, parts }) => {
        if (role === 'model') return { isFinal: !parts.some((part) => part.functionCall) };
        return parts.map(({ text, functionResponse }) =>
          functionResponse ? { result: Object.values(functionResponse.response).join('\n') } : { userText: text },
        );
      }),
      isAuxiliary: !body.tools?.[0]?.functionDeclarations?.length,
    }),
    formatError: formatGenericError,
    writeStep(response, { text, tool, input, tokens = 100 }, { url }) {
      const parts = [tool ? { functionCall: { name: tool, args: input } } : { text }];
      const reply = {
        candidates: [{ content: { role: 'model', parts }, finishReason: 'STOP' }],
        usageMetadata: {
          promptTokenCount: tokens,
          candidatesTokenCount: OUTPUT_TOKEN_COUNT,
          totalTokenCount: tokens + OUTPUT_TOKEN_COUNT,
        },
      };
      if (url.includes('stream')) writeEventStream(response, [reply]);
      else response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(reply));
    },
  });
}

async function startStandIn(script, whenFinished, api) {
  const turns = [];
  let requestCount = 0;
  const server = createServer(async (request, response) => {
    const { url } = request;
    const body = JSON.parse((await readBody(request)) || '{}');
    if (!api.acceptsRequest(url, body)) return response.writeHead(404).end('{}');
    const { isAuxiliary, ...conversation } = api.parseRequest(body, url);
    const turn = isAuxiliary ? undefined : { body, ...summarizeConversation(conversation) };
    if (turn) turns.push(turn);
    const step = (turn && (await script(turn))) ?? DEFAULT_STEP;
    if (!step.status)
      return api.writeStep(response, step, { requestId: ++requestCount, model: conversation.model, url });
    response
      .writeHead(step.status, { 'content-type': 'application/json', ...step.headers })
      .end(JSON.stringify(api.formatError(step)));
  });
  // Closing an idle connection races with a client that is about to reuse it.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  whenFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, turns };
}

function summarizeConversation({ system, model, entries }) {
  const collectValues = (source, key) => source.flatMap((entry) => entry[key] ?? []);
  const currentEntries = entries.slice(entries.findLastIndex(({ isFinal }) => isFinal) + 1);
  return {
    model,
    system: [system, ...collectValues(entries, 'system')].join('\n'),
    userText: collectValues(entries, 'userText').join('\n'),
    prompt: collectValues(currentEntries, 'userText').join('\n'),
    results: collectValues(currentEntries, 'result'),
  };
}

function formatGenericError({ type, status, message = 'scripted', error }) {
  return { error: { ...(type ? { type } : { code: status }), message, ...error } };
}

function extractText(content) {
  return typeof content === 'string' ? content : (content ?? []).flatMap((part) => part.text ?? []).join('\n');
}

function writeEventStream(response, events, { hasEventNames = false } = {}) {
  const frames = events.map(
    (event) => `${hasEventNames ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`,
  );
  response.writeHead(200, { 'content-type': 'text/event-stream' }).end(frames.join(''));
}
