import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { extractHeadline, isSectionFilled, parseSections } from '../../src/snapshots/sections.ts';

const HEADING_FORMATTERS = [
  (n) => `## ${n}. Title`,
  (n) => `### ${n}) Title`,
  (n) => `## §${n} — Title`,
  (n) => `## **${n}.** Title`,
  (n) => `# Section ${n}: Title`,
  (n) => `§${n}. Title`,
  (n) => `**${n}.** Title`,
  (n) => `**${n}. Title**`,
  (n) => `${n}. **Title**`,
];
const buildLines = (length, formatLine) => Array.from({ length }, (_, index) => formatLine(index + 1)).join('\n');
const BODIES = [
  'Plain words.',
  '日本語の説明。',
  'N/A: nobody else is involved.',
  `Steps:\n${buildLines(12, (n) => `${n}. step`)}`,
  `Steps:\n${buildLines(12, (n) => `${n}. **Step** detail`)}`,
  `Steps:\n${buildLines(3, (n) => `${n}. **Step** detail`)}`,
  `Code:\n\`\`\`md\n${buildLines(16, (n) => `## ${n}. Not a section`)}\n\`\`\``,
  `Parts:\n${buildLines(12, (n) => `#### ${n}. Part\ntext`)}`,
  '10.5 percent of 12 tests fail.',
];
const listFilledSections = (text) =>
  [...parseSections(text)].flatMap(([number, body]) => (isSectionFilled(body) ? [number] : []));
const listNumbers = (sectionCount) => Array.from({ length: sectionCount }, (_, index) => index + 1);

test('parseSections returns exactly the written sections, for every heading style and body', async () => {
  const snapshot = fc.record({
    formatHeading: fc.constantFrom(...HEADING_FORMATTERS),
    bodies: fc.array(fc.constantFrom(...BODIES), { minLength: 16, maxLength: 16 }),
    sectionCount: fc.constantFrom(11, 16),
    omittedNumber: fc.option(fc.integer({ min: 2, max: 16 })),
    title: fc.constantFrom('', '# Snapshot\n\n', '\uFEFF# 3 fixes on 2027-01-04\n\n'),
    newline: fc.constantFrom('\n', '\r\n'),
  });
  await fc.assert(
    fc.property(snapshot, ({ formatHeading, bodies, sectionCount, omittedNumber, title, newline }) => {
      const numbers = listNumbers(sectionCount).filter((number) => number !== omittedNumber);
      const text = title + numbers.map((number) => `${formatHeading(number)}\n${bodies[number - 1]}`).join('\n\n');
      expect(listFilledSections(text.replaceAll('\n', newline))).toEqual(numbers);
    }),
    { seed: 3, numRuns: 1500 },
  );
});

test.each([
  [
    'mixed styles',
    listNumbers(11)
      .map((n) => `${HEADING_FORMATTERS[n % HEADING_FORMATTERS.length](n)}\nWords.`)
      .join('\n\n'),
  ],
  ['one line each', buildLines(11, (n) => `${n}. **Title**: words`)],
  ['one line each, number in bold', buildLines(11, (n) => `**${n}.** Some words.`)],
  ['plain numbers', buildLines(11, (n) => `${n}. Title\nWords.\n`)],
  ['underlined', buildLines(11, (n) => `${n}. Title\n--------\nWords.\n`)],
  ['an unclosed code block', buildLines(11, (n) => `## ${n}. Title\nWords.${n === 3 ? '\n```sh' : ''}`)],
])('parseSections finds all eleven sections with %s', (_, text) => {
  expect(listFilledSections(text)).toEqual(listNumbers(11));
});

test('the items of a numbered list under a single heading are not sections', () => {
  expect(listFilledSections(`## 9. Resume plan\n${buildLines(11, (n) => `${n}. Do this thing: now`)}`)).toEqual([9]);
});

test('a section with only a title, a comment or N/A without a reason is not filled', () => {
  expect(
    listFilledSections(
      '## 1. Title\n\n## 2. Title\n<!-- to do -->\n## 3. Title\n**N/A.**\n## 4. Title: N/A, no one asked',
    ),
  ).toEqual([4]);
});

test('the headline of a standard snapshot is the first paragraph of section 1', () => {
  expect(extractHeadline('# T\n## 1. Where\nHalf\ndone.\n\nMore.\n## 2. Next\nx')).toBe('Half done.');
});

test('the headline of an extended snapshot is section 3', () => {
  expect(extractHeadline(buildLines(16, (n) => `## ${n}. Title\nText ${n}.`))).toBe('Text 3.');
});

test('the headline of arbitrary markup is a single line of at most 300 characters', async () => {
  const token = fc.constantFrom(
    '#',
    '## ',
    '**',
    '§',
    '1',
    '9',
    '. ',
    '\n',
    '\r',
    '```',
    '<!--',
    '-->',
    ' ',
    'x',
    '---',
  );
  await fc.assert(
    fc.property(fc.array(token, { maxLength: 80 }), (tokens) => /^.{0,300}$/.test(extractHeadline(tokens.join('')))),
    { seed: 4, numRuns: 2000 },
  );
});
