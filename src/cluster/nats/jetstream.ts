// Requests and stream replication on a NATS cluster, which can be electing a leader or missing a node at any time.
import { JetStreamApiCodes, JetStreamApiError, type JetStreamManager, type StreamInfo } from '@nats-io/jetstream';
import type { NatsConnection } from '@nats-io/transport-node';
import { getErrorMessage } from '../../util/errors.ts';
import { MINUTE } from '../../util/time.ts';
import { type JoinedCluster, type Replicator, ReplicatorTask } from './replicator.ts';

/** The smallest number of replicas that keeps a quorum when one is lost. */
const REPLICA_COUNT = 3;
const SCALING_INTERVAL_MS = MINUTE;
const HEDGE_DELAY_MS = 1000;
const MAX_REQUEST_COUNT = 10;

/**
 * Calls `request`, which must be idempotent, and on a NATS cluster calls it again every `HEDGE_DELAY_MS` until one call
 * settles. A cluster does not respond during a leader election, or when it has assigned a new consumer to a node that is
 * down. `dispose` receives the result of each call that succeeds after the first.
 */
export async function hedgeRequest<Result>(
  connection: NatsConnection,
  request: () => Promise<Result>,
  dispose?: (result: Result) => unknown,
): Promise<Result> {
  if (!connection.info?.cluster) return request();
  const { promise, resolve, reject } = Promise.withResolvers<Result>();
  let isSettled = false;
  let requestCount = 0;
  const sendRequest = (): void => {
    if (++requestCount > MAX_REQUEST_COUNT) return;
    request()
      .then((result) => {
        if (isSettled) return dispose?.(result);
        isSettled = true;
        return resolve(result);
      })
      .catch((error) => {
        isSettled = true;
        reject(error);
      });
  };
  using _timer = setInterval(sendRequest, HEDGE_DELAY_MS);
  sendRequest();
  return await promise;
}

/**
 * Calls `createStream` with `REPLICA_COUNT` on a NATS cluster. Falls back to one replica if the cluster is too small or
 * has a node down; `createStreamScaler` adds the other replicas later.
 */
export async function createReplicatedStream<Result>(
  connection: NatsConnection,
  createStream: (replicaCount: number) => Promise<Result>,
): Promise<Result> {
  try {
    if (connection.info?.cluster) return await hedgeRequest(connection, () => createStream(REPLICA_COUNT));
  } catch (error) {
    if (!(error instanceof JetStreamApiError)) throw error;
  }
  return createStream(1);
}

/** Returns the replicator that scales each of the team's streams to `REPLICA_COUNT` replicas on a NATS cluster. */
export function createStreamScaler(cluster: JoinedCluster): Replicator {
  let sessionState: { nextAttemptMs: number; failureReason?: string | undefined } = { nextAttemptMs: 0 };
  const scaleTask = new ReplicatorTask(cluster, async ({ manager, prefix, queueStream }) => {
    // A reconnection during the pass replaces `sessionState`, and must not inherit this result.
    const state = sessionState;
    const bucketStreams = ['state', 'voice', 'mirror'].map((name) => `KV_${prefix}_${name}`);
    let failureReason: string | undefined;
    for (const name of [...bucketStreams, `OBJ_${prefix}_blobs`, queueStream]) {
      try {
        const info = await findStream(manager, name);
        if (info && info.config.num_replicas < REPLICA_COUNT)
          await manager.streams.update(name, { num_replicas: REPLICA_COUNT });
      } catch (error) {
        // The session works with fewer replicas, so this error must not close it.
        failureReason = getErrorMessage(error);
      }
    }
    state.failureReason = failureReason;
  });
  return {
    onConnect: () => {
      sessionState = { nextAttemptMs: 0 };
    },
    tick: () => {
      if (!cluster.session?.connection.info?.cluster || performance.now() < sessionState.nextAttemptMs) return;
      sessionState.nextAttemptMs = performance.now() + SCALING_INTERVAL_MS;
      scaleTask.schedule();
    },
    listNotices: () => {
      const reason = cluster.session && sessionState.failureReason;
      if (!reason) return [];
      return [
        `The team's streams could not be scaled to ${REPLICA_COUNT} replicas, so the loss of one NATS node can disconnect the team: ${reason}.`,
      ];
    },
  };
}

export function findStream({ streams }: JetStreamManager, name: string): Promise<StreamInfo | undefined> {
  return streams.info(name).catch(ignoreApiError(JetStreamApiCodes.StreamNotFound));
}

/** Returns a rejection handler that ignores a JetStream API error with `code`, or with any code if it is omitted. */
export function ignoreApiError(code?: number): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof JetStreamApiError) || error.code !== (code ?? error.code)) throw error;
  };
}
