// The dashboard bundles this file, so it must import types only.
import type { Member } from './member.ts';

export const AGENT_PHASES = ['working', 'waiting', 'idle', 'running', 'starting', 'asleep', 'down', 'created'] as const;

export type AgentPhase = (typeof AGENT_PHASES)[number];

/** Combines `state` and `activity` into one value. The phase is `running` if the runtime reports no activity. */
export function getAgentPhase({ state, activity }: Pick<Member, 'state' | 'activity'>): AgentPhase {
  if (state === 'running') return activity === 'unknown' ? 'running' : activity;
  if (state === 'starting') return activity === 'waiting' ? 'waiting' : 'starting';
  return state === 'asleep' || state === 'created' ? state : 'down';
}

/** Returns whether `thrum resume` starts an agent with this `state` and `parkedBy`. */
export function isAwaitingResume(state: Member['state'], parkedBy: Member['parked_by']): boolean {
  return state === 'lost' || (state === 'asleep' && parkedBy === 'shutdown');
}
