// The entry point of the detached supervisor. Writes one startup report to file descriptor 3, which the parent command
// reads.
import { closeSync, writeSync } from 'node:fs';
import type { StartReport } from '../protocol/frames.ts';
import { serializeError } from '../util/errors.ts';
import { runSupervisor } from './run.ts';

async function main([stateDirectory = '', cwd = '/']: string[]): Promise<never> {
  let hasReported = false;
  const sendReport = (report: StartReport): void => {
    if (hasReported) return;
    hasReported = true;
    try {
      writeSync(3, `${JSON.stringify(report)}\n`);
      closeSync(3);
    } catch {
      // The command that started the supervisor has exited, which does not affect the supervisor.
    }
  };
  try {
    await runSupervisor(stateDirectory, cwd, () => sendReport({ ready: true }));
    sendReport({ ready: true });
    process.exit(0);
  } catch (error) {
    sendReport({ error: serializeError(error) });
    process.exit(1);
  }
}

void main(process.argv.slice(2));
