import * as fc from 'fast-check';

/** Returns seeded fast-check parameters. For a longer search, run `FUZZ_SCALE=50 FUZZ_SEED=2 npm test -- test/input`. */
export function getFuzzParameters(runCount) {
  return { seed: Number(process.env.FUZZ_SEED ?? 1), numRuns: runCount * Number(process.env.FUZZ_SCALE ?? 1) };
}

/** Returns an arbitrary for the concatenation of `minCount` to `maxCount` of `tokens`. */
export function createTextArbitrary(tokens, maxCount, minCount = 0) {
  const constraints = { minLength: minCount, maxLength: maxCount, size: 'max' };
  return fc.array(fc.constantFrom(...tokens), constraints).map((parts) => parts.join(''));
}
