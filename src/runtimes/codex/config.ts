// The `-c key=value` overrides that add thrum's hooks to one Codex session.
import { hash } from 'node:crypto';
import { REPORT_COMMAND } from '../hook-formats.ts';

interface HookDefinition {
  command: string;
  matcher?: string;
  /** Removes the limit of 10 KB on the context that the hook adds. */
  hasUnlimitedOutput?: boolean;
}

/**
 * The name of `thrum` in Codex's allow rules. Those rules apply to all of the user's sessions, so a rule for `thrum`
 * would give any session operator access outside its sandbox. This name is only on the PATH of thrum's agents, and a
 * hook rewrites their `thrum` commands to it.
 */
export const AGENT_PROGRAM = 'thrum-agent';

/** Falls back to the `node` on PATH, because an upgrade of Node can remove the recorded one while the agent runs. */
const REROUTE_COMMAND = `sh -c '[ -x "$THRUM_CODEX_NODE" ] || THRUM_CODEX_NODE=node; exec "$THRUM_CODEX_NODE" "$THRUM_CODEX_REROUTE"'`;

const HOOKS: Record<string, HookDefinition[]> = {
  SessionStart: [
    { command: REPORT_COMMAND, hasUnlimitedOutput: true },
    // Empties the file after printing it, so that a later conversation does not receive an outdated resume plan.
    {
      command: 'sh -c \'cd "$THRUM_CODEX_RUN" && cat start.json && : >start.json\'',
      matcher: 'startup|resume',
      hasUnlimitedOutput: true,
    },
  ],
  UserPromptSubmit: [{ command: REPORT_COMMAND }],
  PreToolUse: [
    { command: REPORT_COMMAND, matcher: '^(apply_patch|mcp__.*)$' },
    { command: REROUTE_COMMAND, matcher: '^Bash$' },
  ],
  PermissionRequest: [{ command: REPORT_COMMAND }],
  Stop: [{ command: REPORT_COMMAND }],
  Interrupt: [{ command: REPORT_COMMAND }],
  PreCompact: [{ command: REPORT_COMMAND }],
  SessionEnd: [{ command: REPORT_COMMAND }],
};

/** Codex limits the timeout of the hooks for these events to 3 s. */
const SHORT_TIMEOUT_EVENTS = ['Interrupt', 'SessionEnd'];

/** Returns the flags that add thrum's hooks to the user's hooks, and mark only thrum's as trusted, by hash. */
export function buildHookFlags(): string[] {
  const trustState: Record<string, object> = {};
  const flags = Object.entries(HOOKS).flatMap(([event, hooks]) => {
    const eventName = event.replace(/\B[A-Z]/g, '_$&').toLowerCase();
    const timeout = SHORT_TIMEOUT_EVENTS.includes(event) ? 3 : 10;
    const groups = hooks.map(({ command, matcher, hasUnlimitedOutput }, index) => {
      // Codex hashes the JSON with sorted keys, so the keys of these objects must stay in alphabetical order.
      const outputLimit = hasUnlimitedOutput && { additionalContextLimit: 0 };
      const handler = { ...outputLimit, async: false, command, timeout, type: 'command' };
      const group = { hooks: [handler], ...(matcher && { matcher }) };
      const digest = hash('sha256', JSON.stringify({ event_name: eventName, ...group }));
      trustState[`/<session-flags>/config.toml:${eventName}:${index}:0`] = { trusted_hash: `sha256:${digest}` };
      return group;
    });
    return buildConfigOverride(`hooks.${event}`, groups);
  });
  return [...flags, ...buildConfigOverride('hooks.state', trustState)];
}

export function buildConfigOverride(key: string, value: unknown): string[] {
  return ['-c', `${key}=${formatToml(value)}`];
}

function formatToml(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(formatToml).join(',')}]`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  return `{${Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}=${formatToml(member)}`)}}`;
}
