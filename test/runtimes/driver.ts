import { setTimeout as delay } from 'node:timers/promises';
import { expect } from 'vitest';
import { buildSnapshotText, connectToFeed } from '../support/index.ts';

// Under load, a real CLI can take most of a minute to start.
export const POLL_OPTIONS = { timeout: 3 * Number(process.env.POLL_MS ?? 30_000), interval: 100 };
export const SLOW_TEST = { timeout: 600_000 };
/** A model step that never responds, so that the turn stays in progress. */
export const ENDLESS_STEP = new Promise(() => {});

/** Controls one agent on a real CLI. Its model runs the queued `steps`, follows a sleep command, or replies "Done." */
export class AgentDriver {
  steps = [];
  /** If set, the response to every request, because a CLI can retry after one error. */
  errorResponse = undefined;
  snapshot = buildSnapshotText();
  worktree = '';
  turns = [];

  constructor(sandbox, cli) {
    this.sandbox = sandbox;
    this.cli = cli;
    this.name = `on-${cli.name}`;
  }

  static async install(sandbox, cli, options?) {
    const driver = new AgentDriver(sandbox, cli);
    driver.turns = (await cli.install(sandbox, (turn) => driver.#selectStep(turn), options)).turns;
    sandbox.configure({ startTimeout: '2m' });
    await sandbox.sh('echo thrum.config.ts >> .git/info/exclude');
    await sandbox.thrum(`init --runtime ${cli.name} --yes`);
    return driver;
  }

  async start(flags = []) {
    this.worktree = await this.sandbox.start(this.name, ['--runtime', this.cli.name, ...flags]);
    return this;
  }

  #selectStep({ prompt, system, results }) {
    if (this.errorResponse) return this.errorResponse;
    if (this.steps.length > 0) return this.steps.shift();
    // Codex can put the text of a skill in either role.
    const commands = Array.from(`${prompt}\n${system}`.matchAll(/^\d\. Run `(thrum (?:snapshot|sleep)[^`]*)`/gm));
    if (commands.length < 2) return undefined;
    const path = /Write this to (.*?\.md)\./.exec(results[0] ?? '')?.[1];
    const { buildShellCall, buildWriteCall } = this.cli;
    return [buildShellCall(commands[0][1]), buildWriteCall(path, this.snapshot), buildShellCall(commands[1][1])][
      results.length
    ];
  }

  /** Calls `operation` over the feed. Unlike a CLI command, this starts no process, so polling is cheap. */
  async callOperation(operation, input = {}) {
    if (this.feed?.socket.readyState !== 1) this.feed = await connectToFeed(await this.sandbox.thrum('feed --url'));
    return (await this.feed.call(operation, input)).data;
  }

  async getMember() {
    return (await this.callOperation('team')).members.find(({ agent_id }) => agent_id === this.name);
  }

  captureScreen() {
    return this.sandbox.tmux('capture-pane', '-p', '-t', `=${this.name}:`);
  }

  /** Sends `keys` with a delay after each, because a CLI parses Escape followed at once by a key as one sequence. */
  async pressKeys(...keys) {
    for (const key of keys) {
      await this.sandbox.tmux('send-keys', '-t', `=${this.name}:`, key);
      await delay(100);
    }
  }

  waitForScreen(pattern) {
    return expect.poll(() => this.captureScreen(), POLL_OPTIONS).toMatch(pattern);
  }

  /** Types `text` without Enter, and waits until it is visible. */
  async typeDraft(text) {
    const countOccurrences = async () => (await this.captureScreen()).split(text.trim()).length;
    const initialCount = await countOccurrences();
    await this.sandbox.tmux('send-keys', '-t', `=${this.name}:`, '-l', text);
    await expect.poll(countOccurrences, POLL_OPTIONS).toBeGreaterThan(initialCount);
  }

  async typeLine(line) {
    await this.typeDraft(line);
    // Some CLIs treat an Enter that closely follows other keys as part of a paste.
    await delay(200);
    await this.pressKeys('Enter');
  }

  /** Types `line` as the user, and makes the model respond with `steps`. Returns the first request with `line`. */
  async submitPrompt(line, ...steps) {
    this.steps.push(...steps);
    await this.typeLine(line);
    return this.waitForRequest(line);
  }

  /** Returns the first model request from `startIndex` on that contains `text`. */
  async waitForRequest(text, startIndex = 0) {
    const findTurn = () => this.turns.slice(startIndex).find((turn) => getRequestText(turn).includes(text));
    const message = `a request from ${this.name} that contains "${text.slice(0, 60)}"`;
    await expect.poll(findTurn, { ...POLL_OPTIONS, message }).toBeDefined();
    return findTurn();
  }

  /** Sends `text` to the agent as the operator, and returns the message id. */
  async sendMail(text) {
    return (await this.sandbox.json(['send', '--to', this.name, '--file', '-'], { input: text })).message_id;
  }

  async getDelivery(messageId) {
    return (await this.callOperation('sent')).messages.find(({ message_id }) => message_id === messageId).recipients[0];
  }

  waitForDelivery(messageId) {
    return expect
      .poll(async () => (await this.getDelivery(messageId)).status, POLL_OPTIONS)
      .toMatch(/^(delivered|read)$/);
  }

  waitForDeliveryOrHold(messageId) {
    return expect
      .poll(() => this.getDelivery(messageId), POLL_OPTIONS)
      .not.toMatchObject({ status: 'queued', held: null });
  }

  waitForMember(expectedFields) {
    return expect.poll(() => this.getMember(), POLL_OPTIONS).toMatchObject(expectedFields);
  }

  async waitUntilIdle() {
    await expect.poll(() => this.steps, POLL_OPTIONS).toEqual([]);
    await this.waitForMember({ state: 'running', activity: 'idle' });
  }
}

/** Returns all text that the model received in the request `turn`. */
export function getRequestText({ system, userText, results }) {
  return [system, userText, ...results].join('\n');
}
