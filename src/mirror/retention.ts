// Monitors displaced files: stashes the bytes that a process writes to one, and deletes those that have expired.
import { constants, lstatSync, readFileSync, type Stats } from 'node:fs';
import { lstat, readdir, stat } from 'node:fs/promises';
import { execa } from 'execa';
import { statIfExists } from '../util/files.ts';
import { DAY, MINUTE, SECOND } from '../util/time.ts';
import { MAX_ITEM_BYTES } from './adapters/adapter.ts';
import { computeSha256, type DisplacedFile, getItemKey } from './context.ts';
import { deleteDisplacedFiles, findDisplacedPath } from './displaced.ts';
import type { Replica } from './replica.ts';
import { stashDisplacedFile } from './stash.ts';

const MIN_RETENTION_MS = MINUTE;
const MAX_RETENTION_MS = 14 * DAY;
const MAX_VERSION_COUNT = 20;
const FULL_SCAN_INTERVAL_MS = 10 * SECOND;
const LSOF_TIMEOUT_MS = 10 * SECOND;

export class RetentionMonitor {
  readonly #replica: Replica;
  #lastFullScanAt = Number.NEGATIVE_INFINITY;

  constructor(replica: Replica) {
    this.#replica = replica;
  }

  /** Runs once a second: stashes late writes, and deletes the displaced files that have expired and have no writer. */
  async tick(): Promise<void> {
    const replica = this.#replica;
    const { context } = replica;
    const isFullScan = performance.now() - this.#lastFullScanAt >= FULL_SCAN_INTERVAL_MS;
    if (isFullScan) this.#lastFullScanAt = performance.now();
    await replica.runWithLock(() => this.stashLateWrites(isFullScan));
    if (!isFullScan) return;
    const expiredFiles = selectExpiredFiles(context.displacedTable.list(), context.clock.now()).map(({ id }) => ({
      id,
      path: findDisplacedPath(context, id) ?? '',
    }));
    if (expiredFiles.length === 0) return;
    const openPaths = await findFilesOpenForWriting(expiredFiles.map(({ path }) => path));
    await replica.runWithLock(() => {
      // A file that is not in `openPaths` can receive no further write, so this last inspection sees its final content.
      this.stashLateWrites();
      deleteDisplacedFiles(
        context,
        expiredFiles.flatMap(({ id, path }) => (openPaths.has(path) ? [] : id)),
      );
    });
  }

  /**
   * Stashes each displaced file that holds bytes which the mirror has not read. The caller holds the replica's lock.
   * Unless `isFullScan`, only the files displaced in the last `MIN_RETENTION_MS` are inspected.
   */
  stashLateWrites(isFullScan = true): void {
    const { context } = this.#replica;
    const { store, displacedTable, clock } = context;
    const records = displacedTable
      .list()
      .filter(({ at }) => isFullScan || clock.now() - Date.parse(at) < MIN_RETENTION_MS);
    const results = records.map((record) => ({ record, updatedRecord: this.#inspectFile(record) }));
    store.transact((transaction) => {
      for (const { record, updatedRecord } of results)
        if (updatedRecord && updatedRecord !== record) displacedTable.put(transaction, record.id, updatedRecord);
    });
    deleteDisplacedFiles(
      context,
      results.flatMap(({ record, updatedRecord }) => (updatedRecord ? [] : record.id)),
    );
  }

  /** Returns the updated `record`, or `undefined` if the displacement never happened, as after a crash or a failed write. */
  #inspectFile(record: DisplacedFile): DisplacedFile | undefined {
    const { context, cluster, adapters } = this.#replica;
    const path = findDisplacedPath(context, record.id);
    if (!path) return undefined;
    const stats = lstatSync(path);
    const currentPath = stats.nlink > 1 ? adapters[record.kind].getPath?.(record.name) : undefined;
    const currentStats = currentPath && statIfExists(currentPath);
    if (currentStats && formatInodeId(currentStats) === formatInodeId(stats)) return undefined;
    const fingerprint = `${stats.size}:${stats.mtimeMs}`;
    if (fingerprint === record.fingerprint) return record;
    const hash = stats.isFile() && stats.size <= MAX_ITEM_BYTES ? computeSha256(readFileSync(path)) : fingerprint;
    if (hash !== record.hash && hash !== record.stagedHash && stats.size > 0)
      stashDisplacedFile(context, cluster.name, record, path);
    // A second write within one tick of the file system's clock can leave the same fingerprint.
    if (Math.abs(context.clock.now() - stats.mtimeMs) > SECOND) return { ...record, hash, fingerprint };
    return hash === record.hash ? record : { ...record, hash };
  }
}

/**
 * Returns the expired `records`. A note expires after `MIN_RETENTION_MS`, because the memory module's operation log has
 * all of its versions.
 */
export function selectExpiredFiles(records: readonly DisplacedFile[], nowMs: number): DisplacedFile[] {
  const newestFirst = records.toSorted((left, right) => right.at.localeCompare(left.at));
  return [...Map.groupBy(newestFirst, getItemKey).values()].flatMap((versions) =>
    versions.filter(({ kind, at }, index) => {
      const isVersionKept = kind !== 'note' && index < MAX_VERSION_COUNT;
      return nowMs - Date.parse(at) >= (isVersionKept ? MAX_RETENTION_MS : MIN_RETENTION_MS);
    }),
  );
}

/**
 * Returns those of `paths` that a process has open for writing, under any name. The descriptors of another user's
 * processes are visible only to root. If the probe fails, every path counts as open.
 */
export async function findFilesOpenForWriting(paths: readonly string[]): Promise<Set<string>> {
  if (paths.length === 0) return new Set();
  const inodeIds = await (process.platform === 'linux' ? readProcfsInodeIds() : readLsofInodeIds()).catch(() => null);
  return new Set(
    paths.filter((path) => {
      const stats = statIfExists(path);
      return stats && (inodeIds?.has(formatInodeId(stats)) ?? true);
    }),
  );
}

function formatInodeId({ dev, ino }: Pick<Stats, 'dev' | 'ino'>): string {
  return `${dev}:${ino}`;
}

async function readProcfsInodeIds(): Promise<Set<string>> {
  const inodeIds = new Set<string>();
  const inspectDescriptor = async (link: string): Promise<void> => {
    // The mode of the link is the access mode of the descriptor.
    if ((await lstat(link)).mode & constants.S_IWUSR) inodeIds.add(formatInodeId(await stat(link)));
  };
  for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    // A process can exit, and a descriptor can close, during the scan.
    const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
    await Promise.allSettled(descriptors.map((descriptor) => inspectDescriptor(`/proc/${pid}/fd/${descriptor}`)));
  }
  return inodeIds;
}

/** With `-F aDi`, lsof prints a line for each descriptor's access mode, device number and inode number. */
async function readLsofInodeIds(): Promise<Set<string>> {
  const { stdout } = await execa('/usr/sbin/lsof', ['-nPw', '-F', 'aDi'], { timeout: LSOF_TIMEOUT_MS });
  const matches = stdout.matchAll(/^a[wu]\nD(\w+)\ni(\d+)$/gm);
  return new Set(matches.map(([, device, inode]) => formatInodeId({ dev: Number(device), ino: Number(inode) })));
}
