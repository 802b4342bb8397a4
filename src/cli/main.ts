// The entry of `dist/local.bundle.cjs`: help, the version, and the commands that run in the client.
import { readFileSync } from 'node:fs';
import type { Bundles } from '../client/bundles.ts';
import { getStateDirectory, runHandler } from '../client/local-command.ts';
import { stdio } from '../client/stdio.ts';
import { CommandTable } from '../framework/command-line.ts';
import { hasFlag } from '../framework/command-output.ts';
import { getCurrentBuild, getPackagePath } from '../util/installation.ts';
import { CLI_COMMANDS, CLI_OPERATION_WRAPPERS } from './commands/index.ts';
import { type CommandEntry, formatCommandList, formatHelp } from './help.ts';

export const runCommand: Bundles['local']['runCommand'] = async (invocation) => {
  const { argv } = invocation;
  const [firstWord = 'help'] = argv;
  if (firstWord === '--version' || firstWord === '-V') return printValue(argv, 'version', getCurrentBuild().version);
  const entries: CommandEntry[] = JSON.parse(readFileSync(getPackagePath('dist', 'commands.json'), 'utf8'));
  const table = new CommandTable(entries, ({ inputSchema }) => inputSchema);
  if (firstWord === 'help' && hasFlag(argv, '--all')) return printValue(argv, 'help', formatCommandList(entries));
  if (firstWord === 'help' || hasFlag(argv, '--help') || hasFlag(argv, '-h')) {
    const words = argv.filter((word) => word !== 'help' && !word.startsWith('-'));
    return printValue(argv, 'help', formatHelp(table, words));
  }
  const parsed = table.parseCommand(argv);
  const handler = [...CLI_COMMANDS, ...CLI_OPERATION_WRAPPERS].find(({ name }) => name === parsed.spec.name);
  if (handler) return runHandler(handler, parsed, invocation);
  // `bin.ts` routes an operation here only if no repository was found, so `getStateDirectory` is expected to throw.
  const stateDirectory = getStateDirectory(invocation);
  throw new Error(`Command "${parsed.spec.name}" was not sent to the supervisor of ${stateDirectory}.`);
};

/** Prints `text`, or `{ [key]: text }` if `argv` has `--json`. Returns the exit code. */
function printValue(argv: readonly string[], key: string, text: string): number {
  stdio.out(`${hasFlag(argv, '--json') ? JSON.stringify({ [key]: text }) : text}\n`);
  return 0;
}
