import { z } from 'zod';
import { type Call, createInternalCall } from '../framework/call.ts';
import { type CoreDependencies, runInBackground } from '../framework/dependencies.ts';
import { defineEvent } from '../framework/module.ts';
import { removeStaleRefLocks } from '../git/git-directory.ts';
import { listTreeProcesses, terminateProcessTree } from '../processes/terminate.ts';
import type { Table } from '../store/table.ts';
import type { Transaction } from '../store/transaction.ts';
import { KeyedQueue } from '../util/async.ts';
import type { Environment } from '../util/environment.ts';
import { deserializeError, serializeError } from '../util/errors.ts';
import { generateId } from '../util/ids.ts';
import { getTimestamp, SECOND } from '../util/time.ts';

interface IntentRecord<Data = unknown> {
  /** The resource that the operation uses exclusively, such as `worktree:<path>`. It is also the row id. */
  resource: string;
  kind: string;
  /** The value of `MARKER_VARIABLE` in the environment of each process that the operation starts. */
  marker: string;
  startedAt: string;
  data: Data;
}

/** The handle through which an operation reads and updates its stored intent. */
export interface Intent<Data> {
  readonly data: Data;
  /** Variables to add to each child process, so that recovery can find and terminate the process. */
  readonly env: Environment;
  /** Merges `patch` into `data` as part of `transaction`. */
  stage(transaction: Transaction, patch: Partial<Data>): void;
  /** Merges `patch` into `data`, and calls `write` with the same transaction. */
  update(patch: Partial<Data>, write?: (transaction: Transaction) => void): void;
}

export interface Recovery<Result = unknown> {
  outcome: 'finished' | 'undone';
  /** A sentence that is appended to the recovery notice. */
  detail?: string;
  /** The value that the operation would have returned. */
  result?: Result;
}

/** The stored name of one kind of intent, with the types of its data and its result. */
export interface IntentKind<Data, Result = unknown> {
  kind: string;
  /** Exists only for type inference, and is never set. */
  types?: { data: Data; result: Result };
}

export interface IntentType<Data = unknown, Result = unknown> extends IntentKind<Data, Result> {
  /** Returns the operation and its subject as a noun phrase, such as `landing of api`. */
  describe(data: Data): string;
  /** Runs `task` with the locks that callers of `runWithIntent` hold. Only a background recovery uses it. */
  runWithLocks?(data: Data, task: () => Promise<void>): Promise<void>;
  /**
   * Finishes or undoes the operation. Must be idempotent, because a recovery can also be interrupted. `error` is the
   * operation's error, or `undefined` after a crash.
   */
  recover(call: Call, intent: Intent<Data>, error?: unknown): Promise<Recovery<Result>>;
}

interface FinishedOperation<Data = unknown, Result = unknown> {
  data: Data;
  result: Result | undefined;
}

const MARKER_VARIABLE = 'THRUM_OPERATION';
const RETRY_INTERVAL_MS = 5 * SECOND;

export const operationRecoveredEvent = defineEvent(
  'operation.recovered',
  'An operation that a crash or a full disk interrupted is finished or undone',
  { kind: z.string(), outcome: z.enum(['finished', 'undone']), message: z.string() },
);

export function defineIntentKind<Data, Result = unknown>(kind: string): IntentKind<Data, Result> {
  return { kind };
}

/** Terminates each process that has the `env` of `intent`, such as a git command that outlived its supervisor. */
export async function endIntentProcesses({ env }: Intent<unknown>): Promise<void> {
  const processTree = { root: null, marker: `${MARKER_VARIABLE}=${env[MARKER_VARIABLE]}`, excludedPids: [process.pid] };
  await terminateProcessTree(processTree, listTreeProcesses(processTree));
}

/**
 * Stores the intents of running operations, and recovers the intents of interrupted operations. Each resource has at
 * most one intent.
 */
export class IntentLog {
  readonly #core: CoreDependencies;
  readonly #intentTable: Table<IntentRecord>;
  readonly #typesByKind = new Map<string, IntentType>();
  readonly #resourceLocks = new KeyedQueue();
  /** By resource, the last failed recovery. `retryAtMs` is a `performance.now()` value. */
  readonly #failures = new Map<string, { message: string; retryAtMs: number }>();
  /** By resource, the operation that recovery finished. The next operation on the resource clears it. */
  readonly #finishedOperations = new Map<string, FinishedOperation>();

  constructor(core: CoreDependencies) {
    this.#core = core;
    this.#intentTable = core.store.openTable<IntentRecord>('intents');
  }

  registerType<Data, Result>(type: IntentType<Data, Result>): void {
    this.#typesByKind.set(type.kind, type);
  }

  /**
   * Stores an intent with `data`, runs `task`, and deletes the intent, all under the lock of `resource`. If `task`
   * throws, the intent is recovered before the error is rethrown.
   */
  runWithIntent<Data, Result>(
    call: Call,
    { kind }: IntentKind<Data>,
    resource: string,
    data: NoInfer<Data>,
    task: (intent: Intent<Data>) => Promise<Result>,
  ): Promise<Result> {
    const { store } = this.#core;
    return this.#resourceLocks.run(resource, async () => {
      await this.#recoverIntent(call, resource);
      this.#finishedOperations.delete(resource);
      store.transact((transaction) => this.putIntent(transaction, kind, resource, data));
      const result = await task(this.#openIntent(resource)).catch((error) =>
        this.#recoverAndRethrow(call, resource, error),
      );
      // If the deletion fails on a full disk, a later recovery finds the operation complete and deletes the row.
      await runInBackground(this.#core, 'delete an intent', () =>
        store.transact((transaction) => this.#intentTable.delete(transaction, resource)),
      );
      return result;
    });
  }

  /** Finishes or undoes an interrupted operation on `resource`, so that the caller sees a consistent state. */
  async recoverResource(call: Call, resource: string): Promise<void> {
    if (!this.#intentTable.has(resource)) return;
    await this.#resourceLocks.run(resource, () => this.#recoverIntent(call, resource));
  }

  /** Recovers each intent whose resource is not locked, unless its recovery failed within `RETRY_INTERVAL_MS`. */
  async recoverAllIntents(): Promise<void> {
    // Newest first, because a nested operation starts after the operation that contains it.
    for (const { resource, kind, data } of this.#intentTable.list().toReversed()) {
      const retryAtMs = this.#failures.get(resource)?.retryAtMs ?? 0;
      if (this.isResourceBusy(resource) || performance.now() < retryAtMs) continue;
      const runRecovery = (): Promise<void> =>
        this.recoverResource(createInternalCall(this.#core, 'recovery'), resource);
      await runInBackground(
        this.#core,
        `recover the ${kind} intent on ${resource}`,
        () => this.#requireType(kind).runWithLocks?.(data, runRecovery) ?? runRecovery(),
      );
    }
  }

  /** Returns the operation on `resource` that recovery finished, so that the caller's retry can report success. */
  findFinishedOperation<Data, Result>(
    _kind: IntentKind<Data, Result>,
    resource: string,
  ): FinishedOperation<Data, Result> | undefined {
    return this.#finishedOperations.get(resource) as FinishedOperation<Data, Result> | undefined;
  }

  findIntentKind(resource: string): string | undefined {
    return this.#intentTable.get(resource)?.kind;
  }

  isResourceBusy(resource: string): boolean {
    return this.#resourceLocks.isBusy(resource);
  }

  /** Returns, by resource, the error message of each interrupted operation whose last recovery failed. */
  listRecoveryFailures(): Map<string, string> {
    return new Map(Array.from(this.#failures, ([resource, { message }]) => [resource, message]));
  }

  putIntent(transaction: Transaction, kind: string, resource: string, data: unknown): void {
    const startedAt = getTimestamp(this.#core.clock);
    this.#intentTable.put(transaction, resource, { resource, kind, marker: generateId(), startedAt, data });
  }

  /**
   * Deletes every intent without recovering it. In a copied repository, the intents refer to the original repository's
   * files.
   */
  deleteAllIntents(transaction: Transaction): void {
    for (const resource of this.#intentTable.listIds()) this.#intentTable.delete(transaction, resource);
  }

  waitUntilIdle(): Promise<void> {
    return this.#resourceLocks.waitUntilIdle();
  }

  async #recoverAndRethrow(call: Call, resource: string, error: unknown): Promise<never> {
    const messageSuffix = await this.#recoverIntent(call, resource, error).catch(
      () => 'The operation is on record, and thrum retries its recovery until it is finished or undone.',
    );
    if (!messageSuffix) throw error;
    const body = serializeError(error);
    throw deserializeError({ ...body, message: `${body.message}\n${messageSuffix}` });
  }

  /**
   * Recovers the intent on `resource`, if there is one. With `error`, returns the text to append to that error's
   * message. Without `error`, reports the outcome as a notice and an event. The caller holds the lock of `resource`.
   */
  async #recoverIntent(call: Call, resource: string, error?: unknown): Promise<string | undefined> {
    const { store, commonDir } = this.#core;
    const record = this.#intentTable.get(resource);
    if (!record) return undefined;
    const type = this.#requireType(record.kind);
    const messagePrefix = `The ${type.describe(record.data)} was interrupted`;
    try {
      const intent = this.#openIntent(resource);
      await endIntentProcesses(intent);
      if (!error) await removeStaleRefLocks(commonDir, Date.parse(record.startedAt));
      const { outcome, detail, result } = await type.recover(call, intent, error);
      const { data } = intent;
      const message = `${messagePrefix}, and is ${outcome}.${detail ? ` ${detail}` : ''}`;
      store.transact((transaction) => {
        this.#intentTable.delete(transaction, resource);
        if (!error) transaction.emit(operationRecoveredEvent, { kind: record.kind, outcome, message });
      });
      this.#failures.delete(resource);
      if (outcome === 'finished') this.#finishedOperations.set(resource, { data, result });
      if (error) return outcome === 'finished' && result !== undefined ? message : detail;
      store.notices.push(message);
      call.report(message);
      return undefined;
    } catch (recoveryError) {
      const body = serializeError(recoveryError);
      const message = `${messagePrefix}, and its recovery failed and will be retried: ${body.message}`;
      this.#failures.set(resource, { message, retryAtMs: performance.now() + RETRY_INTERVAL_MS });
      throw deserializeError({ ...body, message });
    }
  }

  #openIntent<Data>(resource: string): Intent<Data> {
    const getRecord = (): IntentRecord<Data> => this.#intentTable.get(resource) as IntentRecord<Data>;
    const stagePatch = (transaction: Transaction, patch: Partial<Data>): void =>
      this.#intentTable.put(transaction, resource, { ...getRecord(), data: { ...getRecord().data, ...patch } });
    return {
      get data() {
        return getRecord().data;
      },
      env: { [MARKER_VARIABLE]: getRecord().marker },
      stage: stagePatch,
      update: (patch, write) =>
        this.#core.store.transact((transaction) => {
          stagePatch(transaction, patch);
          write?.(transaction);
        }),
    };
  }

  #requireType(kind: string): IntentType {
    const type = this.#typesByKind.get(kind);
    if (type) return type;
    const knownKinds = [...this.#typesByKind.keys()].join(', ');
    throw new Error(`The store has an intent of kind "${kind}"; expected one of: ${knownKinds}.`);
  }
}
