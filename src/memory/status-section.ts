import { z } from 'zod';
import { defineStatusSection } from '../framework/module.ts';
import { formatCount, formatSingleLine } from '../util/text.ts';
import { BASE_FILE_NAMES, type BaseFile, listReadErrors } from './base-files.ts';
import type { MemoryContext } from './context.ts';
import { listCurrentFacts } from './facts.ts';
import { extractLinks, normalizeReference } from './note.ts';
import type { NoteLibrary } from './notes/library.ts';
import { type FileProblem, fileProblemSchema } from './schemas.ts';

const RECOMMENDED_MAX_BYTES = { rule: 6000, fact: 12_000 } as const;
const RULE_BASE_FILES = ['BOUNDARIES.md', 'PREFERENCES.md'];
/** The maximum number of warnings that are printed in each category. */
const MAX_PRINTED_COUNT = 5;

const buildStatusSchema = () =>
  z.object({
    notes: z.number(),
    rules: z.number(),
    proposals: z.number(),
    facts: z.number(),
    stale_facts: z.number(),
    problems: z.array(fileProblemSchema),
    dead_links: z.array(z.object({ note: z.string(), target: z.string() })),
    oversized: z.array(
      z.object({ path: z.string(), type: z.enum(['rule', 'fact']), bytes: z.number(), limit: z.number() }),
    ),
  });

type MemoryStatus = z.output<ReturnType<typeof buildStatusSchema>>;

export const memoryStatusSection = defineStatusSection({
  name: 'memory',
  order: 60,
  output: buildStatusSchema,
  read: async (context: MemoryContext) => {
    const library = await context.noteLoader.openExistingLibrary();
    const baseFiles = library ? context.baseFiles.readFiles() : [];
    const facts = listCurrentFacts(context);
    return {
      notes: library?.listNotes().filter(({ status }) => status === 'active').length ?? 0,
      rules: library?.listRules().length ?? 0,
      proposals: context.proposalTable.listIds().length,
      facts: facts.length,
      stale_facts: facts.filter(({ stale }) => stale).length,
      problems: library ? listProblems(library, baseFiles) : [],
      dead_links: library ? findDeadLinks(library, baseFiles) : [],
      oversized: library ? findOversizedFiles(library, baseFiles) : [],
    };
  },
  format: ({ notes, rules, proposals, facts, stale_facts, problems, dead_links, oversized }, style) => {
    const warnings = [
      problems.map(({ path, problem }) => `${path}: ${problem}`),
      dead_links.map(({ note, target }) => `${note} has a dead link: [[${target}]]`),
      oversized.map(
        ({ path, type, bytes, limit }) => `${path} has ${bytes} bytes; expected at most ${limit} for a ${type}`,
      ),
    ].flatMap((lines) => {
      const omittedCount = lines.length - MAX_PRINTED_COUNT;
      if (omittedCount <= 0) return lines;
      return [...lines.slice(0, MAX_PRINTED_COUNT), `and ${omittedCount} more, in \`thrum status --json\``];
    });
    if (notes + proposals + facts + warnings.length === 0) return '';
    const counts = [
      `${formatCount(notes, 'note')} (${formatCount(rules, 'rule')})`,
      facts > 0 && `${formatCount(facts, 'team fact')} (${stale_facts} stale)`,
      proposals > 0 && `${formatCount(proposals, 'proposal')} to decide`,
    ];
    const warningLines = warnings.map((warning) => `  ${style.colorize('yellow', formatSingleLine(warning, 600))}`);
    return [`Memory: ${counts.filter(Boolean).join(', ')}`, ...warningLines].join('\n');
  },
});

function listProblems(library: NoteLibrary, baseFiles: readonly BaseFile[]): FileProblem[] {
  return [
    ...library.listUnreadableFiles(),
    ...listReadErrors(baseFiles),
    ...library
      .listNotes()
      .flatMap((note) => note.warnings.map((problem) => ({ path: library.getNotePath(note), problem }))),
  ];
}

function findDeadLinks(library: NoteLibrary, baseFiles: readonly BaseFile[]): MemoryStatus['dead_links'] {
  const baseFileNames = BASE_FILE_NAMES.map(normalizeReference);
  const isDeadLink = (target: string): boolean =>
    library.findNotes(target).every(({ status }) => status === 'excluded') &&
    !baseFileNames.includes(normalizeReference(target));
  return [
    ...library.listNotes().filter(({ links, status }) => links.length > 0 && status === 'active'),
    ...baseFiles.map(({ name, answers }) => ({ id: name, links: extractLinks(answers) })),
  ].flatMap(({ id, links }) => links.filter(isDeadLink).map((target) => ({ note: id, target })));
}

function findOversizedFiles(library: NoteLibrary, baseFiles: readonly BaseFile[]): MemoryStatus['oversized'] {
  const largeNotes = library
    .listNotes()
    .filter(({ byteCount }) => byteCount > RECOMMENDED_MAX_BYTES.rule)
    .filter(({ status, kind }) => status === 'active' && kind !== 'session_summary');
  return [
    ...largeNotes.map((note) => ({ ...note, path: library.getNotePath(note) })),
    ...baseFiles.map((file) => ({ ...file, isRule: RULE_BASE_FILES.includes(file.name) })),
  ].flatMap(({ path, byteCount, isRule }) => {
    const type = isRule ? 'rule' : 'fact';
    const limit = RECOMMENDED_MAX_BYTES[type];
    return byteCount > limit ? [{ path, type, bytes: byteCount, limit }] : [];
  });
}
