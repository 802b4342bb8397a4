import { type Call, getActorName, requireAccess } from '../../framework/call.ts';
import { KeyedQueue } from '../../util/async.ts';
import { getErrorMessage, ThrumError } from '../../util/errors.ts';
import { generateId } from '../../util/ids.ts';
import { formatSingleLine } from '../../util/text.ts';
import { formatTimestamp, getTimestamp } from '../../util/time.ts';
import { MAX_NOTE_BYTES } from '../base-files.ts';
import type { MemoryContext } from '../context.ts';
import { getDeniedTerms, moderateFields, type TextFields } from '../moderation.ts';
import { getNoteId, listTextFields, type Note, type NoteKind, TOMBSTONE } from '../note.ts';
import type { NoteEdit } from '../revisions.ts';
import { type BoundaryMark, memoryChangedEvent, type WriteResult } from '../schemas.ts';
import { editFrontMatter, prependFrontMatter } from './front-matter.ts';
import { type ImportedFile, type ImportResult, importFiles } from './import.ts';
import type { LocatedEntry, NoteLibrary } from './library.ts';
import type { FileVersions, LogEntry } from './operation-log.ts';
import { parseNote } from './parse.ts';
import type { NoteRepository } from './repository.ts';

export interface WriterDependencies
  extends Pick<MemoryContext, 'root' | 'store' | 'clock' | 'log' | 'baseFiles' | 'replicas' | 'getProjectName'> {
  /** Deletes every proposal for the note `noteId`, including its copies on disk. */
  deleteNoteProposals(noteId: string): Promise<void>;
}

/** The fields to record in a write's log entry, and the operator's `--override` flag. */
export interface WriteOptions {
  action: string;
  reason: string | undefined;
  override?: boolean | undefined;
  proposal?: string | undefined;
  undoes?: string | undefined;
}

/** A write that has not been validated yet. */
export interface WriteRequest extends WriteOptions, FileVersions {
  file: string;
  /** The texts that the write adds, apart from `reason`. */
  textFields: TextFields;
}

export type WriteOrigin = Pick<LogEntry, 'actor' | 'action' | 'reason'>;

export interface NewNote {
  kind: NoteKind;
  /** `null` creates a global note. */
  scope: string | null;
  body: string;
  /** Front matter values that the caller supplied. */
  extraFields?: TextFields;
  /** The caller-supplied parts of `body`. Required if `body` also has generated text, which must not be moderated. */
  bodyFields?: TextFields;
  isRule?: boolean;
  deniedTerms?: string[] | undefined;
  supersedes?: string[] | undefined;
}

/** Returns the changes for `note`, which was parsed from the file content `text` under the lock. */
type EditBuilder = (note: Note, text: string) => NoteEdit;

/** Performs every change that thrum makes to a note or a base file. */
export class NoteWriter {
  readonly #dependencies: WriterDependencies;
  readonly #library: NoteLibrary;
  readonly #erasureQueue = new KeyedQueue<void>();

  constructor(dependencies: WriterDependencies, library: NoteLibrary) {
    this.#dependencies = dependencies;
    this.#library = library;
  }

  async createNote(call: Call, note: NewNote, options: WriteOptions): Promise<WriteResult> {
    const { kind, scope, body, extraFields, bodyFields = { text: body }, isRule, deniedTerms, supersedes } = note;
    const id = `m-${generateId(8)}`;
    const fields = { id, kind, ...extraFields, scope, rule: isRule || null, never_store: deniedTerms, supersedes };
    const attribution = { as_of: getTimestamp(this.#dependencies.clock), author: getActorName(call) };
    const after = prependFrontMatter({ ...fields, ...attribution }, body && `${body}\n`);
    // The default scope is not moderated, or a rule that denies the project's name would reject every write.
    const isDefaultScope = scope === (await this.#dependencies.getProjectName());
    const textFields = { ...bodyFields, ...extraFields, scope: isDefaultScope ? null : scope };
    const repository = this.#library.getRepository({ isGlobal: scope === null });
    return this.writeFile(call, repository, () => ({ ...options, file: `${id}.md`, before: null, after, textFields }));
  }

  editNote(call: Call, note: Note, options: WriteOptions, buildEdit: EditBuilder): Promise<WriteResult> {
    const repository = this.#library.getRepository(note);
    return this.writeFile(call, repository, () => this.#buildEditRequest(note, options, buildEdit));
  }

  /** Validates an edit as `editNote` does, and returns the file versions without writing. */
  previewEdit(call: Call, note: Note, options: WriteOptions, buildEdit: EditBuilder): FileVersions {
    const request = this.#buildEditRequest(note, options, buildEdit);
    const repository = this.#library.getRepository(note);
    const { before, after } = this.#validateRequest(call, repository, this.#library.listDenyRules(), request);
    return { before, after };
  }

  /** Reverts the log entry `id`, or the caller's last write if `id` is `undefined`. */
  async undoWrite(
    call: Call,
    id: string | undefined,
    options: WriteOptions,
  ): Promise<WriteResult & { undone: string }> {
    const { repository, entry } = id === undefined ? this.#requireLastEntry(call) : this.#requireEntry(id);
    const { file } = entry;
    const listTexts = (text: string | null): string[] => {
      if (repository.isBaseFile(file)) return [this.#dependencies.baseFiles.extractAnswers(file, text ?? '')];
      const note = repository.tryParseNote(file, text);
      return note ? listTextFields(note) : [];
    };
    const result = await this.writeFile(call, repository, () => {
      const undoError = repository.findUndoError(entry);
      if (undoError) throw undoError;
      const { before, after } = repository.operationLog.readVersions(entry);
      const currentTexts = listTexts(after);
      const textFields = { 'earlier text': listTexts(before).filter((text) => !currentTexts.includes(text)) };
      return { ...options, file, undoes: entry.id, before: after, after: before, textFields };
    });
    return { ...result, undone: entry.id };
  }

  importFiles(call: Call, files: readonly ImportedFile[], scope: string, options: WriteOptions): Promise<ImportResult> {
    return importFiles({ ...this.#dependencies, library: this.#library }, call, files, scope, options);
  }

  async writeFile(call: Call, repository: NoteRepository, buildRequest: () => WriteRequest): Promise<WriteResult> {
    return (await this.writeFiles(call, repository, () => [buildRequest()]))[0] as WriteResult;
  }

  /** Calls `buildRequests` under the lock, and writes all the returned requests, or none if one fails validation. */
  async writeFiles(
    call: Call,
    repository: NoteRepository,
    buildRequests: () => WriteRequest[],
  ): Promise<WriteResult[]> {
    const entries = await repository.writeEntries(() => {
      if (!repository.isGlobal) this.#dependencies.baseFiles.createMissingFiles();
      const denyRules = this.#library.listDenyRules();
      return buildRequests().map((request) => this.#validateRequest(call, repository, denyRules, request));
    });
    return this.#publishEntries(entries);
  }

  /**
   * Replaces the project's `file` with `content` from another machine, which the caller must have moderated. `check`
   * runs under the lock, and throws to cancel the write.
   */
  async receiveFile(file: string, content: string | null, origin: WriteOrigin, check: () => void): Promise<void> {
    const isErasure = content === TOMBSTONE && (await this.#dependencies.replicas.current.hasCommonHistory(file));
    const action = isErasure ? 'erase' : origin.action;
    await this.#replaceFile(this.#library.projectRepository, file, content, { ...origin, action }, check);
  }

  /**
   * Erases `file` and every copy of its text. A project file is replaced with `TOMBSTONE`, so that the erasure
   * replicates to other machines.
   */
  async eraseFile(repository: NoteRepository, file: string, actor: string): Promise<WriteResult> {
    const origin = { actor, action: 'erase', reason: null };
    return (await this.#replaceFile(repository, file, repository.isGlobal ? null : TOMBSTONE, origin)) as WriteResult;
  }

  /**
   * Removes the remaining copies of erased notes. The `erase` log entry is marked as purged only after every copy is
   * removed, so the next call completes an erasure that a crash interrupted.
   */
  finishErasures(): Promise<void> {
    return this.#erasureQueue.run(undefined, async () => {
      for (const repository of this.#library.repositories) {
        for (const erasure of [...repository.operationLog.unpurgedErasures]) {
          if (!repository.isGlobal) await this.#dependencies.replicas.current.removeCopies(erasure.file);
          await this.#dependencies.deleteNoteProposals(getNoteId(erasure.file));
          await repository.purgeHistory(erasure);
        }
      }
    });
  }

  /**
   * Writes without moderation. Returns `undefined` if `after` equals the current content and the write is not an
   * erasure.
   */
  async #replaceFile(
    repository: NoteRepository,
    file: string,
    after: string | null,
    origin: WriteOrigin,
    check?: () => void,
  ): Promise<WriteResult | undefined> {
    const isErasure = origin.action === 'erase';
    const entries = await repository.writeEntries(() => {
      check?.();
      const before = repository.readFile(file);
      if (before === after && !isErasure) return [];
      const marks = getWeakeningMarks(repository.tryParseNote(file, before), repository.tryParseNote(file, after));
      return [{ ...this.#createEntryHeader(), ...origin, file, marks, before, after }];
    });
    const [result] = this.#publishEntries(entries);
    if (isErasure) await this.finishErasures();
    return result;
  }

  /** Applies the checks that every command's write must pass, and returns the log entry for `request`. */
  #validateRequest(
    call: Call,
    repository: NoteRepository,
    denyRules: readonly Note[],
    request: WriteRequest,
  ): LogEntry & FileVersions {
    const { file, action, reason, textFields, before, undoes, proposal } = request;
    // UTF-8 encoding replaces a lone surrogate, and the log must hold the text as it will be read back.
    const after = request.after?.toWellFormed() ?? null;
    if (after !== null && undoes === undefined) requireReadableContent(repository, file, after);

    const oldNote = repository.tryParseNote(file, before);
    const newNote = repository.tryParseNote(file, after);
    const marks = getWeakeningMarks(oldNote, newNote);
    if (marks.length > 0) requireAccess(call, 'operator', 'Narrowing or lifting a boundary');
    // A rule does not apply to the operator's edit of that rule, which usually has to mention its terms.
    const applicableRules = denyRules.filter(({ id }) => call.caller.kind !== 'operator' || `${id}.md` !== file);
    // A term that a rule already denies is not moderated, so that two rules can share it. Other new terms are
    // moderated, because a term can be a phrase that contains a denied word.
    const newTerms = newNote?.deniedTerms.filter(
      (term) => ![oldNote, ...denyRules].some((rule) => rule?.deniedTerms.includes(term)),
    );
    const moderatedFields = { ...textFields, reason, 'list of terms': newTerms };
    if (moderateFields(call, applicableRules, moderatedFields, request.override)) marks.push('overridden');

    const author = { actor: getActorName(call), repository: this.#getActorCheckout(repository) };
    const change = { action, file, reason: reason ?? null, marks, undoes, proposal, before, after };
    return { ...this.#createEntryHeader(), ...author, ...change };
  }

  #buildEditRequest(cachedNote: Note, options: WriteOptions, buildEdit: EditBuilder): WriteRequest {
    const repository = this.#library.getRepository(cachedNote);
    const file = `${cachedNote.id}.md`;
    const before = repository.readFile(file);
    const note = repository.tryParseNote(file, before);
    if (before === null || !note) {
      const message = `The file of note ${cachedNote.id} was deleted or became unreadable during the edit.`;
      throw new ThrumError('bad_note', message, 'See `thrum status`.');
    }
    const { fields, textFields = {} } = buildEdit(note, before);
    // A note without `as_of` is dated by its file's modification time, which this write would change.
    const dateField = note.asOfMs === 0 && !fields.as_of ? { as_of: formatTimestamp(cachedNote.asOfMs) } : {};
    return { ...options, file, before, after: editFrontMatter(before, { ...fields, ...dateField }), textFields };
  }

  #requireEntry(id: string): LocatedEntry {
    const locatedEntry = this.#library.findLogEntry(id);
    if (locatedEntry) return locatedEntry;
    const [note] = this.#library.findNotes(id);
    const message = note
      ? `${note.id} is the id of a note; expected the id of an operation.`
      : `No memory operation has the id "${formatSingleLine(id, 80)}".`;
    throw new ThrumError('unknown_operation', message, `See \`thrum memory log${note ? ` ${note.id}` : ''}\`.`);
  }

  /** Returns the caller's newest active entry in either repository. */
  #requireLastEntry(call: Call): LocatedEntry {
    const actor = getActorName(call);
    const lastEntries = this.#library.repositories.flatMap((repository) => {
      const { operationLog } = repository;
      const entry = operationLog.entries.findLast(
        (candidate) =>
          candidate.actor === actor &&
          candidate.repository === this.#getActorCheckout(repository) &&
          operationLog.getActiveEntries(candidate.file).includes(candidate),
      );
      return entry ? [{ repository, entry }] : [];
    });
    const [lastEntry] = lastEntries.sort((a, b) => b.entry.at.localeCompare(a.entry.at));
    if (lastEntry) return lastEntry;
    throw new ThrumError('nothing_to_undo', `No write by "${actor}" remains to undo.`, 'See `thrum memory log`.');
  }

  /**
   * Returns the `repository` value of a log entry. The value distinguishes agents of different projects that have the
   * same name and write to the user's global log.
   */
  #getActorCheckout({ isGlobal }: NoteRepository): string | undefined {
    return isGlobal ? this.#dependencies.root : undefined;
  }

  #createEntryHeader(): Pick<LogEntry, 'id' | 'at'> {
    return { id: `op-${generateId(10)}`, at: getTimestamp(this.#dependencies.clock) };
  }

  /** Emits one `memory.changed` event for the written `entries`, and returns their results. */
  #publishEntries(entries: readonly LogEntry[]): WriteResult[] {
    const results = entries.map(({ id, file, action, marks }) => ({ id: getNoteId(file), op_id: id, action, marks }));
    const actor = entries.at(-1)?.actor;
    if (actor === undefined) return results;
    const data = { ...results.at(-1), count: results.length, actor };
    try {
      this.#dependencies.store.transact((transaction) => transaction.emit(memoryChangedEvent, data));
    } catch (error) {
      // The files are already written, so the caller must not receive an error.
      this.#dependencies.log.error({ err: error }, 'could not emit memory.changed');
    }
    return results;
  }
}

/** Returns `narrowed` or `lifted` if `newNote` no longer denies a term that `oldNote` denied. */
function getWeakeningMarks(oldNote: Note | undefined, newNote: Note | undefined): BoundaryMark[] {
  const remainingTerms = getDeniedTerms(newNote);
  if (getDeniedTerms(oldNote).every((term) => remainingTerms.includes(term))) return [];
  return [remainingTerms.length > 0 ? 'narrowed' : 'lifted'];
}

/** Throws `bad_note` if `text` could not be loaded again from `file`. */
function requireReadableContent(repository: NoteRepository, file: string, text: string): void {
  try {
    const bytes = Buffer.from(text);
    if (text === TOMBSTONE) throw new Error('The content equals the tombstone of an erased note.');
    if (text.includes('\0')) throw new Error('The content has a NUL character; expected text.');
    if (bytes.length > MAX_NOTE_BYTES) throw new Error(`The content has ${bytes.length} bytes; expected at most 4 MB.`);
    if (!repository.isBaseFile(file)) parseNote(bytes, { id: file, isGlobal: repository.isGlobal, modifiedAtMs: 0 });
  } catch (error) {
    const message = `Nothing was stored, because ${file} would be unreadable. ${getErrorMessage(error)}`;
    throw new ThrumError('bad_note', message, 'Correct the text, and retry.');
  }
}
