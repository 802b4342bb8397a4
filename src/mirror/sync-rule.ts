// Versions as vector clocks, and the pure rule that compares a local version with the one in NATS.

/** One state of one item. NATS revisions are not used, because they restart when the server loses its store. */
export interface Version {
  /** The hash of the content, or `null` for a deletion. */
  hash: string | null;
  /** By machine id, the counter of that machine's last edit that this version includes. */
  clock: Record<string, number>;
  /** The version with the higher rank wins a conflict. */
  rank: number;
  /** The name of the machine that created the version. */
  by: string;
  /** Set on a deletion that an operator has confirmed. */
  confirmed?: true | undefined;
}

/**
 * - `none`: the versions are equal.
 * - `push`: the local version is newer.
 * - `adoptClock`: the contents are equal, so only the remote clock is stored.
 * - `pull`: the remote version is newer, or is an edit of an item that was deleted locally.
 * - `acceptRemote`: a conflict; stash the local content and write the remote content.
 * - `keepLocal`: a conflict; stash the remote content and push the local content.
 */
export type SyncAction = 'none' | 'push' | 'adoptClock' | 'pull' | 'acceptRemote' | 'keepLocal';

/** The version of an item that a machine has never had. */
export const ABSENT_VERSION: Version = { hash: null, clock: {}, rank: 0, by: '' };

/**
 * Returns the action for `local` and `remote`. A conflict is won by an edit over a deletion, then by the higher rank,
 * and then by the version that reached NATS first.
 */
export function selectSyncAction(local: Version, remote: Version = ABSENT_VERSION): SyncAction {
  const [includesRemote, includesLocal] = [includesVersion(local, remote), includesVersion(remote, local)];
  if (includesRemote && !includesLocal) return 'push';
  if (local.hash === remote.hash) return includesRemote ? 'none' : 'adoptClock';
  if (local.hash === null || (includesLocal && !includesRemote)) return 'pull';
  return remote.hash === null || local.rank > remote.rank ? 'keepLocal' : 'acceptRemote';
}

/**
 * Returns a version by `machine` that supersedes all of `parents`. Its counter is at least `nowMs`, so that the counter
 * of an edit that lost a conflict is never reused.
 */
export function createSuccessorVersion(
  parents: readonly Version[],
  change: Pick<Version, 'hash' | 'rank' | 'confirmed'>,
  machine: { id: string; name: string },
  nowMs: number,
): Version {
  const clock = new Map<string, number>();
  for (const [machineId, counter] of parents.flatMap((parent) => Object.entries(parent.clock)))
    clock.set(machineId, Math.max(counter, clock.get(machineId) ?? 0));
  clock.set(machine.id, Math.max(nowMs, (clock.get(machine.id) ?? 0) + 1));
  return { ...change, clock: Object.fromEntries(clock), by: machine.name };
}

function includesVersion(newer: Version, older: Version): boolean {
  return Object.entries(older.clock).every(([machineId, counter]) => (newer.clock[machineId] ?? 0) >= counter);
}
