import type { Agents } from '../agents/index.ts';
import type { Cluster } from '../cluster/index.ts';
import type { ConfigSource } from '../config/index.ts';
import { type Call, QueuedError, requireAccess } from '../framework/call.ts';
import { CommandTable } from '../framework/command-line.ts';
import type { CommandResult } from '../framework/command-output.ts';
import type { CoreDependencies } from '../framework/dependencies.ts';
import { parseInput } from '../framework/inputs.ts';
import type { Module } from '../framework/module.ts';
import { type BoundOperation, buildInputJsonSchema, type OperationRegistry } from '../framework/operation.ts';
import type { Notifications } from '../notifications/index.ts';
import { omitCallerVariables } from '../util/environment.ts';
import { getErrorMessage, ThrumError } from '../util/errors.ts';

/** The dependencies of the transports: the unix socket, HTTP and the feed. */
export interface ServerContext extends CoreDependencies {
  agents: Agents;
  notifications: Pick<Notifications, 'recordDeniedTool'>;
  dispatcher: Dispatcher;
  /** Resolves when every module has started. A transport must not dispatch a call before that. */
  modulesStarted: Promise<void>;
  stopSupervisor(): void;
}

interface DispatcherDependencies extends Pick<CoreDependencies, 'log'> {
  config: Pick<ConfigSource<unknown>, 'refresh'>;
  modules: readonly Module[];
  cluster: Pick<Cluster, 'forwardCall'>;
}

/** Runs operations for every transport: validates the input, checks access, reloads the config and routes the call. */
export class Dispatcher implements OperationRegistry {
  readonly commands: CommandTable<BoundOperation>;
  readonly #dependencies: DispatcherDependencies;
  readonly #activeCalls = new Set<Promise<unknown>>();

  constructor(dependencies: DispatcherDependencies) {
    this.#dependencies = dependencies;
    const operations = dependencies.modules.flatMap((module) => module.operations);
    this.commands = new CommandTable(operations, buildInputJsonSchema);
  }

  findOperation(name: string): BoundOperation | undefined {
    return this.commands.specs.find((operation) => operation.name === name);
  }

  async dispatchCall(call: Call, operation: BoundOperation, rawInput: unknown): Promise<CommandResult> {
    const result = this.#runOperation(call, operation, rawInput);
    this.#activeCalls.add(result);
    try {
      return await result;
    } catch (error) {
      if (!(error instanceof ThrumError))
        this.#dependencies.log.error({ err: error, op: operation.name }, 'operation failed');
      throw error;
    } finally {
      this.#activeCalls.delete(result);
    }
  }

  /** Resolves one event-loop iteration after the last call has ended, when its response has been written. */
  async waitUntilIdle(): Promise<void> {
    while (this.#activeCalls.size > 0) await Promise.allSettled(this.#activeCalls);
    await new Promise(setImmediate);
  }

  async #runOperation(call: Call, operation: BoundOperation, rawInput: unknown): Promise<CommandResult> {
    const { config, modules, cluster } = this.#dependencies;
    const input = parseInput(operation.name, operation.input, rawInput);
    requireAccess(call, operation.access, operation.name);
    if (call.caller.kind === 'operator' && call.caller.env) {
      await config.refresh(omitCallerVariables(call.caller.env)).catch((error) => {
        if (!operation.allowInvalidConfig) throw error;
        call.report(`Using the last valid config. ${getErrorMessage(error)}`);
      });
    }
    for (const module of modules) if (module.beforeCall) await module.beforeCall(call);
    try {
      const remoteOutput = cluster.forwardCall(call, operation, rawInput as Record<string, unknown>);
      return { input, output: await (remoteOutput ?? operation.run(call, input)) };
    } catch (error) {
      if (!(error instanceof QueuedError)) throw error;
      const message = `${error.message} ${error.hint}`;
      return { input, output: { status: 'queued', queued: true, ...error.details, message }, queuedMessage: message };
    }
  }
}
