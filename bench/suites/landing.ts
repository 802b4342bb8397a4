import { setTimeout as delay } from 'node:timers/promises';
import type { Sandbox } from '../../test/support/sandbox.ts';
import {
  computeMedian,
  measureBaselineMs,
  measureProcessMs,
  measureThrumMs,
  type ResultRow,
  runInSandbox,
} from '../measure.ts';
import { buildSourceFiles } from '../team.ts';

export async function runSuite(): Promise<ResultRow[]> {
  return [
    ...(await runInSandbox(buildSourceFiles(2000), measureSpawnAndLand)),
    ...(await runInSandbox(buildSourceFiles(20_000), measureTeardown)),
  ];
}

async function measureTeardown(sandbox: Sandbox): Promise<ResultRow[]> {
  const samples: Record<string, number[]> = { agent: [], fresh: [], n: [] };
  for (let run = 0; run < 5; run++) {
    const { worktree } = await sandbox.json(['spawn', `agent${run}`, '--runtime', 'scripted', '--prompt', 'Work']);
    await sandbox.sh('echo edit >> src/0/1.ts; echo new > new.txt', worktree);
    await sandbox.thrum(['tmux', 'kill', `agent${run}`]);
    samples.agent.push(measureThrumMs(sandbox, ['worktree', 'teardown', `agent${run}`]));
    // `trash empty` waits for the teardown's background work, which would otherwise slow the next sample.
    await sandbox.thrum('trash empty');
    await sandbox.thrum(['worktree', 'create', `fresh${run}`]);
    samples.fresh.push(measureThrumMs(sandbox, ['worktree', 'teardown', `fresh${run}`]));
    await sandbox.thrum('trash empty');
    samples.n.push(measureBaselineMs(), measureBaselineMs(), measureBaselineMs());
  }
  const [agent, fresh, n] = Object.values(samples).map(computeMedian);
  return [
    { label: "teardown of an agent's dirty worktree, 20,000 files", value: agent / n, unit: 'N', maxValue: 8 },
    { label: 'teardown of a worktree just created, 20,000 files', value: fresh / n, unit: 'N', maxValue: 8 },
  ];
}

async function measureSpawnAndLand(sandbox: Sandbox): Promise<ResultRow[]> {
  const samples: Record<string, number[]> = { spawn: [], wake: [], add: [], land: [], git: [], n: [] };
  const git = (args: string, cwd = sandbox.repo): number => measureProcessMs(sandbox, 'git', args.split(' '), cwd);
  const commit = (file: string, cwd: string): Promise<string> =>
    sandbox.sh(`echo x > ${file}; git add ${file}; git commit -qm ${file}`, cwd);
  await sandbox.thrum('daemon start');
  for (let run = 0; run < 9; run++) {
    const [name, manualWorktree, mergeWorktree] = [
      `agent${run}`,
      `${sandbox.directory}/by-hand`,
      `${sandbox.directory}/scratch`,
    ];
    samples.spawn.push(measureThrumMs(sandbox, ['spawn', name, '--runtime', 'scripted', '--prompt', 'Work']));
    await sandbox.thrum(['tmux', 'kill', name]);
    samples.wake.push(measureThrumMs(sandbox, ['wake', name]));
    await commit(name, `${sandbox.repo}.worktrees/${name}`);
    await commit(`main${run}`, sandbox.repo);
    await delay(1500);
    samples.land.push(measureThrumMs(sandbox, ['land', name]));

    // The reference is the same landing with git alone: add a worktree, merge, fast-forward and remove both worktrees.
    samples.add.push(git(`worktree add -q -b hand${run} ${manualWorktree}`));
    await commit(`hand${run}.txt`, manualWorktree);
    await commit(`again${run}`, sandbox.repo);
    await delay(1500);
    const steps = [
      git(`worktree add -q -b merged${run} ${mergeWorktree}`),
      git(`merge -q --no-edit hand${run}`, mergeWorktree),
      git(`merge -q --ff-only merged${run}`),
    ];
    samples.git.push(
      [...steps, git(`worktree remove --force ${mergeWorktree}`), git(`worktree remove ${manualWorktree}`)].reduce(
        (sum, time) => sum + time,
      ),
    );
    samples.n.push(measureBaselineMs(), measureBaselineMs());
  }
  const [spawn, wake, add, land, gitTotal, n] = Object.values(samples).map(computeMedian);
  return [
    {
      label: 'spawn takes a wake plus',
      value: (spawn - wake) / add,
      unit: 'x',
      maxValue: 1.5,
      floor: `1 x: git worktree add, ${(add / n).toFixed(1)} N`,
    },
    {
      label: "land adds to git's own time",
      value: (land - gitTotal) / n,
      unit: 'N',
      maxValue: 10,
      floor: `git's own time is ${(gitTotal / n).toFixed(1)} N`,
    },
  ];
}
