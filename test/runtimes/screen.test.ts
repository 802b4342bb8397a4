import { expect, test } from 'vitest';
import { parseCursorLine } from '../../src/runtimes/index.ts';

test.each([
  ['> ', false],
  ['You: ', false],
  ['Your message: ', false],
  ['λ ', false],
  ['[12:30] my agent> ', false],
  ['│ ❯            │', false],
  ['', false],
  ['You: delete the <div>', true],
  ['λ a >', true],
  ['> note:', true],
  ['> 50%', true],
  ['half a line', true],
  ['好', true],
])('the cursor line "%s" is an input box with draft = %s', (line, draft) => {
  expect(parseCursorLine(line)).toEqual({ kind: 'input', draft });
});

test.each(['$ ', 'root@host:/repo# ', '➜  repo git:(main)'])('the shell prompt "%s" is not an input box', (line) => {
  expect(parseCursorLine(line)).toEqual({ kind: 'unknown' });
});
