// Migrates an agent to this machine. Every step that can fail precedes the compare-and-set on the claim, so a failed
// migration leaves the agent with its owner.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { type Agent, buildImportedAgent } from '../../agents/index.ts';
import type { Commitment } from '../../commitments/index.ts';
import type { Call } from '../../framework/call.ts';
import { formatIssues } from '../../framework/inputs.ts';
import { findAdminDirectory } from '../../git/repository.ts';
import type { Intent } from '../../intents/index.ts';
import { formatDeliveryId } from '../../messages/index.ts';
import { canGrantMode } from '../../runtimes/index.ts';
import {
  BACKUP_FILE_NAME,
  ensureWorkspaceDirectory,
  type SavedWork,
  writeWorkspaceFile,
} from '../../snapshots/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import { isDiskFull } from '../../util/disk.ts';
import { ThrumError } from '../../util/errors.ts';
import { findUnusedName } from '../../util/ids.ts';
import { formatList, formatSingleLine, quoteLines } from '../../util/text.ts';
import { MINUTE } from '../../util/time.ts';
import { agentMovedEvent, type ClusterContext } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { parseJson } from '../nats/bucket.ts';
import { type NatsSession, readBlob } from '../nats/session.ts';
import { findAgentOwner, listRemoteRows, listRowsWithId } from '../replication/remote-views.ts';
import { ignoreQueuedError } from '../rpc/client.ts';
import { recordDeduplicationKey } from '../rpc/envelopes.ts';
import { acceptMail } from '../rpc/mail.ts';
import { type AgentManifest, agentManifestSchema } from './agent-manifest.ts';
import { type Claim, computeClaimTime, readClaim, requireMachinesRejoined, swapClaim } from './claims.ts';
import { MOVE_INTENT, type MoveData } from './intent.ts';
import { finishReturn, prepareReturn } from './returning-agent.ts';
import { unpackWork } from './unpack-work.ts';

/** New mail makes the owner offer a sleeping agent again, and each new offer causes one compare-and-set conflict. */
const MAX_IMPORT_ATTEMPT_COUNT = 20;
const MAX_OFFER_REQUEST_COUNT = 3;
const OFFER_TIMEOUT_MS = 10 * MINUTE;

interface MigrationPackage {
  manifest: AgentManifest;
  savedWork: SavedWork | undefined;
}

/** Downloads the package of `claim`, and unpacks its work. Returns `undefined` if a newer package has replaced it. */
type PackageDownloader = (claim: Claim, source: string) => Promise<MigrationPackage | undefined>;

interface ClaimedAgent extends MigrationPackage {
  agent: Agent;
  commitments: Commitment[];
  /** The machine from which the agent migrates. */
  source: string;
  claimTimeMs: number;
}

/** Migrates the agent `id` here, asleep. Unless `isRequested`, only finishes a migration that was interrupted. */
export async function migrateAgentHere(
  cluster: ClusterState,
  call: Call,
  id: string,
  isRequested: boolean,
): Promise<void> {
  const { agents, stateDirectory } = cluster.context;
  if (!isRequested && (agents.table.has(id) || findAgentOwner(cluster, id) !== cluster.name)) return;
  await cluster.connection.waitForFirstAttempt();
  // If another machine has claimed the agent, `releaseAgent` holds the agent's lock and must finish first.
  await agents.runWithAgentLock(id, () => {});
  if (agents.table.has(id)) return;
  const session = cluster.connection.requireSession(`move agent "${id}"`);
  const owner = readClaim(session, id).claim?.machine;
  // The request is repeated, because it yields no offer if the owner misses a heartbeat or the claim changes.
  for (let count = 0; count < MAX_OFFER_REQUEST_COUNT && owner && cluster.heartbeats.isOnline(owner); count++) {
    const request = {
      machine: owner,
      operation: 'offer',
      input: { agent: id },
      isQuiet: true,
      timeoutMs: OFFER_TIMEOUT_MS,
    };
    await cluster.rpcClient.callMachine(call, request).catch(ignoreQueuedError);
    if (isDiskFull(stateDirectory)) {
      const message = `Cannot move agent "${id}": the disk of ${stateDirectory} has less than 1 MB free.`;
      throw new ThrumError('disk_full', message, 'Free some space and retry.');
    }
    await session.stateBucket.catchUp();
    const { claim } = readClaim(session, id);
    if (claim?.offered || claim?.machine !== owner || call.signal.aborted) break;
  }
  await importAgent(cluster, call, session, id);
}

/** Downloads the package of the agent `id`, acquires its claim and stores it. Retries if the claim changes. */
export function importAgent(cluster: ClusterState, call: Call, session: NatsSession, id: string): Promise<void> {
  const { agents, intents } = cluster.context;
  return cluster.importQueue.run(id, async () => {
    if (agents.table.has(id)) return;
    const downloadPackage = createPackageDownloader(cluster, call, session, id);
    await agents.runWithAgentLock(id, () =>
      intents.runWithIntent(call, MOVE_INTENT, `move:${id}`, { agent: id, step: 'downloading' }, async (intent) => {
        for (let attemptCount = 0; !agents.table.has(id); attemptCount++) {
          if (attemptCount === MAX_IMPORT_ATTEMPT_COUNT) {
            const message = `Cannot move agent "${id}": its claim changed during each of ${attemptCount} attempts.`;
            throw new ThrumError('conflict', message, 'Run the command again.');
          }
          await attemptImport(cluster, call, session, intent, downloadPackage);
        }
      }),
    );
  });
}

/** Makes one import attempt. Returns without storing the agent if the claim changes during the attempt. */
async function attemptImport(
  cluster: ClusterState,
  call: Call,
  session: NatsSession,
  intent: Intent<MoveData>,
  downloadPackage: PackageDownloader,
): Promise<void> {
  const { context, name } = cluster;
  const id = intent.data.agent;
  await session.stateBucket.catchUp();
  if (!call.caller.overridesClaim) await requireMachinesRejoined(cluster, session, id);
  cluster.rowSubscriber.storeReceivedRows();
  const { claim, revision } = readClaim(session, id);
  if (!claim) return void context.agents.requireAgent(id);
  requireClaimAvailable(cluster, call, id, claim);
  // If this machine already holds the claim, an earlier import was interrupted.
  const source = claim.machine === name ? (claim.from ?? name) : claim.machine;
  const downloaded = await downloadPackage(claim, source);
  if (!downloaded) return;
  const agent = buildLocalAgent(context, id, claim.born, downloaded.manifest);
  context.agents.requireLaunchable(call, agent);
  const commitments = listRemoteRows(cluster, 'commitment').flatMap(({ machine, row }) =>
    machine === source && row.agent === id ? row : [],
  );
  const claimTimeMs = computeClaimTime(context.clock.now(), claim);
  const newClaim = { machine: name, born: claim.born, at: claimTimeMs, offered: false, pack: claim.pack, from: source };
  intent.update({ step: 'claiming' });
  if (!(await swapClaim(session, id, newClaim, revision))) return;
  await storeClaimedAgent(cluster, call, intent, { ...downloaded, agent, commitments, source, claimTimeMs });
  if (source !== name && !cluster.heartbeats.isOnline(source))
    await cluster.envelopeQueue.drainAgentEnvelopes(session, source, id).catch(session.close);
}

/** Throws unless the claim is offered, is already held here, or is forced while its owner is offline. */
function requireClaimAvailable(cluster: ClusterState, call: Call, id: string, { machine, offered, pack }: Claim): void {
  if (offered || machine === cluster.name) return;
  if (cluster.heartbeats.isOnline(machine)) {
    const message = `Cannot move agent "${id}": it is in use on machine "${machine}"; expected it to be asleep.`;
    throw new ThrumError('agent_live', message, `Run \`thrum sleep ${id}\` first.`);
  }
  const startState = pack ? 'its last uploaded state' : 'an empty state, because it has uploaded no snapshot or files';
  if (call.caller.overridesClaim)
    return void call.report(`${id} may still be running on ${machine}. It starts here from ${startState}.`);
  throw new ThrumError(
    'owner_away',
    `Agent "${id}" may still be running on machine "${machine}", which is offline and has not uploaded the agent's state since the agent last started.`,
    `Wait until ${machine} is online, or as the operator add --force to start the agent from ${startState}.`,
  );
}

/** Returns a downloader that reuses the unpacked work in later attempts, because unpacking is the slow step. */
function createPackageDownloader(
  cluster: ClusterState,
  call: Call,
  session: NatsSession,
  id: string,
): PackageDownloader {
  let unpacked: { workJson: string; savedWork: SavedWork | undefined } | undefined;
  return async ({ pack }, source) => {
    const manifestBytes = pack && (await readBlob(session, pack.papers));
    if (pack && !manifestBytes) return undefined;
    const rawManifest = manifestBytes ? parseJson(manifestBytes.toString()) : buildEmptyManifest(cluster, id, source);
    const manifest = parseAgentManifest(cluster, id, source, rawManifest);
    const workJson = JSON.stringify(manifest.work);
    if (unpacked?.workJson !== workJson) {
      const bundleBytes = pack?.bundle ? await readBlob(session, pack.bundle) : undefined;
      if (pack?.bundle && !bundleBytes) return undefined;
      const savedWork = manifest.work
        ? await unpackWork(cluster.context, call, id, manifest.work, bundleBytes)
        : undefined;
      unpacked = { workJson, savedWork };
    }
    return { manifest, savedWork: unpacked.savedWork };
  };
}

/**
 * Returns the manifest for a forced migration of an agent with no uploaded manifest. The profile comes from the agent's
 * replicated row.
 */
function buildEmptyManifest(cluster: ClusterState, id: string, source: string): object {
  const row = listRowsWithId(cluster, 'agent', id).find(({ machine }) => machine === source)?.row;
  const profile = { role: 'agent', ...row, permissionMode: row?.permission_mode };
  return { profile, work: null, snapshot: null, task: null, mail: [], read: [] };
}

function parseAgentManifest(cluster: ClusterState, id: string, source: string, rawManifest: unknown): AgentManifest {
  const { data: manifest, error } = agentManifestSchema.safeParse(rawManifest);
  if (manifest) return manifest;
  cluster.rejectRecord(`manifest of ${id}`, formatIssues(error));
  const message = `The manifest that machine "${source}" uploaded for agent "${id}" is invalid: ${formatIssues(error)}.`;
  throw new ThrumError('bad_pack', message, `Wake the agent on ${source}.`);
}

/** Returns the agent's record. This machine chooses the worktree path, and limits the permission mode. */
function buildLocalAgent(context: ClusterContext, id: string, createdAt: string, manifest: AgentManifest): Agent {
  const { agents, worktrees, tables, commonDir } = context;
  const { profile, startedAt, work } = manifest;
  const isPathUsed = (name: string): boolean => {
    const path = worktrees.getDefaultWorktreePath(name);
    return existsSync(path) || !!agents.findAgentByWorktree(path) || !!findAdminDirectory(commonDir, path);
  };
  const worktree = worktrees.getDefaultWorktreePath(findUnusedName(id, isPathUsed));
  const departed = tables.departedAgents.get(id);
  const previousMode = departed?.born === createdAt ? departed.permissionMode : null;
  const requestedMode = profile.permissionMode ?? previousMode;
  const permissionMode = canGrantMode(previousMode, requestedMode) ? requestedMode : previousMode;
  const branch = work ? work.branch : id;
  return buildImportedAgent({ id, worktree, createdAt, profile: { ...profile, permissionMode }, startedAt, branch });
}

/** Stores an agent whose claim this machine has acquired, with all of its records, in one commit. */
async function storeClaimedAgent(
  cluster: ClusterState,
  call: Call,
  intent: Intent<MoveData>,
  { agent, manifest, savedWork, commitments, source, claimTimeMs }: ClaimedAgent,
): Promise<void> {
  const { context } = cluster;
  const { agents, snapshots, messages, tables } = context;
  const { id, createdAt } = agent;
  const returnTarget = await prepareReturn(context, call, agent, savedWork);
  const needsSetup = returnTarget && snapshots.getWorkRecord(id).needsSetup;
  messages.importReadMail(id, manifest.read);
  const storedAgent = { ...agent, worktree: returnTarget?.worktree ?? agent.worktree };
  agents.dispatchAction(id, { type: 'import', agent: storedAgent }, (transaction) => {
    tables.claims.put(transaction, id, { born: createdAt, at: claimTimeMs, offered: false });
    tables.departedAgents.delete(transaction, id);
    snapshots.putWorkRecord(transaction, id, {
      versions: savedWork ? [savedWork] : [],
      ...(needsSetup && { needsSetup }),
    });
    intent.stage(transaction, { step: 'arrived', return: returnTarget });
    storeManifestRecords(context, transaction, id, manifest);
    transaction.emit(agentMovedEvent, { agent_id: id, from: source, to: cluster.name });
    for (const mail of manifest.mail) if (mail.agent === id) acceptMail(cluster, transaction, source, mail);
    context.commitments.adoptCommitments(transaction, commitments);
  });
  await finishReturn(context, call, intent);
  const requestedMode = manifest.profile.permissionMode;
  if (requestedMode && requestedMode !== agent.permissionMode)
    call.report(
      `The permission mode ${requestedMode} was not transferred. Set it with \`thrum tmux start --permission-mode\`.`,
    );
  reportWithheldPaths(cluster, call, id, source, manifest.work?.withheld ?? []);
}

function storeManifestRecords(
  context: ClusterContext,
  transaction: Transaction,
  id: string,
  manifest: AgentManifest,
): void {
  const { agents, snapshots, clock } = context;
  const { snapshot, checkpoint, task, done: processedMessageIds } = manifest;
  snapshots.putCheckpoint(transaction, id, checkpoint && { ...checkpoint, conversation: null });
  agents.importTask(transaction, id, task);
  for (const messageId of processedMessageIds)
    recordDeduplicationKey(context, transaction, formatDeliveryId(messageId, id));
  if (!snapshot) return;
  const { text, writtenAt, ...metadata } = snapshot;
  const bytes = Buffer.from(text);
  const { file, hash } = snapshots.storeVersion(id, bytes);
  ensureWorkspaceDirectory(context, context.root);
  writeWorkspaceFile(context, join('agents', id, BACKUP_FILE_NAME), bytes);
  // If the source machine's clock is ahead, a future time would make the agent's next snapshot look older than this one.
  const times = { writtenAt: Math.min(writtenAt, clock.now()), archived: false, offeredIn: null };
  snapshots.putSnapshot(transaction, id, { ...metadata, file, hash, ...times });
}

/** Notifies the caller and the agent `id` of the `paths` whose changes stayed on the machine `source`. */
function reportWithheldPaths(
  { context, name }: ClusterState,
  call: Call,
  id: string,
  source: string,
  paths: string[],
): void {
  const pathList = formatList(
    paths.map((path) => formatSingleLine(path)),
    50,
  );
  if (!pathList) return;
  call.report(`Changes that stayed on ${source}: ${pathList}.`);
  const text = `You have moved from the machine ${source} to ${name}. Your changes to these files stayed there:\n${quoteLines(pathList)}`;
  context.store.transact((transaction) => context.messages.enqueuePrompt(transaction, { to: id, key: 'moved', text }));
}
