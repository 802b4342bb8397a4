// Corrects stored times after the wall clock was set back, so that each timer keeps its remaining duration.
import { isDeepStrictEqual } from 'node:util';
import type { Table } from '../store/table.ts';
import type { Transaction } from '../store/transaction.ts';
import { memoizeValue } from '../util/memoize.ts';
import { type Clock, formatTimestamp } from '../util/time.ts';

/**
 * Both functions shift only future times, because a past time may have been stored before the clock became
 * incorrect.
 */
export interface TimeShift {
  stepBackMs: number;
  /** Corrects the time of a past event. The result is never in the future. */
  shiftPastTime(timeMs: number): number;
  /** Corrects the end of a delay. Do not apply it to a time that a user chose, such as `due`. */
  shiftDeadline(timeMs: number): number;
}

/** A field that holds a time or an array of times. A dot selects a field of a nested object. */
type TimeField<Row, Fields = Required<Row>> = {
  [Key in keyof Fields & string]: Key | `${Key}.${keyof NonNullable<Fields[Key]> & string}`;
}[keyof Fields & string];

export interface TimeFields<Row> {
  pastTimes?: readonly TimeField<Row>[];
  deadlines?: readonly TimeField<Row>[];
}

/** Reads `clock` on first use, so that a record written while modules prepare their corrections is not shifted. */
export function createTimeShift(clock: Clock, stepBackMs: number): TimeShift {
  const getNowMs = memoizeValue(() => clock.now());
  const shiftDeadline = (timeMs: number): number => (timeMs > getNowMs() ? timeMs - stepBackMs : timeMs);
  return { stepBackMs, shiftDeadline, shiftPastTime: (timeMs) => Math.min(shiftDeadline(timeMs), getNowMs()) };
}

/** Rewrites each row of `table` in which `shift` changes one of `fields`. */
export function shiftTableTimes<Row>(
  transaction: Transaction,
  table: Table<Row>,
  shift: TimeShift,
  { pastTimes = [], deadlines = [] }: TimeFields<NoInfer<Row>>,
): void {
  for (const id of table.listIds()) {
    const row = table.get(id);
    const shiftedRow = shiftFields(shiftFields(row, pastTimes, shift.shiftPastTime), deadlines, shift.shiftDeadline);
    if (!isDeepStrictEqual(shiftedRow, row)) table.put(transaction, id, shiftedRow as Row);
  }
}

function shiftFields(row: unknown, fields: readonly string[], shiftTime: (timeMs: number) => number): unknown {
  return fields.reduce((result, field) => shiftValue(result, field.split('.'), shiftTime), row);
}

/** Returns a copy of `value` in which the time at the key path is shifted. A time is a number or an ISO string. */
function shiftValue(
  value: unknown,
  [key, ...innerKeys]: readonly string[],
  shiftTime: (timeMs: number) => number,
): unknown {
  if (typeof value === 'number') return shiftTime(value);
  if (typeof value === 'string') return formatTimestamp(shiftTime(Date.parse(value)));
  if (Array.isArray(value)) return value.map((time) => shiftValue(time, [], shiftTime));
  if (typeof value !== 'object' || value === null || key === undefined || !(key in value)) return value;
  return { ...value, [key]: shiftValue(Reflect.get(value, key), innerKeys, shiftTime) };
}
