import { z } from 'zod';
import { agentRemovedEvent, agentSleepEvent, agentStatusEvent, agentWakeEvent } from '../../agents/index.ts';
import { emitCommitmentEvent } from '../../commitments/index.ts';
import { runInBackground } from '../../framework/dependencies.ts';
import { formatIssues } from '../../framework/inputs.ts';
import { attentionListedEvent, attentionRaisedEvent, attentionSettledEvent } from '../../notifications/index.ts';
import type { Transaction } from '../../store/transaction.ts';
import { machineNameSchema } from '../config.ts';
import type { ClusterState } from '../membership/cluster-state.ts';
import { hasFinishedJoining } from '../membership/heartbeats.ts';
import type { JoinedCluster, Replicator } from '../nats/replicator.ts';
import type { NatsSession } from '../nats/session.ts';
import { type RemoteRow, ROW_SCHEMAS, type RowKind, type RowTypes } from './schemas.ts';

const publishedRowSchema = z.object({ origin: z.string(), row: z.unknown() });

/** Stores the rows that other machines publish, and emits their changes on the local feed. */
export class RowSubscriber implements Replicator {
  readonly #cluster: ClusterState;
  /** By `<machine>.<kind>.<id>`, the received values that are not yet stored. `undefined` is a deletion. */
  readonly #receivedValues = new Map<string, unknown>();

  constructor(cluster: ClusterState) {
    this.#cluster = cluster;
  }

  onConnect(session: NatsSession): void {
    const { context, name: localName } = this.#cluster;
    const { stateBucket } = session;
    stateBucket.watch('row.', (key, { value }) => {
      if (!key.startsWith(`row.${localName}.`)) this.#bufferValue(key.slice('row.'.length), value);
    });
    // NATS may have lost its data, so a missing key means a deletion only once its machine has published all rows.
    const reconciledMachines = new Set<string>();
    stateBucket.watch('machine.', (key, { value }) => {
      const name = key.slice('machine.'.length);
      if (reconciledMachines.has(name) || (value !== undefined && !hasFinishedJoining(session, name))) return;
      reconciledMachines.add(name);
      for (const id of context.tables.remoteRows.listIds())
        if (id.startsWith(`${name}.`) && stateBucket.getValue(`row.${id}`) === undefined)
          this.#bufferValue(id, undefined);
    });
    this.storeReceivedRows();
  }

  tick(): void {
    this.storeReceivedRows();
  }

  /** Validates the buffered values, and stores those that changed in one commit. */
  storeReceivedRows(): void {
    if (this.#receivedValues.size === 0 || this.#cluster.leaveSignal.aborted) return;
    const { store, tables, commitments } = this.#cluster.context;
    const closedCommitments: RowTypes['commitment'][] = [];
    const writes: ((transaction: Transaction) => void)[] = [];
    for (const [id, value] of this.#receivedValues) {
      const previous = tables.remoteRows.get(id);
      const received = value === undefined ? undefined : parseRemoteRow(this.#cluster, id, value);
      if (value !== undefined && !received) continue;
      const closed = received?.kind === 'commitment' && received.row?.status !== 'pending' ? received.row : null;
      const stored = received && closed ? { ...received, row: null } : received;
      if (JSON.stringify(stored) === JSON.stringify(previous)) continue;
      // During a migration both machines have the commitment, and either can close it. Closing is final.
      if (closed && commitments.storedCommitments.has(closed.id))
        store.transact((transaction) => commitments.adoptCommitments(transaction, [closed]));
      else if (closed) closedCommitments.push(closed);
      writes.push((transaction) => {
        if (stored) tables.remoteRows.put(transaction, id, stored);
        else tables.remoteRows.delete(transaction, id);
        emitRowEvents(transaction, previous, received);
      });
    }
    commitments.archiveCommitments(closedCommitments);
    store.transact((transaction) => {
      for (const write of writes) write(transaction);
    });
    this.#receivedValues.clear();
  }

  #bufferValue(id: string, value: unknown): void {
    if (this.#receivedValues.size === 0)
      setImmediate(() => runInBackground(this.#cluster.context, 'store remote rows', () => this.storeReceivedRows()));
    this.#receivedValues.set(id, value);
  }
}

/** Validates `value`, published under `row.<rowKey>`. Rejects the record and returns `undefined` if it is invalid. */
export function parseRemoteRow(cluster: JoinedCluster, rowKey: string, value: unknown): RemoteRow | undefined {
  const [machine = '', kind = '', id, ...extraSegments] = rowKey.split('.');
  const rejectRow = (reason: string): undefined => void cluster.rejectRecord(`row.${rowKey}`, reason);
  const published = publishedRowSchema.safeParse(value).data;
  if (!published) return rejectRow('expected an object with the keys origin and row');
  if (!Object.hasOwn(ROW_SCHEMAS, kind) || extraSegments.length > 0 || !machineNameSchema.safeParse(machine).success)
    return rejectRow('expected a key of the form row.<machine>.<kind>.<id>');
  if (published.origin !== machine)
    return rejectRow(`the origin field differs from the machine name in the key; expected "${machine}"`);
  const { data: row, error } = ROW_SCHEMAS[kind as RowKind].safeParse(published.row);
  if (!row) return rejectRow(formatIssues(error));
  const rowId = 'id' in row ? row.id : row.agent_id;
  if (rowId !== id) return rejectRow(`the row's id is "${rowId}"; expected "${id}"`);
  return { machine, kind, row } as RemoteRow;
}

/** Emits the feed events for a changed row. Events derive from validated rows, so a peer cannot inject one. */
function emitRowEvents(
  transaction: Transaction,
  previous: RemoteRow | undefined,
  current: RemoteRow | undefined,
): void {
  const { kind, machine } = (current ?? previous) as RemoteRow;
  const emitEvents = { agent: emitAgentEvents, commitment: emitCommitmentChange, item: emitItemEvent }[kind];
  emitEvents(transaction, machine, previous?.row as never, current?.row as never);
}

function emitAgentEvents(
  transaction: Transaction,
  machine: string,
  previous: RowTypes['agent'] | undefined,
  current: RowTypes['agent'] | undefined,
): void {
  if (!current) return void (previous && transaction.emit(agentRemovedEvent, { agent_id: previous.agent_id, machine }));
  const { agent_id, state, parked_by } = current;
  const isLive = (row: RowTypes['agent']): boolean => row.state === 'starting' || row.state === 'running';
  if (previous && !isLive(previous) && isLive(current))
    transaction.emit(agentWakeEvent, { agent_id, by: 'machine', machine });
  if (previous && previous.state !== state && state === 'asleep')
    transaction.emit(agentSleepEvent, { agent_id, parked_by, machine });
  const { activity, status, intent, waiting_for, limited_until } = current;
  const reported = { agent_id, state, activity, status, intent, waiting_for, limited_until };
  const reportedKeys = Object.keys(reported) as (keyof typeof reported)[];
  if (!previous || reportedKeys.some((key) => previous[key] !== reported[key]))
    transaction.emit(agentStatusEvent, { ...reported, machine });
}

function emitCommitmentChange(
  transaction: Transaction,
  machine: string,
  previous: RowTypes['commitment'] | undefined,
  current: RowTypes['commitment'] | undefined,
): void {
  if (!current) return;
  const updateType = previous?.lastProbe?.at === current.lastProbe?.at ? 'changed' : 'probed';
  const pendingType = previous ? updateType : 'created';
  emitCommitmentEvent(transaction, current.status === 'pending' ? pendingType : current.status, current, machine);
}

function emitItemEvent(
  transaction: Transaction,
  machine: string,
  previous: RowTypes['item'] | undefined,
  current: RowTypes['item'] | undefined,
): void {
  if (previous && !current)
    transaction.emit(attentionSettledEvent, { id: previous.id, kind: previous.kind, how: 'on its machine', machine });
  if (previous || !current) return;
  const { posts: _, ...item } = current;
  transaction.emit(item.kind === 'result' ? attentionListedEvent : attentionRaisedEvent, { ...item, machine });
}
