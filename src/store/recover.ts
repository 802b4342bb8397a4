import { join } from 'node:path';
import { Low } from 'lowdb';
import { ignoreMissingFile } from '../util/errors.ts';
import { readLines } from '../util/jsonl.ts';
import { DocumentAdapter } from './document.ts';
import { createCorruptionError } from './errors.ts';
import { parseJournal } from './journal.ts';
import type { Entry, State } from './types.ts';

export interface RecoveredStore {
  database: Low<State>;
  document: DocumentAdapter;
  journalPath: string;
  /** The length of the valid part of the journal, or `undefined` if a new journal must be created. */
  journalByteCount: number | undefined;
  tornTail: Buffer;
  /** The document exists without a journal, so later changes may be lost. */
  journalWasMissing: boolean;
}

const RETAINED_EVENT_COUNT = 2000;

/**
 * Reads the document in `stateDirectory` and replays the journal. Writes nothing, so it is safe to call while a
 * supervisor is running.
 */
export async function recoverStore(stateDirectory: string): Promise<RecoveredStore> {
  const journalPath = join(stateDirectory, 'journal.jsonl');
  // The journal is read first, so that a concurrent compaction can only make the document newer than the journal.
  const journal = ignoreMissingFile(() => parseJournal(journalPath, readLines(journalPath)));
  const document = new DocumentAdapter(join(stateDirectory, 'state.json'));
  const database = new Low<State>(document, { entry: 0, events: [], tables: new Map() });
  await database.read();
  const state = database.data;
  const sources = { database, document, journalPath };
  if (!journal)
    return {
      ...sources,
      journalByteCount: undefined,
      tornTail: Buffer.of(),
      journalWasMissing: document.byteCount > 0,
    };

  const { after, entries, validByteCount, tornTail } = journal;
  if (after > state.entry) {
    throw createCorruptionError(
      document.path,
      document.byteCount === 0
        ? `is missing; expected it to contain the entries up to ${after}`
        : `ends at entry ${state.entry}; expected at least entry ${after}, where the journal starts`,
    );
  }
  const isJournalOutdated = after + entries.length < state.entry;
  for (const entry of entries) if (entry.number > state.entry) applyEntry(state, entry);
  return {
    ...sources,
    journalByteCount: isJournalOutdated ? undefined : validByteCount,
    tornTail,
    journalWasMissing: false,
  };
}

export function applyEntry(state: State, { number, changes, events }: Entry): void {
  for (const { table, id, value } of changes) {
    const rows = state.tables.getOrInsertComputed(table, () => new Map());
    if (value === null) rows.delete(id);
    else rows.set(id, value);
  }
  state.entry = number;
  for (const event of events) state.events.push(event);
  if (state.events.length > 2 * RETAINED_EVENT_COUNT) state.events = state.events.slice(-RETAINED_EVENT_COUNT);
}
