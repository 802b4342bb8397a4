import type { CommandTable } from '../framework/command-line.ts';
import { type CommandSyntax, findCommand, HELP_GROUPS, type JsonSchema } from '../protocol/manifest.ts';
import { formatTable } from '../util/table.ts';

/** An element of `dist/commands.json`, which describes every command and omits the large output schemas. */
export interface CommandEntry extends CommandSyntax {
  inputSchema: JsonSchema;
}

export interface CommandGroup<Spec> {
  title: string;
  /** The distinct first words of `commands`, in alphabetical order. */
  words: string[];
  commands: Spec[];
}

const FIRST_STEPS = [
  ['  thrum tmux start', 'start an agent here, and attach'],
  ['  thrum spawn NAME --prompt TEXT', 'start one in a worktree of its own'],
  ['  thrum status', 'see who needs you'],
  ['  thrum tmux connect', 'go to them'],
];

/** Returns the help of the command named by `words`, or else a list of commands with that prefix, or the overview. */
export function formatHelp(table: CommandTable<CommandEntry>, words: readonly string[]): string {
  const spec = findCommand(table.specs, words)?.spec;
  const prefix = `${spec?.name ?? words.join('.')}.`;
  const subcommands = table.specs.filter(({ name }) => name.startsWith(prefix));
  const subcommandList = formatCommandList(subcommands);
  if (spec) {
    const usage = `${table.getCommandLine(spec).command.helpInformation()}\nExample:\n  ${spec.example}`;
    return subcommands.length > 0 ? `${usage}\n\nSee also:\n${subcommandList}` : usage;
  }
  if (subcommands.length === 0) return formatOverview(table.specs);
  return `Commands:\n${subcommandList}\n\nExample:\n  ${subcommands[0]?.example}`;
}

export function formatCommandList(specs: readonly CommandSyntax[]): string {
  return formatTable(specs.map(({ name, summary }) => [`  ${name.replaceAll('.', ' ')}`, summary]));
}

/** Returns `specs` by help group, in the order of `HELP_GROUPS`. Empty groups are omitted. */
export function groupCommands<Spec extends CommandSyntax>(specs: readonly Spec[]): CommandGroup<Spec>[] {
  const getFirstWord = ({ name }: Spec): string => name.split('.')[0] as string;
  return Object.entries(HELP_GROUPS).flatMap(([groupName, title]) => {
    const specsByWord = Map.groupBy(
      specs.filter(({ group }) => group === groupName),
      getFirstWord,
    );
    const words = [...specsByWord.keys()].sort();
    return words.length > 0 ? [{ title, words, commands: words.flatMap((word) => specsByWord.get(word) ?? []) }] : [];
  });
}

/** Returns the output of `thrum --help`, which must fit a terminal of 80 columns and 24 rows. */
function formatOverview(specs: readonly CommandSyntax[]): string {
  const rows = groupCommands(specs).map(({ title, words }) => [`  ${title}`, words.join(', ')]);
  return [
    'thrum supervises a team of AI coding agents in tmux. In any git checkout:',
    formatTable(FIRST_STEPS),
    '',
    formatTable(rows),
    '',
    '`thrum <command> --help` has an example. `thrum help --all` lists everything.',
  ].join('\n');
}
