import { chmodSync, existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import {
  buildSnapshotText,
  createSandbox,
  defineShellRuntime,
  getLastBriefing,
  readText,
  type Sandbox,
  writeRestartFile,
  writeText,
} from '../support/index.ts';
import { createSharedSandbox } from './shared-sandbox.ts';

test('paths with quotes, colons and non-ASCII characters work without a locale', async () => {
  const sandbox = await createSandbox(`it's a café #1 at 9:30/demo.example.io`);
  expect(await sandbox.json('tmux start --detach --runtime scripted')).toMatchObject({
    agent_id: 'demo-example-io',
    role: 'agent',
    module: 'main',
    worktree: sandbox.repo,
    state: 'running',
  });
  const wrapperPath = (await sandbox.runAsAgent('demo-example-io', 'command -v thrum')).stdout;
  expect(wrapperPath).toMatch(/\/thrum$/);
  expect(wrapperPath).not.toBe(join(sandbox.env.PATH, 'thrum'));
  const { path } = await sandbox.json('worktree create Fix.Login');
  await sandbox.thrum('tmux start --detach --runtime scripted', { cwd: path });
  await sandbox.thrum('sleep --file -', { cwd: path, input: buildSnapshotText() });
  await sandbox.exec('rm', ['-rf', path]);
  await sandbox.thrum('wake fix-login');
  expect(getLastBriefing(path, 'fix-login')).toContain(buildSnapshotText());
  expect(await sandbox.listSessions()).toEqual(['demo-example-io', 'fix-login']);
});

test('a custom tmux.conf, a blocking default shell and a split window do not affect an agent', async () => {
  const sandbox = await createSandbox();
  const shellPath = writeText(
    join(sandbox.directory, 'fish'),
    '#!/bin/sh\necho "Update now? [y/n]"; read answer; sleep 600\n',
  );
  chmodSync(shellPath, 0o755);
  writeText(join(sandbox.env.HOME, '.profile'), 'sleep 600; read answer');
  const options = [
    'base-index 1',
    'pane-base-index 1',
    'remain-on-exit on',
    'destroy-unattached on',
    `default-shell ${shellPath}`,
  ];
  writeText(join(sandbox.env.HOME, '.tmux.conf'), options.map((option) => `set -g ${option}\n`).join(''));
  const worktree = await sandbox.start('api');
  await sandbox.tmux('split-window', '-b', '-t', '=api:');
  expect(await sandbox.thrum('tmux capture api')).toContain('scripted runtime: no AI');
  await sandbox.thrum('sleep --file -', { cwd: worktree, input: buildSnapshotText() });
  expect(await sandbox.listSessions()).toEqual([]);
  expect(await sandbox.json('wake api')).toMatchObject({ state: 'running' });
});

describe('a launch on a tmux server with another environment', () => {
  const env = { FOO: 'new', SECRET: 'hunter2-secret', BIG: `it's\n$(big) ${'x'.repeat(30_000)}` };
  let sandbox: Sandbox;
  let worktree: string;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    const serverEnv = { FOO: 'old', ONLY_IN_SERVER: 'x', THRUM_LAUNCH_ID: 'other.agent', THRUM_AGENT: 'other' };
    await sandbox.exec('tmux', ['new-session', '-d', '-s', 'mine', 'sleep', '600'], { env: serverEnv });
    worktree = await sandbox.start('api', [], { env });
    return () => sandbox.destroy();
  });

  test("has all of the caller's variables, and none of the server's", async () => {
    const agentEnv = JSON.parse((await sandbox.runAsAgent('api', 'node -p "JSON.stringify(process.env)"')).stdout);
    expect(agentEnv).toMatchObject({ ...env, THRUM_AGENT: 'api' });
    expect(agentEnv.ONLY_IN_SERVER).toBeUndefined();
  });

  test('has its own identity in any directory', async () => {
    expect((await sandbox.runAsAgent('api', 'cd / && thrum whoami --field agent_id')).stdout).toBe('api');
  });

  test("exposes no secret in process arguments, tmux's environment or thrum's files", async () => {
    expect(await sandbox.sh('ps -A -ww -o args')).not.toContain(env.SECRET);
    expect(await sandbox.tmux('show-environment', '-g')).not.toContain(env.SECRET);
    expect(await sandbox.tmux('show-environment', '-t', 'api')).not.toContain(env.SECRET);
    const search = await sandbox.exec('grep', ['-rlD', 'skip', env.SECRET, sandbox.home, join(worktree, '.thrum')]);
    expect(search).toMatchObject({ stdout: '', exitCode: 1 });
  });
});

test("a wake by an agent uses the operator's environment or the envFile, and reports missing variables", async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('daemon start');
  await sandbox.start('lead', ['--role', 'coordinator'], { env: { LEAD_KEY: 'lead' } });
  await sandbox.start('api', [], { env: { API_KEY: 'api' } });
  const readVariables = async () => (await sandbox.runAsAgent('api', 'echo "$API_KEY/$LEAD_KEY/$FROM_FILE"')).stdout;
  await sandbox.thrum('tmux kill api');
  await sandbox.runAsAgent('lead', 'thrum wake api');
  expect(await readVariables()).toBe('api//');

  await sandbox.thrum('tmux kill api');
  const validLines = '\uFEFFFROM_FILE="file"\r\n\r\n# keys\r\nexport PEM = "a\r\nb \\" c\r\nd" # long\r\n';
  writeText(join(sandbox.repo, 'agents.env'), `${validLines}API_KEY sk-secret\r\n`);
  sandbox.configure({ envFile: 'agents.env' });
  await sandbox.thrum('daemon restart');
  expect((await sandbox.runAsAgent('lead', 'thrum wake api')).stderr).toMatchInlineSnapshot(`
    "Skipped lines of the envFile that are not NAME=value: line 7.
    api starts without variables that its previous launch had: API_KEY. Set them in the config's envFile.
    "
  `);
  expect(await readVariables()).toBe('//file');
});

describe('a start that cannot succeed', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    sandbox.configure({
      startTimeout: '500ms',
      runtimes: {
        missing: { command: ['no-such-program'] },
        failing: defineShellRuntime('echo "no API key"; exit 3'),
        hookless: defineShellRuntime('echo "no API key"', { hooks: false }),
        blocking: defineShellRuntime('echo "Trust this directory?"; read answer; thrum hook ready; sleep 600'),
      },
    });
    await sandbox.tmux('new-session', '-d', '-s', 'taken', 'sleep', '600');
    return () => sandbox.destroy();
  });

  test('with an invalid agent or session name is a usage error that creates nothing', async () => {
    const commands = ['Bad.Name', 'everyone', 'operator', 'a'.repeat(49)].map(
      (name) => `worktree create other --name ${name}`,
    );
    for (const command of [...commands, 'tmux create a.b --name x --role r --module m'])
      expect((await sandbox.run(command)).exitCode, command).toBe(2);
    expect(await sandbox.sh('git branch --list other')).toBe('');
    expect(await sandbox.listSessions()).toEqual(['taken']);
  });

  test('with no runtime or a missing one registers no agent', async () => {
    expect((await sandbox.json('tmux start --detach')).error).toMatchObject({
      code: 'no_runtime',
      message: expect.stringContaining('claude'),
    });
    expect((await sandbox.json('tmux start --detach --runtime missing')).error.code).toBe('runtime_missing');
    expect((await sandbox.json('team')).members).toEqual([]);
  });

  test("with the name of the user's session registers no agent", async () => {
    const { error } = await sandbox.json(`tmux create taken --cwd ${sandbox.repo} --name web --role r --module m`);
    expect(error.code).toBe('session_taken');
    expect((await sandbox.json('team')).members).toEqual([]);
  });

  test.each(['failing', 'hookless'])(
    'with a %s runtime that exits is failed, and keeps the snapshot',
    async (runtime) => {
      const snapshotPath = writeRestartFile(sandbox.repo, 'repo', buildSnapshotText());
      expect((await sandbox.json(`tmux start --detach --runtime ${runtime}`)).error.message).toContain('no API key');
      expect((await sandbox.findMember('repo')).state).toBe('failed');
      expect(existsSync(snapshotPath)).toBe(true);
    },
  );

  test('with a runtime that waits for input is not running until it is answered', async () => {
    const snapshotPath = writeRestartFile(sandbox.repo, 'repo', buildSnapshotText());
    await sandbox.run('tmux start --detach --runtime blocking');
    await expect.poll(async () => (await sandbox.run('wake repo')).stderr).toContain('Trust this directory?');
    expect((await sandbox.run('ping @repo')).exitCode).toBe(1);
    expect(existsSync(snapshotPath)).toBe(true);
    await sandbox.type('repo', 'yes');
    await expect.poll(async () => (await sandbox.run('ping @repo')).exitCode).toBe(0);
  });
});

describe('`thrum tmux start` on a terminal', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    const blocking = defineShellRuntime('echo "Trust?"; read answer; thrum hook ready; sleep 600');
    sandbox.configure({ tmux: { socket: 'default' }, runtimes: { blocking } });
    return () => sandbox.destroy();
  });

  /**
   * Runs `command` in a new worktree `name`, with a tmux server of that name as the terminal. Returns a function that
   * runs tmux commands on that server.
   */
  async function openTerminal(name, command) {
    await sandbox.sh(`git worktree add -q -b ${name} ../${name}`);
    const runTerminalCommand = (...args) => sandbox.tmux('-L', name, ...args);
    await runTerminalCommand('new-session', '-d', '-c', join(sandbox.directory, name), 'env', '-u', 'TMUX', ...command);
    return runTerminalCommand;
  }

  test('attaches before the runtime is ready, so that the user can answer a dialog', async () => {
    const runTerminalCommand = await openTerminal('dialog', ['thrum', 'tmux', 'start', '--runtime', 'blocking']);
    await expect.poll(() => runTerminalCommand('capture-pane', '-p')).toContain('Trust?');
    await runTerminalCommand('send-keys', 'Enter');
    await expect.poll(async () => (await sandbox.findMember('dialog')).state).toBe('running');
  });

  test.each([
    ['same', []],
    ['other', ['-L', 'user']],
  ])('attaches from inside tmux on the %s server', async (name, serverArgs) => {
    const script = 'thrum tmux start --runtime scripted; sleep 600';
    const runTerminalCommand = await openTerminal(name, ['tmux', ...serverArgs, 'new-session', '-s', 'user', script]);
    await expect.poll(() => runTerminalCommand('capture-pane', '-p')).toContain('Read a briefing');
  });
});

describe('name conflicts and concurrency', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    return () => sandbox.destroy();
  });

  const runTenTimes = (command) => Promise.all(Array.from({ length: 10 }, () => sandbox.json(command)));

  test('ten concurrent first commands start one supervisor', async () => {
    expect(await sandbox.getSupervisorPid()).toBeNull();
    const pids = (await runTenTimes('status')).map(({ supervisor }) => supervisor.pid);
    expect(new Set(pids)).toEqual(new Set([await sandbox.getSupervisorPid()]));
  });

  test("the user's session with an agent's name is neither reused nor killed", async () => {
    await sandbox.tmux('new-session', '-d', '-s', 'web', 'sleep', '600');
    await sandbox.start('web');
    expect((await sandbox.findMember('web')).tmux_session).toBe('web-2');
    await sandbox.thrum('tmux kill web');
    expect(await sandbox.listSessions()).toEqual(['web']);
  });

  test('ten concurrent wakes start one runtime', async () => {
    const logPath = join(sandbox.directory, 'starts');
    sandbox.configure({
      runtimes: { logged: defineShellRuntime(`echo start >> ${logPath}; thrum hook ready; sleep 600`) },
    });
    await sandbox.start('api', ['--runtime', 'logged']);
    await sandbox.thrum('tmux kill api');
    const results = await runTenTimes('wake api');
    expect(results.map(({ state }) => state)).toEqual(Array(10).fill('running'));
    expect(results.filter(({ already_running }) => !already_running)).toHaveLength(1);
    expect(readText(logPath)).toBe('start\nstart\n');
    expect(readdirSync(join(sandbox.home, 'run'))).toHaveLength(1);
  });
});
