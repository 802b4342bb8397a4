/** Replaces an entire row, or deletes it if `value` is `null`. Replaying a change is therefore idempotent. */
export interface Change {
  table: string;
  id: string;
  value: unknown;
}

export interface NewEvent {
  type: string;
  data: Record<string, unknown>;
}

export interface StoreEvent extends NewEvent {
  seq: number;
  at: string;
}

/** One commit, stored as one journal line and applied atomically. */
export interface Entry {
  number: number;
  changes: Change[];
  events: StoreEvent[];
}

export interface State {
  /** The number of the last journal entry that is applied. */
  entry: number;
  /** The latest events, oldest first, for feed clients that reconnect. */
  events: StoreEvent[];
  tables: Map<string, Map<string, unknown>>;
}

export const FORMAT_VERSION = 1;
