import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { findCheckoutByRoot } from '../git/locate.ts';
import { listWorktrees, readCurrentBranch, readHeadBranch } from '../git/repository.ts';
import { runGit, tryGit } from '../git/run.ts';
import { getHeadFingerprint, NO_SIDE_EFFECT_OPTIONS } from '../git/tree.ts';
import { readTextIfExists } from '../util/files.ts';
import { generateId, hashContent } from '../util/ids.ts';

/**
 * Returns the directory that holds the config: the main checkout `root`. For a bare repository, returns
 * the worktree of the default branch, or else a copy of that branch under `stateDirectory`.
 */
export async function locateConfigDirectory(root: string, stateDirectory: string): Promise<string> {
  const commonDir = dirname(stateDirectory);
  const isBare = /^\s*bare\s*=\s*true/im.test(
    ['config', 'config.worktree'].map((name) => readTextIfExists(join(commonDir, name))).join('\n'),
  );
  if (!isBare || existsSync(join(root, 'thrum.config.ts'))) return root;
  const branch = readCurrentBranch(commonDir) ?? (await readHeadBranch(commonDir));
  const worktree = (await listWorktrees(commonDir)).find(
    (candidate) => candidate.branch === branch && findCheckoutByRoot(candidate.path),
  );
  return worktree?.path ?? exportDefaultBranch(commonDir, join(stateDirectory, 'default-branch'));
}

/** Writes the config of HEAD under `parent`, along with the whole tree if the config contains a relative path. */
async function exportDefaultBranch(commonDir: string, parent: string): Promise<string> {
  const directory = join(parent, hashContent(getHeadFingerprint({ root: commonDir, gitDir: commonDir, commonDir })));
  if (existsSync(directory)) return directory;
  const temporaryDirectory = join(parent, `${generateId()}.tmp`);
  mkdirSync(temporaryDirectory, { recursive: true, mode: 0o700 });
  const env = { GIT_DIR: commonDir, GIT_WORK_TREE: temporaryDirectory, GIT_INDEX_FILE: `${temporaryDirectory}.index` };
  const names =
    (await tryGit(commonDir, ['ls-tree', '--name-only', 'HEAD']))
      ?.split('\n')
      .filter((name) => name.startsWith('thrum.config.')) ?? [];
  if (names.length > 0) {
    await runGit(temporaryDirectory, [...NO_SIDE_EFFECT_OPTIONS, 'read-tree', 'HEAD'], { env });
    await runGit(temporaryDirectory, ['checkout-index', '--', ...names], { env });
    const needsTree = /['"`](\.\.?\/|\S+\.md['"`])/.test(
      readTextIfExists(join(temporaryDirectory, 'thrum.config.ts')) ?? '',
    );
    if (needsTree) await runGit(temporaryDirectory, ['checkout-index', '--all', '--force'], { env });
    rmSync(env.GIT_INDEX_FILE);
  }
  if (existsSync(directory)) rmSync(temporaryDirectory, { recursive: true });
  else renameSync(temporaryDirectory, directory);
  for (const name of readdirSync(parent)) {
    if (!name.includes('.tmp') && join(parent, name) !== directory)
      rmSync(join(parent, name), { recursive: true, force: true });
  }
  return directory;
}
