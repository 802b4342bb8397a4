// The periodic and lifecycle work for one owner. The agents module calls it, because only that module lists agents.
import { existsSync, lstatSync, lutimesSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { runInBackground } from '../framework/dependencies.ts';
import type { TimeShift } from '../framework/time-shift.ts';
import type { Transaction } from '../store/transaction.ts';
import { DirectoryWatcher } from '../util/directory-watcher.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { captureSnapshot, getRunStartMs, hasChangedSinceCapture, restoreRestartFile } from './capture.ts';
import type { SnapshotOwner, SnapshotsContext } from './context.ts';
import { confirmProvisionalSaves, findIntactCheckout } from './work.ts';
import {
  ensureRealDirectory,
  ensureWorkspaceDirectory,
  getAgentDirectory,
  getBackupFilePath,
  getRestartFilePath,
  restoreWorkspaceDirectory,
  WORKSPACE_DIRECTORY_NAME,
} from './workspace.ts';

type OwnerLocation = Pick<SnapshotOwner, 'id' | 'worktree'>;

/**
 * The minimum interval between two directory checks for one caller. It is shorter than the start-up time of a CLI
 * command, so only a rapid series of network calls skips a check.
 */
const DIRECTORY_CHECK_THROTTLE_MS = 10;

/** Watches the restart directory of each owner to capture new snapshots, and recreates deleted directories. */
export class OwnerMonitor {
  readonly #context: SnapshotsContext;
  /** Keyed by owner id. `pollOwner` is the fallback for a watch that failed. */
  readonly #watcher = new DirectoryWatcher((ownerId) => this.#captureIfChanged(ownerId));
  #lastDirectoryCheck = { agentId: '', timeMs: Number.NEGATIVE_INFINITY };

  constructor(context: SnapshotsContext) {
    this.#context = context;
  }

  /** Starts watching `owner`, and captures a snapshot that it wrote while no supervisor was running. */
  watchOwner(owner: SnapshotOwner): void {
    this.#watchRestartDirectory(owner);
    // The snapshot of a stopped agent is captured when it is next read.
    if (owner.state === 'running') this.#captureIfChanged(owner.id);
  }

  unwatchOwner(ownerId: string): void {
    this.#watcher.unwatchDirectory(ownerId);
  }

  closeWatches(): void {
    this.#watcher.close();
  }

  /** Captures a snapshot that the watch missed, and confirms provisional saves. Call it once a second. */
  pollOwner(owner: SnapshotOwner): void {
    // A missed change means that the restart directory was replaced, so the watch is renewed.
    if (owner.state === 'running' && this.#captureIfChanged(owner.id)) this.#watchRestartDirectory(owner);
    confirmProvisionalSaves(this.#context, owner);
  }

  /**
   * Recreates the workspace and the agent directory of `owner` from the backup if they are missing, and watches the
   * restart directory.
   */
  ensureAgentDirectories(owner: OwnerLocation): void {
    const context = this.#context;
    const restartDirectory = dirname(getRestartFilePath(owner));
    const hasWorktree = existsSync(restartDirectory) || findIntactCheckout(context, owner.worktree);
    const wasCreated = ensureWorkspaceDirectory(context, hasWorktree ? owner.worktree : context.root);
    if (wasCreated && hasWorktree) restoreRestartFile(context, owner);
    if (!existsSync(getAgentDirectory(context, owner.id))) {
      ensureRealDirectory(context.root, WORKSPACE_DIRECTORY_NAME, 'agents', owner.id);
      restoreWorkspaceDirectory(context, join('agents', owner.id));
    }
    if (wasCreated || this.#watcher.findDirectory(owner.id) !== restartDirectory) this.#watchRestartDirectory(owner);
  }

  /** Ensures the directories of the calling agent `agentId`, or else the main workspace. Errors are only logged. */
  ensureCallerDirectories(agentId: string | undefined): void {
    const context = this.#context;
    const check = { agentId: agentId ?? '', timeMs: performance.now() };
    const lastCheck = this.#lastDirectoryCheck;
    if (check.agentId === lastCheck.agentId && check.timeMs - lastCheck.timeMs < DIRECTORY_CHECK_THROTTLE_MS) return;
    this.#lastDirectoryCheck = check;
    void runInBackground(context, 'restore the .thrum directory', () => {
      const owner = context.owners.current.findOwner(check.agentId);
      if (owner) this.ensureAgentDirectories(owner);
      // No workspace directory is created while `store.seq` is 0, that is, while thrum has recorded nothing.
      else if (context.store.seq > 0) ensureWorkspaceDirectory(context, context.root);
    });
  }

  #watchRestartDirectory(owner: OwnerLocation): void {
    this.#watcher.watchDirectory(owner.id, dirname(getRestartFilePath(owner)));
  }

  /** Starts a capture if the restart file of `ownerId` has changed, and returns whether a capture started. */
  #captureIfChanged(ownerId: string): boolean {
    const context = this.#context;
    const owner = context.owners.current.findOwner(ownerId);
    if (!owner || context.stopSignal.aborted || !hasChangedSinceCapture(context, getRestartFilePath(owner)))
      return false;
    void runInBackground(context, `capture the snapshot of ${ownerId}`, () => captureSnapshot(context, owner));
    return true;
  }
}

/** Deletes every row of `ownerId`. Its snapshot files and bundles stay in the state directory. */
export function deleteOwnerRecords(context: SnapshotsContext, transaction: Transaction, ownerId: string): void {
  const tables = [
    context.snapshotTable,
    context.checkpointTable,
    context.exchangeTable,
    context.workTable,
    context.saveResultTable,
    context.artifactTable,
    context.runStartTable,
  ];
  for (const table of tables) if (table.has(ownerId)) table.delete(transaction, ownerId);
}

/** Applies `shift` to the run start of `owner`, and to the modification times of its snapshot files. */
export function correctOwnerTimes(
  context: SnapshotsContext,
  transaction: Transaction,
  owner: SnapshotOwner,
  shift: TimeShift,
): void {
  const { id, startedAt } = owner;
  const startMs = getRunStartMs(context, owner);
  if (startedAt !== null && shift.shiftPastTime(startMs) !== startMs) {
    // The snapshot from which this run started must remain older than the run, even if its own time is not shifted.
    const snapshot = context.snapshotTable.get(id);
    const isInherited = snapshot?.offeredIn === startedAt && snapshot.writtenAt < startMs;
    const at = Math.max(shift.shiftPastTime(startMs), isInherited ? shift.shiftPastTime(snapshot.writtenAt) + 1 : 0);
    context.runStartTable.put(transaction, id, { run: startedAt, at });
  }
  for (const path of [getRestartFilePath(owner), getBackupFilePath(context, id)]) shiftFileTime(context, path, shift);
}

/** Shifts the modification time of `path`, which must stay equal to the `writtenAt` of its snapshot record. */
function shiftFileTime({ log }: SnapshotsContext, path: string, shift: TimeShift): void {
  try {
    const stats = ignoreMissingFile(() => lstatSync(path));
    if (!stats) return;
    const modifiedMs = Math.round(stats.mtimeMs);
    const shiftedMs = shift.shiftPastTime(modifiedMs);
    if (shiftedMs !== modifiedMs) lutimesSync(path, stats.atime, new Date(shiftedMs));
  } catch (error) {
    log.warn({ err: error, path }, 'could not correct a modification time');
  }
}
