// Formats TypeScript types as the JSON that they serialize to, with no type names.

import { SyntaxKind } from 'typescript/ast';
import { SymbolFlags, TypeFlags } from 'typescript/sync';
import { ERROR_CODES } from '../../src/util/error-codes.ts';
import { memoizeByKey } from '../../src/util/memoize.ts';
import { checker, findCallee, findDeclaration, getNodeType, listReturnExpressions } from './program.ts';

const PRIMITIVE_NAMES = [
  [TypeFlags.StringLike, 'string'],
  [TypeFlags.NumberLike, 'number'],
  [TypeFlags.BooleanLike, 'boolean'],
  [TypeFlags.Null, 'null'],
  [TypeFlags.Any | TypeFlags.Unknown | TypeFlags.TypeParameter, 'unknown'],
  [TypeFlags.NonPrimitive, 'object'],
];

const isArray = memoizeByKey((type) => checker.isArrayLikeType(type));
const listIndexTypes = memoizeByKey((type) => checker.getIndexInfosOfType(type).map(({ valueType }) => valueType));
const listProperties = memoizeByKey((objectType) => {
  const symbols = checker.getPropertiesOfType(objectType);
  return checker
    .getTypeOfSymbol(symbols)
    .map((type, index) => ({
      name: symbols[index].name,
      type,
      isOptional: symbols[index].flags & SymbolFlags.Optional,
    }))
    .filter(({ type }) => !type.isObjectType() || type.getCallSignatures().length === 0);
});

/**
 * Returns one `path: type` line for each key of the union of `types`, sorted by key. Object variants are merged, and a
 * key that some variant lacks is marked `?`. In a path, `[]` is an array element and `*` is any key of a record.
 */
export function formatShape(types, path = '', isOptional = false, ancestorKeys = []) {
  if (types.length === 0) return [];
  const variants = [...new Set(types.flatMap(listVariants))];
  const presentVariants = variants.filter(({ flags }) => !(flags & (TypeFlags.VoidLike | TypeFlags.Never)));
  const structures = presentVariants.filter((type) => getPrimitiveName(type) === undefined);
  const arrays = structures.filter(isArray);
  const objects = structures.filter((type) => !arrays.includes(type));
  const label = `${path || '(value)'}${isOptional || (path && presentVariants.length < variants.length) ? '?' : ''}`;
  const key = structures.map(({ id }) => id).join();
  if (key && ancestorKeys.includes(key)) return [`${label}: recursive`];

  const formatChild = (childTypes, childPath, isChildOptional) =>
    formatShape(childTypes, childPath, isChildOptional, [...ancestorKeys, key]);
  const prefix = path && `${path}.`;
  const properties = Map.groupBy(objects.flatMap(listProperties), ({ name }) => name);
  const childLines = [
    ...formatChild(arrays.flatMap(listIndexTypes), `${path}[]`, false),
    ...formatChild(objects.flatMap(listIndexTypes), `${prefix}*`, false),
    ...[...properties.keys()].sort().flatMap((name) => {
      const entries = properties.get(name);
      const isPropertyOptional = entries.length < objects.length || entries.some((entry) => entry.isOptional);
      return formatChild(
        entries.map(({ type }) => type),
        `${prefix}${name}`,
        isPropertyOptional,
      );
    }),
  ];
  return joinShapeLines(label, arrays, objects, listPrimitiveNames(presentVariants), childLines);
}

/** Returns the lines of `formatShape` for the union of the JSON Schemas `schemas`, whose references are in `definitions`. */
export function formatSchemaShape(schemas, definitions, path = '', isOptional = false, ancestorRefs = []) {
  const refs = [];
  const listSchemaVariants = (schema) => {
    if (!schema.$ref) return (schema.anyOf ?? schema.oneOf ?? schema.allOf)?.flatMap(listSchemaVariants) ?? [schema];
    refs.push(schema.$ref);
    return listSchemaVariants(definitions[schema.$ref.split('/').at(-1)]);
  };
  const variants = schemas.flatMap(listSchemaVariants).filter((variant) => !variant.not);
  const label = `${path || '(value)'}${isOptional ? '?' : ''}`;
  if (refs.some((ref) => ancestorRefs.includes(ref))) return [`${label}: recursive`];
  const formatChild = (childSchemas, childPath, isChildOptional) =>
    formatSchemaShape(childSchemas.filter(Boolean), definitions, childPath, isChildOptional, [
      ...ancestorRefs,
      ...refs,
    ]);
  const arrays = variants.filter(({ type }) => type === 'array');
  const objects = variants.filter(({ type }) => type === 'object');
  const prefix = path && `${path}.`;
  const keys = [...new Set(objects.flatMap(({ properties = {} }) => Object.keys(properties)))].sort();
  const childLines =
    variants.length === 0
      ? []
      : [
          ...formatChild(
            arrays.flatMap(({ items, prefixItems = [] }) => [items, ...prefixItems]),
            `${path}[]`,
            false,
          ),
          ...formatChild(
            objects.map(({ additionalProperties }) => additionalProperties),
            `${prefix}*`,
            false,
          ),
          ...keys.flatMap((key) =>
            formatChild(
              objects.map(({ properties }) => properties?.[key]),
              `${prefix}${key}`,
              objects.some(({ required }) => !required?.includes(key)),
            ),
          ),
        ];
  const primitives = variants.filter((variant) => !arrays.includes(variant) && !objects.includes(variant));
  const listStrings = (variant) => (variant.enum ?? [variant.const]).filter((value) => typeof value === 'string');
  const names = new Set(
    primitives
      .filter((variant) => listStrings(variant).length === 0)
      .flatMap(({ type = 'unknown' }) => (type === 'integer' ? 'number' : type)),
  );
  const literals = names.has('string') ? [] : [...new Set(primitives.flatMap(listStrings).map(formatLiteral))];
  return joinShapeLines(label, arrays, objects, [...literals.sort(), ...[...names].sort()], childLines);
}

/** Returns the type line for `label`, followed by `childLines`. Omits the type line if `childLines` imply the type. */
function joinShapeLines(label, arrays, objects, primitiveNames, childLines) {
  const typeNames = [...(arrays.length ? ['array'] : []), ...(objects.length ? ['object'] : []), ...primitiveNames];
  // A union of all six JSON types is equivalent to `unknown`.
  if (typeNames.join() === 'array,object,boolean,null,number,string') return [`${label}: unknown`];
  const isImpliedByChildren = childLines.length > 0 && primitiveNames.length === 0 && !label.endsWith('?');
  if (typeNames.length === 0 || isImpliedByChildren) return childLines;
  return [`${label}: ${typeNames.join(' | ')}`, ...childLines];
}

/**
 * Returns the awaited result types of `functionNode`. If its return type is opaque (see `isOpaque`), returns the types
 * of its return expressions instead.
 */
export function listResultTypes(functionNode) {
  const returnType = checker.getReturnTypeOfSignature(checker.getSignatureFromDeclaration(functionNode));
  const resultType = checker.getAwaitedType(returnType);
  if (!isOpaque(resultType)) return [resultType];
  return listReturnExpressions(functionNode).flatMap(listValueTypes);
}

/**
 * Returns the awaited types of the expression `node`. An opaque type is resolved through the variable's initializer or
 * the callee's return expressions.
 */
export function listValueTypes(node) {
  const type = checker.getAwaitedType(getNodeType(node));
  if (!isOpaque(type)) return [type];
  const initializer = node.kind === SyntaxKind.Identifier && findDeclaration(node)?.initializer;
  if (initializer) return listValueTypes(initializer);
  const callee = node.kind === SyntaxKind.CallExpression && findCallee(node);
  return callee ? listResultTypes(callee) : [type];
}

/** Returns whether `type` is `unknown`, `any`, `object` or a record of `unknown`. */
export function isOpaque(type) {
  return /^(\(value\)|\*): (unknown|object)$/.test(formatShape([type]).join());
}

function listVariants(type) {
  return type.isUnionType() ? type.getTypes() : [type];
}

function getPrimitiveName(type) {
  return PRIMITIVE_NAMES.find(([flags]) => type.flags & flags)?.[1];
}

function listPrimitiveNames(types) {
  const names = new Set(
    types.filter((type) => !type.isStringLiteralType()).flatMap((type) => getPrimitiveName(type) ?? []),
  );
  const literals = names.has('string') ? [] : types.filter((type) => type.isStringLiteralType());
  // errors.txt lists the error codes, so they are not repeated wherever an error can occur.
  if (literals.length === Object.keys(ERROR_CODES).length) return ['string', ...names].sort();
  return [...new Set(literals.map(({ value }) => formatLiteral(value)))].sort().concat([...names].sort());
}

/** Returns one line for each key of the input `schema`, each with the default value if there is one. */
export function formatSchema(schema, path = '', isOptional = false) {
  const listSchemaVariants = (each) => (each.anyOf ?? each.oneOf)?.flatMap(listSchemaVariants) ?? [each];
  const variants = listSchemaVariants(schema);
  const prefix = path && `${path}.`;
  const childLines = variants.flatMap(({ items, additionalProperties, properties = {}, required = [] }) => [
    ...(items ? formatSchema(items, `${path}[]`) : []),
    ...(additionalProperties ? formatSchema(additionalProperties, `${prefix}*`) : []),
    ...Object.keys(properties)
      .sort()
      .flatMap((name) => formatSchema(properties[name], `${prefix}${name}`, !required.includes(name))),
  ]);
  const typeNames = variants.flatMap(
    (variant) =>
      (variant.enum ?? ('const' in variant ? [variant.const] : undefined))?.map(formatLiteral) ??
      variant.type ??
      'unknown',
  );
  const defaultSuffix = schema.default === undefined ? '' : ` = ${JSON.stringify(schema.default)}`;
  const line = `${path}${isOptional ? '?' : ''}: ${[...new Set(typeNames)].sort().join(' | ')}${defaultSuffix}`;
  return path ? [line, ...childLines] : childLines;
}

function formatLiteral(value) {
  return typeof value === 'string' ? `'${value}'` : String(value);
}
