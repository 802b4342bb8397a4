// The lifecycle of the supervisor process: locking, logging, and the startup and shutdown order.
import { once, setMaxListeners } from 'node:events';
import { appendFileSync, fstatSync, ftruncateSync, openSync, renameSync, writeSync } from 'node:fs';
import { connect } from 'node:net';
import { dirname } from 'node:path';
import { type Logger, pino } from 'pino';
import { runInBackground } from '../framework/dependencies.ts';
import { findCheckout } from '../git/locate.ts';
import { resolveMainCheckout } from '../git/repository.ts';
import { getProcessRef } from '../processes/table.ts';
import { readAccessFile } from '../protocol/access.ts';
import { getLogPaths, getSocketPath } from '../protocol/locations.ts';
import { findRunningSupervisor, getLockPath, type LockHolder } from '../protocol/lock-holder.ts';
import { openStore } from '../store/store.ts';
import { pollUntil } from '../util/async.ts';
import { omitCallerVariables } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';
import { ensurePrivateDirectory, statIfExists } from '../util/files.ts';
import { getCurrentBuild } from '../util/installation.ts';
import { MINUTE, SECOND, SYSTEM_CLOCK } from '../util/time.ts';
import { createSupervisor } from './create-supervisor.ts';
import { serveHttp } from './http.ts';
import { serveSocket } from './socket.ts';

const LOCK_TIMEOUT_MS = MINUTE;
const MAX_LOG_BYTES = 5 * 2 ** 20;

/** Supervises a repository until it is stopped. Returns `false` immediately if another supervisor accepts calls. */
export async function runSupervisor(stateDirectory: string, cwd: string, handleReady: () => void): Promise<boolean> {
  const stopController = new AbortController();
  const stopSupervisor = (): void => stopController.abort();
  setMaxListeners(0, stopController.signal);
  const stopRequested = once(stopController.signal, 'abort');
  ensurePrivateDirectory(stateDirectory);
  if (!(await acquireLock(stateDirectory))) return false;
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, stopSupervisor);
  // Node ignores SIGXFSZ, so that a write past `ulimit -f` fails with EFBIG. execa adds and removes a listener for it
  // around each subprocess, which restores the fatal default action unless another listener remains.
  process.on('SIGXFSZ', () => {});
  deleteCallerVariables();

  const clock = SYSTEM_CLOCK;
  const log = openLog(stateDirectory);
  const commonDir = dirname(stateDirectory);
  const root = await resolveMainCheckout(commonDir, findCheckout(cwd));
  const store = await openStore(stateDirectory, { clock, onError: (err) => log.error({ err }, 'store error') });
  const { secret } = readAccessFile(stateDirectory);
  const startup = Promise.withResolvers<void>();
  const supervisor = createSupervisor({
    ...{ stateDirectory, commonDir, root, store, clock, log, secret, stopSupervisor },
    stopSignal: stopController.signal,
    modulesStarted: startup.promise,
  });
  // An uncaught error cannot corrupt the store, and exiting would leave the agents unsupervised.
  process.on('uncaughtException', (error) => log.error({ err: error }, 'uncaught error'));
  const isStateDirectoryUnchanged = pinDirectoryInode(stateDirectory);
  // The port is bound first, because `access.json` must be final before an agent is launched. Requests are not
  // dispatched until the modules have started.
  const closeHttp = await serveHttp(supervisor, secret);
  for (const module of supervisor.modules) await module.start?.();
  startup.resolve();
  const socketServer = await serveSocket(supervisor, isStateDirectoryUnchanged);
  const tickTimer = setInterval(() => {
    if (!isStateDirectoryUnchanged()) return stopSupervisor();
    void runInBackground(supervisor, 'recreate the socket', socketServer.ensureListening);
    for (const { tick } of supervisor.modules) if (tick) void runInBackground(supervisor, 'run a tick', tick);
  }, SECOND);
  log.info({ version: getCurrentBuild().version, notices: store.notices }, 'started');
  handleReady();

  await stopRequested;
  clearInterval(tickTimer);
  socketServer.close();
  // If the state directory was deleted, the modules are not stopped, because their writes would recreate the directory.
  if (!isStateDirectoryUnchanged()) return true;
  await supervisor.dispatcher.waitUntilIdle();
  closeHttp();
  for (const { stop } of supervisor.modules.toReversed())
    if (stop) await runInBackground(supervisor, 'stop a module', stop);
  await store.close();
  log.info('stopped');
  return true;
}

/**
 * Acquires the supervisor's file lock for the lifetime of the process. Returns `false` if another process holds the
 * lock and accepts connections. Waits if the lock holder is starting or stopping.
 */
async function acquireLock(stateDirectory: string): Promise<boolean> {
  const { tryLock } = await import('fs-native-extensions');
  const descriptor = openSync(getLockPath(stateDirectory), 'a', 0o600);
  let isLocked = false;
  const isDecided = await pollUntil(() => {
    isLocked = tryLock(descriptor);
    return isLocked || canConnect(getSocketPath(stateDirectory));
  }, LOCK_TIMEOUT_MS);
  if (!isDecided) {
    throw new ThrumError(
      'supervisor_stuck',
      `Process ${findRunningSupervisor(stateDirectory)?.pid} holds the supervisor's lock, but has accepted no connection for ${LOCK_TIMEOUT_MS / SECOND} s.`,
      'Run `thrum daemon stop`, then retry.',
    );
  }
  if (!isLocked) return false;
  const holder: LockHolder = {
    ...getProcessRef(process.pid),
    version: getCurrentBuild().version,
    home: stateDirectory,
  };
  ftruncateSync(descriptor);
  writeSync(descriptor, JSON.stringify(holder));
  return true;
}

function canConnect(socketPath: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(socketPath, () => {
      resolve(true);
      socket.destroy();
    }).on('error', () => resolve(false));
  });
}

/** Returns a logger that rotates its file and tolerates a full disk. pino's file stream does neither. */
function openLog(stateDirectory: string): Logger {
  const [rotatedPath, currentPath] = getLogPaths(stateDirectory);
  let byteCount = statIfExists(currentPath)?.size ?? 0;
  const writeLine = (line: string): void => {
    try {
      byteCount += line.length;
      if (byteCount > MAX_LOG_BYTES) {
        byteCount = line.length;
        renameSync(currentPath, rotatedPath);
      }
      appendFileSync(currentPath, line, { mode: 0o600 });
    } catch {
      // A failure to write the log cannot be logged.
    }
  };
  return pino({ base: { pid: process.pid }, timestamp: pino.stdTimeFunctions.isoTime }, { write: writeLine });
}

/**
 * Keeps `directory` open, so that its inode number, which names the socket, cannot be reused for another repository.
 * Returns a function that checks whether the path still refers to that inode.
 */
function pinDirectoryInode(directory: string): () => boolean {
  const { ino } = fstatSync(openSync(directory, 'r'));
  return () => statIfExists(directory)?.ino === ino;
}

/** Deletes the variables that `daemon run` inherits from a shell and that would redirect git, such as `GIT_DIR`. */
function deleteCallerVariables(): void {
  const retainedVariables = omitCallerVariables(process.env);
  for (const name of Object.keys(process.env)) if (!(name in retainedVariables)) delete process.env[name];
}
