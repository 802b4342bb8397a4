import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { canGrantMode, PERMISSION_MODES } from '../../src/runtimes/index.ts';
import { connectToFeed, createSandbox, getLastBriefing, PROJECT_DIRECTORY, readText } from '../support/index.ts';
import { createSharedSandboxProvider, spawnWithCommit } from './support.ts';

const acquireSandbox = createSharedSandboxProvider();
const SCRIPTED_CONFIG = { runtime: 'scripted' };

function startCoordinator(sandbox, name, ...flags) {
  return sandbox.start(name, ['--role', 'coordinator', ...flags]);
}

test('spawn creates the worktree, starts the agent and records its task, or creates nothing', async () => {
  const sandbox = await createSandbox();
  await sandbox.sh('git branch api');
  expect((await sandbox.json('spawn api --prompt x')).error.code).toBe('no_runtime');
  expect(await sandbox.sh('git worktree list | wc -l')).toMatch(/^\s*1$/);
  const task = `Fix the login. ${'Details. '.repeat(1000)}`;
  const agent = await sandbox.json([
    'spawn',
    'api',
    '--runtime',
    'scripted',
    '--role',
    'implementer',
    '--prompt',
    task,
  ]);
  expect(agent).toMatchObject({ state: 'running', branch: 'api-2' });
  expect(await sandbox.json(['commitment', 'show', agent.commitment_id])).toMatchObject({
    agent: 'api',
    status: 'pending',
  });
  for (const expectedText of [task, agent.commitment_id, 'You build one thing']) {
    expect(getLastBriefing(agent.worktree, 'api')).toContain(expectedText);
  }
  expect((await sandbox.json('spawn api --runtime scripted --prompt x')).error.code).toBe('name_taken');

  await sandbox.thrum('tmux kill api');
  await sandbox.thrum('worktree teardown api');
  await sandbox.thrum('agent remove api');
  const { commitment_id } = await sandbox.json('spawn api --runtime scripted --prompt Other');
  expect(await sandbox.json(['commitment', 'show', commitment_id])).toMatchObject({ agent: 'api', text: 'Other' });
});

test("a spawned agent's failure reaches its coordinator and the attention list, with credentials masked", async () => {
  const sandbox = await acquireSandbox({ config: SCRIPTED_CONFIG });
  await startCoordinator(sandbox, 'spawner');
  const { stdout } = await sandbox.runAsAgent('spawner', 'thrum spawn failing --prompt x --json');
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  const token = `ghp_${'a1B2'.repeat(9)}`;
  await sandbox.runAsAgent(
    'failing',
    `thrum commitment fail ${JSON.parse(stdout).commitment_id} --reason "It rejects ${token}"`,
  );
  expect((await sandbox.json('attention')).items).toMatchObject([{ kind: 'failure' }]);
  await expect.poll(() => feed.listEvents('message.queued')).toMatchObject([{ to: 'spawner' }]);
  expect(JSON.stringify(feed.frames)).not.toContain(token);
});

test.each(readdirSync(join(PROJECT_DIRECTORY, 'templates/roles')))(
  'every command in the role template %s succeeds',
  async (file) => {
    const role = file.replace('.md', '');
    const sandbox = await acquireSandbox({ config: SCRIPTED_CONFIG });
    const { commitment_id } = await sandbox.json(['spawn', `my-${role}`, '--role', role, '--prompt', 'Do it']);
    // The coordinator's commands spawn and land an agent. The other roles' commands need one that exists.
    const otherAgent = role === 'coordinator' ? 'delegate' : 'peer';
    if (role !== 'coordinator' && !(await sandbox.findMember(otherAgent))) await sandbox.start(otherAgent);
    const placeholders = {
      name: otherAgent,
      id: commitment_id,
      file: 'README.md',
      task: '!echo x > x.txt; git add x.txt; git commit -qm x',
    };
    const template = readText(PROJECT_DIRECTORY, 'templates/roles', file);
    const commands = Array.from(template.matchAll(/`(thrum [^`]+)`/g), ([, command]) => command);
    expect(commands.length).toBeGreaterThan(2);
    for (const command of commands) {
      const commandLine = command.replace(/<(\w+)>/g, (_, key) => placeholders[key] ?? `some-${key}`);
      const { exitCode, stderr } = await sandbox.runAsAgent(`my-${role}`, commandLine);
      expect(exitCode, `${command}\n${stderr}`).toBe(0);
    }
  },
);

test("a coordinator cannot land until the operator's next command has loaded a changed config", async () => {
  const sandbox = await acquireSandbox();
  await startCoordinator(sandbox, 'lander');
  await spawnWithCommit(sandbox, 'unchecked');
  await acquireSandbox({ config: { land: { check: 'false' } } });
  expect((await sandbox.runAsAgent('lander', 'thrum land unchecked')).stderr).toContain('[config_unread]');
  await sandbox.thrum('status');
  expect((await sandbox.runAsAgent('lander', 'thrum land unchecked')).stderr).toContain('[check_failed]');
});

test("spawn and concurrent `up` calls create branches from the merge target, not from the caller's HEAD", async () => {
  const sandbox = await acquireSandbox({ config: { team: [{ name: 'docs' }] } });
  await startCoordinator(sandbox, 'outdated');
  await sandbox.sh('echo x > new.txt; git add -A; git commit -qm new');
  await sandbox.sh('git checkout -qb docs; echo x > private.txt; git add -A; git commit -qm private');
  await sandbox.thrum('spawn one --prompt x');
  await Promise.all([sandbox.thrum('up'), sandbox.thrum('up')]);
  await sandbox.runAsAgent('outdated', 'thrum spawn two --prompt x');
  const tip = await sandbox.sh('git rev-parse main');
  for (const name of ['one', 'two', 'docs']) {
    expect(await sandbox.sh('git rev-parse HEAD', `${sandbox.repo}.worktrees/${name}`), name).toBe(tip);
  }
});

describe('permission modes', () => {
  test("`up` applies the config's flags and roles, later wakes only stopped agents, and spawn inherits the mode", async () => {
    const team = [
      { name: 'lead', role: 'coordinator', permissionMode: 'acceptEdits' },
      { name: 'art', role: 'designer', model: 'big' },
    ];
    const config = { ...SCRIPTED_CONFIG, roles: { designer: 'design.md', coordinator: 'Lead my way.' }, team };
    const sandbox = await acquireSandbox({ config, files: { 'design.md': '\uFEFFDraw things.\r\n' } });
    await sandbox.thrum('up');
    const [designer, coordinator] = [await sandbox.findMember('art'), await sandbox.findMember('lead')];
    expect([designer.model, coordinator.permission_mode]).toEqual(['big', 'acceptEdits']);
    expect(getLastBriefing(designer.worktree, 'art')).toContain('Draw things.');
    expect(getLastBriefing(coordinator.worktree, 'lead')).toContain('Lead my way.');
    await sandbox.thrum('tmux kill art');
    const { stdout } = await sandbox.runAsAgent('lead', 'thrum up --json');
    expect(JSON.parse(stdout).agents).toEqual([{ agent_id: 'art', outcome: 'running' }]);

    const { stderr } = await sandbox.runAsAgent(
      'lead',
      'thrum spawn wide --prompt x --permission-mode bypassPermissions',
    );
    expect(stderr).toContain('more permissive');
    await sandbox.runAsAgent('lead', 'thrum spawn child --prompt x');
    expect((await sandbox.runAsAgent('child', 'echo $THRUM_PERMISSION_MODE')).stdout).toBe('acceptEdits');
  });

  test("a coordinator's `up` creates neither an agent with a more permissive mode nor another coordinator", async () => {
    const team = [
      { name: 'wide', permissionMode: 'bypassPermissions' },
      { name: 'boss', role: 'coordinator' },
      { name: 'plain' },
    ];
    const sandbox = await acquireSandbox({ config: { ...SCRIPTED_CONFIG, team } });
    await startCoordinator(sandbox, 'planner', '--permission-mode', 'plan');
    expect(JSON.parse((await sandbox.runAsAgent('planner', 'thrum up --json')).stdout).agents).toMatchObject([
      { agent_id: 'plain', outcome: 'running' },
      { agent_id: 'wide', error: expect.stringContaining('more permissive') },
      { agent_id: 'boss', error: expect.stringContaining('operator') },
    ]);
    expect((await sandbox.findMember('plain')).permission_mode).toBe('plan');
  });

  test('an agent can grant its own mode, and no sequence of grants yields a wider mode than the first', async () => {
    const modeArbitrary = fc.constantFrom(...PERMISSION_MODES);
    const property = fc.property(modeArbitrary, fc.array(fc.option(modeArbitrary)), (firstMode, requestedModes) => {
      expect(canGrantMode(firstMode, firstMode)).toBe(true);
      const lastMode = requestedModes.reduce((mode, next) => (canGrantMode(mode, next) ? next : mode), firstMode);
      // With no mode, the runtime's own setting applies, which could be the most permissive.
      const lastRank = PERMISSION_MODES.indexOf(lastMode ?? 'bypassPermissions');
      expect(lastRank).toBeLessThanOrEqual(PERMISSION_MODES.indexOf(firstMode));
    });
    await fc.assert(property, { seed: 9 });
  });
});

test('spawn fails if the configured merge target is not a branch', async () => {
  const sandbox = await acquireSandbox({ config: { mergeTarget: 'mian' } });
  expect((await sandbox.run('spawn three --prompt x')).stderr).toMatchInlineSnapshot(`
    "thrum: The merge target "mian" does not exist; expected a local branch refs/heads/mian with at least one commit. [no_target]
    Set \`mergeTarget\` in thrum.config.ts."
  `);
});
