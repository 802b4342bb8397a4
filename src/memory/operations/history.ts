// The operations that list, revert and erase the history of notes.
import { z } from 'zod';
import { getActorName } from '../../framework/call.ts';
import { defineOperation, type Operation } from '../../framework/operation.ts';
import { readTextIfExists } from '../../util/files.ts';
import { formatTable } from '../../util/table.ts';
import { formatCount, formatSingleLine } from '../../util/text.ts';
import { findBaseFileName } from '../base-files.ts';
import type { MemoryContext } from '../context.ts';
import { getNoteId, normalizeReference } from '../note.ts';
import type { NoteLibrary } from '../notes/library.ts';
import type { NoteRepository } from '../notes/repository.ts';
import {
  defineLimit,
  defineShortText,
  noteReferenceSchema,
  overrideSchema,
  PRE_APPROVED,
  reasonSchema,
  writeResultSchema,
} from '../schemas.ts';
import { formatWriteResult, formatWriteSummary } from './format.ts';

export const historyOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.log',
    summary: 'List the writes, newest first, and mark those that can be undone',
    example: 'thrum memory log --limit 5',
    input: z.object({ note: noteReferenceSchema.optional(), limit: defineLimit(20) }),
    positionals: ['note'],
    output: () =>
      z.object({
        ops: z.array(
          writeResultSchema.omit({ id: true }).extend({
            at: z.string(),
            actor: z.string(),
            note_id: z.string(),
            reason: z.string().nullable(),
            undoes: z.string().nullable(),
            undoable: z.boolean(),
          }),
        ),
        total: z.number(),
      }),
    run: async ({ noteLoader }: MemoryContext, call, { note, limit }) => {
      const library = await noteLoader.openLibrary();
      const noteName = note && normalizeReference(library.findNotes(note)[0]?.id ?? note);
      const matches = library.repositories.flatMap((repository) => {
        const { entries, corruptLineCount, path } = repository.operationLog;
        if (corruptLineCount > 0) call.report(`Skipped ${formatCount(corruptLineCount, 'corrupt line')} in ${path}.`);
        return entries
          .filter(({ file }) => !noteName || file.toLowerCase() === `${noteName}.md`)
          .map((entry) => ({ repository, entry }));
      });
      // The sort is stable, so reversing first orders entries with equal timestamps from newest to oldest.
      matches.reverse().sort((a, b) => Number(a.entry.at < b.entry.at) - Number(a.entry.at > b.entry.at));
      const ops = matches.slice(0, limit).map(({ repository, entry }) => {
        const { id, at, actor, action, file, reason, marks, undoes = null } = entry;
        const undoable = repository.findUndoError(entry) === undefined;
        return { op_id: id, at, actor, action, note_id: getNoteId(file), reason, marks, undoes, undoable };
      });
      return { ops, total: matches.length };
    },
    format: ({ ops, total }) => {
      if (total === 0) return 'The ledger has no matching write.';
      const rows = ops.map(({ op_id, undoable, at, actor, action, note_id, marks, reason }) => [
        `${undoable ? 'undo' : 'op'}: ${op_id}`,
        at,
        actor,
        action,
        formatSingleLine(note_id),
        marks.map((mark) => `[boundary ${mark}] `).join('') + formatSingleLine(reason ?? ''),
      ]);
      return formatTable(rows) + (total > ops.length ? `\n${ops.length} of ${total} shown.` : '');
    },
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.undo',
    summary: "Revert a note's newest change",
    example: 'thrum memory undo op-7d1c0b9e2f',
    input: z.object({
      op: defineShortText('the id of the operation; by default your last write').optional(),
      reason: reasonSchema.optional(),
      override: overrideSchema,
    }),
    positionals: ['op'],
    output: () => writeResultSchema.extend({ undone: z.string() }),
    run: async ({ noteLoader }: MemoryContext, call, { op, reason, override }) =>
      (await noteLoader.openLibrary()).writer.undoWrite(call, op, { action: 'undo', reason, override }),
    format: (result) => formatWriteResult(`Reverted ${result.undone} on`, result, 'op'),
  }),
  defineOperation({
    name: 'memory.erase',
    group: 'memory',
    summary: 'Erase a note and all its versions on every machine; this cannot be undone',
    example: 'thrum memory erase m-4k2j9x0a',
    access: 'operator',
    input: z.object({ ref: noteReferenceSchema }),
    positionals: ['ref'],
    output: () => writeResultSchema,
    run: async ({ noteLoader, projectState, replicas }: MemoryContext, call, { ref }) => {
      const library = await noteLoader.openLibrary();
      const { repository, file } = requireErasableFile(library, ref);
      const result = await library.writer.eraseFile(repository, file, getActorName(call));
      if (readTextIfExists(projectState.path)?.includes(`[mem:${result.id}]`)) {
        call.report(
          `${projectState.path} has a line that summarizes ${formatSingleLine(result.id)}. Remove it manually.`,
        );
      }
      if (!repository.isGlobal && replicas.current.isReplicating()) {
        call.report('Each other machine erases the note at its next sync.');
      }
      return result;
    },
    format: (result) => formatWriteSummary('Erased', result),
  }),
];

/**
 * Resolves `reference` to a file. Also matches unreadable files, and deleted files that remain in the operation log.
 */
function requireErasableFile(library: NoteLibrary, reference: string): { repository: NoteRepository; file: string } {
  const expectedFile = `${normalizeReference(reference)}.md`;
  const matches = library.repositories.flatMap((repository) => {
    const { notesByFile, readErrorsByFile } = repository.directory;
    const loggedFiles = repository.operationLog.entries.map(({ file }) => file);
    const files = new Set([...notesByFile.keys(), ...readErrorsByFile.keys(), ...loggedFiles]);
    return [...files].filter((file) => file.toLowerCase() === expectedFile).map((file) => ({ repository, file }));
  });
  // An id takes precedence over another note's title, so that a repeated command cannot erase a second note.
  const exactMatches = matches.filter(({ file }) => file === `${reference}.md`);
  const match =
    exactMatches.find(({ repository, file }) => repository.directory.notesByFile.has(file)) ??
    exactMatches[0] ??
    matches[0];
  if (match) return match;
  const baseFileName = findBaseFileName(reference);
  if (baseFileName) return { repository: library.projectRepository, file: baseFileName };
  const note = library.requireNote(reference);
  return { repository: library.getRepository(note), file: `${note.id}.md` };
}
