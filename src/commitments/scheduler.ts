import { runInBackground } from '../framework/dependencies.ts';
import { getAgentItemKey } from '../notifications/index.ts';
import { deserializeCommitment } from './commitment.ts';
import { type CommitmentsContext, type FollowUpConfig, getFollowUpConfig } from './context.ts';
import { STATE_EVENTS } from './events.ts';
import { FollowUpExecutor, PROMPT_KEY } from './executor.ts';
import { type FollowUpStep, planCurrentStep } from './planner.ts';

const NEVER = Number.POSITIVE_INFINITY;

/** Tracks the time of each agent's next follow-up step, so that a tick reads no commitments unless a step is due. */
export class FollowUpScheduler {
  readonly #context: CommitmentsContext;
  readonly #executor: FollowUpExecutor;
  /** The time of the earliest step, by agent id. The value 0 requests a scan at the next tick. */
  readonly #nextScanTimes = new Map<string, number>();
  /** The agents whose commitments must be replanned when the agent's state changes. */
  readonly #watchedAgentIds = new Set<string>();
  #appliedConfig: FollowUpConfig | undefined;
  #mustCheckSuperseded = true;
  #activePass: Promise<void> | undefined;

  constructor(context: CommitmentsContext) {
    this.#context = context;
    this.#executor = new FollowUpExecutor(context);
  }

  subscribeToChanges(): void {
    const context = this.#context;
    context.agents.table.subscribe((agentId) => {
      if (this.#watchedAgentIds.has(agentId)) this.#nextScanTimes.set(agentId, 0);
    });
    context.commitmentTable.subscribe((_, stored) => {
      if (stored) this.#scheduleStep(stored.agent ?? '', planCurrentStep(context, deserializeCommitment(stored)));
      if (!stored || stored.supersededBy) this.#mustCheckSuperseded = true;
    });
    for (const event of [STATE_EVENTS.delivered, STATE_EVENTS.failed, STATE_EVENTS.withdrawn]) {
      context.store.subscribeToEvent(event, ({ agent, machine }) => {
        // A remote commitment can be the successor of a local one.
        if (machine) this.#mustCheckSuperseded = true;
        else cancelUnneededFollowUp(context, agent ?? '');
      });
    }
  }

  /**
   * Executes every step that is due. If a pass is already in progress, returns its promise instead of starting another
   * pass.
   */
  runPass(): Promise<void> {
    this.#activePass ??= runInBackground(this.#context, 'follow up on commitments', () =>
      this.#scanDueAgents(),
    ).finally(() => {
      this.#activePass = undefined;
    });
    return this.#activePass;
  }

  async #scanDueAgents(): Promise<void> {
    const { agentIndex, clock, stopSignal } = this.#context;
    const config = getFollowUpConfig(this.#context);
    if (!config.enabled || stopSignal.aborted) return;
    if (config !== this.#appliedConfig) {
      this.#appliedConfig = config;
      this.#mustCheckSuperseded = true;
      for (const agentId of agentIndex.listKeys()) this.#nextScanTimes.set(agentId, 0);
    }
    if (this.#mustCheckSuperseded) this.#mustCheckSuperseded = this.#executor.withdrawSuperseded();
    for (const agentId of [...this.#nextScanTimes.keys()]) {
      const isDue = (this.#nextScanTimes.get(agentId) ?? NEVER) <= clock.now();
      if (isDue && !stopSignal.aborted) await this.#scanAgent(agentId);
    }
  }

  async #scanAgent(agentId: string): Promise<void> {
    const { agents, log } = this.#context;
    this.#nextScanTimes.delete(agentId);
    this.#watchedAgentIds.delete(agentId);
    try {
      const agentBeforeScan = agents.table.get(agentId);
      const hadDueSteps = await this.#executor.executeDueSteps(agentId, (step) => this.#scheduleStep(agentId, step));
      if (hadDueSteps || agentBeforeScan !== agents.table.get(agentId)) this.#nextScanTimes.set(agentId, 0);
    } catch (error) {
      this.#nextScanTimes.set(agentId, 0);
      log.error({ err: error, agent: agentId }, 'could not follow up on commitments');
    }
  }

  #scheduleStep(agentId: string, { at, overdue }: FollowUpStep): void {
    this.#nextScanTimes.set(agentId, Math.min(at, this.#nextScanTimes.get(agentId) ?? NEVER));
    if (overdue) this.#watchedAgentIds.add(agentId);
  }
}

/**
 * Cancels the prompt and the wake question of an agent with no open commitment. A failed or lost agent keeps its item.
 */
function cancelUnneededFollowUp(
  { store, agentIndex, messages, notifications }: CommitmentsContext,
  agentId: string,
): void {
  if (agentIndex.count(agentId) > 0) return;
  messages.cancelPrompt(agentId, PROMPT_KEY);
  if (notifications.hasIncident(agentId)) return;
  store.transact((transaction) => notifications.resolveItem(transaction, getAgentItemKey(agentId), 'nothing is open'));
}
