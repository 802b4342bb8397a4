// Resolves the imports of scanned files, and builds and queries the resulting graph.
import { memoizeByKey } from '../../util/memoize.ts';
import { getLanguageName, type LanguageName, loadLanguage } from '../languages/index.ts';
import {
  createUncertainProblem,
  type Problem,
  type Resolution,
  type Resolver,
  type Scan,
  type SourceTree,
} from '../languages/language.ts';
import { type Dialect, getBaseName, getDirectory, isTestPath } from '../languages/paths.ts';
import type { BlindSpots, FileReport, Graph, MapSummary } from '../schemas.ts';
import type { TreeFile } from './tree-reader.ts';

export interface FileEntry {
  file: TreeFile;
  /** Set for a file that was scanned. `resolutions` has the same indexes as `scan.specifiers`. */
  source?: { dialect: Dialect; scan: Scan; resolutions: (Resolution | undefined)[] };
  exclusionReason?: string;
  unparsedLanguage?: string;
}

type FileEntries = ReadonlyMap<string, FileEntry>;

export interface ImportGraph extends Pick<Graph, 'orphans' | 'excluded' | 'failed'> {
  /** Every node is a key of both `imports` and `importers`. */
  imports: Map<string, string[]>;
  importers: Map<string, string[]>;
  edgeCount: number;
  hubs: MapSummary['hubs'];
  blindSpots: BlindSpots;
  unresolvedImports: { file: string; specifier: string; problem: Problem }[];
}

const HUB_COUNT = 5;

/**
 * Returns whether a change to `path` can affect any import. A tsconfig can extend any JSON file, so every JSON file
 * qualifies.
 */
export function affectsResolution(path: string): boolean {
  return /\.jsonc?$|(^|\/)(pnpm-workspace\.yaml|go\.mod)$/.test(path);
}

/**
 * Resolves each import that has no resolution. Each call creates new resolvers, because a resolver caches file system
 * reads.
 */
export async function resolveImports(entries: FileEntries, tree: SourceTree): Promise<void> {
  const resolvers = new Map<LanguageName, Resolver>();
  for (const [path, { source }] of entries) {
    if (!source) continue;
    const { dialect, scan, resolutions } = source;
    if (resolutions.length === scan.specifiers.length && !resolutions.includes(undefined)) continue;
    const language = getLanguageName(dialect);
    const resolveImport = resolvers.get(language) ?? (await loadLanguage(language)).createResolver(tree);
    resolvers.set(language, resolveImport);
    source.resolutions = scan.specifiers.map(
      (specifier, index) => resolutions[index] ?? resolveImport(path, specifier),
    );
  }
}

export function clearAllResolutions(entries: FileEntries): void {
  for (const { source } of entries.values()) if (source) source.resolutions = [];
}

/**
 * Clears each resolution that adding or removing `paths` can change. Keeps the resolutions of `node:` imports, and of
 * relative imports whose target has a stem that occurs in no segment of `paths`.
 */
export function clearAffectedResolutions(entries: FileEntries, paths: readonly string[]): void {
  const getStem = memoizeByKey((path) => getBaseName(path).split('.')[0] ?? '');
  const affectedStems = new Set(paths.flatMap((path) => path.split('/').map(getStem)));
  const isStillValid = (specifier: string, resolution: Resolution | undefined): boolean => {
    if (specifier.startsWith('node:')) return true;
    const target = resolution?.targets?.[0];
    if (!target || !/^\.\.?\//.test(specifier)) return false;
    return getStem(target) === getStem(specifier) && !affectedStems.has(getStem(target));
  };
  for (const { source } of entries.values()) {
    if (!source) continue;
    source.resolutions = source.scan.specifiers.map((specifier, index) => {
      const resolution = source.resolutions[index];
      return isStillValid(specifier, resolution) ? resolution : undefined;
    });
  }
}

/** Builds the graph whose nodes are the scanned files of `entries` and the files that those import. */
export function buildImportGraph(entries: FileEntries): ImportGraph {
  const imports = new Map<string, string[]>();
  const importers = new Map<string, string[]>();
  const excluded: Graph['excluded'] = [];
  const failed: Graph['failed'] = [];
  const unresolvedImports: ImportGraph['unresolvedImports'] = [];
  const unparsedCounts: Record<string, number> = {};
  let edgeCount = 0;
  let computedCount = 0;
  const ensureNode = (path: string): void => {
    if (importers.has(path)) return;
    importers.set(path, []);
    imports.set(path, []);
  };
  for (const [path, { source, unparsedLanguage, exclusionReason }] of entries) {
    if (exclusionReason) excluded.push({ path, reason: exclusionReason });
    if (unparsedLanguage) unparsedCounts[unparsedLanguage] = (unparsedCounts[unparsedLanguage] ?? 0) + 1;
    if (!source) continue;
    const { scan, resolutions } = source;
    if (scan.parseError) failed.push({ path, reason: scan.parseError });
    computedCount += scan.computedCount ?? 0;
    ensureNode(path);
    const importedPaths = imports.get(path) as string[];
    for (const [index, { targets = [], problem } = {}] of resolutions.entries()) {
      for (const target of targets) {
        ensureNode(target);
        const targetImporters = importers.get(target) as string[];
        if (target === path || targetImporters.at(-1) === path) continue;
        targetImporters.push(path);
        importedPaths.push(target);
      }
      if (!problem) continue;
      const specifier = scan.specifiers[index] as string;
      const isOptional = scan.optionalSpecifiers?.includes(specifier);
      unresolvedImports.push({
        file: path,
        specifier,
        problem: isOptional ? createUncertainProblem(`${problem.reason}, but the code allows for that`) : problem,
      });
    }
    edgeCount += importedPaths.length;
  }
  const orphans = [...importers.keys()].filter((path) => !importers.get(path)?.length && !imports.get(path)?.length);
  const blindSpots = {
    computed_imports: computedCount,
    languages_not_parsed: unparsedCounts,
    failed_files: failed.length,
  };
  const hubs = findHubs(importers);
  return { imports, importers, edgeCount, orphans, hubs, excluded, failed, blindSpots, unresolvedImports };
}

export function serializeGraph({ imports, orphans, excluded, failed }: ImportGraph): Graph {
  const nodes = [...imports.keys()].sort();
  const comparePaths = (a: { path: string }, b: { path: string }): number => (a.path < b.path ? -1 : 1);
  return {
    nodes,
    edges: nodes.flatMap((from) => (imports.get(from) ?? []).toSorted().map((to) => ({ from, to }))),
    orphans: orphans.toSorted(),
    excluded: excluded.toSorted(comparePaths),
    failed: failed.toSorted(comparePaths),
  };
}

/** Returns the report for `path`, from a breadth-first search of its importers. */
export function buildFileReport(path: string, graph: ImportGraph, entry: FileEntry | undefined): FileReport {
  const { imports, importers } = graph;
  const visited = new Set([path]);
  const tests: string[] = [];
  let depth = -1;
  for (let frontier = [path]; frontier.length > 0; depth++) {
    const nextFrontier: string[] = [];
    for (const file of frontier) {
      for (const importer of importers.get(file) ?? []) {
        if (visited.has(importer)) continue;
        visited.add(importer);
        nextFrontier.push(importer);
      }
    }
    for (const test of nextFrontier.filter(isTestPath).sort()) tests.push(test);
    frontier = nextFrontier;
  }
  return {
    path,
    exists: entry !== undefined,
    unread: getUnreadReason(entry),
    in_map: importers.has(path),
    imports: (imports.get(path) ?? []).toSorted(),
    imported_by: (importers.get(path) ?? []).toSorted(),
    ripple: { files: visited.size - 1, depth },
    tests,
  };
}

function getUnreadReason(entry: FileEntry | undefined): string | null {
  if (!entry) return 'it does not exist, or git ignores it';
  if (entry.exclusionReason) return `it is ${entry.exclusionReason}`;
  if (!entry.source) return `${entry.unparsedLanguage ?? 'this kind of file'} is not parsed`;
  const { parseError } = entry.source.scan;
  return parseError ? `it failed to parse (${parseError})` : null;
}

/**
 * Returns the `HUB_COUNT` files with the most importers. Go imports entire packages, so at most one file of each Go
 * package is listed.
 */
function findHubs(importers: ReadonlyMap<string, string[]>): MapSummary['hubs'] {
  const getImportUnit = (path: string): string => (path.endsWith('.go') ? `${getDirectory(path)}/` : path);
  let hubs: MapSummary['hubs'] = [];
  for (const [path, { length }] of importers) {
    if (length < (hubs[HUB_COUNT - 1]?.importers ?? 1)) continue;
    hubs = [...hubs, { path, importers: length }]
      .sort((a, b) => b.importers - a.importers || (a.path < b.path ? -1 : 1))
      .filter((hub, rank, all) => all.findIndex(({ path }) => getImportUnit(path) === getImportUnit(hub.path)) === rank)
      .slice(0, HUB_COUNT);
  }
  return hubs;
}
