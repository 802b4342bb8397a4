// `journal.jsonl` has a header line, and then one line for each commit. Each line carries the CRC-32 of its body.

import { constants } from 'node:buffer';
import { close, fdatasyncSync, fstatSync, ftruncateSync, openSync, readSync, writeSync } from 'node:fs';
import { dirname } from 'node:path';
import { crc32 } from 'node:zlib';
import { getErrorMessage, ThrumError } from '../util/errors.ts';
import { replaceFile, syncToDisk } from '../util/files.ts';
import { createCorruptionError, requireSupportedFormat } from './errors.ts';
import { type Entry, FORMAT_VERSION } from './types.ts';

interface JournalContent {
  /** The number of the entry that precedes the first one in the journal. */
  after: number;
  entries: Entry[];
  /** The offset at which the last valid entry ends. `tornTail` has the bytes after it. */
  validByteCount: number;
  tornTail: Buffer;
}

const LINE_SUFFIX = '}\n';
const PREFIX_LENGTH = '{"crc":"00000000","body":'.length;

export function encodeLine(body: object): string {
  const json = JSON.stringify(body);
  return `${buildChecksumPrefix(json)}${json}${LINE_SUFFIX}`;
}

export function encodeHeader(after: number): string {
  return encodeLine({ format: FORMAT_VERSION, after });
}

/** Parses the `lines` of a journal, each with its line feed. `path` is for error messages. */
export function parseJournal(path: string, lines: Iterable<Buffer>): JournalContent {
  using iterator = Iterator.from(lines);
  const headerLine = iterator.next().value;
  const header = headerLine && decodeLine(headerLine);
  if (!header) {
    throw createCorruptionError(
      path,
      headerLine ? 'has an invalid first line; expected a header' : 'is empty; expected a header',
      'Nothing was changed. Restore the file from a backup, or move it elsewhere to continue from state.json alone.',
    );
  }
  const { format, after } = header as { format: unknown; after: number };
  requireSupportedFormat(path, format);

  const entries: Entry[] = [];
  const tornLines: Buffer[] = [];
  let validByteCount = headerLine.length;
  for (const line of iterator) {
    const entry = decodeLine(line) as Entry | undefined;
    if (!entry) {
      tornLines.push(line);
      continue;
    }
    // A crash tears only the last write, so a valid entry after an invalid or missing one indicates corruption.
    if (tornLines.length > 0 || entry.number !== after + entries.length + 1) {
      throw createCorruptionError(
        path,
        `has a corrupt or missing entry at line ${entries.length + 2}; expected entry ${after + entries.length + 1}`,
      );
    }
    entries.push(entry);
    validByteCount += line.length;
  }
  return { after, entries, validByteCount, tornTail: Buffer.concat(tornLines) };
}

/** Returns the body of `line`, or `undefined` if the line is incomplete or fails its checksum. */
function decodeLine(line: Buffer): unknown {
  const text = line.toString();
  const json = text.slice(PREFIX_LENGTH, -LINE_SUFFIX.length);
  return json !== '' && text.endsWith(LINE_SUFFIX) && text.startsWith(buildChecksumPrefix(json))
    ? JSON.parse(json)
    : undefined;
}

function buildChecksumPrefix(json: string): string {
  return `{"crc":"${crc32(json).toString(16).padStart(8, '0')}","body":`;
}

/** Appends entries to `journal.jsonl`. The constructor truncates the file to `validByteCount`. */
export class Journal {
  readonly #path: string;
  #descriptor: number;
  byteCount: number;

  constructor(path: string, validByteCount: number) {
    this.#path = path;
    this.#descriptor = openSync(path, 'r+');
    this.byteCount = validByteCount;
    ftruncateSync(this.#descriptor, validByteCount);
  }

  append(entry: Entry): void {
    const line = encodeEntry(entry);
    try {
      for (let writtenCount = 0; writtenCount < line.length;) {
        writtenCount += writeSync(
          this.#descriptor,
          line,
          writtenCount,
          line.length - writtenCount,
          this.byteCount + writtenCount,
        );
      }
      fdatasyncSync(this.#descriptor);
    } catch (error) {
      // The caller receives an error, so the entry must not be replayed at the next start.
      ftruncateSync(this.#descriptor, this.byteCount);
      throw new ThrumError(
        'store_write_failed',
        `The change was not made, because ${this.#path} could not be written: ${getErrorMessage(error)}`,
        'Free some disk space and retry.',
      );
    }
    this.byteCount += line.length;
  }

  /** Removes the entries up to `entryNumber`, which end at `offset`. The document must already contain them. */
  removeEntries(entryNumber: number, offset: number): void {
    const tail = Buffer.alloc(this.byteCount - offset);
    readSync(this.#descriptor, tail, 0, tail.length, offset);
    replaceFile(this.#path, Buffer.concat([Buffer.from(encodeHeader(entryNumber)), tail]), { flush: true });
    // Closing frees the old file's blocks, which is slow for a large file, so `close` does not wait for the system call
    // to finish.
    this.close();
    this.#descriptor = openSync(this.#path, 'r+');
    this.byteCount = fstatSync(this.#descriptor).size;
    syncToDisk(dirname(this.#path));
  }

  close(): void {
    close(this.#descriptor);
    this.#descriptor = -1;
  }
}

function encodeEntry(entry: Entry): Buffer {
  try {
    return Buffer.from(encodeLine(entry));
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new ThrumError(
      'too_large',
      `A commit of ${entry.changes.length} records exceeds the limit of ${constants.MAX_STRING_LENGTH} characters for one journal entry. Nothing was changed.`,
      'Retry with fewer records.',
    );
  }
}
