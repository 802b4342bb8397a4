// Updates an agent's record to match the observed state of its pane and process.
import { runInBackground } from '../framework/dependencies.ts';
import { ThrumError } from '../util/errors.ts';
import type { AgentsContext } from './context.ts';
import { readExitStatus, removeLaunchDirectory } from './launch-files.ts';
import type { AgentLock } from './locks.ts';
import { observeLaunch, readPaneTail, terminateLaunch } from './pane.ts';
import { finishPark } from './park.ts';
import { type Agent, hasPane, hasRuntime, isTurnUnfinished, type LaunchedAgent } from './record.ts';
import { classifyExit, type ExitEvent } from './reducer.ts';
import { dispatchAction, requireAgent, requireLockedAgent, type TransactionWriter } from './registry.ts';

/**
 * Records the exit of the agent of `lock` if its process has ended, completes an interrupted park, and returns the
 * current record. `exitTimeMs` is the assumed time of the exit, which is in the past if the exit is detected at
 * supervisor start.
 */
export async function reconcileAgent(
  context: AgentsContext,
  lock: AgentLock,
  exitTimeMs = context.clock.now(),
): Promise<Agent> {
  const storedAgent = requireLockedAgent(context, lock);
  if (!hasPane(storedAgent)) return storedAgent;
  const { isAlive, pane, launch } = await observeLaunch(context, storedAgent.launch);
  const session = pane?.ownsSession ? pane.session : storedAgent.session;
  if (launch !== storedAgent.launch || session !== storedAgent.session)
    dispatchAction(context, storedAgent.id, { type: 'recordPane', session, launch });
  const agent = { ...requireLockedAgent(context, lock), launch };
  if (isAlive) return agent.parking ? finishPark(context, lock, agent.parking) : agent;

  await runInBackground(context, `capture the snapshot of ${agent.id}`, () => context.snapshots.captureSnapshot(agent));
  const exitStatus = readExitStatus(context, launch.tag);
  const event = classifyExit({
    state: agent.state,
    wasAnnounced: agent.parking !== null || agent.sessionEnded,
    hasPane: pane !== undefined,
    exitStatus,
    hasFinalSnapshot: context.snapshots.isFinalSnapshot(agent, exitTimeMs),
    canRetry: launch.retry !== undefined,
  });
  if (event === 'park') {
    await saveAfterExit(context, agent, 'parked');
    return finishPark(context, lock, agent.parking ?? 'self', agent);
  }
  const failure = agent.state === 'created' ? null : await describeExit(agent, pane !== undefined, exitStatus);
  return recordExit(context, agent, event, failure);
}

/**
 * Reconciles the agent of `lock` and returns it. Throws `no_tmux_session` unless it has a runtime in tmux.
 * `outsideTmuxHint` is the error's hint if the agent runs outside tmux.
 */
export async function requireRuntimeSession(
  context: AgentsContext,
  lock: AgentLock,
  outsideTmuxHint = 'Outside tmux, write the snapshot and run `thrum session end`.',
): Promise<LaunchedAgent> {
  const agent = await reconcileAgent(context, lock);
  if (hasRuntime(agent)) return agent;
  const { description, hint } =
    agent.state === 'running'
      ? { description: 'runs outside tmux', hint: outsideTmuxHint }
      : describeStoppedAgent(agent);
  throw new ThrumError(
    'no_tmux_session',
    `Agent "${agent.id}" ${description}; expected a runtime in a tmux session. Nothing was changed.`,
    hint,
  );
}

/** Returns the parts of an error about an agent that is not running. `description` follows the agent's name. */
export function describeStoppedAgent({ id, state, wakeQueuedAt }: Agent): { description: string; hint: string } {
  if (wakeQueuedAt)
    return { description: 'is queued', hint: 'The agent starts when fewer than maxRunning agents are running.' };
  return { description: `is ${state}`, hint: `\`thrum wake ${id}\` starts the agent.` };
}

/** Reconciles the agent of `lock` and returns it. Throws `agent_live`, naming `action`, if it has a runtime. */
export async function requireStopped(context: AgentsContext, lock: AgentLock, action: string): Promise<Agent> {
  const agent = await reconcileAgent(context, lock);
  if (!hasRuntime(agent)) return agent;
  const { id, launch } = agent;
  throw new ThrumError(
    'agent_live',
    `${action} requires a stopped agent, but "${id}" is running with pid ${launch.process?.pid}.`,
    `Park the agent first with \`thrum sleep ${id}\`, or without a snapshot with \`thrum tmux kill ${id}\`.`,
  );
}

/** Closes the pane of a crashed agent that will not be restarted, and commits `state` together with `addWrites`. */
export async function abandonCrashedAgent(
  context: AgentsContext,
  lock: AgentLock,
  state: 'lost' | 'failed',
  failure: string,
  addWrites?: TransactionWriter,
): Promise<void> {
  const { id, launch } = requireLockedAgent(context, lock);
  if (launch) await terminateLaunch(context, launch);
  dispatchAction(
    context,
    id,
    { type: 'abandonLaunch', event: state === 'lost' ? 'vanish' : 'fail', failure },
    addWrites,
  );
}

async function recordExit(
  context: AgentsContext,
  agent: LaunchedAgent,
  event: ExitEvent,
  failure: string | null,
): Promise<Agent> {
  const { id, launch } = agent;
  const hasRun = agent.state !== 'created';
  // A crash is recorded before the work is saved. Any other exit saves the work first, because whoever ended the
  // session may delete the worktree next.
  if (hasRun && event !== 'crash') await saveAfterExit(context, agent, 'ended');
  const { state } = dispatchAction(context, id, {
    type: 'recordExit',
    event,
    failure,
    interrupted: isTurnUnfinished(agent),
  });
  // The pane of a crashed agent is kept, so that its output can be read and a restart does not detach the user.
  const keepPane = state === 'crashed';
  await terminateLaunch(context, launch, { keepPane });
  if (hasRun && event === 'crash') await saveAfterExit(context, agent, 'ended');
  removeLaunchDirectory(context, launch.tag);
  return keepPane ? requireAgent(context, id) : dispatchAction(context, id, { type: 'recordCleanup' });
}

function saveAfterExit(context: AgentsContext, agent: Agent, trigger: 'parked' | 'ended'): Promise<void> {
  return runInBackground(context, `save ${agent.id}'s work`, () =>
    context.snapshots.saveAgentState(agent, trigger, { isProvisional: true }),
  );
}

async function describeExit(agent: Agent, paneExists: boolean, exitStatus: number | undefined): Promise<string> {
  if (!paneExists) return 'Its tmux session went away.';
  const outcome = exitStatus === undefined ? 'was killed' : `exited with status ${exitStatus}`;
  const paneTail = await readPaneTail(agent);
  return `The runtime ${outcome}.${paneTail ? `\nThe last lines of its pane are:\n${paneTail}` : ''}`;
}
