// The operations that read notes.
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import type { Style } from '../../framework/command-output.ts';
import { defineFlag, durationSchema } from '../../framework/inputs.ts';
import { defineOperation, type Operation } from '../../framework/operation.ts';
import { ensurePrivateDirectory } from '../../util/files.ts';
import { formatTable } from '../../util/table.ts';
import { formatCount, formatList, formatSingleLine, truncateText } from '../../util/text.ts';
import { formatTimestamp } from '../../util/time.ts';
import { findBaseFileName, listReadErrors } from '../base-files.ts';
import type { MemoryContext } from '../context.ts';
import {
  extractLinks,
  getHeadline,
  getNoteId,
  getStatement,
  getZoomedText,
  NOTE_KINDS,
  NOTE_STATUSES,
  type Note,
  normalizeReference,
  ZOOM_LEVELS,
} from '../note.ts';
import type { NoteLibrary } from '../notes/library.ts';
import {
  candidateSchema,
  defineLimit,
  defineShortText,
  fileProblemSchema,
  MEMORY_TOOL,
  type NoteSummary,
  noteReferenceSchema,
  noteSummarySchema,
  PRE_APPROVED,
} from '../schemas.ts';
import { reportUnreadableFiles } from './format.ts';

const filterSchema = z.object({
  kind: z.enum(NOTE_KINDS).optional(),
  scope: defineShortText('an exact scope, or project, agent, role or none').optional(),
  since: durationSchema.optional().describe('the maximum age of a note, such as 7d'),
  older_than: durationSchema.optional().describe('the minimum age of a note'),
});

export const queryOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.search',
    aliases: ['memory.recall'],
    summary: 'Search the notes, best match first',
    example: 'thrum memory search redis tests --kind fact --since 30d',
    mcp: MEMORY_TOOL,
    input: z.object({ words: z.array(z.string().max(10_000)).min(1), ...filterSchema.shape, limit: defineLimit(10) }),
    positionals: ['words'],
    output: () =>
      z.object({
        results: z.array(noteSummarySchema.extend({ text: z.string(), score: z.number() })),
        total: z.number(),
        matched: z.enum(['all', 'some']),
      }),
    run: async (context: MemoryContext, call, input) => {
      const { library, projectName } = await prepareQuery(context, call);
      const searchIndex = await library.loadSearchIndex();
      const predicate = createNoteFilter(input, projectName, context.clock.now());
      const { hits, matched } = searchIndex.searchNotes(input.words.join(' '), predicate);
      const results = hits.slice(0, input.limit).map(({ note, score }) => {
        const text = truncateText(getZoomedText(note, 'short'), 1000);
        return { ...buildNoteSummary(note, projectName), text, score };
      });
      return { results, total: hits.length, matched };
    },
    format: ({ results, total, matched }, style) => {
      if (total === 0) return 'No note contains those words. Search compares words, so try synonyms.';
      const heading = matched === 'some' ? 'No note contains all the words. These contain some:\n' : '';
      return heading + formatNoteTable(results, total, style);
    },
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.list',
    summary: 'List notes, newest first',
    example: 'thrum memory list --kind decision',
    mcp: MEMORY_TOOL,
    input: z.object({
      ...filterSchema.shape,
      status: z.enum(NOTE_STATUSES).optional().describe('by default active, then retired'),
      limit: defineLimit(50),
    }),
    output: () => z.object({ notes: z.array(noteSummarySchema), total: z.number() }),
    run: async (context: MemoryContext, call, input) => {
      const { library, projectName } = await prepareQuery(context, call);
      const matches = library.listNotes().filter(createNoteFilter(input, projectName, context.clock.now()));
      const statuses = input.status ? [input.status] : ['active', 'retired'];
      const notes = statuses.flatMap((status) => matches.filter((note) => note.status === status));
      return {
        notes: notes.slice(0, input.limit).map((note) => buildNoteSummary(note, projectName)),
        total: notes.length,
      };
    },
    format: ({ notes, total }, style) => (total === 0 ? 'No note matches.' : formatNoteTable(notes, total, style)),
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.show',
    summary: 'Print a note',
    example: 'thrum memory show m-4k2j9x0a --zoom short',
    mcp: MEMORY_TOOL,
    input: z.object({ id: noteReferenceSchema, zoom: z.enum(ZOOM_LEVELS).default('full') }),
    positionals: ['id'],
    output: () =>
      noteSummarySchema.extend({
        zoom: z.enum(ZOOM_LEVELS),
        text: z.string(),
        earlier_prose: z.string().nullable().describe('the body of the file, if a claim overrides it'),
        subject: z.string().nullable(),
        source: z.string().nullable(),
        conflicts: z.array(z.object({ at: z.string(), by: z.string(), says: z.string() })),
        reinforced: z.number(),
        supersedes: z.array(z.string()),
        never_store: z.array(z.string()),
        path: z.string(),
      }),
    run: async ({ noteLoader, getProjectName }: MemoryContext, call, { id, zoom }) => {
      const [library, projectName] = await Promise.all([noteLoader.openLibrary(), getProjectName()]);
      const note = library.requireNoteOrBaseFile(id);
      for (const warning of note.warnings) call.report(warning);
      return {
        ...buildNoteSummary(note, projectName),
        zoom,
        text: getZoomedText(note, zoom),
        earlier_prose: (zoom === 'full' && note.claim !== null && note.body !== note.claim && note.body) || null,
        subject: note.subject,
        source: note.source,
        conflicts: note.conflicts,
        reinforced: note.reinforcementCount,
        supersedes: note.supersedes,
        never_store: note.deniedTerms,
        path: library.getNotePath(note),
      };
    },
    format: (note, style) => {
      const { id, kind, rule, status, scope, as_of, author, title, source, never_store, earlier_prose } = note;
      const labels = (status === 'active' ? '' : `[${status}] `) + (note.disputed ? '[disputed] ' : '');
      if (note.zoom !== 'full') return labels + style.text(note.text);
      const attributes = [
        kind,
        rule && 'rule',
        scope ?? 'every repository',
        `as of ${as_of}`,
        author && `by ${author}`,
      ];
      const paragraphs = [
        formatSingleLine(`${labels}${id}${title ? `: ${title}` : ''} (${attributes.filter(Boolean).join(', ')})`, 1000),
        note.text,
        never_store.length > 0 && `Never store: ${never_store.join(', ')}`,
        source && `Source: ${source}`,
        ...note.conflicts.map((conflict) => `Disputed by ${conflict.by} ${conflict.at.slice(0, 10)}: ${conflict.says}`),
        earlier_prose && `The body of the file, which the claim above overrides:\n${earlier_prose}`,
      ];
      return style.text(paragraphs.filter(Boolean).join('\n\n'));
    },
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.rules',
    summary: 'List the active rules, and the terms that they ban',
    example: 'thrum memory rules',
    mcp: MEMORY_TOOL,
    input: z.object({}),
    output: () =>
      z.object({ rules: z.array(noteSummarySchema.extend({ text: z.string(), never_store: z.array(z.string()) })) }),
    run: async (context: MemoryContext, call) => {
      const { library, projectName } = await prepareQuery(context, call);
      const rules = library.listRules().map((rule) => {
        return { ...buildNoteSummary(rule, projectName), text: getStatement(rule), never_store: rule.deniedTerms };
      });
      return { rules };
    },
    format: ({ rules }, style) => {
      const blocks = rules.map(({ id, scope, text, never_store }) => {
        const label = `${formatSingleLine(id)} (${formatSingleLine(scope ?? 'every repository')})`;
        const termLine = never_store.length > 0 ? `\n  Never store: ${never_store.join(', ')}` : '';
        return style.text(`${label}: ${text.replaceAll('\n', '\n  ')}${termLine}`);
      });
      return blocks.join('\n') || 'There is no rule.';
    },
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.path',
    summary: 'Print the directory of the notes',
    example: 'thrum memory path',
    input: z.object({ no_scope: defineFlag('print the directory of the notes for every repository') }),
    output: () => z.object({ path: z.string() }),
    run: async ({ noteLoader, baseFiles }: MemoryContext, _, { no_scope }) => {
      const library = await noteLoader.openLibrary();
      baseFiles.createMissingFiles();
      return { path: ensurePrivateDirectory(library.getRepository({ isGlobal: no_scope }).directory.path) };
    },
    format: ({ path }) => path,
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.consolidate',
    summary: 'List notes that could be merged, retired or reclassified, without changing them',
    example: 'thrum memory consolidate',
    input: z.object({ limit: defineLimit(100) }),
    output: () =>
      z.object({
        candidates: z.array(candidateSchema),
        total: z.number(),
        examined: z.number(),
        method: z.string(),
        stopped_early: z.boolean(),
      }),
    run: async (context: MemoryContext, call, { limit }) => {
      const { library, projectName } = await prepareQuery(context, call);
      const { candidates, examinedCount, method, stoppedEarly } =
        await library.findConsolidationCandidates(projectName);
      const total = candidates.length;
      return {
        candidates: candidates.slice(0, limit),
        total,
        examined: examinedCount,
        method,
        stopped_early: stoppedEarly,
      };
    },
    format: ({ candidates, total, examined, method, stopped_early }) =>
      [
        ...candidates.map(
          ({ type, notes, evidence }) => `${type}: ${formatSingleLine(formatList(notes), 500)}\n  ${evidence}`,
        ),
        `${candidates.length} of ${formatCount(total, 'candidate')} shown, from ${formatCount(examined, 'active note')}. Nothing was changed.`,
        `Method: ${method}`,
        stopped_early
          ? 'The comparison stopped early in large groups of similar notes, so there may be more candidates.'
          : 'The comparison did not stop early.',
      ].join('\n'),
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'backlinks',
    summary: 'List the notes that link to a note',
    example: 'thrum backlinks m-4k2j9x0a',
    input: z.object({ note: noteReferenceSchema }),
    positionals: ['note'],
    output: () =>
      z.object({
        id: z.string(),
        backlinks: z.array(z.object({ id: z.string(), status: z.string(), oneline: z.string() })),
        skipped: z.array(fileProblemSchema),
      }),
    run: async (context: MemoryContext, _, input) => {
      const library = await context.noteLoader.openLibrary();
      const baseFileName = findBaseFileName(input.note);
      const { id, names } = baseFileName
        ? { id: getNoteId(baseFileName), names: [normalizeReference(baseFileName)] }
        : library.requireNote(input.note);
      const includesTarget = (links: string[]): boolean =>
        links.some((link) => names.includes(link.toLowerCase()) || names.includes(normalizeReference(link)));
      const baseFiles = context.baseFiles.readFiles();
      const linkingNotes = library
        .listNotes()
        .filter(({ status, links }) => status !== 'excluded' && includesTarget(links));
      const linkingFiles = baseFiles.filter(({ answers }) => includesTarget(extractLinks(answers)));
      const excludedNotes = library.listNotes().filter(({ status }) => status === 'excluded');
      return {
        id,
        backlinks: [
          ...linkingNotes.map((note) => ({ id: note.id, status: note.status, oneline: getHeadline(note) })),
          ...linkingFiles.map(({ name }) => ({ id: name, status: 'active', oneline: 'a base file' })),
        ],
        skipped: [
          ...library.listUnreadableFiles(),
          ...listReadErrors(baseFiles),
          ...excludedNotes.map((note) => ({ path: library.getNotePath(note), problem: 'The note is excluded.' })),
        ],
      };
    },
    format: ({ id, backlinks, skipped }) =>
      [
        formatTable(
          backlinks.map((row) => [
            formatSingleLine(row.id),
            (row.status === 'active' ? '' : '[retired] ') + row.oneline,
          ]),
        ) || `No note links to ${formatSingleLine(id)}.`,
        skipped.length === 0
          ? 'Not searched: code blocks and files outside memory.'
          : `Not searched: code blocks, files outside memory, and ${formatCount(skipped.length, 'unreadable or excluded file')} in memory:`,
        ...skipped.slice(0, 20).map(({ path, problem }) => `  ${formatSingleLine(`${path}: ${problem}`, 500)}`),
      ].join('\n'),
  }),
];

/** Loads the notes and the project name, and warns the caller about unreadable files. */
async function prepareQuery(
  context: MemoryContext,
  call: Call,
): Promise<{ library: NoteLibrary; projectName: string }> {
  const [library, projectName] = await Promise.all([context.noteLoader.openLibrary(), context.getProjectName()]);
  reportUnreadableFiles(call, library);
  return { library, projectName };
}

function createNoteFilter(
  filter: z.output<typeof filterSchema>,
  projectName: string,
  nowMs: number,
): (note: Note) => boolean {
  const { kind, scope, since = Number.POSITIVE_INFINITY, older_than = Number.NEGATIVE_INFINITY } = filter;
  const matchesScope = (noteScope: string | null): boolean =>
    (noteScope ?? 'none') === scope ||
    (scope === 'project' ? noteScope === projectName : noteScope?.startsWith(`${scope}:`) === true);
  return (note) =>
    (kind === undefined || note.kind === kind) &&
    (scope === undefined || matchesScope(getEffectiveScope(note, projectName))) &&
    nowMs - note.asOfMs <= since &&
    nowMs - note.asOfMs >= older_than;
}

function getEffectiveScope(note: Note, projectName: string): string | null {
  return note.isGlobal ? null : (note.scope ?? projectName);
}

function buildNoteSummary(note: Note, projectName: string): NoteSummary {
  return {
    id: note.id,
    kind: note.kind,
    status: note.status,
    rule: note.isRule,
    scope: getEffectiveScope(note, projectName),
    title: note.title,
    oneline: getHeadline(note),
    as_of: formatTimestamp(note.asOfMs),
    author: note.author,
    disputed: note.conflicts.length > 0,
  };
}

function formatNoteTable(notes: readonly NoteSummary[], totalCount: number, style: Style): string {
  const rows = notes.map(({ id, kind, rule, status, disputed, as_of, title, oneline }) => {
    const labels = [status !== 'active' && status, disputed && 'disputed'].filter((label) => label !== false);
    const heading = title === null || title === oneline ? '' : `${formatSingleLine(title, 80)}: `;
    const text = labels.map((label) => style.colorize('yellow', `[${label}] `)).join('') + heading + oneline;
    return [formatSingleLine(id), rule ? `${kind}, rule` : kind, as_of.slice(0, 10), text];
  });
  const footer = totalCount > notes.length ? `\n${notes.length} of ${totalCount} shown; --limit shows more.` : '';
  return formatTable(rows) + footer;
}
