// The adapter for Claude Code: launch config, input escaping and screen classification.
import { readdirSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import type { Environment } from '../../util/environment.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { getLastLines, quoteWord } from '../../util/text.ts';
import { formatStandardHookAnswer } from '../hook-formats.ts';
import { writeLaunchFile } from '../launch-files.ts';
import { type LaunchPlan, type LaunchRequest, PERMISSION_MODES, type Runtime, type Screen } from '../runtime.ts';
import { getUndimmedLines, UNKNOWN_QUESTION } from '../screen.ts';
import { formatMarkdownCommand, listPreApprovedCommands } from '../setup.ts';
import { buildHookSettings, EDIT_TOOLS, parseStandardHookPayload, STANDARD_HOOK_OUTPUT_LIMIT } from './hooks.ts';
import { deliverText, probeActivity, readContextUsage } from './session.ts';

const DIALOG_FOOTER = /esc to (cancel|exit|decline)|enter to (confirm|continue|select)/i;
const YES_OR_NO_QUESTION = /^\s*(Do you want to|Would you like to proceed)|trust this folder/im;
const HORIZONTAL_RULE = /^─{10,}/;

export const claudeRuntime: Runtime = {
  name: 'claude',
  command: ['claude'],
  hooks: true,
  resumes: true,
  permissionModes: Object.fromEntries(PERMISSION_MODES.map((mode) => [mode, ['--permission-mode', mode]])),
  planLaunch,
  projectFiles: {
    isDefault: true,
    hookSettings: { path: '.claude/settings.local.json', timeout: 15, editToolMatcher: `^(${EDIT_TOOLS})$` },
    buildCommandFile: (command) => ({
      path: `.claude/commands/thrum/${command.name}.md`,
      content: formatMarkdownCommand(command),
    }),
  },
  listTemporaryDirectories,
  parseHookPayload: parseStandardHookPayload,
  formatHookAnswer: formatStandardHookAnswer,
  hookOutputLimit: STANDARD_HOOK_OUTPUT_LIMIT,
  parseScreen,
  probeActivity,
  readContextUsage,
  deliverText,
  deliversMidTurn: true,
  escapeInput: escapeMentions,
  normalizePrompt,
};

function planLaunch(request: LaunchRequest): LaunchPlan {
  const { agent, launchDirectory, binDirectory, briefing, conversationId } = request;
  const writeFile = (name: string, content: string | object): string => writeLaunchFile(launchDirectory, name, content);
  writeFile('plugin/.claude-plugin/plugin.json', { name: 'thrum', description: 'Sleep, wake and team commands' });
  writeFile('plugin/hooks/hooks.json', { hooks: buildHookSettings(quoteWord(join(binDirectory, 'thrum'))) });
  for (const command of request.slashCommands) {
    writeFile(`plugin/commands/${command.name}.md`, formatMarkdownCommand(command));
  }
  const allowRules = [
    ...listPreApprovedCommands(request).map((command) => `Bash(${command}:*)`),
    `Edit(${formatPathPattern(request.restartFile)})`,
    `Read(${formatPathPattern(request.agentDirectory)}/**)`,
  ];
  return {
    args: [
      ...['--plugin-dir', join(launchDirectory, 'plugin')],
      ...['--settings', writeFile('settings.json', { permissions: { allow: allowRules } })],
      ...['--append-system-prompt-file', writeFile('system.md', briefing.system)],
      ...['--name', agent.id],
      // Without `--system-prompt-snapshot off`, a resumed conversation keeps its previous system prompt.
      ...(conversationId ? ['--resume', conversationId, '--system-prompt-snapshot', 'off'] : []),
      ...(agent.model ? ['--model', agent.model] : []),
      ...(agent.effort ? ['--effort', agent.effort] : []),
    ],
    // Claude Code reads a first prompt from stdin and then opens the terminal. An argument would be visible in `ps`.
    stdin: briefing.firstPrompt && writeFile('prompt.md', escapeMentions(briefing.firstPrompt, agent.worktree)),
  };
}

/** Converts the absolute `path` to a permission rule's gitignore pattern, with `?` for each special character. */
function formatPathPattern(path: string): string {
  return `/${path.replace(/[*[\]()\\!#]/g, '?')}`;
}

/**
 * Returns Claude Code's temporary directories for `worktree`. Only the base directory is resolved, so that a symlink
 * below it cannot redirect the result.
 */
function listTemporaryDirectories(worktree: string, env: Environment): string[] {
  return [env.CLAUDE_CODE_TMPDIR, env.TMPDIR, '/tmp']
    .flatMap((base) => (base && ignoreMissingFile(() => realpathSync.native(base))) || [])
    .map((base) => join(base, `claude-${process.getuid?.()}`, worktree.replace(/[^a-zA-Z0-9]/g, '-')));
}

/**
 * Prefixes a backslash to each `@mention` in `text` that could name a file, because Claude Code would attach that file
 * without a permission dialog. Other mentions, such as `@api`, are unchanged.
 */
function escapeMentions(text: string, worktree: string): string {
  const entryNames = new Set(readdirSync(worktree).map((name) => name.toLowerCase()));
  return text.replace(/(?<=^|[\s。、？！])@(\S+)/g, (mention, target: string) => {
    const firstSegment = (target.split(/[/#]/)[0] ?? '').toLowerCase();
    const isEntry = entryNames.has(firstSegment) || entryNames.has(firstSegment.replace(/\W{1,20}$/, ''));
    return isEntry || /^[/~."]|\/\.\.|:\S/.test(target) ? `\\${mention}` : mention;
  });
}

/**
 * Removes the differences that Claude Code introduces. Its inbox socket inserts a backslash into tags such as
 * `</teammate-message>`. In a paste, it removes invisible characters, expands tabs and converts the text to NFC.
 */
function normalizePrompt(text: string): string {
  return text
    .replace(/[\\\p{Cf}\p{Default_Ignorable_Code_Point}]/gu, '')
    .replaceAll('\t', '    ')
    .normalize('NFC');
}

function parseScreen(screenText: string): Screen {
  const lines = stripVTControlCharacters(screenText).split('\n');
  const bottomIndex = lines.findLastIndex((line) => HORIZONTAL_RULE.test(line));
  const topIndex = lines.slice(0, Math.max(bottomIndex, 0)).findLastIndex((line) => HORIZONTAL_RULE.test(line));
  const linesBelow = lines.slice(bottomIndex + 1);
  // A dialog can be followed by a horizontal rule that shows the session name. The dialog is then between the last two
  // rules.
  const lastBlock = linesBelow.join('').trim() === '' ? lines.slice(topIndex + 1, bottomIndex) : linesBelow;
  if (DIALOG_FOOTER.test(getLastLines(lastBlock.join('\n'), 3))) return parseDialog(lastBlock);
  // The input box is a line that starts with `❯`, between two horizontal rules.
  if (topIndex === -1 || !lines[topIndex + 1]?.startsWith('❯')) return { kind: 'unknown' };
  const inputLines = getUndimmedLines(screenText).slice(topIndex + 1, bottomIndex);
  return { kind: 'input', draft: inputLines.join('').replace('❯', '').trim() !== '' };
}

function parseDialog(lines: string[]): Screen {
  const asks = lines.findLast((line) => /\?(\s|$)/.test(line))?.trim() ?? UNKNOWN_QUESTION;
  const selectedIndex = lines.findLastIndex((line) => /^\s*❯/.test(line));
  const yesIndex = lines.findLastIndex((line) => /^\s*❯?\s*(1\. )?Yes\b/.test(line));
  const arrowKeys = Array<string>(Math.abs(yesIndex - selectedIndex)).fill(yesIndex > selectedIndex ? 'Down' : 'Up');
  const approveKeys = lines[yesIndex]?.includes('1. Yes') ? ['1'] : [...arrowKeys, 'Enter'];
  const isYesOrNo = yesIndex !== -1 && selectedIndex !== -1 && YES_OR_NO_QUESTION.test(lines.join('\n'));
  return { kind: 'dialog', asks, approve: isYesOrNo ? approveKeys : undefined, deny: ['Escape'] };
}
