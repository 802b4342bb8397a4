// Computes the front matter changes that revise a note. Direct edits and approved proposals share this code.
import { ThrumError } from '../util/errors.ts';
import type { TextFields } from './moderation.ts';
import { getStatement, hashBody, type Note, type NoteKind } from './note.ts';

export const REVISION_ACTIONS = ['supersede', 'reinforce', 'conflict'] as const;

export interface NoteEdit {
  /** The front matter keys to set. `null` removes a key. */
  fields: Record<string, unknown>;
  /** The caller-supplied values of `fields`, which are checked for secrets and denied terms. */
  textFields?: TextFields;
}

export interface Revision {
  action: (typeof REVISION_ACTIONS)[number];
  actor: string;
  timestamp: string;
  claim?: string | undefined;
  summary?: string | undefined;
  /** Replaces the note's entire `never_store` list. */
  deniedTerms?: string[] | undefined;
}

/** Returns the edit that applies `revision` to `note`. Throws `nothing_to_change` if it would have no effect. */
export function buildRevisionEdit(note: Note, revision: Revision): NoteEdit {
  const { action, claim, summary, deniedTerms } = revision;
  const textFields = { claim, summary };
  if (action === 'conflict') return { fields: { conflicts: appendConflict(note, revision) }, textFields };
  const isNewClaim = claim !== undefined && claim !== getStatement(note);
  const fields: NoteEdit['fields'] = {};
  if (isNewClaim) fields.claim = claim;
  if (isNewClaim || (action === 'reinforce' && note.claim !== null)) fields.claim_over = hashBody(note.body);
  // The summaries and the reinforcement count refer to the previous claim.
  if (isNewClaim && action === 'supersede') Object.assign(fields, { short: null, oneline: null, reinforced: null });
  if (summary !== undefined && (isNewClaim || summary !== note.summary)) fields.short = summary;
  if (deniedTerms && deniedTerms.toSorted().join() !== note.deniedTerms.toSorted().join()) {
    fields.never_store = deniedTerms;
  }
  // Stating or confirming the claim resolves the recorded conflicts.
  if (note.conflicts.length > 0 && (claim !== undefined || action === 'reinforce')) fields.conflicts = null;
  if (action === 'reinforce') fields.reinforced = note.reinforcementCount + 1;
  else if (Object.keys(fields).length === 0)
    throw createNoChangeError(`Note ${note.id} already has the specified values.`);
  else if (claim !== undefined) fields.as_of = revision.timestamp;
  return { fields, textFields };
}

export function buildStatusEdit(note: Note, status: Note['status']): NoteEdit {
  if (note.status === status) throw createNoChangeError(`Note ${note.id} already has the status "${status}".`);
  return { fields: { status: status === 'active' ? null : status } };
}

export function buildKindEdit(note: Note, kind: NoteKind): NoteEdit {
  if (note.kind === kind) throw createNoChangeError(`Note ${note.id} already has the kind "${kind}".`);
  return { fields: { kind } };
}

export function createNoChangeError(message: string): ThrumError {
  return new ThrumError('nothing_to_change', message, 'To confirm a claim, use `revise --action reinforce`.');
}

function appendConflict(note: Note, { claim = '', actor, timestamp }: Revision): Note['conflicts'] {
  if (claim === getStatement(note)) {
    throw createNoChangeError(`The claim equals the statement of note ${note.id}; expected one that differs.`);
  }
  if (note.conflicts.some((conflict) => conflict.says === claim)) {
    throw createNoChangeError(`Note ${note.id} already records a conflict with the specified claim.`);
  }
  return [...note.conflicts, { at: timestamp, by: actor, says: claim }];
}
