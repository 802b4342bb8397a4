import { ThrumError } from '../../util/errors.ts';
import { MAX_TEXT_BYTES } from '../../util/text.ts';
import {
  countFrontMatterLines,
  findHeadings,
  findLiteralBlocks,
  type LineRange,
  SECTIONS,
  type SectionName,
  sanitizeSectionBody,
  selectSectionHeadings,
  UNDERLINE_PATTERN,
} from './markdown.ts';

const MAX_LINE_COUNT = 10_000;

/** An editable project state. Every line that is not replaced keeps its exact bytes. */
export class StateDocument {
  #rawLines: string[];
  readonly #bom: string;
  readonly #newline: string;

  constructor(text: string) {
    this.#bom = text.startsWith('\uFEFF') ? '\uFEFF' : '';
    this.#rawLines = text.slice(this.#bom.length).match(/[^\r\n]*(?:\r\n?|\n)|[^\r\n]+/g) ?? [];
    this.requireSizeLimits();
    this.#newline = /\r\n?|\n/.exec(text)?.[0] ?? '\n';
  }

  /** The lines without their line endings. */
  get lines(): string[] {
    return this.#rawLines.map((line) => line.replace(/\r?\n?$/, ''));
  }

  /** Returns the range between the front matter and the first section, which has the title and the header fields. */
  getPreamble(): LineRange {
    const { lines } = this;
    const headings = findHeadings(lines);
    const sectionHeadings = [...selectSectionHeadings(headings).values()];
    const firstSection = headings.find(
      (heading, index) => index > 0 || heading.level > 1 || sectionHeadings.includes(heading),
    );
    return { start: countFrontMatterLines(lines), end: firstSection?.start ?? lines.length };
  }

  /** Returns an error message if a code block or a comment is unclosed. No heading after such a block can be parsed. */
  describeUnclosedBlock(): string | undefined {
    const { unclosedBlock } = findLiteralBlocks(this.lines);
    if (!unclosedBlock) return undefined;
    return `The code block or comment at line ${unclosedBlock.start + 1} of the project state has no closing "${unclosedBlock.closer}".`;
  }

  /**
   * Returns the heading level and the body of the section `name`, without surrounding blank lines or trailing
   * horizontal rules.
   */
  findSection(name: SectionName): (LineRange & { level: number }) | undefined {
    const { lines } = this;
    const headings = findHeadings(lines);
    const headingsByName = selectSectionHeadings(headings);
    const heading = headingsByName.get(name);
    if (!heading) return undefined;
    const sectionHeadings = [...headingsByName.values()];
    const nextHeading = headings.find(
      (other) => other.start > heading.start && (other.level <= heading.level || sectionHeadings.includes(other)),
    );
    let start = heading.end;
    let end = nextHeading?.start ?? lines.length;
    while (end > start && /^[\s*_-]*$/.test(lines[end - 1] ?? '')) end--;
    while (start < end && lines[start]?.trim() === '') start++;
    return { start, end, level: heading.level };
  }

  /** Replaces the body of the section `name` with `text`. A missing section is appended to the document. */
  setSection(name: SectionName, text: string): void {
    const { lines } = this;
    const section = this.findSection(name);
    const bodyLines = sanitizeSectionBody(text, section?.level ?? 2);
    if (!section) {
      this.insertLines(lines.length, ['', `## ${SECTIONS[name].title}`, '', ...bodyLines]);
      return;
    }
    const nextLine = lines[section.end] ?? '';
    if (section.start === section.end) this.replaceLines(section, ['', ...bodyLines, ...(nextLine.trim() ? [''] : [])]);
    // A horizontal rule directly below a paragraph would turn that paragraph into a heading.
    else this.replaceLines(section, UNDERLINE_PATTERN.test(nextLine) ? [...bodyLines, ''] : bodyLines);
  }

  appendParagraph(name: SectionName, lines: readonly string[]): void {
    const { start = 0, end = 0 } = this.findSection(name) ?? {};
    if (start === end) this.setSection(name, lines.join('\n'));
    else this.insertLines(end, ['', ...lines]);
  }

  insertLines(index: number, lines: readonly string[]): void {
    this.replaceLines({ start: index, end: index }, lines);
  }

  replaceLines({ start, end }: LineRange, lines: readonly string[]): void {
    const head = this.#rawLines.slice(0, start);
    if (lines.length > 0 && start > 0 && !/[\r\n]$/.test(head[start - 1] ?? '')) head[start - 1] += this.#newline;
    this.#rawLines = [...head, ...lines.map((line) => line + this.#newline), ...this.#rawLines.slice(end)];
  }

  /** Removes the lines in `ranges`, and returns them. */
  removeLines(ranges: readonly LineRange[]): string[] {
    const removedIndexes = new Set(
      ranges.flatMap(({ start, end }) => Array.from({ length: end - start }, (_, offset) => start + offset)),
    );
    const removedLines = this.lines.filter((_, index) => removedIndexes.has(index));
    this.#rawLines = this.#rawLines.filter((_, index) => !removedIndexes.has(index));
    return removedLines;
  }

  requireSizeLimits(): void {
    const lineCount = this.#rawLines.length;
    const byteCount = Buffer.byteLength(this.#rawLines.join(''));
    if (lineCount <= MAX_LINE_COUNT && byteCount <= MAX_TEXT_BYTES) return;
    const message = `The project state has ${lineCount} lines and ${byteCount} bytes; expected at most 10,000 lines and 1 MB.`;
    throw new ThrumError('too_large', message, 'Shorten the file or the update.');
  }

  toString(): string {
    return this.#bom + this.#rawLines.join('');
  }
}
