// Line-based Markdown analysis: headings, literal blocks, and the sections of the project state that thrum maintains.

/** A range of zero-based line indexes. `end` is exclusive. */
export interface LineRange {
  start: number;
  end: number;
}

export interface Heading extends LineRange {
  level: number;
  title: string;
}

interface LiteralBlocks {
  /** For each line, whether it is in the front matter, a code block or a comment. */
  isLiteral: boolean[];
  unclosedBlock: { start: number; closer: string } | undefined;
}

export type SectionName = 'summary' | 'work' | 'next' | 'health' | 'sessions';

interface SectionDefinition {
  title: string;
  /** Matches a title that only this section has. */
  exactPattern?: RegExp;
  /** Matches a generic title, which a user-written subsection can also have. */
  genericPattern?: RegExp;
}

interface SectionMatch {
  heading: Heading;
  name: SectionName;
  isGeneric: boolean;
  parent: Heading | undefined;
}

export const SECTIONS: Readonly<Record<SectionName, SectionDefinition>> = {
  summary: {
    title: 'Current State Summary',
    exactPattern: /^current state summary$/,
    genericPattern: /^current state$/,
  },
  work: {
    title: 'Open Epics / Active Work',
    exactPattern: /^open epics( (and )?active work)?$/,
    genericPattern: /^active work$/,
  },
  next: { title: 'Next Steps', genericPattern: /^((immediate )?next steps?|what ?(i?s )?next)$/ },
  health: { title: 'Architecture Health', exactPattern: /^architecture health( table)?$/ },
  sessions: { title: 'Recent Sessions', exactPattern: /^recent sessions?$/ },
};
export const SECTION_NAMES = Object.keys(SECTIONS) as readonly SectionName[];
export const UNDERLINE_PATTERN = /^(=+|-{2,})\s*$/;

/** Returns the ATX and setext headings of `lines` that are outside literal blocks. */
export function findHeadings(lines: readonly string[]): Heading[] {
  const { isLiteral } = findLiteralBlocks(lines);
  return lines.flatMap((line, start): Heading[] => {
    if (isLiteral[start]) return [];
    const title = line.replace(/^[\s#]+/, '');
    const hashes = /^ {0,3}(#{1,6})(?:\s|$)/.exec(line)?.[1];
    if (hashes) return [{ start, end: start + 1, level: hashes.length, title }];
    const underline = UNDERLINE_PATTERN.exec(lines[start + 1] ?? '')?.[1];
    if (!underline || !/^\p{L}/u.test(line) || lines[start - 1]?.trim()) return [];
    return [{ start, end: start + 2, level: underline.startsWith('=') ? 1 : 2, title }];
  });
}

export function findLiteralBlocks(lines: readonly string[]): LiteralBlocks {
  const frontMatterLineCount = countFrontMatterLines(lines);
  let openBlock: LiteralBlocks['unclosedBlock'];
  const isLiteral = lines.map((line, index) => {
    if (index < frontMatterLineCount) return true;
    const [, codeFence, infoString = ''] = /^\s*(`{3,}(?=[^`]*$)|~{3,})(.*)/.exec(line) ?? [];
    if (openBlock) {
      const { closer } = openBlock;
      const isCloser = closer === '-->' ? line.includes(closer) : codeFence?.startsWith(closer) && !infoString.trim();
      if (isCloser) openBlock = undefined;
      return true;
    }
    const closer = codeFence ?? (/^ {0,3}<!--/.test(line) && !line.includes('-->') ? '-->' : undefined);
    if (closer) openBlock = { start: index, closer };
    return openBlock !== undefined;
  });
  return { isLiteral, unclosedBlock: openBlock };
}

export function countFrontMatterLines(lines: readonly string[]): number {
  if (lines[0]?.trim() !== '---' || !/^[\w-]+:/.test(lines[1] ?? '')) return 0;
  return lines.findIndex((line, index) => index > 0 && line.trim() === '---') + 1;
}

/**
 * Selects one of `headings` for each maintained section. Never selects the document's title, or a subsection of a
 * section that the user added. An exact title takes precedence over a generic title. Ties go to the heading with the
 * smaller level number.
 */
export function selectSectionHeadings(headings: readonly Heading[]): Map<SectionName, Heading> {
  const hasTitle = headings.findLastIndex(({ level }) => level === 1) === 0;
  const ancestors: Heading[] = [];
  const matches = headings.slice(Number(hasTitle)).flatMap((heading): SectionMatch[] => {
    while ((ancestors.at(-1)?.level ?? 0) >= heading.level) ancestors.pop();
    const match = matchSectionTitle(heading);
    const parent = ancestors.at(-1);
    ancestors.push(heading);
    return match ? [{ ...match, heading, parent }] : [];
  });
  const allowedParents = new Set(
    matches.flatMap(({ heading, parent, isGeneric }) => (isGeneric ? [heading] : [heading, parent])),
  );
  const rankedMatches = matches
    .filter(({ heading, parent }) => heading.level <= 2 || !parent || allowedParents.has(parent))
    .sort((a, b) => Number(a.isGeneric) - Number(b.isGeneric) || a.heading.level - b.heading.level);
  return new Map(rankedMatches.reverse().map(({ name, heading }) => [name, heading]));
}

/**
 * Returns the lines of `text` for the body of a section at `sectionLevel`. Demotes each heading that would start
 * another section, and closes any open code block or comment.
 */
export function sanitizeSectionBody(text: string, sectionLevel: number): string[] {
  // The empty first line prevents `text` from being parsed as front matter.
  const lines = ['', ...text.split(/\r\n?|\n/)];
  const reservedLevel = Math.max(sectionLevel, 2);
  for (const heading of findHeadings(lines).reverse()) {
    const { start, end, title, level } = heading;
    if (matchSectionTitle(heading) || reservedLevel === 6) lines.splice(start, end - start, `**${title}**`);
    else if (level <= reservedLevel) lines.splice(start, end - start, `${'#'.repeat(reservedLevel + 1)} ${title}`);
  }
  const { unclosedBlock } = findLiteralBlocks(lines);
  return [...lines.slice(1), ...(unclosedBlock ? [unclosedBlock.closer] : [])];
}

/** Returns the section that `title` denotes. Ignores case, numbering, emphasis and a suffix in parentheses. */
function matchSectionTitle({ title }: Heading): Pick<SectionMatch, 'name' | 'isGeneric'> | undefined {
  const words = ((title.split(/[(（]/, 1)[0] ?? '').toLowerCase().match(/\p{L}+/gu) ?? []).join(' ');
  for (const name of SECTION_NAMES) {
    if (SECTIONS[name].exactPattern?.test(words)) return { name, isGeneric: false };
    if (SECTIONS[name].genericPattern?.test(words)) return { name, isGeneric: true };
  }
  return undefined;
}
