// The input and output schemas that several of memory's operations share.
import { z } from 'zod';
import { defineFlag, longTextSchema } from '../framework/inputs.ts';
import { defineEvent } from '../framework/module.ts';
import { NOTE_KINDS, NOTE_STATUSES } from './note.ts';

/** The properties of an operation that any caller may run without a permission dialog. */
export const PRE_APPROVED = { group: 'memory', access: 'any', preApproved: true } as const;
export const MEMORY_TOOL = { tool: 'memory' } as const;

export function defineShortText(description: string, maxLength = 300): z.ZodString {
  return z.string().trim().min(1, 'is empty').max(maxLength).describe(description);
}

export function defineLongText(description: string): z.ZodString {
  return longTextSchema.trim().min(1, 'is empty').describe(description);
}

export function defineLimit(defaultCount: number): z.ZodDefault<z.ZodInt> {
  return z.int().min(1).default(defaultCount).describe('the maximum number of rows');
}

export const noteReferenceSchema = defineShortText("the note's id or title");
export const reasonSchema = defineShortText('the reason for the write, which the ledger records', 2000);
export const overrideSchema = defineFlag('write although a never-store rule bans the text (operator only)');

/** A change that only the operator may make: narrowing or lifting a deny rule, or writing despite one. */
const boundaryMarkSchema = z.enum(['narrowed', 'lifted', 'overridden']);

export const writeResultSchema = z
  .object({ id: z.string(), op_id: z.string(), action: z.string(), marks: z.array(boundaryMarkSchema) })
  .meta({ id: 'MemoryWriteResult' });

export const noteSummarySchema = z
  .object({
    id: z.string(),
    kind: z.enum(NOTE_KINDS),
    status: z.enum(NOTE_STATUSES),
    rule: z.boolean(),
    scope: z.string().nullable().describe('null for a note that applies to every repository'),
    title: z.string().nullable(),
    oneline: z.string(),
    as_of: z.string(),
    author: z.string().nullable(),
    disputed: z.boolean(),
  })
  .meta({ id: 'NoteSummary' });

export const fileProblemSchema = z.object({ path: z.string(), problem: z.string() }).meta({ id: 'MemoryFileProblem' });

export const candidateSchema = z.object({
  type: z.enum([
    'superseded_active',
    'supersession_cycle',
    'unsettled_conflict',
    'near_duplicate',
    'same_subject',
    'similar_titles',
    'rule_not_decision',
  ]),
  notes: z.array(z.string()),
  evidence: z.string(),
  keep: z.string().nullable().describe('the note to keep, if the evidence determines one'),
});

export const memoryChangedEvent = defineEvent(
  'memory.changed',
  'Notes were written; `id`, `op_id`, `action` and `marks` describe the last write',
  { ...writeResultSchema.partial().shape, count: z.number(), actor: z.string() },
);

export type BoundaryMark = z.output<typeof boundaryMarkSchema>;
export type WriteResult = z.output<typeof writeResultSchema>;
export type NoteSummary = z.output<typeof noteSummarySchema>;
export type FileProblem = z.output<typeof fileProblemSchema>;
export type Candidate = z.output<typeof candidateSchema>;
