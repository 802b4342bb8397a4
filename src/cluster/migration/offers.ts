// An offer is the claim of a sleeping agent whose package is uploaded. Any machine can then import the agent, even while
// this one is offline.
import { TimeoutError } from '@nats-io/transport-node';
import { z } from 'zod';
import { type Agent, agentSleepEvent, hasRuntime } from '../../agents/index.ts';
import { parseRecipientId } from '../../messages/index.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import type { Entry } from '../../store/types.ts';
import { KeyedQueue, pollUntil } from '../../util/async.ts';
import { serializeError, ThrumError } from '../../util/errors.ts';
import { generateId } from '../../util/ids.ts';
import { MINUTE, SECOND } from '../../util/time.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { type Replicator, ReplicatorTask } from '../nats/replicator.ts';
import { type NatsSession, removeBlob, writeBlob } from '../nats/session.ts';
import type { RpcService } from '../rpc/server.ts';
import { buildAgentManifest, computeManifestFingerprint, computeWorkFingerprint } from './agent-manifest.ts';
import { type PublishedPackage, readClaim, swapClaim } from './claims.ts';
import { packWork } from './pack-work.ts';

const FAILURE_RETRY_INTERVAL_MS = 30 * MINUTE;
/** A requested offer is not replaced for this time, so that the importing machine's compare-and-set can succeed. */
const OFFER_FREEZE_MS = 5 * SECOND;

const offerInputSchema = z.object({ agent: agentNameSchema });

/** Saves and offers an agent on request, so that the importing machine receives the agent's current files. */
export const offerService: RpcService<typeof offerInputSchema> = {
  name: 'offer',
  input: offerInputSchema,
  routing: 'agent',
  run: async ({ context, name, connection, offers }, call, { agent: id }) => {
    const { agents, worktrees, snapshots } = context;
    await agents.runWithAgentLock(id, async (lock) => {
      const agent = await agents.reconcileAgent(lock);
      if (hasRuntime(agent) || agent.state === 'running') {
        const message = `Cannot move agent "${id}": it is ${agent.state} on machine "${name}"; expected it to be asleep.`;
        throw new ThrumError('agent_live', message, `Run \`thrum sleep ${id}\` first.`);
      }
      await worktrees.saveRemovedWorktree(call, agent);
      await snapshots.saveAgentState(agent, 'turn');
      if (agent.state !== 'asleep' || agent.wakeQueuedAt) await agents.finishPark(lock, 'operator');
    });
    await offers.publishRequestedOffer(connection.requireSession(`move agent "${id}"`), id);
    return {};
  },
};

/** Offers each agent in the background when it goes to sleep, and again whenever its manifest changes. */
export class OfferPublisher implements Replicator {
  readonly #cluster: ClusterState;
  readonly #publishTask: ReplicatorTask;
  readonly #uploadQueue = new KeyedQueue();
  readonly #dirtyAgentIds = new Set<string>();
  /** By agent id, the reason why the package with `fingerprint` could not be uploaded. */
  readonly #failures = new Map<string, { fingerprint: string; reason: string }>();
  readonly #frozenUntilMs = new Map<string, number>();
  #lastRetryMs = performance.now();

  constructor(cluster: ClusterState) {
    const { commitments, messages } = cluster.context;
    this.#cluster = cluster;
    this.#publishTask = new ReplicatorTask(cluster, (session) => this.#publishDirtyOffers(session));
    cluster.watchTable(commitments.storedCommitments, (_id, commitment) => this.#markDirty(commitment?.agent ?? ''));
    cluster.watchTable(messages.deliveries, (id) => this.#markDirty(parseRecipientId(id)));
  }

  onCommit({ changes, events }: Entry): void {
    // Any table that is keyed by agent id can contribute to that agent's manifest.
    for (const { id } of changes) this.#markDirty(id);
    if (events.some(({ type }) => type === agentSleepEvent.type)) this.#publishTask.schedule();
  }

  onConnect({ stateBucket }: NatsSession): void {
    this.#retryFailures();
    // An offer requires a published claim, so each change of a claim triggers another attempt.
    stateBucket.watch('claim.', (key) => this.#markDirty(key.slice('claim.'.length)));
  }

  tick(): void {
    if (performance.now() - this.#lastRetryMs > FAILURE_RETRY_INTERVAL_MS) this.#retryFailures();
    if (this.#dirtyAgentIds.size > 0) this.#publishTask.schedule();
  }

  flush(session: NatsSession): Promise<void> {
    return this.#publishTask.run(session);
  }

  countPending(): Record<string, number> {
    return { sleep: this.#listUnpublishedAgents().filter((agent) => !this.#findFailureNotice(agent)).length };
  }

  listNotices(): string[] {
    return this.#listUnpublishedAgents().flatMap((agent) => this.#findFailureNotice(agent) ?? []);
  }

  /** Waits at most `timeoutMs` for all sleeping agents to be offered. Returns the ids of those that are not. */
  async publishPendingOffers(timeoutMs: number): Promise<string[]> {
    this.#retryFailures();
    this.#frozenUntilMs.clear();
    this.#publishTask.schedule();
    await pollUntil(
      () => !this.#cluster.session || this.#listUnpublishedAgents().every((agent) => this.#findFailureNotice(agent)),
      timeoutMs,
    );
    return this.#listUnpublishedAgents().map(({ id }) => id);
  }

  async publishRequestedOffer(session: NatsSession, id: string): Promise<void> {
    await this.#publishOffer(session, id);
    this.#frozenUntilMs.set(id, performance.now() + OFFER_FREEZE_MS);
  }

  #markDirty(id: string): void {
    if (this.#cluster.context.agents.table.get(id)?.state === 'asleep') this.#dirtyAgentIds.add(id);
  }

  #listUnpublishedAgents(): Agent[] {
    const { context } = this.#cluster;
    return context.agents.table.list().filter((agent) => {
      const localClaim = context.tables.claims.get(agent.id);
      const owner = context.tables.owners.get(agent.id);
      const hasNameConflict = owner && owner.born !== agent.createdAt;
      if (agent.state !== 'asleep' || hasNameConflict) return false;
      return !localClaim?.offered || localClaim.shared?.of !== computeManifestFingerprint(context, agent);
    });
  }

  #findFailureNotice(agent: Agent): string | undefined {
    const failure = this.#failures.get(agent.id);
    const isCurrent = failure && failure.fingerprint === computeManifestFingerprint(this.#cluster.context, agent);
    return isCurrent ? `${agent.id} cannot move. ${failure.reason}` : undefined;
  }

  /**
   * Retries failed uploads, because a cause such as a NATS storage limit can be fixed without any change to the agent.
   */
  #retryFailures(): void {
    for (const id of this.#failures.keys()) this.#dirtyAgentIds.add(id);
    this.#failures.clear();
    this.#lastRetryMs = performance.now();
  }

  async #publishDirtyOffers(session: NatsSession): Promise<void> {
    const { agents, log } = this.#cluster.context;
    for (const id of [...this.#dirtyAgentIds]) {
      if (performance.now() < (this.#frozenUntilMs.get(id) ?? 0) && readClaim(session, id).claim?.offered) continue;
      this.#frozenUntilMs.delete(id);
      this.#dirtyAgentIds.delete(id);
      const agent = agents.table.get(id);
      if (!agent || this.#findFailureNotice(agent)) continue;
      // `thrum status` reports a failed upload, and the other agents are still offered.
      await this.#publishOffer(session, id).catch((error) => {
        session.signal.throwIfAborted();
        log.warn({ err: error, agent: id }, 'could not upload a sleeping agent');
      });
    }
  }

  #publishOffer(session: NatsSession, id: string): Promise<void> {
    const { context, name } = this.#cluster;
    return this.#uploadQueue.run(id, async () => {
      const agent = context.agents.table.get(id);
      const localClaim = context.tables.claims.get(id);
      const { claim } = readClaim(session, id);
      if (agent?.state !== 'asleep' || !localClaim || claim?.machine !== name) return;
      const fingerprint = computeManifestFingerprint(context, agent);
      const isUploaded = localClaim.shared?.of === fingerprint && localClaim.shared.papers === claim.pack?.papers;
      if (isUploaded && localClaim.offered && claim.offered) return;
      try {
        if (!(await uploadPackage(this.#cluster, session, agent))) this.#dirtyAgentIds.add(id);
        this.#failures.delete(id);
      } catch (error) {
        const { message, hint } = serializeError(error);
        if (error instanceof TimeoutError) session.close(error);
        if (!session.signal.aborted) this.#failures.set(id, { fingerprint, reason: `${message} ${hint}` });
        throw error;
      }
    });
  }
}

/** Uploads the package of `agent`, and offers it. Returns `false` if the agent or its claim changed meanwhile. */
async function uploadPackage(cluster: ClusterState, session: NatsSession, agent: Agent): Promise<boolean> {
  const { context } = cluster;
  const { id } = agent;
  const previousPackage = context.tables.claims.get(id)?.shared;
  const previousBlobs = readClaim(session, id).claim?.pack;
  const fingerprints = { of: computeManifestFingerprint(context, agent), from: computeWorkFingerprint(context, id) };
  const blobPrefix = `agent/${id}/${generateId()}`;
  const canReuseBundle =
    previousPackage?.from === fingerprints.from && previousPackage.bundle === previousBlobs?.bundle;
  const { work, bundleBytes } = canReuseBundle
    ? { work: previousPackage.work, bundleBytes: null }
    : await packWork(cluster, session, agent);
  const manifestBlob = `${blobPrefix}.json`;
  const bundleBlob = canReuseBundle ? previousPackage.bundle : bundleBytes && `${blobPrefix}.bundle`;
  const manifestBytes = Buffer.from(JSON.stringify(buildAgentManifest(context, agent, work)));
  // The bundle is uploaded first, so that a bundle over the storage limit leaves no orphaned manifest.
  if (bundleBytes && bundleBlob) await writeBlob(session, bundleBlob, bundleBytes);
  await Promise.all([
    writeBlob(session, manifestBlob, manifestBytes),
    // A machine that sees the offer must also find the agent's commitments and the receipts for its mail.
    cluster.rowPublisher.flush(session),
    cluster.envelopeQueue.flush(session),
  ]);
  const blobs = { papers: manifestBlob, bundle: bundleBlob };
  const isOffered = await context.agents.runWithAgentLock(id, () => {
    const rows = context.commitments.listOpenCommitmentIds(id);
    return commitOffer(cluster, session, agent, { ...fingerprints, ...blobs, work, rows });
  });
  const [usedBlobs, unusedBlobs] = isOffered ? [blobs, previousBlobs] : [previousBlobs, blobs];
  for (const blobName of Object.values(unusedBlobs ?? {}))
    if (blobName && blobName !== usedBlobs?.bundle) await removeBlob(session, blobName);
  return isOffered;
}

/**
 * Marks the claim as offered. The caller holds the agent's lock, so the agent cannot launch after its state is checked.
 */
async function commitOffer(
  { context: { store, tables, agents }, name }: ClusterState,
  session: NatsSession,
  { id, startedAt }: Agent,
  shared: PublishedPackage,
): Promise<boolean> {
  const agent = agents.table.get(id);
  const localClaim = tables.claims.get(id);
  const { claim, revision } = readClaim(session, id);
  if (!localClaim || agent?.state !== 'asleep' || agent.startedAt !== startedAt || claim?.machine !== name)
    return false;
  if (!localClaim.offered)
    store.transact((transaction) => tables.claims.put(transaction, id, { ...localClaim, offered: true }));
  const pack = { papers: shared.papers, bundle: shared.bundle };
  if (!(await swapClaim(session, id, { ...claim, offered: true, pack }, revision))) return false;
  store.transact((transaction) =>
    tables.claims.put(transaction, id, { born: localClaim.born, at: localClaim.at, offered: true, shared }),
  );
  return true;
}
