import { z } from 'zod';
import { resolveCommit } from '../../git/repository.ts';
import { ThrumError } from '../../util/errors.ts';
import { formatTimestamp, getTimestamp, MINUTE } from '../../util/time.ts';
import { machineNameSchema } from '../config.ts';
import { machineStatusEvent } from '../context.ts';
import type { BucketEntry } from '../nats/bucket.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import { objectIdSchema } from '../replication/schemas.ts';
import type { ClusterState } from './cluster-state.ts';

export const HEARTBEATS_PER_LEASE = 5;
const LAST_SEEN_WRITE_INTERVAL_MS = 5 * MINUTE;

const heartbeatSchema = z.object({
  id: z.string(),
  /** `joining` until the machine has published its claims and rows. */
  state: z.enum(['joining', 'up', 'stopped']),
  lease: z.number().positive(),
  /** The machine's HEAD commit. A bundle for that machine can omit this commit's history. */
  head: objectIdSchema.nullable(),
});

type Heartbeat = z.output<typeof heartbeatSchema>;

/** Publishes this machine's heartbeat under `machine.<name>`, and tracks which other machines are online. */
export class HeartbeatMonitor implements Replicator {
  readonly #cluster: ClusterState;
  readonly #heartbeatTask: ReplicatorTask;
  readonly #lastHeartbeats = new Map<string, Heartbeat & { seenAtMs: number }>();
  /** By machine, the value of `present` in its last `machine.status` event. */
  readonly #reportedPresence = new Map<string, boolean>();
  /** The server's clock minus the local clock. Applying this offset makes clock skew between machines harmless. */
  #clockOffsetMs = 0;
  #headCommit: string | null = null;

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
    this.#heartbeatTask = new ReplicatorTask(cluster, (session) =>
      this.#publishHeartbeat(session, cluster.session ? 'up' : 'joining'),
    );
  }

  async onConnect(session: NatsSession): Promise<void> {
    const { context, config, name } = this.#cluster;
    this.#requireNameAvailable(session);
    this.#headCommit = await resolveCommit(context.root, 'HEAD');
    await this.#publishHeartbeat(session, 'joining');
    const sentAtMs = context.clock.now();
    await session.stateBucket.catchUp();
    this.#clockOffsetMs = (session.stateBucket.entries.get(`machine.${name}`)?.writtenAt ?? sentAtMs) - sentAtMs;
    let isInitialScan = true;
    session.stateBucket.watch('machine.', (key, entry) =>
      this.#handleHeartbeat(key.slice('machine.'.length), entry, isInitialScan),
    );
    isInitialScan = false;
    this.#heartbeatTask.scheduleRepeatedly(session, config.lease / HEARTBEATS_PER_LEASE);
  }

  tick(): void {
    for (const name of this.#cluster.listOtherMachines()) this.#reportPresence(name);
  }

  scheduleHeartbeat(): void {
    this.#heartbeatTask.schedule();
  }

  /** Publishes the state `stopped` after any heartbeat in progress, which would otherwise overwrite it. */
  async publishStopped(session: NatsSession): Promise<void> {
    await this.#heartbeatTask.run(session);
    await this.#publishHeartbeat(session, 'stopped');
  }

  /** Returns whether the machine `name` can be expected to respond. Returns `false` while this one is disconnected. */
  isOnline(name: string): boolean {
    const heartbeat = this.#lastHeartbeats.get(name);
    if (!this.#cluster.session || !heartbeat || heartbeat.state === 'stopped') return false;
    return this.#cluster.context.clock.now() - heartbeat.seenAtMs < heartbeat.lease;
  }

  getLastSeenAt(name: string): string | null {
    const seenAtMs = this.#lastHeartbeats.get(name)?.seenAtMs;
    if (seenAtMs !== undefined) return formatTimestamp(seenAtMs);
    return this.#cluster.context.tables.machines.get(name)?.heardAt ?? null;
  }

  /** Returns the current time on the NATS server, whose clock is the only one that all machines share. */
  getServerTimeMs(): number {
    return this.#cluster.context.clock.now() + this.#clockOffsetMs;
  }

  async #publishHeartbeat(session: NatsSession, state: Heartbeat['state']): Promise<void> {
    const { id, name, config } = this.#cluster;
    const key = `machine.${name}`;
    const heartbeat: Heartbeat = { id, state, lease: config.lease, head: this.#headCommit };
    do this.#requireNameAvailable(session);
    while (!(await session.stateBucket.swap(key, heartbeat, session.stateBucket.getRevision(key))));
  }

  #requireNameAvailable(session: NatsSession): void {
    const { id, name } = this.#cluster;
    if ((findHeartbeat(session, name)?.id ?? id) === id) return;
    throw new ThrumError(
      'name_taken',
      `Another clone is in the team as "${name}"; expected a unique machine name.`,
      `Set a different machines.name for this clone. If it replaces the other, run \`thrum machines forget ${name} --force\`.`,
    );
  }

  #handleHeartbeat(name: string, { value, writtenAt = 0 }: BucketEntry, isInitialScan: boolean): void {
    const { store, tables, clock } = this.#cluster.context;
    if (name === this.#cluster.name) return;
    if (value === undefined) return void this.#removeMachine(name);
    const { data: heartbeat } = heartbeatSchema.safeParse(value);
    if (!heartbeat || !machineNameSchema.safeParse(name).success)
      return void this.#cluster.rejectRecord(`machine.${name}`, 'expected a valid machine name and heartbeat');
    const seenAtMs = isInitialScan ? Math.min(clock.now(), writtenAt - this.#clockOffsetMs) : clock.now();
    this.#lastHeartbeats.set(name, { ...heartbeat, seenAtMs });
    if ((tables.machines.get(name)?.heardAt ?? '') < formatTimestamp(seenAtMs - LAST_SEEN_WRITE_INTERVAL_MS))
      store.transact((transaction) =>
        tables.machines.put(transaction, name, { name, heardAt: formatTimestamp(seenAtMs) }),
      );
    this.#reportPresence(name);
  }

  #removeMachine(name: string): void {
    const { store, tables } = this.#cluster.context;
    this.#lastHeartbeats.delete(name);
    if (!tables.machines.has(name)) return;
    store.transact((transaction) => {
      tables.machines.delete(transaction, name);
      // If NATS has lost the machine's claims, no deletion of a claim key will remove these rows.
      for (const id of tables.owners.listIds())
        if (tables.owners.get(id)?.machine === name) tables.owners.delete(transaction, id);
    });
  }

  /** Emits `machine.status` if the machine `name` has gone online or offline since its last event. */
  #reportPresence(name: string): void {
    const { store, tables, clock } = this.#cluster.context;
    const isOnline = this.isOnline(name);
    if (isOnline === (this.#reportedPresence.get(name) ?? false)) return;
    store.transact((transaction) => {
      tables.machines.put(transaction, name, { name, heardAt: this.getLastSeenAt(name) ?? getTimestamp(clock) });
      transaction.emit(machineStatusEvent, { machine: name, present: isOnline });
    });
    this.#reportedPresence.set(name, isOnline);
  }
}

export function findHeartbeat({ stateBucket }: NatsSession, name: string): Heartbeat | undefined {
  return heartbeatSchema.safeParse(stateBucket.getValue(`machine.${name}`)).data;
}

/** Returns whether the machine `name` has published all of its claims and rows to the current NATS data. */
export function hasFinishedJoining(session: NatsSession, name: string): boolean {
  return (findHeartbeat(session, name)?.state ?? 'joining') !== 'joining';
}

export function createUnknownMachineError(name: string): ThrumError {
  const message = `The team has no machine named "${name}".`;
  return new ThrumError('unknown_machine', message, "Run `thrum machines` to list the team's machines.");
}
