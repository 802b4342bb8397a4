import { z } from 'zod';
import type { Style } from '../framework/command-output.ts';
import { defineFlag } from '../framework/inputs.ts';
import { defineStatusSection } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { formatTable } from '../util/table.ts';
import { formatCount, formatList, formatSingleLine } from '../util/text.ts';
import { formatAge } from '../util/time.ts';
import { machineNameSchema } from './config.ts';
import type { ClusterContext } from './context.ts';

const clusterOverviewSchema = z
  .object({
    team: z.string(),
    name: z.string().describe('the name of this machine'),
    connected: z.boolean(),
    problem: z.string().nullable().describe('the reason why this machine is disconnected'),
    lease_holder: z.string().nullable(),
    machines: z.array(
      z.object({
        name: z.string(),
        self: z.boolean(),
        present: z.boolean(),
        last_heard: z.string().nullable(),
        holds_lease: z.boolean(),
      }),
    ),
    waiting: z.record(z.string(), z.number()).describe('by kind, the number of records that are not yet published'),
    notices: z.array(z.string()),
    dropped: z.number().describe('the number of invalid records received from other machines since the join'),
  })
  .meta({ id: 'ClusterOverview' });

export type ClusterOverview = z.output<typeof clusterOverviewSchema>;

export const clusterOperations: readonly Operation<ClusterContext>[] = [
  defineOperation({
    name: 'machines',
    group: 'inspect',
    summary: "List the team's machines with their last heartbeat and the holder of the leader lease",
    example: 'thrum machines',
    access: 'any',
    input: z.object({}),
    output: () => clusterOverviewSchema,
    run: async (context: ClusterContext) => (await context.membership.requireCluster()).buildOverview(),
    format: (overview, style) => {
      const rows = overview.machines.map(({ name, self, present, last_heard, holds_lease }) => [
        name,
        self ? 'local' : present ? 'online' : 'offline',
        self || !last_heard ? '-' : formatAge(last_heard, style.nowMs),
        holds_lease ? 'leader' : '',
      ]);
      const table = formatTable([['MACHINE', 'STATE', 'LAST SEEN', 'LEASE'], ...rows]);
      return [table, ...formatWarnings(overview, style)].join('\n');
    },
    getExitCode: ({ connected }) => (connected ? 0 : 1),
  }),
  defineOperation({
    name: 'machines.forget',
    group: 'inspect',
    summary: 'Remove a permanently offline machine from the team',
    example: 'thrum machines forget old-laptop',
    access: 'operator',
    input: z.object({ name: machineNameSchema, force: defineFlag('remove the machine even if it still owns agents') }),
    output: () => z.object({ name: z.string(), agents: z.array(z.string()), commitments: z.number() }),
    positionals: ['name'],
    run: async (context: ClusterContext, _call, { name, force }) => {
      const cluster = await context.membership.requireCluster();
      return { name, ...(await cluster.forgetMachine(name, force)) };
    },
    format: ({ name, agents, commitments }) =>
      [
        `Removed ${name} from the team.`,
        ...(agents.length > 0 ? [`It owned ${formatList(agents)}.`] : []),
        ...(commitments > 0 ? [`This machine has taken over its ${formatCount(commitments, 'open commitment')}.`] : []),
      ].join(' '),
  }),
];

export const machinesStatusSection = defineStatusSection({
  name: 'machines',
  order: 40,
  output: () => clusterOverviewSchema.optional(),
  read: (context: ClusterContext) => context.membership.cluster?.buildOverview(),
  format: (overview, style) => {
    if (!overview) return '';
    const { team, name, machines, lease_holder } = overview;
    const onlineCount = machines.filter(({ present }) => present).length;
    const leaderClause = lease_holder ? `; the leader is ${lease_holder}` : '';
    const summary = `This is ${name}, in the team ${team}: ${onlineCount} of ${formatCount(machines.length, 'machine')} online${leaderClause}.`;
    return [summary, ...formatWarnings(overview, style)].join('\n');
  },
});

function formatWarnings({ connected, problem, waiting, notices, dropped }: ClusterOverview, style: Style): string[] {
  const pendingCounts = Object.entries(waiting).map(([noun, count]) => formatCount(count, noun));
  const warnings = [
    ...(pendingCounts.length > 0 ? [`Waiting to sync: ${pendingCounts.join(', ')}.`] : []),
    ...notices.map((notice) => formatSingleLine(notice, 1000)),
    ...(dropped > 0
      ? [`Rejected ${formatCount(dropped, 'invalid record')} from other machines; see \`thrum daemon logs\`.`]
      : []),
  ].map((warning) => style.colorize('yellow', warning));
  if (connected) return warnings;
  return [style.colorize('red', problem ? `Disconnected from NATS. ${problem}` : 'Connecting to NATS.'), ...warnings];
}
