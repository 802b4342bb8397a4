import { expect, test } from 'vitest';
import { connectToFeed, createSandbox, listReceived, readText } from '../support/index.ts';
import { BOT_TOKEN, startTelegramService } from './services.ts';

const USER_ID = 1001;
const UNAUTHORIZED_ID = 2002;

test('a Telegram user can answer, grant, list the team and send mail, and an unauthorized sender is rejected', async () => {
  const sandbox = await createSandbox();
  const bot = await startTelegramService();
  sandbox.configure({ voice: { gather: '0s', channels: { telegram: bot.config } } });
  const cwd = await sandbox.start('api');
  const feed = await connectToFeed(await sandbox.thrum('feed --url'));
  const readPrompts = () => listReceived(cwd, 'api', 'prompt').join('\n');
  await sandbox.thrum(`user add me --telegram ${USER_ID}`);
  expect((await sandbox.json(`user add other --telegram ${USER_ID}`)).error.code).toBe('conflict');
  expect(await sandbox.json('user list')).toEqual({ users: [{ name: 'me', channels: [`telegram:${USER_ID}`] }] });

  bot.floodWaitSeconds = 2;
  await sandbox.thrum(['notify', 'Ask @everyone, or /send *this*?', '--kind', 'question'], { cwd });
  await expect.poll(() => bot.sent).toHaveLength(1);
  const [question] = bot.sent;
  expect(question.at - bot.rejections[0].at).toBeGreaterThanOrEqual(2000);
  expect(question).toMatchObject({ chat_id: USER_ID, text: 'api asks: Ask @everyone, or /send *this*?' });
  expect(question.parse_mode).toBeUndefined();
  expect(
    question.entities.map(({ type, offset, length }) => `${type} ${question.text.substr(offset, length)}`),
  ).toEqual(['code @everyone', 'code /send']);

  const authorizationFlags = ['--blocked-on', 'user-authorization', '--action-class', 'prod-deploy'];
  const { id } = await sandbox.json(['commitment', 'add', 'Deploy', ...authorizationFlags], { cwd });
  await expect.poll(() => bot.findMessage('prod-deploy')).toBeDefined();
  const [grantButton] = bot.findMessage('prod-deploy').buttons;
  bot.pressButton(UNAUTHORIZED_ID, grantButton);
  bot.sendText(UNAUTHORIZED_ID, '/send api unauthorized');
  bot.sendText(USER_ID, 'Only the leads', question);
  await expect.poll(readPrompts).toContain('Only the leads');
  expect(feed.listEvents('user.refused')).toEqual([{ channel: `telegram:${UNAUTHORIZED_ID}` }]);
  expect(await sandbox.thrum('daemon logs')).toContain(`telegram:${UNAUTHORIZED_ID}`);
  expect((await sandbox.json(`commitment show ${id}`)).grant).toBe(null);

  bot.pressButton(USER_ID, grantButton);
  bot.sendText(USER_ID, '/send api from my phone');
  bot.sendText(USER_ID, '/team');
  await expect.poll(() => bot.findMessage('api: ')?.text).toMatch(/^api: (idle|working)$/);
  await expect.poll(readPrompts).toContain('from my phone');
  expect((await sandbox.json(`commitment show ${id}`)).grant).toMatchObject({ by: 'me', actionClass: 'prod-deploy' });

  // An update from before the restart is not handled again, and a removed user is unauthorized.
  await sandbox.killSupervisor();
  await sandbox.thrum('user remove me');
  bot.sendText(USER_ID, '/send api too late');
  await expect.poll(() => sandbox.thrum('daemon logs')).toContain(`"channel":"telegram:${USER_ID}","msg":"refused`);
  expect(readPrompts().match(/from my phone|unauthorized|too late/g)).toEqual(['from my phone']);
  expect([bot.rejections.length, bot.sent.filter(({ chat_id }) => chat_id !== USER_ID)]).toEqual([1, []]);
  expect(readText(sandbox.home, 'journal.jsonl') + (await sandbox.thrum('daemon logs'))).not.toContain(BOT_TOKEN);
});

test('a button answers only the dialog of its own message', async () => {
  const sandbox = await createSandbox();
  const bot = await startTelegramService();
  sandbox.configure({ voice: { gather: '0s', dialogAfter: '0s', channels: { telegram: bot.config } } });
  const cwd = await sandbox.start('api');
  await sandbox.thrum(`user add me --telegram ${USER_ID}`);
  const openDialog = async (question) => {
    await sandbox.type('api', `/ask ${question}`);
    await expect.poll(() => bot.findMessage(question)).toBeDefined();
    return bot.findMessage(question).buttons;
  };
  const [approveButton] = await openDialog('Read it?');
  bot.pressButton(USER_ID, approveButton);
  await expect.poll(() => sandbox.findMember('api')).toMatchObject({ activity: 'idle' });
  const [, denyButton] = await openDialog('Delete it?');
  bot.pressButton(USER_ID, approveButton);
  bot.pressButton(USER_ID, denyButton);
  await expect.poll(() => listReceived(cwd, 'api', 'answer')).toEqual(['y', 'n']);
});

const POLL_CONFLICT = [409, 'Conflict: terminated by other getUpdates request'];

test('a second process that polls the bot is reported once, and the item is resolved when it stops', async () => {
  const sandbox = await createSandbox();
  const bot = await startTelegramService();
  sandbox.configure({ voice: { gather: '0s', channels: { telegram: bot.config } } });
  await sandbox.thrum(`user add me --telegram ${USER_ID}`);
  const listItems = async () => (await sandbox.json('attention')).items;
  const item = { kind: 'notice', text: expect.stringMatching(/409.*another process polls the same bot/) };
  bot.rejectPolls(POLL_CONFLICT);
  await expect.poll(() => bot.rejections.length).toBeGreaterThanOrEqual(2);
  await expect.poll(() => bot.sent).toMatchObject([{ text: item.text }]);
  expect(await listItems()).toMatchObject([item]);

  bot.rejectPolls(undefined);
  await expect.poll(listItems).toEqual([]);

  bot.rejectPolls(POLL_CONFLICT);
  await expect.poll(listItems).toMatchObject([item]);
  expect((await sandbox.thrum('voice log')).match(/409/g)).toHaveLength(1);
});

test('a webhook and an invalid token are named as causes, and removing the channel resolves the item', async () => {
  const sandbox = await createSandbox();
  const bot = await startTelegramService();
  const listTexts = async () => (await sandbox.json('attention')).items.map(({ text }) => text);
  bot.rejectPolls([409, "Conflict: can't use getUpdates method while webhook is active"]);
  sandbox.configure({ voice: { channels: { telegram: bot.config } } });
  await expect.poll(listTexts).toEqual([expect.stringContaining('the bot has a webhook')]);
  sandbox.configure({ voice: { channels: { telegram: { ...bot.config, token: '1:revoked' } } } });
  await expect.poll(listTexts).toEqual([expect.stringContaining('token is not valid')]);
  sandbox.configure({});
  await expect.poll(listTexts).toEqual([]);
});
