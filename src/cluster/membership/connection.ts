import { EventEmitter, once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { awaitWithTimeout, computeBackoffMs, pollUntil } from '../../util/async.ts';
import { getErrorMessage, ThrumError } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';
import { SECOND } from '../../util/time.ts';
import { buildConnectionOptions } from '../nats/credentials.ts';
import { type NatsSession, openSession } from '../nats/session.ts';
import type { ClusterState } from './cluster-state.ts';
import { HEARTBEATS_PER_LEASE } from './heartbeats.ts';

const INITIAL_BACKOFF_MS = 100;
/** The time that `thrum machines` waits for the first connection attempt, and for a later one. */
const FIRST_ATTEMPT_TIMEOUT_MS = 5 * SECOND;
const RETRY_ATTEMPT_TIMEOUT_MS = SECOND;
/** The time that any other call waits for the first connection attempt. */
const STARTUP_TIMEOUT_MS = 3 * SECOND;

/** Keeps one session open, and reconnects with backoff until this machine leaves the team. */
export class ConnectionManager {
  session: NatsSession | undefined;
  /** The reason why there is no session. `null` while connected, and during the first attempt. */
  failureReason: string | null = null;
  readonly #cluster: ClusterState;
  /** Emits `attempt` when a connection attempt has succeeded or failed. */
  readonly #events = new EventEmitter().setMaxListeners(0);
  #backoffController = new AbortController();

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
  }

  async maintainConnection(): Promise<void> {
    const { leaveSignal, config } = this.#cluster;
    leaveSignal.addEventListener('abort', () => this.#backoffController.abort());
    for (let retryIndex = 0; !leaveSignal.aborted; retryIndex++) {
      const startMs = performance.now();
      await this.#runSession().catch((error) => this.#recordFailure(error));
      this.#events.emit('attempt');
      if (leaveSignal.aborted) return;
      if (performance.now() - startMs > config.lease) retryIndex = 0;
      const delayMs = computeBackoffMs(retryIndex, INITIAL_BACKOFF_MS, config.lease / HEARTBEATS_PER_LEASE);
      this.#backoffController = new AbortController();
      await delay(delayMs, undefined, { signal: this.#backoffController.signal }).catch(() => {});
    }
  }

  /** Skips the backoff and waits briefly for the attempt, so that a user who just fixed a setting sees its effect. */
  async retryImmediately(): Promise<void> {
    if (this.session) return;
    this.#backoffController.abort();
    const timeoutMs = this.failureReason === null ? FIRST_ATTEMPT_TIMEOUT_MS : RETRY_ATTEMPT_TIMEOUT_MS;
    await awaitWithTimeout(timeoutMs, once(this.#events, 'attempt'));
  }

  /**
   * Waits until the first connection attempt ends or `shouldStop` returns true, so that a supervisor that has just
   * started does not report itself as disconnected.
   */
  async waitForFirstAttempt(shouldStop = (): boolean => false): Promise<void> {
    await pollUntil(() => !!this.session || this.failureReason !== null || shouldStop(), STARTUP_TIMEOUT_MS);
  }

  /** Returns the session, or throws `cut_off`. `action` completes the phrase "Cannot …" in the error message. */
  requireSession(action: string): NatsSession {
    if (this.session) return this.session;
    throw new ThrumError(
      'cut_off',
      `Cannot ${action} while this machine is disconnected from NATS: ${this.failureReason ?? 'the first connection attempt is in progress.'}`,
      'Retry when `thrum machines` shows a connection.',
    );
  }

  /** Opens a session without running the replicators on it. */
  createSession(): Promise<NatsSession> {
    const { context, config } = this.#cluster;
    const addresses = [config.servers].flat();
    return openSession(
      config,
      buildConnectionOptions(context.stateDirectory, addresses, context.membership.natsVariables),
    );
  }

  /** Returns one line that describes the connection failure `error`, with a hint if its cause is a known one. */
  formatFailure(error: unknown): string {
    if (error instanceof ThrumError) return formatSingleLine(`${error.message} ${error.hint}`, 500);
    const cause = getErrorMessage(error);
    let hint = '';
    if (/self.signed|unable to verify/i.test(cause)) hint = '; set THRUM_NATS_CA in .git/thrum/nats.env';
    else if (/authori[sz]ation|authenticat/i.test(cause)) hint = '; check .git/thrum/nats.env';
    return formatSingleLine(`${[this.#cluster.config.servers].flat().join(', ')}: ${cause}${hint}.`, 500);
  }

  /** Opens a session and runs the replicators on it. Rejects with the cause when the session closes. */
  async #runSession(): Promise<never> {
    const { leaveSignal, replicators, heartbeats, context, name } = this.#cluster;
    const session = await this.createSession();
    const sessionClosed = once(session.signal, 'abort');
    const handleLeave = (): void => session.close(new Error('this machine left the team'));
    leaveSignal.addEventListener('abort', handleLeave);
    try {
      leaveSignal.throwIfAborted();
      for (const replicator of replicators) await replicator.onConnect?.(session);
      session.signal.throwIfAborted();
      this.session = session;
      this.failureReason = null;
      context.log.info({ machine: name }, 'connected to NATS');
      heartbeats.scheduleHeartbeat();
      // Commits during the `onConnect` calls could not schedule a pass, because `this.session` was not set.
      for (const replicator of replicators) replicator.tick?.();
      this.#events.emit('attempt');
      await sessionClosed;
    } catch (error) {
      session.close(error);
    }
    this.session = undefined;
    leaveSignal.removeEventListener('abort', handleLeave);
    throw session.signal.reason;
  }

  #recordFailure(error: unknown): void {
    const { leaveSignal, context } = this.#cluster;
    const reason = this.formatFailure(error);
    if (reason !== this.failureReason && !leaveSignal.aborted)
      context.log.warn({ err: error }, 'disconnected from NATS');
    this.failureReason = reason;
  }
}
