// Reads the npm packages of a repository, and other JSON and YAML whose shape is not validated.
import { posix } from 'node:path';
import { parse } from 'yaml';
import { createGlobMatcher } from '../../util/glob.ts';
import { memoizeByKey, memoizeValue } from '../../util/memoize.ts';
import type { SourceTree } from './language.ts';
import { getBaseName, getDirectory, isVendoredPath, joinPath, listAncestors } from './paths.ts';

export interface PackageIndex {
  /** Returns the `package.json` in `directory`, or `undefined` if it is missing or not valid JSON. */
  findManifest(directory: string): Record<string, unknown> | undefined;
  /** Returns the version range of `name` in the nearest `package.json` above `importer` that declares it. */
  findDependency(importer: string, name: string): { range: string; directory: string } | undefined;
  /** Returns the directory of the package `name` if it is in this repository. Does not read `node_modules`. */
  findLocalPackage(importer: string, name: string): string | undefined;
}

const DEPENDENCY_FIELDS = ['dependencies', 'devDependencies', 'peerDependencies', 'optionalDependencies'];

export function createPackageIndex(tree: SourceTree): PackageIndex {
  const findManifest = memoizeByKey((directory) => {
    const path = joinPath(directory, 'package.json');
    return tree.files.has(path) ? parseManifest(tree.readText(path)) : undefined;
  });
  const getWorkspaces = memoizeValue(() => findWorkspaces(tree, findManifest));
  const findDependency: PackageIndex['findDependency'] = (importer, name) => {
    for (const directory of listAncestors(importer)) {
      for (const field of DEPENDENCY_FIELDS) {
        const range = getFields(findManifest(directory)?.[field])[name];
        if (typeof range === 'string') return { range, directory };
      }
    }
    return undefined;
  };
  const findLocalPackage: PackageIndex['findLocalPackage'] = (importer, name) => {
    const dependency = findDependency(importer, name);
    const linkTarget = /^(?:file|link|portal):(.+)/.exec(dependency?.range ?? '')?.[1];
    const manifestPath = dependency && linkTarget && posix.join(dependency.directory, linkTarget, 'package.json');
    if (manifestPath && tree.files.has(manifestPath)) return getDirectory(manifestPath);
    const enclosingPackage = dependency
      ? undefined
      : listAncestors(importer).find((directory) => findManifest(directory)?.name === name);
    return enclosingPackage ?? getWorkspaces().get(name);
  };
  return { findManifest, findDependency, findLocalPackage };
}

/** Returns the fields of the JSON in `text`, or `undefined` on a syntax error. */
export function parseManifest(text: string): Record<string, unknown> | undefined {
  try {
    return getFields(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** Returns the value of the YAML in `text`, or `undefined` on a syntax error. */
export function parseYaml(text: string): unknown {
  try {
    return parse(text, { merge: true, logLevel: 'error', prettyErrors: false, uniqueKeys: false });
  } catch {
    return undefined;
  }
}

/** Returns `value` if it is an object or an array, and otherwise an empty object. */
export function getFields(value: unknown): Record<string, unknown> {
  return typeof value === 'object' && value !== null ? (value as Record<string, unknown>) : {};
}

/** Returns every string in `value`, at any depth. */
export function collectStrings(value: unknown): string[] {
  return typeof value === 'string' ? [value] : Object.values(getFields(value)).flatMap(collectStrings);
}

/**
 * Returns the directory of each workspace package by name. Only packages that match a workspace glob are included, so
 * that a test fixture named `react` does not shadow the real dependency.
 */
function findWorkspaces(tree: SourceTree, findManifest: PackageIndex['findManifest']): Map<string, string> {
  const directories = [...tree.files]
    .filter((path) => getBaseName(path) === 'package.json' && !isVendoredPath(path))
    .map(getDirectory);
  const patterns = [...new Set(['', ...directories])].flatMap((directory) => {
    const workspaces = findManifest(directory)?.workspaces;
    const pnpmPath = joinPath(directory, 'pnpm-workspace.yaml');
    return collectStrings([
      Array.isArray(workspaces) ? workspaces : getFields(workspaces).packages,
      tree.files.has(pnpmPath) && getFields(parseYaml(tree.readText(pnpmPath))).packages,
    ]).map((glob) => ({
      isIncluded: !glob.startsWith('!'),
      matchesPath: createGlobMatcher(posix.join(directory, glob.replace(/^!/, ''), 'package.json')),
    }));
  });
  const members = directories.filter(
    (directory) => patterns.findLast(({ matchesPath }) => matchesPath(joinPath(directory, 'package.json')))?.isIncluded,
  );
  return new Map(members.map((directory) => [String(findManifest(directory)?.name), directory]));
}
