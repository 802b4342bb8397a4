import { existsSync, lstatSync, mkdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { buildPolicyFlags } from '../../src/runtimes/gemini/config.ts';
import { createSandbox, readText, writeText } from '../support/index.ts';
import { createTemporaryDirectory } from '../support/scratch.ts';

test.each([
  ['codex', '.codex/rules/thrum.rules'],
  ['gemini', '.gemini/extensions/thrum/hooks/hooks.json'],
])('%s does not start until the user has seen and accepted its one-time change', async (name, file) => {
  const sandbox = await createSandbox();
  const path = join(sandbox.env.HOME, file);
  writeFileSync(join(sandbox.env.PATH, name), '#!/bin/sh\nexit 3\n', { mode: 0o755 });
  expect((await sandbox.json(`tmux start --detach --runtime ${name}`)).error).toMatchObject({
    code: 'runtime_not_set_up',
    hint: expect.stringContaining(`thrum init --runtime ${name}`),
  });
  expect((await sandbox.json(`spawn api --runtime ${name} --prompt Go`)).error.code).toBe('runtime_not_set_up');
  expect([(await sandbox.json('team')).members, await sandbox.sh('git branch --list api')]).toEqual([[], '']);
  const unconfirmedResult = await sandbox.run(`init --runtime ${name}`);
  expect([unconfirmedResult.exitCode, unconfirmedResult.stderr]).toEqual([
    1,
    expect.stringContaining(`Write ${path}:`),
  ]);
  expect(unconfirmedResult.stderr).not.toContain('You are going to sleep');
  const agentResult = await sandbox.json(`init --runtime ${name} --yes`, { env: { THRUM_LAUNCH_ID: 'any' } });
  expect([agentResult.error.code, existsSync(path)]).toEqual(['operator_only', false]);

  for (const [answer, expectedOutput] of [
    ['', 'Nothing was changed'],
    ['y', 'Wrote'],
  ]) {
    const captureScreen = () => sandbox.tmux('capture-pane', '-p', '-t', `=ask${answer}:`);
    await sandbox.tmux('new-session', '-d', '-s', `ask${answer}`, `thrum init --runtime ${name}; cat`);
    await expect.poll(captureScreen).toContain('[y/N]');
    await sandbox.type(`ask${answer}`, answer);
    await expect.poll(captureScreen).toContain(expectedOutput);
    expect(existsSync(path)).toBe(answer === 'y');
  }
  expect(await sandbox.json(`init --runtime ${name}`)).toEqual({ runtime: name, written: [] });

  if (name === 'codex') expect(await sandbox.sh('cat ~/.codex/skills/*/SKILL.md')).not.toMatch(/ARGUMENTS|\/thrum:/);

  const expectedContent = readText(path);
  writeText(path, 'from an older thrum');
  expect((await sandbox.json(`tmux start --detach --runtime ${name}`)).error.code).toBe('start_failed');
  expect(readText(path)).toBe(expectedContent);
});

test('init reports a runtime that needs no setup, and rejects an unknown one', async () => {
  const sandbox = await createSandbox();
  expect(await sandbox.thrum('init --runtime opencode')).toContain('opencode needs no change');
  expect((await sandbox.json('init --runtime codx')).error).toMatchObject({ code: 'unknown_runtime' });
});

test.each([
  ['plain', '{"z": 1, "modelConfigs": {"customOverrides": [{"match": {"model": "mine"}}]}}', /"z": 1,[\s\S]*"mine"/],
  [
    'commented',
    '// {mine}\r\n{\r\n  /* keep */ "url": "http://x" // me\r\n}',
    /^\/\/ \{mine\}\r\n\{[\s\S]*,\r\n {2}\/\* keep \*\/ "url"/,
  ],
  ['saved with a BOM', '\uFEFF{"z": 1}', /"z": 1/],
])(
  'the Gemini setup preserves the content, symlink and mode of the settings file: %s',
  async (_kind, text, expectedPattern) => {
    const sandbox = await createSandbox();
    const [targetPath, linkPath] = [
      join(sandbox.directory, 'dotfile.json'),
      join(sandbox.env.HOME, '.gemini/settings.json'),
    ];
    writeFileSync(targetPath, text, { mode: 0o600 });
    mkdirSync(join(linkPath, '..'));
    symlinkSync(targetPath, linkPath);
    await sandbox.thrum('init --runtime gemini --yes');
    expect(readText(targetPath)).toMatch(expectedPattern);
    expect(readText(targetPath)).toContain('thinkingLevel');
    expect([lstatSync(linkPath).isSymbolicLink(), statSync(targetPath).mode & 0o777]).toEqual([true, 0o600]);
    expect((await sandbox.json('init --runtime gemini')).written).toEqual([]);
  },
);

test('invalid Gemini settings cause an error that names the file, and are not modified', async () => {
  const sandbox = await createSandbox();
  const path = writeText(join(sandbox.env.HOME, '.gemini/settings.json'), '{"a": ');
  expect((await sandbox.json('init --runtime gemini --yes')).error.message).toContain(path);
  expect(readText(path)).toBe('{"a": ');
});

test("thrum's allow rules for Gemini are omitted if the project has its own policies", () => {
  const worktree = createTemporaryDirectory();
  const request = {
    agent: { worktree },
    launchDirectory: worktree,
    restartFile: join(worktree, '.thrum/restart/api.md'),
    environment: { HOME: join(worktree, 'home') },
    preApprovedOperations: ['team'],
  };
  const expectedFlags = [
    '--policy',
    join(worktree, 'home/.gemini/policies'),
    '--policy',
    join(worktree, 'policy.toml'),
  ];
  expect(buildPolicyFlags(request)).toEqual(expectedFlags);
  writeText(join(worktree, '.gemini/settings.json'), '{"policyPaths": ["no-deploys.toml"]}');
  expect(buildPolicyFlags(request)).toEqual([]);
});
