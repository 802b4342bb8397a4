import { hash, timingSafeEqual } from 'node:crypto';
import { customAlphabet } from 'nanoid';

/** Returns a random id of lower-case letters and digits, which is safe in a file name, a tmux format and a shell. */
export const generateId: (length?: number) => string = customAlphabet('0123456789abcdefghijklmnopqrstuvwxyz', 12);

export function hashContent(content: string | Uint8Array): string {
  return hash('sha256', content).slice(0, 16);
}

/** Returns the first of `name`, `name-2`, `name-3` and so on for which `isTaken` is false. */
export function findUnusedName(name: string, isTaken: (candidate: string) => boolean): string {
  let candidate = name;
  for (let suffix = 2; isTaken(candidate); suffix++) candidate = `${name}-${suffix}`;
  return candidate;
}

/** Compares `actual` with `expected` in time that depends only on their length. */
export function isSameSecret(actual: string, expected: string): boolean {
  const [actualBytes, expectedBytes] = [Buffer.from(actual), Buffer.from(expected)];
  return actualBytes.length === expectedBytes.length && timingSafeEqual(actualBytes, expectedBytes);
}
