import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { createCapturingIo, runIfListening } from '../../src/client/socket-client.ts';
import { reportError } from '../../src/framework/command-output.ts';
import { filterAliveProcesses, processReader } from '../../src/processes/table.ts';
import { findUsedStateDirectory, requireStateDirectory } from '../../src/protocol/locations.ts';
import { findRunningSupervisor } from '../../src/protocol/lock-holder.ts';
import { pollUntil } from '../../src/util/async.ts';
import { findExecutable } from '../../src/util/environment.ts';

export const PROJECT_DIRECTORY = fileURLToPath(new URL('../..', import.meta.url));
export const BIN_PATH = join(PROJECT_DIRECTORY, 'dist/thrum.cjs');

// PATH holds only these programs, so that a test cannot start an agent CLI that is installed on this machine.
const TOOLS =
  'tmux git git-lfs chmod sh bash env cat cp mv rm ls ln mkdir mkfifo sleep ps touch head tail sed grep tr wc uname id dirname basename which stty true false';

/** The first words of commands that the bin only forwards to the supervisor. */
const FORWARDED_COMMANDS = new Set(
  `agent approve attention brief commitment declare deny diff inbox land machines map memory notify ping prime project
  quickstart schedule send sent sleep spawn stash state status team tmux trash user voice wait wake whoami worktree`.split(
    /\s+/,
  ),
);
/** Matches the arguments for which the bin itself reads a file or runs other code. */
const CLIENT_ARGUMENT_PATTERN = /^(-|-h|--help|--file.*|--line|--watch|connect|attach)$/;

/** A temporary repository, HOME and tmux server, with an environment that is isolated from the host's. */
export class Sandbox {
  static parentDirectory = '/tmp';
  directory = realpathSync(mkdtempSync(`${Sandbox.parentDirectory}/thrum-test-`));
  repo = '';
  /** A callback that receives the arguments and the parsed output of each `json` call. */
  validateOutput;
  /** Makes `thrum` and `json` start a process for every command, as `run` always does. */
  alwaysRunsBin = false;
  env = {
    PATH: join(this.directory, 'bin'),
    HOME: join(this.directory, 'home'),
    TMUX_TMPDIR: this.directory,
    GIT_CONFIG_NOSYSTEM: '1',
    SHELL: '/bin/sh',
  };

  constructor() {
    mkdirSync(this.env.PATH);
    for (const tool of TOOLS.split(' ')) this.link(tool);
    this.link('node', process.execPath);
    this.link('thrum', BIN_PATH);
    writeText(
      join(this.env.HOME, '.gitconfig'),
      '[user]\nname = test\nemail = test@localhost\n[init]\ndefaultBranch = main\n',
    );
  }

  get home() {
    return join(this.repo, '.git/thrum');
  }

  link(name, target = findExecutable(name, process.env.PATH, '/')) {
    if (!target) throw new Error(`The tests need ${name} on PATH.`);
    symlinkSync(target, join(this.env.PATH, name));
  }

  async createRepository(name = 'repo', files = { 'README.md': 'hello\n' }) {
    const path = join(this.directory, name);
    for (const [file, text] of Object.entries(files)) writeText(join(path, file), text);
    await this.sh('git init -q && git add -A && git commit -qm start', path);
    this.repo ||= path;
    return path;
  }

  configure(config) {
    writeText(join(this.repo, 'thrum.config.ts'), `export default ${JSON.stringify(config)};\n`);
  }

  exec(file, args, { cwd = this.repo, env = {}, ...options } = {}) {
    const stdin = 'input' in options ? {} : { stdin: 'ignore' };
    return execa(file, args, {
      cwd,
      env: { ...this.env, ...env },
      extendEnv: false,
      reject: false,
      all: true,
      ...stdin,
      ...options,
    });
  }

  /**
   * Runs thrum, and returns execa's result for any exit code. `words` is an argument array, or a space-separated
   * string.
   */
  run(words, options) {
    return this.exec(process.execPath, [BIN_PATH, ...splitWords(words)], options);
  }

  /** Runs thrum, which must succeed, and returns its stdout. */
  async thrum(words, options) {
    return requireSuccess(await this.#runCommand(splitWords(words), options));
  }

  /** Runs thrum with `--json`, and returns the parsed output, which may be an error object. */
  async json(words, options) {
    const argv = [...splitWords(words), '--json'];
    const value = JSON.parse((await this.#runCommand(argv, options)).stdout);
    this.validateOutput?.(argv, value);
    return value;
  }

  /**
   * Sends `argv` to a running supervisor with the bin's own socket client, which saves a Node start. Falls back to a
   * process if no supervisor listens, or if the bin would do more than forward the command.
   */
  async #runCommand(argv, options = {}) {
    const { cwd = this.repo, ...otherOptions } = options;
    const isForwarded = FORWARDED_COMMANDS.has(argv[0]) && !argv.some((word) => CLIENT_ARGUMENT_PATTERN.test(word));
    if (this.alwaysRunsBin || !isForwarded || Object.keys(otherOptions).length > 0 || !existsSync(cwd))
      return this.run(argv, options);
    const terminal = { input: false, output: false };
    const invocation = { argv, cwd: realpathSync(cwd), pid: process.pid, env: this.env, terminal };
    const home = findUsedStateDirectory(invocation);
    const { io, streams } = createCapturingIo();
    const result =
      home && (await runIfListening(home, invocation, io).catch((error) => ({ exit: reportError(error, argv, io) })));
    if (!result) return this.run(argv, options);
    const { stdout, stderr } = streams;
    const command = `thrum ${argv.join(' ')}`;
    return {
      command,
      exitCode: result.exit,
      failed: result.exit !== 0,
      stdout: stdout.replace(/\r?\n$/, ''),
      all: stderr + stdout,
    };
  }

  async sh(script, cwd = this.repo) {
    return requireSuccess(await this.exec('/bin/sh', ['-ec', script], { cwd }));
  }

  async tmux(...args) {
    return (await this.exec('tmux', ['-u', ...args], { cwd: this.directory })).stdout;
  }

  async listSessions() {
    return (await this.tmux('list-sessions', '-F', '#{session_name}')).split('\n').filter(Boolean);
  }

  /** Starts the agent `name` in a new worktree, on the scripted runtime unless `flags` specify another runtime. */
  async start(name, flags = [], options = {}) {
    const worktree = join(this.directory, 'trees', name);
    if (!existsSync(worktree)) await this.sh(`git worktree add -q -b ${name} ${worktree}`);
    const runtime = flags.includes('--runtime') ? [] : ['--runtime', 'scripted'];
    await this.thrum(['tmux', 'start', '--detach', ...runtime, ...flags], { cwd: worktree, ...options });
    return worktree;
  }

  async findMember(name) {
    return (await this.json('team')).members.find((member) => member.agent_id === name);
  }

  async getSupervisorPid() {
    return findRunningSupervisor(requireStateDirectory(this.repo, this.env))?.pid ?? null;
  }

  async killSupervisor() {
    const pid = await this.getSupervisorPid();
    process.kill(pid, 'SIGKILL');
    await pollUntil(() => !isRunning(pid), 10_000);
  }

  /** Types `line` into the pane of `session`, simulating keyboard input. */
  async type(session, line) {
    await this.tmux('send-keys', '-t', `=${session}:`, '-l', line, ';', 'send-keys', '-t', `=${session}:`, 'Enter');
  }

  /** Makes the scripted agent in `session` run the shell `command`, and returns its exit code and output. */
  async runAsAgent(session, command) {
    const base = join(mkdtempSync(join(this.directory, 'job-')), 'job');
    writeText(
      `${base}.sh`,
      `(${command}) >${base}.out 2>${base}.err; echo $? >${base}.tmp; mv ${base}.tmp ${base}.exit`,
    );
    await this.type(session, `!sh ${base}.sh`);
    if (!(await pollUntil(() => existsSync(`${base}.exit`), 60_000)))
      throw new Error(`${session} did not run: ${command}`);
    return {
      exitCode: Number(readText(`${base}.exit`)),
      stdout: readText(`${base}.out`).trim(),
      stderr: readText(`${base}.err`),
    };
  }

  /** Terminates each process that this sandbox started. The processes are identified by the sandbox's unique HOME. */
  async destroy() {
    for (let round = 0; round < 10; round++) {
      const table = processReader.readAll();
      const pids = processReader.withEnvironment(
        table.map(({ pid }) => pid),
        `HOME=${this.env.HOME}`,
      );
      if (pids.length === 0) break;
      for (const pid of pids) killProcess(pid);
      await pollUntil(() => filterAliveProcesses(table.filter(({ pid }) => pids.includes(pid))).length === 0, 5000);
    }
    rmSync(this.directory, { recursive: true, force: true, maxRetries: 5 });
  }
}

export function splitWords(words) {
  return Array.isArray(words) ? words : words.split(' ');
}

export function writeText(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

export function readText(...parts) {
  return readFileSync(join(...parts), 'utf8');
}

export function isRunning(pid) {
  return processReader.read([pid]).length > 0;
}

export function listChildPids(parent) {
  return processReader.readAll().flatMap((info) => (info.parent === parent ? [info.pid] : []));
}

function killProcess(pid) {
  try {
    process.kill(pid, 'SIGKILL');
  } catch {
    // The process has already exited.
  }
}

function requireSuccess(result) {
  if (result.failed) throw new Error(`${result.command} exited with ${result.exitCode}:\n${result.all}`);
  return result.stdout;
}
