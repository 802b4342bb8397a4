// `thrum hook`: forwards a runtime's hook to the supervisor, or writes it to the spool if none is running.
import { existsSync, mkdirSync } from 'node:fs';
import { reportError } from '../framework/command-output.ts';
import type { CommandIo, Exit, Invocation, SpooledHook } from '../protocol/frames.ts';
import { requireStateDirectory } from '../protocol/locations.ts';
import { LAUNCH_ID_VARIABLE } from '../util/environment.ts';
import { replaceFile } from '../util/files.ts';
import { runIfListening } from './socket-client.ts';
import { readText, stdio } from './stdio.ts';

const MAX_PAYLOAD_BYTES = 16 * 2 ** 20;
const RESPONSE_TIMEOUT_MS = 5000;
const USAGE_EXIT_CODE = 2;

/**
 * Runs the hook in `invocation`, and returns its exit code. The payload is `providedPayload`, or else stdin. A hook
 * never starts a supervisor, throws or waits indefinitely, because the runtime would block or interrupt its agent.
 */
export async function runHook(invocation: Invocation, providedPayload?: string): Promise<number> {
  const { cwd, env, terminal } = invocation;
  const [, event = ''] = invocation.argv;
  try {
    const stateDirectory = requireStateDirectory(cwd, env);
    const readsStdin = (event === 'prompt' || event === 'native') && !terminal.input;
    const payload = providedPayload ?? (readsStdin ? await readText('-', MAX_PAYLOAD_BYTES) : '');
    const argv = [...invocation.argv, `--payload=${payload}`];
    const response = await callSupervisor(stateDirectory, { ...invocation, argv });
    const exitCode = typeof response === 'object' ? response.exit : undefined;
    // A hook with `--part` only fetches a later chunk of the output for an event that another hook reports.
    const isLaterChunk = argv.includes('--part');
    const needsOfflineGuard = event === 'native' && !isLaterChunk && exitCode !== 0;
    const denial = needsOfflineGuard
      ? await (await import('./bundles.ts')).loadBundle('offline').guardToolCall(stateDirectory, cwd, payload)
      : undefined;
    // The denial is printed first, because writing to the spool fails on a full disk.
    if (denial) stdio.out(`${denial}\n`);
    if (response === undefined && !isLaterChunk) {
      const launchId = env[LAUNCH_ID_VARIABLE];
      spoolHook(stateDirectory, { event, payload, cwd, launchId, wasDenied: denial !== undefined });
    }
    // A usage error means that a custom runtime calls the hook incorrectly, which its author needs to see.
    return exitCode === USAGE_EXIT_CODE && event !== 'native' ? USAGE_EXIT_CODE : 0;
  } catch (error) {
    reportError(error, invocation.argv, stdio);
    return 0;
  }
}

/** Returns `undefined` if no supervisor accepted the call. After `'timeout'`, a late response is not printed. */
async function callSupervisor(stateDirectory: string, invocation: Invocation): Promise<Exit | 'timeout' | undefined> {
  let isTimedOut = false;
  const io: CommandIo = { ...stdio, out: (text) => (isTimedOut ? undefined : stdio.out(text)) };
  const timeout = new Promise<'timeout'>((resolve) => setTimeout(resolve, RESPONSE_TIMEOUT_MS, 'timeout').unref());
  const response = await Promise.race([runIfListening(stateDirectory, invocation, io).catch(() => undefined), timeout]);
  isTimedOut = response === 'timeout';
  return response;
}

/** Writes `hook` to a file whose name sorts by time. The supervisor reads the event's time from that name. */
function spoolHook(stateDirectory: string, hook: SpooledHook): void {
  if (!existsSync(stateDirectory)) return;
  mkdirSync(`${stateDirectory}/spool`, { recursive: true, mode: 0o700 });
  const sortKey = `${Date.now()}-${String(process.hrtime.bigint()).padStart(20, '0')}`;
  replaceFile(`${stateDirectory}/spool/${sortKey}-${process.pid}.json`, JSON.stringify(hook));
}
