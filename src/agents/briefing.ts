// The briefing sections that describe an agent, its task and its team, and the briefing's reactions to runtime events.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BriefingSection } from '../briefing/index.ts';
import { type Call, getActorName } from '../framework/call.ts';
import { tryGit } from '../git/run.ts';
import type { HookAnswer, RuntimeEvent, ToolUse } from '../runtimes/index.ts';
import { getRestartFilePath } from '../snapshots/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { getFileFingerprint } from '../util/files.ts';
import { hashContent } from '../util/ids.ts';
import { getPackagePath } from '../util/installation.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatTimestamp, MINUTE } from '../util/time.ts';
import type { AgentsContext, Task } from './context.ts';
import { readBranch } from './members.ts';
import type { Agent } from './record.ts';

const MAX_TEAM_ROW_COUNT = 30;

const RULES_SECTION: BriefingSection<Agent> = {
  title: 'Rules',
  order: 10,
  triggers: ['start', 'compact'],
  inSystemPrompt: true,
  neverTruncate: true,
  limitation: "These are thrum's rules alone; the project's own instructions hold as well.",
  render: () => ({ text: readFileSync(getPackagePath('templates', 'rules.md'), 'utf8').trim() }),
};

export function createBriefingSections(context: AgentsContext): BriefingSection<Agent>[] {
  return [createIdentitySection(context), RULES_SECTION, createTaskSection(context), createTeamSection(context)];
}

export function setTask({ store, taskTable }: AgentsContext, call: Call, agentId: string, text: string): void {
  store.transact((transaction) =>
    taskTable.put(transaction, agentId, { text, from: getActorName(call), offeredIn: null }),
  );
}

/** Stores the `task` of an agent that migrates to this machine, or deletes the stored task if `task` is `null`. */
export function importTask(
  { taskTable }: AgentsContext,
  transaction: Transaction,
  agentId: string,
  task: Pick<Task, 'text' | 'from'> | null,
): void {
  if (task) taskTable.put(transaction, agentId, { ...task, offeredIn: null });
  else taskTable.delete(transaction, agentId);
}

/** Confirms the launch briefing, resets the edit history, or deletes the completed task, according to `event`. */
export function updateBriefingState(
  { store, briefing, taskTable }: AgentsContext,
  agent: Agent,
  event: RuntimeEvent,
): void {
  if (agent.state === 'running') briefing.confirmLaunchBriefing(agent.id);
  if (event.type === 'contextReset') briefing.clearEditHistory(getRunKey(agent));
  if (event.type === 'stop' && !event.error && taskTable.get(agent.id)?.offeredIn === agent.startedAt)
    store.transact((transaction) => taskTable.delete(transaction, agent.id));
}

/** Returns the briefing for the files that `use` is about to edit. */
export async function buildEditAdvice(
  { briefing }: AgentsContext,
  agent: Agent,
  use: ToolUse,
): Promise<HookAnswer | undefined> {
  if (use.kind !== 'edit') return undefined;
  return {
    context: await briefing.buildEditBriefing({ agent, checkout: agent.worktree }, getRunKey(agent), use.files),
  };
}

function getRunKey({ id, startedAt }: Agent): string {
  return `${id} ${startedAt}`;
}

function createIdentitySection(context: AgentsContext): BriefingSection<Agent> {
  const readUserName = createUserNameReader(context);
  return {
    title: 'Identity',
    order: 0,
    triggers: ['start', 'compact'],
    inSystemPrompt: true,
    neverTruncate: true,
    limitation: 'This was true when it was written; `thrum whoami` gives the present.',
    render: async ({ agent }) => {
      const lines = agent
        ? [
            `You are @${agent.id}, an agent supervised by thrum. Your role is ${agent.role}, and your module is ${agent.module}.`,
            `Your worktree is ${agent.worktree}, on ${readBranch(context, agent) ?? 'a detached HEAD'}.`,
            `Your snapshot file is ${getRestartFilePath(agent)}.`,
          ]
        : ['You have no identity here. `thrum quickstart --name N --role R --module M` gives you one.'];
      lines.push(`The user is ${await readUserName()}.`, `It is ${formatLocalTime(context.clock.now())}.`);
      return { text: lines.join('\n') };
    },
  };
}

function createTaskSection({ store, taskTable }: AgentsContext): BriefingSection<Agent> {
  return {
    title: 'Your Task',
    order: 25,
    triggers: ['start', 'resume'],
    neverTruncate: true,
    limitation: 'This is the task as it was given at your start, with no later change to it.',
    render: ({ agent }) => {
      const task = agent && taskTable.get(agent.id);
      if (!agent || !task) return undefined;
      // The tag contains a hash of the text, so the text cannot contain the closing tag.
      const tag = `task-${hashContent(task.text)}`;
      return {
        text: `From ${task.from === 'operator' ? 'the operator' : `@${task.from}`}:\n\n<${tag}>\n${task.text}\n</${tag}>`,
        callsForAction: true,
        onDelivered: () =>
          store.transact((transaction) =>
            taskTable.put(transaction, agent.id, { ...task, offeredIn: agent.startedAt }),
          ),
      };
    },
  };
}

function createTeamSection({ agentTable, remoteAgents }: AgentsContext): BriefingSection<Agent> {
  return {
    title: 'Team',
    order: 50,
    triggers: ['start', 'compact'],
    limitation:
      'Only agents registered with thrum are listed, as they were at this moment; `thrum team` gives the present.',
    render: ({ agent }) => {
      const teammates = [
        ...agentTable.list().filter(({ id }) => id !== agent?.id),
        ...remoteAgents.current.listMembers().map((member) => ({ ...member, id: member.agent_id })),
      ].sort((left, right) => Number(right.state === 'running') - Number(left.state === 'running'));
      const rows = teammates.slice(0, MAX_TEAM_ROW_COUNT).map(({ id, role, module, state, intent }) => {
        const intentText = intent ? `, on "${formatSingleLine(intent, 100)}"` : '';
        return `- ${id} (${role}, ${formatSingleLine(module)}): ${state}${intentText}`;
      });
      if (teammates.length > rows.length) rows.push(`${rows.length} of ${teammates.length} shown.`);
      return { text: rows.join('\n') || 'There is no other agent.' };
    },
  };
}

/** Returns a function that reads git's `user.name`. It runs git again only after a git config file has changed. */
function createUserNameReader({ root, commonDir }: AgentsContext): () => Promise<string> {
  let cache: { fingerprint: string; name: Promise<string> } | undefined;
  return () => {
    const fingerprint = [join(commonDir, 'config'), `${process.env.HOME}/.gitconfig`].map(getFileFingerprint).join();
    if (cache?.fingerprint !== fingerprint) {
      const name = tryGit(root, ['config', 'user.name']).then((gitName) =>
        formatSingleLine(gitName || process.env.USER || 'the operator', 80),
      );
      cache = { fingerprint, name };
    }
    return cache.name;
  };
}

/** Formats `timeMs` as in `Mon 2027-01-04 09:30, time zone Europe/Berlin (UTC+01:00)`. */
function formatLocalTime(timeMs: number): string {
  const date = new Date(timeMs);
  const localTime = formatTimestamp(timeMs - date.getTimezoneOffset() * MINUTE)
    .slice(0, 16)
    .replace('T', ' ');
  const utcOffset = date.toString().replace(/.*GMT([+-]\d\d)(\d\d).*/, '$1:$2');
  const { timeZone } = new Intl.DateTimeFormat().resolvedOptions();
  return `${date.toDateString().slice(0, 3)} ${localTime}, time zone ${timeZone} (UTC${utcOffset})`;
}
