import { expect, test } from 'vitest';
import { COMMANDS } from '../../scripts/commands.ts';
import { KEY_DESCRIPTIONS, listConfigKeys } from '../../scripts/reference/config-keys.ts';
import { buildGeneratedFiles } from '../../scripts/reference/pages.ts';
import { EVENTS } from '../../src/supervisor/index.ts';
import { assertValidEvent, assertValidOutput } from '../support/contract.ts';
import { buildSnapshotText, connectToFeed, createSandbox, PROJECT_DIRECTORY, readText } from '../support/index.ts';

const generatedFiles = buildGeneratedFiles();

test.each(Object.keys(generatedFiles))('%s is up to date; if not, run `npm run reference`', (path) => {
  expect(readText(PROJECT_DIRECTORY, path)).toBe(generatedFiles[path]);
});

test('no result and no event has the type `unknown`', () => {
  const declarations = generatedFiles['types/generated.d.ts'];
  const resultTypes = declarations.slice(declarations.indexOf('export interface Outputs'));
  expect(resultTypes).toContain('Member[]');
  expect(resultTypes.split('\n').filter((line) => /[:|] unknown\b/.test(line))).toEqual([]);
});

test('every config key has a description, and every description has a key', () => {
  const keys = listConfigKeys();
  expect(keys.filter(({ description }) => !description).map(({ path }) => path)).toEqual([]);
  expect(Object.keys(KEY_DESCRIPTIONS).filter((path) => !keys.some((key) => key.path === path))).toEqual([]);
});

test('no command name and no event type is defined twice', () => {
  const listDuplicates = (names) => names.filter((name, index) => names.indexOf(name) !== index);
  expect(listDuplicates(COMMANDS.flatMap(({ name, aliases = [] }) => [name, ...aliases]))).toEqual([]);
  expect(listDuplicates(EVENTS.map(({ type }) => type))).toEqual([]);
});

test('the contract check of the tests rejects a missing key, an extra key and an undefined event', () => {
  expect(() => assertValidOutput(['feed'], {})).toThrow('does not match its schema');
  expect(() => assertValidOutput(['feed'], { url: '', extra: 1 })).toThrow('lacks: extra');
  expect(() => assertValidEvent({ type: 'agent.invented', data: {} })).toThrow('has no definition');
});

test('the events of a real run match their definitions', async () => {
  const sandbox = await createSandbox();
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  const cwd = await sandbox.start('api');
  const { data: commitment } = await feed.call('commitment.add', { text: 'Ship it', agent: 'api' });
  await feed.call('commitment.deliver', { id: commitment.id, result: 'It has shipped.' });
  await feed.call('send', { text: 'hello', to: 'api' });
  await feed.call('notify', { text: 'Which region?', kind: 'question' });
  await feed.call('attention.dismiss', { all: true });
  await feed.call('memory.remember', { text: 'The tests need a local Redis.', reason: 'Lost an hour' });
  await sandbox.thrum('sleep -', { cwd, input: buildSnapshotText() });
  await feed.call('wake', { all: true });
  const events = feed.frames.filter(({ type }) => type !== 'reply' && type !== 'note');
  expect(new Set(events.map(({ type }) => type)).size).toBeGreaterThan(12);
  for (const event of events) assertValidEvent(event);
});
