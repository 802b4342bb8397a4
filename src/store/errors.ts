import { ThrumError } from '../util/errors.ts';
import { FORMAT_VERSION } from './types.ts';

const DEFAULT_HINT =
  'Nothing was changed. Restore the file from a backup. To start with no records instead, move state.json and ' +
  'journal.jsonl out of that directory; snapshots and saved work are not affected.';

/** Returns a `store_damaged` error for the file at `path`. `problem` continues a sentence that starts with `path`. */
export function createCorruptionError(path: string, problem: string, hint: string = DEFAULT_HINT): ThrumError {
  return new ThrumError('store_damaged', `The store is corrupt: ${path} ${problem}.`, hint, { path });
}

/** Throws unless `format`, which was read from `path`, is the version that this release supports. */
export function requireSupportedFormat(path: string, format: unknown): void {
  if (format === FORMAT_VERSION) return;
  const problem = `has format version ${JSON.stringify(format)}; expected ${FORMAT_VERSION}`;
  if (typeof format !== 'number' || format < FORMAT_VERSION) throw createCorruptionError(path, problem);
  throw new ThrumError('store_newer', `${path} ${problem}.`, 'Nothing was changed. Upgrade thrum.', { path });
}
