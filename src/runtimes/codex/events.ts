// Derives runtime events from Codex's hook payloads and from its transcript, which Codex calls a rollout.
import { resolve } from 'node:path';
import { z } from 'zod';
import { SECOND } from '../../util/time.ts';
import { listPatchedFiles, optionalTextSchema, parseMcpToolName } from '../hook-formats.ts';
import { getTranscriptSize, readLaunchState, readTranscriptEntries, updateLaunchState } from '../launch-files.ts';
import type { HookSource, RunningLaunch, RuntimeEvent, ToolUse, TurnEnd } from '../runtime.ts';
import { AGENT_PROGRAM } from './config.ts';

export interface LaunchState {
  startsIdle: boolean;
  /** The id of the conversation that received the latest prompt. */
  session: string;
  /** The path of that conversation's transcript. */
  rollout: string | undefined;
  /** The size of the transcript in bytes at the latest prompt. */
  turnStart: number;
}

const hookPayloadSchema = z.object({
  hook_event_name: z.string(),
  session_id: z.string(),
  agent_id: optionalTextSchema,
  transcript_path: optionalTextSchema,
  cwd: z.string(),
  source: optionalTextSchema,
  prompt: optionalTextSchema,
  last_assistant_message: optionalTextSchema,
  tool_name: z.string().catch(''),
  tool_input: z.record(z.string(), z.unknown()).catch({}),
});
type HookPayload = z.output<typeof hookPayloadSchema>;

const tokenUsageSchema = z.object({ total_tokens: z.number() });
const rateLimitSchema = z.object({ used_percent: z.number(), resets_at: z.number() }).nullish().catch(undefined);
const tokenCountEntrySchema = z.object({
  payload: z.object({
    type: z.literal('token_count'),
    info: z
      .object({
        total_token_usage: tokenUsageSchema,
        last_token_usage: tokenUsageSchema,
        model_context_window: z.number().nullish(),
      })
      .nullish(),
    rate_limits: z.object({ primary: rateLimitSchema, secondary: rateLimitSchema }).nullish(),
  }),
});
const failedTurnEntrySchema = z.object({
  payload: z.object({
    type: z.literal('task_complete'),
    error: z.object({ message: z.string(), codex_error_info: z.unknown() }),
  }),
});

export function parseHookPayload(payload: unknown, { launchDirectory }: HookSource): RuntimeEvent | undefined {
  const hook = hookPayloadSchema.parse(payload);
  if (hook.hook_event_name === 'PreToolUse') return { type: 'tool', use: parseToolUse(hook) };
  if (hook.hook_event_name === 'PermissionRequest') return { type: 'waiting', asks: formatPermissionRequest(hook) };
  // `agent_id` marks a sub-agent, whose turns do not change the activity of the agent.
  return hook.agent_id ? undefined : convertToEvent(hook, launchDirectory);
}

/** Returns the end of a turn that failed with an API error, for which Codex fires no hook. */
export function findMissedTurnEnd({ launchDirectory }: RunningLaunch): TurnEnd | undefined {
  const { rollout, turnStart } = readLaunchState<LaunchState>(launchDirectory);
  const error = readTranscriptEntries(rollout, failedTurnEntrySchema, turnStart).at(-1)?.payload.error;
  if (!error) return undefined;
  const limit = error.codex_error_info === 'usage_limit_exceeded' ? { resetsAt: readResetTime(rollout) } : undefined;
  return { type: 'stop', error: error.message, limit };
}

function convertToEvent(hook: HookPayload, launchDirectory: string | undefined): RuntimeEvent | undefined {
  const { transcript_path: rollout, session_id: session } = hook;
  switch (hook.hook_event_name) {
    case 'SessionStart':
      // SessionStart fires with the first prompt. Only the first conversation of a launch receives the launch briefing.
      return readLaunchState<LaunchState>(launchDirectory).session ||
        hook.source === 'compact' ||
        hook.source === 'clear'
        ? { type: 'contextReset' }
        : { type: 'ready', activity: 'working' };
    case 'UserPromptSubmit':
      updateLaunchState<LaunchState>(launchDirectory, { session, rollout, turnStart: getTranscriptSize(rollout) });
      // Only this event reports the conversation id, because Codex cannot resume a conversation that has had no prompt.
      return { type: 'prompt', prompt: hook.prompt ?? '', conversation: session };
    case 'Stop':
      return { type: 'stop', reply: hook.last_assistant_message, ...readTokenUsage(rollout) };
    case 'Interrupt':
      return { type: 'stop', error: 'interrupted' };
    case 'PreCompact':
      return { type: 'compact' };
    case 'SessionEnd': {
      // SessionEnd does not fire on a signal, but does fire for a conversation that the user has switched away from.
      const currentSession = readLaunchState<LaunchState>(launchDirectory).session ?? session;
      return currentSession === session ? { type: 'quit' } : undefined;
    }
    default:
      return undefined;
  }
}

function parseToolUse({ tool_name, tool_input, cwd }: HookPayload): ToolUse {
  return (
    parseMcpToolName(tool_name) ?? {
      kind: 'edit',
      files: listPatchedFiles(String(tool_input.command)).map((file) => resolve(cwd, file)),
    }
  );
}

function formatPermissionRequest({ tool_name, tool_input }: HookPayload): string {
  const command = String(tool_input.command ?? JSON.stringify(tool_input)).replaceAll(AGENT_PROGRAM, 'thrum');
  return `${tool_name}: ${tool_name === 'apply_patch' ? listPatchedFiles(command).join(', ') : command}`;
}

function readTokenUsage(transcriptPath: string | undefined): Pick<TurnEnd, 'context' | 'tokensUsed'> {
  const info = readTranscriptEntries(transcriptPath, tokenCountEntrySchema).at(-1)?.payload.info;
  if (!info) return {};
  return {
    context: { tokens: info.last_token_usage.total_tokens, window: info.model_context_window ?? undefined },
    tokensUsed: info.total_token_usage.total_tokens,
  };
}

/** Returns the reset time of the exhausted rate limit. The secondary limit lasts longer, so it takes precedence. */
function readResetTime(transcriptPath: string | undefined): number | undefined {
  const limits = readTranscriptEntries(transcriptPath, tokenCountEntrySchema).at(-1)?.payload.rate_limits;
  const exhaustedLimit = [limits?.secondary, limits?.primary].find((limit) => limit && limit.used_percent >= 100);
  return exhaustedLimit ? exhaustedLimit.resets_at * SECOND : undefined;
}
