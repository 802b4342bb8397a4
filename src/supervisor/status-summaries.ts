// The summaries of `thrum status` that span several modules: `--line` and `--since`.
import { z } from 'zod';
import type { Agents } from '../agents/index.ts';
import type { Commitments } from '../commitments/index.ts';
import type { Style } from '../framework/command-output.ts';
import type { CoreDependencies } from '../framework/dependencies.ts';
import type { Module } from '../framework/module.ts';
import { isAnswerable, type Notifications } from '../notifications/index.ts';
import { formatCount, formatSingleLine, truncateText } from '../util/text.ts';
import { formatAge, formatTimestamp } from '../util/time.ts';

export interface StatusContext extends CoreDependencies {
  agents: Pick<Agents, 'table' | 'reconcileExitedAgents'>;
  notifications: Pick<Notifications, 'listItems' | 'iterateDecisions'>;
  commitments: Pick<Commitments, 'iterateClosedCommitments'>;
  maskCredentials(text: string): string;
  listModules(): readonly Module[];
}

type StatusLine = z.output<typeof statusLineSchema>;
type History = z.output<typeof historySchema>;

const COUNT_CATEGORIES = ['down', 'working', 'idle', 'running', 'starting', 'asleep'] as const;
const MAX_NAME_LENGTH = 16;
const MAX_LINE_COUNT = 20;

export const statusLineSchema = z.object({
  running: z.boolean(),
  needs_you: z.array(z.string()).describe('The agents that are at a dialog, are stuck, or have an unanswered item'),
  other_items: z.number().describe('The number of attention items that are about none of those agents'),
  counts: z.object(
    Object.fromEntries(COUNT_CATEGORIES.map((category) => [category, z.number()])) as Record<
      (typeof COUNT_CATEGORIES)[number],
      z.ZodNumber
    >,
  ),
});

const agentIdSchema = z.string().nullable();

export const historySchema = z.object({
  from: z.string(),
  closed: z.array(
    z.object({
      id: z.string(),
      status: z.string(),
      agent_id: agentIdSchema,
      text: z.string(),
      outcome: z.string().nullable(),
    }),
  ),
  messages: z.array(z.object({ at: z.string(), kind: z.string(), agent_id: agentIdSchema, text: z.string() })),
  suppressed: z.number(),
  agents: z.array(z.object({ agent_id: z.string(), state: z.string() })),
});

/**
 * Returns the data for `thrum status --line`, counting each agent once. Reads only in-memory state, because a status
 * bar polls every few seconds.
 */
export async function readStatusLine({ agents, notifications }: StatusContext): Promise<StatusLine> {
  await agents.reconcileExitedAgents();
  const items = notifications.listItems();
  const idsAwaitingAnswer = new Set(items.filter(isAnswerable).map(({ agent_id }) => agent_id));
  const counts = Object.fromEntries(COUNT_CATEGORIES.map((category) => [category, 0])) as StatusLine['counts'];
  const idsNeedingAttention = new Set<string>();
  for (const { id, state, activity, status } of agents.table.list()) {
    const isBlocked = (state === 'running' || state === 'starting') && (activity === 'waiting' || status === 'stuck');
    if (isBlocked || idsAwaitingAnswer.has(id)) idsNeedingAttention.add(id);
    else if (state === 'running') counts[activity === 'working' || activity === 'idle' ? activity : 'running']++;
    else if (state === 'starting' || state === 'asleep') counts[state]++;
    else if (state !== 'created') counts.down++;
  }
  const other_items = items.filter(({ agent_id }) => !idsNeedingAttention.has(agent_id ?? '')).length;
  return { running: true, needs_you: [...idsNeedingAttention].sort(), other_items, counts };
}

/**
 * Formats the status line with the most urgent part first, because tmux truncates the end. Omits free text, in which
 * tmux would expand format sequences.
 */
export function formatStatusLine({ needs_you: [firstId, ...otherIds], other_items, counts }: StatusLine): string {
  const name = truncateText(firstId ?? '', MAX_NAME_LENGTH);
  const parts = [
    firstId && (otherIds.length > 0 ? `${name} +${otherIds.length} need you` : `${name} needs you`),
    other_items > 0 && `${other_items} for you`,
    ...COUNT_CATEGORIES.map((category) => counts[category] > 0 && `${counts[category]} ${category}`),
  ];
  return parts.filter(Boolean).join(', ') || 'no agents';
}

/** Returns the commitments, notifications and agent state changes of the last `periodMs`, newest first. */
export function readHistory(context: StatusContext, periodMs: number): History {
  const from = formatTimestamp(Math.max(0, context.clock.now() - periodMs));
  const history: History = { from, closed: [], messages: [], suppressed: 0, agents: [] };
  for (const { id, status, agent, text, outcome, closedAt } of context.commitments.iterateClosedCommitments()) {
    if ((closedAt ?? '') < from) break;
    history.closed.push({ id, status, agent_id: agent, text: context.maskCredentials(text), outcome });
  }
  const closedIds = new Set(history.closed.map(({ id }) => id));
  for (const { at, verdict, kind, agent_id, text, commitment_id } of context.notifications.iterateDecisions()) {
    if (at < from) break;
    const isListedClosure = (kind === 'result' || kind === 'failure') && closedIds.has(commitment_id ?? '');
    if (verdict === 'suppressed') history.suppressed++;
    else if (verdict !== 'held' && kind !== 'reply' && !isListedClosure)
      history.messages.push({ at, kind, agent_id, text });
  }
  for (const { id, state, startedAt, changedAt } of context.agents.table.list()) {
    if (((state === 'running' ? startedAt : changedAt) ?? '') >= from) history.agents.push({ agent_id: id, state });
  }
  return history;
}

export function formatHistory({ from, closed, messages, suppressed, agents }: History, { nowMs }: Style): string {
  const limitLines = (lines: string[], command: string): string[] =>
    lines.length > MAX_LINE_COUNT
      ? [...lines.slice(0, MAX_LINE_COUNT), `${lines.length - MAX_LINE_COUNT} more in ${command}`]
      : lines;
  const formatLine = (label: string, agentId: string | null, text: string): string =>
    `${label}${agentId ? ` (${agentId})` : ''}: ${formatSingleLine(text, 160)}`;
  const closureLines = closed.map(({ status, agent_id, text, outcome }) =>
    formatLine(status, agent_id, `${formatSingleLine(text, 60)}${outcome ? ` → ${outcome}` : ''}`),
  );
  const messageLines = messages.map(({ kind, agent_id, text }) => formatLine(kind, agent_id, text));
  const agentLines = agents.map(
    ({ agent_id, state }) => `${agent_id} ${state === 'running' ? 'started' : `is ${state}`}`,
  );
  const lines = [
    ...limitLines(closureLines, '`thrum commitment list --all`'),
    ...limitLines(messageLines, '`thrum voice log`'),
    ...limitLines(agentLines, '`thrum team`'),
    ...(suppressed > 0 ? [`${formatCount(suppressed, 'message')} suppressed`] : []),
  ];
  return [`Since ${formatAge(from, nowMs)}:`, ...(lines.length > 0 ? lines : ['nothing to report'])].join('\n  ');
}
