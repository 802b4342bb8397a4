// Saves the complete state of an agent, and tracks the saves that failed or omitted files.
import { join } from 'node:path';
import { z } from 'zod';
import type { Unsaved } from '../git/status.ts';
import { getErrorMessage, serializeError } from '../util/errors.ts';
import { formatList, formatSingleLine } from '../util/text.ts';
import { backUpArtifacts } from './artifacts.ts';
import { captureSnapshot, getRunStartMs, readVersion, updateSnapshot } from './capture.ts';
import type { SnapshotOwner, SnapshotsContext } from './context.ts';
import { hasFreshSnapshot, isCompleteFinalSnapshot } from './outline.ts';
import { deleteCheckpoint, recordCheckpoint } from './previous-session.ts';
import { findIntactCheckout, saveWork } from './work.ts';
import {
  BACKUP_FILE_NAME,
  backUpWorkspaceDirectory,
  ensureWorkspaceDirectory,
  writeWorkspaceFile,
} from './workspace.ts';

export const saveResultSchema = z.object({
  /** The path of the verified backup, if the agent stopped with a fresh snapshot. */
  snapshot: z.string().nullable(),
  checkpoint: z.boolean(),
  saved_files: z.int(),
  unsaved: z.array(
    z.object({
      path: z.string(),
      reason: z.enum([
        'ignored file',
        'ignored folder',
        'too large',
        'unreadable',
        'nested repository',
        'submodule changes',
        'merge state',
      ]),
    }),
  ),
  /** The error that prevented the save of the uncommitted work. */
  save_error: z.string().optional(),
});

export type SaveResult = z.output<typeof saveResultSchema>;

/** `parked` is the planned end of a run, `ended` an unplanned end, and `turn` any save that does not end a run. */
export type SaveTrigger = 'parked' | 'ended' | 'turn';

export interface SaveProblem {
  kind: 'failed' | 'incomplete';
  detail: string;
}

interface SaveStateOptions {
  /** Records a checkpoint even if the snapshot is complete. */
  withCheckpoint?: boolean | undefined;
  /** `false` if the caller saves the worktree itself. */
  withWork?: boolean;
  /** The save is automatic, so it can run while another process is deleting the worktree. */
  isProvisional?: boolean;
}

const MAX_STORED_UNSAVED_COUNT = 50;

/**
 * Saves the snapshot, agent directory, artifacts, uncommitted work and checkpoint of `owner` to the state directory.
 */
export async function saveAgentState(
  context: SnapshotsContext,
  owner: SnapshotOwner,
  trigger: SaveTrigger,
  options: SaveStateOptions = {},
): Promise<SaveResult> {
  try {
    return await runSave(context, owner, trigger, options);
  } catch (error) {
    // If the worktree was deleted during the save, no unsaved file remains to warn about.
    if (findIntactCheckout(context, owner.worktree)) recordSaveFailure(context, owner.id, error);
    throw error;
  }
}

export function recordSaveFailure({ saveProblems }: SnapshotsContext, ownerId: string, error: unknown): void {
  saveProblems.set(ownerId, { kind: 'failed', detail: serializeError(error).message });
}

/** Records whether a save was complete. Omitted ignored files are usually build output, so they do not count. */
export function recordSaveResult(context: SnapshotsContext, ownerId: string, unsaved: readonly Unsaved[]): void {
  const detail = formatUnsaved(unsaved.filter(({ reason }) => !reason.startsWith('ignored')));
  context.saveProblems.set(ownerId, detail ? { kind: 'incomplete', detail } : null);
}

/** Returns the files in `unsaved` as a short list with their reasons. Ignored directories are omitted. */
export function formatUnsaved(unsaved: readonly Unsaved[]): string {
  const labels = unsaved
    .filter(({ reason }) => reason !== 'ignored folder')
    .map(({ path, reason }) => {
      const description = reason === 'ignored file' ? 'ignored, and too large or unreadable' : reason;
      return `${formatSingleLine(path)} (${description})`;
    });
  return formatList(labels);
}

async function runSave(
  context: SnapshotsContext,
  owner: SnapshotOwner,
  trigger: SaveTrigger,
  { withCheckpoint = false, withWork = true, isProvisional = false }: SaveStateOptions,
): Promise<SaveResult> {
  const { id, worktree } = owner;
  const isEndOfRun = trigger !== 'turn';
  // A failure to save the worktree is thrown last, so that everything else is still saved.
  const workErrors: unknown[] = [];
  const workOptions = { final: isEndOfRun, provisional: isProvisional };
  const [report, backupPath] = await Promise.all([
    withWork ? saveWork(context, id, worktree, workOptions).catch((error) => void workErrors.push(error)) : undefined,
    captureSnapshot(context, owner).then(() => backUpSnapshot(context, owner, isEndOfRun)),
  ]);
  const unsaved = [
    ...backUpArtifacts(context, owner, report?.unsaved),
    ...backUpWorkspaceDirectory(context, join('agents', id)).map((path): Unsaved => ({ path, reason: 'too large' })),
  ];

  const hasSnapshot = trigger === 'parked' && hasFreshSnapshot(context, owner);
  const isSnapshotComplete = hasSnapshot && isCompleteFinalSnapshot(context, owner);
  const isRunning = owner.state === 'running';
  const needsCheckpoint = withCheckpoint || (isRunning && !isSnapshotComplete);
  if (needsCheckpoint) recordCheckpoint(context, owner, report);
  else if (isRunning) deleteCheckpoint(context, id);

  const unsavedPaths = new Set(unsaved.map(({ path }) => path));
  const result: SaveResult = {
    snapshot: hasSnapshot ? backupPath : null,
    checkpoint: needsCheckpoint,
    saved_files: report?.changed.filter((path) => !unsavedPaths.has(path)).length ?? 0,
    unsaved,
  };
  if (isEndOfRun && (report || isRunning)) {
    const storedResult: SaveResult = { ...result, unsaved: unsaved.slice(0, MAX_STORED_UNSAVED_COUNT) };
    if (workErrors.length > 0) storedResult.save_error = getErrorMessage(workErrors[0]);
    context.store.transact((transaction) => context.saveResultTable.put(transaction, id, storedResult));
  }
  if (workErrors.length > 0) throw workErrors[0];
  if (report) recordSaveResult(context, id, unsaved);
  return result;
}

/**
 * At the end of a run, copies the latest snapshot to the backup file of `owner`. Returns that file's path, or `null`.
 */
function backUpSnapshot(context: SnapshotsContext, owner: SnapshotOwner, isEndOfRun: boolean): string | null {
  const snapshot = context.snapshotTable.get(owner.id);
  const bytes = snapshot && isEndOfRun && readVersion(context, owner.id, snapshot);
  ensureWorkspaceDirectory(context, context.root);
  if (!snapshot || !bytes) return null;
  // If the agent ran `prime` after it wrote this snapshot, the next run must still receive the snapshot as unused.
  if (snapshot.usedIn !== null && snapshot.writtenAt >= getRunStartMs(context, owner)) {
    updateSnapshot(context, owner.id, { offeredIn: null, usedIn: null });
  }
  return writeWorkspaceFile(context, join('agents', owner.id, BACKUP_FILE_NAME), bytes);
}
