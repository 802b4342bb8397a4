import { setMaxListeners } from 'node:events';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import {
  type JetStreamClient,
  type JetStreamManager,
  jetstream,
  jetstreamManager,
  RetentionPolicy,
  type StreamInfo,
} from '@nats-io/jetstream';
import { Kvm } from '@nats-io/kv';
import { type ObjectResult, type ObjectStore, Objm } from '@nats-io/obj';
import { connect, type NatsConnection, type NodeConnectionOptions } from '@nats-io/transport-node';
import { awaitWithTimeout } from '../../util/async.ts';
import { ThrumError } from '../../util/errors.ts';
import type { MachinesConfig } from '../config.ts';
import { Bucket } from './bucket.ts';
import { createReplicatedStream, findStream, hedgeRequest } from './jetstream.ts';

const REQUEST_TIMEOUT_MS = 10_000;
const BLOB_CHECK_INTERVAL_MS = 250;
/** With a smaller `max_payload`, one long notification could never be published and would block all later ones. */
const MIN_PAYLOAD_BYTES = 1_000_000;

/** One connection to NATS. It never reconnects: a write buffered while disconnected could undo a compare-and-set. */
export interface NatsSession {
  connection: NatsConnection;
  jetStream: JetStreamClient;
  manager: JetStreamManager;
  /** The prefix of the team's stream names and subjects. */
  prefix: string;
  /** Holds the heartbeats, the leader lease, the claims on agents and the rows of every machine. */
  stateBucket: Bucket;
  blobs: ObjectStore;
  /** The name of the envelope queue's stream. */
  queueStream: string;
  /** The creation time of the envelope queue's stream, by the server's clock. */
  queueCreatedAt: string;
  /** Aborted with the cause when the session closes. */
  signal: AbortSignal;
  /** Closes the session. The next session starts from the stored state, which retries whatever failed. */
  close(cause: unknown): void;
  openBucket(name: string, options?: { ttl: number }): Promise<Bucket>;
}

/** Connects with `options`, and creates the team's streams if they do not exist. */
export async function openSession(
  { team, lease }: Pick<MachinesConfig, 'team' | 'lease'>,
  options: NodeConnectionOptions,
): Promise<NatsSession> {
  const connection = await connect({ ...options, reconnect: false, timeout: REQUEST_TIMEOUT_MS, pingInterval: lease });
  const closeController = new AbortController();
  const { signal } = closeController;
  setMaxListeners(0, signal);
  const close = (cause: unknown): void => {
    closeController.abort(cause);
    connection.close().catch(() => {});
  };
  void connection.closed().then((error) => close(error ?? new Error('the connection closed')));
  try {
    validateServer(connection);
    const jetStream = jetstream(connection, { timeout: REQUEST_TIMEOUT_MS });
    const prefix = `thrum_${team}`;
    const openBucket: NatsSession['openBucket'] = async (name, limits) => {
      // Direct reads are disabled because a lagging replica could answer them.
      const kv = await createReplicatedStream(connection, (replicas) =>
        new Kvm(jetStream).create(`${prefix}_${name}`, { ...limits, replicas, allow_direct: false }),
      );
      const bucket = new Bucket(name, kv, signal);
      await bucket.startWatch(connection, close);
      return bucket;
    };
    const manager = await hedgeRequest(connection, () => jetstreamManager(connection, { timeout: REQUEST_TIMEOUT_MS }));
    const [stateBucket, blobs, queueInfo] = await Promise.all([
      openBucket('state'),
      createReplicatedStream(connection, (replicas) => new Objm(jetStream).create(`${prefix}_blobs`, { replicas })),
      ensureQueueStream(connection, manager, prefix),
    ]);
    const queue = { queueStream: queueInfo.config.name, queueCreatedAt: queueInfo.created };
    return { connection, jetStream, manager, prefix, stateBucket, blobs, ...queue, signal, close, openBucket };
  } catch (error) {
    close(error);
    throw error;
  }
}

function validateServer({ info }: NatsConnection): void {
  if (!info?.jetstream) {
    const message = 'The NATS server has JetStream disabled; expected it to be enabled.';
    throw new ThrumError('no_jetstream', message, 'Start nats-server with -js.');
  }
  if (info.max_payload < MIN_PAYLOAD_BYTES) {
    const message = `The NATS server's max_payload is ${info.max_payload} bytes; expected at least ${MIN_PAYLOAD_BYTES}.`;
    throw new ThrumError('small_payload', message, "Set max_payload to 1MB or more in the server's configuration.");
  }
}

function ensureQueueStream(connection: NatsConnection, manager: JetStreamManager, prefix: string): Promise<StreamInfo> {
  const config = { name: `${prefix}_post`, subjects: [`${prefix}.post.>`], retention: RetentionPolicy.Workqueue };
  return createReplicatedStream(
    connection,
    async (replicaCount) =>
      (await findStream(manager, config.name)) ?? manager.streams.add({ ...config, num_replicas: replicaCount }),
  );
}

/**
 * Returns the content of the blob `name`, or `undefined` if it does not exist. Polls the blob's metadata during the
 * download, because the object store client waits indefinitely for the chunks of a blob that was deleted or replaced.
 */
export async function readBlob(session: NatsSession, name: string): Promise<Buffer | undefined> {
  session.signal.throwIfAborted();
  const download = await hedgeRequest(session.connection, () => session.blobs.get(name), discardDownload);
  if (!download) return undefined;
  // The data stream fails with the same error, and is handled below.
  download.error.catch(() => {});
  const downloadController = new AbortController();
  const stream = Readable.fromWeb(download.data as never, { signal: downloadController.signal });
  const pendingResult = buffer(stream).then(
    (bytes) => ({ bytes, error: undefined }),
    (error: unknown) => ({ bytes: undefined, error }),
  );
  try {
    for (;;) {
      const result = await awaitWithTimeout(BLOB_CHECK_INTERVAL_MS, pendingResult);
      if (result?.bytes) return result.bytes;
      session.signal.throwIfAborted();
      const currentInfo = await session.blobs.info(name);
      if (currentInfo?.deleted || currentInfo?.nuid !== download.info.nuid) return await readBlob(session, name);
      if (result) throw result.error;
    }
  } finally {
    downloadController.abort();
  }
}

async function discardDownload(download: ObjectResult | null): Promise<void> {
  download?.error.catch(() => {});
  await download?.data.cancel();
}

export async function writeBlob(session: NatsSession, name: string, bytes: Uint8Array): Promise<void> {
  await session.blobs.putBlob({ name }, bytes);
}

export async function removeBlob(session: NatsSession, name: string): Promise<void> {
  if ((await session.blobs.info(name))?.deleted === false) await session.blobs.delete(name);
}
