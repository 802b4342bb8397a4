// The adapter for Gemini CLI: launch config and screen classification.
import { readdirSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { ignoreMissingFile } from '../../util/errors.ts';
import { readTextIfExists } from '../../util/files.ts';
import { formatTimestamp } from '../../util/time.ts';
import { readLaunchState, updateLaunchState, writeLaunchFile } from '../launch-files.ts';
import type { LaunchPlan, LaunchRequest, RunningLaunch, Runtime, Screen } from '../runtime.ts';
import { createDialogProbe, getPlainLines, stripBorders, UNKNOWN_QUESTION } from '../screen.ts';
import { buildEffortVariables, buildPolicyFlags, describeSetup, formatTomlCommand } from './config.ts';
import { findMissedTurnEnd, formatHookAnswer, type LaunchState, parseHookPayload } from './events.ts';

const PLACEHOLDER = /^│? ?[>*] +Type your message or @path\/to\/file/;
const HORIZONTAL_RULE = /^─{20,}$/;
/** The maximum line count of Gemini's start-up notices. Longer output must include conversation history. */
const MAX_NOTICE_LINE_COUNT = 12;

export const geminiRuntime: Runtime = {
  name: 'gemini',
  command: ['gemini'],
  hooks: true,
  resumes: true,
  permissionModes: {
    plan: ['--approval-mode', 'plan'],
    manual: ['--approval-mode', 'default'],
    acceptEdits: ['--approval-mode', 'auto_edit'],
    bypassPermissions: ['--approval-mode', 'yolo'],
  },
  homeVariable: 'GEMINI_CLI_HOME',
  planLaunch,
  describeSetup,
  projectFiles: {
    hookSettings: { path: '.gemini/settings.json', timeout: 15_000 },
    buildCommandFile: (command) => ({
      path: `.gemini/commands/thrum/${command.name}.toml`,
      content: formatTomlCommand(command),
    }),
  },
  listTemporaryDirectories,
  parseHookPayload,
  formatHookAnswer,
  parseScreen,
  isReady,
  findMissedTurnEnd,
  probeActivity: createDialogProbe(parseScreen),
  readFirstPrompt: ({ launchDirectory }) => readLaunchState<LaunchState>(launchDirectory).openingPrompt,
  submitDelayMs: 60,
  // Gemini searches the worktree for the text after any `@`, even inside a word, and attaches the matching files.
  escapeInput: (text) => text.replace(/(?<!\\)@(?=\S)/g, '\\@'),
};

function planLaunch(request: LaunchRequest): LaunchPlan {
  const { agent, launchDirectory, briefing, conversationId } = request;
  updateLaunchState<LaunchState>(launchDirectory, {
    // Gemini drops the context that hooks have added when it resumes a conversation.
    forgot: conversationId !== undefined,
    // `--prompt-interactive` is not used, because Gemini would send the prompt before the history has loaded.
    openingPrompt: briefing.firstPrompt && (conversationId ? briefing.firstPrompt : 'Act on the briefing above.'),
  });
  return {
    args: [
      ...(conversationId ? ['--resume', conversationId] : ['--session-file', writeBriefingFile(request)]),
      ...buildPolicyFlags(request),
      ...(agent.model ? ['--model', agent.model] : []),
    ],
    // If the operator ran thrum from inside Gemini, an inherited GEMINI_CLI_IN_SHELL would prevent this launch.
    environment: { THRUM_GEMINI_RUN: launchDirectory, GEMINI_CLI_IN_SHELL: '', ...buildEffortVariables(request) },
  };
}

/** Writes the briefing as the history of a new conversation. In a hook's output, Gemini would escape `<` and `>`. */
function writeBriefingFile({ launchDirectory, briefing, nowMs }: LaunchRequest): string {
  const message = {
    id: 'briefing',
    type: 'user',
    timestamp: formatTimestamp(nowMs),
    content: [{ text: [briefing.system, briefing.firstPrompt].join('\n\n').trim() }],
    displayContent: [{ text: '(the briefing from thrum)' }],
  };
  const session = { sessionId: 'new', projectHash: 'new', messages: [message] };
  return writeLaunchFile(launchDirectory, 'briefing.json', session);
}

/**
 * Returns Gemini's temporary directories for `worktree`. Only the home directory is resolved, so that a symlink below
 * it cannot redirect the result.
 */
function listTemporaryDirectories(worktree: string): string[] {
  const parentDirectory = join(ignoreMissingFile(() => realpathSync.native(homedir())) ?? homedir(), '.gemini', 'tmp');
  return (ignoreMissingFile(() => readdirSync(parentDirectory)) ?? [])
    .map((name) => join(parentDirectory, name))
    .filter((directory) => readTextIfExists(join(directory, '.project_root'))?.trim() === worktree);
}

function isReady({ launchDirectory }: RunningLaunch, screenText: string): boolean {
  const wasReady = readLaunchState<LaunchState>(launchDirectory).hasStarted === true && hasLoadedHistory(screenText);
  if (wasReady) updateLaunchState<LaunchState>(launchDirectory, { wasReady });
  return wasReady;
}

/**
 * Returns whether the conversation history is visible. Every launch has a history, and Gemini draws the input box
 * before the history has loaded.
 */
function hasLoadedHistory(screenText: string): boolean {
  const lines = getPlainLines(screenText);
  // After Gemini has restarted itself, the output of the earlier process is still above the last banner.
  const bannerIndex = lines.findLastIndex((line) => /Gemini CLI v\d/.test(line));
  const ruleIndex = lines.findLastIndex((line) => HORIZONTAL_RULE.test(line));
  const historyLines = lines.slice(bannerIndex + 1, ruleIndex);
  // The SessionStart hook can still be running after the history has loaded.
  if (historyLines.at(-1)?.includes('Executing Hook')) return false;
  // A long reply can scroll both its own first line and the banner off the screen.
  const isScrolled = bannerIndex < 0 && historyLines.length > MAX_NOTICE_LINE_COUNT;
  return isScrolled || historyLines.some((line) => /^( > |✦ )/.test(line));
}

function parseScreen(screenText: string): Screen {
  const lines = getPlainLines(screenText);
  const ruleIndex = lines.findLastIndex((line) => HORIZONTAL_RULE.test(line));
  const selectionIndex = lines.findLastIndex((line) => /^ ?│ (● +\d+\. |.*Esc to cancel)/.test(line));
  if (selectionIndex > ruleIndex) return parseDialog(lines, selectionIndex);
  const inputLine = ruleIndex < 0 ? undefined : lines.slice(ruleIndex).find((line) => /^│? ?[>*!] /.test(line));
  return inputLine ? { kind: 'input', draft: !PLACEHOLDER.test(inputLine) } : { kind: 'unknown' };
}

function parseDialog(lines: string[], selectionIndex: number): Screen {
  const topIndex = lines.findLastIndex((line, index) => index < selectionIndex && /^ ?╭/.test(line));
  const numberedIndex = lines.findLastIndex((line) => /^ ?│ [● ] +1\. /.test(line));
  const choiceIndex = numberedIndex > topIndex ? numberedIndex : selectionIndex;
  const approve = /1\. (Allow once|Trust folder)/.test(lines[choiceIndex] ?? '') ? ['1'] : undefined;
  const asks = stripBorders(lines.slice(topIndex + 1, choiceIndex)) || UNKNOWN_QUESTION;
  return { kind: 'dialog', asks, approve, deny: ['Escape'] };
}
