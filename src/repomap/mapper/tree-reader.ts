import { lstatSync, readFileSync, type Stats } from 'node:fs';
import { join } from 'node:path';
import { type Checkout, findCheckoutByRoot } from '../../git/locate.ts';
import { resolveCommit } from '../../git/repository.ts';
import {
  computeBlobId,
  copyIndex,
  type Differences,
  getHeadFingerprint,
  type IndexEntry,
  readDifferences,
  readIndex,
} from '../../git/tree.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { getFileFingerprint, statIfExists } from '../../util/files.ts';
import { SYSTEM_CLOCK } from '../../util/time.ts';
import { MAX_SOURCE_BYTES } from '../languages/paths.ts';

export interface TreeFile {
  /** `absent` means that a sparse checkout omits the file. */
  kind: IndexEntry['kind'] | 'absent';
  /** An opaque value that changes whenever the content changes. */
  version: string;
  /** Set if git reports the file as unmodified, so that its scan can be found without reading it. */
  blobId?: string;
}

export interface TreeState extends Differences {
  commit: string | null;
  isDirty: boolean;
  files: Map<string, TreeFile>;
}

/** Two writes within this interval can have the same timestamps on a file system with a coarse clock. */
const TIMESTAMP_GRANULARITY_MS = 2000;

/** Reads the state of a worktree from git on each call. A file watcher could miss an edit made just before a query. */
export class TreeReader {
  readonly root: string;
  readonly #indexCopyPath: string;
  /** `unwatchedPaths` are marked `assume-unchanged` or `skip-worktree`, so `git status` does not report their edits. */
  #index = { fingerprint: '-', files: new Map<string, TreeFile>(), unwatchedPaths: [] as string[] };
  #head = { fingerprint: '-', commit: null as string | null };
  #racyVersionCount = 0;

  constructor(root: string, indexCopyPath: string) {
    this.root = root;
    this.#indexCopyPath = indexCopyPath;
  }

  async readState(): Promise<TreeState> {
    const checkout = this.#requireCheckout();
    const fingerprint = getFileFingerprint(join(checkout.gitDir, 'index'));
    const isIndexChanged = fingerprint !== this.#index.fingerprint || !statIfExists(this.#indexCopyPath);
    if (isIndexChanged) copyIndex(checkout, this.#indexCopyPath);
    const [commit, differences, entries] = await Promise.all([
      this.readHead(),
      readDifferences(this.root, this.#indexCopyPath),
      isIndexChanged && readIndex(this.root, this.#indexCopyPath),
    ]);
    if (entries) {
      const files = new Map<string, TreeFile>();
      for (const [path, { kind, blob }] of entries) files.set(path, { kind, version: blob, blobId: blob });
      const unwatchedPaths = [...entries.keys()].filter((path) => entries.get(path)?.unwatched);
      this.#index = { fingerprint, files, unwatchedPaths };
    }
    const files = new Map(this.#index.files);
    const changedPaths = new Set(differences.changed);
    for (const listedPath of [...changedPaths, ...this.#index.unwatchedPaths]) {
      // git lists an untracked nested repository with a trailing slash.
      const path = listedPath.replace(/\/$/, '');
      const file = this.#statFile(path, listedPath !== path || files.get(path)?.kind === 'submodule');
      if (file) files.set(path, file);
      else if (changedPaths.has(listedPath)) files.delete(path);
      else files.set(path, { kind: 'absent', version: 'absent' });
    }
    const differsFromIndex = (path: string): boolean => {
      const blobId = this.#index.files.get(path)?.blobId;
      const bytes = this.readBytes(path);
      return bytes instanceof Buffer && computeBlobId(bytes, blobId) !== blobId;
    };
    const isDirty = changedPaths.size > 0 || this.#index.unwatchedPaths.some(differsFromIndex);
    return { ...differences, commit, isDirty, files };
  }

  async readHead(): Promise<string | null> {
    const fingerprint = getHeadFingerprint(this.#requireCheckout());
    if (fingerprint !== this.#head.fingerprint) {
      this.#head = { fingerprint, commit: await resolveCommit(this.root, 'HEAD') };
    }
    return this.#head.commit;
  }

  /** Returns the content of the regular file at `path`, or the reason why it was not read. */
  readBytes(path: string): Buffer | 'too large' | 'unreadable' {
    try {
      const stats = lstatSync(`${this.root}/${path}`);
      if (!stats.isFile()) return 'unreadable';
      return stats.size > MAX_SOURCE_BYTES ? 'too large' : readFileSync(`${this.root}/${path}`);
    } catch {
      return 'unreadable';
    }
  }

  #statFile(path: string, isRepository: boolean): TreeFile | undefined {
    const stats = ignoreMissingFile(() => lstatSync(`${this.root}/${path}`, { throwIfNoEntry: false }));
    // A path that is not valid UTF-8 cannot be opened after decoding. The entry is kept so that the file is reported as
    // unreadable.
    if (!stats) return path.includes('\uFFFD') ? { kind: 'file', version: '' } : undefined;
    if (stats.isDirectory()) return isRepository ? { kind: 'submodule', version: '' } : undefined;
    return { kind: stats.isSymbolicLink() ? 'symlink' : 'file', version: this.#computeVersion(stats) };
  }

  /** Returns a unique version for a recently changed file, whose next write might leave its metadata unchanged. */
  #computeVersion({ ino, size, mtimeMs, ctimeMs }: Stats): string {
    const isRacy = SYSTEM_CLOCK.now() - ctimeMs < TIMESTAMP_GRANULARITY_MS;
    return isRacy ? `racy ${this.#racyVersionCount++}` : `${ino}:${size}:${mtimeMs}:${ctimeMs}`;
  }

  #requireCheckout(): Checkout {
    const checkout = findCheckoutByRoot(this.root);
    if (!checkout) throw new Error(`The directory ${this.root} has no valid .git entry; expected a git checkout.`);
    return checkout;
  }
}
