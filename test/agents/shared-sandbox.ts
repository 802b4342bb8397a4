import { createSandbox } from '../support/index.ts';

/** Returns a sandbox for the tests of one `describe` block. The caller destroys it. Each test uses its own agent names. */
export function createSharedSandbox(files?) {
  return createSandbox('repo', files, () => {});
}
