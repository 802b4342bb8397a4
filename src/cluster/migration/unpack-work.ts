import { rmSync } from 'node:fs';
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import { importBundle } from '../../git/bundle.ts';
import { enableWorktreeConfig, OPERATION_STATE } from '../../git/git-directory.ts';
import { pinCommits, readObjects } from '../../git/objects.ts';
import { fetchRemotes, isValidBranchName } from '../../git/repository.ts';
import { runGit } from '../../git/run.ts';
import {
  buildManifestFromTrees,
  CHECKOUT_SOURCE,
  ContentStore,
  getBundlePath,
  indexEntriesByPath,
  isDirectoryEntry,
  isGitPath,
  isOwnGitPath,
  isSymlinkEntry,
  listBranchTips,
  type Manifest,
  NO_SLOT,
  overlayEntries,
  SAVED_GIT_PATHS,
  type SavedWork,
} from '../../snapshots/index.ts';
import { getErrorMessage, ThrumError } from '../../util/errors.ts';
import type { ClusterContext } from '../context.ts';
import { objectIdSchema } from '../replication/schemas.ts';
import type { PackedWork } from './agent-manifest.ts';

const manifestPathSchema = z
  .string()
  .refine(
    (path) => !path.includes('\0') && Buffer.from(path, 'latin1').toString('latin1') === path,
    'must consist of the bytes 1 to 255',
  )
  .refine(
    (path) => path.split('/').every((name) => !/^\.{0,2}$/.test(name) && (name === '.git' || !/^\.git$/i.test(name))),
    'must be a normalized path inside the worktree',
  )
  .refine((path) => {
    const name = path.slice('.git/'.length);
    if (!isOwnGitPath(path) || name === '') return true;
    return SAVED_GIT_PATHS.test(name) || OPERATION_STATE.test(name) || /^lfs(\/objects(\/.+)?)?$/.test(name);
  }, "must be one of a worktree's state files if it is under .git");

const fileManifestSchema = z.object({
  refs: z
    .record(
      z.string().regex(/^((CHERRY_PICK|REVERT|REBASE)_HEAD|refs\/(bisect|rewritten|worktree)\/\S+)$/),
      objectIdSchema,
    )
    .optional(),
  localPaths: z.array(z.string()).optional(),
  repositories: z.array(z.object({ path: manifestPathSchema, gitDirectory: manifestPathSchema })),
  entries: z.array(
    z
      .object({
        path: manifestPathSchema,
        // The mask clears the setuid, setgid and sticky bits.
        mode: z
          .int()
          .min(0)
          .transform((mode) => mode & 0o170777),
        id: objectIdSchema.optional(),
        source: z.union([z.literal(CHECKOUT_SOURCE), manifestPathSchema.refine(isGitPath)]).optional(),
        tracked: z.literal(true).optional(),
      })
      .refine((entry) => !(isGitPath(entry.path) && isSymlinkEntry(entry)), 'must not be a symlink in a git directory'),
  ),
});

/** Converts another machine's `work` into local saved work, from which the worktree is rebuilt like a deleted one. */
export async function unpackWork(
  context: ClusterContext,
  call: Call,
  id: string,
  work: PackedWork,
  bundleBytes: Buffer | undefined,
): Promise<SavedWork> {
  const { root, snapshots, agents } = context;
  const { at, head, branch, trees, heldBranch, operation, commits = [] } = work;
  const bundle = bundleBytes ? snapshots.writeBundle(id, bundleBytes) : null;
  const importObjects = async (): Promise<void> => {
    if (bundle) await importBundle(root, getBundlePath(context, id, bundle));
    const tips = [
      `${head}^{commit}`,
      ...commits,
      ...(trees ? [`${trees.staged}^{tree}`, `${trees.working}^{tree}`] : []),
    ];
    // The command fails if an object that `tips` refer to is missing.
    await runGit(root, ['rev-list', '--objects', '--quiet', ...tips, '--not', '--all']);
  };
  const fetchAndImportObjects = (): Promise<void> => {
    call.report(`Fetching the commits that ${id}'s work is based on.`);
    return fetchRemotes(root, agents.getEnvironment(call)).then(importObjects);
  };
  const validateBranchName = async ({ name }: { name: string }): Promise<string | undefined> =>
    (await isValidBranchName(root, name)) ? undefined : `"${name}" is not a valid branch name`;
  try {
    const [branchErrors] = await Promise.all([
      Promise.all(listBranchTips(work).map(validateBranchName)),
      importObjects().catch(fetchAndImportObjects),
    ]);
    const branchError = branchErrors.find(Boolean);
    if (branchError) throw new Error(branchError);
    const [manifest] = await Promise.all([
      work.manifest && importFileManifest(context, id, work),
      pinCommits(root, `refs/thrum/pins/${id}/moved`, [head, ...(heldBranch ? [heldBranch.tip] : [])]),
    ]);
    const headState = { head, branch, heldBranch, operation, operationObjects: commits };
    return { at, ...headState, trees, bundle, manifest, slot: NO_SLOT, final: true, wasFinal: true };
  } catch (error) {
    if (bundle) rmSync(getBundlePath(context, id, bundle), { force: true });
    throw new ThrumError(
      'move_failed',
      `Cannot import the work of agent "${id}" into this clone, so the agent stays on its machine: ${getErrorMessage(error)}`,
      "Fetch the branch that the agent's work is based on into this clone, and retry.",
    );
  }
}

async function importFileManifest(context: ClusterContext, id: string, work: PackedWork): Promise<string> {
  const manifest = await readFileManifest(context.root, work);
  // `config.worktree` can enable a sparse checkout, and git reads it only if `extensions.worktreeConfig` is set.
  if (manifest.entries.some(({ path }) => path === '.git/config.worktree'))
    await enableWorktreeConfig(context.commonDir);
  return new ContentStore(context.stateDirectory, id).addManifest(manifest);
}

/** Returns the file manifest of `work`, whose objects must be in the repository. Validates it as untrusted input. */
export async function readFileManifest(root: string, work: PackedWork): Promise<Manifest> {
  if (!work.manifest) return buildManifestFromTrees(root, work);
  const [content] = await Array.fromAsync(readObjects(root, [work.manifest]));
  const manifest = fileManifestSchema.parse(JSON.parse(content?.toString() ?? 'null'));
  // The overlay makes every parent a directory, so that no path can resolve through a symlink.
  const entries = overlayEntries([], manifest.entries);
  const entriesByPath = indexEntriesByPath(entries);
  const isDirectory = (path: string): boolean => isDirectoryEntry(entriesByPath.get(path) ?? { path, mode: 0 });
  const repositories = manifest.repositories.filter(
    ({ path, gitDirectory }) => isDirectory(path) && isDirectory(gitDirectory),
  );
  return { repositories, refs: manifest.refs, localPaths: manifest.localPaths, entries };
}
