import { stripVTControlCharacters } from 'node:util';
import { eastAsianWidth } from 'get-east-asian-width';
import { memoizeValue } from './memoize.ts';

/** Aligns `rows` of one-line cells in columns, by their width on a terminal. */
export function formatTable(rows: readonly (readonly string[])[]): string {
  const columnWidths: number[] = [];
  const columnCount = rows.reduce((count, row) => Math.max(count, row.length), 0);
  // The segmenter is created only for a non-ASCII cell, because its constructor loads ICU data.
  const getSegmenter = memoizeValue(() => new Intl.Segmenter());
  // The last column is not padded, so its text, which is often long, is not measured.
  const cellWidths = rows.map((row) =>
    row.slice(0, columnCount - 1).map((cell) => measureDisplayWidth(cell, getSegmenter)),
  );
  for (const widths of cellWidths) {
    for (const [column, width] of widths.entries()) columnWidths[column] = Math.max(columnWidths[column] ?? 0, width);
  }
  const formatRow = (row: readonly string[], index: number): string =>
    row
      .map((cell, column) => cell + ' '.repeat((columnWidths[column] ?? 0) - (cellWidths[index]?.[column] ?? 0)))
      .join('  ')
      .trimEnd();
  return rows.map(formatRow).join('\n');
}

/** Returns the number of terminal columns that `text` occupies. `string-width` is not used, because it loads slowly. */
function measureDisplayWidth(text: string, getSegmenter: () => Intl.Segmenter): number {
  const visibleText = text.includes('\x1b') ? stripVTControlCharacters(text) : text;
  if (/^[ -~]*$/.test(visibleText)) return visibleText.length;
  return Iterator.from(getSegmenter().segment(visibleText.normalize())).reduce(
    (sum, { segment }) => sum + measureGrapheme(segment),
    0,
  );
}

function measureGrapheme(grapheme: string): number {
  if (/^\p{Emoji}\uFE0F|\p{Emoji_Presentation}/u.test(grapheme)) return 2;
  const spacingCharacters = [...grapheme.replace(/[\p{Mn}\p{Me}\p{Cf}\p{Cc}]/gu, '')];
  return spacingCharacters.reduce((sum, character) => sum + eastAsianWidth(character.codePointAt(0) ?? 0), 0);
}
