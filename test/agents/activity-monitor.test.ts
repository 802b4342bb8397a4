import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ActivityMonitor } from '../../src/agents/activity-monitor.ts';
import { AgentLocks } from '../../src/agents/locks.ts';
import { createAgentRecord } from '../../src/agents/record.ts';
import { reduceAgent } from '../../src/agents/reducer.ts';
import { RuntimeEventQueue } from '../../src/agents/runtime-events.ts';
import { getTimestamp } from '../../src/util/time.ts';
import { createCoreDependencies } from '../support/dependencies.ts';

const INPUT_SCREEN = { kind: 'input', draft: false };
const DIALOG_SCREEN = { kind: 'dialog', asks: 'Trust this directory?' };

/** Returns a monitor of one agent with `agentFields`, whose runtime has `runtimeFields` and shows `harness.screen`. */
async function createHarness(agentFields, runtimeFields = {}) {
  const core = await createCoreDependencies();
  const agentTable = core.store.openTable('agents');
  const putAgent = (agent) => core.store.transact((transaction) => agentTable.put(transaction, 'api', agent));
  const dispatchAction = (id, action) => putAgent(reduceAgent(agentTable.get(id), action));
  const startedAt = getTimestamp(core.clock);
  const launch = { tag: 'tag', phase: 'live' };
  putAgent({ ...createAgentRecord('api', core.root, startedAt), state: 'running', startedAt, launch, ...agentFields });
  const runtime = { parseScreen: () => harness.screen, ...runtimeFields };
  const locks = new AgentLocks();
  const monitor = new ActivityMonitor({
    ...core,
    agentTable,
    locks,
    dispatchAction,
    runtimes: { findRuntime: () => runtime },
    runtimeEvents: new RuntimeEventQueue(agentTable, core.clock, ({ id }, event, timeMs) => {
      harness.events.push(event);
      dispatchAction(id, { type: 'runtimeEvent', event, timeMs });
    }),
    inspectPane: async () => ({ screen: harness.screen, text: '' }),
  });
  const harness = {
    monitor,
    runtime,
    locks,
    dispatchAction,
    screen: INPUT_SCREEN,
    events: [],
    getAgent: () => agentTable.get('api'),
    runTicks: async (tickCount) => {
      for (let index = 0; index < tickCount; index++) await setImmediate(monitor.tick());
    },
  };
  return harness;
}

test('a probe that reports idle during a turn ends the turn on its second tick', async () => {
  const harness = await createHarness({ activity: 'working' }, { probeActivity: () => ({ activity: 'idle' }) });
  await harness.runTicks(1);
  expect(harness.getAgent().activity).toBe('working');
  await harness.runTicks(1);
  expect(harness.events).toEqual([{ type: 'stop', error: 'interrupted' }]);
});

test('a write between two probes restarts the count', async () => {
  const harness = await createHarness({ activity: 'working' }, { probeActivity: () => ({ activity: 'idle' }) });
  await harness.runTicks(1);
  harness.dispatchAction('api', { type: 'setStatus', status: 'working' });
  await harness.runTicks(1);
  expect(harness.getAgent().activity).toBe('working');
  await harness.runTicks(1);
  expect(harness.getAgent().activity).toBe('idle');
});

test('a locked agent is not probed', async () => {
  const harness = await createHarness({ activity: 'working' }, { probeActivity: () => ({ activity: 'idle' }) });
  await harness.locks.runWithLock('api', () => harness.runTicks(3));
  expect(harness.getAgent().activity).toBe('working');
});

test.each([
  ['a closed dialog continues the turn', { activity: 'waiting', waitingFor: 'Run?' }, INPUT_SCREEN, 'working'],
  ['an input box resolves an unknown activity', { activity: 'unknown' }, INPUT_SCREEN, 'idle'],
  ['a dialog resolves an unknown activity', { activity: 'unknown' }, DIALOG_SCREEN, 'waiting'],
  ['an input box does not end a turn that a hook reported', { activity: 'working' }, INPUT_SCREEN, 'working'],
  [
    'an input box ends a turn that predates the supervisor',
    { activity: 'working', startedAt: '2020-01-01T00:00:00.000Z' },
    INPUT_SCREEN,
    'idle',
  ],
])('without a probe, %s', async (_title, agentFields, screen, expectedActivity) => {
  const harness = await createHarness(agentFields);
  harness.screen = screen;
  await harness.runTicks(2);
  expect(harness.getAgent().activity).toBe(expectedActivity);
});

test('a turn end that fired no hook is applied on the next tick', async () => {
  const turnEnd = { type: 'stop', error: 'overloaded' };
  const harness = await createHarness({ activity: 'working' }, { findMissedTurnEnd: () => turnEnd });
  await harness.runTicks(2);
  expect(harness.events).toEqual([turnEnd]);
});

test('a runtime with no ready hook becomes running when its screen is ready', async () => {
  const harness = await createHarness({ state: 'starting' }, { isReady: () => true });
  await harness.runTicks(1);
  await expect.poll(harness.getAgent, { interval: 10 }).toMatchObject({ state: 'running', activity: 'idle' });
});

test('a dialog during start-up is recorded at once, and cleared when it closes', async () => {
  const harness = await createHarness({ state: 'starting' });
  harness.screen = DIALOG_SCREEN;
  await harness.monitor.detectStartupDialog('api');
  expect(harness.getAgent()).toMatchObject({ activity: 'waiting', waitingFor: DIALOG_SCREEN.asks });
  harness.screen = INPUT_SCREEN;
  await harness.monitor.detectStartupDialog('api');
  expect(harness.getAgent()).toMatchObject({ state: 'starting', activity: 'unknown', waitingFor: null });
});

test('an unrecognized screen changes an idle agent to unknown', async () => {
  const harness = await createHarness({ activity: 'idle' });
  harness.screen = { kind: 'unknown' };
  await harness.monitor.inspectInputBox(harness.getAgent(), harness.runtime);
  expect(harness.getAgent().activity).toBe('unknown');
});
