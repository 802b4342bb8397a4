import { expect, test } from 'vitest';
import { getTimestamp, MINUTE } from '../../src/util/time.ts';
import { startSimulation } from './simulation.ts';

test('commitment show prints the fields, the next step and the history', async () => {
  const simulation = startSimulation();
  const id = await simulation.addCommitment({ blocked_on: 'external', note: 'Waiting for CI' });
  await simulation.advanceTime(MINUTE);
  await simulation.callOperation('commitment.probe', { id, checked: 'CI', readiness_signal: 'green' }, 'api');
  expect(await simulation.renderOperation('commitment.show', { id })).toMatchInlineSnapshot(`
    "> Do the work
    id         cmt-xxxxxxxxxx
    status     pending
    agent      api
    owner      agent
    blockedOn  external
    note       Waiting for CI
    lastProbe  2031-03-03T12:01:00.000Z: CI; ready when green
    next       2031-03-04T00:01:00.000Z (in 12 hours): the agent is prompted, once it is idle

    2031-03-03T12:00:00.000Z  operator  created
    2031-03-03T12:01:00.000Z  api       probe    {"checked":"CI","readinessSignal":"green"}"
  `);
});

test('commitment list prints the open commitments, and with --all the closed ones', async () => {
  const simulation = startSimulation();
  expect(await simulation.renderOperation('commitment.list')).toBe('No commitments.');
  await simulation.callOperation('commitment.withdraw', { id: await simulation.addCommitment({ text: 'Dropped' }) });
  await simulation.addCommitment();
  await simulation.addCommitment({ text: 'Sign it', owner: 'user' });
  expect(await simulation.renderOperation('commitment.list', { all: true })).toMatchInlineSnapshot(`
    "ID              AGENT  STATUS     OWNER  BLOCKED ON  NEXT                  TEXT
    cmt-xxxxxxxxxx  api    pending    agent  none        prompt in 20 minutes  Do the work
    cmt-xxxxxxxxxx  api    pending    user   none        review in 24 hours    Sign it
    cmt-xxxxxxxxxx  api    withdrawn  agent  none        -                     Dropped"
  `);
});

test('a stored commitment without owner and blockedOn is agent-owned and not blocked', async () => {
  const simulation = startSimulation();
  simulation.patchStoredCommitment('cmt-old', {
    id: 'cmt-old',
    text: 'Old',
    createdAt: getTimestamp(simulation.clock),
  });
  expect(await simulation.callOperation('commitment.show', { id: 'cmt-old' })).toMatchObject({
    owner: 'agent',
    blockedOn: 'none',
    status: 'pending',
  });
});

test('an agent is prompted when another caller closes its commitment, and not when it does so itself', async () => {
  const simulation = startSimulation();
  await simulation.callOperation('commitment.withdraw', { id: await simulation.addCommitment() }, 'api');
  const id = await simulation.addCommitment({ text: 'Ship' });
  await simulation.callOperation('commitment.withdraw', { id, reason: 'Dropped' });
  expect(simulation.prompts).toMatchObject([
    { to: 'api', from: 'operator', text: `${id} ("Ship") is withdrawn: do no more on it.\nDropped` },
  ]);
});

test('a successor in a stored cycle is rejected until the cycle is broken', async () => {
  const simulation = startSimulation();
  const firstId = await simulation.addCommitment();
  const secondId = await simulation.addCommitment({ superseded_by: firstId });
  simulation.patchStoredCommitment(firstId, { supersededBy: secondId });
  await expect(simulation.addCommitment({ superseded_by: firstId })).rejects.toThrow(
    `supersededBy leads to an existing cycle: ${firstId} -> ${secondId} -> ${firstId}.`,
  );
  await simulation.callOperation('commitment.transition', { id: firstId, superseded_by: 'none' });
  const id = await simulation.addCommitment({ superseded_by: secondId });
  expect(simulation.listCommitments().at(-1)).toMatchObject({ id, supersededBy: secondId });
});

test("a spawned agent's result is mailed to the requester and logged, and is not sent to the user", async () => {
  const simulation = startSimulation();
  simulation.setAgent('lead', 'idle');
  const { id } = simulation.commitments.addTaskCommitment('api', 'Do the work', 'lead');
  await simulation.callOperation('commitment.deliver', { id, result: 'Done.' }, 'api');
  await simulation.advanceTime(MINUTE);
  expect(simulation.mail).toMatchObject([{ from: 'api', recipients: ['lead'], body: 'My task is done: Done.' }]);
  expect((await simulation.callOperation('voice.log')).entries).toMatchObject([
    { verdict: 'rerouted', reason: 'mailed to lead, who gave the task' },
  ]);
  expect([simulation.payloads, simulation.listItems()]).toEqual([[], []]);
});
