// Hook formats that several runtimes share.
import { z } from 'zod';
import { parseJsonLine } from '../util/jsonl.ts';
import type { HookAnswer, RuntimeEvent, ToolUse } from './runtime.ts';

/** The events that a custom runtime reports with `thrum hook <name>`. */
export const PLAIN_HOOKS = ['ready', 'prompt', 'stop', 'waiting', 'compact'] as const;

/** A payload field that is ignored if it is missing or has another type. */
export const optionalTextSchema = z.string().optional().catch(undefined);

/** The shell command with which a hook reports its payload. It is the same for every launch and repository. */
export const REPORT_COMMAND = '"$THRUM_HOME/bin/thrum" hook native';

/**
 * Returns the event for the plain hook `name`. An invalid `payload` yields an empty prompt, because the turn has still
 * started.
 */
export function parsePlainHook(name: string, payload: string): RuntimeEvent | undefined {
  if (name === 'prompt') {
    const prompt = parseJsonLine<{ prompt?: unknown } | null>(payload)?.prompt;
    return { type: 'prompt', prompt: typeof prompt === 'string' ? prompt : '' };
  }
  if (name === 'compact') return { type: 'contextReset' };
  return name === 'ready' || name === 'stop' || name === 'waiting' ? { type: name } : undefined;
}

/** Formats `answer` as the hook output that Claude Code and Codex read. */
export function formatStandardHookAnswer(event: RuntimeEvent, { context, refusal }: HookAnswer): string {
  const hookEventName = event.type === 'tool' ? 'PreToolUse' : 'SessionStart';
  const denial = refusal && { permissionDecision: 'deny', permissionDecisionReason: refusal };
  return JSON.stringify({ hookSpecificOutput: { hookEventName, additionalContext: context, ...denial } });
}

/** Parses a `toolName` of the form `mcp__<server>__<tool>`. Returns `undefined` for any other name. */
export function parseMcpToolName(toolName: string): ToolUse | undefined {
  const [prefix, server = '', ...toolParts] = toolName.split('__');
  return prefix === 'mcp' ? { kind: 'mcp', server, tool: toolParts.join('__') } : undefined;
}

/** Returns the paths in the headers of `patch`, unresolved. Codex and OpenCode share this `apply_patch` format. */
export function listPatchedFiles(patch: string): string[] {
  const headers = patch.matchAll(/^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$/gm);
  return Array.from(headers, ([, file = '']) => file.trim());
}
