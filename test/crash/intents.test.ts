import { expect, test } from 'vitest';
import { createInternalCall } from '../../src/framework/call.ts';
import { createIntents, defineIntentKind } from '../../src/intents/index.ts';
import { createCoreDependencies } from '../support/dependencies.ts';

const COPY_INTENT = defineIntentKind('copy');

/** Returns the intents module with one intent type, `copy`, whose recovery handler is `recover`. */
async function createCopyIntents(recover) {
  const core = await createCoreDependencies();
  const intents = createIntents(core);
  intents.registerType({ ...COPY_INTENT, describe: ({ path }) => `copy of ${path}`, recover });
  const runCopy = (task) =>
    intents.runWithIntent(createInternalCall(core, 'test'), COPY_INTENT, 'disk', { path: 'a' }, task);
  return { intents, store: core.store, runCopy };
}

test('an intent is stored only while its operation runs', async () => {
  const { intents, runCopy } = await createCopyIntents(() => expect.unreachable());
  expect(await runCopy(async () => intents.findIntentKind('disk'))).toBe('copy');
  expect(intents.findIntentKind('disk')).toBeUndefined();
});

test('a failed operation is recovered with its latest data, and its error includes the detail', async () => {
  const { intents, runCopy } = await createCopyIntents(async (_call, { data }) => ({
    outcome: 'undone',
    detail: `Undid step ${data.step}.`,
  }));
  const copy = runCopy(async (intent) => {
    intent.update({ step: 2 });
    throw new Error('The write failed.');
  });
  await expect(copy).rejects.toThrow('The write failed.\nUndid step 2.');
  expect(intents.findIntentKind('disk')).toBeUndefined();
});

test('an intent whose recovery fails stays stored, and is listed as a recovery failure', async () => {
  const { intents, runCopy } = await createCopyIntents(() => Promise.reject(new Error('The disk is read-only.')));
  await expect(runCopy(() => Promise.reject(new Error('The write failed.')))).rejects.toThrow('is on record');
  expect(intents.findIntentKind('disk')).toBe('copy');
  expect([...intents.listRecoveryFailures()]).toEqual([
    ['disk', 'The copy of a was interrupted, and its recovery failed and will be retried: The disk is read-only.'],
  ]);
});

test('start recovers stored intents newest first, and keeps the results of finished ones', async () => {
  const { intents, store } = await createCopyIntents(async (_call, { data }) => ({
    outcome: 'finished',
    result: data.path,
  }));
  store.transact((transaction) => {
    for (const path of ['outer', 'inner']) intents.putIntent(transaction, 'copy', path, { path });
  });
  await intents.module.start();
  expect(store.notices).toEqual([
    'The copy of inner was interrupted, and is finished.',
    'The copy of outer was interrupted, and is finished.',
  ]);
  expect(intents.findFinishedOperation(COPY_INTENT, 'outer')).toEqual({ data: { path: 'outer' }, result: 'outer' });
});
