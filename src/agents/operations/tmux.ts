// The operations that inspect, attach to or kill the tmux session of an existing agent.
import { z } from 'zod';
import { type Call, isCalledByAgent, requireSelfOrCoordinator } from '../../framework/call.ts';
import { runInBackground } from '../../framework/dependencies.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import { memberSchema } from '../../protocol/member.ts';
import { capturePane, listPanes, type Pane } from '../../tmux/panes.ts';
import { ThrumError } from '../../util/errors.ts';
import { memoizeByKey } from '../../util/memoize.ts';
import { formatTable } from '../../util/table.ts';
import type { AgentsContext } from '../context.ts';
import { buildMember } from '../members.ts';
import { isServerStopped, observeLaunch, requireResponsiveServer } from '../pane.ts';
import { EMPTY_SAVE_RESULT, formatParkResult, parkAgent, parkResultSchema } from '../park.ts';
import { describeStoppedAgent, reconcileAgent } from '../reconcile.ts';
import { type Agent, hasPane } from '../record.ts';
import { listAgentsWithPanes, requireAgentBySession } from '../registry.ts';

export const sessionInputSchema = agentNameSchema.describe('the name of the tmux session, or of its agent');

const paneStatusSchema = z.object({ tmux: z.enum(['alive', 'dead', 'gone', 'unknown']), attached: z.boolean() });

export const tmuxOperations = [
  defineOperation({
    name: 'tmux.kill',
    group: 'start',
    summary: "Save an agent's work, then terminate its session and all its processes",
    example: 'thrum tmux kill api',
    access: 'any',
    allowInvalidConfig: true,
    input: z.object({ session: sessionInputSchema }),
    positionals: ['session'],
    output: () => parkResultSchema,
    run: (context: AgentsContext, call, { session }) => {
      const { id } = requireAgentBySession(context, session);
      requireSelfOrCoordinator(call, id, 'tmux kill');
      return context.locks.runWithLock(id, async (lock) => {
        const agent = await reconcileAgent(context, lock);
        if (!agent.launch && agent.state === 'running') {
          const message = `Agent "${id}" runs outside tmux, so it has no tmux session to kill.`;
          throw new ThrumError('no_tmux_session', message, 'Run `thrum session end` in its worktree.');
        }
        if (agent.state === 'asleep' && !agent.wakeQueuedAt)
          return { ...buildMember(context, agent), ...EMPTY_SAVE_RESULT };
        const isCaller = isCalledByAgent(call, id);
        const result = await parkAgent(context, call, lock, { by: isCaller ? 'self' : 'operator', force: true });
        // An agent that was killed during a turn may have written files after the first save.
        const saveAgain = (): Promise<unknown> => context.snapshots.saveAgentState(agent, 'parked');
        if (!isCaller) await runInBackground(context, `save the last changes of ${id}`, saveAgain);
        return result;
      });
    },
    format: formatParkResult,
  }),

  defineOperation({
    name: 'tmux.status',
    aliases: ['tmux.list'],
    group: 'start',
    summary: "Show the state of agents' sessions as tmux reports it",
    example: 'thrum tmux status',
    access: 'any',
    input: z.object({ session: sessionInputSchema.optional().describe('show only this session or agent') }),
    positionals: ['session'],
    output: () => z.object({ sessions: z.array(memberSchema.extend(paneStatusSchema.shape)) }),
    run: async (context: AgentsContext, _call, { session }) => {
      await context.livenessMonitor.reconcileExitedAgents();
      const agents = session ? [requireAgentBySession(context, session)] : context.agentTable.list();
      const listSocketPanes = memoizeByKey((socket) =>
        listPanes(socket, context.watcherTerminals).catch(() => undefined),
      );
      const sessions = agents
        .filter((agent) => agent.session)
        .map(async (agent) => ({ ...buildMember(context, agent), ...(await readPaneStatus(agent, listSocketPanes)) }));
      return { sessions: await Promise.all(sessions) };
    },
    format: ({ sessions }) =>
      formatTable([
        ['SESSION', 'AGENT', 'STATE', 'TMUX', 'PID'],
        ...sessions.map(({ tmux_session, agent_id, state, tmux, attached, pid }) => [
          tmux_session ?? '',
          agent_id,
          state,
          attached ? `${tmux}, attached` : tmux,
          String(pid ?? '-'),
        ]),
      ]),
  }),

  defineOperation({
    name: 'tmux.capture',
    group: 'start',
    summary: "Print the content of an agent's pane",
    example: 'thrum tmux capture api --lines 200',
    access: 'any',
    input: z.object({
      session: sessionInputSchema,
      lines: z.int().min(1).max(100_000).optional().describe('the number of last lines to print, including scrollback'),
    }),
    positionals: ['session'],
    output: () => z.object({ agent_id: z.string(), text: z.string() }),
    run: async (context: AgentsContext, call, { session, lines: lineCount = 0 }) => {
      const agent = requireAgentBySession(context, session);
      requireSelfOrCoordinator(call, agent.id, 'tmux capture');
      if (agent.launch) requireResponsiveServer(agent.launch);
      const text = agent.launch?.pane ? await capturePane(agent.launch, { history: lineCount }) : undefined;
      if (text === undefined) throw createNoPaneError(agent);
      return { agent_id: agent.id, text: text.trimEnd().split('\n').slice(-lineCount).join('\n') };
    },
    format: ({ text }, style) => style.text(text),
  }),

  defineOperation({
    name: 'tmux.connect',
    aliases: ['tmux.attach'],
    group: 'start',
    summary: "Attach to an agent's session; by default, to the agent that needs your attention",
    example: 'thrum tmux connect api',
    access: 'operator',
    input: z.object({ session: agentNameSchema.optional().describe('the name of the tmux session, or of its agent') }),
    positionals: ['session'],
    output: () => memberSchema,
    run: async (context: AgentsContext, call, { session }) => {
      const agent = session ? requireAgentBySession(context, session) : selectDefaultAgent(context, call);
      const observation = agent.launch && (await observeLaunch(context, agent.launch));
      if (!observation?.pane) throw createNoPaneError(agent);
      if (!call.attach) {
        const message = `Cannot attach to agent "${agent.id}": the caller has no terminal.`;
        throw new ThrumError('no_terminal', message, `\`thrum tmux capture ${agent.id}\` prints its pane.`);
      }
      call.attach(observation.launch);
      return buildMember(context, agent);
    },
    format: () => '',
  }),
];

/** Returns the state of the pane of `agent`. `listSocketPanes` returns `undefined` if tmux does not respond. */
async function readPaneStatus(
  agent: Agent,
  listSocketPanes: (socket: string) => Promise<Pane[] | undefined>,
): Promise<z.output<typeof paneStatusSchema>> {
  const { launch } = agent;
  if (!launch || launch.phase === 'swept') return { tmux: 'gone', attached: false };
  if (isServerStopped(launch)) return { tmux: 'unknown', attached: false };
  const panes = await listSocketPanes(launch.socket);
  const pane = panes?.find(({ tag }) => tag === launch.tag);
  if (!pane) return { tmux: panes && !hasPane(agent) ? 'gone' : 'unknown', attached: false };
  return { tmux: hasPane(agent) ? 'alive' : 'dead', attached: pane.attached };
}

/** Returns an agent that needs the user's attention, else the only agent with a pane, else the caller's agent. */
function selectDefaultAgent(context: AgentsContext, call: Call): Agent {
  const agents = listAgentsWithPanes(context).sort((left, right) => left.changedAt.localeCompare(right.changedAt));
  const idsAwaitingAnswer = context.hooks.agentsAwaitingAnswer.call().flat();
  const agentNeedingAttention =
    agents.find(({ activity }) => activity === 'waiting') ??
    idsAwaitingAnswer.flatMap((agentId) => agents.filter(({ id }) => id === agentId))[0] ??
    agents.find(({ status }) => status === 'stuck');
  if (agentNeedingAttention) call.report(`${agentNeedingAttention.id} needs you.`);
  const agent =
    agentNeedingAttention ?? (agents.length === 1 ? agents[0] : agents.find(({ id }) => id === call.caller.agentId));
  if (agent) return agent;
  if (agents.length === 0) throw new ThrumError('no_agent', 'No agent is running in tmux.', 'See `thrum team`.');
  const choices = agents.map(({ id }) => id).sort();
  const message = `Several agents are running. Specify one of: ${choices.join(', ')}.`;
  throw new ThrumError('no_agent', message, 'See `thrum team`.', { choices });
}

function createNoPaneError(agent: Agent): ThrumError {
  const { id, state, launch } = agent;
  if (state === 'running' && !launch) {
    const message = `Agent "${id}" runs outside tmux, so it has no tmux session.`;
    return new ThrumError('no_tmux_session', message, 'Use the terminal in which the agent was started.');
  }
  if (hasPane(agent)) {
    const message = `The tmux pane of agent "${id}" was not found (state: ${state}).`;
    return new ThrumError('no_tmux_session', message, `See \`thrum tmux status ${id}\`.`);
  }
  const { description, hint } = describeStoppedAgent(agent);
  return new ThrumError('no_tmux_session', `Agent "${id}" ${description} and has no tmux session.`, hint);
}
