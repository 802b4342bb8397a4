import { appendFileSync, cpSync, existsSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { getSocketPath } from '../../src/protocol/locations.ts';
import {
  BIN_PATH,
  createSandbox,
  defineShellRuntime,
  isRunning,
  listChildPids,
  PROJECT_DIRECTORY,
  readText,
  writeText,
} from '../support/index.ts';

test('status, stop, doctor, help and hooks never start a supervisor; other commands do', async () => {
  const sandbox = await createSandbox();
  for (const command of ['daemon status', 'daemon stop', 'doctor', '--help', 'tmux start --help', 'hook stop']) {
    expect((await sandbox.run(command)).exitCode, command).toBe(0);
  }
  expect(await sandbox.json('daemon status')).toMatchObject({ running: false, pid: null });
  await sandbox.thrum('team');
  expect(isRunning(await sandbox.getSupervisorPid())).toBe(true);
  expect((await sandbox.json('daemon run')).error.code).toBe('already_running');
  expect(await sandbox.thrum('daemon logs')).toContain('started');
});

test('stray bytes on the journal are set aside and reported; a corrupt document prevents the start', async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('quickstart --name solo --role r --module m');
  await sandbox.killSupervisor();
  appendFileSync(join(sandbox.home, 'journal.jsonl'), '{"crc":"0\0\0');
  expect(await sandbox.thrum('status')).toMatch(/solo[\s\S]*torn write/);
  expect(readdirSync(sandbox.home).filter((name) => name.includes('torn'))).toHaveLength(1);
  await sandbox.thrum('daemon stop');
  writeText(join(sandbox.home, 'state.json'), '');
  expect((await sandbox.json('team')).error).toMatchObject({
    code: 'store_damaged',
    message: expect.stringContaining('state.json'),
  });
  expect((await sandbox.run('doctor')).exitCode).toBe(1);
});

test('a failed write is reported, and is not applied', async () => {
  const sandbox = await createSandbox();
  // A limit on file size fails a write part-way, as a full disk does.
  await sandbox.sh(`ulimit -f 16; node ${BIN_PATH} quickstart --name solo --role r --module m`);
  const supervisorPid = await sandbox.getSupervisorPid();
  let accepted = null;
  let result = {};
  for (let count = 0; !result.error && count < 40; count++) {
    result = await sandbox.json(['agent', 'set-intent', `${count} ${'x'.repeat(900)}`]);
    accepted = result.intent ?? accepted;
  }
  expect(result.error.code).toBe('store_write_failed');
  expect(await sandbox.getSupervisorPid()).toBe(supervisorPid);
  expect((await sandbox.findMember('solo')).intent).toBe(accepted);
  await sandbox.killSupervisor();
  expect((await sandbox.findMember('solo')).intent).toBe(accepted);
});

test('long paths that differ in the last character, and a bare environment, each find their own supervisor', async () => {
  const longName = 'd'.repeat(200);
  const sandbox = await createSandbox(`${longName}/a`);
  const other = await sandbox.createRepository(`${longName}/b`);
  const env = { TMPDIR: join(sandbox.directory, longName), XDG_RUNTIME_DIR: join(sandbox.directory, longName) };
  await sandbox.thrum('tmux start --detach --runtime scripted', { env });
  await sandbox.thrum('quickstart --name b --role r --module m', { cwd: other, env });
  const readAgentIdWithEmptyEnvironment = async (cwd) =>
    (await sandbox.exec('env', ['-i', process.execPath, BIN_PATH, 'whoami', '--field', 'agent_id'], { cwd })).stdout;
  expect([await readAgentIdWithEmptyEnvironment(sandbox.repo), await readAgentIdWithEmptyEnvironment(other)]).toEqual([
    'a',
    'b',
  ]);
});

test.each(['stopped', 'killed'])(
  'agents outlive a supervisor that is %s, and the next one reconciles their states',
  async (stopMethod) => {
    const sandbox = await createSandbox();
    sandbox.configure({
      runtimes: { mine: defineShellRuntime('thrum hook ready; read a; thrum hook waiting; touch done; sleep 600') },
    });
    await sandbox.start('stays');
    await sandbox.start('vanishes');
    const dialogWorktree = await sandbox.start('asks', ['--runtime', 'mine']);
    const { pid } = await sandbox.findMember('stays');
    await (stopMethod === 'stopped' ? sandbox.thrum('daemon stop') : sandbox.killSupervisor());
    await sandbox.tmux('kill-session', '-t', '=vanishes');
    await sandbox.type('asks', 'go');
    await expect.poll(() => existsSync(join(dialogWorktree, 'done'))).toBe(true);
    expect((await sandbox.json('daemon status')).running).toBe(false);

    expect((await sandbox.runAsAgent('stays', 'cd /; thrum whoami --field pid')).stdout).toBe(String(pid));
    expect((await sandbox.json('team')).members).toMatchObject([
      { activity: 'waiting' },
      { state: 'running' },
      { state: 'lost' },
    ]);
    expect(listChildPids(pid)).toHaveLength(1);
  },
);

test('a newer CLI replaces an older supervisor, and an older CLI does not replace a newer one', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const [before, { pid }] = [await sandbox.getSupervisorPid(), await sandbox.findMember('api')];
  const newer = join(sandbox.directory, 'newer');
  for (const part of ['dist', 'templates', 'commands'])
    cpSync(join(PROJECT_DIRECTORY, part), join(newer, part), { recursive: true });
  symlinkSync(join(PROJECT_DIRECTORY, 'node_modules'), join(newer, 'node_modules'));
  const version = await sandbox.thrum('--version');
  for (const file of readdirSync(join(newer, 'dist')).filter((name) => /\.[cm]js$/.test(name))) {
    writeText(join(newer, 'dist', file), readText(newer, 'dist', file).replaceAll(`"${version}"`, '"99.0.0"'));
  }
  await sandbox.sh(`node ${newer}/dist/thrum.cjs team`);
  expect(await sandbox.findMember('api')).toMatchObject({ state: 'running', pid });
  expect((await sandbox.json('daemon status')).version).toBe('99.0.0');
  expect(isRunning(before)).toBe(false);
});

test('a supervisor listens again when its socket is deleted, and ends when its repository is', async () => {
  const sandbox = await createSandbox();
  const { pid } = await sandbox.json('daemon start');
  rmSync(getSocketPath(sandbox.home));
  expect((await sandbox.json('status')).supervisor.pid).toBe(pid);
  rmSync(sandbox.repo, { recursive: true });
  await expect.poll(() => isRunning(pid)).toBe(false);
  expect(existsSync(sandbox.repo)).toBe(false);
});

test('daemon stop ends a supervisor that is suspended, and kills one whose event loop is blocked', async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('daemon start');
  const suspendedPid = await sandbox.getSupervisorPid();
  process.kill(suspendedPid, 'SIGSTOP');
  expect(await sandbox.run('daemon stop')).toMatchObject({ exitCode: 0, stderr: '' });
  expect(isRunning(suspendedPid)).toBe(false);

  const markerPath = join(sandbox.directory, 'blocked');
  const preloadPath = writeText(
    join(sandbox.directory, 'block.cjs'),
    `process.on('SIGUSR2', () => {
      require('node:fs').writeFileSync(${JSON.stringify(markerPath)}, '');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    });`,
  );
  await sandbox.thrum('quickstart --name solo --role r --module m', {
    env: { NODE_OPTIONS: `--require ${preloadPath}` },
  });
  const blockedPid = await sandbox.getSupervisorPid();
  process.kill(blockedPid, 'SIGUSR2');
  await expect.poll(() => existsSync(markerPath)).toBe(true);
  expect(await sandbox.run('daemon stop')).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining('was killed'),
  });
  expect(isRunning(blockedPid)).toBe(false);
  expect(await sandbox.findMember('solo')).toBeDefined();
});
