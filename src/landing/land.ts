import { z } from 'zod';
import { type Call, getActorName } from '../framework/call.ts';
import { defineFlag } from '../framework/inputs.ts';
import { defineOperation } from '../framework/operation.ts';
import { isAncestor } from '../git/repository.ts';
import { defineIntentKind, type IntentType } from '../intents/index.ts';
import { agentNameSchema } from '../protocol/agent-names.ts';
import type { Transaction } from '../store/transaction.ts';
import type { ErrorCode } from '../util/error-codes.ts';
import { createUsageError, ThrumError } from '../util/errors.ts';
import { formatList, formatPaths, formatSingleLine } from '../util/text.ts';
import { advanceTarget, recoverAdvance } from './advance.ts';
import { listUncommittedWork, locateAgentWork, type MergeTarget, requireMergeTarget } from './branch-state.ts';
import {
  createLandResultSchema,
  type LandingContext,
  type LandingData,
  type LandingIntent,
  type LandResult,
  type MergeResult,
} from './context.ts';
import { openPullRequest, requireGitHubCli } from './pull-request.ts';
import { finishLanding } from './retire.ts';
import { transferSubmoduleCommits } from './submodules.ts';
import { deleteTrialWorktree, type MergeCandidate, runTrialMerge, type TrialMergeFailure } from './trial-merge.ts';

const LAND_INTENT = defineIntentKind<LandingData, LandResult>('land');
/** All landings use this one intent resource, so they run one at a time. */
const LANDING_RESOURCE = 'landing';
/** A landing starts again if the merge target moves during its check, up to this many attempts in total. */
const MAX_ATTEMPT_COUNT = 3;
const MAX_LISTED_CONFLICT_COUNT = 50;

export const landOperation = defineOperation({
  name: 'land',
  group: 'finish',
  summary: "Merge an agent's work, check the result, advance the target, and retire the agent",
  example: 'thrum land login --squash',
  access: 'coordinator',
  input: z.object({
    agent: agentNameSchema.describe('the agent whose work to land'),
    squash: defineFlag('land the work as one commit'),
    pr: defineFlag('push the branch and open a pull request with gh, instead of advancing the target'),
    keep: defineFlag('do not retire the agent or remove its worktree'),
    message: z.string().min(1).optional().describe('the message of the merge or squash commit'),
    expect: z.string().optional().describe("fail unless the agent's HEAD is this commit, the `head` of `thrum diff`"),
  }),
  positionals: ['agent'],
  output: createLandResultSchema,
  run: async (context: LandingContext, originalCall, { agent: agentId, squash, pr, keep, message, expect }) => {
    const { config, intents, agents, stopSignal } = context;
    // An operator's disconnect cancels the landing. An agent's disconnect does not, because the agent's shell tool can
    // time out during a long check.
    const call = originalCall.caller.kind === 'operator' ? originalCall : { ...originalCall, signal: stopSignal };
    if (squash && pr) {
      throw createUsageError(
        '--squash cannot be combined with --pr: squash the pull request when you merge it.',
        'land',
      );
    }
    if (await config.isOutdated()) {
      throw new ThrumError(
        'config_unread',
        'thrum.config.ts has changed since it was last loaded, so `land.check` may be outdated. Nothing was landed.',
        "Only the operator's commands load the config: ask the operator to run `thrum status`.",
      );
    }
    if (pr) requireGitHubCli(context, call);
    if (intents.isResourceBusy(LANDING_RESOURCE)) call.report('Waiting for the previous landing to finish.');
    await intents.recoverResource(call, LANDING_RESOURCE);
    // A caller that lost the response retries after the agent has been retired, and gets the earlier result.
    const earlierResult = agents.isInTeam(agentId) ? undefined : agents.findRetiredLanding(agentId);
    if (earlierResult) {
      call.report(`${agentId} was already landed and retired, so this command changed nothing.`);
      return { agent_id: agentId, ...earlierResult, retired: true };
    }
    agents.requireAgent(agentId);
    const data = { agent: agentId, keep, by: getActorName(call) };
    return intents.runWithIntent(call, LAND_INTENT, LANDING_RESOURCE, data, async (intent) => {
      const candidate = { ...(await requireCommittedWork(context, call, agentId)), squash, message, isPullRequest: pr };
      if (expect && !candidate.head.startsWith(expect)) {
        throw new ThrumError(
          'head_moved',
          `The HEAD of agent "${agentId}" is ${candidate.head}; expected ${formatSingleLine(expect)}. Nothing was landed.`,
          `Review the new commits with \`thrum diff ${agentId}\`.`,
        );
      }
      intent.update({ head: candidate.head });
      const result = await (pr ? submitPullRequest : mergeIntoTarget)(context, call, intent, candidate);
      return finishLanding(context, call, intent.data, result);
    });
  },
  format: formatLandResult,
});

export function createLandIntentType(context: LandingContext): IntentType<LandingData, LandResult> {
  return {
    ...LAND_INTENT,
    describe: ({ agent }) => `landing of ${agent}`,
    recover: async (call, intent, error) => {
      const { scratchPath, advance, isPushing } = intent.data;
      if (scratchPath) await deleteTrialWorktree(context, scratchPath);
      const warning = advance ? await recoverAdvance(context, intent, advance) : '';
      if (!intent.data.result) {
        if (error) return { outcome: 'undone' };
        return {
          outcome: 'undone',
          detail: `Nothing was landed.${isPushing ? " The agent's branch may have been pushed." : ''}`,
        };
      }
      const result = await finishLanding(context, call, intent.data, intent.data.result);
      return { outcome: 'finished', detail: `${formatLandResult(result)} ${warning}`.trim(), result };
    },
  };
}

/** Converts the rows with which release 0.1.0 recorded an unfinished landing into intents, which are then recovered. */
export function migrateLandingRecords({ store, intents, landedTable, legacyScratchTable }: LandingContext): void {
  const putLandIntent = (transaction: Transaction, agent: string, fields: Partial<LandingData>): void => {
    const data: LandingData = { agent, keep: true, by: 'operator', ...fields };
    intents.putIntent(transaction, LAND_INTENT.kind, `${LANDING_RESOURCE}:${agent}`, data);
  };
  for (const { agent, head, target, from, to } of landedTable.list().filter(({ done }) => !done)) {
    store.transact((transaction) => {
      putLandIntent(transaction, agent, { head, advance: { target, from, to, mustFinish: true } });
      landedTable.delete(transaction, agent);
    });
  }
  const scratchPath = legacyScratchTable.get('landing')?.path;
  if (scratchPath === undefined) return;
  store.transact((transaction) => {
    // The old row does not name the agent, so the recovery notice reads "landing of an agent".
    putLandIntent(transaction, 'an agent', { scratchPath });
    legacyScratchTable.delete(transaction, 'landing');
  });
}

function formatLandResult({ agent_id, target, commit, pull_request, retired }: LandResult): string {
  const outcome = pull_request
    ? `Opened ${pull_request}`
    : `Landed ${agent_id}'s work: ${target} is at ${commit.slice(0, 12)}`;
  return `${outcome}.${retired ? ` ${agent_id} is retired.` : ''}`;
}

/** Returns the branch and HEAD of `agentId`. Throws if it has uncommitted work or an unfinished git operation. */
async function requireCommittedWork(
  context: LandingContext,
  call: Call,
  agentId: string,
): Promise<Pick<MergeCandidate, 'agentId' | 'branch' | 'head' | 'checkout'>> {
  const { agents } = context;
  const { state, checkout } = await agents.runWithAgentLock(agentId, () =>
    locateAgentWork(context, call, agents.requireAgent(agentId)),
  );
  const { head, branch, operation } = state;
  const uncommittedPaths = await listUncommittedWork(context, state);
  if (operation || uncommittedPaths.length > 0) {
    const problem = operation
      ? `is in the middle of ${operation}`
      : `has uncommitted work: ${formatPaths(uncommittedPaths)}`;
    const wakeStep = agents.requireAgent(agentId).state === 'running' ? '' : `, and \`thrum wake ${agentId}\``;
    throw new ThrumError(
      'uncommitted_work',
      `Agent "${agentId}" ${problem}; expected a clean worktree. Nothing was landed.`,
      `Ask the agent to finish or discard that work: \`thrum send "…" --to ${agentId}\`${wakeStep}.`,
    );
  }
  if (!head) {
    throw new ThrumError('nothing_to_land', `Agent "${agentId}" has no commit to land.`, 'See `thrum team`.');
  }
  return { agentId, branch: branch ?? agentId, head, checkout };
}

async function mergeIntoTarget(
  context: LandingContext,
  call: Call,
  intent: LandingIntent,
  candidate: MergeCandidate,
): Promise<MergeResult> {
  for (let attempt = 1; ; attempt++) {
    const target = await requireMergeTarget(context);
    if (await isAlreadyLanded(context, candidate, target)) {
      const result = { target: target.name, commit: target.tip, pull_request: null };
      intent.update({ result });
      return result;
    }
    const commit = await requireCheckedMerge(context, call, intent, candidate, target);
    const submodulePaths = await transferSubmoduleCommits(context, call, candidate, target, commit);
    if (await advanceTarget(context, call, intent, target, commit)) {
      if (submodulePaths.length > 0) {
        call.report(`Run \`git submodule update --init --recursive\` to check out ${formatPaths(submodulePaths)}.`);
      }
      return { target: target.name, commit, pull_request: null };
    }
    if (attempt === MAX_ATTEMPT_COUNT) {
      throw new ThrumError(
        'target_busy',
        `The merge target ${target.name} moved during each of ${MAX_ATTEMPT_COUNT} merge attempts. Nothing was landed.`,
        'Run the command again.',
      );
    }
    call.report(`${target.name} moved during the check, so the merge is repeated.`);
  }
}

/** Returns whether an earlier landing, which was interrupted or used `--keep`, has merged all of the agent's commits. */
async function isAlreadyLanded(
  { root, landedTable }: LandingContext,
  { agentId, head }: MergeCandidate,
  { tip }: MergeTarget,
): Promise<boolean> {
  const earlier = landedTable.get(agentId);
  // After a squash, `head` is not an ancestor of the target, so the commit that replaced it is tested.
  return earlier !== undefined && isAncestor(root, earlier.head === head ? earlier.to : head, tip);
}

async function submitPullRequest(
  context: LandingContext,
  call: Call,
  intent: LandingIntent,
  candidate: MergeCandidate,
): Promise<MergeResult> {
  const target = await requireMergeTarget(context);
  const commit = await requireCheckedMerge(context, call, intent, candidate, target);
  await transferSubmoduleCommits(context, call, candidate, target, commit);
  intent.update({ isPushing: true });
  const url = await openPullRequest(context, call, candidate, target);
  const result = { target: target.name, commit: candidate.head, pull_request: url };
  intent.update({ result });
  return result;
}

/** Returns the merged commit that passed the check. On a conflict or a failed check, mails the agent and throws. */
async function requireCheckedMerge(
  context: LandingContext,
  call: Call,
  intent: LandingIntent,
  candidate: MergeCandidate,
  target: MergeTarget,
): Promise<string> {
  const { root, store, agents, messages } = context;
  const { agentId, head, branch } = candidate;
  if (branch === target.name || (await isAncestor(root, head, target.tip))) {
    const steps = ['sleep', 'worktree teardown', 'agent remove'].map((step) => `\`thrum ${step} ${agentId}\``);
    throw new ThrumError(
      'nothing_to_land',
      `Agent "${agentId}" has nothing to land: all of its commits are already in ${target.name}.`,
      branch === target.name
        ? `The agent works directly on ${branch}, so its commits need no landing.`
        : `See \`thrum diff ${agentId}\`. To remove the agent, run ${steps.join(', then ')}.`,
    );
  }
  const trial = await runTrialMerge(context, call, intent, candidate, target);
  if (call.signal.aborted) {
    throw new ThrumError(
      'interrupted',
      `The landing of agent "${agentId}" was cancelled. Nothing was landed.`,
      'Run the command again.',
    );
  }
  if ('commit' in trial) return trial.commit;
  const { code, problem, instructions } = describeMergeFailure(trial, target);
  const body = `Your branch could not be landed on ${target.name}. In your worktree, ${instructions}, and reply.\n${problem}`;
  store.transact((transaction) =>
    messages.enqueueMessage(transaction, {
      kind: 'mail',
      from: getActorName(call),
      to: agentId,
      recipients: [agentId],
      body,
    }),
  );
  const isRunning = agents.requireAgent(agentId).state === 'running';
  throw new ThrumError(
    code,
    `The branch of agent "${agentId}" was not landed on ${target.name}, and nothing has changed. ${problem}`,
    `${agentId} has been mailed this error${isRunning ? '' : `, and reads it after \`thrum wake ${agentId}\``}. Land again after the agent has fixed its branch.`,
    'conflicts' in trial ? trial : {},
  );
}

function describeMergeFailure(
  failure: TrialMergeFailure,
  { name }: MergeTarget,
): { code: ErrorCode; problem: string; instructions: string } {
  if ('diverged' in failure) {
    const problem = `The repository allows only a fast-forward of ${name}, and the branch lacks commits of ${name}.`;
    return { code: 'not_fast_forward', problem, instructions: `run \`git rebase ${name}\`` };
  }
  const mergeStep = `run \`git merge ${name}\``;
  if ('checkError' in failure) {
    const instructions = `${mergeStep}, run the check, fix what fails, commit`;
    return { code: 'check_failed', problem: failure.checkError, instructions };
  }
  const paths = failure.conflicts.map((path) => formatSingleLine(path));
  const problem = `The merge has conflicts in: ${formatList(paths, MAX_LISTED_CONFLICT_COUNT)}.`;
  return { code: 'conflict', problem, instructions: `${mergeStep}, resolve the conflicts, commit` };
}
