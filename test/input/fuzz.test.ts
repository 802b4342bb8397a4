import { runInNewContext } from 'node:vm';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createTextArbitrary, getFuzzParameters } from './arbitraries.ts';
import { PARSERS } from './parsers.ts';

const DEFAULT_MAX_LENGTH = 40_000;

describe.each(Object.entries(PARSERS))(
  '%s',
  (_, { tokens, parse, expectedErrorPattern, maxLength = DEFAULT_MAX_LENGTH }) => {
    const parseOrReject = (text) => {
      try {
        parse(text);
      } catch (error) {
        if (error.name !== 'ThrumError' && !expectedErrorPattern?.test(error.message)) throw error;
      }
    };

    test('any text is parsed, or rejected with an expected error', async () => {
      await fc.assert(fc.property(createTextArbitrary(tokens, 30), parseOrReject), getFuzzParameters(100));
    });

    test('the time for a repeated token is less than quadratic', async () => {
      const partsArbitrary = fc.tuple(
        createTextArbitrary(tokens, 2),
        createTextArbitrary(tokens, 2, 1),
        createTextArbitrary(tokens, 2),
      );
      await fc.assert(
        fc.property(partsArbitrary, ([prefix, unit, suffix]) => {
          const [shortMs, longMs] = [maxLength / 8, maxLength].map((length) =>
            measureCpuMs(() => parseOrReject(prefix + unit.repeat(length / unit.length) + suffix)),
          );
          // A quadratic parser takes 64 times as long for 8 times the text.
          expect(longMs).toBeLessThan(24 * shortMs + 400);
        }),
        { ...getFuzzParameters(3), endOnFailure: true },
      );
    });
  },
);

// Each of these would take minutes in quadratic time.
test.each([
  ['snapshot', `${'`'.repeat(500_000)}${' `'.repeat(100_000)}`],
  ['snapshot', `## 1. ${'：'.repeat(300_000)}\u2028x`],
  ['shell script', 'cat <<E\n'.repeat(20_000)],
  ['shell script', 'npm exec '.repeat(100_000)],
  ['shell script', 'cd a;'.repeat(30_000)],
  ['Makefile', 'define a\n'.repeat(100_000)],
  ['Makefile', `a=${'$(a)'.repeat(1000)}\nall:\n\t$(a)\n`],
  ['CI file', `script: a${'<<'.repeat(200_000)}`],
  ['changed line', ' '.repeat(300_000)],
])('a pathological %s is parsed in bounded time (case %#)', (name, text) => {
  expect(measureCpuMs(() => PARSERS[name].parse(text))).toBeLessThan(10_000);
});

const createYamlKeys = (count) => Array.from({ length: count }, (_, index) => `Key${index}: 1\n`).join('');

test('front matter is limited by its token count, and not by the length of a value', () => {
  const { parse } = PARSERS['note front matter'];
  expect(() => parse(createYamlKeys(200_000))).toThrow('20,000 YAML tokens');
  expect(parse(`${createYamlKeys(1000)}claim: |\n${'  A line.\n'.repeat(30_000)}`).claim).toHaveLength(30_000 * 8 - 1);
});

/** Returns the CPU time of `task`, which the load of the machine does not affect. The VM timeout ends an endless match. */
function measureCpuMs(task) {
  const startUsage = process.cpuUsage();
  runInNewContext('task()', { task }, { timeout: 60_000 });
  return process.cpuUsage(startUsage).user / 1000;
}
