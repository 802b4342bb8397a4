// Restores the missing worktree of an agent, from the trash or from its last save.
import { readdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Call } from '../framework/call.ts';
import { type Checkout, findCheckoutByRoot } from '../git/locate.ts';
import { findAdminDirectory, isWorktreeIncomplete } from '../git/repository.ts';
import { findHooks, runHook } from '../git/trial-merge.ts';
import {
  findIntactCheckout,
  formatUnsaved,
  getBundlePath,
  getCheckoutId,
  getContentDirectory,
  WORKSPACE_DIRECTORY_NAME,
} from '../snapshots/index.ts';
import { deleteDirectory, lstatIfExists } from '../util/disk.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile, serializeError, ThrumError } from '../util/errors.ts';
import { formatCount, formatPaths } from '../util/text.ts';
import { formatAge, formatFileTimestamp } from '../util/time.ts';
import { assembleEntry } from './assemble.ts';
import { recoverWorktree, type WorktreeOwner, type WorktreesContext } from './context.ts';
import { provisionWorktree } from './create.ts';
import { retargetEnvironment } from './environment.ts';
import {
  buildEntry,
  commitEntry,
  createEntryDirectories,
  findAgentEntry,
  formatTrashNotice,
  isEntryDeleted,
  type TrashEntry,
  updateWorkRecord,
} from './trash/entries.ts';
import { maintainEntry } from './trash/maintenance.ts';
import { moveFilesToTrash, moveWorktreeToTrash } from './trash/move.ts';
import { restoreWorktree } from './trash/restore.ts';

/** Rebuilds the worktree of `owner` if it is missing. The files of an existing worktree are never modified. */
export async function ensureWorktree(
  context: WorktreesContext,
  call: Call,
  owner: WorktreeOwner,
  environment: Environment,
): Promise<void> {
  const { snapshots, intents } = context;
  // An interrupted migration from another machine may have left the worktree partly updated.
  await intents.recoverResource(call, `move:${owner.id}`);
  await recoverWorktree(context, call, owner.worktree);
  const checkout = findIntactCheckout(context, owner.worktree);
  if (!checkout) await rebuildWorktree(context, call, owner);
  else await reportMissingFiles(context, call, owner, checkout).catch((error) => reportError(call, error));
  if (snapshots.getWorkRecord(owner.id).needsSetup) await setUpRebuiltWorktree(context, call, owner, environment);
  snapshots.ensureAgentDirectories(owner);
}

/**
 * Restores the missing worktree of `owner` from the trash, or else from its last save. The caller holds the lock of
 * `owner`.
 */
export async function rebuildWorktree(context: WorktreesContext, call: Call, owner: WorktreeOwner): Promise<void> {
  const { snapshots, clock } = context;
  const { id, worktree } = owner;
  await clearWorktreePath(context, call, owner);
  const wasInTrash = findIntactEntry(context, id) !== undefined;
  const storedEntry = await ensureRemainsInTrash(context, call, owner);
  const entry = storedEntry ?? buildDerivedEntry(context, owner);
  const { branch, recoveredPaths, missingPaths } = await restoreWorktree(context, call, entry, worktree, !storedEntry);
  const [version] = snapshots.getWorkRecord(id).versions;
  const savedSource = version
    ? `as it was saved ${formatAge(version.at, clock.now())}`
    : 'with no uncommitted work saved';
  call.report(`Rebuilt ${worktree} on ${branch ?? 'a detached HEAD'}, ${wasInTrash ? 'from the trash' : savedSource}.`);
  if (recoveredPaths.length > 0) {
    call.report(`Restored files that were deleted just before the worktree was: ${formatPaths(recoveredPaths)}.`);
    await snapshots.saveWork(id, worktree, { final: false });
  }
  if (missingPaths.length > 0) {
    call.report(`The saved content of these files is no longer available: ${formatPaths(missingPaths)}.`);
  }
  const unsavedList = wasInTrash ? '' : formatUnsaved(snapshots.saveResults.get(id)?.unsaved ?? []);
  if (unsavedList) call.report(`Not saved, so not restored: ${unsavedList}.`);
}

/**
 * Returns the trash entry that holds the missing worktree of `owner`, and builds the entry from the last save if
 * necessary. Returns `undefined` if there is neither an entry nor a save. The caller holds the owner's lock.
 */
export async function ensureAgentEntry(
  context: WorktreesContext,
  call: Call,
  owner: WorktreeOwner,
): Promise<TrashEntry | undefined> {
  await recoverWorktree(context, call, owner.worktree);
  let entry = await ensureRemainsInTrash(context, call, owner);
  if (!entry) {
    if (context.snapshots.getWorkRecord(owner.id).versions.length === 0) return undefined;
    entry = buildDerivedEntry(context, owner);
    createEntryDirectories(context, entry);
    commitEntry(context, entry, { isLinked: true });
  }
  const entryId = entry.id;
  return context.entryLocks.run(entryId, async () => {
    const currentEntry = context.trashTable.get(entryId);
    return currentEntry && (await assembleEntry(context, currentEntry)).entry;
  });
}

/**
 * Calls `deleteOwner`, and deletes the content store of `owner` if its worktree or the trash has the same files. A
 * missing worktree is first built in the trash, so that its ignored files and nested repositories can be restored.
 */
export async function releaseSavedContent(
  context: WorktreesContext,
  call: Call,
  owner: WorktreeOwner,
  deleteOwner: () => void,
): Promise<void> {
  const { id, worktree } = owner;
  const directory = getContentDirectory(context.stateDirectory, id);
  const isOnlyCopy =
    !findIntactCheckout(context, worktree) &&
    context.snapshots.getWorkRecord(id).versions.some(({ manifest }) => manifest);
  const wasInTrash = findIntactEntry(context, id) !== undefined;
  const entry = isOnlyCopy
    ? await ensureAgentEntry(context, call, owner).catch((error) => void reportError(call, error))
    : undefined;
  if (entry && !wasInTrash) {
    call.report(`The missing worktree of ${id} was rebuilt in the trash. ${formatTrashNotice(entry)}`);
  }
  await context.entryLocks.run(entry?.id ?? id, deleteOwner);
  if (!isOnlyCopy || entry) return deleteDirectory(directory);
  // The content store is renamed, so that garbage collection for a new agent with the same id does not delete the saved
  // files.
  ignoreMissingFile(() => renameSync(directory, `${directory}.${formatFileTimestamp(context.clock.now())}`));
}

/**
 * If the worktree of `owner` is missing, updates the saved work from the worktree's trash entry or remaining git
 * directory.
 */
export async function saveRemovedWorktree(context: WorktreesContext, call: Call, owner: WorktreeOwner): Promise<void> {
  if (findIntactCheckout(context, owner.worktree)) return;
  const entry = await ensureRemainsInTrash(context, call, owner);
  if (entry) await maintainEntry(context, entry.id);
}

function findIntactEntry(context: WorktreesContext, agentId: string): TrashEntry | undefined {
  const entry = findAgentEntry(context, agentId);
  return entry && !isEntryDeleted(context, entry) ? entry : undefined;
}

/**
 * Returns the trash entry of `owner`, if it has one. A git directory whose worktree was deleted is moved to the trash
 * first, because its HEAD and index are newer than any save.
 */
async function ensureRemainsInTrash(
  context: WorktreesContext,
  call: Call,
  { id, worktree }: WorktreeOwner,
): Promise<TrashEntry | undefined> {
  if (!lstatIfExists(worktree) && findAdminDirectory(context.commonDir, worktree)) {
    await moveWorktreeToTrash(context, call, worktree, { agentId: id, isLinked: true });
  }
  return findIntactEntry(context, id);
}

/** Returns the record of an empty entry, which `assembleEntry` fills from the save of the owner. */
function buildDerivedEntry(context: WorktreesContext, { id, worktree, branch }: WorktreeOwner): TrashEntry {
  return { ...buildEntry(context, 'worktree', id, worktree), branch };
}

/** Restores the artifacts of `owner`, runs the `post-checkout` hooks, and provisions the worktree. */
async function setUpRebuiltWorktree(
  context: WorktreesContext,
  call: Call,
  owner: WorktreeOwner,
  environment: Environment,
): Promise<void> {
  const { snapshots, config, store } = context;
  const { id, worktree } = owner;
  const artifactFileCount = snapshots.restoreArtifacts(owner);
  if (artifactFileCount > 0) call.report(`Restored ${formatCount(artifactFileCount, 'declared file')}.`);
  const hooks = await findHooks(worktree, 'post-checkout');
  const runSetup = async (): Promise<void> => {
    // Errors are only reported, because the agent can repair a failed setup once it has started.
    const handleError = (error: unknown): void => reportError(call, error);
    const head = snapshots.getWorkRecord(id).versions[0]?.head;
    const hookEnvironment = retargetEnvironment(context, environment, worktree);
    for (const hook of hooks) {
      if (head) await runHook(hook, worktree, ['0'.repeat(head.length), head, '1'], hookEnvironment).catch(handleError);
    }
    await provisionWorktree(context, call, worktree, environment).catch(handleError);
  };
  const runsCommands = hooks.length > 0 || config.current.worktrees.setup;
  await (runsCommands ? snapshots.runAndRevertOverwrites(id, worktree, runSetup) : runSetup());
  store.transact((transaction) => updateWorkRecord(context, transaction, id, { needsSetup: false }));
}

/** Removes a leftover `.thrum` or a partly created worktree from the owner's path. Throws for any other content. */
async function clearWorktreePath(
  context: WorktreesContext,
  call: Call,
  { id, worktree }: WorktreeOwner,
): Promise<void> {
  const names = ignoreMissingFile(() => readdirSync(worktree));
  if (!names) return;
  // A runtime or a script can recreate `.thrum` after the worktree is deleted. Any snapshot in that directory has
  // already been captured.
  if (names.every((name) => name === WORKSPACE_DIRECTORY_NAME)) {
    const workspaceNames = ignoreMissingFile(() => readdirSync(join(worktree, WORKSPACE_DIRECTORY_NAME))) ?? [];
    const hasUserFiles = workspaceNames.some((name) => !['redirect', 'restart'].includes(name));
    if (hasUserFiles) moveFilesToTrash(context, id, worktree, names);
    return rmSync(worktree, { recursive: true });
  }
  const checkout = findCheckoutByRoot(worktree);
  if (checkout?.commonDir !== context.commonDir || !isWorktreeIncomplete(checkout)) {
    throw new ThrumError(
      'bad_worktree',
      `Directory ${worktree} contains files, but is not a worktree of the repository ${context.root}.`,
      'Run `git worktree repair`, or move the directory elsewhere so that thrum can rebuild the worktree.',
    );
  }
  const entry = await moveWorktreeToTrash(context, call, worktree, { agentId: id, isLinked: false });
  if (entry) call.report(`Worktree ${worktree} was only partly created. ${formatTrashNotice(entry)}`);
}

/**
 * Reports saved files that an existing worktree lacks, because the worktree was cleaned or replaced while `owner` was
 * stopped. That may be intentional, so nothing is restored. The save is built in the trash before later saves can evict
 * it.
 */
async function reportMissingFiles(
  context: WorktreesContext,
  call: Call,
  owner: WorktreeOwner,
  checkout: Checkout,
): Promise<void> {
  const { id, worktree, state } = owner;
  const { versions, untracked = [], ignoredFiles = [], checkoutId } = context.snapshots.getWorkRecord(id);
  const [version] = versions;
  if (state === 'running' || !version) return;
  const listMissingFiles = (files: string[]): string[] =>
    version.final ? files.filter((file) => !lstatIfExists(join(worktree, file))) : [];
  const missingUntrackedFiles = listMissingFiles(untracked);
  const missingIgnoredFiles = listMissingFiles(ignoredFiles);
  if (missingUntrackedFiles.length > 0 && version.bundle) {
    const bundlePath = getBundlePath(context, id, version.bundle);
    call.report(
      `Deleted from the worktree since ${id} stopped: ${formatPaths(missingUntrackedFiles)}. They are in ${bundlePath}.`,
    );
  }
  const isReplaced =
    checkoutId !== undefined && checkoutId !== getCheckoutId(checkout) && !!(version.bundle ?? version.operation);
  if (!findAgentEntry(context, id) && !isReplaced && missingIgnoredFiles.length === 0) return;
  const entry = await ensureAgentEntry(context, call, owner);
  const patch = { trashId: undefined, checkoutId: undefined, ignoredFiles: [] };
  context.store.transact((transaction) => updateWorkRecord(context, transaction, id, patch));
  if (!entry) return;
  const change =
    missingIgnoredFiles.length > 0 && !isReplaced ? `lacks ${formatPaths(missingIgnoredFiles)}` : 'was replaced';
  call.report(`The worktree of ${id} ${change}, so its last saved state is in the trash. ${formatTrashNotice(entry)}`);
}

function reportError(call: Call, error: unknown): void {
  call.report(serializeError(error).message);
}
