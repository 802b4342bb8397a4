// The websocket feed: it sends every committed event to each client, and runs the operations that clients call.
import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import { z } from 'zod';
import type { Call, Caller } from '../framework/call.ts';
import { defineFlag, formatIssues } from '../framework/inputs.ts';
import { defineEvent, type ModuleDefinition } from '../framework/module.ts';
import { defineOperation } from '../framework/operation.ts';
import { readAccessFile } from '../protocol/access.ts';
import { findCommand } from '../protocol/manifest.ts';
import { memberSchema } from '../protocol/member.ts';
import type { EventType } from '../store/transaction.ts';
import { serializeError, ThrumError } from '../util/errors.ts';
import { getTimestamp, SECOND } from '../util/time.ts';
import { Broadcaster } from './broadcaster.ts';
import type { ServerContext } from './dispatcher.ts';

type FeedContext = Pick<ServerContext, 'stateDirectory' | 'agents'>;

const HEARTBEAT_INTERVAL_MS = 10 * SECOND;
const callFrameSchema = z.object({ op: z.string(), input: z.unknown().optional() });

const statusEvent = defineEvent('status', 'A client has connected, and there are no events to replay', {
  root: z.string(),
  members: z.array(memberSchema),
});
const gapEvent = defineEvent('feed.gap', 'The requested events are no longer retained; `status` follows', {
  since: z.string(),
  message: z.string(),
});
const heartbeatEvent = defineEvent('feed.heartbeat', 'Every 10 s, for a client that has `&heartbeat` in its URL', {});

export const feedDefinition: ModuleDefinition<FeedContext> = {
  events: [statusEvent, gapEvent, heartbeatEvent],
  operations: [
    defineOperation({
      name: 'feed',
      group: 'inspect',
      summary: 'Follow the event feed, or print its address',
      example: 'thrum feed --url',
      access: 'any',
      input: z.object({
        url: defineFlag('print the websocket address, including the token'),
        since: z.int().min(0).optional().describe('replay the events after this sequence number'),
      }),
      output: () => z.object({ url: z.string() }),
      run: ({ stateDirectory, agents }: FeedContext, call, { since }) => {
        const { port, token: operatorToken } = readAccessFile(stateDirectory);
        const isOperator = call.caller.kind === 'operator';
        const token = isOperator
          ? operatorToken
          : agents.getLaunchId(agents.requireCallerAgent(call).launch?.tag ?? '');
        return { url: `ws://127.0.0.1:${port}/feed?token=${token}${since === undefined ? '' : `&since=${since}`}` };
      },
      format: ({ url }) => url,
    }),
  ],
};

export class Feed {
  readonly #context: ServerContext;
  readonly #broadcaster: Broadcaster;

  constructor(context: ServerContext) {
    this.#context = context;
    this.#broadcaster = new Broadcaster(() => context.log.warn('dropped a feed client that stopped reading'));
    context.store.subscribe(({ events }) => this.#broadcaster.sendToAll(events));
  }

  /**
   * Sends the initial frames to `client` and subscribes it, synchronously so that it misses no event in between.
   * `authenticate` is called again for each operation, because an agent's token expires with its process.
   */
  addClient(client: WebSocket, socket: Duplex, authenticate: () => Caller, query: URLSearchParams): void {
    const { store, stopSignal, root, agents } = this.#context;
    this.#broadcaster.addClient(client, socket);
    const since = query.get('since');
    const missedEvents = since !== null && /^\d+$/.test(since) ? store.eventsSince(Number(since)) : undefined;
    if (since !== null && !missedEvents)
      this.#sendEvent(client, gapEvent, {
        since,
        message: 'The events after the sequence number in `since` cannot be replayed. The full status follows.',
      });
    if (missedEvents) for (const event of missedEvents) client.send(JSON.stringify(event));
    else this.#sendEvent(client, statusEvent, { root, members: agents.listMembers() });
    const disconnectController = new AbortController();
    const abortCalls = (): void => disconnectController.abort();
    stopSignal.addEventListener('abort', abortCalls);
    // Heartbeats let a client detect a lost connection: browsers do not expose pings, and a broken tunnel does not
    // close the socket.
    const sendHeartbeat = (): void => this.#sendEvent(client, heartbeatEvent, {});
    const heartbeatTimer = query.has('heartbeat') ? setInterval(sendHeartbeat, HEARTBEAT_INTERVAL_MS) : undefined;
    const { kind, agentId = '' } = authenticate();
    const launchTag = agents.table.get(agentId)?.launch?.tag;
    const closeIfExpired = (): void => {
      const launch = agents.table.get(agentId)?.launch;
      if (launch?.tag !== launchTag || launch?.phase !== 'live') client.close(1008, 'the token has expired');
    };
    const unsubscribe = kind === 'agent' ? store.subscribe(closeIfExpired) : undefined;
    client.on(
      'message',
      (data) => void this.#handleCall(client, authenticate, disconnectController.signal, String(data)),
    );
    client.on('close', () => {
      clearInterval(heartbeatTimer);
      unsubscribe?.();
      stopSignal.removeEventListener('abort', abortCalls);
      abortCalls();
    });
  }

  close(): void {
    this.#broadcaster.close(1001, 'the supervisor is stopping');
  }

  async #handleCall(client: WebSocket, authenticate: () => Caller, signal: AbortSignal, text: string): Promise<void> {
    const { dispatcher } = this.#context;
    let id: unknown = null;
    try {
      const frame = parseFrame(text);
      id = frame?.id ?? null;
      const validation = callFrameSchema.safeParse(frame, { reportInput: true });
      if (!validation.success) throw createFrameError(formatIssues(validation.error));
      const { op, input = {} } = validation.data;
      const operation = findCommand(dispatcher.commands.specs, [op.replaceAll(' ', '.')])?.spec;
      if (!operation) throw createFrameError(`operation "${op}" does not exist`);
      const report = (line: string): void => this.#sendFrame(client, { type: 'note', data: { id, text: line } });
      const call: Call = { caller: authenticate(), signal, report };
      const { output } = await dispatcher.dispatchCall(call, operation, input);
      this.#sendFrame(client, { type: 'reply', id, ok: true, data: output ?? null });
    } catch (error) {
      this.#sendFrame(client, { type: 'reply', id, ok: false, data: { error: serializeError(error) } });
    }
  }

  #sendEvent<Data>(client: WebSocket, { type }: EventType<Data>, data: Data): void {
    this.#sendFrame(client, { type, data });
  }

  /**
   * Sends `frame` to `client` only. The frame repeats the sequence number of the latest event instead of allocating a
   * new one.
   */
  #sendFrame(client: WebSocket, frame: object): void {
    const { store, clock } = this.#context;
    this.#broadcaster.sendToClient(client, { seq: store.seq, at: getTimestamp(clock), ...frame });
  }
}

function parseFrame(text: string): { id?: unknown } | null {
  try {
    return JSON.parse(text);
  } catch {
    throw createFrameError('the payload is not JSON');
  }
}

function createFrameError(reason: string): ThrumError {
  return new ThrumError(
    'usage',
    `The websocket frame is invalid: ${reason}.`,
    'Send {"id": 1, "op": "wake", "input": {"agent": "name"}}.',
  );
}
