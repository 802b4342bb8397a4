import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { awaitWithTimeout } from '../../src/util/async.ts';
import { startHttpService } from '../notifications/services.ts';
import { buildSnapshotText, listReceived, readText, writeText } from '../support/index.ts';
import {
  callOperation,
  findMember,
  listMemberIds,
  readAttentionText,
  startTeam,
  waitUntilAllOnline,
  waitUntilSynced,
} from './team.ts';

const STEP_INTERVAL_MS = 120;
const AGENT_IDS = ['a', 'b', 'c', 'rover'];

/** Sends mail and commitment calls to every machine at a fixed rate, and records which of them were acknowledged. */
class LoadGenerator {
  mailTexts = [];
  commitmentTexts = [];
  resultTexts = [];
  /** The step numbers at which the agent `rover` had a session on two machines. */
  duplicateRunSteps = [];
  stoppedSandboxes = new Set();
  areCommitmentsPaused = false;
  #stepCount = 0;
  #isStopped = false;
  #pendingCalls = new Set();
  #loops;

  constructor(sandboxes) {
    const runStep = (sandbox) => {
      if (!this.stoppedSandboxes.has(sandbox)) this.#runStep(sandbox, ++this.#stepCount).catch(() => {});
    };
    const countRovers = async () => {
      const sessions = await Promise.all(sandboxes.map((sandbox) => sandbox.listSessions()));
      return sessions.flat().filter((name) => name.startsWith('rover')).length;
    };
    // The machines are not sampled atomically, so only two consecutive samples count as a duplicate.
    const checkRovers = async () => {
      if ((await countRovers()) > 1 && (await countRovers()) > 1) this.duplicateRunSteps.push(this.#stepCount);
    };
    const tasks = [...sandboxes.map((sandbox) => () => runStep(sandbox)), checkRovers];
    this.#loops = tasks.map(async (task) => {
      for (; !this.#isStopped; await delay(STEP_INTERVAL_MS)) await task();
    });
  }

  waitForSteps(count = 15) {
    const targetCount = this.#stepCount + count;
    return expect.poll(() => this.#stepCount).toBeGreaterThan(targetCount);
  }

  waitForPendingCalls() {
    return Promise.allSettled(this.#pendingCalls);
  }

  async stop() {
    this.#isStopped = true;
    await Promise.all(this.#loops);
    while (this.#pendingCalls.size > 0) await this.waitForPendingCalls();
  }

  async #runStep(sandbox, step) {
    const mailText = `mail-${step}-`;
    const sent = await this.#trackCall(sandbox, 'send', { text: mailText, to: AGENT_IDS[step % 4] });
    if (sent.message_id) this.mailTexts.push(mailText);
    if (step % 5 > 0 || this.areCommitmentsPaused) return;
    const text = `commitment-${step}-`;
    const added = await this.#trackCall(sandbox, 'commitment.add', { text, agent: AGENT_IDS[(step / 5) % 4] });
    if (!added.error) this.commitmentTexts.push(text);
    if (!added.id || step % 15 === 0 || this.areCommitmentsPaused) return;
    const result = `result-${step}-`;
    const delivered = await this.#trackCall(sandbox, 'commitment.deliver', { id: added.id, result });
    if (!delivered.error) this.resultTexts.push(result);
  }

  #trackCall(sandbox, operation, input) {
    const call = callOperation(sandbox, operation, input).finally(() => this.#pendingCalls.delete(call));
    this.#pendingCalls.add(call);
    return call;
  }
}

/** Returns the number of occurrences of each match of `pattern` in `texts`. */
function countMatches(texts, pattern) {
  const counts = {};
  for (const [match] of texts.join('\n').matchAll(pattern)) counts[match] = (counts[match] ?? 0) + 1;
  return counts;
}

function buildSingleCounts(texts) {
  return Object.fromEntries(texts.map((text) => [text, 1]));
}

/** Returns `undefined`, so that the caller polls again, if the client's iteration over a changing bucket stalls. */
async function countUnsentNotices(bucket) {
  const entries = await awaitWithTimeout(3000, bucket.history().then(Array.fromAsync));
  return entries?.filter((entry) => entry.operation === 'PUT' && entry.json().parcel).length;
}

test('under load, every record arrives once across a migration, a leader crash, a partition and a NATS restart', async () => {
  const webhook = await startHttpService();
  const config = { voice: { gather: '0s', channels: { webhook: { url: webhook.url } } } };
  const { nats, sandboxes } = await startTeam(['one', 'two', 'three'], onTestFinished, { config });
  const worktrees = await Promise.all(sandboxes.map((sandbox, index) => sandbox.start(AGENT_IDS[index])));
  const firstRoverWorktree = await sandboxes[0].start('rover');
  for (const sandbox of sandboxes) await expect.poll(() => listMemberIds(sandbox)).toHaveLength(4);
  const load = new LoadGenerator(sandboxes);
  onTestFinished(() => void load.stop().catch(() => {}));

  const listPayloads = () => webhook.acceptedRequests.map((request) => request.json());
  // A digest shows some results and only counts the others, which stay on the attention list.
  const countNotifications = () => listPayloads().reduce((sum, { messages, more }) => sum + messages.length + more, 0);
  const waitUntilNoticesSent = () => expect.poll(() => nats.runWithBucket('voice', countUnsentNotices)).toBe(0);
  // A notification is sent twice if a fault occurs after the channel accepts it and before the receipt reaches NATS.
  const injectFault = async (fault) => {
    load.areCommitmentsPaused = true;
    await load.waitForPendingCalls();
    await expect.poll(countNotifications).toBeGreaterThanOrEqual(load.resultTexts.length);
    await waitUntilNoticesSent();
    await fault();
    load.areCommitmentsPaused = false;
  };
  const findLeader = async () => {
    const observer = sandboxes.find((sandbox) => !load.stoppedSandboxes.has(sandbox) && !sandbox.proxy.isBlocked);
    const { lease_holder } = await callOperation(observer, 'machines');
    return sandboxes.find(({ name }) => name === lease_holder);
  };

  await load.waitForSteps();
  writeText(`${firstRoverWorktree}/dirty.txt`, 'uncommitted\n');
  await sandboxes[0].thrum('sleep -', { cwd: firstRoverWorktree, input: buildSnapshotText() });
  expect(await callOperation(sandboxes[2], 'wake', { agent: 'rover', on: 'two' })).toMatchObject({ state: 'running' });
  worktrees.push((await findMember(sandboxes[1], 'rover')).worktree);
  expect(readText(worktrees[3], 'dirty.txt')).toBe('uncommitted\n');
  await load.waitForSteps();

  const killedLeader = await findLeader();
  await injectFault(() => load.stoppedSandboxes.add(killedLeader) && killedLeader.killSupervisor());
  await expect.poll(findLeader).not.toBe(killedLeader);
  const payloadCount = listPayloads().length;
  await expect.poll(() => listPayloads().length).toBeGreaterThan(payloadCount);
  await killedLeader.thrum('machines');
  load.stoppedSandboxes.delete(killedLeader);
  await waitUntilAllOnline(sandboxes);

  const partitionedLeader = await findLeader();
  await injectFault(() => partitionedLeader.proxy.blockTraffic());
  await expect.poll(findLeader).not.toBe(partitionedLeader);
  await load.waitForSteps();
  partitionedLeader.proxy.restoreTraffic();
  await waitUntilAllOnline(sandboxes);
  await load.waitForSteps();

  await injectFault(() => nats.kill());
  await load.waitForSteps();
  await nats.start();
  await waitUntilAllOnline(sandboxes);
  await load.waitForSteps();
  await load.stop();
  for (const sandbox of sandboxes) await waitUntilSynced(sandbox);

  const listPrompts = () => worktrees.flatMap((worktree, index) => listReceived(worktree, AGENT_IDS[index], 'prompt'));
  const listAllInput = () => [
    ...listPrompts(),
    ...worktrees.flatMap((worktree, index) => listReceived(worktree, AGENT_IDS[index], 'briefing')),
    ...['prompt', 'briefing'].flatMap((kind) => listReceived(firstRoverWorktree, 'rover', kind)),
  ];
  await expect
    .poll(() => Object.keys(countMatches(listAllInput(), /mail-\d+-/g)))
    .toEqual(expect.arrayContaining(load.mailTexts));
  expect(Math.max(...Object.values(countMatches(listPrompts(), /mail-\d+-/g)))).toBe(1);
  for (const sandbox of sandboxes) {
    const countCommitments = async () => {
      const { commitments } = await callOperation(sandbox, 'commitment.list', { all: true, limit: 10_000 });
      const texts = commitments.map(({ text }) => text);
      return countMatches(texts, /commitment-\d+-/g);
    };
    await expect.poll(countCommitments).toMatchObject(buildSingleCounts(load.commitmentTexts));
  }
  const delivered = await callOperation(sandboxes[0], 'commitment.list', { status: 'delivered', limit: 10_000 });
  await waitUntilNoticesSent();
  await expect.poll(countNotifications).toBe(delivered.commitments.length);
  const countResults = async () => {
    const sentTexts = listPayloads().flatMap(({ messages }) => messages.map(({ text }) => text));
    return countMatches([...sentTexts, await readAttentionText(sandboxes[0])], /result-\d+-/g);
  };
  await expect.poll(countResults).toMatchObject(buildSingleCounts(load.resultTexts));
  expect(load.duplicateRunSteps).toEqual([]);
  expect(load.mailTexts.length).toBeGreaterThan(100);
  expect(load.resultTexts.length).toBeGreaterThan(8);
}, 240_000);
