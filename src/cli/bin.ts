#!/usr/bin/env node
// The `thrum` executable. Every command and hook loads this file, so it only selects where the command runs. Most
// commands run in the supervisor, which parses the arguments and formats the output. A hook can run this file on a
// Node version older than 26.
import { createCapturingIo, queryIfRunning, runInSupervisor } from '../client/socket-client.ts';
import { createInvocation, stdio } from '../client/stdio.ts';
import { hasFlag, reportError } from '../framework/command-output.ts';
import type { CommandIo, Invocation } from '../protocol/frames.ts';
import { findUsedStateDirectory, requireStateDirectory } from '../protocol/locations.ts';

const LOCAL_COMMAND_WORDS = 'completion daemon demo help mcp service shutdown ui --version -V'.split(' ');
const STATUS_LINE_TIMEOUT_MS = 3000;

const argv = process.argv.slice(2);
// `thrum --json team` is equivalent to `thrum team --json`.
if (argv[0] === '--json') argv.push(argv.shift() as string);

main(createInvocation(argv))
  .catch((error) => reportError(error, argv, stdio))
  .then((exitCode) => process.exit(exitCode));

async function main(invocation: Invocation): Promise<number> {
  if (/^(__complete |completion (bash|zsh|fish)$)/.test(argv.join(' '))) return runCompletion(invocation);
  const bundleName = selectBundle(invocation);
  if (bundleName) return runInBundle(bundleName, invocation);
  if (argv[0] === 'hook') return (await import('../client/hook.ts')).runHook(invocation);
  if (argv[0] === 'status' && hasFlag(argv, '--line')) return printStatusLine(invocation);
  if (argv[0] === 'review-tier') return printReviewTier(invocation);
  return forwardCommand(invocation, stdio);
}

/** Returns the bundle that runs the command in this process, or `undefined` if the supervisor runs it. */
function selectBundle({ terminal }: Invocation): 'local' | 'offline' | undefined {
  const [command = 'help', subcommand] = argv;
  if (hasFlag(argv, '--help') || hasFlag(argv, '-h')) return 'local';
  const isOffline =
    command === 'doctor' ||
    command === 'init' ||
    (command === 'daemon' && subcommand === 'run') ||
    (command === 'install' && terminal.input && !hasFlag(argv, '--yes') && !hasFlag(argv, '--json'));
  if (isOffline) return 'offline';
  const isLocal =
    LOCAL_COMMAND_WORDS.includes(command) ||
    (command === 'status' && hasFlag(argv, '--watch')) ||
    (command === 'resume' && hasFlag(argv, '--all-repos')) ||
    (command === 'feed' && !hasFlag(argv, '--url')) ||
    (/^tmux (connect|attach)$/.test(argv.join(' ')) && terminal.input && terminal.output);
  return isLocal ? 'local' : undefined;
}

async function runInBundle(bundleName: 'local' | 'offline', invocation: Invocation): Promise<number> {
  return (await import('../client/bundles.ts')).loadBundle(bundleName).runCommand(invocation);
}

async function runCompletion(invocation: Invocation): Promise<number> {
  // @ts-expect-error: the build creates this file from ./completion/main.ts.
  const completion: typeof import('./completion/main.ts') = await import('./complete.cjs');
  return completion.printCompletion(invocation);
}

async function forwardCommand(invocation: Invocation, io: CommandIo): Promise<number> {
  let stateDirectory: string;
  try {
    stateDirectory = requireStateDirectory(invocation.cwd, invocation.env);
  } catch {
    // A usage error takes precedence over a missing repository, and only the local bundle can parse the arguments.
    return runInBundle('local', invocation);
  }
  const { exit, attach } = await runInSupervisor(stateDirectory, invocation, io);
  return attach ? (await import('../tmux/attach.ts')).attachTerminal(attach) : exit;
}

/** Runs `thrum status --line`. A status bar runs it in any directory, so it prints nothing where thrum is not used. */
async function printStatusLine(invocation: Invocation): Promise<number> {
  const printFallback = (line: string, running: boolean | null): number => {
    stdio.out(hasFlag(argv, '--json') ? `${JSON.stringify({ running })}\n` : line);
    return 0;
  };
  const stateDirectory = findUsedStateDirectory(invocation);
  if (!stateDirectory) return printFallback('', false);
  const timeout = new Promise<'timeout'>((resolve) => setTimeout(resolve, STATUS_LINE_TIMEOUT_MS, 'timeout'));
  const response = await Promise.race([queryIfRunning(stateDirectory, invocation, argv), timeout]);
  if (response === 'timeout') return printFallback('thrum is not answering\n', null);
  if (!response) return printFallback('thrum stopped\n', false);
  stdio.err(response.stderr);
  stdio.out(response.stdout);
  return response.exit;
}

/** Runs `thrum review-tier`. Scripts branch on its output, so every failure prints `high` and exits with 0. */
async function printReviewTier(invocation: Invocation): Promise<number> {
  const { io, streams } = createCapturingIo();
  const exitCode = await forwardCommand(invocation, { ...io, read: stdio.read }).catch((error) =>
    reportError(error, argv, io),
  );
  const fallback = hasFlag(argv, '--json')
    ? JSON.stringify({ tier: 'high', reasons: [streams.stderr.trim()] })
    : 'high';
  stdio.err(streams.stderr);
  stdio.out(exitCode === 0 ? streams.stdout : `${fallback}\n`);
  return 0;
}
