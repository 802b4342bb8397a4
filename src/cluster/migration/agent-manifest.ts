// A migration package consists of an agent manifest and a git bundle. The manifest holds all of a sleeping agent's state
// except its files, which are in the bundle, and its commitments, which are among its machine's rows.
import { isAbsolute } from 'node:path';
import { z } from 'zod';
import { type Agent, agentFlags } from '../../agents/index.ts';
import { formatDeliveryId } from '../../messages/index.ts';
import { roleNameSchema } from '../../protocol/agent-names.ts';
import { PERMISSION_MODES } from '../../runtimes/index.ts';
import { hashContent } from '../../util/ids.ts';
import { MAX_TEXT_BYTES } from '../../util/text.ts';
import type { ClusterContext } from '../context.ts';
import {
  createTextSchema,
  makeNullable,
  objectIdSchema,
  recordIdSchema,
  timestampSchema,
} from '../replication/schemas.ts';
import { mailSchema, messageSchema } from '../rpc/envelopes.ts';
import { convertToMail, isTransferable } from '../rpc/mail.ts';

const MAX_READ_MAIL_COUNT = 50;

const wordSchema = agentFlags.model.unwrap();
const longTextSchema = createTextSchema(20_000);
const worktreePathSchema = z.string().refine((path) => !isAbsolute(path) && !path.split('/').includes('..'));

const packedWorkSchema = z.object({
  at: timestampSchema,
  head: objectIdSchema,
  branch: wordSchema.nullable(),
  trees: z.object({ staged: objectIdSchema, working: objectIdSchema }).nullable(),
  /** The id of the git blob that lists every path with its mode. If it is absent, the files come from `trees`. */
  manifest: objectIdSchema.optional(),
  /**
   * The git operation in progress. `commits` are the commits that it needs, and `heldBranch` is the branch that it
   * returns to.
   */
  operation: longTextSchema.optional(),
  commits: z.array(objectIdSchema).optional(),
  heldBranch: z.object({ name: wordSchema, tip: objectIdSchema }).nullish(),
  /** The paths whose changes were excluded from the package. */
  withheld: z.array(longTextSchema),
});

export const agentManifestSchema = z.object({
  profile: z.object({
    role: roleNameSchema,
    module: wordSchema.catch('main'),
    runtime: makeNullable(wordSchema),
    model: makeNullable(wordSchema),
    effort: makeNullable(wordSchema),
    permissionMode: makeNullable(z.enum(PERMISSION_MODES)),
  }),
  startedAt: makeNullable(timestampSchema),
  work: packedWorkSchema.nullable(),
  snapshot: z
    .object({
      text: z.string().max(MAX_TEXT_BYTES),
      writtenAt: z.number().min(0),
      commit: makeNullable(objectIdSchema),
      cited: z.record(worktreePathSchema, z.string()).catch({}),
      usedIn: makeNullable(timestampSchema),
    })
    .nullable(),
  checkpoint: makeNullable(
    z.object({
      at: timestampSchema,
      run: makeNullable(timestampSchema),
      branch: makeNullable(wordSchema),
      commit: makeNullable(objectIdSchema),
      changed: longTextSchema.transform((names) => names.replaceAll('\n', ' ')),
      exchanges: z.array(z.object({ prompt: longTextSchema, reply: makeNullable(longTextSchema) })),
    }),
  ),
  task: z.object({ text: z.string().max(MAX_TEXT_BYTES), from: roleNameSchema }).nullable(),
  mail: z.array(mailSchema),
  read: z.array(messageSchema),
  /** The ids of processed messages, which a machine that has been offline may still send to the new owner. */
  done: z.array(recordIdSchema).default([]),
});

export type AgentManifest = z.output<typeof agentManifestSchema>;
export type PackedWork = z.output<typeof packedWorkSchema>;

export function buildAgentManifest(context: ClusterContext, agent: Agent, work: PackedWork | null): AgentManifest {
  const { agents, snapshots, messages } = context;
  const { id, startedAt } = agent;
  const snapshot = snapshots.latestSnapshots.get(id);
  const snapshotBytes = snapshot && snapshots.readVersion(id, snapshot);
  return agentManifestSchema.parse({
    profile: agent,
    startedAt,
    work,
    snapshot: snapshotBytes ? { ...snapshot, text: snapshotBytes.toString() } : null,
    checkpoint: snapshots.checkpoints.get(id),
    task: agents.tasks.get(id) ?? null,
    mail: messages.listPendingDeliveries(id).filter(isTransferable).map(convertToMail),
    read: messages
      .listReadMail(id, MAX_READ_MAIL_COUNT)
      .filter(({ sentAt }) => sentAt >= agent.createdAt)
      .reverse(),
    done: listProcessedMessageIds(context, id),
  });
}

/** Returns a hash that changes whenever the package of `agent` must be uploaded again. It performs no I/O. */
export function computeManifestFingerprint(context: ClusterContext, agent: Agent): string {
  const { agents, snapshots, messages, commitments } = context;
  const { id, startedAt, role, module, runtime, model, effort, permissionMode } = agent;
  const profile = [startedAt, role, module, runtime, model, effort, permissionMode];
  const records = [snapshots.latestSnapshots.get(id)?.hash, snapshots.checkpoints.get(id)?.at, agents.tasks.has(id)];
  const deliveryIds = messages
    .listPendingDeliveries(id)
    .filter(isTransferable)
    .map(({ delivery }) => delivery.id);
  const commitmentIds = commitments.listOpenCommitmentIds(id);
  return hashContent(
    JSON.stringify([profile, records, deliveryIds, commitmentIds, computeWorkFingerprint(context, id)]),
  );
}

/** Returns a hash that changes whenever the git bundle of the agent `id` must be uploaded again. */
export function computeWorkFingerprint({ snapshots, config }: ClusterContext, id: string): string {
  const { head, branch, trees, manifest } = snapshots.workRecords.get(id)?.versions[0] ?? {};
  return hashContent(
    JSON.stringify([head, branch, trees, config.current.worktrees.copy, ...(manifest ? [manifest] : [])]),
  );
}

function listProcessedMessageIds({ tables, messages }: ClusterContext, agentId: string): string[] {
  const suffix = formatDeliveryId('', agentId);
  return tables.deduplicationKeys
    .listIds()
    .filter((key) => key.startsWith('m_') && key.endsWith(suffix) && !messages.deliveries.has(key))
    .map((key) => key.slice(0, -suffix.length));
}
