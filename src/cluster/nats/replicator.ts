// A replicator synchronizes one kind of record between the local store and NATS. It keeps all durable state in the
// store, so error recovery is uniform: the session is closed, and the next session runs every replicator again.
import type { Entry } from '../../store/types.ts';
import { type Awaitable, CoalescingTask } from '../../util/async.ts';
import type { MachinesConfig } from '../config.ts';
import type { NatsSession } from './session.ts';

/** This machine's membership of a team. It lasts until the supervisor stops or the `machines` config changes. */
export interface JoinedCluster {
  /** Distinguishes this clone from another clone that uses the same machine name. */
  readonly id: string;
  readonly name: string;
  readonly config: MachinesConfig;
  /** The current session. It is set only after the `onConnect` of every replicator has finished. */
  readonly session: NatsSession | undefined;
  /** Aborted when this machine leaves the team. */
  readonly leaveSignal: AbortSignal;
  listOtherMachines(): string[];
  /** Logs and counts an invalid record that another machine wrote under `key`. */
  rejectRecord(key: string, reason: string): void;
}

export interface Replicator {
  /** Runs during the join, before the first connection attempt. */
  start?(): void;
  /** Runs after each local commit, also while disconnected. */
  onCommit?(entry: Entry): void;
  /** Runs for each new session, after the preceding replicators. An error closes the session. */
  onConnect?(session: NatsSession): Awaitable<void>;
  /** Runs once a second, also while disconnected. */
  tick?(): void;
  /** Publishes the pending records before this machine leaves. */
  flush?(session: NatsSession): Promise<unknown>;
  /** Returns the number of unpublished records, keyed by a noun for their kind. It must not contact NATS. */
  countPending?(): Record<string, number>;
  /** Returns warnings for `thrum status`, each a complete sentence. */
  listNotices?(): string[];
  /** Deletes the replicator's keys of the machine `name` for `thrum machines forget`. */
  forgetMachine?(session: NatsSession, name: string): Promise<void>;
}

export type ReplicatorFactory = (cluster: JoinedCluster) => Replicator;

/** Runs synchronization passes, one at a time for each session. A failed pass closes its session. */
export class ReplicatorTask {
  readonly #cluster: Pick<JoinedCluster, 'session'>;
  readonly #task: CoalescingTask<NatsSession>;

  constructor(cluster: Pick<JoinedCluster, 'session'>, runPass: (session: NatsSession) => Promise<void>) {
    this.#cluster = cluster;
    this.#task = new CoalescingTask(async (session: NatsSession) => {
      try {
        session.signal.throwIfAborted();
        await runPass(session);
      } catch (error) {
        session.close(error);
        throw error;
      }
    });
  }

  /** Returns the outcome of a pass that starts after this call. */
  run(session: NatsSession): Promise<void> {
    return this.#task.schedule(session);
  }

  /** Requests a pass without waiting for it. Does nothing while disconnected. */
  schedule(session: NatsSession | undefined = this.#cluster.session): void {
    if (session) this.run(session).catch(() => {});
  }

  /** Requests a pass every `intervalMs` until `session` closes. */
  scheduleRepeatedly(session: NatsSession, intervalMs: number): void {
    if (session.signal.aborted) return;
    const timer = setInterval(() => this.schedule(session), intervalMs);
    session.signal.addEventListener('abort', () => clearInterval(timer));
  }
}
