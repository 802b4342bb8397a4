import { readdirSync, readFileSync } from 'node:fs';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const INSTALL = 'test/e2e/install.test.ts';
/** Each of these takes minutes, so one that began late would finish alone. */
const LONGEST = /test\/(runtimes\/(conformance|team)|crash)/;
// POLL_MS=3000 makes a failing test fail sooner.
const poll = { timeout: Number(process.env.POLL_MS ?? 30_000), interval: 150 };
const shared = { testTimeout: 120_000, hookTimeout: 60_000, expect: { poll } };

// Files share a worker, and so load execa, zod and the sources once. In these folders each has its own, since a mock
// would leak, and a hook in a shared module would hold for one file alone.
const apart = readdirSync('test', { withFileTypes: true })
  .filter((entry) => entry.isDirectory() && needsOwnWorker(`test/${entry.name}`))
  .map(({ name }) => `test/${name}/**/*.test.ts`);

function needsOwnWorker(folder: string): boolean {
  return readdirSync(folder).some(
    (file) => file.endsWith('.ts') && /\bvi\.\w+\(|^afterAll\(/m.test(readFileSync(`${folder}/${file}`, 'utf8')),
  );
}

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (LONGEST.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    // The tests often wait for other processes.
    maxWorkers: 4,
    sequence: { sequencer: LongestFirst },
    projects: [
      {
        test: {
          ...shared,
          name: 'offline',
          include: ['test/**/*.test.ts'],
          exclude: [INSTALL, 'test/tools/**', ...apart],
          isolate: false,
        },
      },
      { test: { ...shared, name: 'offline-apart', include: apart, exclude: [INSTALL] } },
      { test: { ...shared, name: 'install', include: [INSTALL], testTimeout: 600_000 } },
    ],
  },
});
