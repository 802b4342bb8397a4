import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** Returns the files under `directory` that contain `text`. */
export function findFilesWith(directory, text) {
  return readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((path) => readFileSync(path).includes(text));
}
