import { isAbsolute } from 'node:path';
import { z } from 'zod';
import type { Agent, Agents } from '../agents/index.ts';
import type { SectionRegistry } from '../briefing/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Port } from '../framework/hooks.ts';
import { durationSchema } from '../framework/inputs.ts';
import { defineConfigSection } from '../framework/module.ts';
import type { ArchiveLog } from '../store/archive-log.ts';
import type { Table } from '../store/table.ts';
import type { KeyedQueue } from '../util/async.ts';
import type { Worktrees } from '../worktrees/index.ts';
import type { BaseFiles } from './base-files.ts';
import type { Fact } from './facts.ts';
import type { NoteLoader } from './loader.ts';
import type { ProjectStateFile } from './project/state-file.ts';
import type { Proposal } from './proposals.ts';

export const memoryConfigSection = defineConfigSection({
  projectState: z
    .string()
    .refine(
      (path) => path.endsWith('.md') && !isAbsolute(path) && !/(^|\/)(\.\.|\.git)\//i.test(path),
      'must be a .md file inside the repository',
    )
    .default('.thrum/context/project_state.md'),
  /** The age at which a team fact becomes stale, by its kind. */
  staleAfter: z
    .strictObject({
      deploy_state: durationSchema.prefault('1d'),
      topology: durationSchema.prefault('7d'),
      worktree: durationSchema.prefault('1d'),
      agent_pool: durationSchema.prefault('1h'),
      ruling: durationSchema.prefault('30d'),
      personal_state: durationSchema.prefault('1d'),
    })
    .prefault({}),
});

export type MemoryConfig = z.output<typeof memoryConfigSection>;

/** The fields of an open commitment that `project facts` prints. */
interface OpenCommitment {
  id: string;
  text: string;
  agent?: string | null | undefined;
  blockedOn?: 'external' | 'none' | 'user-authorization' | 'user-input' | undefined;
}

export interface MemoryDependencies extends CoreDependencies {
  config: ConfigReader<MemoryConfig>;
  briefing: SectionRegistry<Agent>;
  worktrees: Pick<Worktrees, 'resolveMergeTarget'>;
  agents: Pick<Agents, 'table' | 'requireCallerAgent' | 'requireReadable' | 'getEnvironment'>;
  /** The directory of the notes that apply to every repository. See `getUserMemoryDirectory`. */
  userMemoryDirectory: string;
  /** Declared structurally, because `commitments` is in the same layer and cannot be imported. */
  openCommitments: { has(id: string): boolean; list(): readonly OpenCommitment[] };
  findClosedCommitment(id: string): { status?: string | undefined } | undefined;
}

/** Access to the copies of the project's notes that replication keeps. The `mirror` module implements it. */
export interface NoteReplicas {
  /** Returns whether this machine is in a team, so that an erasure will reach other machines. */
  isReplicating(): boolean;
  /** Returns whether the incoming version of `file` and the local version have a common ancestor. */
  hasCommonHistory(file: string): Promise<boolean>;
  /** Removes every stashed or retained version of `file`. */
  removeCopies(file: string): Promise<void>;
}

export interface MemoryContext extends MemoryDependencies {
  /** The current team facts, by `kind:scope`. */
  factTable: Table<Fact>;
  /** The versions of team facts that were replaced or deleted. */
  factArchive: ArchiveLog<Fact>;
  /** The pending proposals. */
  proposalTable: Table<Proposal>;
  /** The approved and rejected proposals. */
  proposalArchive: ArchiveLog<Proposal>;
  baseFiles: BaseFiles;
  noteLoader: NoteLoader;
  projectState: ProjectStateFile;
  /** Serializes `project update` calls, so that two of them cannot allocate the same session number. */
  projectUpdateQueue: KeyedQueue<void>;
  replicas: Port<NoteReplicas>;
  /** Returns the default scope of a note. */
  getProjectName(): Promise<string>;
}
