// The worktree operations that involve an agent. The git and trash steps are in `worktrees/`.
import { basename, resolve } from 'node:path';
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { findAdminDirectory, listWorktrees, type Worktree } from '../../git/repository.ts';
import { agentNameSchema, deriveAgentName } from '../../protocol/agent-names.ts';
import { AGENT_STATES, memberSchema } from '../../protocol/member.ts';
import { getBundlePath, isReproducibleDirectory } from '../../snapshots/index.ts';
import { serializeError, ThrumError } from '../../util/errors.ts';
import { resolveRealPath } from '../../util/files.ts';
import { formatTable } from '../../util/table.ts';
import { formatPaths, formatSingleLine } from '../../util/text.ts';
import { formatTrashNotice, isPathLike, requireNoNestedWorktree } from '../../worktrees/index.ts';
import type { AgentsContext } from '../context.ts';
import { getEnvironment } from '../environment.ts';
import type { AgentLock } from '../locks.ts';
import { buildMember } from '../members.ts';
import { finishPark } from '../park.ts';
import { requireStopped } from '../reconcile.ts';
import { agentFlags, buildAgent, createAgentWithSession, findExistingAgent } from '../registration.ts';
import { findAgentByWorktree, runWithWorktreeLock } from '../registry.ts';
import { formatCreatedAgent } from './start.ts';

const LIST_HINT = 'See `thrum worktree list`.';

const teardownResultSchema = z.object({
  path: z.string(),
  agent_id: z.string().nullable(),
  /** The git bundle with the uncommitted work, if there was any. */
  bundle: z.string().nullable(),
  /** The ignored directories of dependencies and caches. They are deleted immediately, unless edited manually. */
  discarded: z.array(z.string()),
  trash_id: z.string(),
});

export const worktreeOperations = [
  defineOperation({
    name: 'worktree.create',
    group: 'start',
    summary: 'Create a worktree; with agent flags, also create its agent and tmux session',
    example: 'thrum worktree create api --name api --role implementer --module auth',
    access: 'coordinator',
    input: z.object({
      worktree: z.string().min(1).describe('a name, or a path that starts with / or .'),
      branch: z.string().optional().describe("the branch to create or reuse (default: the worktree's name)"),
      ...agentFlags,
    }),
    positionals: ['worktree'],
    output: () => z.object({ path: z.string(), branch: z.string(), agent: memberSchema.nullable() }),
    run: async (
      context: AgentsContext,
      call,
      { worktree: name, branch = isPathLike(name) ? basename(name) : name, ...flags },
    ) => {
      const { worktrees } = context;
      const path = isPathLike(name)
        ? resolveRealPath(resolve(call.caller.cwd, name))
        : worktrees.getDefaultWorktreePath(name);
      await worktrees.recoverCreation(call, path);
      // The path, the agent flags and the branch are all validated before anything is created.
      worktrees.requireUnusedPath(path);
      const hasAgentFlags = Object.keys(flags).length > 0;
      const plannedAgent =
        hasAgentFlags && buildAgent(context, call, path, flags, findExistingAgent(context, path, flags.name));
      const start = await worktrees.resolveStartPoint(call, branch);
      await worktrees.createWorktreeWithIntent(call, { path, start }, getEnvironment(context, call));
      if (!plannedAgent) return { path, branch, agent: null };
      const agent = await createAgentWithSession(
        context,
        call,
        path,
        { ...flags, name: plannedAgent.id },
        { force: false },
      );
      return { path, branch, agent: buildMember(context, agent) };
    },
    format: ({ path, branch, agent }) =>
      `Created ${path} on the branch ${branch}.${agent ? `\n${formatCreatedAgent(agent)}` : ''}`,
  }),

  defineOperation({
    name: 'worktree.list',
    group: 'start',
    summary: 'List worktrees and their agents',
    example: 'thrum worktree list',
    access: 'any',
    input: z.object({}),
    output: () =>
      z.object({
        worktrees: z.array(
          z.object({
            path: z.string(),
            head: z.string().nullable(),
            branch: z.string().nullable(),
            missing: z.boolean(),
            agent_id: z.string().nullable(),
            state: z.enum(AGENT_STATES).nullable(),
          }),
        ),
      }),
    run: async (context: AgentsContext) => {
      const gitWorktrees = await listWorktrees(context.root);
      const gitPaths = new Set(gitWorktrees.map(({ path }) => path));
      const agentsByPath = new Map(context.agentTable.list().map((agent) => [agent.worktree, agent]));
      const removedWorktrees = [...agentsByPath.values()]
        .filter(({ worktree }) => !gitPaths.has(worktree))
        .map(({ worktree, branch }) => ({ path: worktree, head: null, branch, missing: true }));
      const worktrees = [...gitWorktrees, ...removedWorktrees].map((worktree) => {
        const agent = agentsByPath.get(worktree.path);
        return { ...worktree, agent_id: agent?.id ?? null, state: agent?.state ?? null };
      });
      return { worktrees };
    },
    format: ({ worktrees }) =>
      formatTable([
        ['AGENT', 'STATE', 'BRANCH', 'PATH'],
        ...worktrees.map(({ agent_id, state, branch, path, missing }) => [
          agent_id ?? '-',
          state ?? '-',
          formatSingleLine(branch ?? '-'),
          formatSingleLine(path, 1000) + (missing ? ' (missing)' : ''),
        ]),
      ]),
  }),

  defineOperation({
    name: 'worktree.teardown',
    group: 'start',
    summary: "Save a worktree's snapshot and uncommitted work, then move it to the trash",
    example: 'thrum worktree teardown api',
    access: 'coordinator',
    input: z.object({
      worktree: agentNameSchema.describe("the worktree's agent, directory name, branch or path"),
      force: defineFlag('move it to the trash even if the save fails'),
    }),
    positionals: ['worktree'],
    output: () => teardownResultSchema,
    run: async (context: AgentsContext, call, { worktree: name, force }) => {
      const gitWorktrees = await listWorktrees(context.root);
      const path = resolveWorktreePath(context, call, gitWorktrees, name);
      requireNoNestedWorktree(gitWorktrees, path);
      for (;;) {
        const result = await runWithWorktreeLock(context, path, async (lock) => {
          await context.worktrees.recoverWorktree(call, path);
          const agent = findAgentByWorktree(context, path);
          // If another agent took over the worktree during the wait, retry with the lock of that agent.
          if (agent && agent.id !== lock.agentId) return undefined;
          return tearDownWorktree(context, call, path, agent && lock, force);
        });
        if (result) return result;
      }
    },
    format: ({ path, agent_id, discarded, trash_id }) =>
      [
        `Removed ${path}. ${formatTrashNotice({ id: trash_id })}`,
        agent_id && `\`thrum wake ${agent_id}\` also restores the worktree.`,
        discarded.length > 0 && `Deleted now, unless edited by hand: ${formatPaths(discarded)}.`,
      ]
        .filter(Boolean)
        .join(' '),
  }),
];

/** Saves the worktree at `path` and moves it to the trash. `agentLock` is `undefined` if the worktree has no agent. */
async function tearDownWorktree(
  context: AgentsContext,
  call: Call,
  path: string,
  agentLock: AgentLock | undefined,
  force: boolean,
): Promise<z.output<typeof teardownResultSchema>> {
  const { snapshots, worktrees } = context;
  const agent = agentLock && (await requireStopped(context, agentLock, 'A teardown'));
  if (agent?.state === 'running') {
    const message = `A teardown requires a stopped agent, but "${agent.id}" has a session outside tmux.`;
    throw new ThrumError('agent_live', message, 'Run `thrum session end` in its worktree.');
  }
  const agentId = agent?.id ?? null;
  const ownerId = agentId ?? `_${deriveAgentName(basename(path))}`;
  let ignoredPaths: string[] = [];
  try {
    // Only the bundle is written here. The byte-exact copy of the files is saved later, from the trash entry.
    ignoredPaths = (await snapshots.saveWork(ownerId, path, { final: true, bundleOnly: true }))?.ignored ?? [];
    if (agent) await snapshots.saveAgentState(agent, 'parked', { withWork: false });
  } catch (error) {
    const { code, message } = serializeError(error);
    const hint = 'Fix the cause, or add --force.';
    if (!force)
      throw new ThrumError(code, `The worktree ${path} was not removed, because its save failed. ${message}`, hint);
    call.report(`The save of ${path} failed, so the trash has the only copy. ${message}`);
  }
  if (agentLock && agent?.launch && agent.launch.phase !== 'swept') await finishPark(context, agentLock, 'operator');
  const discarded = ignoredPaths.filter(
    (ignored) => ignored.endsWith('/') && isReproducibleDirectory(resolve(path, ignored)),
  );
  // If recovery has completed an interrupted teardown, the worktree is already in the trash.
  const entry = findAdminDirectory(context.commonDir, path)
    ? await worktrees.moveWorktreeToTrash(call, path, { agentId, isLinked: true })
    : worktrees.findNewestEntry(path);
  if (!entry) throw createUnknownWorktreeError(path);
  void worktrees.maintainEntryInBackground(entry.id);
  const bundleName = snapshots.getWorkRecord(ownerId).versions[0]?.bundle;
  const bundle = bundleName ? getBundlePath(context, ownerId, bundleName) : null;
  return { path, agent_id: agentId, bundle, discarded, trash_id: entry.id };
}

/** Returns the path of the worktree that `name` identifies among `gitWorktrees`, or else in the trash. */
function resolveWorktreePath(
  context: AgentsContext,
  { caller }: Call,
  gitWorktrees: readonly Worktree[],
  name: string,
): string {
  const nameAsPath = resolveRealPath(resolve(caller.cwd, name));
  const expectedPath = isPathLike(name) ? nameAsPath : context.agentTable.get(name)?.worktree;
  const isMatch = ({ path, branch }: Pick<Worktree, 'path' | 'branch'>): boolean =>
    expectedPath ? path === expectedPath : [basename(path), branch].includes(name) || path === nameAsPath;
  const matches = gitWorktrees.filter(isMatch);
  if (matches.length > 1) {
    const paths = matches.map(({ path }) => path).join(', ');
    throw new ThrumError(
      'ambiguous',
      `"${name}" matches ${matches.length} worktrees, expected one: ${paths}.`,
      LIST_HINT,
    );
  }
  const match =
    matches[0] ??
    context.worktrees.trashEntries.list().findLast((entry) => entry.kind === 'worktree' && isMatch(entry));
  if (!match) throw createUnknownWorktreeError(name);
  if (match.path === context.root)
    throw new ThrumError(
      'main_checkout',
      `"${name}" is the main checkout; only a linked worktree can be torn down.`,
      LIST_HINT,
    );
  return match.path;
}

function createUnknownWorktreeError(name: string): ThrumError {
  return new ThrumError('unknown_worktree', `There is no worktree "${name}".`, LIST_HINT);
}
