// The templates that an agent's snapshot must follow, and the validation of a snapshot against them.
import { readFileSync } from 'node:fs';
import { listChangedFiles } from '../git/status.ts';
import type { ErrorCode } from '../util/error-codes.ts';
import { ThrumError } from '../util/errors.ts';
import { getPackagePath } from '../util/installation.ts';
import { decodeText, fillTemplate, formatList, formatSingleLine } from '../util/text.ts';
import { formatDuration, getTimestamp, MINUTE } from '../util/time.ts';
import { getRunStartMs, readVersion } from './capture.ts';
import type { SnapshotOwner, SnapshotsContext } from './context.ts';
import { isSectionFilled, parseSections } from './sections.ts';
import { getRestartFilePath, readRegularFile } from './workspace.ts';

export type OutlineKind = 'standard' | 'extended';

const MAX_LISTED_FILE_COUNT = 60;
const MAX_SNAPSHOT_AGE_MS = 15 * MINUTE;

/** Returns the template of `kind`, with the identity of `agent` and the git status of its worktree filled in. */
export async function fillOutline(
  { statusReader, clock }: SnapshotsContext,
  kind: OutlineKind,
  agent: { id: string; role: string; module: string; worktree: string },
): Promise<string> {
  const status = await statusReader.readWorktreeStatus(agent.worktree).catch(() => undefined);
  const changedFiles = status ? listChangedFiles(status).map((path) => `\`${formatSingleLine(path, 300)}\``) : [];
  return fillTemplate(readTemplate(kind), {
    agent: agent.id,
    role: agent.role,
    module: agent.module,
    worktree: agent.worktree,
    file: getRestartFilePath(agent),
    date: getTimestamp(clock),
    branch: status ? (status.branch ?? 'detached HEAD') : 'unknown',
    commit: status ? (status.head ?? 'none yet') : 'unknown',
    changed: status
      ? formatList(changedFiles, MAX_LISTED_FILE_COUNT) || 'none'
      : 'unknown, since git could not read the worktree',
  });
}

/** Returns whether `owner` has a snapshot from its latest run that is at most `MAX_SNAPSHOT_AGE_MS` old at `nowMs`. */
export function hasFreshSnapshot(
  context: SnapshotsContext,
  owner: SnapshotOwner,
  nowMs: number = context.clock.now(),
): boolean {
  const snapshot = context.snapshotTable.get(owner.id);
  return !!snapshot && findStaleReason(snapshot.writtenAt, getRunStartMs(context, owner), nowMs) === undefined;
}

/**
 * Returns whether the snapshot of `owner` is fresh, was not rejected, and was written during or after the last turn.
 * Such a snapshot indicates that the agent intended to stop.
 */
export function isFinalSnapshot(context: SnapshotsContext, owner: SnapshotOwner, nowMs?: number): boolean {
  const snapshot = context.snapshotTable.get(owner.id);
  if (!snapshot || snapshot.refused) return false;
  return snapshot.writtenAt >= (owner.turnStartedAt ?? 0) && hasFreshSnapshot(context, owner, nowMs);
}

/** Returns whether the snapshot of `owner` is final and valid, in which case no checkpoint is needed. */
export function isCompleteFinalSnapshot(
  context: SnapshotsContext,
  owner: SnapshotOwner,
  kind: OutlineKind = 'standard',
): boolean {
  return isFinalSnapshot(context, owner) && !validateSnapshot(context, owner, kind);
}

/** Returns an error if the captured snapshot of `owner` is missing, stale or lacks a section of the outline `kind`. */
export function validateSnapshot(
  context: SnapshotsContext,
  owner: SnapshotOwner,
  kind: OutlineKind,
): ThrumError | undefined {
  const path = getRestartFilePath(owner);
  const outlineCommand = `thrum snapshot outline${kind === 'extended' ? ' --extended' : ''}`;
  const hint = `Write the snapshot in the format that \`${outlineCommand}\` prints, then run the command again.`;
  const createError = (code: ErrorCode, problem: string, details = {}): ThrumError =>
    new ThrumError(code, `The snapshot ${path} ${problem}.`, hint, details);

  const file = readRegularFile(path);
  if (file === 'too large') return createError('snapshot_too_large', 'is larger than the limit of 1 MB');
  if (file === 'not a file') {
    return createError('snapshot_absent', 'is not a regular file, or its parent directory is a symlink');
  }
  const snapshot = context.snapshotTable.get(owner.id);
  // The stored version is used if `prime` archived the restart file, or if the worktree was deleted.
  const bytes =
    file?.bytes ??
    (snapshot && hasFreshSnapshot(context, owner) ? readVersion(context, owner.id, snapshot) : undefined);
  if (bytes?.length === 0) return createError('snapshot_absent', 'is empty');
  if (!snapshot || !bytes) return createError('snapshot_absent', 'is absent');
  const staleReason = findStaleReason((file ?? snapshot).writtenAt, getRunStartMs(context, owner), context.clock.now());
  if (staleReason) return createError('snapshot_stale', `is stale: ${staleReason}`);

  let sections: Map<number, string>;
  try {
    sections = parseSections(decodeText(bytes, path));
  } catch (error) {
    return error as ThrumError;
  }
  const missingSections = listSectionTitles(kind).filter(({ number }) => !isSectionFilled(sections.get(number)));
  if (missingSections.length === 0) return undefined;
  const labels = missingSections.map(
    ({ number, title }) => `${number} (${title}${sections.has(number) ? ': empty, or N/A with no reason' : ''})`,
  );
  const problem =
    sections.size === 0
      ? 'has no numbered section: each heading must start with the section number, as in "## 1. Title", outside any code block'
      : `lacks section ${labels.join(', ')}`;
  return createError('snapshot_incomplete', problem, { missing: missingSections.map(({ number }) => number) });
}

function findStaleReason(writtenAtMs: number, runStartMs: number, nowMs: number): string | undefined {
  const ageMs = nowMs - writtenAtMs;
  if (ageMs > MAX_SNAPSHOT_AGE_MS) return `it is ${formatDuration(ageMs)} old, older than the limit of 15 minutes`;
  return writtenAtMs >= runStartMs ? undefined : 'it is older than this launch';
}

function listSectionTitles(kind: OutlineKind): { number: number; title: string }[] {
  const headings = readTemplate(kind).matchAll(/^## (\d+)\. (.*)$/gm);
  return Array.from(headings, ([, number, title = '']) => ({ number: Number(number), title }));
}

function readTemplate(kind: OutlineKind): string {
  return readFileSync(getPackagePath('templates', `snapshot-${kind}.md`), 'utf8');
}
