// The read-only operations on agents' work.
import { z } from 'zod';
import { defineFlag } from '../framework/inputs.ts';
import { defineOperation } from '../framework/operation.ts';
import { createPatch, listDifferingFiles, requireMergeBase } from '../git/diff.ts';
import { createUncommittedPatch, selectWorkingChanges } from '../git/status.ts';
import { agentNameSchema } from '../protocol/agent-names.ts';
import { agentChangeSchema, fileArgumentSchema, resolveFileArgument } from '../repomap/index.ts';
import { findIntactCheckout, runInTemporaryDirectory } from '../snapshots/index.ts';
import { formatTable } from '../util/table.ts';
import { formatList, formatSingleLine, truncateText } from '../util/text.ts';
import { type BranchState, readBranchState, requireMergeTarget } from './branch-state.ts';
import type { LandingContext } from './context.ts';

const MAX_PATCH_LENGTH = 2 ** 20;

const diffOperation = defineOperation({
  name: 'diff',
  group: 'finish',
  summary: "Show an agent's committed and uncommitted work, against the merge target",
  example: 'thrum diff login',
  access: 'any',
  preApproved: true,
  input: z.object({
    agent: agentNameSchema.describe('the agent whose work to show'),
    names: defineFlag('list only the paths of the changed files'),
  }),
  positionals: ['agent'],
  output: () =>
    z.object({
      agent_id: z.string(),
      target: z.string(),
      head: z.string().nullable(),
      files: z.array(z.string()),
      committed: z.string(),
      uncommitted: z.string(),
      truncated: z.boolean(),
    }),
  run: async (context: LandingContext, _call, { agent: agentId, names: isNamesOnly }) => {
    const agent = context.agents.requireAgent(agentId);
    const [target, state] = await Promise.all([requireMergeTarget(context), readBranchState(context, agent)]);
    const { head, uncommittedPaths } = state;
    const mergeBase = head && (await requireMergeBase(context.root, target.tip, head));
    const [committedPaths, committed, uncommitted] = await Promise.all([
      head && mergeBase ? listDifferingFiles(context.root, mergeBase, head) : [],
      head && mergeBase && !isNamesOnly ? createPatch(context.root, mergeBase, head) : '',
      isNamesOnly ? '' : readUncommittedPatch(context, agent.worktree, state),
    ]);
    return {
      agent_id: agentId,
      target: target.name,
      head,
      files: [...new Set([...committedPaths, ...uncommittedPaths])].sort(),
      committed: truncateText(committed, MAX_PATCH_LENGTH),
      uncommitted: truncateText(uncommitted, MAX_PATCH_LENGTH),
      truncated: Math.max(committed.length, uncommitted.length) > MAX_PATCH_LENGTH,
    };
  },
  format: ({ agent_id, target, files, committed, uncommitted, truncated }, style, { names: isNamesOnly }) => {
    const sections = [
      committed && `# Committed, and not in ${target}\n${style.text(committed)}`,
      uncommitted && `# Uncommitted\n${style.text(uncommitted)}`,
      truncated && '# Truncated at 1 MB. `--names` lists every file.',
    ];
    return (
      (isNamesOnly ? '' : sections.filter(Boolean).join('\n\n')) ||
      files.map((file) => formatSingleLine(file, 1000)).join('\n') ||
      `${agent_id} has no changes against ${target}.`
    );
  },
});

const whoHasOperation = defineOperation({
  name: 'who-has',
  group: 'finish',
  summary: 'List the agents that have changed a file, committed or not',
  example: 'thrum who-has src/server.ts',
  access: 'any',
  preApproved: true,
  input: z.object({ file: fileArgumentSchema }),
  positionals: ['file'],
  output: () =>
    z.object({
      file: z.string(),
      agents: z.array(agentChangeSchema),
      unseen: z.array(z.string()).describe('the agents whose worktree could not be compared with the merge target'),
    }),
  run: async ({ agents, repomap }: LandingContext, call, { file }) => {
    const path = resolveFileArgument(call, agents.resolveCheckout(call), file);
    const changes = await repomap.listAgentChanges(path);
    const unseen = changes.filter(({ change }) => change === 'unknown').map(({ agent_id }) => agent_id);
    return { file: path, agents: changes.filter(({ change }) => change !== 'unknown'), unseen };
  },
  format: ({ file, agents, unseen }) =>
    (formatTable(agents.map(({ agent_id, state, change }) => [agent_id, state, change])) ||
      `No agent has changed ${formatSingleLine(file)}.`) +
    (unseen.length > 0 ? `\nCould not inspect the worktree of ${formatList(unseen)}.` : ''),
});

export const inspectOperations = [diffOperation, whoHasOperation];

/** Returns the patch of the uncommitted changes in `state`, including untracked files. Does not modify the index. */
async function readUncommittedPatch(context: LandingContext, worktree: string, state: BranchState): Promise<string> {
  const { head, status, savedWork, uncommittedPaths } = state;
  if (!head) return '';
  const checkout = findIntactCheckout(context, worktree);
  if (status && checkout && uncommittedPaths.length > 0) {
    return runInTemporaryDirectory(context, (directory) =>
      createUncommittedPatch(checkout, directory, head, selectWorkingChanges(worktree, status.paths)),
    );
  }
  return savedWork?.head && savedWork.trees ? createPatch(context.root, savedWork.head, savedWork.trees.working) : '';
}
