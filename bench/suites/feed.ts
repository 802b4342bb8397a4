import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { pollUntil } from '../../src/util/async.ts';
import { PROJECT_DIRECTORY, type Sandbox } from '../../test/support/sandbox.ts';
import { computeMedian, measureBaselineMs, type ResultRow, runInSandbox } from '../measure.ts';
import { connectAsAgent, waitForFrame } from '../team.ts';

interface Latencies {
  lost: number;
  /** `p99` and `median` are multiples of N, the wall time of `node -e 0`. */
  p99: number;
  median: number;
}

const CLIENT_COUNT = 100;
const EVENTS_PER_SECOND = 1000;
const DURATION_SECONDS = 5;
const SEQUENCE_PREFIX = Buffer.from('"intent":"#');

export async function runSuite(): Promise<ResultRow[]> {
  const bare = await runInSandbox(undefined, measureBareServer);
  const supervisor = await runInSandbox(undefined, async (sandbox) =>
    measureLatencies(await connectAsAgent(sandbox), await sandbox.thrum('feed --url')),
  );
  const load = `${EVENTS_PER_SECOND} events/s to ${CLIENT_COUNT} clients`;
  const formatFloor = (value: number): string => `${value.toFixed(1)} N: a bare server that syncs each event`;
  return [
    { label: `${load}: lost or out of order`, value: supervisor.lost, unit: 'frames', maxValue: 0 },
    { label: `${load}: p99`, value: supervisor.p99, unit: 'N', maxValue: 3, floor: formatFloor(bare.p99) },
    { label: `${load}: median`, value: supervisor.median, unit: 'N', floor: formatFloor(bare.median) },
  ];
}

async function measureBareServer(sandbox: Sandbox): Promise<Latencies> {
  const server = sandbox.exec(process.execPath, [
    join(PROJECT_DIRECTORY, 'bench/bare-feed.cjs'),
    join(sandbox.directory, 'journal'),
  ]);
  const url = `ws://127.0.0.1:${String((await once(server.stdout, 'data'))[0]).trim()}`;
  const caller = new WebSocket(url);
  await once(caller, 'open');
  return measureLatencies(caller, url);
}

/**
 * Measures the time from each call's scheduled start until a client receives the resulting event. Each call syncs one
 * commit to disk.
 */
async function measureLatencies(caller: WebSocket, url: string): Promise<Latencies> {
  const eventCount = EVENTS_PER_SECOND * DURATION_SECONDS;
  const latenciesMs: number[] = [];
  let start = 0;
  const getScheduledTime = (number: number): number => start + (number * 1000) / EVENTS_PER_SECOND;
  const clients = Array.from({ length: CLIENT_COUNT }, () => {
    let expected = 0;
    // The clients compete with the supervisor for CPU, so they extract the sequence number without parsing JSON.
    return new WebSocket(url).on('message', (frame: Buffer) => {
      const offset = frame.indexOf(SEQUENCE_PREFIX);
      if (
        offset === -1 ||
        Number.parseInt(
          frame.toString('latin1', offset + SEQUENCE_PREFIX.length, offset + SEQUENCE_PREFIX.length + 8),
          10,
        ) !== expected
      )
        return;
      latenciesMs.push(performance.now() - getScheduledTime(expected++));
    });
  });
  await Promise.all(clients.map((client) => waitForFrame(client, ({ type }) => type === 'status')));
  const n = computeMedian(Array.from({ length: 31 }, measureBaselineMs));
  start = performance.now();
  for (let sent = 0; sent < eventCount; await delay(1)) {
    while (sent < eventCount && getScheduledTime(sent) <= performance.now())
      caller.send(JSON.stringify({ op: 'agent.set-intent', input: { intent: `#${sent++}` } }));
  }
  await pollUntil(() => latenciesMs.length === eventCount * CLIENT_COUNT, 30_000);
  for (const client of [caller, ...clients]) client.terminate();
  const sorted = Float64Array.from(latenciesMs).sort();
  const getPercentile = (fraction: number): number => (sorted[Math.floor(sorted.length * fraction)] as number) / n;
  return { lost: eventCount * CLIENT_COUNT - latenciesMs.length, p99: getPercentile(0.99), median: getPercentile(0.5) };
}
