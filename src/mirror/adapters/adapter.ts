import type { NoteLibrary } from '../../memory/index.ts';
import type { Awaitable } from '../../util/async.ts';

export const MAX_ITEM_BYTES = 4 * 2 ** 20;

/** Reports that the item `name` may have changed. If `name` is omitted, any item may have changed. */
export type ChangeListener = (name?: string) => void;

export interface ParsedContent {
  /** The texts that are checked against the deny rules. */
  texts: string[];
  /** The denied terms that the item may contain. A deny rule contains its own terms. */
  exemptTerms?: string[];
  rank?: number;
}

export interface WriteRequest {
  name: string;
  /** `null` deletes the item. */
  content: Buffer | null;
  sourceMachine: string;
  isRestore?: boolean;
  /** Runs synchronously before the write, and cancels it by throwing. Returns the item's current content. */
  beforeWrite(): Buffer | null;
}

/** The local storage of one kind of item. A method rejects an item by throwing an error that states the reason. */
export interface ReplicaAdapter {
  /** Returns the names of all items, and starts to report changes. */
  listNames(): string[];
  /** Validates a local or a remote name. It is called before any other use of that name. */
  isValidName(name: string): boolean;
  /** Returns the item's path, if it is stored as a file. */
  getPath?(name: string): string;
  /** Returns a string that changes with the content, and is empty for a missing item. */
  getFingerprint(name: string): string;
  readContent(name: string): Buffer | null;
  parseContent(name: string, content: Buffer): ParsedContent;
  /** Throws if `name` cannot be written, which avoids downloading its content. */
  assertPathAvailable?(name: string): void;
  writeContent(request: WriteRequest): Awaitable<void>;
  /** Runs once a second, to detect changes that produce no file event. */
  pollChanges?(): void;
  /**
   * Returns `false` while the adapter's directory is missing or wiped. Missing items do not count as deleted in that
   * state.
   */
  isIntact?(): boolean;
  /** Recreates the directory. `isIntact` must stay `false` until `restoreItems` has run. */
  rebuildDirectory?(restoreItems: () => void): void;
  /** If set, a missing item is restored, and is not deleted on the other machines. */
  isPermanent?: boolean;
  /** Returns whether this machine mirrors items of this kind. */
  isShared?(): boolean;
  /** Updates the item's copy in the state directory, which `git clean` does not affect. */
  writeBackup?(name: string, content: Buffer | null): void;
  readBackup?(name: string): Buffer | undefined;
  restoreBackup?(name: string): void;
  /** Returns whether the operator overrode a deny rule to write the item. */
  isOverridden?(name: string, notes: NoteLibrary): boolean;
  close?(): void;
}
