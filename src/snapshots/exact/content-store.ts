import { createHash, type Hash } from 'node:crypto';
import {
  constants,
  createReadStream,
  existsSync,
  linkSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  type Stats,
} from 'node:fs';
import { copyFile, open, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import type { HashAlgorithm } from '../../git/objects.ts';
import { createBlobHash } from '../../git/tree.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { ensurePrivateDirectory, readTextIfExists, replaceFile, syncToDisk } from '../../util/files.ts';
import { generateId, hashContent } from '../../util/ids.ts';
import type { Clock } from '../../util/time.ts';
import { type Manifest, STORE_SOURCE } from './manifest.ts';

/** `lfs` is the plain SHA-256 that git-lfs uses as an object id. The other kinds produce git blob ids. */
export type DigestKind = HashAlgorithm | 'lfs';

const DIGEST_CACHE_FILE_NAME = 'digests.json';
const MAX_SYNCHRONOUS_READ_BYTES = 2 ** 20;
/** A second write within this time of the first can leave a file's timestamps unchanged. */
const TIMESTAMP_RESOLUTION_MS = { fine: 20, coarse: 2000 };

export function getContentDirectory(stateDirectory: string, ownerId: string): string {
  return join(stateDirectory, 'content', ownerId);
}

export function computeDigest(kind: DigestKind, content: Buffer): string {
  return startDigest(kind, content.length).update(content).digest('hex');
}

/** Returns the bytes of a file, or the target of a symlink. */
export async function readContent(path: string | Buffer, stats: Stats): Promise<Buffer> {
  if (stats.isSymbolicLink()) return readlinkSync(path, 'buffer');
  return stats.size > MAX_SYNCHRONOUS_READ_BYTES ? readFile(path) : readFileSync(path);
}

/** A persistent cache of file digests, keyed by inode, size and timestamps. */
export class DigestCache {
  readonly #path: string;
  readonly #clock: Clock;
  readonly #cachedDigests: Map<string, string>;
  readonly #usedDigests = new Map<string, string>();
  #hasChanged = false;

  constructor(directory: string, clock: Clock) {
    this.#clock = clock;
    this.#path = join(directory, DIGEST_CACHE_FILE_NAME);
    try {
      this.#cachedDigests = new Map(JSON.parse(readFileSync(this.#path, 'utf8')));
    } catch {
      this.#cachedDigests = new Map();
    }
  }

  findDigest(kind: DigestKind, name: string, stats: Stats): string | undefined {
    const key = formatCacheKey(kind, name, stats);
    const digest = this.#cachedDigests.get(key);
    if (digest) this.#usedDigests.set(key, digest);
    return digest;
  }

  /** Returns the digest of the file at `path`, and computes it on a cache miss. `name` is its manifest path. */
  async getDigest(kind: DigestKind, name: string, path: string | Buffer, stats: Stats): Promise<string> {
    const cachedDigest = this.findDigest(kind, name, stats);
    if (cachedDigest) return cachedDigest;
    const resolutionMs = TIMESTAMP_RESOLUTION_MS[stats.ctimeMs % 1000 === 0 ? 'coarse' : 'fine'];
    const isStable = this.#clock.now() - stats.ctimeMs > resolutionMs;
    const digest = await hashFile(kind, path, stats);
    if (isStable) {
      const key = formatCacheKey(kind, name, stats);
      for (const digests of [this.#cachedDigests, this.#usedDigests]) digests.set(key, digest);
      this.#hasChanged = true;
    }
    return digest;
  }

  /** Persists the digests that were used since construction, and drops the others. */
  writeCache(): void {
    if (this.#hasChanged) replaceFile(this.#path, JSON.stringify([...this.#usedDigests]));
  }
}

export async function hashFile(kind: DigestKind, path: string | Buffer, stats: Stats): Promise<string> {
  if (stats.size <= MAX_SYNCHRONOUS_READ_BYTES) return computeDigest(kind, await readContent(path, stats));
  const hash = startDigest(kind, stats.size);
  await pipeline(createReadStream(path, { highWaterMark: MAX_SYNCHRONOUS_READ_BYTES }), hash);
  return hash.digest('hex');
}

/** A content-addressed store of one owner's manifests, and of the saved bytes that are in no git object. */
export class ContentStore {
  readonly directory: string;
  #storedIds: Set<string> | undefined;

  constructor(stateDirectory: string, ownerId: string) {
    this.directory = getContentDirectory(stateDirectory, ownerId);
  }

  getPath(id: string): string {
    return join(this.directory, id);
  }

  hasContent(id: string): boolean {
    this.#storedIds ??= new Set(readdirSync(ensurePrivateDirectory(this.directory)));
    return this.#storedIds.has(id);
  }

  addContent(id: string, content: Buffer | string): Promise<void> {
    return this.#createFile(id, (path) => writeFile(path, content, { mode: 0o600, flush: true }));
  }

  /** Adds `source` as a hard link, or as a copy if linking fails. `source` must never be modified in place. */
  async addImmutableFile(id: string, source: string | Buffer): Promise<void> {
    if (this.hasContent(id)) return;
    try {
      linkSync(source, this.getPath(id));
      this.#storedIds?.add(id);
    } catch {
      await this.#createFile(id, async (path) => {
        await copyFile(source, path, constants.COPYFILE_FICLONE);
        await using file = await open(path);
        await file.sync();
      });
    }
  }

  /** Stores `manifest`, makes it and all earlier additions durable, and returns its id. */
  async addManifest(manifest: Manifest): Promise<string> {
    const json = JSON.stringify(manifest);
    const id = `${hashContent(json)}.manifest`;
    if (this.hasContent(id)) return id;
    const contentIds = new Set(manifest.entries.flatMap((entry) => (entry.source === STORE_SOURCE && entry.id) || []));
    const [compressed] = await Promise.all([
      promisify(gzip)(json, { level: 1 }),
      this.addContent(`${id}.ids`, [...contentIds].join('\n')),
    ]);
    await this.addContent(id, compressed);
    syncToDisk(this.directory);
    return id;
  }

  async readManifest(id: string): Promise<Manifest> {
    return JSON.parse((await promisify(gunzip)(await readFile(this.getPath(id)))).toString());
  }

  /** Deletes every file that no manifest in `manifestIds` refers to. Does nothing if an id list is missing. */
  collectGarbage(manifestIds: readonly string[]): void {
    const idListNames = manifestIds.map((id) => `${id}.ids`);
    if (!idListNames.every((idListName) => existsSync(this.getPath(idListName)))) return;
    const storedIds = idListNames.flatMap(
      (idListName) => readTextIfExists(this.getPath(idListName))?.split('\n') ?? [],
    );
    const retainedNames = new Set([DIGEST_CACHE_FILE_NAME, ...manifestIds, ...idListNames, ...storedIds]);
    for (const name of ignoreMissingFile(() => readdirSync(this.directory)) ?? []) {
      if (!retainedNames.has(name)) rmSync(this.getPath(name), { force: true });
    }
    this.#storedIds = undefined;
  }

  async #createFile(id: string, write: (path: string) => Promise<void>): Promise<void> {
    if (this.hasContent(id)) return;
    const temporaryPath = this.getPath(`${generateId()}.tmp`);
    try {
      await write(temporaryPath);
      await rename(temporaryPath, this.getPath(id));
      this.#storedIds?.add(id);
    } catch (error) {
      await rm(temporaryPath, { force: true });
      throw error;
    }
  }
}

function startDigest(kind: DigestKind, byteCount: number): Hash {
  return kind === 'lfs' ? createHash('sha256') : createBlobHash(kind, byteCount);
}

function formatCacheKey(kind: DigestKind, name: string, { ino, size, mtimeMs, ctimeMs }: Stats): string {
  return `${kind} ${ino} ${size} ${mtimeMs} ${ctimeMs} ${name}`;
}
