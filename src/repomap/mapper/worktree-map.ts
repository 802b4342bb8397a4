import { awaitAllSettled } from '../../util/async.ts';
import { HookReader, type InstalledHooks, isCheckFile } from '../checks/discovery.ts';
import type { SourceTree } from '../languages/language.ts';
import { findDialect, findUnparsedLanguage, isVendoredPath, MAX_SOURCE_BYTES } from '../languages/paths.ts';
import type { MapQuery, MapResult, ReferenceCheck } from '../schemas.ts';
import {
  affectsResolution,
  buildFileReport,
  buildImportGraph,
  clearAffectedResolutions,
  clearAllResolutions,
  type FileEntry,
  resolveImports,
  serializeGraph,
} from './import-graph.ts';
import { ReferenceChecker } from './reference-checker.ts';
import type { ScanCache } from './scan-cache.ts';
import { type TreeFile, TreeReader, type TreeState } from './tree-reader.ts';

const MAX_UNCOMMITTED_PATH_COUNT = 200;

/** The incremental map of one worktree. Each query reads the worktree's state and recomputes only what has changed. */
export class WorktreeMap {
  readonly indexCopyPath: string;
  readonly #treeReader: TreeReader;
  readonly #hookReader: HookReader;
  readonly #scanCache: ScanCache;
  readonly #referenceChecker = new ReferenceChecker();
  readonly #entries = new Map<string, FileEntry>();
  /**
   * The text of each config file that was read, so that a new timestamp with the same text invalidates no resolution.
   */
  readonly #configTexts = new Map<string, string>();
  #paths = new Set<string>();
  #ignoredPaths = new Set<string>();
  #graph = buildImportGraph(new Map());

  constructor(root: string, indexCopyPath: string, scanCache: ScanCache) {
    this.indexCopyPath = indexCopyPath;
    this.#treeReader = new TreeReader(root, indexCopyPath);
    this.#hookReader = new HookReader(root);
    this.#scanCache = scanCache;
  }

  async runQuery({ paths = [], includeGraph, includeReferenceCheck }: MapQuery): Promise<MapResult> {
    const [state, hooks] = await Promise.all([this.#treeReader.readState(), this.#hookReader.readHooks()]);
    const referenceCheck = await this.#updateMap(state, hooks);
    const graph = this.#graph;
    return {
      summary: {
        commit: state.commit,
        dirty: state.isDirty,
        stale: (await this.#treeReader.readHead()) !== state.commit,
        node_count: graph.imports.size,
        edge_count: graph.edgeCount,
        orphan_count: graph.orphans.length,
        excluded_count: graph.excluded.length,
        hubs: graph.hubs,
        suspect_count: referenceCheck.suspects.length,
        cannot_certify_count: referenceCheck.cannot_certify.length,
        blind_spots: graph.blindSpots,
      },
      uncommittedPaths: state.changed.slice(0, MAX_UNCOMMITTED_PATH_COUNT),
      fileReports: paths.map((path) => buildFileReport(path, graph, this.#entries.get(path))),
      ...(includeGraph && { graph: serializeGraph(graph) }),
      ...(includeReferenceCheck && { referenceCheck }),
    };
  }

  async #updateMap({ files, ignored, commit }: TreeState, hooks: InstalledHooks): Promise<ReferenceCheck> {
    const entries = this.#entries;
    const changedFiles = [...files].filter(([path, { version }]) => entries.get(path)?.file.version !== version);
    const changedPaths = changedFiles.map(([path]) => path);
    const addedPaths = changedPaths.filter((path) => !entries.has(path));
    const removedPaths =
      entries.size + addedPaths.length === files.size ? [] : [...entries.keys()].filter((path) => !files.has(path));
    const touchedPaths = [...changedPaths, ...removedPaths];
    const isSymlinkOrAbsent = (path: string): boolean =>
      [files.get(path), entries.get(path)?.file].some((file) => file?.kind === 'symlink' || file?.kind === 'absent');
    const changedConfigPaths = touchedPaths.filter((path) => isConfigFile(path) && this.#evictTextIfChanged(path));
    const affectsAllImports = changedConfigPaths.some(affectsResolution) || touchedPaths.some(isSymlinkOrAbsent);
    const addedOrRemovedPaths = [...addedPaths, ...removedPaths, ...this.#updateIgnoredPaths(ignored)];

    for (const path of removedPaths) entries.delete(path);
    const hasChangedScans = await this.#updateEntries(changedFiles, commit ?? undefined);
    if (addedPaths.length + removedPaths.length > 0) this.#paths = new Set(files.keys());
    const tree: SourceTree = {
      root: this.#treeReader.root,
      files: this.#paths,
      readText: (path) => this.#getText(path),
    };
    if (affectsAllImports) clearAllResolutions(entries);
    else if (addedOrRemovedPaths.length > 0) clearAffectedResolutions(entries, addedOrRemovedPaths);
    const hasClearedResolutions = affectsAllImports || addedOrRemovedPaths.length > 0;
    if (hasChangedScans || hasClearedResolutions) {
      await resolveImports(entries, tree);
      this.#graph = buildImportGraph(entries);
    }
    const isTreeChanged =
      hasClearedResolutions ||
      changedConfigPaths.length > 0 ||
      touchedPaths.some((path) => path.endsWith('.gitignore'));
    return this.#referenceChecker.checkReferences(tree, files, this.#graph, hooks, isTreeChanged);
  }

  /** Scans `changedFiles` and stores their entries. Returns whether any scan or exclusion differs from before. */
  async #updateEntries(changedFiles: [string, TreeFile][], sampleObjectId: string | undefined): Promise<boolean> {
    let hasChanged = false;
    const serializeEntry = ({ source, exclusionReason }: FileEntry): string =>
      JSON.stringify([source?.scan, exclusionReason]);
    const queue = changedFiles.values();
    const runWorker = async (): Promise<void> => {
      for (const [path, file] of queue) {
        const previous = this.#entries.get(path);
        const entry = await this.#readEntry(path, file, sampleObjectId);
        // An unchanged entry keeps its resolutions.
        const isUnchanged = previous && serializeEntry(previous) === serializeEntry(entry);
        this.#entries.set(path, isUnchanged ? { ...previous, file: entry.file } : entry);
        hasChanged ||= !isUnchanged;
      }
    };
    const workers = Array.from({ length: this.#scanCache.concurrency }, runWorker);
    await awaitAllSettled(workers).finally(() => this.#scanCache.flushToDisk());
    return hasChanged;
  }

  async #readEntry(path: string, file: TreeFile, sampleObjectId: string | undefined): Promise<FileEntry> {
    const dialect = findDialect(path);
    const unparsedLanguage = findUnparsedLanguage(path);
    if (file.kind === 'submodule') return { file, exclusionReason: 'a repository of its own' };
    if (!dialect && !unparsedLanguage) return { file };
    if (isVendoredPath(path)) return { file, exclusionReason: 'vendored' };
    if (file.kind === 'absent') return { file, exclusionReason: 'not checked out' };
    if (file.kind === 'symlink') return { file, exclusionReason: 'a symlink' };
    if (!dialect) return { file, unparsedLanguage };
    if (/\.min\.[cm]?js$/.test(path)) return { file, exclusionReason: 'minified' };
    const cachedScan = file.blobId && this.#scanCache.findScan(file.blobId, dialect);
    if (cachedScan) return { file, source: { dialect, scan: cachedScan, resolutions: [] } };
    const bytes = this.#treeReader.readBytes(path);
    if (bytes === 'too large') return { file, exclusionReason: `over ${MAX_SOURCE_BYTES / 2 ** 20} MB` };
    if (bytes === 'unreadable') {
      // No file has the version `?`, so the next query retries the read.
      const source = { dialect, scan: { specifiers: [], parseError: bytes }, resolutions: [] };
      return { file: { ...file, version: '?' }, source };
    }
    const scan = await this.#scanCache.scanBytes(bytes, dialect, sampleObjectId);
    return { file, source: { dialect, scan, resolutions: [] } };
  }

  #getText(path: string): string {
    const text = this.#configTexts.get(path) ?? this.#readText(path);
    if (isConfigFile(path)) this.#configTexts.set(path, text);
    return text;
  }

  #readText(path: string): string {
    const bytes = this.#treeReader.readBytes(path);
    return typeof bytes === 'string' ? '' : new TextDecoder().decode(bytes);
  }

  /**
   * Returns `false` if the cached text of `path` equals the file on disk. Otherwise evicts the text and returns `true`.
   */
  #evictTextIfChanged(path: string): boolean {
    const cachedText = this.#configTexts.get(path);
    if (cachedText && cachedText === this.#readText(path)) return false;
    this.#configTexts.delete(path);
    return true;
  }

  /** Stores `ignoredPaths`, and returns the paths that were added to or removed from the previous set. */
  #updateIgnoredPaths(ignoredPaths: readonly string[]): Set<string> {
    const previousPaths = this.#ignoredPaths;
    this.#ignoredPaths = new Set(ignoredPaths);
    return this.#ignoredPaths.symmetricDifference(previousPaths);
  }
}

function isConfigFile(path: string): boolean {
  return affectsResolution(path) || isCheckFile(path);
}
