// Tracks each agent's context and token usage, requests a restart when its context is nearly full, and continues an
// agent after its usage limit has reset.
import { z } from 'zod';
import type { Agent } from '../agents/index.ts';
import { defineEvent } from '../framework/module.ts';
import type { Member } from '../protocol/member.ts';
import type { TurnEnd } from '../runtimes/index.ts';
import { formatTimestamp, MINUTE } from '../util/time.ts';
import type { TeamContext, Usage } from './context.ts';

/** The assumed duration of a usage limit whose reset time the runtime does not report. */
const DEFAULT_LIMIT_DURATION_MS = 15 * MINUTE;

export const agentUsageEvent = defineEvent('agent.usage', "A runtime reported an agent's context or token usage", {
  agent_id: z.string(),
});

/** Returns the usage of the agent's current run. The usage of an earlier run is ignored. */
export function getUsage({ usageTable }: TeamContext, { id, startedAt }: Agent): Usage {
  const usage = usageTable.get(id);
  return usage?.run === startedAt ? usage : { run: startedAt };
}

/** Merges `update` into the usage of `agent`. Requests a restart once in each run, at `context.restartAt`. */
export function recordUsage(
  context: TeamContext,
  agent: Agent,
  update: Pick<Usage, 'context' | 'tokensUsed' | 'hasBackgroundWork'>,
): void {
  const previousUsage = getUsage(context, agent);
  const usage: Usage = {
    ...previousUsage,
    context: update.context ?? previousUsage.context,
    tokensUsed: update.tokensUsed ?? previousUsage.tokensUsed,
    hasBackgroundWork: update.hasBackgroundWork ?? previousUsage.hasBackgroundWork,
  };
  const { restartAt } = context.config.current.context;
  const usedFraction = getContextFraction(usage) ?? 0;
  const shouldRestart = restartAt !== false && !usage.askedToRestart && usedFraction >= restartAt;
  if (shouldRestart) usage.askedToRestart = true;
  if (JSON.stringify(usage) !== JSON.stringify(previousUsage)) {
    context.store.transact((transaction) => {
      context.usageTable.put(transaction, agent.id, usage);
      transaction.emit(agentUsageEvent, { agent_id: agent.id });
    });
  }
  if (shouldRestart) {
    context.agents.requestSnapshot(agent, 'restart', `Your context is ${Math.round(usedFraction * 100)}% full.`, false);
  }
}

export function getUsageFields(context: TeamContext, agent: Agent): Partial<Member> {
  const usage = getUsage(context, agent);
  const usedFraction = getContextFraction(usage);
  return {
    context_tokens: usage.context?.tokens ?? null,
    context_percent: usedFraction === undefined ? null : Math.round(usedFraction * 100),
    tokens_used: usage.tokensUsed ?? null,
  };
}

/** Sets `limitedUntil` if the turn ended at a usage limit, and clears it after any other turn. */
export function recordLimit({ agents, clock }: TeamContext, agent: Agent, { limit }: TurnEnd): void {
  if (!limit && !agent.limitedUntil) return;
  const limitedUntil = limit ? formatTimestamp(limit.resetsAt ?? clock.now() + DEFAULT_LIMIT_DURATION_MS) : null;
  agents.dispatchAction(agent.id, { type: 'recordLimit', limitedUntil });
}

export function continueAfterLimit({ store, clock, agents, messages }: TeamContext, agent: Agent): void {
  if (!agent.limitedUntil || Date.parse(agent.limitedUntil) > clock.now()) return;
  const text = 'Your usage limit should have reset. Go on with what you were doing.';
  const prompt = { to: agent.id, text, key: 'limit', onlyIn: agent.startedAt };
  store.transact((transaction) => messages.enqueuePrompt(transaction, prompt));
  agents.dispatchAction(agent.id, { type: 'recordLimit', limitedUntil: null });
}

function getContextFraction({ context }: Usage): number | undefined {
  return context?.window ? context.tokens / context.window : undefined;
}
