// Builds the public view of agents, archives the views of retired ones, and formats the team table.
import type { Style } from '../framework/command-output.ts';
import { findCheckoutByRoot } from '../git/locate.ts';
import { readCurrentBranch } from '../git/repository.ts';
import type { Member } from '../protocol/member.ts';
import { ArchiveLog } from '../store/archive-log.ts';
import { formatTable } from '../util/table.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatAge, getTimestamp, MINUTE } from '../util/time.ts';
import type { AgentsContext } from './context.ts';
import { isServerStopped } from './pane.ts';
import { type Agent, hasPane } from './record.ts';

/** The branch, commit and pull request in which a retired agent's work landed. */
export interface RetiredLanding {
  target: string;
  commit: string;
  pull_request: string | null;
}

interface RetiredRecord {
  id: string;
  member: Member;
  /** Absent in records that release 0.1.0 wrote. */
  landing?: RetiredLanding | undefined;
}

const MAX_RETIRED_COUNT = 1000;

const STATE_COLORS = {
  created: 'dim',
  starting: 'yellow',
  running: 'green',
  asleep: 'dim',
  crashed: 'red',
  lost: 'red',
  failed: 'red',
  retired: 'dim',
} as const;

/** By heading, the function that formats a cell. A column is omitted if all its cells are empty. */
const COLUMNS: Record<string, (member: Member, style: Style) => string> = {
  AGENT: ({ agent_id }) => agent_id,
  ROLE: ({ role }) => role,
  STATE: ({ state }, { colorize }) => colorize(STATE_COLORS[state], state),
  ACTIVITY: ({ state, activity }) => (state === 'running' || state === 'starting' ? activity : '-'),
  // `idle` is hidden, because it is also the default status and could contradict the ACTIVITY column.
  STATUS: ({ status }) => (status === 'idle' ? '' : status),
  BRANCH: ({ branch }) => formatSingleLine(branch ?? '-'),
  MACHINE: ({ machine = '', as_of, reachable }, { nowMs }) =>
    as_of ? `${machine} (${reachable ? '' : 'away, '}${formatAge(as_of, nowMs)})` : machine,
  WORK: formatBranchStatus,
  CONTEXT: ({ context_percent }) => (typeof context_percent === 'number' ? `${context_percent}%` : ''),
  TOKENS: ({ tokens_used }) => (tokens_used ? `${Math.ceil(tokens_used / 1000)}k` : ''),
  MAIL: ({ unread }) => (unread ? String(unread) : ''),
  NOTE: (member) => formatSingleLine(formatStatusDetail(member), 70),
};

/**
 * Returns the view of `agent`. Its activity is `unknown` if `isUnobservable`, which means that its tmux server is
 * stopped.
 */
export function buildMember(
  context: AgentsContext,
  agent: Agent,
  isUnobservable = hasPane(agent) && isServerStopped(agent.launch),
): Member {
  const member: Member = {
    agent_id: agent.id,
    role: agent.role,
    module: agent.module,
    worktree: agent.worktree,
    branch: readBranch(context, agent),
    tmux_session: agent.session,
    pid: agent.launch?.process?.pid ?? null,
    state: agent.state,
    activity: isUnobservable ? 'unknown' : agent.activity,
    waiting_for: agent.waitingFor,
    status: agent.status,
    intent: agent.intent,
    runtime: agent.runtime,
    model: agent.model,
    effort: agent.effort,
    permission_mode: agent.permissionMode ?? null,
    parked_by: agent.parkedBy,
    wake_at: agent.wakeAt ?? null,
    queued: !!agent.wakeQueuedAt,
    limited_until: agent.limitedUntil ?? null,
    failure: agent.failure,
    changed_at: agent.changedAt,
  };
  return Object.assign(member, ...context.hooks.memberFields.call(agent));
}

/** Returns the agents of all machines, sorted by id. */
export function listMembers(context: AgentsContext): Member[] {
  const isStoppedByServerPid = new Map<number | undefined, boolean>();
  const isUnobservable = (agent: Agent): boolean =>
    hasPane(agent) &&
    isStoppedByServerPid.getOrInsertComputed(agent.launch.server?.pid, () => isServerStopped(agent.launch));
  return context.agentTable
    .list()
    .map((agent) => buildMember(context, agent, isUnobservable(agent)))
    .concat(context.remoteAgents.current.listMembers())
    .sort((left, right) => (left.agent_id < right.agent_id ? -1 : 1));
}

/**
 * Returns the branch of the agent's worktree, `null` for a detached HEAD, or the stored branch if the worktree is
 * missing.
 */
export function readBranch(
  { gitDirectoryCache }: AgentsContext,
  { worktree, branch: storedBranch }: Agent,
): string | null {
  const cachedDirectory = gitDirectoryCache.get(worktree);
  let branch = cachedDirectory === undefined ? undefined : readCurrentBranch(cachedDirectory);
  if (branch !== undefined) return branch;
  const gitDirectory = findCheckoutByRoot(worktree)?.gitDir;
  if (gitDirectory === undefined) return storedBranch;
  gitDirectoryCache.set(worktree, gitDirectory);
  branch = readCurrentBranch(gitDirectory);
  return branch === undefined ? storedBranch : branch;
}

export function recordRetiredAgent(context: AgentsContext, agent: Agent, landing: RetiredLanding | undefined): void {
  const member: Member = { ...buildMember(context, agent), state: 'retired', changed_at: getTimestamp(context.clock) };
  openRetiredLog(context).append([{ id: `${agent.id} ${agent.createdAt}`, member, landing }]);
}

/** Returns the retired agents, newest first. */
export function listRetiredMembers(context: AgentsContext): Member[] {
  return openRetiredLog(context)
    .listNewest(MAX_RETIRED_COUNT)
    .map(({ member }) => member);
}

/** Returns the landing that retired the most recent agent named `id`. */
export function findRetiredLanding(context: AgentsContext, id: string): RetiredLanding | undefined {
  return openRetiredLog(context)
    .listNewest(MAX_RETIRED_COUNT)
    .find(({ member }) => member.agent_id === id)?.landing;
}

function openRetiredLog({ stateDirectory }: AgentsContext): ArchiveLog<RetiredRecord> {
  return new ArchiveLog(stateDirectory, 'retired');
}

export function formatMembers(members: readonly Member[], style: Style): string {
  if (members.length === 0) return 'No agents yet. Start one with `thrum tmux start`.';
  const rows = members.map((member) => Object.values(COLUMNS).map((formatCell) => formatCell(member, style)));
  const headings = Object.keys(COLUMNS);
  const isColumnUsed = headings.map((_, index) => rows.some((row) => row[index] !== ''));
  return formatTable([headings, ...rows].map((row) => row.filter((_, index) => isColumnUsed[index])));
}

function formatBranchStatus(member: Member, { nowMs }: Style): string {
  const { ahead, behind, changed_files, merges_cleanly, work_checked_at } = member;
  if (!work_checked_at || !(ahead || behind || changed_files)) return '';
  const age = nowMs - Date.parse(work_checked_at) > MINUTE ? ` (${formatAge(work_checked_at, nowMs)})` : '';
  return `+${ahead} -${behind}, ${changed_files} changed${merges_cleanly === false ? ', conflicts' : ''}${age}`;
}

function formatStatusDetail({ waiting_for, limited_until, queued, failure, wake_at, intent }: Member): string {
  if (limited_until) return `usage limit until ${limited_until}`;
  if (queued) return 'queued under maxRunning';
  return waiting_for ?? failure?.split('\n')[0] ?? (wake_at ? `wakes at ${wake_at}` : (intent ?? ''));
}
