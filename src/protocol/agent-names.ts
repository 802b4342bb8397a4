import { z } from 'zod';

const NAME = /^[a-z0-9][a-z0-9_-]{0,47}$/;
const NAME_RULE = 'must be 1 to 48 characters from a-z, 0-9, _ and -, starting with a letter or digit';
const MAX_DERIVED_NAME_LENGTH = 44;

export const RESERVED_NAMES = ['everyone', 'operator'];

/** Parses a reference to an agent by removing a leading `@`. Does not check that the agent exists. */
export const agentNameSchema = z.string().transform((name) => name.replace(/^@/, ''));

export const newAgentNameSchema = agentNameSchema.pipe(
  z
    .string()
    .regex(NAME, { error: ({ input }) => `"${input}" ${NAME_RULE}` })
    .refine((name) => !RESERVED_NAMES.includes(name), {
      error: ({ input }) => `"${input}" is reserved; an agent cannot be named ${RESERVED_NAMES.join(' or ')}`,
    }),
);

export const roleNameSchema = z.string().regex(NAME, { error: ({ input }) => `"${input}" ${NAME_RULE}` });

/**
 * Restricts punctuation: tmux replaces `.` and `:` in a session name, and interprets characters such as `*` and
 * `#`.
 */
export const sessionNameSchema = z.string().regex(/^[\p{L}\p{N}_][\p{L}\p{N}_ /@+-]{0,99}$/u, {
  error: ({ input }) =>
    `"${input}" cannot be a tmux session name; expected 1 to 100 letters, digits, spaces or characters from _/@+-, starting with a letter, a digit or _`,
});

export function deriveAgentName(directoryName: string): string {
  const name = directoryName
    .normalize('NFKD')
    .replace(/\p{M}/gu, '')
    .toLowerCase()
    .replace(/[^a-z0-9_-]+/g, '-')
    .replace(/^[_-]+/, '')
    .slice(0, MAX_DERIVED_NAME_LENGTH)
    .replace(/-+$/, '');
  return name || 'agent';
}
