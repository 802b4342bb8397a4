// `thrum doctor`. Each check returns a description of what it found, or throws an error whose hint describes the fix.
import { readdirSync, statfsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { z } from 'zod';
import { formatPtyRepairHint, loadPty } from '../agents/terminal/index.ts';
import { defineLocalCommand, getStateDirectory, type LocalCall } from '../client/local-command.ts';
import { formatServiceFile, getServicePaths } from '../client/login-service.ts';
import { locateConfigDirectory, readConfig } from '../config/index.ts';
import { findCheckout } from '../git/locate.ts';
import { resolveMainCheckout } from '../git/repository.ts';
import { findRunningSupervisor } from '../protocol/lock-holder.ts';
import { listInstalledRuntimes, resolveDefaultRuntime } from '../runtimes/index.ts';
import { recoverStore } from '../store/recover.ts';
import { type Config, configSchema } from '../supervisor/index.ts';
import type { Awaitable } from '../util/async.ts';
import { formatByteCount, measureDiskUsage } from '../util/disk.ts';
import { type Environment, LAUNCH_ID_VARIABLE, omitCallerVariables } from '../util/environment.ts';
import { ignoreMissingFile, serializeError, ThrumError } from '../util/errors.ts';
import { readTextIfExists } from '../util/files.ts';
import { getPackagePath } from '../util/installation.ts';
import { formatTable } from '../util/table.ts';
import { formatSingleLine } from '../util/text.ts';
import type { TrashEntry } from '../worktrees/index.ts';

const VERSION_TIMEOUT_MS = 5000;

const checkResultSchema = z.object({
  name: z.string(),
  ok: z.boolean(),
  detail: z.string(),
  warning: z.boolean().optional().describe('an optional check failed; `ok` stays true and the exit code stays 0'),
});

type CheckResult = z.output<typeof checkResultSchema>;

export const doctorCommand = defineLocalCommand({
  name: 'doctor',
  group: 'maintain',
  summary: 'Check tmux, git, runtimes, config, store and disk use',
  example: 'thrum doctor',
  input: z.object({}),
  output: () => z.object({ ok: z.boolean(), checks: z.array(checkResultSchema) }),
  run: async (call) => {
    let config = configSchema.parse({});
    const checks = [
      await runCheck('tmux', () => checkVersion('tmux', '-V', '3.2')),
      await runCheck('git', () => checkVersion('git', '--version', '2.33')),
      await runCheck('config', async () => {
        config = await loadConfig(call);
        return call.env[LAUNCH_ID_VARIABLE] ? 'as last read for the operator; an agent does not run the file' : 'valid';
      }),
      await runCheck('runtimes', () => checkRuntimes(call, config)),
      await runCheck('store', () => checkStore(getStateDirectory(call))),
      await runOptionalCheck('disk', () => describeDiskUsage(getStateDirectory(call))),
      await runOptionalCheck('terminal', checkTerminal),
      await runOptionalCheck('service', () => checkService(call.env)),
    ];
    return { ok: checks.every(({ ok }) => ok), checks };
  },
  format: ({ checks }, { colorize }) =>
    formatTable(
      checks.map(({ name, ok, detail, warning }) => {
        if (warning) return [colorize('yellow', 'warn'), name, detail];
        return [ok ? colorize('green', 'ok') : colorize('red', 'FAIL'), name, detail];
      }),
    ),
  getExitCode: ({ ok }) => (ok ? 0 : 1),
});

async function runCheck(name: string, check: () => Awaitable<string>): Promise<CheckResult> {
  try {
    return { name, ok: true, detail: await check() };
  } catch (error) {
    const { message, hint } = serializeError(error);
    return { name, ok: false, detail: formatSingleLine(`${message} ${hint}`, 1000) };
  }
}

async function runOptionalCheck(name: string, check: () => Awaitable<string>): Promise<CheckResult> {
  const result = await runCheck(name, check);
  return result.ok ? result : { ...result, ok: true, warning: true };
}

async function checkVersion(program: string, versionFlag: string, minVersion: string): Promise<string> {
  const { stdout, failed } = await execa(program, [versionFlag], { reject: false, timeout: VERSION_TIMEOUT_MS });
  const hint = `Install ${program} ${minVersion} or newer.`;
  if (failed) throw new ThrumError('missing', `\`${program} ${versionFlag}\` failed or is not on PATH.`, hint);
  const version = /\d+\.\d+/.exec(stdout)?.[0] ?? minVersion;
  if (version.localeCompare(minVersion, 'en', { numeric: true }) >= 0) return stdout;
  throw new ThrumError('old', `thrum requires ${program} ${minVersion} or newer; found ${stdout}.`, hint);
}

/** Evaluates the config file for the operator. An agent must not execute that file, so it gets the cached config. */
async function loadConfig(call: LocalCall): Promise<Config> {
  const stateDirectory = getStateDirectory(call);
  if (call.env[LAUNCH_ID_VARIABLE]) {
    return configSchema.parse(JSON.parse(readTextIfExists(join(stateDirectory, 'config.json')) ?? '{}'));
  }
  const root = await resolveMainCheckout(dirname(stateDirectory), findCheckout(call.cwd));
  const configDirectory = await locateConfigDirectory(root, stateDirectory);
  return configSchema.parse(JSON.parse(await readConfig(configDirectory, omitCallerVariables(call.env), configSchema)));
}

function checkRuntimes({ env, cwd }: LocalCall, config: Config): string {
  const installedNames = listInstalledRuntimes(config, env.PATH, cwd);
  const description = `found ${installedNames.join(', ')}`;
  if (config.runtime && !installedNames.includes(config.runtime)) {
    const message = `The config's runtime, ${config.runtime}, is not on PATH; ${description}.`;
    throw new ThrumError('missing', message, `Install ${config.runtime}, or change \`runtime\` in thrum.config.ts.`);
  }
  try {
    return `${description}; the default is ${resolveDefaultRuntime(config, env.PATH, cwd)}`;
  } catch {
    return `${description}; none is the default, so pass --runtime`;
  }
}

async function checkStore(stateDirectory: string): Promise<string> {
  const { database, tornTail } = await recoverStore(stateDirectory);
  // While a supervisor is running, an incomplete last line of the journal is a write in progress.
  const hasTornTail = tornTail.length > 0 && !findRunningSupervisor(stateDirectory);
  const fileNames = ignoreMissingFile(() => readdirSync(stateDirectory)) ?? [];
  const tornFileNames = fileNames.filter((name) => name.includes('.torn-'));
  return [
    `readable, ${database.data.entry} changes so far`,
    ...(hasTornTail ? [`a torn tail of ${tornTail.length} bytes will be set aside at the next start`] : []),
    ...(tornFileNames.length > 0 ? [`torn writes set aside: ${tornFileNames.join(', ')}`] : []),
  ].join('; ');
}

async function describeDiskUsage(stateDirectory: string): Promise<string> {
  const { database } = await recoverStore(stateDirectory);
  const trashEntries = [...(database.data.tables.get('trash')?.values() ?? [])] as TrashEntry[];
  const externalDirectories = trashEntries.flatMap(({ externalDirectory }) => externalDirectory ?? []);
  const [totalBytes, trashBytes, savedBytes] = await Promise.all([
    measureDiskUsage(stateDirectory, ...externalDirectories),
    measureDiskUsage(join(stateDirectory, 'trash'), ...externalDirectories),
    measureDiskUsage(...['work', 'content', 'snapshots'].map((name) => join(stateDirectory, name))),
  ]);
  const { bavail, bsize } = statfsSync(dirname(stateDirectory));
  const breakdown = `trash ${formatByteCount(trashBytes)}, saved work ${formatByteCount(savedBytes)}`;
  return `thrum uses ${formatByteCount(totalBytes)} (${breakdown}); ${formatByteCount(bavail * bsize)} is free`;
}

async function checkTerminal(): Promise<string> {
  try {
    await loadPty();
    return 'node-pty loads';
  } catch {
    const message = "node-pty is missing or not built, so the dashboard's terminal is read-only.";
    throw new ThrumError('missing', message, formatPtyRepairHint());
  }
}

/** Throws if the login service is installed, but runs another Node or another installation of thrum. */
function checkService(env: Environment): string {
  const { path } = getServicePaths(env);
  const actualText = readTextIfExists(path);
  if (actualText === undefined) return 'not installed';
  // Environment variables are not compared, because they were copied from the shell that installed the service.
  const expectedLines = formatServiceFile({}).split('\n');
  if (expectedLines.every((line) => line.includes('Environment') || actualText.includes(line))) return path;
  const message = `The login service ${path} was written for another Node or thrum installation; the current ones are ${process.execPath} and ${getPackagePath()}.`;
  throw new ThrumError('old', message, 'Run `thrum service install`.');
}
