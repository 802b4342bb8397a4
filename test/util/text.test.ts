import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { findGraphemeStart } from '../../src/util/text.ts';

test('findGraphemeStart agrees with Intl.Segmenter, with or without its fast path', async () => {
  const characterArbitrary = fc.oneof(
    fc.integer({ min: 0, max: 0x4ff }).map(String.fromCodePoint),
    fc.integer({ min: 0x3000, max: 0x3100 }).map(String.fromCodePoint),
    fc.constantFrom(...'a日한©😀🇩\r\n\u200d\ufe0f\u0301\u0600\u3099'),
  );
  const textArbitrary = fc.array(characterArbitrary, { minLength: 1, maxLength: 6 }).map((parts) => parts.join(''));
  const segmenter = new Intl.Segmenter();
  await fc.assert(
    fc.property(textArbitrary, fc.nat(), (text, indexSeed) => {
      const index = indexSeed % text.length;
      expect(findGraphemeStart(text, index)).toBe(segmenter.segment(text).containing(index).index);
    }),
    { seed: 1, numRuns: 3000 },
  );
});
