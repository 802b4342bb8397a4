// The operations that create an agent and start its runtime in tmux.
import { z } from 'zod';
import { type Call, getActorName, requireAccess } from '../../framework/call.ts';
import { defineFlag, longTextSchema } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema, sessionNameSchema } from '../../protocol/agent-names.ts';
import { type Member, memberSchema } from '../../protocol/member.ts';
import { setTask } from '../briefing.ts';
import type { AgentsContext } from '../context.ts';
import { requireOwnWorktree } from '../identity.ts';
import { buildMember } from '../members.ts';
import type { Agent } from '../record.ts';
import {
  type AgentFlags,
  agentFlags,
  buildLaunchableAgent,
  createAgentWithSession,
  createFlagsRequiredError,
  findExistingAgent,
  registerAgent,
  resolveWorktree,
  updateProfile,
} from '../registration.ts';
import { findAgentBySession, findAgentByWorktree, requireAgent, requireAgentBySession } from '../registry.ts';
import { formatWakeResult, wakeAgent, wakeResultSchema } from '../wake.ts';
import { sessionInputSchema } from './tmux.ts';

const IDENTITY_REPLACED_HINT = 'tmux.create.identity-replaced';

export const startOperations = [
  defineOperation({
    name: 'tmux.start',
    group: 'start',
    summary: "Start or wake this checkout's agent, and attach to it",
    example: 'thrum tmux start --name api --prompt "Fix the login test"',
    access: 'any',
    input: z.object({
      detach: defineFlag('do not attach'),
      ...agentFlags,
      prompt: longTextSchema.optional().describe("the agent's first task"),
    }),
    text: 'prompt',
    output: () => wakeResultSchema,
    run: async (context: AgentsContext, call, { detach, prompt, ...flags }) => {
      const worktree = resolveWorktree(context, call, '.');
      const worktreeOwner = findAgentByWorktree(context, worktree);
      requireOwnWorktree(call, worktreeOwner);
      if (!worktreeOwner) requireAccess(call, 'coordinator', 'starting another agent');
      const { id } =
        findExistingAgent(context, worktree, flags.name) ??
        registerAgent(context, buildLaunchableAgent(context, call, worktree, flags));
      const attach = detach ? undefined : call.attach;
      const beforeLaunch = (): void => {
        if (worktreeOwner) updateProfile(context, call, id, flags);
        if (prompt) setTask(context, call, id, prompt);
      };
      const result = await wakeAgent(context, call, id, { willAttach: attach !== undefined, beforeLaunch });
      const agent = requireAgent(context, id);
      if (result.already_running) {
        reportIgnoredFlags(call, agent, flags);
        if (prompt) context.hooks.onQueuePrompt.call({ to: id, text: prompt, from: getActorName(call) });
      }
      if (result.queued) return result;
      if (attach && agent.launch) attach({ ...agent.launch, hasAgentEnvironment: true });
      else if (!detach && call.caller.kind === 'operator')
        call.report(`Not attached, because the caller has no terminal. Attach with \`thrum tmux connect ${id}\`.`);
      return result;
    },
    format: formatWakeResult,
  }),

  defineOperation({
    name: 'tmux.create',
    group: 'start',
    summary: 'Create an agent and its tmux session, or wake the parked agent that owns the session name',
    example: 'thrum tmux create api --cwd ../api --name api --role implementer --module auth',
    access: 'coordinator',
    input: z.object({
      session: agentNameSchema.pipe(sessionNameSchema).describe('the name of the tmux session'),
      cwd: z.string().optional().describe("the agent's worktree"),
      ...agentFlags,
      force: defineFlag('replace a stopped agent that has the same name or worktree'),
    }),
    positionals: ['session'],
    // `already_running` is present if the call woke an existing agent.
    output: () => memberSchema.extend({ already_running: z.boolean().optional(), hints: z.array(z.string()) }),
    run: async (context: AgentsContext, call, { session, cwd, force, ...flags }) => {
      const { name } = flags;
      const namedAgent = name ? context.agentTable.get(name) : findAgentBySession(context, session);
      const worktree =
        cwd === undefined && namedAgent ? namedAgent.worktree : resolveWorktree(context, call, cwd ?? '.');
      const worktreeOwner = findAgentByWorktree(context, worktree);
      const isNamedAgentHere = namedAgent?.worktree === worktree;
      const agentToWake = isNamedAgentHere ? namedAgent : cwd ? worktreeOwner : undefined;
      if (!name && agentToWake) {
        const beforeLaunch = (): void => updateProfile(context, call, agentToWake.id, flags);
        return {
          ...(await wakeAgent(context, call, agentToWake.id, { requestedSession: session, beforeLaunch })),
          hints: [],
        };
      }
      if (!name || !(isNamedAgentHere || (flags.role && flags.module)))
        throw createFlagsRequiredError(`tmux create ${session} --cwd <dir>`, flags);
      const isReplacement = force && (namedAgent ?? worktreeOwner) !== undefined;
      const agent = await createAgentWithSession(context, call, worktree, { ...flags, name }, { session, force });
      if (isReplacement)
        call.report(`hint ${IDENTITY_REPLACED_HINT}: the previous identity was replaced. Its snapshot is unchanged.`);
      return { ...buildMember(context, agent), hints: isReplacement ? [IDENTITY_REPLACED_HINT] : [] };
    },
    format: formatCreatedAgent,
  }),

  defineOperation({
    name: 'tmux.launch',
    group: 'start',
    summary: 'Start the runtime in a session that `tmux create` created',
    example: 'thrum tmux launch api',
    access: 'coordinator',
    input: z.object({
      session: sessionInputSchema,
      runtime: agentFlags.runtime,
      model: agentFlags.model,
      effort: agentFlags.effort,
    }),
    positionals: ['session'],
    output: () => wakeResultSchema,
    run: (context: AgentsContext, call, { session, ...flags }) => {
      const { id } = requireAgentBySession(context, session);
      return wakeAgent(context, call, id, { beforeLaunch: () => updateProfile(context, call, id, flags) });
    },
    format: formatWakeResult,
  }),

  defineOperation({
    name: 'agent.runtimes',
    group: 'inspect',
    summary: 'List the runtimes that an agent can be started on',
    example: 'thrum agent runtimes',
    access: 'any',
    input: z.object({}),
    output: () => z.object({ runtimes: z.array(z.string()) }),
    run: (context: AgentsContext, { caller }) => ({
      runtimes: context.runtimes.listInstalledRuntimes((caller.env ?? process.env).PATH, context.root),
    }),
    format: ({ runtimes }) => runtimes.join('\n'),
  }),
];

export function formatCreatedAgent({ agent_id, state, tmux_session }: Member): string {
  if (state !== 'created') return `${agent_id} is ${state} in the tmux session ${tmux_session}.`;
  return `Created ${agent_id} in the tmux session ${tmux_session}. Start its runtime with \`thrum tmux launch ${tmux_session}\`.`;
}

/** Warns about each of `flags` that differs from the profile of `agent`, which is already running. */
function reportIgnoredFlags(call: Call, agent: Agent, flags: AgentFlags): void {
  const keys = ['role', 'module', 'runtime', 'model', 'effort'] as const;
  const ignoredNames: string[] = keys.filter((key) => flags[key] !== undefined && flags[key] !== agent[key]);
  if (flags.permission_mode && flags.permission_mode !== agent.permissionMode) ignoredNames.push('permission-mode');
  if (ignoredNames.length === 0) return;
  call.report(
    `${agent.id} is already running, so --${ignoredNames.join(', --')} had no effect. Run \`thrum sleep ${agent.id}\`, and repeat this command.`,
  );
}
