// Merges in a temporary worktree under the repository's own policy: `merge.ff`, the branch's merge options, and hooks.
// Also finds and runs hooks for the other operations in which thrum replaces a git command.
import { existsSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { execa } from 'execa';
import { type Environment, findExecutable } from '../util/environment.ts';
import { getErrorMessage, ThrumError } from '../util/errors.ts';
import { getLastLines, quoteWord } from '../util/text.ts';
import { MINUTE } from '../util/time.ts';
import { writeHead } from './git-directory.ts';
import type { Checkout } from './locate.ts';
import { THRUM_IDENTITY } from './objects.ts';
import { runGit, tryGit } from './run.ts';
import { readStatus } from './status.ts';

export interface MergeRequest {
  commit: string;
  /** The branch whose tip is the detached HEAD of the temporary worktree. */
  targetBranch: string;
  message: string;
  squash: boolean;
  env: Environment;
}

/**
 * After `staged`, the caller must call `commitMerge`. `diverged` means that the repository allows only fast-forwards,
 * and the merged commit does not descend from the target branch.
 */
export type MergeResult =
  { outcome: 'fast-forward' | 'staged' | 'diverged' } | { outcome: 'conflict'; conflicts: string[] };

export interface Hook {
  /** The git hook name, such as `commit-msg`. */
  event: string;
  /** A shell command, to which the hook's arguments are appended. */
  command: string;
}

/** Hooks are disabled because `commitMerge` runs them. rerere is disabled because it would hide conflicting files. */
const TRIAL_SETTINGS = ['core.hooksPath=/dev/null', 'rerere.enabled=false', 'core.sparseCheckout=false'];
const TRIAL_OPTIONS = TRIAL_SETTINGS.flatMap((setting) => ['-c', setting]);

const HOOK_TIMEOUT_MS = 10 * MINUTE;

export async function stageMerge(trialCheckout: Checkout, request: MergeRequest): Promise<MergeResult> {
  const { root, gitDir } = trialCheckout;
  const { commit, targetBranch, squash } = request;
  const [env, branchOptions = ''] = await Promise.all([
    addMissingIdentity(root, request.env),
    tryGit(root, ['config', `branch.${targetBranch}.mergeOptions`]),
  ]);
  // A squash is one commit on top of the target, which every `merge.ff` policy allows.
  const mode = squash ? ['--ff', '--squash'] : ['--no-squash'];
  const options = [...TRIAL_OPTIONS, '-c', `branch.HEAD.mergeOptions=${branchOptions}`];
  try {
    await runGit(root, [...options, 'merge', '--quiet', '--no-edit', '--no-commit', ...mode, commit], { env });
  } catch (error) {
    if (/Not possible to fast-forward/i.test(getErrorMessage(error))) return { outcome: 'diverged' };
    const conflicts = (await readStatus(root)).paths.filter(({ conflictIds }) => conflictIds).map(({ path }) => path);
    if (conflicts.length === 0) throw error;
    return { outcome: 'conflict', conflicts };
  }
  return { outcome: squash || existsSync(join(gitDir, 'MERGE_HEAD')) ? 'staged' : 'fast-forward' };
}

/**
 * Returns the hooks that git would run for the merge. Searches `mainCheckout`, because hook managers install hooks
 * there.
 */
export function findMergeHooks(mainCheckout: string, squash: boolean): Promise<Hook[]> {
  return findHooks(mainCheckout, squash ? 'pre-commit' : 'pre-merge-commit', 'commit-msg');
}

/** Runs `hooks`, and commits the staged merge. Throws `hook_failed` if a hook fails. */
export async function commitMerge(trialCheckout: Checkout, request: MergeRequest, hooks: Hook[]): Promise<void> {
  const { root, gitDir } = trialCheckout;
  const env = await addMissingIdentity(root, request.env);
  const messageFile = join(gitDir, 'COMMIT_EDITMSG');
  writeFileSync(messageFile, `${request.message}\n`);
  if (hooks.length > 0) {
    const head = await runGit(root, ['rev-parse', 'HEAD']);
    // A hook may read the current branch. HEAD is detached again before the commit, so the branch does not move.
    await writeHead(trialCheckout, `ref: refs/heads/${request.targetBranch}`);
    for (const hook of hooks) await runHook(hook, root, hook.event === 'commit-msg' ? [messageFile] : [], env);
    await writeHead(trialCheckout, head);
  }
  const args = ['commit', '--quiet', '--allow-empty', '--cleanup=whitespace', '--file', messageFile];
  await runGit(root, [...TRIAL_OPTIONS, ...args], { env });
}

/** Returns the hooks of `checkout` for each of `events`, in order: those in git's config, then the hook script. */
export async function findHooks(checkout: string, ...events: string[]): Promise<Hook[]> {
  const [directory, config = ''] = await Promise.all([
    runGit(checkout, ['rev-parse', '--git-path', 'hooks']),
    tryGit(checkout, ['config', '-z', '--get-regexp', '^hook\\.']),
  ]);
  const rows = Array.from(config.matchAll(/hook\.([^\n]+)\.(\w+)\n([^\0]*)\0/g), ([, name, key, value]) => ({
    name,
    key,
    value,
  }));
  const getValue = (name: string | undefined, key: string): string | undefined =>
    rows.findLast((row) => row.name === name && row.key === key)?.value;
  return events.flatMap((event) => {
    const names = new Set(rows.filter(({ key, value }) => key === 'event' && value === event).map(({ name }) => name));
    const enabledNames = [...names].filter((name) => !/^(false|no|off|0)$/i.test(getValue(name, 'enabled') ?? ''));
    const script = findExecutable(resolve(checkout, directory, event), undefined, checkout);
    const commands = [
      ...enabledNames.flatMap((name) => getValue(name, 'command') ?? []),
      ...(script ? [quoteWord(script)] : []),
    ];
    return commands.map((command) => ({ event, command }));
  });
}

/** Runs `hook` in `checkout`, as git does. `git hook run` is not used, because it needs git 2.36. */
export async function runHook(
  { event, command }: Hook,
  checkout: string,
  args: string[],
  env: Environment,
): Promise<void> {
  const { failed, all, exitCode, signal } = await execa('/bin/sh', ['-c', `${command} "$@"`, event, ...args], {
    cwd: checkout,
    env: { ...env, GIT_EDITOR: ':' },
    extendEnv: false,
    stdin: 'ignore',
    all: true,
    timeout: HOOK_TIMEOUT_MS,
    killDescendants: true,
    reject: false,
  });
  if (!failed) return;
  const message = `git's ${event} hook, ${command}, exited with ${signal ?? `status ${exitCode}`}.\n${getLastLines(all, 20)}`;
  throw new ThrumError('hook_failed', message.trim(), 'Fix what the hook reports, then retry.');
}

/** Adds thrum's identity to `env` if git has no user configured, in which case a commit would fail. */
function addMissingIdentity(cwd: string, env: Environment): Promise<Environment> {
  return runGit(cwd, ['var', 'GIT_COMMITTER_IDENT'], { env }).then(
    () => env,
    () => ({ ...THRUM_IDENTITY, ...env }),
  );
}
