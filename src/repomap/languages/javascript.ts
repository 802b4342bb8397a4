import { isBuiltin } from 'node:module';
import { posix } from 'node:path';
import { type NapiResolveOptions, ResolverFactory } from 'oxc-resolver';
import { memoizeByKey } from '../../util/memoize.ts';
import {
  createUncertainProblem,
  EXTERNAL,
  type Language,
  type Resolution,
  type Resolver,
  type SourceTree,
} from './language.ts';
import { collectStrings, createPackageIndex, getFields } from './packages.ts';
import { getDirectory, joinPath, listAncestors } from './paths.ts';

export const javascript: Language = {
  // The parser is loaded separately, because a tree whose scans are all cached needs only the resolver.
  scanImports: async (text, dialect) => (await import('./javascript-scanner.ts')).scanImports(text, dialect),
  createResolver,
};

const RESOLVER_OPTIONS: NapiResolveOptions = {
  extensions: ['.ts', '.tsx', '.js', '.jsx', '.mts', '.mjs', '.cts', '.cjs', '.json', '.d.ts', '.vue'],
  // As in TypeScript, `./a.js` resolves to `a.ts` even if a compiled `a.js` exists in the same directory.
  extensionAlias: {
    '.js': ['.ts', '.tsx', '.js', '.jsx', '.d.ts'],
    '.ts': ['.ts', '.tsx', '.d.ts'],
    '.mts': ['.mts', '.d.mts'],
    '.cts': ['.cts', '.d.cts'],
    '.jsx': ['.tsx', '.jsx'],
    '.mjs': ['.mts', '.mjs', '.d.mts'],
    '.cjs': ['.cts', '.cjs', '.d.cts'],
  },
  conditionNames: ['source', 'development', 'import', 'require', 'node', 'default'],
  mainFields: ['source', 'module', 'main', 'types'],
  // `node_modules` is not searched, so that the map is the same before and after dependencies are installed.
  modules: [],
  nodePath: false,
};
const BUILD_DIRECTORY_PATTERN = /^(\.\/)?(dist|lib|build|out)\/((esm|cjs|es|types|src)\/)?/;

function createResolver(tree: SourceTree): Resolver {
  const { root, files } = tree;
  const packages = createPackageIndex(tree);
  const plainResolver = new ResolverFactory(RESOLVER_OPTIONS);
  const tsconfigResolver = new ResolverFactory({ ...RESOLVER_OPTIONS, tsconfig: 'auto' });
  const getRelativePath = ({ path }: { path?: string }): string | undefined =>
    path && (path.startsWith(`${root}/`) ? path.slice(root.length + 1) : path);
  const resolveKey = memoizeByKey((key) => {
    const [directory = '', request = ''] = key.split('\0');
    return getRelativePath(plainResolver.sync(posix.join(root, directory), request));
  });
  const resolveFromDirectory = (directory: string, request: string): string | undefined =>
    resolveKey(`${directory}\0${request}`);
  const resolveWithTsconfig = (importer: string, request: string): string | undefined =>
    getRelativePath(tsconfigResolver.resolveFileSync(`${root}/${importer}`, request));
  const buildResolution = (path: string): Resolution =>
    files.has(path)
      ? { targets: [path] }
      : { problem: createUncertainProblem(`leads to ${path}, which git does not list`) };

  return (importer, specifier) => {
    // Strip a bundler's loader prefix (`raw-loader!`) and query suffix (`?raw`).
    const request = specifier.replace(/^.*!|\?.*$/g, '');
    if (isRelativeRequest(request)) {
      const directory = getDirectory(importer);
      const path = resolveFromDirectory(directory, request) ?? resolveWithTsconfig(importer, request);
      return path ? buildResolution(path) : buildMissingResolution([posix.join(directory, request)]);
    }
    if (request.startsWith('node:')) return EXTERNAL;
    const path = request.startsWith('/') ? undefined : resolveWithTsconfig(importer, request);
    if (path && files.has(path)) return { targets: [path] };
    if (isBuiltin(request) || /^[a-z][\w+.-]*:/.test(request)) return EXTERNAL;
    const [, name = '', subpath = ''] = /^((?:@[^/]*\/)?[^/]*)(.*)$/s.exec(request) ?? [];
    const isSubpathImport = name.startsWith('#');
    const packageDirectory = isSubpathImport
      ? listAncestors(importer).find(packages.findManifest)
      : packages.findLocalPackage(importer, name);
    if (packageDirectory !== undefined) {
      const entries = listEntryPoints(
        packages.findManifest(packageDirectory),
        isSubpathImport ? request : `.${subpath}`,
      );
      const sources = entries.map((entry) =>
        entry.replace(BUILD_DIRECTORY_PATTERN, './src/').replace(/(\.d)?\.[cm]?[jt]sx?$/, ''),
      );
      for (const candidate of [request, ...entries, ...sources, ...(isSubpathImport ? [] : [`./src${subpath}`])]) {
        const target = resolveFromDirectory(packageDirectory, candidate);
        if (target && files.has(target)) return { targets: [target] };
      }
      if (entries.length > 0)
        return buildMissingResolution(entries.map((entry) => posix.join(packageDirectory, entry)));
    }
    if (path) return path.includes('node_modules/') ? EXTERNAL : buildResolution(path);
    const packageNames = [name, `@types/${name.replace(/^@(.*)\//, '$1__')}`];
    if (packageDirectory === undefined && packageNames.some((other) => packages.findDependency(importer, other))) {
      return EXTERNAL;
    }
    const aliasTargets = findAliasTargets(tsconfigResolver, `${root}/${importer}`, request);
    if (!aliasTargets) return { problem: createUncertainProblem('has a tsconfig that cannot be read') };
    if (aliasTargets.length > 0) return buildMissingResolution(aliasTargets.map((path) => posix.relative(root, path)));
    if (packageDirectory !== undefined && !isSubpathImport) {
      return { problem: { reason: `is not exported by ${joinPath(packageDirectory, 'package.json')}` } };
    }
    return { problem: createUncertainProblem('is in no package.json or tsconfig paths; a bundler may supply it') };
  };
}

function isRelativeRequest(request: string): boolean {
  return /^\.\.?(\/|$)/.test(request);
}

function buildMissingResolution(paths: string[]): Resolution {
  const candidatePaths = paths.flatMap((path) => [path, `${path}.js`, `${path.replace(/\.js$/, '')}.ts`]);
  return { problem: { reason: 'resolves to no file', candidatePaths } };
}

/**
 * Returns the paths to which `manifest` maps `key` (`.`, `./sub` or `#name`) under any condition. The paths may not
 * exist.
 */
function listEntryPoints(manifest: Record<string, unknown> | undefined, key: string): string[] {
  const { exports, imports, source, module, main, types } = manifest ?? {};
  if (exports === undefined && key.startsWith('.')) {
    const mainPaths = collectStrings([source, module, main, types]).map((path) => `./${posix.normalize(path)}`);
    return key === '.' && mainPaths.length > 0 ? mainPaths : [key];
  }
  const hasSubpaths = Object.keys(getFields(exports)).some((name) => name.startsWith('.'));
  const pathMap = key.startsWith('#') ? getFields(imports) : hasSubpaths ? getFields(exports) : { '.': exports };
  return applyPathMap(pathMap, key).filter(isRelativeRequest);
}

/**
 * Returns the targets of `request` in the tsconfig `paths` of `file`, or `undefined` if the tsconfig is unreadable.
 * Ignores the pattern `*`, which also matches every installed package.
 */
function findAliasTargets(resolver: ResolverFactory, file: string, request: string): string[] | undefined {
  try {
    const { '*': _, ...paths } = resolver.findTsconfigSync(file)?.tsconfig.compilerOptions.paths ?? {};
    return applyPathMap(paths, request);
  } catch {
    return undefined;
  }
}

/** Returns the targets of `key` in `pathMap`, whose keys and targets may contain a `*` wildcard. */
function applyPathMap(pathMap: Record<string, unknown>, key: string): string[] {
  if (Object.hasOwn(pathMap, key)) return collectStrings(pathMap[key]);
  return Object.entries(pathMap).flatMap(([pattern, targets]) => {
    const [prefix = '', suffix] = pattern.split('*');
    if (suffix === undefined || !key.startsWith(prefix) || !key.endsWith(suffix)) return [];
    const wildcardValue = key.slice(prefix.length, key.length - suffix.length);
    return collectStrings(targets).map((target) => target.split('*').join(wildcardValue));
  });
}
