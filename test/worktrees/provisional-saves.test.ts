import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { buildSnapshotText, createSandbox } from '../support/index.ts';
import { createModules } from './modules.ts';

const FILES = { 'src/kept.txt': '0\n', 'src/edited.txt': '0\n', 'old/gone.txt': '0\n', 'lib/inner.txt': '0\n' };
const STATE_SCRIPT = 'git status --porcelain -uall; cat src/*';

async function startAgentWithSavedFiles() {
  const sandbox = await createSandbox('repo', FILES);
  const cwd = await sandbox.start('api');
  await sandbox.sh('echo 1 > src/edited.txt; echo new > "src/é *.txt"', cwd);
  await sandbox.thrum('restart -', { cwd, input: buildSnapshotText() });
  return { sandbox, cwd };
}

test.each([
  ['its session is killed', (sandbox) => sandbox.tmux('kill-session', '-t', '=api')],
  ['a turn ends', (sandbox) => sandbox.runAsAgent('api', 'true')],
])(
  'a worktree that is partly deleted when %s is rebuilt with all files and its newest changes',
  async (_, triggerSave) => {
    const { sandbox, cwd } = await startAgentWithSavedFiles();
    await sandbox.thrum('wait --agent api --until idle');
    const expectedState = await sandbox.sh(
      `git rm -q old/gone.txt; rm -r lib; ln -s src lib; echo last > last.txt; ${STATE_SCRIPT}`,
      cwd,
    );
    await sandbox.sh('rm -r src', cwd);
    await triggerSave(sandbox);
    await expect.poll(() => readdirSync(join(sandbox.home, 'work/api')).length).toBeGreaterThan(1);
    await sandbox.thrum('daemon stop');
    await sandbox.sh(`rm -r ${cwd}; tmux kill-server || true`);
    expect((await sandbox.run('wake api')).stderr).toMatch(/Restored files .*src\/é \*\.txt/);
    expect(await sandbox.sh(STATE_SCRIPT, cwd)).toBe(expectedState);
  },
);

test.each([
  { ageMs: 59_000, expectedFiles: ['edited.txt', 'kept.txt'] },
  { ageMs: 61_000, expectedFiles: ['kept.txt'] },
])(
  'a rebuild restores $expectedFiles if the worktree outlives a provisional save by $ageMs ms',
  async ({ ageMs, expectedFiles }) => {
    const { sandbox, clock, snapshots, createSavedOwner, ensureWorktree } = await createModules(FILES);
    const owner = await createSavedOwner('echo 1 > src/edited.txt');
    await sandbox.sh('rm src/edited.txt', owner.worktree);
    await snapshots.saveAgentState(owner, 'turn', { isProvisional: true });
    clock.advance(ageMs);
    snapshots.pollOwner(owner);
    await sandbox.sh(`rm -r ${owner.worktree}`);
    await ensureWorktree(owner);
    expect(readdirSync(join(owner.worktree, 'src'))).toEqual(expectedFiles);
  },
);
