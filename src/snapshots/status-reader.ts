import { rmSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import type { CoreDependencies } from '../framework/dependencies.ts';
import { type Checkout, findCheckoutByRoot } from '../git/locate.ts';
import { readGitRecords } from '../git/run.ts';
import { readStatus, type Status } from '../git/status.ts';
import { copyIndex } from '../git/tree.ts';
import { awaitAllSettled, createTimeSlicer, KeyedQueue } from '../util/async.ts';
import { joinBytePath } from '../util/byte-path.ts';
import { lstatIfExists } from '../util/disk.ts';
import { ensurePrivateDirectory, getFileFingerprint, statIfExists } from '../util/files.ts';
import { hashContent } from '../util/ids.ts';
import type { Clock } from '../util/time.ts';
import { getTemporaryRoot } from './workspace.ts';

const MAX_INDEX_COPY_COUNT = 64;
/** The size of an index of about 5,000 files. */
const LARGE_INDEX_BYTES = 400_000;

/**
 * Runs `git status` on a cached copy of each worktree's index. git can refresh the copy without locking the real
 * index, so the files of a new checkout are hashed once and not on every call.
 */
export class StatusReader {
  readonly #directory: string;
  readonly #clock: Clock;
  readonly #copyLocks = new KeyedQueue();
  /** By path of a copy, the fingerprint of the index that it was copied from. The least recently used is first. */
  readonly #indexFingerprints = new Map<string, string>();

  constructor(dependencies: Pick<CoreDependencies, 'stateDirectory' | 'clock'>) {
    this.#directory = getTemporaryRoot(dependencies);
    this.#clock = dependencies.clock;
  }

  readWorktreeStatus(worktree: string): Promise<Status> {
    const fingerprints = this.#indexFingerprints;
    const copyPath = join(this.#directory, `index-${hashContent(worktree)}`);
    return this.#copyLocks.run(copyPath, async () => {
      const checkout = findCheckoutByRoot(worktree);
      if (!checkout) return readStatus(worktree);
      const fingerprint = getFileFingerprint(join(checkout.gitDir, 'index'));
      const isCopyCurrent = fingerprints.get(copyPath) === fingerprint && getFileFingerprint(copyPath) !== '';
      fingerprints.delete(copyPath);
      ensurePrivateDirectory(this.#directory);
      const status = await (isCopyCurrent ? readStatus(worktree, copyPath) : this.#readWithNewCopy(checkout, copyPath));
      fingerprints.set(copyPath, fingerprint);
      for (const evictedPath of [...fingerprints.keys()].slice(0, -MAX_INDEX_COPY_COUNT)) {
        fingerprints.delete(evictedPath);
        rmSync(evictedPath, { force: true });
      }
      return status;
    });
  }

  /**
   * Copies the index to `copyPath`, and reads the status with it. git compares times in whole seconds, so it hashes
   * each file that changed in the same second as the index. For a large index, the copy is dated one second later to
   * avoid that, and the exact times are checked concurrently. If that check finds a newer file, git runs again.
   */
  async #readWithNewCopy(checkout: Checkout, copyPath: string): Promise<Status> {
    const { root, gitDir } = checkout;
    const indexStats = statIfExists(join(gitDir, 'index'));
    copyIndex(checkout, copyPath);
    if (!indexStats || indexStats.size < LARGE_INDEX_BYTES) return readStatus(root, copyPath);
    const nextSecondMs = Math.floor(indexStats.mtimeMs / 1000) * 1000 + 1000;
    utimesSync(copyPath, indexStats.atime, nextSecondMs / 1000);
    const hasSecondElapsed = this.#clock.now() >= nextSecondMs;
    const [status, isUnreliable] = await awaitAllSettled([
      readStatus(root, copyPath),
      hasFileChangedBetween(root, indexStats.mtimeMs, nextSecondMs).catch(() => true),
    ]);
    // Until that second has elapsed, the postdated copy could hide a later edit from the next call.
    if (isUnreliable || !hasSecondElapsed) copyIndex(checkout, copyPath);
    return isUnreliable ? readStatus(root, copyPath) : status;
  }
}

/** Returns whether the ctime of a tracked file under `root` is at least `startMs` and less than `endMs`. */
async function hasFileChangedBetween(root: string, startMs: number, endMs: number): Promise<boolean> {
  const slicer = createTimeSlicer();
  for (const path of await readGitRecords(root, ['ls-files', '-z'])) {
    const changedAtMs = lstatIfExists(joinBytePath(root, path))?.ctimeMs ?? 0;
    if (changedAtMs >= startMs && changedAtMs < endMs) return true;
    if (slicer.isDue()) await slicer.yieldToEventLoop();
  }
  return false;
}
