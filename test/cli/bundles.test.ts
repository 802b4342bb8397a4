import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PROJECT_DIRECTORY } from '../support/index.ts';

// Each limit is exceeded if the file bundles a library that it does not need, such as zod or commander.
test.each([
  ['thrum.cjs', 29_000],
  ['scripted.cjs', 35_000],
  ['complete.cjs', 35_000],
])('dist/%s, which is loaded without a code cache, is smaller than %i bytes', (name, maxBytes) => {
  expect(statSync(join(PROJECT_DIRECTORY, 'dist', name)).size).toBeLessThan(maxBytes);
});
