// `thrum daemon`, except `daemon run`, which needs the server's code and is in `offline/`.
import { existsSync } from 'node:fs';
import { z } from 'zod';
import {
  defineDaemonCommand,
  defineLocalCommand,
  getStateDirectory,
  type LocalCall,
  type LocalCommand,
} from '../../client/local-command.ts';
import { runForJson } from '../../client/socket-client.ts';
import { isAlive } from '../../processes/table.ts';
import { getLogPaths, getSocketPath } from '../../protocol/locations.ts';
import { findRunningSupervisor } from '../../protocol/lock-holder.ts';
import { pollUntil } from '../../util/async.ts';
import { ThrumError } from '../../util/errors.ts';
import { readTextIfExists } from '../../util/files.ts';
import { sendSignal } from '../../util/signal.ts';
import { getLastLines } from '../../util/text.ts';
import { SECOND } from '../../util/time.ts';

const SIGNAL_TIMEOUT_MS = 10 * SECOND;
const STOP_TIMEOUT_MS = 60 * SECOND;

export const daemonCommands: readonly LocalCommand[] = [
  defineDaemonCommand('start', 'Start the supervisor', startDaemon),
  defineDaemonCommand('stop', 'Stop the supervisor; agents keep running', stopDaemon),
  defineDaemonCommand('restart', 'Restart the supervisor', (call) => stopDaemon(call).then(() => startDaemon(call))),
  defineDaemonCommand('status', 'Print whether the supervisor is running', () => {}),
  defineLocalCommand({
    name: 'daemon.logs',
    group: 'maintain',
    summary: "Print the last lines of the supervisor's log",
    example: 'thrum daemon logs --lines 20',
    input: z.object({ lines: z.int().min(1).default(100).describe('the number of lines (100)') }),
    output: () => z.object({ lines: z.array(z.string()) }),
    run: (call, { lines: lineCount }) => {
      const logTexts = getLogPaths(getStateDirectory(call)).map((path) => readTextIfExists(path) ?? '');
      return { lines: getLastLines(logTexts.join('\n'), lineCount).split('\n').filter(Boolean) };
    },
    format: ({ lines }) => lines.join('\n'),
  }),
];

/** Starts the supervisor by running `status` in it, and prints its start-up notices. */
async function startDaemon(call: LocalCall): Promise<void> {
  const { supervisor } = await runForJson<{ supervisor: { notices: string[] } }>(call, ['status']);
  for (const notice of supervisor.notices) call.io.err(`${notice}\n`);
}

/** Stops the supervisor with SIGTERM, and with SIGKILL if it does not handle SIGTERM or exceeds `STOP_TIMEOUT_MS`. */
async function stopDaemon(call: LocalCall): Promise<void> {
  const stateDirectory = getStateDirectory(call);
  const supervisor = findRunningSupervisor(stateDirectory);
  if (!supervisor) return;
  const { pid } = supervisor;
  const waitForExit = (timeoutMs: number): Promise<boolean> => pollUntil(() => !isAlive(supervisor), timeoutMs);
  sendSignal(pid, 'SIGTERM');
  // A process that was suspended with SIGSTOP handles no signal until it receives SIGCONT.
  sendSignal(pid, 'SIGCONT');
  if (await waitForExit(SIGNAL_TIMEOUT_MS)) return;
  // The supervisor removes its socket first when it stops, so a remaining socket means that its event loop is blocked.
  const isResponsive = !existsSync(getSocketPath(stateDirectory));
  if (isResponsive) {
    call.io.err(
      `The supervisor is finishing its operations. It is killed if it takes over ${STOP_TIMEOUT_MS / SECOND} s.\n`,
    );
    if (await waitForExit(STOP_TIMEOUT_MS - SIGNAL_TIMEOUT_MS)) return;
  }
  sendSignal(pid, 'SIGKILL');
  if (!(await waitForExit(SIGNAL_TIMEOUT_MS))) {
    throw new ThrumError(
      'stop_timeout',
      `The supervisor (pid ${pid}) is still running ${SIGNAL_TIMEOUT_MS / SECOND} s after SIGKILL.`,
      'Check with `ps` whether the process is blocked on a disk or a network mount.',
    );
  }
  const reason = isResponsive ? 'did not finish its operations' : 'did not react to SIGTERM';
  call.io.err(`The supervisor (pid ${pid}) ${reason}, and was killed. Every change that it acknowledged is stored.\n`);
}
