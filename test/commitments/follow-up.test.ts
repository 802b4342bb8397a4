import { describe, expect, test } from 'vitest';
import { DAY, HOUR, MINUTE } from '../../src/util/time.ts';
import { startSimulation } from './simulation.ts';

const transitionAsAgent = (simulation, id, patch) =>
  simulation.callOperation('commitment.transition', { id, ...patch }, 'api');
const deliverAsOperator = (simulation, id) => simulation.callOperation('commitment.deliver', { id, result: 'Done.' });
const listFollowUpPrompts = ({ prompts }) => prompts.filter(({ from }) => !from);

describe('prompts', () => {
  test('an idle agent gets one prompt for all due commitments, with backoff, before the dead letters', async () => {
    const simulation = startSimulation();
    const startMs = simulation.clock.now();
    const firstId = await simulation.addCommitment();
    await simulation.advanceTime(5 * MINUTE);
    const ids = [firstId, await simulation.addCommitment(), await simulation.addCommitment({ due: '9d' })];
    await simulation.advanceTime(5 * DAY, 5 * MINUTE);
    expect(simulation.prompts.map(({ at }) => (at - startMs) / MINUTE)).toEqual([20, 60, 140, 300, 620, 1100]);
    for (const { text } of simulation.prompts) expect(ids.map((id) => text.includes(id))).toEqual([true, true, false]);
    expect(simulation.listRaisedKinds()).toEqual(['dead-letter', 'dead-letter']);
    expect(simulation.payloads).toMatchObject([{ kind: 'digest' }]);
  });

  test('a working agent is prompted only when it becomes idle', async () => {
    const simulation = startSimulation({}, 'working');
    await simulation.addCommitment();
    await simulation.advanceTime(3 * HOUR);
    expect(simulation.prompts).toEqual([]);
    simulation.setAgent('api', 'idle');
    await simulation.runTick();
    expect(simulation.prompts).toHaveLength(1);
  });

  test('an agent that keeps working after a prompt causes a dead letter', async () => {
    const simulation = startSimulation();
    await simulation.addCommitment();
    await simulation.advanceTime(20 * MINUTE);
    simulation.setAgent('api', 'working');
    await simulation.advanceTime(2 * DAY, HOUR);
    expect([simulation.prompts.length, simulation.listRaisedKinds()]).toEqual([1, ['dead-letter']]);
  });

  test('an unverifiable commitment stays open through months of ticks and restarts', async () => {
    const simulation = startSimulation();
    for (const input of [{}, { blocked_on: 'external' }, { agent: undefined }]) await simulation.addCommitment(input);
    for (let week = 0; week < 20; week++) {
      await simulation.advanceTime(7 * DAY, 3 * HOUR);
      simulation.restartSupervisor();
    }
    expect(simulation.listCommitments().map(({ status }) => status)).toEqual(['pending', 'pending', 'pending']);
    expect(simulation.listRaisedKinds()).toEqual(['dead-letter', 'dead-letter', 'dead-letter']);
  });

  test.each([11, 300])(
    '%i open commitments send nothing for a day, and then one digest of ten lines',
    async (count) => {
      const simulation = startSimulation();
      for (let index = 0; index < count; index++) await simulation.addCommitment();
      await simulation.advanceTime(DAY, 10 * MINUTE);
      expect([simulation.payloads, simulation.listItems(), simulation.prompts.length]).toEqual([[], [], 6]);
      await simulation.advanceTime(DAY, 10 * MINUTE);
      expect(simulation.listItems()).toHaveLength(count);
      expect(simulation.listSentTexts().map((text) => text.split('\n').length)).toEqual([10]);
    },
  );

  test('a suspend of two days causes one prompt and one notification', async () => {
    const simulation = startSimulation();
    for (let index = 0; index < 5; index++) await simulation.addCommitment();
    for (let index = 0; index < 5; index++) await simulation.addCommitment({ blocked_on: 'external' });
    await simulation.advanceTime(2 * DAY, 2 * DAY);
    await simulation.advanceTime(30 * MINUTE);
    expect([simulation.prompts.length, simulation.payloads.length]).toEqual([1, 1]);
  });
});

describe('external blocks', () => {
  test('each block starts a new window and gets its own dead letter', async () => {
    const simulation = startSimulation();
    const id = await simulation.addCommitment({ due: '60d' });
    await simulation.advanceTime(30 * DAY, DAY);
    for (const blockCount of [1, 2]) {
      await transitionAsAgent(simulation, id, { blocked_on: 'external' });
      await simulation.advanceTime(23 * HOUR, HOUR);
      expect(simulation.listRaisedKinds()).toHaveLength(blockCount - 1);
      expect(simulation.prompts.at(-1).text).toContain('thrum commitment probe');
      await simulation.advanceTime(3 * DAY, HOUR);
      expect([simulation.listRaisedKinds().length, simulation.payloads.length]).toEqual([blockCount, blockCount]);
      await transitionAsAgent(simulation, id, { blocked_on: 'none' });
      expect(simulation.listItems()).toEqual([]);
    }
  });

  test('a probe restarts the window but not the ceiling, and the answer "wait" restarts both', async () => {
    const simulation = startSimulation();
    const id = await simulation.addCommitment({ blocked_on: 'external' });
    for (const [raisedCount, answer] of ['Wait longer', 'withdraw'].entries()) {
      for (let probeCount = 0; probeCount < 28; probeCount++) {
        expect(simulation.listRaisedKinds()).toHaveLength(raisedCount);
        await simulation.callOperation('commitment.probe', { id, checked: 'CI', readiness_signal: 'green' }, 'api');
        await transitionAsAgent(simulation, id, { blocked_on: 'external', note: `Still ${probeCount}`, due: '1d' });
        await simulation.advanceTime(12 * HOUR, HOUR);
      }
      expect(simulation.listItems()).toMatchObject([
        { answers: ['wait', 'withdraw'], text: expect.stringContaining('for 14 days') },
      ]);
      await simulation.answerItem(answer);
    }
    expect(await simulation.callOperation('commitment.show', { id })).toMatchObject({ status: 'withdrawn' });
  });
});

describe('parked agents', () => {
  test('an agent that is parked whenever it is idle is woken three times, and then the user is asked once', async () => {
    const simulation = startSimulation({}, 'parked');
    await simulation.addCommitment();
    await simulation.addCommitment();
    for (let round = 0; round < 300; round++) {
      await simulation.advanceTime(20 * MINUTE, 20 * MINUTE);
      simulation.setAgent('api', 'parked');
    }
    expect(simulation.wokenAgentIds).toEqual(['api', 'api', 'api']);
    expect([simulation.listRaisedKinds(), simulation.payloads.length]).toEqual([['agent'], 1]);
    await simulation.answerItem('wake');
    await simulation.runTick();
    expect([simulation.listItems(), simulation.prompts.length]).toEqual([[], 4]);
  });

  test('an agent that parked itself is not woken, and closing its last commitment resolves the question', async () => {
    const simulation = startSimulation({}, 'asleep');
    const id = await simulation.addCommitment();
    await simulation.advanceTime(HOUR);
    expect([simulation.wokenAgentIds, simulation.prompts, simulation.listRaisedKinds()]).toEqual([[], [], ['agent']]);
    await simulation.callOperation('commitment.withdraw', { id });
    expect(simulation.listItems()).toEqual([]);
  });
});

describe('commitments that need the user', () => {
  test('a user-owned commitment gets one notification and one reminder, and is listed again after a dismissal', async () => {
    const simulation = startSimulation();
    const id = await simulation.addCommitment({ text: 'Sign it', owner: 'user', due: '36h' });
    await simulation.advanceTime(3 * DAY, HOUR);
    await simulation.callOperation('attention.dismiss', { ids: [simulation.listItems()[0].id] });
    await simulation.advanceTime(23 * HOUR, HOUR);
    expect(simulation.listItems()).toEqual([]);
    await simulation.advanceTime(3 * DAY, HOUR);
    expect(simulation.listSentTexts()).toEqual(['This one is yours: Sign it', 'This is due now: Sign it']);
    expect(simulation.prompts).toEqual([]);
    await simulation.answerItem('done');
    expect(await simulation.callOperation('commitment.show', { id })).toMatchObject({ status: 'delivered' });
  });

  test('an answer unblocks the commitment and is queued for the agent', async () => {
    const simulation = startSimulation();
    const id = await simulation.addCommitment({ blocked_on: 'user-input', note: 'Which region?' });
    await simulation.advanceTime(3 * DAY, HOUR);
    expect(simulation.listSentTexts()).toEqual(['api asks: Which region?\nThis is for: Do the work']);
    await simulation.answerItem('Frankfurt');
    expect(simulation.listCommitments()).toMatchObject([{ id, blockedOn: 'none' }]);
    expect(simulation.prompts).toMatchObject([
      { to: 'api', from: 'operator', text: expect.stringContaining('The user answers:\n> Frankfurt') },
    ]);
  });

  test('a denied authorization withdraws the commitment', async () => {
    const simulation = startSimulation();
    const id = await simulation.addCommitment();
    await transitionAsAgent(simulation, id, { blocked_on: 'user-authorization', action_class: 'spend' });
    await simulation.answerItem('no');
    expect(await simulation.callOperation('commitment.show', { id })).toMatchObject({
      status: 'withdrawn',
      grant: null,
    });
    expect(simulation.prompts).toMatchObject([{ to: 'api', text: expect.stringContaining('refused "spend"') }]);
  });

  test.each(['transition', 'notify'])(
    'a question that is sent by notify and by a transition, %s first, has one notification and one item',
    async (firstOperation) => {
      const simulation = startSimulation();
      const id = await simulation.addCommitment();
      const blockOnQuestion = () =>
        transitionAsAgent(simulation, id, { blocked_on: 'user-input', note: 'Which region?' });
      const sendQuestion = () =>
        simulation.callOperation('notify', { text: 'Which region?', kind: 'question', commitment: id }, 'api');
      const steps = firstOperation === 'transition' ? [blockOnQuestion, sendQuestion] : [sendQuestion, blockOnQuestion];
      for (const runStep of [...steps, sendQuestion]) await runStep();
      await simulation.advanceTime(3 * DAY, HOUR);
      expect([simulation.payloads.length, simulation.listItems().length]).toEqual([1, 1]);
      await simulation.answerItem('Europe');
      expect(simulation.listItems()).toEqual([]);
      expect(simulation.listEvents('attention.settled')).toHaveLength(1);
      expect(simulation.listCommitments()).toMatchObject([{ blockedOn: 'none' }]);
    },
  );

  test('a reminder that is held for quiet hours is dropped when its commitment closes', async () => {
    const simulation = startSimulation({ voice: { quietHours: { from: '13:00', to: '18:00', timeZone: 'UTC' } } });
    await simulation.addCommitment({ owner: 'user', due: '2031-03-03T14:00:00Z' });
    await simulation.advanceTime(3 * HOUR);
    expect(simulation.listEvents('user.held')).toMatchObject([{ kind: 'reminder' }]);
    await simulation.answerItem('done');
    await simulation.advanceTime(6 * HOUR);
    expect(simulation.listSentTexts()).toEqual(['This one is yours: Do the work']);
  });
});

describe('supersededBy', () => {
  test('a tick withdraws 25 commitments, and only those whose successor was delivered', async () => {
    const simulation = startSimulation();
    const deliveredId = await simulation.addCommitment();
    const withdrawnId = await simulation.addCommitment();
    const remainingId = await simulation.addCommitment({ superseded_by: withdrawnId });
    for (let index = 0; index < 30; index++) await simulation.addCommitment({ superseded_by: deliveredId });
    await simulation.callOperation('commitment.withdraw', { id: withdrawnId });
    await simulation.runTick();
    expect(simulation.listCommitments()).toHaveLength(32);
    await deliverAsOperator(simulation, deliveredId);
    await simulation.runTick();
    expect(simulation.listCommitments()).toHaveLength(6);
    simulation.restartSupervisor();
    await simulation.runTick();
    expect(simulation.listCommitments()).toMatchObject([{ id: remainingId }]);
  });

  test('"none" and null clear supersededBy and due', async () => {
    const simulation = startSimulation();
    const nullFields = { action_class: null, superseded_by: null, due: null, note: null, key: null };
    const successorId = await simulation.addCommitment(nullFields);
    const id = await simulation.addCommitment({ superseded_by: successorId, due: '2031-04-01T00:00:00Z' });
    const cleared = await transitionAsAgent(simulation, id, { superseded_by: 'none', due: null });
    expect(cleared).toMatchObject({ supersededBy: null, due: null });
    await deliverAsOperator(simulation, successorId);
    await simulation.advanceTime(20 * MINUTE);
    expect(simulation.listCommitments()).toMatchObject([{ id }]);
    expect(listFollowUpPrompts(simulation)).toHaveLength(1);
  });
});

describe('config', () => {
  test('a dry run emits each decision once, changes nothing and suppresses nothing', async () => {
    const simulation = startSimulation({ followUp: { dryRun: true } });
    const id = await simulation.addCommitment();
    const successorId = await simulation.addCommitment();
    await simulation.addCommitment({ superseded_by: successorId, due: '30d' });
    await deliverAsOperator(simulation, successorId);
    const initialCommitments = structuredClone(simulation.listCommitments());
    await simulation.advanceTime(2 * DAY, 10 * MINUTE);
    const actions = simulation.listEvents('commitment.dry_run').map(({ action }) => action);
    expect(actions).toEqual(['withdraw', ...Array(6).fill('prompt'), 'dead-letter']);
    expect(simulation.listCommitments()).toEqual(initialCommitments);
    expect([listFollowUpPrompts(simulation), simulation.listItems()]).toEqual([[], []]);
    const result = await simulation.callOperation('notify', { text: 'Halfway', kind: 'status', commitment: id });
    expect(result.verdict).toBe('sent');
  });

  test('with follow-through disabled, a commitment stays open and has no next step', async () => {
    const simulation = startSimulation({ followUp: { enabled: false } });
    const id = await simulation.addCommitment();
    await simulation.advanceTime(3 * DAY, HOUR);
    expect([simulation.prompts, simulation.listItems()]).toEqual([[], []]);
    expect(await simulation.callOperation('commitment.show', { id })).toMatchObject({ status: 'pending', next: null });
  });
});
