import { z } from 'zod';
import type { Call } from '../framework/call.ts';
import { defineFlag } from '../framework/inputs.ts';
import { defineOperation } from '../framework/operation.ts';
import {
  AGENT_CLIS,
  formatStandardHookAnswer,
  parseStandardHookPayload,
  type RuntimeEvent,
  STANDARD_HOOK_OUTPUT_LIMIT,
} from '../runtimes/index.ts';
import { createUsageError } from '../util/errors.ts';
import { type InstallDependencies, type InstallResult, type InstallStep, installResultSchema } from './context.ts';

const RUNTIME_NAMES = AGENT_CLIS.map(({ name }) => name);
const PAST_TENSES = { create: 'created', change: 'changed', remove: 'removed', leave: 'skipped' };

export const installOperation = defineOperation({
  name: 'install',
  group: 'setup',
  summary: 'Add AGENTS.md, slash commands and hooks, to brief sessions that thrum did not launch',
  example: 'thrum install --yes',
  access: 'operator',
  input: z.object({
    yes: defineFlag('write without confirmation'),
    runtime: z
      .array(z.enum(RUNTIME_NAMES))
      .default([])
      .describe(`install only for this runtime (${RUNTIME_NAMES.join(', ')}); can be repeated`),
  }),
  output: () => installResultSchema,
  run: async (context: InstallDependencies, call, { yes, runtime }) => {
    const { checkout, steps, apply } = await (await import('./plan.ts')).planInstall(context, call, runtime);
    return { checkout, steps, pending: !yes && hasChanges(steps), backup_directory: yes ? apply() : null };
  },
  format: (result) => {
    if (result.pending)
      return `${formatInstallPlan(result)}\n\nNothing was written. \`thrum install --yes\` writes it.`;
    const conclusion = hasChanges(result.steps)
      ? 'Installed. `thrum uninstall` reverses it.'
      : 'There is nothing to change.';
    return formatAppliedSteps(result, conclusion);
  },
  getExitCode: ({ pending }) => (pending ? 1 : 0),
});

export const installOperations = [
  defineOperation({
    name: 'prime.hook',
    group: 'agent',
    summary: 'For the hooks of `thrum install`: answer a SessionStart or PreToolUse event',
    example: `echo '{"hook_event_name": "SessionStart"}' | thrum prime hook -`,
    access: 'any',
    allowInvalidConfig: true,
    input: z.object({
      payload: z.string().describe('the JSON of the hook event'),
      part: z
        .int()
        .min(0)
        .optional()
        .describe('the index of the chunk to print, for a runtime that limits hook output'),
    }),
    text: 'payload',
    output: () => z.object({ answer: z.string() }),
    run: async (context: InstallDependencies, call, { payload, part }) => {
      const event = parseEvent(payload, context.clock.now());
      // An agent that thrum launched is briefed through its own hooks.
      const text =
        event && call.caller.kind === 'operator' ? await buildBriefing(context, call, event, part) : undefined;
      return { answer: event && text ? formatStandardHookAnswer(event, { context: text }) : '' };
    },
    format: ({ answer }) => answer,
  }),
  installOperation,
  defineOperation({
    name: 'uninstall',
    group: 'setup',
    summary: 'Remove what `thrum install` wrote, and keep all other content',
    example: 'thrum uninstall',
    access: 'operator',
    allowInvalidConfig: true,
    input: z.object({ yes: defineFlag('has no effect: uninstall never asks for confirmation') }),
    output: () => installResultSchema,
    run: async (context: InstallDependencies, call) => {
      const { checkout, steps, apply } = (await import('./plan.ts')).planUninstall(context, call);
      return { checkout, steps, pending: false, backup_directory: apply() };
    },
    format: (result) =>
      formatAppliedSteps(result, hasChanges(result.steps) ? 'Uninstalled.' : 'Nothing here is from `thrum install`.'),
  }),
];

/** Formats the steps of a plan that has not been applied. */
export function formatInstallPlan({ checkout, steps }: InstallResult): string {
  const rows = steps.map(({ action, path, detail }) => `${action} ${path}\n${detail.replace(/^(?=.)/gm, '    ')}`);
  return [`In ${checkout}, thrum will:`, ...rows].join('\n');
}

function formatAppliedSteps({ steps, backup_directory }: InstallResult, conclusion: string): string {
  const rows = steps.map(
    ({ action, path, detail }) => `${PAST_TENSES[action]} ${path}${action === 'leave' ? `: ${detail}` : ''}`,
  );
  if (backup_directory) rows.push(`The previous versions are in ${backup_directory}.`);
  return [...rows, conclusion].join('\n');
}

function hasChanges(steps: readonly InstallStep[]): boolean {
  return steps.some(({ action }) => action !== 'leave');
}

function parseEvent(payload: string, nowMs: number): RuntimeEvent | undefined {
  try {
    return parseStandardHookPayload(JSON.parse(payload), { launchDirectory: undefined, env: undefined, nowMs });
  } catch {
    throw createUsageError(
      'The payload is not a valid hook event; expected a JSON object with the string property "hook_event_name".',
      'prime.hook',
    );
  }
}

/** Returns the briefing for `event`, or only its chunk `chunkIndex` if that is defined. */
async function buildBriefing(
  { agents, briefing }: InstallDependencies,
  call: Call,
  event: RuntimeEvent,
  chunkIndex: number | undefined,
): Promise<string | undefined> {
  const worktreeAgent = agents.findCallerAgent(call);
  // A user's session in the worktree of a launched agent is not that agent, and must not consume its mail.
  const reader = { agent: worktreeAgent?.launch ? undefined : worktreeAgent, checkout: agents.resolveCheckout(call) };
  const conversationId = `${reader.checkout} ${event.conversation}`;
  if (event.type === 'tool' && event.use.kind === 'edit') {
    return briefing.buildEditBriefing(reader, conversationId, event.use.files);
  }
  if (event.type !== 'ready' && event.type !== 'contextReset') return undefined;
  briefing.clearEditHistory(conversationId);
  const scope = { ...reader, trigger: event.type === 'ready' ? 'start' : 'compact', peek: false } as const;
  if (chunkIndex === undefined) return briefing.buildHookBriefing(scope);
  return briefing.getHookChunk(scope, {
    readerId: conversationId,
    index: chunkIndex,
    limit: STANDARD_HOOK_OUTPUT_LIMIT,
  });
}
