import type { Dialect } from './paths.ts';

/** The imports of one file. A scan depends only on the content and the dialect, so it is cached by blob id. */
export interface Scan {
  specifiers: string[];
  /** The specifiers that occur only in a `try` block or under `@ts-expect-error`, and may be expected to fail. */
  optionalSpecifiers?: string[];
  /** The number of imports whose specifier is computed at run time. */
  computedCount?: number;
  parseError?: string;
}

/** The result of resolving one specifier. With neither field, the target is outside the repository. */
export interface Resolution {
  targets?: readonly string[];
  problem?: Problem;
}

/** A reference whose target was not found. */
export interface Problem {
  reason: string;
  /** The reference may be valid, so it is reported as `cannot_certify` and not as a suspect. */
  isUncertain?: boolean;
  /** The paths at which the target was expected. If git ignores one of these paths, a build may generate the target. */
  candidatePaths?: string[];
}

export type Resolver = (importer: string, specifier: string) => Resolution;

/** The files of a worktree that git does not ignore. */
export interface SourceTree {
  root: string;
  files: ReadonlySet<string>;
  /** Returns the text of the file at `path`, or an empty string if it is unreadable. */
  readText(path: string): string;
}

export interface Language {
  scanImports(text: string, dialect: Dialect): Scan | Promise<Scan>;
  createResolver(tree: SourceTree): Resolver;
}

export interface ImportOccurrence {
  specifier: string;
  isOptional?: boolean;
}

export const EXTERNAL: Resolution = {};

/** Deduplicates `imports`. A specifier is optional only if all of its occurrences are optional. */
export function buildScan(imports: readonly ImportOccurrence[], computedCount = 0): Scan {
  const required = new Set(imports.flatMap(({ specifier, isOptional }) => (isOptional ? [] : [specifier])));
  const specifiers = [...new Set(imports.map(({ specifier }) => specifier))];
  const optionalSpecifiers = specifiers.filter((specifier) => !required.has(specifier));
  return {
    specifiers,
    ...(optionalSpecifiers.length > 0 && { optionalSpecifiers }),
    ...(computedCount > 0 && { computedCount }),
  };
}

export function createUncertainProblem(reason: string): Problem {
  return { reason, isUncertain: true };
}
