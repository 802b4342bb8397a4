// This file is loaded on first use, so that a command which finds a supervisor does not load `node:child_process`.
import { spawn } from 'node:child_process';
import type { Readable } from 'node:stream';
import type { Invocation, StartReport } from '../protocol/frames.ts';
import { LAUNCH_ID_VARIABLE, omitCallerVariables, pickBasicVariables } from '../util/environment.ts';
import { deserializeError, ThrumError } from '../util/errors.ts';
import { getPackagePath } from '../util/installation.ts';
import { subscribeToLines } from '../util/lines.ts';

/** A small young generation roughly halves the memory of an idle supervisor. */
const NODE_FLAGS = ['--max-semi-space-size=4'];

/** Starts a detached supervisor. Resolves when it accepts calls, or when it finds that another holds the lock. */
export function startSupervisor(stateDirectory: string, { cwd, env }: Pick<Invocation, 'cwd' | 'env'>): Promise<void> {
  const args = [...NODE_FLAGS, getPackagePath('dist', 'supervisor.cjs'), stateDirectory, cwd];
  const child = spawn(process.execPath, args, {
    cwd: '/',
    // Agents can inherit the supervisor's environment, so it must not hold the secrets of the agent that starts it.
    env: env[LAUNCH_ID_VARIABLE] ? pickBasicVariables(env) : omitCallerVariables(env),
    detached: true,
    stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
  });
  child.unref();
  const reportPipe = child.stdio[3] as Readable;
  return new Promise((resolve, reject) => {
    subscribeToLines(reportPipe, (line) => {
      const report = JSON.parse(line) as StartReport;
      if ('error' in report) reject(deserializeError(report.error));
      else resolve();
      reportPipe.destroy();
    });
    child.on('error', reject);
    reportPipe.on('close', () => {
      const message = `The supervisor (pid ${child.pid}) exited before it reported that it was ready.`;
      reject(new ThrumError('no_supervisor', message, 'Run `thrum daemon run` to see why.'));
    });
  });
}
