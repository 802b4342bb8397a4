import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  readdirSync,
  readFileSync,
  realpathSync,
  type Stats,
} from 'node:fs';
import { join } from 'node:path';
import { DirectoryWatcher } from '../../util/directory-watcher.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { getFileFingerprint, writeDurably } from '../../util/files.ts';
import { SECOND } from '../../util/time.ts';
import { type ChangeListener, MAX_ITEM_BYTES, type ReplicaAdapter } from './adapter.ts';

const MARKER_NAME = '.thrum-mirror';
const MARKER_TEXT = 'While this file is here, thrum takes a file that is missing from this folder as deleted.\n';
export const MAX_PATH_BYTES = 700;
/** File systems limit a name to 255 bytes. The margin is for the longer name of the temporary file used in a write. */
export const MAX_SEGMENT_BYTES = 240;

/** A watched directory of regular files. A marker file distinguishes deleting its files from wiping the directory. */
export class WatchedTree {
  readonly root: string;
  readonly #handleChange: ChangeListener;
  readonly #isIncluded: (name: string) => boolean;
  readonly #watcher: DirectoryWatcher;
  /** The known paths, grouped by normalized name. Paths in one group collide on a case-insensitive file system. */
  readonly #pathsByNormalizedName = new Map<string, Set<string>>();
  #markerFingerprint = '';
  #nextScanAt = Number.POSITIVE_INFINITY;

  /** `root` must contain no symlink. If a watch fails, a full scan is requested after `fallbackScanDelayMs`. */
  constructor(
    root: string,
    handleChange: ChangeListener,
    isIncluded: (name: string) => boolean,
    fallbackScanDelayMs = 10 * SECOND,
  ) {
    this.root = root;
    this.#handleChange = handleChange;
    this.#isIncluded = (name) => name !== MARKER_NAME && isIncluded(name);
    this.#watcher = new DirectoryWatcher(
      (directory, entryName) => this.#handleFileEvent(entryName === null ? MARKER_NAME : join(directory, entryName)),
      () => {
        this.#nextScanAt = performance.now() + fallbackScanDelayMs;
      },
    );
  }

  /** Returns the methods that every adapter of a directory shares. */
  buildAdapterMethods(): Omit<ReplicaAdapter, 'parseContent' | 'writeContent'> {
    return {
      listNames: () => this.#listFiles(),
      isValidName: (name) => this.#isValidName(name),
      getPath: (name) => join(this.root, name),
      getFingerprint: (name) => {
        const stats = this.#statEntry(name);
        return stats ? `${stats.ino}:${stats.size}:${stats.ctimeMs}` : '';
      },
      readContent: (name) => this.readFile(name),
      pollChanges: () => this.#pollMarker(),
      isIntact: () => existsSync(join(this.root, MARKER_NAME)) && this.#hasExactPath(MARKER_NAME),
      close: () => this.#watcher.close(),
    };
  }

  /** Returns `null` if there is no file `name`. Throws for a symlink, a special file or a file over the size limit. */
  readFile(name: string): Buffer | null {
    for (const prefix of listPathPrefixes(name))
      if (this.#statEntry(prefix)?.isSymbolicLink())
        throw new Error(`${prefix} is a symlink; only regular files are mirrored.`);
    const stats = this.#statEntry(name);
    if (!stats || !this.#hasExactPath(name)) return null;
    if (stats.isDirectory()) {
      // `accessSync` throws for an unreadable directory, which is then reported as a rejection.
      accessSync(join(this.root, name), constants.R_OK);
      return null;
    }
    if (!stats.isFile()) throw new Error(`${name} is a special file; only regular files are mirrored.`);
    if (stats.size > MAX_ITEM_BYTES) throw new Error(`${name} has ${stats.size} bytes; the limit is 4 MB.`);
    return ignoreMissingFile(() => readFileSync(join(this.root, name))) ?? null;
  }

  /** Throws if a new file `name` would collide with an existing path on any supported file system. */
  assertPathAvailable(name: string): void {
    if (this.#statEntry(name)?.isFile() && this.#hasExactPath(name)) return;
    for (const prefix of listPathPrefixes(name)) {
      const similarPaths = [...(this.#pathsByNormalizedName.get(normalizeName(prefix)) ?? [])];
      const collidingPath = similarPaths.find((path) => path !== prefix && this.#hasExactPath(path));
      if (collidingPath)
        throw new Error(`${prefix} collides with ${collidingPath} on a file system that ignores case or Unicode form.`);
      const stats = this.#statEntry(prefix);
      if (prefix !== name && stats && !stats.isDirectory())
        throw new Error(`${prefix} is a file; expected a directory.`);
    }
    for (const prefix of listPathPrefixes(name)) this.#recordPath(prefix);
  }

  writeMarker(): void {
    writeDurably(join(this.root, MARKER_NAME), MARKER_TEXT, 0o644);
  }

  /** Returns every included file, and watches each directory again, because it may have been replaced. */
  #listFiles(): string[] {
    const staleDirectories = new Set(this.#watcher.listKeys());
    this.#pathsByNormalizedName.clear();
    this.#nextScanAt = Number.POSITIVE_INFINITY;
    const walkDirectory = (directory: string): string[] => {
      staleDirectories.delete(directory);
      this.#watcher.watchDirectory(directory, join(this.root, directory));
      return readdirSync(join(this.root, directory), { withFileTypes: true }).flatMap((entry) => {
        const name = join(directory, entry.name);
        if (!this.#isIncluded(name)) return [];
        this.#recordPath(name);
        try {
          return entry.isDirectory() && isSafePath(name) ? walkDirectory(name) : name;
        } catch {
          // The directory is listed as an item, so that `readFile` reports the error.
          return name;
        }
      });
    };
    try {
      return walkDirectory('');
    } finally {
      for (const directory of staleDirectories) this.#watcher.unwatchDirectory(directory);
    }
  }

  #isValidName(name: string): boolean {
    return isSafePath(name) && listPathPrefixes(name).every(this.#isIncluded);
  }

  #pollMarker(): void {
    const fingerprint = getFileFingerprint(join(this.root, MARKER_NAME));
    if (fingerprint === this.#markerFingerprint && performance.now() < this.#nextScanAt) return;
    this.#markerFingerprint = fingerprint;
    // A missing directory is rebuilt only after a quiet period, so it must be reported once and not on every poll.
    this.#nextScanAt = Number.POSITIVE_INFINITY;
    this.#handleChange();
  }

  #handleFileEvent(name: string): void {
    if (name !== MARKER_NAME && !this.#isIncluded(name)) return;
    let isSingleFile = false;
    try {
      const wasDirectory = this.#watcher.findDirectory(name) !== undefined;
      isSingleFile = this.#isValidName(name) && !wasDirectory && (this.#statEntry(name)?.isFile() ?? false);
    } catch {
      // The full scan that follows reports the error.
    }
    if (isSingleFile) this.#recordPath(name);
    this.#handleChange(isSingleFile ? name : undefined);
  }

  #recordPath(name: string): void {
    this.#pathsByNormalizedName.getOrInsert(normalizeName(name), new Set()).add(name);
  }

  #statEntry(name: string): Stats | undefined {
    return ignoreMissingFile(() => lstatSync(join(this.root, name), { throwIfNoEntry: false }));
  }

  /** Returns whether `name` exists with exactly this spelling, and with no symlink in its path. */
  #hasExactPath(name: string): boolean {
    const path = join(this.root, name);
    return ignoreMissingFile(() => realpathSync.native(path)) === path;
  }
}

/** Returns whether the relative `path` stays in its directory, is valid on Linux and macOS, and has no `.git` segment. */
export function isSafePath(path: string): boolean {
  if (Buffer.byteLength(path) > MAX_PATH_BYTES || /[\p{Cc}\p{Cs}\\\uFFFD]/u.test(path)) return false;
  return path
    .split('/')
    .every(
      (segment) =>
        Buffer.byteLength(segment) <= MAX_SEGMENT_BYTES && !['', '.', '..', '.git'].includes(normalizeName(segment)),
    );
}

/** Returns `a`, `a/b` and `a/b/c` for the `path` `a/b/c`. */
export function listPathPrefixes(path: string): string[] {
  return path.split('/').map((_, index, segments) => segments.slice(0, index + 1).join('/'));
}

/** Returns `name` in the form in which macOS compares file names. */
function normalizeName(name: string): string {
  return name
    .replace(/\p{Cf}/gu, '')
    .toUpperCase()
    .toLowerCase()
    .normalize('NFC');
}
