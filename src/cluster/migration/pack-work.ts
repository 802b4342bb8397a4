import type { Agent } from '../../agents/index.ts';
import { type CollectObjects, importBundle, shareWork } from '../../git/bundle.ts';
import { findOctopusMergeBase } from '../../git/diff.ts';
import { resolveObjects } from '../../git/objects.ts';
import { createPathMatcher } from '../../git/status.ts';
import {
  ContentStore,
  getBundlePath,
  NO_SLOT,
  runInTemporaryDirectory,
  type SavedWork,
} from '../../snapshots/index.ts';
import { ThrumError } from '../../util/errors.ts';
import { ensurePrivateDirectory, writeDurably } from '../../util/files.ts';
import { formatList, formatSingleLine } from '../../util/text.ts';
import { isCredentialFile } from '../credential-files.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { findHeartbeat } from '../membership/heartbeats.ts';
import type { NatsSession } from '../nats/session.ts';
import type { PackedWork } from './agent-manifest.ts';
import { type ExportedManifest, exportFileManifest } from './export-file-manifest.ts';
import { SHARED_BUNDLE_NAME } from './returning-agent.ts';

interface PackResult {
  work: PackedWork | null;
  bundleBytes: Buffer | null;
}

/** Packs the last saved work of an agent, excluding ignored files, `worktrees.copy` files and credentials. */
export function packWork(cluster: ClusterState, session: NatsSession, { id, changedAt }: Agent): Promise<PackResult> {
  const { snapshots } = cluster.context;
  // Without the lock, a concurrent save could delete the bundle while it is being read.
  return snapshots.runWithSaveLock(id, async () => {
    const savedWork = snapshots.workRecords.get(id)?.versions[0];
    const saveError = snapshots.saveResults.get(id)?.save_error;
    // The importing machine cannot detect that a save is outdated, and would lose the later changes.
    if (saveError && (savedWork?.at ?? '') < changedAt) {
      const message = `The work of agent "${id}" was not saved when it stopped: ${saveError}`;
      throw new ThrumError(
        'not_saved',
        message,
        'Fix the cause, wake the agent on its machine, and let it sleep again.',
      );
    }
    return savedWork ? packSavedWork(cluster, session, id, savedWork) : { work: null, bundleBytes: null };
  });
}

async function packSavedWork(
  cluster: ClusterState,
  session: NatsSession,
  id: string,
  savedWork: SavedWork,
): Promise<PackResult> {
  const { context } = cluster;
  const { at, head, branch, heldBranch, operation } = savedWork;
  if (!head) {
    const message = `The branch of agent "${id}" has no commit; a move requires at least one.`;
    throw new ThrumError('no_commit', message, 'Create a first commit on that branch.');
  }
  const contentStore = new ContentStore(context.stateDirectory, id);
  const manifest = savedWork.manifest ? await contentStore.readManifest(savedWork.manifest) : undefined;
  const bundlePath = savedWork.bundle && getBundlePath(context, id, savedWork.bundle);
  const isImported = savedWork.slot === NO_SLOT;
  // An autostash, and the files of a version imported from another machine, exist only in the bundle.
  if (bundlePath && (operation || isImported)) await importBundle(context.root, bundlePath);
  const objects = await resolveObjects(context.root, [
    ...(savedWork.operationObjects ?? []),
    ...(heldBranch ? [heldBranch.tip] : []),
  ]);
  const commits = [...new Set(objects.filter(({ type }) => type === 'commit').map((object) => object.id))];
  const isCopiedFile = createPathMatcher(context.config.current.worktrees.copy);
  const isLocalOnly = (path: string, content: Buffer): boolean => isCopiedFile(path) || isCredentialFile(path, content);
  const rules = { known: await listCommonCommits(cluster, session), mustWithhold: isLocalOnly };
  const unsavedFiles = context.snapshots.saveResults.get(id)?.unsaved ?? [];
  let exported: ExportedManifest | undefined;
  const { trees, bundle, withheld, committed } = await runInTemporaryDirectory(context, (temporaryDirectory) => {
    const collectObjects: CollectObjects | undefined =
      manifest &&
      (async (env, withheldFiles) => {
        exported = await exportFileManifest({
          context,
          manifest,
          contentStore,
          temporaryDirectory,
          env,
          withheldFiles,
          unsavedPaths: unsavedFiles.map(({ path }) => path),
          hasOperation: !!operation,
          isImported,
          isLocalOnly,
        });
        return exported;
      });
    const source = { head, trees: savedWork.trees, bundle: bundlePath, commits };
    return shareWork(context, temporaryDirectory, source, rules, collectObjects);
  });
  if (committed.length > 0) {
    throw new ThrumError(
      'secret',
      `The unpushed commits of agent "${id}"${operation ? `, or the state of ${operation},` : ''} contain files that must not leave this machine: ${formatList(committed.map((path) => formatSingleLine(path)))}.`,
      'Remove those files from the commits, or push the commits if the files are not secret.',
    );
  }
  ensurePrivateDirectory(getBundlePath(context, id, ''));
  if (bundle) writeDurably(getBundlePath(context, id, SHARED_BUNDLE_NAME), bundle);
  const unsavedPaths = unsavedFiles.flatMap(({ path, reason }) => (reason.startsWith('ignored') ? [] : path));
  const withheldPaths = [...withheld, ...(exported?.withheldPaths ?? []), ...unsavedPaths];
  const work = {
    at,
    head,
    branch,
    trees,
    manifest: exported?.id,
    operation,
    commits,
    heldBranch,
    withheld: withheldPaths,
  };
  return { work, bundleBytes: bundle };
}

/**
 * Returns commits that all other machines have, whose history the bundle omits. Otherwise a repository with no remote
 * would upload its full history.
 */
async function listCommonCommits(cluster: ClusterState, session: NatsSession): Promise<string[]> {
  const heads = cluster.listOtherMachines().map((name) => findHeartbeat(session, name)?.head);
  if (heads.length === 0 || heads.some((head) => !head)) return [];
  const mergeBase = await findOctopusMergeBase(cluster.context.root, heads as string[]);
  return mergeBase ? [mergeBase] : [];
}
