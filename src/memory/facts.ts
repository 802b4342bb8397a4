// Team facts are measured values that go stale after a configured age. The `state` commands read and write them.
import { z } from 'zod';
import { type Call, getActorName } from '../framework/call.ts';
import type { Style } from '../framework/command-output.ts';
import { defineEvent } from '../framework/module.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { ThrumError } from '../util/errors.ts';
import { generateId } from '../util/ids.ts';
import { suggestNames } from '../util/suggest-names.ts';
import { formatTable } from '../util/table.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatDuration, formatTimestamp, getTimestamp } from '../util/time.ts';
import { getTimeZone, parseTimeExpression } from '../util/time-expression.ts';
import type { MemoryContext } from './context.ts';
import { moderateFields, type TextFields } from './moderation.ts';
import { defineLimit, defineShortText, overrideSchema, PRE_APPROVED, reasonSchema } from './schemas.ts';

export const FACT_KINDS = ['deploy_state', 'topology', 'worktree', 'agent_pool', 'ruling', 'personal_state'] as const;

const factViewSchema = z
  .object({
    key: z.string(),
    id: z.string(),
    kind: z.enum(FACT_KINDS),
    scope: z.string(),
    value: z.string().nullable().describe('null for a deletion in the history'),
    as_of: z.string(),
    established_by: z.string(),
    recorded_at: z.string(),
    reason: z.string().nullable(),
    overridden: z.boolean().describe('the operator wrote it despite a never-store rule'),
    stale: z.boolean(),
    age_ms: z.number(),
    stale_after_ms: z.number(),
  })
  .meta({ id: 'TeamFact' });

type FactView = z.output<typeof factViewSchema>;
/** One stored version of a team fact. */
export type Fact = Omit<FactView, 'key' | 'stale' | 'age_ms' | 'stale_after_ms'>;
type FactMetadata = Pick<Fact, 'id' | 'established_by' | 'recorded_at' | 'overridden'>;

export const factChangedEvent = defineEvent('state.changed', 'A team fact was set or deleted', { key: z.string() });

const factKeySchema = defineShortText('KIND:SCOPE', 400);

export const factOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    ...PRE_APPROVED,
    name: 'state.set',
    summary: 'Record a measured fact that will go stale',
    example: 'thrum state set --kind deploy_state --scope staging --value "runs 4f2a9c1"',
    input: z.object({
      kind: z.enum(FACT_KINDS),
      scope: defineShortText('the subject of the fact'),
      value: defineShortText('the measured value', 10_000),
      as_of: defineShortText('the time of the measurement; by default now').optional(),
      reason: reasonSchema.optional(),
      override: overrideSchema,
    }),
    text: 'value',
    output: () => factViewSchema,
    run: async (context: MemoryContext, call, { kind, scope, value, reason, ...input }) => {
      const asOfMs = input.as_of
        ? await parseTimeExpression(input.as_of, getTimeZone(call.caller.env), context.clock.now(), 'past')
        : context.clock.now();
      const as_of = formatTimestamp(asOfMs);
      const metadata = await moderateFact(context, call, { scope, value, reason }, input.override);
      const fact: Fact = { ...metadata, kind, scope, value, as_of, reason: reason ?? null };
      const previousFact = context.factTable.get(getFactKey(fact));
      if (previousFact && previousFact.as_of > as_of) {
        call.report(`The value as of ${as_of} replaces a newer measurement, as of ${previousFact.as_of}.`);
      }
      replaceFact(context, getFactKey(fact), fact);
      return buildFactView(context, fact);
    },
    format: (fact, style) => formatFacts([fact], style),
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'state.get',
    summary: 'Print a team fact, and whether it is stale',
    example: 'thrum state get deploy_state:staging',
    input: z.object({ key: factKeySchema }),
    positionals: ['key'],
    output: () => factViewSchema,
    run: (context: MemoryContext, _, { key }) => buildFactView(context, requireFact(context, key)),
    format: (fact, style) => `${style.text(fact.value ?? '')}\n(${formatFactAge(fact)}, as of ${fact.as_of})`,
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'state.list',
    summary: 'List the team facts, newest first',
    example: 'thrum state list --kind deploy_state',
    input: z.object({ kind: z.enum(FACT_KINDS).optional() }),
    output: () => z.object({ facts: z.array(factViewSchema) }),
    run: (context: MemoryContext, _, { kind }) => ({
      facts: listCurrentFacts(context).filter((fact) => !kind || fact.kind === kind),
    }),
    format: ({ facts }, style) => formatFacts(facts, style) || 'No team fact matches.',
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'state.history',
    summary: 'List the current and previous values of team facts, newest first',
    example: 'thrum state history deploy_state:staging',
    input: z.object({ key: factKeySchema.optional(), limit: defineLimit(20) }),
    positionals: ['key'],
    output: () => z.object({ history: z.array(factViewSchema) }),
    run: (context: MemoryContext, _, { key, limit }) => {
      const matchesKey = (fact: Fact): boolean => key === undefined || getFactKey(fact) === key;
      const versions = [
        ...context.factTable.list().filter(matchesKey),
        ...context.factArchive.listNewest(limit, matchesKey),
      ];
      // After a crash, one version can be in both the table and the archive.
      const uniqueVersions = [...new Map(versions.map((fact) => [fact.id, fact])).values()];
      uniqueVersions.sort((a, b) => b.recorded_at.localeCompare(a.recorded_at));
      return { history: uniqueVersions.slice(0, limit).map((fact) => buildFactView(context, fact)) };
    },
    format: ({ history }, style) => formatFacts(history, style) || 'No current or previous team fact matches.',
  }),
  defineOperation({
    ...PRE_APPROVED,
    name: 'state.delete',
    summary: 'Delete a team fact, and keep its history',
    example: 'thrum state delete deploy_state:staging',
    input: z.object({ key: factKeySchema, reason: reasonSchema.optional(), override: overrideSchema }),
    positionals: ['key'],
    output: () => z.object({ key: z.string(), deleted: z.boolean() }),
    run: async (context: MemoryContext, call, { key, reason, override }) => {
      const metadata = await moderateFact(context, call, { reason }, override);
      const fact = requireFact(context, key);
      replaceFact(context, key, null);
      archiveDeletion(context, fact, metadata, reason ?? null);
      return { key, deleted: true };
    },
    format: ({ key }) => `Deleted ${formatSingleLine(key)}.`,
  }),
];

export function getFactKey({ kind, scope }: Pick<Fact, 'kind' | 'scope'>): string {
  return `${kind}:${scope}`;
}

/** Returns the current version of each fact, newest first. */
export function listCurrentFacts(context: MemoryContext): FactView[] {
  const facts = context.factTable.list().map((fact) => buildFactView(context, fact));
  return facts.sort((a, b) => a.age_ms - b.age_ms);
}

export function formatFactAge({ stale, age_ms, established_by }: FactView): string {
  return `${stale ? 'STALE' : 'fresh'}, ${formatDuration(age_ms)} old, from ${established_by}`;
}

/** Stores `fact` from another machine under `key`. If `fact` is `null`, records a deletion by `actor`. */
export function applyReplicatedFact(context: MemoryContext, key: string, fact: Fact | null, actor: string): void {
  const previousFact = context.factTable.get(key);
  replaceFact(context, key, fact);
  if (!fact && previousFact) archiveDeletion(context, previousFact, createFactMetadata(context, actor, false), null);
}

/** Archives the current version of `key`, and then stores `fact`, or deletes the row if `fact` is `null`. */
function replaceFact({ store, factTable, factArchive }: MemoryContext, key: string, fact: Fact | null): void {
  const previousFact = factTable.get(key);
  if (previousFact) factArchive.append([previousFact]);
  store.transact((transaction) => {
    if (fact) factTable.put(transaction, key, fact);
    else factTable.delete(transaction, key);
    transaction.emit(factChangedEvent, { key });
  });
}

function archiveDeletion(
  context: MemoryContext,
  { kind, scope }: Fact,
  metadata: FactMetadata,
  reason: string | null,
): void {
  context.factArchive.append([{ ...metadata, kind, scope, value: null, as_of: metadata.recorded_at, reason }]);
}

/** Throws if `fields` contain a secret or a denied term. Returns the metadata for the caller's write. */
async function moderateFact(
  context: MemoryContext,
  call: Call,
  fields: TextFields,
  override: boolean,
): Promise<FactMetadata> {
  const denyRules = (await context.noteLoader.openExistingLibrary())?.listDenyRules() ?? [];
  return createFactMetadata(context, getActorName(call), moderateFields(call, denyRules, fields, override));
}

function createFactMetadata({ clock }: MemoryContext, actor: string, overridden: boolean): FactMetadata {
  return { id: generateId(), established_by: actor, recorded_at: getTimestamp(clock), overridden };
}

function requireFact({ factTable }: MemoryContext, key: string): Fact {
  const fact = factTable.get(key);
  if (fact) return fact;
  const similarKeys = suggestNames(key, factTable.listIds());
  const hint =
    similarKeys.length > 0 ? `Did you mean ${formatSingleLine(similarKeys.join(' or '))}?` : 'See `thrum state list`.';
  throw new ThrumError('unknown_fact', `No team fact has the key "${formatSingleLine(key)}".`, hint);
}

function buildFactView({ config, clock }: MemoryContext, fact: Fact): FactView {
  const age_ms = Math.max(0, clock.now() - Date.parse(fact.as_of));
  const stale_after_ms = config.current.staleAfter[fact.kind];
  return { key: getFactKey(fact), ...fact, stale: age_ms > stale_after_ms, age_ms, stale_after_ms };
}

function formatFacts(facts: readonly FactView[], style: Style): string {
  return formatTable(
    facts.map((fact) => [
      formatSingleLine(fact.key),
      style.colorize(fact.stale ? 'yellow' : 'dim', formatFactAge(fact)),
      (fact.overridden ? '[boundary overridden] ' : '') + formatSingleLine(fact.value ?? '(deleted)'),
    ]),
  );
}
