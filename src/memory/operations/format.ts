// Output formatting that several note operations share.
import type { Call } from '../../framework/call.ts';
import { formatCount, formatList, formatSingleLine } from '../../util/text.ts';
import type { NoteLibrary } from '../notes/library.ts';
import type { WriteResult } from '../schemas.ts';

/** Returns a line such as "Retired m-1. undo: op-1". `idLabel` is `op` for a write that cannot be undone. */
export function formatWriteResult(verb: string, result: WriteResult, idLabel = 'undo'): string {
  return `${formatWriteSummary(verb, result)} ${idLabel}: ${result.op_id}`;
}

export function formatWriteSummary(verb: string, { id, marks }: WriteResult): string {
  return `${verb} ${formatSingleLine(id)}.${marks.map((mark) => ` A boundary was ${mark}.`).join('')}`;
}

/** Warns the caller that the result omits the unreadable files of `library`, if it has any. */
export function reportUnreadableFiles(call: Call, library: NoteLibrary): void {
  const files = library.listUnreadableFiles().map(({ path, problem }) => formatSingleLine(`${path} (${problem})`, 500));
  if (files.length > 0) call.report(`Skipped ${formatCount(files.length, 'unreadable file')}: ${formatList(files, 5)}`);
}
