import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { BIN_PATH, listChildPids, readText, type Sandbox } from '../../test/support/sandbox.ts';
import { addAgentsAndMail } from '../everything/seed-store.ts';
import { computeMedian, measureRelativeTime, measureThrumMs, type ResultRow, runInSandbox } from '../measure.ts';
import { startAgents, waitForFrame } from '../team.ts';

export async function runSuite(): Promise<ResultRow[]> {
  const sizes = await runInSandbox(undefined, (empty) =>
    runInSandbox(undefined, (full) => compareStoreSizes(empty, full)),
  );
  return [...(await runInSandbox(undefined, measureFiftyAgents)), ...sizes];
}

async function measureFiftyAgents(sandbox: Sandbox): Promise<ResultRow[]> {
  const worktrees = await startAgents(sandbox, 50);
  const feed = new WebSocket(await sandbox.thrum('feed --url'));
  await waitForFrame(feed, () => true);
  const send = await measureRelativeTime(21, async (run) => {
    const delivered = waitForFrame(feed, ({ type }) => type === 'message.delivered');
    const start = performance.timeOrigin + performance.now();
    await Promise.all([
      once(
        spawn(process.execPath, [BIN_PATH, 'send', 'hello', '--to', `agent${run}`], {
          cwd: sandbox.repo,
          env: sandbox.env,
        }),
        'exit',
      ),
      delivered,
    ]);
    await delay(100);
    return (
      JSON.parse(readText(worktrees[run], `.thrum/scripted/agent${run}.jsonl`).trim().split('\n').at(-1)).at - start
    );
  });
  const crash = await measureRelativeTime(9, async (run) => {
    const [runtime] = listChildPids((await sandbox.findMember(`agent${run}`)).pid);
    const running = waitForFrame(feed, ({ data }) => data?.agent_id === `agent${run}` && data.state === 'running');
    const start = performance.now();
    process.kill(runtime, 'SIGKILL');
    const elapsed = (await running) - start;
    await delay(200);
    return elapsed;
  });
  feed.terminate();
  return [
    { label: 'send until an idle agent has the text', value: send, unit: 'N', maxValue: 3, floor: '1.25 N: one call' },
    { label: 'crash until running again', value: crash, unit: 'N', maxValue: 15, floor: '1 N: the runtime starts' },
    {
      label: 'shutdown of 50 agents',
      value: await measureRelativeTime(1, () => measureThrumMs(sandbox, ['shutdown'])),
      unit: 'N',
      maxValue: 250,
    },
    {
      label: 'resume of 50 agents',
      value: await measureRelativeTime(1, () => measureThrumMs(sandbox, ['resume'])),
      unit: 'N',
      maxValue: 250,
      floor: '50 N over the cores',
    },
  ];
}

async function compareStoreSizes(empty: Sandbox, full: Sandbox): Promise<ResultRow[]> {
  for (const sandbox of [empty, full]) await sandbox.thrum('quickstart --name me --role r --module m');
  await addAgentsAndMail(full, 'me', 'me');
  await full.thrum('daemon start');
  return [['send', 'hello', '--to', 'operator'], ['inbox'], ['whoami']].map((args) => {
    const pairs = Array.from({ length: 61 }, () => [measureThrumMs(empty, args), measureThrumMs(full, args)]);
    const value = computeMedian(pairs.map(([, time]) => time)) / computeMedian(pairs.map(([time]) => time));
    return {
      label: `${args[0]}, 1,000 parked agents and 100,000 old messages`,
      value,
      unit: 'x',
      maxValue: 1.2,
      floor: '1 x: an empty store',
    };
  });
}
