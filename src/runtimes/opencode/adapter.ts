// The adapter for OpenCode. Its counterpart, templates/opencode/plugin.js, runs inside OpenCode.
import { join, relative, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { z } from 'zod';
import { capturePane } from '../../tmux/panes.ts';
import { ThrumError } from '../../util/errors.ts';
import { ensurePrivateDirectory, replaceFile } from '../../util/files.ts';
import { getPackagePath } from '../../util/installation.ts';
import { listPatchedFiles } from '../hook-formats.ts';
import { readLaunchState, updateLaunchState, writeLaunchFile } from '../launch-files.ts';
import type { LaunchPlan, LaunchRequest, RunningLaunch, Runtime, RuntimeEvent } from '../runtime.ts';
import { formatMarkdownCommand, listPreApprovedCommands } from '../setup.ts';
import { isHomeScreen, parseScreen } from './screen.ts';

interface LaunchState {
  startsIdle: boolean;
}

const optionalStringSchema = z.string().optional();

/** The plugin sends thrum's own event format, except for tool calls and for `forgot`, which is `contextReset`. */
const pluginEventSchema = z.discriminatedUnion('type', [
  z.object({ type: z.enum(['answered', 'compact', 'quit']) }),
  z.object({ type: z.literal('forgot') }),
  z.object({ type: z.literal('ready'), activity: z.literal('working') }),
  z.object({ type: z.literal('prompt'), prompt: z.string(), conversation: optionalStringSchema }),
  z.object({ type: z.literal('waiting'), asks: optionalStringSchema }),
  z.object({
    type: z.literal('stop'),
    reply: optionalStringSchema,
    error: optionalStringSchema,
    context: z.object({ tokens: z.number(), window: z.number().optional() }).optional(),
  }),
  z.object({
    type: z.literal('edit'),
    directory: z.string(),
    filePath: optionalStringSchema,
    patchText: optionalStringSchema,
  }),
  z.object({ type: z.literal('mcp'), server: z.string(), tool: z.string() }),
]);

export const opencodeRuntime: Runtime = {
  name: 'opencode',
  command: ['opencode'],
  hooks: true,
  resumes: true,
  // OpenCode's `plan` agent does not match the `plan` mode, because it can run commands without a dialog.
  permissionModes: { bypassPermissions: ['--auto'] },
  planLaunch,
  projectFiles: {
    buildCommandFile: (command) => ({
      path: `.opencode/commands/thrum:${command.name}.md`,
      content: formatMarkdownCommand(command),
    }),
  },
  parseHookPayload,
  formatHookAnswer: (_event, answer) => JSON.stringify(answer),
  parseScreen,
  // The plugin loads seconds before OpenCode accepts input, so it reports `ready` only if the launch has a first
  // prompt.
  isReady: ({ launchDirectory }) => readLaunchState<LaunchState>(launchDirectory).startsIdle === true,
  deliverText,
};

function planLaunch(request: LaunchRequest): LaunchPlan {
  const { agent, launchDirectory, briefing, environment, conversationId } = request;
  ensurePrivateDirectory(launchDirectory, 'inbox');
  const pluginConfigPath = writeLaunchFile(launchDirectory, 'launch.json', {
    thrum: join(request.binDirectory, 'thrum'),
    ...briefing,
    resume: conversationId,
    model: agent.model,
    effort: agent.effort,
    commands: request.slashCommands,
    allow: {
      bash: listPreApprovedCommands(request).map((command) => `${command} *`),
      edit: [relative(agent.worktree, request.restartFile)],
      external_directory: [join(request.agentDirectory, '*')],
    },
  });
  updateLaunchState<LaunchState>(launchDirectory, { startsIdle: !briefing.firstPrompt });
  return {
    args: [
      ...(agent.model ? ['--model', agent.model] : []),
      // Arguments are visible in `ps`, so the plugin replaces this prompt with the briefing. OpenCode ignores
      // `--prompt` with `--session`.
      ...(conversationId ? ['--session', conversationId] : briefing.firstPrompt ? ['--prompt', 'briefing'] : []),
    ],
    environment: {
      THRUM_OPENCODE_LAUNCH: pluginConfigPath,
      OPENCODE_CONFIG_CONTENT: addPlugin(environment.OPENCODE_CONFIG_CONTENT),
    },
  };
}

/** Returns the JSON `userConfig` with thrum's plugin appended to its `plugin` list. */
function addPlugin(userConfig: string | undefined): string {
  try {
    const config = JSON.parse(userConfig || '{}');
    const pluginUrl = pathToFileURL(getPackagePath('templates', 'opencode', 'plugin.js')).href;
    return JSON.stringify({ ...config, plugin: [...(config.plugin ?? []), pluginUrl] });
  } catch {
    // The parser's message is omitted, because it quotes the value, which can contain an API key.
    throw new ThrumError(
      'runtime_config_invalid',
      'Cannot add the thrum plugin to OPENCODE_CONFIG_CONTENT: the value is not a JSON object without comments, or its "plugin" is not an array.',
      'Fix or unset OPENCODE_CONFIG_CONTENT, and retry.',
    );
  }
}

function parseHookPayload(payload: unknown): RuntimeEvent {
  const event = pluginEventSchema.parse(payload);
  switch (event.type) {
    case 'forgot':
      return { type: 'contextReset' };
    case 'mcp':
      return { type: 'tool', use: { kind: 'mcp', server: event.server, tool: event.tool } };
    case 'edit': {
      const files = event.filePath ? [event.filePath] : listPatchedFiles(event.patchText ?? '');
      return { type: 'tool', use: { kind: 'edit', files: files.map((file) => resolve(event.directory, file)) } };
    }
    case 'stop':
      return { ...event, context: event.context && { window: undefined, ...event.context } };
    default:
      return event;
  }
}

/** Writes `text` to the inbox directory, which the plugin watches. */
async function deliverText({ agent, launchDirectory }: RunningLaunch, text: string): Promise<void> {
  // The plugin gets no event when the user leaves a conversation with /new, so that is detected from the screen.
  const isNew = isHomeScreen((await capturePane(agent.launch)) ?? '');
  replaceFile(join(launchDirectory, 'inbox', `${process.hrtime.bigint()}.json`), JSON.stringify({ text, isNew }));
}
