// The commands that start and stop agents in bulk: `wake`, `shutdown` and `resume`.
import pLimit from 'p-limit';
import { z } from 'zod';
import { type Agent, formatWakeResult, hasRuntime, wakeResultSchema } from '../agents/index.ts';
import { type Call, requireAccess } from '../framework/call.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { defineFlag, durationSchema } from '../framework/inputs.ts';
import { defineEvent } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { agentNameSchema } from '../protocol/agent-names.ts';
import { isAwaitingResume } from '../protocol/agent-phase.ts';
import {
  type AgentOutcome,
  agentOutcomeSchema,
  formatTeamReport,
  getTeamReportExitCode,
  type TeamReport,
  teamReportSchema,
} from '../protocol/team-report.ts';
import { awaitWithTimeout } from '../util/async.ts';
import { createUsageError, serializeError } from '../util/errors.ts';
import { formatList } from '../util/text.ts';
import type { TeamContext } from './context.ts';

/** Limits concurrent launches, because each agent CLI uses a full CPU core while it starts. */
const WAKE_CONCURRENCY = 4;

const allReposFlag = defineFlag('command line only: act on every repository in which you have started an agent');

export const teamProgressEvent = defineEvent(
  'team.progress',
  '`shutdown`, `resume` or another command for many agents has finished with one agent',
  { ...agentOutcomeSchema.shape, done: z.number(), total: z.number() },
);

export const teamOperations: readonly Operation<TeamContext>[] = [
  defineOperation({
    name: 'wake',
    group: 'sleep',
    summary: 'Start a parked agent again, with its snapshot and its files',
    example: 'thrum wake api',
    access: 'coordinator',
    routing: 'agent',
    mcp: { tool: 'wake' },
    input: z.object({
      agent: agentNameSchema.optional().describe('the agent to wake'),
      all: defineFlag('wake every agent on this machine that is not running'),
      on: z.string().optional().describe('the machine to move the agent to first'),
      force: defineFlag('operator only: start the agent although it may be running on an unreachable machine'),
    }),
    positionals: ['agent'],
    output: () => z.union([wakeResultSchema, teamReportSchema]),
    run: async (context: TeamContext, originalCall, { agent, all, on, force }) => {
      const { migration } = context.ports;
      if (all === (agent !== undefined)) {
        throw createUsageError(
          all ? 'An agent name cannot be combined with --all.' : 'An agent name or --all is required.',
          'wake',
        );
      }
      if (on && all) throw createUsageError('--on moves one agent, and cannot be combined with --all.', 'wake');
      if (on && !migration.isConnected) {
        throw createUsageError('--on needs the `machines` key in thrum.config.ts.', 'wake');
      }
      if (force) requireAccess(originalCall, 'operator', 'wake --force');
      const call = force ? { ...originalCall, caller: { ...originalCall.caller, overridesClaim: true } } : originalCall;
      if (agent === undefined) {
        // An agent without a session has only run outside tmux, so it has no runtime to launch.
        return wakeAgents(context, call, ({ state, session }) => state !== 'running' && session !== null);
      }
      await migration.current.bringHere(call, agent, on !== undefined);
      return context.agents.wakeAgent(call, agent);
    },
    format: (result) => ('agents' in result ? formatTeamReport(result) : formatWakeResult(result)),
    getExitCode: (result) => ('agents' in result ? getTeamReportExitCode(result) : 0),
  }),
  defineOperation({
    name: 'shutdown',
    group: 'sleep',
    summary: 'Park every running agent, then stop the supervisor',
    example: 'thrum shutdown --timeout 60s',
    access: 'operator',
    allowInvalidConfig: true,
    input: z.object({
      timeout: durationSchema.prefault('120s').describe('the time that agents have to write their snapshots (120s)'),
      stay: defineFlag('leave the supervisor running'),
      all_repos: allReposFlag,
    }),
    output: () => teamReportSchema,
    run: async (context: TeamContext, call, { timeout, stay, all_repos }) => {
      rejectAllRepos(all_repos, 'shutdown');
      using _shutdown = context.agents.beginShutdown();
      const report = await parkAllAgents(context, call, timeout);
      if (report.agents.length === 0) call.report('No agent is running in tmux, so there is nothing to park.');
      // An agent that could not be parked still needs the supervisor.
      if (report.ok && !stay) context.stopSupervisor();
      return report;
    },
    format: formatTeamReport,
    getExitCode: getTeamReportExitCode,
  }),
  defineOperation({
    name: 'resume',
    group: 'sleep',
    summary: 'Wake the agents that shutdown parked, or that were lost',
    example: 'thrum resume',
    access: 'coordinator',
    input: z.object({ all_repos: allReposFlag }),
    output: () => teamReportSchema,
    run: async (context: TeamContext, call, { all_repos }) => {
      rejectAllRepos(all_repos, 'resume');
      const report = await wakeAgents(context, call, ({ state, parkedBy }) => isAwaitingResume(state, parkedBy));
      if (report.agents.length === 0)
        call.report('No agent is lost or parked by a shutdown. `thrum wake <agent>` starts any other stopped agent.');
      return report;
    },
    format: formatTeamReport,
    getExitCode: getTeamReportExitCode,
  }),
];

/** Wakes each agent that satisfies `predicate`. The wakes continue if the caller disconnects. */
export function wakeAgents(
  context: TeamContext,
  call: Call,
  predicate: (agent: Agent) => boolean,
): Promise<TeamReport> {
  return runForAgents(context, call, predicate, WAKE_CONCURRENCY, async (agentId) => {
    const { queued } = await context.agents.wakeAgent({ ...call, signal: context.stopSignal }, agentId);
    return queued ? 'queued' : 'running';
  });
}

/** Parks each agent that is running or about to start. The caller must have called `beginShutdown`. */
async function parkAllAgents(context: TeamContext, call: Call, timeoutMs: number): Promise<TeamReport> {
  const { agents, checkpointQueue, ports } = context;
  const deadlineMs = performance.now() + timeoutMs;
  // At logout the service manager may kill every process within seconds, so work is saved before any agent is awaited.
  await awaitWithTimeout(timeoutMs, checkpointQueue.checkpointRunningAgents());
  // Acquiring each lock waits for the launches in progress, so that those agents are parked too. No new launch can
  // begin.
  await Promise.all(agents.table.listIds().map((id) => agents.runWithAgentLock(id, () => {})));
  const needsPark = (agent: Agent): boolean => hasRuntime(agent) || agent.state === 'crashed' || !!agent.wakeQueuedAt;
  const report = await runForAgents(context, call, needsPark, Number.POSITIVE_INFINITY, async (agentId) => {
    const { outcome } = await agents.parkOnRequest(call, agentId, { by: 'shutdown', timeoutMs });
    return outcome;
  });
  const unpublishedIds = await ports.migration.current.publishSleeps(deadlineMs - performance.now());
  if (unpublishedIds.length > 0) {
    call.report(
      `The state of these agents was not uploaded, so other machines cannot wake them: ${formatList(unpublishedIds)}. \`thrum machines\` shows the reason.`,
    );
  }
  return report;
}

/**
 * Runs `task` for each agent that satisfies `predicate`, and reports progress. One failure does not stop the others.
 */
async function runForAgents(
  context: TeamContext,
  call: Call,
  predicate: (agent: Agent) => boolean,
  concurrency: number,
  task: (agentId: string) => Promise<AgentOutcome['outcome']>,
): Promise<TeamReport> {
  await context.agents.waitForReconciliation();
  const agentIds = context.agents.table
    .list()
    .filter(predicate)
    .map(({ id }) => id)
    .sort();
  let doneCount = 0;
  if (agentIds.length > 0) call.report(`Waiting for ${agentIds.join(', ')}.`);
  const outcomes = await pLimit(concurrency).map(agentIds, async (agent_id): Promise<AgentOutcome> => {
    const result = await task(agent_id).then(
      (outcome) => ({ agent_id, outcome }),
      (error) => ({ agent_id, outcome: 'error' as const, error: serializeError(error).message }),
    );
    const progress = { ...result, done: ++doneCount, total: agentIds.length };
    call.report(`[${progress.done}/${progress.total}] ${agent_id}: ${result.outcome}`);
    await runInBackground(context, 'report progress', () =>
      context.store.transact((transaction) => transaction.emit(teamProgressEvent, progress)),
    );
    return result;
  });
  return { ok: outcomes.every(({ outcome }) => outcome !== 'error'), agents: outcomes };
}

/** The command-line client implements `--all-repos` by calling each supervisor without the flag. */
function rejectAllRepos(isRequested: boolean, operationName: string): void {
  if (!isRequested) return;
  const message = 'all_repos is available only on the command line, because a supervisor serves one repository.';
  throw createUsageError(message, operationName);
}
