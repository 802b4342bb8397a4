// Updates stored paths after the repository was moved or copied.
import { existsSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { runInBackground } from '../framework/dependencies.ts';
import { findCheckoutByRoot } from '../git/locate.ts';
import { repairWorktrees } from '../git/repository.ts';
import { isInside } from '../util/files.ts';
import type { AgentsContext } from './context.ts';
import type { Agent } from './record.ts';
import { reduceAgent } from './reducer.ts';

/**
 * Compares the repository's location with the stored location, and relocates every agent. Must run before any module
 * starts.
 */
export async function relocateRepository(context: AgentsContext): Promise<void> {
  const { root, stateDirectory, agentTable, locationTable } = context;
  const previous = locationTable.get('main');
  if (previous?.root === root && previous.home === stateDirectory) return;
  const isCopy =
    previous !== undefined && previous.home !== stateDirectory && existsSync(join(previous.home, 'journal.jsonl'));
  const relocateAgent = isCopy ? relocateCopiedAgent : relocateMovedAgent;
  const agents = previous ? agentTable.list().map((agent) => relocateAgent(context, agent, previous.root)) : [];
  const linkedWorktrees = agents
    .map(({ worktree }) => worktree)
    .filter((path) => path !== root && findCheckoutByRoot(path));
  // In a copy, `git worktree repair` would unlink the worktrees from the original repository.
  if (!isCopy && linkedWorktrees.length > 0)
    await runInBackground(context, 'repair worktrees', () => repairWorktrees(root, linkedWorktrees));
  context.store.transact((transaction) => {
    // `applyAction` is not used, because a relocation must not reset `changedAt` or emit `agent.status`.
    for (const agent of agents) agentTable.put(transaction, agent.id, agent);
    if (isCopy) {
      // These rows refer to directories of the source repository, which recovery or expiry would delete.
      context.intents.deleteAllIntents(transaction);
      context.worktrees.deleteExternalEntryRecords(transaction);
      context.hooks.onRepositoryCopy.call(transaction);
    }
    locationTable.put(transaction, 'main', { root, home: stateDirectory });
  });
}

/** Keeps the worktree's path relative to the root, unless the worktree is outside `previousRoot` and was not moved. */
function relocateMovedAgent({ root }: AgentsContext, agent: Agent, previousRoot: string): Agent {
  const worktree = resolve(root, relative(previousRoot, agent.worktree));
  const isUnmoved =
    !isInside(agent.worktree, previousRoot) &&
    (existsSync(agent.worktree) || (!findCheckoutByRoot(worktree) && existsSync(dirname(previousRoot))));
  return isUnmoved ? agent : reduceAgent(agent, { type: 'relocate', worktree });
}

/**
 * Assigns a new worktree path, since the existing worktree belongs to the source repository. The next wake creates the
 * new worktree.
 */
function relocateCopiedAgent({ root, worktrees }: AgentsContext, agent: Agent, previousRoot: string): Agent {
  const worktree = agent.worktree === previousRoot ? root : worktrees.getDefaultWorktreePath(agent.id);
  return reduceAgent(agent, { type: 'relocateCopy', worktree });
}
