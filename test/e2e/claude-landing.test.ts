import { expect, test } from 'vitest';
import { buildBashCall, installClaude } from '../support/claude.ts';
import { connectToFeed, createSandbox, readText } from '../support/index.ts';

/** Maps each agent to a function that returns the commands of a model turn. The turn ends after the last command. */
const SCRIPTS = {
  lead: ({ prompt }) => {
    if (prompt.includes('Ship both'))
      return ['one', 'two'].map((name) => `thrum spawn ${name} --role implementer --prompt "Sign as ${name}"`);
    if (prompt.includes('> Resolved'))
      return ['thrum land two', 'thrum notify "Both signatures are merged." --kind result'];
    return [];
  },
  worker: ({ prompt }, name) => {
    const [, id] = /from the agent lead.*thrum reply (m_\w+)/.exec(prompt) ?? [];
    if (prompt.includes('conflicts in: README.md')) {
      return ['git merge main', 'echo "one two" > README.md && git commit -qam resolve', `thrum reply ${id} Resolved`];
    }
    const task = /cmt-\w+/.exec(prompt)?.[0];
    return [`echo ${name} > README.md && git commit -qam sign`, `thrum commitment deliver ${task} --result Signed`];
  },
};

test('a coordinator lands two workers whose changes conflict, and the user gets one message', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ land: { check: 'grep -q one README.md' } });
  const script = (turn) => {
    const [, name] = /You are @(\w+)/.exec(turn.system);
    const isLastReport =
      turn.prompt.includes('My task is done') && turn.userText.match(/> My task is done/g).length === 2;
    const commands =
      name === 'lead' && isLastReport
        ? ['thrum land one', 'thrum land two']
        : (SCRIPTS[name] ?? SCRIPTS.worker)(turn, name);
    return commands[turn.results.length] && buildBashCall(commands[turn.results.length]);
  };
  await installClaude(sandbox, script, { settings: { permissions: { allow: ['Bash'] } } });
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  await sandbox.thrum([
    'tmux',
    'start',
    '--detach',
    '--name',
    'lead',
    '--role',
    'coordinator',
    '--prompt',
    'Ship both',
  ]);

  await expect.poll(() => feed.listEvents('user.send'), { timeout: 90_000 }).not.toEqual([]);
  await sandbox.thrum('wait --agent lead --until idle');
  expect(feed.listEvents('user.send')).toMatchObject([{ text: 'Both signatures are merged.' }]);
  expect(feed.listEvents('agent.landed').map(({ agent_id }) => agent_id)).toEqual(['one', 'two']);
  expect(readText(sandbox.repo, 'README.md')).toBe('one two\n');
  expect((await sandbox.json('attention')).items).toMatchObject([{ kind: 'result' }]);
  expect((await sandbox.json('team')).members).toMatchObject([{ agent_id: 'lead' }]);
});
