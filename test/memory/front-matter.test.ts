import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { parseFrontMatter, prependFrontMatter } from '../../src/memory/notes/front-matter.ts';

const valueArbitrary = fc
  .string({ unit: fc.constantFrom(...'ab1 :#-"\'\n\t[{é中\u2028\u00a0,&*', '---', 'true'), minLength: 1, maxLength: 8 })
  .filter((value) => value.trim() !== '');

function tryParse(parseText) {
  try {
    return parseText();
  } catch {
    return 'invalid';
  }
}

test('a serialized value parses to the same value', async () => {
  await fc.assert(
    fc.property(valueArbitrary, (title) => {
      expect(parseFrontMatter(prependFrontMatter({ title }, '---\n'))).toEqual({ fields: { title }, body: '---\n' });
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test('the fast path for plain lines gives the same result as the YAML parser', async () => {
  await fc.assert(
    fc.property(valueArbitrary, (value) => {
      const line = `title: ${value.replaceAll('\n', ' ')}\n`;
      const expected = tryParse(() => parse(line, { schema: 'failsafe', customTags: ['null'], logLevel: 'error' }));
      expect(tryParse(() => parseFrontMatter(`---\n${line}---\n`).fields)).toEqual(expected);
    }),
    { seed: 1, numRuns: 2000 },
  );
});
