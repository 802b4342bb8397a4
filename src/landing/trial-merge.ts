// Merges a branch into the merge target in a temporary worktree, and checks the result. No branch is moved.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Call } from '../framework/call.ts';
import { listCommitsBetween } from '../git/diff.ts';
import { type Checkout, findCheckoutByRoot } from '../git/locate.ts';
import { addWorktree, deleteUnlinkedAdminDirectories, findAdminDirectory } from '../git/repository.ts';
import { runGit } from '../git/run.ts';
import { commitMerge, findMergeHooks, stageMerge } from '../git/trial-merge.ts';
import { endIntentProcesses } from '../intents/index.ts';
import { awaitAllSettled } from '../util/async.ts';
import { deleteDirectory } from '../util/disk.ts';
import type { Environment } from '../util/environment.ts';
import { serializeError } from '../util/errors.ts';
import { runShell } from '../util/shell.ts';
import type { MergeTarget } from './branch-state.ts';
import type { LandingContext, LandingIntent } from './context.ts';

/** The work to land, and the options for merging it. */
export interface MergeCandidate {
  agentId: string;
  branch: string;
  head: string;
  /** The checkout that has the agent's files: its worktree, or an entry in the trash. */
  checkout: Checkout | undefined;
  squash: boolean;
  /** Replaces the message of the merge or squash commit. */
  message: string | undefined;
  /** The merge commit will be discarded, so `merge.ff` and the merge hooks do not apply. */
  isPullRequest: boolean;
}

/** `diverged` means that the repository allows only fast-forwards, and the branch does not contain the target. */
export type TrialMergeFailure = { conflicts: string[] } | { diverged: true } | { checkError: string };

/** Merges `candidate` into `target`, runs the merge hooks and `land.check`, and returns the commit or the failure. */
export async function runTrialMerge(
  context: LandingContext,
  call: Call,
  intent: LandingIntent,
  candidate: MergeCandidate,
  target: MergeTarget,
): Promise<{ commit: string } | TrialMergeFailure> {
  const { root, clock, config, worktrees, agents } = context;
  const { agentId, branch, head, isPullRequest } = candidate;
  // A pull request is tried as a squash, which every `merge.ff` setting allows.
  const squash = candidate.squash || isPullRequest;
  const path = worktrees.getDefaultWorktreePath(`.landing-${clock.now()}`);
  intent.update({ scratchPath: path });
  try {
    const startPoint = { branch: null, commit: target.tip };
    const [{ message, authorEnv }, hooks] = await awaitAllSettled([
      buildCommitMetadata(root, candidate, target),
      isPullRequest ? [] : findMergeHooks(findCheckoutByRoot(config.directory)?.root ?? root, squash),
      worktrees.runWithWorktreeListLock(() =>
        addWorktree(root, path, startPoint, { config: ['core.sparseCheckout=false'], env: intent.env }),
      ),
    ]);
    const checkout = findCheckoutByRoot(path) as Checkout;
    // `git worktree add` copies the sparse patterns of the main checkout, but the check needs the complete tree.
    rmSync(join(checkout.gitDir, 'info/sparse-checkout'), { force: true });
    const agentEnv = { ...agents.getEnvironment(call, agentId), ...intent.env };
    const request = { commit: head, targetBranch: target.name, message, squash, env: { ...agentEnv, ...authorEnv } };
    const merge = await stageMerge(checkout, request);
    if (merge.outcome === 'conflict') return { conflicts: merge.conflicts };
    if (merge.outcome === 'diverged') return { diverged: true };

    const { check = [], timeout } = config.current.land;
    const isStaged = merge.outcome === 'staged';
    // Hooks, like the check, may need the dependencies that `worktrees.setup` installs.
    if (check.length > 0 || (isStaged && hooks.length > 0)) {
      try {
        await worktrees.provisionWorktree(call, path, agentEnv);
      } catch (error) {
        if (serializeError(error).code !== 'setup_failed') throw error;
        return { checkError: serializeError(error).message };
      }
    }
    const env = worktrees.retargetEnvironment(agentEnv, path);
    if (isStaged) await commitMerge(checkout, { ...request, env: { ...env, ...authorEnv } }, hooks);
    const commit = isStaged ? await runGit(path, ['rev-parse', 'HEAD']) : head;
    for (const command of [check].flat()) {
      call.report(`Checking ${branch} merged into ${target.name}: ${command}`);
      const failure = await runShell(command, { cwd: path, env, timeoutMs: timeout, signal: call.signal });
      if (failure) return { checkError: `The check ${failure}` };
    }
    return { commit };
  } finally {
    await endIntentProcesses(intent);
    await deleteTrialWorktree(context, path);
  }
}

/**
 * Deletes the temporary worktree at `path`. Bypasses the trash, because the worktree contains only committed files and
 * check output.
 */
export function deleteTrialWorktree({ commonDir, worktrees }: LandingContext, path: string): Promise<void> {
  // `git worktree remove` is not used, because it rejects a worktree whose creation was interrupted.
  return worktrees.runWithWorktreeListLock(async () => {
    await deleteUnlinkedAdminDirectories(commonDir);
    for (const directory of [findAdminDirectory(commonDir, path), path]) {
      if (directory) await deleteDirectory(directory);
    }
  });
}

/** Returns the message and author of the new commit. A squash keeps every commit message, and the first author. */
async function buildCommitMetadata(
  root: string,
  { branch, head, squash, message }: MergeCandidate,
  target: MergeTarget,
): Promise<{ message: string; authorEnv?: Environment }> {
  const commits = squash ? await listCommitsBetween(root, target.tip, head) : [];
  const author = commits[0]?.author;
  if (!author) return { message: message ?? `Merge branch '${branch}' into ${target.name}` };
  return {
    message: message ?? (commits.map((commit) => commit.message).join('\n\n') || `Squash ${branch}`),
    authorEnv: { GIT_AUTHOR_NAME: author.name, GIT_AUTHOR_EMAIL: author.email },
  };
}
