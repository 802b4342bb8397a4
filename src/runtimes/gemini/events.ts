// Derives runtime events from Gemini's hook payloads and from its transcript.
import { resolve } from 'node:path';
import { z } from 'zod';
import { optionalTextSchema } from '../hook-formats.ts';
import {
  getTranscriptSize,
  readLaunchState,
  readTranscriptEntries,
  updateLaunchState,
  writeLaunchFile,
} from '../launch-files.ts';
import type { HookAnswer, HookSource, RunningLaunch, RuntimeEvent, ToolUse, TurnEnd } from '../runtime.ts';

export interface LaunchState {
  /** The SessionStart hook of the current process has fired. */
  hasStarted: boolean;
  /** The screen has shown that Gemini accepts input. */
  wasReady: boolean;
  openingPrompt: string | undefined;
  transcript: string | undefined;
  /** The size of the transcript in bytes at the latest prompt. */
  turnStart: number;
  /** The transcript and the offset up to which it has been searched for a compression. */
  searched: { transcript: string; size: number };
  /** The conversation has lost its briefing. */
  forgot: boolean;
}

const EMPTY_REPLY = '[no response text]';

const hookPayloadSchema = z.object({
  hook_event_name: z.string(),
  session_id: optionalTextSchema,
  transcript_path: optionalTextSchema,
  cwd: z.string().catch('/'),
  source: optionalTextSchema,
  reason: optionalTextSchema,
  prompt: optionalTextSchema,
  prompt_response: optionalTextSchema,
  message: optionalTextSchema,
  details: z.object({ command: optionalTextSchema, filePath: optionalTextSchema }).catch({}),
  tool_input: z.object({ file_path: optionalTextSchema }).catch({}),
  mcp_context: z.object({ server_name: z.string(), tool_name: z.string() }).optional(),
});

const cancellationEntrySchema = z.object({ type: z.literal('info'), content: z.literal('Request cancelled.') });
const errorEntrySchema = z.object({ type: z.literal('error'), content: z.string() });
const usageEntrySchema = z.object({ tokens: z.object({ total: z.number() }) });
/** The fixed model reply that Gemini appends after it has replaced the history with a summary. */
const compressionEntrySchema = z.object({
  type: z.literal('gemini'),
  content: z.tuple([z.object({ text: z.literal('Got it. Thanks for the additional context!') })]),
});

export function parseHookPayload(payload: unknown, { launchDirectory, env }: HookSource): RuntimeEvent | undefined {
  const hook = hookPayloadSchema.parse(payload);
  const updateState = (patch: Partial<LaunchState>): void => updateLaunchState(launchDirectory, patch);
  const wasReady = (): boolean => readLaunchState<LaunchState>(launchDirectory).wasReady === true;
  switch (hook.hook_event_name) {
    case 'SessionStart':
      updateState(hook.source === 'clear' ? { forgot: true } : { hasStarted: true });
      // At launch, SessionStart fires before Gemini accepts input. A later SessionStart means that Gemini restarted
      // itself, so `ready` cancels the `quit` that the preceding SessionEnd reported.
      return hook.source !== 'clear' && wasReady() ? { type: 'ready' } : undefined;
    case 'Recall':
      // A spooled hook (no `env`) must not consume the context reset, because its output cannot reach the model.
      return env && consumeContextReset(launchDirectory) ? { type: 'contextReset' } : undefined;
    case 'BeforeAgent':
      updateState({ transcript: hook.transcript_path, turnStart: getTranscriptSize(hook.transcript_path) });
      return { type: 'prompt', prompt: hook.prompt ?? '', conversation: hook.session_id };
    case 'BeforeTool':
      return { type: 'tool', use: parseToolUse(hook) };
    case 'Notification':
      return { type: 'waiting', asks: hook.details.command ?? hook.details.filePath ?? hook.message };
    case 'AfterAgent':
      return readTurnEnd(launchDirectory, hook.prompt_response);
    case 'PreCompress':
      return { type: 'compact' };
    case 'SessionEnd':
      if (hook.reason === 'clear') return undefined;
      updateState({ hasStarted: false });
      // A SessionEnd before Gemini is ready comes from its self-restart after the trust dialog, and is not a quit.
      return wasReady() ? { type: 'quit' } : undefined;
    default:
      return undefined;
  }
}

export function formatHookAnswer(
  event: RuntimeEvent,
  { context, refusal }: HookAnswer,
  launchDirectory?: string,
): string {
  if (refusal) return JSON.stringify({ decision: 'deny', reason: refusal });
  const output = JSON.stringify({ hookSpecificOutput: { additionalContext: context } });
  if (event.type !== 'tool' || !launchDirectory) return output;
  // A BeforeTool hook can only deny the call, so the AfterTool hook prints this file.
  writeLaunchFile(launchDirectory, 'advice.json', output);
  return '';
}

/** Returns the end of a turn that was cancelled by Esc or by a denied tool call. Neither fires a hook. */
export function findMissedTurnEnd({ launchDirectory }: RunningLaunch): TurnEnd | undefined {
  const { transcript, turnStart } = readLaunchState<LaunchState>(launchDirectory);
  if (readTranscriptEntries(transcript, cancellationEntrySchema, turnStart).length === 0) return undefined;
  return { type: 'stop', error: 'interrupted' };
}

function parseToolUse({ mcp_context, tool_input, cwd }: z.output<typeof hookPayloadSchema>): ToolUse {
  if (mcp_context) return { kind: 'mcp', server: mcp_context.server_name, tool: mcp_context.tool_name };
  return { kind: 'edit', files: [resolve(cwd, tool_input.file_path ?? '')] };
}

function readTurnEnd(launchDirectory: string | undefined, reply: string | undefined): TurnEnd {
  const { transcript, turnStart } = readLaunchState<LaunchState>(launchDirectory);
  const error = readTranscriptEntries(transcript, errorEntrySchema, turnStart).at(-1)?.content;
  const tokens = readTranscriptEntries(transcript, usageEntrySchema, turnStart).at(-1)?.tokens.total;
  return {
    type: 'stop',
    reply: reply === EMPTY_REPLY ? undefined : reply,
    error: reply === EMPTY_REPLY ? error : undefined,
    context: tokens === undefined ? undefined : { tokens, window: undefined },
  };
}

/** Returns whether the conversation was cleared, resumed or compressed since the previous call. */
function consumeContextReset(launchDirectory: string | undefined): boolean {
  const { transcript, searched, turnStart, forgot: wasReset = false } = readLaunchState<LaunchState>(launchDirectory);
  const offset = searched && searched.transcript === transcript ? searched.size : turnStart;
  const size = getTranscriptSize(transcript);
  const wasCompressed = readTranscriptEntries(transcript, compressionEntrySchema, offset, Infinity).length > 0;
  updateLaunchState<LaunchState>(launchDirectory, {
    forgot: false,
    ...(transcript && { searched: { transcript, size } }),
  });
  return wasReset || wasCompressed;
}
