// Executes the follow-up steps that are due, in short time slices, so that many commitments do not delay other calls.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { ItemMessage, UserMessage } from '../notifications/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { formatTimestamp } from '../util/time.ts';
import { type Commitment, deserializeCommitment, type StoredCommitment, updateFollowUpCycle } from './commitment.ts';
import { type CommitmentsContext, getFollowUpConfig, SUPERSEDED_KEY } from './context.ts';
import { commitmentDryRunEvent, commitmentFollowedEvent } from './events.ts';
import {
  buildDeadLetter,
  buildListedItem,
  buildReminder,
  buildUserRequest,
  buildWakeQuestion,
  findEarlierQuestionKey,
} from './items.ts';
import { closeCommitment, putCommitment } from './mutations.ts';
import {
  type AgentAvailability,
  type FollowUpAction,
  type FollowUpStep,
  getAgentAvailability,
  planCurrentStep,
} from './planner.ts';
import { formatFollowUpPrompt } from './prompts.ts';
import { findOpenCommitment, listOpenCommitmentIds, wasDelivered } from './queries.ts';

/** The result of one step for one commitment, before it is committed. */
interface Effect {
  action: FollowUpAction;
  commitment: Commitment;
  message?: UserMessage;
  /** An item that is missing from the attention list, and that is added without a notification. */
  missingItem?: ItemMessage | undefined;
}

/** A new follow-up prompt replaces a queued one with this key. */
export const PROMPT_KEY = 'commitments';

const TIME_SLICE_MS = 1;
const COMMIT_BATCH_SIZE = 100;
const MAX_PROMPT_LINE_COUNT = 20;
const WITHDRAWAL_BATCH_SIZE = 25;

/** The actions that apply to an agent, and that run once for all of its commitments. */
const AGENT_ACTIONS: readonly FollowUpAction[] = ['prompt', 'wake', 'ask-to-wake'];

export class FollowUpExecutor {
  readonly #context: CommitmentsContext;
  /** In a dry run, the state that each stored commitment would have, so that later steps match a real run. */
  readonly #dryRunStates = new WeakMap<StoredCommitment, Commitment>();
  readonly #dryRunWithdrawnIds = new Set<string>();

  constructor(context: CommitmentsContext) {
    this.#context = context;
  }

  /** Withdraws a batch of the commitments whose `supersededBy` was delivered. Returns whether more may remain. */
  withdrawSuperseded(): boolean {
    const context = this.#context;
    const { dryRun } = getFollowUpConfig(context);
    let withdrawnCount = 0;
    for (const { id } of context.supersededIndex.list(SUPERSEDED_KEY)) {
      const commitment = findOpenCommitment(context, id);
      if (!commitment?.supersededBy || (dryRun && this.#dryRunWithdrawnIds.has(id))) continue;
      if (!wasDelivered(context, commitment.supersededBy)) continue;
      if (dryRun) {
        this.#dryRunWithdrawnIds.add(id);
        this.#reportDryRun('withdraw', [id]);
      } else {
        const closure = {
          status: 'withdrawn',
          outcome: `${commitment.supersededBy} was delivered.`,
          by: 'thrum',
        } as const;
        context.store.transact((transaction) => closeCommitment(context, transaction, commitment, closure));
      }
      if (++withdrawnCount === WITHDRAWAL_BATCH_SIZE) return true;
    }
    return false;
  }

  /**
   * Executes the due steps of the agent `agentId`, and passes the remaining steps to `handleFutureStep`. Returns
   * whether any step was due.
   */
  async executeDueSteps(agentId: string, handleFutureStep: (step: FollowUpStep) => void): Promise<boolean> {
    const context = this.#context;
    const promptIds: string[] = [];
    const wakeQuestionIds: string[] = [];
    const otherIds: string[] = [];
    const dueGroups = new Set<string[]>();
    await this.#visitInTimeSlices(agentId, listOpenCommitmentIds(context, agentId), (commitment) => {
      const step = planCurrentStep(context, commitment);
      const group = isPromptAction(step.action)
        ? promptIds
        : step.action === 'ask-to-wake'
          ? wakeQuestionIds
          : otherIds;
      if (canRunStep(context, commitment, step)) group.push(commitment.id);
      if (step.at <= context.clock.now()) dueGroups.add(group);
      else handleFutureStep(step);
      return false;
    });
    for (const ids of dueGroups) await this.#executeGroup(agentId, ids, ids === promptIds);
    return dueGroups.size > 0;
  }

  /**
   * Executes the steps of the commitments `ids`. Reloads and replans each commitment, because it can change at every
   * yield to the event loop.
   */
  async #executeGroup(agentId: string, ids: readonly string[], isPromptGroup: boolean): Promise<void> {
    const context = this.#context;
    const readAvailability = (): AgentAvailability => getAgentAvailability(context.agents.table.get(agentId));
    let effects: Effect[] = [];
    // The agent's availability when the prompt was queued. The prompt makes the agent busy but also covers the later
    // batches, so those batches are planned with this value.
    let availabilityAtPrompt: AgentAvailability | undefined;
    const flushEffects = (): void => {
      const shouldPrompt = isPromptGroup && !availabilityAtPrompt && effects.length > 0;
      if (shouldPrompt) availabilityAtPrompt = readAvailability();
      if (getFollowUpConfig(context).dryRun) this.#simulateEffects(effects);
      else if (shouldPrompt) commitPrompt(context, agentId, effects, ids.length);
      else commitEffects(context, effects);
      effects = [];
    };
    const visitCommitment = (commitment: Commitment): boolean => {
      const availability = availabilityAtPrompt ?? readAvailability();
      const step = planCurrentStep(context, commitment, availability);
      if (!canRunStep(context, commitment, step) || isPromptAction(step.action) !== isPromptGroup) return false;
      if (isPromptGroup && availability === 'busy') return false;
      const effect = computeEffect(context, commitment, step.action, availability);
      effects.push(effect);
      // Commitments can share an attention item, so the item is committed before the next commitment is planned.
      if (effect.missingItem || (effect.message && step.action !== 'ask-to-wake')) flushEffects();
      return isPromptGroup && !availabilityAtPrompt && effects.length < COMMIT_BATCH_SIZE;
    };
    await this.#visitInTimeSlices(agentId, ids, visitCommitment, flushEffects);
  }

  /**
   * Calls `visit` for each of `ids` that is still assigned to `agentId`, and yields to the event loop after each time
   * slice. If `visit` returns `true`, the slice is extended. `finishSlice` runs at the end of each slice.
   */
  async #visitInTimeSlices(
    agentId: string,
    ids: readonly string[],
    visit: (commitment: Commitment) => boolean,
    finishSlice?: () => void,
  ): Promise<void> {
    let sliceStartMs = performance.now();
    let visitCount = 0;
    for (const id of ids) {
      const commitment = this.#readCommitment(id);
      if (commitment && (commitment.agent ?? '') === agentId && visit(commitment)) continue;
      if (++visitCount < COMMIT_BATCH_SIZE && performance.now() - sliceStartMs < TIME_SLICE_MS) continue;
      finishSlice?.();
      await yieldToEventLoop();
      if (this.#context.stopSignal.aborted) return;
      sliceStartMs = performance.now();
      visitCount = 0;
    }
    finishSlice?.();
  }

  #readCommitment(id: string): Commitment | undefined {
    const stored = this.#context.commitmentTable.get(id);
    if (!stored) return undefined;
    return (getFollowUpConfig(this.#context).dryRun && this.#dryRunStates.get(stored)) || deserializeCommitment(stored);
  }

  #simulateEffects(effects: readonly Effect[]): void {
    for (const { commitment } of effects) {
      this.#dryRunStates.set(this.#context.commitmentTable.get(commitment.id) ?? commitment, commitment);
    }
    for (const { action, ids } of groupIdsByAction(effects)) this.#reportDryRun(action, ids);
  }

  #reportDryRun(action: string, ids: string[]): void {
    const { log, store } = this.#context;
    log.info({ action, ids }, 'dry run: skipped a follow-through action');
    store.transact((transaction) => transaction.emit(commitmentDryRunEvent, { action, ids }));
  }
}

function isPromptAction(action: FollowUpAction): boolean {
  return action === 'prompt' || action === 'wake';
}

/**
 * Returns whether the step can run now. An action in `AGENT_ACTIONS` may run up to half of `cadenceMs` early, so that
 * commitments with staggered timers share one model turn, but not before the commitment's explicit `due` time.
 */
function canRunStep(context: CommitmentsContext, { due }: Commitment, { at, action }: FollowUpStep): boolean {
  const nowMs = context.clock.now();
  const canRunEarly = AGENT_ACTIONS.includes(action) && (due === null || Date.parse(due) <= nowMs);
  return at <= nowMs + (canRunEarly ? getFollowUpConfig(context).cadenceMs / 2 : 0);
}

function computeEffect(
  context: CommitmentsContext,
  commitment: Commitment,
  action: FollowUpAction,
  availability: AgentAvailability,
): Effect {
  const nowMs = context.clock.now();
  const timestamp = formatTimestamp(nowMs);
  const listed = updateFollowUpCycle(commitment, { listedAt: timestamp });
  const asked = updateFollowUpCycle(commitment, { askedAt: timestamp });
  const selectIfMissing = (item: ItemMessage): ItemMessage | undefined =>
    context.notifications.attentionItems.has(item.key) ? undefined : item;
  switch (action) {
    case 'prompt':
    case 'wake': {
      const prompted = updateFollowUpCycle(commitment, {
        prompts: commitment.episode.prompts + 1,
        promptedAt: timestamp,
      });
      return { action, commitment: { ...prompted, wakes: commitment.wakes + Number(action === 'wake') } };
    }
    case 'ask-to-wake':
      return { action, commitment: asked, message: buildWakeQuestion(commitment) };
    case 'dead-letter':
      return { action, commitment: listed, message: buildDeadLetter(commitment, availability, nowMs) };
    case 'tell':
      return { action, commitment: listed, message: buildUserRequest(commitment) };
    case 'remind': {
      const missingItem = selectIfMissing(buildUserRequest(commitment));
      const reminded = { ...listed, remindedOf: commitment.due };
      return { action, commitment: reminded, message: buildReminder(commitment), missingItem };
    }
    case 'review': {
      if (!commitment.episode.listedAt) {
        return { action, commitment: asked, missingItem: selectIfMissing(buildWakeQuestion(commitment)) };
      }
      if (findEarlierQuestionKey(context, commitment)) return { action, commitment: listed };
      const missingItem = selectIfMissing(buildListedItem(commitment, availability, nowMs));
      return { action, commitment: listed, missingItem };
    }
  }
}

/**
 * Commits each effect in one transaction with its notification or attention item. Effects that have no notification and
 * no item share one transaction.
 */
function commitEffects(context: CommitmentsContext, effects: readonly Effect[]): void {
  const { store, notifications } = context;
  const stateOnlyEffects: Effect[] = [];
  for (const effect of effects) {
    const { message, missingItem } = effect;
    const writeEffect = (transaction: Transaction): void => {
      putEffects(context, transaction, [effect]);
      if (missingItem) notifications.addItemSilently(transaction, missingItem);
    };
    if (message && !notifications.attentionItems.has(message.key ?? ''))
      notifications.emitNotification(message, writeEffect);
    else if (missingItem) store.transact(writeEffect);
    else stateOnlyEffects.push(effect);
  }
  store.transact((transaction) => putEffects(context, transaction, stateOnlyEffects));
}

/** Queues one prompt about `totalCount` commitments, in one transaction with the first batch of their `effects`. */
function commitPrompt(
  context: CommitmentsContext,
  agentId: string,
  effects: readonly Effect[],
  totalCount: number,
): void {
  const listedCommitments = effects.slice(0, MAX_PROMPT_LINE_COUNT).map(({ commitment }) => commitment);
  const text = formatFollowUpPrompt(listedCommitments, totalCount);
  context.store.transact((transaction) => {
    putEffects(context, transaction, effects);
    context.messages.enqueuePrompt(transaction, { to: agentId, key: PROMPT_KEY, text });
  });
  if (effects.some(({ action }) => action === 'wake')) context.agents.tryAutoWake(agentId, 'commitment');
}

function putEffects(context: CommitmentsContext, transaction: Transaction, effects: readonly Effect[]): void {
  for (const { commitment } of effects) putCommitment(context, transaction, commitment);
  for (const group of groupIdsByAction(effects)) transaction.emit(commitmentFollowedEvent, group);
}

function groupIdsByAction(effects: readonly Effect[]): { action: string; ids: string[] }[] {
  return Array.from(
    Map.groupBy(effects, ({ action }) => action),
    ([action, group]) => ({ action, ids: group.map(({ commitment }) => commitment.id) }),
  );
}
