// The adapter for `.thrum/files/` in the main checkout.
import { isUtf8 } from 'node:buffer';
import { lstatSync, readFileSync, rmdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import {
  ensureRealDirectory,
  ensureWorkspaceDirectory,
  getWorkspaceBackupPath,
  WORKSPACE_DIRECTORY_NAME,
} from '../../snapshots/index.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { ensurePrivateDirectory, resolveRealPath, statIfExists, syncToDisk, writeDurably } from '../../util/files.ts';
import type { MirrorContext } from '../context.ts';
import { displaceFile } from '../displaced.ts';
import type { ChangeListener, ReplicaAdapter } from './adapter.ts';
import { listPathPrefixes, WatchedTree } from './watched-tree.ts';

const DIRECTORY_NAME = 'files';
/** Matches the temporary files of editors, the Finder and thrum. */
const IGNORED_FILE_PATTERN = /(^|\/)(\.DS_Store|\.#[^/]*|\.[^/]+\.(sw[a-p]|tmp)|[^/]*(~|\.thrum-tmp))$/;

export function createSharedFileAdapter(context: MirrorContext, handleChange: ChangeListener): ReplicaAdapter {
  const tree = new WatchedTree(
    join(resolveRealPath(context.root), WORKSPACE_DIRECTORY_NAME, DIRECTORY_NAME),
    handleChange,
    (name) => !IGNORED_FILE_PATTERN.test(name),
  );
  const backupDirectory = getWorkspaceBackupPath(context, DIRECTORY_NAME);
  const writeBackup = (name: string, content: Buffer | null): void => {
    if (content === null) return void removeFile(backupDirectory, name);
    // A path can have changed from a file to a directory, or the reverse, since the last backup.
    for (const prefix of listPathPrefixes(name)) {
      const path = join(backupDirectory, prefix);
      if (statIfExists(path)?.isDirectory() === (prefix === name)) rmSync(path, { recursive: true });
    }
    ensurePrivateDirectory(backupDirectory, dirname(name));
    writeDurably(join(backupDirectory, name), content, 0o644);
  };
  const readBackup = (name: string): Buffer | undefined =>
    ignoreMissingFile(() => readFileSync(join(backupDirectory, name)));
  const preparePath = (name: string): void => {
    tree.assertPathAvailable(name);
    ensureRealDirectory(tree.root, dirname(name));
    const path = join(tree.root, name);
    if (statIfExists(path)?.isDirectory() && !removeIfEmpty(path))
      throw new Error(`${name} is a directory; expected a file or an unused path.`);
  };
  const replaceFile = (name: string, expected: Buffer | null, content: Buffer | null): void =>
    displaceFile(context, { kind: 'file', name, path: join(tree.root, name), expected }, content);
  return {
    ...tree.buildAdapterMethods(),
    parseContent: (name, content) => ({ texts: [name, extractText(content)] }),
    assertPathAvailable: (name) => tree.assertPathAvailable(name),
    writeContent: ({ name, content, beforeWrite }) => {
      if (content) preparePath(name);
      const expected = beforeWrite();
      replaceFile(name, expected, content);
      writeBackup(name, content);
      if (expected && !content) removeEmptyParents(tree.root, name);
    },
    rebuildDirectory: (restoreItems) => {
      ensureWorkspaceDirectory(context, context.root);
      ensureRealDirectory(context.root, WORKSPACE_DIRECTORY_NAME, DIRECTORY_NAME);
      restoreItems();
      tree.writeMarker();
    },
    writeBackup,
    readBackup,
    restoreBackup: (name) => {
      const content = readBackup(name);
      if (!content) return;
      preparePath(name);
      replaceFile(name, null, content);
    },
  };
}

/**
 * Returns the text of `content`. For binary content, returns only runs of 16 or more printable characters, because
 * shorter runs match denied terms by chance.
 */
function extractText(content: Buffer): string {
  if (content[0] === 0xff && content[1] === 0xfe) return content.toString('utf16le');
  if (content[0] === 0xfe && content[1] === 0xff) return new TextDecoder('utf-16be').decode(content);
  const text = content.toString();
  return isUtf8(content) || !content.includes(0) ? text : (text.match(/[^\p{Cc}\uFFFD]{16,}/gu) ?? []).join('\n');
}

/** Removes the file `name` under `root`, and each parent directory that becomes empty. */
function removeFile(root: string, name: string): void {
  const path = join(root, name);
  if (!ignoreMissingFile(() => lstatSync(path))?.isFile()) return;
  rmSync(path);
  syncToDisk(dirname(path));
  removeEmptyParents(root, name);
}

function removeEmptyParents(root: string, name: string): void {
  for (const directory of listPathPrefixes(name).slice(0, -1).reverse())
    if (!removeIfEmpty(join(root, directory))) return;
}

function removeIfEmpty(directory: string): boolean {
  try {
    rmdirSync(directory);
    return true;
  } catch {
    return false;
  }
}
