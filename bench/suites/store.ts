import { closeSync, fdatasyncSync, mkdtempSync, openSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openStore } from '../../src/store/store.ts';
import { SYSTEM_CLOCK } from '../../src/util/time.ts';
import { computeMedian, measureBaselineMs, type ResultRow } from '../measure.ts';

const WRITE_COUNT = 6000;
const buildRecord = (id: number): object => ({ id, text: 'x'.repeat(250) });

export async function runSuite(): Promise<ResultRow[]> {
  return [...(await measureWrites(100)), ...(await measureWrites(100_000))];
}

async function measureWrites(recordCount: number): Promise<ResultRow[]> {
  const stateDirectory = mkdtempSync(join(tmpdir(), 'thrum-bench-'));
  const store = await openStore(stateDirectory, { clock: SYSTEM_CLOCK, onError: console.error });
  const table = store.openTable('rows');
  const putRecords = (ids: number[]): void =>
    store.transact((transaction) => {
      for (const id of ids) table.put(transaction, String(id), buildRecord(id));
    });
  for (let from = 0; from < recordCount; from += 100)
    putRecords(Array.from({ length: 100 }, (_, index) => from + index));
  await store.compact();
  const bare = openSync(join(stateDirectory, 'bare'), 'a');
  const total = { store: 0, bare: 0, stall: 0 };
  let compactions = 0;
  // Each write is timed until the next event-loop iteration, so the sample includes the subsequent compaction step.
  for (let count = 0; count < WRITE_COUNT || compactions === 0; count++) {
    if (count === 100) void store.compact().then(() => compactions++);
    const start = performance.now();
    writeSync(bare, `${JSON.stringify(buildRecord(count))}\n`);
    fdatasyncSync(bare);
    const middle = performance.now();
    putRecords([(count * 7919) % recordCount]);
    await new Promise(setImmediate);
    const elapsed = performance.now() - middle;
    Object.assign(total, {
      store: total.store + elapsed,
      bare: total.bare + middle - start,
      stall: Math.max(total.stall, elapsed),
    });
  }
  closeSync(bare);
  await store.close();
  rmSync(stateDirectory, { recursive: true });
  const n = computeMedian(Array.from({ length: 15 }, measureBaselineMs));
  const sizeLabel = `${recordCount.toLocaleString('en')} records`;
  const floor = `1 x: append and fdatasync, ${(total.bare / WRITE_COUNT).toFixed(2)} ms`;
  return [
    {
      label: `durable write, ${sizeLabel}, compaction included`,
      value: total.store / total.bare,
      unit: 'x',
      maxValue: 3,
      floor,
    },
    { label: `longest stall, ${sizeLabel}`, value: total.stall / n, unit: 'N', maxValue: 2 },
  ];
}
