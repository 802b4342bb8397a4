// Read access to the source through the TypeScript compiler. Each checker query is a round trip, so results are cached.
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SyntaxKind } from 'typescript/ast';
import { API, SymbolFlags } from 'typescript/sync';
import { memoizeByKey } from '../../src/util/memoize.ts';

export const PROJECT_DIRECTORY = fileURLToPath(new URL('../..', import.meta.url));

const FUNCTION_KINDS = new Set([
  SyntaxKind.ArrowFunction,
  SyntaxKind.Constructor,
  SyntaxKind.FunctionDeclaration,
  SyntaxKind.FunctionExpression,
  SyntaxKind.MethodDeclaration,
]);

const api = new API({ cwd: PROJECT_DIRECTORY });
const configPath = join(PROJECT_DIRECTORY, 'tsconfig.json');
const { program, checker } = api.createSnapshot({ openProjects: [configPath] }).getConfiguredProject(configPath);

export { checker };

const sourceFiles = program
  .getRootFileNames()
  .filter((path) => path.startsWith(join(PROJECT_DIRECTORY, 'src/')))
  .map((path) => program.getSourceFile(path));
const nodesByKind = Map.groupBy(
  sourceFiles.flatMap((file) => listDescendants(file)),
  (node) => node.kind,
);

export function closeProgram() {
  api.close();
}

/** Returns every node of the given syntax kinds in `src/`. */
export function listNodes(...kinds) {
  return kinds.flatMap((kind) => nodesByKind.get(kind) ?? []);
}

export function listCalls() {
  return listNodes(SyntaxKind.CallExpression, SyntaxKind.NewExpression);
}

/** Returns the descendants of `root`. Does not enter a node for which `isBoundary` is true. */
export function listDescendants(root, isBoundary = () => false) {
  const nodes = [];
  const visitNode = (node) => {
    nodes.push(node);
    if (!isBoundary(node)) node.forEachChild(visitNode);
  };
  root.forEachChild(visitNode);
  return nodes;
}

export function isFunction(node) {
  return FUNCTION_KINDS.has(node.kind);
}

export function listReturnExpressions({ body }) {
  if (body.kind !== SyntaxKind.Block) return [body];
  return listDescendants(body, isFunction).flatMap((node) =>
    node.kind === SyntaxKind.ReturnStatement && node.expression ? [node.expression] : [],
  );
}

/** Returns the last identifier of the callee: `put` for `state.put(…)`. */
export function getCalleeName({ expression }) {
  return expression.kind === SyntaxKind.SuperKeyword ? 'super' : (expression.name ?? expression).text;
}

/** Returns the function in `src/` that `call` invokes, or `undefined` for a library function or a callback. */
export const findCallee = memoizeByKey((call) => {
  const declaration = resolveHandle(checker.getResolvedSignature(call).declaration);
  return declaration?.body ? declaration : undefined;
});

/** Returns the declaration in `src/` of the variable, parameter or property that `node` refers to, if any. */
export const findDeclaration = memoizeByKey((node) => {
  const isShorthand = node.parent.kind === SyntaxKind.ShorthandPropertyAssignment;
  const symbol = isShorthand
    ? checker.getShorthandAssignmentValueSymbol(node.parent)
    : checker.getSymbolAtLocation(node);
  return resolveHandle(
    (symbol?.flags & SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol)?.valueDeclaration,
  );
});

export const getNodeType = memoizeByKey((node) => checker.getTypeAtLocation(node));

function resolveHandle(handle) {
  return handle?.path.includes('/node_modules/') ? undefined : handle?.resolve();
}

const callsByName = Map.groupBy(listCalls(), getCalleeName);

/** Returns the calls that invoke `declaration` by its name. */
export function listCallers(declaration) {
  const name = (declaration.name ?? declaration.parent.name)?.text;
  const names = declaration.kind === SyntaxKind.Constructor ? [name, 'super'] : [name];
  return names.flatMap((each) => callsByName.get(each) ?? []).filter((call) => findCallee(call) === declaration);
}

/** Returns the argument of `call` that `parameter` receives. */
export function findArgument(call, parameter) {
  return call.arguments?.[parameter.parent.parameters.indexOf(parameter)];
}

/** Returns the member of `objectLiteral` named `name`, if any. */
export function findProperty(objectLiteral, name) {
  return objectLiteral.properties.find((property) => property.name?.text === name);
}

/** Returns the value expression of `property`, which is the identifier itself for a shorthand property. */
export function getPropertyValue(property) {
  return property.initializer ?? property.name;
}

/** Returns the object literals that have a member for each of `names`. */
export function listObjectLiterals(...names) {
  return listNodes(SyntaxKind.ObjectLiteralExpression).filter((node) =>
    names.every((name) => findProperty(node, name)),
  );
}
