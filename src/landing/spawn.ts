// Starts agents in new worktrees, and adds each agent's role to its briefing.
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import {
  type Agent,
  type AgentFlags,
  agentFlags,
  agentRemovedEvent,
  formatWakeResult,
  wakeResultSchema,
} from '../agents/index.ts';
import type { BriefingSection } from '../briefing/index.ts';
import { findRequester } from '../commitments/index.ts';
import { type Call, getActorName } from '../framework/call.ts';
import { longTextSchema } from '../framework/inputs.ts';
import { defineOperation } from '../framework/operation.ts';
import { listBranches, type StartPoint } from '../git/repository.ts';
import { defineIntentKind, type IntentType, type Recovery } from '../intents/index.ts';
import { newAgentNameSchema } from '../protocol/agent-names.ts';
import { formatTeamReport, getTeamReportExitCode, teamReportSchema } from '../protocol/team-report.ts';
import { serializeError, ThrumError } from '../util/errors.ts';
import { readTextIfExists, resolveConfigPath } from '../util/files.ts';
import { findUnusedName, hashContent } from '../util/ids.ts';
import { getPackagePath } from '../util/installation.ts';
import { decodeText } from '../util/text.ts';
import type { WorktreePlan } from '../worktrees/index.ts';
import { requireMergeTarget } from './branch-state.ts';
import type { LandingContext } from './context.ts';

/** The stored data of a `spawn` intent. */
interface SpawnData {
  name: string;
  /** Set after validation, before anything is created. */
  plan?: WorktreePlan;
  /** Distinguishes the spawned agent from an earlier agent with the same name. */
  createdAt?: string;
  taskHash?: string | undefined;
  commitmentId?: string;
}

type NamedAgentFlags = AgentFlags & { name: string };

const SPAWN_INTENT = defineIntentKind<SpawnData>('spawn');
/** The role section is never truncated, so this limit keeps space in the briefing for the other sections. */
const MAX_ROLE_BYTES = 6000;

const spawnOperation = defineOperation({
  name: 'spawn',
  group: 'start',
  summary: 'Create a worktree, start an agent in it, and record its task as a commitment',
  example: 'thrum spawn login --role implementer --prompt "Fix the flaky login test"',
  access: 'coordinator',
  input: z.object({
    ...agentFlags,
    name: newAgentNameSchema.describe("the agent's name"),
    prompt: longTextSchema.refine((text) => text.trim() !== '', 'is empty').describe('the task'),
    branch: z.string().optional().describe('a branch to create or reuse (a new one, named after the agent)'),
  }),
  positionals: ['name'],
  text: 'prompt',
  output: () => wakeResultSchema.extend({ commitment_id: z.string() }),
  run: async (context: LandingContext, call, { prompt, branch, ...flags }) => {
    const { intents, agents } = context;
    const { name } = flags;
    await intents.recoverResource(call, getSpawnResource(name));
    const recovered = intents.findFinishedOperation(SPAWN_INTENT, getSpawnResource(name))?.data;
    // If recovery has already finished this same spawn, the retry only has to ensure that the agent is running.
    const isRetry =
      recovered?.taskHash === hashContent(prompt) && agents.table.get(name)?.createdAt === recovered.createdAt;
    const commitmentId = isRetry
      ? recovered.commitmentId
      : await createAgentWithWorktree(context, call, flags, branch, prompt);
    if (isRetry) await agents.launchOrQueue(call, name);
    const step = agents.table.get(name)?.wakeQueuedAt ? 'queued' : 'launched';
    return { ...(await agents.waitForWake(call, name, step)), commitment_id: commitmentId as string };
  },
  format: (agent) => `${formatWakeResult(agent)} It works in ${agent.worktree}, on ${agent.branch}.`,
});

const upOperation = defineOperation({
  name: 'up',
  group: 'start',
  summary: "Start or wake each agent in the config's team that is not running",
  example: 'thrum up',
  access: 'coordinator',
  input: z.object({}),
  output: () => teamReportSchema,
  run: async (context: LandingContext, call) => {
    const configuredAgents = context.config.current.team;
    if (configuredAgents.length === 0) {
      throw new ThrumError(
        'no_team',
        'The config key `team` is missing or empty; expected at least one agent.',
        "Add `team: [{ name: 'lead', role: 'coordinator' }]` to thrum.config.ts.",
      );
    }
    const registeredNames = new Set<string>();
    const failures = [];
    for (const { permissionMode, ...flags } of configuredAgents) {
      try {
        await ensureConfiguredAgent(context, call, { ...flags, permission_mode: permissionMode });
        registeredNames.add(flags.name);
      } catch (error) {
        failures.push({ agent_id: flags.name, outcome: 'error' as const, error: serializeError(error).message });
      }
    }
    const report = await context.team.wakeAgents(
      call,
      ({ id, state }) => registeredNames.has(id) && state !== 'running',
    );
    return { ok: report.ok && failures.length === 0, agents: [...report.agents, ...failures] };
  },
  format: formatTeamReport,
  getExitCode: getTeamReportExitCode,
});

export const spawnOperations = [spawnOperation, upOperation];

export function createSpawnIntentType(context: LandingContext): IntentType<SpawnData> {
  const { store, agents, commitments, worktrees } = context;
  return {
    ...SPAWN_INTENT,
    describe: ({ name }) => `spawn of ${name}`,
    recover: (call, { data: { name, plan, createdAt, taskHash } }) =>
      agents.runWithAgentLock(name, async (lock): Promise<Recovery> => {
        const agent = agents.table.get(name);
        if (!plan || (agent && agent.createdAt !== createdAt)) return { outcome: 'undone' };
        // An agent that was launched may already have changed files, so it must not be rolled back.
        if (agent && (!taskHash || agent.startedAt || agent.wakeQueuedAt)) return { outcome: 'finished' };
        if (agent) {
          const outcome = 'The spawn was interrupted before the agent started.';
          for (const commitment of commitments.listOpenCommitments(name).filter(findRequester)) {
            store.transact((transaction) =>
              commitments.closeCommitment(transaction, commitment, { status: 'withdrawn', outcome, by: 'operator' }),
            );
          }
          agents.deleteAgentRecords(lock, (transaction) => transaction.emit(agentRemovedEvent, { agent_id: name }));
        }
        await worktrees.undoCreateWorktree(call, plan, name);
        return { outcome: 'undone' };
      }),
  };
}

export function createRoleSection({ config }: LandingContext): BriefingSection<Agent> {
  return {
    title: 'Your Role',
    order: 11,
    triggers: ['start', 'compact'],
    inSystemPrompt: true,
    neverTruncate: true,
    limitation: 'This describes the role in general, and knows nothing of your task.',
    render: ({ agent }) => {
      const text = agent && readRoleText(config, agent.role)?.replace(/\r\n?/g, '\n').trim();
      if (!text) return undefined;
      const byteCount = Buffer.byteLength(text);
      if (byteCount <= MAX_ROLE_BYTES) return { text };
      throw new Error(`the text of role "${agent.role}" has ${byteCount} bytes; expected at most ${MAX_ROLE_BYTES}`);
    },
  };
}

/** Returns the config's definition of `role`, which is inline text or a Markdown path, or else the built-in template. */
function readRoleText(config: LandingContext['config'], role: string): string | undefined {
  const { roles } = config.current;
  const definition = Object.hasOwn(roles, role) ? roles[role] : undefined;
  if (definition === undefined) return readTextIfExists(getPackagePath('templates', 'roles', `${role}.md`));
  if (!/^\S+\.md$/.test(definition)) return definition;
  return decodeText(readFileSync(resolveConfigPath(config.directory, definition)), definition);
}

/** Creates the agent that `flags` describes or, if it exists and is stopped, applies `flags` to it. */
async function ensureConfiguredAgent(context: LandingContext, call: Call, flags: NamedAgentFlags): Promise<void> {
  const { agents } = context;
  const agent = agents.table.get(flags.name);
  if (!agent) {
    await createAgentWithWorktree(context, call, flags).catch((error) => {
      // `name_taken` means that a concurrent `up` has created the agent.
      if (serializeError(error).code !== 'name_taken') throw error;
    });
  } else if (agent.state !== 'running' && agent.state !== 'starting') {
    agents.registerAgent(agents.buildAgent(call, agent.worktree, flags, agent));
  }
}

/**
 * Creates an agent and its worktree. With `task`, also records the task, launches the runtime and returns the id of the
 * commitment. All validation runs before anything is created.
 */
async function createAgentWithWorktree(
  context: LandingContext,
  call: Call,
  flags: NamedAgentFlags,
  branch?: string,
  task?: string,
): Promise<string | undefined> {
  const { intents, worktrees, agents, commitments } = context;
  const { name } = flags;
  const path = worktrees.getDefaultWorktreePath(name);
  return intents.runWithIntent(call, SPAWN_INTENT, getSpawnResource(name), { name }, async (intent) => {
    await agents.runWithAgentLock(name, async () => {
      const state = agents.table.get(name)?.state;
      if (state) {
        const alternative =
          state === 'running' ? `mail it with \`thrum send --to ${name}\`` : `start it with \`thrum wake ${name}\``;
        throw new ThrumError(
          'name_taken',
          `Agent "${name}" already exists, in state ${state}; expected an unused agent name.`,
          `Choose another name, or ${alternative}.`,
        );
      }
      worktrees.requireUnusedPath(path);
      const agent = agents.buildLaunchableAgent(call, path, flags);
      const plan = { path, start: await chooseStartPoint(context, call, name, branch) };
      intent.update({ plan, createdAt: agent.createdAt, taskHash: task && hashContent(task) });
      // A failed setup command is only a warning, because the agent can repair its own worktree.
      const setupError = await worktrees.createWorktree(call, plan, agents.getEnvironment(call), intent.env);
      if (setupError) call.report(setupError.message);
      agents.registerAgent(agent);
    });
    if (task === undefined) return undefined;
    const { id: commitmentId } = commitments.addTaskCommitment(name, task, getActorName(call));
    agents.setTask(call, name, task);
    intent.update({ commitmentId });
    await agents.launchOrQueue(call, name);
    return commitmentId;
  });
}

function getSpawnResource(name: string): string {
  return `spawn:${name}`;
}

/**
 * Returns the branch and commit for a new worktree. A new branch starts at the merge target and not at the caller's
 * HEAD, which may lack landed work or have commits that must not be landed.
 */
async function chooseStartPoint(
  context: LandingContext,
  call: Call,
  agentName: string,
  requestedBranch: string | undefined,
): Promise<StartPoint> {
  const { root, worktrees } = context;
  const [branches, target] = await Promise.all([listBranches(root), worktrees.resolveMergeTarget()]);
  if (branches.size === 0 || branches.has(requestedBranch ?? '')) {
    return worktrees.resolveStartPoint(call, requestedBranch ?? agentName);
  }
  const commit = branches.get(target) ?? (await requireMergeTarget(context)).tip;
  if (requestedBranch !== undefined) return worktrees.resolveStartPoint(call, requestedBranch, commit);
  // git cannot create the branch `a` while a branch `a/b` exists.
  const isTaken = (name: string): boolean => branches.keys().some((branch) => `${branch}/`.startsWith(`${name}/`));
  return { branch: findUnusedName(agentName, isTaken), create: true, commit };
}
