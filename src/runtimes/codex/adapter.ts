// The adapter for Codex: launch config, one-time setup and screen classification.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { ensurePrivateDirectory } from '../../util/files.ts';
import { getPackagePath } from '../../util/installation.ts';
import { formatStandardHookAnswer } from '../hook-formats.ts';
import { readLaunchState, updateLaunchState, writeLaunchFile } from '../launch-files.ts';
import type { LaunchPlan, LaunchRequest, Runtime, Screen, Setup, SetupRequest } from '../runtime.ts';
import { createDialogProbe, getPlainLines, getUndimmedLines, stripBorders, UNKNOWN_QUESTION } from '../screen.ts';
import { getUserHome } from '../setup.ts';
import { AGENT_PROGRAM, buildConfigOverride, buildHookFlags } from './config.ts';
import { findMissedTurnEnd, type LaunchState, parseHookPayload } from './events.ts';

/** Codex accepts a first prompt only as an argument, which is visible in `ps`. A hook supplies the briefing itself. */
const FIRST_PROMPT = 'Act on the briefing that thrum has just given you.';

const DIALOG_FOOTER = /\benter (to )?(confirm|continue|submit|select)|\besc (to )?(cancel|skip|go back|quit)/i;
const DIALOG_QUESTION = /^ {2}(Would you like|Do you|Allow|Trust this) /;
const INPUT_PROMPT = /^[›!]/;
const HORIZONTAL_RULE = /^─{20,}$/;
/** The input box is at most this many lines from the end of the screen. An earlier prompt line is history. */
const MAX_FOOTER_LINE_COUNT = 5;

// There is no `deliverText`, so mail is pasted: `codex queue` takes seconds, and would expose each message in `ps`.
export const codexRuntime: Runtime = {
  name: 'codex',
  // With the shared daemon, the commands of a second agent would run with the identity of the first.
  command: ['codex', '--no-daemon'],
  hooks: true,
  resumes: true,
  // Codex has no equivalent of `acceptEdits`, which allows edits but asks before each command.
  permissionModes: {
    manual: ['--sandbox', 'read-only', '--ask-for-approval', 'on-request'],
    auto: ['--sandbox', 'workspace-write', '--ask-for-approval', 'on-request'],
    bypassPermissions: ['--dangerously-bypass-approvals-and-sandbox'],
  },
  homeVariable: 'CODEX_HOME',
  planLaunch,
  describeSetup,
  parseHookPayload,
  formatHookAnswer: formatStandardHookAnswer,
  parseScreen,
  // Codex fires no hook before the first prompt.
  isReady: ({ launchDirectory }, screenText) =>
    readLaunchState<LaunchState>(launchDirectory).startsIdle === true && hasSession(screenText),
  findMissedTurnEnd,
  probeActivity: createDialogProbe(parseScreen),
  // `$thrum:sleep` anywhere in a prompt would invoke that skill.
  escapeInput: (text) => text.replaceAll('$thrum:', '$ thrum:'),
};

function planLaunch(request: LaunchRequest): LaunchPlan {
  const { agent, launchDirectory, binDirectory, briefing, environment, conversationId } = request;
  const context = [briefing.system, briefing.firstPrompt].join('\n\n').trim();
  writeLaunchFile(launchDirectory, 'start.json', formatStandardHookAnswer({ type: 'ready' }, { context }));
  updateLaunchState<LaunchState>(launchDirectory, { startsIdle: !briefing.firstPrompt });
  const launchBinDirectory = ensurePrivateDirectory(launchDirectory, 'bin');
  symlinkSync(join(binDirectory, 'thrum'), join(launchBinDirectory, AGENT_PROGRAM));
  const searchPath = [launchBinDirectory, binDirectory, environment.PATH ?? '/usr/bin:/bin'].join(':');
  return {
    args: [
      ...(conversationId ? ['resume', conversationId] : []),
      ...buildHookFlags(),
      // Codex runs commands in a login shell, whose profile can reset PATH.
      ...buildConfigOverride('shell_environment_policy.set.PATH', searchPath),
      ...(agent.model ? ['--model', agent.model] : []),
      ...(agent.effort ? buildConfigOverride('model_reasoning_effort', agent.effort) : []),
      ...(briefing.firstPrompt ? [FIRST_PROMPT] : []),
    ],
    environment: {
      THRUM_CODEX_RUN: launchDirectory,
      THRUM_CODEX_NODE: process.execPath,
      THRUM_CODEX_REROUTE: getPackagePath('templates', 'codex', 'reroute.cjs'),
    },
  };
}

function describeSetup({ environment, preApprovedOperations, slashCommands }: SetupRequest): Setup {
  const codexHome = environment.CODEX_HOME || join(getUserHome(environment), '.codex');
  const rules = preApprovedOperations.map(
    (name) => `prefix_rule(pattern=${JSON.stringify([AGENT_PROGRAM, ...name.split('.')])}, decision="allow")\n`,
  );
  const skillFiles = slashCommands.flatMap(({ name, description, body }) => [
    {
      path: join(codexHome, 'skills', `thrum-${name}`, 'SKILL.md'),
      content: `---\nname: thrum:${name}\ndescription: ${JSON.stringify(description)}\n---\n${convertToSkill(body)}`,
      isCommand: true,
    },
    {
      path: join(codexHome, 'skills', `thrum-${name}`, 'agents', 'openai.yaml'),
      content: 'policy:\n  allow_implicit_invocation: false\n',
      isCommand: true,
    },
  ]);
  return {
    effect: [
      "In the sessions that thrum starts, Codex will run thrum's hooks with no review, and will let the listed thrum",
      'commands reach the supervisor. All other commands stay sandboxed. The skills add `$thrum:sleep` and the other commands.',
    ].join('\n'),
    files: [{ path: join(codexHome, 'rules', 'thrum.rules'), content: rules.join('') }, ...skillFiles],
  };
}

/** Converts the `body` of a slash command to a skill, which takes no arguments and is invoked with `$`. */
function convertToSkill(body: string): string {
  return body
    .replace(/ ?\$ARGUMENTS/g, '')
    .replaceAll('/thrum:', '$thrum:')
    .trimStart();
}

function parseScreen(screenText: string): Screen {
  const lines = getPlainLines(screenText);
  if (DIALOG_FOOTER.test(lines.at(-1) ?? '')) return parseDialog(lines);
  const bottomIndex = lines.findLastIndex((line) => HORIZONTAL_RULE.test(line));
  const topIndex = lines.findLastIndex((line, index) => index < bottomIndex && HORIZONTAL_RULE.test(line));
  const promptIndex = lines.findLastIndex((line) => INPUT_PROMPT.test(line));
  const undimmedPrompt = getUndimmedLines(screenText).findLast((line) => INPUT_PROMPT.test(line));
  const hasText = undimmedPrompt?.trim() !== '›';
  // With few colors, as under TERM=screen, Codex draws no horizontal rules. Only the dim placeholder then indicates
  // that the input box is empty.
  if (promptIndex >= 0 && promptIndex > bottomIndex) {
    if (lines.length - promptIndex > MAX_FOOTER_LINE_COUNT) return { kind: 'unknown' };
    return { kind: 'input', draft: hasText || lines[promptIndex] === '›' };
  }
  const isAtEnd = lines.length - bottomIndex <= MAX_FOOTER_LINE_COUNT;
  if (topIndex < 0 || !isAtEnd || !INPUT_PROMPT.test(lines[topIndex + 1] ?? '')) return { kind: 'unknown' };
  return { kind: 'input', draft: bottomIndex - topIndex > 2 || hasText };
}

/** Returns whether the footer of a session is visible. The input box alone also appears before the trust dialog. */
function hasSession(screenText: string): boolean {
  return getPlainLines(screenText)
    .slice(-2)
    .some((line) => line.includes(' · '));
}

function parseDialog(lines: string[]): Screen {
  const choiceIndex = lines.findLastIndex((line) => /^\s*›? 1\. /.test(line));
  const questionIndex = lines.findLastIndex((line, index) => index < choiceIndex && DIALOG_QUESTION.test(line));
  const startIndex = questionIndex < 0 ? Math.max(choiceIndex - 3, 0) : questionIndex;
  const asks = stripBorders(lines.slice(startIndex, choiceIndex)) || UNKNOWN_QUESTION;
  const firstChoice = lines[choiceIndex] ?? '';
  if (firstChoice.endsWith('1. Trust and continue')) {
    return { kind: 'dialog', asks, approve: firstChoice.startsWith('›') ? ['Enter'] : ['Up', 'Enter'], deny: ['C-c'] };
  }
  return { kind: 'dialog', asks, approve: firstChoice.endsWith('(y)') ? ['y'] : undefined, deny: ['Escape'] };
}
