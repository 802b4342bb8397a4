// Runs the notifications and commitments modules in the test process, on a manual clock and an in-memory store.
// The agents, their mailboxes and the channel are replaced by recorders that the factories receive as dependencies.
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { z } from 'zod';
import { agentsConfigSection, createAgentRecord } from '../../src/agents/index.ts';
import { commitmentsConfigSection, createCommitments } from '../../src/commitments/index.ts';
import { createStyle } from '../../src/framework/command-output.ts';
import { Hook, Port } from '../../src/framework/hooks.ts';
import { parseInput } from '../../src/framework/inputs.ts';
import { createNotifications, maskCredentials, notificationsConfigSection } from '../../src/notifications/index.ts';
import { applyEntry } from '../../src/store/recover.ts';
import { Table } from '../../src/store/table.ts';
import { Transaction } from '../../src/store/transaction.ts';
import { ThrumError } from '../../src/util/errors.ts';
import { getTimestamp, MINUTE } from '../../src/util/time.ts';
import { createConfigReader, createManualClock } from '../support/dependencies.ts';

export const AGENT_PRESETS = {
  idle: { state: 'running', activity: 'idle' },
  working: { state: 'running', activity: 'working' },
  dialog: { state: 'running', activity: 'waiting', waitingFor: 'Bash: make' },
  parked: { state: 'asleep', parkedBy: 'idle' },
  asleep: { state: 'asleep', parkedBy: 'self' },
  crashed: { state: 'crashed' },
  lost: { state: 'lost' },
};

const CONFIG_SCHEMA = z.object({
  ...commitmentsConfigSection.shape,
  ...notificationsConfigSection.shape,
  ...agentsConfigSection.shape,
});
const CHANNELS = { tmux: false, desktop: false, slack: { url: 'http://127.0.0.1/never-requested' } };
const WAKE_INPUT_SCHEMA = z.object({ agent: z.string() });
/** The archives are real files that are synced on each append, which is much faster on tmpfs. */
const PARENT_DIRECTORY = existsSync('/dev/shm') ? '/dev/shm' : tmpdir();

export class SimulatedCrashError extends Error {}

/** Returns a simulation with the agent `api` in `agentPreset`. The test fails if a module logs an error. */
export function startSimulation(options = {}, agentPreset = 'idle') {
  const simulation = new Simulation(options);
  onTestFinished(() => {
    simulation[Symbol.dispose]();
    expect(simulation.errors).toEqual([]);
  });
  simulation.setAgent('api', agentPreset);
  return simulation;
}

export class Simulation {
  directory = mkdtempSync(join(PARENT_DIRECTORY, 'thrum-test-'));
  /** The committed state, which survives `restartSupervisor`. */
  state = { entry: 0, events: [], tables: new Map() };
  events = [];
  prompts = [];
  mail = [];
  wokenAgentIds = [];
  payloads = [];
  errors = [];
  isChannelAvailable = true;
  commitsUntilCrash = Number.POSITIVE_INFINITY;
  handleCommit = (_entry) => {};

  constructor({ followUp = {}, voice = {}, startTime = '2031-03-03T12:00:00Z' } = {}) {
    this.clock = createManualClock(Date.parse(startTime));
    this.config = createConfigReader(CONFIG_SCHEMA, {
      commitments: { agentOwnedFollowthrough: followUp },
      voice: { channels: CHANNELS, ...voice },
    });
    this.restartSupervisor();
  }

  [Symbol.dispose]() {
    rmSync(this.directory, { recursive: true, force: true });
  }

  get hasCrashed() {
    return this.commitsUntilCrash < 0;
  }

  /** Constructs and starts new modules on the committed state. */
  restartSupervisor() {
    this.commitsUntilCrash = Number.POSITIVE_INFINITY;
    const recordError = (error) => error instanceof SimulatedCrashError || this.errors.push(error);
    this.store = createMemoryStore(this.state, (entry) => this.#recordCommit(entry), recordError);
    this.agentTable = this.store.openTable('agents');
    const dependencies = {
      root: this.directory,
      stateDirectory: this.directory,
      store: this.store,
      clock: this.clock,
      config: this.config,
      log: { info: () => {}, warn: () => {}, error: ({ err }) => recordError(err) },
      stopSignal: new AbortController().signal,
      briefing: { addSection: () => {} },
      agents: this.#createAgents(),
      messages: this.#createMessages(),
    };
    const wakeOperation = {
      input: WAKE_INPUT_SCHEMA,
      run: (_call, { agent }) => this.setAgent(agent, 'idle'),
      format: () => '',
    };
    this.notifications = createNotifications({
      ...dependencies,
      operationRegistry: { findOperation: (name) => (name === 'wake' ? wakeOperation : undefined) },
      intents: { listRecoveryFailures: () => new Map() },
      snapshots: { saveProblems: new Map() },
      sendPayload: async ({ payload }) => this.#recordPayload(payload),
    });
    this.commitments = createCommitments({
      ...dependencies,
      notifications: this.notifications,
      maskCredentials: (text) => maskCredentials(text, this.config.current),
    });
    this.modules = [this.notifications.module, this.commitments.module];
    for (const module of this.modules) module.start();
  }

  /** Replaces the agent `id` with a new run in `preset`, which is a key of `AGENT_PRESETS` or `removed`. */
  setAgent(id, preset) {
    const timestamp = getTimestamp(this.clock);
    const agent = { ...createAgentRecord(id, '/', timestamp), startedAt: timestamp, ...AGENT_PRESETS[preset] };
    this.store.transact((transaction) => {
      if (preset !== 'removed') this.agentTable.put(transaction, id, agent);
      else if (this.agentTable.has(id)) this.agentTable.delete(transaction, id);
    });
  }

  /** Merges `patch` into the stored commitment `id` without validation, and restarts the modules. */
  patchStoredCommitment(id, patch) {
    const rows = this.state.tables.getOrInsert('commitments', new Map());
    rows.set(id, { ...rows.get(id), ...patch });
    this.restartSupervisor();
  }

  /** Runs the operation `name` as the agent `agentId`, or else as the operator. */
  async callOperation(name, rawInput = {}, agentId?) {
    const operation = this.#findOperation(name);
    const call = { caller: { kind: agentId ? 'agent' : 'operator', agentId }, report: () => {} };
    return operation.run(call, parseInput(name, operation.input, rawInput));
  }

  /** Like `callOperation`, but returns the text output with each generated id replaced. */
  async renderOperation(name, rawInput = {}, agentId?) {
    const output = await this.callOperation(name, rawInput, agentId);
    const text = this.#findOperation(name).format(output, createStyle(this.clock.now()), rawInput);
    return text.replace(/\b(?:cmt|att)-(\w+)/g, (id, suffix) => id.slice(0, 4) + 'x'.repeat(suffix.length));
  }

  async addCommitment(input = {}) {
    return (await this.callOperation('commitment.add', { text: 'Do the work', agent: 'api', ...input })).id;
  }

  answerItem(answer, item = this.listItems()[0]) {
    return this.callOperation('attention.answer', { id: item.id, answer });
  }

  /** Runs one tick of each module. `stop` waits for the background work, and ends nothing without `stopSignal`. */
  async runTick() {
    for (const module of this.modules.toReversed()) {
      module.tick();
      await module.stop();
    }
  }

  /** Advances the clock by `durationMs`, with a tick after each `stepMs`. One long step simulates a suspend. */
  async advanceTime(durationMs, stepMs = Math.min(durationMs, MINUTE)) {
    for (let remainingMs = durationMs; remainingMs > 0; remainingMs -= stepMs) {
      this.clock.advance(Math.min(stepMs, remainingMs));
      await this.runTick();
    }
  }

  listItems() {
    return this.notifications.attentionItems.list();
  }

  listCommitments() {
    return this.commitments.storedCommitments.list();
  }

  listEvents(type) {
    return this.events.filter((event) => event.type === type).map(({ data }) => data);
  }

  listRaisedKinds() {
    return this.listEvents('attention.raised').map(({ kind }) => kind);
  }

  listSentTexts() {
    return this.payloads.map(({ text }) => text);
  }

  #findOperation(name) {
    return this.modules.flatMap(({ operations }) => operations).find((operation) => operation.name === name);
  }

  #createAgents() {
    const { agentTable } = this;
    const hookNames = ['onRuntimeEvent', 'beforeTool', 'memberFields', 'agentsAwaitingAnswer'];
    return {
      table: agentTable,
      hooks: Object.fromEntries(hookNames.map((name) => [name, new Hook()])),
      remoteAgents: new Port({ findMember: () => undefined }),
      isInTeam: (id) => agentTable.has(id),
      requireAgent: (id) => {
        if (!agentTable.has(id)) throw new ThrumError('not_found', `Agent "${id}" does not exist.`, '');
      },
      tryAutoWake: (id) => {
        this.wokenAgentIds.push(id);
        this.setAgent(id, 'idle');
      },
    };
  }

  /** A prompt or mail is recorded only if its transaction commits. */
  #createMessages() {
    const recordOnCommit = (tableName, records) => {
      const table = this.store.openTable(tableName);
      table.subscribe((_id, record) => records.push({ ...record, at: this.clock.now() }));
      return (transaction, record) => table.put(transaction, 'last', record);
    };
    return {
      enqueuePrompt: recordOnCommit('prompts', this.prompts),
      enqueueMessage: recordOnCommit('mail', this.mail),
      cancelPrompt: () => {},
      listUnreadMail: () => [],
    };
  }

  #recordCommit(entry) {
    if (--this.commitsUntilCrash < 0) throw new SimulatedCrashError();
    this.events.push(...entry.events);
    this.handleCommit(entry);
  }

  #recordPayload(payload) {
    if (this.hasCrashed || !this.isChannelAvailable) throw new Error('no connection');
    this.payloads.push({ ...payload, at: getTimestamp(this.clock) });
    return {};
  }
}

/** Returns a `Store` on `state` that passes each entry to `appendEntry` instead of writing it to a journal. */
function createMemoryStore(state, appendEntry, handleError) {
  const tables = new Map();
  const listeners = [];
  const unpublishedEntries = [];
  const subscribe = (listener) => void listeners.push(listener);
  const publishEntry = (entry) => {
    // A listener may commit, and every listener must receive the entries in order.
    if (unpublishedEntries.push(entry) > 1) return;
    for (const nextEntry of unpublishedEntries) {
      for (const listener of listeners) {
        try {
          listener(nextEntry);
        } catch (error) {
          handleError(error);
        }
      }
    }
    unpublishedEntries.length = 0;
  };
  return {
    openTable: (name) =>
      tables.getOrInsert(name, new Table(name, { getRows: () => state.tables.get(name), subscribe })),
    subscribeToEvent: ({ type }, listener) =>
      subscribe(({ events }) => {
        for (const event of events) if (event.type === type) listener(event.data);
      }),
    transact: (build) => {
      const transaction = new Transaction();
      const result = build(transaction);
      const entry = { number: state.entry + 1, ...transaction.close() };
      if (entry.changes.length + entry.events.length === 0) return result;
      appendEntry(entry);
      applyEntry(state, entry);
      for (const { table, id, value } of entry.changes) tables.get(table).updateIndexes(id, value ?? undefined);
      publishEntry(entry);
      return result;
    },
  };
}
