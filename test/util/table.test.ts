import { expect, test } from 'vitest';
import { formatTable } from '../../src/util/table.ts';

test.each([
  ['日本語', 6],
  ['한글', 4],
  ['한글'.normalize('NFD'), 4],
  ['ｆｕｌｌ', 8],
  ['ｶﾅ', 2],
  ['𠮷', 2],
  ['cafe\u0301', 4],
  ['น้ำ', 2],
  ['a\u200bb…', 3],
  ['✅❤️', 4],
  ['👩‍👩‍👧🇩🇪', 4],
  ['\x1b[31m赤\x1b[0m', 2],
])('the cell %j is padded as %i columns wide', (cell, width) => {
  const rows = [
    [cell, 'x'],
    ['0123456789', 'y'],
  ];
  expect(formatTable(rows)).toBe(`${cell}${' '.repeat(10 - width)}  x\n0123456789  y`);
});
