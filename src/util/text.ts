import { ThrumError } from './errors.ts';

export const MAX_TEXT_BYTES = 1024 * 1024;

/**
 * Matches two Latin, Greek, Cyrillic, kana or Han characters, which never form one grapheme cluster. This avoids
 * `Intl.Segmenter` for most text, since its first use loads ICU data.
 */
const STANDALONE_PAIR_PATTERN = /^[ -~\u00a0-\u02ff\u0370-\u0482\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fff]{2}/;

/** Quotes `word` for `sh`. The tmux command parser accepts the same syntax. */
export function quoteWord(word: string): string {
  return `'${word.replaceAll("'", `'\\''`)}'`;
}

/** Normalizes line endings and replaces the control characters of `text`, which a terminal would interpret. */
export function sanitizeText(text: string): string {
  return text.replace(/\r\n?/g, '\n').replace(/[^\P{Cc}\n\t]/gu, '\uFFFD');
}

/** Sanitizes `text`, collapses its whitespace, and truncates it to `maxLength`. */
export function formatSingleLine(text: string, maxLength = 200): string {
  const head = truncateText(text.trim(), maxLength * 4);
  return truncateText(sanitizeText(head).replace(/\s+/g, ' ').trim(), maxLength);
}

/** Truncates `text` at a grapheme boundary to at most `maxLength` UTF-16 code units, including the ellipsis. */
export function truncateText(text: string, maxLength: number): string {
  return text.length <= maxLength ? text : `${text.slice(0, findGraphemeStart(text, maxLength - 1))}…`;
}

/** Returns the start index of the grapheme cluster that contains the code unit at `index`. */
export function findGraphemeStart(text: string, index: number): number {
  if (STANDALONE_PAIR_PATTERN.test(text.slice(index - 1, index + 1))) return index;
  return new Intl.Segmenter().segment(text.slice(0, index + 2)).containing(index)?.index ?? index;
}

/** Prefixes each line of `text` with `> `, so that it cannot imitate a briefing heading or a message envelope. */
export function quoteLines(text: string): string {
  return sanitizeText(text)
    .split(/[\n\u2028\u2029]/)
    .map((line) => `> ${line}`)
    .join('\n');
}

/** Returns the last `count` lines of `text` that are not blank. */
export function getLastLines(text: string, count: number): string {
  return text
    .split('\n')
    .map((line) => line.trimEnd())
    .filter(Boolean)
    .slice(-count)
    .join('\n');
}

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatList(items: readonly string[], maxCount = 10): string {
  const omittedCount = items.length - maxCount;
  return items.slice(0, maxCount).join(', ') + (omittedCount > 0 ? ` and ${omittedCount} more` : '');
}

export function fillTemplate(template: string, values: Record<string, string>): string {
  return template.replace(/\{\{(\w+)\}\}/g, (placeholder, name: string) => values[name] ?? placeholder);
}

/** Returns `paths` as a short list on one line. */
export function formatPaths(paths: readonly string[]): string {
  return formatList(paths.map((path) => formatSingleLine(path)));
}

/** Decodes the UTF-8 `bytes`, without any BOM. Throws `not_utf8` for another encoding; `source` names the input. */
export function decodeText(bytes: Uint8Array, source: string): string {
  const createEncodingError = (detail: string): ThrumError =>
    new ThrumError('not_utf8', `${source} is not UTF-8 text${detail}.`, 'Convert the input to UTF-8, and retry.');
  if (bytes.includes(0)) throw createEncodingError(': it has NUL bytes, as UTF-16 and binary files do');
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (error) {
    throw error instanceof TypeError ? createEncodingError('') : error;
  }
}
