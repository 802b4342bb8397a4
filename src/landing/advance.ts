// Moves the merge target and updates the files of its checkout. The new files are written to a staging directory first.
// A failure before the branch moves therefore changes nothing, and the only work after the branch moves is to rename
// the staged files.
import { join } from 'node:path';
import { z } from 'zod';
import type { Call } from '../framework/call.ts';
import { defineEvent } from '../framework/module.ts';
import {
  type CheckoutUpdate,
  cleanUpCheckoutUpdate,
  lockIndex,
  prepareCheckoutUpdate,
} from '../git/checkout-update.ts';
import { listDifferingFiles } from '../git/diff.ts';
import { findOperationName } from '../git/git-directory.ts';
import { findCheckoutByRoot } from '../git/locate.ts';
import { addExcludePattern, findBranchCheckout, isAncestor, resolveCommit } from '../git/repository.ts';
import { runGit, tryGit } from '../git/run.ts';
import { findHooks, runHook } from '../git/trial-merge.ts';
import { WORKSPACE_DIRECTORY_NAME } from '../snapshots/index.ts';
import { serializeError, ThrumError } from '../util/errors.ts';
import { formatPaths } from '../util/text.ts';
import type { MergeTarget } from './branch-state.ts';
import type { LandingContext, LandingIntent, TargetAdvance } from './context.ts';

export const agentLandedEvent = defineEvent('agent.landed', "The merge target has advanced to an agent's work", {
  agent_id: z.string(),
  target: z.string(),
  commit: z.string(),
});

/** Moves the branch `name` from `tip` to `commit`. Returns `false`, with nothing changed, if it is no longer at `tip`. */
export async function advanceTarget(
  context: LandingContext,
  call: Call,
  intent: LandingIntent,
  { name, tip }: MergeTarget,
  commit: string,
): Promise<boolean> {
  const { root } = context;
  let update: CheckoutUpdate | undefined;
  let applyUpdate: (() => Promise<void>) | undefined;
  try {
    const advance = { target: name, from: tip, to: commit, checkout: await findBranchCheckout(context, name) };
    intent.update({ advance });
    update = buildCheckoutUpdate(context, intent, advance);
    if (update) {
      const operation = await findOperationName(update.checkout);
      if (operation) throw new Error(`The checkout ${advance.checkout} is in the middle of ${operation}.`);
      lockIndex(update.checkout);
      const { blockedPaths, apply } = await prepareCheckoutUpdate(update);
      if (blockedPaths.length > 0) {
        throw new Error(`The merge would overwrite local files in ${advance.checkout}: ${formatPaths(blockedPaths)}.`);
      }
      applyUpdate = apply;
    }
    await moveBranch(root, intent, advance);
  } catch (error) {
    // A hook or a signal can make git fail after the branch has moved. The intent's recovery then finishes the landing.
    if (await isAncestor(root, commit, `refs/heads/${name}`)) throw error;
    if (update) await cleanUpCheckoutUpdate(update.checkout, update.stagingDirectory);
    if ((await resolveCommit(root, `refs/heads/${name}`)) !== tip) return false;
    const { code, message, hint } = serializeError(error);
    throw new ThrumError(
      code === 'disk_full' ? code : 'target_blocked',
      `The merge target ${name} was not advanced, and nothing has changed. ${message}`,
      code === 'disk_full' ? hint : 'Commit or stash those files, or finish the git operation there, and land again.',
    );
  }
  await applyUpdate?.();
  if (update) await cleanUpCheckoutUpdate(update.checkout, update.stagingDirectory);
  recordLanding(context, intent);
  if (update)
    await runPostMergeSteps(context, call, update).catch((error) => call.report(serializeError(error).message));
  return true;
}

/**
 * Finishes or rolls back the interrupted `advanceTarget` that wrote `recorded`. Returns a warning about the files that
 * do not have the landed content, or an empty string.
 */
export async function recoverAdvance(
  context: LandingContext,
  intent: LandingIntent,
  recorded: TargetAdvance,
): Promise<string> {
  const { root } = context;
  const { target, from, to, mustFinish } = recorded;
  const ref = `refs/heads/${target}`;
  const current = { ...recorded, checkout: await findBranchCheckout(context, target).catch(() => undefined) };
  if (mustFinish && (await resolveCommit(root, ref)) === from) await moveBranch(root, intent, current);
  const isLanded = await isAncestor(root, to, ref);
  // The recorded checkout may have switched to a new branch at the same commit, and then still has the old files.
  const candidates = [recorded, current].flatMap((advance) => buildCheckoutUpdate(context, intent, advance) ?? []);
  const heads = await Promise.all(candidates.map(({ checkout }) => resolveCommit(checkout.root, 'HEAD')));
  const update = candidates[heads.indexOf(to)];
  const revertWarning = isLanded && !update ? await reportRevertedPaths(context, intent, recorded) : '';
  let blockedPaths: string[] = [];
  if (update) {
    lockIndex(update.checkout);
    const prepared = await prepareCheckoutUpdate(update);
    await prepared.apply();
    blockedPaths = prepared.blockedPaths;
  }
  for (const { checkout, stagingDirectory } of candidates) await cleanUpCheckoutUpdate(checkout, stagingDirectory);
  if (isLanded) recordLanding(context, intent);
  if (!update || blockedPaths.length === 0) return revertWarning;
  // A file that was renamed into place before the crash is also in `blockedPaths`. Such a file matches the index, so
  // `git diff-files` omits it.
  const modifiedPaths = (await runGit(update.checkout.root, ['diff-files', '--name-only', '-z'])).split('\0');
  const editedPaths = [...new Set(blockedPaths).intersection(new Set(modifiedPaths))];
  if (editedPaths.length === 0) return '';
  return `These files were edited during the interrupted landing, so they were not updated: ${formatPaths(editedPaths)}.`;
}

/**
 * Finds the landed changes that a later commit on the target has reverted. If there are any, notifies the user, marks
 * the intent so that the agent is kept, and returns the warning. Otherwise returns an empty string.
 */
async function reportRevertedPaths(
  { root, notifications }: LandingContext,
  intent: LandingIntent,
  { target, from, to }: TargetAdvance,
): Promise<string> {
  const [landedPaths, remainingPaths] = await Promise.all([
    listDifferingFiles(root, from, to),
    listDifferingFiles(root, from, `refs/heads/${target}`),
  ]);
  const revertedPaths = [...new Set(landedPaths).difference(new Set(remainingPaths))];
  if (revertedPaths.length === 0) return '';
  const restoreCommand = `git restore --source=${to.slice(0, 12)} --staged --worktree -- <file>`;
  const text = `A later commit on ${target} was made from the files as they were before the landing of ${intent.data.agent}, and has reverted ${formatPaths(revertedPaths)}. Restore each with \`${restoreCommand}\`.`;
  notifications.emitNotification({ kind: 'notice', key: `reverted:${to}`, text }, (transaction) =>
    intent.stage(transaction, { keep: true }),
  );
  return text;
}

function buildCheckoutUpdate(
  { commonDir }: LandingContext,
  { env }: LandingIntent,
  { checkout: path, from, to }: TargetAdvance,
): CheckoutUpdate | undefined {
  const checkout = path === undefined ? undefined : findCheckoutByRoot(path);
  if (!checkout) return undefined;
  addExcludePattern(commonDir, `/${WORKSPACE_DIRECTORY_NAME}/`);
  return { checkout, from, to, stagingDirectory: join(checkout.root, WORKSPACE_DIRECTORY_NAME, 'landing'), env };
}

/**
 * Moves the branch if it is still at `from`. Runs git in `advance.checkout`, so that the reflog of that checkout's HEAD
 * is updated too.
 */
async function moveBranch(root: string, intent: LandingIntent, advance: TargetAdvance): Promise<void> {
  const { target, from, to, checkout } = advance;
  const args = ['update-ref', '-m', `thrum land ${intent.data.agent}`, `refs/heads/${target}`, to, from];
  await runGit(checkout ?? root, args, { env: intent.env });
}

function recordLanding({ agents, landedTable }: LandingContext, intent: LandingIntent): void {
  const { agent, head = '', advance } = intent.data;
  if (!advance) return;
  const { target, from, to } = advance;
  intent.update({ advance: undefined, result: { target, commit: to, pull_request: null } }, (transaction) => {
    if (agents.table.has(agent)) landedTable.put(transaction, agent, { agent, head, target, from, to, done: true });
    transaction.emit(agentLandedEvent, { agent_id: agent, target, commit: to });
  });
}

/** Sets ORIG_HEAD and runs the `post-merge` hooks, as `git merge` does after a fast-forward. */
async function runPostMergeSteps({ agents }: LandingContext, call: Call, update: CheckoutUpdate): Promise<void> {
  const { root } = update.checkout;
  const [hooks] = await Promise.all([
    findHooks(root, 'post-merge'),
    tryGit(root, ['update-ref', 'ORIG_HEAD', update.from]),
  ]);
  for (const hook of hooks) await runHook(hook, root, ['0'], agents.getEnvironment(call));
}
