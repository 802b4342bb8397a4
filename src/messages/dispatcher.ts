// The only path by which text reaches a running agent: the runtime's own transport, or else a paste into its pane.
import { setTimeout as delay, setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { type Agent, hasRuntime, type LaunchedAgent } from '../agents/index.ts';
import { runInBackground, waitForState } from '../framework/dependencies.ts';
import type { Runtime } from '../runtimes/index.ts';
import { type PasteFlagCache, writeToPane } from '../tmux/input.ts';
import { CoalescingTask, pollUntil } from '../util/async.ts';
import { getErrorMessage } from '../util/errors.ts';
import { type HoldReason, type MessagesContext, messageTypedEvent, OPERATOR, type PendingDelivery } from './context.ts';
import { filterReceived, formatBatch, isSentInline, selectBatch } from './envelope.ts';
import { hasReachedTurnCap, recordAutomaticTurn, setHold } from './holds.ts';
import { deleteDeliveries, listPendingDeliveries, markDelivered, updateDeliveries } from './mailbox.ts';

const RECEIPT_TIMEOUT_MS = 10_000;
/** The wait for a receipt before each repeated Enter. Some runtimes ignore an Enter that closely follows a paste. */
const ENTER_RETRY_DELAYS_MS = [500, 1000, 2000, 4000] as const;
const PASTE_ECHO_TIMEOUT_MS = 10_000;
/** The number of trailing characters by which the pasted text is recognized in the input box. */
const SUFFIX_LENGTH = 8;

/** The messages that can be sent to `agent` as one prompt. */
interface Dispatch {
  agent: LaunchedAgent;
  runtime: Runtime;
  batch: PendingDelivery[];
}

/** Sends queued messages to running agents, one batch at a time for each agent. */
export class MessageDispatcher {
  readonly #context: MessagesContext;
  /**
   * The tag of the launch for which `deliverText` failed, keyed by agent id. Later messages to that launch are pasted.
   */
  readonly #failedTransports = new Map<string, string>();
  readonly #pasteFlagCache: PasteFlagCache = new WeakMap();
  readonly #task = new CoalescingTask<string>(async (agentId) => {
    // Yield first, because the commit that scheduled this task can be followed by a commit that resolves the same
    // deliveries.
    await yieldToEventLoop();
    await runInBackground(this.#context, `deliver messages to ${agentId}`, () => this.#dispatchNextBatch(agentId));
  });

  constructor(context: MessagesContext) {
    this.#context = context;
  }

  /**
   * Schedules a dispatch if `agentId` can receive messages now. Call this method after any change that could unblock
   * delivery.
   */
  schedule(agentId: string): void {
    if (this.#task.isBusy(agentId) || planDispatch(this.#context, agentId)) void this.#task.schedule(agentId);
  }

  async #dispatchNextBatch(agentId: string): Promise<void> {
    const context = this.#context;
    const planned = planDispatch(context, agentId);
    if (!planned) return;
    const hasTransport =
      planned.runtime.deliverText !== undefined && this.#failedTransports.get(agentId) !== planned.agent.launch.tag;
    const mustPaste = !hasTransport || isRawBatch(planned.batch);
    if (mustPaste) {
      const blockReason = await findInputBlockReason(context, planned);
      if (blockReason) return setHold(context, agentId, blockReason);
      if (context.agents.table.get(agentId)?.activity === 'working') return;
    }
    // A dialog can have opened, or more mail can have arrived, while the pane was being inspected.
    const dispatch = planDispatch(context, agentId);
    if (!dispatch || dispatch.batch[0]?.message.id !== planned.batch[0]?.message.id) return;
    recordDispatch(context, dispatch);
    context.holdReasons.delete(agentId);
    if (!mustPaste && !(await this.#trySendByTransport(dispatch))) return;
    const hasReceipt = await (mustPaste
      ? this.#pasteAndSubmit(dispatch)
      : waitForReceipt(context, dispatch, RECEIPT_TIMEOUT_MS));
    if (!hasReceipt) recordMissingReceipt(context, dispatch);
  }

  /** Returns whether `deliverText` succeeded. On a failure nothing was sent, so the batch is queued again. */
  async #trySendByTransport({ agent, runtime, batch }: Dispatch): Promise<boolean> {
    const context = this.#context;
    try {
      await runtime.deliverText?.(context.agents.getRunningSession(agent), formatBatch(batch));
      return true;
    } catch (error) {
      context.log.warn(
        { agent: agent.id, cause: getErrorMessage(error) },
        'runtime transport failed; will paste instead',
      );
      updateDeliveries(context, batch, { handedIn: undefined });
      this.#failedTransports.set(agent.id, agent.launch.tag);
      return false;
    }
  }

  /**
   * Pastes the batch once, and retries Enter until the runtime reports a receipt. Returns whether a receipt arrived.
   */
  async #pasteAndSubmit(dispatch: Dispatch): Promise<boolean> {
    const { agents } = this.#context;
    const { agent, runtime, batch } = dispatch;
    const { submitDelayMs } = runtime;
    const isRaw = isRawBatch(batch);
    const writeBytes = (bytes: string): Promise<void> => writeToPane(agent.launch, bytes, this.#pasteFlagCache);
    // `formatBatch` removes control characters, so the text cannot terminate the bracketed paste.
    const text = formatBatch(batch);
    const escapedText = runtime.escapeInput?.(text, agent.worktree) ?? text;
    await writeBytes(`\x1b[200~${escapedText}\x1b[201~${submitDelayMs ? '' : '\r'}`);
    if (submitDelayMs) {
      // The delay counts from when the runtime has processed the paste, which can be much later under load.
      await pollUntil(async () => {
        const { screen } = await agents.inspectPane(agent, runtime);
        return screen.kind !== 'input' || screen.draft;
      }, PASTE_ECHO_TIMEOUT_MS);
      await delay(submitDelayMs);
      if ((await agents.inspectPane(agent, runtime)).screen.kind === 'input') await writeBytes('\r');
    }
    const expectsReceipt = runtime.hooks && !(isRaw && /^[/!]/.test(text));
    let previousScreenText: string | undefined;
    for (const delayMs of ENTER_RETRY_DELAYS_MS) {
      if (await waitForReceipt(this.#context, dispatch, delayMs)) return true;
      const { screen, cursorLine, attached, text: screenText } = await agents.inspectPane(agent, runtime);
      const activity = agents.table.get(agent.id)?.activity;
      const isBusy = screen.kind !== 'input' || activity === 'working' || activity === 'waiting';
      if (isBusy && isRaw) return false;
      if (isBusy) continue;
      // Enter must never submit a user's draft. A runtime can show a paste as a label or not at all, so an unchanged
      // screen with no attached user also qualifies.
      const showsPastedText = screen.draft && cursorLine.trimEnd().endsWith(text.slice(-SUFFIX_LENGTH));
      const isUnchanged = expectsReceipt && !attached && screenText === previousScreenText;
      if (showsPastedText || isUnchanged) await writeBytes('\r');
      else if (!expectsReceipt) return false;
      previousScreenText = screenText;
    }
    return waitForReceipt(this.#context, dispatch, ENTER_RETRY_DELAYS_MS[0]);
  }
}

/**
 * Marks as delivered each queued message that appears in `prompt`, the text that the runtime of `agent` reported. Uses
 * only stored state, so the receipt can arrive after a supervisor restart.
 */
export function recordReceipt(context: MessagesContext, agent: Agent, prompt: string): void {
  const queued = listPendingDeliveries(context, agent.id).filter(({ delivery }) => delivery.status === 'queued');
  if (queued.length === 0) return;
  const received = filterReceived(queued, prompt, context.runtimes.findRuntime(agent.runtime), agent.worktree);
  if (received.length === 0) return;
  markDelivered(context, received, isSentInline);
  context.holdReasons.delete(agent.id);
}

/** Requeues the messages for `agentId` that the previous supervisor dispatched without receiving a receipt. */
export function retryInterruptedDispatches(context: MessagesContext, agentId: string): void {
  const interrupted = listPendingDeliveries(context, agentId).filter(
    ({ delivery }) => delivery.status === 'queued' && delivery.handedIn && !delivery.unconfirmed,
  );
  // Raw text is not repeated, because it can be a command that has already run.
  const rawDeliveries = interrupted.filter(({ message }) => message.kind === 'raw');
  context.store.transact((transaction) => deleteDeliveries(context, transaction, rawDeliveries));
  updateDeliveries(context, interrupted, { handedIn: undefined });
}

/**
 * Returns the batch that `agentId` can receive now. If delivery is on hold, records the hold reason and returns
 * `undefined`.
 */
function planDispatch(context: MessagesContext, agentId: string): Dispatch | undefined {
  const agent = context.agents.table.get(agentId);
  if (!agent || !hasRuntime(agent) || agent.state !== 'running' || agent.parking || context.stopSignal.aborted) {
    return undefined;
  }
  const queued = listPendingDeliveries(context, agentId).filter(
    ({ delivery }) => delivery.status === 'queued' && delivery.handedIn !== agent.startedAt,
  );
  const runtime = queued.length > 0 ? context.runtimes.findRuntime(agent.runtime) : undefined;
  if (!runtime) return undefined;
  const urgent = queued.filter(({ delivery }) => delivery.urgent);
  const isIdle = agent.activity === 'idle' || (agent.activity === 'unknown' && !runtime.hooks);
  if (urgent.length > 0 && (isIdle || (agent.activity === 'working' && runtime.deliversMidTurn))) {
    return { agent, runtime, batch: selectBatch(urgent) };
  }
  if (isIdle && agent.sessionEnded) setHold(context, agentId, 'session_ended');
  if (!isIdle || agent.sessionEnded) return undefined;
  const limit = agent.limitedUntil ? 'usage_limit' : hasReachedTurnCap(context, agentId) ? 'turn_cap' : undefined;
  // The limits apply to automatic turns, so messages from the operator bypass them.
  const batch = selectBatch(limit ? queued.filter(({ message }) => message.from === OPERATOR) : queued);
  if (batch.length === 0 && limit) setHold(context, agentId, limit);
  return batch.length > 0 ? { agent, runtime, batch } : undefined;
}

async function findInputBlockReason(
  { agents }: MessagesContext,
  { agent, runtime }: Dispatch,
): Promise<HoldReason | undefined> {
  const screen = await agents.inspectInputBox(agent, runtime);
  if (screen.kind === 'input') return screen.draft ? 'draft' : undefined;
  return screen.kind === 'dialog' ? 'dialog' : 'unrecognised';
}

/** Commits the dispatch before the text is sent, so that a later supervisor can match the receipt. */
function recordDispatch(context: MessagesContext, { agent, batch }: Dispatch): void {
  const isExemptFromCap = batch.some(({ message, delivery }) => message.from === OPERATOR || delivery.urgent);
  context.store.transact((transaction) => {
    for (const { delivery } of batch) {
      context.deliveryTable.put(transaction, delivery.id, {
        ...delivery,
        handedIn: agent.startedAt,
        unconfirmed: false,
      });
    }
    if (!isExemptFromCap) recordAutomaticTurn(context, transaction, agent.id);
  });
}

/**
 * Waits for a receipt for `batch`. Returns `false` after `timeoutMs`, and `true` if a receipt arrives, the run ends or
 * the supervisor stops.
 */
async function waitForReceipt(
  { store, stopSignal, agents, deliveryTable }: MessagesContext,
  { agent, batch }: Dispatch,
  timeoutMs: number,
): Promise<boolean> {
  const checkFinished = (): true | undefined => {
    const current = agents.table.get(agent.id);
    const isSameRun = current?.state === 'running' && current.startedAt === agent.startedAt;
    const hasReceipt = batch.some(({ delivery }) => deliveryTable.get(delivery.id)?.status !== 'queued');
    return !isSameRun || hasReceipt || undefined;
  };
  return (await waitForState(store, stopSignal, timeoutMs, checkFinished).catch(() => true)) === true;
}

/**
 * Deletes the messages for which no receipt is expected: raw text, such as a slash command, and prompts for a runtime
 * without hooks. The others stay queued as unconfirmed, and the next briefing includes them.
 */
function recordMissingReceipt(context: MessagesContext, { agent, runtime: { hooks }, batch }: Dispatch): void {
  const completed = batch.filter(({ message }) => message.kind === 'raw' || (message.kind === 'prompt' && !hooks));
  context.store.transact((transaction) => {
    deleteDeliveries(context, transaction, completed);
    for (const { message } of completed) {
      transaction.emit(messageTypedEvent, { message_id: message.id, agent_id: agent.id });
    }
  });
  updateDeliveries(context, batch, { unconfirmed: true });
  if (hooks && completed.length === 0 && !batch[0]?.delivery.urgent) setHold(context, agent.id, 'no_receipt');
}

function isRawBatch(batch: readonly PendingDelivery[]): boolean {
  return batch[0]?.message.kind === 'raw';
}
