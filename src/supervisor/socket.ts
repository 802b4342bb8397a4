// The CLI transport: handles commands from the unix socket, and hooks that were spooled while no supervisor was
// running.
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { createServer, type Server, type Socket } from 'node:net';
import { join, resolve } from 'node:path';
import parseVersion from 'semver/functions/parse.js';
import type { Call } from '../framework/call.ts';
import type { ParsedCommand } from '../framework/command-line.ts';
import { createStyle, reportError, writeResult } from '../framework/command-output.ts';
import type { BoundOperation } from '../framework/operation.ts';
import {
  type CommandIo,
  type Exit,
  type Invocation,
  PROTOCOL_VERSION,
  type ReadResult,
  type Reply,
  type Request,
  type SpooledHook,
} from '../protocol/frames.ts';
import { getSocketPath } from '../protocol/locations.ts';
import { findCommand } from '../protocol/manifest.ts';
import type { AttachTarget } from '../tmux/attach.ts';
import { LAUNCH_ID_VARIABLE, SERVICE_VARIABLE } from '../util/environment.ts';
import { deserializeError, getErrorMessage, serializeError } from '../util/errors.ts';
import { ensurePrivateDirectory } from '../util/files.ts';
import { type Build, getCurrentBuild } from '../util/installation.ts';
import { subscribeToLines } from '../util/lines.ts';
import { sanitizeText } from '../util/text.ts';
import type { ServerContext } from './dispatcher.ts';

export interface SocketServer {
  /** Recreates the socket file if it is missing. Programs that clean /tmp delete sockets that appear unused. */
  ensureListening(): Promise<void>;
  close(): void;
}

const MAX_LINE_LENGTH = 64 * 2 ** 20;

export async function serveSocket(
  context: ServerContext,
  isStateDirectoryUnchanged: () => boolean,
): Promise<SocketServer> {
  const path = getSocketPath(context.stateDirectory);
  let server: Server | undefined;
  const startListening = async (): Promise<void> => {
    server?.close();
    // `getSocketPath` also recreates the socket's directory.
    rmSync(getSocketPath(context.stateDirectory), { force: true });
    server = createServer((socket) => handleConnection(context, socket, isStateDirectoryUnchanged)).listen(path);
    await once(server, 'listening');
  };
  await startListening();
  return {
    ensureListening: async () => (existsSync(path) ? undefined : startListening()),
    close: () => void server?.close(),
  };
}

/** Applies, in order, the hooks that fired while no supervisor was listening, and deletes their files. */
export function applySpooledHooks({
  stateDirectory,
  agents,
  notifications,
  log,
}: Pick<ServerContext, 'stateDirectory' | 'agents' | 'notifications' | 'log'>): void {
  const directory = ensurePrivateDirectory(stateDirectory, 'spool');
  for (const name of readdirSync(directory).sort()) {
    if (!name.endsWith('.json')) continue;
    try {
      const hook = JSON.parse(readFileSync(join(directory, name), 'utf8')) as SpooledHook;
      // The file name starts with the time of the hook.
      const applied = agents.applySpooledHook(hook, Number.parseInt(name, 10));
      if (applied?.event.type === 'tool' && hook.wasDenied)
        notifications.recordDeniedTool(applied.agentId, applied.event.use);
    } catch (error) {
      log.warn({ cause: getErrorMessage(error) }, 'dropped a spooled hook');
    }
    rmSync(join(directory, name), { force: true });
  }
}

/** Orders builds by semantic version, then by build time. A version that does not parse is never newer. */
export function isNewerBuild(candidate: Build, current: Build): boolean {
  const order = parseVersion(candidate.version)?.compare(current.version) ?? -1;
  return order === 0 ? candidate.time > current.time : order > 0;
}

/** Serves one command. The first line is its `Request`, and each later line is the result of a `read`. */
function handleConnection(context: ServerContext, socket: Socket, isStateDirectoryUnchanged: () => boolean): void {
  const sendReply = (reply: Reply): void => void socket.write(`${JSON.stringify(reply)}\n`);
  const disconnectController = new AbortController();
  const abortCall = (): void => disconnectController.abort();
  let handleReadResult: ((result: ReadResult) => void) | undefined;
  const io: CommandIo = {
    out: (out) => sendReply({ out }),
    err: (err) => sendReply({ err }),
    read: (source) =>
      new Promise((resolve, reject) => {
        handleReadResult = (result) =>
          'text' in result ? resolve(result.text) : reject(deserializeError(result.error));
        sendReply({ read: source });
      }),
  };
  const handleRequest = async (request: Request): Promise<Reply> => {
    const build = getCurrentBuild();
    if (isNewerBuild(request.build, build) || !isStateDirectoryUnchanged()) context.stopSupervisor();
    if (context.stopSignal.aborted) return { retry: true };
    if (request.protocol === PROTOCOL_VERSION) return runCommand(context, request, io, disconnectController.signal);
    io.err(`thrum: this command is older than the running supervisor (${build.version}). Upgrade it.\n`);
    return { exit: 1 };
  };
  context.stopSignal.addEventListener('abort', abortCall);
  socket.on('error', abortCall).on('close', () => {
    context.stopSignal.removeEventListener('abort', abortCall);
    abortCall();
  });
  const handleLine = async (line: string): Promise<void> => {
    if (handleReadResult) return handleReadResult(JSON.parse(line));
    socket.end(`${JSON.stringify(await handleRequest(JSON.parse(line)))}\n`);
  };
  subscribeToLines(socket, (line) => void handleLine(line).catch(() => socket.destroy()), MAX_LINE_LENGTH);
}

/** Runs the operation that `invocation` names, and writes its result or error to `io`. */
async function runCommand(
  context: ServerContext,
  invocation: Invocation,
  io: CommandIo,
  signal: AbortSignal,
): Promise<Exit> {
  const { agents, dispatcher, clock } = context;
  const { argv, cwd, pid, env, terminal } = invocation;
  try {
    const command = parseInvocation(context, invocation);
    const { spec, input, textSource } = command;
    // Spooled hooks are applied first, because they precede the incoming hook and hooks must be applied in order.
    if (spec.name === 'hook') applySpooledHooks(context);
    const launchId = env[LAUNCH_ID_VARIABLE];
    const caller = agents.identifyCaller({ launchId, pid, cwd, env: env[SERVICE_VARIABLE] ? undefined : env });
    const call: Call = { caller, signal, report: (text) => io.err(`${sanitizeText(text)}\n`) };
    let attach: AttachTarget | undefined;
    if (terminal.input && terminal.output && caller.kind === 'operator') {
      call.attach = (target) => {
        attach = target;
      };
    }
    if (spec.text && textSource !== undefined) {
      const source = textSource === '-' ? '-' : agents.requireReadable(call, resolve(cwd, textSource));
      input[spec.text] = await io.read(source);
    }
    const result = await dispatcher.dispatchCall(call, spec, input);
    const exit = writeResult(command, result, createStyle(clock.now(), invocation), io);
    return { exit, attach, result: invocation.input && { output: result.output ?? null } };
  } catch (error) {
    return { exit: reportError(error, argv, io), result: invocation.input && { error: serializeError(error) } };
  }
}

function parseInvocation(
  { dispatcher: { commands } }: ServerContext,
  { argv, input }: Invocation,
): ParsedCommand<BoundOperation> {
  const spec = input && findCommand(commands.specs, argv)?.spec;
  return input && spec ? { spec, input, json: false, textSource: undefined } : commands.parseCommand(argv);
}
