/** A relative path with one latin1 character for each byte, so that a name that is not UTF-8 stays intact. */
export type BytePath = string;

const NON_ASCII = /[\x80-\xff]/;

/** Returns `path` under `directory`, in a form that `node:fs` accepts. */
export function joinBytePath(directory: string, path: BytePath): string | Buffer {
  if (!NON_ASCII.test(path)) return `${directory}/${path}`;
  return Buffer.concat([Buffer.from(`${directory}/`), Buffer.from(path, 'latin1')]);
}

export function encodeBytePath(path: string): BytePath {
  return Buffer.from(path).toString('latin1');
}

export function decodeBytePath(path: BytePath): string {
  return Buffer.from(path, 'latin1').toString();
}

/** Returns the ancestor directories of `path`, outermost first. */
export function listParentPaths(path: BytePath): BytePath[] {
  return Array.from(path.matchAll(/\//g), ({ index }) => path.slice(0, index));
}
