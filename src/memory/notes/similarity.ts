// Finds similar word sets by Jaccard similarity. Large inputs use MinHash with locality-sensitive hashing.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';

export interface SimilarPair {
  firstIndex: number;
  secondIndex: number;
  /** The size of the intersection divided by the size of the union. */
  similarity: number;
}

/** Up to this number of sets, every pair is compared. */
export const MAX_EXHAUSTIVE_SET_COUNT = 300;
const BAND_COUNT = 24;
const ROWS_PER_BAND = 4;
/** The number of earlier bucket members that one set is compared with. This bound keeps the time linear. */
const MAX_CHAIN_LENGTH = 12;
const COMPARISON_BATCH_SIZE = 200;

/**
 * Pairs each of `wordSets` with the most similar earlier one, if their similarity is at least `threshold`.
 * `stoppedEarly` is true if a bucket had more members than were compared.
 */
export async function findSimilarPairs(
  wordSets: readonly (readonly string[])[],
  threshold: number,
): Promise<{ pairs: SimilarPair[]; stoppedEarly: boolean }> {
  const hashSets = wordSets.map((words) => new Int32Array(words.map(hashWord)).sort());
  const minHashIndex = hashSets.length > MAX_EXHAUSTIVE_SET_COUNT ? new MinHashIndex(hashSets.length) : undefined;
  const pairs: SimilarPair[] = [];
  for (const [secondIndex, hashes] of hashSets.entries()) {
    if (secondIndex % COMPARISON_BATCH_SIZE === 0) await yieldToEventLoop();
    if (hashes.length === 0) continue;
    let bestPair: SimilarPair | undefined;
    for (const firstIndex of minHashIndex?.addSet(secondIndex, hashes) ?? hashSets.slice(0, secondIndex).keys()) {
      const similarity = computeSimilarity(hashSets[firstIndex] as Int32Array, hashes);
      if (similarity < threshold || similarity <= (bestPair?.similarity ?? 0)) continue;
      bestPair = { firstIndex, secondIndex, similarity };
    }
    if (bestPair) pairs.push(bestPair);
  }
  return { pairs, stoppedEarly: minHashIndex?.stoppedEarly ?? false };
}

/**
 * A chained hash table of band keys. Typed arrays are used because garbage collection dominates the run time with a
 * `Map`.
 */
class MinHashIndex {
  stoppedEarly = false;
  readonly #chainHeads: Int32Array;
  readonly #previousEntries: Int32Array;
  readonly #bandKeys: Int32Array;

  constructor(setCount: number) {
    this.#chainHeads = new Int32Array(2 * setCount * BAND_COUNT).fill(-1);
    this.#previousEntries = new Int32Array(setCount * BAND_COUNT);
    this.#bandKeys = new Int32Array(setCount * BAND_COUNT);
  }

  /** Adds the set `hashes` as `setIndex`, and returns the indexes of the earlier sets that share a band key with it. */
  addSet(setIndex: number, hashes: Int32Array): Set<number> {
    const candidateIndexes = new Set<number>();
    for (let band = 0; band < BAND_COUNT; band++) {
      const key = computeBandKey(hashes, band);
      const slot = (key >>> 1) % this.#chainHeads.length;
      const head = this.#chainHeads[slot] as number;
      let entry = head;
      for (let stepCount = 0; entry !== -1 && stepCount < MAX_CHAIN_LENGTH; stepCount++) {
        if (this.#bandKeys[entry] === key) candidateIndexes.add(Math.floor(entry / BAND_COUNT));
        entry = this.#previousEntries[entry] as number;
      }
      this.stoppedEarly ||= entry !== -1;
      const newEntry = setIndex * BAND_COUNT + band;
      this.#chainHeads[slot] = newEntry;
      this.#previousEntries[newEntry] = head;
      this.#bandKeys[newEntry] = key;
    }
    return candidateIndexes;
  }
}

function computeBandKey(hashes: Int32Array, band: number): number {
  let key = band;
  for (let row = 0; row < ROWS_PER_BAND; row++) {
    const seed = hashInteger(band * ROWS_PER_BAND + row + 1);
    let minHash = 0x7fffffff;
    for (let index = 0; index < hashes.length; index++) {
      minHash = Math.min(minHash, hashInteger((hashes[index] as number) ^ seed));
    }
    key = hashInteger(key ^ minHash);
  }
  return key;
}

/** Returns the Jaccard similarity of the sorted arrays `left` and `right`. */
function computeSimilarity(left: Int32Array, right: Int32Array): number {
  let sharedCount = 0;
  for (let leftIndex = 0, rightIndex = 0; leftIndex < left.length && rightIndex < right.length;) {
    const difference = (left[leftIndex] as number) - (right[rightIndex] as number);
    if (difference === 0) sharedCount++;
    if (difference <= 0) leftIndex++;
    if (difference >= 0) rightIndex++;
  }
  return sharedCount / (left.length + right.length - sharedCount);
}

function hashWord(word: string): number {
  let hash = word.length;
  for (let index = 0; index < word.length; index++) hash = hashInteger(hash + word.charCodeAt(index));
  return hash;
}

function hashInteger(value: number): number {
  const firstRound = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  const secondRound = Math.imul(firstRound ^ (firstRound >>> 16), 0x45d9f3b);
  return secondRound ^ (secondRound >>> 16);
}
