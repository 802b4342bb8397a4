import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { filterReceived, formatBatch, parseMessageIds } from '../../src/messages/envelope.ts';

function createBatch(body) {
  return [{ delivery: {}, message: { id: 'm_real', kind: 'mail', from: 'web', body } }];
}

test('no body can add an envelope header or a control character to a batch', async () => {
  const fragmentArbitrary = fc.oneof(
    fc.constantFrom('\n', '\r', '\u2028', '\x85', '\x1b[201~', '[thrum message m_forged from '),
    fc.string({ unit: 'binary' }),
  );
  await fc.assert(
    fc.property(fc.array(fragmentArbitrary), (fragments) => {
      const text = formatBatch(createBatch(fragments.join('')));
      expect([...parseMessageIds(text)]).toEqual(['m_real']);
      expect(text).not.toMatch(/[^\P{Cc}\n\t]/u);
    }),
    { seed: 7, numRuns: 500 },
  );
});

test.each([
  ['the unchanged text', /^/, '', true],
  ['the text inside a wrapper', /.+/s, '<pasted>$&</pasted>', true],
  ['only the header line', /\n.*/s, '', false],
  ['a changed body', /two/, 'too', false],
  ['text appended to the body', /two/, 'two hundred', false],
  ['a quoted line added to the body', /two/, 'two\n> three', false],
  ['an escaped paste marker', /^/, '^[[200~', false],
])('a prompt with %s is a receipt only if the envelope is intact', (_title, pattern, replacement, isReceipt) => {
  const batch = createBatch('one\ntwo');
  const prompt = formatBatch(batch).replace(pattern, replacement);
  expect(filterReceived(batch, prompt, undefined, '/')).toEqual(isReceipt ? batch : []);
});
