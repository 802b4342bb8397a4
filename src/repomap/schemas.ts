// The results of the repo map, and the messages of the mapper process. Paths are relative to the worktree root.
// The mapper must import only types from this file, so that its bundle does not include zod.
import { z } from 'zod';

const blindSpotsSchema = z
  .object({
    computed_imports: z.number(),
    languages_not_parsed: z.record(z.string(), z.number()).describe('the number of files in each language'),
    failed_files: z.number(),
  })
  .meta({ id: 'BlindSpots' });

export function createFreshnessSchema() {
  return z.object({
    commit: z.string().nullable().describe('the HEAD commit, or null before the first commit'),
    dirty: z.boolean(),
    stale: z.boolean().describe('whether HEAD moved while the worktree was being read'),
    blind_spots: blindSpotsSchema,
  });
}

export function createSummarySchema() {
  return createFreshnessSchema().extend({
    node_count: z.number(),
    edge_count: z.number(),
    orphan_count: z.number(),
    excluded_count: z.number(),
    hubs: z.array(z.object({ path: z.string(), importers: z.number() })),
    suspect_count: z.number(),
    cannot_certify_count: z.number(),
  });
}

export function createGraphSchema() {
  const skippedFiles = z.array(z.object({ path: z.string(), reason: z.string() }));
  return z.object({
    nodes: z.array(z.string()),
    edges: z.array(z.object({ from: z.string(), to: z.string() })),
    orphans: z.array(z.string()),
    excluded: skippedFiles,
    failed: skippedFiles,
  });
}

export function createReferenceCheckSchema() {
  const findings = z.array(
    z.object({
      kind: z.enum(['package script', 'CI step', 'git hook', 'make target', 'import']),
      file: z.string(),
      name: z.string().describe('the name of the script, step, hook or target, or the import specifier'),
      reason: z.string(),
    }),
  );
  return z.object({
    suspects: findings,
    cannot_certify: findings,
    gates_found: z.number().describe('the number of scripts, steps, hooks and targets whose references all exist'),
  });
}

export function createFileReportSchema() {
  return z.object({
    path: z.string(),
    exists: z.boolean().describe('false if the file is missing or git ignores it'),
    unread: z.string().nullable().describe("the reason why the file's imports are unknown"),
    in_map: z.boolean().describe('whether the file is a node of the import graph'),
    imports: z.array(z.string()),
    imported_by: z.array(z.string()),
    ripple: z
      .object({ files: z.number(), depth: z.number() })
      .describe('the number of transitive importers, and the distance to the farthest one'),
    tests: z.array(z.string()).describe('the test files among the transitive importers, nearest first'),
  });
}

export function createReviewTierSchema() {
  return z.object({ tier: z.enum(['low', 'high']), reasons: z.array(z.string()) });
}

export type Freshness = z.output<ReturnType<typeof createFreshnessSchema>>;
export type MapSummary = z.output<ReturnType<typeof createSummarySchema>>;
export type Graph = z.output<ReturnType<typeof createGraphSchema>>;
export type ReferenceCheck = z.output<ReturnType<typeof createReferenceCheckSchema>>;
export type FileReport = z.output<ReturnType<typeof createFileReportSchema>>;
export type ReviewTier = z.output<ReturnType<typeof createReviewTierSchema>>;
export type BlindSpots = z.output<typeof blindSpotsSchema>;
export type Finding = ReferenceCheck['suspects'][number];

export interface MapQuery {
  worktree: string;
  includeGraph?: boolean;
  includeReferenceCheck?: boolean;
  /** The files for which to return a `FileReport`. */
  paths?: string[];
}

/** The result of a `MapQuery`. All of its fields come from one read of the worktree. */
export interface MapResult {
  summary: MapSummary;
  /** The files with uncommitted changes. A long list is truncated. */
  uncommittedPaths: string[];
  fileReports: FileReport[];
  graph?: Graph;
  referenceCheck?: ReferenceCheck;
}

export interface MapperRequest {
  id: number;
  query: MapQuery;
}

export type MapperResponse = { id: number } & ({ result: MapResult } | { error: string });

/** The mapper's second argument. In `isolate-crashes` mode it identifies the file that crashes the parser. */
export type MapperMode = 'concurrent' | 'isolate-crashes';
