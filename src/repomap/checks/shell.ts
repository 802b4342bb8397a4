// Finds the references of a shell script without running it.
import { posix } from 'node:path';
import {
  createPathReference,
  createUnknownAnalysis,
  createUnknownReference,
  EXPANSION_MARKER,
  findArgumentReferences,
  type Reference,
  type ScriptAnalysis,
} from './references.ts';

/** A simple command, with its quotes removed. */
interface Command {
  words: string[];
  /** The targets of the command's input and output redirections. */
  redirects: string[];
}

const HEREDOC_PATTERN = /<<-?[ \t]*(["']?)(\w+)\1/;
const TOKEN_PATTERN =
  /(?<blank>[ \t]+|\\\n|#[^\n]*)|(?<redirect>\d*[<>]+[&|]?|&>+)|(?<operator>[;&|\n()])|(?<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\{\{(?:(?!\$\{\{).)*?\}\}|\$\((?:[^()]|\([^()]*\))*\)|\\.|[^ \t\n;&|()<>'"`\\])+)/gsy;
const WORD_SEGMENT_PATTERN = /'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|[^'"\\]+/gs;
/** Matches an assignment, a keyword or a wrapper that precedes the program of a command. */
const COMMAND_PREFIX_PATTERN =
  /^(\w+=.*|if|then|else|elif|do|while|until|!|\{|exec|time|env|sudo|cross-env|npx|bunx|pnpx|c8|nyc|--yes|-y|--no-install|--no|--)$/s;
const TWO_WORD_PREFIX_PATTERN = /^(npm exec|(pnpm|yarn) (exec|dlx)|(uv|poetry|pipenv|pdm) run|python[\d.]* -m)$/;
/** Matches the programs that create, delete or test for the paths in their arguments. */
const FILE_PROGRAM_PATTERN =
  /^(mkdir|cp|mv|ln|rm|rimraf|shx|touch|git|curl|wget|tar|unzip|venv|virtualenv|test|\[\[?)$/;
const OUTPUT_FLAG_PATTERN = /^(-[odBO]|--(out|dest|dir)[\w-]*)(=|$)/;
const MAX_CWD_LENGTH = 300;
const PACKAGE_MANAGERS = ['npm', 'pnpm', 'yarn', 'bun'];
const WORKSPACE_ARGUMENT_PATTERN = /^(-w|-ws|-r|-F|--(workspaces?|filter|recursive))(=|$)|^(workspaces?|recursive)$/;
const BUILT_IN_SUBCOMMAND_PATTERN =
  /^(i|ci|install|add|remove|audit|publish|pack|version|config|cache|link|set|store|why|update|upgrade|dedupe|outdated)$/;

/** Returns the references of `script` when it is started in `directory`. */
export function analyzeScript(script: string, directory: string): ScriptAnalysis {
  const items = parseShellScript(script);
  if (!items) return createUnknownAnalysis('its quotes could not be read');
  const analysis: ScriptAnalysis = { references: [], mentionedPaths: [] };
  const cwdStack: string[] = [];
  let cwd = directory;
  for (const item of items) {
    if (item === '(') cwdStack.push(cwd);
    else if (item === ')') cwd = cwdStack.pop() ?? cwd;
    else {
      const [program, ...args] = stripCommandPrefixes(item.words);
      if (program === 'cd' || program === 'pushd' || program === 'popd') {
        const target = args[0] ?? EXPANSION_MARKER;
        analysis.references.push(createPathReference(cwd, target === '-' ? EXPANSION_MARKER : target));
        cwd = /^[/-]/.test(target) || cwd.length > MAX_CWD_LENGTH ? EXPANSION_MARKER : posix.join(cwd, target);
        continue;
      }
      const references = program === undefined ? [] : findCommandReferences(program, args, cwd);
      const referencedPaths = references.flatMap((reference) => ('path' in reference ? reference.path : []));
      const mayBeOutput = (word: string, index: number): boolean =>
        FILE_PROGRAM_PATTERN.test(program ?? '') ||
        OUTPUT_FLAG_PATTERN.test(word.includes('=') ? word : (args[index - 1] ?? '')) ||
        (references.length === 0 && /\.\w+$/.test(word));
      const mentionedPaths = [...args.filter(mayBeOutput), ...item.redirects].map((word) =>
        posix.join(cwd, word.replace(/^-[^=]*=/, ''), '.'),
      );
      analysis.references.push(...references);
      analysis.mentionedPaths.push(...mentionedPaths.filter((path) => !referencedPaths.includes(path)));
    }
  }
  return analysis;
}

/** Splits `script` into commands and subshell parentheses. Returns `undefined` if a quote is not closed. */
export function parseShellScript(script: string): (Command | '(' | ')')[] | undefined {
  const text = stripHeredocs(script.split(/\r?\n/));
  const items: (Command | '(' | ')')[] = [];
  let command: Command = { words: [], redirects: [] };
  let isAfterRedirect = false;
  let subshellDepth = 0;
  let parsedLength = 0;
  for (const match of text.matchAll(TOKEN_PATTERN)) {
    parsedLength += match[0].length;
    const { blank, redirect, operator, word } = match.groups ?? {};
    if (word) (isAfterRedirect ? command.redirects : command.words).push(unquoteWord(word));
    if (!blank) isAfterRedirect = redirect !== undefined;
    if (!operator) continue;
    // The words before an unmatched `)` are a pattern of a `case` statement, not a command.
    const isCasePattern = operator === ')' && subshellDepth === 0;
    if (!isCasePattern) items.push(command);
    if (!isCasePattern && (operator === '(' || operator === ')')) {
      items.push(operator);
      subshellDepth += operator === '(' ? 1 : -1;
    }
    command = { words: [], redirects: [] };
  }
  return parsedLength === text.length ? [...items, command] : undefined;
}

/** Joins `lines` without their here-documents. Keeps a `<<` with no closing delimiter, which may be a bit shift. */
function stripHeredocs(lines: string[]): string {
  const lastIndexByLine = new Map(lines.map((line, index) => [line.trim(), index]));
  const keptLines: string[] = [];
  let delimiter: string | undefined;
  for (const [index, line] of lines.entries()) {
    if (delimiter === undefined) {
      const word = HEREDOC_PATTERN.exec(line)?.[2] ?? '';
      if (word !== '' && (lastIndexByLine.get(word) ?? 0) > index) delimiter = word;
      keptLines.push(delimiter === undefined ? line : line.replace(HEREDOC_PATTERN, ''));
    } else if (line.trim() === delimiter) delimiter = undefined;
  }
  return keptLines.join('\n');
}

function unquoteWord(word: string): string {
  return word.replace(
    WORD_SEGMENT_PATTERN,
    (segment, singleQuoted?: string, doubleQuoted?: string, escaped?: string) => {
      // A CI system substitutes `${{ … }}` before the shell runs, so single quotes do not protect it.
      if (singleQuoted !== undefined) return singleQuoted.replaceAll('${{', EXPANSION_MARKER);
      return escaped?.replace('\n', '') ?? (doubleQuoted ?? segment).replace(/[$`]|^~/g, EXPANSION_MARKER);
    },
  );
}

function stripCommandPrefixes(words: string[]): string[] {
  for (let index = 0; index < words.length; index++) {
    if (TWO_WORD_PREFIX_PATTERN.test(words.slice(index, index + 2).join(' '))) index++;
    else if (!COMMAND_PREFIX_PATTERN.test(words[index] as string)) return words.slice(index);
  }
  return [];
}

function findCommandReferences(program: string, args: string[], cwd: string): Reference[] {
  if (program.includes(EXPANSION_MARKER)) return [createPathReference(cwd, program)];
  const name = program.replace(/^.*node_modules\/\.bin\/|^\/.*\//, '');
  if (name.includes('/') && !name.startsWith('@')) return [createPathReference(cwd, name)];
  if (PACKAGE_MANAGERS.includes(name)) return findPackageManagerReferences(name, args, cwd);
  if (name === 'make') return findMakeReferences(args, cwd);
  if (/^(run-[sp]|npm-run-all)$/.test(name)) {
    return filterOperands(args).map((word) => createScriptReference(cwd, word.split(' ')[0] ?? ''));
  }
  if (name !== 'concurrently') return findArgumentReferences(name, args, cwd);
  return args.flatMap((word) => {
    if (word.startsWith('npm:')) return createScriptReference(cwd, word.slice('npm:'.length));
    return word.includes(' ') ? analyzeScript(word, cwd).references : [];
  });
}

function findPackageManagerReferences(manager: string, allArgs: string[], initialCwd: string): Reference[] {
  const args = allArgs.slice(0, allArgs.includes('--') ? allArgs.indexOf('--') : undefined);
  if (args.some((word) => WORKSPACE_ARGUMENT_PATTERN.test(word))) {
    return [createUnknownReference('it runs scripts of other packages')];
  }
  if (args.includes('--if-present')) return [createUnknownReference('it runs a script only if there is one')];
  const { cwd, otherArgs } = applyDirectoryFlag(args, initialCwd, /^(--prefix|--cwd|--dir|-C)(?:=(.*))?$/);
  const [subcommand, firstOperand] = otherArgs.filter((word) => !word.startsWith('-'));
  const isRun = subcommand === 'run' || subcommand === 'run-script';
  const name = isRun ? firstOperand : subcommand;
  if (name === undefined || (!isRun && BUILT_IN_SUBCOMMAND_PATTERN.test(name))) return [];
  if (manager === 'bun' && subcommand === 'test') {
    return findArgumentReferences('vitest', otherArgs.slice(otherArgs.indexOf(name) + 1), cwd);
  }
  if (manager === 'bun' && /[./]/.test(name)) return [createPathReference(cwd, name, true)];
  if (manager !== 'npm') return [createScriptReference(cwd, name, !(manager === 'pnpm' && isRun))];
  return isRun || name === 'test' || name === 't' ? [createScriptReference(cwd, name === 't' ? 'test' : name)] : [];
}

function findMakeReferences(args: string[], initialCwd: string): Reference[] {
  if (args.some((word) => /^(-f|--(make)?file)/.test(word))) {
    return [createUnknownReference('it names a Makefile of its own')];
  }
  const { cwd, otherArgs } = applyDirectoryFlag(args, initialCwd, /^(-C|--directory)=?(.+)?$/);
  return filterOperands(otherArgs)
    .filter((word) => !word.includes('='))
    .map((name) =>
      `${cwd}${name}`.includes(EXPANSION_MARKER)
        ? createPathReference(cwd, name)
        : { type: 'target', directory: cwd, name },
    );
}

function createScriptReference(directory: string, name: string, mayBeProgram = false): Reference {
  if (name.startsWith('/')) return createUnknownReference(`${name} is a regular expression`);
  if (`${directory}${name}`.includes(EXPANSION_MARKER)) return createPathReference(directory, name);
  return { type: 'script', directory, name, mayBeProgram };
}

/** Returns `args` without flags and without numbers, which are assumed to be flag values. */
function filterOperands(args: string[]): string[] {
  return args.filter((word) => !/^(-|\d+$)/.test(word));
}

/** Removes the flag that matches `flagPattern` from `args`, and resolves its directory against `cwd`. */
function applyDirectoryFlag(args: string[], cwd: string, flagPattern: RegExp): { cwd: string; otherArgs: string[] } {
  const index = args.findIndex((word) => flagPattern.test(word));
  if (index === -1) return { cwd, otherArgs: args };
  const attachedValue = flagPattern.exec(args[index] as string)?.[2];
  const directory = attachedValue ?? args[index + 1] ?? '';
  return {
    cwd: directory.startsWith('/') ? EXPANSION_MARKER : posix.join(cwd, directory),
    otherArgs: args.toSpliced(index, attachedValue ? 1 : 2),
  };
}
