// Updates a worktree in place from one file manifest to another. It changes only the paths that differ between the two,
// so the files that are excluded from migration are preserved.
import { chmodSync, readdirSync, rmdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { formatHead, linkWorktree, OPERATION_STATE, writeHead, writeWorktreeRefs } from '../../git/git-directory.ts';
import type { Checkout } from '../../git/locate.ts';
import { readHashAlgorithm } from '../../git/objects.ts';
import { resolveCommit } from '../../git/repository.ts';
import { runGit } from '../../git/run.ts';
import {
  ContentStore,
  ensureIndex,
  extractEntries,
  hashFile,
  indexEntriesByPath,
  isDirectoryEntry,
  isGitPath,
  isObjectPath,
  isOwnGitPath,
  isSymlinkEntry,
  listBranchTips,
  listSubmodules,
  type Manifest,
  type ManifestEntry,
  refreshIndexes,
  resolveManifestPath,
  type SavedWork,
} from '../../snapshots/index.ts';
import { type BytePath, listParentPaths } from '../../util/byte-path.ts';
import { lstatIfExists } from '../../util/disk.ts';
import type { TrashEntry } from '../../worktrees/index.ts';
import type { ClusterContext } from '../context.ts';

export interface WorktreeUpdate {
  checkout: Checkout;
  /** The files that this machine uploaded before the agent left. */
  baseManifest: Manifest;
  /** The files with which the agent returns. */
  targetManifest: Manifest;
}

interface UpdatePlan {
  /** The files to delete. Their content is that of the base manifest, so the shared bundle has a copy. */
  stalePaths: BytePath[];
  /** The conflicting paths whose content exists only on this machine. */
  localPaths: BytePath[];
  writes: ManifestEntry[];
  modeChanges: ManifestEntry[];
  obsoleteDirectories: BytePath[];
}

/** Compares the worktree with both manifests, without changing it. After an interrupted update, plans the remainder. */
export async function planUpdate({ checkout, baseManifest, targetManifest }: WorktreeUpdate): Promise<UpdatePlan> {
  const algorithm = readHashAlgorithm(checkout.commonDir);
  const baseEntries = indexEntriesByPath(baseManifest.entries);
  const targetEntries = indexEntriesByPath(targetManifest.entries);
  const plan: UpdatePlan = { stalePaths: [], localPaths: [], writes: [], modeChanges: [], obsoleteDirectories: [] };
  const withheldPaths = new Set(targetManifest.localPaths);
  const replacedPaths = new Set<BytePath>();
  for (const path of [...new Set([...baseEntries.keys(), ...targetEntries.keys()])].sort()) {
    const base = baseEntries.get(path);
    const target = targetEntries.get(path);
    const isIndex = isGitPath(path) && path.endsWith('/index') && !/\/(refs|logs)\//.test(path);
    if (base && target && hasSameContent(base, target) && !isIndex) {
      if (base.mode !== target.mode && !isSymlinkEntry(target)) plan.modeChanges.push(target);
      continue;
    }
    // git objects are never deleted, because an object that was not transferred may be the only copy of a commit.
    if (isObjectPath(path) && !target) continue;
    // The other machine withheld this path, so its absence from the target is not a deletion.
    if (!target && [path, ...listParentPaths(path)].some((candidate) => withheldPaths.has(candidate))) continue;
    const fullPath = resolveManifestPath(checkout, path);
    const isUnderReplacedPath = listParentPaths(path).some((parent) => replacedPaths.has(parent));
    const stats = isUnderReplacedPath ? undefined : lstatIfExists(fullPath);
    if (stats?.isDirectory() && (!target || isDirectoryEntry(target))) {
      if (!target) plan.obsoleteDirectories.push(path);
      continue;
    }
    if (stats) {
      const id = stats.isDirectory() ? undefined : await hashFile(algorithm, fullPath, stats);
      if (id !== undefined && id === target?.id) {
        if (!isSymlinkEntry(target)) plan.modeChanges.push(target);
        continue;
      }
      // git rewrites an index on every refresh, so a changed hash does not indicate an edit. `prepareUpdate` has saved
      // a copy of the index.
      const isStale = isIndex || (id !== undefined && id === base?.id);
      plan[isStale ? 'stalePaths' : 'localPaths'].push(path);
      replacedPaths.add(path);
    }
    if (target) plan.writes.push(target);
  }
  return plan;
}

/** Applies `update`, and returns the trash entries that hold the conflicting local files. It is idempotent. */
export async function applyUpdate(
  { worktrees, stateDirectory }: ClusterContext,
  agentId: string,
  update: WorktreeUpdate,
  savedWork: SavedWork,
): Promise<TrashEntry[]> {
  const { checkout, targetManifest } = update;
  const { root, gitDir } = checkout;
  const plan = await planUpdate(update);
  const filePaths = plan.localPaths.filter((path) => !isOwnGitPath(path));
  const gitPaths = plan.localPaths.flatMap((path) => (isOwnGitPath(path) ? path.slice('.git/'.length) : []));
  const trashEntries = [
    filePaths.length > 0 ? worktrees.moveFilesToTrash(agentId, root, filePaths) : [],
    gitPaths.length > 0 ? worktrees.moveFilesToTrash(agentId, gitDir, gitPaths) : [],
  ].flat();
  for (const path of plan.stalePaths) rmSync(resolveManifestPath(checkout, path), { force: true });
  for (const path of plan.obsoleteDirectories.toReversed()) {
    const directory = resolveManifestPath(checkout, path);
    const isRemovable = !isOwnGitPath(path) || OPERATION_STATE.test(path.slice('.git/'.length));
    if (isRemovable && readdirSync(directory).length === 0) rmdirSync(directory);
  }
  if (!targetManifest.entries.some(({ path }) => path === '.git/index')) rmSync(join(gitDir, 'index'), { force: true });
  await extractEntries(checkout, plan.writes, new ContentStore(stateDirectory, agentId));
  for (const { path, mode } of plan.modeChanges) {
    const fullPath = resolveManifestPath(checkout, path);
    if (lstatIfExists(fullPath)?.isSymbolicLink() === false) chmodSync(fullPath, mode & 0o7777);
  }
  for (const { name, tip } of listBranchTips(savedWork)) {
    if ((await resolveCommit(root, `refs/heads/${name}`)) !== tip)
      await runGit(root, ['update-ref', '-m', 'thrum: moved back', `refs/heads/${name}`, tip]);
  }
  await writeHead(checkout, formatHead(savedWork));
  rmSync(join(gitDir, 'index.lock'), { force: true });
  await writeWorktreeRefs(gitDir, targetManifest.refs ?? {});
  await ensureIndex(gitDir, savedWork);
  await linkWorktree(checkout, listSubmodules(targetManifest));
  await refreshIndexes(checkout, targetManifest);
  return trashEntries;
}

function hasSameContent(left: ManifestEntry, right: ManifestEntry): boolean {
  return left.id === right.id && isSymlinkEntry(left) === isSymlinkEntry(right);
}
