// The index of sessions in the "Recent Sessions" section.
import { formatSingleLine } from '../../util/text.ts';
import type { StateDocument } from './document.ts';
import { findHeadings, findLiteralBlocks, type LineRange } from './markdown.ts';

export const MAX_SESSION_COUNT = 10;
export const MAX_ENTRY_WORD_COUNT = 30;

interface SessionEntry extends LineRange {
  sessionNumber: number | undefined;
  /** The marker of an item in an ordered list, which can differ from `sessionNumber`. */
  listNumber: number | undefined;
  date: string | undefined;
  wordCount: number;
}

const DATE_PATTERN = /\d{4}-\d\d-\d\d/;
const LIST_MARKER_PATTERN = /^ ?(?:[-*+]|\d+[.)])\s/;
/** Matches `#12`, `S12` or `12:` at the start of a text, or `Session 12` within its first 30 characters. */
const SESSION_NUMBER_PATTERN = /^\W*?[#s](\d+)\b|^.{0,30}?\bsession\s*#?(\d+)(?![\d-])|^\W*(\d{1,6})[.):*](?!\d)/i;

/** Returns the list items of the index in file order. Each range includes the item's indented continuation lines. */
export function listSessionEntries(document: StateDocument): SessionEntry[] {
  const { lines } = document;
  const { isLiteral } = findLiteralBlocks(lines);
  const section = document.findSection('sessions') ?? { start: 0, end: 0 };
  const listEnd = findSessionSubsections(document)[0]?.start ?? section.end;
  const entries: SessionEntry[] = [];
  for (let start = section.start; start < listEnd; start++) {
    const line = lines[start] ?? '';
    if (isLiteral[start] || !LIST_MARKER_PATTERN.test(line)) continue;
    let end = start + 1;
    while (end < listEnd && /^(\s{2,}|\t)\S/.test(lines[end] ?? '')) end++;
    entries.push({
      start,
      end,
      sessionNumber: parseSessionNumber(line.replace(LIST_MARKER_PATTERN, '')),
      listNumber: Number.parseInt(line, 10) || undefined,
      date: DATE_PATTERN.exec(line)?.[0],
      wordCount: splitWords(lines.slice(start, end).join(' ').replace(LIST_MARKER_PATTERN, '')).length,
    });
  }
  return entries;
}

export function getNextSessionNumber(document: StateDocument): number {
  const entries = listSessionEntries(document);
  const sessionNumbers = [...entries, ...findSessionSubsections(document)].map((entry) => entry.sessionNumber ?? 0);
  return Math.max(entries.length, ...sessionNumbers, ...entries.map(({ listNumber }) => listNumber ?? 0)) + 1;
}

/** Returns the index line of a session. `summary` is truncated so that the entire line is within the word limit. */
export function formatIndexLine(sessionNumber: number, date: string, summary: string, noteId: string): string {
  const words = splitWords(formatSingleLine(summary, 400));
  // The list marker, `sessionNumber`, `date` and `noteId` count as one word each.
  const maxWordCount = MAX_ENTRY_WORD_COUNT - 4;
  const text = words.slice(0, maxWordCount).join(' ') + (words.length > maxWordCount ? '…' : '');
  return `- #${sessionNumber} ${date}: ${text} [mem:${noteId}]`;
}

/** Inserts `indexLine` beside the newest entry. Removes the entries beyond the limit, and returns their lines. */
export function addSession(document: StateDocument, indexLine: string): string[] {
  const entries = listSessionEntries(document);
  const isOldestFirst = isAscendingOrder(entries);
  const insertionIndex = isOldestFirst ? entries.at(-1)?.end : entries[0]?.start;
  const subsectionIndex = findSessionSubsections(document)[0]?.start;
  if (insertionIndex !== undefined) document.insertLines(insertionIndex, [indexLine]);
  else if (subsectionIndex !== undefined) document.insertLines(subsectionIndex, [indexLine, '']);
  else document.appendParagraph('sessions', [indexLine]);
  const updatedEntries = listSessionEntries(document);
  return document.removeLines((isOldestFirst ? updatedEntries.reverse() : updatedEntries).slice(MAX_SESSION_COUNT));
}

/**
 * Returns the sessions that have their own heading. Those subsections are user-written, so list items in them are not
 * index entries.
 */
function findSessionSubsections(document: StateDocument): Pick<SessionEntry, 'start' | 'sessionNumber'>[] {
  const section = document.findSection('sessions') ?? { start: 0, end: 0 };
  return findHeadings(document.lines)
    .filter(({ start }) => start >= section.start && start < section.end)
    .map(({ start, title }) => ({ start, sessionNumber: parseSessionNumber(title), hasDate: DATE_PATTERN.test(title) }))
    .filter(({ sessionNumber, hasDate }) => sessionNumber !== undefined || hasDate);
}

/**
 * Returns whether `entries` are ordered oldest first. Compares session numbers before dates, because a mistyped date or
 * an incorrect clock would invert the result.
 */
function isAscendingOrder(entries: readonly SessionEntry[]): boolean {
  for (const key of ['sessionNumber', 'date', 'listNumber'] as const) {
    const values = entries.flatMap((entry) => entry[key] ?? []);
    const [firstValue = 0, lastValue = 0] = [values[0], values.at(-1)];
    if (firstValue !== lastValue) return firstValue < lastValue;
  }
  return false;
}

function parseSessionNumber(text: string): number | undefined {
  const digits = SESSION_NUMBER_PATTERN.exec(text)?.slice(1).find(Boolean);
  return digits === undefined ? undefined : Number(digits);
}

function splitWords(text: string): string[] {
  return text.match(/\S+/g) ?? [];
}
