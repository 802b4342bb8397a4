import { chmodSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll } from 'vitest';
import { ScanCache } from '../../src/repomap/mapper/scan-cache.ts';
import { WorktreeMap } from '../../src/repomap/mapper/worktree-map.ts';
import { findExecutable } from '../../src/util/environment.ts';
import { generateId } from '../../src/util/ids.ts';
import { createSandbox, type Sandbox, writeText } from '../support/index.ts';

/** Returns a function that queries one incremental map of the repository of `sandbox`, in the test process. */
export function createMapQuery(sandbox) {
  const directory = join(sandbox.directory, generateId());
  mkdirSync(directory);
  const map = new WorktreeMap(sandbox.repo, join(directory, 'index'), new ScanCache(join(directory, 'scans'), false));
  return () => map.runQuery({ worktree: sandbox.repo, includeGraph: true, includeReferenceCheck: true });
}

/** Returns the map of a new repository with `files`, with its edges and findings also formatted as strings. */
export async function buildMap(files) {
  const result = await createMapQuery(await createSandbox('repo', files))();
  const formatFindings = (findings) => findings.map(({ file, name, reason }) => `${file} ${name}: ${reason}`);
  return {
    ...result,
    edges: formatEdges(result.graph),
    suspects: formatFindings(result.referenceCheck.suspects),
    uncertain: formatFindings(result.referenceCheck.cannot_certify),
  };
}

export function formatEdges({ edges }) {
  return edges.map(({ from, to }) => `${from} -> ${to}`);
}

/** Returns an empty file for each of the space-separated `paths`. */
export function buildEmptyFiles(paths) {
  return Object.fromEntries(paths.split(' ').map((path) => [path, '']));
}

/** Wraps the git of `sandbox`, so that the wrapper runs `script` after each `git status` of the mapper. */
export function runAfterGitStatus(sandbox, script) {
  const gitPath = findExecutable('git', process.env.PATH, '/');
  const wrapperPath = join(sandbox.env.PATH, 'git');
  rmSync(wrapperPath);
  writeText(
    wrapperPath,
    `#!/bin/sh\n${gitPath} "$@" || exit\ncase "$*" in *'status --porcelain -z'*) ${script};; esac\n`,
  );
  chmodSync(wrapperPath, 0o755);
}

/** Returns a function that returns one sandbox for all tests of the file, reset to a commit with `files` on `main`. */
export function createSharedSandboxProvider(files) {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSandbox('repo', files, () => {});
    await sandbox.sh('git tag initial');
    return () => sandbox.destroy();
  });
  return async () => {
    // Deleting the index clears `assume-unchanged` flags.
    await sandbox.sh('rm .git/index; git checkout -qf -B main initial; git clean -qfd');
    return sandbox;
  };
}
