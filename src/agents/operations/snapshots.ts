// The operations that read an agent's snapshots: the outline, the stored versions and the archive of past sessions.
import { readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { findCheckout } from '../../git/locate.ts';
import { agentNameSchema, newAgentNameSchema } from '../../protocol/agent-names.ts';
import {
  extractHeadline,
  getRestartFilePath,
  getVersionsDirectory,
  getWorkspaceBackupPath,
  listRegularFiles,
} from '../../snapshots/index.ts';
import { ignoreMissingFile, ThrumError } from '../../util/errors.ts';
import { formatTable } from '../../util/table.ts';
import { formatSingleLine } from '../../util/text.ts';
import type { AgentsContext } from '../context.ts';
import { findCallerAgent, requireCallerAgent } from '../identity.ts';
import { requireAgent } from '../registry.ts';

const VERSION_FILE_PATTERN = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)(\d{3})Z-.+\.md$/;

const optionalAgentSchema = agentNameSchema.optional().describe("the agent's name (default: the caller)");

export const snapshotOperations = [
  defineOperation({
    name: 'snapshot.outline',
    group: 'sleep',
    summary: 'Print the outline of a snapshot, with the mechanical facts filled in',
    example: 'thrum snapshot outline --extended',
    access: 'any',
    preApproved: true,
    allowInvalidConfig: true,
    input: z.object({ extended: defineFlag('use the 16 sections for design work or a long pause') }),
    output: () => z.object({ path: z.string(), outline: z.string() }),
    run: async (context: AgentsContext, call, { extended }) => {
      const subject = findCallerAgent(context, call) ?? {
        id: '<agent>',
        role: '<role>',
        module: '<module>',
        worktree: findCheckout(call.caller.cwd)?.root ?? context.root,
      };
      const outline = await context.snapshots.fillOutline(extended ? 'extended' : 'standard', subject);
      return { path: getRestartFilePath(subject), outline };
    },
    format: ({ outline }) => outline,
  }),

  defineOperation({
    name: 'agent.snapshots',
    group: 'inspect',
    summary: "Print an agent's snapshot, and list its versions",
    example: 'thrum agent snapshots api',
    access: 'any',
    allowInvalidConfig: true,
    input: z.object({
      agent: agentNameSchema.describe("the agent's name"),
      id: z.string().optional().describe('the version to print (default: the newest)'),
    }),
    positionals: ['agent'],
    output: () =>
      z.object({
        agent_id: z.string(),
        versions: z.array(z.object({ id: z.string(), saved_at: z.string() })),
        id: z.string().nullable(),
        text: z.string().nullable(),
      }),
    run: (context: AgentsContext, _call, { agent: agentId, id: requestedId }) => {
      const directory = getVersionsDirectory(context, requireAgent(context, agentId).id);
      const versions = (ignoreMissingFile(() => readdirSync(directory)) ?? [])
        .filter((file) => VERSION_FILE_PATTERN.test(file))
        .sort()
        .reverse()
        .map((file) => ({
          id: basename(file, '.md'),
          saved_at: file.replace(VERSION_FILE_PATTERN, '$1-$2-$3T$4:$5:$6.$7Z'),
        }));
      const versionId = requestedId ?? basename(context.snapshots.latestSnapshots.get(agentId)?.file ?? '', '.md');
      if (versions.some(({ id }) => id === versionId))
        return { agent_id: agentId, versions, ...readSnapshotFile(join(directory, `${versionId}.md`)) };
      if (requestedId === undefined) return { agent_id: agentId, versions, id: null, text: null };
      const hint = `\`thrum agent snapshots ${agentId}\` lists the versions.`;
      throw new ThrumError('not_found', `Agent "${agentId}" has no snapshot version "${requestedId}".`, hint);
    },
    format: ({ agent_id, versions, text }, style) =>
      text === null
        ? `${agent_id} has no snapshot yet.`
        : `${style.text(text)}\nVersions:\n${formatTable(versions.map(({ id }) => [`  ${id}`]))}`,
  }),

  defineOperation({
    name: 'agent.sessions.list',
    group: 'inspect',
    summary: "List an agent's archived snapshots, newest first",
    example: 'thrum agent sessions list api',
    access: 'any',
    preApproved: true,
    input: z.object({ agent: optionalAgentSchema }),
    positionals: ['agent'],
    output: () =>
      z.object({
        agent_id: z.string(),
        sessions: z.array(z.object({ id: z.string(), headline: z.string(), bytes: z.number() })),
      }),
    run: (context: AgentsContext, call, { agent }) => {
      const { agentId, paths } = listArchivedSnapshots(context, call, agent);
      const sessions = paths.map((path) => {
        const { id, text } = readSnapshotFile(path);
        return { id, headline: extractHeadline(text), bytes: Buffer.byteLength(text) };
      });
      return { agent_id: agentId, sessions };
    },
    format: ({ agent_id, sessions }) =>
      formatTable(sessions.map(({ id, headline }) => [id, formatSingleLine(headline, 160)])) ||
      `${agent_id} has no archived snapshots yet.`,
  }),

  defineOperation({
    name: 'agent.sessions.show',
    group: 'inspect',
    summary: 'Print an archived snapshot',
    example: 'thrum agent sessions show api 20270104',
    access: 'any',
    preApproved: true,
    input: z.object({
      agent: optionalAgentSchema,
      id: z.string().optional().describe("the snapshot's id, or a prefix of it (default: the newest)"),
    }),
    positionals: ['agent', 'id'],
    output: () => z.object({ agent_id: z.string(), id: z.string(), text: z.string() }),
    run: (context: AgentsContext, call, { agent, id }) => {
      // A single argument that starts with a date is a snapshot id, unless an agent has that name.
      const isOnlyId =
        id === undefined && agent !== undefined && /^\d{8}/.test(agent) && !context.agentTable.has(agent);
      const idPrefix = (isOnlyId ? agent : id) ?? '';
      const { agentId, paths } = listArchivedSnapshots(context, call, isOnlyId ? undefined : agent);
      const path = paths.find((candidate) => basename(candidate).startsWith(idPrefix));
      if (path) return { agent_id: agentId, ...readSnapshotFile(path) };
      throw new ThrumError(
        'not_found',
        `Agent "${agentId}" has no archived snapshot${idPrefix ? ` whose id starts with "${idPrefix}"` : ''}.`,
        `See \`thrum agent sessions list ${agentId}\`.`,
      );
    },
    format: ({ text }, style) => style.text(text),
  }),
];

/**
 * Returns the archive files of the agent `name`, newest first. The agent may have been removed, if such files remain.
 */
function listArchivedSnapshots(
  context: AgentsContext,
  call: Call,
  name: string | undefined,
): { agentId: string; paths: string[] } {
  const agentId = name ?? requireCallerAgent(context, call).id;
  // The name becomes a path segment, so it is validated first.
  const isValidName = newAgentNameSchema.safeParse(agentId).success;
  const paths = isValidName ? listRegularFiles(getWorkspaceBackupPath(context, 'agents', agentId, 'sessions')) : [];
  if (paths.length === 0) requireAgent(context, agentId);
  return {
    agentId,
    paths: paths
      .filter((path) => path.endsWith('.md'))
      .sort()
      .reverse(),
  };
}

function readSnapshotFile(path: string): { id: string; text: string } {
  return { id: basename(path, '.md'), text: new TextDecoder().decode(readFileSync(path)) };
}
