import { posix } from 'node:path';
import { memoizeByKey } from '../../util/memoize.ts';
import { getDirectory } from '../languages/paths.ts';
import { type Check, createUnknownReference, type Reference } from './references.ts';
import { analyzeScript } from './shell.ts';

interface Rule {
  prerequisites: string[];
  recipe: string[];
}

interface Makefile {
  rules: Map<string, Rule>;
  /** The file includes other files or computes target names, so `rules` may be incomplete. */
  hasDynamicTargets: boolean;
}

/** The file names that make searches for, in order of precedence. */
export const MAKEFILE_NAMES = ['GNUmakefile', 'makefile', 'Makefile'];
const ASSIGNMENT_PATTERN = /^(?:export |override )?\s*([\w.-]+)\s*([:?+!]*)=\s*([^#]*)/;
const MAX_EXPANSION_DEPTH = 3;
const MAX_EXPANSION_LENGTH = 4000;

export function parseMakefile(text: string): Makefile {
  const lines = text
    .replace(/\r\n/g, '\n')
    .replace(/\\\n\s*/g, ' ')
    .replace(/^define\b[\s\S]*?(?:^endef\b|(?![\s\S]))/gm, '')
    .split('\n');
  const variables = new Map([['MAKE', 'make']]);
  for (const line of lines) {
    const [, name, operator = '', value = ''] = (!line.startsWith('\t') && ASSIGNMENT_PATTERN.exec(line)) || [];
    // `$?` marks the value as unknown if the variable is assigned twice, appended to, or set from a command.
    if (name) variables.set(name, variables.has(name) || /[+!]/.test(operator) ? '$?' : value.trim());
  }
  const expandVariables = createExpander(variables, MAX_EXPANSION_DEPTH);
  const rules = new Map<string, Rule>();
  let hasDynamicTargets = false;
  let currentRules: Rule[] = [];
  for (const line of lines) {
    if (line.startsWith('\t')) {
      for (const rule of currentRules) rule.recipe.push(expandVariables(line).replace(/^[\s@+-]+/, ''));
      continue;
    }
    if (/^([-s]?include\b|\$[({]|vpath|VPATH)/.test(line)) hasDynamicTargets = true;
    const [, targets, prerequisites = '', inlineRecipe] =
      (!ASSIGNMENT_PATTERN.test(line) && /^([^#:=]+)::?([^#;=]*)(?:;(.*)|#.*)?$/.exec(expandVariables(line))) || [];
    if (targets === undefined) continue;
    if (/[%$]|^\.DEFAULT\b/.test(targets)) hasDynamicTargets = true;
    const names = prerequisites.includes('$') ? ['$'] : splitWords(prerequisites).filter((word) => word !== '|');
    currentRules = splitWords(targets).map((target) => {
      const rule = rules.getOrInsert(target, { prerequisites: [], recipe: [] });
      rule.prerequisites.push(...names);
      if (inlineRecipe) rule.recipe.push(inlineRecipe);
      return rule;
    });
  }
  return { rules, hasDynamicTargets };
}

/** Returns one check for each target of the Makefile `file`, except special targets such as `.PHONY`. */
export function parseMakefileChecks(file: string, text: string): Check[] {
  const directory = getDirectory(file);
  const { rules } = parseMakefile(text);
  const targetPaths = [...rules.keys()].map((name) => posix.join(directory, name));
  const createPrerequisiteReference = (name: string): Reference =>
    /[$%*:]|\.o$/.test(name)
      ? createUnknownReference('make computes its prerequisites')
      : { type: 'target', directory, name };
  return [...rules]
    .filter(([name]) => !/^\.[A-Z_]+$/.test(name))
    .map(([name, { prerequisites, recipe }], index) => {
      // Without `.ONESHELL`, make runs each line of a recipe in a new shell.
      const scripts = rules.has('.ONESHELL') ? [recipe.join('\n')] : recipe;
      const analyses = scripts.map((script) => analyzeScript(script, directory));
      const references = analyses.flatMap((analysis) => analysis.references);
      const mentionedPaths = analyses.flatMap((analysis) => analysis.mentionedPaths);
      return {
        kind: 'make target',
        file,
        name,
        references: [...prerequisites.map(createPrerequisiteReference), ...references],
        // Mentioned paths apply to the entire file, so only the first check lists the targets.
        mentionedPaths: index === 0 ? [...targetPaths, ...mentionedPaths] : mentionedPaths,
      };
    });
}

/**
 * Returns a function that substitutes `variables` to `depth` levels. Each value is computed once per level. A variable
 * stays unexpanded if the substituted text would exceed `MAX_EXPANSION_LENGTH`.
 */
function createExpander(variables: ReadonlyMap<string, string>, depth: number): (text: string) => string {
  if (depth === 0) return (text) => text;
  const expandNested = createExpander(variables, depth - 1);
  const getValue = memoizeByKey((name) => expandNested(variables.get(name) as string));
  return (text) => {
    let remainingLength = MAX_EXPANSION_LENGTH;
    return text.replace(/\$[({]([\w.-]+)[)}]/g, (match, name) => {
      if (!variables.has(name) || getValue(name).length > remainingLength) return match;
      remainingLength -= getValue(name).length;
      return getValue(name);
    });
  };
}

function splitWords(text: string): string[] {
  return text.split(/\s+/).filter(Boolean);
}
