import { chmodSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { connectToFeed, createSandbox, readText, writeText } from '../support/index.ts';
import { startHttpService, startNtfyService, startSlackService } from './services.ts';

const MARKUP = '<!channel> <@U1> *bold* @here #{pane_id} #[fg=red] 100%d $(touch pwned) \\n &';
const listItems = async (sandbox) => (await sandbox.json('attention')).items;

test('each configured channel receives the text escaped, within its length limit and with credentials masked', async () => {
  const sandbox = await createSandbox();
  const [slack, ntfy, webhook] = await Promise.all([
    startSlackService(),
    startNtfyService('tk_test'),
    startHttpService(),
  ]);
  const commandOutputPath = join(sandbox.directory, 'command-output');
  const desktopArgsPath = join(sandbox.directory, 'desktop-args');
  for (const program of ['notify-send', 'osascript']) {
    chmodSync(writeText(join(sandbox.env.PATH, program), `#!/bin/sh\nprintf '%s\\n' "$@" > ${desktopArgsPath}`), 0o755);
  }
  const channels = {
    slack: { url: slack.url },
    ntfy: { url: ntfy.url, token: 'tk_test' },
    webhook: { url: webhook.url, headers: { 'x-key': 'k' } },
    command: `(echo $THRUM_KIND; cat) > ${commandOutputPath}`,
  };
  sandbox.configure({ voice: { gather: '0s', channels } });
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  const longText = '日本語&<\\'.repeat(1000);
  await sandbox.thrum(['notify', `${MARKUP} ghp_${'a'.repeat(36)} ${longText}`]);
  await expect.poll(() => feed.listEvents('channel.sent')).toHaveLength(5);

  const expectedText = `${MARKUP} [masked] ${longText}`;
  expect(webhook.acceptedRequests[0].json()).toMatchObject({
    text: expectedText,
    messages: [{ kind: 'result', verdict: 'sent' }],
    more: 0,
  });
  expect(webhook.acceptedRequests[0].headers['x-key']).toBe('k');
  expect(readText(commandOutputPath)).toBe(`result\n${expectedText}\n`);
  expect(slack.acceptedRequests[0].json()).toMatchObject({
    mrkdwn: false,
    text: expect.stringMatching(/^&lt;!channel&gt; &lt;@U1/),
  });
  expect(slack.acceptedRequests[0].json().text.length).toBeLessThanOrEqual(3900);
  expect(slack.acceptedRequests[0].json().text).not.toMatch(/&(?!amp;|lt;|gt;)/);
  expect(readText(desktopArgsPath).split('thrum\n').at(-1).trimEnd().length).toBeLessThanOrEqual(600);
  expect(ntfy.acceptedRequests[0].body).toMatch(/^<!channel>.*The rest is in/s);
  expect(readText(desktopArgsPath)).toContain(process.platform === 'darwin' ? MARKUP : '&lt;!channel&gt;');
  expect(existsSync(join(sandbox.repo, 'pwned'))).toBe(false);
  expect(feed.listEvents('channel.failed')).toEqual([]);
  expect(JSON.stringify(feed.frames) + readText(sandbox.home, 'journal.jsonl')).not.toContain('ghp_');
  expect(await listItems(sandbox)).toEqual([]);
});

test('the tmux channel displays a result to an attached client, and leaves it on the attention list if there is none', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ voice: { gather: '0s' } });
  await sandbox.tmux('new-session', '-d', '-s', 'work', 'sleep 600');
  await sandbox.thrum(['notify', 'Unseen.']);
  await expect.poll(() => readText(sandbox.home, 'journal.jsonl')).toMatch(/:tmux","value":null/);
  await sandbox.tmux(
    '-L',
    'outer',
    'new-session',
    '-d',
    'env -u TMUX tmux attach -t work',
    ';',
    'resize-window',
    '-x',
    '200',
  );
  await expect.poll(() => sandbox.tmux('list-clients')).toContain('work');
  await sandbox.thrum(['notify', `${MARKUP} #(touch pwned);`]);
  await expect
    .poll(() => sandbox.tmux('-L', 'outer', 'capture-pane', '-p'))
    .toContain(`thrum: ${MARKUP} #(touch pwned);`);
  await expect.poll(() => listItems(sandbox)).toMatchObject([{ kind: 'result', text: 'Unseen.' }]);
  expect(await sandbox.json('attention dismiss --all')).toMatchObject({ dismissed: [expect.any(String)] });
});

test('a result survives a channel failure and a kill during the send, and Retry-After applies across a restart', async () => {
  const sandbox = await createSandbox();
  const responses = [[429, '', { 'retry-after': '3' }], new Promise(() => {}), [200, 'ok']];
  const webhook = await startHttpService(() => responses.shift());
  sandbox.configure({ voice: { gather: '0s', channels: { webhook: { url: webhook.url } } } });
  const { id } = await sandbox.json('commitment add Release');
  await sandbox.thrum(`commitment deliver ${id} --result Shipped.`);
  const closeEntry = readText(sandbox.home, 'journal.jsonl')
    .split('\n')
    .find((line) => line.includes('commitment.delivered'));
  expect(closeEntry).toContain('"channel":"webhook"');

  await expect.poll(() => readText(sandbox.home, 'journal.jsonl')).toContain('channel.failed');
  await sandbox.killSupervisor();
  expect(await listItems(sandbox)).toMatchObject([{ kind: 'result', text: 'Shipped.', commitment_id: id }]);
  await expect.poll(() => webhook.requests).toHaveLength(2);
  expect(webhook.requests[1].at - webhook.requests[0].at).toBeGreaterThanOrEqual(3000);
  await sandbox.killSupervisor();
  await expect.poll(() => listItems(sandbox)).toEqual([]);
  expect(webhook.acceptedRequests.map((request) => request.json().text)).toEqual(['Shipped.\n(On: Release)']);
});

test('a command that leaves a background child succeeds, URL credentials become a header, and a header secret is masked', async () => {
  const sandbox = await createSandbox();
  const webhook = await startHttpService();
  const commandOutputPath = join(sandbox.directory, 'command-output');
  const channels = {
    webhook: { url: webhook.url.replace('//', '//me:p%40ss@'), headers: { 'X-Api-Key': 'zebrazebra' } },
    command: `cat >> ${commandOutputPath}; sleep 600 &`,
  };
  sandbox.configure({ voice: { gather: '0s', channels } });
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  await sandbox.thrum(['notify', 'It was zebrazebra']);
  await expect
    .poll(() =>
      feed
        .listEvents('channel.sent')
        .map(({ channel }) => channel)
        .sort(),
    )
    .toEqual(['command', 'webhook']);
  expect(readText(commandOutputPath)).toBe('It was [masked]\n');
  expect(webhook.acceptedRequests[0].headers.authorization).toBe(`Basic ${btoa('me:p@ss')}`);
});
