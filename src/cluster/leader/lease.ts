import { z } from 'zod';
import { machineNameSchema } from '../config.ts';
import { machineLeaseEvent } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { HEARTBEATS_PER_LEASE } from '../membership/heartbeats.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';

const LEASE_KEY = 'lease';
/** The holder stops acting after this fraction of its lease. The rest is a margin for clock drift. */
const USABLE_LEASE_FRACTION = 0.8;

const leaseSchema = z.object({ holder: machineNameSchema, ms: z.number().positive() });

/** Elects the leader. A machine takes over a lease only after it has itself observed no renewal for the full duration. */
export class LeaderLease implements Replicator {
  readonly #cluster: ClusterState;
  readonly #acquireTask: ReplicatorTask;
  /**
   * The send time of the last renewal, on both clocks: the monotonic clock stops during a suspend, and the wall clock
   * can be set back.
   */
  #lastRenewal: { monotonicMs: number; wallMs: number } | undefined;
  #observedRevision = 0;
  #observedAtMs = 0;
  #holder: string | null = null;
  #isLeaving = false;

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
    this.#acquireTask = new ReplicatorTask(cluster, (session) => this.#acquireLease(session));
  }

  async onConnect(session: NatsSession): Promise<void> {
    this.#lastRenewal = undefined;
    this.#observedRevision = 0;
    session.stateBucket.watch(LEASE_KEY, (_key, { value, revision }) => {
      if (revision !== this.#observedRevision) this.#observedAtMs = performance.now();
      this.#observedRevision = revision;
      this.#setHolder(leaseSchema.safeParse(value).data?.holder ?? null);
      if (value === undefined) this.#acquireTask.schedule(session);
    });
    await this.#acquireTask.run(session);
    this.#acquireTask.scheduleRepeatedly(session, this.#cluster.config.lease / HEARTBEATS_PER_LEASE);
  }

  /** Releases the lease, so that another machine can acquire it without waiting for its expiry. */
  async flush(session: NatsSession): Promise<void> {
    this.#isLeaving = true;
    await this.#acquireTask.run(session);
    if (this.#holder === this.#cluster.name)
      await session.stateBucket.swap(LEASE_KEY, undefined, session.stateBucket.getRevision(LEASE_KEY));
  }

  isLeader(): boolean {
    const { session, name, config, context } = this.#cluster;
    if (!session || !this.#lastRenewal || this.#holder !== name || this.#isLeaving) return false;
    const { monotonicMs, wallMs } = this.#lastRenewal;
    const ageMs = Math.max(performance.now() - monotonicMs, context.clock.now() - wallMs);
    return ageMs < config.lease * USABLE_LEASE_FRACTION;
  }

  /** Renews the lease with a round trip to NATS, and returns whether this machine holds it. */
  async renewLease(session: NatsSession): Promise<boolean> {
    await this.#acquireTask.run(session);
    return this.isLeader();
  }

  /** Returns the name of the leader, or `null` if there is none or this machine is disconnected. */
  getHolder(): string | null {
    return this.#cluster.session ? this.#holder : null;
  }

  async #acquireLease({ stateBucket }: NatsSession): Promise<void> {
    const { name, config, context } = this.#cluster;
    const lease = leaseSchema.safeParse(stateBucket.getValue(LEASE_KEY)).data;
    const isHeldElsewhere = lease && lease.holder !== name && performance.now() - this.#observedAtMs < lease.ms;
    if (isHeldElsewhere || this.#isLeaving) return;
    const renewal = { monotonicMs: performance.now(), wallMs: context.clock.now() };
    const revision = stateBucket.getRevision(LEASE_KEY);
    const isAcquired = await stateBucket.swap(LEASE_KEY, { holder: name, ms: config.lease }, revision);
    this.#lastRenewal = isAcquired ? renewal : undefined;
  }

  #setHolder(holder: string | null): void {
    if (holder === this.#holder) return;
    this.#holder = holder;
    this.#cluster.context.store.transact((transaction) => transaction.emit(machineLeaseEvent, { holder }));
  }
}
