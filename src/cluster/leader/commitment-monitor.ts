import { z } from 'zod';
import {
  buildDeadLetter,
  type Commitment,
  type FollowUpConfig,
  getCommitmentItemKey,
  planNextStep,
} from '../../commitments/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import { hashContent } from '../../util/ids.ts';
import { SECOND } from '../../util/time.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import type { Replicator } from '../nats/replicator.ts';
import { findRemoteCommitment, listRemoteCommitments } from '../replication/remote-views.ts';
import type { RpcRequest } from '../rpc/client.ts';
import { recordDeduplicationKey } from '../rpc/envelopes.ts';
import type { RpcService } from '../rpc/server.ts';
import { getDeadLetterNoticeKey } from './notice-relay.ts';

const MAX_SCAN_INTERVAL_MS = 10 * SECOND;
/** Each write is an fsync that delays commands, so a scan stops after this many writes and resumes on the next tick. */
const MAX_WRITES_PER_SCAN = 25;

const verdictInputSchema = z.object({
  id: z.string(),
  key: z.string(),
  answer: z.enum(['wait', 'withdraw']),
  by: z.string().max(64),
});

/** Applies the user's answer to a dead-letter item that the leader created for this machine while it was offline. */
export const verdictService: RpcService<typeof verdictInputSchema> = {
  name: 'verdict',
  input: verdictInputSchema,
  routing: 'commitment',
  run: ({ context }, _call, { id, key, answer, by }) => ({
    outcome: context.commitments.answerDeadLetter(id, key, answer, by) ?? null,
  }),
};

/** On the leader, monitors the commitments of offline machines. An online machine monitors its own. */
export class OfflineCommitmentMonitor implements Replicator {
  readonly #cluster: ClusterState;
  #lastScanMs = 0;
  #connectedAtMs = 0;

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
  }

  onConnect(): void {
    this.#connectedAtMs = performance.now();
  }

  tick(): void {
    const { context, config, lease } = this.#cluster;
    const followUpConfig = context.config.current.commitments.agentOwnedFollowthrough;
    const intervalMs = Math.min(followUpConfig.externalBlockSweepMs, MAX_SCAN_INTERVAL_MS);
    if (Math.abs(context.clock.now() - this.#lastScanMs) < intervalMs) return;
    this.#lastScanMs = context.clock.now();
    this.#removeObsoleteItems();
    // After a NATS outage, the first machine to reconnect sees all others as offline, so the scan waits for one lease
    // duration.
    const hasWaitedForPeers = performance.now() - this.#connectedAtMs > config.lease;
    if (hasWaitedForPeers && lease.isLeader() && followUpConfig.enabled && !followUpConfig.dryRun)
      this.#scanCommitments(followUpConfig);
  }

  /** Queues `answer` for the commitment's owner. Returns `undefined` if this monitor did not create the item `key`. */
  handleAnswer(
    key: string,
    answer: string,
    actor: string,
    resolveItem: (transaction: Transaction) => void,
  ): string | undefined {
    const request = this.#buildVerdictRequest(key, answer, actor);
    if (!request) return undefined;
    this.#cluster.context.store.transact((transaction) => {
      resolveItem(transaction);
      this.#cluster.rpcClient.enqueueCall(transaction, request, null);
    });
    return 'The answer is queued for the machine that owns the commitment.';
  }

  /** Treats the dismissal of the item `key` as the answer `wait`, if this monitor created the item. */
  handleDismissal(transaction: Transaction, key: string): void {
    const request = this.#buildVerdictRequest(key, 'wait', 'operator');
    if (request) this.#cluster.rpcClient.enqueueCall(transaction, request, null);
  }

  #buildVerdictRequest(key: string, answer: string, actor: string): RpcRequest | undefined {
    const commitmentId = this.#cluster.context.tables.proxyItems.get(key)?.commitment ?? '';
    const commitment = findRemoteCommitment(this.#cluster, commitmentId);
    if (!commitment?.machine) return undefined;
    const input = { id: commitment.id, key, answer, by: actor };
    return { machine: commitment.machine, operation: verdictService.name, input, agentId: commitment.agent };
  }

  #scanCommitments(followUpConfig: FollowUpConfig): void {
    const cluster = this.#cluster;
    const { clock, commitments } = cluster.context;
    const offlineMachines = new Set(cluster.listOtherMachines().filter((name) => !cluster.heartbeats.isOnline(name)));
    let writeCount = 0;
    for (const commitment of offlineMachines.size > 0 ? listRemoteCommitments(cluster) : []) {
      if (!offlineMachines.has(commitment.machine ?? '')) continue;
      const step = planNextStep(commitment, 'gone', followUpConfig, clock.now());
      if (commitment.supersededBy && commitments.wasDelivered(commitment.supersededBy))
        writeCount += Number(this.#queueWithdrawal(commitment));
      else if (step.action === 'dead-letter' && step.at <= clock.now())
        writeCount += Number(this.#createDeadLetter(commitment));
      if (writeCount < MAX_WRITES_PER_SCAN) continue;
      this.#lastScanMs = 0;
      return;
    }
  }

  /** Creates the dead-letter item of `commitment`. Returns `false` if any machine has already created it. */
  #createDeadLetter(commitment: Commitment): boolean {
    const { context, session, noticeRelay } = this.#cluster;
    const message = buildDeadLetter(commitment, 'gone', context.clock.now());
    const { key } = message;
    if (!session || context.tables.deduplicationKeys.has(key)) return false;
    if (noticeRelay.getBucket(session).getValue(getDeadLetterNoticeKey(key))) return false;
    const text = `${message.text} Its machine, ${commitment.machine}, is offline.`;
    context.notifications.emitNotification({ ...message, text }, (transaction) => {
      recordDeduplicationKey(context, transaction, key);
      context.tables.proxyItems.put(transaction, key, { commitment: commitment.id });
    });
    return true;
  }

  /** Queues `commitment withdraw` for the owner of a superseded commitment. Returns `false` if it was queued before. */
  #queueWithdrawal({ id, machine = '', agent, supersededBy }: Commitment): boolean {
    const { context, rpcClient } = this.#cluster;
    const idempotencyKey = hashContent(`withdraw ${id} ${supersededBy}`);
    if (context.tables.deduplicationKeys.has(`sent:${idempotencyKey}`)) return false;
    const input = { id, reason: `${supersededBy} was delivered.` };
    const request = { machine, operation: 'commitment.withdraw', input, agentId: agent, isQuiet: true };
    context.store.transact((transaction) => {
      rpcClient.enqueueCall(transaction, request, null, idempotencyKey);
      recordDeduplicationKey(context, transaction, `sent:${idempotencyKey}`);
    });
    return true;
  }

  /**
   * Resolves each item of this monitor whose commitment has changed, or has an attention item on the owning machine.
   */
  #removeObsoleteItems(): void {
    const { store, tables, notifications, commitments } = this.#cluster.context;
    for (const key of tables.proxyItems.listIds()) {
      const id = tables.proxyItems.get(key)?.commitment ?? '';
      const commitment = findRemoteCommitment(this.#cluster, id);
      const isCurrent = commitment && getCommitmentItemKey(commitment) === key && !commitment.episode.listedAt;
      if (isCurrent && notifications.attentionItems.has(key)) continue;
      store.transact((transaction) => {
        // A commitment that has migrated to this machine keeps its item.
        if (!commitments.storedCommitments.has(id)) notifications.resolveItem(transaction, key, 'changed');
        tables.proxyItems.delete(transaction, key);
      });
    }
  }
}
