import { expect, onTestFinished, test } from 'vitest';
import { startHttpService, startTelegramService } from '../notifications/services.ts';
import { listReceived } from '../support/index.ts';
import {
  callOperation,
  disconnectMachine,
  readCommitment,
  startTeam,
  waitUntilAllOnline,
  waitUntilSynced,
} from './team.ts';

const TELEGRAM_ID = 1001;

/** Starts a team of two machines with `config`, and returns its leader and its follower. */
async function startLeaderAndFollower(config) {
  const { sandboxes } = await startTeam(['one', 'two'], onTestFinished, { config });
  const { lease_holder } = await callOperation(sandboxes[0], 'machines');
  return lease_holder === sandboxes[0].name ? sandboxes : sandboxes.toReversed();
}

async function listItems(sandbox) {
  return (await callOperation(sandbox, 'attention.list')).items;
}

test("the leader sends one dead-letter for an offline machine's commitment, and the answer reaches that machine", async () => {
  const webhook = await startHttpService();
  const [owner, successor] = await startLeaderAndFollower({
    voice: { gather: '0s', channels: { webhook: { url: webhook.url } } },
    commitments: { agentOwnedFollowthrough: { externalBlockWindowMs: 5000, externalBlockSweepMs: 200 } },
  });
  const { id } = await callOperation(owner, 'commitment.add', { text: 'Await the vendor', blocked_on: 'external' });
  await waitUntilSynced(owner);
  await owner.killSupervisor();
  const listSentTexts = () =>
    webhook.acceptedRequests.flatMap((request) => request.json().messages.map(({ text }) => text));
  const deadLetterText = expect.stringMatching(new RegExp(`Await the vendor.*${owner.name}, is offline`));
  await expect.poll(listSentTexts).toEqual([deadLetterText]);

  // The owner restarts while disconnected, and creates the same item. After it reconnects, nothing is sent twice.
  owner.proxy.blockTraffic();
  await owner.thrum('team');
  await expect.poll(() => listItems(owner)).toMatchObject([{ commitment_id: id }]);
  const [item] = await listItems(successor);
  expect((await callOperation(successor, 'attention.answer', { id: item.id, answer: 'withdraw' })).outcome).toBe(
    'The answer is queued for the machine that owns the commitment.',
  );
  owner.proxy.restoreTraffic();
  await expect.poll(() => readCommitment(successor, id)).toMatchObject({ status: 'withdrawn' });
  await callOperation(owner, 'notify', { text: 'Final notification.' });
  await expect.poll(listSentTexts).toEqual([deadLetterText, 'Final notification.']);
  await expect.poll(() => listItems(successor)).toEqual([]);
});

test('a partitioned leader sends nothing, and the next leader sends its notification after it reconnects', async () => {
  const webhook = await startHttpService();
  const config = { voice: { gather: '0s', channels: { webhook: { url: webhook.url } } } };
  const [leader, follower] = await startLeaderAndFollower(config);
  const listSentPayloads = () =>
    webhook.acceptedRequests.map((request) => [request.json().text, request.json().repository]);
  leader.proxy.blockTraffic();
  await callOperation(leader, 'notify', { text: 'From the old leader.' });
  await callOperation(follower, 'notify', { text: 'From the new leader.' });
  await expect.poll(listSentPayloads).toEqual([['From the new leader.', follower.repo]]);
  leader.proxy.restoreTraffic();
  await expect.poll(() => listSentPayloads().slice(1)).toEqual([['From the old leader.', follower.repo]]);

  await follower.thrum('daemon stop');
  await expect.poll(async () => (await callOperation(leader, 'machines')).lease_holder).toBe(leader.name);
});

test('a replicated user receives notifications but cannot answer, and a removal wins over a concurrent addition', async () => {
  const bot = await startTelegramService();
  const config = { voice: { gather: '0s', channels: { telegram: bot.config } }, machines: { users: true } };
  const [leader, follower] = await startLeaderAndFollower(config);
  const listUsers = async (sandbox) => (await callOperation(sandbox, 'user.list')).users;
  const addUser = (sandbox, name) => callOperation(sandbox, 'user.add', { name, telegram: TELEGRAM_ID });
  await addUser(follower, 'me');
  await expect
    .poll(() => listUsers(leader))
    .toEqual([{ name: 'me', channels: [`telegram:${TELEGRAM_ID}`], replicated: true }]);
  const cwd = await follower.start('api');
  await follower.thrum(['notify', 'Red or blue?', '--kind', 'question'], { cwd });
  await expect.poll(() => bot.findMessage('Red or blue?')).toMatchObject({ chat_id: TELEGRAM_ID });
  const question = bot.findMessage('Red or blue?');
  await expect.poll(async () => (await listItems(leader))[0].posts).toHaveLength(1);

  bot.sendText(TELEGRAM_ID, 'Red', question);
  await expect.poll(() => leader.thrum('daemon logs')).toContain('refused a sender');
  await addUser(leader, 'me');
  bot.sendText(TELEGRAM_ID, 'Blue', question);
  await expect.poll(() => listReceived(cwd, 'api', 'prompt').join()).toMatch(/The user answers:\n.*Blue/);

  await disconnectMachine(follower);
  await addUser(follower, 'me');
  await callOperation(leader, 'user.remove', { name: 'me' });
  follower.proxy.restoreTraffic();
  await waitUntilAllOnline([leader, follower]);
  await expect.poll(() => listUsers(follower)).toEqual([]);
  await waitUntilSynced(follower);
  expect(await listUsers(leader)).toEqual([]);
  await addUser(follower, 'readded');
  await expect.poll(() => listUsers(leader)).toMatchObject([{ name: 'readded' }]);
});
