// Computes the next follow-up step of an open commitment. `planNextStep` is pure, and always returns a step.
import { type Agent, canAutoWake } from '../agents/index.ts';
import { DAY } from '../util/time.ts';
import { type Commitment, needsUser } from './commitment.ts';
import { type CommitmentsContext, type FollowUpConfig, getFollowUpConfig } from './context.ts';

export const FOLLOW_UP_ACTIONS = ['prompt', 'wake', 'ask-to-wake', 'dead-letter', 'tell', 'remind', 'review'] as const;

export type FollowUpAction = (typeof FOLLOW_UP_ACTIONS)[number];

export interface FollowUpStep {
  /** When the step is due, in milliseconds since the epoch. */
  at: number;
  action: FollowUpAction;
  /**
   * Set if a prompt would precede this step, but the agent's current state prevents it. The step must be replanned when
   * that state changes.
   */
  overdue?: boolean;
}

/**
 * Whether a commitment's agent can be prompted or woken. `gone` means that the commitment has no agent on this machine.
 */
export type AgentAvailability = 'idle' | 'busy' | 'wakeable' | 'stopped' | 'gone';

const MAX_WAKE_COUNT = 3;

/**
 * The delay before each prompt and then before the dead letter, in units of `cadenceMs`. The default sum is 26 hours.
 */
const BACKOFF_FACTORS = [1, 2, 4, 8, 16, 24, 24];
const MAX_PROMPT_COUNT = BACKOFF_FACTORS.length - 1;
const TOTAL_BACKOFF_FACTOR = BACKOFF_FACTORS.reduce((sum, factor) => sum + factor);

export function getAgentAvailability(agent: Agent | undefined): AgentAvailability {
  if (!agent) return 'gone';
  if (agent.state === 'running') return agent.activity === 'working' || agent.activity === 'waiting' ? 'busy' : 'idle';
  // A crashed agent is about to be restarted.
  if (agent.state === 'starting' || agent.state === 'crashed') return 'busy';
  return canAutoWake(agent, 'commitment') ? 'wakeable' : 'stopped';
}

/** Calls `planNextStep` with the current config and time, and by default with the agent's current availability. */
export function planCurrentStep(
  context: CommitmentsContext,
  commitment: Commitment,
  availability = getAgentAvailability(context.agents.table.get(commitment.agent ?? '')),
): FollowUpStep {
  return planNextStep(commitment, availability, getFollowUpConfig(context), context.clock.now());
}

export function planNextStep(
  commitment: Commitment,
  availability: AgentAvailability,
  config: FollowUpConfig,
  nowMs: number,
): FollowUpStep {
  const { listedAt, askedAt, prompts } = commitment.episode;
  if (needsUser(commitment)) return planUserStep(commitment);
  if (listedAt) return planReview(listedAt);
  const at = getPromptTime(commitment, config);
  const isExternal = commitment.blockedOn === 'external';
  const deadLetterStep: FollowUpStep = {
    at: isExternal ? getExternalBlockDeadline(commitment, config) : getStallDeadline(commitment, availability, config),
    action: 'dead-letter',
  };
  if (prompts >= MAX_PROMPT_COUNT) return isExternal ? deadLetterStep : { at, action: 'dead-letter' };
  if (isExternal && deadLetterStep.at <= Math.max(at, nowMs)) return deadLetterStep;
  if (availability === 'idle' || (availability === 'busy' && at > nowMs)) return { at, action: 'prompt' };
  if (availability === 'wakeable' && commitment.wakes < MAX_WAKE_COUNT) return { at, action: 'wake' };
  if (availability === 'busy' || availability === 'gone' || isExternal) return { ...deadLetterStep, overdue: true };
  return askedAt ? { ...planReview(askedAt), overdue: true } : { at, action: 'ask-to-wake' };
}

function planUserStep({ episode: { listedAt, since }, owner, due, remindedOf }: Commitment): FollowUpStep {
  if (!listedAt) return { at: Date.parse(since), action: 'tell' };
  const needsReminder = owner === 'user' && due !== null && due !== remindedOf && due > since;
  const reviewStep = planReview(listedAt);
  return needsReminder && Date.parse(due) <= reviewStep.at ? { at: Date.parse(due), action: 'remind' } : reviewStep;
}

/** Plans the daily check that restores a dismissed item. */
function planReview(listedAt: string): FollowUpStep {
  return { at: Date.parse(listedAt) + DAY, action: 'review' };
}

/**
 * Returns when the next prompt is due. Each delay is measured from the previous prompt, so that a long system suspend
 * causes one prompt instead of one per missed interval.
 */
function getPromptTime(commitment: Commitment, { cadenceMs, externalBlockWindowMs }: FollowUpConfig): number {
  const { since, prompts, promptedAt, startsAt } = commitment.episode;
  if (promptedAt) return Date.parse(promptedAt) + cadenceMs * (BACKOFF_FACTORS[prompts] ?? 1);
  if (commitment.blockedOn === 'external') {
    const probeMs = findProbeTime(commitment);
    const halfWindowMs = externalBlockWindowMs / 2;
    return probeMs === undefined ? Date.parse(since) + Math.min(cadenceMs, halfWindowMs) : probeMs + halfWindowMs;
  }
  const due = startsAt ?? (commitment.due && commitment.due > since ? commitment.due : null);
  return due ? Date.parse(due) : Date.parse(since) + cadenceMs;
}

/**
 * Returns the dead-letter time for a commitment whose agent cannot be prompted. The timeout for a busy agent is at
 * least a day, because a turn can take hours.
 */
function getStallDeadline(commitment: Commitment, availability: AgentAvailability, config: FollowUpConfig): number {
  const startMs = Math.max(getPromptTime(commitment, config), Date.parse(commitment.episode.since));
  return startMs + Math.max(TOTAL_BACKOFF_FACTOR * config.cadenceMs, availability === 'busy' ? DAY : 0);
}

/**
 * Returns when the external block expires, rounded up to a multiple of `externalBlockSweepMs` so that blocks with
 * similar deadlines are reported together.
 */
function getExternalBlockDeadline(commitment: Commitment, config: FollowUpConfig): number {
  const sinceMs = Date.parse(commitment.episode.since);
  const windowEndMs = (findProbeTime(commitment) ?? sinceMs) + config.externalBlockWindowMs;
  const deadlineMs = Math.min(windowEndMs, sinceMs + config.externalBlockCeilingMs);
  return Math.ceil(deadlineMs / config.externalBlockSweepMs) * config.externalBlockSweepMs;
}

/** Returns the time of the last probe, if it was in the current follow-up cycle. */
function findProbeTime({ lastProbe, episode }: Commitment): number | undefined {
  return lastProbe && lastProbe.at >= episode.since ? Date.parse(lastProbe.at) : undefined;
}
