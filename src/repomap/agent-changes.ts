import { lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import type { Agents } from '../agents/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { computeStagedId, findMergeBase, resolveObjectIds } from '../git/diff.ts';
import { findCheckoutByRoot } from '../git/locate.ts';
import { resolveCommit } from '../git/repository.ts';
import { computeBlobId, filterIgnoredPaths, getHeadFingerprint } from '../git/tree.ts';
import { AGENT_STATES } from '../protocol/member.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { getFileFingerprint, readTextIfExists } from '../util/files.ts';
import { SECOND } from '../util/time.ts';
import type { Worktrees, WorktreesConfig } from '../worktrees/index.ts';

export const agentChangeSchema = z
  .object({
    agent_id: z.string(),
    state: z.enum(AGENT_STATES),
    change: z
      .enum(['committed', 'uncommitted', 'unknown'])
      .describe("unknown if the agent's worktree is missing or has no merge base with the merge target"),
  })
  .meta({ id: 'AgentChange' });

export type AgentChange = z.output<typeof agentChangeSchema>;

interface Dependencies extends Pick<CoreDependencies, 'root' | 'commonDir' | 'clock'> {
  config: ConfigReader<WorktreesConfig>;
  worktrees: Pick<Worktrees, 'resolveMergeTarget'>;
  agents: Pick<Agents, 'table'>;
}

/** The commits of a branch that are not in the merge target. */
interface CommitRange {
  head: string;
  mergeBase: string;
}

/** Resolving the merge target runs three git processes, and the result rarely changes. */
const TARGET_CACHE_TTL_MS = 30 * SECOND;
const MAX_HASHED_BYTES = 2 ** 20;

/** Finds the agents that have changed a file. Git results are cached, because an agent's edit waits for this lookup. */
export class AgentChangeFinder {
  readonly #dependencies: Dependencies;
  readonly #rangesByWorktree = new Map<string, { fingerprint: string; range: CommitRange | undefined }>();
  #target: { name: Promise<string>; configuredName: string | undefined; resolvedAtMs: number } | undefined;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
  }

  /**
   * Returns the agents in whose worktree `path` differs from the merge base with the merge target, committed or not.
   * `path` is relative to the root of a checkout. The agent whose worktree is `excludedWorktree` is omitted.
   */
  async listChanges(path: string, excludedWorktree?: string): Promise<AgentChange[]> {
    const agents = this.#dependencies.agents.table.list().filter(({ worktree }) => worktree !== excludedWorktree);
    if (agents.length === 0) return [];
    const target = await this.#resolveTarget();
    const ranges = await Promise.all(agents.map(({ worktree }) => this.#findCommitRange(worktree, target)));
    const commits = [...new Set(ranges.flatMap((range) => (range ? [range.mergeBase, range.head] : [])))];
    const objectNames = commits.map((commit) => `${commit}:${path}`);
    const blobIds = commits.length > 0 ? await resolveObjectIds(this.#dependencies.root, objectNames) : [];
    const blobIdsByCommit = new Map(commits.map((commit, index) => [commit, blobIds[index]]));
    const changes = agents.map(async ({ id, state, worktree }, index): Promise<AgentChange[]> => {
      const range = ranges[index];
      if (!range) return [{ agent_id: id, state, change: 'unknown' }];
      const headBlobId = blobIdsByCommit.get(range.head);
      if (await isFileModified(worktree, path, headBlobId)) return [{ agent_id: id, state, change: 'uncommitted' }];
      return headBlobId === blobIdsByCommit.get(range.mergeBase) ? [] : [{ agent_id: id, state, change: 'committed' }];
    });
    return (await Promise.all(changes)).flat();
  }

  #resolveTarget(): Promise<string> {
    const { config, clock, worktrees } = this.#dependencies;
    const configuredName = config.current.mergeTarget;
    if (
      !this.#target ||
      this.#target.configuredName !== configuredName ||
      Math.abs(clock.now() - this.#target.resolvedAtMs) > TARGET_CACHE_TTL_MS
    ) {
      this.#target = { name: worktrees.resolveMergeTarget(), configuredName, resolvedAtMs: clock.now() };
    }
    return this.#target.name;
  }

  async #findCommitRange(worktree: string, target: string): Promise<CommitRange | undefined> {
    const { commonDir } = this.#dependencies;
    const checkout = findCheckoutByRoot(worktree);
    if (!checkout) return undefined;
    const targetFingerprint =
      readTextIfExists(join(commonDir, 'refs/heads', target)) ??
      getFileFingerprint(join(commonDir, 'reftable/tables.list'));
    const fingerprint = [getHeadFingerprint(checkout), target, targetFingerprint].join('\0');
    const cached = this.#rangesByWorktree.get(worktree);
    if (cached?.fingerprint === fingerprint) return cached.range;
    const head = await resolveCommit(worktree, 'HEAD');
    const mergeBase = head && (await findMergeBase(worktree, head, target));
    const range = head && mergeBase ? { head, mergeBase } : undefined;
    this.#rangesByWorktree.set(worktree, { fingerprint, range });
    return range;
  }
}

/**
 * Returns whether the file at `path` differs from `blobId`, which is `undefined` for an untracked file. A matching hash
 * needs no git process. If the hash differs, git hashes the file again, because line-ending conversion may explain the
 * difference.
 */
async function isFileModified(worktree: string, path: string, blobId: string | undefined): Promise<boolean> {
  const file = join(worktree, path);
  const stats = ignoreMissingFile(() => lstatSync(file));
  if (!stats) return blobId !== undefined;
  if (blobId === undefined) return !(await filterIgnoredPaths(worktree, [path])).has(path);
  if (stats.isSymbolicLink()) return computeBlobId(readlinkSync(file, 'buffer'), blobId) !== blobId;
  if (!stats.isFile()) return false;
  if (stats.size <= MAX_HASHED_BYTES && computeBlobId(readFileSync(file), blobId) === blobId) return false;
  return (await computeStagedId(worktree, path)) !== blobId;
}
