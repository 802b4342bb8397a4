// Reads and writes git objects, index entries and git-lfs objects with plumbing commands.
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { BytePath } from '../util/byte-path.ts';
import type { Environment } from '../util/environment.ts';
import { readTextIfExists } from '../util/files.ts';
import type { Checkout } from './locate.ts';
import { resolveCommit } from './repository.ts';
import { encodeGitRecords, parseEntryRecords, readGitRecords, runGit, streamGit } from './run.ts';

export type HashAlgorithm = 'sha1' | 'sha256';

/** An entry of an index or a tree. `mode` is in octal, as git prints it. */
export interface GitEntry {
  mode: string;
  id: string;
}

export interface TreeChange {
  path: BytePath;
  before: GitEntry;
  after: GitEntry;
}

/** The `before` mode of an added path, and the `after` mode of a deleted path. */
export const ABSENT_MODE = '000000';
export const SUBMODULE_MODE = '160000';

/** The author and committer of the commits that thrum creates itself. */
export const THRUM_IDENTITY: Environment = {
  GIT_AUTHOR_NAME: 'thrum',
  GIT_AUTHOR_EMAIL: 'thrum@localhost',
  GIT_COMMITTER_NAME: 'thrum',
  GIT_COMMITTER_EMAIL: 'thrum@localhost',
};

const SCRATCH_SETTINGS = {
  'core.safecrlf': 'false',
  'core.splitIndex': 'false',
  'core.fsync': 'none',
  'core.looseCompression': '0',
  'core.protectNTFS': 'false',
  'core.protectHFS': 'false',
  'fastimport.unpackLimit': '0',
};

const MAX_POINTER_BYTES = 1024;

/**
 * Returns the environment in which git reads the repository's objects, and writes new ones under `temporaryDirectory`.
 */
export function createScratchEnvironment(commonDir: string, temporaryDirectory: string): Environment {
  const objects = join(temporaryDirectory, 'objects');
  for (const name of ['info', 'pack']) mkdirSync(join(objects, name), { recursive: true });
  writeFileSync(join(objects, 'info', 'alternates'), `${join(commonDir, 'objects')}\n`);
  const settings = Object.entries(SCRATCH_SETTINGS);
  const env: Environment = { GIT_OBJECT_DIRECTORY: objects, GIT_CONFIG_COUNT: String(settings.length) };
  for (const [index, [key, value]] of settings.entries()) {
    env[`GIT_CONFIG_KEY_${index}`] = key;
    env[`GIT_CONFIG_VALUE_${index}`] = value;
  }
  return env;
}

export function readHashAlgorithm(commonDir: string): HashAlgorithm {
  return /^\s*objectformat\s*=\s*sha256/im.test(readTextIfExists(join(commonDir, 'config')) ?? '') ? 'sha256' : 'sha1';
}

/** Yields the unfiltered content of each object in `ids`, in order, or `undefined` for one that is missing. */
export async function* readObjects(
  cwd: string,
  ids: readonly string[],
  env: Environment = {},
): AsyncGenerator<Buffer | undefined> {
  if (ids.length === 0) return;
  const args = ['--no-replace-objects', 'cat-file', '--buffer', '--batch=%(objectsize)'];
  let chunks: Buffer[] = [];
  let [bufferedLength, requiredLength] = [0, 0];
  for await (const chunk of streamGit(cwd, args, { input: `${ids.join('\n')}\n`, env })) {
    chunks.push(chunk);
    bufferedLength += chunk.length;
    if (bufferedLength < requiredLength) continue;
    let buffer = Buffer.concat(chunks);
    for (requiredLength = 0; buffer.includes(10); requiredLength = 0) {
      const start = buffer.indexOf(10) + 1;
      const size = Number(buffer.toString('latin1', 0, start));
      requiredLength = Number.isNaN(size) ? start : start + size + 1;
      if (buffer.length < requiredLength) break;
      yield Number.isNaN(size) ? undefined : buffer.subarray(start, start + size);
      buffer = buffer.subarray(requiredLength);
    }
    [chunks, bufferedLength] = [[buffer], buffer.length];
  }
}

/** Resolves each of `names`, which may be abbreviated, and omits those that name no object. */
export async function resolveObjects(cwd: string, names: readonly string[]): Promise<{ id: string; type: string }[]> {
  if (names.length === 0) return [];
  const rows = await runGit(cwd, ['cat-file', '--batch-check'], { input: `${names.join('\n')}\n` });
  return Array.from(rows.matchAll(/^([0-9a-f]+) (\w+) \d+$/gm), ([, id = '', type = '']) => ({ id, type }));
}

/**
 * Points `ref` at the only commit in `commits`, or at a new merge commit of all of them, to protect them from `git gc`.
 */
export async function pinCommits(root: string, ref: string, commits: readonly string[]): Promise<void> {
  const parents = [...new Set(commits)];
  let [commit] = parents;
  if (commit === undefined) return;
  if (parents.length > 1) {
    const args = ['commit-tree', '--no-gpg-sign', '-m', 'thrum: pinned commits', `${commit}^{tree}`];
    commit = await runGit(root, [...args, ...parents.flatMap((parent) => ['-p', parent])], { env: THRUM_IDENTITY });
  }
  await runGit(root, ['-c', 'core.hooksPath=/dev/null', 'update-ref', ref, commit]);
}

/** Returns the entries of the index. For a conflicted path, returns the entry with the highest stage number. */
export async function readIndexEntries(cwd: string, env: Environment = {}): Promise<Map<BytePath, GitEntry>> {
  return parseEntries(await readGitRecords(cwd, ['ls-files', '--stage', '-z'], { env }), 1);
}

export async function readTreeEntries(cwd: string, tree: string): Promise<Map<BytePath, GitEntry>> {
  return parseEntries(await readGitRecords(cwd, ['ls-tree', '-r', '-z', tree]), 2);
}

export async function diffTrees(cwd: string, from: string, to: string): Promise<TreeChange[]> {
  const args = ['diff-tree', '-r', '-z', '--no-renames', '--ignore-submodules=none', from, to];
  return parseRawDiff(await readGitRecords(cwd, args));
}

/** Parses the records of a diff in git's raw format, made with `-z` and `--no-renames`. */
export function parseRawDiff(records: readonly string[]): TreeChange[] {
  return records.flatMap((record, index) => {
    if (index % 2 === 1) return [];
    const [mode = '', newMode = '', id = '', newId = ''] = record.slice(1).split(' ');
    return { path: records[index + 1] ?? '', before: { mode, id }, after: { mode: newMode, id: newId } };
  });
}

/** Sets `entries` in the index. An entry with `ABSENT_MODE` removes its path. */
export async function updateIndexEntries(
  cwd: string,
  entries: Iterable<readonly [BytePath, GitEntry]>,
  env: Environment = {},
): Promise<void> {
  const input = encodeGitRecords(Array.from(entries, ([path, { mode, id }]) => `${mode} ${id}\t${path}`));
  await runGit(cwd, ['update-index', '--replace', '-z', '--index-info'], { env, input });
}

/** Runs `task` with an index that holds only `entries`, at `env.GIT_INDEX_FILE`, and deletes that index afterwards. */
export async function runWithTemporaryIndex<T>(
  cwd: string,
  entries: Iterable<readonly [BytePath, GitEntry]>,
  env: Environment & { GIT_INDEX_FILE: string },
  task: () => Promise<T>,
): Promise<T> {
  const deleteIndex = (): void => {
    for (const suffix of ['', '.lock']) rmSync(env.GIT_INDEX_FILE + suffix, { force: true });
  };
  // An interrupted run may have left the index and its lock file.
  deleteIndex();
  try {
    await updateIndexEntries(cwd, entries, env);
    return await task();
  } finally {
    deleteIndex();
  }
}

/** Returns the path of a git-lfs object, relative to the common git directory. */
export function getLfsObjectPath(oid: string): string {
  return `lfs/objects/${oid.slice(0, 2)}/${oid.slice(2, 4)}/${oid}`;
}

/**
 * Returns the git-lfs objects that `git lfs prune` may delete after the worktree is removed: the objects referenced by
 * the blobs in `stagedIds` and by the unpushed history of `commits`.
 */
export async function listUnpushedLfsObjects(
  { root, commonDir }: Checkout,
  stagedIds: readonly string[],
  commits: readonly string[],
): Promise<string[]> {
  if (!existsSync(join(commonDir, 'lfs/objects'))) return [];
  const filterArgs = [
    '--objects',
    '--no-object-names',
    `--filter=combine:blob:limit=${MAX_POINTER_BYTES}+object:type=blob`,
  ];
  // Without a remote every commit is unpushed, so the history of the main checkout is excluded to bound the search.
  const hasRemote = (await runGit(root, ['for-each-ref', '--count=1', 'refs/remotes'])) !== '';
  const mainHead = hasRemote ? null : await resolveCommit(commonDir, 'HEAD');
  const exclusions = ['--not', '--remotes', ...(mainHead ? [mainHead] : [])];
  const input = [...commits, ...stagedIds].map((id) => `${id}\n`).join('');
  const ids = await runGit(root, ['rev-list', ...filterArgs, '--filter-provided-objects', '--stdin', ...exclusions], {
    input,
  });
  const oids = new Set<string>();
  for await (const content of readObjects(root, ids.split('\n').filter(Boolean))) {
    const oid = /^version https:\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n/.exec(
      content?.toString('latin1') ?? '',
    )?.[1];
    if (oid) oids.add(oid);
  }
  return [...oids].sort();
}

function parseEntries(records: readonly string[], idColumn: number): Map<BytePath, GitEntry> {
  return parseEntryRecords(records, (columns) => ({ mode: columns[0] ?? '', id: columns[idColumn] ?? '' }));
}
