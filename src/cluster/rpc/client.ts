// Runs operations on other machines. A call is stored before it is sent, so it survives a crash or an offline peer.
import { type Call, QueuedError } from '../../framework/call.ts';
import type { OperationSpec } from '../../framework/operation.ts';
import { THRUM } from '../../messages/index.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import type { Transaction } from '../../store/transaction.ts';
import { awaitWithTimeout } from '../../util/async.ts';
import { isDiskFull } from '../../util/disk.ts';
import { deserializeError, type ErrorBody, ThrumError } from '../../util/errors.ts';
import { generateId } from '../../util/ids.ts';
import { quoteLines, sanitizeText } from '../../util/text.ts';
import { formatTimestamp, MINUTE, parseDuration, SECOND } from '../../util/time.ts';
import { getTimeZone, parseTimeExpression } from '../../util/time-expression.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { createUnknownMachineError } from '../membership/heartbeats.ts';
import { findAgentOwner, findRemoteCommitment } from '../replication/remote-views.ts';
import { type EnvelopeBody, enqueueEnvelope } from './envelopes.ts';

const DEFAULT_CALL_TIMEOUT_MS = 30 * SECOND;
const WAKE_TIMEOUT_MS = 30 * MINUTE;
const DEFAULT_SLEEP_TIMEOUT_MS = 2 * MINUTE;
/** An answer to a permission dialog expires quickly, because a delayed answer could apply to a different dialog. */
const DIALOG_ANSWER_TTL_MS = 5 * SECOND;
const POLL_INTERVAL_MS = 100;
/** The values of `due` and `until` that mean the same on every machine. */
const ABSOLUTE_TIME_PATTERN = /^(none|(message|mail)s?|\d{4}-\S+T\S+(Z|[+-]\d\d:\d\d))$/i;

type JsonObject = Record<string, unknown>;

export interface RpcRequest {
  machine: string;
  operation: string;
  input: JsonObject;
  /** The call's target agent. If the agent migrates, its new machine consumes the call from the queue. */
  agentId?: string | null | undefined;
  /** If true, the caller is not notified of a late failure, and the call is not repeated if NATS loses it. */
  isQuiet?: boolean;
  /** The time after which the receiver rejects the call, for a call that would be harmful if it ran late. */
  ttlMs?: number;
  /** The time to wait for the outcome while the machine is online. */
  timeoutMs?: number;
  /** The hint of the `QueuedError` that is thrown if the machine does not respond. */
  queuedHint?: string | undefined;
}

/**
 * Returns the machine on which the operation `name` must run for the unvalidated `input`. If the result has no
 * `machine`, the operation runs locally.
 */
export function resolveDestination(
  cluster: ClusterState,
  { name, routing }: Partial<Pick<OperationSpec, 'name' | 'routing'>>,
  input: JsonObject,
): { machine?: string | undefined; agentId?: string | null } {
  if (routing === 'commitment') {
    const commitment = findRemoteCommitment(cluster, String(input.id));
    return commitment ? { machine: commitment.machine, agentId: commitment.agent } : {};
  }
  if (routing !== 'agent') return {};
  if (name === 'wake' && typeof input.on === 'string') return { machine: input.on };
  const agentId = agentNameSchema.safeParse(input.agent).data;
  if (agentId === undefined || cluster.context.agents.table.has(agentId)) return {};
  return { machine: findAgentOwner(cluster, agentId), agentId };
}

export class RpcClient {
  readonly #cluster: ClusterState;
  /** By idempotency key, the resolver of each call whose caller is still waiting. */
  readonly #outcomeResolvers = new Map<string, (outcome: EnvelopeBody<'outcome'>) => void>();

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
  }

  /**
   * Runs `operation` on the machine that owns the target agent or commitment. Returns `undefined` for a local target.
   */
  forwardCall(call: Call, operation: OperationSpec, rawInput: JsonObject): Promise<unknown> | undefined {
    const { machine, agentId } = resolveDestination(this.#cluster, operation, rawInput);
    if (machine === undefined || machine === this.#cluster.name) return undefined;
    return this.#runRemoteOperation(call, { machine, operation: operation.name, input: rawInput, agentId });
  }

  /** Adds `request` to the outbox under the idempotency key `id`. `callerAgentId` is `null` for the operator. */
  enqueueCall(transaction: Transaction, request: RpcRequest, callerAgentId: string | null, id = generateId(16)): void {
    const { context, heartbeats, name } = this.#cluster;
    const { machine, operation, input, agentId, isQuiet = false, ttlMs } = request;
    const expiresAt = ttlMs && heartbeats.getServerTimeMs() + ttlMs;
    const fields = { operation, input, caller: callerAgentId, quiet: isQuiet, replyTo: name, hops: 0, expiresAt };
    const outbound = enqueueEnvelope(this.#cluster, transaction, machine, { kind: 'call', ...fields }, { id, agentId });
    if (!isQuiet) context.tables.pendingCalls.put(transaction, id, outbound);
  }

  /** Sends `request` and returns its output. Throws `QueuedError` if the machine is offline or the wait times out. */
  async callMachine(call: Call, request: RpcRequest): Promise<JsonObject> {
    const { context, connection, heartbeats } = this.#cluster;
    const { machine, timeoutMs = DEFAULT_CALL_TIMEOUT_MS, ttlMs = 0, queuedHint } = request;
    const id = generateId(16);
    const startMs = performance.now();
    const pendingOutcome = new Promise<EnvelopeBody<'outcome'>>((resolve) => this.#outcomeResolvers.set(id, resolve));
    const shouldWait = (): boolean => {
      const elapsedMs = performance.now() - startMs;
      // A call with a TTL is awaited until it expires, so that it cannot run after its failure was reported.
      return (heartbeats.isOnline(machine) || elapsedMs < ttlMs) && elapsedMs < timeoutMs && !call.signal.aborted;
    };
    try {
      const callerAgentId = call.caller.kind === 'agent' ? (call.caller.agentId ?? null) : null;
      context.store.transact((transaction) => this.enqueueCall(transaction, request, callerAgentId, id));
      await connection.waitForFirstAttempt();
      let outcome: EnvelopeBody<'outcome'> | undefined;
      while (!outcome && shouldWait()) {
        outcome = await awaitWithTimeout(POLL_INTERVAL_MS, pendingOutcome);
        // Receiving an outcome involves commits, so on a full disk it may never arrive.
        if (isDiskFull(context.stateDirectory)) break;
      }
      if (!outcome) throw new QueuedError(machine, id, queuedHint);
      for (const progressText of outcome.notes) call.report(`${machine}: ${progressText}`);
      if (outcome.error) throw deserializeError({ ...outcome.error, machine } as ErrorBody);
      return { machine, ...sanitizeOutput(outcome.output ?? {}) };
    } finally {
      this.#outcomeResolvers.delete(id);
    }
  }

  /** Passes `outcome` to the waiting caller. A caller that already received `queued` is notified only of a failure. */
  receiveOutcome(origin: string, outcome: EnvelopeBody<'outcome'>): void {
    const { store, tables, messages, notifications } = this.#cluster.context;
    const { call: id, error, caller, operation } = outcome;
    const resolveOutcome = this.#outcomeResolvers.get(id);
    resolveOutcome?.(outcome);
    // A duplicate outcome, or one for a call that this machine never made, has no row.
    if (!tables.pendingCalls.has(id)) return;
    const deletePendingCall = (transaction: Transaction): void => tables.pendingCalls.delete(transaction, id);
    if (!error || resolveOutcome) return void store.transact(deletePendingCall);
    const text = `The queued \`thrum ${sanitizeText(operation).replaceAll('.', ' ')}\` failed on ${origin}:\n${quoteLines(error.message)}`;
    if (!caller)
      return void notifications.emitNotification({ kind: 'notice', key: `outcome:${id}`, text }, deletePendingCall);
    store.transact((transaction) => {
      deletePendingCall(transaction);
      messages.enqueueMessage(transaction, { kind: 'mail', from: THRUM, to: caller, recipients: [caller], body: text });
    });
  }

  async #runRemoteOperation(call: Call, request: RpcRequest): Promise<unknown> {
    const cluster = this.#cluster;
    const { machine, operation, agentId } = request;
    await cluster.connection.waitForFirstAttempt();
    if (!cluster.listOtherMachines().includes(machine)) throw createUnknownMachineError(machine);
    if (operation === 'ping') {
      const output = await this.#callIfOnline(call, request);
      return output ?? { agent_id: agentId, running: false, state: 'unknown', machine, reachable: false };
    }
    if (operation === 'approve' || operation === 'deny') {
      const output = await this.#callIfOnline(call, { ...request, ttlMs: DIALOG_ANSWER_TTL_MS });
      if (output) return output;
      const message = `Cannot answer the dialog of agent "${agentId}": its machine "${machine}" is offline.`;
      throw new ThrumError('owner_away', message, `Check the dialog again when ${machine} is online.`);
    }
    const input = await resolveRelativeTimes(call, request.input, cluster.context.clock.now());
    const queuedHint =
      operation === 'wake' && agentId
        ? `The agent wakes there when that machine reconnects. To wake it here now, run \`thrum wake ${agentId} --on ${cluster.name}\`.`
        : undefined;
    return this.callMachine(call, { ...request, input, queuedHint, timeoutMs: getCallTimeoutMs(request) });
  }

  /** Runs a call whose late outcome would be useless. Returns `undefined` if the machine does not respond. */
  async #callIfOnline(call: Call, request: RpcRequest): Promise<JsonObject | undefined> {
    if (!this.#cluster.heartbeats.isOnline(request.machine)) return undefined;
    return this.callMachine(call, { ...request, isQuiet: true }).catch(ignoreQueuedError);
  }
}

/** Rethrows `error` unless it is a `QueuedError`. */
export function ignoreQueuedError(error: unknown): undefined {
  if (!(error instanceof QueuedError)) throw error;
}

function getCallTimeoutMs({ operation, input }: RpcRequest): number {
  if (operation === 'wake') return WAKE_TIMEOUT_MS;
  if (operation !== 'sleep') return DEFAULT_CALL_TIMEOUT_MS;
  return DEFAULT_CALL_TIMEOUT_MS + (parseDuration(String(input.timeout)) ?? DEFAULT_SLEEP_TIMEOUT_MS);
}

/** Replaces control characters, and clears `worktree` and `pid`, which a local script must not act on. */
function sanitizeOutput(output: JsonObject): JsonObject {
  const sanitized = JSON.parse(JSON.stringify(output), (_key, value) =>
    typeof value === 'string' ? sanitizeText(value) : value,
  );
  return 'worktree' in sanitized ? { ...sanitized, worktree: '', pid: null } : sanitized;
}

/** Converts values such as "2h" and "9am" in `rawInput` to timestamps, using `nowMs` and the caller's time zone. */
async function resolveRelativeTimes({ caller }: Call, rawInput: JsonObject, nowMs: number): Promise<JsonObject> {
  const input = { ...rawInput };
  for (const key of ['due', 'until']) {
    const text = rawInput[key];
    if (typeof text !== 'string' || ABSOLUTE_TIME_PATTERN.test(text.trim())) continue;
    input[key] = formatTimestamp(await parseTimeExpression(text, getTimeZone(caller.env), nowMs));
  }
  return input;
}
