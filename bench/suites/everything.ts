import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { launchChromium } from '../../scripts/chromium.mjs';
import { CommandTable } from '../../src/framework/command-line.ts';
import { buildInputJsonSchema } from '../../src/framework/operation.ts';
import { OPERATIONS } from '../../src/supervisor/index.ts';
import { formatTable } from '../../src/util/table.ts';
import type { Sandbox } from '../../test/support/sandbox.ts';
import { ID_PATTERNS, ROUND_STEPS, UNTIMED_OPERATIONS } from '../everything/round.ts';
import { addAgentsAndMail, addCommitments } from '../everything/seed-store.ts';
import { openTransports, type Transport } from '../everything/transports.ts';
import {
  computeMedian,
  measureBaselineMs,
  measureDurationMs,
  measureRelativeTime,
  measureThrumMs,
  type ResultRow,
  runInSandbox,
} from '../measure.ts';
import { addNotes } from '../notes.ts';
import { buildSourceFiles } from '../team.ts';

const ROUND_COUNT = 3;
const PAGES = ['team', 'commitments', 'mail', 'voice', 'memory', 'agent/me/changes'];
const FILE_COUNTS = { empty: 50, 'full store': 50, '20,000 files': 20_000 };

/** Durations in milliseconds, by command and then by transport. */
type Samples = Map<string, Record<string, number[]>>;

/** Prints each command's time over each transport. The variable `SITE` selects one scenario, as in `SITE=empty`. */
export async function runSuite(): Promise<ResultRow[]> {
  const rows: ResultRow[] = [];
  for (const [scenario, fileCount] of Object.entries(FILE_COUNTS).filter(([name]) =>
    name.startsWith(process.env.SITE ?? ''),
  ))
    rows.push(...(await runInSandbox(buildSourceFiles(fileCount), (sandbox) => measureScenario(sandbox, scenario))));
  return rows;
}

async function measureScenario(sandbox: Sandbox, scenario: string): Promise<ResultRow[]> {
  sandbox.configure({ runtime: 'scripted' });
  await sandbox.sh('git add -A; git commit -qm config');
  const cwd = await sandbox.start('me');
  await sandbox.start('parked');
  await sandbox.thrum('sleep parked');
  if (scenario === 'full store') {
    await addAgentsAndMail(sandbox, 'parked', 'operator');
    await addCommitments(sandbox);
    await addNotes(sandbox, 10_000);
  }
  const coldStart = await measureRelativeTime(7, async () => {
    await sandbox.thrum('daemon stop');
    return measureThrumMs(sandbox, ['ping', 'me']);
  });
  const { transports, close } = await openTransports(
    sandbox,
    (await sandbox.runAsAgent('me', 'echo $THRUM_LAUNCH_ID')).stdout,
  );
  const [times, baselinesMs]: [Samples, number[]] = [new Map(), []];
  let round = 0;
  // This warm-up round is not recorded, because it includes the supervisor's lazy loading.
  await runRound(sandbox, cwd, round++, transports.HTTP, transports.HTTP, () => {});
  for (let repeat = 0; repeat < ROUND_COUNT; repeat++) {
    for (const [name, transport] of Object.entries(transports)) {
      await runRound(sandbox, cwd, round++, transport, transports.HTTP, (command, ms) => {
        const samples = times.get(command) ?? {};
        times.set(command, { ...samples, [name]: [...(samples[name] ?? []), ms] });
      });
      await delay(1000);
      baselinesMs.push(measureBaselineMs(), measureBaselineMs(), measureBaselineMs());
    }
  }
  await close();
  const [n, names] = [computeMedian(baselinesMs), Object.keys(transports)];
  const formatRelativeTime = (samples: number[] | undefined): string =>
    samples ? (computeMedian(samples) / n).toFixed(2) : '-';
  const lines = [...times].map(([command, byTransport]) => [
    command,
    ...names.map((name) => formatRelativeTime(byTransport[name])),
  ]);
  console.log(
    `\n${formatTable([[`${scenario}, in N`, ...names], ...lines.sort((a, b) => Number(b[1]) - Number(a[1]))])}`,
  );
  const medianRows = names.map((name): ResultRow => {
    const medians = [...times.values()].flatMap((byTransport) =>
      byTransport[name] ? computeMedian(byTransport[name]) : [],
    );
    return {
      label: `${scenario}: median of ${medians.length} commands, ${name}`,
      value: computeMedian(medians) / n,
      unit: 'N',
    };
  });
  return [
    { label: `${scenario}: first command, with the supervisor's start`, value: coldStart, unit: 'N' },
    ...medianRows,
    ...(await measurePages(sandbox, scenario)),
  ];
}

/**
 * Runs every step over `transport`. An unsupported step runs untimed over `fallback`, because later steps depend on its
 * effects.
 */
async function runRound(
  sandbox: Sandbox,
  cwd: string,
  round: number,
  transport: Transport,
  fallback: Transport,
  recordSample: (command: string, ms: number) => void,
): Promise<void> {
  const values: Record<string, string> = { n: String(round), trees: join(sandbox.directory, 'trees') };
  const untimedNames = new Set(OPERATIONS.map(({ name }) => name));
  const commands = new CommandTable(OPERATIONS, buildInputJsonSchema);
  for (const step of ROUND_STEPS) {
    const line = step.replace(/\{(\w+)\}/g, (_, name) => values[name]);
    if (line.startsWith('!')) {
      await sandbox.sh(line.slice(1), cwd);
      continue;
    }
    const argv = Array.from(line.replace(/^@/, '').matchAll(/"([^"]*)"|\S+/g), ([word, quoted]) => quoted ?? word);
    const { spec, input } = commands.parseCommand(argv);
    const request = { argv, operation: spec.name, input, asAgent: line.startsWith('@') };
    const start = performance.now();
    const timedResponse = await (async () => transport(request))().catch((error) =>
      Promise.reject(new Error(`${line}: ${error.message}`)),
    );
    const option = /^(status|commitment list) (--\w+)/.exec(line)?.[2] ?? '';
    if (timedResponse !== undefined)
      recordSample(`${spec.name.replaceAll('.', ' ')} ${option}`.trim(), performance.now() - start);
    const response = timedResponse ?? (await fallback(request)) ?? '';
    untimedNames.delete(spec.name);
    for (const [kind, pattern] of Object.entries(ID_PATTERNS))
      if (/^(commitment.add|send|attention|schedule.add|memory.propose|trash.list)$/.test(spec.name))
        values[kind] = response.match(pattern)?.[0] ?? values[kind];
    if (spec.name === 'memory.remember') values.note = /\bm-\w+/.exec(response)?.[0] ?? '';
  }
  for (const name of Object.keys(UNTIMED_OPERATIONS).join(' ').split(' ')) untimedNames.delete(name);
  if (untimedNames.size > 0 && round === 0)
    console.log(`Not timed, since not in bench/everything/round.ts: ${[...untimedNames].join(', ')}`);
}

async function measurePages(sandbox: Sandbox, scenario: string): Promise<ResultRow[]> {
  const [browser, url] = [await launchChromium(), await sandbox.thrum('ui --print')];
  try {
    const [page, rows] = [await browser.newPage(), [] as ResultRow[]];
    await page.goto(url);
    for (const name of PAGES) {
      const loadPage = async (): Promise<void> => {
        await page.reload();
        await page.waitForFunction(() => document.querySelector('main *') && !document.querySelector('.loading'));
      };
      await page.evaluate(`location.hash = '#/${name}'`);
      rows.push({
        label: `${scenario}: loading the page ${name}`,
        value: await measureRelativeTime(3, () => measureDurationMs(loadPage)),
        unit: 'N',
      });
    }
    return rows;
  } finally {
    await browser.close();
  }
}
