// The form in which commands return and print commitments, and the commitments section of `thrum status`.
import { z } from 'zod';
import type { Style } from '../framework/command-output.ts';
import { defineStatusSection } from '../framework/module.ts';
import { formatTable } from '../util/table.ts';
import { formatCount, formatSingleLine, quoteLines } from '../util/text.ts';
import { formatAge, formatDuration, formatTimestamp } from '../util/time.ts';
import { type Commitment, commitmentSchema, needsUser } from './commitment.ts';
import { type CommitmentsContext, getFollowUpConfig } from './context.ts';
import { FOLLOW_UP_ACTIONS, type FollowUpAction, planCurrentStep } from './planner.ts';
import { listTeamCommitments } from './queries.ts';

export const commitmentViewSchema = z
  .object({
    ...commitmentSchema.shape,
    /** `null` if the commitment is closed or remote, or if follow-through is disabled. */
    next: z.object({ at: z.string(), action: z.enum(FOLLOW_UP_ACTIONS), description: z.string() }).nullable(),
  })
  .meta({ id: 'Commitment' });

export type CommitmentView = z.output<typeof commitmentViewSchema>;

const ACTION_DESCRIPTIONS: Readonly<Record<FollowUpAction, string>> = {
  prompt: 'the agent is prompted, once it is idle',
  wake: 'the agent is woken',
  'ask-to-wake': 'the user is asked whether to wake the agent',
  'dead-letter': 'the user is asked whether to wait longer or withdraw it',
  tell: 'the user is told',
  remind: 'the user is reminded',
  review: 'it waits for the user, and goes back on the attention list if it was dismissed',
};

export const commitmentsStatusSection = defineStatusSection({
  name: 'commitments',
  order: 30,
  output: () => z.object({ open: z.number(), need_user: z.number(), external: z.number() }),
  read: (context: CommitmentsContext) => {
    const commitments = listTeamCommitments(context);
    return {
      open: commitments.length,
      need_user: commitments.filter(needsUser).length,
      external: commitments.filter((commitment) => commitment.blockedOn === 'external' && !needsUser(commitment))
        .length,
    };
  },
  format: ({ open, need_user, external }) =>
    open > 0 ? `${formatCount(open, 'open commitment')}: ${need_user} for you, ${external} blocked outside.` : '',
});

export function buildCommitmentView(context: CommitmentsContext, commitment: Commitment): CommitmentView {
  const { enabled, dryRun } = getFollowUpConfig(context);
  if (commitment.status !== 'pending' || !enabled || commitment.machine) return { ...commitment, next: null };
  const { at, action, overdue } = planCurrentStep(context, commitment);
  const condition = overdue ? ', unless an agent can be prompted first' : '';
  const description = ACTION_DESCRIPTIONS[action] + condition + (dryRun ? ' (dry run)' : '');
  return { ...commitment, next: { at: formatTimestamp(at), action, description } };
}

export function formatCommitment(view: CommitmentView, { nowMs }: Style): string {
  const { lastProbe, grant, next } = view;
  const missingStepReason = view.closedAt || view.machine ? null : 'follow-through is off';
  const fields = {
    id: view.id,
    status: view.status,
    agent: view.agent,
    machine: view.asOf && `${view.machine}, as of ${formatAge(view.asOf, nowMs)}`,
    owner: view.owner,
    blockedOn: view.blockedOn,
    note: view.note,
    actionClass: view.actionClass,
    grant: grant && `${grant.actionClass}, by ${grant.by} at ${grant.at}`,
    supersededBy: view.supersededBy,
    due: view.due,
    lastProbe: lastProbe && `${lastProbe.at}: ${lastProbe.checked}; ready when ${lastProbe.readinessSignal}`,
    outcome: view.outcome,
    next: next ? `${next.at} (${formatTimeUntil(next.at, nowMs)}): ${next.description}` : missingStepReason,
  };
  const rows = Object.entries(fields).flatMap(([name, value]) =>
    value ? [[name, formatSingleLine(value, 2000)]] : [],
  );
  return `${quoteLines(view.text)}\n${formatTable(rows)}`;
}

export function formatCommitmentHistory({ history }: CommitmentView): string {
  return formatTable(
    history.map(({ at, by, change, ...details }) => [
      at,
      by,
      change,
      Object.keys(details).length > 0 ? formatSingleLine(JSON.stringify(details.to ?? details)) : '',
    ]),
  );
}

export function formatCommitmentTable(views: readonly CommitmentView[], { nowMs }: Style): string {
  const rows = views.map(({ id, agent, status, owner, blockedOn, next, text, machine, asOf }) => {
    const location = asOf ? `on ${machine}, as of ${formatAge(asOf, nowMs)}` : '-';
    const nextStep = next ? `${next.action} ${formatTimeUntil(next.at, nowMs)}` : location;
    return [id, agent ?? '-', status, owner, blockedOn, nextStep, formatSingleLine(text, 60)];
  });
  return formatTable([['ID', 'AGENT', 'STATUS', 'OWNER', 'BLOCKED ON', 'NEXT', 'TEXT'], ...rows]);
}

function formatTimeUntil(timestamp: string, nowMs: number): string {
  const remainingMs = Date.parse(timestamp) - nowMs;
  return remainingMs > 0 ? `in ${formatDuration(remainingMs)}` : 'now';
}
