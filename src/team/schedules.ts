// Sends prompts to agents at the times of cron expressions, and defines the `schedule` commands.
import { z } from 'zod';
import { getActorName, requireAccess } from '../framework/call.ts';
import { runInBackground } from '../framework/dependencies.ts';
import { defineFlag, longTextSchema } from '../framework/inputs.ts';
import { defineEvent } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import type { TimeShift } from '../framework/time-shift.ts';
import { describeSender } from '../messages/index.ts';
import { agentNameSchema } from '../protocol/agent-names.ts';
import type { Transaction } from '../store/transaction.ts';
import { createUsageError, ThrumError } from '../util/errors.ts';
import { generateId } from '../util/ids.ts';
import { formatTable } from '../util/table.ts';
import { formatSingleLine, quoteLines } from '../util/text.ts';
import { formatTimestamp, MINUTE } from '../util/time.ts';
import { getTimeZone, isTimeZone } from '../util/time-expression.ts';
import { type Schedule, scheduleSchema, type TeamContext } from './context.ts';

/** The minimum backward clock step that recomputes `next_at`. After a smaller step, a schedule could fire twice. */
const MIN_RESCHEDULE_STEP_MS = MINUTE;

export const scheduleFiredEvent = defineEvent('schedule.fired', "A schedule's prompt was queued", {
  id: z.string(),
  agent_id: z.string(),
});

export const scheduleOperations: readonly Operation<TeamContext>[] = [
  defineOperation({
    name: 'schedule.add',
    group: 'start',
    summary: 'Send a prompt to an agent on a cron schedule',
    example: 'thrum schedule add "0 9 * * 1-5" "Triage the new issues" --to @lead --tz Europe/Lisbon',
    access: 'coordinator',
    input: z.object({
      cron: z.string().max(200).describe('a cron expression with five fields, or six with seconds first'),
      prompt: longTextSchema.refine((text) => text.trim() !== '', 'is empty').describe('the text to send'),
      to: agentNameSchema.describe('the agent that receives the prompt'),
      tz: z
        .string()
        .refine(isTimeZone, 'must be a time zone such as Europe/Lisbon')
        .optional()
        .describe("the time zone (default: the caller's)"),
      wake: defineFlag('operator only: also wake an agent that was parked by itself or by the operator'),
    }),
    positionals: ['cron', 'prompt'],
    text: 'prompt',
    output: () => scheduleSchema,
    run: async (context: TeamContext, call, { cron, prompt, to, tz = getTimeZone(call.caller.env), wake }) => {
      if (wake) requireAccess(call, 'operator', 'schedule add --wake');
      const next_at = await computeNextRun(cron, tz, context.clock.now()).catch((error) => {
        const cause = formatSingleLine(error.message, 100);
        throw createUsageError(`The cron expression "${cron}" is invalid or never fires: ${cause}`, 'schedule.add');
      });
      const agent_id = context.agents.requireAgent(to).id;
      const id = `s_${generateId(6)}`;
      const schedule = { id, agent_id, cron, tz, prompt, wake, added_by: getActorName(call), next_at };
      context.store.transact((transaction) => context.scheduleTable.put(transaction, id, schedule));
      return schedule;
    },
    format: ({ id, agent_id, next_at }) => `Added ${id}. Its first prompt to ${agent_id} is at ${next_at}.`,
  }),
  defineOperation({
    name: 'schedule.list',
    group: 'start',
    summary: 'List the schedules',
    example: 'thrum schedule list',
    access: 'any',
    input: z.object({}),
    output: () => z.object({ schedules: z.array(scheduleSchema) }),
    run: ({ scheduleTable }: TeamContext) => ({ schedules: scheduleTable.list() }),
    format: ({ schedules }) =>
      formatTable(
        schedules.map(({ id, agent_id, cron, tz, next_at, prompt }) => [
          id,
          agent_id,
          formatSingleLine(cron),
          tz,
          next_at,
          formatSingleLine(prompt, 50),
        ]),
      ) || 'No schedules.',
  }),
  defineOperation({
    name: 'schedule.remove',
    group: 'start',
    summary: 'Remove a schedule',
    example: 'thrum schedule remove s_k3v9x2',
    access: 'coordinator',
    input: z.object({ id: z.string().describe("the schedule's id") }),
    positionals: ['id'],
    output: () => z.object({ id: z.string(), removed: z.boolean() }),
    run: ({ store, scheduleTable, messages }: TeamContext, _call, { id }) => {
      const schedule = scheduleTable.get(id);
      if (!schedule)
        throw new ThrumError('not_found', `Schedule "${id}" does not exist.`, 'See `thrum schedule list`.');
      store.transact((transaction) => scheduleTable.delete(transaction, id));
      messages.cancelPrompt(schedule.agent_id, id);
      return { id, removed: true };
    },
    format: ({ id }) => `Removed ${id}.`,
  }),
];

export function fireDueSchedules(context: TeamContext): void {
  for (const schedule of context.scheduleTable.list()) {
    if (Date.parse(schedule.next_at) > context.clock.now()) continue;
    void runInBackground(context, `run schedule ${schedule.id}`, () => fireSchedule(context, schedule));
  }
}

export function deleteAgentSchedules({ scheduleTable }: TeamContext, transaction: Transaction, agentId: string): void {
  for (const { id, agent_id } of scheduleTable.list()) if (agent_id === agentId) scheduleTable.delete(transaction, id);
}

/** Returns a function that moves each `next_at` back to the first occurrence after the corrected current time. */
export async function createScheduleCorrection(
  { scheduleTable, clock }: TeamContext,
  { stepBackMs }: TimeShift,
): Promise<(transaction: Transaction) => void> {
  const nextRuns = new Map<string, string>();
  for (const { id, cron, tz } of stepBackMs >= MIN_RESCHEDULE_STEP_MS ? scheduleTable.list() : []) {
    nextRuns.set(id, await computeNextRun(cron, tz, clock.now()));
  }
  return (transaction) => {
    for (const schedule of scheduleTable.list()) {
      const next_at = nextRuns.get(schedule.id) ?? schedule.next_at;
      if (next_at < schedule.next_at) scheduleTable.put(transaction, schedule.id, { ...schedule, next_at });
    }
  };
}

/** Returns the first occurrence of `cron` in `timeZone` after `afterMs`, as an ISO timestamp. */
export async function computeNextRun(cron: string, timeZone: string, afterMs: number): Promise<string> {
  // `cron` is a CommonJS package, so in the bundle its exports are only under `default`.
  const { CronTime } = (await import('cron')).default;
  return formatTimestamp(new CronTime(cron, timeZone).getNextDateFrom(new Date(afterMs), timeZone).toMillis());
}

/**
 * Queues the prompt of `schedule`. Missed occurrences produce one prompt, because `next_at` is computed from the
 * current time and a prompt that is still queued is replaced.
 */
async function fireSchedule(context: TeamContext, schedule: Schedule): Promise<void> {
  const { store, clock, scheduleTable, agents, messages } = context;
  const { id, agent_id, cron, tz, prompt, wake, added_by } = schedule;
  const next_at = await computeNextRun(cron, tz, clock.now());
  if (scheduleTable.get(id) !== schedule) return;
  const text = `It is time for schedule ${id}, from ${describeSender(added_by)}:\n${quoteLines(prompt)}`;
  store.transact((transaction) => {
    scheduleTable.put(transaction, id, { ...schedule, next_at });
    messages.enqueuePrompt(transaction, { to: agent_id, key: id, text });
    transaction.emit(scheduleFiredEvent, { id, agent_id });
  });
  agents.tryAutoWake(agent_id, wake ? 'forced' : 'schedule');
}
