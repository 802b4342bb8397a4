// Commands that run server code in the caller's process, without a supervisor. This is the entry of
// `dist/offline.bundle.cjs`, which `bin.ts` loads by path so that other commands do not load the server.
import { dirname } from 'node:path';
import type { Bundles } from '../client/bundles.ts';
import { defineDaemonCommand, getStateDirectory, type LocalCommand, runHandler } from '../client/local-command.ts';
import { ConfigSource } from '../config/index.ts';
import { CommandTable } from '../framework/command-line.ts';
import { buildInputJsonSchema } from '../framework/operation.ts';
import { findCheckout } from '../git/locate.ts';
import { resolveMainCheckout } from '../git/repository.ts';
import { findDenyReason } from '../notifications/tool-guard/index.ts';
import { AGENT_CLIS, type Runtime, type RuntimeEvent } from '../runtimes/index.ts';
import { configSchema, runSupervisor } from '../supervisor/index.ts';
import { ThrumError } from '../util/errors.ts';
import { doctorCommand } from './doctor.ts';
import { initCommand, installWrapper } from './setup.ts';

const daemonRunCommand = defineDaemonCommand('run', 'Run the supervisor in the foreground', async (call) => {
  const stateDirectory = getStateDirectory(call);
  const hasRun = await runSupervisor(stateDirectory, call.cwd, () =>
    call.io.err(`Supervising as pid ${process.pid}.\n`),
  );
  if (hasRun) return;
  const message = `A supervisor is already running for ${stateDirectory}.`;
  throw new ThrumError('already_running', message, 'Run `thrum daemon stop`.');
});

export const OFFLINE_COMMANDS: readonly LocalCommand[] = [daemonRunCommand, initCommand, doctorCommand];
export const OFFLINE_OPERATION_WRAPPERS: readonly LocalCommand[] = [installWrapper];

export const runCommand: Bundles['offline']['runCommand'] = async (invocation) => {
  const table = new CommandTable([...OFFLINE_COMMANDS, ...OFFLINE_OPERATION_WRAPPERS], buildInputJsonSchema);
  const parsed = table.parseCommand(invocation.argv);
  return runHandler(parsed.spec, parsed, invocation);
};

/** Applies the outbound tool guard to a native hook's `payload`, with the config cached in `stateDirectory`. */
export const guardToolCall: Bundles['offline']['guardToolCall'] = async (stateDirectory, cwd, payload) => {
  // The agent's runtime is recorded in the store, which only the supervisor opens, so every adapter is tried in order.
  for (const runtime of AGENT_CLIS) {
    const event = parsePayload(runtime, payload);
    if (event?.type !== 'tool') continue;
    const root = await resolveMainCheckout(dirname(stateDirectory), findCheckout(cwd));
    const allowedTools = new ConfigSource(root, stateDirectory, configSchema).current.outbound.allow;
    const denyReason = findDenyReason({ root, allowedTools }, event.use, cwd);
    if (denyReason !== undefined) return runtime.formatHookAnswer?.(event, { refusal: denyReason });
  }
  return undefined;
};

/** Returns `undefined` for another runtime's payload. Without a launch directory, the adapter writes no file. */
function parsePayload(runtime: Runtime, payload: string): RuntimeEvent | undefined {
  try {
    const source = { launchDirectory: undefined, env: undefined, nowMs: Date.now() };
    return runtime.parseHookPayload?.(JSON.parse(payload), source);
  } catch {
    return undefined;
  }
}
