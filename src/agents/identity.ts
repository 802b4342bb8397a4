// Identifies the agent that makes a call, and checks the permissions that depend on that agent's record.
import { createHmac } from 'node:crypto';
import { realpathSync } from 'node:fs';
import { type Call, type Caller, requireCallerAgentId } from '../framework/call.ts';
import { findCheckout } from '../git/locate.ts';
import { iterateAncestors } from '../processes/table.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile, ThrumError } from '../util/errors.ts';
import { isInside } from '../util/files.ts';
import { isSameSecret } from '../util/ids.ts';
import type { AgentsContext } from './context.ts';
import type { Agent } from './record.ts';
import { findAgentByWorktree, listAgentsWithPanes, requireAgent } from './registry.ts';

export interface CallerCredentials {
  launchId: string | undefined;
  cwd: string;
  pid?: number;
  env?: Environment | undefined;
}

/**
 * Returns the secret id of the launch `tag`. The tag is visible in tmux and in the store, so the id adds a signature.
 */
export function getLaunchId({ secret }: AgentsContext, tag: string): string {
  return `${tag}.${createHmac('sha256', secret).update(tag).digest('hex').slice(0, 32)}`;
}

/** Returns the agent whose live launch has `launchId`, or `undefined` if the id is invalid or the launch has ended. */
export function findAgentByLaunchId(context: AgentsContext, launchId: string): Agent | undefined {
  const [tag = ''] = launchId.split('.');
  const agent = listAgentsWithPanes(context).find(({ launch }) => launch.tag === tag);
  return agent && isSameSecret(launchId, getLaunchId(context, tag)) ? agent : undefined;
}

/** Identifies an agent by `launchId`, or else by the ancestors of `pid`. Any other caller is the operator. */
export function identifyCaller(context: AgentsContext, { launchId, cwd, pid, env }: CallerCredentials): Caller {
  const agent = launchId ? findAgentByLaunchId(context, launchId) : findAgentByAncestry(context, pid);
  if (agent) return { kind: 'agent', agentId: agent.id, role: agent.role, cwd, env };
  if (launchId) {
    throw new ThrumError(
      'stale_identity',
      'THRUM_LAUNCH_ID in the environment of this process does not match a live launch.',
      'If you are the operator, run `unset THRUM_LAUNCH_ID THRUM_HOME`, or use a new shell.',
    );
  }
  const checkout = findCheckout(cwd);
  return { kind: 'operator', agentId: checkout && findAgentByWorktree(context, checkout.root)?.id, cwd, env };
}

function findAgentByAncestry(context: AgentsContext, pid: number | undefined): Agent | undefined {
  const agents = listAgentsWithPanes(context);
  if (pid === undefined || agents.length === 0) return undefined;
  for (const ancestor of iterateAncestors(pid)) {
    const agent = agents.find(
      ({ launch: { process } }) => process?.pid === ancestor.pid && process.start === ancestor.start,
    );
    if (agent) return agent;
  }
  return undefined;
}

/** Returns the calling agent, or for the operator, the agent whose worktree contains the working directory. */
export function findCallerAgent({ agentTable }: AgentsContext, { caller }: Call): Agent | undefined {
  return caller.agentId === undefined ? undefined : agentTable.get(caller.agentId);
}

export function requireCallerAgent(context: AgentsContext, call: Call): Agent {
  return requireAgent(context, requireCallerAgentId(call));
}

/**
 * Returns whether the caller counts as its agent, and not as the operator in that agent's worktree. For an agent
 * outside tmux, thrum cannot distinguish the agent from the operator, so the result is `true`.
 */
export function isActingAsAgent(context: AgentsContext, call: Call): boolean {
  const agent = findCallerAgent(context, call);
  return agent !== undefined && (call.caller.kind === 'agent' || !agent.launch);
}

/**
 * Returns the checkout that contains the caller's directory, else the worktree of its agent, else the main checkout.
 */
export function resolveCheckout(context: AgentsContext, call: Call): string {
  const checkout = findCheckout(call.caller.cwd);
  if (checkout?.commonDir === context.commonDir) return checkout.root;
  return findCallerAgent(context, call)?.worktree ?? context.root;
}

/** Throws `cross_worktree` if the caller is an agent other than `worktreeOwner`. */
export function requireOwnWorktree({ caller }: Call, worktreeOwner: Agent | undefined): void {
  if (caller.kind === 'operator' || !worktreeOwner || worktreeOwner.id === caller.agentId) return;
  throw new ThrumError(
    'cross_worktree',
    `Guard cross_worktree, reason pid_mismatch: this worktree belongs to agent "${worktreeOwner.id}", but the calling process belongs to agent "${caller.agentId}".`,
    `A coordinator or the operator can run \`thrum wake ${worktreeOwner.id}\`.`,
    { guard: 'cross_worktree', reason: 'pid_mismatch' },
  );
}

/**
 * Returns the path to read for `--file path`. An agent is limited to its worktree: thrum's commands are pre-approved,
 * so any other path would bypass the permission dialog of its runtime.
 */
export function requireReadable(context: AgentsContext, call: Call, path: string): string {
  if (call.caller.kind === 'operator') return path;
  const { worktree } = requireCallerAgent(context, call);
  const realPath = ignoreMissingFile(() => realpathSync.native(path)) ?? path;
  if (isInside(realPath, worktree)) return realPath;
  throw new ThrumError(
    'outside_worktree',
    `${path} is outside your worktree; expected a file under ${worktree}.`,
    'Copy the file into your worktree.',
  );
}
