import { fstatSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ignoreMissingFile } from '../util/errors.ts';
import { ensurePrivateDirectory, openFile } from '../util/files.ts';
import { appendJsonLines, NEWLINE, parseJsonLine, readRange, rewriteLines } from '../util/jsonl.ts';

const CHUNK_BYTES = 64 * 1024;

/**
 * An append-only file of closed records that is not kept in memory. Append a record before deleting it from its table:
 * a crash between the two steps then only duplicates the record, and readers use the newest line for each id.
 */
export class ArchiveLog<Row extends { id: string }> {
  readonly #path: string;

  /** The file is `history/<name>.jsonl` in `stateDirectory`. `name` can contain slashes. */
  constructor(stateDirectory: string, name: string) {
    this.#path = join(stateDirectory, 'history', `${name}.jsonl`);
  }

  append(rows: readonly Row[]): void {
    if (rows.length === 0) return;
    ensurePrivateDirectory(dirname(this.#path));
    appendJsonLines(this.#path, rows);
  }

  /** Removes each line that contains `substring`, including a partly written line. */
  removeLines(substring: string): void {
    rewriteLines(this.#path, (line) => (line.includes(substring) ? null : line));
  }

  find(id: string): Row | undefined {
    for (const row of this.iterateNewestFirst(JSON.stringify(id))) if (row.id === id) return row;
    return undefined;
  }

  /** Returns up to `limit` rows that satisfy `predicate`, newest first. Older rows with the same id are skipped. */
  listNewest(limit: number, predicate: (row: Row) => boolean = () => true): Row[] {
    const seenIds = new Set<string>();
    const rows: Row[] = [];
    for (const row of limit > 0 ? this.iterateNewestFirst() : []) {
      if (!seenIds.has(row.id) && predicate(row) && rows.push(row) >= limit) break;
      seenIds.add(row.id);
    }
    return rows;
  }

  /** Yields every row, newest first, including duplicate ids. Parses only the lines that contain `substring`. */
  *iterateNewestFirst(substring = ''): Generator<Row> {
    using file = ignoreMissingFile(() => openFile(this.#path, 'r'));
    if (!file) return;
    let partialLine: Buffer = Buffer.of();
    for (let end = fstatSync(file.descriptor).size; end > 0;) {
      const start = Math.max(0, end - Math.max(CHUNK_BYTES, partialLine.length));
      const chunk = Buffer.concat([readRange(file.descriptor, start, end - start), partialLine]);
      const firstLineOffset = start === 0 ? 0 : chunk.indexOf(NEWLINE) + 1 || chunk.length;
      const completeLines = chunk.subarray(firstLineOffset);
      partialLine = chunk.subarray(0, firstLineOffset);
      end = start;
      if (!completeLines.includes(substring)) continue;
      for (const line of completeLines.toString().split('\n').reverse()) {
        // A torn line was never acknowledged, so its record is still in the store.
        const row = line !== '' && line.includes(substring) ? parseJsonLine<Row>(line) : undefined;
        if (row) yield row;
      }
    }
  }
}
