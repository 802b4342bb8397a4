// The entry of `dist/complete.cjs`. It is a separate, small bundle because it runs on every Tab and shell start-up.
import { readFileSync } from 'node:fs';
import { stdio } from '../../client/stdio.ts';
import type { Invocation } from '../../protocol/frames.ts';
import { findUsedStateDirectory } from '../../protocol/locations.ts';
import { findCommand } from '../../protocol/manifest.ts';
import { getPackagePath } from '../../util/installation.ts';
import { COMPLETION_SCRIPTS } from './scripts.ts';
import type { CompletionEntry, CompletionValues } from './table.ts';

/** Runs `thrum completion SHELL` or `thrum __complete WORDS`, and returns the exit code. */
export async function printCompletion(invocation: Invocation): Promise<number> {
  const [command, shell] = invocation.argv;
  const lines =
    command === 'completion'
      ? [COMPLETION_SCRIPTS[shell as keyof typeof COMPLETION_SCRIPTS]]
      : await listCandidates(invocation);
  stdio.out(`${lines.join('\n')}\n`);
  return 0;
}

/** Returns the completions of the last word of `invocation.argv`, in the format that `COMPLETION_SCRIPTS` reads. */
async function listCandidates(invocation: Invocation): Promise<string[]> {
  const entries: CompletionEntry[] = JSON.parse(readFileSync(getPackagePath('dist', 'completion.json'), 'utf8'));
  // bash passes the `=` of a flag, and sometimes an `@`, as separate words.
  const previousWords = invocation.argv.slice(1, -1).filter((word) => !['=', '@', '--json'].includes(word));
  const currentWord = invocation.argv.at(-1) ?? '';
  const values = getExpectedValues(entries, previousWords, currentWord);
  if (values === 'files') return [':files'];
  const namePrefix = currentWord.startsWith('@') ? '@' : '';
  const candidates = values === 'agents' ? await readAgentCandidates(invocation, namePrefix) : values;
  return candidates.filter((candidate) => candidate.startsWith(currentWord));
}

function getExpectedValues(
  entries: readonly CompletionEntry[],
  previousWords: string[],
  currentWord: string,
): CompletionValues {
  if (previousWords[0] === 'help') return listSubcommands(entries, previousWords.slice(1));
  const match = findCommand(entries, previousWords);
  if (!match) return listSubcommands(entries, previousWords);
  const { flags, positionals } = match.spec;
  const findFlagValues = (word: string | undefined): CompletionValues | undefined =>
    flags.find(({ flag }) => flag === word)?.values;
  const flagValues = findFlagValues(previousWords.at(-1));
  if (flagValues) return flagValues;
  if (currentWord.startsWith('-')) {
    return [...flags.map(({ flag, description }) => `${flag}\t${description}`), '--help\tshow an example'];
  }
  const positionalWords = match.args.filter(
    (word, index, args) => !word.startsWith('--') && !findFlagValues(args[index - 1]),
  );
  return positionals[positionalWords.length] ?? listSubcommands(entries, previousWords);
}

/** Returns each word that follows `words` in a command's name, with the command's summary if the word is the last. */
function listSubcommands(entries: readonly CompletionEntry[], words: readonly string[]): string[] {
  const prefix = words.map((word) => `${word}.`).join('');
  const suffixes = entries.filter(({ name }) => name.startsWith(prefix)).map(({ name }) => name.slice(prefix.length));
  return [...new Set(suffixes.map((suffix) => suffix.split('.')[0]))].map((word) => {
    const summary = entries.find(({ name }) => name === prefix + word)?.summary;
    return summary ? `${word}\t${summary}` : `${word}`;
  });
}

/** Reads the agents from the store's files, because names are also completed while no supervisor is running. */
async function readAgentCandidates(invocation: Invocation, namePrefix: string): Promise<string[]> {
  const stateDirectory = findUsedStateDirectory(invocation);
  if (!stateDirectory) return [];
  const { database } = await (await import('../../store/recover.ts')).recoverStore(stateDirectory);
  const agents = [...(database.data.tables.get('agents')?.values() ?? [])] as { id: string; state: string }[];
  return agents.map(({ id, state }) => `${namePrefix}${id}\t${state}`).sort();
}
