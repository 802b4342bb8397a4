// Writes to the store in `process.argv[2]` until it is killed, and compacts often. Prints the number of each commit.
import { writeSync } from 'node:fs';
import { openStore } from '../../src/store/store.ts';
import { SYSTEM_CLOCK } from '../../src/util/time.ts';

async function main() {
  const options = { clock: SYSTEM_CLOCK, onError: () => process.exit(3), compactAboveBytes: 2000 };
  const store = await openStore(process.argv[2], options);
  const table = store.openTable('rows');
  for (let number = (table.get('last')?.number ?? 0) + 1; ; number++) {
    const row = { number, padding: 'x'.repeat(number % 300) };
    store.transact((transaction) => {
      for (const id of ['last', `slot${number % 50}`]) table.put(transaction, id, row);
    });
    writeSync(1, `${number}\n`);
    await new Promise(setImmediate);
  }
}

void main();
