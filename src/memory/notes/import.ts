// Converts the files of `memory import` to write requests.
import { type Call, getActorName } from '../../framework/call.ts';
import { hashContent } from '../../util/ids.ts';
import { formatTimestamp } from '../../util/time.ts';
import { isBaseFile } from '../base-files.ts';
import { getNoteId, NOTE_KINDS, NOTE_STATUSES, type Note } from '../note.ts';
import type { WriteResult } from '../schemas.ts';
import { editFrontMatter, type FrontMatter, parseFrontMatter, prependFrontMatter } from './front-matter.ts';
import type { NoteLibrary } from './library.ts';
import type { WriteOptions, WriteRequest, WriterDependencies } from './writer.ts';

/**
 * A file to import: either an entry of a thrum export, stored unchanged under the name `file`, or another tool's
 * Markdown that was read from the path `source`.
 */
export type ImportedFile = { file: string; text: string } | { source: string; text: string };

export interface ImportResult {
  imported: WriteResult[];
  unchanged: string[];
  /** The ids whose local note differs from the exported one, and was not overwritten. */
  kept_local: string[];
}

export async function importFiles(
  { library, baseFiles, clock }: WriterDependencies & { library: NoteLibrary },
  call: Call,
  files: readonly ImportedFile[],
  scope: string,
  options: WriteOptions,
): Promise<ImportResult> {
  const repository = library.projectRepository;
  const unchangedIds: string[] = [];
  const differingIds: string[] = [];
  const buildRequest = (input: ImportedFile): WriteRequest | [] => {
    const { text } = input;
    const isExported = 'file' in input;
    const source = isExported ? input.file : input.source;
    // The name is derived from the content, so that a repeated import adds nothing.
    const file = isExported ? input.file : `m-${hashContent(`${source}\n${text}`).slice(0, 10)}.md`;
    const before = repository.readFile(file);
    if (before !== null && !(isBaseFile(file) && baseFiles.extractAnswers(file, before) === '')) {
      (isExported && before !== text ? differingIds : unchangedIds).push(getNoteId(file));
      return [];
    }
    const fields = { id: getNoteId(file), scope, author: getActorName(call), source };
    const after = isExported ? text : convertMarkdown(text, repository.tryParseNote(file, text), fields, clock.now());
    return {
      ...options,
      file,
      before,
      after,
      textFields: { [`file ${source}`]: [source, ...listModeratedTexts(text)] },
    };
  };
  const imported = await library.writer.writeFiles(call, repository, () => files.flatMap(buildRequest));
  return { imported, unchanged: unchangedIds, kept_local: differingIds };
}

/** Adds `fields` to another tool's `text`, and preserves its body and keys. `note` is absent if `text` is invalid. */
function convertMarkdown(text: string, note: Note | undefined, fields: FrontMatter, nowMs: number): string {
  if (!note) return prependFrontMatter({ ...fields, kind: 'fact', as_of: formatTimestamp(nowMs) }, text);
  const { name, description, type, status } = parseFrontMatter(text).fields;
  return editFrontMatter(text, {
    ...fields,
    kind: NOTE_KINDS.find((kind) => kind === type) ?? note.kind,
    status: NOTE_STATUSES.some((knownStatus) => knownStatus === status) ? undefined : null,
    title: note.title === null && typeof name === 'string' ? name : undefined,
    oneline: note.oneline === null && typeof description === 'string' ? description : undefined,
    as_of: formatTimestamp(note.asOfMs || nowMs),
  });
}

/**
 * Returns `text` and its decoded front matter values, because a YAML escape or a folded line can hide a denied term
 * from a search of the raw text.
 */
function listModeratedTexts(text: string): string[] {
  const collectStrings = (value: unknown): string[] =>
    typeof value === 'string' ? [value] : Object.values(value ?? {}).flatMap(collectStrings);
  try {
    return [text, ...collectStrings(parseFrontMatter(text).fields)];
  } catch {
    return [text];
  }
}
