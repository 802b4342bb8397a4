import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createSandbox, readText } from '../support/index.ts';

/** Creates a session from a shell with `env`, as the user would, and returns the variables of its pane. */
async function readUserSessionEnvironment(sandbox, env) {
  const outputPath = join(sandbox.directory, 'environment');
  await sandbox.exec('tmux', ['new-session', '-d', '-s', 'mine', `env >${outputPath}; echo END >>${outputPath}`], {
    env,
  });
  await expect.poll(() => readText(outputPath)).toContain('END');
  return readText(outputPath).split('\n');
}

test("on a server that thrum started, the user's sessions have their shell's variables, and agents only their own", async () => {
  const sandbox = await createSandbox();
  const shellEnvironment = { MY_KEY: 'shell-secret', MY_SETTING: "it's $x", EDITOR: 'vi' };
  await sandbox.start('api', [], { env: { ...shellEnvironment, API_ONLY: 'api-secret' } });
  expect(await sandbox.tmux('show-environment', '-g')).not.toMatch(/secret|THRUM/);
  expect(await sandbox.tmux('show-options', '-gv', 'mode-keys')).toBe('vi');

  const variables = await readUserSessionEnvironment(sandbox, shellEnvironment);
  expect(variables).toEqual(expect.arrayContaining(['MY_KEY=shell-secret', "MY_SETTING=it's $x", 'EDITOR=vi']));
  expect(variables.filter((variable) => /^(API_ONLY|THRUM_)/.test(variable))).toEqual([]);

  await sandbox.start('web');
  expect((await sandbox.runAsAgent('web', 'echo "$MY_KEY/$API_ONLY"')).stdout).toBe('/');
});

/** Runs `command` in a separate terminal, and waits until a client has attached to the sandbox's server. */
async function attachFromTerminal(sandbox, command) {
  await sandbox.tmux('-L', 'terminal', 'new-session', '-d', '-c', sandbox.repo, 'env', '-u', 'TMUX', ...command);
  await expect.poll(() => sandbox.tmux('list-clients').catch(() => '')).not.toBe('');
}

test('a start that attaches copies no variable of the agent into any session', async () => {
  const sandbox = await createSandbox();
  const variables = ['API_KEY=api-secret', 'XAUTHORITY=/x-authority'];
  await attachFromTerminal(sandbox, [...variables, 'thrum', 'tmux', 'start', '--name', 'api', '--runtime', 'scripted']);
  await expect.poll(async () => (await sandbox.findMember('api')).state).toBe('running');
  expect((await sandbox.runAsAgent('api', 'echo "$API_KEY"')).stdout).toBe('api-secret');
  await sandbox.tmux('new-session', '-d', '-s', 'mine', 'sleep 600');
  await sandbox.tmux('switch-client', '-c', await sandbox.tmux('list-clients', '-F', '#{client_name}'), '-t', '=mine');
  for (const session of ['=api', '=mine']) {
    const sessionEnvironment = await sandbox.tmux('show-environment', '-t', session);
    expect(sessionEnvironment).not.toContain('api-secret');
    expect(sessionEnvironment).toContain('XAUTHORITY=/x-authority');
  }
});

test("connecting copies the terminal's variables into the session", async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api', [], { env: { MY_KEY: 'api-secret' } });
  await attachFromTerminal(sandbox, ['MY_KEY=shell-secret', 'thrum', 'tmux', 'connect', 'api']);
  expect(await sandbox.tmux('show-environment', '-t', '=api', 'MY_KEY')).toBe('MY_KEY=shell-secret');
});

test("after the login service has started the server, the user's sessions have their shell's variables", async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api', [], { env: { MY_KEY: 'before' } });
  await sandbox.thrum('shutdown --timeout 0s');
  await sandbox.thrum('resume', { env: { THRUM_SERVICE: '1' } });
  expect(await readUserSessionEnvironment(sandbox, { MY_KEY: 'after' })).toContain('MY_KEY=after');
});

test('a server that the user started keeps its options', async () => {
  const sandbox = await createSandbox();
  await sandbox.tmux('new-session', '-d', '-s', 'mine', 'sleep 600');
  const expectedOption = await sandbox.tmux('show-options', '-g', 'update-environment');
  await sandbox.start('api', [], { env: { MY_KEY: 'secret' } });
  expect(await sandbox.tmux('show-options', '-g', 'update-environment')).toBe(expectedOption);
});
