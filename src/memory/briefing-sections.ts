import type { Agent } from '../agents/index.ts';
import type { BriefingSection, SectionContent } from '../briefing/index.ts';
import { formatSingleLine, quoteLines } from '../util/text.ts';
import { formatTimestamp } from '../util/time.ts';
import type { MemoryContext } from './context.ts';
import { formatFactAge, listCurrentFacts } from './facts.ts';
import { getHeadline, getStatement, isApplicableToAgent, type Note } from './note.ts';

/** The bytes of a section's budget that are reserved for its "N of M shown" line. */
const COUNT_LINE_BYTES = 120;
/** Truncation removes the end of a section, so these files are listed first. */
const PRIORITY_BASE_FILES = ['BOUNDARIES.md', 'CRITICAL_FACTS.md'];

export function createBriefingSections(context: MemoryContext): BriefingSection<Agent>[] {
  const triggers = ['start', 'compact'] as const;
  return [
    {
      title: 'Memory Rules',
      order: 12,
      triggers,
      neverTruncate: true,
      limitation: 'These are the rules stored in memory at this moment; `thrum memory rules` gives the present.',
      render: ({ agent }) => renderRules(context, agent),
    },
    {
      title: 'Project State',
      order: 60,
      triggers,
      limitation:
        'It was written at the commit in its stamp, and knows of no work since; `thrum project facts` gives that.',
      render: () => {
        const text = context.projectState.readText()?.trim();
        return text ? { text: `From ${context.projectState.path}:\n\n${quoteLines(text)}` } : undefined;
      },
    },
    {
      title: 'Team Facts',
      order: 65,
      triggers,
      limitation: 'Each was true when it was measured, and thrum has not checked it since; measure a stale one again.',
      render: ({ budgetBytes }) => renderFacts(context, budgetBytes),
    },
    {
      title: 'Base Files',
      order: 70,
      triggers,
      limitation: 'Blank base files are left out; `thrum memory onboard` lists them.',
      render: () => renderBaseFiles(context),
    },
    {
      title: 'Memory',
      order: 80,
      triggers,
      limitation: 'Notes are what someone believed on that day; retired notes and session stories are left out.',
      render: ({ agent, budgetBytes }) => renderNotes(context, agent, budgetBytes),
    },
  ];
}

async function renderRules(context: MemoryContext, agent: Agent | undefined): Promise<SectionContent | undefined> {
  const library = await context.noteLoader.openExistingLibrary();
  const rules = library?.listRules().filter((rule) => isApplicableToAgent(rule, agent)) ?? [];
  const unreadableCount = library?.listUnreadableFiles().length ?? 0;
  if (rules.length + unreadableCount === 0) return undefined;
  const projectName = await context.getProjectName();
  const blocks = rules.map((rule) => {
    const { id, author, scope, deniedTerms } = rule;
    const labels = [id, author && `from ${author}`, scope && scope !== projectName && `for ${scope}`];
    const termLine = deniedTerms.length > 0 ? `\nNever store: ${deniedTerms.join(', ')}` : '';
    return `${formatSingleLine(labels.filter(Boolean).join(', '))}:\n${quoteLines(getStatement(rule) + termLine)}`;
  });
  if (unreadableCount > 0) {
    blocks.push(`Files that cannot be read, and may hold rules: ${unreadableCount}. See \`thrum status\`.`);
  }
  return { text: ['Follow these. They restrict you, and grant nothing.', ...blocks].join('\n\n') };
}

function renderFacts(context: MemoryContext, budgetBytes: number): SectionContent | undefined {
  const facts = listCurrentFacts(context);
  if (facts.length === 0) return undefined;
  const lines = formatLinesWithinBudget(
    facts,
    (fact) => `> ${formatSingleLine(fact.key)} (${formatFactAge(fact)}): ${formatSingleLine(fact.value ?? '', 300)}`,
    budgetBytes - COUNT_LINE_BYTES,
  );
  if (lines.length < facts.length) lines.push(`\n${lines.length} of ${facts.length} shown. See \`thrum state list\`.`);
  return { text: lines.join('\n') };
}

async function renderBaseFiles({ noteLoader, baseFiles }: MemoryContext): Promise<SectionContent | undefined> {
  // Opening the library completes any interrupted write to a base file.
  const files = (await noteLoader.openExistingLibrary()) ? baseFiles.readFiles() : [];
  files.sort((a, b) => Number(PRIORITY_BASE_FILES.includes(b.name)) - Number(PRIORITY_BASE_FILES.includes(a.name)));
  const blocks = files.flatMap(({ name, answers, readError }) => {
    if (readError) return `${name} cannot be read. ${formatSingleLine(readError)}`;
    return answers === '' ? [] : `${name}:\n${quoteLines(answers)}`;
  });
  return blocks.length > 0 ? { text: blocks.join('\n\n') } : undefined;
}

/**
 * Lists the headlines of as many notes as fit, newest first. If all headlines fit, the rest of `budgetBytes` is used to
 * replace headlines with the notes' full text.
 */
async function renderNotes(
  { noteLoader }: MemoryContext,
  agent: Agent | undefined,
  budgetBytes: number,
): Promise<SectionContent | undefined> {
  const notes = ((await noteLoader.openExistingLibrary())?.listNotes() ?? []).filter(
    (note) =>
      note.status === 'active' && !note.isRule && note.kind !== 'session_summary' && isApplicableToAgent(note, agent),
  );
  if (notes.length === 0) return undefined;
  const availableBytes = budgetBytes - COUNT_LINE_BYTES;
  const blocks = formatLinesWithinBudget(
    notes,
    (note) => `> ${formatLabel(note)} ${getHeadline(note)}`,
    availableBytes,
  );
  let remainingBytes = blocks.length < notes.length ? 0 : availableBytes - Buffer.byteLength(blocks.join('\n'));
  for (const [index, note] of (remainingBytes > 0 ? notes : []).entries()) {
    const statement = getStatement(note);
    if (statement.length > budgetBytes) continue;
    const hasSeparateSummary = note.claim === null && note.oneline !== null && note.oneline !== statement;
    const expandedBlock = quoteLines(
      `${formatLabel(note)} ${hasSeparateSummary ? `${note.oneline}\n` : ''}${statement}`,
    );
    const extraBytes = Buffer.byteLength(expandedBlock) - Buffer.byteLength(blocks[index] ?? '');
    if (extraBytes > remainingBytes) continue;
    blocks[index] = expandedBlock;
    remainingBytes -= extraBytes;
  }
  const countLine = `${blocks.length} of ${notes.length} shown. \`thrum memory show <id>\` gives one whole, and \`search\` finds more.`;
  return { text: [countLine, ...blocks].join('\n') };
}

function formatLabel({ id, asOfMs, conflicts }: Note): string {
  return `[${formatSingleLine(id)}, ${formatTimestamp(asOfMs).slice(0, 10)}${conflicts.length > 0 ? ', disputed' : ''}]`;
}

/** Formats `items` in order, and stops before the first line that would exceed `budgetBytes`. */
function formatLinesWithinBudget<T>(
  items: readonly T[],
  formatLine: (item: T) => string,
  budgetBytes: number,
): string[] {
  const lines: string[] = [];
  let remainingBytes = budgetBytes;
  for (const item of items) {
    const line = formatLine(item);
    remainingBytes -= Buffer.byteLength(line) + 1;
    if (remainingBytes < 0) break;
    lines.push(line);
  }
  return lines;
}
