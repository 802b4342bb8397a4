import { type FSWatcher, watch } from 'node:fs';

/**
 * Watches the direct entries of directories. A watch can fail at any time, for example when the system's limit is
 * reached, so each caller needs a periodic scan as a fallback. Watches do not keep the process alive.
 */
export class DirectoryWatcher<Key = string> {
  readonly #watches = new Map<Key, { directory: string; watcher: FSWatcher }>();
  readonly #handleChange: (key: Key, entryName: string | null) => void;
  readonly #handleFailure: ((key: Key) => void) | undefined;

  /**
   * `entryName` is `null` if the system does not report it. `handleFailure` runs when a watch fails or cannot
   * start.
   */
  constructor(handleChange: (key: Key, entryName: string | null) => void, handleFailure?: (key: Key) => void) {
    this.#handleChange = handleChange;
    this.#handleFailure = handleFailure;
  }

  /** Watches `directory` under `key`. The previous watch of `key` is closed afterwards, so that no change is missed. */
  watchDirectory(key: Key, directory: string): void {
    const previousWatcher = this.#watches.get(key)?.watcher;
    const handleError = (): void => {
      this.unwatchDirectory(key);
      this.#handleFailure?.(key);
    };
    try {
      const watcher = watch(directory, { persistent: false }, (_, entryName) => this.#handleChange(key, entryName));
      this.#watches.set(key, { directory, watcher: watcher.on('error', handleError) });
      previousWatcher?.close();
    } catch {
      handleError();
    }
  }

  unwatchDirectory(key: Key): void {
    this.#watches.get(key)?.watcher.close();
    this.#watches.delete(key);
  }

  /** Returns the directory that is being watched under `key`. */
  findDirectory(key: Key): string | undefined {
    return this.#watches.get(key)?.directory;
  }

  listKeys(): Key[] {
    return [...this.#watches.keys()];
  }

  close(): void {
    for (const key of this.listKeys()) this.unwatchDirectory(key);
  }
}
