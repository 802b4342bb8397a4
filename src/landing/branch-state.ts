// Reads an agent's HEAD and uncommitted files from its worktree or, if that is missing, from its last save.
import type { Agent } from '../agents/index.ts';
import type { Call } from '../framework/call.ts';
import { importBundle } from '../git/bundle.ts';
import { listDifferingFiles } from '../git/diff.ts';
import { findOperationName } from '../git/git-directory.ts';
import type { Checkout } from '../git/locate.ts';
import { isAncestor, resolveCommit } from '../git/repository.ts';
import { listChangedFiles, type Status } from '../git/status.ts';
import { findIntactCheckout, getBundlePath, type SavedWork } from '../snapshots/index.ts';
import { ThrumError } from '../util/errors.ts';
import type { LandingContext } from './context.ts';

export interface BranchState {
  head: string | null;
  branch: string | null;
  uncommittedPaths: string[];
  /** The unfinished git operation, such as `a rebase`. */
  operation?: string | undefined;
  /** Set if the worktree exists. */
  status?: Status;
  /** Set if the worktree is missing and had uncommitted work. The trees of the save are in the object database. */
  savedWork?: SavedWork;
}

export interface MergeTarget {
  name: string;
  tip: string;
}

export async function requireMergeTarget({ root, worktrees }: LandingContext): Promise<MergeTarget> {
  const name = await worktrees.resolveMergeTarget();
  const tip = await resolveCommit(root, `refs/heads/${name}`);
  if (tip) return { name, tip };
  throw new ThrumError(
    'no_target',
    `The merge target "${name}" does not exist; expected a local branch refs/heads/${name} with at least one commit.`,
    'Set `mergeTarget` in thrum.config.ts.',
  );
}

export async function readBranchState(context: LandingContext, agent: Agent): Promise<BranchState> {
  const checkout = findIntactCheckout(context, agent.worktree);
  if (!checkout) return readSavedBranchState(context, agent);
  const status = await context.snapshots.readWorktreeStatus(agent.worktree);
  const { head, branch } = status;
  return {
    head,
    branch,
    uncommittedPaths: listChangedFiles(status),
    operation: await findOperationName(checkout),
    status,
  };
}

/**
 * Returns the branch state of `agent` and the checkout that has its files. A missing worktree is first rebuilt in the
 * trash, which also finds commits made after its last save. The caller must hold the agent's lock.
 */
export async function locateAgentWork(
  context: LandingContext,
  call: Call,
  agent: Agent,
): Promise<{ state: BranchState; checkout: Checkout | undefined }> {
  const { root, worktrees } = context;
  await worktrees.recoverWorktree(call, agent.worktree);
  const intactCheckout = findIntactCheckout(context, agent.worktree);
  const entry = intactCheckout ? undefined : await worktrees.ensureAgentEntry(call, agent);
  if (!entry) return { state: await readBranchState(context, agent), checkout: intactCheckout };
  const checkout = worktrees.getEntryCheckout(entry);
  const tip = entry.branch && (await resolveCommit(root, `refs/heads/${entry.branch}`));
  if (entry.branch === null || tip === entry.head) {
    return { state: await readBranchState(context, { ...agent, worktree: checkout.root }), checkout };
  }
  // The branch has been moved or deleted, so `git status` in the trash would compare the files with the wrong commit.
  return { state: await readSavedBranchState(context, agent), checkout };
}

/**
 * Returns the uncommitted paths of `state`, except the files that the config's `worktrees.copy` copied into the
 * worktree.
 */
export async function listUncommittedWork({ worktrees }: LandingContext, state: BranchState): Promise<string[]> {
  if (state.uncommittedPaths.length === 0) return [];
  const copiedPaths = new Set(await worktrees.listFilesToCopy());
  return state.uncommittedPaths.filter((path) => !copiedPaths.has(path));
}

async function readSavedBranchState(context: LandingContext, agent: Agent): Promise<BranchState> {
  const { root, snapshots } = context;
  const savedWork = snapshots.workRecords.get(agent.id)?.versions[0];
  const { branch } = savedWork ?? agent;
  const tip = branch && (await resolveCommit(root, `refs/heads/${branch}`));
  if (!savedWork?.head) return { head: tip, branch, uncommittedPaths: [] };
  const { head: savedHead, trees, bundle, final, operation } = savedWork;
  // The tip includes commits made after the save. If the save is final and the tip does not descend from `savedHead`,
  // the branch name has been reused for other work.
  const head = tip && (!final || (await isAncestor(root, savedHead, tip))) ? tip : savedHead;
  if (!trees || !bundle) return { head, branch, uncommittedPaths: [], operation };
  const diffSavedTrees = (): Promise<string[][]> =>
    Promise.all([trees.working, trees.staged].map((tree) => listDifferingFiles(root, savedHead, tree)));
  const pathLists = await diffSavedTrees().catch(() =>
    importBundle(root, getBundlePath(context, agent.id, bundle)).then(diffSavedTrees),
  );
  return { head, branch, uncommittedPaths: [...new Set(pathLists.flat())], operation, savedWork };
}
