import { parser } from '@lezer/go';
import {
  buildScan,
  createUncertainProblem,
  EXTERNAL,
  type Language,
  type Resolver,
  type Scan,
  type SourceTree,
} from './language.ts';
import { getBaseName, getDirectory, joinPath, listAncestors } from './paths.ts';

export const go: Language = { scanImports, createResolver };

/** A synthetic specifier for the file's own package, which Go code uses without an import. */
const CURRENT_PACKAGE = '.';

/** Matches a comment, a literal, the start of an unclosed comment or literal, or a declaration keyword. */
const TOKEN_PATTERN =
  /\/\/[^\n]*|\/\*.*?\*\/|`[^`]*`|"(?:[^"\\\n]|\\[^\n])*"|(?<invalid>\/\*|[`"'])|(?<declaration>(?<![\p{L}\p{N}_])(?:func|type|var|const)(?![\p{L}\p{N}_]))/gsu;

/**
 * Parses `text` up to its first declaration, since imports precede declarations. Also stops at an unclosed comment or
 * literal, because the parser would search for the closing delimiter again from each later opening delimiter, in
 * quadratic time.
 */
function scanImports(text: string): Scan {
  const end = text.matchAll(TOKEN_PATTERN).find(({ groups }) => groups?.invalid ?? groups?.declaration);
  return { ...parseHeader(text.slice(0, end?.index)), ...(end?.groups?.invalid && { parseError: 'syntax error' }) };
}

function parseHeader(text: string): Scan {
  const imports = [{ specifier: CURRENT_PACKAGE }];
  let hasError = false;
  let hasPackageClause = false;
  parser.parse(text).iterate({
    enter: ({ name, type, node }) => {
      if (type.isError) hasError = true;
      if (name === 'PackageClause') hasPackageClause = true;
      const literal = name === 'ImportSpec' && node.getChild('String');
      if (literal) imports.push({ specifier: text.slice(literal.from + 1, literal.to - 1) });
    },
  });
  return { ...buildScan(imports), ...((hasError || !hasPackageClause) && { parseError: 'syntax error' }) };
}

function createResolver({ files, readText }: SourceTree): Resolver {
  const filesByPackage = new Map<string, string[]>();
  const modules: { name: string; directory: string }[] = [];
  for (const path of files) {
    const directory = getDirectory(path);
    if (path.endsWith('.go') && !path.endsWith('_test.go')) filesByPackage.getOrInsert(directory, []).push(path);
    const name = getBaseName(path) === 'go.mod' && /^[ \t]*module\s+"?([^\s"]+)/m.exec(readText(path))?.[1];
    if (name) modules.push({ name, directory });
  }
  modules.sort((a, b) => b.name.length - a.name.length);

  return (importer, specifier) => {
    if (specifier === CURRENT_PACKAGE) {
      return importer.endsWith('_test.go') ? { targets: filesByPackage.get(getDirectory(importer)) ?? [] } : EXTERNAL;
    }
    const module = modules.find(({ name }) => `${specifier}/`.startsWith(`${name}/`));
    if (!module) {
      const isInModule = listAncestors(importer).some((directory) => files.has(joinPath(directory, 'go.mod')));
      const isStandardLibrary = !specifier.split('/')[0]?.includes('.');
      if (isInModule || isStandardLibrary) return EXTERNAL;
      return { problem: createUncertainProblem('cannot be resolved without a go.mod') };
    }
    const directory = joinPath(module.directory, specifier.slice(module.name.length + 1));
    const targets = filesByPackage.get(directory);
    if (targets) return { targets };
    // The name of a dependency can start with this module's name, as `example.com/m/v2` does for `example.com/m`.
    const isDependency = readText(joinPath(module.directory, 'go.mod'))
      .matchAll(/(?<!\S)(\S+) v\d/g)
      .some(([, name = '']) => name.length > module.name.length && `${specifier}/`.startsWith(`${name}/`));
    if (isDependency) return EXTERNAL;
    const candidatePaths = [directory, joinPath(directory, 'generated.pb.go')];
    return { problem: { reason: 'resolves to no package', candidatePaths } };
  };
}
