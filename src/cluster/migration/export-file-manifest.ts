// Converts the file manifest of saved work into one for another machine. It omits ignored files, credentials, git hooks
// and unreachable objects. Files that only the content store holds become git blobs in the bundle.
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { WithheldFiles } from '../../git/bundle.ts';
import { filterGitConfig, findOperation } from '../../git/git-directory.ts';
import { ABSENT_MODE, type GitEntry, readHashAlgorithm, readObjects, updateIndexEntries } from '../../git/objects.ts';
import { NO_WORK_TREE_ENVIRONMENT, readGitRecords, runGit } from '../../git/run.ts';
import {
  type ContentStore,
  computeDigest,
  createTrackedEntry,
  extractEntries,
  INDEX_PATH,
  isAtOrUnder,
  isDirectoryEntry,
  isGitPath,
  isOwnGitPath,
  isSymlinkEntry,
  type Manifest,
  type ManifestEntry,
  type NestedRepository,
  overlayEntries,
  type RepositoryLocations,
  readDetachedIndex,
  STORE_SOURCE,
} from '../../snapshots/index.ts';
import { type BytePath, decodeBytePath, encodeBytePath, listParentPaths } from '../../util/byte-path.ts';
import type { Environment } from '../../util/environment.ts';

/**
 * The size limit for each nested repository, and for the total of the files whose content is not a git blob, such as
 * git-lfs files.
 */
const MAX_TRANSFER_BYTES = 50 * 2 ** 20;
/** The paths in a git directory that are never exported. A reflog or `AUTO_MERGE` can refer to withheld content. */
const LOCAL_GIT_PATH_PATTERN = /^(hooks|objects|modules|worktrees|AUTO_MERGE|logs\/(HEAD|refs\/(heads|remotes)))(\/|$)/;
const SUBMODULE_MODE = '160000';

interface ExportRequest {
  context: RepositoryLocations;
  manifest: Manifest;
  contentStore: ContentStore;
  temporaryDirectory: string;
  /** The environment in which git finds the objects of the saved bundle. */
  env: Environment;
  withheldFiles: WithheldFiles;
  /** The files that the save omitted. */
  unsavedPaths: string[];
  hasOperation: boolean;
  /** The manifest came from another machine, so its bundle holds blobs that no tree refers to. */
  isImported: boolean;
  isLocalOnly(path: string, content: Buffer): boolean;
}

export interface ExportedManifest {
  /** The id of the git blob that holds the manifest. */
  id: string;
  /** The existing blobs that no tree refers to, such as conflict stages. */
  ids: string[];
  /** The content of the new blobs by id. */
  blobs: Map<string, Buffer>;
  withheldPaths: string[];
}

export async function exportFileManifest(request: ExportRequest): Promise<ExportedManifest> {
  const exporter = new ManifestExporter(request);
  await exporter.exportOwnGitDirectory();
  await exporter.exportNestedRepositories();
  await exporter.exportWorktreeFiles();
  await exporter.exportLargeFiles();
  return exporter.buildResult();
}

/** Accumulates the exported entries and blobs. `exportFileManifest` calls its steps in the required order. */
class ManifestExporter {
  readonly #request: ExportRequest;
  readonly #algorithm: ReturnType<typeof readHashAlgorithm>;
  readonly #sourceEntries: ManifestEntry[];
  readonly #indexPath: string;
  readonly #exportedEntries: ManifestEntry[] = [];
  readonly #blobs = new Map<string, Buffer>();
  readonly #looseBlobIds: string[] = [];
  readonly #withheldPaths: string[] = [];
  /** The entries that count toward `MAX_TRANSFER_BYTES`. If `entry` is withheld, `fallback` is exported instead. */
  readonly #largeFiles: { entry: ManifestEntry; fallback?: ManifestEntry | undefined }[] = [];
  readonly #repositories: NestedRepository[] = [];
  readonly #omittedDirectories: BytePath[] = [];
  /** The git index of each exported nested repository. The key `undefined` maps to the index of the worktree itself. */
  readonly #gitIndexes = new Map<NestedRepository | undefined, Map<BytePath, GitEntry>>();

  constructor(request: ExportRequest) {
    this.#request = request;
    this.#algorithm = readHashAlgorithm(request.context.commonDir);
    this.#sourceEntries = request.manifest.entries.filter(({ ignored }) => !ignored);
    this.#indexPath = join(request.temporaryDirectory, 'shared-index');
  }

  /** Exports the worktree's git directory, with an index in which the withheld files have their committed content. */
  async exportOwnGitDirectory(): Promise<void> {
    const { context, env, withheldFiles, hasOperation } = this.#request;
    const indexEntry = this.#sourceEntries.find(({ path }) => path === INDEX_PATH);
    const indexEnv = { ...env, GIT_INDEX_FILE: this.#indexPath };
    if (indexEntry) writeFileSync(this.#indexPath, await this.#readEntry(indexEntry));
    const unmergedRecords = await readGitRecords(context.commonDir, ['ls-files', '--unmerged', '-z'], {
      env: { ...indexEnv, ...NO_WORK_TREE_ENVIRONMENT },
    });
    const conflictStages = unmergedRecords.map((record) => ({
      path: record.slice(record.indexOf('\t') + 1),
      mode: record.slice(0, 6),
      id: record.split(' ')[1] ?? '',
    }));
    const resets = [
      ...withheldFiles.staged,
      ...[...withheldFiles.working].filter(([path]) => conflictStages.some((stage) => stage.path === path)),
    ];
    const removals = resets.map(([path, { id }]) => [path, { mode: ABSENT_MODE, id }] as const);
    if (resets.length > 0) await updateIndexEntries(context.root, [...removals, ...resets], indexEnv);
    for (const { path, mode, id } of conflictStages)
      if (!withheldFiles.working.has(path) && mode !== SUBMODULE_MODE) this.#looseBlobIds.push(id);
    await this.#exportGitFiles('.git', hasOperation, indexEntry && readFileSync(this.#indexPath));
  }

  /** Exports the nested repositories, outermost first. A repository inside an omitted one is omitted too. */
  async exportNestedRepositories(): Promise<void> {
    for (const repository of this.#request.manifest.repositories) {
      const { path, gitDirectory } = repository;
      if (this.#isOmitted(path) || !this.#sourceEntries.some((entry) => entry.path === path)) continue;
      const packed = await packNestedRepository(this.#request, gitDirectory, this.#sourceEntries);
      if (!packed) {
        this.#omittedDirectories.push(path);
        this.#withheldPaths.push(`${decodeBytePath(path)}/`);
        continue;
      }
      this.#repositories.push(repository);
      this.#gitIndexes.set(repository, packed.gitIndex);
      await this.#exportGitFiles(gitDirectory, packed.hasOperation);
      for (const [name, content] of packed.files)
        this.#addBlob({ path: `${gitDirectory}/${name}`, mode: 0o100444 }, content);
      // The importing machine rewrites the `.git` file of a submodule, so a placeholder replaces the local path.
      const gitFile = this.#sourceEntries.find((entry) => entry.path === `${path}/.git` && !isDirectoryEntry(entry));
      if (gitFile)
        this.#addBlob(
          gitFile,
          isOwnGitPath(gitDirectory) ? Buffer.from('gitdir: .\n') : await this.#readEntry(gitFile),
        );
    }
  }

  async exportWorktreeFiles(): Promise<void> {
    for (const entry of this.#sourceEntries.filter(({ path }) => !isGitPath(path) && !this.#isOmitted(path))) {
      const { path, source, tracked } = entry;
      const committedEntry = this.#request.withheldFiles.working.get(path);
      if (committedEntry) {
        if (committedEntry.mode !== ABSENT_MODE) this.#exportedEntries.push(createTrackedEntry(path, committedEntry));
      } else if (source === STORE_SOURCE) {
        this.#largeFiles.push({ entry, fallback: tracked && (await this.#findStagedEntry(path)) });
      } else {
        this.#exportedEntries.push(entry);
        if (this.#request.isImported && source === undefined && entry.id) this.#looseBlobIds.push(entry.id);
      }
    }
  }

  /** Exports the collected large files, smallest first, until their total size exceeds `MAX_TRANSFER_BYTES`. */
  async exportLargeFiles(): Promise<void> {
    const { contentStore, isLocalOnly } = this.#request;
    const files = this.#largeFiles.map((file) => ({ ...file, byteCount: getStoredSize(contentStore, file.entry) }));
    let totalBytes = 0;
    for (const { entry, fallback, byteCount } of files.sort((left, right) => left.byteCount - right.byteCount)) {
      totalBytes += byteCount;
      const content = totalBytes <= MAX_TRANSFER_BYTES ? await this.#readEntry(entry) : undefined;
      if (content && !isLocalOnly(decodeBytePath(entry.path), content)) this.#addBlob(entry, content);
      else {
        this.#withheldPaths.push(decodeBytePath(entry.path));
        if (fallback) this.#exportedEntries.push(fallback);
      }
    }
  }

  buildResult(): ExportedManifest {
    const { manifest, withheldFiles, unsavedPaths } = this.#request;
    const ignoredPaths = new Set(manifest.entries.filter(({ ignored }) => ignored).map(({ path }) => path));
    const localPaths = [
      ...[...ignoredPaths].filter((path) => !ignoredPaths.has(listParentPaths(path).at(-1) ?? '')),
      ...withheldFiles.working.keys(),
      ...[...this.#withheldPaths, ...unsavedPaths].map((path) => encodeBytePath(path.replace(/\/$/, ''))),
      ...(manifest.localPaths ?? []),
    ];
    const sortedEntries = this.#exportedEntries.toSorted((left, right) => (left.path < right.path ? -1 : 1));
    const entries = overlayEntries([], sortedEntries);
    const exported: Manifest = { repositories: this.#repositories, entries, refs: manifest.refs, localPaths };
    const bytes = Buffer.from(JSON.stringify(exported));
    const id = computeDigest(this.#algorithm, bytes);
    return { id, ids: this.#looseBlobIds, blobs: this.#blobs.set(id, bytes), withheldPaths: this.#withheldPaths };
  }

  /** Exports the state files of `gitDirectory`. `indexContent`, if provided, replaces its index. */
  async #exportGitFiles(gitDirectory: BytePath, hasOperation: boolean, indexContent?: Buffer): Promise<void> {
    for (const entry of this.#sourceEntries.filter(({ path }) => isAtOrUnder(path, gitDirectory))) {
      const name = entry.path.slice(gitDirectory.length + 1);
      if (LOCAL_GIT_PATH_PATTERN.test(name) || isSymlinkEntry(entry) || (name === 'ORIG_HEAD' && !hasOperation))
        continue;
      // The importing machine writes HEAD itself, in the ref format of its own repository.
      if (gitDirectory === '.git' && /^(HEAD|reftable)(\/|$)/.test(name)) continue;
      if (isDirectoryEntry(entry)) this.#exportedEntries.push(entry);
      else if (name.startsWith('lfs/')) this.#largeFiles.push({ entry });
      else if (name === 'index') this.#addBlob(entry, indexContent ?? (await this.#readEntry(entry)));
      else if (/^config(\.worktree)?$/.test(name)) {
        const omittedKey = isOwnGitPath(gitDirectory) ? 'core.worktree' : undefined;
        this.#addBlob(entry, await filterGitConfig(await this.#readEntry(entry), omittedKey));
      } else {
        const content = await this.#readEntry(entry);
        if (this.#request.isLocalOnly('', content)) this.#withheldPaths.push(decodeBytePath(entry.path));
        else this.#addBlob(entry, content);
      }
    }
  }

  /** Returns the entry for `path` in the index of the innermost repository that contains it. */
  async #findStagedEntry(path: BytePath): Promise<ManifestEntry | undefined> {
    const repository = this.#repositories.findLast((nested) => isAtOrUnder(path, nested.path));
    if (!this.#gitIndexes.has(repository))
      this.#gitIndexes.set(repository, await readDetachedIndex(this.#request.context.commonDir, this.#indexPath));
    const gitEntry = this.#gitIndexes.get(repository)?.get(repository ? path.slice(repository.path.length + 1) : path);
    return gitEntry && createTrackedEntry(path, gitEntry, repository?.gitDirectory);
  }

  #isOmitted(path: BytePath): boolean {
    return this.#omittedDirectories.some((directory) => isAtOrUnder(path, directory) && path !== directory);
  }

  #addBlob({ source: _, ...entry }: ManifestEntry, content: Buffer): void {
    const id = computeDigest(this.#algorithm, content);
    this.#blobs.set(id, content);
    this.#exportedEntries.push({ ...entry, id });
  }

  async #readEntry({ id = '', source }: ManifestEntry): Promise<Buffer> {
    const { context, contentStore, env } = this.#request;
    if (source === STORE_SOURCE) return readFileSync(contentStore.getPath(id));
    const [content] = await Array.fromAsync(readObjects(context.root, [id], env));
    return content ?? Buffer.alloc(0);
  }
}

/** Returns the size of an entry in `contentStore`, or 0 if git holds its content. */
function getStoredSize(contentStore: ContentStore, { id = '', source }: ManifestEntry): number {
  return source === STORE_SOURCE ? statSync(contentStore.getPath(id)).size : 0;
}

/** Repacks the reachable objects of a nested repository. Returns `undefined` if it is too large or contains a secret. */
async function packNestedRepository(
  { context, contentStore, temporaryDirectory, isLocalOnly }: ExportRequest,
  gitDirectory: BytePath,
  entries: readonly ManifestEntry[],
): Promise<{ files: Map<string, Buffer>; gitIndex: Map<BytePath, GitEntry>; hasOperation: boolean } | undefined> {
  const gitEntries = entries.filter(
    ({ path }) => isAtOrUnder(path, gitDirectory) && !isAtOrUnder(path, `${gitDirectory}/modules`),
  );
  const objectBytes = gitEntries
    .filter(({ path }) => isAtOrUnder(path, `${gitDirectory}/objects`))
    .reduce((sum, entry) => sum + getStoredSize(contentStore, entry), 0);
  if (objectBytes > MAX_TRANSFER_BYTES) return undefined;
  const root = mkdtempSync(join(temporaryDirectory, 'nested-'));
  const copiedEntries = gitEntries
    .map((entry) => ({ ...entry, path: `git${entry.path.slice(gitDirectory.length)}` }))
    .filter(({ path }) => !/^git\/(hooks|lfs|logs\/(HEAD|refs\/(heads|remotes)))(\/|$)/.test(path));
  await extractEntries({ root, gitDir: root, commonDir: context.commonDir }, copiedEntries, contentStore);
  const gitDir = join(root, 'git');
  // git does not run in the copy while `core.worktree` names a checkout that does not exist.
  for (const path of [join(gitDir, 'config'), join(gitDir, 'config.worktree')])
    if (existsSync(path)) writeFileSync(path, await filterGitConfig(readFileSync(path), 'core.worktree'));
  const operation = await findOperation({ root: gitDir, gitDir, commonDir: gitDir });
  const input = (operation?.commits ?? []).map((commit) => `${commit}\n`).join('');
  const rootArgs = ['--all', '--reflog', '--indexed-objects'];
  const unpushedBlobs = [...(await listBlobPaths(gitDir, [...rootArgs, '--not', '--remotes'], input))];
  const unpushedIds = unpushedBlobs.map(([id]) => id);
  let pushedBlobs: Map<string, string> | undefined;
  let index = 0;
  for await (const content of readObjects(gitDir, unpushedIds)) {
    const [id = '', path = ''] = unpushedBlobs[index++] ?? [];
    if (!content || !isLocalOnly(path, content)) continue;
    // `--not --remotes` does not exclude every pushed blob that the index refers to.
    pushedBlobs ??= await listBlobPaths(gitDir, ['--remotes'], '');
    if (!pushedBlobs.has(id)) return undefined;
  }
  const packDirectory = join(root, 'pack');
  mkdirSync(packDirectory);
  await runGit(gitDir, ['pack-objects', '--quiet', '--revs', ...rootArgs, join(packDirectory, 'pack')], { input });
  const names = readdirSync(packDirectory).filter((name) => /\.(pack|idx)$/.test(name));
  const files = new Map(names.map((name) => [`objects/pack/${name}`, readFileSync(join(packDirectory, name))]));
  return { files, gitIndex: await readDetachedIndex(gitDir), hasOperation: operation !== undefined };
}

/** Returns, by id, the path of each blob that is reachable from `revisionArgs` or from the commits in `input`. */
async function listBlobPaths(gitDir: string, revisionArgs: string[], input: string): Promise<Map<string, string>> {
  const args = ['rev-list', '--objects', '--filter=object:type=blob', '--stdin', ...revisionArgs];
  const output = await runGit(gitDir, args, { input });
  return new Map(Array.from(output.matchAll(/^(\w+) (.+)$/gm), ([, id = '', path = '']) => [id, path]));
}
