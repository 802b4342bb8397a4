// The operations through which a session reports to thrum and fetches its briefing, inside or outside tmux.
import { z } from 'zod';
import { BUDGET_BYTES, joinSections, measureSections } from '../../briefing/index.ts';
import { type Call, requireAccess } from '../../framework/call.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { defineStatusSection } from '../../framework/module.ts';
import { defineOperation } from '../../framework/operation.ts';
import { type Member, memberSchema } from '../../protocol/member.ts';
import { formatStandardHookAnswer, PLAIN_HOOKS } from '../../runtimes/index.ts';
import { getTimestamp } from '../../util/time.ts';
import type { AgentsContext } from '../context.ts';
import {
  findCallerAgent,
  isActingAsAgent,
  requireCallerAgent,
  requireOwnWorktree,
  resolveCheckout,
} from '../identity.ts';
import { buildMember } from '../members.ts';
import { terminateLaunch } from '../pane.ts';
import { emitSessionEnd, parkAgent, parkResultSchema } from '../park.ts';
import { reconcileAgent } from '../reconcile.ts';
import { hasRuntime } from '../record.ts';
import {
  buildAgent,
  createFlagsRequiredError,
  findExistingAgent,
  identityFlags,
  registerAgent,
  resolveWorktree,
} from '../registration.ts';
import { dispatchAction, findAgentByWorktree, requireLockedAgent } from '../registry.ts';
import { buildHookAnswer, findLaunchDirectory, parseHookEvent } from '../runtime-events.ts';

const sectionSizeShape = { title: z.string(), bytes: z.number(), budgeted: z.boolean() };

export const sessionOperations = [
  defineOperation({
    name: 'quickstart',
    group: 'start',
    summary: 'Register an agent that runs outside tmux, and start its session',
    example: 'thrum quickstart --name api --role implementer --module auth',
    access: 'any',
    input: z.object(identityFlags),
    output: () => memberSchema,
    run: (context: AgentsContext, call, flags) => {
      const worktree = resolveWorktree(context, call, '.');
      requireOwnWorktree(call, findAgentByWorktree(context, worktree));
      const existingAgent = findExistingAgent(context, worktree, flags.name);
      if (!existingAgent) {
        requireAccess(call, 'coordinator', 'registering another agent');
        if (!(flags.name && flags.role && flags.module)) throw createFlagsRequiredError('quickstart', flags);
      }
      const { id } = registerAgent(context, buildAgent(context, call, worktree, flags, existingAgent));
      return startSession(context, call, id);
    },
    format: ({ agent_id, worktree }) =>
      `${agent_id} is registered in ${worktree}. \`thrum prime\` prints its briefing.`,
  }),

  defineOperation({
    name: 'session.start',
    group: 'agent',
    summary: 'Report that your session has started',
    example: 'thrum session start',
    access: 'self',
    preApproved: true,
    input: z.object({}),
    output: () => memberSchema,
    run: (context: AgentsContext, call) => startSession(context, call, requireCallerAgent(context, call).id),
    format: ({ agent_id }) => `${agent_id}'s session has started.`,
  }),

  defineOperation({
    name: 'session.end',
    group: 'agent',
    summary: 'Save your snapshot and uncommitted work, and report that your session has ended',
    example: 'thrum session end',
    access: 'self',
    preApproved: true,
    allowInvalidConfig: true,
    input: z.object({}),
    output: () => parkResultSchema,
    run: (context: AgentsContext, call) =>
      context.locks.runWithLock(requireCallerAgent(context, call).id, async (lock) => {
        const agent = requireLockedAgent(context, lock);
        // Outside tmux no exit will be observed, so the agent is parked now.
        if (agent.state === 'running' && !agent.launch)
          return parkAgent(context, call, lock, { by: 'self', force: false });
        const saveResult = await context.snapshots.saveAgentState(agent, 'parked');
        const endedAgent = dispatchAction(context, agent.id, { type: 'endSession' }, (transaction) =>
          emitSessionEnd(transaction, agent),
        );
        return { ...buildMember(context, endedAgent), ...saveResult };
      }),
    format: ({ agent_id }) => `${agent_id}'s session has ended, and its work is saved.`,
  }),

  defineOperation({
    name: 'hook',
    group: 'agent',
    summary: 'Report a runtime event; called by runtimes',
    example: `echo '{"prompt": "hello"}' | thrum hook prompt`,
    access: 'self',
    allowInvalidConfig: true,
    input: z.object({
      event: z.enum([...PLAIN_HOOKS, 'native']),
      payload: z.string().default('').describe('JSON; on the command line it is read from stdin'),
      part: z.int().min(0).default(0).describe('print the chunk of a long answer with this index, and report no event'),
    }),
    positionals: ['event'],
    output: () => z.object({ answer: z.string() }),
    run: async (context: AgentsContext, call, { event: name, payload, part: chunkIndex }) => {
      const agent = requireCallerAgent(context, call);
      const event = parseHookEvent(context, agent, { name, payload, env: call.caller.env });
      if (!event) return { answer: '' };
      if (chunkIndex === 0) context.runtimeEvents.submitEvent(agent.id, event);
      const runtime = name === 'native' ? context.runtimes.findRuntime(agent.runtime) : undefined;
      const updatedAgent = requireCallerAgent(context, call);
      const answer = await buildHookAnswer(context, updatedAgent, event, {
        chunkIndex,
        outputLimit: runtime?.hookOutputLimit,
      });
      if (!answer.context && !answer.refusal) return { answer: '' };
      return {
        answer: runtime?.formatHookAnswer?.(event, answer, findLaunchDirectory(context, agent)) ?? answer.context ?? '',
      };
    },
    format: ({ answer }) => answer,
  }),

  defineOperation({
    name: 'prime',
    group: 'agent',
    summary: 'Print your briefing: your identity, your last snapshot, your team, memory and the repo map',
    example: 'thrum prime --peek',
    access: 'any',
    preApproved: true,
    mcp: { tool: 'prime' },
    input: z.object({
      peek: defineFlag('read only: archive nothing, and mark nothing as delivered'),
      hook_json: defineFlag('format the briefing as the output of a SessionStart hook'),
    }),
    output: () =>
      z.object({
        agent_id: z.string().nullable(),
        text: z.string(),
        sections: z.array(z.object({ ...sectionSizeShape, fence: z.string() })),
      }),
    run: async (context: AgentsContext, call, { peek }) => {
      const { briefing } = context;
      const agent = findCallerAgent(context, call);
      const trigger = briefing.getStartTrigger(agent);
      const sections = await briefing.renderSections({
        agent,
        checkout: resolveCheckout(context, call),
        trigger,
        peek,
      });
      // A caller that has disconnected will not receive the briefing.
      if (!peek && !call.signal.aborted)
        briefing.markDelivered(
          sections.filter(({ section }) => !section.needsReceipt || isActingAsAgent(context, call)),
        );
      return { agent_id: agent?.id ?? null, text: joinSections(sections), sections: measureSections(sections) };
    },
    format: ({ text }, style, { hook_json }) =>
      hook_json ? formatStandardHookAnswer({ type: 'ready' }, { context: text }) : style.text(text),
  }),
];

export const briefingStatusSection = defineStatusSection({
  name: 'briefing',
  order: 90,
  output: () =>
    z.object({
      agent_id: z.string().nullable(),
      total_bytes: z.number(),
      budgeted_bytes: z.number(),
      budget_bytes: z.number(),
      sections: z.array(z.object(sectionSizeShape)),
    }),
  read: async (context: AgentsContext, call) => {
    const agent = findCallerAgent(context, call);
    const scope = {
      agent,
      checkout: resolveCheckout(context, call),
      trigger: 'start',
      peek: true,
      isMeasuring: true,
    } as const;
    const sizes = measureSections(await context.briefing.renderSections(scope));
    return {
      agent_id: agent?.id ?? null,
      total_bytes: sizes.reduce((total, { bytes }) => total + bytes, 0),
      budgeted_bytes: sizes.reduce((total, { bytes, budgeted }) => total + (budgeted ? bytes : 0), 0),
      budget_bytes: BUDGET_BYTES,
      sections: sizes.map(({ title, bytes, budgeted }) => ({ title, bytes, budgeted })),
    };
  },
  format: ({ agent_id, total_bytes, budgeted_bytes, budget_bytes, sections }, { colorize }) => {
    const label = agent_id ? `${agent_id}'s briefing` : 'Briefing';
    const sizes = sections.map(({ title, bytes }) => `${title.toLowerCase()} ${bytes}`).join(' + ');
    return colorize(
      'dim',
      `${label}: ${total_bytes} bytes (${budgeted_bytes} of the ${budget_bytes} budgeted) = ${sizes}`,
    );
  },
});

/** Starts a run outside tmux for the agent `id`. For a running agent, only reverts an earlier `session end`. */
function startSession(context: AgentsContext, call: Call, id: string): Promise<Member> {
  return context.locks.runWithLock(id, async (lock) => {
    const agent = await reconcileAgent(context, lock);
    if (hasRuntime(agent) || agent.state === 'running')
      return buildMember(context, dispatchAction(context, id, { type: 'continueSession' }));
    await context.remoteAgents.current.claimAgent(call, lock);
    if (agent.launch && agent.launch.phase !== 'swept') await terminateLaunch(context, agent.launch);
    return buildMember(context, dispatchAction(context, id, { type: 'join', startedAt: getTimestamp(context.clock) }));
  });
}
