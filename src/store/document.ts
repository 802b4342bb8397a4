// `state.json` is one JSON document with each row on its own line, so that it is never read or written as one string:
//
//   {"format":1,"entry":7,"events":[…],"tables":{
//   "agents":{
//   "api":{…},
//   "web":{…}},
//   "empty":{}}}
import { constants } from 'node:buffer';
import { open, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Adapter } from 'lowdb';
import { getErrorMessage, ignoreMissingFile } from '../util/errors.ts';
import { statIfExists } from '../util/files.ts';
import { readLines } from '../util/jsonl.ts';
import { createCorruptionError, requireSupportedFormat } from './errors.ts';
import { FORMAT_VERSION, type State, type StoreEvent } from './types.ts';

const CHUNK_LENGTH = 128 * 1024;
/**
 * The maximum total length of the events, which are all on the first line. The oldest events are dropped when this
 * length is exceeded.
 */
const MAX_EVENTS_LENGTH = 32 * 2 ** 20;
const HEADER_SUFFIX = ',"tables":{\n';
const MEMBER_KEY = /^"(?:[^"\\]|\\.)*"(?=:)/;

/** Yields the text of `state` in chunks. The entry number and events are read immediately, and each row on demand. */
export function serializeDocument({ entry, events, tables }: State): Iterable<string> {
  const header = `{"format":${FORMAT_VERSION},"entry":${entry},"events":${serializeEvents(events)},"tables":{`;
  return serializeTables(header, tables);
}

function serializeEvents(events: readonly StoreEvent[]): string {
  const texts: string[] = [];
  let totalLength = 0;
  for (const event of events.toReversed()) {
    // The newest event is always kept, because it holds the sequence number.
    if (totalLength > MAX_EVENTS_LENGTH) break;
    const text = JSON.stringify(event);
    totalLength += text.length;
    texts.push(text);
  }
  return `[${texts.reverse().join()}]`;
}

function* serializeTables(header: string, tables: State['tables']): Generator<string> {
  let chunk = header;
  let tableSeparator = '';
  for (const [name, rows] of [...tables]) {
    chunk += `${tableSeparator}\n${JSON.stringify(name)}:{`;
    tableSeparator = ',';
    let separator = '';
    // The ids are copied first, so that concurrent insertions cannot extend the write indefinitely.
    for (const id of Array.from(rows.keys())) {
      if (!rows.has(id)) continue;
      chunk += `${separator}\n${JSON.stringify(id)}:${JSON.stringify(rows.get(id))}`;
      separator = ',';
      if (chunk.length < CHUNK_LENGTH) continue;
      yield chunk;
      chunk = '';
    }
    chunk += '}';
  }
  yield `${chunk}}}\n`;
}

/**
 * Parses the `lines` of `state.json`, each with its line feed. `path` is for error messages. A document that another
 * tool has reformatted is parsed as one string.
 */
export function parseDocument(path: string, lines: Iterable<Buffer>): State {
  using texts = Iterator.from(lines).map(String);
  const firstLine = texts.next().value ?? '';
  try {
    if (!firstLine.endsWith(HEADER_SUFFIX)) return convertDocument(path, firstLine + texts.toArray().join(''));
    return { ...convertDocument(path, `${firstLine}}}`), tables: parseTables(texts) };
  } catch (error) {
    if (error instanceof SyntaxError)
      throw createCorruptionError(path, `is not valid JSON (${getErrorMessage(error)})`);
    if (!(error instanceof RangeError)) throw error;
    throw createCorruptionError(
      path,
      `must have one row on each line when it exceeds ${constants.MAX_STRING_LENGTH} characters`,
    );
  }
}

function convertDocument(path: string, text: string): State {
  if (text.trim() === '') throw createCorruptionError(path, 'is empty; expected a JSON document');
  const document: { format?: unknown; entry?: unknown; events?: unknown; tables?: unknown } | null = JSON.parse(text);
  requireSupportedFormat(path, document?.format);
  const { entry, events, tables } = document ?? {};
  if (
    typeof entry !== 'number' ||
    !Array.isArray(events) ||
    !isObject(tables) ||
    !Object.values(tables).every(isObject)
  ) {
    throw createCorruptionError(path, 'has an invalid structure; expected the keys "entry", "events" and "tables"');
  }
  const entries = Object.entries(tables).map(
    ([name, rows]) => [name, new Map(Object.entries(rows as object))] as const,
  );
  return { entry, events, tables: new Map(entries) };
}

/** Parses the lines after the first. Throws a `SyntaxError` if they are not a complete list of tables. */
function parseTables(lines: IteratorObject<string>): State['tables'] {
  const tables: State['tables'] = new Map();
  let openTable: Map<string, unknown> | undefined;
  for (const rawLine of lines) {
    const line = rawLine.trimEnd();
    const keyText = MEMBER_KEY.exec(line)?.[0];
    if (keyText === undefined) throw new SyntaxError(`expected a key, found ${JSON.stringify(line.slice(0, 20))}`);
    const key: string = JSON.parse(keyText);
    const valueText = line.slice(keyText.length + 1);
    if (!openTable && valueText === '{') {
      openTable = new Map();
      tables.set(key, openTable);
      continue;
    }
    const isLastLine = !valueText.endsWith(',');
    const memberText = isLastLine ? removeSuffix(valueText, '}}') : removeSuffix(valueText, ',');
    if (openTable) {
      const { value, closesTable } = parseRow(memberText);
      openTable.set(key, value);
      if (closesTable) openTable = undefined;
    } else tables.set(key, new Map(Object.entries(JSON.parse(memberText))));
    if (isLastLine && !openTable && lines.every((trailingLine) => trailingLine.trim() === '')) return tables;
    if (isLastLine) throw new SyntaxError(`expected a comma or the end of the file after key ${keyText}`);
  }
  throw new SyntaxError('the file ends before its closing braces');
}

/** Parses a row that may be followed by the closing brace of its table. Only a parse attempt can detect that brace. */
function parseRow(text: string): { value: unknown; closesTable: boolean } {
  try {
    return { value: JSON.parse(text), closesTable: false };
  } catch {
    return { value: JSON.parse(removeSuffix(text, '}')), closesTable: true };
  }
}

function removeSuffix(text: string, suffix: string): string {
  if (text.endsWith(suffix)) return text.slice(0, -suffix.length);
  throw new SyntaxError(`expected ${suffix} at the end of a line, found ${JSON.stringify(text.slice(-20))}`);
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

const CHUNKS_PER_SYNC = 8;

/**
 * The lowdb adapter for `state.json`. Unlike the built-in adapter, it calls fsync, and it writes in chunks so that
 * commits can run during the write. A row can therefore be newer than `entry`; replaying the journal from `entry`
 * produces the same state.
 */
export class DocumentAdapter implements Adapter<State> {
  readonly path: string;
  /** The size of the file at the last read or write. */
  byteCount = 0;

  constructor(path: string) {
    this.path = path;
  }

  async read(): Promise<State | null> {
    this.byteCount = statIfExists(this.path)?.size ?? 0;
    return ignoreMissingFile(() => parseDocument(this.path, readLines(this.path))) ?? null;
  }

  async write(state: State): Promise<void> {
    const temporaryPath = `${this.path}.tmp`;
    try {
      const byteCount = await writeChunks(temporaryPath, serializeDocument(state));
      await rename(temporaryPath, this.path);
      await using directory = await open(dirname(this.path));
      await directory.sync();
      this.byteCount = byteCount;
    } catch (error) {
      await rm(temporaryPath, { force: true });
      throw error;
    }
  }
}

async function writeChunks(path: string, chunks: Iterable<string>): Promise<number> {
  await using file = await open(path, 'w', 0o600);
  let byteCount = 0;
  let chunkCount = 0;
  for (const chunk of chunks) {
    await file.appendFile(chunk);
    byteCount += Buffer.byteLength(chunk);
    // A single large flush at the end would delay the journal's syncs on the same disk.
    if (++chunkCount % CHUNKS_PER_SYNC === 0) await file.datasync();
  }
  await file.sync();
  return byteCount;
}
