import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { BIN_PATH, createSandbox, readText, writeText } from '../support/index.ts';
import { openTerminal, useSharedSandbox } from './fixtures.ts';

test('status --line prints nothing, and creates no state directory, where thrum has not run', async () => {
  const sandbox = await createSandbox();
  expect(await sandbox.thrum('status --line', { cwd: sandbox.directory })).toBe('');
  expect(await sandbox.thrum('status --line')).toBe('');
  expect(existsSync(sandbox.home)).toBe(false);
});

describe('with a supervisor and no agents', () => {
  const fixture = useSharedSandbox();

  test('status --line and hook of a newer build do not stop the supervisor', async () => {
    const { sandbox } = fixture;
    const { pid, version } = await sandbox.json('daemon start');
    const newerSource = readText(BIN_PATH).replaceAll(`"${version}"`, '"99.0.0"');
    expect(newerSource).toContain('"99.0.0"');
    const newerPath = writeText(join(sandbox.directory, 'newer/thrum.cjs'), newerSource);
    expect(await sandbox.sh(`node ${newerPath} hook stop; node ${newerPath} status --line`)).toBe('no agents');
    expect(await sandbox.getSupervisorPid()).toBe(pid);
  });

  test('in a pipe, status --watch --line --json prints a line for each change', async () => {
    const { sandbox } = fixture;
    await sandbox.thrum('daemon start');
    let stdout = '';
    const watcher = sandbox.run('status --watch --line --json');
    watcher.stdout.on('data', (chunk) => (stdout += chunk));
    const listItemCounts = () => Array.from(stdout.matchAll(/.+\n/g), ([line]) => JSON.parse(line).other_items);
    await expect.poll(listItemCounts).toEqual([0]);
    await sandbox.thrum('notify Ready? --kind question');
    await expect.poll(listItemCounts).toEqual([0, 1]);
    watcher.kill();
  });

  test('status --line reports a stopped supervisor, and does not start it', async () => {
    const { sandbox } = fixture;
    await sandbox.sh('thrum daemon start && thrum daemon stop');
    expect(await sandbox.thrum('status --line')).toBe('thrum stopped');
    expect(await sandbox.thrum('status --line --json')).toBe('{"running":false}');
    expect(await sandbox.getSupervisorPid()).toBeNull();
  });
});

test('status --watch follows a stop and a start, fits its window, and restores the screen', async () => {
  const sandbox = await createSandbox();
  const { readScreen, pressKeys, runTmux } = await openTerminal(
    sandbox,
    'trap : INT; echo before; thrum status --watch; echo "exit $?"; cat',
  );
  await expect.poll(readScreen).toContain('The supervisor is stopped.');
  expect(await sandbox.getSupervisorPid()).toBeNull();
  await sandbox.thrum('quickstart --name api --role implementer --module all');
  await sandbox.thrum('agent set-intent Parsing');
  await expect.poll(readScreen).toMatch(/^api .*Parsing/m);
  await runTmux('resize-window', '-y', '3');
  await expect.poll(readScreen).toMatch(/^AGENT.*\napi.*\n.*\d more lines/);
  await runTmux('resize-window', '-y', '30');
  await sandbox.thrum('daemon stop');
  await expect.poll(readScreen).toContain('The supervisor is stopped.');
  expect(await sandbox.getSupervisorPid()).toBeNull();
  await sandbox.thrum('agent set-intent Testing');
  await expect.poll(readScreen).toMatch(/^api .*Testing/m);
  await pressKeys('C-c');
  await expect.poll(() => runTmux('capture-pane', '-p', '-S', '-')).toMatch(/before\s+(\^C)?exit 0/);
});

// These tests run in order, because the first two need a team without an open question.
describe('with the idle agents api and web', () => {
  const fixture = useSharedSandbox(async (sandbox) => {
    await sandbox.start('api');
    await sandbox.start('web');
  });

  test('status --line counts them', async () => {
    await expect.poll(() => fixture.sandbox.thrum('status --line')).toBe('2 idle');
  });

  test('tmux connect without a name prompts for one, unless an agent has an open question', async () => {
    const { sandbox } = fixture;
    expect((await sandbox.json('tmux connect')).error).toMatchObject({ code: 'no_agent', choices: ['api', 'web'] });
    const readAttachedSession = () => sandbox.tmux('list-clients', '-F', '#{session_name}');
    const { readScreen, pressKeys } = await openTerminal(sandbox, 'for i in 1 2 3; do thrum tmux connect; done');
    await expect.poll(readScreen).toMatch(/1 +api.*\n +2 +web.*\nConnect to/);
    await pressKeys('7', 'Enter');
    await expect.poll(readScreen).toMatch(/"7" is not on the list[\s\S]*Connect to/);
    await pressKeys('2', 'Enter');
    await expect.poll(readAttachedSession).toBe('web');
    const cwd = join(sandbox.directory, 'trees/api');
    await sandbox.thrum('notify Which? --kind question', { cwd });
    await sandbox.tmux('detach-client', '-s', '=web');
    await expect.poll(readAttachedSession).toBe('api');
  });

  test('status --line names the agent with a question first, and does not load the config', async () => {
    const { sandbox } = fixture;
    const cwd = join(sandbox.directory, 'trees/api');
    await sandbox.thrum(['notify', '#(touch ran) Which region?', '--kind', 'question'], { cwd });
    writeText(join(sandbox.repo, 'thrum.config.ts'), 'export default {');
    expect(await sandbox.thrum('status --line')).toBe('api needs you, 1 idle');
    const expected = { running: true, needs_you: ['api'], counts: { idle: 1 } };
    expect(await sandbox.json('status --line')).toMatchObject(expected);
  });
});

// These tests run in order, because the last one parks the agent.
describe('the next command to run', () => {
  const fixture = useSharedSandbox((sandbox) => sandbox.start('api'));

  test('is in the hint of an error', async () => {
    const { sandbox } = fixture;
    const cwd = join(sandbox.directory, 'trees/api');
    expect((await sandbox.json('sleep', { cwd })).error.hint).toContain('`thrum sleep api`');
    expect((await sandbox.json('land api')).error.hint).toContain(
      '`thrum sleep api`, then `thrum worktree teardown api`',
    );
    expect((await sandbox.json('wake db')).error.message).toBe('There is no agent "db".');
  });

  test('is shown by status and attention for an open dialog', async () => {
    const { sandbox } = fixture;
    await sandbox.type('api', '/ask Deploy?');
    await expect.poll(() => sandbox.findMember('api')).toMatchObject({ activity: 'waiting' });
    for (const command of ['status', 'attention']) {
      expect(await sandbox.thrum(command)).toMatch(/^api is at a dialog: .*\n {2}thrum approve api/);
    }
  });

  test('is shown by status after a shutdown', async () => {
    await fixture.sandbox.thrum('shutdown --stay');
    expect(await fixture.sandbox.thrum('status')).toMatch(
      /^AGENT +ROLE +STATE +ACTIVITY +BRANCH.*\napi .*\n`thrum resume` brings back api\./,
    );
  });
});
