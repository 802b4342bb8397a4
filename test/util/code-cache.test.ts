import { readdirSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { PROJECT_DIRECTORY, readText, writeText } from '../support/sandbox.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

test('a code cache is reused, and is replaced if its bundle changes or it is corrupt', async () => {
  const distDirectory = join(createTemporaryDirectory(), 'dist');
  const launcherPath = writeText(join(distDirectory, 'mapper.cjs'), readText(PROJECT_DIRECTORY, 'dist/mapper.cjs'));
  const writeBundle = (word) => writeText(join(distDirectory, 'mapper.bundle.cjs'), `console.log('${word}')`);
  const runLauncher = async () => (await execa(process.execPath, [launcherPath], { env: {}, extendEnv: false })).stdout;
  const getCachePath = () =>
    join(
      distDirectory,
      readdirSync(distDirectory).find((name) => name.endsWith('.cache')),
    );

  writeBundle('one');
  expect(await runLauncher()).toBe('one');
  const { ino } = statSync(getCachePath());
  expect(await runLauncher()).toBe('one');
  expect(statSync(getCachePath()).ino).toBe(ino);

  writeBundle('two');
  expect(await runLauncher()).toBe('two');
  truncateSync(getCachePath(), 40);
  expect(await runLauncher()).toBe('two');
  expect(statSync(getCachePath()).size).toBeGreaterThan(40);
});
