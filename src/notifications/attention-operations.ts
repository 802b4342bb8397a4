// The commands `attention` and `voice log`, and the attention section of `thrum status`.
import { z } from 'zod';
import type { Style } from '../framework/command-output.ts';
import { defineFlag } from '../framework/inputs.ts';
import { defineStatusSection } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { createUsageError } from '../util/errors.ts';
import { formatTable } from '../util/table.ts';
import { formatCount, formatSingleLine, quoteLines } from '../util/text.ts';
import { formatAge } from '../util/time.ts';
import { getDialogItemKey, isAtDialog } from './agent-alerts.ts';
import { answerItem, dismissItems, isAnswerable, listItems, requireItem } from './attention.ts';
import type { NotificationsContext } from './context.ts';
import { iterateDecisions } from './decision-log.ts';
import { type AttentionItem, attentionItemSchema, decisionSchema, messageTextSchema } from './message.ts';

const MAX_STATUS_ITEM_COUNT = 10;

const dialogSchema = z.object({ agent_id: z.string(), waiting_for: z.string() }).meta({ id: 'OpenDialog' });

type Dialog = z.output<typeof dialogSchema>;

const listOperation = defineOperation({
  name: 'attention.list',
  group: 'respond',
  summary: 'List the questions, dialogs and failures that need the user',
  example: 'thrum attention',
  access: 'any',
  allowInvalidConfig: true,
  input: z.object({}),
  output: () => z.object({ items: z.array(attentionItemSchema), dialogs: z.array(dialogSchema) }),
  run: (context: NotificationsContext) => ({ items: listItems(context), dialogs: listRecentDialogs(context) }),
  format: ({ items, dialogs }, style) => {
    const blocks = [
      ...dialogs.map((dialog) => formatDialog(dialog, style)),
      ...items.map((item) => formatItem(item, style)),
    ];
    return blocks.join('\n\n') || 'Nothing needs you.';
  },
});

export const attentionOperations: readonly Operation<NotificationsContext>[] = [
  { ...listOperation, name: 'attention' },
  listOperation,
  defineOperation({
    name: 'attention.answer',
    group: 'respond',
    summary: 'Answer an item on the attention list',
    example: 'thrum attention answer att-4k2m9x "Keep the old name"',
    access: 'operator',
    routing: 'explicit',
    input: z.object({
      id: z.string().describe("the item's id"),
      answer: messageTextSchema.describe("one of the item's answers, or any text for a question"),
    }),
    positionals: ['id', 'answer'],
    text: 'answer',
    output: () => z.object({ id: z.string(), outcome: z.string() }),
    run: async (context: NotificationsContext, call, { id, answer }) => ({
      id,
      outcome: await answerItem(context, call, id, answer, 'operator'),
    }),
    format: ({ outcome }) => outcome,
  }),
  defineOperation({
    name: 'attention.dismiss',
    group: 'respond',
    summary: 'Remove items from the attention list without answering them',
    example: 'thrum attention dismiss att-4k2m9x',
    access: 'operator',
    allowInvalidConfig: true,
    routing: 'explicit',
    input: z.object({
      ids: z.array(z.string()).default([]).describe('the ids of the items'),
      all: defineFlag('dismiss every item that takes no answer'),
    }),
    positionals: ['ids'],
    output: () => z.object({ dismissed: z.array(z.string()) }),
    run: async (context: NotificationsContext, call, { ids, all }) => {
      if (all === ids.length > 0) {
        throw createUsageError(
          `${all ? 'Both item ids and' : 'Neither item ids nor'} --all were specified; expected exactly one of the two.`,
          'attention.dismiss',
        );
      }
      const items = all
        ? listItems(context).filter((item) => !isAnswerable(item))
        : [...new Set(ids)].map((id) => requireItem(context, id));
      await dismissItems(context, call, items);
      return { dismissed: items.map(({ id }) => id) };
    },
    format: ({ dismissed }) => `Dismissed ${formatCount(dismissed.length, 'item')}.`,
  }),
  defineOperation({
    name: 'voice.log',
    group: 'respond',
    summary: 'Show each notification that was sent, held or suppressed, with the reason',
    example: 'thrum voice log --limit 100',
    access: 'any',
    preApproved: true,
    allowInvalidConfig: true,
    input: z.object({ limit: z.int().min(1).max(10_000).default(50).describe('the number of recent entries to show') }),
    output: () => z.object({ entries: z.array(decisionSchema) }),
    run: (context: NotificationsContext, _call, { limit }) => ({
      entries: iterateDecisions(context).take(limit).toArray().reverse(),
    }),
    format: ({ entries }, { colorize }) =>
      entries
        .map(({ at, verdict, kind, agent_id, reason, signals, text }) => {
          const fields = [at, verdict, kind, agent_id ?? 'thrum', `(${[reason, ...signals].join('; ')})`];
          return `${colorize('dim', fields.join('  '))}\n${quoteLines(text)}`;
        })
        .join('\n') || 'The notification log is empty.',
  }),
];

export const attentionStatusSection = defineStatusSection({
  name: 'attention',
  order: 0,
  output: () => z.object({ count: z.number(), items: z.array(attentionItemSchema), dialogs: z.array(dialogSchema) }),
  read: (context: NotificationsContext) => {
    const items = listItems(context);
    return { count: items.length, items: items.slice(0, MAX_STATUS_ITEM_COUNT), dialogs: listRecentDialogs(context) };
  },
  format: ({ count, items, dialogs }, style) => {
    const dialogBlocks = dialogs.map((dialog) => formatDialog(dialog, style));
    if (count === 0) return dialogBlocks.join('\n');
    const rows = items.map(({ id, kind, agent_id, text }) => [
      `  ${id}`,
      kind,
      agent_id ?? '-',
      formatSingleLine(text, 80),
    ]);
    const heading = `${style.colorize('yellow', `${formatCount(count, 'item')} for you`)} (see \`thrum attention\`)`;
    return [...dialogBlocks, heading, formatTable(rows)].join('\n');
  },
});

/**
 * Returns the open dialogs that have no attention item yet. The item is raised only after `voice.dialogAfter`, but
 * `thrum attention` lists a dialog immediately.
 */
function listRecentDialogs({ agents, attentionTable }: NotificationsContext): Dialog[] {
  return agents.table
    .list()
    .filter((agent) => isAtDialog(agent) && !attentionTable.has(getDialogItemKey(agent.id)))
    .map(({ id, waitingFor }) => ({ agent_id: id, waiting_for: waitingFor ?? '' }));
}

function formatDialog({ agent_id, waiting_for }: Dialog, { colorize }: Style): string {
  const hint = `thrum approve ${agent_id}, thrum deny ${agent_id}, or thrum tmux connect ${agent_id}`;
  const heading = colorize('yellow', `${agent_id} is at a dialog`);
  return `${heading}: ${formatSingleLine(waiting_for, 200)}\n  ${colorize('dim', hint)}`;
}

function formatItem(item: AttentionItem, { colorize, nowMs }: Style): string {
  const { id, kind, agent_id, raised_at, text, answers, machine } = item;
  const subcommand = isAnswerable(item) ? `answer ${id} <${answers.join(' or ') || 'text'}>` : `dismiss ${id}`;
  const fields = [colorize('yellow', kind), agent_id, machine && `on ${machine}`, formatAge(raised_at, nowMs)];
  return `${fields.filter(Boolean).join(', ')}\n${quoteLines(text)}\n${colorize('dim', `thrum attention ${subcommand}`)}`;
}
