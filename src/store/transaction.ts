import type { z } from 'zod';
import type { Change, NewEvent } from './types.ts';

/** The name of an event on the feed, and the schema of its data. `defineEvent` creates one. */
export interface EventType<Data = unknown> {
  type: string;
  schema: z.ZodType<Data>;
}

/** Collects the writes and events of one `store.transact` call. They are committed together, or not at all. */
export class Transaction {
  readonly #changes: Change[] = [];
  readonly #events: NewEvent[] = [];
  #isClosed = false;

  /** Adds an event, which subscribers and the feed receive after the commit. */
  emit<Data extends object>({ type }: EventType<Data>, data: NoInfer<Data>): void {
    this.#assertOpen();
    this.#events.push({ type, data: data as NewEvent['data'] });
  }

  /** Adds a write. Only `Table` calls this. */
  addChange(change: Change): void {
    this.#assertOpen();
    this.#changes.push(change);
  }

  /** Returns the collected changes and events, and rejects later additions. Only `Store` calls this. */
  close(): { changes: Change[]; events: NewEvent[] } {
    this.#isClosed = true;
    return { changes: this.#changes, events: this.#events };
  }

  #assertOpen(): void {
    if (this.#isClosed)
      throw new Error('The transaction is closed; expected every write inside the transact callback.');
  }
}
