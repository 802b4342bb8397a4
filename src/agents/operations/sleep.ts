// The operations that end a run with a snapshot: `sleep` parks the agent, and `restart` launches a fresh runtime.
import { z } from 'zod';
import { type Call, isCalledByAgent, requireSelfOrCoordinator } from '../../framework/call.ts';
import { defineFlag, durationSchema, longTextSchema } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import { type Member, memberSchema } from '../../protocol/member.ts';
import { createUsageError, ThrumError } from '../../util/errors.ts';
import { formatTimestamp } from '../../util/time.ts';
import { getTimeZone, parseTimeExpression } from '../../util/time-expression.ts';
import type { AgentsContext } from '../context.ts';
import { isActingAsAgent, requireCallerAgent } from '../identity.ts';
import { launchRuntime, requireLaunchable } from '../launch.ts';
import type { AgentLock } from '../locks.ts';
import { buildMember } from '../members.ts';
import { formatParkResult, parkAgent, parkResultSchema } from '../park.ts';
import { requireRuntimeSession } from '../reconcile.ts';
import type { WakeCondition } from '../record.ts';
import { requireAgent, requireAgentBySession, requireLockedAgent } from '../registry.ts';
import { PARK_OUTCOMES, parkOnRequest, requestSnapshotAndWait } from '../snapshot-request.ts';
import { waitUntilReady } from '../wake.ts';
import { sessionInputSchema } from './tmux.ts';

const snapshotFlags = {
  extended: defineFlag('expect the 16 sections of the extended outline'),
  force: defineFlag('continue with a mechanical checkpoint if there is no valid snapshot'),
  snapshot: longTextSchema.optional().describe("the snapshot's text, instead of the restart file"),
};

type SnapshotFlags = z.output<z.ZodObject<typeof snapshotFlags>>;

export const sleepOperations = [
  defineOperation({
    name: 'sleep',
    group: 'sleep',
    summary: 'Save your snapshot and uncommitted work and end your session, or ask another agent to do so',
    example: 'thrum sleep --until 2h',
    access: 'any',
    preApproved: true,
    allowInvalidConfig: true,
    mcp: { tool: 'sleep' },
    routing: 'agent',
    input: z.object({
      agent: agentNameSchema
        .optional()
        .describe('ask this agent to sleep, and park it with a checkpoint if it does not'),
      ...snapshotFlags,
      until: z.string().optional().describe('wake automatically at a time, after a duration, or on `message`'),
      timeout: durationSchema.prefault('120s').describe('the time that another agent has to write its snapshot (120s)'),
    }),
    positionals: ['agent'],
    text: 'snapshot',
    output: () => parkResultSchema.extend({ outcome: z.enum(PARK_OUTCOMES) }),
    run: async (context: AgentsContext, call, { agent: targetId, until: untilText, timeout, ...flags }) => {
      const { caller } = call;
      const until = untilText === undefined ? undefined : await parseWakeCondition(context, call, untilText);
      if (targetId !== undefined && (caller.kind === 'operator' || targetId !== caller.agentId)) {
        if (flags.snapshot !== undefined)
          throw createUsageError(`Cannot supply a snapshot for "${targetId}": only that agent can write it.`, 'sleep');
        requireSelfOrCoordinator(call, targetId, 'sleep');
        const result = await parkOnRequest(context, call, targetId, {
          by: until ? 'timer' : 'operator',
          until,
          timeoutMs: flags.force ? 0 : timeout,
          extended: flags.extended,
        });
        return { ...buildMember(context, requireAgent(context, targetId)), ...result };
      }
      return context.locks.runWithLock(requireCallerAgent(context, call).id, async (lock) => {
        const { needsCheckpoint } = await validateFinalSnapshot(context, call, lock, flags);
        const by = until ? 'timer' : caller.kind === 'agent' ? 'self' : 'operator';
        const result = await parkAgent(context, call, lock, {
          by,
          until,
          force: flags.force,
          checkpoint: needsCheckpoint,
        });
        return { ...result, outcome: needsCheckpoint ? ('checkpoint' as const) : ('snapshot' as const) };
      });
    },
    format: (result, _style, { until }) =>
      result.outcome === 'not running' ? formatNothingToPark(result, until !== undefined) : formatParkResult(result),
  }),

  defineOperation({
    name: 'restart',
    group: 'sleep',
    summary: 'Continue from your snapshot with a fresh context, in the same session',
    example: 'thrum restart',
    access: 'self',
    preApproved: true,
    input: z.object(snapshotFlags),
    text: 'snapshot',
    output: () => memberSchema,
    run: async (context: AgentsContext, call, flags) => {
      const { id } = requireCallerAgent(context, call);
      await context.locks.runWithLock(id, (lock) => restartRuntime(context, call, lock, flags));
      return buildMember(context, await waitUntilReady(context, call, id));
    },
    format: formatRestartResult,
  }),

  defineOperation({
    name: 'tmux.restart',
    group: 'start',
    summary: 'Ask an agent for a snapshot, then restart it with a fresh context in the same session',
    example: 'thrum tmux restart api',
    access: 'any',
    input: z.object({
      session: sessionInputSchema,
      extended: snapshotFlags.extended,
      force: snapshotFlags.force,
      timeout: durationSchema
        .prefault('120s')
        .describe('the time to wait for a snapshot before using a checkpoint (120s)'),
    }),
    positionals: ['session'],
    output: () => memberSchema,
    run: async (context: AgentsContext, call, { session, extended, force, timeout }) => {
      const { locks, snapshots } = context;
      const { id } = requireAgentBySession(context, session);
      requireSelfOrCoordinator(call, id, 'tmux restart');
      const agent = await locks.runWithLock(id, (lock) => requireRuntimeSession(context, lock));
      requireLaunchable(context, call, agent);
      await snapshots.captureSnapshot(agent);
      // A calling agent is blocked on this command, so it cannot respond to a request.
      const isCaller = isCalledByAgent(call, id);
      if (!force && !isCaller && !snapshots.isCompleteFinalSnapshot(agent, extended ? 'extended' : 'standard')) {
        call.report(`Asking ${id} for a snapshot.`);
        const command = extended ? 'restart-extended' : 'restart';
        await requestSnapshotAndWait(context, agent, command, 'You have been asked to restart.', timeout);
      }
      await locks.runWithLock(id, async (lock) => {
        const hasRestartedItself = requireLockedAgent(context, lock).startedAt !== agent.startedAt;
        if (!hasRestartedItself) await restartRuntime(context, call, lock, { extended, force: force || !isCaller });
      });
      return buildMember(context, await waitUntilReady(context, call, id));
    },
    format: formatRestartResult,
  }),
];

async function restartRuntime(
  context: AgentsContext,
  call: Call,
  lock: AgentLock,
  flags: SnapshotFlags,
): Promise<void> {
  const { needsCheckpoint } = await validateFinalSnapshot(context, call, lock, flags);
  await context.snapshots.saveAgentState(requireLockedAgent(context, lock), 'parked', {
    withCheckpoint: needsCheckpoint,
  });
  await launchRuntime(context, call, lock);
}

/**
 * Stores and validates the snapshot of the agent of `lock`. If it is invalid, throws, or with `force` returns
 * `needsCheckpoint: true`.
 */
async function validateFinalSnapshot(
  context: AgentsContext,
  call: Call,
  lock: AgentLock,
  { extended, force, snapshot: snapshotText }: SnapshotFlags,
): Promise<{ needsCheckpoint: boolean }> {
  const { snapshots } = context;
  const agent = await requireRuntimeSession(context, lock);
  const { id } = agent;
  await (snapshotText === undefined ? snapshots.captureSnapshot(agent) : snapshots.writeSnapshot(agent, snapshotText));
  const error = snapshots.validateSnapshot(agent, extended ? 'extended' : 'standard');
  snapshots.setSnapshotRefused(id, error !== undefined && !force);
  if (!error) return { needsCheckpoint: false };
  if (force) {
    call.report(`${error.message} Continuing with a checkpoint.`);
    return { needsCheckpoint: true };
  }
  if (isActingAsAgent(context, call) || snapshotText !== undefined) throw error;
  const operatorHint = `To have ${id} write the snapshot, run \`thrum sleep ${id}\` or \`thrum tmux restart ${id}\`.`;
  throw new ThrumError(error.code, error.message, `${error.hint} ${operatorHint}`, error.details);
}

async function parseWakeCondition({ clock }: AgentsContext, { caller }: Call, text: string): Promise<WakeCondition> {
  if (/^(message|mail)s?$/i.test(text)) return { wakeOnMail: true };
  return { wakeAt: formatTimestamp(await parseTimeExpression(text, getTimeZone(caller.env), clock.now())) };
}

function formatNothingToPark({ agent_id, state }: Member, hasWakeCondition: boolean): string {
  if (state === 'asleep')
    return `${agent_id} is already asleep.${hasWakeCondition ? ' Its wake condition was updated.' : ''}`;
  if (state === 'running')
    return `${agent_id} runs outside tmux, so thrum cannot park it. Run \`thrum session end\` in its worktree.`;
  return `${agent_id} has no runtime to park (state: ${state}).`;
}

function formatRestartResult({ agent_id, tmux_session }: Member): string {
  return `${agent_id} is running with a fresh context in the tmux session ${tmux_session}.`;
}
