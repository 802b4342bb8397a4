import { z } from 'zod';
import type { Transaction } from '../../store/transaction.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import { createTextSchema } from './schemas.ts';

/**
 * `removals` counts how often the channel's user was removed. Adding the user again supersedes only the removals that
 * the adding machine had received.
 */
const sharedUserSchema = z.object({ name: createTextSchema(64), removed: z.boolean(), removals: z.int().min(0) });

export type SharedUser = z.output<typeof sharedUserSchema>;

/** Replicates the user list under `user.<channel>` if `machines.users` is enabled. */
export class UserReplicator implements Replicator {
  readonly #cluster: ClusterState;
  readonly #isEnabled: boolean;
  readonly #publishTask: ReplicatorTask;
  #hasPendingChange = false;

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
    this.#isEnabled = cluster.config.users;
    this.#publishTask = new ReplicatorTask(cluster, (session) => this.#publishUsers(session));
    if (!this.#isEnabled) return;
    cluster.watchTable(cluster.context.tables.sharedUsers, () => {
      this.#hasPendingChange = true;
      this.#publishTask.schedule();
    });
  }

  start(): void {
    const { store, tables, notifications } = this.#cluster.context;
    if (!this.#isEnabled) return;
    store.transact((transaction) => {
      for (const { channel, name } of notifications.users.list())
        if (!tables.sharedUsers.has(channel)) this.shareUser(transaction, channel, name, false);
    });
  }

  async onConnect(session: NatsSession): Promise<void> {
    if (!this.#isEnabled) return;
    session.stateBucket.watch('user.', (key) => this.#mergeUser(key, session.stateBucket.getValue(key)));
    await this.#publishTask.run(session);
  }

  tick(): void {
    if (this.#hasPendingChange) this.#publishTask.schedule();
  }

  async flush(session: NatsSession): Promise<void> {
    if (this.#isEnabled) await this.#publishTask.run(session);
  }

  countPending(): Record<string, number> {
    return { 'change of users': Number(this.#hasPendingChange) };
  }

  listUsers(): { channel: string; name: string }[] {
    const { sharedUsers } = this.#cluster.context.tables;
    return (this.#isEnabled ? sharedUsers.listIds() : []).flatMap((channel) => {
      const user = sharedUsers.get(channel);
      return user && !user.removed ? { channel, name: user.name } : [];
    });
  }

  /** Records a local addition or removal. While replication is disabled, only a previously shared user is updated. */
  shareUser(transaction: Transaction, channel: string, name: string, isRemoved: boolean): void {
    const { sharedUsers } = this.#cluster.context.tables;
    const previous = sharedUsers.get(channel);
    const removals = (previous?.removals ?? 0) + Number(isRemoved);
    if (this.#isEnabled || previous) sharedUsers.put(transaction, channel, { name, removed: isRemoved, removals });
  }

  async #publishUsers({ stateBucket }: NatsSession): Promise<void> {
    const { sharedUsers } = this.#cluster.context.tables;
    this.#hasPendingChange = false;
    for (const channel of sharedUsers.listIds()) {
      const key = `user.${channel.replace(':', '.')}`;
      const local = sharedUsers.get(channel);
      const remote = sharedUserSchema.safeParse(stateBucket.getValue(key)).data;
      if (!local || (remote && computeVersion(local) <= computeVersion(remote))) continue;
      if (!(await stateBucket.swap(key, local, stateBucket.getRevision(key)))) this.#hasPendingChange = true;
    }
  }

  #mergeUser(key: string, value: unknown): void {
    const { store, tables, notifications } = this.#cluster.context;
    if (value === undefined) return;
    const accountId = /^user\.telegram\.(\d{1,20})$/.exec(key)?.[1];
    const remote = sharedUserSchema.safeParse(value).data;
    if (!accountId || !remote) return void this.#cluster.rejectRecord(key, 'expected a valid Telegram user');
    const channel = `telegram:${accountId}`;
    const local = tables.sharedUsers.get(channel);
    if (local && computeVersion(local) >= computeVersion(remote)) return;
    const authorizedUser = notifications.users.get(channel);
    store.transact((transaction) => {
      tables.sharedUsers.put(transaction, channel, remote);
      // A removal that this machine missed revokes the user's authorization, even if another machine added them again.
      if (authorizedUser && remote.removals > (local?.removals ?? 0))
        notifications.deleteUser(transaction, authorizedUser);
    });
  }
}

/** Returns a number that orders a removal after every earlier addition, and a later addition after that removal. */
function computeVersion({ removals, removed }: SharedUser): number {
  return 2 * removals + Number(!removed);
}
