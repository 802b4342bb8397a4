// A proposal is a change to one note that any caller can submit, and that only the operator can apply.
import { z } from 'zod';
import { type Call, getActorName, requireAccess } from '../framework/call.ts';
import { defineFlag } from '../framework/inputs.ts';
import { defineEvent } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { createUsageError, ThrumError } from '../util/errors.ts';
import { generateId, hashContent } from '../util/ids.ts';
import { formatSingleLine } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import type { MemoryContext } from './context.ts';
import { moderateFields } from './moderation.ts';
import { NOTE_KINDS, type Note } from './note.ts';
import type { NoteLibrary } from './notes/library.ts';
import { buildKindEdit, buildRevisionEdit, buildStatusEdit, type NoteEdit, REVISION_ACTIONS } from './revisions.ts';
import { defineShortText, noteReferenceSchema, overrideSchema, PRE_APPROVED, reasonSchema } from './schemas.ts';

const MAX_LISTED_CLOSED_COUNT = 50;

const proposalSchema = z
  .object({
    id: z.string(),
    action: z.enum([...REVISION_ACTIONS, 'retire', 'unretire', 'reclassify']),
    memory: z.string().describe('the id of the note'),
    reason: z.string(),
    excerpt: z.string(),
    claim: z.string().nullable(),
    kind: z.enum(NOTE_KINDS).nullable(),
    base: z.string().describe("a hash of the note's file at the time of the proposal or its last rebase"),
    by: z.string(),
    at: z.string(),
    status: z.enum(['pending', 'approved', 'rejected']),
    settled: z.object({ at: z.string(), by: z.string(), op_id: z.string().nullable() }).optional(),
  })
  .meta({ id: 'Proposal' });

export type Proposal = z.output<typeof proposalSchema>;

const proposalSubmittedEvent = defineEvent('memory.proposed', 'A change to a note awaits approval', {
  id: z.string(),
  action: proposalSchema.shape.action,
  memory: z.string(),
});
const proposalClosedEvent = defineEvent('memory.settled', 'A proposal was approved or rejected', {
  id: z.string(),
  status: proposalSchema.shape.status,
});
export const proposalEvents = [proposalSubmittedEvent, proposalClosedEvent];

const proposalIdSchema = defineShortText('the id of the proposal');
/** The properties of an operation that takes a proposal's id and returns the proposal. */
const DECISION_SPEC = {
  group: 'memory',
  positionals: ['id'],
  output: () => proposalSchema,
  format: (proposal: Proposal) => formatProposal(proposal, proposal.status),
} as const;

export const proposalOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.propose',
    summary: 'Propose a change to one note, for the operator to approve',
    example:
      'thrum memory propose retire --memory m-4k2j9x0a --reason "Redis is gone" --excerpt "queue.ts uses SQLite"',
    input: z.object({
      action: proposalSchema.shape.action,
      memory: noteReferenceSchema,
      reason: reasonSchema,
      excerpt: defineShortText('a quotation of the evidence', 10_000),
      claim: defineShortText('the new claim, for supersede and conflict; by default the excerpt', 10_000).optional(),
      kind: z.enum(NOTE_KINDS).optional().describe('the new kind, for reclassify; by default decision'),
    }),
    positionals: ['action'],
    output: () => proposalSchema,
    run: async (context: MemoryContext, call, { action, memory, reason, excerpt, claim, kind }) => {
      const takesClaim = action === 'supersede' || action === 'conflict';
      if (claim && !takesClaim) {
        throw createUsageError(
          `--claim is set, but the action is ${action}; expected supersede or conflict.`,
          'memory.propose',
        );
      }
      if (kind && action !== 'reclassify') {
        throw createUsageError(`--kind is set, but the action is ${action}; expected reclassify.`, 'memory.propose');
      }
      const library = await context.noteLoader.openLibrary();
      moderateFields(call, library.listDenyRules(), { reason, excerpt, claim });
      return savePendingProposal(context, library, {
        id: `p-${generateId(8)}`,
        action,
        memory: library.requireNote(memory).id,
        reason,
        excerpt,
        claim: takesClaim ? (claim ?? excerpt) : null,
        kind: action === 'reclassify' ? (kind ?? 'decision') : null,
        by: getActorName(call),
        at: getTimestamp(context.clock),
        status: 'pending',
      });
    },
    format: ({ id }) =>
      `Drafted ${id}. Nothing changes until the operator runs \`thrum memory proposals approve ${id}\`.`,
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'memory.proposals',
    summary: 'List the pending proposals',
    example: 'thrum memory proposals',
    input: z.object({
      all: defineFlag(`also list the last ${MAX_LISTED_CLOSED_COUNT} approved or rejected proposals`),
    }),
    output: () => z.object({ proposals: z.array(proposalSchema.extend({ needs_rebase: z.boolean() })) }),
    run: async ({ noteLoader, proposalTable, proposalArchive }: MemoryContext, _, { all }) => {
      const library = await noteLoader.openLibrary();
      const closedProposals = proposalArchive.listNewest(all ? MAX_LISTED_CLOSED_COUNT : 0);
      const proposals = [...proposalTable.list(), ...closedProposals].map((proposal) => ({
        ...proposal,
        needs_rebase: proposal.status === 'pending' && hashNoteFile(library, proposal.memory) !== proposal.base,
      }));
      return { proposals };
    },
    format: ({ proposals }) =>
      proposals.map((row) => formatProposal(row, row.needs_rebase ? 'NEEDS_REBASE' : row.status)).join('\n') ||
      'There is no proposal.',
  }),
  defineOperation({
    ...DECISION_SPEC,
    name: 'memory.proposals.approve',
    summary: 'Apply a proposal to its note, and record the write in the ledger',
    example: 'thrum memory proposals approve p-8c3v5n1q',
    access: 'operator',
    input: z.object({ id: proposalIdSchema, override: overrideSchema }),
    run: (context: MemoryContext, call, { id, override }) => approveProposal(context, call, id, override),
  }),
  defineOperation({
    ...DECISION_SPEC,
    name: 'memory.proposals.reject',
    summary: 'Reject a proposal; an agent may reject only its own',
    example: 'thrum memory proposals reject p-8c3v5n1q',
    access: 'any',
    input: z.object({ id: proposalIdSchema }),
    run: (context: MemoryContext, call, { id }) => {
      const proposal = requirePendingProposal(context, id);
      if (proposal.by !== getActorName(call)) requireAccess(call, 'operator', "Rejecting another caller's proposal");
      return closeProposal(context, call, proposal, 'rejected', null);
    },
  }),
  defineOperation({
    ...DECISION_SPEC,
    name: 'memory.proposals.rebase',
    summary: 'Base a pending proposal on the current version of its note',
    example: 'thrum memory proposals rebase p-8c3v5n1q',
    access: 'any',
    input: z.object({ id: proposalIdSchema }),
    run: async (context: MemoryContext, _, { id }) => {
      const library = await context.noteLoader.openLibrary();
      return savePendingProposal(context, library, requirePendingProposal(context, id));
    },
  }),
];

/** Deletes the pending and the closed proposals for the note `noteId`, including their text on disk. */
export async function deleteNoteProposals(context: MemoryContext, noteId: string): Promise<void> {
  for (const { id, memory } of context.proposalTable.list()) {
    if (memory === noteId) deletePendingProposal(context, id, 'rejected');
  }
  context.proposalArchive.removeLines(`"memory":${JSON.stringify(noteId)}`);
  // The journal keeps deleted rows until a compaction. `compact` is called twice, because the first call may return a
  // running compaction that started before the deletion.
  await context.store.compact();
  await context.store.compact();
}

/** Stores `fields` with the note's current hash. Throws `nothing_to_change` if the proposal would have no effect. */
function savePendingProposal(context: MemoryContext, library: NoteLibrary, fields: Omit<Proposal, 'base'>): Proposal {
  const proposal = { ...fields, base: hashNoteFile(library, fields.memory) };
  const { id, action, memory } = proposal;
  buildProposedEdit(context, proposal, library.requireNote(memory));
  context.store.transact((transaction) => {
    context.proposalTable.put(transaction, id, proposal);
    transaction.emit(proposalSubmittedEvent, { id, action, memory });
  });
  return proposal;
}

async function approveProposal(context: MemoryContext, call: Call, id: string, override: boolean): Promise<Proposal> {
  const library = await context.noteLoader.openLibrary();
  const proposal = requirePendingProposal(context, id);
  // The supervisor may have crashed after it wrote the note and before it closed the proposal.
  const [existingEntry] = library.repositories.flatMap(
    ({ operationLog }) => operationLog.entries.find((entry) => entry.proposal === id) ?? [],
  );
  if (existingEntry) return closeProposal(context, call, proposal, 'approved', existingEntry.id);
  const options = { action: proposal.action, reason: proposal.reason, proposal: id, override };
  const { op_id } = await library.writer.editNote(call, library.requireNote(proposal.memory), options, (note, text) => {
    // The proposal may have been closed during the wait for the lock. A rebase during that wait is ignored, because
    // the operator approved the earlier `base`.
    requirePendingProposal(context, id);
    if (hashContent(text) === proposal.base) return buildProposedEdit(context, proposal, note);
    throw new ThrumError(
      'NEEDS_REBASE',
      `NEEDS_REBASE: note ${note.id} has changed since proposal ${id} was submitted.`,
      `Review the note, run \`thrum memory proposals rebase ${id}\`, and approve again.`,
    );
  });
  return closeProposal(context, call, proposal, 'approved', op_id);
}

function closeProposal(
  context: MemoryContext,
  call: Call,
  proposal: Proposal,
  status: Proposal['status'],
  entryId: string | null,
): Proposal {
  const settled = { at: getTimestamp(context.clock), by: getActorName(call), op_id: entryId };
  const closedProposal = { ...proposal, status, settled };
  context.proposalArchive.append([closedProposal]);
  deletePendingProposal(context, proposal.id, status);
  return closedProposal;
}

function deletePendingProposal({ store, proposalTable }: MemoryContext, id: string, status: Proposal['status']): void {
  store.transact((transaction) => {
    proposalTable.delete(transaction, id);
    transaction.emit(proposalClosedEvent, { id, status });
  });
}

function requirePendingProposal({ proposalTable, proposalArchive }: MemoryContext, id: string): Proposal {
  const proposal = proposalTable.get(id);
  if (proposal) return proposal;
  const status = proposalArchive.find(id)?.status;
  const hint = 'See `thrum memory proposals`.';
  if (status) throw new ThrumError('proposal_settled', `Proposal ${id} is ${status}; expected pending.`, hint);
  throw new ThrumError('unknown_proposal', `No proposal has the id "${formatSingleLine(id, 80)}".`, hint);
}

function buildProposedEdit({ clock }: MemoryContext, { action, claim, kind, by }: Proposal, note: Note): NoteEdit {
  if (action === 'retire') return buildStatusEdit(note, 'retired');
  if (action === 'unretire') return buildStatusEdit(note, 'active');
  if (action === 'reclassify') return buildKindEdit(note, kind ?? 'decision');
  return buildRevisionEdit(note, { action, claim: claim ?? undefined, actor: by, timestamp: getTimestamp(clock) });
}

/** Returns the hash of the file of the note `noteId`, or an empty string if there is no such note. */
function hashNoteFile(library: NoteLibrary, noteId: string): string {
  const note = library.findNotes(noteId).find(({ id }) => id === noteId);
  return note ? hashContent(library.getRepository(note).readFile(`${noteId}.md`) ?? '') : '';
}

function formatProposal(proposal: Proposal, statusLabel: string): string {
  const { id, action, memory, kind, claim, by, reason, excerpt, settled } = proposal;
  const lines = [
    `${id} (${statusLabel}): ${action} ${formatSingleLine(memory)}${kind ? ` as ${kind}` : ''}, from ${by}`,
    claim && `claim: ${formatSingleLine(claim, 10_000)}`,
    `reason: ${formatSingleLine(reason, 2000)}`,
    `excerpt: ${formatSingleLine(excerpt, 500)}`,
    settled?.op_id && `written as ${settled.op_id}`,
  ];
  return lines.filter(Boolean).join('\n  ');
}
