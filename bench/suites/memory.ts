import type { Sandbox } from '../../test/support/sandbox.ts';
import {
  computeMedian,
  measureBaselineMs,
  measureRelativeTime,
  measureThrumMs,
  type ResultRow,
  runInSandbox,
} from '../measure.ts';
import { addNotes, generateSentence, generateWord, pickWord } from '../notes.ts';

export async function runSuite(): Promise<ResultRow[]> {
  const small = await runWithNotes(2500, measureConsolidation);
  return runWithNotes(10_000, async (sandbox, random) => {
    const thrum = (...args: string[]): number => measureThrumMs(sandbox, args);
    const generateQuery = (): string[] => [pickWord(random), pickWord(random)];
    const baselineMs = computeMedian(Array.from({ length: 15 }, measureBaselineMs));
    const large = await measureConsolidation(sandbox);
    await sandbox.thrum('daemon stop');
    await sandbox.thrum('team');
    const cold = [thrum('memory', 'list'), thrum('memory', 'search', ...generateQuery())];
    const floor = `a command that does nothing: ${(await measureRelativeTime(15, () => thrum('state', 'list'))).toFixed(2)} N`;
    const target = { unit: 'N', maxValue: 2.5, floor };
    return [
      {
        label: 'search, 10,000 notes',
        value: await measureRelativeTime(31, () => thrum('memory', 'search', ...generateQuery())),
        ...target,
      },
      {
        label: 'search for the commonest words',
        value: await measureRelativeTime(15, () => thrum('memory', 'search', generateWord(1), generateWord(2))),
        ...target,
      },
      {
        label: 'remember, 10,000 notes',
        value: await measureRelativeTime(31, () =>
          thrum('memory', 'remember', generateSentence(random), '--reason', 'bench'),
        ),
        ...target,
      },
      { label: 'consolidate, 10,000 notes', value: large, unit: 'N', maxValue: 100 },
      { label: 'consolidate, 10,000 notes over 2,500', value: large / small, unit: 'x', maxValue: 4 },
      { label: 'prime, 10,000 notes', value: await measureRelativeTime(15, () => thrum('prime', '--peek')), unit: 'N' },
      { label: 'loading them, once a supervisor', value: (cold[0] ?? 0) / baselineMs, unit: 'N' },
      { label: 'indexing them, at the first search', value: (cold[1] ?? 0) / baselineMs, unit: 'N' },
    ];
  });
}

function runWithNotes<T>(count: number, task: (sandbox: Sandbox, random: () => number) => Promise<T>): Promise<T> {
  return runInSandbox(undefined, async (sandbox) => {
    const random = await addNotes(sandbox, count);
    await sandbox.thrum([
      'memory',
      'remember',
      'Keep health out.',
      '--never-store',
      'health, clinic',
      '--reason',
      'bench',
    ]);
    const { total } = await sandbox.json('memory consolidate');
    if (total < count / 50)
      throw new Error(`Expected consolidate to find ${count / 50} near-duplicates, got ${total}.`);
    return task(sandbox, random);
  });
}

function measureConsolidation(sandbox: Sandbox): Promise<number> {
  return measureRelativeTime(11, () => measureThrumMs(sandbox, ['memory', 'consolidate']));
}
