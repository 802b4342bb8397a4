// The `project` commands, which update and check the project state file.
import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import { defineOperation, type Operation } from '../../framework/operation.ts';
import { findCheckout } from '../../git/locate.ts';
import { resolveCommit } from '../../git/repository.ts';
import { runGit, tryGit } from '../../git/run.ts';
import { ensureWorkspaceDirectory } from '../../snapshots/index.ts';
import { findExecutable } from '../../util/environment.ts';
import { ThrumError } from '../../util/errors.ts';
import { getPackagePath } from '../../util/installation.ts';
import { formatCount, formatSingleLine, sanitizeText, truncateText } from '../../util/text.ts';
import type { MemoryContext } from '../context.ts';
import { extractFirstSentence } from '../note.ts';
import { defineLongText, defineShortText, overrideSchema, PRE_APPROVED, reasonSchema } from '../schemas.ts';
import { findStaleRows } from './citations.ts';
import { StateDocument } from './document.ts';
import { listViolations, reviseState, type StateChange } from './revision.ts';
import { formatIndexLine, getNextSessionNumber } from './sessions.ts';

const MAX_PRINTED_LINE_COUNT = 40;
const BEADS_TIMEOUT_MS = 10_000;

const updateInputSchema = z.object({
  story: defineLongText('the complete account of this session'),
  summary: defineShortText("the session's line in the index; by default the story's first sentence", 1000).optional(),
  state: defineShortText('the new Current State Summary', 20_000).optional(),
  work: defineItemList('an item of the new Open Epics / Active Work'),
  next: defineItemList('an item of the new Next Steps'),
  health: defineItemList('a row for Architecture Health, as "Area | status | notes"'),
  reason: reasonSchema.optional(),
  override: overrideSchema,
});

const buildUpdateResultSchema = () =>
  z.object({
    path: z.string(),
    session: z.number(),
    id: z.string(),
    op_id: z.string(),
    index_line: z.string(),
    lines_before: z.number(),
    lines_after: z.number(),
    added_sections: z.array(z.string()),
    dropped_sessions: z.array(z.string()),
    dropped_health_rows: z.array(z.string()),
    previous_version: z.string().nullable(),
  });

export const projectOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    ...PRE_APPROVED,
    name: 'project.update',
    summary: "Store a session's story as a note, and update the project state",
    example: 'thrum project update "Moved jobs to Redis." --state "The queue works." --next "Add retries"',
    input: updateInputSchema,
    positionals: ['story'],
    text: 'story',
    output: buildUpdateResultSchema,
    run: (context: MemoryContext, call, input) =>
      context.projectUpdateQueue.run(undefined, () => updateProjectState(context, call, input)),
    format: (result) => {
      const removedLines = [...result.dropped_sessions, ...result.dropped_health_rows];
      return [
        `Updated ${result.path}: ${formatCount(result.lines_before, 'line')} before, ${result.lines_after} after.`,
        result.index_line,
        ...result.added_sections.map(
          (title) => `Added the section "${title}" at the end, because no heading matched it.`,
        ),
        ...removedLines.slice(0, 20).map((line) => `Dropped: ${formatSingleLine(line)}`),
        ...(result.previous_version ? [`The previous version is saved as ${result.previous_version}.`] : []),
      ].join('\n');
    },
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'project.facts',
    summary: 'Print the inputs for a project update: the git log and status, and open commitments',
    example: 'thrum project facts',
    input: z.object({}),
    output: () =>
      z.object({
        path: z.string(),
        merge_target: z.string(),
        log: z.array(z.string()),
        status: z.array(z.string()),
        commitments: z.array(
          z.object({
            id: z.string(),
            text: z.string(),
            agent: z.string().nullable(),
            blockedOn: z.enum(['none', 'external', 'user-input', 'user-authorization']),
          }),
        ),
        beads: z.string().nullable(),
      }),
    run: async (context: MemoryContext, call) => {
      const checkout = getCallerCheckout(context, call);
      const [logOutput, statusOutput, merge_target, beads] = await Promise.all([
        tryGit(checkout, ['log', '-20', '--no-show-signature', '--format=%h %as %s']),
        runGit(checkout, ['-c', 'color.status=false', 'status', '--short', '--branch']),
        context.worktrees.resolveMergeTarget(),
        readBeadsStatistics(context, call, checkout),
      ]);
      const commitments = context.openCommitments
        .list()
        .map(({ id, text, agent = null, blockedOn = 'none' }) => ({ id, text, agent, blockedOn }));
      const [log = [], status = []] = [logOutput, statusOutput].map((text) => (text ? text.split('\n') : []));
      return { path: context.projectState.path, merge_target, log, status, commitments, beads };
    },
    format: ({ path, merge_target, log, status, commitments, beads }) =>
      [
        `Project state: ${path}\nMerge target: ${merge_target}`,
        formatBlock('Latest commits', log),
        formatBlock('Status', status),
        formatBlock(
          'Open commitments',
          commitments.map(({ id, agent, text }) => `${id}${agent ? ` (${agent})` : ''} ${formatSingleLine(text)}`),
        ),
        beads === null ? 'Beads: bd is not installed.' : formatBlock('Beads', beads.split('\n')),
      ].join('\n\n'),
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'project.check',
    summary: "Verify the project state's limits and list its stale rows, without changing it",
    example: 'thrum project check',
    input: z.object({}),
    output: () => {
      const rowsSchema = z.array(z.object({ line: z.number(), text: z.string(), why: z.string() }));
      const summaryShape = { path: z.string(), lines: z.number(), ok: z.boolean(), violations: z.array(z.string()) };
      return z.object({ ...summaryShape, stale: rowsSchema, unsure: rowsSchema });
    },
    run: async (context: MemoryContext) => {
      ensureWorkspaceDirectory(context, context.root);
      const { path } = context.projectState;
      const stateText = context.projectState.readText();
      if (stateText === undefined) {
        throw new ThrumError('not_found', `The project state ${path} does not exist.`, 'Run /thrum:update-project.');
      }
      const document = new StateDocument(stateText);
      const { lines } = document;
      const [{ stale, unsure }, library] = await Promise.all([
        findStaleRows(context, document),
        context.noteLoader.openExistingLibrary(),
      ]);
      const rowsWithMissingNotes = lines.flatMap((text, index) =>
        Array.from(text.matchAll(/\[mem:([^\]\s]{1,100})\]/g), ([, id = '']) => id)
          .filter((id) => !library?.findNotes(id).length)
          .map((id) => ({ line: index + 1, text, why: `the note ${id} is not in this clone's memory` })),
      );
      const violations = listViolations(document);
      const ok = violations.length === 0;
      return { path, lines: lines.length, ok, violations, stale, unsure: [...unsure, ...rowsWithMissingNotes] };
    },
    format: ({ path, lines, ok, violations, stale, unsure }) => {
      const formatRows = (label: string, rows: typeof stale): string[] =>
        rows.map((row) => `${label}, line ${row.line}: ${formatSingleLine(row.text)}\n  ${formatSingleLine(row.why)}`);
      return [
        `${path}: ${formatCount(lines, 'line')}, ${ok ? 'within its limits' : 'outside its limits'}.`,
        ...violations,
        ...formatRows('Stale', stale),
        ...formatRows('Unsure, so keep it', unsure),
        'Only rows that cite a commit or a commitment were checked.',
      ].join('\n');
    },
    getExitCode: ({ ok }) => (ok ? 0 : 1),
  }),
];

async function updateProjectState(
  context: MemoryContext,
  call: Call,
  input: z.output<typeof updateInputSchema>,
): Promise<z.output<ReturnType<typeof buildUpdateResultSchema>>> {
  const { projectState } = context;
  const { story, state, work, next, health = [], summary = extractFirstSentence(story), reason, override } = input;
  const [library, scope, mergeTarget, head] = await Promise.all([
    context.noteLoader.openLibrary(),
    context.getProjectName(),
    context.worktrees.resolveMergeTarget(),
    resolveCommit(getCallerCheckout(context, call), 'HEAD'),
  ]);
  ensureWorkspaceDirectory(context, context.root);
  const template = readFileSync(getPackagePath('templates', 'project_state.md'), 'utf8');
  const applyTemplate = (text: string | undefined): string => (text?.trim() ? text : template);
  const initialText = applyTemplate(projectState.readText());
  const session = getNextSessionNumber(new StateDocument(initialText));
  // The Swedish locale formats the local date as YYYY-MM-DD.
  const date = new Date(context.clock.now()).toLocaleDateString('sv');
  const sections = { summary: state, work: formatItemList(work), next: formatItemList(next) };
  const authoredAgainst = `${head?.slice(0, 12) ?? 'no commit'} (merge target: ${mergeTarget})`;
  const buildChange = (noteId: string): StateChange => {
    const indexLine = formatIndexLine(session, date, summary, noteId);
    return { sections, healthRows: health, date, authoredAgainst, indexLine };
  };
  // This dry run throws on invalid input before the note is stored.
  reviseState(initialText, buildChange('m-00000000'));

  // The next update replaces these sections, so a copy of each is stored in the session's note.
  const sectionsByLabel = {
    State: state,
    'Open work': sections.work,
    Next: sections.next,
    Health: formatItemList(health),
  };
  const sectionCopies = Object.entries(sectionsByLabel).flatMap(([label, text]) => (text ? `${label}:\n${text}` : []));
  const body = [story, ...sectionCopies].join('\n\n');
  const { id, op_id } = await library.writer.createNote(
    call,
    {
      kind: 'session_summary',
      scope,
      body,
      bodyFields: { story, state, work, next, health },
      extraFields: { oneline: summary },
    },
    { action: 'project-update', reason, override },
  );

  // The file may have been edited manually during the `await`. No `await` may come between this read and the write.
  const oldText = projectState.readText();
  const change = buildChange(id);
  const revision = reviseState(applyTemplate(oldText), change);
  const versionPath = projectState.writeText(oldText, revision.text);
  return {
    path: projectState.path,
    session,
    id,
    op_id,
    index_line: change.indexLine,
    lines_before: new StateDocument(oldText ?? '').lines.length,
    lines_after: new StateDocument(revision.text).lines.length,
    added_sections: revision.addedSections,
    dropped_sessions: revision.removedSessions,
    dropped_health_rows: revision.removedHealthRows,
    previous_version: versionPath,
  };
}

/** Returns a calling agent's worktree, or the checkout of the operator's `cwd`. The fallback is the main checkout. */
function getCallerCheckout({ agents, root, commonDir }: MemoryContext, { caller }: Call): string {
  const worktree = caller.kind === 'agent' ? agents.table.get(caller.agentId ?? '')?.worktree : undefined;
  const checkout = findCheckout(worktree ?? caller.cwd);
  return checkout?.commonDir === commonDir ? checkout.root : root;
}

/** Runs `bd stats` from the operator's PATH, because an agent must not control what a pre-approved command executes. */
async function readBeadsStatistics({ agents, root }: MemoryContext, call: Call, cwd: string): Promise<string | null> {
  const env = agents.getEnvironment(call, call.caller.agentId);
  const executable = findExecutable('bd', env.PATH, root);
  if (!executable) return null;
  const options = { cwd, env, extendEnv: false, stdin: 'ignore', timeout: BEADS_TIMEOUT_MS, reject: false } as const;
  const { failed, stdout, stderr, shortMessage } = await execa(executable, ['stats'], options);
  return failed
    ? `bd stats failed: ${formatSingleLine(stderr || (shortMessage ?? ''))}`
    : truncateText(stdout.trim(), 4000);
}

function defineItemList(description: string): z.ZodOptional<z.ZodArray<z.ZodString>> {
  return z.array(defineShortText('an item', 20_000)).max(100).optional().describe(`${description}; may be repeated`);
}

/**
 * Returns `items` as a Markdown list. No `- ` is added to an item that has several lines, or that already starts a list
 * item, a table row or a heading.
 */
function formatItemList(items: readonly string[] | undefined): string | undefined {
  return items?.map((item) => (/^([-*+|]|\d+[.)]|#+) |\n/.test(item) ? item : `- ${item}`)).join('\n') || undefined;
}

function formatBlock(title: string, lines: readonly string[]): string {
  const omittedCount = lines.length - MAX_PRINTED_LINE_COUNT;
  return [
    `${title}:${lines.length === 0 ? ' none' : ''}`,
    ...lines.slice(0, MAX_PRINTED_LINE_COUNT).map(sanitizeText),
    ...(omittedCount > 0 ? [`and ${omittedCount} more`] : []),
  ].join('\n  ');
}
