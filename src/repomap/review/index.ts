// Implements `thrum review-tier`. This module is loaded on first use.
import { lstatSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { computeStagedId, diffFromCommit, findMergeBase, resolveObjectIds } from '../../git/diff.ts';
import { findCheckoutByRoot } from '../../git/locate.ts';
import { readCurrentBranch, resolveCommit } from '../../git/repository.ts';
import { runGit } from '../../git/run.ts';
import { listAssumedUnchangedFiles, readStatus } from '../../git/status.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { formatCount, formatPaths, formatSingleLine } from '../../util/text.ts';
import type { RepomapContext } from '../context.ts';
import { findDialect, MAX_SOURCE_BYTES } from '../languages/paths.ts';
import { formatShortCommit } from '../reports.ts';
import type { ReferenceCheck, ReviewTier } from '../schemas.ts';
import { countChangedLines, type FileChange, listHighTierReasons } from './classify.ts';

/** A change to more files than this has the tier `high` regardless of content, so further files are not read. */
const MAX_FILE_COUNT = 1000;
const GREP_NO_MATCH_EXIT_CODE = 1;

/** Classifies the changes in `worktree` since its merge base with `baseRef`. Throws if the changes cannot be read. */
export async function computeReviewTier(
  context: RepomapContext,
  worktree: string,
  baseRef: string | undefined,
): Promise<ReviewTier> {
  const baseCommit = await resolveBaseCommit(context, worktree, baseRef);
  const changes = await readChanges(worktree, baseCommit);
  if (changes.length > MAX_FILE_COUNT) {
    return { tier: 'high', reasons: [`The change is large and wide: ${changes.length} files`] };
  }
  const paths = changes.map(({ path }) => path);
  const result = await context.mapper.runQuery({ worktree, paths, includeReferenceCheck: true });
  const deletedPaths = result.fileReports.filter(({ exists }) => !exists).map(({ path }) => path);
  const importedPaths = await filterImportedPaths(worktree, deletedPaths, result.referenceCheck as ReferenceCheck);
  const reasons = [
    ...listHighTierReasons(changes, result),
    ...importedPaths.map((path) => `${formatSingleLine(path)} is deleted, and that name is still imported`),
    ...(result.summary.stale ? ['HEAD moved while the change was being read'] : []),
  ];
  if (reasons.length > 0) return { tier: 'high', reasons };
  const size = `${formatCount(countChangedLines(changes), 'line')} in ${formatCount(changes.length, 'file')}`;
  const reason = `${size} since ${formatShortCommit(baseCommit)}, with no sign of a risky topic or a hub. Only paths, words and imports were examined`;
  return { tier: 'low', reasons: [reason] };
}

/**
 * Returns the merge base of HEAD and `baseRef`. `baseRef` defaults to the merge target, or to the merge target's
 * upstream if the merge target is checked out.
 */
async function resolveBaseCommit(
  { worktrees }: RepomapContext,
  worktree: string,
  baseRef: string | undefined,
): Promise<string> {
  const ref = baseRef ?? (await worktrees.resolveMergeTarget());
  const isOnTarget = baseRef === undefined && readCurrentBranch(findCheckoutByRoot(worktree)?.gitDir ?? '') === ref;
  const commit = (isOnTarget && (await resolveCommit(worktree, '@{upstream}'))) || (await resolveCommit(worktree, ref));
  if (!commit) throw new Error(`git cannot resolve the base "${ref}"; expected a ref that names a commit.`);
  const mergeBase = await findMergeBase(worktree, commit, 'HEAD');
  if (!mergeBase) throw new Error(`HEAD and the base "${ref}" have unrelated histories; expected a merge base.`);
  return mergeBase;
}

/** Returns the union of the committed, staged, unstaged and untracked changes in `worktree` since `baseCommit`. */
async function readChanges(worktree: string, baseCommit: string): Promise<FileChange[]> {
  const [{ paths }, hiddenPaths] = await Promise.all([readStatus(worktree), listHiddenEdits(worktree)]);
  const conflictedPaths = paths.filter(({ kind }) => kind === 'conflicted').map(({ path }) => path);
  if (conflictedPaths.length > 0) {
    throw new Error(`The worktree ${worktree} has unresolved merge conflicts in ${formatPaths(conflictedPaths)}.`);
  }
  // An unstaged edit can revert a staged or committed change that would still be pushed, so the index and HEAD are
  // diffed too.
  const isDirty = paths.some(({ kind }) => kind !== 'ignored');
  const [workingDiffs, ...otherDiffs] = await Promise.all([
    diffFromCommit(worktree, baseCommit),
    ...(isDirty
      ? [{ staged: true }, { to: 'HEAD' }].map((options) => diffFromCommit(worktree, baseCommit, options))
      : []),
  ]);
  const untrackedPaths = paths.filter(({ kind }) => kind === 'untracked').map(({ path }) => path);
  const entireFiles = [...untrackedPaths, ...hiddenPaths].map((path, index) => {
    const lines = index <= MAX_FILE_COUNT ? readTextLines(worktree, path) : undefined;
    return { path, lines: lines ?? [], binary: !lines };
  });
  const changes = new Map<string, FileChange>();
  for (const { path, lines, binary } of [...workingDiffs, ...otherDiffs.flat(), ...entireFiles]) {
    const change = changes.getOrInsert(path, { path, lines: [], enclosingLines: [], isBinary: false });
    const knownLines = new Set(change.lines);
    change.lines = change.lines.concat(lines.filter((line) => !knownLines.has(line)));
    change.isBinary ||= binary;
  }
  for (const { path, starts } of workingDiffs.slice(0, MAX_FILE_COUNT)) {
    const change = changes.get(path) as FileChange;
    if (findDialect(path)) change.enclosingLines = findEnclosingLines(readTextLines(worktree, path) ?? [], starts);
  }
  return [...changes.values()];
}

/** Returns the modified files that are marked `assume-unchanged` or `skip-worktree`, which `git diff` omits. */
async function listHiddenEdits(worktree: string): Promise<string[]> {
  const paths = (await listAssumedUnchangedFiles(worktree)).filter((path) =>
    ignoreMissingFile(() => lstatSync(join(worktree, path)))?.isFile(),
  );
  if (paths.length === 0) return [];
  const indexEntryNames = paths.map((path) => `:0:${path}`);
  const stagedIds = await resolveObjectIds(worktree, indexEntryNames);
  const modifiedPaths: string[] = [];
  for (const [index, path] of paths.entries()) {
    if ((await computeStagedId(worktree, path)) !== stagedIds[index]) modifiedPaths.push(path);
  }
  return modifiedPaths;
}

/** Returns the lines of `path`, or `undefined` if it is binary, too large or not a regular file. */
function readTextLines(worktree: string, path: string): string[] | undefined {
  const stats = ignoreMissingFile(() => lstatSync(join(worktree, path)));
  const bytes = stats?.isFile() && stats.size <= MAX_SOURCE_BYTES ? readFileSync(join(worktree, path)) : undefined;
  return !bytes || bytes.includes(0) ? undefined : bytes.toString().replace(/\n$/, '').split('\n');
}

/** Returns the first line of each block that contains one of `lineNumbers`. Blocks are inferred from indentation. */
function findEnclosingLines(lines: readonly string[], lineNumbers: readonly number[]): string[] {
  const changedLineNumbers = new Set(lineNumbers);
  const enclosingLines = new Set<string>();
  const openBlocks: { indent: number; line: string }[] = [];
  for (const [index, line] of lines.entries()) {
    const indent = line.search(/\S/);
    // A line that starts with `)` ends a multi-line signature, and must not close the block that the signature opened.
    if (indent >= 0 && line[indent] !== ')') {
      while ((openBlocks.at(-1)?.indent ?? -1) >= indent) openBlocks.pop();
      openBlocks.push({ indent, line });
    }
    if (changedLineNumbers.has(index + 1)) for (const block of openBlocks) enclosingLines.add(block.line);
  }
  return [...enclosingLines];
}

/**
 * Returns those of `deletedPaths` that still seem to be imported. A deleted file has no importers in the graph, so its
 * module name is searched for in the unresolved imports.
 */
async function filterImportedPaths(
  worktree: string,
  deletedPaths: readonly string[],
  { suspects, cannot_certify }: ReferenceCheck,
): Promise<string[]> {
  const unresolvedImports = [...suspects, ...cannot_certify].filter(({ kind }) => kind === 'import');
  const importedNames = new Set(unresolvedImports.flatMap(({ name }) => name.split(/[/.:]/)));
  const isPython = (path: string): boolean => findDialect(path) === 'python';
  const pythonNames = new Set(deletedPaths.some(isPython) ? await listPythonImportNames(worktree) : []);
  return deletedPaths.filter((path) => {
    const moduleName = /([^/.]+)(\/(index|__init__)\.\w+|\/[^/]+\.go|\.[^/]*)$/.exec(path)?.[1] ?? '/';
    return importedNames.has(moduleName) || (isPython(path) && pythonNames.has(moduleName));
  });
}

/**
 * Returns the identifiers in all Python import statements. An import of a deleted Python module is not unresolved:
 * `from app import util` then resolves to a name in `app`, and `import util` to an installed package.
 */
async function listPythonImportNames(worktree: string): Promise<string[]> {
  const linePattern = '^[[:space:]]*((from|import)[[:space:]]|[[:alnum:]_]+( as [[:alnum:]_]+)?,?[[:space:]]*$)';
  const args = ['grep', '--untracked', '--no-color', '-hIE', linePattern, '--', '*.py', '*.pyi'];
  const output = await runGit(worktree, args).catch((error) => {
    if (error.details?.status === GREP_NO_MATCH_EXIT_CODE) return '';
    throw error;
  });
  return output.match(/[\p{L}\p{N}_]+/gu) ?? [];
}
