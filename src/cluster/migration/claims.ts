// A claim, stored under `claim.<agent>`, names the machine that owns an agent. It changes only by compare-and-set.
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import { newAgentNameSchema } from '../../protocol/agent-names.ts';
import { pollUntil } from '../../util/async.ts';
import { ThrumError } from '../../util/errors.ts';
import { formatList } from '../../util/text.ts';
import { SECOND } from '../../util/time.ts';
import { machineNameSchema } from '../config.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { findHeartbeat, hasFinishedJoining } from '../membership/heartbeats.ts';
import { type NatsSession, removeBlob } from '../nats/session.ts';
import { timestampSchema } from '../replication/schemas.ts';
import type { PackedWork } from './agent-manifest.ts';

const REJOIN_TIMEOUT_MS = 5 * SECOND;

const blobNameSchema = z.string().regex(/^agent\/[\w-]+\/[\w.]+$/);

const claimSchema = z.object({
  machine: machineNameSchema,
  /** The agent's creation time, which distinguishes two agents with the same name. */
  born: timestampSchema,
  /** The time of the claim in milliseconds. Of two conflicting claims that were made with `--force`, the later wins. */
  at: z.number(),
  /** The agent is asleep and completely uploaded, so any machine may acquire the claim. */
  offered: z.boolean(),
  /** The blobs of the last published package. They are kept after a wake, for a forced migration. */
  pack: z.object({ papers: blobNameSchema, bundle: blobNameSchema.nullable() }).nullable(),
  /** The machine from which the agent last migrated. */
  from: machineNameSchema.optional(),
  /**
   * The machines that may have acquired the claim before NATS lost it. Set only if the agent was offered at that time.
   */
  rivals: z.array(machineNameSchema).optional(),
  /** A tombstone, which keeps a previous owner that has been offline from restoring the removed agent. */
  removed: z.literal(true).optional(),
});

export type Claim = z.output<typeof claimSchema>;

/** This machine's record of its claim. */
export interface LocalClaim {
  born: string;
  at: number;
  /** Set before an offer is published, and cleared after the offer is revoked. While true, a launch requires NATS. */
  offered: boolean;
  shared?: PublishedPackage;
}

/** Describes the last package that this machine uploaded for an agent. */
export interface PublishedPackage {
  /** The result of `computeManifestFingerprint` at the time of the upload. */
  of: string;
  /** The result of `computeWorkFingerprint` at the time of the upload. */
  from: string;
  /** The blob names of the agent manifest and of the git bundle. */
  papers: string;
  bundle: string | null;
  work: PackedWork | null;
  /** The ids of the commitments that were open. */
  rows: string[];
}

/** Returns the cached claim on the agent `id`, or its tombstone, with the revision for a compare-and-set. */
export function readClaim(
  { stateBucket }: NatsSession,
  id: string,
): { claim?: Claim | undefined; tombstone?: Claim; revision: number } {
  // The id becomes part of paths on the machine that imports the agent, so it must be a valid name.
  const isValidId = newAgentNameSchema.safeParse(id).data === id;
  const claim = isValidId ? claimSchema.safeParse(stateBucket.getValue(`claim.${id}`)).data : undefined;
  const revision = stateBucket.getRevision(`claim.${id}`);
  return claim?.removed ? { tombstone: claim, revision } : { claim, revision };
}

export function swapClaim(
  session: NatsSession,
  id: string,
  claim: Claim | undefined,
  revision: number,
): Promise<boolean> {
  return session.stateBucket.swap(`claim.${id}`, claim, revision);
}

export async function removePackage(session: NatsSession, { pack }: Claim): Promise<void> {
  for (const blobName of [pack?.papers, pack?.bundle]) if (blobName) await removeBlob(session, blobName);
}

/** Returns the time for a new claim. It is later than `previous`, even if another machine's clock is ahead. */
export function computeClaimTime(nowMs: number, previous?: { at: number }): number {
  return Math.max(nowMs, (previous?.at ?? 0) + 1);
}

/**
 * `publish`: write this machine's claim. `release`: park and delete the local agent, since another machine owns it.
 * `withdraw`: delete the claim of a removed agent. `import`: finish an interrupted migration to this machine.
 */
export type ClaimAction = 'none' | 'publish' | 'release' | 'withdraw' | 'import';

/**
 * Returns the action that `machine` must take for `claim`. `createdAt` is the creation time of the local agent with the
 * claimed name, or `undefined` if there is no such agent.
 */
export function decideClaimAction(
  machine: string,
  createdAt: string | undefined,
  storedClaim: LocalClaim | undefined,
  claim: Claim | undefined,
): ClaimAction {
  if (createdAt === undefined) {
    if (claim?.machine !== machine || claim.removed) return 'none';
    // With no local claim either, the supervisor exited between acquiring the claim and storing the agent.
    return storedClaim ? 'withdraw' : 'import';
  }
  if (!claim || (claim.removed && (claim.born !== createdAt || claim.machine === machine))) return 'publish';
  const localClaim = storedClaim?.born === createdAt ? storedClaim : undefined;
  if (claim.machine === machine) {
    const isOutdated = localClaim && !localClaim.offered && (claim.offered || localClaim.at > claim.at);
    return claim.born !== createdAt || isOutdated ? 'publish' : 'none';
  }
  // Two different agents have the same name, and each machine keeps its own.
  if (claim.born !== createdAt) return 'none';
  // Equal `at` values identify this machine's own claim, published under its previous machine name.
  return localClaim && localClaim.at >= claim.at ? 'publish' : 'release';
}

/** Revokes the offer of the agent `id` before a launch. An agent that is not offered needs no connection. */
export async function claimAgentForLaunch(cluster: ClusterState, { caller }: Call, id: string): Promise<void> {
  const { store, tables, clock } = cluster.context;
  if (!tables.claims.get(id)?.offered) return;
  await cluster.connection.waitForFirstAttempt(() => findNewOwner(cluster, id) !== undefined);
  const { session } = cluster;
  if (session && !caller.overridesClaim) await requireMachinesRejoined(cluster, session, id);
  const storedClaim = tables.claims.get(id);
  if (!storedClaim) return;
  const localClaim = { ...storedClaim, offered: false, at: computeClaimTime(clock.now(), storedClaim) };
  const isRevoked = session && (await revokeOffer(cluster.name, session, id, localClaim).catch(session.close));
  const newOwner = isRevoked ? undefined : findNewOwner(cluster, id);
  if (newOwner) {
    const message = `Cannot start agent "${id}" on this machine: it has moved to machine "${newOwner}".`;
    throw new ThrumError('moved', message, 'Run the command again.');
  }
  if (!isRevoked && !caller.overridesClaim) {
    throw new ThrumError(
      'cut_off',
      `Cannot start agent "${id}": its state was uploaded for migration and this machine is disconnected from NATS, so its ownership cannot be verified.`,
      `Wait until \`thrum machines\` shows a connection, or as the operator run \`thrum wake ${id} --force\`.`,
    );
  }
  store.transact((transaction) => tables.claims.put(transaction, id, localClaim));
  cluster.claimReconciler.scheduleAgent(id);
}

function findNewOwner({ context: { tables }, name }: ClusterState, id: string): string | undefined {
  const owner = tables.owners.get(id);
  return owner && owner.machine !== name && owner.born === tables.claims.get(id)?.born ? owner.machine : undefined;
}

/** Publishes `localClaim` as not offered. Returns `false` if another machine has acquired the claim. */
async function revokeOffer(
  machine: string,
  session: NatsSession,
  id: string,
  localClaim: LocalClaim,
): Promise<boolean> {
  for (;;) {
    const { claim, revision } = readClaim(session, id);
    // A claim on a different agent with the same name does not prevent the launch.
    if (claim && claim.machine !== machine) return claim.born !== localClaim.born;
    const pack = claim?.pack ?? null;
    const revoked = { machine, born: localClaim.born, at: localClaim.at, offered: false, pack, from: claim?.from };
    if (await swapClaim(session, id, revoked, revision)) return true;
  }
}

/**
 * Throws `owner_away` if NATS lost the claim on the agent `id` and a machine that may have acquired it has not rejoined.
 * Until each of those machines has published its claims again, a compare-and-set does not prove ownership.
 */
export async function requireMachinesRejoined(cluster: ClusterState, session: NatsSession, id: string): Promise<void> {
  const isForgotten = (name: string): boolean =>
    session.stateBucket.getRevision(`machine.${name}`) > 0 && !findHeartbeat(session, name);
  const listUnconfirmedMachines = (): string[] =>
    (readClaim(session, id).claim?.rivals ?? []).filter(
      (name) => name !== cluster.name && !hasFinishedJoining(session, name) && !isForgotten(name),
    );
  await pollUntil(
    () => !listUnconfirmedMachines().some((name) => cluster.heartbeats.isOnline(name)),
    REJOIN_TIMEOUT_MS,
  );
  const unconfirmedMachines = listUnconfirmedMachines();
  if (unconfirmedMachines.length === 0) return;
  throw new ThrumError(
    'owner_away',
    `Cannot verify the owner of agent "${id}": NATS lost its data, and the agent may run on a machine that has not reconnected since: ${formatList(unconfirmedMachines)}.`,
    'Wait until that machine reconnects, or as the operator wake the agent with --force.',
  );
}
