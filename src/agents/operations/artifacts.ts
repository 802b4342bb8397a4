// Declared artifacts ("work products"): files that are backed up with an agent's work even if git ignores them.
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { z } from 'zod';
import type { BriefingSection } from '../../briefing/index.ts';
import type { Call } from '../../framework/call.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import {
  type Artifact,
  backUpWorkspaceDirectory,
  findRealPath,
  formatUnsaved,
  getArtifactBackupDirectory,
  getWorkspaceBackupPath,
  listArtifactFiles,
  locateArtifact,
  MAX_ARTIFACT_FILE_COUNT,
  WORKSPACE_DIRECTORY_NAME,
} from '../../snapshots/index.ts';
import { createUsageError, ThrumError } from '../../util/errors.ts';
import { formatTable } from '../../util/table.ts';
import { formatSingleLine } from '../../util/text.ts';
import { getTimestamp } from '../../util/time.ts';
import type { AgentsContext } from '../context.ts';
import { agentDeclaredEvent } from '../events.ts';
import { requireCallerAgent } from '../identity.ts';
import type { Agent } from '../record.ts';
import { requireAgent } from '../registry.ts';

const MAX_PATH_LENGTH = 4096;
const MAX_DESCRIPTION_LENGTH = 300;

const artifactViewSchema = z
  .object({
    path: z.string(),
    description: z.string().nullable(),
    declared_at: z.string(),
    exists: z.boolean(),
    /** The path of the backup, or `null` if there is none, for example because the file is too large. */
    backup: z.string().nullable(),
  })
  .meta({ id: 'Artifact' });
const artifactListSchema = z.object({ agent_id: z.string(), products: z.array(artifactViewSchema) });
const nonEmptyTextSchema = z.string().trim().min(1, 'is empty');

type ArtifactView = z.output<typeof artifactViewSchema>;

export const artifactOperations = [
  defineOperation({
    name: 'declare',
    group: 'memory',
    summary: 'Record a work product, so that sleep backs it up even if git ignores it',
    example: 'thrum declare out/report.html --description "The load test"',
    access: 'self',
    preApproved: true,
    allowInvalidConfig: true,
    input: z.object({
      path: nonEmptyTextSchema
        .max(MAX_PATH_LENGTH)
        .optional()
        .describe('a file or directory; omit it to list the declared ones'),
      description: nonEmptyTextSchema.max(MAX_DESCRIPTION_LENGTH).optional().describe('a description of its content'),
      remove: defineFlag('remove the declaration, which stops the backups'),
    }),
    positionals: ['path'],
    output: () => artifactListSchema,
    run: (context: AgentsContext, call, { path, description, remove }) => {
      const agent = requireCallerAgent(context, call);
      if (path === undefined) {
        if (remove || description) throw createUsageError('path is required with --remove or --description', 'declare');
      } else if (remove) removeArtifact(context, agent, resolve(call.caller.cwd, path));
      else addArtifact(context, call, agent, resolve(call.caller.cwd, path), description);
      return { agent_id: agent.id, products: listArtifactViews(context, agent) };
    },
    format: ({ agent_id, products }) =>
      products.length === 0
        ? `${agent_id} has declared nothing.`
        : [`Declared by ${agent_id}:`, ...products.map(formatArtifact)].join('\n  '),
  }),

  defineOperation({
    name: 'agent.products',
    group: 'inspect',
    summary: 'List the work products that an agent has declared',
    example: 'thrum agent products api',
    access: 'any',
    allowInvalidConfig: true,
    input: z.object({ agent: agentNameSchema.describe("the agent's name") }),
    positionals: ['agent'],
    output: () => artifactListSchema,
    run: (context: AgentsContext, _call, { agent: id }) => ({
      agent_id: id,
      products: listArtifactViews(context, requireAgent(context, id)),
    }),
    format: ({ agent_id, products }) =>
      formatTable(
        products.map(({ path, description }) => [
          formatSingleLine(path, MAX_PATH_LENGTH),
          formatSingleLine(description ?? ''),
        ]),
      ) || `${agent_id} has declared nothing.`,
  }),
];

export function createArtifactsSection(context: AgentsContext): BriefingSection<Agent> {
  return {
    title: 'Declared Work Products',
    order: 62,
    triggers: ['start'],
    limitation:
      'Only what you declared with `thrum declare` is listed; other files that git ignores are not backed up.',
    render: ({ agent }) => {
      const rows = agent ? listArtifactViews(context, agent).map((view) => `> ${formatArtifact(view)}`) : [];
      return rows.length > 0 ? { text: rows.join('\n') } : undefined;
    },
  };
}

function listArtifactViews(context: AgentsContext, agent: Agent): ArtifactView[] {
  return context.snapshots.listArtifacts(agent.id).map((artifact) => {
    const { description, declared_at } = artifact;
    const path = getArtifactPath(agent, artifact);
    const backupSegments = [getArtifactBackupDirectory(agent.id, artifact), artifact.path];
    const hasBackup = existsSync(getWorkspaceBackupPath(context, ...backupSegments));
    const backup = hasBackup ? join(context.root, WORKSPACE_DIRECTORY_NAME, ...backupSegments) : null;
    return { path, description, declared_at, exists: existsSync(path), backup };
  });
}

/** Declares `path` as an artifact and backs up its files. Replaces any earlier declaration of `path`. */
function addArtifact(
  context: AgentsContext,
  call: Call,
  agent: Agent,
  path: string,
  description: string | undefined,
): void {
  const location = locateArtifact(agent, path, call.caller.env ?? {});
  const artifacts = context.snapshots.listArtifacts(agent.id);
  const previous = artifacts.find((artifact) => getArtifactPath(agent, artifact) === getArtifactPath(agent, location));
  const otherArtifacts = artifacts.filter((artifact) => artifact !== previous);
  const newFileCount = listArtifactFiles(location.scratch ?? agent.worktree, location.path).length;
  if (
    otherArtifacts.reduce((total, { files }) => total + Math.max(1, files.length), newFileCount) >
    MAX_ARTIFACT_FILE_COUNT
  ) {
    const message = `Declaring ${path} would exceed the limit of ${MAX_ARTIFACT_FILE_COUNT} declared files per agent.`;
    throw new ThrumError('too_large', message, 'Pack the files into an archive, and declare the archive.');
  }
  const artifact = {
    ...location,
    description: description ?? previous?.description ?? null,
    declared_at: getTimestamp(context.clock),
    files: [],
  };
  commitArtifacts(context, agent, [...otherArtifacts, artifact]);
  const unsavedFiles = context.snapshots.backUpArtifacts(agent);
  backUpWorkspaceDirectory(context, join('agents', agent.id));
  if (unsavedFiles.length > 0) call.report(`Not backed up: ${formatUnsaved(unsavedFiles)}.`);
}

function removeArtifact(context: AgentsContext, agent: Agent, path: string): void {
  const artifacts = context.snapshots.listArtifacts(agent.id);
  const equivalentPaths = [path, findRealPath(path)];
  const remainingArtifacts = artifacts.filter(
    (artifact) => !equivalentPaths.includes(getArtifactPath(agent, artifact)),
  );
  if (remainingArtifacts.length === artifacts.length)
    throw new ThrumError(
      'not_found',
      `Agent "${agent.id}" has not declared ${path}.`,
      '`thrum declare` lists the declared paths.',
    );
  commitArtifacts(context, agent, remainingArtifacts);
}

function commitArtifacts({ store, snapshots }: AgentsContext, { id }: Agent, artifacts: Artifact[]): void {
  store.transact((transaction) => {
    snapshots.putArtifacts(transaction, id, artifacts);
    transaction.emit(agentDeclaredEvent, { agent_id: id });
  });
}

function getArtifactPath({ worktree }: Agent, { scratch, path }: Pick<Artifact, 'scratch' | 'path'>): string {
  return join(scratch ?? worktree, path);
}

function formatArtifact({ path, description, exists, backup }: ArtifactView): string {
  const missingSuffix = backup === null ? ' (gone, and it has no backup)' : ` (gone; its backup is ${backup})`;
  const suffix = exists ? (backup === null ? ' (it has no backup)' : '') : missingSuffix;
  return formatSingleLine(`${path}${description ? `: ${description}` : ''}${suffix}`, 2000);
}
