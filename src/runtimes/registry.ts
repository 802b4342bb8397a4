// The list of runtimes, and their selection by name or by PATH.
import { z } from 'zod';
import { defineConfigSection } from '../framework/module.ts';
import { type Environment, findExecutable } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';
import { claudeRuntime } from './claude/adapter.ts';
import { codexRuntime } from './codex/adapter.ts';
import { geminiRuntime } from './gemini/adapter.ts';
import { opencodeRuntime } from './opencode/adapter.ts';
import { PERMISSION_MODES, type PermissionMode, type Runtime } from './runtime.ts';
import { createScriptedRuntime } from './scripted.ts';

/** The built-in adapters. Without a configured default, the first one on PATH is used. */
export const AGENT_CLIS: readonly Runtime[] = [claudeRuntime, opencodeRuntime, codexRuntime, geminiRuntime];

export const RUNTIME_HOME_VARIABLES: readonly string[] = AGENT_CLIS.flatMap(({ homeVariable }) => homeVariable ?? []);

export const runtimesConfigSection = defineConfigSection({
  runtime: z.string().min(1).optional(),
  runtimes: z
    .record(z.string(), z.strictObject({ command: z.array(z.string()).min(1), hooks: z.boolean().default(true) }))
    .default({}),
});

export type RuntimesConfig = z.output<typeof runtimesConfigSection>;

export function findRuntime(config: RuntimesConfig, name: string | null): Runtime | undefined {
  return listRuntimes(config).find((runtime) => runtime.name === name);
}

export function requireRuntime(config: RuntimesConfig, name: string): Runtime {
  const runtime = findRuntime(config, name);
  if (runtime) return runtime;
  throw new ThrumError(
    'unknown_runtime',
    `Runtime "${name}" is neither built in nor defined under "runtimes" in the config.`,
    `Choose from: ${formatRuntimeNames(config)}.`,
  );
}

/** Returns the name of the configured default runtime, or else of the first agent CLI in `searchPath`. */
export function resolveDefaultRuntime(config: RuntimesConfig, searchPath: string | undefined, cwd: string): string {
  const name = config.runtime ?? AGENT_CLIS.find((runtime) => findProgram(runtime, searchPath, cwd))?.name;
  if (name) return name;
  throw new ThrumError(
    'no_runtime',
    `No agent CLI is on PATH, and the config sets no "runtime". Expected one of: ${formatRuntimeNames(config)}.`,
    'Install an agent CLI, or specify a runtime with --runtime. `--runtime scripted` needs no model.',
  );
}

/** Returns the names of the runtimes whose program is in `searchPath`. */
export function listInstalledRuntimes(config: RuntimesConfig, searchPath: string | undefined, cwd: string): string[] {
  return listRuntimes(config).flatMap((runtime) => (findProgram(runtime, searchPath, cwd) ? [runtime.name] : []));
}

/** Returns the absolute path of the program of `runtime`. Throws `runtime_missing` if it is not in `searchPath`. */
export function requireProgram(runtime: Runtime, searchPath: string | undefined, cwd: string): string {
  const program = findProgram(runtime, searchPath, cwd);
  if (program) return program;
  throw new ThrumError(
    'runtime_missing',
    `Cannot start runtime ${runtime.name}: its program "${runtime.command[0]}" was not found on PATH.`,
    'Install the program, or specify another runtime with --runtime.',
  );
}

/**
 * Returns the arguments that select `mode` in `runtime`. Throws `unknown_mode` if an agent CLI has no equivalent.
 * A custom runtime gets no arguments, because it reads the mode from an environment variable.
 */
export function getPermissionArgs(runtime: Runtime, mode: PermissionMode | null | undefined): readonly string[] {
  const args = mode && runtime.planLaunch ? runtime.permissionModes?.[mode] : [];
  if (args) return args;
  const supportedModes = Object.keys(runtime.permissionModes ?? {}).join(', ') || 'none';
  throw new ThrumError(
    'unknown_mode',
    `Runtime ${runtime.name} does not support the permission mode "${mode}".`,
    `Supported modes: ${supportedModes}.`,
  );
}

/**
 * Returns whether an agent with `callerMode` may start an agent with `requestedMode`. `null` means the user's own
 * setting in the runtime, which thrum cannot read and which can be any mode from `manual` up.
 */
export function canGrantMode(callerMode: PermissionMode | null, requestedMode: PermissionMode | null): boolean {
  if (requestedMode === null) return callerMode === null || callerMode === 'bypassPermissions';
  return PERMISSION_MODES.indexOf(requestedMode) <= PERMISSION_MODES.indexOf(callerMode ?? 'manual');
}

/** Returns the directories in which any agent CLI keeps temporary files for `worktree`. */
export function listRuntimeTemporaryDirectories(worktree: string, env: Environment): string[] {
  return AGENT_CLIS.flatMap((runtime) => runtime.listTemporaryDirectories?.(worktree, env) ?? []);
}

function findProgram({ command }: Runtime, searchPath: string | undefined, cwd: string): string | undefined {
  return findExecutable(command[0] ?? '', searchPath, cwd);
}

/** Lists the custom runtimes first, so that one of them can override a built-in name. */
function listRuntimes({ runtimes }: RuntimesConfig): Runtime[] {
  const customRuntimes = Object.entries(runtimes).map(([name, definition]) => ({ name, ...definition }));
  return [...customRuntimes, ...AGENT_CLIS, createScriptedRuntime()];
}

function formatRuntimeNames(config: RuntimesConfig): string {
  return [...new Set(listRuntimes(config).map(({ name }) => name))].join(', ');
}
