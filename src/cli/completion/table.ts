// Builds `dist/completion.json` at build time, so that completion does not load commander or convert a schema.
import { buildCommandLine, type Field } from '../../framework/command-line.ts';
import type { CommandEntry } from '../help.ts';

export interface CompletionEntry extends Pick<CommandEntry, 'name' | 'aliases' | 'summary'> {
  /** `values` is absent for a flag that takes no value. */
  flags: { flag: string; description: string; values: CompletionValues | undefined }[];
  positionals: CompletionValues[];
}

/** The candidates for an argument: agent names, file names, or a fixed list. */
export type CompletionValues = 'agents' | 'files' | string[];

const AGENT_KEYS = ['agent', 'session', 'to', 'worktree'];
const PATH_KEYS = ['file', 'path', 'cwd'];

export function buildCompletionEntry(entry: CommandEntry): CompletionEntry {
  const { name, aliases = [], summary } = entry;
  const { command, fields } = buildCommandLine(entry, entry.inputSchema);
  const flags = command.options.map((option) => {
    // `--file` and `--json` are not in the input schema.
    const field = fields.find((candidate) => candidate.option === option) ?? { key: option.name(), schema: {} };
    const values = option.required ? getFieldValues(field) : undefined;
    return { flag: `${option.long}`, description: option.description, values };
  });
  return { name, aliases, summary, flags, positionals: fields.filter(({ option }) => !option).map(getFieldValues) };
}

function getFieldValues({ key, schema }: Pick<Field, 'key' | 'schema'>): CompletionValues {
  if (schema.enum) return schema.enum.map(String);
  if (PATH_KEYS.includes(key)) return 'files';
  return AGENT_KEYS.includes(key) ? 'agents' : [];
}
