// Derives each golden file, and prints them all as one JSON object. The public interface comes from the definitions.
// Stored records, paths and NATS names have no schema, so they are read from the source with the compiler.
import { SyntaxKind } from 'typescript/ast';
import { z } from 'zod';
import { COMMANDS, MCP_TOOLS, OPERATION_WRAPPERS } from '../../scripts/commands.ts';
import { CONFIG_JSON_SCHEMA } from '../../scripts/reference/config-keys.ts';
import { ROW_SCHEMAS } from '../../src/cluster/replication/schemas.ts';
import { buildCommandLine } from '../../src/framework/command-line.ts';
import { buildInputJsonSchema, convertToJsonSchema } from '../../src/framework/operation.ts';
import { FORMAT_VERSION } from '../../src/store/types.ts';
import { EVENTS, listRoutes, OPERATIONS } from '../../src/supervisor/index.ts';
import { ERROR_CODES } from '../../src/util/error-codes.ts';
import { formatSchema, formatSchemaShape, formatShape, isOpaque, listValueTypes } from './json-shapes.ts';
import {
  checker,
  closeProgram,
  findArgument,
  findCallee,
  findDeclaration,
  findProperty,
  getCalleeName,
  getNodeType,
  getPropertyValue,
  listCallers,
  listCalls,
  listDescendants,
  listNodes,
  listObjectLiterals,
  listReturnExpressions,
} from './program.ts';
import { HOME_ROOT, isPathJoin, resolvePatterns, WILDCARD } from './string-patterns.ts';

/** Maps the path of each JSON file in the state directory to the interface of its content, or of each of its lines. */
const FILE_INTERFACES = {
  'access.json': 'AccessFile',
  lock: 'LockHolder',
  'memory/ledger.jsonl': 'LogEntry',
  'spool/*.json': 'SpooledHook',
};

const goldenFiles = {
  'answers.txt': listAnswerSections(),
  'commands.txt': listCommandSections(),
  'config.txt': [['config', formatSchema(CONFIG_JSON_SCHEMA)]],
  'errors.txt': listErrorSections(),
  'events.txt': listEventSections(),
  'home.txt': listHomeSections(),
  'nats.txt': listNatsSections(),
  'store.txt': listStoreSections(),
};
closeProgram();
const entries = Object.entries(goldenFiles).map(([name, sections]) => [name, formatSections(sections)]);
process.stdout.write(JSON.stringify(Object.fromEntries(entries)));

/** Formats `[title, lines]` pairs, sorted by title. Titles are not indented, so git shows them in hunk headers. */
function formatSections(sections) {
  return sections
    .toSorted(([left], [right]) => (left < right ? -1 : 1))
    .map(([title, lines]) => `${[title, ...lines].join('\n  ')}\n`)
    .join('');
}

/** Returns one section for each distinct title in the `[title, types]` pairs, with the merged shape of its types. */
function mergeShapes(pairs) {
  return Array.from(
    Map.groupBy(pairs, ([title]) => title),
    ([title, group]) => [title, formatShape(group.flatMap(([, types]) => types))],
  );
}

function listCallsNamed(...names) {
  const calls = listCalls().filter((call) => names.includes(getCalleeName(call)));
  if (calls.length === 0) throw new Error(`Expected a call of ${names.join(' or ')} in src/; found none.`);
  return calls;
}

function requireInterface(interfaceName) {
  const declarations = listNodes(SyntaxKind.InterfaceDeclaration).filter(({ name }) => name.text === interfaceName);
  const types = new Set(declarations.map(({ name }) => getNodeType(name)));
  if (types.size !== 1) throw new Error(`Expected one interface named ${interfaceName} in src/; found ${types.size}.`);
  return [...types][0];
}

function getMemberValue(objectLiteral, name) {
  return getPropertyValue(findProperty(objectLiteral, name));
}

function listCommandSections() {
  const commandSections = COMMANDS.map((spec) => {
    const { command, fields } = buildCommandLine(spec, buildInputJsonSchema(spec));
    const operation = OPERATIONS.find(({ name }) => name === spec.name);
    const formatUsage = ({ key, option }) => option?.flags ?? `argument ${spec.positionals.indexOf(key) + 1}`;
    const routes = operation ? listRoutes([operation]) : [];
    const facts = [
      `access: ${operation?.access ?? 'command line only'}${operation?.preApproved ? ', pre-approved' : ''}`,
      ...(spec.aliases ?? []).map((alias) => `alias: thrum ${alias.replaceAll('.', ' ')}`).sort(),
      ...routes.map(({ method, path }) => `route: ${method} ${path}`),
      ...(spec.text ? [`--file or stdin: ${spec.text}`] : []),
    ];
    const { properties } = buildInputJsonSchema(spec);
    const inputs = fields.flatMap((field) =>
      formatSchema(properties[field.key], field.key, !field.required).map((line) => `${line}  [${formatUsage(field)}]`),
    );
    return [command.name(), [...facts, ...inputs.sort()]];
  });
  const toolSections = MCP_TOOLS.map((definition) => [
    `MCP tool ${definition.name}`,
    formatSchema(definition.inputSchema),
  ]);
  // `--json` and `--file` have no field in an input schema.
  const sharedFlags = COMMANDS.map((spec) => buildCommandLine(spec, buildInputJsonSchema(spec)))
    .flatMap(({ command, fields }) =>
      command.options.filter((option) => !fields.some((field) => field.option === option)),
    )
    .map(({ flags }) => flags);
  return [...commandSections, ...toolSections, ['flags shared by commands', [...new Set(sharedFlags)].sort()]];
}

/** Returns the lines for the union of the zod `schemas`. */
function formatZodShape(schemas) {
  const { $defs, ...union } = convertToJsonSchema(z.union(schemas));
  return formatSchemaShape([union], $defs);
}

/**
 * Returns the types of the expressions that `functionNode` returns. For a returned call, uses the callee's return
 * expressions instead of its declared return type.
 */
function listReturnedTypes(functionNode) {
  return listReturnExpressions(functionNode).flatMap((node) => {
    const callee = node.kind === SyntaxKind.CallExpression && findCallee(node);
    return callee ? listReturnedTypes(callee) : [getNodeType(node)];
  });
}

function listAnswerSections() {
  const outputsByName = Map.groupBy([...COMMANDS, ...OPERATION_WRAPPERS], ({ name }) => name);
  const commandSections = Array.from(outputsByName, ([name, specs]) => [
    `thrum ${name.replaceAll('.', ' ')}`,
    formatZodShape(specs.map(({ output }) => output())),
  ]);
  // Each top-level key of the full status has its own section, which keeps the sections short.
  const [fullStatusSchema, statusLineSchema] = OPERATIONS.find(({ name }) => name === 'status').output().options;
  const { unreadable, ...sectionSchemas } = fullStatusSchema.shape;
  const memberFieldTypes = listCallsNamed('register')
    .filter((call) => call.expression.expression.name?.text === 'memberFields')
    .flatMap((call) => listReturnedTypes(call.arguments[0]));
  return [
    ...commandSections.filter(([title]) => title !== 'thrum status'),
    ['thrum status', formatZodShape([z.object({ unreadable }), statusLineSchema])],
    ...Object.entries(sectionSchemas).map(([name, schema]) => [`thrum status, key ${name}`, formatZodShape([schema])]),
    [
      'additional keys of every agent record (an object with agent_id, role and state)',
      memberFieldTypes.flatMap((type) => formatShape([type])).sort(),
    ],
  ];
}

function listErrorSections() {
  const detailPairs = listCallsNamed('ThrumError', 'super')
    .filter((call) => findCallee(call)?.parent.name.text === 'ThrumError' && call.arguments[3])
    .flatMap((call) => expandParameters(call.arguments[0], call.arguments[3]))
    // Skip a `code` expression that can be any error code, because it only propagates another error's code.
    .filter(([code]) => resolvePatterns(code).length < Object.keys(ERROR_CODES).length)
    .flatMap(([code, details]) =>
      resolvePatterns(code).map((pattern) => [pattern, details ? listValueTypes(details) : []]),
    );
  const listDetailTypes = (code) =>
    detailPairs.flatMap(([pattern, types]) => (pattern === code ? types : [])).filter((type) => !isOpaque(type));
  return [
    ['(keys of every error)', formatShape([requireInterface('ErrorBody')])],
    ...Object.entries(ERROR_CODES).map(([code, { status }]) => [
      `${code} (HTTP ${status})`,
      formatShape(listDetailTypes(code)),
    ]),
  ];
}

/**
 * If `key` is a parameter, returns one `[key, value]` pair of expressions for each caller of the enclosing function.
 */
function expandParameters(key, value) {
  const findParameter = (node) => {
    const declaration = node?.kind === SyntaxKind.Identifier ? findDeclaration(node) : undefined;
    return declaration?.kind === SyntaxKind.Parameter ? declaration : undefined;
  };
  const [keyParameter, valueParameter] = [findParameter(key), findParameter(value)];
  const callers = keyParameter ? listCallers(keyParameter.parent) : [];
  if (callers.length === 0) return [[key, value]];
  return callers.flatMap((call) =>
    expandParameters(findArgument(call, keyParameter), valueParameter ? findArgument(call, valueParameter) : value),
  );
}

function listEventSections() {
  // Response frames are not events, so they have no event definition and are read from the source.
  const callFrames = listObjectLiterals('type', 'data').flatMap((node) =>
    resolvePatterns(getMemberValue(node, 'type'))
      .filter((type) => type === 'note' || type === 'reply')
      .map((type) => [type, listValueTypes(getMemberValue(node, 'data')).filter((dataType) => !isOpaque(dataType))]),
  );
  return [
    ...mergeShapes([['(keys of every event)', [requireInterface('StoreEvent')]], ...callFrames]),
    ...EVENTS.map(({ type, schema }) => [type, formatZodShape([schema])]),
  ];
}

function listStoreSections() {
  const tables = listCallsNamed('openTable').flatMap((call) =>
    resolvePatterns(call.arguments[0]).map((name) => [`table ${name}`, checker.getTypeArguments(getNodeType(call))]),
  );
  const histories = listCallsNamed('ArchiveLog').flatMap((call) =>
    resolvePatterns(call.arguments[1]).map((name) => [`history ${name}`, checker.getTypeArguments(getNodeType(call))]),
  );
  return [
    [`format ${FORMAT_VERSION}`, []],
    ...mergeShapes(tables),
    ...mergeShapes(histories),
    ...Object.entries(FILE_INTERFACES).map(([path, name]) => [`file ${path}`, formatShape([requireInterface(name)])]),
  ];
}

function listHomeSections() {
  const templates = listNodes(SyntaxKind.TemplateExpression);
  const pathExpressions = [
    ...listCalls().filter((call) => isPathJoin(call) || getCalleeName(call) === 'ensurePrivateDirectory'),
    ...templates.filter(({ head, templateSpans }) => head.text === '' && /^[/.]\w/.test(templateSpans[0].literal.text)),
  ];
  const paths = pathExpressions
    .flatMap((node) => resolvePatterns(node))
    .filter((pattern) => pattern.startsWith(`${HOME_ROOT}/`))
    .map((pattern) =>
      pattern
        .slice(HOME_ROOT.length)
        .replace(/(\/\*)+$/, '')
        .slice(1),
    );
  const refs = [...listNodes(SyntaxKind.StringLiteral), ...templates]
    .filter((node) => (node.head ?? node).text.startsWith('refs/thrum/'))
    .flatMap((node) => resolvePatterns(node));
  const leafPaths = paths.filter((path) => path && !paths.some((other) => other.startsWith(`${path}/`)));
  return [
    ['git refs', [...new Set(refs)].sort()],
    ['paths in the home', [...new Set(leafPaths)].sort()],
  ];
}

function listNatsSections() {
  const listNames = (label, nodes) => nodes.flatMap((node) => resolvePatterns(node)).map((name) => `${label} ${name}`);
  const listSerializedTypes = (root) =>
    listDescendants(root)
      .filter((node) => node.kind === SyntaxKind.CallExpression && getCalleeName(node) === 'stringify')
      .map((call) => getNodeType(call.arguments[0]));
  const isNatsCall = (call) => checker.getResolvedSignature(call).declaration?.path.includes('/@nats-io/');

  const keys = listCallsNamed('put', 'swap')
    .filter((call) => findCallee(call)?.parent.name?.text === 'Bucket')
    .flatMap(({ arguments: [key, value] }) => listNames('key', [key]).map((title) => [title, [getNodeType(value)]]));
  const subjects = listCallsNamed('publish')
    .filter(isNatsCall)
    .flatMap((call) =>
      listNames('subject', [call.arguments[0]]).map((title) => [title, listSerializedTypes(call.getSourceFile())]),
    );
  const blobs = listCallsNamed('writeBlob').flatMap(({ arguments: [, name, content] }) => {
    const declaration = findDeclaration(content);
    const types = declaration ? listSerializedTypes(declaration) : [];
    return listNames('object', [name]).flatMap((title) => (title === `object ${WILDCARD}` ? [] : [[title, types]]));
  });
  const getFirstArgument = (call) => call.arguments[0];
  const containers = [
    ...listNames('bucket', listCallsNamed('openBucket').map(getFirstArgument)),
    ...listNames('store', listCallsNamed('create').filter(isNatsCall).map(getFirstArgument)),
    ...listNames(
      'stream',
      listObjectLiterals('name', 'subjects').map((node) => getMemberValue(node, 'name')),
    ),
  ];
  // Rows are written as plain objects, so their fields are taken from the schemas that the receiver validates them
  // with.
  const rows = Object.entries(ROW_SCHEMAS).map(([kind, schema]) => [
    `key row.*.${kind}.*, field row`,
    formatSchema(z.toJSONSchema(schema, { io: 'input' })),
  ]);
  return [...mergeShapes([...keys, ...subjects, ...blobs, ...containers.map((title) => [title, []])]), ...rows];
}
