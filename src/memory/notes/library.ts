import { join } from 'node:path';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { ThrumError } from '../../util/errors.ts';
import { formatList, formatSingleLine } from '../../util/text.ts';
import { type BaseFiles, findBaseFileName } from '../base-files.ts';
import { getDeniedTerms } from '../moderation.ts';
import { getNoteId, type Note, normalizeReference } from '../note.ts';
import type { FileProblem, WriteResult } from '../schemas.ts';
import { type Consolidation, findCandidates } from './consolidation.ts';
import type { NoteListener } from './directory.ts';
import type { LogEntry } from './operation-log.ts';
import { parseNote } from './parse.ts';
import { NoteRepository } from './repository.ts';
import { SearchIndex } from './search.ts';
import { NoteWriter, type WriteOrigin, type WriterDependencies } from './writer.ts';

const INDEX_BATCH_SIZE = 250;

export interface LocatedEntry {
  repository: NoteRepository;
  entry: LogEntry;
}

/** The combined view of the project's notes and the user's global notes. */
export class NoteLibrary {
  readonly projectRepository: NoteRepository;
  readonly repositories: readonly NoteRepository[];
  readonly writer: NoteWriter;
  readonly #userRepository: NoteRepository;
  readonly #baseFiles: BaseFiles;
  readonly #notesByName = new Map<string, Set<Note>>();
  readonly #activeRules = new Set<Note>();
  #sortedNotes: Note[] | undefined;
  #search: { index: SearchIndex; filled: Promise<void> } | undefined;

  constructor(dependencies: WriterDependencies, projectDirectory: string, userDirectory: string) {
    const handleReload: NoteListener = (oldNote, newNote) => this.#updateIndexes(oldNote, newNote);
    this.projectRepository = new NoteRepository(projectDirectory, false, handleReload);
    this.#userRepository = new NoteRepository(userDirectory, true, handleReload);
    this.repositories = [this.projectRepository, this.#userRepository];
    this.writer = new NoteWriter(dependencies, this);
    this.#baseFiles = dependencies.baseFiles;
  }

  async refresh(): Promise<void> {
    await Promise.all(this.repositories.map((repository) => repository.refresh()));
  }

  close(): void {
    for (const { directory } of this.repositories) directory.close();
  }

  /** Returns the notes of every status, newest first. */
  listNotes(): readonly Note[] {
    this.#sortedNotes ??= this.repositories
      .flatMap(({ directory }) => [...directory.notesByFile.values()])
      .sort(compareNewestFirst);
    return this.#sortedNotes;
  }

  /** Returns the active rules, oldest first. */
  listRules(): Note[] {
    return [...this.#activeRules].sort(compareNewestFirst).reverse();
  }

  /**
   * Returns the rules that deny terms. For an unreadable file, the version that thrum last wrote is used, so that a
   * syntax error does not disable a rule.
   */
  listDenyRules(): Note[] {
    const lastWrittenNotes = this.repositories.flatMap((repository) =>
      [...repository.directory.readErrorsByFile.keys()].flatMap(
        (file) => repository.tryParseNote(file, repository.operationLog.readLastWrittenText(file) ?? null) ?? [],
      ),
    );
    return [...this.#activeRules, ...lastWrittenNotes].filter((note) => getDeniedTerms(note).length > 0);
  }

  listDeniedTerms(): string[] {
    return this.listDenyRules().flatMap(getDeniedTerms);
  }

  /** Returns the files that could not be parsed, and that every query therefore omits. */
  listUnreadableFiles(): FileProblem[] {
    return this.repositories.flatMap(({ directory }) =>
      Array.from(directory.readErrorsByFile, ([file, problem]) => ({ path: join(directory.path, file), problem })),
    );
  }

  /** Returns the notes whose id, title or alias is `reference`. */
  findNotes(reference: string): Note[] {
    const notes =
      this.#notesByName.get(reference.toLowerCase()) ?? this.#notesByName.get(normalizeReference(reference));
    return [...(notes ?? [])];
  }

  /** Returns the only note that `reference` matches. Among several matches, an id takes precedence. */
  requireNote(reference: string): Note {
    const matches = this.findNotes(reference);
    const note =
      matches.length > 1 ? matches.find(({ id }) => id.toLowerCase() === normalizeReference(reference)) : matches[0];
    if (note) return note;
    throw this.#createLookupError(formatSingleLine(reference, 80), matches);
  }

  /**
   * Like `requireNote`, but also parses a base file. A note with the same name takes precedence, unless `reference` has
   * the base file's upper-case spelling.
   */
  requireNoteOrBaseFile(reference: string): Note {
    const file = findBaseFileName(reference);
    if (!file || (!reference.startsWith(getNoteId(file)) && this.findNotes(reference).length > 0)) {
      return this.requireNote(reference);
    }
    const { answers, modifiedAtMs } = this.#baseFiles.requireReadableFile(file);
    return parseNote(Buffer.from(answers), { id: getNoteId(file), isGlobal: false, modifiedAtMs });
  }

  findLogEntry(id: string): LocatedEntry | undefined {
    for (const repository of this.repositories) {
      const entry = repository.operationLog.findEntry(id);
      if (entry) return { repository, entry };
    }
    return undefined;
  }

  getRepository({ isGlobal }: Pick<Note, 'isGlobal'>): NoteRepository {
    return isGlobal ? this.#userRepository : this.projectRepository;
  }

  getNotePath(note: Note): string {
    return join(this.getRepository(note).directory.path, `${note.id}.md`);
  }

  /** Returns the search index. The first call builds it in batches, so that other calls can run in between. */
  async loadSearchIndex(): Promise<SearchIndex> {
    if (!this.#search) {
      const index = new SearchIndex();
      this.#search = { index, filled: this.#fillSearchIndex(index) };
    }
    await this.#search.filled;
    return this.#search.index;
  }

  findConsolidationCandidates(projectName: string): Promise<Consolidation> {
    return findCandidates(this, projectName);
  }

  /** Stores a project file from another machine. See `NoteWriter.receiveFile`. */
  receiveFile(file: string, content: string | null, origin: WriteOrigin, check: () => void): Promise<void> {
    return this.writer.receiveFile(file, content, origin, check);
  }

  eraseProjectFile(file: string, actor: string): Promise<WriteResult> {
    return this.writer.eraseFile(this.projectRepository, file, actor);
  }

  /** Returns whether the operator overrode a deny rule in a write to the project's `file` that is not undone. */
  isNoteOverridden(file: string): boolean {
    return this.projectRepository.operationLog.getActiveEntries(file).some(({ marks }) => marks.includes('overridden'));
  }

  /** Returns whether the operator overrode a deny rule in any `project update`. */
  isProjectStateOverridden(): boolean {
    const { entries } = this.projectRepository.operationLog;
    return entries.some(({ action, marks }) => action === 'project-update' && marks.includes('overridden'));
  }

  async #fillSearchIndex(searchIndex: SearchIndex): Promise<void> {
    for (const [index, note] of this.listNotes().entries()) {
      if (index % INDEX_BATCH_SIZE === 0) await yieldToEventLoop();
      const isCurrent = this.getRepository(note).directory.notesByFile.get(`${note.id}.md`) === note;
      if (isCurrent) searchIndex.replaceNote(undefined, note);
    }
  }

  #updateIndexes(oldNote: Note | undefined, newNote: Note | undefined): void {
    this.#sortedNotes = undefined;
    this.#search?.index.replaceNote(oldNote, newNote);
    if (oldNote) {
      this.#activeRules.delete(oldNote);
      for (const name of oldNote.names) {
        const notes = this.#notesByName.get(name);
        if (notes?.delete(oldNote) && notes.size === 0) this.#notesByName.delete(name);
      }
    }
    if (!newNote) return;
    if (newNote.isRule && newNote.status === 'active') this.#activeRules.add(newNote);
    for (const name of newNote.names) this.#notesByName.getOrInsert(name, new Set()).add(newNote);
  }

  #createLookupError(reference: string, matches: readonly Note[]): ThrumError {
    if (matches.length > 1) {
      const ids = formatList(matches.map(({ id }) => id));
      const message = `The reference "${reference}" matches ${matches.length} notes (${ids}); expected one.`;
      return new ThrumError('ambiguous', message, 'Pass the id of the note.');
    }
    const pathSuffix = `/${normalizeReference(reference)}.md`;
    const unreadableFile = this.listUnreadableFiles().find(({ path }) => path.toLowerCase().endsWith(pathSuffix));
    if (unreadableFile) {
      const message = `Cannot read ${unreadableFile.path}. ${unreadableFile.problem}`;
      return new ThrumError('bad_note', message, 'Correct the file in an editor.');
    }
    const file = this.findLogEntry(reference)?.entry.file;
    if (file === undefined) {
      const message = `No note has the id, title or alias "${reference}".`;
      return new ThrumError('unknown_note', message, 'Try `thrum memory search <words>`.');
    }
    const noteId = getNoteId(file);
    const message = `${reference} is the id of an operation on note ${noteId}; expected the id of a note.`;
    return new ThrumError('is_operation', message, `Run \`thrum memory show ${noteId}\`.`, { note_id: noteId });
  }
}

function compareNewestFirst(a: Note, b: Note): number {
  return b.asOfMs - a.asOfMs || (a.id < b.id ? 1 : -1);
}
