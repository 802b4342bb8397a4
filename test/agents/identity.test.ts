import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { buildSnapshotText, getLastBriefing, type Sandbox, writeRestartFile, writeText } from '../support/index.ts';
import { createSharedSandbox } from './shared-sandbox.ts';

describe('in a team with a coordinator', () => {
  let sandbox: Sandbox;
  let apiWorktree: string;
  let leadWorktree: string;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    apiWorktree = await sandbox.start('api');
    leadWorktree = await sandbox.start('lead', ['--role', 'coordinator']);
    return () => sandbox.destroy();
  });

  const getAgentError = async (name, command) =>
    JSON.parse((await sandbox.runAsAgent(name, `${command} --json`)).stdout).error;

  test('whoami fails outside the worktree of an agent', async () => {
    const { exitCode, stderr } = await sandbox.run('whoami');
    expect([exitCode, stderr]).toEqual([1, expect.stringContaining('[no_identity]')]);
  });

  test('whoami describes the agent that owns the working directory', async () => {
    const pid = Number(await sandbox.tmux('list-panes', '-t', '=api:', '-F', '#{pane_pid}'));
    expect(await sandbox.json('whoami', { cwd: apiWorktree })).toMatchObject({
      agent_id: 'api',
      worktree: apiWorktree,
      branch: 'api',
      tmux_session: 'api',
      pid,
    });
  });

  test('whoami --field prints an empty line for a null value', async () => {
    const result = await sandbox.run('whoami --field model', { cwd: apiWorktree, stripFinalNewline: false });
    expect(result).toMatchObject({ stdout: '\n', exitCode: 0 });
  });

  test('whoami --field rejects an unknown field', async () => {
    expect((await sandbox.run('whoami --field nonsense', { cwd: apiWorktree })).exitCode).toBe(2);
  });

  test("an agent cannot start in another agent's worktree", async () => {
    expect(await getAgentError('api', `cd ${leadWorktree} && thrum tmux start`)).toMatchObject({
      guard: 'cross_worktree',
      reason: 'pid_mismatch',
      hint: expect.stringContaining('thrum wake lead'),
    });
  });

  test.each(['wake lead', 'tmux kill lead', 'worktree create x', 'agent remove lead', 'quickstart --role coordinator'])(
    'an ordinary agent may not run `%s`',
    async (command) => expect((await getAgentError('api', `thrum ${command}`)).code).toBe('forbidden'),
  );

  test('a coordinator may not grant the coordinator role', async () => {
    expect(await getAgentError('lead', 'thrum worktree create x --role coordinator')).toMatchObject({
      code: 'forbidden',
      message: expect.stringContaining('granting the coordinator role'),
    });
  });

  test('an agent cannot read a file outside its worktree with --file', async () => {
    const outsidePath = writeText(join(sandbox.directory, 'secret'), 'x');
    expect((await getAgentError('api', `ln -s ${outsidePath} link; thrum sleep --file link`)).code).toBe(
      'outside_worktree',
    );
  });

  test("an agent's feed URL has its own token, and not the operator's", async () => {
    const getToken = (url) => new URL(url).searchParams.get('token');
    const [launchId, url] = (await sandbox.runAsAgent('api', 'echo $THRUM_LAUNCH_ID; thrum feed --url')).stdout.split(
      '\n',
    );
    expect(getToken(url)).toBe(launchId);
    expect(url).not.toContain(getToken(await sandbox.thrum('feed --url')));
  });

  test('a process with no launch id is identified by its ancestors, also after `session end`', async () => {
    const command = `thrum session end >/dev/null; cd ${leadWorktree}; env -u THRUM_LAUNCH_ID -u THRUM_HOME thrum whoami --field agent_id`;
    expect((await sandbox.runAsAgent('api', command)).stdout).toBe('api');
  });

  test('a launch id is valid only with its signature, and only until the launch ends', async () => {
    await sandbox.start('web');
    const launchId = (await sandbox.runAsAgent('web', 'echo $THRUM_LAUNCH_ID')).stdout;
    const runWhoami = (THRUM_LAUNCH_ID) => sandbox.json('whoami', { env: { THRUM_LAUNCH_ID } });
    expect((await runWhoami(launchId)).agent_id).toBe('web');
    expect((await runWhoami(launchId.replace(/\..*/, '.guess'))).error.code).toBe('stale_identity');
    await sandbox.thrum('tmux kill web');
    expect((await runWhoami(launchId)).error.code).toBe('stale_identity');
  });
});

describe('registration', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    return () => sandbox.destroy();
  });

  async function addWorktree(name) {
    await sandbox.sh(`git worktree add -q -b ${name} ../${name}`);
    return join(sandbox.directory, name);
  }

  test('tmux create requires a name, a role and a module for a new agent', async () => {
    expect((await sandbox.run(`tmux create work --cwd ${sandbox.repo}`)).stderr).toContain('quickstart flags required');
  });

  test('the model and effort of tmux create apply to later launches', async () => {
    const cwd = await addWorktree('db');
    await sandbox.thrum(
      `tmux create work --cwd ${cwd} --name db --role r --module m --runtime scripted --model big --effort high`,
    );
    expect(await sandbox.findMember('db')).toMatchObject({ state: 'created', tmux_session: 'work' });
    expect(await sandbox.listSessions()).toEqual(['work']);
    await sandbox.thrum('tmux launch work');
    await sandbox.thrum('tmux kill work');
    expect(await sandbox.json('tmux create work')).toMatchObject({ agent_id: 'db', state: 'running' });
    expect((await sandbox.runAsAgent('work', 'echo $THRUM_MODEL $THRUM_EFFORT')).stdout).toBe('big high');
  });

  test('--force replaces a stopped agent but not a running one, and keeps its snapshot', async () => {
    const cwd = await sandbox.start('api');
    const buildCommand = (name) =>
      `tmux create api --cwd ${cwd} --name ${name} --role new --module m --runtime scripted`;
    expect((await sandbox.json(`${buildCommand('api')} --force`)).error.code).toBe('agent_live');
    writeRestartFile(cwd, 'api', buildSnapshotText());
    await sandbox.thrum('sleep', { cwd });
    await sandbox.sh(`git worktree remove --force ${cwd}`);
    expect((await sandbox.run(`${buildCommand('api')} --force`)).stderr).toContain('tmux.create.identity-replaced');
    await sandbox.thrum('tmux launch api');
    expect(getLastBriefing(cwd, 'api')).toContain(buildSnapshotText());

    await sandbox.thrum('tmux kill api');
    expect((await sandbox.json(buildCommand('web'))).error.code).toBe('worktree_taken');
    await sandbox.thrum(`${buildCommand('web')} --force`);
    const { members } = await sandbox.json('agent list');
    expect(members.filter(({ worktree }) => worktree === cwd)).toMatchObject([{ agent_id: 'web', role: 'new' }]);
    expect((await sandbox.json('agent sessions list api')).sessions).toHaveLength(1);
  });

  test('an agent outside tmux is running between session start and session end', async () => {
    await sandbox.thrum('quickstart --name solo --role r --module m');
    await sandbox.thrum(['agent', 'set-intent', '-n is a fine start']);
    expect(await sandbox.findMember('solo')).toMatchObject({
      state: 'running',
      intent: '-n is a fine start',
      tmux_session: null,
    });
    writeRestartFile(sandbox.repo, 'solo', buildSnapshotText());
    expect(await sandbox.json('session end')).toMatchObject({ state: 'asleep', parked_by: 'self' });
    expect((await sandbox.run('ping solo')).exitCode).toBe(1);
    expect(await sandbox.json('session start')).toMatchObject({ state: 'running' });
    expect(await sandbox.thrum('prime')).toContain(buildSnapshotText());
    await sandbox.thrum('agent remove solo');
    expect(await sandbox.findMember('solo')).toBeUndefined();
  });
});
