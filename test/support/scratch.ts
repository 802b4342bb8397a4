import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** Returns an empty directory, which is removed after the test. */
export function createTemporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), 'thrum-test-'));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}
