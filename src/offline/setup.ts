// `thrum init`, and the confirmation prompt of `thrum install`.
import { copyFileSync, existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { z } from 'zod';
import { defineLocalCommand, getStateDirectory, type LocalCall, requestConfirmation } from '../client/local-command.ts';
import { runForJson } from '../client/socket-client.ts';
import { getConfigPath, locateConfigDirectory } from '../config/index.ts';
import { defineFlag } from '../framework/inputs.ts';
import { findCheckout } from '../git/locate.ts';
import { resolveMainCheckout } from '../git/repository.ts';
import { formatInstallPlan, type InstallResult, installOperation } from '../install/index.ts';
import { AGENT_CLIS, listPendingFiles, readSlashCommands, type SetupFile, writeSetupFile } from '../runtimes/index.ts';
import { OPERATIONS } from '../supervisor/index.ts';
import { LAUNCH_ID_VARIABLE } from '../util/environment.ts';
import { createUsageError, ThrumError } from '../util/errors.ts';
import { isInside } from '../util/files.ts';
import { getPackagePath } from '../util/installation.ts';
import { formatCount } from '../util/text.ts';

export const initCommand = defineLocalCommand({
  name: 'init',
  group: 'setup',
  summary: 'Write a commented thrum.config.ts (optional), or set up a runtime',
  example: 'thrum init --runtime codex',
  input: z.object({
    runtime: z.string().optional().describe("show the one-time change to this runtime's config, and ask to apply it"),
    yes: defineFlag('apply that change without asking'),
  }),
  output: () =>
    z.union([
      z.object({ path: z.string(), created: z.boolean() }),
      z.object({ runtime: z.string(), written: z.array(z.string()) }),
    ]),
  run: async (call, { runtime, yes }) => {
    if (runtime !== undefined) return { runtime, written: await setUpRuntime(call, runtime, yes) };
    if (yes) throw createUsageError('--yes requires --runtime.', 'init');
    return createConfigFile(call);
  },
  format: (output) => {
    if ('path' in output) {
      return output.created ? `Wrote ${output.path}.` : `${output.path} already exists, and was not changed.`;
    }
    const { runtime, written } = output;
    const outcome =
      written.length > 0 ? `Wrote ${formatCount(written.length, 'file')}.` : `${runtime} needs no change.`;
    return `${outcome} Start an agent with \`thrum tmux start --runtime ${runtime}\`.`;
  },
});

/** Runs `install` on a terminal: prints the plan, and applies it if the user confirms. */
export const installWrapper = defineLocalCommand({
  ...installOperation,
  run: async (call, { runtime: runtimeNames }) => {
    const argv = ['install', ...runtimeNames.flatMap((name) => ['--runtime', name])];
    const plan = await runForJson<InstallResult>(call, argv);
    if (!plan.pending) return plan;
    call.io.err(`${formatInstallPlan(plan)}\n\n`);
    return (await requestConfirmation('Write this?')) ? runForJson<InstallResult>(call, [...argv, '--yes']) : plan;
  },
  format: (result, style, input) =>
    result.pending ? 'Nothing was written.' : installOperation.format(result, style, input),
});

async function createConfigFile(call: LocalCall): Promise<{ path: string; created: boolean }> {
  const stateDirectory = getStateDirectory(call);
  const checkout = findCheckout(call.cwd);
  const root = await resolveMainCheckout(dirname(stateDirectory), checkout);
  const configDirectory = await locateConfigDirectory(root, stateDirectory);
  // In a bare repository whose default branch has no worktree, `configDirectory` is a copy in the state directory.
  const path = getConfigPath(isInside(configDirectory, stateDirectory) ? (checkout?.root ?? root) : configDirectory);
  const created = !existsSync(path);
  if (created) copyFileSync(getPackagePath('templates', 'thrum.config.ts'), path);
  return { path, created };
}

/**
 * Prints the change that the runtime `runtimeName` needs in the user's own config, and applies it if `isConfirmed` or
 * if the user confirms. Returns the paths that it wrote.
 */
async function setUpRuntime(call: LocalCall, runtimeName: string, isConfirmed: boolean): Promise<string[]> {
  const runtime = AGENT_CLIS.find(({ name }) => name === runtimeName);
  if (!runtime) {
    const hint = `Choose from: ${AGENT_CLIS.map(({ name }) => name).join(', ')}.`;
    throw new ThrumError('unknown_runtime', `There is no agent CLI "${runtimeName}" to set up.`, hint);
  }
  if (call.env[LAUNCH_ID_VARIABLE]) {
    const message = `Only the operator may change the config of runtime "${runtimeName}"; the caller is an agent.`;
    throw new ThrumError('operator_only', message, 'Ask the operator to run this command.');
  }
  const request = {
    environment: call.env,
    preApprovedOperations: OPERATIONS.flatMap(({ preApproved, name, aliases = [] }) =>
      preApproved ? [name, ...aliases] : [],
    ),
    slashCommands: readSlashCommands(),
  };
  const setup = runtime.describeSetup?.(request);
  const plannedFiles = setup ? listPendingFiles(setup) : [];
  if (!setup || plannedFiles.length === 0) return [];
  call.io.err(
    `${formatSetupFiles(plannedFiles)}\n${setup.effect}\nthrum keeps its own files up to date as it starts agents.\n`,
  );
  if (!isConfirmed && !(call.terminal.input && (await requestConfirmation('Make this change?')))) {
    throw new ThrumError(
      'not_confirmed',
      `Nothing was changed: the setup of runtime "${runtimeName}" was not confirmed.`,
      `\`thrum init --runtime ${runtimeName} --yes\` makes the change.`,
    );
  }
  // The files are computed again, because the user's config can change while the prompt is open.
  const files = listPendingFiles(runtime.describeSetup?.(request) ?? setup);
  for (const file of files) writeSetupFile(file);
  return files.map(({ path }) => path);
}

/** Returns the content of `files`. Slash commands are only counted, because their text would dominate the output. */
function formatSetupFiles(files: readonly SetupFile[]): string {
  const blocks = files
    .filter(({ isCommand }) => !isCommand)
    .map(
      ({ path, content, addition }) =>
        `${addition ? 'Add to' : 'Write'} ${path}:\n${(addition ?? content).trimEnd().replace(/^/gm, '    ')}\n`,
    );
  const commandFiles = files.filter(({ isCommand }) => isCommand);
  if (commandFiles[0]) {
    blocks.push(
      `Write ${formatCount(commandFiles.length, 'file')} for the commands in ${getPackagePath('commands')}, such as ${commandFiles[0].path}.\n`,
    );
  }
  return blocks.join('\n');
}
