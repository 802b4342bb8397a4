// Rejects content that contains a secret or a denied term. A deny rule is an active note with `never_store` terms;
// the commands and the docs call it a boundary.
import { type Call, requireAccess } from '../framework/call.ts';
import { ThrumError } from '../util/errors.ts';
import { findSecretType } from '../util/secrets.ts';
import { getHeadline, type Note, UNSPACED_SCRIPTS } from './note.ts';

const MAX_TERM_COUNT = 200;
const MAX_TERM_LENGTH = 100;
const WORD_CHARACTER_PAIR = `^[[\\p{L}\\p{N}\\p{M}]--[${UNSPACED_SCRIPTS}]]{2}$`;

/** The caller-supplied text of a write, keyed by the field name to use in error messages. */
export type TextFields = Record<string, string | readonly string[] | null | undefined>;

/**
 * Throws if `fields` contain a secret, or a term of `denyRules` unless `override` is set. Only the operator may set
 * `override`. Returns whether a rule was overridden.
 */
export function moderateFields(call: Call, denyRules: readonly Note[], fields: TextFields, override = false): boolean {
  if (override) requireAccess(call, 'operator', 'Overriding a boundary');
  let isOverridden = false;
  for (const [field, value] of Object.entries(fields)) {
    const text = [value ?? []].flat().join('\n');
    if (text === '') continue;
    requireNoSecret(field, text);
    for (const rule of denyRules) {
      const term = findDeniedTerm(text, getDeniedTerms(rule));
      if (term === undefined) continue;
      if (!override) throw createDeniedTermError(field, term, rule);
      isOverridden = true;
    }
  }
  return isOverridden;
}

export function requireNoSecret(field: string, text: string): void {
  const secretType = findSecretType(text);
  if (secretType === undefined) return;
  const message = `Nothing was stored: the field "${field}" appears to contain ${secretType}; expected no secrets.`;
  throw new ThrumError('secret', message, 'Store the location of the secret instead of its value.', { field });
}

/** Returns the valid `never_store` terms of `note`, or an empty array if the note is not active. */
export function getDeniedTerms(note: Note | undefined): string[] {
  return note?.status === 'active' ? note.deniedTerms.filter(isValidTerm) : [];
}

/**
 * Returns the normalized terms of the flag value `termList`. Throws `bad_term` if the number of terms or the length of
 * a term is out of range.
 */
export function parseTerms(termList: string): string[] {
  // This check precedes normalization, because the secret patterns do not match a key in lower case.
  requireNoSecret('list of terms', termList);
  const terms = splitTerms(termList);
  const createTermError = (message: string): ThrumError =>
    new ThrumError('bad_term', message, 'Separate the terms with commas, as in "health, clinic".');
  const shortTerm = terms.find((term) => !isValidTerm(term));
  if (shortTerm !== undefined) throw createTermError(`The term "${shortTerm}" has 1 character; expected at least 2.`);
  if (terms.length === 0 || terms.length > MAX_TERM_COUNT) {
    throw createTermError(`The never-store list has ${terms.length} terms; expected 1 to ${MAX_TERM_COUNT}.`);
  }
  const longTerm = terms.find(({ length }) => length > MAX_TERM_LENGTH);
  if (longTerm === undefined) return terms;
  throw createTermError(`A never-store term has ${longTerm.length} characters; expected at most ${MAX_TERM_LENGTH}.`);
}

export function splitTerms(termList: string): string[] {
  const terms = normalizeText(termList).split(/[,、;\n]/);
  return [...new Set(terms.map((term) => term.replace(/\s+/g, ' ').trim()).filter(Boolean))];
}

/** Returns `false` for a term of one character, which would match almost any text. */
export function isValidTerm(term: string): boolean {
  return [...term].length > 1;
}

/** Returns the first of `terms` that occurs in `text`. In a script with spaces, only complete words match. */
export function findDeniedTerm(text: string, terms: readonly string[]): string | undefined {
  const normalizedText = normalizeText(text).replace(/\s+/g, ' ');
  // Unicode classes are slow to compile, so the pattern is created only after a substring matches. V8 caches the
  // compiled code.
  let wordCharacterPair: RegExp | undefined;
  const isInsideWord = (index: number): boolean => {
    wordCharacterPair ??= new RegExp(WORD_CHARACTER_PAIR, 'v');
    return index > 0 && wordCharacterPair.test(normalizedText.slice(index - 1, index + 1));
  };
  return terms.find((term) => {
    for (let index = normalizedText.indexOf(term); index !== -1; index = normalizedText.indexOf(term, index + 1)) {
      if (!isInsideWord(index) && !isInsideWord(index + term.length)) return true;
    }
    return false;
  });
}

/** Folds case and full-width letters, and removes the soft hyphens and zero-width characters of pasted text. */
function normalizeText(text: string): string {
  return text
    .normalize('NFKC')
    .replace(/\p{Cf}/gu, '')
    .toLowerCase();
}

function createDeniedTermError(field: string, term: string, rule: Note): ThrumError {
  return new ThrumError(
    'never_store',
    `Nothing was stored: the field "${field}" contains "${term}", which the rule ${rule.id} bans ("${getHeadline(rule)}").`,
    'Omit that subject. Only the operator can narrow the rule, retire it or pass --override.',
    { field, term, rule: rule.id },
  );
}
