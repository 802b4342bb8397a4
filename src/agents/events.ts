import { z } from 'zod';
import { defineEvent } from '../framework/module.ts';
import { AGENT_ACTIVITIES, AGENT_STATES, AGENT_STATUSES, PARK_CAUSES } from '../protocol/member.ts';

const agent_id = z.string();
/** Present if the agent is on another machine. */
const machine = z.string().optional();

export const agentStatusEvent = defineEvent('agent.status', 'An agent was created, or one of these fields changed', {
  agent_id,
  state: z.enum(AGENT_STATES),
  activity: z.enum(AGENT_ACTIVITIES),
  status: z.enum(AGENT_STATUSES),
  intent: z.string().nullable(),
  waiting_for: z.string().nullable(),
  limited_until: z.string().nullable(),
  machine,
});

export const agentSleepEvent = defineEvent('agent.sleep', 'An agent was parked', {
  agent_id,
  parked_by: z.enum(PARK_CAUSES).nullable(),
  machine,
});

export const agentWakeEvent = defineEvent('agent.wake', 'An agent that has run before was started again', {
  agent_id,
  by: z.string(),
  machine,
});

export const agentRestartEvent = defineEvent('agent.restart', "An agent's runtime was replaced in its session", {
  agent_id,
  by: z.string(),
});

export const agentResumeFailedEvent = defineEvent(
  'agent.resume.failed',
  'A conversation could not be resumed, so a new one starts',
  { agent_id },
);

export const agentSessionEndEvent = defineEvent('agent.session.end', "An agent's session ended", { agent_id });

export const agentRemovedEvent = defineEvent(
  'agent.removed',
  'An agent was removed or retired, or left another machine',
  { agent_id, machine },
);

export const agentDeclaredEvent = defineEvent('agent.declared', "An agent's declared artifacts changed", { agent_id });
