// A commitment records work that an agent or the user has promised. Until it is closed, this module follows up on it:
// it prompts or wakes the agent with an increasing backoff, and raises an attention item if the work stalls or needs
// the user.
import { type BoundFunctions, bindContext } from '../framework/dependencies.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import { shiftTableTimes, type TimeFields } from '../framework/time-shift.ts';
import type { ReadonlyTable } from '../store/table.ts';
import { answerDeadLetter, handleAnswer, handleDismissal } from './answers.ts';
import type { StoredCommitment } from './commitment.ts';
import { type CommitmentsContext, type CommitmentsDependencies, createContext, getFollowUpConfig } from './context.ts';
import { commitmentDryRunEvent, commitmentFollowedEvent, STATE_EVENTS } from './events.ts';
import {
  addTaskCommitment,
  adoptCommitments,
  archiveCommitments,
  closeCommitment,
  releaseCommitment,
  transitionCommitment,
} from './mutations.ts';
import { commitmentOperations } from './operations.ts';
import { createBriefingSection } from './prompts.ts';
import {
  findClosedCommitments,
  findCommitment,
  findOpenCommitment,
  iterateClosedCommitments,
  listOpenCommitmentIds,
  listOpenCommitments,
  wasDelivered,
} from './queries.ts';
import { reportOperations } from './report-operations.ts';
import { FollowUpScheduler } from './scheduler.ts';
import { buildCommitmentView, commitmentsStatusSection } from './view.ts';

export {
  COMMITMENT_BLOCKERS,
  COMMITMENT_OWNERS,
  COMMITMENT_STATUSES,
  type Commitment,
  type CommitmentPatch,
  deserializeCommitment,
  findRequester,
  getCommitmentTopic,
  getLastChangeTime,
  MAX_COMMITMENT_TEXT_LENGTH,
  needsUser,
  type StoredCommitment,
} from './commitment.ts';
export {
  type CommitmentsConfig,
  type CommitmentsDependencies,
  commitmentsConfigSection,
  type FollowUpConfig,
  type RemoteCommitments,
} from './context.ts';
export { type CommitmentEventType, emitCommitmentEvent } from './events.ts';
export { buildDeadLetter, getCommitmentItemKey } from './items.ts';
export { planNextStep } from './planner.ts';
export type { CommitmentView } from './view.ts';

/** The timestamp fields to shift after a clock correction. `due` is excluded, because a user specified that time. */
const TIME_FIELDS: TimeFields<StoredCommitment> = {
  pastTimes: [
    'createdAt',
    'episode.since',
    'episode.promptedAt',
    'episode.listedAt',
    'episode.askedAt',
    'lastProbe.at',
  ],
};

export const commitmentsDefinition: ModuleDefinition<CommitmentsContext> = {
  operations: [...commitmentOperations, ...reportOperations],
  statusSections: [commitmentsStatusSection],
  events: [...Object.values(STATE_EVENTS), commitmentFollowedEvent, commitmentDryRunEvent],
};

const API = {
  findOpenCommitment,
  findCommitment,
  listOpenCommitments,
  listOpenCommitmentIds,
  iterateClosedCommitments,
  findClosedCommitments,
  archiveCommitments,
  wasDelivered,
  buildCommitmentView,
  transitionCommitment,
  addTaskCommitment,
  closeCommitment,
  adoptCommitments,
  releaseCommitment,
  answerDeadLetter,
};

export interface Commitments extends BoundFunctions<typeof API>, Pick<CommitmentsContext, 'ports'> {
  module: Module;
  /** The local open commitments, by id. */
  storedCommitments: ReadonlyTable<StoredCommitment>;
}

export function createCommitments(dependencies: CommitmentsDependencies): Commitments {
  const context = createContext(dependencies);
  const { briefing, agents, notifications, commitmentTable, agentIndex } = context;
  const scheduler = new FollowUpScheduler(context);
  briefing.addSection(createBriefingSection(context));
  agents.hooks.memberFields.register(({ id }) => ({ open_commitments: agentIndex.count(id) }));
  notifications.hooks.onAnswer.register((...args) => handleAnswer(context, ...args));
  notifications.hooks.onDismiss.register((transaction, item) => handleDismissal(context, transaction, item));
  notifications.ports.commitments.connect({
    isOpen: (id) => commitmentTable.has(id),
    getFollowUpConfig: () => getFollowUpConfig(context),
  });
  return {
    ...bindContext(context, API),
    module: createModule(commitmentsDefinition, context, {
      start: () => scheduler.subscribeToChanges(),
      tick: () => void scheduler.runPass(),
      // After `stopSignal` has aborted, `runPass` only waits for the pass in progress.
      stop: () => scheduler.runPass(),
      createTimeCorrection: (shift) => (transaction) =>
        shiftTableTimes(transaction, commitmentTable, shift, TIME_FIELDS),
    }),
    ports: context.ports,
    storedCommitments: commitmentTable,
  };
}
