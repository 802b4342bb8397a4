// `thrum status`, which joins the status sections of all modules, and its one-line form.
import { z } from 'zod';
import type { Call } from '../framework/call.ts';
import type { Style } from '../framework/command-output.ts';
import { defineFlag, durationSchema } from '../framework/inputs.ts';
import { defineStatusSection, type ModuleDefinition, type StatusSection } from '../framework/module.ts';
import { defineOperation } from '../framework/operation.ts';
import { createUsageError, serializeError } from '../util/errors.ts';
import { getCurrentBuild } from '../util/installation.ts';
import { formatSingleLine } from '../util/text.ts';
import {
  formatHistory,
  formatStatusLine,
  historySchema,
  readHistory,
  readStatusLine,
  type StatusContext,
  statusLineSchema,
} from './status-summaries.ts';

/**
 * The data of each section, keyed by section name. `unreadable` has the error message of each section that could not be
 * read.
 */
type FullStatus = Record<string, unknown> & { unreadable: Record<string, string> };

const supervisorSection = defineStatusSection({
  name: 'supervisor',
  order: 100,
  output: () =>
    z.object({
      running: z.boolean(),
      pid: z.number(),
      version: z.string(),
      root: z.string(),
      home: z.string(),
      notices: z.array(z.string()),
    }),
  read: ({ root, stateDirectory, store }: StatusContext) => ({
    running: true,
    pid: process.pid,
    version: getCurrentBuild().version,
    root,
    home: stateDirectory,
    notices: store.notices,
  }),
  format: ({ pid, version, root, notices }, { colorize }) =>
    [
      ...notices.map((notice) => colorize('yellow', notice)),
      colorize('dim', `thrum ${version}, pid ${pid}, in ${root}`),
    ].join('\n'),
});

/**
 * The section for `--since`. It has no `read` function, because it needs the option's value, so the operation reads the
 * history directly.
 */
const historySection = { name: 'since', order: 5, output: () => historySchema, format: formatHistory };

/** Returns the definition of the `status` operation, which reports `moduleSections` and the supervisor's own. */
export function defineStatus(moduleSections: readonly StatusSection<never>[]): ModuleDefinition<StatusContext> {
  const allSections: Omit<StatusSection<never>, 'read'>[] = [...moduleSections, supervisorSection, historySection];
  const sections = allSections.toSorted((left, right) => left.order - right.order);

  async function readFullStatus(context: StatusContext, call: Call, sinceMs: number | undefined): Promise<FullStatus> {
    const readers = new Map(context.listModules().flatMap(({ statusReaders }) => [...statusReaders]));
    if (sinceMs !== undefined) readers.set(historySection.name, () => readHistory(context, sinceMs));
    const dataByName: Record<string, unknown> = {};
    const unreadable: Record<string, string> = {};
    for (const { name } of sections) {
      try {
        dataByName[name] = await readers.get(name)?.(call);
      } catch (error) {
        unreadable[name] = serializeError(error).message;
      }
    }
    return { ...dataByName, unreadable };
  }

  function formatFullStatus(status: FullStatus, style: Style): string {
    const texts = sections.map(({ name, format }) => {
      const failure = status.unreadable[name];
      if (failure !== undefined) return `${name} could not be read: ${formatSingleLine(failure)}`;
      return status[name] === undefined ? '' : format(status[name], style);
    });
    return texts.filter(Boolean).join('\n\n');
  }

  function buildFullStatusSchema(): z.ZodType<FullStatus> {
    const shape = Object.fromEntries(sections.map(({ name, output }) => [name, output().optional()]));
    return z.object({ ...shape, unreadable: z.record(z.string(), z.string()) });
  }

  const statusOperation = defineOperation({
    name: 'status',
    group: 'inspect',
    summary: 'Show the agents, and everything that needs your attention',
    example: 'thrum status --since 8h',
    access: 'any',
    preApproved: true,
    input: z.object({
      since: durationSchema.optional().describe('also summarize what happened in this period, such as 8h'),
      line: defineFlag('print one short line, for a tmux status bar'),
      watch: defineFlag('keep the output up to date until Ctrl-C'),
    }),
    output: () => z.union([buildFullStatusSchema(), statusLineSchema]),
    run: async (context: StatusContext, call, { since, line, watch }) => {
      if (watch)
        throw createUsageError(
          '--watch is available only on the command line; a program should subscribe to the feed.',
          'feed',
        );
      if (line && since !== undefined)
        throw createUsageError('Both --line and --since are set; expected at most one.', 'status');
      return line ? readStatusLine(context) : readFullStatus(context, call, since);
    },
    format: (status, style) => ('unreadable' in status ? formatFullStatus(status, style) : formatStatusLine(status)),
  });
  return { operations: [statusOperation], statusSections: [supervisorSection] };
}
