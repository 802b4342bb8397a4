// Keeps attention items in sync with the agents: failed and lost agents, open dialogs, failed turns and held mail.
import type { Agent } from '../agents/index.ts';
import { messageHeldEvent } from '../messages/index.ts';
import type { TurnEnd } from '../runtimes/index.ts';
import { formatSingleLine } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import { commitItemResolution, resolveItem } from './attention.ts';
import type { Incident, NotificationsContext, TransactionWriter } from './context.ts';
import { emitNotification } from './routing.ts';

/** Returns the key of the item that asks the user whether to wake the agent `agentId`. */
export function getAgentItemKey(agentId: string): string {
  return `agent:${agentId}`;
}

export function getDialogItemKey(agentId: string): string {
  return `dialog:${agentId}`;
}

export function isAtDialog({ state, activity }: Agent): boolean {
  return (state === 'running' || state === 'starting') && activity === 'waiting';
}

export function hasIncident({ incidentTable }: NotificationsContext, agentId: string): boolean {
  return incidentTable.has(agentId);
}

/** Reconciles the items of every known agent, and subscribes to later changes. */
export function startAgentAlerts(context: NotificationsContext): void {
  const { store, agents, incidentTable } = context;
  for (const id of new Set([...agents.table.listIds(), ...incidentTable.listIds()])) reconcileAgentItems(context, id);
  agents.table.subscribe((id) => reconcileAgentItems(context, id));
  store.subscribeToEvent(messageHeldEvent, ({ agent_id: agent, reason, detail }) => {
    // A mail loop reaches the turn limit repeatedly, so a `capped` item stays until the user dismisses it.
    const key = `${reason === 'turn_cap' ? 'capped' : 'held'}:${agent}`;
    if (context.attentionTable.has(key)) return;
    emitNotification(context, { kind: 'notice', key, text: `Mail for ${agent} is held: ${detail ?? reason}.`, agent });
  });
}

export function raiseDueIncidents(context: NotificationsContext): void {
  for (const incident of context.incidentTable.list()) if (!incident.raised) raiseIncidentIfDue(context, incident);
}

/**
 * Raises an attention item if the turn failed, because an agent without an API key or credit otherwise appears idle. A
 * usage limit raises no item: the team module displays the limit, and resumes the agent when the limit resets.
 */
export function handleTurnEnd(context: NotificationsContext, agentId: string, { error, limit }: TurnEnd): void {
  if (error === 'interrupted') return;
  const key = `error:${agentId}`;
  if (error === undefined || limit) commitItemResolution(context, key, 'mended');
  else if (!context.attentionTable.has(key)) {
    const cause = formatSingleLine(context.maskCredentials(error), 300);
    const text = `${agentId}'s turn failed: ${cause}\nLook with \`thrum tmux connect ${agentId}\`.`;
    emitNotification(context, { kind: 'notice', key, text, agent: agentId });
  }
}

function reconcileAgentItems(context: NotificationsContext, id: string): void {
  const { store, incidentTable } = context;
  const agent = context.agents.table.get(id);
  const condition = agent && describeCondition(agent);
  const previousCondition = incidentTable.get(id)?.what;
  const isActive = agent?.state === 'starting' || agent?.state === 'running';
  store.transact((transaction) => {
    if (!agent || isActive) resolveItem(context, transaction, getAgentItemKey(id), 'mended');
    if (!agent || agent.activity === 'working') resolveItem(context, transaction, `held:${id}`, 'mended');
    if (!agent) resolveItem(context, transaction, `error:${id}`, 'mended');
  });
  if (condition === previousCondition) return;
  const incident = condition && { agent: id, what: condition, since: getTimestamp(context.clock), raised: false };
  store.transact((transaction) => {
    resolveItem(context, transaction, getDialogItemKey(id), 'mended');
    if (incident) incidentTable.put(transaction, id, incident);
    else incidentTable.delete(transaction, id);
  });
  if (incident) raiseIncidentIfDue(context, incident);
}

/** Returns a string that identifies the abnormal condition of `agent` in its current run, if it has one. */
function describeCondition(agent: Agent): string | undefined {
  const { state, waitingFor, startedAt } = agent;
  if (state === 'failed' || state === 'lost') return `${state} ${startedAt}`;
  return isAtDialog(agent) ? `dialog ${startedAt} ${waitingFor}` : undefined;
}

/**
 * Raises the attention item for `incident`: immediately for a failed or lost agent, and after `voice.dialogAfter` for
 * an open dialog.
 */
function raiseIncidentIfDue(context: NotificationsContext, incident: Incident): void {
  const agent = context.agents.table.get(incident.agent);
  if (!agent || describeCondition(agent) !== incident.what) return;
  const { id, state, failure, waitingFor } = agent;
  const markRaised: TransactionWriter = (transaction) =>
    context.incidentTable.put(transaction, id, { ...incident, raised: true });
  if (state === 'failed' || state === 'lost') {
    const cause = failure ? ` ${formatSingleLine(failure.split('\n')[0] ?? '')}` : '';
    const text = `${id} ${state === 'lost' ? 'has lost its session' : 'has failed'}.${cause} Wake it?`;
    const key = getAgentItemKey(id);
    emitNotification(context, { kind: 'agent', key, text, agent: id, answers: ['wake', 'leave'] }, markRaised);
  } else if (context.clock.now() - Date.parse(incident.since) >= context.config.current.voice.dialogAfter) {
    const text = `${id} is stopped at a dialog: ${waitingFor}`;
    const key = getDialogItemKey(id);
    emitNotification(context, { kind: 'dialog', key, text, agent: id, answers: ['approve', 'deny'] }, markRaised);
  }
}
