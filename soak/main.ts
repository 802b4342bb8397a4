// Runs a team of scripted agents on the installed package while injecting faults, and checks that no data is lost.
import { randomInt } from 'node:crypto';
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { execa } from 'execa';
import { getErrorMessage } from '../src/util/errors.ts';
import { mountDisk, releaseDiskSpace, runInOwnNamespace } from './disk.ts';
import { Harness } from './harness.ts';
import { installPackage } from './install.ts';
import { formatReport } from './report.ts';
import { type Plan, runSoak } from './run.ts';

const plan = new Command('npm run soak --')
  .option('--seed <number>', 'fixes the choices, though not their timing', createIntegerParser(0, 1e9), randomInt(1e9))
  .option('--agents <number>', 'the number of scripted agents', createIntegerParser(2, 200), 50)
  .option('--minutes <number>', 'the duration of the faults', createIntegerParser(1, 240), 20)
  .parse()
  .opts<Plan>();

process.exit((await runInOwnNamespace()) ?? (await main(plan)));

async function main({ seed, agents, minutes }: Plan): Promise<number> {
  console.log(`npm run soak -- --seed ${seed} --agents ${agents} --minutes ${minutes}`);
  // The user's TMPDIR is not used, because it can be too long for the path of tmux's socket.
  const directory = realpathSync(mkdtempSync('/tmp/thrum-soak-'));
  const bin = await installPackage(join(directory, 'package'));
  mkdirSync(join(directory, 'disk'));
  const unmount = await mountDisk(join(directory, 'disk'), 64 + agents + Math.ceil(minutes * 6));
  const harness = new Harness(directory, bin);
  const interrupted = new Promise<never>((_, reject) => {
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => reject(new Error(`Got ${signal}.`)));
  });
  await Promise.race([runSoak(harness, plan), interrupted]).catch((error) =>
    harness.record.addFinding('stuck', getErrorMessage(error)),
  );
  await harness.stop();
  console.log(formatReport(harness.record));
  const failed = harness.record.findings.length > 0;
  if (failed) {
    releaseDiskSpace(harness.disk);
    await execa('cp', ['-a', harness.disk, join(directory, 'disk-copy')]);
    console.log(`${directory} has record.jsonl, with each command and fault, and a copy of the disk.`);
  }
  await unmount();
  if (!failed) rmSync(directory, { recursive: true });
  return failed ? 1 : 0;
}

function createIntegerParser(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Expected an integer from ${min} to ${max}; got "${text}".`);
  };
}
