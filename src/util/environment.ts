import { accessSync, constants, statSync } from 'node:fs';
import { resolve } from 'node:path';

export type Environment = Record<string, string>;

export const LAUNCH_ID_VARIABLE = 'THRUM_LAUNCH_ID';
/** Set for a command that the login service runs. Such a command lacks the operator's shell environment. */
export const SERVICE_VARIABLE = 'THRUM_SERVICE';
export const HOME_VARIABLE = 'THRUM_HOME';
const NATS_PREFIX = 'THRUM_NATS_';

/** Matches the variables that are specific to one agent, conversation, pane or git invocation. */
const CALLER_VARIABLE_PATTERN = new RegExp(
  `^(${[
    'THRUM_(LAUNCH_ID|HOME|AGENT|MODEL|EFFORT|PERMISSION_MODE|SERVICE|OPERATION)',
    'CLAUDECODE|CLAUDE_(PID|PROJECT_DIR|ENV_FILE|PLUGIN_(ROOT|DATA))',
    'CLAUDE_CODE_(SESSION_.*|CHILD_.*|MESSAGING_.*|ENTRYPOINT)',
    'GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)',
    'TMUX|TMUX_PANE|TERM|TERM_PROGRAM.*|COLUMNS|LINES|PWD|OLDPWD|SHLVL|_',
  ].join('|')})$`,
);

/** Matches the variables of an ordinary login session. None of them contains a secret. */
const BASIC_VARIABLE_PATTERN =
  /^(PATH|HOME|USER|LOGNAME|SHELL|EDITOR|VISUAL|LANG|LC_\w+|TZ|TMPDIR|TMUX_TMPDIR|XDG_\w+|DISPLAY|SSH_AUTH_SOCK)$/;

export function omitCallerVariables(environment: NodeJS.ProcessEnv): Environment {
  return filterVariables(environment, (name) => !CALLER_VARIABLE_PATTERN.test(name));
}

export function pickBasicVariables(environment: NodeJS.ProcessEnv): Environment {
  return filterVariables(environment, (name) => BASIC_VARIABLE_PATTERN.test(name));
}

/** Returns the variables with which this machine authenticates to NATS. */
export function pickNatsVariables(environment: NodeJS.ProcessEnv): Environment {
  return filterVariables(environment, (name) => name.startsWith(NATS_PREFIX));
}

/** Removes the NATS credentials, with which an agent could impersonate the machine. */
export function omitNatsVariables(environment: NodeJS.ProcessEnv): Environment {
  return filterVariables(environment, (name) => !name.startsWith(NATS_PREFIX));
}

/** Resolves `command` as a shell does: against `cwd` if it contains a slash, and otherwise in the search `path`. */
export function findExecutable(command: string, path: string | undefined, cwd: string): string | undefined {
  const directories = command.includes('/') ? [cwd] : (path ?? '').split(':').filter(Boolean);
  return directories.map((directory) => resolve(cwd, directory, command)).find(isExecutable);
}

function isExecutable(path: string): boolean {
  try {
    if (!statSync(path, { throwIfNoEntry: false })?.isFile()) return false;
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

function filterVariables(environment: NodeJS.ProcessEnv, predicate: (name: string) => boolean): Environment {
  const entries = Object.entries(environment).filter(([name, value]) => value !== undefined && predicate(name));
  return Object.fromEntries(entries) as Environment;
}
