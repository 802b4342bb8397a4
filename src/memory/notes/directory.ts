// Keeps the parsed notes of one directory consistent with its files, which a user can edit at any time.
import { lstatSync, readdirSync, rmSync, type Stats, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { awaitWithTimeout } from '../../util/async.ts';
import { DirectoryWatcher } from '../../util/directory-watcher.ts';
import { getErrorMessage, ignoreMissingFile } from '../../util/errors.ts';
import { statIfExists } from '../../util/files.ts';
import { generateId } from '../../util/ids.ts';
import { isBaseFile, readNoteFile } from '../base-files.ts';
import { getNoteId, type Note, TOMBSTONE } from '../note.ts';
import { parseNote } from './parse.ts';

const LOAD_BATCH_SIZE = 250;
const TOMBSTONE_BYTES = Buffer.from(TOMBSTONE);
const MARKER_PREFIX = '.seen-';
const MARKER_TIMEOUT_MS = 500;
/**
 * After more watch events than this, all files are rescanned, because the kernel silently drops events when its queue
 * is full. The queue's capacity is far above this count.
 */
const MAX_TRUSTED_EVENT_COUNT = 1000;

/** Receives each reloaded note. `oldNote` is absent for a new file, and `newNote` for a deleted or invalid one. */
export type NoteListener = (oldNote: Note | undefined, newNote: Note | undefined) => void;

export class NoteDirectory {
  readonly path: string;
  readonly notesByFile = new Map<string, Note>();
  readonly readErrorsByFile = new Map<string, string>();
  readonly #fingerprintsByFile = new Map<string, string>();
  readonly #changeTracker: ChangeTracker;
  readonly #isGlobal: boolean;
  readonly #handleReload: NoteListener;

  constructor(path: string, isGlobal: boolean, handleReload: NoteListener) {
    this.path = path;
    this.#changeTracker = new ChangeTracker(path);
    this.#isGlobal = isGlobal;
    this.#handleReload = handleReload;
  }

  /** Reloads each file that has changed since the previous call. */
  async refresh(): Promise<void> {
    const changedFiles = await this.#changeTracker.takeChangedFiles();
    const files =
      changedFiles ??
      new Set([...this.#fingerprintsByFile.keys(), ...(ignoreMissingFile(() => readdirSync(this.path)) ?? [])]);
    let fileCount = 0;
    for (const file of files) {
      if (!file.startsWith('.')) this.reloadFile(file, changedFiles !== undefined);
      if (++fileCount % LOAD_BATCH_SIZE === 0) await yieldToEventLoop();
    }
  }

  /**
   * Parses `file` again if its fingerprint differs or `isKnownChanged` is set. Two edits within one tick of the file
   * system's clock can leave the same fingerprint.
   */
  reloadFile(file: string, isKnownChanged = true): void {
    const stats = lstatSync(join(this.path, file), { throwIfNoEntry: false });
    const fingerprint = stats && `${stats.ino}:${stats.size}:${stats.ctimeMs}`;
    if (!isKnownChanged && fingerprint === this.#fingerprintsByFile.get(file)) return;
    const oldNote = this.notesByFile.get(file);
    for (const map of [this.notesByFile, this.readErrorsByFile, this.#fingerprintsByFile]) map.delete(file);
    if (stats && fingerprint) {
      this.#fingerprintsByFile.set(file, fingerprint);
      try {
        this.#loadFile(file, stats);
      } catch (error) {
        this.readErrorsByFile.set(file, getErrorMessage(error));
      }
    }
    this.#handleReload(oldNote, this.notesByFile.get(file));
  }

  close(): void {
    this.#changeTracker.close();
  }

  #loadFile(file: string, stats: Stats): void {
    if (stats.isDirectory()) throw new Error('The path is a directory; expected a file. Subdirectories are not read.');
    const extension = (/\.(txt|markdown)$/i.exec(file) ?? /\.(MD|Md)$/.exec(file))?.[0];
    if (extension) throw new Error(`The file name ends in "${extension}"; expected ".md".`);
    if (!file.endsWith('.md') || (isBaseFile(file) && !this.#isGlobal)) return;
    const origin = { id: getNoteId(file), isGlobal: this.#isGlobal, modifiedAtMs: Math.floor(stats.mtimeMs) };
    const content = readNoteFile(join(this.path, file), stats);
    if (!content.equals(TOMBSTONE_BYTES)) this.notesByFile.set(file, parseNote(content, origin));
  }
}

/** Collects the names of changed files, so that a command need not stat every file of the directory. */
class ChangeTracker {
  readonly #directory: string;
  readonly #changedFiles = new Set<string>();
  /** Watches are keyed by inode number and birth time, so that a replaced directory counts as unwatched. */
  readonly #watcher = new DirectoryWatcher((_, file) => this.#handleChange(file));
  #eventCount = 0;
  #pendingMarker: { file: string; resolve(value: true): void } | undefined;

  constructor(directory: string) {
    this.#directory = directory;
  }

  /**
   * Returns every file that changed between the previous call and this one, or `undefined` if events may have been
   * missed.
   */
  async takeChangedFiles(): Promise<string[] | undefined> {
    const stats = statIfExists(this.#directory);
    const identity = stats && `${stats.ino}:${stats.birthtimeMs}`;
    const isWatched =
      identity !== undefined && this.#watcher.findDirectory(identity) !== undefined && (await this.#flushEvents());
    const changedFiles = isWatched && this.#eventCount <= MAX_TRUSTED_EVENT_COUNT ? [...this.#changedFiles] : undefined;
    this.#changedFiles.clear();
    this.#eventCount = 0;
    if (isWatched) return changedFiles;
    this.close();
    // macOS silently drops events whenever another watch opens or closes, so only Linux uses a watch. On other
    // platforms every call scans all files.
    if (identity !== undefined && process.platform === 'linux') this.#watcher.watchDirectory(identity, this.#directory);
    return undefined;
  }

  close(): void {
    this.#watcher.close();
  }

  /**
   * Creates a marker file, and returns whether its watch event arrived before the timeout. Events are ordered, so the
   * marker's event implies that all earlier events were delivered.
   */
  async #flushEvents(): Promise<boolean> {
    const file = MARKER_PREFIX + generateId();
    const { promise, resolve } = Promise.withResolvers<true>();
    this.#pendingMarker = { file, resolve };
    try {
      writeFileSync(join(this.#directory, file), '');
      return (await awaitWithTimeout(MARKER_TIMEOUT_MS, promise)) ?? false;
    } catch {
      return false;
    } finally {
      rmSync(join(this.#directory, file), { force: true });
    }
  }

  #handleChange(file: string | null): void {
    this.#eventCount += file === null ? Number.POSITIVE_INFINITY : 1;
    if (file === null) return;
    if (file === this.#pendingMarker?.file) this.#pendingMarker.resolve(true);
    else if (!file.startsWith('.') && this.#eventCount <= MAX_TRUSTED_EVENT_COUNT) this.#changedFiles.add(file);
  }
}
