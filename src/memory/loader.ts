// Locates and lazily loads the notes, and resolves the project name, which is a note's default scope.
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, isAbsolute, join } from 'node:path';
import { type CoreDependencies, runInBackground } from '../framework/dependencies.ts';
import { tryGit } from '../git/run.ts';
import { getFileFingerprint } from '../util/files.ts';
import type { NoteLibrary } from './notes/library.ts';
import type { WriterDependencies } from './notes/writer.ts';

export class NoteLoader {
  readonly #dependencies: WriterDependencies;
  readonly #directories: readonly [string, string];
  #library: Promise<NoteLibrary> | undefined;

  constructor(dependencies: WriterDependencies, projectDirectory: string, userDirectory: string) {
    this.#dependencies = dependencies;
    this.#directories = [projectDirectory, userDirectory];
  }

  /** Returns the library after reloading changed files. The first call imports `notes/` and parses every note. */
  async openLibrary(): Promise<NoteLibrary> {
    this.#library ??= import('./notes/index.ts').then(
      ({ NoteLibrary }) => new NoteLibrary(this.#dependencies, ...this.#directories),
    );
    const library = await this.#library;
    await library.refresh();
    await runInBackground(this.#dependencies, 'finish erasing notes', () => library.writer.finishErasures());
    return library;
  }

  /** Like `openLibrary`, but loads nothing if no memory directory exists. Briefings and `status` use it. */
  async openExistingLibrary(): Promise<NoteLibrary | undefined> {
    return this.#directories.some((directory) => existsSync(directory)) ? this.openLibrary() : undefined;
  }

  async close(): Promise<void> {
    (await this.#library)?.close();
  }
}

/** Returns the directory of the user's global notes: under `XDG_DATA_HOME`, or the platform's data directory. */
export function getUserMemoryDirectory({ XDG_DATA_HOME = '' }: NodeJS.ProcessEnv): string {
  const defaultDirectory = join(
    homedir(),
    process.platform === 'darwin' ? 'Library/Application Support' : '.local/share',
  );
  return join(isAbsolute(XDG_DATA_HOME) ? XDG_DATA_HOME : defaultDirectory, 'thrum', 'memory');
}

/** Returns a function that resolves the project name, and caches it until the repository's git config changes. */
export function createProjectNameResolver({
  root,
  commonDir,
}: Pick<CoreDependencies, 'root' | 'commonDir'>): () => Promise<string> {
  let cache: { fingerprint: string; name: Promise<string> } | undefined;
  return () => {
    const fingerprint = getFileFingerprint(join(commonDir, 'config'));
    if (cache?.fingerprint !== fingerprint) cache = { fingerprint, name: readProjectName(root) };
    return cache.name;
  };
}

/** Returns the last segment of the git remote's URL, or the base name of `root` if there is no remote. */
async function readProjectName(root: string): Promise<string> {
  const remotes = (await tryGit(root, ['config', '--local', '--get-regexp', '^remote\\..*\\.url$']))?.split('\n');
  const remote = remotes?.find((line) => line.startsWith('remote.origin.url ')) ?? remotes?.[0];
  const url = remote?.slice(remote.indexOf(' ') + 1).replace(/(\/?\.git)?\/*([?#].*)?$/, '');
  return url?.split(/[/:@]/).at(-1) || basename(root).replace(/\.git$/, '');
}
