import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createAgentRecord, hasPane, hasRuntime } from '../../src/agents/record.ts';
import { classifyExit, getNextState, reduceAgent } from '../../src/agents/reducer.ts';
import { AGENT_STATES, AGENT_STATUSES, PARK_CAUSES } from '../../src/protocol/member.ts';

const PROPERTY_OPTIONS = { seed: 2, numRuns: 1000 };
const LIFECYCLE_EVENTS = ['prepare', 'launch', 'restart', 'ready', 'join', 'park', 'crash', 'vanish', 'fail'];
const TIME = '2027-01-04T09:00:00.000Z';
const LATER_TIME = '2027-01-04T10:00:00.000Z';
const NEW_AGENT = createAgentRecord('api', '/trees/api', TIME);
const LAUNCH = { socket: '/tmux', tag: 'tag', pane: '%1', process: null, server: null, phase: 'live' };
const RUN = { runtime: 'scripted', conversation: null, startedAt: TIME, session: 'api' };

const applyActions = (agent, ...actions) => actions.reduce((current, action) => reduceAgent(current, action), agent);
const createEventAction = (event) => ({ type: 'runtimeEvent', event, timeMs: 1000 });
const createStartingAgent = (launchFields = {}) =>
  reduceAgent(NEW_AGENT, { type: 'launch', run: RUN, launch: { ...LAUNCH, ...launchFields } });
const RUNNING_AGENT = reduceAgent(createStartingAgent(), createEventAction({ type: 'ready' }));

describe('the transition table', () => {
  test('never launches a second runtime, and allows a park and a launch after any history', () => {
    const property = fc.property(fc.array(fc.constantFrom(...LIFECYCLE_EVENTS), { maxLength: 40 }), (events) => {
      let state = 'created';
      let isRuntimeUp = false;
      for (const event of events) {
        const nextState = getNextState(state, event);
        if (nextState === null) continue;
        if (event === 'launch' || event === 'prepare') expect(isRuntimeUp).toBe(false);
        if (event === 'ready' || event === 'restart') expect(isRuntimeUp).toBe(true);
        isRuntimeUp = ['launch', 'restart', 'ready', 'join'].includes(event);
        expect(AGENT_STATES).toContain(nextState);
        expect(nextState === 'running').toBe(event === 'ready' || event === 'join');
        expect(nextState === 'starting' || nextState === 'running').toBe(isRuntimeUp);
        expect(getNextState(nextState, 'park')).toBe('asleep');
        if (!isRuntimeUp) expect(getNextState(nextState, 'launch')).toBe('starting');
        state = nextState;
      }
    });
    fc.assert(property, PROPERTY_OPTIONS);
  });

  test('maps every exit to a state with no runtime', () => {
    const observationArbitrary = fc.record({
      state: fc.constantFrom('created', 'starting', 'running'),
      wasAnnounced: fc.boolean(),
      hasPane: fc.boolean(),
      exitStatus: fc.constantFrom(undefined, 0, 1, 137),
      hasFinalSnapshot: fc.boolean(),
      canRetry: fc.boolean(),
    });
    const property = fc.property(observationArbitrary, (observation) => {
      const { state, wasAnnounced, exitStatus, canRetry } = observation;
      const nextState = getNextState(state, classifyExit(observation));
      expect([null, 'starting', 'running']).not.toContain(nextState);
      if (wasAnnounced) expect(nextState).toBe('asleep');
      // Only a crashed agent is restarted automatically, so the condition must be exact in both directions.
      const isFailure = (state === 'running' && exitStatus !== 0) || (state === 'starting' && canRetry);
      expect(nextState === 'crashed').toBe(!wasAnnounced && observation.hasPane && isFailure);
    });
    fc.assert(property, PROPERTY_OPTIONS);
  });
});

describe('reduceAgent', () => {
  const by = fc.constantFrom(...PARK_CAUSES);
  const until = fc.constantFrom({}, { wakeAt: LATER_TIME }, { wakeOnMail: true });
  const launch = fc.constantFrom(undefined, 'resume', 'crash').map((retry) => ({ ...LAUNCH, retry }));
  const interrupted = fc.boolean();
  const event = fc.constantFrom(
    ...['ready', 'prompt', 'tool', 'answered', 'stop', 'compact', 'contextReset', 'quit'].map((type) => ({ type })),
    { type: 'stop', conversation: 'c1' },
    { type: 'waiting', asks: 'Run it?' },
  );
  const generateAction = (types, payload = {}) =>
    fc.record({ type: fc.constantFrom(...types.split(' ')), ...payload }, { noNullPrototype: true });
  const actionArbitrary = fc.oneof(
    { weight: 6, arbitrary: event.map(createEventAction) },
    { weight: 4, arbitrary: generateAction('launch restart', { run: fc.constant(RUN), launch }) },
    generateAction('prepare', { session: fc.constant('api'), launch }),
    generateAction('join', { startedAt: fc.constant(TIME) }),
    generateAction('queueWake', { queuedAt: fc.constantFrom(TIME, LATER_TIME) }),
    generateAction('cancelQueuedWake', { failure: fc.constant('No runtime.') }),
    generateAction('inferActivity', { activity: fc.constantFrom('idle', 'working', 'unknown') }),
    generateAction('inferDialog', { dialogText: fc.constant('Trust?') }),
    generateAction('recordLimit', { limitedUntil: fc.constantFrom(null, LATER_TIME) }),
    generateAction('setStatus', { status: fc.constantFrom(...AGENT_STATUSES) }),
    generateAction('closeDialog endSession continueSession cancelParkRequest'),
    generateAction('requestPark beginPark setWakeCondition', { by, until }),
    generateAction('park', { by, until, interrupted, branch: fc.constant('api') }),
    generateAction('recordExit', {
      event: fc.constantFrom('crash', 'vanish', 'fail'),
      failure: fc.constant('Exited.'),
      interrupted,
    }),
    generateAction('abandonLaunch', { event: fc.constantFrom('vanish', 'fail'), failure: fc.constant('No pane.') }),
    generateAction('relocate relocateCopy', { worktree: fc.constant('/moved/api') }),
    generateAction('register', { agent: fc.constant({ ...NEW_AGENT, role: 'reviewer', createdAt: LATER_TIME }) }),
  );
  const runStartTypes = ['prepare', 'launch', 'restart', 'join'];
  const stateChangingTypes = [...runStartTypes, 'runtimeEvent', 'park', 'recordExit', 'abandonLaunch', 'relocateCopy'];

  function checkInvariants(previous, action, agent) {
    expect([agent.id, agent.createdAt, agent.changedAt]).toEqual(['api', TIME, TIME]);
    if (!stateChangingTypes.includes(action.type)) expect(agent.state).toBe(previous.state);
    if (agent.state !== previous.state)
      expect(LIFECYCLE_EVENTS.map((name) => getNextState(previous.state, name))).toContain(agent.state);
    // Only an active state can have a live pane, and a starting agent always has one.
    if (hasPane(agent)) expect(['created', 'starting', 'running']).toContain(agent.state);
    if (agent.state === 'starting') expect(hasRuntime(agent)).toBe(true);
    if (agent.state === 'asleep') expect(PARK_CAUSES).toContain(agent.parkedBy);
    expect(agent.waitingFor !== null).toBe(agent.activity === 'waiting');
    if (runStartTypes.includes(action.type)) {
      const { parkedBy, parking, askedToPark, wakeAt, wakeQueuedAt, limitedUntil, failure } = agent;
      expect([parkedBy, parking, askedToPark, wakeAt, wakeQueuedAt, limitedUntil, failure]).toEqual(
        Array(7).fill(null),
      );
      expect([agent.sessionEnded, agent.wakeOnMail, agent.resumeFailed]).toEqual([false, false, false]);
    }
    if (action.type === 'park')
      expect([agent.parking, agent.askedToPark, agent.wakeQueuedAt, agent.sessionEnded]).toEqual([
        null,
        null,
        null,
        true,
      ]);
  }

  test('keeps the invariants of the record after any sequence of actions, and does not mutate its input', () => {
    const visitedStates = new Set();
    const property = fc.property(fc.array(actionArbitrary, { minLength: 10, maxLength: 40 }), (actions) => {
      let agent = NEW_AGENT;
      for (const action of actions) {
        const previous = Object.freeze({ ...agent, launch: agent.launch && Object.freeze(agent.launch) });
        try {
          agent = reduceAgent(previous, action);
        } catch (error) {
          expect(error.code).toBe('wrong_state');
          continue;
        }
        checkInvariants(previous, action, agent);
        visitedStates.add(agent.state);
      }
    });
    fc.assert(property, PROPERTY_OPTIONS);
    expect(visitedStates).toEqual(new Set(AGENT_STATES));
  });

  test('rejects an invalid transition with the actual and the expected states', () => {
    expect(() =>
      reduceAgent(NEW_AGENT, { type: 'restart', run: RUN, launch: LAUNCH }),
    ).toThrowErrorMatchingInlineSnapshot(
      `[ThrumError: Cannot apply "restart" to agent "api": its state is created, expected one of starting, running.]`,
    );
  });

  test('keeps the first time in the wake queue', () => {
    const agent = applyActions(
      NEW_AGENT,
      { type: 'queueWake', queuedAt: TIME },
      { type: 'queueWake', queuedAt: LATER_TIME },
    );
    expect(agent.wakeQueuedAt).toBe(TIME);
  });

  test('keeps a pending park request when the agent parks itself', () => {
    const request = { type: 'requestPark', by: 'timer', until: { wakeOnMail: true } };
    expect(applyActions(RUNNING_AGENT, request, { type: 'beginPark', by: 'self' })).toMatchObject({
      parking: 'self',
      askedToPark: { by: 'timer', wakeOnMail: true },
    });
  });

  test.each([
    [false, 'idle'],
    [true, 'working'],
  ])('maps `ready` of a launch with prompted=%s to the activity %s', (prompted, activity) => {
    const agent = reduceAgent(
      createStartingAgent({ prompted }),
      createEventAction({ type: 'ready', conversation: 'c1' }),
    );
    expect(agent).toMatchObject({ state: 'running', activity, conversation: null });
  });

  test('treats a prompt as readiness, and records its time and conversation', () => {
    const agent = reduceAgent(createStartingAgent(), createEventAction({ type: 'prompt', conversation: 'c1' }));
    expect(agent).toMatchObject({ state: 'running', activity: 'working', turnStartedAt: 1000, conversation: 'c1' });
  });

  test.each([
    [['Run a?', 'Run a?'], false],
    [['Run a?', 'Run b?'], true],
    [['Run a?', 'Run b?', 'Run b?'], true],
  ])('after the dialogs %j, sets dialogsOverlap to %s', (dialogTexts, expected) => {
    const actions = dialogTexts.map((asks) => createEventAction({ type: 'waiting', asks }));
    expect(applyActions(RUNNING_AGENT, ...actions).dialogsOverlap).toBe(expected);
  });

  test.each([
    ['resume', true],
    ['crash', false],
  ])('after a crash while starting with retry=%s, sets resumeFailed to %s', (retry, resumeFailed) => {
    const action = { type: 'recordExit', event: 'crash', failure: 'Exited.', interrupted: false };
    expect(reduceAgent(createStartingAgent({ retry }), action)).toMatchObject({ state: 'crashed', resumeFailed });
  });

  test('ignores a runtime event for an agent that is not starting or running', () => {
    expect(reduceAgent(NEW_AGENT, createEventAction({ type: 'prompt' }))).toEqual(NEW_AGENT);
  });
});
