// Runs the calls of other machines. A call stays in the store until its outcome is committed, so a crash repeats it.
import type { z } from 'zod';
import type { CommitmentView } from '../../commitments/index.ts';
import { type Call, type Caller, requireAccess } from '../../framework/call.ts';
import { runInBackground } from '../../framework/dependencies.ts';
import { parseInput } from '../../framework/inputs.ts';
import type { BoundOperation } from '../../framework/operation.ts';
import { type Awaitable, KeyedQueue } from '../../util/async.ts';
import { serializeError, ThrumError } from '../../util/errors.ts';
import { truncateText } from '../../util/text.ts';
import type { ClusterContext } from '../context.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { createUnknownMachineError } from '../membership/heartbeats.ts';
import type { Replicator } from '../nats/replicator.ts';
import { findRemoteMember } from '../replication/remote-views.ts';
import { resolveDestination } from './client.ts';
import {
  type EnvelopeBody,
  enqueueEnvelope,
  MAX_OUTCOME_HINT_LENGTH,
  MAX_OUTCOME_NOTE_COUNT,
  MAX_OUTCOME_TEXT_LENGTH,
  recordDeduplicationKey,
} from './envelopes.ts';

const MAX_HOP_COUNT = 5;
/**
 * Matches the operations that run in order. All others run concurrently, because a `wake` can wait for an `offer`, and
 * a `ping` must not wait for a `sleep`.
 */
const ORDERED_OPERATION_PATTERN = /^(wake|sleep|commitment\.|attention\.)/;

/** By operation, the `change` value that it appends to a commitment's history. */
const HISTORY_CHANGES: Readonly<Record<string, string>> = {
  'commitment.probe': 'probe',
  'commitment.transition': 'transition',
  'commitment.deliver': 'delivered',
  'commitment.fail': 'failed',
  'commitment.withdraw': 'withdrawn',
};

/** A procedure that only another machine can call. It is not in the operation registry, so users cannot call it. */
export interface RpcService<Input extends z.ZodObject = z.ZodObject> {
  name: string;
  input: Input;
  routing: 'agent' | 'commitment';
  run(cluster: ClusterState, call: Call, input: z.output<Input>): Awaitable<object>;
}

export interface InboundCall {
  id: string;
  call: EnvelopeBody<'call'>;
  /** The commitment's last history entry, as JSON, when the call first ran. See `findAppliedResult`. */
  after?: string;
}

export function receiveCall(context: ClusterContext, id: string, body: EnvelopeBody<'call'>): void {
  if (context.tables.deduplicationKeys.has(id)) return;
  context.store.transact((transaction) => {
    context.tables.inboundCalls.put(transaction, id, { id, call: body });
    recordDeduplicationKey(context, transaction, id);
  });
}

/** Returns the replicator that runs the stored calls, in order for each agent, commitment or attention item. */
export function createRpcServer(cluster: ClusterState, services: readonly RpcService[]): Replicator {
  const { context } = cluster;
  const queue = new KeyedQueue();
  const startedIds = new Set<string>();
  const startCall = (inbound: InboundCall): void => {
    const { id, call: body } = inbound;
    // Without a session, this machine may not know that the call's target agent or commitment has migrated.
    if (!cluster.session || context.stopSignal.aborted || startedIds.has(id)) return;
    startedIds.add(id);
    const queueKey = ORDERED_OPERATION_PATTERN.test(body.operation) ? String(body.input.id ?? body.input.agent) : id;
    const service = services.find(({ name }) => name === body.operation);
    void runInBackground(context, 'serve a call from another machine', () =>
      queue.run(queueKey, () => serveCall(cluster, inbound, service)),
    ).finally(() => startedIds.delete(id));
  };
  cluster.watchTable(context.tables.inboundCalls, (_id, inbound) => inbound && startCall(inbound));
  return {
    tick: () => context.tables.inboundCalls.list().forEach(startCall),
    flush: () => queue.waitUntilIdle(),
  };
}

async function serveCall(cluster: ClusterState, inbound: InboundCall, service: RpcService | undefined): Promise<void> {
  const { store, tables, operationRegistry, stopSignal } = cluster.context;
  const { id, call: body } = inbound;
  const { operation: name, input, caller, quiet, replyTo, hops } = body;
  const operation = operationRegistry.findOperation(name);
  const { machine = cluster.name, agentId } = resolveDestination(cluster, service ?? operation ?? {}, input);
  if (cluster.listOtherMachines().includes(machine) && hops < MAX_HOP_COUNT) {
    return store.transact((transaction) => {
      tables.inboundCalls.delete(transaction, id);
      enqueueEnvelope(cluster, transaction, machine, { ...body, hops: hops + 1 }, { id, agentId });
      // If the target migrates back to this machine, the call is forwarded here again and must not count as a
      // duplicate.
      tables.deduplicationKeys.delete(transaction, id);
    });
  }
  const progressTexts: string[] = [];
  const call: Call = {
    caller: buildRemoteCaller(cluster, caller),
    signal: stopSignal,
    report: (text) => void progressTexts.push(truncateText(text, MAX_OUTCOME_TEXT_LENGTH)),
  };
  const result = await captureResult(() => {
    requireRunnable(cluster, machine, body);
    if (service) return service.run(cluster, call, parseInput(name, service.input, input));
    return runOperation(cluster.context, call, operation, inbound);
  });
  // The shutdown may have caused the error, so the call stays stored and runs again after the next start.
  if (result.error && stopSignal.aborted) return;
  const notes = progressTexts.slice(-MAX_OUTCOME_NOTE_COUNT);
  store.transact((transaction) => {
    tables.inboundCalls.delete(transaction, id);
    const outcome = { kind: 'outcome', call: id, operation: name, caller, quiet, notes, ...result } as const;
    enqueueEnvelope(cluster, transaction, replyTo, outcome);
  });
}

async function captureResult(task: () => unknown): Promise<Pick<EnvelopeBody<'outcome'>, 'output' | 'error'>> {
  try {
    return { output: (await task()) as Record<string, unknown> };
  } catch (error) {
    const { code, message, hint } = serializeError(error);
    return {
      error: {
        code,
        message: truncateText(message, MAX_OUTCOME_TEXT_LENGTH),
        hint: truncateText(hint, MAX_OUTCOME_HINT_LENGTH),
      },
    };
  }
}

/** Throws unless `destination` is this machine and the call has not expired. */
function requireRunnable(cluster: ClusterState, destination: string, body: EnvelopeBody<'call'>): void {
  const { operation, hops, expiresAt } = body;
  if (cluster.listOtherMachines().includes(destination)) {
    const message = `The call "${operation}" was forwarded ${hops} times because its target agent or commitment kept migrating; the limit is ${MAX_HOP_COUNT}.`;
    throw new ThrumError('conflict', message, 'Run the command again.');
  }
  if (destination !== cluster.name) throw createUnknownMachineError(destination);
  const overdueMs = expiresAt ? cluster.heartbeats.getServerTimeMs() - expiresAt : 0;
  if (overdueMs <= 0) return;
  const message = `The call "${operation}" reached machine "${cluster.name}" ${Math.ceil(overdueMs)} ms after it expired, and was not run.`;
  throw new ThrumError('expired', message, 'Run the command again.');
}

function runOperation(
  context: ClusterContext,
  call: Call,
  operation: BoundOperation | undefined,
  { id, call: body }: InboundCall,
): unknown {
  if (!operation?.routing) {
    const message = `The operation "${body.operation}" cannot be called from another machine.`;
    throw new ThrumError('forbidden', message, 'Run the command on the machine where it should take effect.');
  }
  requireAccess(call, operation.access, operation.name);
  // The key makes `commitment.add` idempotent, so a repetition after a crash returns the same commitment.
  const rawInput = operation.name === 'commitment.add' ? { ...body.input, key: body.input.key ?? id } : body.input;
  return findAppliedResult(context, id) ?? operation.run(call, parseInput(operation.name, operation.input, rawInput));
}

/**
 * Returns the commitment if the call `id` has already changed it, which happens after a crash between the change and its
 * outcome. On the first run of the call, stores the end of the commitment's history for that comparison.
 */
function findAppliedResult({ store, tables, commitments }: ClusterContext, id: string): CommitmentView | undefined {
  const inbound = tables.inboundCalls.get(id);
  const expectedChange = inbound && HISTORY_CHANGES[inbound.call.operation];
  const commitment = expectedChange && commitments.findCommitment(String(inbound.call.input.id));
  if (!commitment) return undefined;
  const serializedHistory = commitment.history.map((entry) => JSON.stringify(entry));
  if (inbound.after === undefined) {
    const after = serializedHistory.at(-1) ?? '';
    store.transact((transaction) => tables.inboundCalls.put(transaction, id, { ...inbound, after }));
    return undefined;
  }
  const actor = inbound.call.caller ?? 'operator';
  const laterEntries = commitment.history.slice(serializedHistory.lastIndexOf(inbound.after) + 1);
  const isApplied = laterEntries.some(({ by, change }) => change === expectedChange && by === actor);
  return isApplied ? commitments.buildCommitmentView(commitment) : undefined;
}

/** Returns a caller with no environment. An agent's role comes from this machine's records, never from the call. */
function buildRemoteCaller(cluster: ClusterState, agentId: string | null): Caller {
  const { agents, root } = cluster.context;
  if (agentId === null) return { kind: 'operator', agentId: undefined, cwd: root, env: undefined };
  const role = (findRemoteMember(cluster, agentId) ?? agents.table.get(agentId))?.role ?? 'agent';
  return { kind: 'agent', agentId, role, cwd: root, env: undefined };
}
