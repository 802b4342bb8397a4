// Splits a snapshot into its numbered sections. Models format the headings in many ways, and sections contain numbered
// lists, so the parser first finds every numbered line and then decides which of them are section headings.
import { formatSingleLine } from '../util/text.ts';

/** A line that starts with a number: a section heading or a list item. */
interface NumberedLine {
  lineIndex: number;
  number: number;
  /** `h1` to `h6`, `underlined`, `sign`, `bold`, `item-bold` or `item`. */
  style: string;
  /** The text after the number. */
  remainder: string;
}

const MAX_SECTION_NUMBER = 16;
const MAX_HEADLINE_LENGTH = 300;
const MAX_LOOKAHEAD_COUNT = 200;

const NUMBER_PREFIX = '(?:§ ?|(?:section|part) )?';
const NUMBER = String.raw`(\d{1,2})(?![\d-]|[.,]\d)`;
const STYLE_PATTERNS: readonly (readonly [style: string, pattern: RegExp])[] = [
  ['heading', new RegExp(String.raw`^ {0,3}#{1,6} ?[^\p{L}\p{N}#§]{0,8}${NUMBER_PREFIX}${NUMBER}(.*)`, 'iu')],
  ['sign', new RegExp(String.raw`^(?:\*\*|__)?(?:§ ?|section (?=\d+[.:)] ))${NUMBER}(.*)`, 'i')],
  ['bold', new RegExp(String.raw`^(?:\*\*|__)${NUMBER_PREFIX}${NUMBER}(\\?[.):．、].*| [—–-] .*)`, 'i')],
  ['item-bold', /^ ?(\d{1,2})(\\?[.)] +(?:\*\*|__).*)/],
  ['item', /^(\d{1,2})(\\?[.)] .*|[．、].*)/],
];

/** Returns the body of each section of `text`, by section number. */
export function parseSections(text: string): Map<number, string> {
  const { lines, numberedLines } = scanLines(text);
  // Plain `1.` lines count as headings only if the text has no other numbered line, apart from one title.
  const { items = [], styledLines = [] } = Object.groupBy(numberedLines, ({ style }) =>
    style === 'item' ? 'items' : 'styledLines',
  );
  const hasOnlyTitle = styledLines.length <= 1 && styledLines.every(({ style }) => style === 'h1');
  const selectedHeadings = selectHeadings(hasOnlyTitle ? items : styledLines, lines);
  const headings = selectedHeadings.length === 0 ? styledLines : selectedHeadings;
  return new Map(
    headings.map(({ number, lineIndex, remainder }, index) => {
      const body = lines
        .slice(lineIndex + 1, headings[index + 1]?.lineIndex)
        .filter((line) => !/^\s*([-=*_])\1{2,}\s*$/.test(line))
        .join('\n')
        .trim();
      return [number, [extractInlineBody(remainder, body === ''), body].filter(Boolean).join('\n')];
    }),
  );
}

/** Returns whether the section `body` has content. "N/A" without a reason does not count. */
export function isSectionFilled(body: string | undefined): boolean {
  const alphanumericText = (body ?? '').replace(/[^\p{L}\p{N}]+/gu, '').toLowerCase();
  return !['', 'na', 'notapplicable'].includes(alphanumericText);
}

/** Returns the first paragraph of the status section: section 3 of an extended snapshot, or 1 of a standard one. */
export function extractHeadline(text: string): string {
  const sections = parseSections(text);
  const body = sections.get(sections.has(15) || sections.has(16) ? 3 : 1) || text.replace(/^\s*#+ */, '');
  return formatSingleLine(body.trim().split(/\n\s*\n/, 1)[0] ?? '', MAX_HEADLINE_LENGTH);
}

/** Returns the lines of `text` with HTML comments blanked, and the numbered lines outside code blocks. */
function scanLines(text: string): { lines: string[]; numberedLines: NumberedLine[] } {
  const lines = text.replace(/^\uFEFF/, '').split(/\r\n|\r|\n/);
  const numberedLines: NumberedLine[] = [];
  const findBlockEnd = createBlockEndFinder(lines);
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index] ?? '';
    const codeFence = /^\s*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})/.exec(line)?.[1];
    if (codeFence) index = findBlockEnd(codeFence, index + 1) ?? index;
    else if (line.trimStart().startsWith('<!--')) index = clearComment(lines, index, findBlockEnd('-->', index));
    else numberedLines.push(...parseNumberedLine(lines, index));
  }
  return { lines, numberedLines };
}

function parseNumberedLine(lines: string[], lineIndex: number): NumberedLine[] {
  const line = (lines[lineIndex] ?? '')
    .replace(/[^\S ]/g, ' ')
    .replace(/^[# ＃]*[０-９]*/, (prefix) => prefix.normalize('NFKC'));
  for (const [kind, pattern] of STYLE_PATTERNS) {
    const [, number, remainder = ''] = pattern.exec(line) ?? [];
    if (number === undefined) continue;
    const isUnderlined =
      kind === 'item' && /^(={3,}|-{3,})\s*$/.test(lines[lineIndex + 1] ?? '') && !lines[lineIndex - 1]?.trim();
    const style = kind === 'heading' ? `h${/#+/.exec(line)?.[0].length}` : isUnderlined ? 'underlined' : kind;
    return [{ lineIndex, number: Number(number), style, remainder }];
  }
  return [];
}

/** Blanks the HTML comment from `startIndex` to `endIndex` in `lines`, and returns the index of its last line. */
function clearComment(lines: string[], startIndex: number, endIndex: number | undefined): number {
  if (endIndex === undefined) return startIndex;
  const lastLine = lines[endIndex] ?? '';
  lines.fill('', startIndex, endIndex);
  lines[endIndex] = lastLine.slice(lastLine.indexOf('-->') + 3);
  return endIndex;
}

/**
 * Returns a function that finds the index of the line with the closing `delimiter` of a code block or a comment.
 * A failed search is cached, because repeating it for each unclosed block would take quadratic time.
 */
function createBlockEndFinder(lines: string[]): (delimiter: string, startIndex: number) => number | undefined {
  const minUnclosedLengths = new Map<string, number>();
  return (delimiter, startIndex) => {
    const character = delimiter.charAt(0);
    if (delimiter.length >= (minUnclosedLengths.get(character) ?? Number.POSITIVE_INFINITY)) return undefined;
    for (let index = startIndex; index < lines.length; index++) {
      const line = lines[index]?.trim() ?? '';
      if (character === '-' ? line.includes(delimiter) : line.startsWith(delimiter) && /^[`~]+$/.test(line)) {
        return index;
      }
    }
    minUnclosedLengths.set(character, delimiter.length);
    return undefined;
  };
}

/** Returns the `candidates` that are section headings, and omits those that are items of a list inside a section. */
function selectHeadings(candidates: NumberedLine[], lines: string[]): NumberedLine[] {
  const headings: NumberedLine[] = [];
  const lastItemsByStyle = new Map<string, NumberedLine>();
  for (const [index, candidate] of candidates.entries()) {
    const { number, style } = candidate;
    const lastHeading = headings.at(-1);
    const isUnusedNumber =
      number >= 1 && number <= MAX_SECTION_NUMBER && !headings.some((heading) => heading.number === number);
    const hasHeadingStyle = headings.some((heading) => heading.style === style);
    const previousItem = lastItemsByStyle.get(style);
    let isHeading: boolean;
    if (!isUnusedNumber) isHeading = false;
    // A title such as "# 3 fixes" has no punctuation after its number.
    else if (!lastHeading) isHeading = number === 1 || /^\\?[.):]/.test(candidate.remainder);
    else if (previousItem?.number === number - 1) {
      isHeading =
        hasHeadingStyle && number > lastHeading.number && isAfterListEnd(candidates, index, previousItem, lines);
    } else if (hasHeadingStyle) isHeading = number > 1 || /^h/.test(style);
    else {
      const isNearNumber = number <= lastHeading.number + 2;
      isHeading = number > lastHeading.number && (isNearNumber || isHigherHeadingLevel(style, lastHeading.style));
    }
    if (isHeading) {
      headings.push(candidate);
      lastItemsByStyle.delete(style);
    } else if (lastHeading) lastItemsByStyle.set(style, candidate);
  }
  return headings;
}

/**
 * Classifies `candidates[index]`, whose number both continues the list of `previousItem` and can start a section.
 * Returns `false` (a list item) if one of the consecutive numbers from there occurs again afterwards, as the real
 * heading. Otherwise returns whether the line is laid out as a heading.
 */
function isAfterListEnd(
  candidates: NumberedLine[],
  index: number,
  previousItem: NumberedLine,
  lines: string[],
): boolean {
  const { number, style, lineIndex } = candidates[index] as NumberedLine;
  const sameStyleLines = candidates.slice(index, index + MAX_LOOKAHEAD_COUNT).filter((line) => line.style === style);
  const sequenceLength = sameStyleLines.findIndex((line, offset) => line.number !== number + offset);
  const nextNumber = sameStyleLines[sequenceLength]?.number;
  if (nextNumber !== undefined && nextNumber >= number && nextNumber < number + sequenceLength) return false;
  const hasBlankLineBefore = (position: number): boolean => lines[position - 1]?.trim() === '';
  const nextLine = lines.slice(lineIndex + 1, sameStyleLines[1]?.lineIndex).find((line) => line.trim() !== '');
  return (hasBlankLineBefore(lineIndex) && !hasBlankLineBefore(previousItem.lineIndex)) || /^\S/.test(nextLine ?? '');
}

function isHigherHeadingLevel(style: string, otherStyle: string): boolean {
  return /^h\d$/.test(style) && (!/^h\d$/.test(otherStyle) || style < otherStyle);
}

/**
 * Returns the part of a heading line's `remainder` that is section content: the text after a bold title. With
 * `isOnlyLine`, the text after a colon or a dash, or a complete sentence, also counts.
 */
function extractInlineBody(remainder: string, isOnlyLine: boolean): string {
  const line = remainder.replace(/^[\\.):．、*_\s—–-]+/, '').trim();
  const textAfterBold = /(?:\*\*|__)[\s:.—–-]*(.*)$/.exec(line)?.[1];
  if (textAfterBold) return textAfterBold;
  if (!isOnlyLine) return '';
  if (/^n\/a/i.test(line)) return line;
  return /(?:: |：| [—–-] )(.*)$/.exec(line)?.[1] ?? (/[.!。]$/.test(line) || line.length > 60 ? line : '');
}
