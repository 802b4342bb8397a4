import { existsSync, rmSync, statSync, symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { getLastBriefing, readText, type Sandbox, writeText } from '../support/index.ts';
import { createSharedSandbox } from './shared-sandbox.ts';

describe('declare', () => {
  let sandbox: Sandbox;
  let cwd: string;
  beforeAll(async () => {
    sandbox = await createSharedSandbox({ '.gitignore': 'out/\n*.log\n' });
    cwd = await sandbox.start('web');
    return () => sandbox.destroy();
  });

  const declarePath = (path) =>
    sandbox.json(['declare', path], { cwd, env: { CLAUDE_CODE_TMPDIR: sandbox.directory } });
  const getScratchpadPath = (worktree) =>
    join(sandbox.directory, `claude-${process.getuid()}`, worktree.replace(/[^a-z0-9]/gi, '-'), 'session/scratchpad');

  test('rejects a path outside the worktree and the scratchpad, also through a symlink', async () => {
    const outsidePath = writeText(join(sandbox.directory, 'private/key'), 'private');
    symlinkSync(outsidePath, join(cwd, 'file-link'));
    symlinkSync(join(sandbox.directory, 'private'), join(cwd, 'directory-link'));
    const expectedCodes = {
      [outsidePath]: 'outside_worktree',
      'file-link': 'outside_worktree',
      'directory-link/key': 'outside_worktree',
      [writeText(join(getScratchpadPath('/other'), 'x'), '')]: 'outside_worktree',
      '.git': 'bad_product',
      '.': 'bad_product',
      missing: 'not_found',
    };
    const results = await Promise.all(Object.keys(expectedCodes).map(declarePath));
    expect(results.map(({ error }) => error.code)).toEqual(Object.values(expectedCodes));
  });

  test('keeps the backup of a file that was deleted or replaced by a symlink', async () => {
    const planPath = writeText(join(getScratchpadPath(cwd), 'plan.md'), 'the plan');
    await declarePath(planPath);
    await declarePath(writeText(join(cwd, 'swapped.log'), 'mine'));
    await sandbox.sh(`ln -sf ${writeText(join(sandbox.directory, 'private/token'), 'private')} swapped.log`, cwd);
    await sandbox.thrum('tmux kill web');
    rmSync(planPath);
    await sandbox.thrum('wake web');
    const { products } = await sandbox.json('declare', { cwd });
    expect(products.map(({ backup }) => readText(backup))).toEqual(['the plan', 'mine']);
    await expect.poll(() => getLastBriefing(cwd, 'web')).toContain(`gone; its backup is ${products[0].backup}`);
  });

  test('reports that an oversized file has no backup, before and after its deletion', async () => {
    truncateSync(writeText(join(cwd, 'dump.bin'), ''), 60 * 2 ** 20);
    expect(await sandbox.thrum('declare dump.bin', { cwd })).toContain('dump.bin (it has no backup)');
    rmSync(join(cwd, 'dump.bin'));
    expect(await sandbox.thrum('declare', { cwd })).toContain('dump.bin (gone, and it has no backup)');
  });

  test('restores the latest version of ignored files when a lost worktree is rebuilt', async () => {
    const worktree = await sandbox.start('api');
    await sandbox.sh(
      `mkdir -p out/now out/next; for file in out/run.sh out/gone out/a a.log b.log out/now/report; do echo 1 >$file; done
       chmod +x out/run.sh; echo 2 >out/next/report`,
      worktree,
    );
    // A save omits an ignored file of this size, so only its declaration can restore it.
    truncateSync(writeText(join(worktree, 'out/large'), ''), 11 * 2 ** 20);
    expect((await sandbox.runAsAgent('api', 'thrum declare out && thrum declare a.log')).exitCode).toBe(0);
    await sandbox.sh(
      'echo 2 >a.log; rm out/gone out/a; mkdir out/a; echo 2 >out/a/b; rm -r out/now; mv out/next out/now',
      worktree,
    );
    await sandbox.thrum('tmux kill api');
    await sandbox.thrum('worktree teardown api');
    await sandbox.thrum('trash empty');
    await sandbox.sh('git clean -ffdxq');
    await sandbox.thrum('wake api');
    expect(['a.log', 'out/a/b', 'out/now/report'].map((file) => readText(worktree, file))).toEqual([
      '2\n',
      '2\n',
      '2\n',
    ]);
    expect(statSync(join(worktree, 'out/run.sh')).mode & 0o100).toBe(0o100);
    expect(['out/large', 'out/gone'].filter((file) => existsSync(join(worktree, file)))).toEqual(['out/large']);
  });
});
