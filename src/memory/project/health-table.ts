// The table in the "Architecture Health" section. The user chooses the columns and the row order, so both are inferred
// from the existing table.
import { createUsageError } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';
import { findDateInText } from '../../util/time-expression.ts';
import type { StateDocument } from './document.ts';
import { findLiteralBlocks, type LineRange } from './markdown.ts';

export const MAX_HEALTH_ROW_COUNT = 10;

const EMPTY_TABLE = ['| Area | Status | Date | Notes |', '|---|---|---|---|'];
const DELIMITER_ROW_PATTERN = /^(?=.*\|)(?=.*-)[\s|:-]+$/;
const UNHEALTHY_STATUS_PATTERN = /(?<!\p{L})(broken|regressed|blocked)(?!\p{L})/iu;

interface HealthRow extends LineRange {
  cells: string[];
  /** The row's date in milliseconds, or its session number if the table has no date column. Higher is newer. */
  recency: number | undefined;
}

/** The index of each known column, or -1 if the table lacks it. */
type ColumnIndexes = Record<'area' | 'status' | 'date' | 'session', number>;

interface HealthTable {
  columnCount: number;
  columns: ColumnIndexes;
  rows: HealthRow[];
  firstRowIndex: number;
  isNewestFirst: boolean;
}

/**
 * Inserts `rowText` (`Area | status | notes`) as the newest row. Removes and returns the other rows for the same area.
 */
export function addHealthRow(document: StateDocument, rowText: string, date: string, sessionNumber: number): string[] {
  const inputCells = splitCells(formatSingleLine(rowText, 1000));
  if (inputCells.length < 2 || !inputCells[0]) {
    const message = `--health is "${formatSingleLine(rowText, 60)}"; expected "Area | status | notes".`;
    throw createUsageError(message, 'project.update');
  }
  if (!findHealthTable(document)) document.appendParagraph('health', EMPTY_TABLE);
  const table = findHealthTable(document) as HealthTable;
  const { columnCount, columns, firstRowIndex } = table;
  const isComplete = inputCells.length === columnCount && findDateInText(inputCells[columns.date] ?? '') !== undefined;
  const newCells = isComplete ? inputCells : assignCells(table, inputCells, date, sessionNumber);
  const newRowIndex = table.isNewestFirst ? firstRowIndex : firstRowIndex + table.rows.length;
  document.insertLines(newRowIndex, [`| ${newCells.join(' | ')} |`]);
  const getArea = (cells: string[]): string | undefined => cells[columns.area]?.replace(/[*`]/g, '').toLowerCase();
  const { rows } = findHealthTable(document) as HealthTable;
  return document.removeLines(
    rows.filter((row) => row.start !== newRowIndex && getArea(row.cells) === getArea(newCells)),
  );
}

/**
 * Returns the rows beyond the newest `MAX_HEALTH_ROW_COUNT`, except those that are broken, regressed or blocked. A row
 * without a date is also exempt, unless all rows lack a date.
 */
export function findExcessHealthRows(document: StateDocument): LineRange[] {
  const table = findHealthTable(document);
  if (!table) return [];
  const rows = table.isNewestFirst ? table.rows : table.rows.toReversed();
  const datedRows = rows.filter(({ recency }) => recency !== undefined);
  datedRows.sort((a, b) => (b.recency ?? 0) - (a.recency ?? 0));
  return (datedRows.length > 0 ? datedRows : rows)
    .slice(MAX_HEALTH_ROW_COUNT)
    .filter(({ cells }) => !UNHEALTHY_STATUS_PATTERN.test(cells[table.columns.status] ?? cells.join(' ')));
}

function findHealthTable(document: StateDocument): HealthTable | undefined {
  const { lines } = document;
  const { isLiteral } = findLiteralBlocks(lines);
  const { start = 0, end = 0 } = document.findSection('health') ?? {};
  const delimiterIndex = lines.findIndex(
    (line, index) => index > start && index < end && !isLiteral[index] && DELIMITER_ROW_PATTERN.test(line),
  );
  if (delimiterIndex === -1) return undefined;
  const header = splitCells(lines[delimiterIndex - 1] ?? '');
  const columns = identifyColumns(header);
  const rows: HealthRow[] = [];
  for (let index = delimiterIndex + 1; index < end && lines[index]?.includes('|'); index++) {
    const cells = splitCells(lines[index] ?? '');
    rows.push({ start: index, end: index + 1, cells, recency: parseRecency(columns, cells) });
  }
  const recencies = rows.flatMap(({ recency }) => recency ?? []);
  const isNewestFirst = (recencies[0] ?? 0) > (recencies.at(-1) ?? 0);
  return { columnCount: header.length, columns, rows, firstRowIndex: delimiterIndex + 1, isNewestFirst };
}

function identifyColumns(header: readonly string[]): ColumnIndexes {
  const claimedIndexes: number[] = [];
  const claimColumn = (pattern: RegExp): number => {
    const columnIndex = header.findIndex((name, index) => !claimedIndexes.includes(index) && pattern.test(name));
    claimedIndexes.push(columnIndex);
    return columnIndex;
  };
  const session = claimColumn(/session/i);
  const date = claimColumn(/\b(date|updated|checked|verified|as of|since|when)\b/i);
  const status = claimColumn(/status|state|health/i);
  return { session, date, status, area: Math.max(0, claimColumn(/^(?!#$|no\.?$)/i)) };
}

/**
 * Maps `inputCells` (area, status, notes) to the columns of a table. Extra input cells are joined into the last
 * assigned column.
 */
function assignCells(
  { columnCount, columns }: HealthTable,
  inputCells: string[],
  date: string,
  session: number,
): string[] {
  const cells = Array.from({ length: columnCount }, (_, index) =>
    index === columns.date ? date : index === columns.session ? `${session}` : '',
  );
  const noteIndexes = [...cells.keys()].filter(
    (index) => index > columns.area && !Object.values(columns).includes(index),
  );
  const targetIndexes = [columns.area, columns.status, ...noteIndexes].filter((index) => index !== -1);
  for (const [inputIndex, targetIndex] of targetIndexes.entries()) {
    const inputEnd = inputIndex === targetIndexes.length - 1 ? undefined : inputIndex + 1;
    cells[targetIndex] = inputCells.slice(inputIndex, inputEnd).join('; ');
  }
  return cells;
}

function parseRecency({ date, session }: ColumnIndexes, cells: readonly string[]): number | undefined {
  return date === -1 ? Number(/\d+/.exec(cells[session] ?? '')?.[0]) || undefined : findDateInText(cells[date] ?? '');
}

function splitCells(row: string): string[] {
  const content = row.trim().replace(/^\||(?<!\\)\|$/g, '');
  return content.split(/(?<!\\)\|/).map((cell) => cell.trim());
}
