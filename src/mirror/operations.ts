import { z } from 'zod';
import { defineFlag } from '../framework/inputs.ts';
import { defineStatusSection } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { ThrumError } from '../util/errors.ts';
import { formatTable } from '../util/table.ts';
import { formatCount, formatList, formatSingleLine } from '../util/text.ts';
import { formatAge } from '../util/time.ts';
import {
  deletionSideSchema,
  findReplicator,
  ITEM_KIND_LABELS,
  type ItemRecord,
  type ItemRef,
  itemRefSchema,
  type MirrorContext,
  stashEntrySchema,
} from './context.ts';
import type { MirrorReplicator } from './replicator.ts';

const MAX_PRINTED_ROW_COUNT = 10;

const stashIdSchema = z.object({ id: z.string().describe("the entry's id, as `thrum stash list` shows it") });
const stashViewSchema = stashEntrySchema.extend({ path: z.string(), restore: z.string() });
const deletionSchema = itemRefSchema.extend({ deleted: deletionSideSchema });

export const mirrorOperations: readonly Operation<MirrorContext>[] = [
  defineOperation({
    name: 'confirm',
    group: 'memory',
    summary: 'Apply mirror deletions that are pending confirmation (more than 10 in a minute)',
    example: 'thrum confirm',
    access: 'operator',
    input: z.object({ refuse: defineFlag('restore the deleted items instead') }),
    output: () => z.object({ confirmed: z.boolean(), deletions: z.array(deletionSchema) }),
    run: async (context: MirrorContext, _call, { refuse }) => {
      const items = await requireReplicator(context).resolvePendingDeletions(!refuse);
      if (items.length > 0) return { confirmed: !refuse, deletions: items.map(buildDeletionView) };
      throw new ThrumError(
        'nothing_to_confirm',
        'No mirror deletions are pending confirmation on this machine.',
        'See `thrum status`.',
      );
    },
    format: ({ confirmed, deletions }) =>
      `${confirmed ? 'Confirmed' : 'Refused'} ${formatCount(deletions.length, 'deletion')}: ${formatItemNames(deletions)}.`,
  }),
  defineOperation({
    name: 'stash.list',
    group: 'memory',
    summary: 'List the losing versions of sync conflicts',
    example: 'thrum stash list',
    access: 'any',
    preApproved: true,
    input: z.object({ all: defineFlag('include the versions that were replaced or deleted without a conflict') }),
    output: () => z.object({ stash: z.array(stashViewSchema) }),
    run: async (context: MirrorContext, _call, { all }) => {
      await findReplicator(context)?.stashLateWrites();
      return { stash: await listStashViews(context, all) };
    },
    format: ({ stash }, { nowMs }) =>
      formatTable(stash.map((entry) => [entry.id, formatItem(entry), formatAge(entry.at, nowMs), entry.path])) ||
      'Nothing is stashed.',
  }),
  defineOperation({
    name: 'stash.restore',
    group: 'memory',
    summary: 'Restore the losing version of a sync conflict on all machines; stash the current version',
    example: 'thrum stash restore from-laptop.3f9a01c2.plan.md',
    access: 'operator',
    input: stashIdSchema,
    positionals: ['id'],
    output: () => stashEntrySchema.extend({ replaced: z.string().nullable() }),
    run: (context: MirrorContext, _call, { id }) => requireReplicator(context).restoreStashEntry(id),
    format: (entry) =>
      `Restored ${entry.side}'s version of the ${formatItem(entry)}.${entry.replaced ? ` The previous version is stashed as ${entry.replaced}.` : ''}`,
  }),
  defineOperation({
    name: 'stash.drop',
    group: 'memory',
    summary: 'Delete a stashed version',
    example: 'thrum stash drop from-laptop.3f9a01c2.plan.md',
    access: 'operator',
    input: stashIdSchema,
    positionals: ['id'],
    output: () => stashEntrySchema,
    run: async (context: MirrorContext, _call, { id }) => (await import('./stash.ts')).deleteStashEntry(context, id),
    format: (entry) => `Dropped ${entry.side}'s version of the ${formatItem(entry)}.`,
  }),
];

export const mirrorStatusSection = defineStatusSection({
  name: 'mirror',
  order: 41,
  output: () =>
    z
      .object({
        stash: z.array(stashViewSchema),
        held_deletions: z.array(deletionSchema),
        refused: z.array(itemRefSchema.extend({ machine: z.string(), why: z.string() })),
        refused_total: z.number(),
      })
      .optional(),
  read: async (context: MirrorContext) => {
    const replicator = findReplicator(context);
    if (!replicator) return undefined;
    const stash = await listStashViews(context, false);
    return {
      stash,
      held_deletions: replicator.listPendingDeletions().map(buildDeletionView),
      ...replicator.listRejections(),
    };
  },
  format: (status, { colorize }) => {
    if (!status) return '';
    const { stash, held_deletions, refused, refused_total } = status;
    const deletionLines = deletionSideSchema.options.flatMap((side) => {
      const deletions = held_deletions.filter(({ deleted }) => deleted === side);
      const summary = `${formatCount(deletions.length, 'deletion')} made ${side}: ${formatItemNames(deletions)}`;
      return deletions.length > 0
        ? `Holding ${summary}. Run \`thrum confirm\`, or \`thrum confirm --refuse\` to undo.`
        : [];
    });
    const formatOverflow = (count: number, suffix: string): string[] =>
      count > 0 ? [`and ${count} more ${suffix}`] : [];
    const lines = [
      ...deletionLines,
      ...stash
        .slice(0, MAX_PRINTED_ROW_COUNT)
        .map((entry) => `Both sides changed the ${formatItem(entry)}. To restore ${entry.side}'s: ${entry.restore}`),
      ...formatOverflow(stash.length - MAX_PRINTED_ROW_COUNT, 'stashed, in `thrum stash list`'),
      ...refused
        .slice(0, MAX_PRINTED_ROW_COUNT)
        .map(
          (rejection) =>
            `${rejection.machine} refuses the ${formatItem(rejection)}. ${formatSingleLine(rejection.why, 300)}`,
        ),
      ...formatOverflow(
        refused_total - Math.min(refused.length, MAX_PRINTED_ROW_COUNT),
        'refused; see `thrum status --json`',
      ),
    ];
    return lines.length > 0 ? ['Mirror:', ...lines.map((line) => `  ${colorize('yellow', line)}`)].join('\n') : '';
  },
});

function requireReplicator(context: MirrorContext): MirrorReplicator {
  const replicator = findReplicator(context);
  if (replicator) return replicator;
  throw new ThrumError(
    'no_machines',
    'Nothing is mirrored, because thrum.config.ts has no `machines` key.',
    'See docs/mirror.md.',
  );
}

/** Returns the stash entries, newest first. `includeReplaced` adds the versions that were displaced without a conflict. */
async function listStashViews(
  context: MirrorContext,
  includeReplaced: boolean,
): Promise<z.output<typeof stashViewSchema>[]> {
  const { getStashPath, listReplacedVersions } = await import('./stash.ts');
  return [...context.stashTable.list(), ...(includeReplaced ? listReplacedVersions(context) : [])]
    .sort((left, right) => right.at.localeCompare(left.at))
    .map((entry) => ({ ...entry, path: getStashPath(context, entry.id), restore: `thrum stash restore ${entry.id}` }));
}

function buildDeletionView({ kind, name, held }: ItemRecord): z.output<typeof deletionSchema> {
  return { kind, name, deleted: held === 'here' ? 'here' : 'elsewhere' };
}

function formatItem({ kind, name }: ItemRef): string {
  if (name === '.') return `directory of ${ITEM_KIND_LABELS[kind]}s`;
  return kind === 'state' ? ITEM_KIND_LABELS.state : `${ITEM_KIND_LABELS[kind]} ${formatSingleLine(name)}`;
}

function formatItemNames(items: readonly ItemRef[]): string {
  return formatList(
    items.map(({ name }) => formatSingleLine(name, 80)),
    5,
  );
}
