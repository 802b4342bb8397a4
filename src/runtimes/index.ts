// Adapters for agent CLIs, as plain data and functions: launch arguments, hook payloads and screen classification.
// To add a runtime, create a directory with its adapter and list that in `AGENT_CLIS` (registry.ts).
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { createModule, type Module, type ModuleDefinition } from '../framework/module.ts';
import type { Environment } from '../util/environment.ts';
import { memoizeValue } from '../util/memoize.ts';
import { parsePlainHook } from './hook-formats.ts';
import {
  findRuntime,
  listInstalledRuntimes,
  type RuntimesConfig,
  requireRuntime,
  resolveDefaultRuntime,
} from './registry.ts';
import type { LaunchOptions, LaunchPlan, Runtime, RuntimeEvent, SlashCommand } from './runtime.ts';
import { readSlashCommands, requireSetup } from './setup.ts';

export { parseStandardHookPayload, STANDARD_HOOK_OUTPUT_LIMIT } from './claude/hooks.ts';
export { formatStandardHookAnswer, PLAIN_HOOKS } from './hook-formats.ts';
export {
  AGENT_CLIS,
  canGrantMode,
  getPermissionArgs,
  listInstalledRuntimes,
  listRuntimeTemporaryDirectories,
  RUNTIME_HOME_VARIABLES,
  type RuntimesConfig,
  requireProgram,
  resolveDefaultRuntime,
  runtimesConfigSection,
} from './registry.ts';
export * from './runtime.ts';
export { getUndimmedLines, parseCursorLine } from './screen.ts';
export { listPendingFiles, readSlashCommands, writeSetupFile } from './setup.ts';

export interface RuntimesDependencies extends Pick<CoreDependencies, 'clock'> {
  config: ConfigReader<RuntimesConfig>;
  /** The name and the aliases of each operation that a runtime may run without a permission dialog. */
  preApprovedOperations: readonly string[];
}

/** One invocation of `thrum hook`. */
export interface HookCall {
  /** One of `PLAIN_HOOKS`, or `native` for the runtime's own payload format. */
  name: string;
  payload: string;
  launchDirectory: string | undefined;
  env?: Environment | undefined;
}

export interface Runtimes {
  module: Module;
  findRuntime(name: string | null): Runtime | undefined;
  requireRuntime(name: string): Runtime;
  resolveDefaultRuntime(searchPath: string | undefined, cwd: string): string;
  listInstalledRuntimes(searchPath: string | undefined, cwd: string): string[];
  listSlashCommands(): readonly SlashCommand[];
  /** Throws `runtime_not_set_up` if `runtime` needs a setup that the user has not confirmed. */
  requireSetup(runtime: Runtime, environment: Environment): void;
  /** Writes the files for one launch of `runtime`. Returns `undefined` for a runtime that takes no launch config. */
  planLaunch(runtime: Runtime, options: LaunchOptions): LaunchPlan | undefined;
  /** Returns the event that `hook` reports for an agent on `runtimeName`, or `undefined` if it reports none. */
  parseHookEvent(runtimeName: string | null, hook: HookCall): RuntimeEvent | undefined;
}

export const runtimesDefinition: ModuleDefinition<RuntimesDependencies> = {};

export function createRuntimes(dependencies: RuntimesDependencies): Runtimes {
  const { config, clock, preApprovedOperations } = dependencies;
  const listSlashCommands = memoizeValue(readSlashCommands);
  return {
    module: createModule(runtimesDefinition, dependencies),
    findRuntime: (name) => findRuntime(config.current, name),
    requireRuntime: (name) => requireRuntime(config.current, name),
    resolveDefaultRuntime: (searchPath, cwd) => resolveDefaultRuntime(config.current, searchPath, cwd),
    listInstalledRuntimes: (searchPath, cwd) => listInstalledRuntimes(config.current, searchPath, cwd),
    listSlashCommands,
    requireSetup: (runtime, environment) =>
      runtime.describeSetup &&
      requireSetup(runtime, { environment, preApprovedOperations, slashCommands: listSlashCommands() }),
    planLaunch: (runtime, options) =>
      runtime.planLaunch?.({
        ...options,
        preApprovedOperations,
        slashCommands: listSlashCommands(),
        nowMs: clock.now(),
      }),
    parseHookEvent: (runtimeName, { name, payload, launchDirectory, env }) => {
      if (name !== 'native') return parsePlainHook(name, payload);
      const source = { launchDirectory, env, nowMs: clock.now() };
      return findRuntime(config.current, runtimeName)?.parseHookPayload?.(JSON.parse(payload), source);
    },
  };
}
