import { join } from 'node:path';
import { expect, test } from 'vitest';
import { buildSnapshotText, createSandbox, listReceived, readText, writeText } from '../support/index.ts';
import { openDashboard } from './browser.ts';

test('an agent is woken, messaged, restarted, parked and resumed from the page', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  await sandbox.thrum('tmux kill api');
  const page = await openDashboard(sandbox);
  await page.expectText('Asleep', '[data-agent=api]');
  await page.clickButton('Wake api');
  await page.expectText('Idle', '[data-agent=api]');
  const { pid, state } = await sandbox.findMember('api');
  expect(state).toBe('running');

  await page.clickButton('Message api');
  await page.keyboard.type('The schema is merged');
  await page.keyboard.press('Control+Enter');
  await expect.poll(() => listReceived(worktree, 'api', 'prompt').join()).toContain('The schema is merged');
  await page.clickButton('Restart api');
  await page.expectText('api has a fresh context.');
  expect((await sandbox.findMember('api')).pid).not.toBe(pid);

  await sandbox.start('slow', ['--prompt', '!until [ -e go ]; do sleep 0.1; done']);
  await page.expectText('Working', '[data-agent=slow]');
  await page.clickButton('Park everyone');
  await page.getByRole('dialog').getByRole('button', { name: 'Park everyone' }).click();
  await page.expectText('1 of 2', '.progress');
  writeText(join(sandbox.directory, 'trees/slow/go'), '');
  await page.expectText('Parked 2 agents.');
  expect(await sandbox.json('daemon status')).toMatchObject({ running: true });
  await page.clickButton('Resume everyone');
  await page.expectText('Resumed 2 agents.');
  await page.clickButton('Sleep api');
  await page.expectText('Asleep', '[data-agent=api]');

  await page.clickLink('api');
  await page.clickLink('Timeline');
  await expect.poll(() => page.innerText('.spans')).toMatch(/^Asleep.*Working.*Asleep.*Idle.*Asleep/s);
});

test('a question, an authorization and dialogs are answered from the attention list', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  const page = await openDashboard(sandbox);
  await page.expectText('Nothing needs you.');
  await sandbox.runAsAgent('api', 'thrum notify "Which region?" --kind question');
  await page.getByLabel('Your answer').fill('Frankfurt');
  // The input keeps its value when the attention list is re-rendered.
  const { id } = await sandbox.json(
    'commitment add Deploy --agent api --blocked-on user-authorization --action-class prod',
  );
  await page.expectText('Permission is needed for prod');
  expect(await page.title()).toMatch(/^\(\d\) repo/);
  await page.clickButton('Answer');
  await expect.poll(() => listReceived(worktree, 'api', 'prompt').join()).toContain('Frankfurt');
  await page.clickLink('Commitments');
  await expect
    .poll(() => page.innerText('main'))
    .toMatch(/Needs your authorization.*Deploy.*Next: it waits for the user/s);
  await page.goBack();
  await page.clickButton('Authorize');
  await page.expectText('Nothing needs you.');
  expect((await sandbox.json(`commitment show ${id}`)).grant).toMatchObject({ actionClass: 'prod' });

  for (const [index, verb] of ['Approve', 'Deny'].entries()) {
    await sandbox.thrum(['tmux', 'send', 'api', `/ask Step ${index}?`]);
    await page.expectText(`Step ${index}?`);
    await page.clickButton(verb);
    await expect.poll(() => listReceived(worktree, 'api', 'answer')).toEqual(['y', 'n'].slice(0, index + 1));
  }
});

test('a new agent is started, and its diff is read and landed', async () => {
  const sandbox = await createSandbox();
  const page = await openDashboard(sandbox);
  await page.expectText('No agents yet');
  await page.clickButton('New agent');
  await page.getByLabel('Name').fill('Bad Name');
  await page.getByLabel('Task').fill('!echo paid > "a b.txt" && git add -A && git commit -qm Pay');
  await page.getByLabel('Runtime').selectOption('scripted');
  await page.clickButton('Start');
  await page.expectText('must be 1 to 48', 'dialog');
  await page.getByLabel('Name').fill('billing');
  await page.clickButton('Start');
  await page.expectText('1 ahead', '[data-agent=billing]');
  await page.clickLink('billing');
  await page.clickLink('Changes');
  await page.expectText('a b.txt +1', '.file summary');
  await page.expectText('+paid', '.file');
  await page.clickButton('Land on main');
  await page.clickButton('Land');
  await page.expectText('No agents yet');
  expect(readText(sandbox.repo, 'a b.txt')).toBe('paid\n');
});

test('the page reports a disconnection, resynchronizes after a restart, and never polls', async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('quickstart --name solo --role r --module m');
  const page = await openDashboard(sandbox);
  await page.expectText('No intent stated');
  await sandbox.killSupervisor();
  await page.expectText('This page is out of date');
  await page.expectText('solo');
  await page.clickButton('New agent');
  await page.expectText('nothing was done');
  await expect.poll(() => page.consoleMessages.join()).toContain('WebSocket');

  // With its timers paused, the page reconnects only after the next two commands have run.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  await sandbox.thrum('agent set-intent Rebuilding');
  await sandbox.thrum('notify Which? --kind question');
  const sentOperations = [];
  page.on('websocket', (socket) =>
    socket.on('framesent', ({ payload }) => sentOperations.push(JSON.parse(payload).op)),
  );
  await page.clock.resume();
  await page.expectText('Rebuilding');
  await page.expectText('Which?');
  expect(await page.innerText('body')).not.toContain('out of date');
  await page.clock.runFor(1000);
  const sentFrameCount = sentOperations.length;
  expect(sentFrameCount).toBeGreaterThan(0);
  await page.clock.runFor(8000);
  expect(sentOperations).toHaveLength(sentFrameCount);

  // SIGSTOP leaves the socket open, as a broken tunnel does, so only the heartbeat timeout detects it.
  const pid = await sandbox.getSupervisorPid();
  process.kill(pid, 'SIGSTOP');
  await page.clock.runFor(30_000);
  await page.expectText('This page is out of date');
  process.kill(pid, 'SIGCONT');
  await page.expectText('Live', '.bar');
  const token = new URL(await sandbox.thrum('feed --url')).searchParams.get('token');
  expect([page.url(), ...page.consoleMessages, await sandbox.thrum('daemon logs')].join()).not.toContain(token);
});

test('HTML in names, messages, snapshots and other agent-written fields is rendered as text', async () => {
  const markup = '<img src=x onerror=alert(1)><b>bold</b>';
  const sandbox = await createSandbox('<img src=x onerror=alert(1)>');
  const worktree = await sandbox.start('api', ['--model', markup]);
  const inWorktree = { cwd: worktree };
  await sandbox.sh(`git branch -m '<b>branch</b>'`, worktree);
  writeText(join(worktree, '<b>file.txt'), `${markup}\n`);
  const links = '[click](javascript:alert(1)) ![seen](/assets/icon.svg)';
  const plan = `1. **Carry on** with \`a<b\`\n\n${links}\n\n<script>alert(1)</script>`;
  for (const args of [
    ['agent', 'set-intent', markup],
    ['notify', markup, '--kind', 'question'],
    ['commitment', 'add', markup],
    ['memory', 'remember', markup, '--reason', 'why'],
    ['declare', '<b>file.txt', '--description', markup],
    ['send', markup, '--to', 'api'],
  ])
    await sandbox.thrum(args, inWorktree);
  await sandbox.thrum('sleep --file -', { ...inWorktree, input: buildSnapshotText({ headline: markup, plan }) });

  const page = await openDashboard(sandbox, '', { viewport: { width: 360, height: 740 } });
  await page.expectText('<img src=x onerror=alert(1)>', '.brand');
  await page.expectText('<b>branch</b>');
  const views = 'team commitments mail voice memory agent/api/changes agent/api/products agent/api/snapshots';
  for (const view of views.split(' ')) {
    await page.goto(`${page.url().split('#')[0]}#/${view}`);
    await page.expectText(
      markup,
      { team: '.team', changes: '.file', products: '.stack .rows', snapshots: '.markdown' }[view.split('/').at(-1)] ??
        'main:not(:has(.team, .loading))',
    );
    expect(await page.locator('main :is(img, b, script, a:not([href^="#/"]))').count(), view).toBe(0);
    expect(await page.evaluate(() => document.documentElement.scrollWidth), view).toBeLessThanOrEqual(360);
  }
  await page.expectText(links, '.markdown');
  await page.expectText('<script>alert(1)</script>', '.markdown');
  expect(await page.innerText('.markdown li strong')).toBe('Carry on');
  expect(await page.innerText('.markdown li code')).toBe('a<b');
});

test('notes are searched, a proposal is approved, and mail for the operator is answered', async () => {
  const sandbox = await createSandbox();
  const worktree = await sandbox.start('api');
  const { id } = await sandbox.json(['memory', 'remember', 'The tests need Redis.', '--reason', 'why']);
  await sandbox.thrum(['memory', 'remember', 'Deploys go out on Mondays.', '--reason', 'why']);
  const page = await openDashboard(sandbox, '#/memory');
  await page.expectText('Mondays');
  await page.getByLabel('Search notes').fill('redis');
  await expect.poll(() => page.locator('[aria-label=Notes] li').count()).toBe(1);
  await sandbox.thrum(`memory propose retire --memory ${id} --reason gone --excerpt sqlite`);
  await page.clickButton('Approve');
  await expect.poll(async () => (await sandbox.json(`memory show ${id}`)).status).toBe('retired');

  await page.clickLink('Mail');
  await page.expectText('No mail yet');
  await sandbox.runAsAgent('api', 'thrum send "Is it urgent?" --to operator; thrum notify Reading --kind status');
  await page.clickButton('Mark as read');
  await page.expectText('Read', '.tag');
  await page.clickButton('Reply');
  await page.getByRole('textbox').fill('It can wait');
  await page.clickButton('Send');
  await expect.poll(() => listReceived(worktree, 'api', 'prompt').join()).toContain('It can wait');
  await page.clickLink('Voice log');
  await expect.poll(() => page.innerText('main')).toMatch(/Suppressed\s+Reading.*Why: status/s);
});
