import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { beforeAll, expect, test } from 'vitest';

const GOLDEN_DIRECTORY = join(import.meta.dirname, 'golden');
const GENERATE_TIMEOUT_MS = 300_000;
const fileNames = readdirSync(GOLDEN_DIRECTORY).sort();
let generatedFiles = {};

beforeAll(async () => {
  const { stdout } = await execa(process.execPath, [join(import.meta.dirname, 'generate.ts')]);
  generatedFiles = JSON.parse(stdout);
}, GENERATE_TIMEOUT_MS);

test('every generated file has a golden file', () => {
  expect(Object.keys(generatedFiles).sort()).toEqual(fileNames);
});

test.each(fileNames)('%s matches the source; to accept a change, run `npm test -- test/contract -u`', async (name) => {
  await expect(generatedFiles[name]).toMatchFileSnapshot(join(GOLDEN_DIRECTORY, name));
});
