// Reads the agents table, and writes to it through the reducer.
import { isDeepStrictEqual } from 'node:util';
import type { z } from 'zod';
import type { Transaction } from '../store/transaction.ts';
import { ThrumError } from '../util/errors.ts';
import { suggestNames } from '../util/suggest-names.ts';
import { getTimestamp } from '../util/time.ts';
import type { AgentsContext } from './context.ts';
import { agentStatusEvent } from './events.ts';
import type { AgentLock } from './locks.ts';
import { type Agent, hasPane, type LaunchedAgent } from './record.ts';
import { type AgentAction, reduceAgent } from './reducer.ts';

/** Adds a caller's own writes and events to a transaction. */
export type TransactionWriter = (transaction: Transaction) => void;

/** Returns the local agent `id`. Throws `other_machine` or `unknown_agent` if there is none. */
export function requireAgent({ agentTable, remoteAgents }: AgentsContext, id: string): Agent {
  const agent = agentTable.get(id);
  if (agent) return agent;
  const machine = remoteAgents.current.findMember(id)?.machine;
  if (machine) {
    throw new ThrumError(
      'other_machine',
      `Agent "${id}" is on the machine ${machine}, but this command needs a local agent.`,
      `Run the command on ${machine}, or move the agent with \`thrum sleep\` and \`thrum wake --on\`.`,
      { machine },
    );
  }
  const remoteIds = remoteAgents.current.listMembers().map(({ agent_id }) => agent_id);
  const suggestions = suggestNames(id, [...agentTable.listIds(), ...remoteIds]);
  const question = suggestions.length > 0 ? ` Did you mean ${suggestions.join(' or ')}?` : '';
  throw new ThrumError('unknown_agent', `There is no agent "${id}".${question}`, '`thrum team` lists all agents.', {
    near: suggestions,
  });
}

/** Returns the current record of the agent of `lock`. Throws if the lock has been released. */
export function requireLockedAgent(context: AgentsContext, lock: AgentLock): Agent {
  context.locks.assertHeld(lock);
  return requireAgent(context, lock.agentId);
}

/** Returns whether the agent `id` exists on this machine or on another. */
export function isInTeam({ agentTable, remoteAgents }: AgentsContext, id: string): boolean {
  return agentTable.has(id) || remoteAgents.current.hasAgent(id);
}

export function findAgentByWorktree({ agentTable }: AgentsContext, worktree: string): Agent | undefined {
  return agentTable.list().find((agent) => agent.worktree === worktree);
}

/** Returns the agent whose tmux session is `name`, or else the agent whose id is `name`. */
export function findAgentBySession({ agentTable }: AgentsContext, name: string): Agent | undefined {
  return agentTable.list().find(({ session }) => session === name) ?? agentTable.get(name);
}

export function requireAgentBySession(context: AgentsContext, name: string): Agent {
  return findAgentBySession(context, name) ?? requireAgent(context, name);
}

export function listAgentsWithPanes({ agentTable }: AgentsContext): LaunchedAgent[] {
  return agentTable.list().filter(hasPane);
}

/** Runs `task` with the lock of the agent that owns `worktree`, or with a lock on the path if no agent does. */
export function runWithWorktreeLock<Result>(
  context: AgentsContext,
  worktree: string,
  task: (lock: AgentLock) => Promise<Result>,
): Promise<Result> {
  return context.locks.runWithLock(findAgentByWorktree(context, worktree)?.id ?? worktree, task);
}

/**
 * Applies `action` to the agent `id` in `transaction`, and returns the new record. Reads see committed state, so a
 * transaction can hold only one action per agent. The events of `addWrites` precede `agent.status`.
 */
export function applyAction(
  context: AgentsContext,
  transaction: Transaction,
  id: string,
  action: AgentAction,
  addWrites?: TransactionWriter,
): Agent {
  const canCreate = action.type === 'register' || action.type === 'import';
  const previous = canCreate ? context.agentTable.get(id) : requireAgent(context, id);
  const agent = { ...reduceAgent(previous, action), changedAt: getTimestamp(context.clock) };
  context.agentTable.put(transaction, id, agent);
  addWrites?.(transaction);
  const status = buildStatus(agent);
  if (!previous || !isDeepStrictEqual(buildStatus(previous), status)) transaction.emit(agentStatusEvent, status);
  return agent;
}

/** Commits `action` for the agent `id`, together with `addWrites`, and returns the new record. */
export function dispatchAction(
  context: AgentsContext,
  id: string,
  action: AgentAction,
  addWrites?: TransactionWriter,
): Agent {
  const previousState = context.agentTable.get(id)?.state;
  const agent = context.store.transact((transaction) => applyAction(context, transaction, id, action, addWrites));
  if (previousState && previousState !== agent.state)
    context.log.info({ agent: id, action: action.type, from: previousState, to: agent.state }, 'agent state changed');
  return agent;
}

function buildStatus(agent: Agent): z.output<typeof agentStatusEvent.schema> {
  const { id, state, activity, status, intent, waitingFor, limitedUntil = null } = agent;
  return { agent_id: id, state, activity, status, intent, waiting_for: waitingFor, limited_until: limitedUntil };
}
