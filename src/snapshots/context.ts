import type { SectionRegistry } from '../briefing/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Port } from '../framework/hooks.ts';
import type { Table } from '../store/table.ts';
import type { KeyedQueue } from '../util/async.ts';
import type { Artifact } from './artifacts.ts';
import type { RunStart, Snapshot } from './capture.ts';
import type { Checkpoint, Exchange } from './previous-session.ts';
import type { SaveProblem, SaveResult } from './save-state.ts';
import type { StatusReader } from './status-reader.ts';
import type { WorkRecord } from './work.ts';

export type RepositoryLocations = Pick<CoreDependencies, 'root' | 'commonDir' | 'stateDirectory'>;

/** The fields of an agent that this module reads. */
export interface SnapshotOwner {
  id: string;
  worktree: string;
  branch: string | null;
  /** The agent's state. This module only checks whether it is `running`. */
  state: string;
  /** The start time of the latest run, which also identifies that run. */
  startedAt: string | null;
  turnStartedAt?: number | null | undefined;
  /** The runtime's conversation id. */
  conversation: string | null;
}

export interface SnapshotOwners {
  /** Returns the current record of the owner `id`, or `undefined` if it has been deleted. */
  findOwner(id: string): SnapshotOwner | undefined;
}

export interface SnapshotsDependencies extends CoreDependencies {
  config: Pick<ConfigReader<unknown>, 'directory'>;
  briefing: SectionRegistry<SnapshotOwner>;
}

/** Every table and lock is keyed by owner id. */
export interface SnapshotsContext extends SnapshotsDependencies {
  snapshotTable: Table<Snapshot>;
  runStartTable: Table<RunStart>;
  checkpointTable: Table<Checkpoint>;
  exchangeTable: Table<{ recent: Exchange[] }>;
  /** The result of the save that ended the last run. Stored because the agent's pane is closed and cannot print it. */
  saveResultTable: Table<SaveResult>;
  workTable: Table<WorkRecord>;
  artifactTable: Table<{ products: Artifact[] }>;
  owners: Port<SnapshotOwners>;
  captureLocks: KeyedQueue;
  saveLocks: KeyedQueue;
  /** By path, the fingerprint of each snapshot file when it was last read. */
  capturedFingerprints: Map<string, string>;
  /**
   * The problem with each owner's last save. Kept in memory, because a common cause of a failed save is a full disk.
   */
  saveProblems: Map<string, SaveProblem | null>;
  statusReader: StatusReader;
}
