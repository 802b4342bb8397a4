// Lists every server and client command, for the build, the reference and the contract tests. This file is outside
// `src/`, because no directory there may import both server and client code.
import { CLI_COMMANDS, CLI_OPERATION_WRAPPERS } from '../src/cli/commands/index.ts';
import { buildCompletionEntry } from '../src/cli/completion/table.ts';
import type { CommandEntry } from '../src/cli/help.ts';
import type { CommandHandler, LocalCommand } from '../src/client/local-command.ts';
import { buildInputJsonSchema, buildManifestEntry, type CommandSpec } from '../src/framework/operation.ts';
import { buildTools } from '../src/mcp/tools.ts';
import { OFFLINE_COMMANDS, OFFLINE_OPERATION_WRAPPERS } from '../src/offline/index.ts';
import { OPERATIONS } from '../src/supervisor/index.ts';

/** The commands that run in the caller's process instead of as operations of the supervisor. */
export const LOCAL_COMMANDS: readonly LocalCommand[] = [...CLI_COMMANDS, ...OFFLINE_COMMANDS];

/** The client-side handlers that extend the operation of the same name, for example with a prompt or `--watch`. */
export const OPERATION_WRAPPERS: readonly CommandHandler[] = [...CLI_OPERATION_WRAPPERS, ...OFFLINE_OPERATION_WRAPPERS];

export const COMMANDS: readonly CommandSpec[] = [...OPERATIONS, ...LOCAL_COMMANDS];

const MANIFEST = OPERATIONS.map(buildManifestEntry);

export const MCP_TOOLS = buildTools(MANIFEST).map(({ definition }) => definition);

/** Returns the content of each JSON file in `dist/`, by file name. */
export function buildDataFiles(): Record<string, unknown> {
  const entries = COMMANDS.map(buildCommandEntry);
  return { 'manifest.json': MANIFEST, 'commands.json': entries, 'completion.json': entries.map(buildCompletionEntry) };
}

function buildCommandEntry(spec: CommandSpec): CommandEntry {
  const { name, aliases, group, summary, example, positionals, text } = spec;
  return { name, aliases, group, summary, example, positionals, text, inputSchema: buildInputJsonSchema(spec) };
}
