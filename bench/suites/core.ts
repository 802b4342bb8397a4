import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { getSocketPath } from '../../src/protocol/locations.ts';
import { listChildPids, type Sandbox, writeText } from '../../test/support/sandbox.ts';
import { buildSnapshotText } from '../../test/support/snapshot.ts';
import {
  computeMedian,
  measureBaselineMs,
  measureProcessMs,
  measureRelativeTime,
  measureThrumMs,
  type ResultRow,
  runInSandbox,
} from '../measure.ts';
import { buildSourceFiles, startAgents, waitForFrame } from '../team.ts';

/** The indexes of `utime` and `cutime` in /proc/<pid>/stat. Each is followed by the corresponding system time. */
const [PROCESS_TIME_INDEX, CHILD_TIME_INDEX] = [13, 15];

export async function runSuite(): Promise<ResultRow[]> {
  return [
    ...(await runInSandbox(undefined, measureFiftyAgents)),
    ...(await runInSandbox(buildSourceFiles(2000), measureSleepAndWake)),
  ];
}

async function measureFiftyAgents(sandbox: Sandbox): Promise<ResultRow[]> {
  const [cwd] = await startAgents(sandbox, 50);
  const probe = writeText(
    join(sandbox.directory, 'probe.cjs'),
    `require('net').connect('${getSocketPath(sandbox.home)}', () => process.exit())`,
  );
  const floor = `${(await measureRelativeTime(31, () => measureProcessMs(sandbox, process.execPath, [probe]))).toFixed(2)} N: a script that only connects`;
  const rows: ResultRow[] = [
    {
      label: 'whoami, 50 agents',
      value: await measureRelativeTime(61, () => measureThrumMs(sandbox, ['whoami'], cwd)),
      unit: 'N',
      maxValue: 1.5,
      floor,
    },
    {
      label: 'team, 50 agents',
      value: await measureRelativeTime(61, () => measureThrumMs(sandbox, ['team'])),
      unit: 'N',
      maxValue: 1.5,
      floor,
    },
  ];
  const pid = await sandbox.getSupervisorPid();
  // A tick is 10 ms, so a measurement of 20 s has a resolution of 0.05%.
  const readCpuTicks = (from = PROCESS_TIME_INDEX): number =>
    readFileSync(`/proc/${pid}/stat`, 'utf8')
      .split(' ')
      .slice(from, CHILD_TIME_INDEX + 2)
      .reduce((sum, field) => sum + Number(field), 0);
  if (process.platform === 'linux') {
    // `team` triggers a throttled refresh of each agent's branch status. Wait until the refresh ends, so that its CPU
    // time is not counted as idle load.
    for (let [round, lastTicks] = [0, -1]; round < 12 && lastTicks !== readCpuTicks(CHILD_TIME_INDEX); round++) {
      lastTicks = readCpuTicks(CHILD_TIME_INDEX);
      await delay(10_000);
    }
    const initialTicks = readCpuTicks();
    await delay(20_000);
    rows.push({
      label: 'supervisor CPU, 50 idle agents',
      value: (readCpuTicks() - initialTicks) / 20,
      unit: '%',
      maxValue: 0.5,
    });
  }
  rows.push({
    label: 'supervisor memory, 50 idle agents',
    value: Number(await sandbox.sh(`ps -o rss= -p ${pid}`)) / 1024,
    unit: 'MB',
    maxValue: 100,
  });

  const feed = new WebSocket(await sandbox.thrum('feed --url'));
  await waitForFrame(feed, () => true);
  const detectionTime = await measureRelativeTime(11, async (run) => {
    const { pid: pane } = await sandbox.findMember(`agent${run}`);
    const [runtime] = listChildPids(pane);
    const crashed = waitForFrame(feed, ({ data }) => data?.agent_id === `agent${run}` && data.state === 'crashed');
    const start = performance.now();
    process.kill(runtime, 'SIGKILL');
    const elapsed = (await crashed) - start;
    await delay(300);
    return elapsed;
  });
  feed.terminate();
  return [...rows, { label: 'runtime killed until the feed says so', value: detectionTime, unit: 'N', maxValue: 5 }];
}

async function measureSleepAndWake(sandbox: Sandbox): Promise<ResultRow[]> {
  const cwd = await sandbox.start('api');
  const samples: Record<string, number[]> = { sleep: [], wake: [], rebuild: [], add: [], status: [], n: [] };
  for (let run = 0; run < 18; run++) {
    await sandbox.sh(
      `for n in 1 2 3 4 5 6 7 8 9; do echo ${run} >> src/0/$n.ts; echo ${run} > new$n.txt; done; git add src/0/1.ts new1.txt`,
      cwd,
    );
    writeText(join(cwd, '.thrum/restart/api.md'), buildSnapshotText({ bytes: 4000, plan: `Step ${run}.` }));
    samples.status.push(measureProcessMs(sandbox, 'git', ['--no-optional-locks', 'status'], cwd));
    samples.sleep.push(measureThrumMs(sandbox, ['sleep'], cwd));
    if (run % 2 === 1) {
      samples.add.push(measureProcessMs(sandbox, 'git', ['worktree', 'add', '--detach', `${cwd}-bare`]));
      await sandbox.sh(`git worktree remove ${cwd}-bare; git worktree remove --force ${cwd}`);
    }
    // The scripted runtime reports `ready` only after receiving its briefing, so the sample includes the briefing's
    // delivery.
    samples[run % 2 === 1 ? 'rebuild' : 'wake'].push(measureThrumMs(sandbox, ['wake', 'api']));
    await delay(1100);
    samples.n.push(measureBaselineMs(), measureBaselineMs());
  }
  const [sleep, wake, rebuild, add, status, n] = Object.values(samples).map(computeMedian);
  return [
    {
      label: 'wake until the runtime holds its briefing',
      value: wake / n,
      unit: 'N',
      maxValue: 10,
      floor: '2 N: two Node processes',
    },
    {
      label: 'a rebuilt worktree adds',
      value: (rebuild - wake) / add,
      unit: 'x',
      maxValue: 1.5,
      floor: `1 x: git worktree add, ${(add / n).toFixed(1)} N`,
    },
    {
      label: 'sleep, dirty worktree of 2,000 files',
      value: sleep / n,
      unit: 'N',
      maxValue: 5,
      floor: `${(1 + status / n).toFixed(1)} N: Node and git status`,
    },
  ];
}
