// Packs a worktree's commits and uncommitted changes as a git bundle, to save them or to send them to another machine.
// New objects go to a temporary directory, so the repository is not modified.

import { join } from 'node:path';
import { type BytePath, decodeBytePath } from '../util/byte-path.ts';
import type { Environment } from '../util/environment.ts';
import {
  ABSENT_MODE,
  createScratchEnvironment,
  type GitEntry,
  parseRawDiff,
  readObjects,
  SUBMODULE_MODE,
  updateIndexEntries,
} from './objects.ts';
import { readGitBytes, readGitRecords, runGit } from './run.ts';

export interface WorkTrees {
  staged: string;
  working: string;
}

export interface WorkCommit {
  /** A commit of `trees.working`, whose parents are HEAD and a commit of `trees.staged`. */
  commit: string;
  trees: WorkTrees;
}

/** A path's new object id or unfiltered content. `ABSENT_MODE` deletes the path. */
export type TreeEdit = { path: BytePath } & (GitEntry | { mode: string; content: Buffer });

export interface WorkEdits {
  /** The edits that turn HEAD's tree into the staged tree. */
  staged: Iterable<TreeEdit>;
  /** The edits that turn the staged tree into the working tree. */
  working: Iterable<TreeEdit> | AsyncIterable<TreeEdit>;
  /** Additional content to write as blobs that no tree references. */
  blobs?: Iterable<Buffer> | undefined;
}

export interface Work {
  head: string;
  trees: WorkTrees | null;
  /** The path of the bundle that contains `trees`. */
  bundle: string | null;
  /** Additional commits to transfer, such as those of a rebase in progress. */
  commits?: readonly string[];
}

export interface ShareRules {
  /** The commits that the other machines have, in addition to the commits on a git remote. */
  known: readonly string[];
  /** Returns whether the file `path` with `content` must be withheld. */
  mustWithhold(path: string, content: Buffer): boolean;
}

/** For each of the staged and working trees, maps the path of each withheld file to its entry in HEAD. */
export type WithheldFiles = Record<keyof WorkTrees, Map<BytePath, GitEntry>>;

/** Returns more objects for the bundle: `ids` that exist in `env`, and new `blobs` with their ids. */
export type CollectObjects = (
  env: Environment,
  withheld: WithheldFiles,
) => Promise<{ ids: string[]; blobs: Map<string, Buffer> }>;

export interface SharedWork {
  /** The trees, with each withheld file reverted to its version in HEAD. */
  trees: WorkTrees | null;
  /** A git bundle of the unpushed commits and `trees`. `null` if there are neither, or if `committed` is not empty. */
  bundle: Buffer | null;
  withheld: string[];
  /** The files that must be withheld, but are in an unpushed commit. */
  committed: string[];
}

interface FileChange {
  path: BytePath;
  before: GitEntry;
  blob: string;
}

const BUNDLE_REF = 'refs/thrum/work';

const RAW_DIFF_ARGS = ['-r', '-z', '--raw', '--no-renames', '--no-abbrev', '--diff-filter=d'];

/** Writes the commits for `edits` with one git process, which applies no filter and reads no index. */
export async function writeWorkCommit(
  root: string,
  env: Environment,
  head: string | null,
  { staged, working, blobs }: WorkEdits,
): Promise<WorkCommit> {
  async function* streamCommands(): AsyncGenerator<string | Buffer> {
    for (const content of blobs ?? []) yield* [`blob\ndata ${content.length}\n`, content, '\n'];
    yield formatCommitHeader(1, 'thrum: staged work', head ? `from ${head}\n` : '');
    yield* streamEdits(staged);
    yield formatCommitHeader(2, 'thrum: uncommitted work', head ? `from ${head}\nmerge :1\n` : '');
    yield* streamEdits(staged);
    yield* streamEdits(working);
    // A branch that is reset with no commit is not written, so no ref appears in the repository.
    yield `\nget-mark :2\nls :1 ""\nls :2 ""\nreset ${BUNDLE_REF}\n\ndone\n`;
  }
  const args = [
    '-c',
    'pack.compression=0',
    '-c',
    'core.ignoreCase=false',
    'fast-import',
    '--quiet',
    '--done',
    '--depth=0',
  ];
  const output = await runGit(root, args, { env, input: streamCommands() });
  const [commit = '', stagedTree = '', workingTree = ''] = output.match(/[0-9a-f]{40,}/g) ?? [];
  return { commit, trees: { staged: stagedTree, working: workingTree } };
}

/**
 * Returns a bundle of `commit` and `extraObjects`, with every object that is reachable from them and not from
 * `prerequisites`.
 */
export async function createBundle(
  root: string,
  env: Environment,
  commit: string,
  extraObjects: readonly string[],
  prerequisites: readonly string[],
): Promise<Buffer> {
  const formatIds = (prefix: string, ids: readonly string[]): string => ids.map((id) => `${prefix}${id}\n`).join('');
  const input = formatIds('', [commit, ...extraObjects]) + formatIds('^', prerequisites);
  const args = ['pack-objects', '--revs', '--stdout', '--quiet', '--window=0', '--compression=1', '--no-reuse-object'];
  const pack = await readGitBytes(root, args, { env, input });
  // `git bundle create` needs a ref in the repository, which `git push --mirror` would publish.
  const signature = commit.length === 64 ? '# v3 git bundle\n@object-format=sha256' : '# v2 git bundle';
  return Buffer.concat([
    Buffer.from(`${signature}\n${formatIds('-', prerequisites)}${commit} ${BUNDLE_REF}\n\n`),
    pack,
  ]);
}

/** Adds the objects in `bundle` to the repository, or to the object directory in `env`. Writes no ref. */
export async function importBundle(root: string, bundle: string, env: Environment = {}): Promise<void> {
  await runGit(root, ['bundle', 'unbundle', bundle], { env });
}

/** Returns whether git accepts `path` with `mode` in a tree. */
export function isValidTreePath(path: BytePath, mode: string): boolean {
  return !/(^|\/)\.git(\/|$)/i.test(path) && !(mode === '120000' && /(^|\/)\.gitmodules$/i.test(path));
}

/** Packs saved work for another clone. New objects go to `temporaryDirectory`, so the repository is not modified. */
export async function shareWork(
  { root, commonDir }: { root: string; commonDir: string },
  temporaryDirectory: string,
  { head, trees, bundle, commits: otherCommits = [] }: Work,
  rules: ShareRules,
  collectObjects?: CollectObjects,
): Promise<SharedWork> {
  const env = createScratchEnvironment(commonDir, temporaryDirectory);
  const tips = [head, ...otherCommits];
  const unpushedRange = [...tips, '--not', '--remotes', ...rules.known];
  if (bundle) await importBundle(root, bundle, env);
  const listing = await runGit(root, ['rev-list', '--boundary', '--ignore-missing', ...unpushedRange], { env });
  const lines = listing.split('\n').filter(Boolean);
  const commits = lines.filter((line) => !line.startsWith('-'));
  const filterTree = async (tree: string, name: string): Promise<{ tree: string; withheld: FileChange[] }> => {
    const withheld = await listWithheldChanges(root, env, { args: [head, tree] }, rules);
    return {
      withheld,
      tree: withheld.length > 0 ? await revertFiles(root, env, join(temporaryDirectory, name), tree, withheld) : tree,
    };
  };
  const [committed, staged, working] = await Promise.all([
    listWithheldCommittedChanges(root, env, commits, unpushedRange, rules),
    trees && filterTree(trees.staged, 'staged'),
    trees && filterTree(trees.working, 'working'),
  ]);
  const listPaths = (changes: FileChange[]): string[] => [...new Set(changes.map(decodeChangePath))];
  const sharedTrees = staged && working && { staged: staged.tree, working: working.tree };
  const result = {
    trees: sharedTrees,
    withheld: listPaths([...(staged?.withheld ?? []), ...(working?.withheld ?? [])]),
    committed: listPaths(committed),
  };
  if (committed.length > 0) return { ...result, bundle: null };
  const indexByPath = (changes: FileChange[] = []): Map<BytePath, GitEntry> =>
    new Map(changes.map(({ path, before }) => [path, before]));
  const extraObjects = await collectObjects?.(env, {
    staged: indexByPath(staged?.withheld),
    working: indexByPath(working?.withheld),
  });
  if (!sharedTrees && commits.length === 0 && !extraObjects) return { ...result, bundle: null };
  const boundary = lines.flatMap((line) => (line.startsWith('-') ? line.slice(1) : []));
  const prerequisites = new Set([...boundary, ...tips.filter((tip) => !commits.includes(tip))]);
  const replaceRoot = (tree?: string) => (tree ? [{ path: '', mode: '040000', id: tree }] : []);
  const edits = {
    staged: replaceRoot(sharedTrees?.staged),
    working: replaceRoot(sharedTrees?.working),
    blobs: extraObjects?.blobs.values(),
  };
  const { commit } = await writeWorkCommit(root, env, head, edits);
  const objects = [...otherCommits, ...(extraObjects?.ids ?? []), ...(extraObjects?.blobs.keys() ?? [])];
  return { ...result, bundle: await createBundle(root, env, commit, objects, [...prerequisites]) };
}

function formatCommitHeader(mark: number, message: string, parents: string): string {
  const committer = `committer thrum <thrum@localhost> ${Math.floor(Date.now() / 1000)} +0000`;
  return `commit ${BUNDLE_REF}\nmark :${mark}\n${committer}\ndata ${message.length}\n${message}\n${parents}`;
}

async function* streamEdits(edits: WorkEdits['working']): AsyncGenerator<string | Buffer> {
  for await (const edit of edits) {
    const escapedPath = edit.path.replace(
      /[^ !#-[\]-~]/g,
      (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`,
    );
    if (edit.mode === ABSENT_MODE) yield `D "${escapedPath}"\n`;
    else if ('id' in edit) yield `M ${edit.mode} ${edit.id} "${escapedPath}"\n`;
    else yield* [`M ${edit.mode} inline "${escapedPath}"\ndata ${edit.content.length}\n`, edit.content, '\n'];
  }
}

/** Diffs each of `commits` against each parent. `git log` is not used, because its merge diffs depend on the config. */
async function listWithheldCommittedChanges(
  root: string,
  env: Environment,
  commits: string[],
  unpushedRange: string[],
  rules: ShareRules,
): Promise<FileChange[]> {
  if (commits.length === 0) return [];
  const comparison = { args: ['--stdin', '--no-commit-id', '--root', '-m'], input: `${commits.join('\n')}\n` };
  const withheldChanges = await listWithheldChanges(root, env, comparison, rules);
  if (withheldChanges.length === 0) return [];
  // The diff of a merge includes the upstream changes, which are not sent, so the result is limited to blobs in the
  // bundle.
  const sentListing = await runGit(
    root,
    ['rev-list', '--objects', '--no-object-names', '--ignore-missing', ...unpushedRange],
    {
      env,
    },
  );
  const sentIds = new Set(sentListing.split('\n'));
  return withheldChanges.filter(({ blob }) => sentIds.has(blob));
}

async function listWithheldChanges(
  root: string,
  env: Environment,
  { args, input: commits = '' }: { args: string[]; input?: string },
  rules: ShareRules,
): Promise<FileChange[]> {
  const changes = parseRawDiff(
    await readGitRecords(root, ['diff-tree', ...RAW_DIFF_ARGS, ...args], { env, input: commits }),
  );
  // Submodule entries are skipped, because their commits are not in this repository.
  const fileChanges = changes.flatMap(({ path, before, after }) =>
    after.mode === SUBMODULE_MODE ? [] : { path, before, blob: after.id },
  );
  const withheld: FileChange[] = [];
  let index = 0;
  const blobIds = fileChanges.map(({ blob }) => blob);
  for await (const content of readObjects(root, blobIds, env)) {
    const change = fileChanges[index++] as FileChange;
    if (content && rules.mustWithhold(decodeChangePath(change), content)) withheld.push(change);
  }
  return withheld;
}

/** Returns the id of `tree` with each of `files` reverted to its `before` entry. */
async function revertFiles(
  root: string,
  baseEnv: Environment,
  index: string,
  tree: string,
  files: FileChange[],
): Promise<string> {
  const env = { ...baseEnv, GIT_INDEX_FILE: index };
  await runGit(root, ['read-tree', tree], { env });
  await updateIndexEntries(
    root,
    files.map(({ path, before }) => [path, before] as const),
    env,
  );
  return runGit(root, ['write-tree'], { env });
}

function decodeChangePath({ path }: FileChange): string {
  return decodeBytePath(path);
}
