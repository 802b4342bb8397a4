// A check is a package script, CI step, git hook or make target. A reference is a file, script or target that it uses.
// This file derives references from the arguments of known programs.
import { posix } from 'node:path';
import type { Finding } from '../schemas.ts';

/** Paths are relative to the worktree root. */
export type Reference =
  /** With `allowsImplicitExtension`, the program also tries the path with a source extension appended. */
  | { type: 'path'; path: string; allowsImplicitExtension?: boolean }
  | { type: 'glob'; path: string }
  /** A test runner's filter, which matches any substring of a path. */
  | { type: 'filter'; text: string }
  /** With `mayBeProgram`, the package manager runs a program named `name` if there is no such script. */
  | { type: 'script'; directory: string; name: string; mayBeProgram?: boolean }
  | { type: 'target'; directory: string; name: string }
  | { type: 'unknown'; reason: string };

export interface ScriptAnalysis {
  references: Reference[];
  /** The paths in the script that are not references, because the script may create them or test that they exist. */
  mentionedPaths: string[];
}

export interface Check extends ScriptAnalysis, Omit<Finding, 'reason'> {
  /** The job downloads files before the check runs, so a file that is not in the repository may exist by then. */
  downloadsFiles?: boolean;
}

/** Describes how a program interprets its arguments. */
interface ProgramSyntax {
  /**
   * `script`: the first operand is the file to run. `filters`: each operand is a substring of a test's path.
   * `packages`: an operand is a path if it starts with a dot.
   */
  operands: 'script' | 'paths' | 'filters' | 'packages' | 'unknown';
  /**
   * The subcommands to which `operands` applies. With `requiresSubcommand`, the operands of other subcommands are
   * ignored.
   */
  subcommands?: string[];
  requiresSubcommand?: boolean;
  /** Short flags that take no value. The word after any other short flag is assumed to be its value. */
  booleanFlags?: string[];
  /** Short flags whose value is a config file. */
  configFlags?: string[];
  /** Matches the flags with which the program runs code that is not in a file. */
  inlineCodeFlag?: RegExp;
  /** The program does not append an extension to the script's path. */
  requiresExactPath?: boolean;
}

/** Replaces each variable, command substitution or `~` in a word, since only the shell can expand those. */
export const EXPANSION_MARKER = '\0';

const CONFIG_FILE_PATTERN = /^[^-@{][^=]*\.\w+$|^\.\.?\//;
const LONG_CONFIG_FLAG = /^--(config|project|tsconfig|ignore-path|rcfile|config-file)$/;
const LONG_BOOLEAN_FLAG =
  /^--(check|fix|write|cache|quiet|verbose|strict|run|coverage|ci|bail|recursive|watch|test|noEmit|build|runInBand|passWithNoTests|list-different|no-[\w-]+|experimental-[\w-]+|enable-source-maps)$/;
const INLINE_CODE_FLAG = /^(-[ecpm]|--eval|--print|-)$/;

const PROGRAMS: readonly (ProgramSyntax & { names: RegExp })[] = [
  {
    names: /^(sh|bash|zsh|source|\.)$/,
    operands: 'script',
    booleanFlags: ['-e', '-eu', '-x'],
    inlineCodeFlag: /^-\w*[cs]$/,
    requiresExactPath: true,
  },
  {
    names: /^(node|ts-node|jiti|babel-node|vite-node|zx|python[\d.]*|ruby|perl|php)$/,
    operands: 'script',
    booleanFlags: ['-u'],
    inlineCodeFlag: INLINE_CODE_FLAG,
  },
  { names: /^tsx$/, operands: 'script', subcommands: ['watch'], inlineCodeFlag: INLINE_CODE_FLAG },
  { names: /^deno$/, operands: 'script', subcommands: ['run'], requiresSubcommand: true, booleanFlags: ['-A'] },
  {
    names: /^(jest|vitest)$/,
    operands: 'filters',
    subcommands: ['run', 'watch', 'bench', 'list'],
    configFlags: ['-c'],
  },
  { names: /^playwright$/, operands: 'filters', subcommands: ['test'], requiresSubcommand: true, configFlags: ['-c'] },
  {
    names: /^(go|golangci-lint)$/,
    operands: 'packages',
    subcommands: ['test', 'vet', 'build', 'run'],
    requiresSubcommand: true,
    booleanFlags: ['-v', '-race', '-cover'],
  },
  {
    names: /^(biome|ruff)$/,
    operands: 'paths',
    subcommands: ['check', 'lint', 'format', 'ci'],
    requiresSubcommand: true,
  },
  { names: /^tsc$/, operands: 'paths', booleanFlags: ['-b'], configFlags: ['-p'] },
  { names: /^(eslint|oxlint|tslint|depcruise|dependency-cruiser)$/, operands: 'paths', configFlags: ['-c', '-p'] },
  { names: /^prettier$/, operands: 'paths', booleanFlags: ['-l', '-c', '-w'] },
  { names: /^pytest$/, operands: 'paths', booleanFlags: ['-v', '-vv', '-q', '-x', '-s'] },
  {
    names: /^(mocha|ava|tap|tape|jasmine|bats|standard|xo|stylelint|markdownlint|yamllint|hadolint|shellcheck)$/,
    operands: 'paths',
  },
  { names: /^(mypy|pyright|flake8|pylint|black|isort)$/, operands: 'paths' },
  { names: /^(rollup|vite|webpack)$/, operands: 'unknown', configFlags: ['-c'] },
];

export function createUnknownReference(reason: string): Reference {
  return { type: 'unknown', reason };
}

export function createUnknownAnalysis(reason: string): ScriptAnalysis {
  return { references: [createUnknownReference(reason)], mentionedPaths: [] };
}

/** Returns the reference for the path or glob `word`, which is relative to `cwd`. */
export function createPathReference(cwd: string, word: string, allowsImplicitExtension = false): Reference {
  if (`${cwd}${word}`.includes(EXPANSION_MARKER)) return createUnknownReference('it depends on a variable');
  const path = posix.join(cwd, word, '.');
  if (/^(\/|!|\w+:)/.test(word) || path.startsWith('..')) {
    return createUnknownReference(`${word} is not a path in the repository`);
  }
  return /[*?[{]/.test(word) ? { type: 'glob', path } : { type: 'path', path, allowsImplicitExtension };
}

/**
 * Returns the references in `args` for `program`. For a program that is not in `PROGRAMS`, only config files are
 * returned, because any other argument may be an output.
 */
export function findArgumentReferences(program: string, args: string[], cwd: string): Reference[] {
  if (program === 'echo' || program === 'printf') return [];
  const syntax = getProgramSyntax(program, args);
  const words = args.flatMap((word) => {
    const [flag = '', value] = word.startsWith('-') ? word.split(/=(.*)/s, 2) : [];
    return value === undefined ? [word] : LONG_CONFIG_FLAG.test(flag) ? [flag, value] : [];
  });
  const operands: string[] = [];
  const configFiles: string[] = [];
  for (const [index, word] of words.entries()) {
    if (word.startsWith('-')) continue;
    const previous = words[index - 1] ?? '';
    if (!previous.startsWith('-') || LONG_BOOLEAN_FLAG.test(previous) || syntax.booleanFlags?.includes(previous)) {
      operands.push(word);
    } else if (LONG_CONFIG_FLAG.test(previous) || syntax.configFlags?.includes(previous)) configFiles.push(word);
  }
  const hasSubcommand = syntax.subcommands?.includes(operands[0] ?? '');
  const inputs = hasSubcommand ? operands.slice(1) : syntax.requiresSubcommand ? [] : operands;
  if (syntax.operands === 'script') return findScriptFileReferences(syntax, words, inputs[0], cwd);
  return [
    ...configFiles.filter((word) => CONFIG_FILE_PATTERN.test(word)).map((word) => createPathReference(cwd, word)),
    ...findOperandReferences(syntax, inputs, cwd),
  ];
}

function getProgramSyntax(program: string, args: readonly string[]): ProgramSyntax {
  if (program === 'node' && args.includes('--test')) return { operands: 'paths' };
  return PROGRAMS.find(({ names }) => names.test(program)) ?? { operands: 'unknown' };
}

function findScriptFileReferences(
  { inlineCodeFlag, requiresExactPath }: ProgramSyntax,
  words: string[],
  file: string | undefined,
  cwd: string,
): Reference[] {
  if (file === undefined) return [];
  const precedingWords = words.slice(0, words.indexOf(file));
  // The real script may have been mistaken for the value of an unknown flag. `file` is then an argument of that script.
  const mayBeArgument =
    precedingWords.some((word) => /^[^-].*\.\w+$/.test(word)) && !/\.([cm]?[jt]sx?|py|sh)$/.test(file);
  if (mayBeArgument || precedingWords.some((word) => inlineCodeFlag?.test(word))) return [];
  return [createPathReference(cwd, file, !requiresExactPath)];
}

function findOperandReferences({ operands }: ProgramSyntax, inputs: string[], cwd: string): Reference[] {
  if (operands === 'unknown') return [];
  if (operands === 'filters') return inputs.map((word) => createFilterReference(cwd, word));
  // After the first operand, a word without `.`, `/` or `*` may be an additional value of a flag.
  const isPath = (word: string, index: number): boolean =>
    operands === 'packages' ? word.startsWith('.') : index === 0 || /[./*]/.test(word);
  return inputs.filter(isPath).map((word) => createPathReference(cwd, word.replace(/::.*|\/?\.\.\.$/, ''), true));
}

function createFilterReference(cwd: string, word: string): Reference {
  if ([EXPANSION_MARKER, '**', '/*.'].some((part) => word.includes(part))) return createPathReference(cwd, word);
  if (/[*|()[\]^$\\+]/.test(word)) return createUnknownReference(`${word} is a regular expression`);
  return { type: 'filter', text: word.replace(/^(\.\.?\/)+|:\d+$/g, '') };
}
