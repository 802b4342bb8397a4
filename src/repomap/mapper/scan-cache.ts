import { isUtf8 } from 'node:buffer';
import { appendFileSync, rmSync } from 'node:fs';
import { computeBlobId } from '../../git/tree.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { readTextIfExists, statIfExists } from '../../util/files.ts';
import { parseJsonLine } from '../../util/jsonl.ts';
import { getLanguageName, loadLanguage } from '../languages/index.ts';
import type { Scan } from '../languages/language.ts';
import type { Dialect } from '../languages/paths.ts';

/** A cache file above this size is deleted at startup. Nothing else evicts the scans of obsolete blobs. */
const MAX_CACHE_BYTES = 32 * 2 ** 20;
const SCAN_CONCURRENCY = 16;

/** Caches scans by blob id for all worktrees, in memory and in a JSONL file. Lost entries are scanned again. */
export class ScanCache {
  /** The number of scans that a caller may run at once. The JavaScript parser runs on Node's thread pool. */
  readonly concurrency: number;
  readonly #path: string;
  readonly #isolateCrashes: boolean;
  readonly #scans = new Map<string, Scan>();
  readonly #pendingScans = new Map<string, Promise<Scan>>();
  #unwrittenLines = '';

  /**
   * With `isolateCrashes`, each blob is recorded on disk as crashing the parser before it is parsed, and the record is
   * replaced afterwards. If the process does crash, the next process therefore skips that blob.
   */
  constructor(path: string, isolateCrashes: boolean) {
    this.concurrency = isolateCrashes ? 1 : SCAN_CONCURRENCY;
    this.#path = path;
    this.#isolateCrashes = isolateCrashes;
    if ((statIfExists(path)?.size ?? 0) > MAX_CACHE_BYTES) rmSync(path);
    for (const line of (readTextIfExists(path) ?? '').split('\n')) {
      const entry = line !== '' && parseJsonLine<[string, Scan]>(line);
      if (Array.isArray(entry)) this.#scans.set(...entry);
    }
  }

  findScan(blobId: string, dialect: Dialect): Scan | undefined {
    return this.#scans.get(`${blobId}.${dialect}`);
  }

  /**
   * Returns the scan of `bytes`. The key is hashed from `bytes` and not taken from git's index, so that an edit after
   * `git status` cannot store a scan under the wrong id. `sampleObjectId` selects the repository's hash algorithm.
   */
  async scanBytes(bytes: Buffer, dialect: Dialect, sampleObjectId: string | undefined): Promise<Scan> {
    const key = `${computeBlobId(bytes, sampleObjectId)}.${dialect}`;
    const cached = this.#pendingScans.get(key) ?? this.#scans.get(key);
    if (cached) return cached;
    const pendingScan = this.#runScan(key, bytes, dialect).finally(() => this.#pendingScans.delete(key));
    this.#pendingScans.set(key, pendingScan);
    return pendingScan;
  }

  /**
   * Appends new scans to the file, without an fsync. The leading line feed terminates a partially written last line.
   */
  flushToDisk(): void {
    try {
      if (this.#unwrittenLines !== '') appendFileSync(this.#path, `\n${this.#unwrittenLines}`, { mode: 0o600 });
    } catch {
      // The file is only a cache, so a write error such as a full disk must not fail the query.
    }
    this.#unwrittenLines = '';
  }

  async #runScan(key: string, bytes: Buffer, dialect: Dialect): Promise<Scan> {
    const language = await loadLanguage(getLanguageName(dialect));
    if (this.#isolateCrashes) this.#recordScan(key, { specifiers: [], parseError: 'it crashes the parser' });
    let scan: Scan;
    try {
      scan =
        bytes.includes(0) && !isUtf8(bytes)
          ? { specifiers: [], parseError: 'not UTF-8 text' }
          : await language.scanImports(new TextDecoder().decode(bytes), dialect);
    } catch (error) {
      // A stack overflow is caused by the content and can be cached. Any other error may be transient.
      if (!(error instanceof RangeError)) throw error;
      scan = { specifiers: [], parseError: getErrorMessage(error) };
    }
    this.#recordScan(key, scan);
    return scan;
  }

  #recordScan(key: string, scan: Scan): void {
    this.#scans.set(key, scan);
    this.#unwrittenLines += `${JSON.stringify([key, scan])}\n`;
    if (this.#isolateCrashes) this.flushToDisk();
  }
}
