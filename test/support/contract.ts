// Checks real results and events against the schemas that the contract publishes.
import { z } from 'zod';
import { queuedResultSchema } from '../../src/protocol/frames.ts';
import { findCommand } from '../../src/protocol/manifest.ts';
import { EVENTS, OPERATIONS } from '../../src/supervisor/index.ts';
import { memoizeByKey } from '../../src/util/memoize.ts';

const getOutputSchema = memoizeByKey(({ output, routing }) =>
  routing ? z.union([output(), queuedResultSchema]) : output(),
);

/** Throws unless `value` matches the output schema of the operation that `argv` names. Errors are not checked. */
export function assertValidOutput(argv, value) {
  const operation = findCommand(OPERATIONS, argv)?.spec;
  // With `--all-repos`, the client joins the results of several repositories.
  const isClientResult = ['shutdown', 'resume'].includes(operation?.name) && argv.includes('--all-repos');
  if (operation && !isClientResult && !value?.error)
    assertExactMatch(`result of ${operation.name}`, getOutputSchema(operation), value);
}

export function assertValidEvent({ type, data }) {
  const definition = EVENTS.find((event) => event.type === type);
  if (!definition) throw new Error(`The event "${type}" has no definition.`);
  assertExactMatch(`data of ${type}`, definition.schema, data);
}

/**
 * Throws unless `value` matches `schema` and has no extra keys. Parsing strips unknown keys, so comparing the key paths
 * before and after parsing detects extra keys at any depth.
 */
function assertExactMatch(subject, schema, value) {
  const { data, error } = schema.safeParse(value);
  if (error)
    throw new Error(`The ${subject} does not match its schema: ${z.prettifyError(error)}\n${JSON.stringify(value)}`);
  const unknownPaths = new Set(listKeyPaths(value)).difference(new Set(listKeyPaths(data)));
  if (unknownPaths.size > 0)
    throw new Error(`The ${subject} has keys that its schema lacks: ${[...unknownPaths].join(', ')}`);
}

function listKeyPaths(value, prefix = '') {
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([key, child]) => [
    `${prefix}${key}`,
    ...listKeyPaths(child, `${prefix}${key}.`),
  ]);
}
