// Creates agents from command-line flags, changes their profiles, and removes them.
import { existsSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { z } from 'zod';
import { type Call, COORDINATOR_ROLE, requireAccess } from '../framework/call.ts';
import { findCheckout } from '../git/locate.ts';
import { deriveAgentName, newAgentNameSchema, RESERVED_NAMES, roleNameSchema } from '../protocol/agent-names.ts';
import { canGrantMode, PERMISSION_MODES, type PermissionMode } from '../runtimes/index.ts';
import { ThrumError } from '../util/errors.ts';
import { resolveRealPath } from '../util/files.ts';
import { findUnusedName } from '../util/ids.ts';
import { getTimestamp } from '../util/time.ts';
import type { AgentsContext } from './context.ts';
import { agentRemovedEvent } from './events.ts';
import { requireCallerAgent } from './identity.ts';
import { createEmptySession, requireLaunchable } from './launch.ts';
import type { AgentLock } from './locks.ts';
import { readBranch } from './members.ts';
import { resolvePaneTarget } from './pane-target.ts';
import { terminateLastLaunch } from './park.ts';
import { requireStopped } from './reconcile.ts';
import { type Agent, createAgentRecord } from './record.ts';
import {
  dispatchAction,
  findAgentByWorktree,
  isInTeam,
  requireAgent,
  requireLockedAgent,
  type TransactionWriter,
} from './registry.ts';

const flagValueSchema = z
  .string()
  .regex(/^[^\s\p{Cc}-][^\p{Cc}]{0,199}$/u, 'must be one line of 1 to 200 characters that does not start with a dash');

export const identityFlags = {
  name: newAgentNameSchema.optional().describe("the agent's name"),
  role: roleNameSchema.optional().describe("the agent's role; only the operator may grant coordinator"),
  module: flagValueSchema.optional().describe('the part of the project that the agent works on'),
};

export const agentFlags = {
  ...identityFlags,
  runtime: flagValueSchema.optional().describe('the agent CLI to run'),
  model: flagValueSchema.optional().describe('the model, for this and every later launch'),
  effort: flagValueSchema.optional().describe('the reasoning effort, for this and every later launch'),
  permission_mode: z.enum(PERMISSION_MODES).optional().describe("overrides the runtime's own permission setting"),
};

export type AgentFlags = Partial<z.output<z.ZodObject<typeof agentFlags>>>;

/** Serializes all creations, because each can lock two agents. The slash prevents a collision with an agent id. */
const CREATION_LOCK_KEY = '/create';

/**
 * Returns the record that `flags` produce for `existingAgent`, or for a new agent. Checks access, and writes nothing.
 */
export function buildAgent(
  context: AgentsContext,
  call: Call,
  worktree: string,
  flags: AgentFlags,
  existingAgent: Agent | undefined,
): Agent {
  const base =
    existingAgent ?? createAgentRecord(selectAgentId(context, worktree, flags), worktree, getTimestamp(context.clock));
  const { role = base.role, module = base.module, runtime = base.runtime } = flags;
  if (role === COORDINATOR_ROLE && existingAgent?.role !== COORDINATOR_ROLE)
    requireAccess(call, 'operator', 'granting the coordinator role');
  if (flags.runtime) context.runtimes.requireRuntime(flags.runtime);
  // Model names, effort levels and conversation ids are specific to a runtime, so a change of runtime resets them.
  const isSameRuntime = base.runtime === null || runtime === base.runtime;
  const inherited = isSameRuntime ? base : { model: null, effort: null, conversation: null };
  const { model = inherited.model, effort = inherited.effort } = flags;
  const permissionMode = resolvePermissionMode(context, call, flags, existingAgent);
  return {
    ...base,
    worktree,
    role,
    module,
    runtime,
    model,
    effort,
    permissionMode,
    conversation: inherited.conversation,
  };
}

/** Returns the record of a new agent with its runtime resolved. Throws if that runtime cannot be launched. */
export function buildLaunchableAgent(context: AgentsContext, call: Call, worktree: string, flags: AgentFlags): Agent {
  const agent = buildAgent(context, call, worktree, flags, undefined);
  return { ...agent, runtime: requireLaunchable(context, call, agent).runtime.name };
}

/** Stores `agent`, which is new or has a new profile, and creates its directories. */
export function registerAgent(context: AgentsContext, agent: Agent): Agent {
  context.gitDirectoryCache.clear();
  context.snapshots.ensureAgentDirectories(agent);
  return dispatchAction(context, agent.id, {
    type: 'register',
    agent: { ...agent, branch: readBranch(context, agent) },
  });
}

/** Applies `flags` to the profile of the existing agent `id`. */
export function updateProfile(context: AgentsContext, call: Call, id: string, flags: AgentFlags): void {
  const agent = requireAgent(context, id);
  registerAgent(context, buildAgent(context, call, agent.worktree, flags, agent));
}

/**
 * Registers the agent `flags.name` in `worktree`, and creates its tmux session without a runtime. With `force`, it
 * replaces a stopped agent that has the same name or the same worktree.
 */
export function createAgentWithSession(
  context: AgentsContext,
  call: Call,
  worktree: string,
  flags: AgentFlags & { name: string },
  { session, force }: { session?: string; force: boolean },
): Promise<Agent> {
  const { agentTable, locks } = context;
  const { name } = flags;
  const action = force ? '--force' : 'Creating a session';
  const createAgent = async (lock: AgentLock): Promise<Agent> => {
    if (!force) findExistingAgent(context, worktree, name);
    const existingAgent = agentTable.has(name) ? await requireStopped(context, lock, action) : undefined;
    const plannedAgent = buildAgent(context, call, worktree, flags, existingAgent);
    const worktreeOwner = findAgentByWorktree(context, worktree);
    // `resolvePaneTarget` rejects an unavailable session name before anything is changed.
    if (worktreeOwner && worktreeOwner.id !== name) {
      await locks.runWithLock(worktreeOwner.id, async (ownerLock) => {
        const replacedAgent = await requireStopped(context, ownerLock, action);
        await resolvePaneTarget(
          context,
          call,
          replacedAgent.session === session ? replacedAgent : plannedAgent,
          session,
        );
        await removeAgent(context, call, ownerLock);
      });
    } else await resolvePaneTarget(context, call, plannedAgent, session);
    if (existingAgent && existingAgent.worktree !== worktree)
      await context.snapshots.saveAgentState(existingAgent, 'turn');
    registerAgent(context, buildAgent(context, call, worktree, flags, agentTable.get(name)));
    return createEmptySession(context, call, lock, session);
  };
  return locks.runWithLock(CREATION_LOCK_KEY, () => locks.runWithLock(name, createAgent));
}

/** Returns the agent in `worktree`, if any. Throws if `name` and `worktree` do not belong to the same agent. */
export function findExistingAgent(
  context: AgentsContext,
  worktree: string,
  name: string | undefined,
): Agent | undefined {
  const worktreeOwner = findAgentByWorktree(context, worktree);
  const namedAgent = name === undefined ? worktreeOwner : context.agentTable.get(name);
  if (worktreeOwner === namedAgent) return worktreeOwner;
  const replaceHint = '`thrum tmux create … --force` replaces a stopped agent.';
  if (worktreeOwner) {
    throw new ThrumError(
      'worktree_taken',
      `The worktree ${worktree} belongs to agent "${worktreeOwner.id}", not to "${name}".`,
      `Create another worktree with \`thrum worktree create\`. ${replaceHint}`,
    );
  }
  throw new ThrumError(
    'name_taken',
    `Agent "${name}" already exists with the worktree ${namedAgent?.worktree}, not ${worktree}.`,
    `Choose another name, or run \`thrum wake ${name}\`. ${replaceHint}`,
  );
}

/** Returns the root of the checkout that contains `directory`. Throws unless it belongs to this repository. */
export function resolveWorktree(context: AgentsContext, { caller }: Call, directory: string): string {
  const path = resolveRealPath(resolve(caller.cwd, directory));
  if (findAgentByWorktree(context, path)) return path;
  const checkout = existsSync(path) ? findCheckout(path) : undefined;
  if (checkout?.commonDir === context.commonDir) return checkout.root;
  const problem = existsSync(path) ? `is not a checkout of the repository at ${context.root}` : 'does not exist';
  throw new ThrumError(
    'bad_worktree',
    `The directory ${path} ${problem}.`,
    'Create a worktree with `thrum worktree create <name>`.',
  );
}

export function createFlagsRequiredError(command: string, flags: AgentFlags): ThrumError {
  const missingFlags = (['name', 'role', 'module'] as const).filter((key) => !flags[key]).map((key) => `--${key}`);
  return new ThrumError(
    'quickstart_flags_required',
    `quickstart flags required: missing ${missingFlags.join(', ')} for a new agent.`,
    `Run \`thrum ${command} --name <agent> --role <role> --module <module>\`.`,
  );
}

/** Removes the stopped agent of `lock`. Its worktree, snapshot versions and saved work remain on disk. */
export async function removeAgent(context: AgentsContext, call: Call, lock: AgentLock): Promise<void> {
  const agent = requireLockedAgent(context, lock);
  await context.snapshots.saveAgentState(agent, 'turn');
  await terminateLastLaunch(context, lock);
  await context.worktrees.releaseSavedContent(call, agent, () =>
    deleteAgentRecords(context, lock, (transaction) => transaction.emit(agentRemovedEvent, { agent_id: agent.id })),
  );
}

/** Deletes every module's rows for the agent of `lock`, in one commit together with `addWrites`. */
export function deleteAgentRecords(context: AgentsContext, lock: AgentLock, addWrites?: TransactionWriter): void {
  context.locks.assertHeld(lock);
  const { agentId } = lock;
  context.store.transact((transaction) => {
    for (const table of [context.agentTable, context.variableTable, context.taskTable]) {
      if (table.has(agentId)) table.delete(transaction, agentId);
    }
    context.snapshots.deleteOwnerRecords(transaction, agentId);
    context.briefing.deleteStartContext(transaction, agentId);
    context.hooks.onDelete.call(transaction, agentId);
    addWrites?.(transaction);
  });
  context.snapshots.unwatchOwner(agentId);
  context.livenessMonitor.unwatchAgent(agentId);
  context.operatorEnvironments.delete(agentId);
}

function selectAgentId(context: AgentsContext, worktree: string, { name }: AgentFlags): string {
  if (name && context.remoteAgents.current.hasAgent(name)) {
    const hint = `Choose another name, or run \`thrum wake ${name}\`.`;
    throw new ThrumError('name_taken', `Another machine already has an agent named "${name}".`, hint);
  }
  const isTaken = (candidate: string): boolean => RESERVED_NAMES.includes(candidate) || isInTeam(context, candidate);
  return name ?? findUnusedName(deriveAgentName(basename(worktree)), isTaken);
}

/**
 * Returns the mode to store. A new agent inherits the calling agent's mode, as the user's default may be more
 * permissive.
 */
function resolvePermissionMode(
  context: AgentsContext,
  call: Call,
  flags: AgentFlags,
  existingAgent: Agent | undefined,
): PermissionMode | null {
  const previousMode = existingAgent?.permissionMode ?? null;
  if (call.caller.kind === 'operator') return flags.permission_mode ?? previousMode;
  const callerMode = requireCallerAgent(context, call).permissionMode ?? null;
  const mode = flags.permission_mode ?? (existingAgent ? previousMode : callerMode);
  if ((existingAgent && mode === previousMode) || canGrantMode(callerMode, mode)) return mode;
  throw new ThrumError(
    'forbidden',
    `The permission mode ${mode} is more permissive than the calling agent's mode, ${callerMode ?? "the user's setting"}.`,
    'Omit --permission-mode, or ask the operator.',
  );
}
