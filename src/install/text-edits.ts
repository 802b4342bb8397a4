// Reversible edits of text files, delimited by marker comments.

/** thrum's part of one file. A text of `undefined` means that the file does not exist. */
export interface FileEdit {
  /** Relative to the checkout. */
  path: string;
  /** The description that the user sees before the edit is applied. */
  preview: string;
  /** Whether the file is specific to one user's checkout, in which case git must not track it. */
  isLocal: boolean;
  add(text: string | undefined): string;
  remove(text: string): string | undefined;
}

/** Thrown by `FileEdit.add` if the user has a file at the path of a generated one. That file is skipped. */
export class UserOwnedFileError extends Error {}

type CommentFormatter = (text: string) => string;
type SplitText = [before: string, inside: string, after: string];

export const formatHtmlComment: CommentFormatter = (text) => `<!-- ${text} -->`;
export const formatHashComment: CommentFormatter = (text) => `# ${text}`;

/**
 * Returns an edit that appends a marked block with `body` to a user's file. Removal restores the file byte for
 * byte.
 */
export function createBlockEdit(path: string, body: string, formatComment: CommentFormatter, name = 'thrum'): FileEdit {
  const beginMarker = formatComment(`${name}:begin`);
  const endMarker = formatComment(`${name}:end`);
  const formatBlock = (previousBlock: string, eol: string): string =>
    [
      beginMarker,
      body.trim().replaceAll('\n', eol),
      ...(formatComment === formatHtmlComment ? [formatUserBlock(previousBlock, formatComment, eol)] : []),
      endMarker,
    ].join(eol);
  return {
    path,
    preview: formatBlock('', '\n'),
    isLocal: false,
    add: (text = '') => {
      const parts = splitAtMarkers(text, beginMarker, endMarker);
      if (parts) return parts[0] + formatBlock(parts[1], detectLineEnding(parts[1])) + parts[2];
      const eol = detectLineEnding(text);
      if (text === '') return formatBlock('', eol) + eol;
      return text.endsWith('\n') ? text + eol + formatBlock('', eol) + eol : text + eol + eol + formatBlock('', eol);
    },
    remove: (text) => {
      const parts = splitAtMarkers(text, beginMarker, endMarker);
      if (!parts) return text;
      const [before, inside, after] = parts;
      if (extractUserText(inside, formatComment).trim() !== '') {
        return before + formatUserBlock(inside, formatComment, detectLineEnding(text)) + after;
      }
      const eol = detectLineEnding(inside);
      const addedSeparator = new RegExp(after === '' ? `(${eol}){1,2}$` : `(?<=\n)${eol}$`);
      return before.replace(addedSeparator, '') + after.replace(/^\r?\n/, '') || undefined;
    },
  };
}

/** Returns an edit for a file that thrum generates from `content`. Only the user block at its end is preserved. */
export function createGeneratedFileEdit(path: string, content: string, preview: string): FileEdit {
  const formatComment = path.endsWith('.md') ? formatHtmlComment : formatHashComment;
  const marker = formatComment('thrum:generated. `thrum install` rewrites all but the block below.');
  const isGenerated = (text: string): boolean => findMarkerIndexes(text, marker).length > 0;
  // An uninstall keeps a non-empty user block, and a later install must accept that file.
  const isUserBlock = (text: string): boolean =>
    findMarkerIndexes(text.trim(), formatComment('thrum:user:begin'))[0] === 0;
  return {
    path,
    preview,
    isLocal: true,
    add: (text) => {
      if (text !== undefined && !isGenerated(text) && !isUserBlock(text)) {
        throw new UserOwnedFileError('thrum did not write it');
      }
      return `${content.trimEnd()}\n\n${marker}\n${formatUserBlock(text ?? '', formatComment, '\n')}\n`;
    },
    remove: (text) => {
      if (!isGenerated(text)) return text;
      const hasUserText = extractUserText(text, formatComment).trim() !== '';
      return hasUserText ? `${formatUserBlock(text, formatComment, '\n')}\n` : undefined;
    },
  };
}

export function detectLineEnding(text: string): string {
  return text.includes('\r\n') ? '\r\n' : '\n';
}

function formatUserBlock(previousText: string, formatComment: CommentFormatter, eol: string): string {
  const userText = extractUserText(previousText, formatComment) || eol;
  return formatComment('thrum:user:begin') + userText + formatComment('thrum:user:end');
}

/**
 * Returns the content of the user block in `text`, and any text after that block, which only the user can have
 * added.
 */
function extractUserText(text: string, formatComment: CommentFormatter): string {
  const parts = splitAtMarkers(text, formatComment('thrum:user:begin'), formatComment('thrum:user:end'));
  const [, inside = '', after = ''] = parts ?? [];
  if (after.trim() === '') return inside;
  return inside + after.replace(/^\r?\n/, '') + (after.endsWith('\n') ? '' : detectLineEnding(text));
}

/**
 * Splits `text` around the marked block. Returns `undefined` if `text` has neither marker. Throws if a marker is
 * missing, duplicated or out of order.
 */
function splitAtMarkers(text: string, beginMarker: string, endMarker: string): SplitText | undefined {
  const beginIndexes = findMarkerIndexes(text, beginMarker);
  const endIndexes = findMarkerIndexes(text, endMarker);
  const [[start], [end]] = [beginIndexes, endIndexes];
  if (start === undefined && end === undefined) return undefined;
  if (start === undefined || end === undefined || end < start || beginIndexes.length + endIndexes.length > 2) {
    throw new Error(
      `the block markers are unbalanced or out of order (${beginIndexes.length} begin, ${endIndexes.length} end); expected one line "${beginMarker}" followed by one line "${endMarker}"`,
    );
  }
  return [text.slice(0, start), text.slice(start + beginMarker.length, end), text.slice(end + endMarker.length)];
}

/**
 * Returns the index of each line of `text` that equals `marker`, except lines in a closed code fence, which are
 * examples.
 */
function findMarkerIndexes(text: string, marker: string): number[] {
  const indexes: number[] = [];
  let codeFence: { delimiter: string; markerCount: number } | undefined;
  for (const { 0: untrimmedLine, index } of text.matchAll(/[^\s\uFEFF].*/g)) {
    const line = untrimmedLine.trimEnd();
    const delimiter = /^(`{3,}(?=[^`]*$)|~{3,})/.exec(line)?.[0];
    if (line === marker) indexes.push(index);
    else if (delimiter && !codeFence) codeFence = { delimiter, markerCount: indexes.length };
    else if (codeFence && delimiter === line && line.startsWith(codeFence.delimiter)) {
      indexes.length = codeFence.markerCount;
      codeFence = undefined;
    }
  }
  return indexes;
}
