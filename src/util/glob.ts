// Globs compile to a nondeterministic automaton that visits each state at most once per character. A regular
// expression would backtrack, and take exponential time on a glob such as `*a*a*a*a*b`.

export const GLOB_SYNTAX = /[*?[\]{}()]/;

const MAX_GLOB_LENGTH = 1000;
/** `!(…)` takes quadratic time in the length of a path segment, so group and segment lengths are both limited. */
const MAX_NEGATED_LENGTH = 100;
const MAX_SEGMENT_LENGTH = 255;

const POSIX_CLASSES: Record<string, string> = {
  alnum: 'a-zA-Z0-9',
  alpha: 'a-zA-Z',
  blank: ' \t',
  digit: '0-9',
  lower: 'a-z',
  punct: '!-/:-@[-`{-~',
  space: ' \t-\r',
  upper: 'A-Z',
  word: 'a-zA-Z0-9_',
  xdigit: 'a-fA-F0-9',
};

/** The run of an automaton over one path. */
interface Search {
  characters: readonly string[];
  /** Schedules `state` at `index`, which is never less than the current index. */
  enqueue(state: State, index: number): void;
}

type State = (search: Search, index: number) => void;

/** A compiled part of a glob. Returns the part's entry state; `next` is the state that follows the part. */
type Fragment = (next: State) => State;

/**
 * Returns a predicate that matches a path against `glob` in time linear in the path's length. The syntax is bash's,
 * with `globstar` and `extglob`. With `dot`, a wildcard also matches a name that starts with a dot. A glob that exceeds
 * `MAX_GLOB_LENGTH` or `MAX_NEGATED_LENGTH` is compared as a literal string.
 */
export function createGlobMatcher(glob: string, { dot = false } = {}): (path: string) => boolean {
  const matchesLiterally = (path: string): boolean => path === glob;
  if (glob.length > MAX_GLOB_LENGTH) return matchesLiterally;
  const relativeGlob = glob.replace(/^(\.\/)+/, '');
  const compiler = new GlobCompiler(dot);
  const start = compiler.compile(relativeGlob, true, true)(acceptState);
  if (compiler.negatedLength > MAX_NEGATED_LENGTH) return matchesLiterally;
  // Every match contains the literal text outside groups, so testing that text first rejects most paths cheaply.
  const requiredTexts = relativeGlob
    .replace(/[[{(].*[\]})]/s, '*')
    .split(/[*?+@!/\\]/)
    .filter(Boolean);
  return (path) => {
    if (matchesLiterally(path)) return true;
    if (!requiredTexts.every((text) => path.includes(text))) return false;
    const characters = [...path];
    return findMatchEnds(start, characters, 0, characters.length).has(characters.length);
  };
}

const acceptState: State = () => {};

/** Returns each index up to `endIndex` at which a run from `start` at `startIndex` reaches `acceptState`. */
function findMatchEnds(start: State, characters: readonly string[], startIndex: number, endIndex: number): Set<number> {
  const pending = new Map([[startIndex, new Set([start])]]);
  const search: Search = {
    characters,
    enqueue: (state, index) => void pending.getOrInsertComputed(index, () => new Set()).add(state),
  };
  const matchEnds = new Set<number>();
  for (let index = startIndex; index <= endIndex && pending.size > 0; index++) {
    // The iteration also visits the states that are enqueued at `index` during it.
    for (const state of pending.get(index) ?? []) state(search, index);
    if (pending.get(index)?.has(acceptState)) matchEnds.add(index);
    pending.delete(index);
  }
  return matchEnds;
}

class GlobCompiler {
  /** The total length of the `!(…)` groups compiled so far. Nesting them always exceeds `MAX_NEGATED_LENGTH`. */
  negatedLength = 0;
  /** Consumes nothing, and fails at the start of a segment that wildcards may not match. */
  readonly #wildcardGuard: Fragment;
  readonly #star: Fragment;
  readonly #segment: Fragment;

  constructor(dot: boolean) {
    const excludedStart = dot ? /^(\.\.?)?(\/|$)/ : /^([./]|$)/;
    this.#wildcardGuard = (next) => (search, index) => {
      const { characters } = search;
      const isSegmentStart = index === 0 || characters[index - 1] === '/';
      if (!isSegmentStart || !excludedStart.test(characters.slice(index, index + 3).join('')))
        search.enqueue(next, index);
    };
    this.#star = buildSequence([
      this.#wildcardGuard,
      buildRepetition(buildCharacter((character) => character !== '/')),
    ]);
    this.#segment = buildSequence([this.#buildWildcard(() => true), this.#star]);
  }

  /** `startsSegment` and `endsSegment` specify whether a path segment begins before and ends after `glob`. */
  compile(glob: string, startsSegment: boolean, endsSegment: boolean): Fragment {
    const fragments: Fragment[] = [];
    for (let index = 0; index < glob.length;) {
      const isSegmentStart = index === 0 ? startsSegment : glob[index - 1] === '/';
      const [fragment, length] = this.#compileToken(glob.slice(index), isSegmentStart, endsSegment);
      fragments.push(fragment);
      index += length;
    }
    return buildSequence(fragments);
  }

  /** Compiles the first token of `glob`, and returns the fragment and the token's length. */
  #compileToken(glob: string, startsSegment: boolean, endsSegment: boolean): [Fragment, number] {
    const subpath = buildRepetition(buildSequence([buildLiteral('/'), this.#segment]));
    if (endsSegment && glob === '/**') return [subpath, 3];
    if (startsSegment && endsSegment && glob === '**') return [buildSequence([this.#segment, subpath]), 2];
    if (startsSegment && glob.startsWith('**/'))
      return [buildRepetition(buildSequence([this.#segment, buildLiteral('/')])), 3];

    const [opener = ''] = /^(?:[?*+@!]\(|\{)/.exec(glob) ?? [];
    const parts = opener ? splitGroup(glob, opener) : undefined;
    if (parts) {
      const length = opener.length + parts.join(',').length + 1;
      const isSegmentEnd = length === glob.length ? endsSegment : glob[length] === '/';
      const group = this.#compileGroup(opener, parts, startsSegment, isSegmentEnd);
      if (group) return [group, length];
    }

    const bracketMatch = /^\[([!^]?)(\]?(?:\[:\w+:\]|\\.|(?!\[:\w+:\])[^\]\\/])*)\]/su.exec(glob);
    if (bracketMatch?.[2]) {
      const [source, negation, members] = bracketMatch;
      const isMember = parseCharacterClass(members);
      // `[id]` also matches literally, because several web frameworks use such directory names.
      const characterClass = this.#buildWildcard((character) => isMember(character) === (negation === ''));
      return [buildAlternation([characterClass, buildLiteral(source)]), source.length];
    }
    if (glob[0] === '*') return [this.#star, 1];
    if (glob[0] === '?') return [this.#buildWildcard(() => true), 1];
    const [source = '', character = ''] = /^\\?(.)/su.exec(glob) ?? [];
    return [buildLiteral(character), source.length];
  }

  /** Returns `undefined` for braces that contain neither a list nor a range, which are literal text. */
  #compileGroup(opener: string, parts: string[], startsSegment: boolean, endsSegment: boolean): Fragment | undefined {
    if (opener === '{' && parts.length === 1) return compileRange(parts[0] ?? '');
    const previousNegatedLength = this.negatedLength;
    const choice = buildAlternation(parts.map((part) => this.compile(part, startsSegment, endsSegment)));
    if (opener === '?(') return buildAlternation([choice, (next) => next]);
    if (opener === '*(') return buildRepetition(choice);
    if (opener === '+(') return buildRepetition(choice, 1);
    if (opener !== '!(') return choice;
    this.negatedLength += this.negatedLength > previousNegatedLength ? MAX_NEGATED_LENGTH : parts.join('|').length + 3;
    return buildSequence([this.#wildcardGuard, buildNegation(choice)]);
  }

  #buildWildcard(predicate: (character: string) => boolean): Fragment {
    return buildSequence([
      this.#wildcardGuard,
      buildCharacter((character) => character !== '/' && predicate(character)),
    ]);
  }
}

/** Returns the alternatives of the group at the start of `glob`, or `undefined` if `opener` is never closed. */
function splitGroup(glob: string, opener: string): string[] | undefined {
  const [separator, closer] = opener === '{' ? ',}' : '|)';
  const parts: string[] = [];
  let depth = 0;
  for (let index = opener.length, partStart = index; index < glob.length; index++) {
    const character = glob[index];
    if (character === '\\') index++;
    else if (depth === 0 && (character === separator || character === closer)) {
      parts.push(glob.slice(partStart, index));
      if (character === closer) return parts;
      partStart = index + 1;
    } else if (character === '{' || character === '(') depth++;
    else if (depth > 0 && (character === '}' || character === ')')) depth--;
  }
  return undefined;
}

/** Compiles the inside of `{a..f}`, `{1..20}` or `{01..20}`. */
function compileRange(range: string): Fragment | undefined {
  if (/^[a-z]\.\.[a-z]$/i.test(range)) return buildCharacter(parseCharacterClass(range.replace('..', '-')));
  const [, first, last] = /^(\d{1,9})\.\.(\d{1,9})$/.exec(range) ?? [];
  if (first === undefined || last === undefined) return undefined;
  const [min, max] = [Math.min(Number(first), Number(last)), Math.max(Number(first), Number(last))];
  const maxLength = Math.max(first.length, last.length);
  const paddedLength = /(^|\.)0\d/.test(range) ? maxLength : 0;
  return (next) => (search, index) => {
    for (let endIndex = index + 1; endIndex <= index + maxLength; endIndex++) {
      const digits = search.characters.slice(index, endIndex).join('');
      const value = Number.parseInt(digits, 10);
      if (value >= min && value <= max && digits === String(value).padStart(paddedLength, '0'))
        search.enqueue(next, endIndex);
    }
  };
}

/** Returns the membership test for the inside of a bracket expression, such as `a-z_[:digit:]`. */
function parseCharacterClass(members: string): (character: string) => boolean {
  const expanded = members.replace(
    /\[:(\w+):\]/g,
    (_, name: string) => (Object.hasOwn(POSIX_CLASSES, name) ? POSIX_CLASSES[name] : '') ?? '',
  );
  const ranges = [...expanded.matchAll(/\\?(.)(?:-\\?(.))?/gsu)];
  return (character) => ranges.some(([, first = '', last = first]) => first <= character && character <= last);
}

function buildCharacter(predicate: (character: string) => boolean): Fragment {
  return (next) => (search, index) => {
    const character = search.characters[index];
    if (character !== undefined && predicate(character)) search.enqueue(next, index + 1);
  };
}

function buildLiteral(text: string): Fragment {
  return buildSequence(Array.from(text, (expected) => buildCharacter((character) => character === expected)));
}

function buildSequence(fragments: readonly Fragment[]): Fragment {
  return (next) => fragments.reduceRight((state, fragment) => fragment(state), next);
}

function buildAlternation(fragments: readonly Fragment[]): Fragment {
  return (next) => {
    const states = fragments.map((fragment) => fragment(next));
    return (search, index) => {
      for (const state of states) search.enqueue(state, index);
    };
  };
}

function buildRepetition(fragment: Fragment, minCount: 0 | 1 = 0): Fragment {
  return (next) => {
    const loop: State = (search, index) => {
      search.enqueue(body, index);
      search.enqueue(next, index);
    };
    const body = fragment(loop);
    return minCount === 0 ? loop : body;
  };
}

/** Matches any text within one path segment that `fragment` does not match. */
function buildNegation(fragment: Fragment): Fragment {
  const excluded = fragment(acceptState);
  return (next) => (search, index) => {
    const segmentLength = [...search.characters.slice(index, index + MAX_SEGMENT_LENGTH), '/'].indexOf('/');
    const excludedEnds = findMatchEnds(excluded, search.characters, index, index + segmentLength);
    for (let endIndex = index; endIndex <= index + segmentLength; endIndex++) {
      if (!excludedEnds.has(endIndex)) search.enqueue(next, endIndex);
    }
  };
}
