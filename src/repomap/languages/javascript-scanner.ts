import { type Node, type ParseResult, type ParserOptions, parse, visitorKeys } from 'oxc-parser';
import { buildScan, type Scan } from './language.ts';
import type { Dialect } from './paths.ts';

interface ImportSite {
  /** `undefined` if the specifier is computed at run time. */
  specifier: string | undefined;
  offset: number;
  isOptional?: boolean;
}

/**
 * Matches the import forms that the parser's module record omits. The AST is deserialized only if a file matches this
 * pattern.
 */
const AST_IMPORT_PATTERN =
  /\b(?:require|import)\s*\(|\brequire\.context\b|\bimport\.meta\.glob|\bexport\s*(?:type\s*)?\{\s*\}\s*from/g;
const ERROR_SUPPRESSION_PATTERN = /^\s*@ts-(expect-error|ignore)/;
const REFERENCE_DIRECTIVE_PATTERN = /^\/\s*<reference\s+path=["']([^"']+)["']/;

export async function scanImports(text: string, dialect: Dialect): Promise<Scan> {
  const lang = (dialect === 'js' ? 'jsx' : dialect) as ParserOptions['lang'];
  const options = { lang, sourceType: 'unambiguous', preserveParens: false } as const;
  // The parser always serializes an AST, and omitting type nodes reduces it to a third of the size.
  const result = await parse('source', text, { ...options, astType: 'js' });
  const { module, comments, errors } = result;
  // Only a fatal error leaves the body empty. After a recoverable error, the parser still reports every import.
  if (errors.length > 0 && result.program.body.length === 0) {
    return { specifiers: [], parseError: errors[0]?.message ?? 'syntax error' };
  }
  const declarations = [...module.staticImports, ...module.staticExports.flatMap(({ entries }) => entries)];
  const sites: ImportSite[] = declarations.flatMap(({ moduleRequest }) =>
    moduleRequest ? { specifier: moduleRequest.value, offset: moduleRequest.start } : [],
  );
  const suppressedRanges: { start: number; end: number }[] = [];
  for (const { value, start, end } of comments) {
    const path = value.startsWith('/') && REFERENCE_DIRECTIVE_PATTERN.exec(value)?.[1];
    if (path) sites.push({ specifier: path.startsWith('.') ? path : `./${path}`, offset: start });
    if (ERROR_SUPPRESSION_PATTERN.test(value)) {
      suppressedRanges.push({ start: end, end: text.indexOf('\n', end + 2) + 1 || text.length });
    }
  }
  const offsets = findAstImportOffsets(text, result);
  if (offsets.length > 0) {
    const { program } = dialect === 'js' ? result : await parse('source', text, options);
    collectImportSites(program, offsets, false, sites);
  }
  for (const site of sites) {
    site.isOptional ||= suppressedRanges.some(({ start, end }) => site.offset > start && site.offset < end);
  }
  const literalSites = sites.filter((site): site is ImportSite & { specifier: string } => site.specifier !== undefined);
  return buildScan(literalSites, sites.length - literalSites.length);
}

/** Returns the offsets, in ascending order, at which `AST_IMPORT_PATTERN` matches `text` outside a comment. */
function findAstImportOffsets(text: string, { comments }: ParseResult): number[] {
  let commentIndex = 0;
  return Array.from(text.matchAll(AST_IMPORT_PATTERN), ({ index }) => index).filter((offset) => {
    while ((comments[commentIndex]?.end ?? Number.POSITIVE_INFINITY) <= offset) commentIndex++;
    return offset < (comments[commentIndex]?.start ?? Number.POSITIVE_INFINITY);
  });
}

/** Appends the imports under `node` to `sites`. Visits only the children that contain one of `offsets`. */
function collectImportSites(node: Node, offsets: readonly number[], isOptional: boolean, sites: ImportSite[]): void {
  const source = findSpecifierNode(node);
  if (source !== undefined) {
    sites.push({ specifier: source ? getStringValue(source) : undefined, offset: node.start, isOptional });
  }
  // In a bundle, each module is a function with a `require` parameter, whose specifiers need not be files.
  const shadowsRequire = 'params' in node && node.params?.some((param) => 'name' in param && param.name === 'require');
  for (const key of visitorKeys[node.type] ?? []) {
    const isChildOptional = isOptional || shadowsRequire || (node.type === 'TryStatement' && key === 'block');
    for (const child of [(node as unknown as Record<string, Node | Node[] | null>)[key]].flat()) {
      if (child && containsOffset(child, offsets)) collectImportSites(child, offsets, isChildOptional, sites);
    }
  }
}

function containsOffset({ start, end }: Node, sortedOffsets: readonly number[]): boolean {
  let low = 0;
  let high = sortedOffsets.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((sortedOffsets[middle] as number) < start) low = middle + 1;
    else high = middle;
  }
  return (sortedOffsets[low] ?? end) < end;
}

/** Returns the specifier expression of `node`, `null` for a glob import, or `undefined` if `node` is not an import. */
function findSpecifierNode(node: Node): Node | null | undefined {
  if (node.type === 'ImportExpression' || node.type === 'TSImportType') return node.source;
  if (node.type === 'ExportNamedDeclaration') return node.source ?? undefined;
  if (node.type === 'TSExternalModuleReference') return node.expression;
  if (node.type !== 'CallExpression') return undefined;
  const { callee } = node;
  if (callee.type === 'Identifier') return callee.name === 'require' ? node.arguments[0] : undefined;
  if (callee.type !== 'MemberExpression' || callee.property.type !== 'Identifier') return undefined;
  const { object, property } = callee;
  if (object.type === 'MetaProperty') return property.name.startsWith('glob') ? null : undefined;
  return object.type === 'Identifier' && object.name === 'require' && property.name === 'context' ? null : undefined;
}

function getStringValue(node: Node): string | undefined {
  if (node.type === 'Literal') return typeof node.value === 'string' ? node.value : undefined;
  if (node.type !== 'TemplateLiteral' || node.expressions.length > 0) return undefined;
  return node.quasis[0]?.value.cooked ?? undefined;
}
