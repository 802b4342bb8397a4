import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { beforeEach, expect, test } from 'vitest';
import { appendJsonLines, parseJsonLine, readLines, rewriteLines } from '../../src/util/jsonl.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

let path: string;
beforeEach(() => {
  path = join(createTemporaryDirectory(), 'log.jsonl');
});

test('readLines yields the lines after any offset, including those that span chunks', async () => {
  const lengthArbitrary = fc.constantFrom(0, 1, 2 ** 20 - 2, 2 ** 20 - 1, 2 ** 20, 2 ** 21 + 1);
  await fc.assert(
    fc.property(fc.array(lengthArbitrary, { maxLength: 4 }), fc.nat(3), (lengths, startOffset) => {
      const text = lengths.map((length, index) => String(index).repeat(length)).join('\n');
      writeFileSync(path, text);
      const lines = Array.from(readLines(path, startOffset), String);
      const expectedLines = text.slice(startOffset).match(/[^\n]*\n|[^\n]+/g) ?? [];
      expect(lines.map((line) => line.length)).toEqual(expectedLines.map((line) => line.length));
      expect(lines.join('') === text.slice(startOffset)).toBe(true);
    }),
    { seed: 1, numRuns: 40 },
  );
});

test('appendJsonLines creates a private file with one line for each value', () => {
  appendJsonLines(path, [{ text: 'é\n' }, 1]);
  appendJsonLines(path, [null]);
  expect(readFileSync(path, 'utf8')).toBe('{"text":"é\\n"}\n1\nnull\n');
  expect(statSync(path).mode & 0o777).toBe(0o600);
});

test('appendJsonLines terminates a torn last line, so that the next line is valid', () => {
  writeFileSync(path, '1\n{"torn');
  appendJsonLines(path, [2]);
  expect(Array.from(readLines(path), (line) => parseJsonLine(String(line)))).toEqual([1, undefined, 2]);
});

test('appendJsonLines restores the file if a value cannot be written', () => {
  writeFileSync(path, '1\n{"torn');
  expect(() => appendJsonLines(path, [2, 3n])).toThrow('BigInt');
  expect(readFileSync(path, 'utf8')).toBe('1\n{"torn');
});

test('rewriteLines replaces or removes each line, and passes its original byte offset', () => {
  writeFileSync(path, '"é"\n2\n{"torn');
  rewriteLines(path, (line, offset) => (String(line) === '2\n' ? null : Buffer.from(`${offset}:${line}`)));
  expect(readFileSync(path, 'utf8')).toBe('0:"é"\n7:{"torn');
});

test('rewriteLines does not create a missing file', () => {
  rewriteLines(path, (line) => line);
  expect(existsSync(path)).toBe(false);
});
