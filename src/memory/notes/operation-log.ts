import { ThrumError } from '../../util/errors.ts';
import { openFile, statIfExists } from '../../util/files.ts';
import { appendJsonLines, NEWLINE, parseJsonLine, readLines, readRange, rewriteLines } from '../../util/jsonl.ts';
import type { BoundaryMark } from '../schemas.ts';

/** One write to one file. The keys are stored in `ledger.jsonl`. */
export interface LogEntry {
  id: string;
  at: string;
  actor: string;
  /** The path of the main checkout of `actor`'s project. Set only in the log of the user's global notes. */
  repository?: string | undefined;
  action: string;
  file: string;
  reason: string | null;
  marks: BoundaryMark[];
  /** The id of the entry that this one reverts. */
  undoes?: string | undefined;
  /** The id of the proposal that this entry applies. */
  proposal?: string | undefined;
}

/** The complete content of a file before and after a write. `null` means that the file does not exist. */
export interface FileVersions {
  before: string | null;
  after: string | null;
}

type StoredEntry = LogEntry & { format: number; purged?: true };

const FORMAT_VERSION = 1;

/**
 * The index of `ledger.jsonl`, which is append-only except for `purgeHistory`. File versions are read from disk on
 * demand. The caller of a method that writes must hold the repository's lock.
 */
export class OperationLog {
  readonly path: string;
  /** In the order of the file, oldest first. */
  readonly entries: LogEntry[] = [];
  /** The `erase` entries for which `purgeHistory` has not run yet. */
  readonly unpurgedErasures: LogEntry[] = [];
  corruptLineCount = 0;
  readonly #linesById = new Map<string, { entry: LogEntry; offset: number; byteCount: number }>();
  readonly #activeEntriesByFile = new Map<string, LogEntry[]>();
  #fileIdentity = '';
  #indexedByteCount = 0;

  constructor(path: string) {
    this.path = path;
  }

  /**
   * Indexes the lines that any process has appended since the previous call. Returns whether the last line is
   * incomplete (has no line feed).
   */
  refresh(): boolean {
    const { ino, birthtimeMs, size = 0 } = statIfExists(this.path) ?? {};
    // The birth time is included because inode numbers are reused: after another process has rewritten the log twice,
    // the file can have its original inode number again.
    const fileIdentity = `${ino}:${birthtimeMs}`;
    if (fileIdentity !== this.#fileIdentity || size < this.#indexedByteCount) this.#resetIndex(fileIdentity);
    if (size === this.#indexedByteCount) return false;
    for (const line of readLines(this.path, this.#indexedByteCount)) {
      if (line.at(-1) !== NEWLINE) return true;
      this.#indexLine(line);
      this.#indexedByteCount += line.length;
    }
    return false;
  }

  /**
   * Refreshes the index, and appends a line feed to an incomplete last line. If that line is valid JSON, its entry is
   * then indexed.
   */
  terminateTornLine(): void {
    if (this.refresh()) this.appendEntries([]);
  }

  appendEntries(entries: readonly (LogEntry & FileVersions)[]): void {
    const storedEntries = entries.map((entry) => ({ format: FORMAT_VERSION, ...entry }));
    appendJsonLines(this.path, storedEntries);
    this.refresh();
  }

  /** Removes each line for `erasure.file` that precedes `erasure`, and the erased text from the line of `erasure`. */
  purgeHistory(erasure: LogEntry): void {
    const erasureOffset = this.#linesById.get(erasure.id)?.offset;
    if (erasureOffset === undefined) return;
    const { after } = this.readVersions(erasure);
    const purgedEntry = { format: FORMAT_VERSION, ...erasure, before: null, after, purged: true };
    // Searching bytes instead of parsing JSON also finds incomplete lines. `fileProperty` cannot match inside a JSON
    // string, where quotes are escaped.
    const fileProperty = `"file":${JSON.stringify(erasure.file)}`;
    rewriteLines(this.path, (line, offset) => {
      if (offset === erasureOffset) return Buffer.from(`${JSON.stringify(purgedEntry)}\n`);
      return offset < erasureOffset && line.includes(fileProperty) ? null : line;
    });
    this.refresh();
  }

  findEntry(id: string): LogEntry | undefined {
    return this.#linesById.get(id)?.entry;
  }

  /** Returns the entries for `file` that are not undone and are not an undo, oldest first. */
  getActiveEntries(file: string): readonly LogEntry[] {
    return this.#activeEntriesByFile.get(file) ?? [];
  }

  readVersions({ id }: LogEntry): FileVersions {
    const { offset = 0, byteCount = 0 } = this.#linesById.get(id) ?? {};
    using logFile = openFile(this.path, 'r');
    const { before, after }: FileVersions = JSON.parse(readRange(logFile.descriptor, offset, byteCount).toString());
    return { before, after };
  }

  /** Returns the content that thrum last wrote to `file`, or `undefined` if `file` has no active entry. */
  readLastWrittenText(file: string): string | null | undefined {
    const entry = this.getActiveEntries(file).at(-1);
    return entry && this.readVersions(entry).after;
  }

  #indexLine(line: Buffer): void {
    const storedEntry = parseJsonLine<StoredEntry | null>(line.toString());
    if (storedEntry && storedEntry.format > FORMAT_VERSION) {
      const message = `${this.path} has format version ${storedEntry.format}; expected at most ${FORMAT_VERSION}.`;
      throw new ThrumError('store_too_new', message, 'Upgrade thrum.');
    }
    if (!storedEntry || !/^[^/]+\.md$/.test(storedEntry.file) || !Array.isArray(storedEntry.marks)) {
      this.corruptLineCount++;
      return;
    }
    const { id, at, actor, repository, action, file, reason, marks, undoes, proposal } = storedEntry;
    const entry = { id, at, actor, repository, action, file, reason, marks, undoes, proposal };
    this.entries.push(entry);
    if (action === 'erase' && !storedEntry.purged) this.unpurgedErasures.push(entry);
    this.#linesById.set(id, { entry, offset: this.#indexedByteCount, byteCount: line.length });
    const activeEntries = this.#activeEntriesByFile.getOrInsert(file, []);
    if (undoes === undefined) activeEntries.push(entry);
    else if (activeEntries.at(-1)?.id === undoes) activeEntries.pop();
  }

  #resetIndex(fileIdentity: string): void {
    this.#fileIdentity = fileIdentity;
    this.#indexedByteCount = 0;
    this.unpurgedErasures.length = 0;
    this.entries.length = 0;
    this.corruptLineCount = 0;
    this.#linesById.clear();
    this.#activeEntriesByFile.clear();
  }
}
