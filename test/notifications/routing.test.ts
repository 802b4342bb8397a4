import { describe, expect, test } from 'vitest';
import * as notificationsEntry from '../../src/notifications/index.ts';
import { DAY, HOUR, MINUTE } from '../../src/util/time.ts';
import { startSimulation } from '../commitments/simulation.ts';

test("the module's entry exports no channel, so a message can reach one only through routing", () => {
  const exportedValues = [
    ...Object.values(notificationsEntry),
    ...Object.values(startSimulation().notifications),
  ].flat();
  expect(exportedValues.filter((value) => typeof value?.send === 'function')).toEqual([]);
  expect(exportedValues).toContain(notificationsEntry.createNotifications);
});

test('each kind of message gets its verdict, an event and a log entry, and only accepted ones are sent', async () => {
  const simulation = startSimulation({ voice: { gather: '0s' } });
  const agentOwnedId = await simulation.addCommitment({ text: 'Build' });
  const userOwnedId = await simulation.addCommitment({ text: 'Sign', owner: 'user' });
  const cases = [
    [{ text: 'Halfway', kind: 'status', commitment: agentOwnedId }, 'suppressed'],
    [{ text: 'Working', kind: 'status' }, 'suppressed'],
    [{ text: 'Waiting', kind: 'status', commitment: userOwnedId }, 'sent'],
    [{ text: 'Waiting', kind: 'status', commitment: userOwnedId }, 'sent'],
    [{ text: 'Built' }, 'sent'],
    [{ text: 'Built' }, 'suppressed'],
    [{ text: 'Which?', kind: 'question' }, 'sent'],
    [{ text: 'Which?', kind: 'question' }, 'suppressed'],
    [{ text: 'Broke', kind: 'failure', commitment: agentOwnedId }, 'rerouted'],
    [{ text: 'Broke', kind: 'failure', commitment: agentOwnedId }, 'rerouted'],
  ];
  for (const [input, verdict] of cases) {
    expect([input, (await simulation.callOperation('notify', input)).verdict]).toEqual([input, verdict]);
  }
  await simulation.runTick();
  const { entries } = await simulation.callOperation('voice.log');
  expect(entries.map(({ verdict }) => verdict)).toEqual(['sent', ...cases.map(([, verdict]) => verdict)]);
  expect(simulation.listEvents('user.send')).toHaveLength(6);
  expect(simulation.listEvents('user.suppressed').map(({ reason }) => reason)).toEqual([
    ...Array(2).fill("status of an agent's own work"),
    ...Array(2).fill('a repeat'),
    'it is on the attention list already',
  ]);
  expect(simulation.listRaisedKinds()).toEqual(['task', 'question', 'failure']);
  expect(simulation.listSentTexts().join('\n')).toMatchInlineSnapshot(`
    "6 messages:
    • This one is yours: Sign
    • api: Waiting (On: Sign)
    • api: Waiting (On: Sign)
    • Which?
    • api failed: Broke (On: Build)
    • Built"
  `);
});

test.each([
  ['blank text', { text: ' ' }, 'usage'],
  ['an unknown commitment', { text: 'x', commitment: 'cmt-none' }, 'not_found'],
])('notify rejects %s', async (_description, input, code) => {
  await expect(startSimulation().callOperation('notify', input)).rejects.toMatchObject({ code });
});

test('a result is a duplicate for one hour, and stays in the log after it is archived', async () => {
  const simulation = startSimulation();
  for (const delayMs of [59 * MINUTE, 2 * MINUTE, MINUTE]) {
    await simulation.callOperation('notify', { text: 'Built.' }, 'api');
    await simulation.advanceTime(delayMs);
  }
  expect(await simulation.renderOperation('voice.log')).toMatchInlineSnapshot(`
    "2031-03-03T12:00:00.000Z  sent  result  api  (finished work)
    > Built.
    2031-03-03T12:59:00.000Z  suppressed  result  api  (a repeat)
    > Built.
    2031-03-03T13:01:00.000Z  sent  result  api  (finished work)
    > Built."
  `);
});

describe('the outbox', () => {
  test('a message that is held for quiet hours is sent once, across a restart and a daylight-saving change', async () => {
    // In that night, Berlin's time jumps from 02:00 to 03:00, past the end of the quiet hours.
    const quietHours = { from: '22:00', to: '2:30', timeZone: 'Europe/Berlin' };
    const simulation = startSimulation({ startTime: '2031-03-29T22:00:00Z', voice: { quietHours } });
    expect((await simulation.callOperation('notify', { text: 'Built.' })).verdict).toBe('held');
    await simulation.advanceTime(HOUR);
    simulation.restartSupervisor();
    await simulation.advanceTime(HOUR + 59 * MINUTE);
    expect([simulation.payloads, simulation.listEvents('user.send')]).toEqual([[], []]);
    await simulation.advanceTime(3 * HOUR);
    expect(simulation.payloads).toMatchObject([{ text: 'Built.', at: '2031-03-30T01:00:00.000Z' }]);
    expect(simulation.listEvents('user.send')).toMatchObject([{ text: 'Built.', reason: 'quiet hours are over' }]);
  });

  test('a burst from many agents is one digest, and the results that it omits stay on the attention list', async () => {
    const simulation = startSimulation();
    for (let index = 0; index < 10; index++) {
      await simulation.callOperation('notify', { text: 'Done.' }, `agent-${index}`);
      await simulation.advanceTime(500);
    }
    await simulation.advanceTime(MINUTE, 1000);
    expect(simulation.payloads).toMatchObject([{ kind: 'digest', omittedCount: 2 }]);
    expect(simulation.listItems().map(({ agent_id }) => agent_id)).toEqual(['agent-8', 'agent-9']);
  });

  test('a channel that keeps failing gets one item, and receives its pending messages when it recovers', async () => {
    const simulation = startSimulation();
    simulation.isChannelAvailable = false;
    await simulation.callOperation('notify', { text: 'Built.' });
    await simulation.advanceTime(DAY, 10 * MINUTE);
    expect(simulation.listItems().map(({ kind }) => kind)).toEqual(['result', 'notice']);
    simulation.isChannelAvailable = true;
    await simulation.advanceTime(HOUR);
    expect([simulation.listSentTexts(), simulation.listItems()]).toEqual([['Built.'], []]);
  });
});

describe('the attention list', () => {
  test('a dialog gets an item after dialogAfter, which is resolved when the dialog closes', async () => {
    const simulation = startSimulation({}, 'dialog');
    await simulation.advanceTime(MINUTE);
    expect(simulation.listItems()).toEqual([]);
    await simulation.advanceTime(HOUR);
    expect(simulation.listSentTexts()).toEqual(['api is stopped at a dialog: Bash: make']);
    expect(simulation.listItems()).toMatchObject([{ kind: 'dialog', answers: ['approve', 'deny'] }]);
    simulation.setAgent('api', 'working');
    expect(simulation.listItems()).toEqual([]);
  });

  test('attention prints recent dialogs, then answerable items, then the others', async () => {
    const simulation = startSimulation({}, 'dialog');
    await simulation.callOperation('notify', { text: 'The build broke.', kind: 'failure' }, 'web');
    await simulation.callOperation('notify', { text: 'Which region?', kind: 'question' }, 'web');
    simulation.setAgent('docs', 'lost');
    await simulation.advanceTime(MINUTE);
    expect(await simulation.renderOperation('attention')).toMatchInlineSnapshot(`
      "api is at a dialog: Bash: make
        thrum approve api, thrum deny api, or thrum tmux connect api

      question, web, 60 seconds ago
      > Which region?
      thrum attention answer att-xxxxxx <text>

      agent, docs, 60 seconds ago
      > docs has lost its session. Wake it?
      thrum attention answer att-xxxxxx <wake or leave>

      failure, web, 60 seconds ago
      > The build broke.
      thrum attention dismiss att-xxxxxx"
    `);
  });

  test('an answer that the item does not accept is rejected with the accepted ones', async () => {
    const simulation = startSimulation({}, 'lost');
    await expect(simulation.answerItem('maybe')).rejects.toThrow('The answer must be wake or leave; got "maybe".');
    expect(simulation.listItems()).toHaveLength(1);
  });
});
