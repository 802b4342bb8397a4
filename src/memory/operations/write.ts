// The operations that create and edit notes and base files.
import { z } from 'zod';
import { type Call, getActorName } from '../../framework/call.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { defineOperation, type Operation } from '../../framework/operation.ts';
import { createUsageError, ThrumError } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';
import { getTimestamp } from '../../util/time.ts';
import { BASE_FILE_NAMES, findBaseFileName } from '../base-files.ts';
import type { MemoryContext } from '../context.ts';
import { parseTerms } from '../moderation.ts';
import { NOTE_KINDS, type Note } from '../note.ts';
import {
  buildRevisionEdit,
  buildStatusEdit,
  createNoChangeError,
  type NoteEdit,
  REVISION_ACTIONS,
} from '../revisions.ts';
import {
  defineLongText,
  defineShortText,
  MEMORY_TOOL,
  noteReferenceSchema,
  overrideSchema,
  PRE_APPROVED,
  reasonSchema,
  writeResultSchema,
} from '../schemas.ts';
import { formatWriteResult } from './format.ts';

const reviseInputSchema = z.object({
  ref: noteReferenceSchema,
  claim: defineLongText('the new claim, or for a conflict the opposing claim').optional(),
  summary: defineLongText('the short form of the new claim').optional(),
  action: z.enum(REVISION_ACTIONS).default('supersede'),
  never_store: z.string().optional().describe('comma-separated terms that replace the banned terms'),
  never_store_add: z.string().optional().describe('comma-separated terms to add to the banned terms'),
  dry_run: defineFlag('print the resulting file, and write nothing'),
  reason: reasonSchema.optional().describe('the reason, which the ledger records; required except for a dry run'),
  override: overrideSchema,
});

export const writeOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.remember',
    summary: "Store a note in the team's long-term memory",
    example: 'thrum memory remember "The tests need a local Redis." --reason "Lost an hour to it"',
    mcp: MEMORY_TOOL,
    input: z.object({
      text: defineLongText('the text of the note; briefings show its first sentence'),
      reason: reasonSchema,
      kind: z.enum(NOTE_KINDS).optional().describe('by default fact, or decision for a rule'),
      rule: defineFlag('include the complete note in every briefing'),
      scope: defineShortText("by default the project's name; also a path, agent:NAME or role:NAME").optional(),
      no_scope: defineFlag('apply the note to every repository on this machine'),
      subject: defineShortText('the topic, by which consolidate groups related notes').optional(),
      source: defineShortText('the origin of the information: a file, a commit or a URL', 1000).optional(),
      supersedes: z
        .array(defineShortText('a note'))
        .default([])
        .describe('a note that this one replaces; may be repeated'),
      never_store: z.string().optional().describe('comma-separated terms that no later write may contain'),
      override: overrideSchema,
    }),
    positionals: ['text'],
    text: 'text',
    output: () => writeResultSchema.extend({ kind: z.enum(NOTE_KINDS), scope: z.string().nullable() }),
    run: async (context: MemoryContext, call, input) => {
      const { text, subject, source, no_scope, never_store, reason, override } = input;
      if (no_scope && input.scope !== undefined) {
        throw createUsageError('Both --scope and --no-scope are set; expected at most one.', 'memory.remember');
      }
      const deniedTerms = never_store === undefined ? undefined : parseTerms(never_store);
      const isRule = input.rule || deniedTerms !== undefined;
      const library = await context.noteLoader.openLibrary();
      const scope = no_scope ? null : await resolveScope(context, call, input.scope ?? 'project');
      const supersededIds = input.supersedes.map((reference) => library.requireNote(reference).id);
      const supersedes = supersededIds.length > 0 ? supersededIds : undefined;
      const kind = input.kind ?? (isRule ? 'decision' : 'fact');
      const note = { kind, scope, body: text, extraFields: { subject, source }, isRule, deniedTerms, supersedes };
      return {
        ...(await library.writer.createNote(call, note, { action: 'remember', reason, override })),
        kind,
        scope,
      };
    },
    format: (result) => formatWriteResult('Remembered', result),
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.create',
    summary: 'Store a note at three levels of detail, and print its id',
    example: 'thrum memory create --kind decision --scope project --title "Queue" --oneline "Jobs go through Redis."',
    input: z.object({
      kind: z.enum(NOTE_KINDS),
      scope: z.enum(['project', 'agent', 'role']).default('project').describe('whose briefings include the note'),
      title: defineShortText('a name that links can refer to'),
      oneline: defineShortText('a one-line summary', 1000),
      short: defineLongText('a one-paragraph summary').optional(),
      full: defineLongText('the complete text').optional(),
      reason: reasonSchema.optional(),
      override: overrideSchema,
    }),
    text: 'full',
    output: () => writeResultSchema.extend({ kind: z.enum(NOTE_KINDS), scope: z.string() }),
    run: async (
      context: MemoryContext,
      call,
      { kind, title, oneline, short, full = '', reason, override, ...input },
    ) => {
      const scope = await resolveScope(context, call, input.scope);
      const { writer } = await context.noteLoader.openLibrary();
      const note = { kind, scope, body: full, extraFields: { title, oneline, short } };
      return { ...(await writer.createNote(call, note, { action: 'create', reason, override })), kind, scope };
    },
    format: ({ id }) => id,
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.revise',
    summary: "Supersede, reinforce or dispute a note's claim",
    example: 'thrum memory revise m-4k2j9x0a --claim "The tests need Redis 7." --reason "6 lacks the command"',
    mcp: MEMORY_TOOL,
    input: reviseInputSchema,
    positionals: ['ref'],
    text: 'claim',
    output: () =>
      z.union([
        writeResultSchema.extend({ dry_run: z.literal(false) }),
        z.object({
          id: z.string(),
          op_id: z.null(),
          action: z.string(),
          dry_run: z.literal(true),
          before: z.string().nullable(),
          after: z.string().nullable(),
        }),
      ]),
    run: async ({ noteLoader, clock }: MemoryContext, call, input) => {
      validateReviseInput(input);
      const { action, claim, summary, never_store, never_store_add, reason, override } = input;
      const termList = never_store ?? never_store_add;
      const terms = termList === undefined ? undefined : parseTerms(termList);
      const buildEdit = (note: Note): NoteEdit => {
        const deniedTerms = terms && never_store === undefined ? [...new Set([...note.deniedTerms, ...terms])] : terms;
        const attribution = { actor: getActorName(call), timestamp: getTimestamp(clock) };
        return buildRevisionEdit(note, { action, claim, summary, deniedTerms, ...attribution });
      };
      const library = await noteLoader.openLibrary();
      const note = library.requireNote(input.ref);
      const options = { action, reason, override };
      if (input.dry_run) {
        const versions = library.writer.previewEdit(call, note, options, buildEdit);
        return { id: note.id, op_id: null, action, dry_run: true as const, ...versions };
      }
      return { ...(await library.writer.editNote(call, note, options, buildEdit)), dry_run: false as const };
    },
    format: (result, style) =>
      result.dry_run
        ? `Nothing was written. ${formatSingleLine(result.id)} would become:\n\n${style.text(result.after ?? '')}`
        : formatWriteResult(result.action === 'conflict' ? 'Recorded a conflict with' : 'Revised', result),
  }),
  {
    ...defineStatusOperation('retire', 'retired', 'Retired', 'Mark a note as no longer true; searches list it last'),
    mcp: MEMORY_TOOL,
  },
  defineStatusOperation('unretire', 'active', 'Restored', 'Make a retired or excluded note active again'),
  defineStatusOperation('exclude', 'excluded', 'Excluded', 'Omit a note from searches and lists, and keep its file'),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.onboard',
    summary: 'List the base files that are still blank, with questions for each',
    example: 'thrum memory onboard',
    input: z.object({}),
    output: () =>
      z.object({ blank: z.array(z.object({ name: z.string(), path: z.string(), questions: z.array(z.string()) })) }),
    run: async ({ noteLoader, baseFiles }: MemoryContext, call) => {
      await noteLoader.openLibrary();
      baseFiles.createMissingFiles();
      const files = baseFiles.readFiles();
      for (const { path, readError } of files) if (readError) call.report(`Cannot read ${path}. ${readError}`);
      const blankFiles = files.filter(({ answers, readError }) => answers === '' && !readError);
      return { blank: blankFiles.map(({ name, path }) => ({ name, path, questions: baseFiles.listQuestions(name) })) };
    },
    format: ({ blank }) => {
      if (blank.length === 0) return 'No base file is blank.';
      const blocks = blank.map(({ name, questions }) => [name, ...questions].join('\n  - '));
      return [...blocks, 'Fill one with `thrum memory base-write <name> "<text>" --reason "<why>"`.'].join('\n\n');
    },
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.base-write',
    summary: 'Write the content of a base file',
    example: 'thrum memory base-write TOOLING "Test with npm test." --reason "Onboarding"',
    input: z.object({
      name: defineShortText(BASE_FILE_NAMES.join(', ')),
      content: defineLongText('the complete content of the file'),
      replace: defineFlag('overwrite the file even if it was edited outside thrum'),
      reason: reasonSchema,
      override: overrideSchema,
    }),
    positionals: ['name', 'content'],
    text: 'content',
    output: () => writeResultSchema,
    run: async ({ noteLoader, baseFiles }: MemoryContext, call, { name, content, replace, reason, override }) => {
      const file = findBaseFileName(name);
      if (!file) {
        const hint = `Choose from: ${BASE_FILE_NAMES.join(', ')}.`;
        throw new ThrumError('usage', `No base file has the name "${formatSingleLine(name)}".`, hint);
      }
      const { projectRepository, writer } = await noteLoader.openLibrary();
      return writer.writeFile(call, projectRepository, () => {
        const before = projectRepository.readFile(file);
        const after = `${content}\n`;
        if (before === after) throw createNoChangeError(`${file} already has the specified content.`);
        baseFiles.requireReadableFile(file);
        const hasManualEdit =
          baseFiles.extractAnswers(file, before ?? '') !== '' &&
          projectRepository.operationLog.readLastWrittenText(file) !== before;
        if (hasManualEdit && !replace) {
          const message = `${file} was edited outside thrum, and this write would discard that edit.`;
          throw new ThrumError('edited_outside', message, 'Ask the author of the edit, and then pass --replace.');
        }
        return { action: 'base-write', reason, override, file, before, after, textFields: { content } };
      });
    },
    format: (result) => formatWriteResult('Wrote', result),
  }),
];

/**
 * Defines `memory.<action>`, which sets a note to `status`. `verb` is the first word of the operation's text output.
 */
function defineStatusOperation(
  action: string,
  status: Note['status'],
  verb: string,
  summary: string,
): Operation<MemoryContext> {
  return defineOperation({
    ...PRE_APPROVED,
    name: `memory.${action}`,
    summary,
    example: `thrum memory ${action} m-4k2j9x0a --reason "The queue has changed"`,
    input: z.object({ ref: noteReferenceSchema, reason: reasonSchema, override: overrideSchema }),
    positionals: ['ref'],
    output: () => writeResultSchema,
    run: async ({ noteLoader }: MemoryContext, call, { ref, reason, override }) => {
      const library = await noteLoader.openLibrary();
      const options = { action, reason, override };
      return library.writer.editNote(call, library.requireNote(ref), options, (note) => buildStatusEdit(note, status));
    },
    format: (result) => formatWriteResult(verb, result),
  });
}

function validateReviseInput(input: z.output<typeof reviseInputSchema>): void {
  const { action, claim, summary, never_store, never_store_add } = input;
  const createError = (message: string): ThrumError => createUsageError(message, 'memory.revise');
  const hasOtherChange = (summary ?? never_store ?? never_store_add) !== undefined;
  if (never_store !== undefined && never_store_add !== undefined) {
    throw createError('Both --never-store and --never-store-add are set; expected at most one.');
  }
  if (action === 'conflict' && hasOtherChange) {
    throw createError('--action conflict accepts only --claim, not --summary, --never-store or --never-store-add.');
  }
  if (action !== 'reinforce' && claim === undefined && !hasOtherChange) {
    throw createError(`--claim is required for --action ${action}.`);
  }
  if (input.reason === undefined && !input.dry_run) throw createError('--reason is required, except with --dry-run.');
}

/**
 * Expands `project` to the project's name, `agent` to `agent:<id>` and `role` to `role:<role>`, for the calling agent.
 */
async function resolveScope({ agents, getProjectName }: MemoryContext, call: Call, scope: string): Promise<string> {
  if (scope === 'project') return getProjectName();
  if (scope === 'agent') return `agent:${agents.requireCallerAgent(call).id}`;
  return scope === 'role' ? `role:${agents.requireCallerAgent(call).role}` : scope.replace(/^agent: *@?/, 'agent:');
}
