import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { StateDocument } from '../../src/memory/project/document.ts';
import { reviseState } from '../../src/memory/project/revision.ts';
import { formatIndexLine, getNextSessionNumber } from '../../src/memory/project/sessions.ts';

/** Returns the integers from `first` to `last` inclusive, in ascending or descending order. */
const createRange = (first, last) =>
  Array.from({ length: Math.abs(last - first) + 1 }, (_, index) => (first < last ? first + index : first - index));
const createChange = (overrides = {}) => ({
  sections: {},
  healthRows: [],
  indexLine: '- #11 2027-02-01: New. [mem:m-1]',
  date: '2027-02-01',
  authoredAgainst: 'abc1234 (merge target: main)',
  ...overrides,
});

/** Returns `text` after an update that adds the next session. */
function updateState(text, overrides = {}) {
  const indexLine = formatIndexLine(getNextSessionNumber(new StateDocument(text)), '2027-02-01', 'New.', 'm-1');
  return reviseState(text, createChange({ indexLine, authoredAgainst: 'abc', ...overrides })).text;
}

test.each([
  ['newest first', createRange(10, 1)],
  ['newest last', createRange(1, 10)],
])('with sessions listed %s, an update removes the oldest and preserves the others', (_, numbers) => {
  const formatEntry = (number) => `* **Session ${number}** did  things\n  and more ${number}\n`;
  const initialText = `# P\n\n## Recent Sessions\n\n${numbers.map(formatEntry).join('')}\n## Other\n`;
  expect(getNextSessionNumber(new StateDocument(initialText))).toBe(11);
  const retainedEntries = numbers
    .filter((number) => number !== 1)
    .map(formatEntry)
    .join('');
  const newEntry = `${createChange().indexLine}\n`;
  expect(reviseState(initialText, createChange()).text).toContain(
    `Sessions\n\n${numbers[0] === 10 ? newEntry + retainedEntries : retainedEntries + newEntry}\n## Other\n`,
  );
});

test.each([
  '- 2027-01-03, Session 12: fixed #345',
  '1. Session 12 (2027-01-03)',
  '- **#12** 3 bugs fixed',
  '+ S12: done',
  '- 12: done',
])('the session after "%s" is number 13', (entry) => {
  expect(getNextSessionNumber(new StateDocument(`## Recent Sessions\n${entry}\n`))).toBe(13);
});

test('a state that exceeds a size limit before or after the update is rejected', () => {
  expect(() => reviseState('\n'.repeat(10_001), createChange())).toThrow('10,000 lines');
  expect(() => reviseState(`${'`'.repeat(2 ** 20 - 12)}x\``, createChange())).toThrow('1 MB');
});

test('an index line is truncated to 30 words in total', () => {
  const line = formatIndexLine(7, '2027-02-01', 'word\n'.repeat(60), 'm-1');
  expect(line).toMatch(/^- #7 2027-02-01: (word )+word… \[mem:m-1\]$/);
  expect(line.split(' ')).toHaveLength(30);
});

test.each([
  ['oldest first', createRange(10, 24)],
  ['newest first', createRange(24, 10)],
])('a health table sorted %s keeps its ten newest rows, its unhealthy rows and its undated rows', (_, days) => {
  const statusesByDay = { 10: '**BROKEN**', 11: 'regressed', 12: 'unblocked', 13: 'Blocked on review' };
  const rows = days
    .map((day) => `| area${day} | ${statusesByDay[day] ?? 'ok'} | 2027-01-${day} | was broken |\n`)
    .join('');
  const initialText = `## Architecture Health\n| Area | Status | Date | Notes |\n|--|:-:|--|--|\n${rows}| undated | ok | ? | |\n`;
  const { text } = reviseState(initialText, createChange({ healthRows: ['queue | ok | fast', 'Area20 | broken'] }));
  expect(text).toContain('| queue | ok | 2027-02-01 | fast |');
  expect(text.match(/area\d+|undated/gi).sort()).toEqual(
    ['Area20', ...[10, 11, 13, 16, 17, 18, 19, 21, 22, 23, 24].map((day) => `area${day}`), 'undated'].sort(),
  );
});

test('any sequence of updates replaces its sections, and preserves every other byte', async () => {
  const sampleLines = [
    'text',
    '## Recent Sessions',
    '# Title',
    '```',
    '---',
    '### Next steps',
    'Heading\n---',
    '$&',
    '',
  ];
  const bodyArbitrary = fc
    .array(fc.constantFrom(...sampleLines), { maxLength: 5 })
    .map((lines) => ['NEW', ...lines].join('\n'));
  const updatesArbitrary = fc.array(fc.record({ summary: bodyArbitrary, work: bodyArbitrary, next: bodyArbitrary }), {
    minLength: 1,
    maxLength: 3,
  });
  const headingArbitrary = fc.constantFrom(
    '## Current State Summary',
    '## 1. current state summary ##',
    '## **Current State Summary** (Jan)',
    'Current State Summary\n-----',
  );
  await fc.assert(
    fc.property(updatesArbitrary, headingArbitrary, fc.constantFrom('\n', '\r\n'), (sequence, heading, newline) => {
      const convertNewlines = (text) => text.replaceAll('\n', newline);
      const userSections = [
        '## Notes  \n\n```md\n## Next Steps\nexample\n```\n\n',
        '## Glossary\n\n\ttab\n\n',
        '## End\nno newline',
      ].map(convertNewlines);
      let text =
        convertNewlines(`\uFEFF# P\n\nLast updated: 2020-01-01\n\n`) +
        userSections[0] +
        convertNewlines(`${heading}\nOLD\n\n`) +
        userSections[1];
      text +=
        convertNewlines('## Open Epics / Active Work\n### Epic\nOLD\n## Recent Sessions\n## Next Steps\nOLD\n') +
        userSections[2];
      for (const sections of sequence) text = reviseState(text, createChange({ sections })).text;
      for (const part of userSections) expect(text).toContain(part);
      expect(
        text.startsWith(
          convertNewlines(
            '\uFEFF# P\n\nLast updated: 2027-02-01\n**Authored-against:** abc1234 (merge target: main)\n\n## Notes',
          ),
        ),
      ).toBe(true);
      expect([text.match(/NEW/g).length, text.includes('OLD'), text.match(/mem:m-1/g).length]).toEqual([
        3,
        false,
        sequence.length,
      ]);
      expect(text.replaceAll(newline, '')).not.toMatch(/[\r\n]/);
    }),
    { seed: 2, numRuns: 300 },
  );
});

test.each([
  ['a title that matches a section', '# Current State\n\n', '## Glossary\nMine\n\n', '## Next Steps\nOLD\n'],
  ['next steps inside a user section', '# P\n', '## Plan\n### Next steps\nMine\n', '## Next Steps\nOLD\n'],
  [
    'generic titles only inside a user section',
    '# P\n',
    '## Move\n### Current state\nMine\n### Next steps\nMine\n',
    '',
  ],
  ['a section that is commented out', '# P\n', '## Old\n<!--\n## Next Steps\nMine\n-->\n', '## Next Steps\nOLD\n'],
  ['front matter', '', '---\ndate: 2020-01-01\n# Next steps\n---\n', '# P\n## Next Steps\nOLD\n'],
  ['deeper sections', '## Status\n### Current State Summary\nOLD\n### Next steps\nOLD\n', '### Risks\nMine\n', ''],
  ['a horizontal rule directly below a section', '## Current State Summary\n\n- OLD\n', '---\n## Risks\nMine\n', ''],
])('in a file with %s, updates replace their sections and nothing else', (_, prefix, userText, suffix) => {
  const sections = { summary: 'NEW\n### Part\nNEW\n\nNEW', next: '- NEW' };
  const text = updateState(updateState(prefix + userText + suffix, { sections }), { sections });
  expect(text).toContain(userText);
  expect([text.match(/NEW/g).length, text.includes('OLD')]).toEqual([4, false]);
});

test.each(['```', '<!--'])(
  'an unclosed %s rejects the update, which would otherwise replace the rest of the file',
  (opener) => {
    const initialText = `# P\n## Current State Summary\n${opener}\nx\n## Glossary\nMine\n`;
    expect(() => updateState(initialText, { sections: { summary: 'NEW' } })).toThrow('line 3');
  },
);

test.each([
  '**Last Updated:** DATE **Phase:** beta\n**Authored-against:** COMMIT',
  '**Phase:** beta | **Last Updated:** DATE | **Authored-against:** COMMIT | Owner: api',
  'Date: 2019-05-05\nLast updated: DATE · Authored against: COMMIT',
])('an update changes only the field values in %j', (fields) => {
  const formatHeader = (date, commit) => `# P\n${fields.replace('DATE', date).replace('COMMIT', commit)}\n\n## Notes\n`;
  expect(updateState(formatHeader('2020-01-01', 'old (merge target: main)'))).toContain(
    formatHeader('2027-02-01', 'abc'),
  );
});

test.each([
  ['Session | Area | Status | Notes', '1 | Queue | ok | 2000 jobs'],
  ['Component | Status | Session | Details', 'Queue | ok | 1 | 2000 jobs'],
  ['# | Status | Area | Notes | Updated', ' | ok | Queue | 2000 jobs | 2027-02-01'],
  ['Area | Status | Date', 'Queue | ok; 2000 jobs | 2027-02-01'],
])('a health row is mapped to the columns %s, and replaces the row for its area', (header, row) => {
  const initialText = `## Architecture Health\n| ${header} |\n|-|-|-|\n`;
  expect(updateState(initialText, { healthRows: ['**queue** | broken', 'Queue | ok | 2000 jobs'] })).toContain(
    `${initialText}| ${row} |\n\n`,
  );
});

test('a date that is out of order does not make updates drop the newest sessions', () => {
  const entries = Array.from({ length: 10 }, (_, index) => `- #${10 - index} 2028-01-${20 - index}: Old.\n`);
  const text = updateState(updateState(updateState(`## Recent Sessions\n${entries.join('')}`)));
  expect(text.match(/(?<=- #)\d+/g).join()).toBe('13,12,11,10,9,8,7,6,5,4');
});

test('sessions with their own heading keep their lists, and the numbering continues from them', () => {
  const userText = `### Session 41\n${'- did a thing\n'.repeat(12)}`;
  expect(updateState(updateState(`## Recent Sessions\n\n${userText}`))).toContain(
    `- #43 2027-02-01: New. [mem:m-1]\n- #42 2027-02-01: New. [mem:m-1]\n\n${userText}`,
  );
});
