import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tryLock } from 'fs-native-extensions';
import { KeyedQueue, pollUntil } from '../../util/async.ts';
import { ignoreMissingFile, ThrumError } from '../../util/errors.ts';
import { ensurePrivateDirectory, openFile, syncToDisk } from '../../util/files.ts';
import { isBaseFile } from '../base-files.ts';
import { getNoteId, type Note } from '../note.ts';
import { NoteDirectory, type NoteListener } from './directory.ts';
import { type FileVersions, type LogEntry, OperationLog } from './operation-log.ts';
import { parseNote } from './parse.ts';

const LOCK_TIMEOUT_MS = 10_000;

/**
 * A directory of notes with its operation log and its lock, which other processes share. A write stores the new file
 * in `pending/`, appends to the log, and then renames the file. The log entry is the commit point: after a crash, a
 * pending file that has a log entry is renamed, and one without an entry is deleted.
 */
export class NoteRepository {
  readonly isGlobal: boolean;
  readonly directory: NoteDirectory;
  readonly operationLog: OperationLog;
  readonly #root: string;
  readonly #pendingDirectory: string;
  readonly #queue = new KeyedQueue<void>();

  constructor(root: string, isGlobal: boolean, handleReload: NoteListener) {
    this.isGlobal = isGlobal;
    this.directory = new NoteDirectory(join(root, 'notes'), isGlobal, handleReload);
    this.operationLog = new OperationLog(join(root, 'ledger.jsonl'));
    this.#root = root;
    this.#pendingDirectory = join(root, 'pending');
  }

  /** Completes any interrupted write, and loads the changes to the log and the files. */
  refresh(): Promise<void> {
    return this.#queue.run(undefined, async () => {
      if (this.#listPendingIds().length > 0) await this.#runWithLock(() => {});
      this.operationLog.refresh();
      await this.directory.refresh();
    });
  }

  /**
   * Writes the entries that `buildEntries` returns. `buildEntries` runs under the lock, so the data that it reads stays
   * valid until the write.
   */
  writeEntries<Entry extends LogEntry & FileVersions>(buildEntries: () => Entry[]): Promise<Entry[]> {
    return this.#queue.run(undefined, () =>
      this.#runWithLock(() => {
        const entries = buildEntries();
        if (entries.length === 0) return entries;
        ensurePrivateDirectory(this.#pendingDirectory);
        ensurePrivateDirectory(this.directory.path);
        try {
          for (const { id, after } of entries) {
            writeFileSync(join(this.#pendingDirectory, id), after ?? '', { mode: 0o600, flush: true });
          }
          this.operationLog.appendEntries(entries);
        } finally {
          this.#resolvePendingFiles();
        }
        return entries;
      }),
    );
  }

  /** Removes the earlier versions of `erasure.file` from the log. */
  purgeHistory(erasure: LogEntry): Promise<void> {
    return this.#queue.run(undefined, () => this.#runWithLock(() => this.operationLog.purgeHistory(erasure)));
  }

  /** Returns the current content of `file`, including any BOM, or `null` if it does not exist. */
  readFile(file: string): string | null {
    return ignoreMissingFile(() => readFileSync(join(this.directory.path, file), 'utf8')) ?? null;
  }

  /**
   * Returns whether `file` is a base file of this repository. In the user's repository, the same names are ordinary
   * notes.
   */
  isBaseFile(file: string): boolean {
    return !this.isGlobal && isBaseFile(file);
  }

  /**
   * Parses `text` as the content of `file`. Returns `undefined` if `text` is `null` or invalid, or if `file` is a base
   * file.
   */
  tryParseNote(file: string, text: string | null): Note | undefined {
    if (text === null || this.isBaseFile(file)) return undefined;
    try {
      return parseNote(Buffer.from(text), { id: getNoteId(file), isGlobal: this.isGlobal, modifiedAtMs: 0 });
    } catch {
      return undefined;
    }
  }

  /** Returns the error that an undo of `entry` would cause, or `undefined` if `entry` can be undone now. */
  findUndoError(entry: LogEntry): ThrumError | undefined {
    const { id, file } = entry;
    const noteId = getNoteId(file);
    const activeEntries = this.operationLog.getActiveEntries(file);
    const newestEntry = activeEntries.at(-1);
    if (entry.undoes !== undefined) {
      const message = `Operation ${id} is the undo of ${entry.undoes}, and an undo cannot be undone.`;
      return new ThrumError('not_undoable', message, 'Repeat the original change instead.');
    }
    if (entry.action === 'erase') {
      const message = `Operation ${id} erased note ${noteId}, and no copy remains to restore.`;
      return new ThrumError('not_undoable', message, 'Write the note again.');
    }
    if (!newestEntry || !activeEntries.includes(entry)) {
      return new ThrumError('already_undone', `Operation ${id} is already undone.`, 'See `thrum memory log`.');
    }
    if (newestEntry !== entry) {
      const message = `Operation ${id} is not the newest change to note ${noteId}; the newest is ${newestEntry.id}.`;
      return new ThrumError('not_newest', message, `Run \`thrum memory undo ${newestEntry.id}\` first.`);
    }
    if (this.readFile(file) === this.operationLog.readVersions(entry).after) return undefined;
    const message = `Note ${noteId} was edited outside thrum after operation ${id}; an undo would discard that edit.`;
    return new ThrumError('edited_outside', message, 'Edit the file, or use `thrum memory revise` or `retire`.');
  }

  /** Acquires the lock, recovers from any interrupted write, and calls `task`. */
  async #runWithLock<Result>(task: () => Result): Promise<Result> {
    const lockPath = join(ensurePrivateDirectory(this.#root), 'lock');
    using lockFile = openFile(lockPath, 'a', 0o600);
    if (!(await pollUntil(() => tryLock(lockFile.descriptor), LOCK_TIMEOUT_MS))) {
      const message = `Another process held the lock ${lockPath} for longer than the timeout of ${LOCK_TIMEOUT_MS} ms.`;
      throw new ThrumError('memory_busy', message, 'Run the command again.');
    }
    this.operationLog.terminateTornLine();
    this.#resolvePendingFiles();
    return task();
  }

  #resolvePendingFiles(): void {
    const pendingIds = this.#listPendingIds();
    for (const id of pendingIds) {
      const entry = this.operationLog.findEntry(id);
      if (entry) this.#applyEntry(entry);
      rmSync(join(this.#pendingDirectory, id), { force: true });
    }
    if (pendingIds.length > 0) syncToDisk(ensurePrivateDirectory(this.directory.path));
  }

  #applyEntry(entry: LogEntry): void {
    const { before, after } = this.operationLog.readVersions(entry);
    const path = join(ensurePrivateDirectory(this.directory.path), entry.file);
    // A manual edit that was made after a crash takes precedence over the pending file.
    if (this.readFile(entry.file) !== before) return;
    if (after === null) rmSync(path, { force: true });
    else renameSync(join(this.#pendingDirectory, entry.id), path);
    this.directory.reloadFile(entry.file);
  }

  #listPendingIds(): string[] {
    return ignoreMissingFile(() => readdirSync(this.#pendingDirectory)) ?? [];
  }
}
