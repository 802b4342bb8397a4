import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { detectSignals } from '../../src/notifications/moderation.ts';
import { ThrumError } from '../../src/util/errors.ts';
import { DAY, HOUR, MINUTE } from '../../src/util/time.ts';
import { AGENT_PRESETS, SimulatedCrashError, Simulation } from './simulation.ts';

const HISTORY_COUNT = 2000;
const MAX_BACKOFF_MS = 8 * HOUR;
const MAX_BUSY_MS = 79 * 20 * MINUTE;

/** Builds its own model of each commitment from the commits. It shares no code with the planner. */
class InvariantChecker {
  models = new Map();
  violations = [];
  /** The ids of the decisions that routing has accepted or held. */
  routedDecisionIds = new Set();
  /** The commitment that the current operation is expected to close, and the one whose timers it may restart. */
  expectedClosedId;
  expectedRestartedId;

  constructor(simulation) {
    this.simulation = simulation;
    simulation.handleCommit = ({ changes, events }) => {
      for (const { table, id, value } of changes) if (table === 'commitments' && value) this.recordWrite(id, value);
      for (const { type, data } of events) this.recordEvent(type, data);
    };
  }

  recordWrite(id, commitment) {
    const nowMs = this.simulation.clock.now();
    const model = this.models.getOrInsert(id, {});
    const blocker = `${commitment.owner} ${commitment.blockedOn}`;
    if (blocker !== model.blocker || this.expectedRestartedId === id) {
      Object.assign(model, { blocker, sinceMs: nowMs, probeMs: nowMs, promptMs: nowMs, dismissMs: 0, raiseCount: 0 });
    }
    model.commitment = commitment;
  }

  recordEvent(type, data) {
    const nowMs = this.simulation.clock.now();
    const model = this.models.get(data.commitment_id ?? data.id);
    if (type === 'commitment.probed') model.probeMs = nowMs;
    if (type === 'attention.raised' && model && data.kind !== 'failure' && ++model.raiseCount > 1) {
      this.violations.push('an item was raised twice in one cycle');
    }
    if (/^commitment\.(delivered|failed|withdrawn)$/.test(type)) {
      const successor = this.models.get(model.commitment.supersededBy);
      const isSuperseded = data.status === 'withdrawn' && successor?.status === 'delivered';
      const isExpected = this.expectedClosedId === data.id || isSuperseded;
      if (model.status || !isExpected) this.violations.push('a commitment was closed without evidence');
      model.status = data.status;
    }
    if (type === 'commitment.followed' && /prompt|wake/.test(data.action)) {
      for (const id of data.ids) this.models.get(id).promptMs = nowMs;
    }
    if (type === 'attention.settled' && data.kind === 'agent') {
      for (const otherModel of this.models.values()) otherModel.wakeQuestionResolvedMs = nowMs;
    }
    if (type === 'user.send' || type === 'user.held') this.routedDecisionIds.add(data.id);
    if (/^user\./.test(type) && detectSignals(data.text).length > 0) {
      this.violations.push(`a generated text matches a signal pattern: ${data.text}`);
    }
  }

  checkDeadlines() {
    const { commitments, clock } = this.simulation;
    for (const [id, model] of this.models) {
      const isOpen = commitments.storedCommitments.has(id);
      if (isOpen === Boolean(model.status)) this.violations.push('the store and the events disagree');
      if (isOpen && clock.now() > this.getDeadline(model)) {
        this.violations.push(`no follow-up before the deadline: ${JSON.stringify(model)}`);
      }
    }
  }

  /** Returns the time by which the agent or the user must have been contacted about the commitment. */
  getDeadline({ commitment, sinceMs, probeMs, promptMs, dismissMs, wakeQuestionResolvedMs = 0 }) {
    const items = this.simulation.listItems();
    if (items.some(({ commitment_id }) => commitment_id === commitment.id)) return Number.POSITIVE_INFINITY;
    if (commitment.owner === 'user' || commitment.blockedOn.startsWith('user')) return dismissMs + DAY;
    if (commitment.blockedOn === 'external') return Math.min(probeMs + DAY, sinceMs + 14 * DAY) + MINUTE;
    const agent = this.simulation.agentTable.get(commitment.agent);
    const promptDeadlineMs = Math.max(promptMs, Date.parse(commitment.due) || 0) + MAX_BACKOFF_MS;
    if (agent?.activity === 'idle') return promptDeadlineMs;
    if (agent?.state !== 'asleep' && agent?.state !== 'lost') return promptDeadlineMs + MAX_BUSY_MS;
    const hasWakeQuestion = items.some(({ kind, agent_id }) => kind === 'agent' && agent_id === commitment.agent);
    return hasWakeQuestion ? Number.POSITIVE_INFINITY : Math.max(promptDeadlineMs, wakeQuestionResolvedMs + DAY);
  }

  /** Each result is sent or still listed. A repeat needs a crash between the send and the commit of its receipt. */
  checkDeliveries(crashCount) {
    const decisions = this.simulation.payloads.flatMap(({ shownEntries }) =>
      shownEntries.map(({ decision }) => decision),
    );
    if (decisions.some(({ id }) => !this.routedDecisionIds.has(id))) this.violations.push('a send bypassed routing');
    for (const [id, { status, isClosedByAgent }] of this.models) {
      if (status !== 'delivered' || !isClosedByAgent) continue;
      const isResult = ({ kind, commitment_id }) => kind === 'result' && commitment_id === id;
      const sendCount = decisions.filter(isResult).length;
      if (sendCount > 1 + crashCount || (sendCount === 0 && !this.simulation.listItems().some(isResult))) {
        this.violations.push(`a result was sent ${sendCount} times`);
      }
    }
  }
}

const agentArbitrary = fc.constantFrom('api', 'web');
const blockerArbitrary = fc.constantFrom('none', 'none', 'external', 'external', 'user-input', 'user-authorization');
const indexArbitrary = fc.nat(50);
const defineStep = (weight, type, fields = {}) => ({
  weight,
  arbitrary: fc.record({ type: fc.constant(type), index: indexArbitrary, ...fields }),
});
const stepArbitrary = fc.oneof(
  defineStep(4, 'add', {
    agent: agentArbitrary,
    blocker: blockerArbitrary,
    owner: fc.constantFrom('agent', 'agent', 'user'),
    due: fc.constantFrom(undefined, '0s', '3d'),
  }),
  defineStep(3, 'block', { blocker: blockerArbitrary }),
  defineStep(1, 'supersede', { successorIndex: indexArbitrary }),
  defineStep(2, 'probe'),
  defineStep(2, 'close', { verb: fc.constantFrom('deliver', 'deliver', 'fail', 'withdraw') }),
  defineStep(3, 'answer'),
  defineStep(1, 'dismiss'),
  defineStep(4, 'agent', { agent: agentArbitrary, preset: fc.constantFrom(...Object.keys(AGENT_PRESETS), 'removed') }),
  defineStep(9, 'advance', {
    durationMs: fc.constantFrom(3000, 21 * MINUTE, 3 * HOUR, 9 * HOUR, 20 * HOUR, 2 * DAY, 8 * DAY),
  }),
  defineStep(1, 'channel', { isAvailable: fc.boolean() }),
  defineStep(2, 'crash', { commitCount: fc.nat(4) }),
  defineStep(1, 'restart'),
);

async function applyStep(simulation, checker, step) {
  const selectElement = (list, index = step.index) => list[index % list.length];
  const { type, agent, owner, due } = step;
  const blockerFields = { blocked_on: step.blocker, action_class: 'spend' };
  if (type === 'add') return simulation.addCommitment({ agent, owner, due, ...blockerFields });
  if (type === 'agent') return simulation.setAgent(agent, step.preset);
  if (type === 'advance') return simulation.advanceTime(step.durationMs, Math.max(step.durationMs / 3, 3000));
  if (type === 'channel') return Object.assign(simulation, { isChannelAvailable: step.isAvailable });
  if (type === 'crash') return Object.assign(simulation, { commitsUntilCrash: step.commitCount });
  if (type === 'restart') return simulation.restartSupervisor();
  if (type === 'answer' || type === 'dismiss') {
    const item = selectElement(simulation.listItems().filter(({ kind }) => kind !== 'result' && kind !== 'dialog'));
    return item && resolveItem(simulation, checker, item, type === 'answer' && (selectElement(item.answers) ?? 'Yes'));
  }
  const commitment = selectElement(simulation.listCommitments());
  if (!commitment) return;
  const { id } = commitment;
  const callCommitment = (verb, input, caller?) =>
    simulation.callOperation(`commitment.${verb}`, { id, ...input }, caller);
  if (type === 'block') return callCommitment('transition', blockerFields, commitment.agent);
  if (type === 'probe') return callCommitment('probe', { checked: 'the build', readiness_signal: 'green' });
  if (type === 'supersede') {
    return callCommitment('transition', {
      superseded_by: selectElement([...checker.models.keys()], step.successorIndex),
    });
  }
  checker.expectedClosedId = id;
  await callCommitment(
    step.verb,
    { [step.verb === 'deliver' ? 'result' : 'reason']: 'That is all.' },
    commitment.agent,
  );
  checker.models.get(id).isClosedByAgent = true;
}

/** Answers `item`, or dismisses it if `answer` is false. */
async function resolveItem(simulation, checker, item, answer) {
  const { id, kind, commitment_id } = item;
  if (['withdraw', 'done', 'deny'].includes(answer)) checker.expectedClosedId = commitment_id;
  else if (kind === 'dead-letter') checker.expectedRestartedId = commitment_id;
  await (answer ? simulation.answerItem(answer, item) : simulation.callOperation('attention.dismiss', { ids: [id] }));
  if (!answer && commitment_id) checker.models.get(commitment_id).dismissMs = simulation.clock.now();
}

function ignoreExpectedError(error) {
  if (!(error instanceof SimulatedCrashError || error instanceof ThrumError)) throw error;
}

test(`no commitment misses its deadline, is raised twice or closes without evidence in ${HISTORY_COUNT} histories`, async () => {
  const coveredCases = new Set();
  const checkHistory = async (steps, hasQuietHours) => {
    const quietHours = hasQuietHours ? { from: '22:00', to: '07:00', timeZone: 'UTC' } : undefined;
    using simulation = new Simulation({ voice: { quietHours } });
    const checker = new InvariantChecker(simulation);
    let crashCount = 0;
    for (const agentId of ['api', 'web']) simulation.setAgent(agentId, 'idle');
    for (const step of steps) {
      await applyStep(simulation, checker, step).catch(ignoreExpectedError);
      checker.expectedClosedId = checker.expectedRestartedId = undefined;
      await simulation.runTick().catch(ignoreExpectedError);
      if (simulation.hasCrashed) {
        crashCount++;
        coveredCases.add('crash');
        simulation.restartSupervisor();
        await simulation.runTick();
      }
      checker.checkDeadlines();
    }
    simulation.restartSupervisor();
    checker.checkDeliveries(crashCount);
    expect([...checker.violations, ...simulation.errors]).toEqual([]);
    for (const { type, data } of simulation.events) coveredCases.add(data.action ?? type);
  };
  const historyArbitrary = fc.array(stepArbitrary, { minLength: 10, maxLength: 40, size: 'max' });
  const property = fc.property(historyArbitrary, fc.boolean(), checkHistory);
  await fc.assert(property, { seed: 20_310_303, numRuns: HISTORY_COUNT });
  const expectedCases =
    'prompt wake ask-to-wake dead-letter remind review crash channel.failed channel.sent user.held commitment.withdrawn';
  expect(expectedCases.split(' ').filter((name) => !coveredCases.has(name))).toEqual([]);
}, 400_000);
