import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { pollUntil } from '../../src/util/async.ts';
import { callOperation, findMember, startTeam, waitUntilSynced } from '../../test/cluster/team.ts';
import { BIN_PATH, readText, type Sandbox, writeText } from '../../test/support/sandbox.ts';
import { buildSnapshotText } from '../../test/support/snapshot.ts';
import { computeMedian, measureDurationMs, type ResultRow } from '../measure.ts';
import { buildSourceFiles } from '../team.ts';

const LEASE_MS = 4000;

export async function runSuite(): Promise<ResultRow[]> {
  let cleanUp = async (): Promise<void> => {};
  try {
    const options = { files: buildSourceFiles(2000), config: { machines: { lease: `${LEASE_MS}ms` } } };
    const { nats, sandboxes } = await startTeam(['one', 'two'], (end) => (cleanUp = end), options);
    const [one, two] = sandboxes;
    const rows = [await measureMail(one, two), await measureMigration(one, two), await measureFailover(sandboxes)];
    await nats.kill();
    return [...rows, ...(await measureWithoutNats(one, two))];
  } finally {
    await cleanUp();
  }
}

/**
 * Returns the wall time of thrum with `args`. The command runs asynchronously, because the NATS proxies share this
 * process's event loop.
 */
function measureCommandMs(sandbox: Sandbox, args: string[], cwd = sandbox.repo): Promise<number> {
  return measureDurationMs(async () => {
    const [status] = await once(
      spawn(process.execPath, [BIN_PATH, ...args], { cwd, env: sandbox.env, stdio: 'ignore' }),
      'exit',
    );
    if (status !== 0) throw new Error(`Expected "${args.join(' ')}" to exit with 0, got ${status}.`);
  });
}

async function measureMail(one: Sandbox, two: Sandbox): Promise<ResultRow> {
  const worktrees = { near: await one.start('near'), far: await two.start('far') };
  await pollUntil(() => findMember(one, 'far'), 10_000);
  const samples = { near: [] as number[], far: [] as number[] };
  for (let run = 0; run < 21; run++) {
    for (const name of ['near', 'far'] as const) {
      const start = performance.timeOrigin + performance.now();
      await measureCommandMs(one, ['send', `hello ${run}`, '--to', name]);
      const readLastEntry = (): { at: number; text: string } =>
        JSON.parse(readText(worktrees[name], `.thrum/scripted/${name}.jsonl`).trim().split('\n').at(-1));
      await pollUntil(() => readLastEntry().text.includes(`hello ${run}\n`), 10_000);
      samples[name].push(readLastEntry().at - start);
      await delay(300);
    }
  }
  const floor = `1 x: mail on one machine, ${computeMedian(samples.near).toFixed(0)} ms`;
  return {
    label: 'mail to another machine',
    value: computeMedian(samples.far) / computeMedian(samples.near),
    unit: 'x',
    maxValue: 2,
    floor,
  };
}

/**
 * Compares a migration with a local wake. The worktree is removed before each run, so that both include a worktree
 * rebuild.
 */
async function measureMigration(one: Sandbox, two: Sandbox): Promise<ResultRow> {
  await one.start('api');
  const samples = { local: [] as number[], moved: [] as number[] };
  let [source, destination] = [one, two];
  for (let run = 0; run < 14; run++) {
    const { worktree } = await findMember(source, 'api');
    await source.sh(
      `echo ${run} >> src/1/0.ts; git commit -qm ${run} src/1/0.ts
       for n in 1 2 3 4 5 6 7 8 9; do echo ${run} >> src/0/$n.ts; echo ${run} > new$n.txt; done; git add src/0/1.ts`,
      worktree,
    );
    writeText(`${worktree}/.thrum/restart/api.md`, buildSnapshotText({ bytes: 4000, plan: `Step ${run}.` }));
    await measureCommandMs(source, ['sleep'], worktree);
    await waitUntilSynced(source);
    await source.sh(`git worktree remove --force ${worktree}`);
    if (run % 2 === 1) [source, destination] = [destination, source];
    const { name } = source as Sandbox & { name: string };
    if (run % 2 === 1) samples.moved.push(await measureCommandMs(source, ['wake', 'api', '--on', name]));
    else samples.local.push(await measureCommandMs(source, ['wake', 'api']));
    await delay(1100);
  }
  const floor = `1 x: a local wake that rebuilds 2,000 files, ${computeMedian(samples.local).toFixed(0)} ms`;
  return {
    label: 'a move',
    value: computeMedian(samples.moved) / computeMedian(samples.local),
    unit: 'x',
    maxValue: 3,
    floor,
  };
}

async function measureFailover(sandboxes: (Sandbox & { name: string })[]): Promise<ResultRow> {
  const samples: number[] = [];
  for (let run = 0; run < 3; run++) {
    const { lease_holder } = await callOperation(sandboxes[0], 'machines');
    const [leader, follower] = lease_holder === sandboxes[0].name ? sandboxes : sandboxes.toReversed();
    const pid = await leader.getSupervisorPid();
    process.kill(pid, 'SIGKILL');
    samples.push(
      await measureDurationMs(() =>
        pollUntil(async () => (await callOperation(follower, 'machines')).lease_holder === follower.name, 60_000),
      ),
    );
    await leader.thrum('machines');
  }
  return { label: 'a new speaker, slowest of 3', value: Math.max(...samples) / LEASE_MS, unit: 'leases', maxValue: 2 };
}

/** Compares commands on `one`, whose NATS server is down, with `two` after its `machines` config is removed. */
async function measureWithoutNats(one: Sandbox, two: Sandbox): Promise<ResultRow[]> {
  two.configure({});
  const commands = [['team'], ['status'], ['commitment', 'add', 'Ship it'], ['send', 'hello', '--to', 'operator']];
  const rows: ResultRow[] = [];
  for (const args of commands) {
    const [disconnectedMs, standaloneMs]: number[][] = [[], []];
    for (let run = 0; run < 31; run++) {
      disconnectedMs.push(await measureCommandMs(one, args));
      standaloneMs.push(await measureCommandMs(two, args));
    }
    rows.push({
      label: `${args[0]} while NATS is down`,
      value: computeMedian(disconnectedMs) / computeMedian(standaloneMs),
      unit: 'x',
      maxValue: 1.1,
    });
  }
  return rows;
}
