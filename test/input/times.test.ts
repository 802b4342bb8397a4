import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createQuietHoursTest } from '../../src/notifications/config.ts';
import { DAY, formatDuration, HOUR, MINUTE, parseDuration } from '../../src/util/time.ts';
import { parseTimeExpression } from '../../src/util/time-expression.ts';
import { getFuzzParameters } from './arbitraries.ts';

const NOW_MS = Date.parse('2027-03-10T12:00:00Z');
const parseInBerlin = async (text, direction?) =>
  new Date(await parseTimeExpression(text, 'Europe/Berlin', NOW_MS, direction)).toISOString();

test.each([
  [90 * MINUTE, ['90m', '90 mins', '1h30m', '1H 30M', '1.5 hours', '1 hour, 30 minutes', '1hr and 30min', 'PT1H30M']],
  [30 * MINUTE, ['.5h', ' 30\u00A0min\r\n', '３０m', '1800000 msec']],
  [14 * DAY, ['2w', '2 weeks', '2wks', '1w7d', 'P2W', 'P13DT24H']],
  [undefined, ['30', '1h30', '1,5h', '-1h', '1 month', 'P1M', 'P1Y', 'P', 'h', `${'9'.repeat(400)}s`, '36501d']],
])('a duration of %s ms is parsed from each of its formats', (expectedMs, texts) => {
  expect(texts.map(parseDuration)).toEqual(texts.map(() => expectedMs));
});

test('a formatted duration parses to its original value', async () => {
  const durationArbitrary = fc.tuple(fc.integer({ min: 2, max: 47 }), fc.constantFrom(1000, MINUTE, HOUR, DAY));
  await fc.assert(
    fc.property(durationArbitrary, ([count, unit]) => parseDuration(formatDuration(count * unit)) === count * unit),
    { seed: 1 },
  );
  expect(formatDuration(30 * DAY)).toBe('30 days');
});

test.each([
  '2027-04-13 09:00',
  '2027/04/13 9:00',
  '2027-04-13T07:00Z',
  '2027-04-13T09:00+02:00',
  '2027-04-13 02:00:00 -0500',
  '13/04/2027 9am',
  '4/13/2027 9 AM',
  '13.04.2027 09:00',
  '13 Apr 2027 09:00',
  'by April 13th at 9am',
  'Tue, 13 Apr 2027 07:00:00 GMT',
  '２０２７-０４-１３\u00A0９:００',
])('"%s" is 09:00 on 13 April in Berlin', async (text) => {
  expect(await parseInBerlin(text)).toBe('2027-04-13T07:00:00.000Z');
});

test.each([
  ['2027-03-10T10:00:00.000Z', ['2h', '2 hours ago', '11:00', '2027-03-10 11:00', '2027-03-10 05:00:00-05:00']],
  ['2027-03-08T23:00:00.000Z', ['2027-03-09', '2027/3/9', 'March 9', '9 Mar 2027', 'yesterday']],
  ['2027-03-09T23:00:00.000Z', ['today', '2027-03-10']],
  ['2027-03-10T12:00:00.000Z', ['now']],
])('the past time %s is parsed from each of its formats, in the caller time zone', async (time, texts) => {
  for (const text of texts) expect(await parseInBerlin(text, 'past'), text).toBe(time);
});

test.each([
  ['04/05/2027', 'future', 'the day or the month first'],
  ['4.5.2027 9am', 'future', 'the day or the month first'],
  ['5/4', 'future', 'the day or the month first'],
  ['01/02/2027', 'past', 'the day or the month first'],
  ['9am-5pm', 'future', 'not a time'],
  ['2027-04-31', 'future', 'not a time'],
  ['2027-02-30', 'past', 'not a time'],
  ['5', 'past', 'not a time'],
  ['99999999999d', 'past', 'not a time'],
  ['yesterday', 'future', 'in the past'],
  ['2028-01-01', 'past', 'in the future'],
  ['1 '.repeat(51), 'future', 'limit of 100 characters'],
])('"%s" is rejected as a time in the %s, and the error states the cause', async (text, direction, cause) => {
  await expect(parseInBerlin(text, direction)).rejects.toThrow(cause);
});

test('any combination of time words gives a time in the requested direction, or a usage error', async () => {
  const words = 'in ago next last friday may 0 1 13 2027 99999999 : / - . T Z + am h years noon UTC to'.split(' ');
  const textArbitrary = fc.array(fc.constantFrom(' ', ' ', ...words), { maxLength: 8 }).map((parts) => parts.join(''));
  await fc.assert(
    fc.property(textArbitrary, fc.constantFrom('future', 'past'), (text, direction) =>
      parseTimeExpression(text, 'Europe/Berlin', NOW_MS, direction).then(
        (time) => (direction === 'future' ? time >= NOW_MS : time <= NOW_MS + MINUTE),
        (error) => error.code === 'usage',
      ),
    ),
    getFuzzParameters(200),
  );
});

test.each(['America/Los_Angeles', 'PST', '-08:00'])(
  'times and quiet hours are interpreted in the time zone %s',
  async (timeZone) => {
    const nowMs = Date.parse('2027-01-07T07:00Z');
    expect(await parseTimeExpression('23:30', timeZone, nowMs)).toBe(Date.parse('2027-01-07T07:30Z'));
    const config = { voice: { quietHours: { from: '22:00', to: '23:30', timeZone } } };
    const isQuiet = createQuietHoursTest();
    expect([isQuiet(config, nowMs), isQuiet(config, Date.parse('2027-01-07T07:30Z'))]).toEqual([true, false]);
  },
);
