// The last step of a landing: closes the agent's task and removes the agent. The step is idempotent.
import { findRequester, getCommitmentTopic } from '../commitments/index.ts';
import type { Call } from '../framework/call.ts';
import { deleteBranch, listWorktrees } from '../git/repository.ts';
import { findIntactCheckout } from '../snapshots/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { serializeError } from '../util/errors.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatTrashNotice, requireNoNestedWorktree, type TrashEntry } from '../worktrees/index.ts';
import { listUncommittedWork, locateAgentWork } from './branch-state.ts';
import type { LandingContext, LandingData, LandResult, MergeResult } from './context.ts';

/** Closes the agent's task and retires the agent, unless `data.keep` is set. */
export async function finishLanding(
  context: LandingContext,
  call: Call,
  data: LandingData,
  result: MergeResult,
): Promise<LandResult> {
  if (data.keep) return { agent_id: data.agent, ...result, retired: false };
  const { pull_request, target } = result;
  const outcome = pull_request ? `A pull request is open: ${pull_request}` : `It is merged into ${target}.`;
  deliverTaskCommitments(context, data, outcome);
  return { agent_id: data.agent, ...result, retired: await retireAgent(context, call, data, result) };
}

/**
 * Closes the task commitments of `agent` as `delivered`. Notifies the operator only if the operator requested the
 * task and an agent ran the landing.
 */
function deliverTaskCommitments(context: LandingContext, { agent, by }: LandingData, outcome: string): void {
  const { store, commitments, notifications } = context;
  for (const commitment of commitments.listOpenCommitments(agent).filter(findRequester)) {
    const closeCommitment = (transaction: Transaction): void => {
      commitments.closeCommitment(transaction, commitment, { status: 'delivered', outcome, by });
    };
    if (findRequester(commitment) !== 'operator' || by === 'operator') {
      store.transact(closeCommitment);
      continue;
    }
    const text = `Done: ${formatSingleLine(commitment.text)} ${outcome}`;
    const topic = getCommitmentTopic(commitment);
    notifications.sendNotification({ kind: 'result', text, agent, commitment: topic }, closeCommitment);
  }
}

/**
 * Parks the agent, moves its worktree to the trash and frees its name. Returns `false` if the agent remains, which
 * happens if it uses the main checkout, if it has work beyond the landed commit `head`, or if a step fails.
 */
function retireAgent(
  context: LandingContext,
  call: Call,
  { agent: agentId, head = '', by }: LandingData,
  result: MergeResult,
): Promise<boolean> {
  const { root, store, worktrees, agents, branchStatusTable } = context;
  return agents.runWithAgentLock(agentId, async (lock) => {
    if (!agents.table.has(agentId)) return true;
    let trashEntry: TrashEntry | undefined;
    try {
      const agent = await agents.reconcileAgent(lock);
      if (agent.worktree === root) return false;
      if (agent.state !== 'asleep' || agent.wakeQueuedAt) {
        await agents.parkAgent(call, lock, { by: 'operator', force: false });
      }
      const { state } = await locateAgentWork(context, call, agent);
      if (state.head !== head || state.operation || (await listUncommittedWork(context, state)).length > 0) {
        call.report(
          `${agentId} made more changes during the landing, so it is parked and not retired. See \`thrum diff ${agentId}\`.`,
        );
        return false;
      }
      requireNoNestedWorktree(await listWorktrees(root), agent.worktree);
      trashEntry = findIntactCheckout(context, agent.worktree)
        ? await worktrees.moveWorktreeToTrash(call, agent.worktree, { agentId, isLinked: true, landedCommit: head })
        : worktrees.findAgentEntry(agentId);
      if (trashEntry && !trashEntry.landedCommit) {
        const landedEntry = { ...trashEntry, landedCommit: head, bytes: null };
        store.transact((transaction) => worktrees.putTrashEntry(transaction, landedEntry));
      }
      const { branch } = state;
      if (branch && branch !== result.target && isAgentBranch(branch, agentId) && result.pull_request === null) {
        await deleteBranch(context, branch, head).catch(() => call.report(`The branch ${branch} was not deleted.`));
      }
    } catch (error) {
      call.report(
        `The work has landed, but ${agentId} is not retired. ${serializeError(error).message} After you fix that, run \`thrum land ${agentId}\` again.`,
      );
      return false;
    }
    transferCommitments(context, call, agentId, by);
    // The stored status predates the landing, so the retired agent's record would otherwise show unmerged commits.
    store.transact((transaction) => branchStatusTable.delete(transaction, agentId));
    agents.recordRetiredAgent(agents.requireAgent(agentId), result);
    await agents.removeAgent(call, lock);
    if (trashEntry) {
      call.report(`${agentId}'s worktree is removed. ${formatTrashNotice(trashEntry)}`);
      void worktrees.maintainEntryInBackground(trashEntry.id);
    }
    return true;
  });
}

/** Returns whether `branch` has a name that a spawn or a rebuild generates. Any other branch may be shared. */
function isAgentBranch(branch: string, agentId: string): boolean {
  return branch.startsWith(agentId) && /^(-\d+|-restored)*$/.test(branch.slice(agentId.length));
}

/**
 * Assigns the open commitments of `agentId` to `actor` if that is another agent, and otherwise to no agent, so that a
 * new agent with the same name does not inherit them. The user is later asked about a commitment that has no agent.
 */
function transferCommitments({ commitments }: LandingContext, call: Call, agentId: string, actor: string): void {
  const assignee = actor === 'operator' || actor === agentId ? null : actor;
  for (const commitment of commitments.listOpenCommitments(agentId)) {
    commitments.transitionCommitment(commitment, { agent: assignee }, 'operator');
    const text = formatSingleLine(commitment.text, 100);
    call.report(`${agentId} leaves ${commitment.id} open${assignee ? ', and it is yours now' : ''}: ${text}`);
  }
}
