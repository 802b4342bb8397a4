// Tokenization and full-text search.
import MiniSearch, { type SearchResult } from 'minisearch';
import { listTextFields, type Note, UNSPACED_SCRIPTS } from '../note.ts';

export interface SearchHit {
  note: Note;
  score: number;
}

const MAX_QUERY_WORD_COUNT = 64;
const ASCII_PATTERN = /^[ -~\s]*$/;
const WORD_PATTERN = /[\p{L}\p{N}\p{M}]+/gu;
const UNSPACED_RUN_PATTERN = new RegExp(`([${UNSPACED_SCRIPTS}]+)`, 'u');
const GENERATED_ID_PATTERN = /^m-[a-z0-9]{8,10}$/;
const STOP_WORDS: ReadonlySet<string> = new Set(
  'a an and are as at be by do for how in is it of on or that the to was we what with'.split(' '),
);

/** Ranks notes by BM25. The document id is the `Note` object, so an edited note is a new document. */
export class SearchIndex {
  readonly #index = new MiniSearch<Note>({
    fields: ['head', 'text'],
    extractField: (note, field) => {
      if (field === 'id') return note as unknown as string;
      if (field === 'text') return listTextFields(note).join('\n');
      // A file name that a user chose describes the note. A generated id would match only by chance.
      return [GENERATED_ID_PATTERN.test(note.id) ? '' : note.id, note.title, note.subject, note.claim].join('\n');
    },
    tokenize: (text) => tokenizeText(text, true),
    processTerm: (term) => term,
  });

  replaceNote(oldNote: Note | undefined, newNote: Note | undefined): void {
    if (oldNote && this.#index.has(oldNote)) this.#index.remove(oldNote);
    if (newNote && newNote.status !== 'excluded' && !this.#index.has(newNote)) this.#index.add(newNote);
  }

  /**
   * Returns the notes that satisfy `predicate` and contain every word of `query`, or any of its words if no note
   * contains all. Retired notes are sorted last.
   */
  searchNotes(query: string, predicate: (note: Note) => boolean): { hits: SearchHit[]; matched: 'all' | 'some' } {
    const words = extractKeywords(query).slice(0, MAX_QUERY_WORD_COUNT);
    const options = { tokenize: () => words, prefix: (word: string) => word.length >= 3 };
    const findResults = (combineWith: 'AND' | 'OR'): SearchResult[] =>
      this.#index.search(query, { ...options, combineWith, filter: ({ id }) => predicate(id) });
    const completeMatches = findResults('AND');
    const results = completeMatches.length > 0 || words.length === 1 ? completeMatches : findResults('OR');
    const hits = results.map(({ id, score }): SearchHit => ({ note: id, score }));
    const getStatusRank = ({ note }: SearchHit): number => Number(note.status === 'retired');
    hits.sort((a, b) => getStatusRank(a) - getStatusRank(b) || b.score - a.score || b.note.asOfMs - a.note.asOfMs);
    return { hits, matched: completeMatches.length === 0 && results.length > 0 ? 'some' : 'all' };
  }
}

/**
 * Splits `text` into words, and folds case, accents and plurals. A run in a script without spaces is split into
 * character bigrams, and also into single characters if `includeUnigrams` is set.
 */
export function tokenizeText(text: string, includeUnigrams = false): string[] {
  if (ASCII_PATTERN.test(text)) return (text.toLowerCase().match(/[a-z0-9]+/g) ?? []).map(stripPluralSuffix);
  const normalizedText = text
    .normalize('NFKD')
    .replace(/[\u0300-\u036f]/g, '')
    .normalize('NFC')
    .toLowerCase();
  return (normalizedText.match(WORD_PATTERN) ?? []).flatMap((word) =>
    word.split(UNSPACED_RUN_PATTERN).flatMap((segment, segmentIndex) => {
      // `split` puts the captured runs at the odd indexes.
      if (segmentIndex % 2 === 0) return segment === '' ? [] : [stripPluralSuffix(segment)];
      const unigrams = [...segment];
      const bigrams = unigrams.slice(1).map((character, index) => unigrams[index] + character);
      return includeUnigrams || bigrams.length === 0 ? [...bigrams, ...unigrams] : bigrams;
    }),
  );
}

/** Returns the distinct words of `text` without stop words, or with them if it has no other words. */
export function extractKeywords(text: string): string[] {
  const words = [...new Set(tokenizeText(text))];
  const keywords = words.filter((word) => !STOP_WORDS.has(word));
  return keywords.length > 0 ? keywords : words;
}

function stripPluralSuffix(word: string): string {
  return word.length > 3 && word.endsWith('s') && !word.endsWith('ss') ? word.slice(0, -1) : word;
}
