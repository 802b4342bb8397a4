// The mapper process. It is separate from the supervisor because a native parser can crash, and because the parser's
// memory is released only when the process exits.
import { existsSync, readdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { KeyedQueue } from '../../util/async.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { ensurePrivateDirectory } from '../../util/files.ts';
import { generateId, hashContent } from '../../util/ids.ts';
import { getCurrentBuild } from '../../util/installation.ts';
import type { MapperMode, MapperRequest, MapperResponse, MapQuery, MapResult } from '../schemas.ts';
import { ScanCache } from './scan-cache.ts';
import { WorktreeMap } from './worktree-map.ts';

const MAX_WORKTREE_COUNT = 32;

function serveRequests(cacheDirectory: string, mode: MapperMode): void {
  // If the state directory was deleted, creating the cache directory would recreate it.
  if (!existsSync(dirname(cacheDirectory))) process.exit(1);
  rmSync(join(cacheDirectory, 'indexes'), { recursive: true, force: true });
  const indexDirectory = ensurePrivateDirectory(cacheDirectory, 'indexes');
  const isolateCrashes = mode === 'isolate-crashes';
  const scanCache = new ScanCache(prepareScanCachePath(cacheDirectory), isolateCrashes);
  /** An LRU cache by worktree path, with the least recently used map first. */
  const maps = new Map<string, WorktreeMap>();
  const queue = new KeyedQueue();

  async function runQuery(query: MapQuery): Promise<MapResult> {
    const { worktree } = query;
    const map = maps.get(worktree) ?? new WorktreeMap(worktree, join(indexDirectory, generateId()), scanCache);
    // The map is reinserted only on success, because a failed query can leave it partially updated.
    maps.delete(worktree);
    const result = await map.runQuery(query);
    maps.set(worktree, map);
    for (const [evictedWorktree, { indexCopyPath }] of [...maps].slice(0, -MAX_WORKTREE_COUNT)) {
      maps.delete(evictedWorktree);
      rmSync(indexCopyPath, { force: true });
    }
    return result;
  }

  const sendResponse = (response: MapperResponse): unknown => process.connected && process.send?.(response);
  process.on('disconnect', () => process.exit(0));
  process.on('message', ({ id, query }: MapperRequest) => {
    // To attribute a crash to one file, `isolate-crashes` mode runs all queries serially, even those for different
    // worktrees.
    queue
      .run(isolateCrashes ? '' : query.worktree, () => runQuery(query))
      .then(
        (result) => sendResponse({ id, result }),
        (error) => sendResponse({ id, error: getErrorMessage(error) }),
      );
  });
}

/** Returns the path of this build's scan cache. Deletes the caches of other builds, whose scanners may differ. */
function prepareScanCachePath(cacheDirectory: string): string {
  const currentName = `scans-${hashContent(JSON.stringify(getCurrentBuild()))}.jsonl`;
  for (const name of readdirSync(cacheDirectory)) {
    if (name.startsWith('scans-') && name !== currentName) rmSync(join(cacheDirectory, name));
  }
  return join(cacheDirectory, currentName);
}

serveRequests(process.argv[2] ?? '', process.argv[3] as MapperMode);
