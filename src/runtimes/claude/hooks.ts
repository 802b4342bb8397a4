// Claude Code's hook settings and payloads. The hooks of `thrum install` use the same payload format in every runtime.
import { z } from 'zod';
import { DAY, MINUTE } from '../../util/time.ts';
import { optionalTextSchema, parseMcpToolName } from '../hook-formats.ts';
import type { HookSource, RuntimeEvent } from '../runtime.ts';
import { recordSession } from './session.ts';

/** Claude Code truncates a hook's output above 10,000 characters, so a briefing is split across several hooks. */
export const STANDARD_HOOK_OUTPUT_LIMIT = { chunkLength: 9500, chunkCount: 3 };

export const EDIT_TOOLS = 'Edit|Write|MultiEdit|NotebookEdit';

const LIFECYCLE_EVENTS = [
  'SessionStart',
  'UserPromptSubmit',
  'PermissionRequest',
  'Stop',
  'StopFailure',
  'PreCompact',
  'SessionEnd',
];

const hookPayloadSchema = z.object({
  hook_event_name: z.string(),
  session_id: optionalTextSchema,
  source: optionalTextSchema,
  reason: optionalTextSchema,
  prompt: optionalTextSchema,
  error: optionalTextSchema,
  last_assistant_message: optionalTextSchema,
  transcript_path: optionalTextSchema,
  context_window: z.object({ context_window_size: z.number() }).optional().catch(undefined),
  background_tasks: z.array(z.unknown()).catch([]),
  session_crons: z.array(z.unknown()).catch([]),
  tool_name: optionalTextSchema,
  tool_input: z.record(z.string(), z.unknown()).catch({}),
});

/** Returns the `hooks` object of thrum's plugin. `quotedProgram` is the shell-quoted path of `thrum`. */
export function buildHookSettings(quotedProgram: string): Record<string, object[]> {
  const createHook = (flags = ''): object => ({
    type: 'command',
    command: `${quotedProgram} hook native${flags}`,
    timeout: 10,
  });
  const laterChunkHooks = Array.from({ length: STANDARD_HOOK_OUTPUT_LIMIT.chunkCount - 1 }, (_, index) =>
    createHook(` --part ${index + 1}`),
  );
  return {
    ...Object.fromEntries(LIFECYCLE_EVENTS.map((name) => [name, [{ hooks: [createHook()] }]])),
    SessionStart: [{ hooks: [createHook()] }, { matcher: 'compact|clear', hooks: laterChunkHooks }],
    PreToolUse: [{ matcher: `^(${EDIT_TOOLS}|mcp__.*)$`, hooks: [createHook()] }],
  };
}

/** Converts a `payload` in Claude Code's format to an event. Throws if it has another format. */
export function parseStandardHookPayload(payload: unknown, source: HookSource): RuntimeEvent | undefined {
  const hook = hookPayloadSchema.parse(payload);
  recordSession(source, { transcript: hook.transcript_path, window: hook.context_window?.context_window_size });
  const event = convertToEvent(hook, source.nowMs);
  return event && { ...event, conversation: hook.session_id };
}

function convertToEvent(hook: z.output<typeof hookPayloadSchema>, nowMs: number): RuntimeEvent | undefined {
  const { command, file_path, notebook_path, url } = hook.tool_input;
  switch (hook.hook_event_name) {
    case 'SessionStart':
      return { type: hook.source === 'compact' || hook.source === 'clear' ? 'contextReset' : 'ready' };
    case 'UserPromptSubmit':
      return { type: 'prompt', prompt: hook.prompt ?? '' };
    case 'PreToolUse':
      return {
        type: 'tool',
        use: parseMcpToolName(hook.tool_name ?? '') ?? {
          kind: 'edit',
          files: [String(file_path ?? notebook_path ?? '')],
        },
      };
    case 'PermissionRequest':
      return {
        type: 'waiting',
        asks: `${hook.tool_name}: ${command ?? file_path ?? url ?? JSON.stringify(hook.tool_input)}`,
      };
    case 'Stop':
      return {
        type: 'stop',
        reply: hook.last_assistant_message,
        hasBackgroundWork: hook.background_tasks.length + hook.session_crons.length > 0,
      };
    case 'StopFailure': {
      const { error = 'unknown', last_assistant_message: reply } = hook;
      return {
        type: 'stop',
        // `reply` has the details. `error` is only a category, such as `authentication_failed`.
        error: reply || error,
        reply,
        limit: error === 'rate_limit' ? { resetsAt: parseResetTime(reply ?? '', nowMs) } : undefined,
      };
    }
    case 'PreCompact':
      return { type: 'compact' };
    case 'SessionEnd':
      // An exit on a signal has the reason `other`, and is not a quit by the user.
      return hook.reason === 'prompt_input_exit' || hook.reason === 'logout' ? { type: 'quit' } : undefined;
    default:
      return undefined;
  }
}

/** Returns the next occurrence after `nowMs` of the local time in a `message` such as "resets 3:30pm". */
function parseResetTime(message: string, nowMs: number): number | undefined {
  const [, hour, minute = 0, meridiem] = /resets?(?: at)? (\d{1,2})(?::(\d\d))? ?([ap]m)/i.exec(message) ?? [];
  if (!hour) return undefined;
  const hourOfDay = (Number(hour) % 12) + (meridiem?.toLowerCase() === 'pm' ? 12 : 0);
  // The message omits the seconds, so the limit can last until the end of that minute.
  const resetMs = new Date(nowMs).setHours(hourOfDay, Number(minute), 0, 0) + MINUTE;
  return resetMs > nowMs ? resetMs : resetMs + DAY;
}
