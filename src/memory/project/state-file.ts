import { readdirSync, realpathSync, rmSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import {
  backUpWorkspaceDirectory,
  ensureRealDirectory,
  readRegularFile,
  WORKSPACE_DIRECTORY_NAME,
  writeWorkspaceFile,
} from '../../snapshots/index.ts';
import { ThrumError } from '../../util/errors.ts';
import { ensurePrivateDirectory, getFileFingerprint, isInside, statIfExists, writeDurably } from '../../util/files.ts';
import { decodeText } from '../../util/text.ts';
import { formatFileTimestamp } from '../../util/time.ts';
import type { MemoryDependencies } from '../context.ts';

const MAX_VERSION_COUNT = 20;

type StateFileDependencies = Pick<MemoryDependencies, 'root' | 'commonDir' | 'stateDirectory' | 'config' | 'clock'>;

/** The project state file in the main checkout, at the path in the config key `projectState`. */
export class ProjectStateFile {
  readonly #dependencies: StateFileDependencies;
  #backedUpFingerprint = '';

  constructor(dependencies: StateFileDependencies) {
    this.#dependencies = dependencies;
  }

  get path(): string {
    return join(this.#dependencies.root, this.#dependencies.config.current.projectState);
  }

  /** Returns the path relative to `.thrum/`, or `undefined` if the file is configured to be elsewhere. */
  findWorkspacePath(): string | undefined {
    const workspaceDirectory = join(this.#dependencies.root, WORKSPACE_DIRECTORY_NAME);
    return isInside(this.path, workspaceDirectory) ? relative(workspaceDirectory, this.path) : undefined;
  }

  /**
   * Returns the content, including any BOM, or `undefined` if the file is missing. Throws for a symlink, because a
   * committed symlink could put any file on this machine into a briefing.
   */
  readText(): string | undefined {
    const { path } = this;
    const { root } = this.#dependencies;
    const file = readRegularFile(path);
    if (file === undefined) return undefined;
    if (file === 'too large') {
      throw new ThrumError('too_large', `The project state ${path} exceeds the limit of 1 MB.`, 'Shorten the file.');
    }
    if (file === 'not a file' || !isInside(realpathSync(path), realpathSync(root))) {
      const message = `The project state ${path} is a symlink, a directory or outside the checkout; expected a regular file in ${root}.`;
      throw new ThrumError('not_a_file', message, 'Replace it with a regular file.');
    }
    // `decodeText` only validates the encoding here. Its result is discarded because it strips the BOM.
    decodeText(file.bytes, path);
    return file.bytes.toString();
  }

  /** Writes `newText`. If `oldText` is set, first backs it up in the state directory, and returns the backup's path. */
  writeText(oldText: string | undefined, newText: string): string | null {
    const versionPath = oldText === undefined ? null : this.#saveVersion(oldText);
    const { path } = this;
    const { root } = this.#dependencies;
    const workspacePath = this.findWorkspacePath();
    if (workspacePath) writeWorkspaceFile(this.#dependencies, workspacePath, Buffer.from(newText));
    else {
      const directory = ensureRealDirectory(root, relative(root, dirname(path)));
      writeDurably(join(directory, basename(path)), newText, statIfExists(path)?.mode ?? 0o644);
    }
    return versionPath;
  }

  /** Copies a manual edit to the state directory, from which `.thrum/` is restored after a `git clean`. */
  backUpIfChanged(): void {
    const workspacePath = this.findWorkspacePath();
    if (!workspacePath) return;
    const fingerprint = getFileFingerprint(this.path);
    if (fingerprint === '' || fingerprint === this.#backedUpFingerprint) return;
    this.#backedUpFingerprint = fingerprint;
    backUpWorkspaceDirectory(this.#dependencies, dirname(workspacePath));
  }

  #saveVersion(text: string): string {
    const directory = ensurePrivateDirectory(this.#dependencies.stateDirectory, 'project-state');
    const path = join(directory, `${formatFileTimestamp(this.#dependencies.clock.now())}.md`);
    writeDurably(path, text);
    for (const name of readdirSync(directory).sort().slice(0, -MAX_VERSION_COUNT)) rmSync(join(directory, name));
    return path;
  }
}
