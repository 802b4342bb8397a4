// Computes every file change of an install or an uninstall before writing, so that an invalid file prevents all writes.
import { existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, rmdirSync, rmSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import type { Call } from '../framework/call.ts';
import { findCheckoutByRoot } from '../git/locate.ts';
import { runGit, splitRecords } from '../git/run.ts';
import { AGENT_CLIS, type Runtime } from '../runtimes/index.ts';
import { findExecutable } from '../util/environment.ts';
import { getErrorMessage, ignoreMissingFile, ThrumError } from '../util/errors.ts';
import {
  ensurePrivateDirectory,
  isInside,
  readTextIfExists,
  replaceFile,
  resolveRealPath,
  statIfExists,
  writeDurably,
} from '../util/files.ts';
import { getPackagePath } from '../util/installation.ts';
import { decodeText } from '../util/text.ts';
import { formatFileTimestamp } from '../util/time.ts';
import type { InstallDependencies, InstallStep } from './context.ts';
import { createHookSettingsEdit } from './hook-settings.ts';
import {
  createBlockEdit,
  createGeneratedFileEdit,
  type FileEdit,
  formatHashComment,
  formatHtmlComment,
  UserOwnedFileError,
} from './text-edits.ts';

interface Plan {
  checkout: string;
  steps: InstallStep[];
  /** Writes the changes. Returns the directory with the previous versions, or `null` if no file was replaced. */
  apply(): string | null;
}

interface FileChange {
  step: InstallStep;
  realPath: string;
  /** The new content. `undefined` deletes the file. */
  text?: string | undefined;
}

/** Plans the install for `runtimeNames`, or, if that list is empty, for the runtimes that are in use. */
export async function planInstall(
  context: InstallDependencies,
  call: Call,
  runtimeNames: readonly string[],
): Promise<Plan> {
  const checkout = context.agents.resolveCheckout(call);
  const isInUse = ({ name, projectFiles }: Runtime): boolean =>
    projectFiles?.isDefault ||
    existsSync(join(checkout, `.${name}`)) ||
    findExecutable(name, call.caller.env?.PATH, checkout) !== undefined;
  const requestedRuntimes = [...new Set(runtimeNames)].flatMap((name) => AGENT_CLIS.filter((cli) => cli.name === name));
  const edits = listEdits(context, runtimeNames.length > 0 ? requestedRuntimes : AGENT_CLIS.filter(isInUse));
  const trackedPaths = splitRecords(await runGit(checkout, ['ls-files', '-z', '--', ...edits.map(({ path }) => path)]));
  const changes = edits.flatMap((edit) => {
    const isTracked = edit.isLocal && trackedPaths.includes(edit.path);
    const skipReason =
      findSkipReason(call, checkout, edit) ??
      (isTracked && 'git tracks it, and the change is specific to your checkout');
    return skipReason ? skipFile(edit, skipReason) : planChange(checkout, edit, edit.add);
  });
  // All runtimes are checked, because an earlier install may have targeted other runtimes.
  const localEdits = listEdits(context, AGENT_CLIS).filter(({ path, isLocal }) => {
    const text = changes.find(({ step }) => step.path === path)?.text ?? readTextIfExists(join(checkout, path));
    return isLocal && /thrum:(generated|managed)/.test(text ?? '');
  });
  const excludeEdit = createExcludeEdit(context, checkout, localEdits);
  if (localEdits.length > 0) changes.push(...planChange(checkout, excludeEdit, excludeEdit.add));
  return createPlan(context, checkout, changes);
}

export function planUninstall(context: InstallDependencies, call: Call): Plan {
  const checkout = context.agents.resolveCheckout(call);
  const edits = listEdits(context, AGENT_CLIS).filter((edit) => !findSkipReason(call, checkout, edit));
  const changes = [...edits, createExcludeEdit(context, checkout, [])].flatMap((edit) =>
    planChange(checkout, { ...edit, preview: '' }, (text) => text && edit.remove(text)),
  );
  return createPlan(context, checkout, changes);
}

/** Returns the edit of AGENTS.md, which every runtime reads, and the edits that are specific to each of `runtimes`. */
function listEdits(context: InstallDependencies, runtimes: readonly Runtime[]): FileEdit[] {
  const instructions = readFileSync(getPackagePath('templates', 'agents-block.md'), 'utf8');
  const edits = [createBlockEdit('AGENTS.md', instructions, formatHtmlComment)];
  for (const { projectFiles: { hookSettings, buildCommandFile } = {}, hookOutputLimit } of runtimes) {
    if (hookSettings) {
      edits.push(createHookSettingsEdit(hookSettings, hookOutputLimit?.chunkCount, context.agents.getBinDirectory()));
    }
    for (const command of context.runtimes.listSlashCommands()) {
      const file = buildCommandFile?.(command);
      if (file)
        edits.push(createGeneratedFileEdit(file.path, file.content, `/thrum:${command.name}: ${command.description}`));
    }
  }
  return edits;
}

/**
 * Returns the edit that lists `localEdits` in git's exclude file. All worktrees share that file, so each worktree
 * has a separate block.
 */
function createExcludeEdit(context: InstallDependencies, checkout: string, localEdits: readonly FileEdit[]): FileEdit {
  const path = relative(checkout, join(context.commonDir, 'info/exclude'));
  const blockName = `thrum:${basename(findCheckoutByRoot(checkout)?.gitDir ?? '')}`;
  return createBlockEdit(path, localEdits.map((edit) => `/${edit.path}`).join('\n'), formatHashComment, blockName);
}

function findSkipReason({ caller }: Call, checkout: string, { path, isLocal }: FileEdit): string | undefined {
  const realPath = resolveRealPath(join(checkout, path));
  if (!isInside(realPath, checkout) || ignoreMissingFile(() => lstatSync(realPath))?.isSymbolicLink()) {
    return 'it resolves through a symlink to a path that is outside this checkout or does not exist';
  }
  const isHomeDirectory = caller.env?.HOME && checkout === resolveRealPath(caller.env.HOME);
  return isLocal && isHomeDirectory
    ? 'the checkout is your home directory, where the file would be global config'
    : undefined;
}

/** Returns the change that `rewrite` makes to the file of `edit`, or none if the content stays the same. */
function planChange(
  checkout: string,
  edit: FileEdit,
  rewrite: (text: string | undefined) => string | undefined,
): FileChange[] {
  const realPath = resolveRealPath(join(checkout, edit.path));
  try {
    const previousText = readTextWithBom(realPath);
    const text = rewrite(previousText);
    const action = text === undefined ? 'remove' : previousText === undefined ? 'create' : 'change';
    return text === previousText ? [] : [{ step: { path: edit.path, action, detail: edit.preview }, realPath, text }];
  } catch (error) {
    if (error instanceof UserOwnedFileError) return skipFile(edit, error.message);
    const message = `Cannot edit ${realPath}: ${getErrorMessage(error)}`;
    throw new ThrumError('unreadable', message, 'Fix the file, and retry. Nothing was written.');
  }
}

function skipFile({ path }: FileEdit, reason: string): FileChange[] {
  return [{ step: { path, action: 'leave', detail: reason }, realPath: path }];
}

function createPlan(context: InstallDependencies, checkout: string, changes: readonly FileChange[]): Plan {
  const apply = (): string | null => {
    // Generated files are backed up too, because the user may have edited them.
    const replacedFiles = changes.filter(({ step }) => step.action === 'change' || step.action === 'remove');
    const backupDirectory = join(context.stateDirectory, 'install-backups', formatFileTimestamp(context.clock.now()));
    for (const { step, realPath } of replacedFiles) {
      // The path of a linked worktree's exclude file starts with `../`.
      const backupPath = join(backupDirectory, step.path.replace(/^(\.\.\/)+/, ''));
      ensurePrivateDirectory(dirname(backupPath));
      writeDurably(backupPath, readFileSync(realPath));
    }
    for (const change of changes) if (change.step.action !== 'leave') applyChange(checkout, change);
    return replacedFiles.length > 0 ? backupDirectory : null;
  };
  return { checkout, steps: changes.map(({ step }) => step), apply };
}

/** Writes or deletes one file. A deletion also removes the parent directories in `checkout` that become empty. */
function applyChange(checkout: string, { realPath, text }: FileChange): void {
  let directory = dirname(realPath);
  if (text === undefined) {
    rmSync(realPath);
    for (; directory !== checkout && readdirSync(directory).length === 0; directory = dirname(directory)) {
      rmdirSync(directory);
    }
  } else {
    mkdirSync(directory, { recursive: true });
    replaceFile(realPath, text, { mode: (statIfExists(realPath)?.mode ?? 0o644) & 0o777, flush: true });
  }
}

/**
 * Returns the text at `path` including any BOM, so that it can be written back unchanged. Throws unless the file
 * is UTF-8.
 */
function readTextWithBom(path: string): string | undefined {
  const bytes = ignoreMissingFile(() => readFileSync(path));
  if (bytes) decodeText(bytes, 'The file');
  return bytes?.toString();
}
