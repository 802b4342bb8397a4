// Stores everything that an agent needs in order to resume: its snapshot, a checkpoint, its uncommitted work and its
// declared artifacts. It also maintains the `.thrum` workspace directory and the backup of that directory.
import { type BoundFunctions, bindContext } from '../framework/dependencies.ts';
import { Port } from '../framework/hooks.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { shiftTableTimes } from '../framework/time-shift.ts';
import type { Status } from '../git/status.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { KeyedQueue } from '../util/async.ts';
import { type Artifact, backUpArtifacts, listArtifacts, putArtifacts, restoreArtifacts } from './artifacts.ts';
import {
  captureSnapshot,
  putSnapshot,
  type RunStart,
  readVersion,
  type Snapshot,
  setSnapshotRefused,
  snapshotSavedEvent,
  storeVersion,
  writeSnapshot,
} from './capture.ts';
import type { SnapshotOwners, SnapshotsContext, SnapshotsDependencies } from './context.ts';
import { fillOutline, isCompleteFinalSnapshot, isFinalSnapshot, validateSnapshot } from './outline.ts';
import { correctOwnerTimes, deleteOwnerRecords, OwnerMonitor } from './owners.ts';
import {
  type Checkpoint,
  createPreviousSessionSection,
  type Exchange,
  handleRuntimeEvent,
  putCheckpoint,
} from './previous-session.ts';
import {
  recordSaveFailure,
  recordSaveResult,
  type SaveProblem,
  type SaveResult,
  saveAgentState,
} from './save-state.ts';
import { StatusReader } from './status-reader.ts';
import {
  deleteWorkRecord,
  getWorkRecord,
  putWorkRecord,
  runAndRevertOverwrites,
  saveWork,
  type WorkRecord,
  writeBundle,
} from './work.ts';
import { deleteTemporaryDirectories } from './workspace.ts';

export {
  type Artifact,
  findRealPath,
  getArtifactBackupDirectory,
  listArtifactFiles,
  locateArtifact,
  MAX_ARTIFACT_FILE_COUNT,
} from './artifacts.ts';
export { type Snapshot, snapshotSavedEvent } from './capture.ts';
export type { RepositoryLocations, SnapshotOwner, SnapshotOwners, SnapshotsDependencies } from './context.ts';
export { ContentStore, computeDigest, getContentDirectory, hashFile } from './exact/content-store.ts';
export { extractEntries, resolveManifestPath } from './exact/extract.ts';
export * from './exact/load.ts';
export * from './exact/manifest.ts';
export * from './exact/reproducible.ts';
export { SAVED_GIT_PATHS } from './exact/scan.ts';
export type { OutlineKind } from './outline.ts';
export type { Checkpoint } from './previous-session.ts';
export { formatUnsaved, type SaveProblem, type SaveResult, type SaveTrigger, saveResultSchema } from './save-state.ts';
export { extractHeadline } from './sections.ts';
export {
  findIntactCheckout,
  getCheckoutId,
  type HeadState,
  listBranchTips,
  NO_SLOT,
  type SavedWork,
  type WorkRecord,
  type WorkReport,
} from './work.ts';
export {
  BACKUP_FILE_NAME,
  backUpWorkspaceDirectory,
  ensureRealDirectory,
  ensureWorkspaceDirectory,
  getAgentDirectory,
  getBundlePath,
  getRestartFilePath,
  getVersionsDirectory,
  getWorkspaceBackupPath,
  listRegularFiles,
  readRegularFile,
  runInTemporaryDirectory,
  WORKSPACE_DIRECTORY_NAME,
  writeVerifiedFile,
  writeWorkspaceFile,
} from './workspace.ts';

export const snapshotsDefinition: ModuleDefinition<SnapshotsContext> = { events: [snapshotSavedEvent] };

const API = {
  captureSnapshot,
  writeSnapshot,
  putSnapshot,
  setSnapshotRefused,
  storeVersion,
  readVersion,
  validateSnapshot,
  isFinalSnapshot,
  isCompleteFinalSnapshot,
  fillOutline,
  putCheckpoint,
  handleRuntimeEvent,
  saveAgentState,
  recordSaveFailure,
  recordSaveResult,
  saveWork,
  getWorkRecord,
  putWorkRecord,
  deleteWorkRecord,
  writeBundle,
  runAndRevertOverwrites,
  listArtifacts,
  putArtifacts,
  backUpArtifacts,
  restoreArtifacts,
  deleteOwnerRecords,
  correctOwnerTimes,
};

type MonitorFunctions = Pick<
  OwnerMonitor,
  'watchOwner' | 'unwatchOwner' | 'pollOwner' | 'ensureAgentDirectories' | 'ensureCallerDirectories'
>;

export interface Snapshots extends BoundFunctions<typeof API>, MonitorFunctions {
  module: Module;
  ports: { owners: Port<SnapshotOwners> };
  latestSnapshots: ReadonlyTable<Snapshot>;
  checkpoints: ReadonlyTable<Checkpoint>;
  saveResults: ReadonlyTable<SaveResult>;
  workRecords: ReadonlyTable<WorkRecord>;
  /** By agent id, the problem with its last save, or `null` if that save was complete. */
  saveProblems: Map<string, SaveProblem | null>;
  /** Runs `task` under the save lock of `ownerId`, so that no save deletes the files that `task` reads. */
  runWithSaveLock<Result>(ownerId: string, task: () => Promise<Result>): Promise<Result>;
  readWorktreeStatus(worktree: string): Promise<Status>;
}

export function createSnapshots(dependencies: SnapshotsDependencies): Snapshots {
  const { store } = dependencies;
  const context: SnapshotsContext = {
    ...dependencies,
    snapshotTable: store.openTable<Snapshot>('snapshots'),
    runStartTable: store.openTable<RunStart>('runStarts'),
    checkpointTable: store.openTable<Checkpoint>('checkpoints'),
    exchangeTable: store.openTable<{ recent: Exchange[] }>('exchanges'),
    saveResultTable: store.openTable<SaveResult>('preserved'),
    workTable: store.openTable<WorkRecord>('work'),
    artifactTable: store.openTable<{ products: Artifact[] }>('products'),
    owners: new Port<SnapshotOwners>({ findOwner: () => undefined }),
    captureLocks: new KeyedQueue(),
    saveLocks: new KeyedQueue(),
    capturedFingerprints: new Map(),
    saveProblems: new Map(),
    statusReader: new StatusReader(dependencies),
  };
  const monitor = new OwnerMonitor(context);
  dependencies.briefing.addSection(createPreviousSessionSection(context));
  return {
    ...bindContext(context, API),
    watchOwner: (owner) => monitor.watchOwner(owner),
    unwatchOwner: (ownerId) => monitor.unwatchOwner(ownerId),
    pollOwner: (owner) => monitor.pollOwner(owner),
    ensureAgentDirectories: (owner) => monitor.ensureAgentDirectories(owner),
    ensureCallerDirectories: (agentId) => monitor.ensureCallerDirectories(agentId),
    runWithSaveLock: (ownerId, task) => context.saveLocks.run(ownerId, task),
    readWorktreeStatus: (worktree) => context.statusReader.readWorktreeStatus(worktree),
    ports: { owners: context.owners },
    latestSnapshots: context.snapshotTable,
    checkpoints: context.checkpointTable,
    saveResults: context.saveResultTable,
    workRecords: context.workTable,
    saveProblems: context.saveProblems,
    module: createModule(snapshotsDefinition, context, {
      start: () => deleteTemporaryDirectories(context),
      stop: async () => {
        monitor.closeWatches();
        await context.captureLocks.waitUntilIdle();
        await context.saveLocks.waitUntilIdle();
      },
      createTimeCorrection: (shift) => (transaction) => {
        shiftTableTimes(transaction, context.checkpointTable, shift, { pastTimes: ['at'] });
        shiftTableTimes(transaction, context.snapshotTable, shift, { pastTimes: ['writtenAt'] });
      },
    }),
  };
}
