import { EventEmitter } from 'node:events';
import { appendFileSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { pollUntil } from '../src/util/async.ts';
import { findExecutable } from '../src/util/environment.ts';
import type { ErrorBody } from '../src/util/errors.ts';
import { killProcess, listProcessesWithHome, type Process } from './processes.ts';
import { RunRecord } from './record.ts';

export interface RunOptions {
  cwd?: string;
  input?: string;
  env?: NodeJS.ProcessEnv;
}

// PATH holds only these programs, so that no agent CLI that is installed on this machine can be started.
const TOOLS = ['tmux', 'git', 'sh', 'env', 'cat', 'mv', 'rm', 'mkfifo', 'sleep', 'setsid'];
const COMMAND_TIMEOUT_MS = 180_000;

/**
 * An isolated repository, HOME and tmux server for the soak. `disk` contains all of thrum's stored data and no other
 * files.
 */
export class Harness extends EventEmitter<{ command: [] }> {
  readonly directory: string;
  readonly disk: string;
  readonly repo: string;
  readonly record: RunRecord;
  readonly env: { PATH: string; HOME: string } & NodeJS.ProcessEnv;

  constructor(directory: string, bin: string) {
    super();
    this.directory = directory;
    this.disk = join(directory, 'disk');
    this.repo = join(this.disk, 'repo');
    this.record = new RunRecord((line) => appendFileSync(join(directory, 'record.jsonl'), `${line}\n`));
    const [PATH, HOME] = [join(directory, 'bin'), join(this.disk, 'home')];
    this.env = { PATH, HOME, TMUX_TMPDIR: directory, GIT_CONFIG_NOSYSTEM: '1', SHELL: '/bin/sh' };
    for (const path of [PATH, HOME, this.repo]) mkdirSync(path, { recursive: true });
    for (const tool of TOOLS) {
      const target = findExecutable(tool, process.env.PATH, '/');
      if (!target) throw new Error(`The soak needs ${tool} on PATH.`);
      symlinkSync(target, join(PATH, tool));
    }
    symlinkSync(process.execPath, join(PATH, 'node'));
    symlinkSync(bin, join(PATH, 'thrum'));
    writeFileSync(join(HOME, '.gitconfig'), '[user]\nname = soak\nemail = soak@localhost\n');
  }

  /** Runs thrum as the operator. Returns the output if the command succeeded, and otherwise records the error. */
  async thrum<T = object>(words: string[], options?: RunOptions): Promise<T | undefined> {
    const { answer, acknowledged } = await this.#runThrum<T>(words, options);
    return acknowledged ? answer : undefined;
  }

  /** Runs thrum while no fault is being injected, and throws if the command fails. */
  async requireSuccess<T = object>(words: string[], options?: RunOptions): Promise<T> {
    const { answer, acknowledged } = await this.#runThrum<T>(words, options);
    if (acknowledged && answer) return answer;
    throw new Error(`thrum ${words.join(' ')} failed while no fault was injected: ${JSON.stringify(answer)}`);
  }

  async git(cwd: string, ...args: string[]): Promise<string> {
    return (await execa('git', args, { cwd, env: this.env, extendEnv: false, stdin: 'ignore' })).stdout;
  }

  listProcesses(kind?: Process['kind']): Process[] {
    return listProcessesWithHome(this.env.HOME).filter((entry) => kind === undefined || entry.kind === kind);
  }

  /**
   * Kills every process of the harness. thrum is removed from PATH first, so that pending steps cannot start new
   * processes.
   */
  async stop(): Promise<void> {
    rmSync(join(this.env.PATH, 'thrum'));
    await pollUntil(() => this.listProcesses().filter(({ pid }) => killProcess(pid)).length === 0, 10_000);
  }

  async #runThrum<T>(
    words: string[],
    { cwd = this.repo, input = '', env }: RunOptions = {},
  ): Promise<{ answer: T | undefined; acknowledged: boolean }> {
    this.emit('command');
    const { stdout, stderr, failed, timedOut } = await execa('thrum', [...words, '--json'], {
      ...{ cwd, input, env: { ...this.env, ...env }, extendEnv: false },
      ...{ reject: false, timeout: COMMAND_TIMEOUT_MS },
    });
    if (timedOut)
      this.record.addFinding('stuck', `thrum ${words.join(' ')} did not finish within ${COMMAND_TIMEOUT_MS} ms.`);
    const answer = parseOutput<T>(stdout);
    this.record.addCommand(
      words,
      failed ? (answer?.error ?? { code: 'exit_1', message: stdout || stderr }) : undefined,
    );
    return { answer, acknowledged: !failed };
  }
}

export function parseOutput<T>(stdout: string): (T & { error?: ErrorBody }) | undefined {
  return stdout === '' ? undefined : JSON.parse(stdout);
}
