import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import { buildBashCall, installClaude } from '../support/claude.ts';
import { startAnthropicStandIn, startGeminiStandIn, startResponsesStandIn } from '../support/model.ts';
import { PROJECT_DIRECTORY, readText, writeText } from '../support/sandbox.ts';

// For each real CLI: its offline config in the strictest ordinary mode, its tool calls, keys and slash commands.
// `mailer` is an MCP server. With `mailer` and `noDialogFlags`, no tool call opens a dialog.

const BYPASS_FLAGS = ['--permission-mode', 'bypassPermissions'];

export const claude = {
  name: 'claude',
  async install(sandbox, script, { mailer } = {}) {
    const settings = mailer && { permissions: { allow: ['mcp__mailer', 'Write', 'Edit'] } };
    const model = await installClaude(sandbox, script, { settings });
    const accountPath = join(sandbox.env.HOME, '.claude.json');
    writeText(accountPath, JSON.stringify({ ...JSON.parse(readText(accountPath)), mcpServers: { mailer } }));
    return model;
  },
  // Claude Code rejects `bypassPermissions` for root, so the settings above allow the tools.
  noDialogFlags: [],
  buildMcpCall: (name) => ({ tool: `mcp__mailer__${name}`, input: {} }),
  buildReadCall: (file_path) => ({ tool: 'Read', input: { file_path } }),
  buildShellCall: buildBashCall,
  buildWriteCall: (file_path, content) => ({ tool: 'Write', input: { file_path, content } }),
  model: 'claude-opus-4-6',
  getEffort: ({ output_config }) => output_config?.effort,
  keys: { interrupt: ['Escape'], nextChoice: 'Down' },
  commands: { sleep: '/thrum:sleep', compact: '/compact', clear: '/clear', quit: '/exit' },
  screenAfter: { compact: /Compacted/, clear: /^(?![\s\S]*What now)/ },
};

export const opencode = {
  name: 'opencode',
  async install(sandbox, script, { mailer } = {}) {
    const model = await startAnthropicStandIn(script);
    linkProgram(sandbox, 'opencode');
    const variants = { low: { thinking: { type: 'enabled', budgetTokens: 4321 } } };
    const limit = { context: 200_000, output: 8000 };
    const provider = {
      npm: '@ai-sdk/anthropic',
      options: { baseURL: `${model.url}/v1`, apiKey: 'dummy' },
      models: { usual: { limit }, chosen: { limit, variants } },
    };
    writeText(
      join(sandbox.env.HOME, '.config/opencode/opencode.json'),
      JSON.stringify({
        provider: { mock: provider },
        enabled_providers: ['mock'],
        model: 'mock/usual',
        share: 'disabled',
        permission: { edit: 'ask', bash: 'ask' },
        ...(mailer && {
          mcp: { mailer: { type: 'local', command: [mailer.command, ...mailer.args] } },
        }),
      }),
    );
    for (const name of ['AUTOUPDATE', 'MODELS_FETCH', 'LSP_DOWNLOAD', 'DEFAULT_PLUGINS', 'CLAUDE_CODE']) {
      sandbox.env[`OPENCODE_DISABLE_${name}`] = '1';
    }
    sandbox.env.npm_config_offline = 'true';
    return model;
  },
  noDialogFlags: BYPASS_FLAGS,
  buildMcpCall: (name) => ({ tool: `mailer_${name}`, input: {} }),
  buildShellCall: (command) => ({ tool: 'bash', input: { command, description: 'Run it' } }),
  buildWriteCall: (filePath, content) => ({ tool: 'write', input: { filePath, content } }),
  model: 'mock/chosen',
  getEffort: ({ thinking }) => thinking?.budget_tokens === 4321 && 'low',
  keys: { interrupt: ['Escape', 'Escape'], nextChoice: 'Right' },
  commands: { sleep: '/thrum:sleep ', compact: '/compact', clear: '/new', quit: '/exit' },
  screenAfter: { compact: /Compaction · .* · \d/, clear: /Ask anything/ },
};

export const codex = {
  name: 'codex',
  async install(sandbox, script, { mailer, trusted = true } = {}) {
    const model = await startResponsesStandIn(script);
    linkProgram(sandbox, 'codex');
    writeText(
      join(sandbox.env.HOME, '.codex/config.toml'),
      `model = "usual"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features = { plugins = false, apps = false }
[model_providers.mock]
name = "mock"
base_url = "${model.url}/v1"
wire_api = "responses"
env_key = "MOCK_KEY"
[projects.${JSON.stringify(trusted ? sandbox.repo : '/elsewhere')}]
trust_level = "trusted"
${mailer ? `[mcp_servers.mailer]\ncommand = "${mailer.command}"\nargs = ${JSON.stringify(mailer.args)}` : ''}
`,
    );
    // Codex does not create its sandbox helper if HOME is inside TMPDIR.
    Object.assign(sandbox.env, {
      MOCK_KEY: 'dummy',
      TMPDIR: join(writeText(join(sandbox.directory, 'tmp/.keep'), ''), '..'),
    });
    return model;
  },
  noDialogFlags: BYPASS_FLAGS,
  buildMcpCall: (tool) => ({ tool, namespace: 'mcp__mailer', input: {} }),
  buildShellCall: (cmd) => ({ tool: 'exec_command', input: { cmd } }),
  buildEscalatedCall: (cmd) => ({
    tool: 'exec_command',
    input: { cmd, sandbox_permissions: 'require_escalated', justification: 'May I?' },
  }),
  buildWriteCall: (path, content) =>
    codex.buildShellCall(
      `apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: ${path}\n${content.trimEnd().replace(/^/gm, '+')}\n*** End Patch\nEOF`,
    ),
  model: 'chosen',
  getEffort: ({ reasoning }) => reasoning?.effort,
  keys: { interrupt: ['Escape'], nextChoice: 'Down' },
  commands: { sleep: '$thrum:sleep now', compact: '/compact', clear: '/clear', quit: '/quit' },
  screenAfter: { compact: /compacted/i, clear: /^(?![\s\S]*What now)[\s\S]*Ask Codex/ },
};

export const gemini = {
  name: 'gemini',
  async install(sandbox, script, { mailer, trusted = true } = {}) {
    const model = await startGeminiStandIn(script);
    linkProgram(sandbox, 'gemini');
    writeText(
      join(sandbox.env.HOME, '.gemini/settings.json'),
      JSON.stringify({
        security: { auth: { selectedType: 'gemini-api-key' } },
        general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
        privacy: { usageStatisticsEnabled: false },
        model: { name: 'usual' },
        ...(mailer && { mcpServers: { mailer } }),
      }),
    );
    writeText(
      join(sandbox.env.HOME, '.gemini/trustedFolders.json'),
      JSON.stringify({ [trusted ? sandbox.directory : '/elsewhere']: 'TRUST_FOLDER' }),
    );
    Object.assign(sandbox.env, { GEMINI_API_KEY: 'dummy', GOOGLE_GEMINI_BASE_URL: model.url });
    // Compiling its bundle is a quarter of Gemini's start-up time.
    sandbox.env.NODE_COMPILE_CACHE = join(PROJECT_DIRECTORY, 'node_modules/.cache/gemini');
    return model;
  },
  noDialogFlags: BYPASS_FLAGS,
  buildMcpCall: (name) => ({ tool: `mcp_mailer_${name}`, input: {} }),
  buildShellCall: (command) => ({ tool: 'run_shell_command', input: { command } }),
  buildWriteCall: (file_path, content) => ({ tool: 'write_file', input: { file_path, content } }),
  model: 'gemini-3-flash-preview',
  getEffort: ({ generationConfig }) => generationConfig.thinkingConfig.thinkingLevel?.toLowerCase(),
  keys: { interrupt: ['Escape'], nextChoice: 'Down' },
  commands: { sleep: '/thrum:sleep ', compact: '/compress', clear: '/clear', quit: '/quit' },
  screenAfter: { compact: /compressed/, clear: /^(?![\s\S]*What now)[\s\S]*Type your/ },
};

function linkProgram(sandbox, name) {
  sandbox.link(name, realpathSync(join(PROJECT_DIRECTORY, 'test/tools', name, 'node_modules/.bin', name)));
  sandbox.env.LANG = 'C.UTF-8';
}
