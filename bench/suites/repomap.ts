import { appendFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { listChildPids, type Sandbox, writeText } from '../../test/support/sandbox.ts';
import {
  computeMedian,
  measureProcessMs,
  measureRelativeTime,
  measureThrumMs,
  type ResultRow,
  runInSandbox,
} from '../measure.ts';
import {
  buildCruiserArguments,
  CORPORA,
  type Corpus,
  createCorpusRepository,
  installCorpora,
  readCruiserEdges,
} from '../repomap-corpora.ts';

export async function runSuite(): Promise<ResultRow[]> {
  installCorpora();
  const rows: ResultRow[] = [];
  for (const corpus of CORPORA)
    rows.push(...(await runInSandbox(undefined, (sandbox) => compareWithCruiser(sandbox, corpus))));
  rows.push(...(await runInSandbox(generateSourceTree(2000), measureWarmMap)));
  const [small, large] = [
    await runInSandbox(generateSourceTree(2000), measureColdMap),
    await runInSandbox(generateSourceTree(20_000), measureColdMap),
  ];
  const buildGrowthRow = (label: string, key: 'ms' | 'megabytes', unit: string): ResultRow => ({
    label: `${label}, 20,000 files against 2,000`,
    value: large[key] / small[key],
    unit: 'x',
    maxValue: 10,
    floor: `${small[key].toFixed(0)} and ${large[key].toFixed(0)} ${unit}`,
  });
  return [...rows, buildGrowthRow('cold map', 'ms', 'ms'), buildGrowthRow("the mapper's memory", 'megabytes', 'MB')];
}

async function compareWithCruiser(sandbox: Sandbox, corpus: Corpus): Promise<ResultRow[]> {
  const repo = await createCorpusRepository(sandbox, corpus);
  const output = join(sandbox.directory, 'cruised.json');
  const [thrumMs, cruiserMs]: [number[], number[]] = [[], []];
  for (let run = 0; run < 5; run++) {
    await clearMapCache(sandbox, repo);
    thrumMs.push(measureThrumMs(sandbox, ['map', '--json'], repo));
    cruiserMs.push(measureProcessMs(sandbox, process.execPath, buildCruiserArguments(corpus, output), repo));
  }
  const { nodes, edges } = await sandbox.json('map', { cwd: repo });
  const cruiserEdges = readCruiserEdges(output);
  const thrumEdges = new Set<string>(edges.map(({ from, to }) => `${from} -> ${to}`));
  const allEdges = new Set([...thrumEdges, ...cruiserEdges]);
  const differences = [...allEdges].filter((edge) => thrumEdges.has(edge) !== cruiserEdges.has(edge));
  if (process.env.SHOW_DIFFERENCES) for (const edge of differences) console.log(thrumEdges.has(edge) ? '+' : '-', edge);
  const times = `${computeMedian(thrumMs).toFixed(0)} ms against ${computeMedian(cruiserMs).toFixed(0)} ms`;
  return [
    {
      label: `${corpus.name} (${nodes.length} files): cold map against dependency-cruiser`,
      value: computeMedian(cruiserMs) / computeMedian(thrumMs),
      unit: 'x',
      minValue: 5,
      floor: times,
    },
    {
      label: `${corpus.name}: edges that both find`,
      value: 100 - (100 * differences.length) / allEdges.size,
      unit: '%',
      minValue: 99,
      floor: `${differences.length} of ${allEdges.size} differ`,
    },
  ];
}

async function measureWarmMap(sandbox: Sandbox): Promise<ResultRow[]> {
  const worktree = await sandbox.start('api');
  for (const name of ['web', 'docs', 'jobs']) await sandbox.start(name);
  const file = 'src/part1/file50.ts';
  const edits: Record<string, (run: number) => void> = {
    unchanged: () => {},
    'just after an edit': (run) =>
      appendFileSync(join(worktree, file), `import '../part${Math.floor(run / 50)}/file${run}.ts';\n`),
    'just after a new file': () =>
      writeText(join(worktree, `src/new${performance.now().toFixed(0)}.ts`), `import './part1/file50.ts';\n`),
  };
  await sandbox.thrum('map', { cwd: worktree });
  const rows: ResultRow[] = [];
  for (const [args, maxValue] of [
    [['prime'], 5],
    [['brief', file], 3],
  ] as const) {
    for (const [condition, edit] of Object.entries(edits)) {
      const value = await measureRelativeTime(21, (run) => {
        edit(run + maxValue * 100);
        return measureThrumMs(sandbox, [...args], worktree);
      });
      rows.push({
        label: `${args[0]}, 2,000 files, 4 agents, ${condition}`,
        value,
        unit: 'N',
        maxValue,
        floor: 'one call and a git status',
      });
    }
  }
  const wake = await measureRelativeTime(7, async () => {
    await sandbox.thrum('tmux kill api');
    await clearMapCache(sandbox, sandbox.repo);
    return measureThrumMs(sandbox, ['wake', 'api']);
  });
  return [
    ...rows,
    { label: 'wake with a cold map and a new supervisor, 2,000 files', value: wake, unit: 'N', maxValue: 10 },
  ];
}

async function measureColdMap(sandbox: Sandbox): Promise<{ ms: number; megabytes: number }> {
  await clearMapCache(sandbox, sandbox.repo);
  const ms = measureThrumMs(sandbox, ['map', '--json']);
  const [mapper] = listChildPids(await sandbox.getSupervisorPid());
  return { ms, megabytes: Number(await sandbox.sh(`ps -o rss= -p ${mapper}`)) / 1024 };
}

/** Restarts the supervisor of `repo` with no mapper process and no scan cache. */
async function clearMapCache(sandbox: Sandbox, repo: string): Promise<void> {
  await sandbox.run('daemon stop', { cwd: repo });
  rmSync(join(repo, '.git/thrum/repomap'), { recursive: true, force: true });
  await sandbox.thrum('team', { cwd: repo });
}

/** Returns `count` source files of about 2 KB, each of which imports five earlier ones. */
function generateSourceTree(count: number): Record<string, string> {
  const getPath = (number: number): string => `part${Math.floor(number / 50)}/file${number}.ts`;
  const files = Array.from({ length: count }, (_, number) => {
    const imports = [2, 3, 5, 7, 11].map(
      (divisor) => `import { f0 as by${divisor} } from '../${getPath(Math.floor(number / divisor))}';\n`,
    );
    const body = Array.from(
      { length: 20 },
      (_, index) => `export function f${index}(value: number): number {\n  return by2(value) + by3(${number});\n}\n`,
    );
    return [`src/${getPath(number)}`, ["import 'node:fs';\nimport 'zod';\n", ...imports, ...body].join('')];
  });
  return {
    ...Object.fromEntries(files),
    'package.json': '{"scripts":{"test":"vitest run src"},"dependencies":{"zod":"4"}}',
  };
}
