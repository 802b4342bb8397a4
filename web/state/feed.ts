// The page's connection to the supervisor's feed, which carries both events and calls.
import { deserializeError, type ErrorBody, ThrumError } from '../../src/util/errors.ts';
import type { FeedEvent, Inputs, Outputs } from '../../types/index.d.ts';
import { Signal } from './signal.ts';

export type OperationName = keyof Inputs;

export interface Connection {
  /** `locked` means that the supervisor is running, and rejects this page's token. */
  state: 'connecting' | 'live' | 'stale' | 'locked';
  /** The time at which the last frame was received. Set only after the connection is lost. */
  lastFrameAt?: number | undefined;
}

interface PendingCall {
  resolve(output: never): void;
  reject(error: Error): void;
  handleWarning(text: string): void;
}

type Frame =
  | FeedEvent
  | { type: 'note'; data: { id: number; text: string } }
  | { type: 'reply'; id: number; ok: true; data: never }
  | { type: 'reply'; id: number; ok: false; data: { error: ErrorBody } };

/** Two and a half heartbeat intervals. */
const HEARTBEAT_TIMEOUT_MS = 25_000;
const INITIAL_RETRY_DELAY_MS = 100;
const MAX_RETRY_DELAY_MS = 2000;
const TOKEN_KEY = 'thrum.token';

// The server writes the token into this element in response to a login code. The token is kept in web storage, which is
// scoped to this port, whereas a cookie is not.
const tokenElement = document.querySelector<HTMLMetaElement>('meta[name="thrum-token"]');
if (tokenElement?.content) localStorage.setItem(TOKEN_KEY, tokenElement.content);
tokenElement?.remove();
if (location.search) history.replaceState(null, '', `/${location.hash}`);

export function openSocket(path: string): WebSocket {
  return new WebSocket(`ws://${location.host}${path}`, ['thrum', `token.${localStorage.getItem(TOKEN_KEY)}`]);
}

export const connection = new Signal<Connection>({ state: 'connecting' });
/** The most recent feed event. Every connection starts with a `status` event. */
export const latestEvent = new Signal<FeedEvent>({ type: 'feed.heartbeat', seq: 0, at: '', data: {} });

const pendingCalls = new Map<number, PendingCall>();
let currentSocket: WebSocket | undefined;
let lastCallId = 0;
let lastFrameAt: number | undefined;

/** Connects, and reconnects whenever the connection is lost. A failed attempt is retried after `retryDelayMs`. */
export function connectToFeed(retryDelayMs = INITIAL_RETRY_DELAY_MS): void {
  const socket = openSocket('/feed?heartbeat');
  const handleDisconnect = async (): Promise<void> => {
    clearTimeout(heartbeatTimer);
    Object.assign(socket, { onmessage: null, onclose: null }).close();
    const wasLive = connection.value.state === 'live';
    if (connection.value.state !== 'locked') connection.set({ state: 'stale', lastFrameAt });
    const error = new ThrumError(
      'interrupted',
      'The connection closed before the reply.',
      'The call may have taken effect.',
    );
    for (const { reject } of pendingCalls.values()) reject(error);
    pendingCalls.clear();
    if (!wasLive) connection.set({ state: (await isUnauthorized()) ? 'locked' : 'stale', lastFrameAt });
    const nextDelayMs = wasLive ? INITIAL_RETRY_DELAY_MS : Math.min(retryDelayMs * 2, MAX_RETRY_DELAY_MS);
    setTimeout(() => connectToFeed(nextDelayMs), wasLive ? 0 : retryDelayMs);
  };
  let heartbeatTimer = setTimeout(handleDisconnect, HEARTBEAT_TIMEOUT_MS);
  currentSocket = socket;
  socket.onclose = ({ wasClean }) => {
    if (wasClean) lastFrameAt = Date.now();
    void handleDisconnect();
  };
  socket.onmessage = ({ data }) => {
    lastFrameAt = Date.now();
    clearTimeout(heartbeatTimer);
    heartbeatTimer = setTimeout(handleDisconnect, HEARTBEAT_TIMEOUT_MS);
    handleFrame(JSON.parse(data));
  };
}

export function callOperation<Name extends OperationName>(
  name: Name,
  input: Inputs[Name],
  handleWarning = (_text: string): void => {},
): Promise<Outputs[Name]> {
  return new Promise((resolve, reject) => {
    if (connection.value.state !== 'live')
      throw new ThrumError(
        'supervisor_gone',
        'The page is not connected, so nothing was done.',
        'Run `thrum daemon start`.',
      );
    pendingCalls.set(++lastCallId, { resolve, reject, handleWarning });
    currentSocket?.send(JSON.stringify({ id: lastCallId, op: name, input }));
  });
}

function handleFrame(frame: Frame): void {
  if (frame.type === 'status') connection.set({ state: 'live' });
  if (frame.type === 'note') pendingCalls.get(frame.data.id)?.handleWarning(frame.data.text);
  else if (frame.type === 'reply') {
    const pendingCall = pendingCalls.get(frame.id);
    pendingCalls.delete(frame.id);
    if (frame.ok) pendingCall?.resolve(frame.data);
    else pendingCall?.reject(deserializeError(frame.data.error));
  } else if (frame.type !== 'feed.heartbeat') latestEvent.set(frame);
}

/**
 * Returns whether the supervisor rejects this page's credentials. Uses an HTTP request, because browsers do not expose
 * the status code of a rejected WebSocket handshake.
 */
async function isUnauthorized(): Promise<boolean> {
  const response = await fetch('/assets/icon.svg', { signal: AbortSignal.timeout(2000) }).catch(() => undefined);
  return localStorage.getItem(TOKEN_KEY) === null || response?.status === 401;
}
