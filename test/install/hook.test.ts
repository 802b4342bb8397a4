import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { installClaude } from '../support/claude.ts';
import { buildSnapshotText, createSandbox, writeRestartFile } from '../support/index.ts';

const countOccurrences = (turn, text) => JSON.stringify(turn.body).split(text).length - 1;

test('a Claude Code that the user starts is briefed by the hooks, and one that thrum launches only once', async () => {
  const sandbox = await createSandbox('repo', { 'a.ts': "import './b';", 'b.ts': '' });
  const writeCall = { tool: 'Write', input: { file_path: join(sandbox.repo, 'new.ts'), content: '' } };
  const model = await installClaude(sandbox, ({ results }) => (results.length === 0 ? writeCall : undefined), {
    settings: { permissions: { allow: ['Write'] } },
  });
  await sandbox.thrum('install --yes');
  await sandbox.thrum('map');
  await sandbox.exec('claude', ['-p', '/thrum:prime']);
  const userSessionTurn = model.turns.at(-1);
  expect(
    ['You have no identity', '2 nodes, 1 edge', 'go on from its resume plan', 'File new.ts'].map((text) =>
      countOccurrences(userSessionTurn, text),
    ),
  ).toEqual([1, 1, 1, 1]);

  await sandbox.sh('rm new.ts');
  await sandbox.thrum('tmux start --detach --prompt Go.');
  await expect
    .poll(() => model.turns.at(-1).system.includes('You are @repo') && model.turns.at(-1).results.length)
    .toBe(1);
  expect(['# Identity', '# Repo Map', 'File new.ts'].map((text) => countOccurrences(model.turns.at(-1), text))).toEqual(
    [1, 1, 1],
  );
  await expect.poll(async () => (await sandbox.findMember('repo')).activity).toBe('idle');
  await sandbox.type('repo', '/thrum:sleep');
  await expect.poll(() => countOccurrences(model.turns.at(-1), 'You are going to sleep')).toBe(1);
});

test("a user's session in the worktree of a sleeping agent does not consume its snapshot", async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  await sandbox.thrum('tmux kill api');
  const file = writeRestartFile(worktree, 'api', buildSnapshotText());
  const input = '{"hook_event_name":"SessionStart","source":"startup"}';
  expect(await sandbox.thrum('prime hook -', { cwd: worktree, input })).toContain('You have no identity');
  expect(existsSync(file)).toBe(true);
});

test.each([
  [16_000, true],
  [60_000, false],
])('a snapshot of %i bytes counts as delivered by size-limited hooks only if it fits', async (bytes, fits) => {
  const sandbox = await createSandbox();
  await sandbox.thrum('quickstart --name me --role r --module m');
  const snapshot = buildSnapshotText({ bytes });
  const file = writeRestartFile(sandbox.repo, 'me', snapshot);
  const input = '{"hook_event_name":"SessionStart","session_id":"s"}';
  const answers = await Promise.all([0, 1, 2].map((part) => sandbox.thrum(`prime hook - --part ${part}`, { input })));
  const chunks = answers.filter(Boolean).map((answer) => JSON.parse(answer).hookSpecificOutput.additionalContext);
  expect(Math.max(...chunks.map(({ length }) => length))).toBeLessThan(10_000);
  expect([
    chunks.join('').includes(snapshot),
    chunks.join('').includes('too long for a hook'),
    existsSync(file),
  ]).toEqual([fits, !fits, !fits]);
});
