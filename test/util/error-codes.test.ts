import { expect, test } from 'vitest';
import { ERROR_CODES } from '../../src/util/error-codes.ts';

test('every error code has a one-line description that ends in a period', () => {
  expect(Object.entries(ERROR_CODES).filter(([, { description }]) => !/^.{10,120}\.$/.test(description))).toEqual([]);
});
