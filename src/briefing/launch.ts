// The briefing that a runtime receives at launch.
import { type CoreDependencies, runInBackground } from '../framework/dependencies.ts';
import type { Transaction } from '../store/transaction.ts';
import { type BriefingRenderer, joinSections } from './renderer.ts';
import type { BriefingSubject, BriefingTrigger, RenderedSection } from './section.ts';

/**
 * The trigger and notice of a run. A `start` without a notice is not stored. A runtime that takes no briefing at launch
 * calls `thrum prime` later, possibly after a supervisor restart.
 */
interface StartContext {
  /** The `startedAt` of the run. */
  run: string | null;
  moment: BriefingTrigger;
  /** `null` after delivery. */
  notice: string | null;
}

export interface LaunchBriefingOptions {
  trigger: BriefingTrigger;
  /** An explanation of how the previous run ended. */
  notice?: string | undefined;
  /** If false, nothing is rendered, because the runtime fetches its briefing with `thrum prime`. */
  isPassedAtLaunch: boolean;
}

export interface LaunchBriefings<Subject> {
  /**
   * Returns the system prompt and the first prompt for `agent`. `firstPrompt` is set only if there is work to
   * start.
   */
  buildLaunchBriefing(
    agent: Subject,
    options: LaunchBriefingOptions,
  ): Promise<{ system: string; firstPrompt: string | undefined }>;
  /** Marks the launch briefing of `agentId` as delivered. Call it when the runtime is ready. Idempotent. */
  confirmLaunchBriefing(agentId: string): void;
  /** Returns the trigger with which the current run of `agent` began. */
  getStartTrigger(agent: Subject | undefined): BriefingTrigger;
  deleteStartContext(transaction: Transaction, agentId: string): void;
}

/** Opens the table of start contexts, and adds the "Notice" section to `renderer`. */
export function createLaunchBriefings<Subject extends BriefingSubject>(
  { store, log }: Pick<CoreDependencies, 'store' | 'log'>,
  renderer: BriefingRenderer<Subject>,
): LaunchBriefings<Subject> {
  const startContextTable = store.openTable<StartContext>('openings');
  // Not stored: after a supervisor restart, unconfirmed sections are offered again in the next briefing.
  const unconfirmedSections = new Map<string, RenderedSection<Subject>[]>();

  const findStartContext = (agent: Subject | undefined): StartContext | undefined => {
    const startContext = agent && startContextTable.get(agent.id);
    return startContext?.run === agent?.startedAt ? startContext : undefined;
  };
  const deleteStartContext = (transaction: Transaction, agentId: string): void => {
    if (startContextTable.has(agentId)) startContextTable.delete(transaction, agentId);
  };

  renderer.addSection({
    title: 'Notice',
    order: -10,
    triggers: ['start', 'resume'],
    neverTruncate: true,
    limitation: 'thrum sees a runtime from outside, and cannot tell how far your last step got.',
    render: ({ agent }) => {
      const startContext = findStartContext(agent);
      if (!agent || !startContext?.notice) return undefined;
      return {
        text: startContext.notice,
        callsForAction: true,
        onDelivered: () =>
          store.transact((transaction) =>
            startContextTable.put(transaction, agent.id, { ...startContext, notice: null }),
          ),
      };
    },
  });

  return {
    buildLaunchBriefing: async (agent, { trigger, notice, isPassedAtLaunch }) => {
      store.transact((transaction) => {
        if (trigger === 'start' && !notice) deleteStartContext(transaction, agent.id);
        else
          startContextTable.put(transaction, agent.id, {
            run: agent.startedAt,
            moment: trigger,
            notice: notice || null,
          });
      });
      for (const { title, prepare } of renderer.sections) {
        if (prepare) void runInBackground({ log }, `prepare briefing section "${title}"`, () => prepare(agent));
      }
      const sections = isPassedAtLaunch ? await renderer.renderSections({ agent, trigger, peek: false }) : [];
      unconfirmedSections.set(agent.id, sections);
      if (!sections.some(({ callsForAction }) => callsForAction)) {
        return { system: joinSections(sections), firstPrompt: undefined };
      }
      return {
        system: joinSections(sections.filter(({ section }) => section.inSystemPrompt)),
        firstPrompt: joinSections(sections.filter(({ section }) => !section.inSystemPrompt)),
      };
    },
    confirmLaunchBriefing: (agentId) => {
      const sections = unconfirmedSections.get(agentId) ?? [];
      unconfirmedSections.delete(agentId);
      renderer.markDelivered(sections);
    },
    getStartTrigger: (agent) => findStartContext(agent)?.moment ?? 'start',
    deleteStartContext,
  };
}
