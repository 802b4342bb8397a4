// The commands with which an agent reports to the user: `notify`, and those that close a commitment.
import { z } from 'zod';
import { type Call, getActorName } from '../framework/call.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import {
  AGENT_NOTIFICATION_KINDS,
  formatNotificationResult,
  messageTextSchema,
  notificationResultSchema,
  verdictSchema,
} from '../notifications/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { formatSingleLine } from '../util/text.ts';
import { type Commitment, findRequester, getCommitmentTopic } from './commitment.ts';
import type { CommitmentsContext } from './context.ts';
import { findEarlierQuestionKey, getCommitmentItemKey, isBlockingQuestion } from './items.ts';
import { closeCommitment } from './mutations.ts';
import { COMMON_PROPERTIES, commitmentIdSchema } from './operations.ts';
import { requireAccessibleCommitment, requireMutableCommitment } from './queries.ts';
import { validateAuthorization } from './validation.ts';
import { buildCommitmentView, commitmentViewSchema } from './view.ts';

const CLOSE_PROPERTIES = {
  ...COMMON_PROPERTIES,
  allowInvalidConfig: true,
  routing: 'commitment',
  positionals: ['id'],
} as const;

const reportedCommitmentSchema = z
  .object({
    ...commitmentViewSchema.shape,
    verdict: verdictSchema,
    /** Absent if the report was mailed to the agent that assigned the task, which `mailed_to` names. */
    message: notificationResultSchema.optional(),
    mailed_to: z.string().optional(),
  })
  .meta({ id: 'ReportedCommitment' });

type ReportedCommitment = z.output<typeof reportedCommitmentSchema>;

export const reportOperations: readonly Operation<CommitmentsContext>[] = [
  defineOperation({
    ...CLOSE_PROPERTIES,
    name: 'commitment.deliver',
    summary: 'Close a commitment as delivered, and send the result to the user',
    example: 'thrum commitment deliver cmt-4k2m9x7q1z --result "The login test passes 200 runs in a row."',
    http: { method: 'POST', path: '/commitments/:id/deliver' },
    input: z.object({ id: commitmentIdSchema, result: messageTextSchema.describe('the message for the user') }),
    text: 'result',
    output: () => reportedCommitmentSchema,
    run: (context: CommitmentsContext, call, { id, result }) => closeWithReport(context, call, id, 'delivered', result),
    format: formatReport,
  }),
  defineOperation({
    ...CLOSE_PROPERTIES,
    name: 'commitment.fail',
    summary: 'Close a commitment as failed, and send the reason to the user',
    example: 'thrum commitment fail cmt-4k2m9x7q1z --reason "The vendor has removed that API."',
    http: { method: 'POST', path: '/commitments/:id/fail' },
    input: z.object({ id: commitmentIdSchema, reason: messageTextSchema.describe('the message for the user') }),
    text: 'reason',
    output: () => reportedCommitmentSchema,
    run: (context: CommitmentsContext, call, { id, reason }) => closeWithReport(context, call, id, 'failed', reason),
    format: formatReport,
  }),
  defineOperation({
    ...CLOSE_PROPERTIES,
    name: 'commitment.withdraw',
    summary: 'Close a commitment that is no longer needed',
    example: 'thrum commitment withdraw cmt-4k2m9x7q1z --reason "The feature was dropped."',
    http: { method: 'POST', path: '/commitments/:id/withdraw' },
    input: z.object({ id: commitmentIdSchema, reason: messageTextSchema.optional() }),
    text: 'reason',
    output: () => commitmentViewSchema,
    run: (context: CommitmentsContext, call, { id, reason = null }) => {
      const commitment = requireMutableCommitment(context, call, id);
      const by = getActorName(call);
      const closed = context.store.transact((transaction) => {
        const withdrawn = closeCommitment(context, transaction, commitment, {
          status: 'withdrawn',
          outcome: reason,
          by,
        });
        notifyAssignee(context, transaction, withdrawn, by);
        return withdrawn;
      });
      return buildCommitmentView(context, closed);
    },
    format: ({ id }) => `${id} is withdrawn.`,
  }),
  defineOperation({
    name: 'notify',
    group: 'messages',
    summary: 'Tell the user of finished work, or ask what only they can decide',
    example: 'thrum notify "Should the free plan keep exports?" --kind question',
    access: 'any',
    preApproved: true,
    allowInvalidConfig: true,
    mcp: { tool: 'notify' },
    input: z.object({
      text: messageTextSchema,
      kind: z.enum(AGENT_NOTIFICATION_KINDS).default('result'),
      commitment: z.string().optional().describe('the id of the commitment that the message is about'),
    }),
    positionals: ['text'],
    text: 'text',
    output: () => notificationResultSchema,
    run: async (context: CommitmentsContext, call, { text, kind, commitment: id }) => {
      const { moderateMessage, sendNotification } = context.notifications;
      const commitment = id === undefined ? undefined : requireAccessibleCommitment(context, call, id);
      // If the commitment is blocked on this question, the commitment's attention item is reused, so that the user is
      // not asked twice.
      const key =
        commitment?.status === 'pending' && kind === 'question' && isBlockingQuestion(commitment, text)
          ? (findEarlierQuestionKey(context, commitment) ?? getCommitmentItemKey(commitment))
          : undefined;
      const agent = call.caller.agentId ?? commitment?.agent;
      const message = { kind, text, key, agent, commitment: commitment && getCommitmentTopic(commitment) };
      return sendNotification(await moderateMessage(message));
    },
    format: formatNotificationResult,
  }),
];

/** Closes the commitment `id`, and sends `text` to the user, or to the agent that assigned the task. */
async function closeWithReport(
  context: CommitmentsContext,
  call: Call,
  id: string,
  status: 'delivered' | 'failed',
  text: string,
): Promise<ReportedCommitment> {
  const { store, agents, messages, notifications } = context;
  const requireClosable = (): Commitment => {
    const current = requireMutableCommitment(context, call, id);
    if (call.caller.kind === 'agent') validateAuthorization(current, { ...current, status });
    return current;
  };
  let commitment = requireClosable();
  const requester = findRequester(commitment);
  const by = getActorName(call);
  const closure = { status, outcome: text, by };
  const kind = status === 'delivered' ? 'result' : 'failure';
  const report = { kind, text, agent: commitment.agent, commitment: getCommitmentTopic(commitment) } as const;
  // A spawned agent reports to the agent that spawned it, so that the user does not get two reports for one task.
  if (requester && by === commitment.agent && agents.isInTeam(requester)) {
    const body = `My task ${status === 'delivered' ? 'is done' : 'has failed'}: ${text}`;
    const closed = store.transact((transaction) => {
      messages.enqueueMessage(transaction, { kind: 'mail', from: by, to: requester, recipients: [requester], body });
      return closeCommitment(context, transaction, commitment, closure);
    });
    // A failure also gets an attention item, because the requester may be asleep.
    notifications.emitNotification(status === 'failed' ? report : { ...report, mailedTo: requester });
    return { ...buildCommitmentView(context, closed), verdict: 'rerouted', mailed_to: requester };
  }
  const moderatedReport = await notifications.moderateMessage(report);
  // The commitment may have changed while the judge ran.
  commitment = requireClosable();
  const message = notifications.sendNotification(moderatedReport, (transaction) => {
    commitment = closeCommitment(context, transaction, commitment, closure);
  });
  store.transact((transaction) => notifyAssignee(context, transaction, commitment, by));
  return { ...buildCommitmentView(context, commitment), verdict: message.verdict, message };
}

/**
 * Queues a prompt that tells the assigned agent to stop work, if `actor`, who closed the commitment, is not that agent.
 */
function notifyAssignee(
  { agents, messages }: CommitmentsContext,
  transaction: Transaction,
  { id, agent, owner, text, status, outcome }: Commitment,
  actor: string,
): void {
  if (!agent || agent === actor || owner !== 'agent' || !agents.isInTeam(agent)) return;
  const prompt = `${id} ("${formatSingleLine(text)}") is ${status}: do no more on it.${outcome ? `\n${outcome}` : ''}`;
  messages.enqueuePrompt(transaction, { to: agent, from: actor, text: prompt });
}

function formatReport({ id, status, message, mailed_to }: ReportedCommitment): string {
  const mailNotice = mailed_to ? `${mailed_to}, who gave the task, has been mailed.` : '';
  return `${id} is ${status}.\n${message ? formatNotificationResult(message) : mailNotice}`;
}
