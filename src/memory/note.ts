// The note model, and the pure functions that derive text from a note.
import { hashContent } from '../util/ids.ts';
import { formatSingleLine } from '../util/text.ts';

export const NOTE_KINDS = [
  'episode',
  'fact',
  'decision',
  'preference',
  'goal',
  'procedure',
  'session_summary',
] as const;
export const NOTE_STATUSES = ['active', 'retired', 'excluded'] as const;
export const ZOOM_LEVELS = ['oneline', 'short', 'full'] as const;

/**
 * The file content of an erased note. Other machines detect the erasure when this content is replicated to them. The
 * content is constant, so that two erasures of one note never conflict.
 */
export const TOMBSTONE = '---\nstatus: excluded\nerased: true\n---\n';

/** Scripts that do not separate words with spaces. Korean has spaces, but attaches particles to its words. */
export const UNSPACED_SCRIPTS = ['Han', 'Hiragana', 'Katakana', 'Hangul', 'Thai', 'Lao', 'Khmer', 'Myanmar', 'Tibetan']
  .map((script) => `\\p{scx=${script}}`)
  .join('');

const CODE_PATTERN = /^ {0,3}(```|~~~)[\s\S]*?(?:^ {0,3}\1|(?![\s\S]))|`[^`\n]*`/gm;
/** Does not match a shell test such as `[[ -f x ]]`, which has a space after the brackets. */
const LINK_PATTERN = /\[\[([^\s[\]|#][^[\]|#\n]{0,200})(?:[|#][^[\]\n]{0,200})?\]\]/g;

export type NoteKind = (typeof NOTE_KINDS)[number];

/** A recorded disagreement with a note. The keys are those of the front matter. */
export interface Conflict {
  at: string;
  by: string;
  says: string;
}

/** The parsed content of one Markdown file. */
export interface Note {
  /** The file name without `.md`. */
  id: string;
  /** Whether the note is stored in the user's data directory, and therefore applies to every repository. */
  isGlobal: boolean;
  kind: NoteKind;
  status: (typeof NOTE_STATUSES)[number];
  isRule: boolean;
  /** `null` if the front matter has no `scope`. */
  scope: string | null;
  title: string | null;
  oneline: string | null;
  summary: string | null;
  /** The statement that `memory revise` set. It overrides `body`, which thrum never rewrites. */
  claim: string | null;
  body: string;
  /** The time at which the current statement was made. */
  asOfMs: number;
  author: string | null;
  source: string | null;
  subject: string | null;
  /** The normalized terms of `never_store`. */
  deniedTerms: string[];
  supersedes: string[];
  conflicts: Conflict[];
  reinforcementCount: number;
  /** The targets of the note's `[[links]]`. */
  links: string[];
  /** The lower-case id, title and aliases, by which a link or a command can refer to the note. */
  names: string[];
  /** One message for each invalid front matter value. */
  warnings: string[];
  byteCount: number;
}

/** Returns the id of the note that is stored in `file`, which ends in `.md`. */
export function getNoteId(file: string): string {
  return file.slice(0, -3);
}

/** Returns the complete text that `note` currently asserts. */
export function getStatement({ claim, body, summary, oneline, title }: Note): string {
  return claim ?? (body || (summary ?? oneline ?? title ?? ''));
}

/**
 * Returns the hash of `body` for the front matter key `claim_over`. A later mismatch shows that the body was edited
 * after a claim overrode it.
 */
export function hashBody(body: string): string {
  return hashContent(body).slice(0, 8);
}

export function getHeadline(note: Note): string {
  return note.claim === null && note.oneline !== null
    ? formatSingleLine(note.oneline, 300)
    : extractFirstSentence(getStatement(note));
}

export function getZoomedText(note: Note, zoomLevel: (typeof ZOOM_LEVELS)[number]): string {
  if (zoomLevel === 'oneline') return getHeadline(note);
  if (zoomLevel === 'full') return getStatement(note);
  return note.summary ?? note.claim ?? note.oneline ?? getStatement(note).split(/\n\s*\n/, 1)[0] ?? '';
}

/** Returns the value of each free-text field of a note. */
export function listTextFields({ title, oneline, summary, claim, body, subject, conflicts }: Note): string[] {
  const texts = [title, oneline, summary, claim, body, subject, ...conflicts.map((conflict) => conflict.says)];
  return texts.filter((text) => text !== null);
}

/** Returns the first sentence of `text`, or the heading that `text` starts with, truncated to 160 characters. */
export function extractFirstSentence(text: string): string {
  const paragraph = text.slice(0, 1000).replace(/^#+ +(.*)\n[\s\S]*/, '$1');
  const terminator = /(?<!\b(?:e\.g|i\.e|vs|cf))[.!?](?=\s)|[。！？]|\n(?=\s*\n|\s*[-*] )/.exec(paragraph);
  return formatSingleLine(terminator ? paragraph.slice(0, terminator.index + 1) : paragraph, 160);
}

/** Returns the targets of `[[note]]`, `[[note|label]]` and `[[note#heading]]` in `text`, except those in code. */
export function extractLinks(text: string): string[] {
  if (!text.includes('[[')) return [];
  const matches = text.replace(CODE_PATTERN, '').matchAll(LINK_PATTERN);
  return [...new Set(Array.from(matches, ([, target = '']) => target.trim()))];
}

/** Returns `reference` in lower case, without brackets, the prefix `mem:` or the suffix `.md`. */
export function normalizeReference(reference: string): string {
  return reference
    .trim()
    .replace(/^\[{0,2}(mem:)?|(\.md)?\]{0,2}$/gi, '')
    .toLowerCase();
}

/** Returns `false` if a note is scoped to an agent or a role that `agent` does not match. */
export function isApplicableToAgent({ scope }: Note, agent: { id: string; role: string } | undefined): boolean {
  if (scope === null || !/^(agent|role):/.test(scope)) return true;
  return agent !== undefined && (scope === `agent:${agent.id}` || scope === `role:${agent.role}`);
}
