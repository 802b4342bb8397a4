// An agent that returns to a machine reuses the worktree that it left there, which still has its ignored files and
// credentials.
import { existsSync } from 'node:fs';
import { type Agent, createAgentRecord } from '../../agents/index.ts';
import type { Call } from '../../framework/call.ts';
import { importBundle } from '../../git/bundle.ts';
import { advanceBranch, listWorktrees, readHeadBranch, resolveCommit } from '../../git/repository.ts';
import { listChangedFiles, readStatus } from '../../git/status.ts';
import type { Intent } from '../../intents/index.ts';
import {
  findIntactCheckout,
  getBundlePath,
  isAtOrUnder,
  isGitPath,
  listBranchTips,
  loadManifest,
  type SavedWork,
} from '../../snapshots/index.ts';
import { decodeBytePath } from '../../util/byte-path.ts';
import { isDiskFull } from '../../util/disk.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { formatPaths } from '../../util/text.ts';
import { formatTrashNotice } from '../../worktrees/index.ts';
import type { ClusterContext } from '../context.ts';
import type { MoveData, ReturnTarget } from './intent.ts';
import { readFileManifest } from './unpack-work.ts';
import { applyUpdate, planUpdate, type WorktreeUpdate } from './worktree-update.ts';

/** The last uploaded bundle, kept with the agent's saved work. It is the base of the update when the agent returns. */
export const SHARED_BUNDLE_NAME = 'shared.bundle';

/**
 * Returns the agent's previous worktree on this machine if `savedWork` can be applied to it. Returns `undefined` if the
 * agent needs a new worktree.
 */
export async function prepareReturn(
  context: ClusterContext,
  call: Call,
  { id, createdAt }: Agent,
  savedWork: SavedWork | undefined,
): Promise<ReturnTarget | undefined> {
  const { store, tables, agents, snapshots, worktrees } = context;
  const departed = tables.departedAgents.get(id);
  if (!savedWork?.head) return undefined;
  if (departed?.born === createdAt && departed.work && !agents.findAgentByWorktree(departed.worktree)) {
    const { worktree, work, saved: workRecord } = departed;
    const target = { worktree, sent: work };
    try {
      if (workRecord && !existsSync(worktree)) {
        // If the worktree was torn down, its trash entry also has the large ignored files that no save includes.
        const newestEntry = worktrees.findNewestEntry(worktree);
        const trashEntry = newestEntry?.head === work.head ? newestEntry : undefined;
        store.transact((transaction) => {
          snapshots.putWorkRecord(transaction, id, { ...workRecord, trashId: trashEntry?.id });
          if (trashEntry) worktrees.putTrashEntry(transaction, { ...trashEntry, agentId: id });
        });
        await worktrees.rebuildWorktree(call, createAgentRecord(id, worktree, createdAt));
      }
      if (await prepareUpdate(context, id, target, savedWork)) return target;
    } catch (error) {
      // This machine holds the claim, so the import is retried until the disk has space.
      if (isDiskFull(context.stateDirectory) || /no space left/i.test(getErrorMessage(error))) throw error;
      call.report(`The worktree ${worktree} cannot be updated, and is left unchanged. ${getErrorMessage(error)}`);
    }
  }
  for (const { name, tip } of listBranchTips(savedWork)) await advanceBranch(context, name, tip);
  return undefined;
}

/** Updates the imported agent's previous worktree, if `intent` names one. The caller holds the agent's lock. */
export async function finishReturn(context: ClusterContext, call: Call, intent: Intent<MoveData>): Promise<void> {
  const { agent: id, return: target } = intent.data;
  const [savedWork] = context.snapshots.getWorkRecord(id).versions;
  const update = target && savedWork && (await loadUpdate(context, id, target, savedWork));
  if (!update) return;
  const trashEntries = await applyUpdate(context, id, update, savedWork);
  intent.update({ return: undefined });
  for (const entry of trashEntries)
    call.report(
      `Files in ${entry.path} that exist only on this machine conflicted with ${id}'s work. ${formatTrashNotice(entry)}`,
    );
}

/**
 * Returns whether `savedWork` can be applied to `target`, and if so saves the worktree's current state. Throws if the
 * update would overwrite a local edit of a file that git does not ignore.
 */
async function prepareUpdate(
  context: ClusterContext,
  id: string,
  target: ReturnTarget,
  savedWork: SavedWork,
): Promise<boolean> {
  const { worktree, sent } = target;
  if (!findIntactCheckout(context, worktree)) return false;
  const [head, branch, worktrees] = await Promise.all([
    resolveCommit(worktree, 'HEAD'),
    readHeadBranch(worktree),
    listWorktrees(context.root),
  ]);
  if (head !== sent.head || branch !== sent.branch) return false;
  for (const { name, tip } of listBranchTips(savedWork)) {
    // A branch may be moved only if nobody has committed to it since the agent left.
    const localTip = await resolveCommit(context.root, `refs/heads/${name}`);
    const isUnchanged = listBranchTips(sent).some(
      (sentBranch) => sentBranch.name === name && sentBranch.tip === localTip,
    );
    const isCheckedOutElsewhere = worktrees.some((other) => other.branch === name && other.path !== worktree);
    if (!(localTip === null || localTip === tip || isUnchanged) || isCheckedOutElsewhere) return false;
  }
  const update = await loadUpdate(context, id, target, savedWork);
  if (!update) return false;
  const localPaths = (await planUpdate(update)).localPaths.filter((path) => !isGitPath(path));
  const editedPaths = localPaths.length > 0 ? await listEditedPaths(worktree, localPaths) : [];
  if (editedPaths.length > 0)
    throw new Error(`These files were edited after agent "${id}" moved away: ${formatPaths(editedPaths)}.`);
  // The update replaces the index, so this save keeps any content that was staged here in the meantime.
  await context.snapshots.saveWork(id, worktree, { final: true, bundleOnly: true });
  return true;
}

/** Returns those of `paths` at or under which `git status` shows a change. */
async function listEditedPaths(worktree: string, paths: readonly string[]): Promise<string[]> {
  const changedFiles = listChangedFiles(await readStatus(worktree));
  return paths.map(decodeBytePath).filter((path) => changedFiles.some((file) => isAtOrUnder(file, path)));
}

async function loadUpdate(
  context: ClusterContext,
  id: string,
  { worktree, sent }: ReturnTarget,
  savedWork: SavedWork,
): Promise<WorktreeUpdate | undefined> {
  const checkout = findIntactCheckout(context, worktree);
  if (!checkout) return undefined;
  if (sent.trees || sent.manifest) await importBundle(context.root, getBundlePath(context, id, SHARED_BUNDLE_NAME));
  const baseManifest = await readFileManifest(context.root, sent);
  return { checkout, baseManifest, targetManifest: await loadManifest(context, id, savedWork) };
}
