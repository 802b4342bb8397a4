import { parser } from '@lezer/python';
import {
  buildScan,
  EXTERNAL,
  type ImportOccurrence,
  type Language,
  type Resolver,
  type Scan,
  type SourceTree,
} from './language.ts';
import { getBaseName, getDirectory, joinPath, listAncestors } from './paths.ts';

export const python: Language = { scanImports, createResolver };

const IMPORT_CALL_PATTERN = /^(?:importlib\.)?(?:import_module|__import__)\s*\(\s*(?:(["'])(\w[\w.]*)\1\s*[,)])?/;
/** Matches text that may be an import. The group `statement` is set for an import at the start of a line. */
const POSSIBLE_IMPORT_PATTERN =
  /\b(?=from |import )(?<=^[ \t]*)(?<statement>(?:from [\w.]+ )?import )|\bimport(?=[ \t]*[(*\\]|[ \t]+[\w.]+[ \t]*(?:[,;#\r\n]|as |$))|import_module|__import__/gm;
const PROJECT_FILE_NAMES = ['pyproject.toml', 'setup.py', 'setup.cfg', 'manage.py'];

/** Returns the imports of `source`. `from a import b` becomes `a:b`, since only the resolver knows if `b` is a module. */
function scanImports(source: string): Scan {
  const text = source.replaceAll('\f', ' ');
  const imports: ImportOccurrence[] = [];
  const matches = Array.from(text.matchAll(POSSIBLE_IMPORT_PATTERN));
  // The grammar rejects some valid Python, so a syntax error is reported only if an import statement stays unparsed.
  const unparsedOffsets = new Set(matches.flatMap(({ index, groups }) => (groups?.statement ? index : [])));
  let computedCount = 0;
  let tryDepth = 0;
  // To save time, parsing stops at the first top-level definition after the last possible import.
  const lastMatchOffset = matches.at(-1)?.index ?? 0;
  const tailLength = text.slice(lastMatchOffset).search(/\n(?:def|class) /);
  parser.parse(tailLength === -1 ? text : text.slice(0, lastMatchOffset + tailLength + 1)).iterate({
    enter: (cursor) => {
      const { name, type, from, to } = cursor;
      const errorParent = type.isError ? cursor.node.parent : null;
      if (errorParent?.name === 'ImportStatement') unparsedOffsets.add(errorParent.from);
      if (name === 'TryStatement') tryDepth++;
      const isOptional = tryDepth > 0;
      if (name === 'ImportStatement') {
        unparsedOffsets.delete(from);
        for (const specifier of parseImportStatement(text.slice(from, to))) imports.push({ specifier, isOptional });
      }
      if (name === 'String' || name === 'FormatString') {
        for (const { index } of text.slice(from, to).matchAll(POSSIBLE_IMPORT_PATTERN)) {
          unparsedOffsets.delete(from + index);
        }
      }
      if (name !== 'CallExpression') return;
      const call = IMPORT_CALL_PATTERN.exec(text.slice(from, Math.min(to, from + 200)));
      if (call?.[2]) imports.push({ specifier: call[2], isOptional });
      else if (call) computedCount++;
    },
    leave: ({ name }) => {
      if (name === 'TryStatement') tryDepth--;
    },
  });
  const scan = buildScan(imports, computedCount);
  const [errorOffset] = unparsedOffsets;
  if (errorOffset === undefined) return scan;
  return { ...scan, parseError: `a syntax error hides line ${text.slice(0, errorOffset).split('\n').length}` };
}

function parseImportStatement(statement: string): string[] {
  const normalized = statement.replace(/#.*|[()\\]/g, ' ').replace(/\sas\s+[^\s,]+/g, '');
  const [, module, nameList = ''] = /^(?:from\b(.*?))?\bimport\b(.*)$/s.exec(normalized) ?? [];
  const names = nameList.replace(/\s/g, '').split(',').filter(Boolean);
  const prefix = module === undefined ? '' : `${module.replace(/\s/g, '')}:`;
  return names.map((name) => prefix + name);
}

function createResolver({ files }: SourceTree): Resolver {
  const listSearchRoots = (directory: string): string[] => [directory, joinPath(directory, 'src')];
  const projects = [...files].filter((path) => PROJECT_FILE_NAMES.includes(getBaseName(path))).map(getDirectory);
  const projectRoots = [...new Set(['', ...projects])].flatMap(listSearchRoots);
  const isPackage = (directory: string): boolean => files.has(joinPath(directory, '__init__.py'));
  const findModuleFile = (path: string): string | undefined =>
    [joinPath(path, '__init__.py'), `${path}.py`, `${path}.pyi`, `${path}.pyx`].find((file) => files.has(file));

  return (importer, specifier) => {
    const [, leadingDots = '', moduleName = '', member] = /^(\.*)([^:]*)(?::(.*))?$/.exec(specifier) ?? [];
    const modulePath = moduleName.replaceAll('.', '/');
    const ancestors = listAncestors(importer);
    const roots = leadingDots
      ? ancestors.slice(leadingDots.length - 1, leadingDots.length)
      : [...ancestors.filter((directory) => !isPackage(directory)).flatMap(listSearchRoots), ...projectRoots];
    for (const root of roots) {
      const path = joinPath(root, modulePath);
      const target = (member && findModuleFile(joinPath(path, member))) || findModuleFile(path);
      if (target) return { targets: [target] };
    }
    const expectedRoot = leadingDots
      ? (roots[0] ?? '..')
      : roots.find((root) => isPackage(joinPath(root, modulePath.split('/')[0] ?? '')));
    if (expectedRoot === undefined) return EXTERNAL;
    const path = joinPath(expectedRoot, modulePath || (member ?? ''));
    return { problem: { reason: 'resolves to no module', candidatePaths: [path, `${path}.py`, `${path}.so`] } };
  };
}
