import { JetStreamApiError } from '@nats-io/jetstream';
import { RequestError, TimeoutError } from '@nats-io/transport-node';
import { z } from 'zod';
import { machineNameSchema } from '../cluster/index.ts';
import { type Bucket, hedgeRequest, type NatsSession, readBlob, removeBlob, writeBlob } from '../cluster/nats/index.ts';
import { awaitWithTimeout } from '../util/async.ts';
import { generateId } from '../util/ids.ts';
import { MINUTE } from '../util/time.ts';
import { MAX_ITEM_BYTES } from './adapters/adapter.ts';
import { computeSha256, getItemKey, ITEM_KINDS, type ItemRecord } from './context.ts';
import type { Replica } from './replica.ts';

export const REJECTIONS_KEY_PREFIX = 'refused.';
/** Larger content goes to the object store, because every machine keeps the whole bucket in memory. */
const MAX_INLINE_BYTES = 8 * 1024;
const DOWNLOAD_TIMEOUT_MS = 5 * MINUTE;

const entrySchema = z.object({
  kind: z.enum(ITEM_KINDS),
  name: z.string().max(1000),
  version: z.object({
    hash: z
      .string()
      .regex(/^[\da-f]{64}$/)
      .nullable(),
    clock: z
      .record(z.string().regex(/^[\da-z]{12}$/), z.int().positive())
      .refine((clock) => Object.keys(clock).length > 0 && Object.keys(clock).length <= 1000),
    rank: z.number().nonnegative(),
    by: machineNameSchema,
    confirmed: z.literal(true).optional(),
  }),
  base64: z.string().optional(),
  /** The pattern prevents a peer from naming an object of another replicator, which would then be read or removed. */
  blob: z
    .string()
    .regex(/^mirror-[\da-z]{12}-[\da-z]{12}$/)
    .optional(),
});

export type RemoteEntry = z.output<typeof entrySchema>;

/** The mirror's bucket and objects in NATS, for one session. */
export class MirrorTransport {
  readonly session: NatsSession;
  readonly bucket: Bucket;
  /** By key, the entries that are well-formed. */
  readonly entries = new Map<string, RemoteEntry>();
  /** The machines whose list of rejections has changed since it was last stored. */
  readonly machinesWithNewRejections = new Set<string>();
  readonly #revisions = new Map<string, number>();
  readonly #replica: Replica;

  constructor(replica: Replica, session: NatsSession, bucket: Bucket, handleChange: () => void) {
    this.session = session;
    this.bucket = bucket;
    this.#replica = replica;
    bucket.watch('item.', (key, { value, revision }) => {
      if (this.#revisions.get(key) === revision) return;
      this.#revisions.set(key, revision);
      const entry = this.#parseEntry(key, value);
      if (entry) this.entries.set(key, entry);
      else this.entries.delete(key);
      if (!entry && value !== undefined)
        replica.cluster.rejectRecord(key, 'the entry is malformed, or its name is unsafe');
      replica.pendingKeys.add(key);
      handleChange();
    });
    bucket.watch(REJECTIONS_KEY_PREFIX, (key) => {
      this.machinesWithNewRejections.add(key.slice(REJECTIONS_KEY_PREFIX.length));
      handleChange();
    });
  }

  /** Replaces `previousEntry` with the local version. Does nothing if the key has changed since that entry was read. */
  async publishItem(
    { kind, name, version }: ItemRecord,
    content: Buffer | null,
    previousEntry: RemoteEntry | undefined,
  ): Promise<void> {
    const key = getItemKey({ kind, name });
    if (this.entries.get(key) !== previousEntry) return;
    const revision = this.bucket.getRevision(key);
    const blob = content && content.length > MAX_INLINE_BYTES ? this.#blobPrefix + generateId() : undefined;
    const entry = { kind, name, version, ...(blob ? { blob } : content && { base64: content.toString('base64') }) };
    // An invalid entry would be read back as absent, and would be published in an endless loop.
    if (!this.#parseEntry(key, entry))
      return void this.#replica.cluster.rejectRecord(key, 'the vector clock of the local version is out of range');
    if (blob && content) await writeBlob(this.session, blob, content);
    const isPublished = await this.bucket.swap(key, entry, revision);
    this.#replica.pendingKeys.add(key);
    const unusedBlob = isPublished ? previousEntry?.blob : blob;
    if (unusedBlob) await removeBlob(this.session, unusedBlob);
  }

  /** Returns the content of an entry, or `undefined` if it is missing, too large or has another hash. */
  async fetchContent({ version, base64, blob }: RemoteEntry): Promise<Buffer | undefined> {
    const content = blob ? await this.#downloadBlob(blob) : Buffer.from(base64 ?? '', 'base64');
    return content && content.length <= MAX_ITEM_BYTES && computeSha256(content) === version.hash ? content : undefined;
  }

  /** Deletes the objects of this machine that no entry refers to. A crash in `publishItem` leaves such objects. */
  async deleteOrphanedBlobs(): Promise<void> {
    const { connection, blobs } = this.session;
    const localBlobs = (await hedgeRequest(connection, () => blobs.list())).filter(({ name }) =>
      name.startsWith(this.#blobPrefix),
    );
    if (localBlobs.length === 0) return;
    await this.bucket.catchUp();
    const usedNames = new Set(Array.from(this.entries.values(), ({ blob }) => blob));
    for (const { name } of localBlobs) if (!usedNames.has(name)) await removeBlob(this.session, name);
  }

  get #blobPrefix(): string {
    return `mirror-${this.#replica.cluster.id}-`;
  }

  async #downloadBlob(blob: string): Promise<Buffer | undefined> {
    const info = await this.session.blobs.info(blob);
    if (!info || info.deleted || info.size > MAX_ITEM_BYTES || info.options?.link) return undefined;
    try {
      return await awaitWithTimeout(DOWNLOAD_TIMEOUT_MS, readBlob(this.session, blob));
    } catch (error) {
      this.session.signal.throwIfAborted();
      // These errors do not indicate corrupt content, so the next session downloads it again.
      if (
        error instanceof TimeoutError ||
        error instanceof JetStreamApiError ||
        (error as Error).cause instanceof RequestError
      )
        throw error;
      return undefined;
    }
  }

  #parseEntry(key: string, value: unknown): RemoteEntry | undefined {
    const { data } = entrySchema.safeParse(value);
    const adapter = data && this.#replica.adapters[data.kind];
    if (!data || !adapter?.isValidName(data.name) || getItemKey(data) !== key) return undefined;
    return data.version.hash === null && adapter.isPermanent ? undefined : data;
  }
}
