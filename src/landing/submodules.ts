import type { Call } from '../framework/call.ts';
import { findCheckoutByRoot } from '../git/locate.ts';
import {
  copyLfsObjects,
  hasObject,
  importCommit,
  listChangedPointers,
  listPointerHistory,
  type SubmodulePointer,
} from '../git/submodules.ts';
import { ThrumError } from '../util/errors.ts';
import { formatList, formatSingleLine } from '../util/text.ts';
import type { MergeTarget } from './branch-state.ts';
import type { LandingContext } from './context.ts';
import type { MergeCandidate } from './trial-merge.ts';

/**
 * Ensures that the main checkout can get every submodule commit that `mergeCommit` points to, by fetching those that
 * exist only in the agent's checkout. For a pull request, the commits must have been pushed instead. Returns the paths
 * of the submodules whose pointer changes.
 */
export async function transferSubmoduleCommits(
  { root, commonDir, config }: LandingContext,
  call: Call,
  { agentId, checkout, isPullRequest }: MergeCandidate,
  target: MergeTarget,
  mergeCommit: string,
): Promise<string[]> {
  const agentCheckout = checkout ?? { root, gitDir: undefined };
  const mainCheckout = findCheckoutByRoot(config.directory) ?? { root, gitDir: commonDir };
  const pointers = await listChangedPointers(root, target.tip, mergeCommit, agentCheckout, mainCheckout);
  if (pointers.length === 0) return [];
  const unavailablePointers: SubmodulePointer[] = [];
  for (const pointer of pointers) {
    const { path, commit, source, destination, isPushed } = pointer;
    if (!source) {
      // The agent's checkout does not have the commit, so only the submodule's remote can supply it.
      if (!destination || (await hasObject(destination, commit))) continue;
      await importCommit(destination, 'origin', commit).catch(() => unavailablePointers.push(pointer));
    } else if (isPushed) continue;
    else if (isPullRequest || !destination) unavailablePointers.push(pointer);
    else {
      await copyLfsObjects(source, destination);
      await importCommit(destination, source, commit);
      call.report(
        `Submodule ${formatSingleLine(path)} is at ${commit.slice(0, 12)}, which its origin lacks. The commit was copied to the main checkout's submodule: push it before you push ${target.name}.`,
      );
    }
  }
  // An earlier commit of the branch can point to a submodule commit that was later amended. The original submodule
  // commit must stay available too.
  for (const { path, commit } of await listPointerHistory(root, target.tip, mergeCommit)) {
    const { source, destination, commit: finalCommit } = pointers.find((pointer) => pointer.path === path) ?? {};
    if (source && destination && commit !== finalCommit && (await hasObject(source, commit))) {
      await importCommit(destination, source, commit);
    }
  }
  if (unavailablePointers.length === 0) return pointers.map(({ path }) => path);
  const names = unavailablePointers.map(({ path, commit }) => `${formatSingleLine(path)} at ${commit.slice(0, 12)}`);
  throw new ThrumError(
    'submodule_unavailable',
    `The branch of agent "${agentId}" points to submodule commits that are not on their origin, so ${isPullRequest ? 'a reviewer' : 'the main checkout'} cannot fetch them: ${formatList(names)}. Nothing was landed.`,
    `Push them from ${agentId}'s worktree${isPullRequest ? '' : ', or run `git submodule update --init` in the main checkout'}. Then land again.`,
  );
}
