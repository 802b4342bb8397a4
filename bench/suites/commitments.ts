import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { join } from 'node:path';
import { WebSocket } from 'ws';
import type { Sandbox } from '../../test/support/sandbox.ts';
import {
  computeMedian,
  measureBaselineMs,
  measureDurationMs,
  measureRelativeTime,
  measureThrumMs,
  type ResultRow,
  runInSandbox,
} from '../measure.ts';

const OPEN_COMMITMENT_COUNT = 10_000;
const WARM_UP_COUNT = 3000;
const ROUND_COUNT = 21;
const BATCH_SIZE = 100;

const BARE_SERVER = `
const fs = require('node:fs'), file = fs.openSync(process.argv[1], 'a');
const server = require('node:http').createServer((request, response) => {
  let body = '';
  request.on('data', (chunk) => (body += chunk)).on('end', () => {
    fs.writeSync(file, body + '\\n');
    fs.fdatasyncSync(file);
    response.writeHead(201, { 'content-type': 'application/json' }).end(body);
  });
}).listen(0, '127.0.0.1', () => console.log(server.address().port));`;

type Post = (path: string, body: object) => Promise<{ id: string }>;

export function runSuite(): Promise<ResultRow[]> {
  return runInSandbox(undefined, (small) =>
    runInSandbox(undefined, async (large) => {
      const bare = spawn(process.execPath, ['-e', BARE_SERVER, join(large.directory, 'bare')], { env: large.env });
      const port = String((await once(bare.stdout, 'data'))[0]).trim();
      const clients = {
        bare: createHttpClient(port, ''),
        small: await connectToSupervisor(small),
        large: await connectToSupervisor(large),
      };
      // All three servers are warmed up by creating commitments. The small supervisor's warm-up commitments are then
      // withdrawn.
      await createCommitments(clients.bare, WARM_UP_COUNT);
      await createCommitments(clients.large, OPEN_COMMITMENT_COUNT);
      for (let round = 0; round < WARM_UP_COUNT / BATCH_SIZE; round++)
        await withdrawCommitments(clients.small, await createCommitments(clients.small, BATCH_SIZE));
      await createCommitments(clients.small, 100);
      const rates = { bare: [] as number[], small: [] as number[], large: [] as number[] };
      const surplusIds: string[] = [];
      for (let round = 0; round < ROUND_COUNT; round++) {
        // The order rotates, because the server that is measured first after the withdrawals has slower disk writes.
        const order = ['bare', 'small', 'large'] as const;
        for (const name of [...order.slice(round % 3), ...order.slice(0, round % 3)]) {
          let ids: string[] = [];
          const ms = await measureDurationMs(async () => {
            ids = await createCommitments(clients[name], BATCH_SIZE);
          });
          rates[name].push((BATCH_SIZE * 1000) / ms);
          if (name === 'small') surplusIds.push(...ids);
        }
        await withdrawCommitments(clients.small, surplusIds.splice(0));
      }
      const [floor, smallRate, largeRate] = [
        computeMedian(rates.bare),
        computeMedian(rates.small),
        computeMedian(rates.large),
      ];
      return [
        {
          label: 'creates over HTTP, 10,000 open, against a bare server',
          value: largeRate / floor,
          unit: 'x',
          minValue: 0.5,
          floor: `${Math.round(largeRate)} a second; appending and syncing alone, ${Math.round(floor)}`,
        },
        { label: 'the rate at 100 open, against that', value: smallRate / largeRate, unit: 'x', maxValue: 2 },
        {
          label: 'commitment add, 10,000 open',
          value: await measureRelativeTime(9, () => measureThrumMs(large, ['commitment', 'add', 'x'])),
          unit: 'N',
        },
        {
          label: 'notify',
          value: await measureRelativeTime(9, (run) => measureThrumMs(large, ['notify', `Done ${run}.`])),
          unit: 'N',
        },
        {
          label: 'status, 10,000 open',
          value: await measureRelativeTime(9, () => measureThrumMs(large, ['status'])),
          unit: 'N',
        },
        ...(await measureDuringScans(large)),
      ];
    }),
  );
}

/**
 * Measures `team` calls that overlap a scan of due commitments. A short `cadenceMs` makes every commitment due at once.
 */
async function measureDuringScans(sandbox: Sandbox): Promise<ResultRow[]> {
  const feed = new WebSocket(await sandbox.thrum('feed --url'));
  await once(feed, 'open');
  const scanTimesMs: number[] = [];
  feed.on('message', (frame) => {
    const { type, at } = JSON.parse(String(frame));
    if (type === 'commitment.followed') scanTimesMs.push(Date.parse(at));
  });
  sandbox.configure({ commitments: { agentOwnedFollowthrough: { cadenceMs: 50 } } });
  await sandbox.thrum('team');
  const [calls, bare]: [{ from: number; ms: number }[], number[]] = [[], []];
  for (const end = Date.now() + 10_000; Date.now() < end; await new Promise(setImmediate)) {
    calls.push({ from: Date.now(), ms: measureThrumMs(sandbox, ['team']) });
    if (calls.length % 4 === 0) bare.push(measureBaselineMs());
  }
  feed.terminate();
  const overlappingMs = calls
    .filter(({ from, ms }) => scanTimesMs.some((at) => at >= from && at <= from + ms))
    .map(({ ms }) => ms);
  if (overlappingMs.length < 5)
    throw new Error(`Expected at least 5 calls to overlap a scan, got ${overlappingMs.length}.`);
  return [
    {
      label: 'team during a sweep of them',
      value: computeMedian(overlappingMs) / computeMedian(bare),
      unit: 'N',
      maxValue: 3,
    },
    {
      label: `the slowest of those ${overlappingMs.length} calls`,
      value: Math.max(...overlappingMs) / computeMedian(bare),
      unit: 'N',
    },
  ];
}

async function connectToSupervisor(sandbox: Sandbox): Promise<Post> {
  await sandbox.start('api');
  const { port, searchParams } = new URL(await sandbox.thrum('feed --url'));
  return createHttpClient(port, searchParams.get('token') ?? '');
}

async function createCommitments(post: Post, count: number): Promise<string[]> {
  const ids: string[] = [];
  while (ids.length < count) {
    ids.push(
      (await post('/commitments', { text: `Report on item ${Math.random()} once it is built`, agent: 'api' })).id,
    );
  }
  return ids;
}

async function withdrawCommitments(post: Post, ids: string[]): Promise<void> {
  for (const id of ids) await post(`/commitments/${id}/withdraw`, {});
}

function createHttpClient(port: string, token: string): Post {
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  const options = {
    host: '127.0.0.1',
    port,
    method: 'POST',
    agent: new Agent({ keepAlive: true, timeout: 4000 }),
    headers,
  };
  return (path, body) =>
    new Promise((resolve, reject) => {
      const httpRequest = request({ ...options, path }, (response) => {
        let text = '';
        response.on('data', (chunk) => (text += chunk));
        response.on('end', () =>
          (response.statusCode ?? 500) < 300 ? resolve(JSON.parse(text)) : reject(new Error(text)),
        );
      });
      httpRequest.on('error', reject).end(JSON.stringify(body));
    });
}
