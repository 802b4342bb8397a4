import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import {
  buildSnapshotText,
  connectToFeed,
  createSandbox,
  defineShellRuntime,
  isRunning,
  listChildPids,
  readText,
  type Sandbox,
  writeText,
} from '../support/index.ts';
import { createSharedSandbox } from './shared-sandbox.ts';

describe('an exit', () => {
  let sandbox: Sandbox;
  let feedUrl: string;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    sandbox.configure({ runtimes: { oneLine: defineShellRuntime('thrum hook ready; read line') } });
    feedUrl = await sandbox.thrum('feed --url');
    return () => sandbox.destroy();
  });

  /** Returns a function that lists the states of `agentId` on the feed. Unlike a command, the feed triggers no reconciliation. */
  async function recordStates(agentId) {
    const feed = await connectToFeed(feedUrl);
    return () =>
      feed.listEvents('agent.status').flatMap(({ agent_id, state }) => (agent_id === agentId ? [state] : []));
  }

  test('of the session api does not redirect its commands to the session api-2', async () => {
    await sandbox.start('api');
    await sandbox.start('api-2');
    const { pid } = await sandbox.findMember('api-2');
    await sandbox.tmux('kill-session', '-t', '=api');
    expect((await sandbox.run('tmux capture api')).exitCode).toBe(1);
    await sandbox.thrum('tmux kill api');
    expect(await sandbox.findMember('api-2')).toMatchObject({ state: 'running', pid });
    expect(await sandbox.listSessions()).toEqual(['api-2']);
  });

  test('by a killed session is recorded as lost', async () => {
    const listStates = await recordStates('killed');
    await sandbox.start('killed');
    await sandbox.tmux('kill-session', '-t', '=killed');
    await expect.poll(() => listStates().at(-1)).toBe('lost');
  });

  test('with status 0 is recorded as lost', async () => {
    const listStates = await recordStates('exits');
    await sandbox.start('exits', ['--runtime', 'oneLine']);
    await sandbox.type('exits', 'bye');
    await expect.poll(() => listStates().at(-1)).toBe('lost');
  });

  test.each(['runtime', 'launcher'])('by SIGKILL to the %s is recorded as a crash', async (target) => {
    const listStates = await recordStates(target);
    await sandbox.start(target);
    const { pid } = await sandbox.findMember(target);
    process.kill(target === 'runtime' ? listChildPids(pid)[0] : pid, 'SIGKILL');
    await expect.poll(listStates).toContain('crashed');
  });
});

test('a stored pid that now belongs to another process or to a zombie counts as exited', async () => {
  const sandbox = await createSandbox();
  const names = ['reused', 'zombie'];
  for (const name of names) await sandbox.start(name);
  const { members } = await sandbox.json('team');
  await sandbox.thrum('daemon stop');
  await sandbox.tmux('kill-server');
  // `sleep` never reaps the child that its shell started.
  const unrelatedProcess = sandbox.exec('sh', ['-c', `true & echo $! > ${sandbox.directory}/zombie; exec sleep 600`]);
  const readZombiePid = () => Number(readText(sandbox.directory, 'zombie'));
  await expect.poll(readZombiePid).toBeGreaterThan(0);
  const replacementPids = { reused: unrelatedProcess.pid, zombie: readZombiePid() };
  const statePath = join(sandbox.home, 'state.json');
  for (const { agent_id, pid } of members)
    writeText(statePath, readText(statePath).replace(`"pid":${pid},`, `"pid":${replacementPids[agent_id]},`));

  for (const name of names) {
    expect(await sandbox.findMember(name)).toMatchObject({ state: 'lost', pid: replacementPids[name] });
    expect(await sandbox.json(`wake ${name}`)).toMatchObject({ state: 'running', already_running: false });
    await sandbox.thrum(`tmux kill ${name}`);
  }
  expect(isRunning(unrelatedProcess.pid)).toBe(true);
});

test.each(['sleep', 'tmux kill'])(
  '%s terminates detached and signal-ignoring children, but not a supervisor or agent that the agent started',
  async (command) => {
    const sandbox = await createSandbox();
    const worktree = await sandbox.start('lead', ['--role', 'coordinator']);
    await sandbox.thrum('daemon stop');
    const scriptPath = writeText(
      join(sandbox.directory, 'ignore-signals.cjs'),
      `for (const signal of ['SIGHUP', 'SIGTERM']) process.on(signal, () => {});
       require('fs').writeFileSync(process.argv[2], String(process.pid)); setInterval(() => {}, 1000);`,
    );
    const spawnDetached = `child_process.spawn('node', ['${scriptPath}', '${sandbox.directory}/b'], { detached: true, stdio: 'ignore' }).unref()`;
    const { exitCode } = await sandbox.runAsAgent(
      'lead',
      `node ${scriptPath} ${sandbox.directory}/a & node -e "${spawnDetached}"
       thrum worktree create api --name api --runtime scripted && thrum tmux launch api`,
    );
    expect(exitCode).toBe(0);
    const listChildLiveness = () => ['a', 'b'].map((name) => isRunning(Number(readText(sandbox.directory, name))));
    await expect.poll(listChildLiveness).toEqual([true, true]);
    const supervisorPid = await sandbox.getSupervisorPid();

    if (command === 'sleep') await sandbox.thrum('sleep -', { cwd: worktree, input: buildSnapshotText() });
    else await sandbox.thrum('tmux kill lead');
    expect(listChildLiveness()).toEqual([false, false]);
    expect(await sandbox.getSupervisorPid()).toBe(supervisorPid);
    expect((await sandbox.run('ping api')).exitCode).toBe(0);
  },
);

describe('an unreachable tmux server', () => {
  let sandbox: Sandbox;
  let worktree: string;
  let serverPid: number;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    worktree = await sandbox.start('api');
    serverPid = Number(await sandbox.tmux('display-message', '-p', '#{pid}'));
    return () => sandbox.destroy();
  });

  test('that is stopped makes commands fail with `unknown`, and nothing is restarted or removed', async () => {
    await sandbox.start('parked');
    await sandbox.thrum('tmux kill parked');
    const { pid } = await sandbox.findMember('api');
    async function expectUnknownResults() {
      for (const command of ['wake api', 'wake parked', 'tmux kill api', 'tmux capture api', 'worktree teardown api'])
        expect((await sandbox.json(command)).error.code, command).toBe('unknown');
      expect((await sandbox.json('sleep --force', { cwd: worktree })).error.code).toBe('unknown');
      expect((await sandbox.json('tmux status api')).sessions[0].tmux).toBe('unknown');
      expect(await sandbox.json('ping api')).toMatchObject({ state: 'unknown' });
    }
    process.kill(serverPid, 'SIGSTOP');
    // The server stays stopped for two full scans of the liveness monitor.
    const deadline = performance.now() + 10_000;
    await expectUnknownResults();
    const observedStatuses = new Set();
    await expect
      .poll(
        async () => {
          const { state, activity } = await sandbox.findMember('api');
          observedStatuses.add(`${state} ${activity}`);
          return performance.now();
        },
        { timeout: 30_000 },
      )
      .toBeGreaterThan(deadline);
    expect([...observedStatuses]).toEqual(['running unknown']);
    await expectUnknownResults();
    process.kill(serverPid, 'SIGCONT');
    expect(await sandbox.findMember('api')).toMatchObject({ state: 'running', pid });
    expect(await sandbox.listSessions()).toEqual(['api']);
  });

  test('whose socket was deleted is reported as `unknown`, and not as an exit', async () => {
    rmSync(await sandbox.tmux('display-message', '-p', '#{socket_path}'));
    expect((await sandbox.json('wake api')).error).toMatchObject({
      code: 'unknown',
      hint: expect.stringContaining(`-USR1 ${serverPid}`),
    });
    expect((await sandbox.findMember('api')).state).toBe('running');
  });
});
