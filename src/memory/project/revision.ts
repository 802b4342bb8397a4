// Applies one `project update` to the text of the project state, and checks the state's limits. Neither does I/O.
import { ThrumError } from '../../util/errors.ts';
import { formatCount } from '../../util/text.ts';
import { StateDocument } from './document.ts';
import { addHealthRow, findExcessHealthRows, MAX_HEALTH_ROW_COUNT } from './health-table.ts';
import { SECTION_NAMES, SECTIONS } from './markdown.ts';
import {
  addSession,
  getNextSessionNumber,
  listSessionEntries,
  MAX_ENTRY_WORD_COUNT,
  MAX_SESSION_COUNT,
} from './sessions.ts';

export interface StateChange {
  /** The new body of each section. An absent section is unchanged. */
  sections: Partial<Record<'summary' | 'work' | 'next', string | undefined>>;
  healthRows: readonly string[];
  indexLine: string;
  date: string;
  /** The value of the `Authored-against` field. */
  authoredAgainst: string;
}

interface RevisedState {
  text: string;
  /** The titles of the sections that were appended. The file may already have them under an unrecognized title. */
  addedSections: string[];
  removedSessions: string[];
  removedHealthRows: string[];
}

const UPDATED_FIELD_PATTERN = buildFieldPattern('(?:last )?updated');
const DATE_FIELD_PATTERN = buildFieldPattern('date');
const COMMIT_FIELD_PATTERN = buildFieldPattern('authored[- ]against');

export function reviseState(text: string, change: StateChange): RevisedState {
  const { sections, healthRows, indexLine, date, authoredAgainst } = change;
  const document = new StateDocument(text);
  const syntaxProblem = document.describeUnclosedBlock();
  if (syntaxProblem) throw new ThrumError('bad_state', syntaxProblem, 'Close the block in an editor, and retry.');
  const missingNames = SECTION_NAMES.filter((name) => !document.findSection(name));
  const datePattern =
    findFieldIndex(document, UPDATED_FIELD_PATTERN) === -1 ? DATE_FIELD_PATTERN : UPDATED_FIELD_PATTERN;
  const indexAfterDate = findFieldIndex(document, datePattern) + 1;
  setField(document, COMMIT_FIELD_PATTERN, 'Authored-against', authoredAgainst, indexAfterDate || undefined);
  setField(document, datePattern, 'Last Updated', date, findFieldIndex(document, COMMIT_FIELD_PATTERN));
  for (const name of ['summary', 'work', 'next'] as const) {
    if (sections[name] !== undefined) document.setSection(name, sections[name]);
    document.requireSizeLimits();
  }
  const sessionNumber = getNextSessionNumber(document);
  const replacedRows = healthRows.flatMap((row) => addHealthRow(document, row, date, sessionNumber));
  const removedHealthRows = [...replacedRows, ...document.removeLines(findExcessHealthRows(document))];
  const removedSessions = addSession(document, indexLine);
  document.requireSizeLimits();
  const addedSections = missingNames.filter((name) => document.findSection(name)).map((name) => SECTIONS[name].title);
  return { text: document.toString(), addedSections, removedSessions, removedHealthRows };
}

/** Returns one message for each limit or structural requirement that `document` violates. */
export function listViolations(document: StateDocument): string[] {
  const sessions = listSessionEntries(document);
  const excessRowCount = findExcessHealthRows(document).length;
  return [
    sessions.length > MAX_SESSION_COUNT &&
      `Recent Sessions has ${sessions.length} entries; expected at most ${MAX_SESSION_COUNT}.`,
    ...sessions.map(
      ({ start, wordCount }) =>
        wordCount > MAX_ENTRY_WORD_COUNT &&
        `The session at line ${start + 1} has ${wordCount} words; expected at most ${MAX_ENTRY_WORD_COUNT}.`,
    ),
    excessRowCount > 0 &&
      `Architecture Health has ${formatCount(excessRowCount, 'row')} beyond its ${MAX_HEALTH_ROW_COUNT} newest.`,
    findFieldIndex(document, COMMIT_FIELD_PATTERN) === -1 && 'The project state has no Authored-against field.',
    document.describeUnclosedBlock(),
  ].filter((violation) => typeof violation === 'string');
}

/**
 * Returns the index of the preamble line that matches `pattern`, or -1. Long lines are skipped to bound the matching
 * time.
 */
function findFieldIndex(document: StateDocument, pattern: RegExp): number {
  const { start, end } = document.getPreamble();
  return document.lines.findIndex(
    (line, index) => index >= start && index < end && line.length < 500 && pattern.test(line),
  );
}

/** Replaces the match of `pattern` with `value`. A missing field is added at `insertionIndex`, or after the preamble. */
function setField(
  document: StateDocument,
  pattern: RegExp,
  label: string,
  value: string,
  insertionIndex?: number,
): void {
  const index = findFieldIndex(document, pattern);
  const line = document.lines[index];
  if (line !== undefined) {
    const newLine = line.replace(pattern, (oldValue) => (oldValue === '' && !line.endsWith(' ') ? ` ${value}` : value));
    document.replaceLines({ start: index, end: index + 1 }, [newLine]);
  } else if (insertionIndex !== undefined) document.insertLines(insertionIndex, [`**${label}:** ${value}`]);
  else document.insertLines(document.getPreamble().end, [`**${label}:** ${value}`, '']);
}

/** Returns a pattern for the value after `label`. Fields can share a line, separated by `|`, `·` or bold labels. */
function buildFieldPattern(label: string): RegExp {
  const prefix = String.raw`(?:^[\W_]*|[|·][\s*_]*|\s\*\*)${label}[*_]*:[*_]* *`;
  const suffix = String.raw`[*_]*\s*(?:$|[|·]|-->)|\s+\*\*[^*]+(?::\*\*|\*\*:)`;
  return new RegExp(String.raw`(?<=${prefix})(?=[^\s*_]|$).*?(?=${suffix})`, 'i');
}
