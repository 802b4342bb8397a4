// The tests share one team, and run in order: later tests use the agents that earlier ones created.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { jetstreamManager } from '@nats-io/jetstream';
import { afterAll, describe, expect, test } from 'vitest';
import { buildSnapshotText, getLastBriefing, isRunning, listReceived, readText, writeText } from '../support/index.ts';
import {
  callOperation,
  disconnectMachine,
  findMember,
  listMemberIds,
  readAttentionText,
  readCommitment,
  startTeam,
  waitUntilAllOnline,
  waitUntilSynced,
} from './team.ts';

const TOKEN = `ghp_${'a1B2'.repeat(9)}`;
const GIT_STATE_SCRIPT =
  'git status --porcelain; git log --format=%s; git branch --show-current; git diff; git diff --cached';

const { nats, sandboxes } = await startTeam(['laptop', 'server', 'desk'], (tearDown) => afterAll(() => tearDown()), {
  files: { 'a.txt': 'a\n', 'b.txt': 'b\n', 'deleted.txt': 'deleted\n', '.gitignore': 'cache/\n' },
  config: { worktrees: { copy: ['local.*'] } },
});
const [laptop, server, desk] = sandboxes;

function sleepWithPlan(sandbox, cwd, plan) {
  return sandbox.thrum('sleep -', { cwd, input: buildSnapshotText({ plan }) });
}

function parkAgent(sandbox, agent) {
  return callOperation(sandbox, 'sleep', { agent, force: true });
}

function wakeAgent(sandbox, agent, options = {}) {
  return callOperation(sandbox, 'wake', { agent, ...options });
}

function sendMail(sandbox, to, text) {
  return callOperation(sandbox, 'send', { text, to });
}

function addCommitment(sandbox, agent, text) {
  return callOperation(sandbox, 'commitment.add', { text, agent });
}

async function listCommitments(sandbox, filter) {
  return (await callOperation(sandbox, 'commitment.list', filter)).commitments;
}

/** Returns all briefings and prompts that `agent` has received in `worktree`. */
function readAgentInput(worktree, agent) {
  return ['briefing', 'prompt'].flatMap((kind) => listReceived(worktree, agent, kind)).join('\n');
}

function readClaim(agent) {
  return nats.runWithBucket('state', async (bucket) => (await bucket.get(`claim.${agent}`)).json());
}

describe('a round trip', () => {
  let laptopWorktree = '';
  let serverWorktree = '';
  let commitment = null;

  test('an agent migrates with its git state while its machine is off', async () => {
    laptopWorktree = await laptop.start('api', ['--permission-mode', 'bypassPermissions']);
    await laptop.sh(
      `echo one >>a.txt; git commit -qam unpushed; echo staged >>a.txt; git add a.txt; echo unstaged >>a.txt
       rm deleted.txt; echo new >'né w.txt'; echo draft >draft.txt; mkdir cache; echo built >cache/out`,
      laptopWorktree,
    );
    const expectedState = await laptop.sh(GIT_STATE_SCRIPT, laptopWorktree);
    await laptop.sh(
      `echo PASS=hunter2-env >.env; echo ${TOKEN} >>b.txt; echo hunter2-copy >local.json; git add .env`,
      laptopWorktree,
    );
    commitment = await addCommitment(laptop, 'api', 'Finish the API');
    await sleepWithPlan(laptop, laptopWorktree, 'Continue with the parser.');
    await sendMail(laptop, 'api', 'sent while asleep');
    await laptop.thrum('shutdown');

    const probe = { id: commitment.id, checked: 'CI', readiness_signal: 'green' };
    expect((await callOperation(server, 'commitment.probe', probe)).status).toBe('queued');
    await sendMail(server, 'api', 'sent to the offline laptop');
    expect((await server.run('wake api --on server')).stderr).toMatch(/stayed on laptop: \.env, b\.txt, local\.json/);
    const member = await findMember(server, 'api');
    serverWorktree = member.worktree;
    expect(member).toMatchObject({ state: 'running', permission_mode: null });
    expect(await server.sh(GIT_STATE_SCRIPT, serverWorktree)).toBe(expectedState);
  });

  test('the agent receives its snapshot, commitments and mail, and a queued call runs on the new machine', async () => {
    for (const text of [
      'Continue with the parser.',
      'Finish the API',
      'sent while asleep',
      'sent to the offline laptop',
    ])
      await expect.poll(() => readAgentInput(serverWorktree, 'api')).toContain(text);
    await expect.poll(() => readCommitment(server, commitment.id)).toMatchObject({ lastProbe: { checked: 'CI' } });
  });

  test('no git object on the new machine contains a credential', async () => {
    const objects = await server.sh('git cat-file --batch-all-objects --batch | tr -d "\\000"');
    expect(objects).toContain('unstaged');
    expect(objects).not.toMatch(/hunter2|ghp_/);
  });

  test('the previous machine releases the agent when it restarts, and repeats no mail or call', async () => {
    expect(await laptop.thrum('wake api')).toMatch(/already running .* on server/);
    await waitUntilSynced(laptop);
    expect(await laptop.listSessions()).toEqual([]);
    expect(await listCommitments(laptop)).toMatchObject([{ id: commitment.id, machine: 'server' }]);
    expect((await readCommitment(server, commitment.id)).history).toHaveLength(2);
    expect(readAgentInput(serverWorktree, 'api').match(/sent while asleep|sent to the offline laptop/g)).toHaveLength(
      2,
    );
  });

  test('a running agent cannot migrate', async () => {
    expect((await wakeAgent(laptop, 'api', { on: 'laptop' })).error.message).toMatchInlineSnapshot(
      `"Cannot move agent "api": it is running on machine "server"; expected it to be asleep."`,
    );
  });

  test('the agent returns to its previous worktree, with its local files and permission mode', async () => {
    await server.sh(
      'git commit -qm second; rm draft.txt; echo more >more.txt; git add more.txt; echo x >>more.txt',
      serverWorktree,
    );
    const expectedState = await server.sh(GIT_STATE_SCRIPT, serverWorktree);
    await sleepWithPlan(server, serverWorktree, 'Now the printer.');
    const woken = await wakeAgent(server, 'api', { on: 'laptop' });
    expect(woken).toMatchObject({ machine: 'laptop', state: 'running', worktree: '', pid: null });
    expect(await findMember(laptop, 'api')).toMatchObject({
      worktree: laptopWorktree,
      permission_mode: 'bypassPermissions',
    });
    expect(getLastBriefing(laptopWorktree, 'api')).toContain('Now the printer.');
    expect(['cache/out', '.env', 'b.txt'].map((path) => readText(laptopWorktree, path))).toEqual([
      'built\n',
      'PASS=hunter2-env\n',
      `b\n${TOKEN}\n`,
    ]);
    const script = `rm .env local.json; git checkout -q b.txt; ${GIT_STATE_SCRIPT}`;
    expect(await laptop.sh(script, laptopWorktree)).toBe(expectedState);
    const returnedCommitment = await readCommitment(laptop, commitment.id);
    expect([returnedCommitment.status, returnedCommitment.machine]).toEqual(['pending', undefined]);
  });
});

describe('while the first owner is offline', () => {
  let closedCommitment = null;

  test('a machine finishes an import that was interrupted after it acquired the claim', async () => {
    for (const name of ['rover', 'brief', 'halfway']) await sleepWithPlan(laptop, await laptop.start(name), 'Migrate.');
    closedCommitment = await addCommitment(laptop, 'brief', 'Be brief');
    const { id } = await addCommitment(laptop, 'halfway', 'Finish the import');
    await sendMail(laptop, 'rover', 'old local mail');
    await waitUntilSynced(laptop);
    await laptop.thrum('daemon stop');
    await expect.poll(() => findMember(server, 'rover')).toMatchObject({ reachable: false });
    await sendMail(server, 'rover', 'old remote mail');
    await addCommitment(server, 'rover', 'Run this call once');
    await waitUntilSynced(server);

    // A supervisor that exits immediately after its compare-and-set leaves this claim in NATS.
    const claim = await readClaim('halfway');
    const acquiredClaim = { ...claim, machine: 'desk', from: 'laptop', at: claim.at + 1, offered: false };
    await nats.runWithBucket('state', (bucket) => bucket.put('claim.halfway', JSON.stringify(acquiredClaim)));
    await expect
      .poll(async () => (await listCommitments(desk)).filter(({ machine }) => !machine))
      .toMatchObject([{ id }]);
  });

  test('after further migrations and a removal, the first owner repeats nothing and restores no agent', async () => {
    await Promise.all(['rover', 'brief'].map((name) => wakeAgent(server, name, { on: 'server' })));
    expect((await server.runAsAgent('rover', 'thrum inbox --unread')).stdout).toMatch(
      /old remote mail.*old local mail/s,
    );
    const listRoverCommitments = (sandbox) => listCommitments(sandbox, { agent: 'rover', all: true });
    await expect.poll(() => listRoverCommitments(server)).toHaveLength(1);
    for (const { id } of [closedCommitment, ...(await listRoverCommitments(server))])
      await callOperation(server, 'commitment.withdraw', { id });
    for (const agent of ['rover', 'brief']) await parkAgent(server, agent);
    await server.thrum('agent remove brief');
    const { worktree } = await wakeAgent(desk, 'rover', { on: 'desk' });
    await expect.poll(() => listMemberIds(desk)).not.toContain('brief');

    await laptop.thrum('machines');
    await waitUntilSynced(laptop);
    await sendMail(laptop, 'rover', 'new mail');
    await callOperation(laptop, 'ping', { agent: 'rover' });
    await expect.poll(() => readAgentInput(worktree, 'rover')).toContain('new mail');
    expect(listReceived(worktree, 'rover', 'prompt').join()).not.toMatch(/old (local|remote) mail/);
    expect(await listRoverCommitments(desk)).toMatchObject([{ status: 'withdrawn' }]);
    expect(await listMemberIds(laptop)).not.toContain('brief');
    expect((await readCommitment(laptop, closedCommitment.id)).status).toBe('withdrawn');
  });
});

test('rejoining revokes the offer of an agent that was woken while its machine was outside the team', async () => {
  await expect.poll(() => readClaim('halfway')).toMatchObject({ offered: true });
  desk.configure({});
  await desk.thrum('wake halfway');
  desk.configure(desk.config);
  await desk.thrum('machines');
  expect((await readClaim('halfway')).offered).toBe(false);
});

test('an upload over the storage limit is reported without a disconnection, and succeeds once the limit is lifted', async () => {
  const setStorageLimit = (max_bytes) =>
    nats.runWithBucket('state', async (_bucket, connection) =>
      (await jetstreamManager(connection)).streams.update('OBJ_thrum_demo_blobs', { max_bytes }),
    );
  const { worktree } = await findMember(desk, 'halfway');
  await desk.sh('head -c 2000000 /dev/urandom >large.bin', worktree);
  await setStorageLimit(1_000_000);
  await sleepWithPlan(desk, worktree, 'Transfer the file.');
  await expect
    .poll(() => callOperation(desk, 'machines'))
    .toMatchObject({ connected: true, notices: [expect.stringMatching(/halfway cannot move\. .*maximum bytes/)] });
  await setStorageLimit(-1);
  expect(existsSync(join((await wakeAgent(server, 'halfway', { on: 'server' })).worktree, 'large.bin'))).toBe(true);
});

test('an agent that is woken on two machines concurrently runs on one', async () => {
  await sleepWithPlan(laptop, await laptop.start('race'), 'Run once.');
  for (let round = 0; round < 3; round++) {
    await Promise.all([waitUntilSynced(laptop), waitUntilSynced(server)]);
    await Promise.all([laptop, server].map((sandbox) => wakeAgent(sandbox, 'race', { on: sandbox.name })));
    const sessions = [...(await laptop.listSessions()), ...(await server.listSessions())];
    expect(sessions.filter((name) => name.startsWith('race'))).toHaveLength(1);
    expect((await parkAgent(laptop, 'race')).state).toBe('asleep');
  }
});

describe('files that stay on their machine', () => {
  let laptopWorktree = '';
  let serverWorktree = '';

  test('nested repositories migrate without credentials, and one with a committed secret stays', async () => {
    laptopWorktree = await laptop.start('settings');
    await laptop.sh(
      `mkdir cache; echo only-copy >cache/settings.json; echo 1,2 >results.csv; git init -q clean; git init -q leaky
       git -C clean remote add origin https://user:hunter2@localhost/repo; echo ${TOKEN} >clean/draft; git -C clean add draft
       git -C clean rm -qf draft; echo ${TOKEN} >leaky/key; git -C leaky add key; git -C leaky commit -qm key`,
      laptopWorktree,
    );
    await sleepWithPlan(laptop, laptopWorktree, 'Commit the settings.');
    expect((await server.run('wake settings --on server')).stderr).toContain('stayed on laptop: leaky/');
    serverWorktree = (await findMember(server, 'settings')).worktree;
    const script = 'ls leaky; git -C clean remote get-url origin; git -C clean cat-file --batch-all-objects --batch';
    const emptyBlob = 'e69de29bb2d1d6434b8b29ae775ad8c2e48c5391 blob 0\n';
    expect(await server.sh(script, serverWorktree)).toBe(`https://localhost/repo\n${emptyBlob}`);
  });

  test('an ignored file that a returning commit overwrites goes to the trash, and other local files are kept', async () => {
    await server.sh(
      'mkdir cache; echo committed >cache/settings.json; echo results.csv >>.gitignore; git add -f cache; git commit -qm settings',
      serverWorktree,
    );
    await sleepWithPlan(server, serverWorktree, 'Return.');
    const { stderr } = await laptop.run('wake settings --on laptop');
    expect(['cache/settings.json', 'leaky/key', 'results.csv'].map((path) => readText(laptopWorktree, path))).toEqual([
      'committed\n',
      `${TOKEN}\n`,
      '1,2\n',
    ]);
    await laptop.thrum(/`thrum (trash restore \S+)`/.exec(stderr)[1]);
    expect(readText(laptopWorktree, 'cache/settings.json')).toBe('only-copy\n');
  });

  test('a secret in an unpushed commit prevents the migration, and the status names the file', async () => {
    const worktree = await laptop.start('leaky');
    await laptop.sh(
      'echo KEY=hunter2 >.env; git add .env; git commit -qm add; git rm -q .env; git commit -qm remove',
      worktree,
    );
    await sleepWithPlan(laptop, worktree, 'Stay.');
    await expect.poll(() => laptop.thrum('status')).toMatch(/leaky cannot move\. .*: \.env\./);
    expect((await wakeAgent(laptop, 'leaky', { on: 'server' })).error.code).toBe('secret');
  });

  test('without that commit the agent migrates, and the new machine fetches the pushed commits', async () => {
    await laptop.sh(
      'git reset -q --hard HEAD~2; echo fine >ok.txt; git add .; git commit -qm pushed; git push -q origin HEAD',
      (await findMember(laptop, 'leaky')).worktree,
    );
    expect((await wakeAgent(laptop, 'leaky', { on: 'server' })).state).toBe('running');
    expect(readText((await findMember(server, 'leaky')).worktree, 'ok.txt')).toBe('fine\n');
  });
});

describe('a network partition', () => {
  let laptopBusyAgent = null;

  test('neither side starts an agent whose ownership it cannot verify', async () => {
    const [parkedWorktree, busyWorktree] = [await laptop.start('parked'), await laptop.start('busy')];
    writeText(join(busyWorktree, 'first.txt'), 'published\n');
    await Promise.all([sleepWithPlan(laptop, parkedWorktree, 'Wait.'), sleepWithPlan(laptop, busyWorktree, 'Work.')]);
    await waitUntilSynced(laptop);
    laptopBusyAgent = await wakeAgent(laptop, 'busy');
    await disconnectMachine(laptop);
    await expect.poll(() => findMember(server, 'busy')).toMatchObject({ reachable: false });

    const { error } = await wakeAgent(laptop, 'parked');
    expect(error).toMatchObject({ code: 'cut_off', hint: expect.stringContaining('--force') });
    expect((await wakeAgent(server, 'busy', { on: 'server' })).error.code).toBe('owner_away');
  });

  test('after starts with --force, the copy with the older claim is parked and keeps its work', async () => {
    const serverParkedAgent = await wakeAgent(server, 'parked', { on: 'server' });
    expect((await wakeAgent(laptop, 'parked', { force: true })).state).toBe('running');
    const { worktree } = await wakeAgent(server, 'busy', { on: 'server', force: true });
    expect(readText(worktree, 'first.txt')).toBe('published\n');
    const olderCopies = [laptopBusyAgent, serverParkedAgent];
    for (const copy of olderCopies) writeText(join(copy.worktree, 'second.txt'), 'older claim\n');
    const { id } = await addCommitment(laptop, 'busy', 'Added while disconnected');
    expect(olderCopies.map(({ pid }) => isRunning(pid))).toEqual([true, true]);

    laptop.proxy.restoreTraffic();
    await waitUntilAllOnline([laptop, server]);
    await expect.poll(() => olderCopies.map(({ pid }) => isRunning(pid))).toEqual([false, false]);
    for (const sandbox of [laptop, server]) {
      await expect
        .poll(async () =>
          (await callOperation(sandbox, 'team')).members.filter(({ agent_id }) => /parked|busy/.test(agent_id)),
        )
        .toMatchObject([
          { agent_id: 'busy', machine: 'server', state: 'running' },
          { agent_id: 'parked', machine: 'laptop', state: 'running' },
        ]);
    }
    for (const copy of olderCopies) {
      expect(readText(copy.worktree, 'second.txt')).toBe('older claim\n');
      await expect.poll(() => readAttentionText(server)).toContain(`Its work is kept there, in ${copy.worktree}`);
    }
    expect(readdirSync(join(laptop.home, 'work/busy')).length).toBeGreaterThan(2);
    expect(existsSync(join(worktree, 'second.txt'))).toBe(false);
    await expect.poll(() => readCommitment(laptop, id)).toMatchObject({ machine: 'server' });
  });
});

describe('after NATS has lost its data', () => {
  let roverWorktree = '';

  test('an agent that an offline machine may have claimed does not start', async () => {
    const { worktree } = await findMember(laptop, 'parked');
    writeText(join(worktree, 'last.txt'), 'still here\n');
    await sleepWithPlan(laptop, worktree, 'Survive.');
    await parkAgent(laptop, 'api');
    await waitUntilSynced(laptop);
    await laptop.thrum('daemon stop');
    expect((await wakeAgent(desk, 'api', { on: 'desk' })).state).toBe('running');
    roverWorktree = (await findMember(desk, 'rover')).worktree;
    await waitUntilSynced(desk);
    await desk.thrum('daemon stop');
    await sendMail(server, 'rover', 'lost by NATS');
    expect((await addCommitment(server, 'api', 'Outlast NATS')).status).toBe('queued');
    await waitUntilSynced(server);
    await nats.eraseData();
    await expect.poll(() => callOperation(server, 'machines')).toMatchObject({ connected: false });
    await nats.start();

    // The laptop was offline when the desk claimed its agent, and that claim is no longer in NATS.
    await waitUntilSynced(server);
    await laptop.thrum('machines');
    await waitUntilSynced(laptop);
    await waitUntilAllOnline([laptop, server]);
    const expectedError = { code: 'owner_away', message: expect.stringMatching(/lost its data.*: desk\.$/) };
    for (const sandbox of [laptop, server])
      expect((await wakeAgent(sandbox, 'api', { on: sandbox.name })).error).toMatchObject(expectedError);
  });

  test('the lost mail, calls and migration packages are published again', async () => {
    await desk.thrum('machines');
    await expect.poll(() => readAgentInput(roverWorktree, 'rover')).toContain('lost by NATS');
    await expect.poll(async () => (await listCommitments(desk)).map(({ text }) => text)).toContain('Outlast NATS');
    const { worktree } = await wakeAgent(server, 'parked', { on: 'server' });
    expect(readText(worktree, 'last.txt')).toBe('still here\n');
  });
});
