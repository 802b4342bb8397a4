import type { Agent } from '../../agents/index.ts';
import { createInternalCall } from '../../framework/call.ts';
import { runInBackground } from '../../framework/dependencies.ts';
import type { Transaction } from '../../store/transaction.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { SECOND } from '../../util/time.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import { listRemoteRows } from '../replication/remote-views.ts';
import {
  type Claim,
  type ClaimAction,
  computeClaimTime,
  decideClaimAction,
  type LocalClaim,
  readClaim,
  removePackage,
  swapClaim,
} from './claims.ts';
import { importAgent } from './import-agent.ts';
import { releaseAgent } from './release-agent.ts';

const RETRY_DELAY_MS = 10 * SECOND;

/** Reconciles the local agents with the claims in NATS, so that each agent is on exactly one machine. */
export class ClaimReconciler implements Replicator {
  readonly #cluster: ClusterState;
  readonly #reconcileTask: ReplicatorTask;
  readonly #dirtyAgentIds = new Set<string>();
  /** By agent id, the reason why the agent's import or release failed, and the time of the next attempt. */
  readonly #failures = new Map<string, { notice: string; retryAtMs: number }>();

  constructor(cluster: ClusterState) {
    const { agents, tables } = cluster.context;
    this.#cluster = cluster;
    this.#reconcileTask = new ReplicatorTask(cluster, async (session) => {
      const ids = [...this.#dirtyAgentIds];
      this.#dirtyAgentIds.clear();
      await Promise.all(ids.map((id) => this.#reconcileClaim(session, id)));
    });
    cluster.watchTable(agents.table, (id, agent) => {
      if (agent?.createdAt !== tables.claims.get(id)?.born) this.scheduleAgent(id);
    });
  }

  async onConnect(session: NatsSession): Promise<void> {
    const { store, agents, tables } = this.#cluster.context;
    // `watch` reports the existing keys synchronously, and their owners are stored in one commit.
    store.transact((initialTransaction) => {
      let isInitialScan = true;
      session.stateBucket.watch('claim.', (key) => {
        const id = key.slice('claim.'.length);
        this.#dirtyAgentIds.add(id);
        if (isInitialScan) return this.#storeOwner(initialTransaction, session, id);
        store.transact((transaction) => this.#storeOwner(transaction, session, id));
        this.#reconcileTask.schedule(session);
      });
      isInitialScan = false;
    });
    for (const id of [...agents.table.listIds(), ...tables.claims.listIds()]) this.#dirtyAgentIds.add(id);
    await this.#reconcileTask.run(session);
  }

  tick(): void {
    for (const [id, { retryAtMs }] of this.#failures) if (retryAtMs <= performance.now()) this.#dirtyAgentIds.add(id);
    if (this.#dirtyAgentIds.size > 0) this.#reconcileTask.schedule();
  }

  flush(session: NatsSession): Promise<void> {
    return this.#reconcileTask.run(session);
  }

  listNotices(): string[] {
    const { agents } = this.#cluster.context;
    const nameConflicts = listRemoteRows(this.#cluster, 'agent').flatMap(({ machine, row }) =>
      (agents.table.get(row.agent_id)?.createdAt ?? row.born) === row.born
        ? []
        : `Machine "${machine}" has a different agent named "${row.agent_id}". Commands here use the local agent; remove one of the two.`,
    );
    return [...Array.from(this.#failures.values(), ({ notice }) => notice), ...nameConflicts];
  }

  scheduleAgent(id: string): void {
    this.#dirtyAgentIds.add(id);
    this.#reconcileTask.schedule();
  }

  /** Updates the row of the agent `id` in the `owners` table from its claim. */
  #storeOwner(transaction: Transaction, session: NatsSession, id: string): void {
    const { owners } = this.#cluster.context.tables;
    const { claim, tombstone } = readClaim(session, id);
    if (!claim && !tombstone && session.stateBucket.getValue(`claim.${id}`) !== undefined)
      this.#cluster.rejectRecord(`claim.${id}`, 'expected a valid agent name and claim');
    const owner = owners.get(id);
    if (owner?.machine === claim?.machine && owner?.born === claim?.born) return;
    if (claim) owners.put(transaction, id, { machine: claim.machine, born: claim.born });
    else owners.delete(transaction, id);
  }

  async #reconcileClaim(session: NatsSession, id: string): Promise<void> {
    const cluster = this.#cluster;
    const { store, agents, tables } = cluster.context;
    // An agent whose import is in progress is reconciled by a later pass.
    if (cluster.importQueue.isBusy(id)) return void this.#dirtyAgentIds.add(id);
    this.#failures.delete(id);
    const action = this.#decideAction(session, id);
    if (action === 'import') {
      return void this.#runMigrationStep(id, `Agent "${id}" has not finished moving to this machine`, () =>
        importAgent(cluster, createInternalCall(cluster.context, 'move'), session, id),
      );
    }
    if (action === 'release') {
      return this.#runMigrationStep(
        id,
        `Agent "${id}" belongs to another machine, but parking the local copy failed`,
        () =>
          agents.runWithAgentLock(id, async (lock) => {
            // The claim may have changed during the wait for the lock.
            const { claim, tombstone } = readClaim(session, id);
            const newOwner = (claim ?? tombstone)?.machine;
            if (newOwner && this.#decideAction(session, id) === 'release') await releaseAgent(cluster, lock, newOwner);
          }),
      );
    }
    const agent = agents.table.get(id);
    if (agent) return this.#updateClaim(session, agent);
    if (action === 'withdraw' && !(await this.#withdrawClaim(session, id))) return this.scheduleAgent(id);
    if (tables.claims.has(id) && !agents.table.has(id))
      store.transact((transaction) => tables.claims.delete(transaction, id));
  }

  #decideAction(session: NatsSession, id: string): ClaimAction {
    const { context, name } = this.#cluster;
    const { claim, tombstone } = readClaim(session, id);
    return decideClaimAction(
      name,
      context.agents.table.get(id)?.createdAt,
      context.tables.claims.get(id),
      claim ?? tombstone,
    );
  }

  /** Runs `step` and schedules a retry if it fails. The failure must not close the session that other agents use. */
  #runMigrationStep(id: string, failureSummary: string, step: () => Promise<void>): Promise<void> {
    return runInBackground(this.#cluster.context, `finish the migration of ${id}`, () =>
      step().catch((error) => {
        const notice = `${failureSummary}: ${getErrorMessage(error)}`;
        this.#failures.set(id, { notice, retryAtMs: performance.now() + RETRY_DELAY_MS });
        throw error;
      }),
    );
  }

  /** Updates the local and the published claim of `agent`, which stays on this machine. */
  async #updateClaim(session: NatsSession, { id, createdAt, state }: Agent): Promise<void> {
    const { context, name } = this.#cluster;
    const { claim, revision } = readClaim(session, id);
    const previous = claim?.born === createdAt ? claim : undefined;
    const storedClaim = context.tables.claims.get(id);
    let localClaim: LocalClaim =
      storedClaim?.born === createdAt
        ? storedClaim
        : { born: createdAt, at: previous?.at ?? computeClaimTime(context.clock.now()), offered: !!previous?.offered };
    // An offered agent can be awake only if it was launched while the config had no `machines` key.
    if (localClaim.offered && state !== 'asleep') localClaim = { ...localClaim, offered: false };
    if (localClaim !== storedClaim)
      context.store.transact((transaction) => context.tables.claims.put(transaction, id, localClaim));
    if (this.#decideAction(session, id) !== 'publish') return;
    const updated: Claim = {
      machine: name,
      born: createdAt,
      at: localClaim.at,
      offered: false,
      pack: previous?.pack ?? null,
      from: previous?.machine === name ? previous.from : previous?.machine,
      rivals: localClaim.offered ? this.#cluster.listOtherMachines() : undefined,
    };
    if (!(await swapClaim(session, id, updated, revision))) this.scheduleAgent(id);
  }

  /** Deletes the claim and the package of the removed agent `id`. Returns `false` if the claim changed concurrently. */
  async #withdrawClaim(session: NatsSession, id: string): Promise<boolean> {
    const { claim, revision } = readClaim(session, id);
    if (!claim) return true;
    await Promise.all(this.#listStaleRowKeys(id, claim).map((key) => session.stateBucket.remove(key)));
    const tombstone: Claim | undefined = claim.from
      ? { ...claim, offered: false, pack: null, removed: true }
      : undefined;
    if (!(await swapClaim(session, id, tombstone, revision))) return false;
    await removePackage(session, claim);
    return true;
  }

  /**
   * Returns the keys of the rows that offline previous owners still publish for the agent `id`. These rows would become
   * visible again once `claim` is deleted.
   */
  #listStaleRowKeys(id: string, claim: Claim): string[] {
    const machines = listRemoteRows(this.#cluster, 'agent').flatMap(({ machine, row }) =>
      row.agent_id === id && row.born === claim.born ? machine : [],
    );
    const commitmentKeys = listRemoteRows(this.#cluster, 'commitment').flatMap(({ machine, row }) =>
      row.agent === id && machines.includes(machine) ? `row.${machine}.commitment.${row.id}` : [],
    );
    return [...commitmentKeys, ...machines.map((machine) => `row.${machine}.agent.${id}`)];
  }
}
