import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { shareWork } from '../../src/git/bundle.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

/** Runs `script` in a repository whose first commit is pushed, and returns the result of `shareWork` for its HEAD. */
async function runAndShareWork(script) {
  const root = createTemporaryDirectory();
  const setupScript = `git init -qb main; git config user.name test; git config user.email test@localhost
    add() { echo "$1" >"$1"; git add "$1"; git commit -qm "$1"; }
    push() { git update-ref refs/remotes/origin/main HEAD; }
    add first; push`;
  const env = { PATH: process.env.PATH, HOME: root };
  const { stdout: head } = await execa('sh', ['-ec', `${setupScript}\n{ ${script}\n} >&2; git rev-parse HEAD`], {
    cwd: root,
    env,
    extendEnv: false,
  });
  const rules = {
    known: [],
    mustWithhold: (path) => ['local.json', '.npmrc'].includes(path),
  };
  return shareWork(
    { root, commonDir: join(root, '.git') },
    createTemporaryDirectory(),
    { head, trees: null, bundle: null },
    rules,
  );
}

test('a withheld file that a merged branch added and then removed is detected with log.diffMerges=combined', async () => {
  const shared = await runAndShareWork(`git config log.diffMerges combined
    git checkout -qb side; add local.json; git rm -q local.json; git commit -qm undo
    git checkout -q main; add work; git merge -q --no-ff -m merge side`);
  expect(shared).toMatchObject({ committed: ['local.json'], bundle: null });
});

test('a withheld file in a pushed commit does not block the bundle after that commit is merged', async () => {
  const shared = await runAndShareWork(`git branch work; add .npmrc; add local.json; push
    git checkout -q work; add mine; git merge -q -m merge main`);
  expect(shared).toMatchObject({ committed: [], bundle: expect.any(Buffer) });
});
