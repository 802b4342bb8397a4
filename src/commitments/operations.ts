// The commands that create, read and change commitments. The commands that close a commitment are in
// report-operations.ts.
import { z } from 'zod';
import { type Call, getActorName, requireSelfOrCoordinator } from '../framework/call.ts';
import { defineFlag } from '../framework/inputs.ts';
import { defineOperation, type Operation } from '../framework/operation.ts';
import { agentNameSchema } from '../protocol/agent-names.ts';
import { createUsageError, ThrumError } from '../util/errors.ts';
import { DAY, formatTimestamp } from '../util/time.ts';
import { getTimeZone, parseTimeExpression } from '../util/time-expression.ts';
import {
  COMMITMENT_BLOCKERS,
  COMMITMENT_OWNERS,
  COMMITMENT_STATUSES,
  type CommitmentPatch,
  MAX_COMMITMENT_TEXT_LENGTH,
} from './commitment.ts';
import type { CommitmentsContext } from './context.ts';
import { addCommitment, recordProbe, transitionCommitment } from './mutations.ts';
import {
  iterateClosedCommitments,
  listTeamCommitments,
  requireCommitment,
  requireMutableCommitment,
} from './queries.ts';
import {
  buildCommitmentView,
  commitmentViewSchema,
  formatCommitment,
  formatCommitmentHistory,
  formatCommitmentTable,
} from './view.ts';

/** The input value that clears a field. */
const NONE = 'none';
const MAX_DUE_DELAY_MS = 3650 * DAY;

export const COMMON_PROPERTIES = {
  group: 'finish',
  access: 'any',
  preApproved: true,
  mcp: { tool: 'commitments' },
} as const;

export const commitmentIdSchema = z.string().describe("the commitment's id");

const isoTimeSchema = z.iso.datetime({ offset: true });

const fieldInputs = {
  agent: acceptNull(agentNameSchema).describe('the agent that it is assigned to'),
  owner: z.enum(COMMITMENT_OWNERS).optional().describe('who must act'),
  blocked_on: z.enum(COMMITMENT_BLOCKERS).optional().describe('what blocks it'),
  action_class: acceptNull(defineText(100)).describe(
    'the kind of action that needs authorization, such as prod-deploy',
  ),
  superseded_by: acceptNull(defineText(100), NONE).describe(
    'the commitment whose delivery withdraws this one, or none',
  ),
  due: acceptNull(defineText(100), NONE).describe('a duration such as 2h, a time such as "tomorrow 9am", or none'),
  note: acceptNull(defineText(1000)).describe('the question for the user, or the reason for the block'),
};

export const commitmentOperations: readonly Operation<CommitmentsContext>[] = [
  defineOperation({
    ...COMMON_PROPERTIES,
    name: 'commitment.add',
    summary: 'Record promised work, which thrum follows up until it is closed',
    example: 'thrum commitment add "Fix the flaky login test"',
    routing: 'agent',
    http: { method: 'POST', path: '/commitments' },
    input: z.object({
      text: defineText(MAX_COMMITMENT_TEXT_LENGTH).describe('the promised work'),
      ...fieldInputs,
      key: acceptNull(defineText(200)).describe('an idempotency key: if an open commitment has it, none is added'),
    }),
    positionals: ['text'],
    text: 'text',
    output: () => z.object({ ...commitmentViewSchema.shape, created: z.boolean() }),
    run: async (context: CommitmentsContext, call, { text, key, ...fields }) => {
      const patch = await parsePatch(context, call, fields);
      const agent = fields.agent ?? call.caller.agentId;
      if (agent !== undefined) requireSelfOrCoordinator(call, agent, 'commitment add');
      const { commitment, created } = addCommitment(context, { ...patch, text, key, agent, actor: getActorName(call) });
      if (!commitment.agent && commitment.owner === 'agent') {
        call.report('The commitment is not assigned to an agent. Assign one with `--agent`.');
      }
      return { ...buildCommitmentView(context, commitment), created };
    },
    format: formatCommitment,
  }),
  defineOperation({
    ...COMMON_PROPERTIES,
    name: 'commitment.list',
    summary: 'List the open commitments',
    example: 'thrum commitment list --agent api',
    allowInvalidConfig: true,
    http: { method: 'GET', path: '/commitments' },
    input: z.object({
      agent: agentNameSchema.optional().describe("list only this agent's commitments"),
      all: defineFlag('include closed commitments'),
      status: z.enum(COMMITMENT_STATUSES).optional().describe('list only commitments with this status'),
      limit: z.int().min(1).max(100_000).default(100).describe('the maximum number of closed ones, newest first'),
    }),
    output: () => z.object({ commitments: z.array(commitmentViewSchema) }),
    run: (context: CommitmentsContext, _call, { agent, all, status = all ? undefined : 'pending', limit }) => {
      const openCommitments = status === undefined || status === 'pending' ? listTeamCommitments(context, agent) : [];
      const closedCommitments =
        status === 'pending'
          ? []
          : iterateClosedCommitments(context)
              .filter((commitment) => agent === undefined || commitment.agent === agent)
              .filter((commitment) => status === undefined || commitment.status === status)
              .take(limit);
      const commitments = [...openCommitments, ...closedCommitments];
      return { commitments: commitments.map((commitment) => buildCommitmentView(context, commitment)) };
    },
    format: ({ commitments }, style) =>
      commitments.length > 0 ? formatCommitmentTable(commitments, style) : 'No commitments.',
  }),
  defineOperation({
    ...COMMON_PROPERTIES,
    name: 'commitment.show',
    summary: 'Show a commitment, its history and its next follow-up step',
    example: 'thrum commitment show cmt-4k2m9x7q1z',
    allowInvalidConfig: true,
    http: { method: 'GET', path: '/commitments/:id' },
    input: z.object({ id: commitmentIdSchema }),
    positionals: ['id'],
    output: () => commitmentViewSchema,
    run: (context: CommitmentsContext, _call, { id }) => buildCommitmentView(context, requireCommitment(context, id)),
    format: (view, style) => `${formatCommitment(view, style)}\n\n${formatCommitmentHistory(view)}`,
  }),
  defineOperation({
    ...COMMON_PROPERTIES,
    name: 'commitment.transition',
    summary: "Change a commitment's agent, owner, blocker or due time",
    example: 'thrum commitment transition cmt-4k2m9x7q1z --blocked-on user-input --note "Which region?"',
    routing: 'commitment',
    http: { method: 'POST', path: '/commitments/:id/transition' },
    input: z.object({ id: commitmentIdSchema, ...fieldInputs }),
    positionals: ['id'],
    output: () => commitmentViewSchema,
    run: async (context: CommitmentsContext, call, { id, ...fields }) => {
      const patch = await parsePatch(context, call, fields);
      const commitment = requireMutableCommitment(context, call, id);
      if (Object.values(patch).every((value) => value === undefined)) {
        const message = `No field of commitment ${id} was specified; expected at least one field to change, such as --blocked-on.`;
        throw createUsageError(message, 'commitment.transition');
      }
      if (patch.agent) requireSelfOrCoordinator(call, patch.agent, 'commitment transition');
      return buildCommitmentView(context, transitionCommitment(context, commitment, patch, getActorName(call)));
    },
    format: formatCommitment,
  }),
  defineOperation({
    ...COMMON_PROPERTIES,
    name: 'commitment.probe',
    summary: "Record that you checked a commitment's blocker",
    example: 'thrum commitment probe cmt-4k2m9x7q1z --checked "the CI run" --readiness-signal "it is green"',
    routing: 'commitment',
    http: { method: 'POST', path: '/commitments/:id/probe' },
    input: z.object({
      id: commitmentIdSchema,
      checked: defineText(500).describe('the resource that you checked'),
      readiness_signal: defineText(500).describe('the condition that ends the block'),
    }),
    positionals: ['id'],
    output: () => commitmentViewSchema,
    run: (context: CommitmentsContext, call, { id, checked, readiness_signal: readinessSignal }) => {
      const commitment = requireMutableCommitment(context, call, id);
      const probed = recordProbe(context, commitment, { checked, readinessSignal }, getActorName(call));
      return buildCommitmentView(context, probed);
    },
    format: formatCommitment,
  }),
];

function defineText(maxLength: number): z.ZodString {
  return z.string().trim().min(1, 'must not be empty').max(maxLength, `exceeds the limit of ${maxLength} characters`);
}

/**
 * Makes `schema` optional, and converts `null` to `replacement`, because a client may resubmit a record that has `null`
 * fields.
 */
function acceptNull<Schema extends z.ZodType>(
  schema: Schema,
  replacement?: string,
): z.ZodOptional<z.ZodType<z.output<Schema> | undefined>> {
  return z.preprocess((value) => (value === null ? replacement : value), schema.optional()).optional();
}

/** Converts the snake_case inputs in `fields` to the fields of a commitment. */
async function parsePatch(
  context: CommitmentsContext,
  call: Call,
  fields: z.output<z.ZodObject<typeof fieldInputs>>,
): Promise<CommitmentPatch> {
  const { agent, owner, blocked_on, action_class, superseded_by, due, note } = fields;
  return {
    agent,
    owner,
    blockedOn: blocked_on,
    actionClass: action_class,
    supersededBy: superseded_by === NONE ? null : superseded_by,
    due: due === NONE ? null : due && (await parseDueTime(context, call, due)),
    note,
  };
}

/** Returns `text` as an ISO timestamp. An ISO input may be in the past, so that a script can record overdue work. */
async function parseDueTime({ clock }: CommitmentsContext, { caller }: Call, text: string): Promise<string> {
  const dueMs = isoTimeSchema.safeParse(text).success
    ? Date.parse(text)
    : await parseTimeExpression(text, getTimeZone(caller.env), clock.now());
  if (dueMs - clock.now() <= MAX_DUE_DELAY_MS) return formatTimestamp(dueMs);
  throw new ThrumError('usage', `--due must be within ten years; got "${text}".`, 'Specify an earlier time.');
}
