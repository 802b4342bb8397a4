// The team's long-term memory: Markdown notes with an undo log and deny rules, team facts that go stale, and the
// project state file. The code that parses and indexes notes is loaded on first use, from `notes/index.ts`.
import { join } from 'node:path';
import { runInBackground } from '../framework/dependencies.ts';
import { Port } from '../framework/hooks.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { ArchiveLog } from '../store/archive-log.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { KeyedQueue } from '../util/async.ts';
import { BaseFiles } from './base-files.ts';
import { createBriefingSections } from './briefing-sections.ts';
import type { MemoryContext, MemoryDependencies, NoteReplicas } from './context.ts';
import { applyReplicatedFact, type Fact, factChangedEvent, factOperations } from './facts.ts';
import { createProjectNameResolver, NoteLoader } from './loader.ts';
import type { NoteLibrary } from './notes/library.ts';
import { historyOperations } from './operations/history.ts';
import { queryOperations } from './operations/query.ts';
import { transferOperations } from './operations/transfer.ts';
import { writeOperations } from './operations/write.ts';
import { projectOperations } from './project/operations.ts';
import { ProjectStateFile } from './project/state-file.ts';
import { deleteNoteProposals, type Proposal, proposalEvents, proposalOperations } from './proposals.ts';
import { type ApplicableRule, listRulesForPath } from './rules.ts';
import { memoryChangedEvent } from './schemas.ts';
import { memoryStatusSection } from './status-section.ts';

export { isBaseFile } from './base-files.ts';
export { type MemoryConfig, type MemoryDependencies, memoryConfigSection, type NoteReplicas } from './context.ts';
export { FACT_KINDS, type Fact, getFactKey } from './facts.ts';
export { getUserMemoryDirectory } from './loader.ts';
export { findDeniedTerm, getDeniedTerms } from './moderation.ts';
export { type Note, TOMBSTONE } from './note.ts';
export { memoryChangedEvent, type NoteLibrary };

export interface Memory {
  module: Module;
  replicas: Port<NoteReplicas>;
  facts: ReadonlyTable<Fact>;
  /** The directory of the project's notes and base files. */
  noteDirectory: string;
  listRulesForPath(path: string, agent?: { id: string; role: string }): Promise<ApplicableRule[]>;
  openNotes(): Promise<NoteLibrary>;
  extractBaseFileAnswers(name: string, text: string): string;
  applyReplicatedFact(key: string, fact: Fact | null, actor: string): void;
  getProjectStatePath(): string;
  readProjectState(): string | undefined;
  backUpProjectState(): void;
  findProjectStateWorkspacePath(): string | undefined;
}

export const memoryDefinition: ModuleDefinition<MemoryContext> = {
  operations: [
    ...writeOperations,
    ...queryOperations,
    ...historyOperations,
    ...proposalOperations,
    ...transferOperations,
    ...factOperations,
    ...projectOperations,
  ],
  statusSections: [memoryStatusSection],
  events: [memoryChangedEvent, ...proposalEvents, factChangedEvent],
};

export function createMemory(dependencies: MemoryDependencies): Memory {
  const { store, stateDirectory, userMemoryDirectory } = dependencies;
  const projectMemoryDirectory = join(stateDirectory, 'memory');
  const baseFiles = new BaseFiles(join(projectMemoryDirectory, 'notes'));
  const projectState = new ProjectStateFile(dependencies);
  const replicas = new Port<NoteReplicas>({
    isReplicating: () => false,
    hasCommonHistory: async () => false,
    removeCopies: async () => {},
  });
  const shared = { ...dependencies, baseFiles, replicas, getProjectName: createProjectNameResolver(dependencies) };
  const noteLoader = new NoteLoader(
    { ...shared, deleteNoteProposals: (noteId) => deleteNoteProposals(context, noteId) },
    projectMemoryDirectory,
    userMemoryDirectory,
  );
  const context: MemoryContext = {
    ...shared,
    factTable: store.openTable<Fact>('facts'),
    factArchive: new ArchiveLog<Fact>(stateDirectory, 'facts'),
    proposalTable: store.openTable<Proposal>('proposals'),
    proposalArchive: new ArchiveLog<Proposal>(stateDirectory, 'proposals'),
    noteLoader,
    projectState,
    projectUpdateQueue: new KeyedQueue(),
  };
  for (const section of createBriefingSections(context)) dependencies.briefing.addSection(section);
  const backUpProjectState = (): void => projectState.backUpIfChanged();
  return {
    module: createModule(memoryDefinition, context, {
      tick: backUpProjectState,
      beforeCall: () => void runInBackground(context, 'back up the project state', backUpProjectState),
      stop: () => noteLoader.close(),
    }),
    replicas,
    facts: context.factTable,
    noteDirectory: baseFiles.directory,
    listRulesForPath: (path, agent) => listRulesForPath(context, path, agent),
    openNotes: () => noteLoader.openLibrary(),
    extractBaseFileAnswers: (name, text) => baseFiles.extractAnswers(name, text),
    applyReplicatedFact: (key, fact, actor) => applyReplicatedFact(context, key, fact, actor),
    getProjectStatePath: () => projectState.path,
    readProjectState: () => projectState.readText(),
    backUpProjectState,
    findProjectStateWorkspacePath: () => projectState.findWorkspacePath(),
  };
}
