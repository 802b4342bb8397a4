import { existsSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { runTmux } from '../../tmux/run.ts';
import { getDefaultSocket } from '../../tmux/socket.ts';
import { type Awaitable, pollUntil } from '../../util/async.ts';
import type { Environment } from '../../util/environment.ts';
import { ThrumError } from '../../util/errors.ts';
import { ensurePrivateDirectory } from '../../util/files.ts';
import { generateId } from '../../util/ids.ts';
import { getPackagePath } from '../../util/installation.ts';
import { quoteWord } from '../../util/text.ts';
import { SECOND } from '../../util/time.ts';

type Program = 'thrum' | 'git';

const CONDITION_TIMEOUT_MS = 30 * SECOND;

/** A temporary repository with its own HOME and tmux server, so that the demo changes none of the user's files. */
export class DemoEnvironment {
  // `os.tmpdir()` can be too long for the path of tmux's socket.
  readonly #directory = realpathSync(mkdtempSync('/tmp/thrum-demo-'));
  readonly repository = ensurePrivateDirectory(this.#directory, 'shop');
  /** The descriptions of the checks that have passed. */
  readonly passedChecks: string[] = [];
  readonly #env: Environment;
  readonly #writeText: (text: string) => void;
  readonly #startedCommands: Promise<unknown>[] = [];
  #cleanup: Promise<void> | undefined;

  constructor(searchPath: string | undefined, writeText: (text: string) => void) {
    const directory = this.#directory;
    this.#env = { PATH: searchPath ?? '', HOME: directory, TMUX_TMPDIR: directory, GIT_CONFIG_NOSYSTEM: '1' };
    this.#writeText = writeText;
  }

  /** Commits the sample project. Its config sets the demo's tmux socket, so commands from any shell use that server. */
  async createRepository(): Promise<void> {
    const socket = getDefaultSocket(this.#env);
    const config = { runtime: 'scripted', tmux: { socket }, voice: { channels: { desktop: false } } };
    const files = {
      'thrum.config.ts': `export default ${JSON.stringify(config, null, 2)};\n`,
      'cart.js': 'export function total(items) {\n  return items.reduce((sum, item) => sum + item.price, 0);\n}\n',
      'README.md': '# shop\n',
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(this.repository, name), text);
    writeFileSync(join(this.#directory, '.gitconfig'), '[user]\nname = demo\nemail = demo@localhost\n');
    await this.runCommand('git', ['init', '--quiet', '--initial-branch=main']);
    await this.runCommand('git', ['add', '--all']);
    await this.runCommand('git', ['commit', '--message', 'Start']);
  }

  getWorktreePath(name: string): string {
    return join(this.#directory, 'shop.worktrees', name);
  }

  printParagraph(text: string): void {
    this.#writeText(`\n${text}\n`);
  }

  /** Runs a command without printing it, and returns its stdout and stderr. */
  async runCommand(program: Program, args: string[], cwd: string = this.repository): Promise<string> {
    if (this.#cleanup) {
      const message = `The demo was interrupted before it ran \`${program} ${args[0]}\`.`;
      throw new ThrumError('interrupted', message, 'Run `thrum demo` again.');
    }
    const command = this.#executeProgram(program, args, cwd);
    this.#startedCommands.push(command);
    return command;
  }

  /** Prints a command, runs it, and prints and returns its output. */
  async showCommand(program: Program, args: string[], cwd: string = this.repository): Promise<string> {
    this.#printCommand('$', [program, ...args]);
    const output = await this.runCommand(program, args, cwd);
    if (output) this.#writeText(`${output.replaceAll(`${this.#directory}/`, '').replace(/^/gm, '    ')}\n`);
    return output;
  }

  async runForJson<Output>(args: string[]): Promise<Output> {
    return JSON.parse(await this.runCommand('thrum', [...args, '--json']));
  }

  /**
   * Types the thrum `commands` into the pane of `agentId`, to run with the agent's identity, and waits for
   * completion.
   */
  async runAsAgent(agentId: string, ...commands: string[][]): Promise<void> {
    const markerPath = join(this.#directory, `done-${generateId()}`);
    const quoteIfNeeded = (word: string): string => (/^[\w@./-]+$/.test(word) ? word : quoteWord(word));
    for (const args of commands) this.#printCommand(`${agentId}$`, ['thrum', ...args]);
    const script = commands.map((args) => `thrum ${args.map(quoteIfNeeded).join(' ')}`).join(' && ');
    await this.runCommand('thrum', ['tmux', 'send', agentId, `!${script} && : > ${markerPath}`]);
    await this.waitUntil(`${agentId} runs its commands`, () => existsSync(markerPath));
  }

  async waitUntil(description: string, condition: () => Awaitable<boolean>): Promise<void> {
    if (await pollUntil(condition, CONDITION_TIMEOUT_MS)) return;
    throw new ThrumError(
      'demo_failed',
      `The demo's condition "${description}" was still false after ${CONDITION_TIMEOUT_MS / SECOND} s.`,
      'Run `thrum doctor` in a git checkout.',
    );
  }

  /** Waits until `condition` is true, and then prints and records `description` as a passed check. */
  async verifyCondition(description: string, condition: () => Awaitable<boolean>): Promise<void> {
    await this.waitUntil(description, condition);
    this.passedChecks.push(description);
    this.#writeText(`  ok: ${description}\n`);
  }

  /** Stops the demo's supervisor and tmux server, and deletes its directory. Repeated calls return the same promise. */
  cleanUp(): Promise<void> {
    this.#cleanup ??= this.#releaseResources();
    return this.#cleanup;
  }

  async #releaseResources(): Promise<void> {
    // A command that is still running could start the supervisor or tmux again.
    await Promise.allSettled(this.#startedCommands);
    await this.#executeProgram('thrum', ['daemon', 'stop'], this.repository).catch(() => {});
    await runTmux(getDefaultSocket(this.#env), [['kill-server']]).catch(() => {});
    rmSync(this.#directory, { recursive: true, force: true, maxRetries: 5 });
  }

  async #executeProgram(program: Program, args: string[], cwd: string): Promise<string> {
    const options = { cwd, env: this.#env, extendEnv: false, all: true, stdin: 'ignore' } as const;
    if (program === 'git') return (await execa('git', args, options)).all;
    return (await execa(process.execPath, [getPackagePath('dist', 'thrum.cjs'), ...args], options)).all;
  }

  #printCommand(prompt: string, words: string[]): void {
    const line = words.map((word) => (word.includes(' ') ? '"…"' : word)).join(' ');
    this.#writeText(`  ${prompt} ${line.replaceAll(`${this.#directory}/`, '../')}\n`);
  }
}
