import { hash } from 'node:crypto';

/**
 * A deterministic random sequence for one seed and stream name. Streams are independent, so the order in which
 * concurrent tasks draw values does not change any sequence.
 */
export class Random {
  readonly #name: string;
  #drawCount = 0;

  constructor(seed: number, stream: string) {
    this.#name = `${seed} ${stream}`;
  }

  /** Returns an integer from `low` to `high`, inclusive. */
  nextInteger(low: number, high: number): number {
    const bits = hash('sha256', `${this.#name} ${this.#drawCount++}`, 'buffer').readUInt32BE();
    return low + (bits % (high - low + 1));
  }

  pick<T>(items: readonly T[]): T {
    return items[this.nextInteger(0, items.length - 1)] as T;
  }

  pickWeighted<T extends { weight: number }>(items: readonly T[]): T {
    return this.pick(items.flatMap((item) => Array<T>(item.weight).fill(item)));
  }

  /** Returns a unique line of text, with characters that expose quoting and encoding bugs. */
  generateText(maxWordCount = 40): string {
    const words = Array.from({ length: this.nextInteger(3, maxWordCount) }, () => this.pick(WORDS));
    return `Item ${this.#name} ${this.#drawCount}: ${words.join(' ')}.`;
  }
}

const WORDS = ['parser', 'queue', 'naïve', '日本語', '"quoted"', "it's", '$HOME', 'a\\b', '#{pane_id}', 'x;', '🙂'];
