import { decodeText, formatSingleLine } from '../../util/text.ts';
import { findDateInText } from '../../util/time-expression.ts';
import { isValidTerm, splitTerms } from '../moderation.ts';
import { type Conflict, extractLinks, hashBody, NOTE_KINDS, NOTE_STATUSES, type Note } from '../note.ts';
import { type FrontMatter, parseFrontMatter } from './front-matter.ts';

interface NoteOrigin {
  id: string;
  isGlobal: boolean;
  /** The default for `as_of`. */
  modifiedAtMs: number;
}

/**
 * The front matter keys whose misspelling would change the meaning of a note. Maps each key without its underscore to
 * the correct spelling.
 */
const SIGNIFICANT_KEYS: ReadonlyMap<string, string> = new Map(
  ['kind', 'status', 'rule', 'scope', 'never_store', 'as_of'].map((key) => [key.replace('_', ''), key]),
);

/**
 * Parses the `bytes` of a note file. Throws only if the encoding or the front matter syntax is invalid. An invalid
 * value is replaced by its default, and adds a warning.
 */
export function parseNote(bytes: Uint8Array, { id, isGlobal, modifiedAtMs }: NoteOrigin): Note {
  const { fields, body: rawBody } = parseFrontMatter(decodeText(bytes, 'The file'));
  const body = rawBody.replace(/\r\n?/g, '\n').trim();
  const warnings: string[] = [];
  const getText = (key: string): string | null => {
    if (typeof fields[key] === 'object' && fields[key] !== null) {
      warnings.push(`The key "${key}" has a list or a mapping; expected text.`);
    }
    return convertToText(fields[key]);
  };
  const parseField = <T>(key: string, defaultValue: T, expected: string, parse: (text: string) => T | undefined): T => {
    const text = getText(key);
    if (text === null) return defaultValue;
    const value = parse(text.toLowerCase());
    if (value === undefined)
      warnings.push(`The key "${key}" is "${formatSingleLine(text, 40)}"; expected ${expected}.`);
    return value ?? defaultValue;
  };
  const parseChoice = <T extends string>(key: string, defaultValue: T, choices: readonly T[]): T =>
    parseField(key, defaultValue, `one of ${choices.join(', ')}`, (text) => choices.find((choice) => choice === text));

  const deniedTerms = convertToList(fields.never_store).flatMap(splitTerms);
  for (const term of deniedTerms) {
    if (!isValidTerm(term)) warnings.push(`The never_store term "${term}" is ignored; expected at least 2 characters.`);
  }
  for (const key of Object.keys(fields)) {
    const expectedKey = SIGNIFICANT_KEYS.get(key.toLowerCase().replace(/[-_ ]/, ''));
    if (expectedKey && expectedKey !== key) warnings.push(`The key "${key}" is ignored; expected "${expectedKey}".`);
  }
  const title = getText('title') ?? /^# +(.+)/.exec(body)?.[1] ?? null;
  const [oneline, summary, claim] = [getText('oneline'), getText('short'), getText('claim')];
  if (claim !== null && (getText('claim_over') ?? hashBody(body)) !== hashBody(body)) {
    warnings.push('The body was edited, but the key "claim" overrides it. Remove that key, or reinforce the note.');
  }
  const names = [id, getText('id'), title, ...convertToList(fields.aliases)];
  return {
    id,
    isGlobal,
    kind: parseChoice('kind', 'fact', NOTE_KINDS),
    status: parseChoice('status', 'active', NOTE_STATUSES),
    isRule: parseField('rule', false, 'true or false', parseBoolean) || deniedTerms.length > 0,
    scope: getText('scope'),
    title,
    oneline,
    summary,
    claim,
    body,
    asOfMs: parseField('as_of', modifiedAtMs, 'a date such as 2027-01-04', parseDate),
    author: getText('author'),
    source: getText('source'),
    subject: getText('subject'),
    deniedTerms,
    supersedes: convertToList(fields.supersedes),
    conflicts: [fields.conflicts ?? []].flat().flatMap(parseConflict),
    reinforcementCount: Number(getText('reinforced')) || 0,
    links: extractLinks([oneline, summary, claim, body].join('\n')),
    names: [...new Set(names.flatMap((name) => name?.toLowerCase() ?? []))],
    warnings,
    byteCount: bytes.length,
  };
}

function convertToText(value: unknown): string | null {
  return typeof value === 'string' && value.trim() !== '' ? value.trim() : null;
}

function convertToList(value: unknown): string[] {
  return [value].flat(3).flatMap((item) => convertToText(item) ?? []);
}

function parseBoolean(text: string): boolean | undefined {
  if (['true', 'yes', 'on'].includes(text)) return true;
  return ['false', 'no', 'off'].includes(text) ? false : undefined;
}

function parseDate(text: string): number | undefined {
  const dateMs = findDateInText(text);
  if (dateMs === undefined) return undefined;
  return /\d:\d/.test(text) ? Date.parse(text.toUpperCase()) || undefined : dateMs;
}

/** Accepts a mapping with `at`, `by` and `says`, or the text alone. Returns an empty array for any other `item`. */
function parseConflict(item: unknown): Conflict[] {
  const { at, by, says: claim = item } = Object(item) as FrontMatter;
  const text = convertToText(claim);
  return text === null ? [] : [{ at: convertToText(at) ?? '', by: convertToText(by) ?? 'unknown', says: text }];
}
