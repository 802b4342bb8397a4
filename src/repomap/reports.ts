// The map's headline and the brief for a file, which both commands and briefings print.
import { z } from 'zod';
import { formatCount, formatList, formatSingleLine } from '../util/text.ts';
import { agentChangeSchema } from './agent-changes.ts';
import type { RepomapContext } from './context.ts';
import {
  type BlindSpots,
  createFileReportSchema,
  createFreshnessSchema,
  type Freshness,
  type MapSummary,
} from './schemas.ts';

export const MAP_LIMITATION =
  'Only import statements are seen, not dependency injection, config, generated code or calls between services. Finding nothing proves nothing.';
export const BRIEF_LIMITATION =
  "Importers, ripple and tests are lower bounds: computed imports, other languages, uses within a Go package and tests that run a program are not seen, nor is work outside agents' worktrees.";

const MAX_LANGUAGE_COUNT = 4;
const MAX_PATH_LENGTH = 80;

export function createFileBriefSchema() {
  return createFileReportSchema().extend({
    ...createFreshnessSchema().shape,
    rules: z.array(z.object({ id: z.string(), text: z.string() })),
    changed_by: z.array(agentChangeSchema),
  });
}

export type FileBrief = z.output<ReturnType<typeof createFileBriefSchema>>;

/** Returns one brief for each of `paths`: its map report, its memory rules, and other agents' changes to it. */
export async function buildFileBriefs(
  { mapper, changeFinder, memory, agents }: RepomapContext,
  worktree: string,
  paths: readonly string[],
): Promise<FileBrief[]> {
  const [{ summary, fileReports }, changes, rules] = await Promise.all([
    mapper.runQuery({ worktree, paths: [...paths] }),
    Promise.all(paths.map((path) => changeFinder.listChanges(path, worktree))),
    Promise.all(paths.map((path) => memory.listRulesForPath(path, agents.findAgentByWorktree(worktree)))),
  ]);
  const { commit, dirty, stale, blind_spots } = summary;
  return fileReports.map((report, index) => ({
    ...report,
    commit,
    dirty,
    stale,
    rules: rules[index] ?? [],
    changed_by: changes[index] ?? [],
    blind_spots,
  }));
}

/** Returns the text of `brief`, with at most `maxItemCount` items in each list. */
export function formatFileBrief(brief: FileBrief, maxItemCount: number): string {
  const { path, unread, in_map, imported_by, ripple, tests, rules, changed_by } = brief;
  // A hub can have thousands of importers, so only the printed paths are sanitized.
  const formatPathList = (paths: string[]): string =>
    formatList(
      paths.map((item, index) => (index < maxItemCount ? formatSingleLine(item) : item)),
      maxItemCount,
    );
  const knownChanges = changed_by
    .filter(({ change }) => change !== 'unknown')
    .map(({ agent_id, change, state }) => `${agent_id} (${change}, ${state})`);
  const unknownAgentIds = changed_by.filter(({ change }) => change === 'unknown').map(({ agent_id }) => agent_id);
  const dependentLines = [
    imported_by.length > 0
      ? `Imported by ${formatCount(imported_by.length, 'file')}: ${formatPathList(imported_by)}.`
      : 'Imported by: none seen.',
    ripple.files > 0
      ? `A change ripples to at least ${formatCount(ripple.files, 'file')}, ${formatCount(ripple.depth, 'step')} deep.`
      : 'Ripple: none seen.',
    tests.length > 0
      ? `Reached by ${formatCount(tests.length, 'test')}: ${formatPathList(tests)}.`
      : 'Tests that reach it: none seen.',
  ];
  return [
    `File ${formatSingleLine(path, 500)}. ${formatFreshness(brief)}`,
    ...(in_map
      ? dependentLines
      : [`It is not in the map, which cannot certify what depends on it: ${formatSingleLine(unread ?? '')}.`]),
    ...(in_map && unread ? [`Its own imports are not known: ${formatSingleLine(unread)}.`] : []),
    `Other agents that have changed it: ${formatList(knownChanges, maxItemCount) || 'none seen'}.`,
    ...(unknownAgentIds.length > 0
      ? [`Could not look at the work of: ${formatList(unknownAgentIds, maxItemCount)}.`]
      : []),
    rules.length > 0 ? 'Memory rules that apply:' : 'Memory rules that apply: none found.',
    ...rules.slice(0, maxItemCount).map(({ id, text }) => `- ${formatSingleLine(text, 400)} (${id})`),
    ...(rules.length > maxItemCount ? [`${maxItemCount} of ${rules.length} shown.`] : []),
  ].join('\n');
}

export function formatHeadline(summary: MapSummary): string {
  const { node_count, edge_count, orphan_count, excluded_count, hubs, suspect_count, cannot_certify_count } = summary;
  const counts = `${formatCount(node_count, 'node')}, ${formatCount(edge_count, 'edge')}, ${formatCount(orphan_count, 'orphan')}, ${formatCount(excluded_count, 'excluded file')}.`;
  const hubList = hubs.map(({ path, importers }) => `${formatShortPath(path)} (${importers})`).join(', ');
  return [
    formatFreshness(summary),
    node_count === 0 ? `${counts} With no nodes, the map cannot certify anything.` : counts,
    `Top hubs by importers, a lower bound: ${hubList || 'none seen'}.`,
    `Gates and imports: ${suspect_count} suspect, ${cannot_certify_count} that thrum cannot certify (\`thrum broken-chains\`).`,
    formatBlindSpots(summary.blind_spots),
    'Before you change a file, run `thrum brief <file>`.',
  ].join('\n');
}

export function formatFreshness({ commit, dirty, stale }: Freshness): string {
  const line = `Mapped at ${commit ? `commit ${formatShortCommit(commit)}` : 'no commit'}, ${dirty ? 'dirty' : 'not dirty'}.`;
  return stale ? `${line} STALE: HEAD has moved since.` : line;
}

export function formatBlindSpots({ computed_imports, languages_not_parsed, failed_files }: BlindSpots): string {
  const languages = Object.entries(languages_not_parsed).sort(
    ([nameA, countA], [nameB, countB]) => countB - countA || (nameA < nameB ? -1 : 1),
  );
  const fileCount = languages.reduce((sum, [, count]) => sum + count, 0);
  const items = languages.slice(0, MAX_LANGUAGE_COUNT).map(([name, count]) => `${name} ${count}`);
  const breakdown = fileCount === 0 ? '' : ` (${items.join(', ')}${languages.length > items.length ? ', …' : ''})`;
  return `Blind spots: ${formatCount(computed_imports, 'computed import')}, ${formatCount(fileCount, 'file')} in languages not parsed${breakdown}, ${formatCount(failed_files, 'file')} that failed to parse.`;
}

export function formatShortCommit(commit: string): string {
  return commit.slice(0, 7);
}

/** Returns `path` on one line. A long path is truncated at its start, so that the file name is kept. */
export function formatShortPath(path: string): string {
  if (path.length <= MAX_PATH_LENGTH) return formatSingleLine(path);
  return formatSingleLine(`…${path.slice(1 - MAX_PATH_LENGTH).replace(/^[\uDC00-\uDFFF]/, '')}`);
}
