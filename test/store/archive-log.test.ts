import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { ArchiveLog } from '../../src/store/archive-log.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

test('the archive returns the newest version of each record, for any record size and with torn lines', async () => {
  const directory = createTemporaryDirectory();
  let runCount = 0;
  const stepArbitrary = fc.record({
    id: fc.constantFrom('a', 'b', 'c', 'd"'),
    size: fc.constantFrom(0, 10, 30_000, 200_000),
    isTorn: fc.boolean(),
  });
  await fc.assert(
    fc.property(fc.array(stepArbitrary, { minLength: 1, maxLength: 8 }), (steps) => {
      const archive = new ArchiveLog(directory, `run/${++runCount}`);
      const newestById = new Map();
      for (const [index, { id, size, isTorn }] of steps.entries()) {
        const record = { id, index, text: 'é\n'.repeat(size) };
        archive.append([record]);
        newestById.delete(id);
        newestById.set(id, record);
        if (isTorn) appendFileSync(join(directory, `history/run/${runCount}.jsonl`), '{"id":"a","ind');
      }
      expect(archive.listNewest(3)).toEqual([...newestById.values()].reverse().slice(0, 3));
      expect(archive.find('d"')).toEqual(newestById.get('d"'));
    }),
    { seed: 1, numRuns: 30 },
  );
});
