import { once } from 'node:events';
import { chmodSync, existsSync, realpathSync, rmSync } from 'node:fs';
import { request as createRequest } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { connectToFeed, createSandbox, writeText } from '../support/index.ts';

test('an answer that arrives over HTTP or the websocket during startup takes effect', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const flags = ['--agent', 'api', '--blocked-on', 'user-authorization', '--action-class', 'prod-deploy'];
  for (const text of ['Deploy the cart', 'Deploy the search'])
    await sandbox.thrum(['commitment', 'add', text, ...flags]);
  const { items } = await sandbox.json('attention list');
  const url = new URL(await sandbox.thrum('feed --url'));
  await sandbox.thrum('daemon stop');
  await sandbox.tmux('kill-server');

  // Startup asks tmux about the dead agent, and this wrapper blocks that call until `blockedPath` is removed.
  const tmuxPath = join(sandbox.env.PATH, 'tmux');
  const realTmuxPath = realpathSync(tmuxPath);
  const blockedPath = join(sandbox.directory, 'blocked');
  rmSync(tmuxPath);
  const blockOnce = `[ -e ${blockedPath}.once ] || touch ${blockedPath} ${blockedPath}.once`;
  writeText(
    tmuxPath,
    `#!/bin/sh\n${blockOnce}\nwhile [ -e ${blockedPath} ]; do sleep 0.05; done\nexec ${realTmuxPath} "$@"\n`,
  );
  chmodSync(tmuxPath, 0o755);
  const startup = sandbox.thrum('daemon start');
  await expect.poll(() => existsSync(blockedPath)).toBe(true);

  const websocketReply = connectToFeed(url).then(({ call }) =>
    call('attention.answer', { id: items[0].id, answer: 'grant' }),
  );
  const request = createRequest(`http://${url.host}/api/attention.answer`, {
    method: 'POST',
    headers: { authorization: `Bearer ${url.searchParams.get('token')}`, expect: '100-continue' },
  });
  const httpReply = once(request, 'response').then(([response]) => json(response));
  // The interim response shows that the server has parsed the request.
  await once(request, 'continue');
  request.end(JSON.stringify({ id: items[1].id, answer: 'grant' }));
  await once(request, 'finish');
  rmSync(blockedPath);
  await Promise.all([startup, websocketReply, httpReply]);

  const { commitments } = await sandbox.json('commitment list');
  expect(commitments.map(({ blockedOn }) => blockedOn)).toEqual(['none', 'none']);
});
