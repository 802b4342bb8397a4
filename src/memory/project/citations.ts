// Finds the rows of the project state whose cited commits are merged, or whose cited commitments are closed.
import { resolveCommit } from '../../git/repository.ts';
import { runGit, tryGit } from '../../git/run.ts';
import type { MemoryContext } from '../context.ts';
import type { StateDocument } from './document.ts';

/** A row in the output of `project check`. `line` starts at 1. */
interface ReportedRow {
  line: number;
  text: string;
  why: string;
}

interface CitationStatus {
  state: 'resolved' | 'open' | 'unknown';
  reason: string;
}

const CITATION_PATTERN = /\bcmt-[a-z0-9]+|(?<![\w-])[0-9a-f]{7,64}(?![\w-])/g;

/**
 * Returns the rows whose citations are all resolved as `stale`, and the other rows with a resolved or unknown
 * citation as `unsure`. The summary and the sessions describe the past, so they are not checked.
 */
export async function findStaleRows(
  context: MemoryContext,
  document: StateDocument,
): Promise<{ stale: ReportedRow[]; unsure: ReportedRow[] }> {
  const { lines } = document;
  const rows = (['work', 'next', 'health'] as const).flatMap((name) => {
    const { start = 0, end = 0 } = document.findSection(name) ?? {};
    return lines
      .slice(start, end)
      .map((text, offset) => ({ line: start + offset + 1, text, citations: text.match(CITATION_PATTERN) ?? [] }));
  });
  const { commitmentIds = [], revisions = [] } = Object.groupBy(
    new Set(rows.flatMap((row) => row.citations)),
    (citation) => (citation.startsWith('cmt-') ? 'commitmentIds' : 'revisions'),
  );
  const statusesByCitation = await checkCommits(context, revisions);
  for (const id of commitmentIds) statusesByCitation.set(id, checkCommitment(context, id));
  const stale: ReportedRow[] = [];
  const unsure: ReportedRow[] = [];
  for (const { line, text, citations } of rows) {
    const statuses = citations.flatMap((citation) => statusesByCitation.get(citation) ?? []);
    if (statuses.every(({ state }) => state === 'open')) continue;
    const isStale = statuses.every(({ state }) => state === 'resolved');
    (isStale ? stale : unsure).push({ line, text, why: statuses.map(({ reason }) => reason).join('; ') });
  }
  return { stale, unsure };
}

function checkCommitment(context: MemoryContext, id: string): CitationStatus {
  if (context.openCommitments.has(id)) return { state: 'open', reason: `${id} is open` };
  const status = context.findClosedCommitment(id)?.status;
  return status
    ? { state: 'resolved', reason: `${id} is closed (${status})` }
    : { state: 'unknown', reason: `${id} is unknown` };
}

/**
 * Returns the status of each of `revisions` in the merge target. Omits an unresolved revision that has only digits or
 * only letters, since it is probably a number or a word.
 */
async function checkCommits(
  { root, worktrees }: MemoryContext,
  revisions: readonly string[],
): Promise<Map<string, CitationStatus>> {
  const statuses = new Map<string, CitationStatus>();
  if (revisions.length === 0) return statuses;
  const target = await worktrees.resolveMergeTarget();
  const [tip, objectNames] = await Promise.all([
    resolveCommit(root, target),
    runGit(root, ['cat-file', '--batch-check=%(objectname)'], {
      input: revisions.map((revision) => `${revision}^{commit}\n`).join(''),
    }),
  ]);
  // For an unknown revision, `cat-file` prints "<revision> missing".
  const commits = objectNames.split('\n').map((line) => (tip && !line.includes(' ') ? line : undefined));
  const input = [`^${tip}`, ...commits.filter(Boolean)].join('\n');
  const unmergedCommits = new Set(tip ? (await runGit(root, ['rev-list', '--stdin'], { input })).split('\n') : []);
  for (const [index, revision] of revisions.entries()) {
    const commit = commits[index];
    if (tip && commit && unmergedCommits.has(commit) && !(await containsChanges(root, tip, commit))) {
      statuses.set(revision, { state: 'open', reason: `${revision} is not in ${target}` });
    } else if (commit) {
      statuses.set(revision, { state: 'resolved', reason: `${revision} is merged into ${target}` });
    } else if (/\d/.test(revision) && /[a-f]/.test(revision)) {
      // The condition excludes a decimal number, and a word such as "defaced".
      statuses.set(revision, { state: 'unknown', reason: `${revision} cannot be checked against ${target}` });
    }
  }
  return statuses;
}

/** Returns whether `tip` has the changes of `commit` under other commit ids, as after a squash or a rebase. */
async function containsChanges(root: string, tip: string, commit: string): Promise<boolean> {
  if (!(await tryGit(root, ['diff', '--name-only', `${tip}...${commit}`, '--']))) return false;
  // `cherry` prints a minus sign before each commit that has an equivalent patch in `tip`.
  if (/^(- \w+\n?)+$/.test((await tryGit(root, ['cherry', tip, commit])) ?? '')) return true;
  // A squash of several commits has no equivalent patch, but merging `commit` into `tip` then leaves the tree
  // unchanged. Requires git 2.38.
  const mergedTree = await tryGit(root, ['merge-tree', '--write-tree', tip, commit]);
  return mergedTree === (await runGit(root, ['rev-parse', `${tip}^{tree}`]));
}
