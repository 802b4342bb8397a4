import { expect, test } from 'vitest';
import { buildBashCall, followSleepCommand, installClaude } from '../support/claude.ts';
import { buildSnapshotText, connectToFeed, createSandbox, listChildPids } from '../support/index.ts';

test('a conversation that cannot be resumed is reported, and the agent starts from its checkpoint', async () => {
  const sandbox = await createSandbox();
  const model = await installClaude(sandbox, () => ({ text: 'The answer is 42.', tokens: 50_000 }));
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  await sandbox.thrum('tmux start --detach --name api');
  await sandbox.thrum('send question --to api');
  await sandbox.thrum('wait --agent api --until idle');
  await expect.poll(async () => (await sandbox.findMember('api')).context_tokens).toBe(50_010);
  await sandbox.sh('tmux kill-server');
  await expect.poll(async () => (await sandbox.findMember('api')).state).toBe('lost');
  await sandbox.sh('rm -r ~/.claude/projects');

  expect((await sandbox.run('wake api')).all).toMatch(/could not be resumed[\s\S]*is running/);
  await expect.poll(() => model.turns.at(-1).userText).toMatch(/could not be resumed[\s\S]*The answer is 42/);
  expect(feed.listEvents('agent.resume.failed')).toHaveLength(1);
});

test('a crash in mid-turn resumes the conversation, and a shutdown reaches an agent whose turn never ends', async () => {
  const sandbox = await createSandbox();
  const model = await installClaude(sandbox, (turn) => {
    const requestIndex = turn.body.messages.findIndex((message) => JSON.stringify(message).includes('is due.'));
    if (requestIndex === -1) return buildBashCall('sleep 0.3');
    const laterStepCount = turn.body.messages.slice(requestIndex + 1).filter(({ role }) => role === 'assistant').length;
    const request = JSON.stringify(turn.body.messages[requestIndex]).replaceAll('\\n', '\n');
    return followSleepCommand(
      { prompt: request, results: laterStepCount === 0 ? [] : turn.results.slice(-laterStepCount) },
      buildSnapshotText(),
    );
  });
  await sandbox.thrum(['tmux', 'start', '--detach', '--name', 'api', '--prompt', 'Work on the widget.']);
  await expect.poll(() => model.turns.length).toBeGreaterThan(2);
  process.kill(listChildPids((await sandbox.findMember('api')).pid)[0], 'SIGKILL');
  await expect.poll(() => model.turns.at(-1).userText).toMatch(/widget[\s\S]*middle of a turn/);
  expect((await sandbox.json('shutdown --timeout 40s')).agents).toEqual([{ agent_id: 'api', outcome: 'snapshot' }]);
});
