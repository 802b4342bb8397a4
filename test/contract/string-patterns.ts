// Constant propagation for strings: finds the values that an expression can have, with `*` for a part set at run time.
import { SyntaxKind } from 'typescript/ast';
import {
  findArgument,
  findCallee,
  findDeclaration,
  findProperty,
  getCalleeName,
  getNodeType,
  getPropertyValue,
  listCallers,
  listDescendants,
  listReturnExpressions,
} from './program.ts';

export const WILDCARD = '*';
export const HOME_ROOT = '<home>';

/** Variables and properties with this name hold the state directory, unless they are initialized to something else. */
const HOME_IDENTIFIER = 'stateDirectory';
const PATH_JOIN_FUNCTIONS = new Set(['join', 'resolve']);
const MAX_DEPTH = 8;

/** Returns the distinct patterns of `node`. `scope.bindings` maps parameters to the patterns of one call's arguments. */
export function resolvePatterns(node, scope = { bindings: new Map(), depth: 0 }) {
  if (!node) return [];
  return scope.depth > MAX_DEPTH ? [WILDCARD] : [...new Set(resolveExpression(node, scope))];
}

function resolveExpression(node, scope) {
  const resolveChild = (child) => resolvePatterns(child, scope);
  switch (node.kind) {
    case SyntaxKind.StringLiteral:
    case SyntaxKind.NoSubstitutionTemplateLiteral:
      return [node.text];
    case SyntaxKind.AsExpression:
    case SyntaxKind.AwaitExpression:
    case SyntaxKind.ParenthesizedExpression:
    case SyntaxKind.SpreadElement:
      return resolveChild(node.expression);
    case SyntaxKind.ArrayLiteralExpression:
      return node.elements.flatMap(resolveChild);
    case SyntaxKind.ConditionalExpression:
      return [node.whenTrue, node.whenFalse].flatMap(resolveChild);
    case SyntaxKind.TemplateExpression: {
      const parts = node.templateSpans.flatMap((span) => [resolveChild(span.expression), [span.literal.text]]);
      return concatenateParts([[node.head.text], ...parts], '');
    }
    case SyntaxKind.BinaryExpression:
      if (node.operatorToken.kind === SyntaxKind.PlusToken)
        return concatenateParts([node.left, node.right].map(resolveChild), '');
      if (node.operatorToken.kind === SyntaxKind.AmpersandAmpersandToken) return resolveChild(node.right);
      return [node.left, node.right].flatMap(resolveChild);
    case SyntaxKind.CallExpression:
      return resolveCall(node, scope);
    case SyntaxKind.Identifier:
    case SyntaxKind.PropertyAccessExpression:
      return resolveReference(node, scope);
    default:
      return [WILDCARD];
  }
}

export function isPathJoin(call) {
  return call.expression.kind === SyntaxKind.Identifier && PATH_JOIN_FUNCTIONS.has(getCalleeName(call));
}

function resolveCall(call, scope) {
  const resolveArguments = (nodes) => nodes.map((node) => resolvePatterns(node, scope));
  if (isPathJoin(call)) return concatenateParts(resolveArguments([...call.arguments]), '/');
  const callee = findCallee(call);
  if (!callee) return [WILDCARD];
  const bindings = new Map(
    callee.parameters.map((parameter) => [parameter, () => resolveArgument(call, parameter, scope)]),
  );
  return listReturnExpressions(callee).flatMap((node) => resolvePatterns(node, { bindings, depth: scope.depth + 1 }));
}

/**
 * Returns the patterns of the argument that `call` passes for `parameter`. Rest arguments are treated as path segments.
 */
function resolveArgument(call, parameter, scope) {
  const nodes = [...(call.arguments ?? [])].slice(parameter.parent.parameters.indexOf(parameter));
  if (!parameter.dotDotDotToken) return resolvePatterns(nodes[0] ?? parameter.initializer, scope);
  return concatenateParts(
    nodes.map((node) => resolvePatterns(node, scope)),
    '/',
  );
}

function resolveReference(node, scope) {
  const declaration = findDeclaration(node);
  if (scope.bindings.has(declaration)) return scope.bindings.get(declaration)();
  const isInitialized = declaration?.kind === SyntaxKind.VariableDeclaration && declaration.initializer;
  if ((node.name ?? node).text === HOME_IDENTIFIER && !isInitialized) return [HOME_ROOT];
  const type = getNodeType(node).getNonNullableType();
  const variants = type.isUnionType() ? type.getTypes() : [type];
  if (variants.every((variant) => variant.isStringLiteralType())) return variants.map(({ value }) => value);
  const innerScope = { ...scope, depth: scope.depth + 1 };
  const patterns = declaration ? resolveDeclaration(declaration, innerScope) : [];
  return patterns.length > 0 ? patterns : [WILDCARD];
}

function resolveDeclaration(declaration, scope) {
  switch (declaration.kind) {
    case SyntaxKind.VariableDeclaration:
      // A loop variable has the values of the array that it iterates over.
      return resolvePatterns(declaration.initializer ?? declaration.parent.parent.expression, {
        ...scope,
        depth: scope.depth - 1,
      });
    case SyntaxKind.BindingElement: {
      const { kind, elements, parent } = declaration.parent;
      if (kind !== SyntaxKind.ArrayBindingPattern) return resolveDestructuredParameter(declaration, scope);
      return selectElements(parent.initializer, elements.indexOf(declaration)).flatMap((node) =>
        resolvePatterns(node, scope),
      );
    }
    case SyntaxKind.Parameter:
      return listCallers(declaration.parent).flatMap((call) => resolveArgument(call, declaration, scope));
    case SyntaxKind.GetAccessor:
      return listReturnExpressions(declaration).flatMap((node) => resolvePatterns(node, scope));
    case SyntaxKind.PropertyDeclaration:
      return listDescendants(declaration.parent)
        .filter((node) => node.operatorToken?.kind === SyntaxKind.EqualsToken)
        .filter(({ left }) => left.name?.text === declaration.name.text)
        .flatMap(({ right }) => resolvePatterns(right, scope));
    default:
      return [];
  }
}

/** Returns the values that callers pass, in object literals, for the destructured parameter property `element`. */
function resolveDestructuredParameter(element, scope) {
  const { parent: source } = element.parent;
  const parameter =
    source.kind === SyntaxKind.Parameter ? source : source.initializer && findDeclaration(source.initializer);
  if (parameter?.kind !== SyntaxKind.Parameter) return [];
  return listCallers(parameter.parent).flatMap((call) => {
    const argument = findArgument(call, parameter);
    const property = argument?.properties && findProperty(argument, element.name.text);
    return property ? resolvePatterns(getPropertyValue(property), scope) : [WILDCARD];
  });
}

/** Returns the expressions that can be element `index` of `array`, or `array` itself if it is not an array literal. */
function selectElements(array, index) {
  if (array?.kind === SyntaxKind.ConditionalExpression)
    return [array.whenTrue, array.whenFalse].flatMap((branch) => selectElements(branch, index));
  return [array?.elements?.[index] ?? array];
}

/**
 * Returns the cross product of `parts`, joined by `separator`. If a part can be any string, the wildcard replaces its
 * constant values, except for paths in the state directory.
 */
function concatenateParts(parts, separator) {
  const generalizePart = (patterns) =>
    patterns.includes(WILDCARD) ? [WILDCARD, ...patterns.filter((pattern) => pattern.startsWith(HOME_ROOT))] : patterns;
  if (parts.length === 0) return [''];
  return parts
    .map(generalizePart)
    .reduce((heads, tails) => heads.flatMap((head) => tails.map((tail) => `${head}${tail && separator}${tail}`)))
    .map((pattern) => pattern.replace(/\*+/g, WILDCARD));
}
