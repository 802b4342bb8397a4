// Selects the rules that apply to a file.
import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { MemoryContext } from './context.ts';
import { getStatement, isApplicableToAgent, type Note } from './note.ts';

export interface ApplicableRule {
  id: string;
  text: string;
}

/**
 * Returns the active rules for the repository-relative `path`: first the rules with a matching path pattern, then the
 * rules with no path pattern. A rule's pattern is its scope if the scope is a path or a glob. Otherwise its patterns
 * are the paths in its text.
 */
export async function listRulesForPath(
  { root, noteLoader, getProjectName }: MemoryContext,
  path: string,
  agent?: { id: string; role: string },
): Promise<ApplicableRule[]> {
  const library = await noteLoader.openExistingLibrary();
  const rules = library?.listRules().filter((rule) => isApplicableToAgent(rule, agent)) ?? [];
  if (rules.length === 0) return [];
  const [projectName, { createGlobMatcher, GLOB_SYNTAX }] = await Promise.all([
    getProjectName(),
    import('../util/glob.ts'),
  ]);
  const matchesPath = (pattern: string): boolean => {
    const globSubject = pattern.includes('/') ? path : basename(path);
    if (GLOB_SYNTAX.test(pattern) && createGlobMatcher(pattern, { dot: true })(globSubject)) return true;
    return (
      path === pattern || path.startsWith(`${pattern}/`) || (pattern.includes('.') && path.endsWith(`/${pattern}`))
    );
  };
  const isPathPattern = (word: string): boolean =>
    /\*[./]|\/\*/.test(word) || matchesPath(word) || existsSync(join(root, word));
  const entries = rules.map((rule) => ({ rule, patterns: extractPathPatterns(rule, projectName, isPathPattern) }));
  return [
    ...entries.filter(({ patterns }) => patterns.some(matchesPath)),
    ...entries.filter(({ patterns }) => patterns.length === 0),
  ].map(({ rule }) => ({ id: rule.id, text: getStatement(rule) }));
}

function extractPathPatterns(rule: Note, projectName: string, isPathPattern: (word: string) => boolean): string[] {
  const scope = trimPathPattern(rule.scope ?? '');
  if (scope !== '' && scope !== projectName && (scope.includes('/') || isPathPattern(scope))) return [scope];
  const words = getStatement(rule).match(/[\p{L}\p{N}_@*./-]+/gu) ?? [];
  return words
    .filter((word) => word.length < 300 && /\w\/|\.\w/.test(word))
    .map(trimPathPattern)
    .filter(isPathPattern);
}

/** Removes a leading `./`, and any trailing slashes and sentence periods. */
function trimPathPattern(word: string): string {
  return word.replace(/^\.\/|(?<![./])[./]+$/g, '');
}
