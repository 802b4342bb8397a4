import { formatCount } from './text.ts';

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
/** The upper limit for a user-supplied duration, and for the difference between a user-supplied time and now. */
export const MAX_DURATION_MS = 100 * 365 * DAY;

const UNITS: readonly (readonly [name: string, unitMs: number, pattern: RegExp])[] = [
  ['week', 7 * DAY, /^w((ee)?ks?)?$/],
  ['day', DAY, /^d(ays?)?$/],
  ['hour', HOUR, /^h(ours?|rs?)?$/],
  ['minute', MINUTE, /^m(in(ute)?s?)?$/],
  ['second', SECOND, /^s(ec(ond)?s?)?$/],
  ['millisecond', 1, /^(ms|msecs?|millis(econds?)?)$/],
];
/** Omits years and months, whose length varies. */
const ISO_DURATION_PATTERN = /^p(\d+w)?(\d+d)?(t(\d+h)?(\d+m)?([\d.]+s)?)?$/;

/**
 * The wall clock. It is injected into modules, so that tests can control the time. Elapsed time uses
 * `performance.now()`.
 */
export interface Clock {
  /** Returns the current time in milliseconds since the epoch. */
  now(): number;
}

export const SYSTEM_CLOCK: Clock = { now: () => Date.now() };

/** Returns the current time of `clock` in ISO 8601. */
export function getTimestamp(clock: Clock): string {
  return formatTimestamp(clock.now());
}

export function formatTimestamp(timeMs: number): string {
  return new Date(timeMs).toISOString();
}

/** Returns a timestamp that is valid in a file name and sorts chronologically. */
export function formatFileTimestamp(timeMs: number): string {
  return formatTimestamp(timeMs).replace(/[-:.]/g, '');
}

export function formatDuration(durationMs: number): string {
  const [name, unitMs] = UNITS.find(([, unit]) => unit >= SECOND && unit <= DAY && durationMs >= 2 * unit) ?? [
    'second',
    SECOND,
  ];
  return formatCount(Math.max(0, Math.round(durationMs / unitMs)), name);
}

export function formatAge(timestamp: string, nowMs: number): string {
  return `${formatDuration(nowMs - Date.parse(timestamp))} ago`;
}

/** Converts `text` such as `30s`, `1.5 hours` or `PT1H30M` to milliseconds. Returns `undefined` if it is invalid. */
export function parseDuration(text: string): number | undefined {
  const normalizedText = text.normalize('NFKC').replace(/\s+/g, ' ').trim().toLowerCase();
  const unitText = ISO_DURATION_PATTERN.test(normalizedText) ? normalizedText.replace(/[pt]/g, '') : normalizedText;
  let totalMs = 0;
  let consumedLength = 0;
  for (const [match, amount, unit] of unitText.matchAll(/(\d+(?:\.\d+)?|\.\d+) ?([a-z]+)(?:,? ?(?:and )?)/gy)) {
    const unitMs = UNITS.find(([, , pattern]) => pattern.test(unit ?? ''))?.[1];
    if (unitMs === undefined) return undefined;
    totalMs += Number(amount) * unitMs;
    consumedLength += match.length;
  }
  return consumedLength > 0 && consumedLength === unitText.length && totalMs <= MAX_DURATION_MS
    ? Math.round(totalMs)
    : undefined;
}
