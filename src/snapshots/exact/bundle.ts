// Builds the git bundle of a save, which has the staged tree and the unfiltered bytes of each changed file.
import { hash } from 'node:crypto';
import type { Stats } from 'node:fs';
import { createBundle, isValidTreePath, type TreeEdit, type WorkTrees, writeWorkCommit } from '../../git/bundle.ts';
import type { Checkout } from '../../git/locate.ts';
import { ABSENT_MODE, createScratchEnvironment, readHashAlgorithm } from '../../git/objects.ts';
import type { Status, WorkingChange } from '../../git/status.ts';
import { createTimeSlicer } from '../../util/async.ts';
import { joinBytePath } from '../../util/byte-path.ts';
import { computeDigest, type DigestCache, hashFile, readContent } from './content-store.ts';

export interface BundleContent {
  /** A hash of the inputs. Two bundles with the same key contain the same objects. */
  key: string;
  /** The blob ids of the changed files. */
  blobIds: Set<string>;
}

export interface BundlePlan extends BundleContent {
  /** The total size of the changed files. */
  byteCount: number;
  /** Returns the bundle, or `undefined` if it would be empty. Its `key` differs if a file changed after the plan. */
  createBundle(
    temporaryDirectory: string,
  ): Promise<(BundleContent & { trees: WorkTrees | null; bytes: Buffer }) | undefined>;
}

/** Hashes `changes` without running git, so that the caller can skip a bundle whose `key` is unchanged. */
export async function planBundle(
  { root, commonDir }: Checkout,
  { head, paths }: Status,
  changes: readonly WorkingChange[],
  privateObjects: readonly string[],
  digests: DigestCache | undefined,
): Promise<BundlePlan> {
  const algorithm = readHashAlgorithm(commonDir);
  const staged = paths
    .flatMap(({ staged, bytes, indexEntry }) =>
      staged && indexEntry ? { path: bytes.toString('latin1'), ...indexEntry } : [],
    )
    .sort((a, b) => +(b.mode === ABSENT_MODE) - +(a.mode === ABSENT_MODE));
  const extraObjects = [...privateObjects, ...paths.flatMap(({ conflictIds = [] }) => conflictIds)];
  const { files = [], deletions = [] } = Object.groupBy(changes, ({ stats }) => (stats ? 'files' : 'deletions'));
  const slicer = createTimeSlicer();

  // A file that is deleted or becomes unreadable after this point is omitted here. The scan reports it.
  const blobIdsByFile = new Map<WorkingChange, string>();
  for (const file of files) {
    const { bytePath, stats } = file;
    if (!stats || !isValidTreePath(bytePath, getGitMode(stats))) continue;
    const fullPath = joinBytePath(root, bytePath);
    const digest = digests?.getDigest(algorithm, bytePath, fullPath, stats) ?? hashFile(algorithm, fullPath, stats);
    await digest.then((id) => blobIdsByFile.set(file, id)).catch(() => {});
    if (slicer.isDue()) await slicer.yieldToEventLoop();
  }
  const getContent = (): BundleContent => {
    const workingFiles = Array.from(blobIdsByFile, ([{ bytePath, stats }, id]) => [bytePath, stats?.mode, id]);
    const keyInputs = [head, staged, extraObjects, deletions.map(({ bytePath }) => bytePath), workingFiles];
    return { key: hash('sha1', JSON.stringify(keyInputs)), blobIds: new Set(blobIdsByFile.values()) };
  };

  async function* streamWorkingEdits(): AsyncGenerator<TreeEdit> {
    for (const { bytePath } of deletions) yield { path: bytePath, mode: ABSENT_MODE, id: '' };
    for (const file of [...blobIdsByFile.keys()]) {
      const stats = file.stats as Stats;
      const content = await readContent(joinBytePath(root, file.bytePath), stats).catch(() => undefined);
      if (!content) blobIdsByFile.delete(file);
      else {
        blobIdsByFile.set(file, computeDigest(algorithm, content));
        yield { path: file.bytePath, mode: getGitMode(stats), content };
      }
    }
  }

  const createPlannedBundle: BundlePlan['createBundle'] = async (temporaryDirectory) => {
    const isDirty = staged.length + deletions.length + blobIdsByFile.size > 0;
    if (!isDirty && extraObjects.length === 0) return undefined;
    const env = createScratchEnvironment(commonDir, temporaryDirectory);
    const { commit, trees } = await writeWorkCommit(root, env, head, { staged, working: streamWorkingEdits() });
    const bytes = await createBundle(root, env, commit, extraObjects, head ? [head] : []);
    return { ...getContent(), trees: isDirty ? trees : null, bytes };
  };
  const byteCount = [...blobIdsByFile.keys()].reduce((sum, { stats }) => sum + (stats?.size ?? 0), 0);
  return { ...getContent(), byteCount, createBundle: createPlannedBundle };
}

function getGitMode(stats: Stats): string {
  if (stats.isSymbolicLink()) return '120000';
  return stats.mode & 0o100 ? '100755' : '100644';
}
