import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll } from 'vitest';
import { createSandbox, type Sandbox, writeText } from '../support/index.ts';

/** A runtime that starts no Node process and runs no hooks, for tests in which the agent does nothing. */
export const IDLE_CONFIG = { runtime: 'idle', runtimes: { idle: { command: ['cat'], hooks: false } } };

const SETUP_SCRIPT = 'echo thrum.config.ts >> .git/info/exclude; git config --global protocol.file.allow always';
const RESET_SCRIPT = `cp ~/initial-git-config .git/config; rm -rf .git/hooks .git/modules
  git checkout -qf -B main initial; git clean -qffdx -e thrum.config.ts -e .thrum`;

/** Returns a sandbox for one test, with `config` added to `IDLE_CONFIG`. */
export async function createLandingSandbox(config = {}, files = undefined) {
  const sandbox = await createSandbox('repo', files);
  await sandbox.sh(SETUP_SCRIPT);
  sandbox.configure({ ...IDLE_CONFIG, ...config });
  return sandbox;
}

/**
 * Returns a function that returns one sandbox for all tests of a file, so that they share a supervisor. Each call resets
 * `main`, the git config and the hooks, and commits `files`. Agents remain, so each test must use its own agent names.
 */
export function createSharedSandboxProvider() {
  let sandbox: Sandbox | undefined;
  let currentConfig = '';
  afterAll(() => sandbox?.destroy());
  return async ({ config = {}, files = {} } = {}) => {
    if (sandbox) await sandbox.sh(RESET_SCRIPT);
    else {
      sandbox = await createSandbox('repo', undefined, () => {});
      await sandbox.sh(`${SETUP_SCRIPT}; git tag initial; cp .git/config ~/initial-git-config`);
    }
    // The supervisor loads a rewritten config in a child process, so an unchanged one is not written again.
    if (JSON.stringify(config) !== currentConfig) sandbox.configure({ ...IDLE_CONFIG, ...config });
    currentConfig = JSON.stringify(config);
    for (const [path, text] of Object.entries(files)) writeText(join(sandbox.repo, path), text);
    if (Object.keys(files).length > 0) await sandbox.sh('git add -A; git commit -qm files');
    return sandbox;
  };
}

/** Spawns the agent `name`, runs `script` in its worktree, commits the result, and returns the worktree. */
export async function spawnWithCommit(sandbox, name, script = `echo ${name} > ${name}.txt`) {
  const { worktree } = JSON.parse(await sandbox.thrum(['spawn', name, '--prompt', `Do ${name}`, '--json']));
  await sandbox.sh(`${script}; git add -A; git commit -q --allow-empty -m "Work of ${name}"`, worktree);
  return worktree;
}

export function writeExecutable(path, script) {
  chmodSync(writeText(path, `#!/bin/sh\n${script}\n`), 0o755);
}

export function writeGitHook(sandbox, name, script) {
  writeExecutable(join(sandbox.repo, '.git/hooks', name), script);
}

/** Returns a value that changes if a landing moves `main`, changes its checkout, or leaves a worktree behind. */
export function readRepositoryState(sandbox) {
  return sandbox.sh('git rev-parse main; git status --porcelain; git worktree list --porcelain | grep ^worktree');
}
