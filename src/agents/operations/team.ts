// The operations that list agents, describe one agent, or set an agent's status or intent.
import { z } from 'zod';
import { requireCallerAgentId } from '../../framework/call.ts';
import { defineFlag, durationSchema } from '../../framework/inputs.ts';
import { defineStatusSection } from '../../framework/module.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import { isAwaitingResume } from '../../protocol/agent-phase.ts';
import { AGENT_STATES, AGENT_STATUSES, type Member, memberSchema } from '../../protocol/member.ts';
import { createUsageError } from '../../util/errors.ts';
import { formatTable } from '../../util/table.ts';
import { formatList, formatSingleLine } from '../../util/text.ts';
import { formatDuration } from '../../util/time.ts';
import type { AgentsContext } from '../context.ts';
import { requireCallerAgent } from '../identity.ts';
import { buildMember, formatMembers, listMembers, listRetiredMembers } from '../members.ts';
import { isServerStopped } from '../pane.ts';
import { requireStopped } from '../reconcile.ts';
import { hasPane } from '../record.ts';
import { removeAgent } from '../registration.ts';
import { dispatchAction, requireAgent } from '../registry.ts';
import { timelineSpanSchema } from '../timeline.ts';

const MAX_INTENT_LENGTH = 1000;

const listOperation = defineOperation({
  name: 'agent.list',
  group: 'inspect',
  summary: 'List all agents, including parked ones',
  example: 'thrum agent list',
  access: 'any',
  preApproved: true,
  input: z.object({ all: defineFlag('also list retired agents') }),
  output: () => z.object({ members: z.array(memberSchema) }),
  run: async (context: AgentsContext, _call, { all }) => {
    await context.livenessMonitor.reconcileExitedAgents();
    return { members: [...listMembers(context), ...(all ? listRetiredMembers(context) : [])] };
  },
  format: ({ members }, style) => formatMembers(members, style),
});

export const teamOperations = [
  { ...listOperation, name: 'team', example: 'thrum team', mcp: { tool: 'team', readOnly: true } },

  defineOperation({
    name: 'whoami',
    group: 'agent',
    summary: 'Print your identity',
    example: 'thrum whoami --field tmux_session',
    access: 'self',
    preApproved: true,
    allowInvalidConfig: true,
    input: z.object({ field: z.string().optional().describe('print only the value of this field') }),
    output: () => memberSchema.partial(),
    run: async (context: AgentsContext, call, { field }): Promise<Partial<Member>> => {
      await context.livenessMonitor.reconcileExitedAgents([requireCallerAgent(context, call)]);
      const member = buildMember(context, requireCallerAgent(context, call));
      if (field === undefined) return member;
      if (Object.hasOwn(member, field)) return { [field]: member[field as keyof Member] };
      throw createUsageError(`Unknown field "${field}"; expected one of: ${Object.keys(member).join(', ')}.`, 'whoami');
    },
    format: (member, style, { field }) => {
      if (field !== undefined) return `${style.text(String(member[field as keyof Member] ?? ''))}\n`;
      const entries = Object.entries(member).filter(([, value]) => value !== null);
      return formatTable(entries.map(([key, value]) => [key, formatSingleLine(String(value), 1000)]));
    },
  }),

  defineOperation({
    name: 'ping',
    group: 'inspect',
    summary: 'Exit 0 only if an agent is running',
    example: 'thrum ping @api',
    access: 'any',
    preApproved: true,
    routing: 'agent',
    input: z.object({ agent: agentNameSchema.describe('the agent to check') }),
    positionals: ['agent'],
    output: () =>
      z.object({
        agent_id: z.string(),
        running: z.boolean(),
        state: z.enum([...AGENT_STATES, 'unknown']),
        /** Present if the agent is on another machine. */
        machine: z.string().optional(),
      }),
    run: async (context: AgentsContext, _call, { agent: id }) => {
      await context.livenessMonitor.reconcileExitedAgents([requireAgent(context, id)]);
      const agent = requireAgent(context, id);
      const state = hasPane(agent) && isServerStopped(agent.launch) ? ('unknown' as const) : agent.state;
      return { agent_id: id, running: state === 'running', state };
    },
    format: ({ agent_id, state, machine }) => {
      if (state !== 'unknown') return `${agent_id} is ${state}${machine ? ` on ${machine}` : ''}.`;
      return `The state of ${agent_id} is unknown: ${machine ? `its machine, ${machine}, is offline` : 'its tmux server is stopped'}.`;
    },
    getExitCode: ({ running }) => (running ? 0 : 1),
  }),

  defineOperation({
    name: 'agent.set-status',
    group: 'inspect',
    summary: 'Report the status of your work',
    example: 'thrum agent set-status blocked',
    access: 'self',
    preApproved: true,
    allowInvalidConfig: true,
    input: z.object({ status: z.enum(AGENT_STATUSES) }),
    positionals: ['status'],
    output: () => memberSchema,
    run: (context: AgentsContext, call, { status }) =>
      buildMember(context, dispatchAction(context, requireCallerAgentId(call), { type: 'setStatus', status })),
    format: ({ agent_id, status }) => `${agent_id} is ${status}.`,
  }),

  defineOperation({
    name: 'agent.set-intent',
    group: 'inspect',
    summary: 'Describe your current work in one line',
    example: 'thrum agent set-intent "Fixing the login test"',
    access: 'self',
    preApproved: true,
    input: z.object({
      intent: z.string().trim().max(MAX_INTENT_LENGTH).describe('the text; an empty string clears it'),
    }),
    positionals: ['intent'],
    text: 'intent',
    output: () => memberSchema,
    run: (context: AgentsContext, call, { intent }) =>
      buildMember(
        context,
        dispatchAction(context, requireCallerAgentId(call), { type: 'setIntent', intent: intent || null }),
      ),
    format: ({ agent_id, intent }) => `${agent_id}: ${formatSingleLine(intent ?? 'no intent')}`,
  }),

  listOperation,

  defineOperation({
    name: 'agent.remove',
    group: 'inspect',
    summary: 'Remove an agent that is not running, and keep its snapshots and worktree',
    example: 'thrum agent remove api',
    access: 'operator',
    input: z.object({ agent: agentNameSchema.describe('the agent to remove') }),
    positionals: ['agent'],
    output: () => z.object({ agent_id: z.string(), removed: z.boolean() }),
    run: (context: AgentsContext, call, { agent: id }) =>
      context.locks.runWithLock(id, async (lock) => {
        await requireStopped(context, lock, 'Removal');
        await removeAgent(context, call, lock);
        return { agent_id: id, removed: true };
      }),
    format: ({ agent_id }) => `${agent_id} is removed. Its snapshots and worktree were kept.`,
  }),

  defineOperation({
    name: 'agent.timeline',
    group: 'inspect',
    summary: 'Show when an agent was working, waiting and asleep',
    example: 'thrum agent timeline api --since 8h',
    access: 'any',
    allowInvalidConfig: true,
    input: z.object({
      agent: agentNameSchema.describe("the agent's name"),
      since: durationSchema.prefault('24h').describe('the duration to show, ending now (24h)'),
    }),
    positionals: ['agent'],
    output: () => z.object({ agent_id: z.string(), spans: z.array(timelineSpanSchema) }),
    run: (context: AgentsContext, _call, { agent: id, since }) => ({
      agent_id: id,
      spans: context.timeline.listSpans(requireAgent(context, id), since),
    }),
    format: ({ spans }) =>
      formatTable(spans.map(({ phase, from, to }) => [from, phase, formatDuration(Date.parse(to) - Date.parse(from))])),
  }),
];

export const membersStatusSection = defineStatusSection({
  name: 'members',
  order: 20,
  output: () => z.array(memberSchema),
  read: async (context: AgentsContext) => {
    await context.livenessMonitor.reconcileExitedAgents();
    return listMembers(context);
  },
  format: (members, style) => {
    const resumableIds = members
      .filter(({ state, parked_by, as_of }) => !as_of && isAwaitingResume(state, parked_by))
      .map(({ agent_id }) => agent_id);
    const resumeHint = resumableIds.length > 0 ? `\n\`thrum resume\` brings back ${formatList(resumableIds)}.` : '';
    return formatMembers(members, style) + resumeHint;
  },
});
