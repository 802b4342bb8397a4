import type { UserConfig } from './types/index.d.ts';

export default {
  // Each worktree needs its own packages and its own build before `npm test` can run there.
  worktrees: { setup: 'npm ci' },
  land: { check: 'bash .ci/run' },
} satisfies UserConfig;
