import { z } from 'zod';
import { createUsageError } from '../util/errors.ts';
import { MAX_TEXT_BYTES } from '../util/text.ts';
import { parseDuration } from '../util/time.ts';

export function defineFlag(description: string): z.ZodDefault<z.ZodBoolean> {
  return z.boolean().default(false).describe(description);
}

export const longTextSchema = z
  .string()
  .refine((text) => Buffer.byteLength(text) <= MAX_TEXT_BYTES, 'exceeds the limit of 1 MB');

/** Converts a duration to milliseconds. A bare number is rejected, because it could mean seconds or milliseconds. */
export const durationSchema = z
  .string({
    error: ({ input }) =>
      `${JSON.stringify(input)} is not a duration string; a duration needs a unit, such as "30s" or "2h"`,
  })
  .transform((text, issues) => {
    const ms = parseDuration(text);
    if (ms === undefined) issues.addIssue(`"${text}" is invalid; expected a duration such as 30s, 5m or 1h30m`);
    return ms ?? z.NEVER;
  });

/**
 * Validates `input` against `schema`. Throws a `usage` error for operation `name` on an invalid value or unknown
 * key.
 */
export function parseInput<Schema extends z.ZodObject>(name: string, schema: Schema, input: unknown): z.output<Schema> {
  const result = schema.safeParse(input, { reportInput: true });
  const unknownKey = Object.keys(result.success ? (input as object) : {}).find(
    (key) => !Object.hasOwn(schema.shape, key),
  );
  if (unknownKey !== undefined)
    throw createUsageError(
      `Unknown input "${unknownKey}" for operation "${name}"; valid keys: ${Object.keys(schema.shape).join(', ') || 'none'}.`,
      name,
    );
  if (!result.success) throw createUsageError(formatIssues(result.error), name);
  return result.data;
}

export function formatIssues(error: z.ZodError): string {
  return error.issues.map(formatIssue).join('; ');
}

function formatIssue(issue: z.core.$ZodIssue): string {
  if (issue.code === 'unrecognized_keys') {
    return issue.keys.map((key) => `unknown key "${[...issue.path, key].join('.')}"`).join('; ');
  }
  const path = issue.path.join('.') || 'input';
  if (issue.code === 'invalid_type' && issue.input === undefined) return `${path} is required`;
  return `${path}: ${issue.message.replace(/^Invalid (input|option): /, '')}`;
}
