// Runs each file in suites/, or those named in the arguments, and prints each result with its target and lower bound.
import { readdirSync } from 'node:fs';
import { formatTable } from '../src/util/table.ts';
import { computeMedian, measureBaselineMs, type ResultRow } from './measure.ts';

const requestedNames = process.argv.slice(2);
const suites = readdirSync(new URL('suites', import.meta.url)).filter(
  (file) => file.endsWith('.ts') && (requestedNames.length === 0 || requestedNames.some((name) => file.includes(name))),
);

console.log(
  `N = ${computeMedian(Array.from({ length: 31 }, measureBaselineMs)).toFixed(1)} ms (node ${process.version} -e 0)`,
);
for (const file of suites) {
  const { runSuite } = (await import(`./suites/${file}`)) as { runSuite(): Promise<ResultRow[]> };
  console.log(
    `\n${formatTable([[file.replace('.ts', ''), 'measured', 'target', '', 'floor'], ...(await runSuite()).map(formatRowCells)])}`,
  );
}

function formatRowCells({ label, value, unit, floor = '', maxValue, minValue }: ResultRow): string[] {
  const target =
    maxValue === undefined ? (minValue === undefined ? '' : `>= ${minValue} ${unit}`) : `<= ${maxValue} ${unit}`;
  const isMet = value <= (maxValue ?? Number.POSITIVE_INFINITY) && value >= (minValue ?? 0);
  return [`  ${label}`, `${Number(value.toPrecision(3))} ${unit}`, target, target && (isMet ? 'met' : 'MISSED'), floor];
}
