import { join } from 'node:path';
import { z } from 'zod';
import { findRelativePath } from '../briefing/index.ts';
import type { Call } from '../framework/call.ts';
import { defineOperation } from '../framework/operation.ts';
import { getErrorMessage, ThrumError } from '../util/errors.ts';
import { isInside, statIfExists } from '../util/files.ts';
import { formatSingleLine } from '../util/text.ts';
import type { RepomapContext } from './context.ts';
import {
  BRIEF_LIMITATION,
  buildFileBriefs,
  createFileBriefSchema,
  type FileBrief,
  formatBlindSpots,
  formatFileBrief,
  formatFreshness,
  formatHeadline,
  MAP_LIMITATION,
} from './reports.ts';
import {
  createFreshnessSchema,
  createGraphSchema,
  createReferenceCheckSchema,
  createReviewTierSchema,
  createSummarySchema,
  type Finding,
  type Graph,
  type ReferenceCheck,
  type ReviewTier,
} from './schemas.ts';

const REFERENCE_CHECK_LIMITATION = 'Only names are looked up. A gate whose files all exist may still check nothing.';
const MAX_BRIEF_ITEM_COUNT = 30;
const MAX_UNCERTAIN_ROW_COUNT = 20;

export const fileArgumentSchema = z
  .string()
  .min(1)
  .describe('a path relative to the current directory or to the worktree root');

const mapOperation = defineOperation({
  name: 'map',
  group: 'code',
  summary: "Print this worktree's import graph",
  example: 'thrum map --json',
  access: 'any',
  preApproved: true,
  input: z.object({}),
  output: () => createGraphSchema().extend({ ...createSummarySchema().shape, fence: z.string() }),
  run: async ({ mapper, agents }: RepomapContext, call) => {
    const { summary, graph } = await mapper.runQuery({ worktree: agents.resolveCheckout(call), includeGraph: true });
    return { ...(graph as Graph), ...summary, fence: MAP_LIMITATION };
  },
  format: (map, style) => {
    const rows = [
      ...map.edges.map(({ from, to }) => `${from} -> ${to}`),
      ...map.orphans.map((path) => `${path} (orphan)`),
      ...map.excluded.map(({ path, reason }) => `${path} (excluded: ${reason})`),
      ...map.failed.map(({ path, reason }) => `${path} (failed: ${reason})`),
    ];
    return style.text([formatHeadline(map), map.fence, '', ...rows].join('\n'));
  },
});

const briefOperation = defineOperation({
  name: 'brief',
  group: 'code',
  summary: 'Before you change a file: its importers, tests and rules, and who else has changed it',
  example: 'thrum brief src/server.ts',
  access: 'any',
  preApproved: true,
  mcp: { tool: 'brief', readOnly: true },
  input: z.object({ file: fileArgumentSchema }),
  positionals: ['file'],
  output: () => createFileBriefSchema().extend({ fence: z.string() }),
  run: async (context: RepomapContext, call, { file }) => {
    const worktree = context.agents.resolveCheckout(call);
    const path = resolveFileArgument(call, worktree, file);
    const [brief] = (await buildFileBriefs(context, worktree, [path])) as [FileBrief];
    // A file that only another agent has created still has a useful brief.
    if (!statIfExists(join(worktree, path)) && brief.changed_by.every(({ change }) => change === 'unknown')) {
      throw new ThrumError(
        'no_such_file',
        `File ${path} does not exist in ${worktree}.`,
        '`thrum map` lists the files.',
      );
    }
    return { ...brief, fence: BRIEF_LIMITATION };
  },
  format: (brief, style) =>
    style.text(
      [formatFileBrief(brief, MAX_BRIEF_ITEM_COUNT), formatBlindSpots(brief.blind_spots), brief.fence].join('\n'),
    ),
});

const referenceCheckOperation = defineOperation({
  name: 'broken-chains',
  group: 'code',
  summary: 'Find scripts, CI steps, hooks, make targets and imports whose target does not exist',
  example: 'thrum broken-chains',
  access: 'any',
  preApproved: true,
  input: z.object({}),
  output: () =>
    createFreshnessSchema().extend({
      ...createReferenceCheckSchema().shape,
      suspect_count: z.number(),
      cannot_certify_count: z.number(),
      fence: z.string(),
    }),
  run: async ({ mapper, agents }: RepomapContext, call) => {
    const result = await mapper.runQuery({ worktree: agents.resolveCheckout(call), includeReferenceCheck: true });
    const { commit, dirty, stale, suspect_count, cannot_certify_count, blind_spots } = result.summary;
    const findings = result.referenceCheck as ReferenceCheck;
    const counts = { suspect_count, cannot_certify_count };
    return { commit, dirty, stale, ...counts, ...findings, blind_spots, fence: REFERENCE_CHECK_LIMITATION };
  },
  format: (output) => {
    const { suspects, cannot_certify: uncertain } = output;
    const formatRow = ({ file, kind, name, reason }: Finding): string =>
      `  ${formatSingleLine(`${file}: ${kind} "${name}": ${reason}`, 600)}`;
    const uncertainRows = uncertain.slice(0, MAX_UNCERTAIN_ROW_COUNT).map(formatRow);
    if (uncertain.length > MAX_UNCERTAIN_ROW_COUNT) {
      uncertainRows.push(`  ${MAX_UNCERTAIN_ROW_COUNT} of ${uncertain.length} shown; --json has all.`);
    }
    return [
      formatFreshness(output),
      `${suspects.length} suspect, ${uncertain.length} that thrum cannot certify, ${output.gates_found} whose references all exist.`,
      ...(suspects.length > 0 ? ['', 'Suspect:', ...suspects.map(formatRow)] : []),
      ...(uncertain.length > 0 ? ['', 'Cannot certify:', ...uncertainRows] : []),
      '',
      formatBlindSpots(output.blind_spots),
      output.fence,
    ].join('\n');
  },
});

const reviewTierOperation = defineOperation({
  name: 'review-tier',
  group: 'finish',
  summary: 'Print the level of review that your change needs: low or high',
  example: 'thrum review-tier --base origin/main',
  access: 'any',
  preApproved: true,
  input: z.object({ base: z.string().min(1).optional().describe('the ref to compare with (the merge target)') }),
  output: createReviewTierSchema,
  run: async (context: RepomapContext, call, { base }) => {
    const { computeReviewTier } = await import('./review/index.ts');
    const result = await computeReviewTier(context, context.agents.resolveCheckout(call), base).catch(
      (error): ReviewTier => ({
        tier: 'high',
        reasons: [`The change cannot be classified: ${getErrorMessage(error)}`],
      }),
    );
    call.report(result.reasons.join('\n'));
    return result;
  },
  format: ({ tier }) => tier,
});

export const repomapOperations = [mapOperation, briefOperation, referenceCheckOperation, reviewTierOperation];

/**
 * Returns `file` relative to `worktree`. Resolves `file` against the caller's directory and then against `worktree`, so
 * that a path that thrum printed is valid in any subdirectory. The file need not exist.
 */
export function resolveFileArgument({ caller }: Call, worktree: string, file: string): string {
  const baseDirectories = isInside(caller.cwd, worktree) ? [caller.cwd, worktree] : [worktree];
  const candidates = baseDirectories.flatMap((directory) => findRelativePath(worktree, directory, file) ?? []);
  const path = candidates.find((candidate) => statIfExists(join(worktree, candidate))) ?? candidates[0];
  if (path === undefined) {
    throw new ThrumError(
      'outside_worktree',
      `The path "${file}" does not resolve to a file inside the worktree ${worktree}.`,
      'Pass a path relative to the current directory or to the worktree root.',
    );
  }
  if (statIfExists(join(worktree, path))?.isDirectory()) {
    throw new ThrumError(
      'not_a_file',
      `The path "${file}" is a directory; expected a file.`,
      'Pass a file in that directory, or see `thrum map`.',
    );
  }
  return path;
}
