import { type ChildProcess, fork } from 'node:child_process';
import { join } from 'node:path';
import type { CoreDependencies } from '../framework/dependencies.ts';
import { ThrumError } from '../util/errors.ts';
import { getPackagePath } from '../util/installation.ts';
import { getLastLines } from '../util/text.ts';
import { MINUTE } from '../util/time.ts';
import type { MapperMode, MapperRequest, MapperResponse, MapQuery, MapResult } from './schemas.ts';

type RequestOutcome = MapperResponse | { crash: string };

interface MapperProcess {
  child: ChildProcess;
  pendingRequests: Map<number, (outcome: RequestOutcome) => void>;
  /** The worktrees for which the process has returned a result, and so has a map in memory. */
  warmWorktrees: Set<string>;
  idleTimer: NodeJS.Timeout;
}

const IDLE_TIMEOUT_MS = 15 * MINUTE;
/** Each retry after a crash identifies and skips one more file that crashes the parser. */
const MAX_ATTEMPT_COUNT = 5;
const MAX_STDERR_LENGTH = 2000;

/**
 * Sends queries to the mapper process, which is started on first use and killed after `IDLE_TIMEOUT_MS` without a
 * query.
 */
export class MapperClient {
  readonly #cacheDirectory: string;
  readonly #stopSignal: AbortSignal;
  #process: MapperProcess | undefined;
  #lastRequestId = 0;

  constructor({ stateDirectory, stopSignal }: Pick<CoreDependencies, 'stateDirectory' | 'stopSignal'>) {
    this.#cacheDirectory = join(stateDirectory, 'repomap');
    this.#stopSignal = stopSignal;
  }

  /** Returns the result of `query` for the current state of its worktree. Retries if the process crashes. */
  async runQuery(query: MapQuery): Promise<MapResult> {
    for (let attempt = 1; ; attempt++) {
      this.#process ??= this.#startProcess(attempt > 1 ? 'isolate-crashes' : 'concurrent');
      const { child, pendingRequests, warmWorktrees, idleTimer } = this.#process;
      const request: MapperRequest = { id: ++this.#lastRequestId, query };
      idleTimer.refresh();
      const outcome = await new Promise<RequestOutcome>((resolve) => {
        pendingRequests.set(request.id, resolve);
        // A send error is ignored, because the `close` event follows and resolves the request as a crash.
        child.send(request, () => {});
      });
      pendingRequests.delete(request.id);
      if ('result' in outcome) {
        warmWorktrees.add(query.worktree);
        return outcome.result;
      }
      if ('error' in outcome || attempt === MAX_ATTEMPT_COUNT || this.#stopSignal.aborted) {
        throw new ThrumError(
          'map_failed',
          `Cannot build the repo map of ${query.worktree}: ${'error' in outcome ? outcome.error : outcome.crash}`,
          'Fix that error, and run the command again.',
        );
      }
    }
  }

  /** Returns whether the map of `worktree` is in memory, so that a query for it is incremental. */
  isWarm(worktree: string): boolean {
    return this.#process?.warmWorktrees.has(worktree) ?? false;
  }

  #startProcess(mode: MapperMode): MapperProcess {
    const child = fork(getPackagePath('dist', 'mapper.cjs'), [this.#cacheDirectory, mode], {
      execArgv: ['--no-warnings'],
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    const pendingRequests: MapperProcess['pendingRequests'] = new Map();
    let stderrTail = '';
    const releaseProcess = (): void => {
      if (this.#process?.child === child) this.#process = undefined;
    };
    const killProcess = (): void => {
      child.kill('SIGKILL');
      releaseProcess();
    };
    const idleTimer = setTimeout(
      () => (pendingRequests.size > 0 ? idleTimer.refresh() : killProcess()),
      IDLE_TIMEOUT_MS,
    );
    const handleExit = (cause: string): void => {
      clearTimeout(idleTimer);
      this.#stopSignal.removeEventListener('abort', killProcess);
      releaseProcess();
      const crash = `${cause} ${getLastLines(stderrTail, 8)}`.trim();
      for (const resolve of pendingRequests.values()) resolve({ crash });
    };
    idleTimer.unref();
    // The supervisor waits for running calls before it stops modules, so the mapper is killed on `stopSignal`.
    // Otherwise a pending query would delay the shutdown.
    this.#stopSignal.addEventListener('abort', killProcess);
    child.stderr?.on('data', (chunk) => {
      stderrTail = `${stderrTail}${chunk}`.slice(-MAX_STDERR_LENGTH);
    });
    child.on('message', (response: MapperResponse) => pendingRequests.get(response.id)?.(response));
    child.on('error', ({ message }) => handleExit(message));
    child.on('close', (code, signal) => handleExit(`the mapper process ended with ${signal ?? `exit code ${code}`}.`));
    return { child, pendingRequests, warmWorktrees: new Set(), idleTimer };
  }
}
