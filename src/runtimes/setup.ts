// thrum's additions to a runtime's config: slash commands, pre-approved commands and the one-time setup.
import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname } from 'node:path';
import type { Environment } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';
import { readTextIfExists, replaceFile, statIfExists } from '../util/files.ts';
import { getPackagePath } from '../util/installation.ts';
import type { Runtime, Setup, SetupFile, SetupRequest, SlashCommand } from './runtime.ts';

/** Reads the slash commands in the package's `commands` directory. */
export function readSlashCommands(): SlashCommand[] {
  return readdirSync(getPackagePath('commands')).map((fileName) => {
    const text = readFileSync(getPackagePath('commands', fileName), 'utf8');
    const [, description = '', body = ''] = /^---\ndescription: (.*)\n---\n+([\s\S]*)$/.exec(text) ?? [];
    return { name: fileName.replace(/\.md$/, ''), description, body };
  });
}

/** Formats a slash command as Markdown with front matter, which Claude Code and OpenCode read. */
export function formatMarkdownCommand({ description, body }: SlashCommand): string {
  return `---\ndescription: ${JSON.stringify(description)}\n---\n${body}`;
}

/** Returns the command line of each pre-approved operation, such as `thrum agent set-status`. */
export function listPreApprovedCommands({ preApprovedOperations }: SetupRequest): string[] {
  return preApprovedOperations.map((name) => `thrum ${name.replaceAll('.', ' ')}`);
}

/** Returns the files of `setup` that are missing or have other content. */
export function listPendingFiles({ files }: Setup): SetupFile[] {
  return files.filter(({ path, content }) => readTextIfExists(path) !== content);
}

export function writeSetupFile({ path, content }: SetupFile): void {
  mkdirSync(dirname(path), { recursive: true });
  replaceFile(path, content, { mode: statIfExists(path)?.mode ?? 0o644 });
}

/**
 * Throws `runtime_not_set_up` unless the user has confirmed the setup of `runtime`. Otherwise updates the setup files
 * that thrum owns to this version.
 */
export function requireSetup({ name, describeSetup }: Runtime, request: SetupRequest): void {
  const setup = describeSetup?.(request);
  if (!setup) return;
  const [{ path }] = setup.files;
  if (!statIfExists(path)) {
    throw new ThrumError(
      'runtime_not_set_up',
      `Runtime ${name} needs a one-time change to its config before thrum can start it: ${path} does not exist.`,
      `Run \`thrum init --runtime ${name}\`, which shows the change and asks for confirmation.`,
    );
  }
  for (const file of listPendingFiles(setup)) if (!file.addition) writeSetupFile(file);
}

export function getUserHome({ HOME }: Environment): string {
  return HOME || homedir();
}
