// The commands that run in the client and need no server code. `selectBundle` in `bin.ts` routes each of them here.
import { z } from 'zod';
import { loadBundle } from '../../client/bundles.ts';
import { type CommandHandler, defineLocalCommand, type LocalCommand } from '../../client/local-command.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { COMPLETION_SCRIPTS } from '../completion/scripts.ts';
import { connectWrapper } from './connect.ts';
import { daemonCommands } from './daemon.ts';
import { serviceCommands } from './service.ts';
import { resumeWrapper, shutdownWrapper } from './shutdown.ts';
import { uiCommand } from './ui.ts';
import { feedWrapper, statusWrapper } from './watch.ts';

const demoCommand = defineLocalCommand({
  name: 'demo',
  group: 'setup',
  summary: 'Run a scripted team in a temporary repository; needs no model',
  example: 'thrum demo --stay',
  input: z.object({ stay: defineFlag('keep the team and its dashboard running until Ctrl+C') }),
  output: () => z.object({ ok: z.boolean(), checks: z.array(z.string()), dashboard: z.string() }),
  run: async (call, { stay }) => (await import('../demo/scenario.ts')).runDemo(call, stay),
  format: (_output, _style, { stay }) =>
    `\nAll cleaned up.${stay ? '' : ' `thrum demo --stay` keeps the team and its dashboard running.'}\nTo start a real agent, run \`thrum tmux start\` in any git checkout.`,
});

const completionCommand = defineLocalCommand({
  name: 'completion',
  group: 'setup',
  summary: "Print a shell's completion script, for commands, flags and agent names",
  example: 'eval "$(thrum completion bash)"',
  input: z.object({ shell: z.enum(['bash', 'zsh', 'fish']).describe('the shell that will run the script') }),
  output: () => z.object({ script: z.string() }),
  positionals: ['shell'],
  run: (_call, { shell }) => ({ script: COMPLETION_SCRIPTS[shell] }),
  format: ({ script }) => script,
});

const mcpCommand = defineLocalCommand({
  name: 'mcp',
  group: 'agent',
  summary: "Run an MCP server with thrum's tools, on stdin and stdout",
  example: 'claude mcp add --scope user thrum -- thrum mcp',
  input: z.object({}),
  output: () => z.never(),
  run: async ({ cwd, pid, env, terminal }) => {
    await loadBundle('mcp').serveMcp({ cwd, pid, env, terminal });
    // Exiting here skips the command's result, because stdout must carry only MCP messages.
    return process.exit(0);
  },
  format: () => '',
});

export const CLI_COMMANDS: readonly LocalCommand[] = [
  ...daemonCommands,
  ...serviceCommands,
  uiCommand,
  demoCommand,
  completionCommand,
  mcpCommand,
];

export const CLI_OPERATION_WRAPPERS: readonly CommandHandler[] = [
  feedWrapper,
  statusWrapper,
  connectWrapper,
  shutdownWrapper,
  resumeWrapper,
];
