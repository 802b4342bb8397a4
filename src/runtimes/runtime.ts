// The adapter interface: everything that thrum knows about one agent CLI.
import type { AgentActivity } from '../protocol/member.ts';
import type { PaneRef } from '../tmux/panes.ts';
import type { Awaitable } from '../util/async.ts';
import type { Environment } from '../util/environment.ts';

/** From least to most permissive. The names are Claude Code's, and each adapter maps them to its own arguments. */
export const PERMISSION_MODES = ['plan', 'manual', 'acceptEdits', 'auto', 'bypassPermissions'] as const;

export type PermissionMode = (typeof PERMISSION_MODES)[number];
export type Activity = AgentActivity;

export interface Runtime {
  name: string;
  /** The program, followed by the arguments that every launch has. */
  command: readonly string[];
  /** Whether the runtime reports events through hooks. Without hooks, it counts as ready as soon as it has started. */
  hooks: boolean;
  /** Whether `planLaunch` can resume an earlier conversation. */
  resumes?: boolean;
  /** The arguments for each supported mode. The arguments must not permit more than the mode does. */
  permissionModes?: Partial<Record<PermissionMode, readonly string[]>>;
  /** The variable that relocates the runtime's user config. A worktree's environment keeps its value unchanged. */
  homeVariable?: string;

  /** Writes the briefing, hooks and slash commands for one launch. If undefined, the agent runs `thrum prime`. */
  planLaunch?(request: LaunchRequest): LaunchPlan;
  /** Returns the one-time change to the user's config that the runtime needs. `thrum init --runtime` applies it. */
  describeSetup?(request: SetupRequest): Setup;
  /** The files that `thrum install` writes into a checkout, for sessions that thrum did not launch. */
  projectFiles?: ProjectFiles;
  /** Returns the directories outside `worktree` in which the runtime keeps temporary files for that worktree. */
  listTemporaryDirectories?(worktree: string, env: Environment): string[];

  /** Converts the JSON `payload` of `thrum hook native` to an event. Throws if it has another format. */
  parseHookPayload?(payload: unknown, source: HookSource): RuntimeEvent | undefined;
  /** Returns the output that the hook for `event` must print for `answer` to take effect. */
  formatHookAnswer?(event: RuntimeEvent, answer: HookAnswer, launchDirectory?: string): string;
  /**
   * Set if the output of a hook is limited. The output is then split across `chunkCount` hooks, and each hook after the
   * first runs with `--part N`.
   */
  hookOutputLimit?: { chunkLength: number; chunkCount: number };

  /** Classifies the styled output of `capture-pane -e`. If undefined, thrum uses `parseCursorLine`. */
  parseScreen?(screenText: string): Screen;
  /**
   * Returns whether a runtime that has no readiness hook accepts input. Called during start-up, each time that the
   * input box is visible.
   */
  isReady?(launch: RunningLaunch, screenText: string): boolean;
  /** Returns the end of the current turn if it fired no hook. Called every second during a turn. */
  findMissedTurnEnd?(launch: RunningLaunch): TurnEnd | undefined;
  /** Detects changes that fire no hook, such as Esc. Called every second. Returns `undefined` if the activity is unknown. */
  probeActivity?(launch: RunningLaunch): Awaitable<ActivityProbe | undefined>;
  /** Returns the context usage, for a runtime whose `stop` event cannot include it. Called shortly after each turn. */
  readContextUsage?(launch: RunningLaunch): TurnEnd['context'];

  /** Returns a first prompt that `planLaunch` could not pass. It is delivered when the runtime is ready. */
  readFirstPrompt?(launch: RunningLaunch): string | undefined;
  /** Sends `text` to an idle runtime without keystrokes. The receipt is a `prompt` event that contains `text`. */
  deliverText?(launch: RunningLaunch, text: string): Promise<void>;
  /** Whether `deliverText` also works during a turn without interrupting it, so that urgent prompts need not wait. */
  deliversMidTurn?: boolean;
  /** The delay that the runtime needs between a paste and Enter. */
  submitDelayMs?: number;
  /** Escapes the parts of `text` that the runtime would expand if typed, such as a file mention. */
  escapeInput?(text: string, worktree: string): string;
  /** Removes the differences that the runtime introduces. Applied to both the sent text and the reported prompt. */
  normalizePrompt?(text: string): string;
}

export interface SlashCommand {
  /** The command name, without the `thrum:` prefix that each runtime adds. */
  name: string;
  description: string;
  /** `$ARGUMENTS` is a placeholder for the text that the user typed after the command. */
  body: string;
}

export interface SetupRequest {
  environment: Environment;
  /** The names and aliases of the operations that may run without a permission dialog, such as `agent.set-status`. */
  preApprovedOperations: readonly string[];
  slashCommands: readonly SlashCommand[];
}

export interface Setup {
  /** A description of the change, which the user confirms. */
  effect: string;
  /** The existence of the first file is the record that the user has confirmed. */
  files: [SetupFile, ...SetupFile[]];
}

/** A file in the user's config, for a setting that the runtime does not accept per launch. */
export interface SetupFile {
  path: string;
  content: string;
  /** For a file that the user owns, the part that thrum adds. Such a file is never written without confirmation. */
  addition?: string;
  /** The file defines a slash command and grants no permission, so the confirmation omits its content. */
  isCommand?: boolean;
}

export interface ProjectFiles {
  /** `thrum install` covers the runtime even if it is neither on PATH nor configured in the checkout. */
  isDefault?: boolean;
  /** The settings file that receives the hooks. `timeout` is in the runtime's own unit. */
  hookSettings?: { path: string; timeout: number; editToolMatcher?: string };
  /** Returns the path, relative to the checkout, and the content of the file for `command`. */
  buildCommandFile?(command: SlashCommand): { path: string; content: string };
}

/** The part of a `LaunchRequest` that the caller supplies. */
export interface LaunchOptions {
  agent: { id: string; worktree: string; model: string | null; effort: string | null };
  /** A directory that is private to this launch, and is deleted when the launch ends. */
  launchDirectory: string;
  /** The directory that contains the `thrum` executable for agents. */
  binDirectory: string;
  /** The agent's snapshot file, which it may write without a permission dialog. */
  restartFile: string;
  /** The agent's directory in the main checkout, which it may read without a permission dialog. */
  agentDirectory: string;
  briefing: LaunchBriefing;
  environment: Environment;
  /**
   * The conversation to resume. If the runtime exits before it is ready, thrum relaunches it with a new conversation.
   */
  conversationId: string | undefined;
}

export interface LaunchRequest extends LaunchOptions, SetupRequest {
  nowMs: number;
}

export interface LaunchBriefing {
  system: string;
  /** `undefined` if there is nothing to act on, so that the launch does not start a model turn. */
  firstPrompt: string | undefined;
}

export interface LaunchPlan {
  args: string[];
  environment?: Environment;
  /** The path of a file to use as stdin in place of the terminal. */
  stdin?: string | undefined;
}

export interface RunningLaunch {
  agent: { activity: Activity; launch: PaneRef };
  /** Holds the adapter's state for this launch, which must survive a supervisor restart. */
  launchDirectory: string;
}

export interface HookSource {
  /** `undefined` for an agent outside tmux. */
  launchDirectory: string | undefined;
  /** The environment of the hook process. `undefined` for a spooled hook. */
  env: Environment | undefined;
  nowMs: number;
}

export interface ActivityProbe {
  activity: Activity;
  /** The question of the dialog, if `activity` is `waiting`. */
  asks?: string | undefined;
}

export type RuntimeEvent = { conversation?: string | undefined } & (
  | { type: 'ready'; activity?: Activity }
  | { type: 'prompt'; prompt: string }
  | { type: 'tool'; use: ToolUse }
  /** A dialog with the question `asks` is open. */
  | { type: 'waiting'; asks?: string | undefined }
  /** A dialog was answered, and the turn continues. */
  | { type: 'answered' }
  | TurnEnd
  /** The conversation is about to be compacted. */
  | { type: 'compact' }
  /** The conversation was compacted or cleared, so it needs a new briefing. */
  | { type: 'contextReset' }
  /** The user quit the runtime. */
  | { type: 'quit' }
);

export interface TurnEnd {
  type: 'stop';
  reply?: string | undefined;
  /** Set if the turn did not complete: the text of an API error, or `interrupted`. */
  error?: string | undefined;
  /** Set if `error` is a usage limit. `resetsAt` is in milliseconds since the epoch, if the runtime reports it. */
  limit?: { resetsAt: number | undefined } | undefined;
  /** The number of tokens in the context, and the size of the context window. */
  context?: { tokens: number; window: number | undefined } | undefined;
  /** The cumulative token count of the conversation. */
  tokensUsed?: number | undefined;
  /** The runtime still has background tasks or timers. */
  hasBackgroundWork?: boolean | undefined;
}

export type ToolUse = { kind: 'edit'; files: string[] } | { kind: 'mcp'; server: string; tool: string };

export interface HookAnswer {
  /** Text to add to the model's context. */
  context?: string | undefined;
  /** If set, the tool call is denied with this reason. */
  refusal?: string | undefined;
}

export type Screen =
  /** `approve` and `deny` are tmux key names. `approve` is `undefined` unless the dialog is a yes-or-no question. */
  | { kind: 'dialog'; asks: string; approve: string[] | undefined; deny: string[] }
  /** `draft` is true if the input box contains unsent text. */
  | { kind: 'input'; draft: boolean }
  | { kind: 'unknown' };
