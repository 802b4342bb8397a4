// Finds active notes that could be merged, retired or reclassified. It writes nothing.
import { formatSingleLine } from '../../util/text.ts';
import { getHeadline, getStatement, type Note } from '../note.ts';
import type { Candidate } from '../schemas.ts';
import type { NoteLibrary } from './library.ts';
import { extractKeywords } from './search.ts';
import { findSimilarPairs, MAX_EXHAUSTIVE_SET_COUNT } from './similarity.ts';

export interface Consolidation {
  candidates: Candidate[];
  examinedCount: number;
  method: string;
  stoppedEarly: boolean;
}

type NoteGraph = ReadonlyMap<Note, readonly Note[]>;

const MIN_TEXT_SIMILARITY = 0.7;
const MIN_TITLE_SIMILARITY = 0.6;

export async function findCandidates(library: NoteLibrary, projectName: string): Promise<Consolidation> {
  const activeNotes = library.listNotes().filter(({ status }) => status === 'active');
  // Two session summaries describe different sessions, however similar their text is.
  const comparableNotes = activeNotes.filter(({ kind }) => kind !== 'session_summary');
  const titledNotes = comparableNotes.filter(({ title }) => title !== null);
  const texts = await findSimilarNotes('near_duplicate', comparableNotes, getStatement, MIN_TEXT_SIMILARITY);
  const titles = await findSimilarNotes(
    'similar_titles',
    titledNotes,
    ({ title }) => title ?? '',
    MIN_TITLE_SIMILARITY,
  );
  const duplicateKeys = new Set(texts.candidates.map(({ notes }) => notes.join()));
  return {
    candidates: [
      ...findSupersededNotes(library, activeNotes),
      ...activeNotes.filter(({ conflicts }) => conflicts.length > 0).map(buildConflictCandidate),
      ...activeNotes.filter(({ isRule, kind }) => isRule && kind !== 'decision').map(buildRuleKindCandidate),
      ...texts.candidates,
      ...findSharedSubjects(comparableNotes, projectName),
      ...titles.candidates.filter(({ notes }) => !duplicateKeys.has(notes.join())),
    ],
    examinedCount: activeNotes.length,
    method: [
      `Words are compared, not meanings: texts that share ${MIN_TEXT_SIMILARITY * 100}% of their words, and titles ${MIN_TITLE_SIMILARITY * 100}%.`,
      comparableNotes.length <= MAX_EXHAUSTIVE_SET_COUNT
        ? 'Every pair was compared.'
        : 'Pairs were chosen by MinHash, which misses a few near the threshold.',
      'Each note is listed with its closest match. Session summaries are not compared.',
    ].join(' '),
    stoppedEarly: texts.stoppedEarly || titles.stoppedEarly,
  };
}

async function findSimilarNotes(
  type: Candidate['type'],
  notes: readonly Note[],
  getText: (note: Note) => string,
  threshold: number,
): Promise<{ candidates: Candidate[]; stoppedEarly: boolean }> {
  const wordSets = notes.map((note) => extractKeywords(getText(note)));
  const { pairs, stoppedEarly } = await findSimilarPairs(wordSets, threshold);
  pairs.sort((a, b) => b.similarity - a.similarity);
  const candidates = pairs.map(({ firstIndex, secondIndex, similarity }): Candidate => {
    const pair = [notes[firstIndex], notes[secondIndex]] as Note[];
    const excerpts = pair.map((note) => `"${formatSingleLine(getText(note), 100)}"`).join(' and ');
    const evidence = `${excerpts} share ${Math.round(similarity * 100)}% of their words.`;
    return { type, notes: pair.map(({ id }) => id), evidence, keep: null };
  });
  return { candidates, stoppedEarly };
}

/** Groups `notes` by scope and by the keywords of their subject, or of their title if they have no subject. */
function findSharedSubjects(notes: readonly Note[], projectName: string): Candidate[] {
  const groups = new Map<string, Candidate>();
  for (const note of notes) {
    const subject = note.subject ?? note.title;
    if (subject === null) continue;
    const scope = note.isGlobal ? 'every repository' : (note.scope ?? projectName);
    const key = `${scope}\n${extractKeywords(subject).sort().join(' ') || subject}`;
    const evidence = `The notes have the subject "${formatSingleLine(subject, 100)}" and the scope ${formatSingleLine(scope)}.`;
    groups.getOrInsert(key, { type: 'same_subject', notes: [], evidence, keep: null }).notes.push(note.id);
  }
  return [...groups.values()].filter((group) => group.notes.length > 1);
}

function buildConflictCandidate(note: Note): Candidate {
  const objections = note.conflicts.map(
    (conflict) => `${formatSingleLine(conflict.by)} claims "${formatSingleLine(conflict.says, 100)}"`,
  );
  const evidence = `The note states "${getHeadline(note)}", but ${objections.join('; ')}.`;
  return { type: 'unsettled_conflict', notes: [note.id], evidence, keep: null };
}

function buildRuleKindCandidate(note: Note): Candidate {
  const evidence = `The rule "${getHeadline(note)}" has the kind ${note.kind}; expected decision.`;
  return { type: 'rule_not_decision', notes: [note.id], evidence, keep: null };
}

/** Returns the active notes that another active note supersedes. No note of a cycle is selected as the one to keep. */
function findSupersededNotes(library: NoteLibrary, activeNotes: readonly Note[]): Candidate[] {
  const graph = new Map<Note, Note[]>();
  for (const note of activeNotes) {
    const targets = note.supersedes.flatMap((name) => library.findNotes(name));
    const activeTargets = targets.filter(({ status }) => status === 'active');
    if (activeTargets.length > 0) graph.set(note, activeTargets);
  }
  const cycles = findCycles(graph);
  const cyclesByNote = new Map(cycles.flatMap((cycle) => cycle.map((note) => [note, cycle] as const)));
  const candidates = cycles.map((cycle): Candidate => {
    const evidence = 'The notes supersede one another in a cycle, so none is selected to keep.';
    return { type: 'supersession_cycle', notes: cycle.map(({ id }) => id).sort(), evidence, keep: null };
  });
  for (const [newNote, oldNotes] of graph) {
    const cycle = cyclesByNote.get(newNote);
    for (const { id } of oldNotes.filter((note) => !cycle || cyclesByNote.get(note) !== cycle)) {
      const evidence = `${newNote.id} supersedes ${id}, which is still active.`;
      candidates.push({
        type: 'superseded_active',
        notes: [id, newNote.id],
        evidence,
        keep: cycle ? null : newNote.id,
      });
    }
  }
  return candidates;
}

/** Returns the strongly connected components of `graph` that contain a cycle, by Kosaraju's algorithm. */
function findCycles(graph: NoteGraph): Note[][] {
  const reversedGraph = new Map<Note, Note[]>();
  for (const [source, targets] of graph) {
    for (const target of targets) reversedGraph.getOrInsert(target, []).push(source);
  }
  const visited = new Set<Note>();
  const visitedInReverse = new Set<Note>();
  return [...graph.keys()]
    .flatMap((note) => traversePostOrder(note, graph, visited))
    .reverse()
    .map((note) => traversePostOrder(note, reversedGraph, visitedInReverse))
    .filter(([first, second]) => second !== undefined || (first && graph.get(first)?.includes(first)));
}

/**
 * Returns the unvisited notes that are reachable from `start`. The traversal is iterative, because recursion along a
 * long chain of notes could overflow the stack.
 */
function traversePostOrder(start: Note, graph: NoteGraph, visited: Set<Note>): Note[] {
  const finishedNotes: Note[] = [];
  const stack = [{ note: start, isExpanded: false }];
  for (let frame = stack.pop(); frame; frame = stack.pop()) {
    if (frame.isExpanded) finishedNotes.push(frame.note);
    if (visited.has(frame.note)) continue;
    visited.add(frame.note);
    stack.push({ note: frame.note, isExpanded: true });
    for (const note of graph.get(frame.note) ?? []) stack.push({ note, isExpanded: false });
  }
  return finishedNotes;
}
