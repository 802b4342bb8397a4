// Renders the registered sections and fits them into a byte budget.
import type { Logger } from 'pino';
import { awaitWithTimeout } from '../util/async.ts';
import { getErrorMessage } from '../util/errors.ts';
import { formatSingleLine } from '../util/text.ts';
import { SECOND } from '../util/time.ts';
import type {
  BriefingScope,
  BriefingSection,
  BriefingTrigger,
  RenderedSection,
  SectionContent,
  SectionRegistry,
} from './section.ts';

export const BUDGET_BYTES = 20_000;
/** An `edit` briefing must fit in the output of a single hook. */
const EDIT_BUDGET_BYTES = 8000;
/** The minimum allocation of a section, which is enough for a notice of the omitted content. */
const MIN_SECTION_BYTES = 1000;

const RENDER_TIMEOUT_MS = 2 * SECOND;
/** The timeout for `neverTruncate` sections, which an agent requires. Must be below the 10 s timeout of a hook. */
const ESSENTIAL_RENDER_TIMEOUT_MS = 6 * SECOND;

const SEPARATOR = '\n\n';
const TRUNCATION_NOTICE = '\n[The rest is left out to fit the briefing.]';

/** The size of one section, with the key names of the JSON output. `fence` is the section's `limitation`. */
export interface SectionSize {
  title: string;
  fence: string;
  bytes: number;
  budgeted: boolean;
}

export class BriefingRenderer<Subject> implements SectionRegistry<Subject> {
  readonly #log: Logger;
  readonly #sections: BriefingSection<Subject>[] = [];

  constructor(log: Logger) {
    this.#log = log;
  }

  get sections(): readonly BriefingSection<Subject>[] {
    return this.#sections;
  }

  addSection(section: BriefingSection<Subject>): void {
    const { title, limitation, triggers } = section;
    if (!limitation?.trim()) {
      throw new Error(`Briefing section "${title}" has an empty limitation; expected a sentence on what it omits.`);
    }
    if (triggers.length === 0) throw new Error(`Briefing section "${title}" has no triggers; expected at least one.`);
    this.#sections.push(section);
  }

  /** Returns the sections for `scope.trigger` in display order. Does not mark them as delivered. */
  async renderSections(scope: BriefingScope<Subject>): Promise<RenderedSection<Subject>[]> {
    const sections = this.#sections.filter((section) => hasTrigger(section, scope.trigger));
    const results = await Promise.all(sections.map((section) => this.#renderSection(section, scope, BUDGET_BYTES)));
    const fittedSections = await this.#fitToBudget(
      results.filter((rendered) => rendered !== undefined),
      scope,
    );
    return fittedSections.sort((a, b) => a.section.order - b.section.order);
  }

  /** Calls the `onDelivered` of each of `sections`. A failure is logged and does not affect the others. */
  markDelivered(sections: readonly RenderedSection<Subject>[]): void {
    for (const { onDelivered, section } of sections) {
      try {
        onDelivered?.();
      } catch (error) {
        this.#log.error({ err: error }, `could not record the delivery of briefing section "${section.title}"`);
      }
    }
  }

  /** Allocates the budget in priority order, and renders a section again if it exceeds its allocation. */
  async #fitToBudget(
    sections: readonly RenderedSection<Subject>[],
    scope: BriefingScope<Subject>,
  ): Promise<RenderedSection<Subject>[]> {
    const getPriority = ({ section }: RenderedSection<Subject>): number => section.priority ?? section.order;
    const getMinBytes = (rendered: SectionContent): number => Math.min(measureBytes(rendered), MIN_SECTION_BYTES);
    const fittedSections = sections.filter(({ section }) => section.neverTruncate);
    const flexibleSections = sections
      .filter(({ section }) => !section.neverTruncate)
      .sort((a, b) => getPriority(a) - getPriority(b));
    const fixedBytes = sumNumbers(fittedSections.filter(({ section }) => isBudgeted(section)).map(measureBytes));
    let remainingBytes = (scope.trigger === 'edit' ? EDIT_BUDGET_BYTES : BUDGET_BYTES) - fixedBytes;
    for (const [index, original] of flexibleSections.entries()) {
      const reservedBytes = sumNumbers(flexibleSections.slice(index + 1).map(getMinBytes));
      const maxBytes = Math.max(getMinBytes(original), remainingBytes - reservedBytes);
      const fitted =
        measureBytes(original) <= maxBytes ? original : await this.#renderSection(original.section, scope, maxBytes);
      if (!fitted) continue;
      fittedSections.push(fitted);
      remainingBytes -= measureBytes(fitted);
    }
    return fittedSections;
  }

  /** Renders `section` in at most `maxBytes`, heading included. Returns a placeholder on a failure or a timeout. */
  async #renderSection(
    section: BriefingSection<Subject>,
    scope: BriefingScope<Subject>,
    maxBytes: number,
  ): Promise<RenderedSection<Subject> | undefined> {
    const budgetBytes = Math.max(0, maxBytes - measureBytes(formatSection(section, { text: '' })));
    const timeoutMs = section.neverTruncate ? ESSENTIAL_RENDER_TIMEOUT_MS : RENDER_TIMEOUT_MS;
    try {
      // The wrapper distinguishes an omitted section from a timeout, since both are `undefined`.
      const rendering = Promise.try(async () => ({ content: await section.render({ ...scope, budgetBytes }) }));
      const result = await awaitWithTimeout(timeoutMs, rendering);
      if (!result)
        return { ...createPlaceholder(section, 'This section was too slow, and is left out.'), isMissing: true };
      const { content } = result;
      if (!content) return undefined;
      const isWithinBudget = section.neverTruncate || Buffer.byteLength(content.text) <= budgetBytes;
      return formatSection(section, isWithinBudget ? content : truncateContent(content, budgetBytes));
    } catch (error) {
      this.#log.error({ err: error }, `could not render briefing section "${section.title}"`);
      const explanation = `This section failed: ${formatSingleLine(getErrorMessage(error))}`;
      return { ...createPlaceholder(section, explanation), isMissing: true };
    }
  }
}

export function joinSections(sections: readonly SectionContent[]): string {
  return sections.map(({ text }) => text).join(SEPARATOR);
}

/** Returns the size of each of `sections`. The sizes add up to the byte length of `joinSections(sections)`. */
export function measureSections<Subject>(sections: readonly RenderedSection<Subject>[]): SectionSize[] {
  return sections.map((rendered, index) => ({
    title: rendered.section.title,
    fence: rendered.section.limitation,
    bytes: measureBytes(rendered) - (index === sections.length - 1 ? SEPARATOR.length : 0),
    budgeted: isBudgeted(rendered.section),
  }));
}

/** Returns `section` with `explanation` in place of its content. */
export function createPlaceholder<Subject>(
  section: BriefingSection<Subject>,
  explanation: string,
): RenderedSection<Subject> {
  return { section, text: `# ${section.title}\n\n${explanation}` };
}

function hasTrigger<Subject>({ triggers }: BriefingSection<Subject>, trigger: BriefingTrigger): boolean {
  return triggers.includes(trigger) || (trigger === 'resume' && triggers.includes('compact'));
}

function isBudgeted<Subject>({ neverTruncate, triggers }: BriefingSection<Subject>): boolean {
  return !neverTruncate || triggers.includes('compact');
}

/** Returns the byte length of `text` with the separator that follows it. */
function measureBytes({ text }: SectionContent): number {
  return Buffer.byteLength(text) + SEPARATOR.length;
}

function formatSection<Subject>(section: BriefingSection<Subject>, content: SectionContent): RenderedSection<Subject> {
  return { ...content, section, text: `# ${section.title}\n\n${content.text}\n\n_Blind spot: ${section.limitation}_` };
}

/** Truncates `text` to `maxBytes`, at a line end if possible. Drops `onDelivered`, because the delivery is partial. */
function truncateContent({ text, callsForAction = false }: SectionContent, maxBytes: number): SectionContent {
  const buffer = new Uint8Array(Math.max(0, maxBytes - TRUNCATION_NOTICE.length));
  const maxLength = new TextEncoder().encodeInto(text, buffer).read;
  const lineEnd = text.lastIndexOf('\n', maxLength);
  return { text: text.slice(0, lineEnd > maxLength / 2 ? lineEnd : maxLength) + TRUNCATION_NOTICE, callsForAction };
}

function sumNumbers(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
