// Parses times and dates as users write them.
import type { ParsingResult } from 'chrono-node/en';
import { ThrumError } from './errors.ts';
import { formatSingleLine } from './text.ts';
import { MAX_DURATION_MS, MINUTE, parseDuration } from './time.ts';

const MAX_EXPRESSION_LENGTH = 100;
/** Matches a numeric day and month. 03/04 is in March in some locales, and in April in others. */
const DAY_AND_MONTH_PATTERN = /(?<![\d/.:+-])(\d\d?)(?:\/(\d\d?)|[.-](\d\d?)[.-]\d{2,4})(?!\d)/;
/** Matches the time format of git and databases. Without a `T`, chrono parses the UTC offset as the end of a range. */
const SPACED_TIMESTAMP_PATTERN = /^(\d{4}-\d\d-\d\d) (\d\d:\d\d:[\d.]+) ?([+-][\d:]+)$/;
const HINTS = {
  future: 'Specify a duration such as 2h, or a time such as 14:30, "tomorrow 9am" or 2030-01-31T09:00.',
  past: 'Specify an age such as 2h, or a time such as 14:30, "yesterday 9am" or 2026-01-31T09:00.',
} as const;

const MONTH_NAMES = 'jan feb mar apr may jun jul aug sep oct nov dec'.split(' ');
const MONTH_SOURCE = String.raw`(?<month>${MONTH_NAMES.join('|')})[a-z]{0,6}\.?`;
const DAY_SOURCE = String.raw`(?<day>\d\d?)(?:st|nd|rd|th)?`;
const DATE_PATTERNS = [
  String.raw`(?<year>\d{4})[-/.年](?<month>\d\d?)[-/.月](?<day>\d\d?)`,
  String.raw`${MONTH_SOURCE} ${DAY_SOURCE},? (?<year>\d{4})`,
  String.raw`${DAY_SOURCE}\.?[ -]${MONTH_SOURCE},?[ -](?<year>\d{4})`,
].map((source) => new RegExp(String.raw`(?<![a-z\d])${source}(?!\d)`, 'i'));

type Direction = keyof typeof HINTS;

/**
 * Converts `text`, a duration or a time in `timeZone`, to epoch milliseconds. Throws a `usage` error if it is invalid,
 * ambiguous, or not in `direction` from `nowMs`.
 */
export async function parseTimeExpression(
  text: string,
  timeZone: string | undefined,
  nowMs: number = Date.now(),
  direction: Direction = 'future',
): Promise<number> {
  const createTimeError = (problem: string): ThrumError =>
    new ThrumError('usage', `"${formatSingleLine(text, 60)}" ${problem}.`, HINTS[direction]);
  if (text.length > MAX_EXPRESSION_LENGTH) {
    throw createTimeError(
      `has ${text.length} characters, which exceeds the limit of ${MAX_EXPRESSION_LENGTH} characters for a time`,
    );
  }
  const durationMs = parseDuration(direction === 'past' ? text.replace(/ ago$/i, '') : text);
  if (durationMs !== undefined) return direction === 'past' ? nowMs - durationMs : nowMs + durationMs;
  const normalizedText = text
    .normalize('NFKC')
    .trim()
    .replace(/^(by|until) /i, '')
    .replace(SPACED_TIMESTAMP_PATTERN, '$1T$2$3');
  const [first = 0, second = 0] =
    DAY_AND_MONTH_PATTERN.exec(normalizedText)?.slice(1).filter(Boolean).map(Number) ?? [];
  if (first !== second && first <= 12 && second <= 12) {
    throw createTimeError(
      'is ambiguous: it could have the day or the month first; expected YYYY-MM-DD or a month name',
    );
  }
  const timeMs = await parseNaturalTime(normalizedText, timeZone, nowMs, direction);
  if (timeMs === undefined || !(Math.abs(timeMs - nowMs) <= MAX_DURATION_MS)) {
    throw createTimeError('is not a time or a duration within 100 years');
  }
  if (direction === 'future' && timeMs <= nowMs) throw createTimeError('is in the past; expected a future time');
  if (direction === 'past' && timeMs > nowMs + MINUTE) throw createTimeError('is in the future; expected a past time');
  return timeMs;
}

export function isTimeZone(name: string): boolean {
  try {
    return !!new Intl.DateTimeFormat('en', { timeZone: name });
  } catch {
    return false;
  }
}

/** Returns `env.TZ` if it is a valid time zone, and otherwise the time zone of this process. */
export function getTimeZone(env: Record<string, string> | undefined): string {
  return env?.TZ && isTimeZone(env.TZ) ? env.TZ : new Intl.DateTimeFormat().resolvedOptions().timeZone;
}

/**
 * Returns midnight UTC of a date in `text` that has its year first or an English month name. An ambiguous date such as
 * 01/02/2027 does not match.
 */
export function findDateInText(text: string): number | undefined {
  for (const pattern of DATE_PATTERNS) {
    const { year, month, day } = pattern.exec(text)?.groups ?? {};
    if (month === undefined) continue;
    const monthIndex = /\d/.test(month) ? Number(month) - 1 : MONTH_NAMES.indexOf(month.toLowerCase());
    const date = new Date(Date.UTC(Number(year), monthIndex, Number(day)));
    // `Date.UTC` converts an invalid day such as 30 February to a day in the next month.
    return date.getUTCMonth() === monthIndex ? date.getTime() : undefined;
  }
  return undefined;
}

async function parseNaturalTime(
  text: string,
  timeZone: string | undefined,
  nowMs: number,
  direction: Direction,
): Promise<number | undefined> {
  const { parse } = await import('chrono-node/en');
  const parseWithOffset = (offsetTimeMs: number): number | undefined => {
    const reference = { instant: new Date(nowMs), timezone: getUtcOffsetMinutes(timeZone, offsetTimeMs) };
    const [result] = parse(text, reference, { forwardDate: direction === 'future' });
    // A match on only part of `text`, or a range, does not identify one time.
    if (result?.text.length !== text.length || result.end) return undefined;
    // A past date without a time means the start of that day, so that an age is never underestimated.
    if (direction === 'past' && !result.start.isCertain('hour')) {
      for (const component of ['hour', 'minute', 'second', 'millisecond'] as const) {
        (result as ParsingResult).start.imply(component, 0);
      }
    }
    return result.date().getTime();
  };
  const estimateMs = parseWithOffset(nowMs);
  // An absolute time is parsed again with the offset at that time, which differs across a daylight saving change.
  return estimateMs === undefined || /^in |(later|from now|ago)$/i.test(text)
    ? estimateMs
    : parseWithOffset(estimateMs);
}

/**
 * Uses Intl because Temporal rejects zone names that `isTimeZone` accepts, such as PST, and reads `TZ=JST-9` as
 * UTC.
 */
function getUtcOffsetMinutes(timeZone: string | undefined, timeMs: number): number {
  const text = new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' }).format(timeMs);
  const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d+):(\d+)/.exec(text) ?? [];
  return (sign === '-' ? -1 : 1) * (Number(hours) * 60 + Number(minutes));
}
