// Creates a worktree and provisions it with the files and the setup commands of the config.
import { cpSync, existsSync, lstatSync, readdirSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import type { Call } from '../framework/call.ts';
import { findCheckout, findCheckoutByRoot } from '../git/locate.ts';
import {
  addWorktree,
  deleteBranch,
  deleteUnlinkedAdminDirectories,
  findAdminDirectory,
  isValidBranchName,
  listBranches,
  markWorktreeComplete,
  resolveCommit,
  type StartPoint,
} from '../git/repository.ts';
import { listUntrackedMatches } from '../git/status.ts';
import { defineIntentKind, type IntentType } from '../intents/index.ts';
import { ensureWorkspaceDirectory } from '../snapshots/index.ts';
import type { Environment } from '../util/environment.ts';
import { ignoreMissingFile, ThrumError } from '../util/errors.ts';
import { resolveConfigPath, resolveRealPath } from '../util/files.ts';
import { runShell } from '../util/shell.ts';
import { MINUTE } from '../util/time.ts';
import { recoverWorktree, runWithWorktreeListLock, type WorktreesContext } from './context.ts';
import { retargetEnvironment } from './environment.ts';
import { maintainEntryInBackground } from './trash/maintenance.ts';
import { moveWorktreeToTrash } from './trash/move.ts';

export interface WorktreePlan {
  path: string;
  start: StartPoint;
}

type CreationData = WorktreePlan & { isComplete?: boolean };

const CREATION_INTENT = defineIntentKind<CreationData>('create');
const SETUP_TIMEOUT_MS = 30 * MINUTE;

export function createCreationIntentType(context: WorktreesContext): IntentType<CreationData> {
  return {
    ...CREATION_INTENT,
    describe: ({ path }) => `creation of ${path}`,
    recover: async (call, { data }) => {
      if (data.isComplete) return { outcome: 'finished' };
      await context.owners.current.runWithOwnerLock(data.path, () => undoCreateWorktree(context, call, data, null));
      return { outcome: 'undone' };
    },
  };
}

/**
 * Returns the path for a new worktree called `name`. The default parent is a sibling of the main checkout, which
 * `git clean` and the project's own tools do not traverse.
 */
export function getDefaultWorktreePath({ root, config }: WorktreesContext, name: string): string {
  const parentDirectory = config.current.worktrees.dir ?? `../${basename(root)}.worktrees`;
  return resolveRealPath(resolve(resolveConfigPath(root, parentDirectory), name.replaceAll('/', '-')));
}

/** Returns whether the argument `name` is a path, which starts with `/`, `./` or `../`, and not a worktree name. */
export function isPathLike(name: string): boolean {
  return /^(\/|\.\.?(\/|$))/.test(name);
}

/** Finishes or undoes an interrupted `createWorktreeWithIntent` for `path`. */
export function recoverCreation({ intents }: WorktreesContext, call: Call, path: string): Promise<void> {
  return intents.recoverResource(call, `create:${path}`);
}

/** Throws `worktree_taken` or `worktree_exists` unless a new worktree can be created at `path`. */
export function requireUnusedPath({ owners, commonDir }: WorktreesContext, path: string): void {
  const owner = owners.current.findOwnerByPath(path);
  if (owner) {
    const hint = `Choose another name. \`thrum wake ${owner.id}\` rebuilds that worktree if it is missing.`;
    throw new ThrumError('worktree_taken', `Path ${path} is already the worktree of agent "${owner.id}".`, hint);
  }
  if (findAdminDirectory(commonDir, path) && !existsSync(path)) {
    const hint = `Run \`thrum worktree teardown ${path}\`, or choose another name.`;
    throw new ThrumError('worktree_exists', `Worktree ${path} was deleted, but is still registered with git.`, hint);
  }
  if (ignoreMissingFile(() => readdirSync(path))?.length) {
    const message = `Directory ${path} contains files; expected a missing or empty directory for a new worktree.`;
    throw new ThrumError('worktree_exists', message, 'Choose another name.');
  }
}

/** Returns the start point that checks out `branch`. A new branch starts at `baseCommit`, or at the caller's HEAD. */
export async function resolveStartPoint(
  { root, commonDir }: WorktreesContext,
  { caller }: Call,
  branch: string,
  baseCommit?: string,
): Promise<StartPoint> {
  const callerCheckout = findCheckout(caller.cwd);
  const baseCheckout = callerCheckout?.commonDir === commonDir ? callerCheckout.root : root;
  const [isValid, branches, commit] = await Promise.all([
    isValidBranchName(root, branch),
    listBranches(root),
    baseCommit ?? resolveCommit(baseCheckout, 'HEAD'),
  ]);
  if (!isValid) {
    throw new ThrumError(
      'bad_branch',
      `"${branch}" is not a valid git branch name.`,
      'Pass another name with --branch.',
    );
  }
  if (!commit) {
    const message = `Cannot create branch "${branch}": HEAD of ${baseCheckout} has no commit.`;
    throw new ThrumError('no_commit', message, 'Make a first commit, and retry.');
  }
  return branches.has(branch) ? { branch, create: false } : { branch, create: true, commit };
}

/**
 * Runs `createWorktree` under its own intent. If a setup command fails, keeps the worktree and throws `setup_failed`.
 */
export async function createWorktreeWithIntent(
  context: WorktreesContext,
  call: Call,
  plan: WorktreePlan,
  environment: Environment,
): Promise<void> {
  const resource = `create:${plan.path}`;
  const setupError = await context.intents.runWithIntent(call, CREATION_INTENT, resource, plan, async (intent) => {
    const error = await createWorktree(context, call, plan, environment, intent.env);
    intent.update({ isComplete: true });
    return error;
  });
  if (setupError) throw setupError;
}

/**
 * Checks out and provisions the worktree of `plan`, under the caller's intent, whose `env` is `intentEnv`. A failed
 * setup command leaves the worktree usable, so its error is returned and not thrown.
 */
export async function createWorktree(
  context: WorktreesContext,
  call: Call,
  { path, start }: WorktreePlan,
  environment: Environment,
  intentEnv: Environment,
): Promise<ThrumError | undefined> {
  await runWithWorktreeListLock(context, () => addWorktree(context.root, path, start, { env: intentEnv }));
  markWorktreeComplete(context.commonDir, path);
  ensureWorkspaceDirectory(context, path);
  try {
    await provisionWorktree(context, call, path, { ...environment, ...intentEnv });
    return undefined;
  } catch (error) {
    if (error instanceof ThrumError && error.code === 'setup_failed') return error;
    throw error;
  }
}

/** Moves the result of `createWorktree` to the trash, and deletes its new branch. The caller holds the owner lock. */
export async function undoCreateWorktree(
  context: WorktreesContext,
  call: Call,
  { path, start }: WorktreePlan,
  agentId: string | null,
): Promise<void> {
  const { root, commonDir } = context;
  await recoverWorktree(context, call, path);
  await runWithWorktreeListLock(context, () => deleteUnlinkedAdminDirectories(commonDir));
  if (findAdminDirectory(commonDir, path) !== undefined) {
    const entry = await moveWorktreeToTrash(context, call, path, { agentId, isLinked: false });
    if (entry) void maintainEntryInBackground(context, entry.id);
  }
  if (start.branch === null || !start.create) return;
  if ((await resolveCommit(root, `refs/heads/${start.branch}`)) !== start.commit) return;
  // The deletion fails if another checkout now uses the branch, in which case the branch must be kept.
  await deleteBranch(context, start.branch, start.commit).catch(() => {});
}

/** Returns the untracked files of the main checkout that match `worktrees.copy`. */
export async function listFilesToCopy({ config }: WorktreesContext): Promise<string[]> {
  const globs = config.current.worktrees.copy;
  return globs.length > 0 && findCheckoutByRoot(config.directory) ? listUntrackedMatches(config.directory, globs) : [];
}

/** Copies the `worktrees.copy` files that `worktree` lacks, and runs `worktrees.setup` there. Throws `setup_failed`. */
export async function provisionWorktree(
  context: WorktreesContext,
  call: Call,
  worktree: string,
  environment: Environment,
): Promise<void> {
  const { config } = context;
  for (const file of await listFilesToCopy(context)) {
    if (ignoreMissingFile(() => lstatSync(join(worktree, file)))) continue;
    cpSync(join(config.directory, file), join(worktree, file), { recursive: true, verbatimSymlinks: true });
  }
  for (const command of [config.current.worktrees.setup ?? []].flat()) {
    call.report(`Setting up ${worktree}: ${command}`);
    const failure = await runShell(command, {
      cwd: worktree,
      env: retargetEnvironment(context, environment, worktree),
      timeoutMs: SETUP_TIMEOUT_MS,
      signal: context.stopSignal,
    });
    if (!failure) continue;
    const hint = `The worktree was created. Finish its setup manually in ${worktree}.`;
    throw new ThrumError('setup_failed', `Worktree setup command ${failure}`, hint);
  }
}
