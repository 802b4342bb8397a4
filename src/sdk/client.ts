// The client that `connect()` returns. Calls and events share one websocket, which has no timeout for a long `wait`.
import { resolve as resolvePath } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { CallOptions, Client, ConnectOptions } from '../../types/index.d.ts';
import { type CallerProcess, queryIfRunning, runForJson } from '../client/socket-client.ts';
import { createInvocation } from '../client/stdio.ts';
import { requireStateDirectory } from '../protocol/locations.ts';
import { computeBackoffMs } from '../util/async.ts';
import { deserializeError, type ErrorBody, getErrorMessage, ThrumError } from '../util/errors.ts';

interface PendingCall extends CallOptions {
  operationName: string;
  /** The serialized request. */
  frame: string;
  isSent: boolean;
  resolve(output: unknown): void;
  reject(error: unknown): void;
}

/** Returns the feed's current URL, or `undefined` if no supervisor is running. Throws if retrying cannot help. */
type UrlFinder = (signal: AbortSignal) => Promise<string | undefined>;

/** Long enough for a restart or an upgrade, and finite so that a program still exits after its supervisor stops. */
const DEFAULT_RECONNECT_TIMEOUT_MS = 10_000;
const INITIAL_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;
/** Limits one attempt, because a suspended supervisor or another program on its port may never respond. */
const ATTEMPT_TIMEOUT_MS = 5000;
/** The supervisor closes a connection with this code when the agent's token expires. */
const POLICY_VIOLATION_CLOSE_CODE = 1008;

export async function createClient(options: ConnectOptions): Promise<Client> {
  const { url, cwd = '.', reconnectTimeoutMs = 0 } = options;
  if (typeof reconnectTimeoutMs !== 'number' || !(reconnectTimeoutMs >= 0)) {
    const message = `reconnectTimeoutMs must be a number of at least 0; got ${reconnectTimeoutMs}.`;
    throw new ThrumError('usage', message, 'Pass 0 to disable reconnection, or Infinity to retry indefinitely.');
  }
  if (url !== undefined && !['ws:', 'wss:', 'http:', 'https:'].includes(URL.parse(url)?.protocol ?? '')) {
    // The value is not quoted, because it may contain a token.
    throw new ThrumError('usage', 'The `url` option is not a websocket URL.', 'Pass the output of `thrum feed --url`.');
  }
  // The URL is requested as a command of this process, so a script that an agent runs gets only that agent's access.
  const caller = { ...createInvocation([]), cwd: resolvePath(cwd) };
  const initialUrl = url ?? (await runForJson<{ url: string }>(caller, ['feed', '--url'])).url;
  const connection = new FeedConnection(options, async (signal) => url ?? queryFeedUrl(caller, signal));
  if (!(await connection.openSocket(initialUrl, AbortSignal.timeout(ATTEMPT_TIMEOUT_MS)))) {
    throw new ThrumError(
      'no_supervisor',
      `The connection to ${new URL(initialUrl).host} failed: no supervisor responded there within ${ATTEMPT_TIMEOUT_MS} ms, or it rejected the token.`,
      'Check the address against `thrum feed --url`.',
    );
  }
  const closed = connection.runUntilClosed();
  return {
    call: connection.callOperation.bind(connection) as Client['call'],
    closed,
    close: () => {
      connection.close();
      return closed;
    },
  };
}

/** Never starts a supervisor, because a client would then undo `thrum shutdown` or `thrum daemon stop`. */
async function queryFeedUrl(caller: CallerProcess, signal: AbortSignal): Promise<string | undefined> {
  const stateDirectory = requireStateDirectory(caller.cwd, caller.env);
  const response = await queryIfRunning(stateDirectory, caller, ['feed', '--url', '--json'], signal);
  if (!response) return undefined;
  const { url, error } = JSON.parse(response.stdout);
  if (error) throw deserializeError(error);
  return url;
}

/** A sequence of websockets to one feed. Each resumes after the last event that the previous one delivered. */
class FeedConnection {
  readonly #options: ConnectOptions;
  readonly #findUrl: UrlFinder;
  readonly #pendingCalls = new Map<number, PendingCall>();
  readonly #closeController = new AbortController();
  #socket: WebSocket | undefined;
  /** Resolves to the close code of `#socket`. */
  #socketClosed: Promise<number> | undefined;
  #lastCallId = 0;
  #lastSeq: number | undefined;
  /** This client has stopped the supervisor with `shutdown`, so by default it does not wait for another. */
  #hasStoppedSupervisor = false;
  /** Set when the client will not connect again. */
  #endReason: string | undefined;

  constructor(options: ConnectOptions, findUrl: UrlFinder) {
    this.#options = options;
    this.#findUrl = findUrl;
    this.#lastSeq = options.since;
  }

  /** Connects to `url`, and returns whether the socket opened before it failed or `signal` aborted. */
  async openSocket(url: string, signal: AbortSignal): Promise<boolean> {
    if (signal.aborted) return false;
    const resumeUrl = new URL(url);
    if (this.#lastSeq !== undefined) resumeUrl.searchParams.set('since', String(this.#lastSeq));
    const socket = new WebSocket(resumeUrl);
    this.#socket = socket;
    socket.addEventListener('message', ({ data }) => this.#handleFrame(data));
    // An `error` event is always followed by `close`.
    this.#socketClosed = new Promise((resolve) => socket.addEventListener('close', ({ code }) => resolve(code)));
    const abortHandshake = (): void => socket.close();
    signal.addEventListener('abort', abortHandshake);
    const isOpen = await new Promise<boolean>((resolve) => {
      socket.addEventListener('open', () => resolve(true));
      socket.addEventListener('close', () => resolve(false));
    });
    signal.removeEventListener('abort', abortHandshake);
    return isOpen;
  }

  /** Reconnects each time the socket closes. Resolves after `close()`, or when reconnecting has failed. */
  async runUntilClosed(): Promise<void> {
    while (this.#endReason === undefined) {
      this.#sendPendingCalls();
      const closeCode = await this.#socketClosed;
      this.#rejectCalls(true, 'the connection closed before the reply, so the call may have taken effect');
      const failure = closeCode === POLICY_VIOLATION_CLOSE_CODE ? 'the token has expired' : await this.#reconnect();
      this.#endReason = this.#closeController.signal.aborted && failure ? 'the client is closed' : failure;
    }
    this.#rejectUnsentCalls();
  }

  /** Sends a call now, or after reconnecting. A call is sent at most once. */
  callOperation(operationName: string, input: unknown = {}, options: CallOptions = {}): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const id = ++this.#lastCallId;
      const frame = JSON.stringify({ id, op: operationName, input });
      this.#pendingCalls.set(id, { ...options, operationName, frame, isSent: false, resolve, reject });
      if (this.#endReason === undefined) this.#sendCall(this.#pendingCalls.get(id) as PendingCall);
      else this.#rejectUnsentCalls();
    });
  }

  close(): void {
    this.#closeController.abort();
    this.#socket?.close();
  }

  /** Retries with backoff. Returns `undefined` once connected, and otherwise the reason for the failure. */
  async #reconnect(): Promise<string | undefined> {
    const closeSignal = this.#closeController.signal;
    const defaultTimeoutMs = this.#hasStoppedSupervisor ? 0 : DEFAULT_RECONNECT_TIMEOUT_MS;
    const timeoutMs = this.#options.reconnectTimeoutMs ?? defaultTimeoutMs;
    if (timeoutMs === 0) {
      return this.#hasStoppedSupervisor ? 'this client shut the supervisor down' : 'the connection is closed';
    }
    const deadline = performance.now() + timeoutMs;
    try {
      for (let retryIndex = 0; performance.now() < deadline; retryIndex++) {
        const backoffMs = computeBackoffMs(retryIndex, INITIAL_BACKOFF_MS, MAX_BACKOFF_MS);
        const remainingMs = Math.max(0, deadline - performance.now());
        await delay(Math.min(backoffMs, remainingMs), undefined, { signal: closeSignal });
        const attemptController = new AbortController();
        using _timer = setTimeout(() => attemptController.abort(), ATTEMPT_TIMEOUT_MS);
        const signal = AbortSignal.any([closeSignal, attemptController.signal]);
        const url = await this.#findUrl(signal);
        if (url !== undefined && (await this.openSocket(url, signal))) return undefined;
      }
      return `the connection closed, and no supervisor accepted a new one within ${timeoutMs} ms`;
    } catch (error) {
      return `reconnecting failed (${getErrorMessage(error)})`;
    }
  }

  #handleFrame(text: string): void {
    const frame = JSON.parse(text);
    if (frame.type === 'note') this.#pendingCalls.get(frame.data.id)?.onNote?.(frame.data.text);
    else if (frame.type === 'reply') this.#completeCall(frame.id, frame.ok, frame.data);
    else {
      // `feed.gap` is followed by the full status. If that frame is lost, the next connection must get both again.
      if (frame.type !== 'feed.gap') this.#lastSeq = frame.seq;
      this.#options.onEvent?.(frame);
    }
  }

  #completeCall(id: number, isSuccess: boolean, data: { ok?: boolean; error: ErrorBody }): void {
    const call = this.#pendingCalls.get(id);
    if (!call) return;
    this.#pendingCalls.delete(id);
    if (call.operationName === 'shutdown' && isSuccess && data.ok && !JSON.parse(call.frame).input?.stay) {
      this.#hasStoppedSupervisor = true;
    }
    if (isSuccess) call.resolve(data);
    else call.reject(deserializeError(data.error));
  }

  #sendPendingCalls(): void {
    for (const call of this.#pendingCalls.values()) this.#sendCall(call);
  }

  #sendCall(call: PendingCall): void {
    if (call.isSent || this.#socket?.readyState !== WebSocket.OPEN) return;
    call.isSent = true;
    this.#socket.send(call.frame);
  }

  #rejectUnsentCalls(): void {
    this.#rejectCalls(false, `it was not sent, because ${this.#endReason}`);
  }

  /** Rejects with `supervisor_gone` each pending call whose `isSent` equals the argument. */
  #rejectCalls(isSent: boolean, reason: string): void {
    const hint = isSent ? 'Check its effect, then retry.' : 'Call `connect()` again.';
    for (const [id, call] of this.#pendingCalls) {
      if (call.isSent !== isSent) continue;
      this.#pendingCalls.delete(id);
      call.reject(new ThrumError('supervisor_gone', `The call of "${call.operationName}" failed: ${reason}.`, hint));
    }
  }
}
