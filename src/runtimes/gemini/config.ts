// thrum's additions to Gemini's config: an extension, a setting for effort, and a policy file for each launch.
import { realpathSync } from 'node:fs';
import { join, relative } from 'node:path';
import { z } from 'zod';
import type { Environment } from '../../util/environment.ts';
import { getErrorMessage, ignoreMissingFile, ThrumError } from '../../util/errors.ts';
import { readTextIfExists } from '../../util/files.ts';
import { REPORT_COMMAND } from '../hook-formats.ts';
import { writeLaunchFile } from '../launch-files.ts';
import type { LaunchRequest, Setup, SetupFile, SetupRequest, SlashCommand } from '../runtime.ts';
import { getUserHome, listPreApprovedCommands } from '../setup.ts';

const STRING_OR_COMMENT = /("(?:\\.|[^"\\])*")|\/\/.*|\/\*[\s\S]*?\*\//g;
const EDIT_AND_MCP_TOOLS = '^(write_file|replace|mcp_.*)$';
/** Reports a synthetic event that makes thrum check whether the history was compressed, which fires no hook. */
const RECALL_COMMAND = `echo '{"hook_event_name":"Recall"}' | ${REPORT_COMMAND}`;

const HOOKS = {
  SessionStart: [createHookGroup(REPORT_COMMAND)],
  // BeforeAgent and AfterTool are the events whose output reaches the model, so they can deliver a new briefing.
  BeforeAgent: [createHookGroup(REPORT_COMMAND), createHookGroup(RECALL_COMMAND)],
  BeforeTool: [createHookGroup(REPORT_COMMAND, EDIT_AND_MCP_TOOLS)],
  AfterTool: [
    createHookGroup(RECALL_COMMAND),
    createHookGroup(
      '{ cd "$THRUM_GEMINI_RUN" && touch advice.json && cat advice.json && : >advice.json; }',
      EDIT_AND_MCP_TOOLS,
    ),
  ],
  Notification: [createHookGroup(REPORT_COMMAND)],
  AfterAgent: [createHookGroup(REPORT_COMMAND)],
  // With the matcher `auto`, PreCompress would fire before every request.
  PreCompress: [createHookGroup(REPORT_COMMAND, 'manual')],
  // SessionEnd also fires when the tmux session is killed, which is not a quit. The command detects that case by
  // failing to open /dev/tty, and reports nothing.
  SessionEnd: [createHookGroup(`! (: </dev/tty) 2>/dev/null || ${REPORT_COMMAND}`)],
};

/**
 * Sets the effort, for which Gemini has no flag. Gemini expands these environment variables, and only thrum sets them,
 * so the override matches no model in other sessions.
 */
const EFFORT_OVERRIDE = {
  match: { model: '$THRUM_GEMINI_THINKER' },
  modelConfig: { generateContentConfig: { thinkingConfig: { thinkingLevel: '$THRUM_GEMINI_EFFORT' } } },
};
/** The base config of the models that accept a thinking level. */
const THINKING_MODEL_BASE = 'chat-base-3';

const settingsSchema = z.looseObject({
  policyPaths: z.array(z.string()).optional(),
  modelConfigs: z.looseObject({ customOverrides: z.array(z.unknown()).optional() }).optional(),
});

interface SettingsFile {
  path: string;
  text: string;
  hasComments: boolean;
  values: z.output<typeof settingsSchema>;
}

export function describeSetup({ environment, slashCommands }: SetupRequest): Setup {
  const configDirectory = getConfigDirectory(environment);
  const createExtensionFile = (name: string, content: string): SetupFile => ({
    path: join(configDirectory, 'extensions/thrum', name),
    content,
  });
  return {
    effect:
      'Gemini gets an extension with the /thrum: commands and hooks, and a setting for effort.\n' +
      'The hooks and the setting do nothing in a session that thrum did not start.',
    files: [
      createExtensionFile('gemini-extension.json', formatJson({ name: 'thrum', version: '1.0.0' })),
      createExtensionFile('hooks/hooks.json', formatJson({ hooks: HOOKS })),
      ...slashCommands.map((command) => ({
        ...createExtensionFile(`commands/thrum/${command.name}.toml`, formatTomlCommand(command)),
        isCommand: true,
      })),
      ...planEffortSetting(readSettings(configDirectory)),
    ],
  };
}

/** Formats a slash command as TOML. A JSON string literal is also a valid TOML string. */
export function formatTomlCommand({ description, body }: SlashCommand): string {
  const prompt = body.replaceAll('$ARGUMENTS', '{{args}}');
  return `description = ${JSON.stringify(description)}\nprompt = ${JSON.stringify(prompt)}\n`;
}

/**
 * Returns the variables that activate the effort override. Throws `runtime_not_set_up` if the agent has an effort
 * and the user's settings lack the override.
 */
export function buildEffortVariables({ agent: { effort }, environment }: LaunchRequest): Environment {
  if (!effort) return {};
  const settings = readSettings(getConfigDirectory(environment));
  if (hasEffortSetting(settings)) {
    return { THRUM_GEMINI_THINKER: THINKING_MODEL_BASE, THRUM_GEMINI_EFFORT: effort.toUpperCase() };
  }
  throw new ThrumError(
    'runtime_not_set_up',
    `Cannot set effort "${effort}": Gemini needs thrum's model override in ${settings.path}, and it is missing.`,
    `Run \`thrum init --runtime gemini\`, or add this to modelConfigs.customOverrides: ${JSON.stringify(EFFORT_OVERRIDE)}`,
  );
}

/**
 * Writes thrum's policy file, and returns `--policy` flags for that file and for the user's policies, which
 * Gemini would otherwise not load when the flag is present.
 */
export function buildPolicyFlags(request: LaunchRequest): string[] {
  const { agent, launchDirectory, restartFile, environment } = request;
  // Gemini loads a project's policies only if it trusts the project. Any `--policy` flag would override that decision.
  if (readSettings(join(agent.worktree, '.gemini')).values.policyPaths?.length) return [];
  const configDirectory = getConfigDirectory(environment);
  const configuredPaths = readSettings(configDirectory).values.policyPaths ?? [];
  const userPaths = configuredPaths.length > 0 ? configuredPaths : [join(configDirectory, 'policies')];
  const restartFilePatterns = [restartFile, relative(agent.worktree, restartFile)].map((path) =>
    RegExp.escape(JSON.stringify(path)),
  );
  const rules = [
    { toolName: 'run_shell_command', commandPrefix: listPreApprovedCommands(request) },
    { toolName: ['write_file', 'replace'], argsPattern: `\\x00"file_path":(?:${restartFilePatterns.join('|')})` },
  ];
  const policyPath = writeLaunchFile(launchDirectory, 'policy.toml', rules.map(formatAllowRule).join('\n'));
  return [...userPaths, policyPath].flatMap((path) => ['--policy', path]);
}

/** Formats a rule with the lowest priority, so that every rule of the user takes precedence. */
function formatAllowRule(conditions: object): string {
  const entries = Object.entries({ ...conditions, decision: 'allow', priority: 0 });
  return `[[rule]]\n${entries.map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`).join('')}`;
}

/**
 * Returns a hook group that runs `command` only in a session that thrum launched. The extension loads in every session,
 * including one that an agent starts from its shell.
 */
function createHookGroup(command: string, matcher?: string): object {
  const guardedCommand = `[ -z "$THRUM_GEMINI_RUN" ] || [ -n "$GEMINI_CLI_IN_SHELL" ] || ${command}`;
  return { matcher, hooks: [{ type: 'command', name: 'thrum', command: guardedCommand, timeout: 10_000 }] };
}

function hasEffortSetting({ text }: SettingsFile): boolean {
  return text.includes(EFFORT_OVERRIDE.match.model);
}

/** Returns `settings` with the effort override added, or `[]` if the override is present or cannot be added safely. */
function planEffortSetting(settings: SettingsFile): SetupFile[] {
  if (hasEffortSetting(settings)) return [];
  const { text, hasComments, values } = settings;
  // The settings file can be a symlink into the user's dotfiles, which must not be replaced by a regular file.
  const path = ignoreMissingFile(() => realpathSync(settings.path)) ?? settings.path;
  const addition = `"modelConfigs": ${JSON.stringify({ customOverrides: [EFFORT_OVERRIDE] })}`;
  if (!hasComments) {
    const customOverrides = [...(values.modelConfigs?.customOverrides ?? []), EFFORT_OVERRIDE];
    const content = formatJson({ ...values, modelConfigs: { ...values.modelConfigs, customOverrides } });
    return [{ path, addition, content }];
  }
  // To preserve comments, the key is inserted as text. The user must merge it into an existing `modelConfigs`.
  if (values.modelConfigs) return [];
  const comma = Object.keys(values).length > 0 ? ',' : '';
  const content = text.replace(/^(?:\s|\/\/.*|\/\*[\s\S]*?\*\/)*\{/, (prefix) => `${prefix}\n  ${addition}${comma}`);
  return [{ path, addition, content }];
}

function getConfigDirectory(environment: Environment): string {
  return join(environment.GEMINI_CLI_HOME || getUserHome(environment), '.gemini');
}

/** Reads `settings.json` in `configDirectory`, which is JSON with comments. A missing file counts as empty. */
function readSettings(configDirectory: string): SettingsFile {
  const path = join(configDirectory, 'settings.json');
  const text = readTextIfExists(path) ?? '{}';
  const json = text.replace(STRING_OR_COMMENT, '$1');
  try {
    const values = JSON.parse(json);
    // This call only validates. Its result is discarded, because zod would reorder the user's keys.
    settingsSchema.parse(values);
    return { path, text, hasComments: json !== text, values };
  } catch (error) {
    const reason = error instanceof z.ZodError ? z.prettifyError(error) : getErrorMessage(error);
    const message = `Gemini settings file ${path} is invalid: ${reason}`;
    throw new ThrumError('runtime_config_invalid', message, 'Fix the file, and retry.');
  }
}

function formatJson(value: object): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
