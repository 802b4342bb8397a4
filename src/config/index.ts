// Finds, evaluates and caches `thrum.config.ts`. The caller supplies the schema, which the supervisor composes.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import type { z } from 'zod';
import type { ConfigReader } from '../framework/dependencies.ts';
import { formatIssues } from '../framework/inputs.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile, ThrumError } from '../util/errors.ts';
import { getFileFingerprint, readTextIfExists, writeDurably } from '../util/files.ts';
import { hashContent } from '../util/ids.ts';
import { getPackagePath } from '../util/installation.ts';
import { decodeText, getLastLines } from '../util/text.ts';
import { locateConfigDirectory } from './locate.ts';

export { locateConfigDirectory };

const EVALUATION_TIMEOUT_MS = 15_000;

/**
 * Holds the config that an operator's command last loaded, and caches it in the state directory. Calls from agents
 * and services use that copy, so that they never execute the file.
 */
export class ConfigSource<Config> implements ConfigReader<Config> {
  current: Config;
  directory: string;
  readonly #root: string;
  readonly #stateDirectory: string;
  readonly #schema: z.ZodType<Config>;
  readonly #cachePath: string;
  #json: string;
  #latestLoad: { fingerprint: string; completion: Promise<void> } | undefined;

  constructor(root: string, stateDirectory: string, schema: z.ZodType<Config>) {
    this.#root = root;
    this.#stateDirectory = stateDirectory;
    this.#schema = schema;
    this.directory = root;
    this.#cachePath = join(stateDirectory, 'config.json');
    this.#json = readTextIfExists(this.#cachePath) ?? '{}';
    this.current = this.#parseCache();
  }

  /** Evaluates the file with `env` if it has changed since the last load. Throws `config_invalid`. */
  async refresh(env: Environment): Promise<void> {
    await this.locate();
    const fingerprint = getFileFingerprint(getConfigPath(this.directory)) || (findMisnamedConfig(this.directory) ?? '');
    if (this.#latestLoad?.fingerprint !== fingerprint)
      this.#latestLoad = { fingerprint, completion: this.#loadFile(fingerprint, env) };
    return this.#latestLoad.completion;
  }

  async isOutdated(): Promise<boolean> {
    await this.locate();
    return this.#hashSource() !== this.#readCachedSourceHash();
  }

  async locate(): Promise<void> {
    this.directory = await locateConfigDirectory(this.#root, this.#stateDirectory);
  }

  #hashSource(): string {
    return hashContent(readTextIfExists(getConfigPath(this.directory)) ?? '');
  }

  #readCachedSourceHash(): string {
    return readTextIfExists(`${this.#cachePath}.source`) ?? hashContent('');
  }

  async #loadFile(fingerprint: string, env: Environment): Promise<void> {
    try {
      const sourceHash = this.#hashSource();
      const wasOutdated = sourceHash !== this.#readCachedSourceHash();
      const json = await readConfig(this.directory, env, this.#schema);
      if (this.#latestLoad?.fingerprint !== fingerprint) return;
      if (json !== this.#json) {
        writeDurably(this.#cachePath, json);
        this.#json = json;
        this.current = this.#parseCache();
      }
      if (wasOutdated) writeDurably(`${this.#cachePath}.source`, sourceHash);
    } catch (error) {
      // A failure is not cached, because its cause can be an imported file or an environment variable.
      this.#latestLoad = undefined;
      throw error;
    }
  }

  /** Returns the defaults if the cache is invalid. The next command of the operator replaces that cache. */
  #parseCache(): Config {
    try {
      return this.#schema.parse(JSON.parse(this.#json));
    } catch {
      return this.#schema.parse({});
    }
  }
}

export function getConfigPath(directory: string): string {
  return join(directory, 'thrum.config.ts');
}

/** Evaluates the config in `directory` in a child process, validates it against `schema`, and returns it as JSON. */
export async function readConfig(directory: string, env: Environment, schema: z.ZodType): Promise<string> {
  const path = getConfigPath(directory);
  const bytes = ignoreMissingFile(() => readFileSync(path));
  const misnamedPath = !bytes && findMisnamedConfig(directory);
  if (misnamedPath)
    throw createConfigError(
      misnamedPath,
      'the config file must be named thrum.config.ts, and contain `export default { … }`',
    );
  if (!bytes || decodeText(bytes, path).trim() === '') return '{}';
  const result = await execa(process.execPath, [getPackagePath('dist', 'read-config.cjs'), path], {
    cwd: directory,
    env,
    extendEnv: false,
    stdin: 'ignore',
    ipc: true,
    timeout: EVALUATION_TIMEOUT_MS,
    killSignal: 'SIGKILL',
    reject: false,
  });
  const { json, error } = (result.ipcOutput[0] ?? {}) as { json?: string; error?: string };
  if (json === undefined) {
    const reason = result.timedOut
      ? `evaluation exceeded the timeout of ${EVALUATION_TIMEOUT_MS / 1000} s`
      : 'the process exited before the default export was read';
    throw createConfigError(path, error ?? `${reason} ${getLastLines(result.stderr, 3)}`.trim());
  }
  const validation = schema.safeParse(JSON.parse(json), { reportInput: true });
  if (!validation.success) throw createConfigError(path, formatIssues(validation.error));
  return json;
}

/** Returns the path of a config with another extension, whose settings would otherwise be silently ignored. */
function findMisnamedConfig(directory: string): string | undefined {
  const extensions = ['js', 'mjs', 'cjs', 'mts', 'json'];
  return extensions.map((extension) => join(directory, `thrum.config.${extension}`)).find(existsSync);
}

function createConfigError(path: string, reason: string): ThrumError {
  return new ThrumError('config_invalid', `${path}: ${reason}`, 'Fix the file, then check it with `thrum doctor`.');
}
