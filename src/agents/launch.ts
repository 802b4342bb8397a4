// Starts a runtime, or an empty session, in a tmux pane.
import { type Call, getActorName } from '../framework/call.ts';
import { getPermissionArgs, type Runtime, requireProgram } from '../runtimes/index.ts';
import { getAgentDirectory, getRestartFilePath } from '../snapshots/index.ts';
import { type Environment, HOME_VARIABLE, LAUNCH_ID_VARIABLE } from '../util/environment.ts';
import { serializeError } from '../util/errors.ts';
import { ensurePrivateDirectory } from '../util/files.ts';
import { generateId } from '../util/ids.ts';
import { getTimestamp } from '../util/time.ts';
import type { AgentsContext } from './context.ts';
import { getEnvironment, recordEnvironment } from './environment.ts';
import { agentRestartEvent, agentResumeFailedEvent, agentWakeEvent } from './events.ts';
import { getLaunchId } from './identity.ts';
import {
  ensureLivenessFifo,
  getBinDirectory,
  getLaunchDirectory,
  removeLaunchDirectory,
  writeLauncherScript,
} from './launch-files.ts';
import type { AgentLock } from './locks.ts';
import { bindLaunchToPane, terminateLaunch } from './pane.ts';
import { openPane, type PaneTarget, resolvePaneTarget } from './pane-target.ts';
import { parkAgent } from './park.ts';
import { type Agent, hasRuntime, type Launch, type LaunchedAgent } from './record.ts';
import { type Run, reduceAgent } from './reducer.ts';
import { dispatchAction, requireLockedAgent } from './registry.ts';

interface PreparedLaunch {
  agent: Agent;
  target: PaneTarget;
  environment: Environment;
}

const PLACEHOLDER_SCRIPT = 'echo "No runtime yet. Start it with: thrum tmux launch $0"; exec cat >/dev/null';
const RESUME_FAILED_NOTICE =
  'Your earlier conversation could not be resumed. Go on from the snapshot and checkpoint below.';
const INTERRUPTED_NOTICE =
  'Your runtime was stopped in the middle of a turn, and has been started again. Check whether your last step took effect, then go on.';

/**
 * Starts the runtime of the agent of `lock`, which the caller must have reconciled. A runtime that is still running is
 * replaced in its pane, and only after every step that can fail without side effects.
 */
export async function launchRuntime(
  context: AgentsContext,
  call: Call,
  lock: AgentLock,
  requestedSession?: string,
): Promise<Agent> {
  const { agent, target, environment } = await prepareLaunch(context, call, lock, requestedSession);
  const { id, worktree } = agent;
  const { runtime, program } = requireLaunchable(context, call, agent);
  const { conversationId, notice } = planResumption(context, agent, runtime);
  const retry = conversationId ? 'resume' : agent.state === 'crashed' ? 'crash' : undefined;
  const launch: Launch = { ...createPendingLaunch(target), retry };
  const run: Run = {
    runtime: runtime.name,
    conversation: conversationId ?? null,
    startedAt: getTimestamp(context.clock),
    session: target.session,
  };
  const isRestart = hasRuntime(agent);
  const type = isRestart ? 'restart' : 'launch';
  const startingAgent = reduceAgent(agent, { type, run, launch });
  const [briefing, livenessFifoPath] = await Promise.all([
    context.briefing.buildLaunchBriefing(startingAgent, {
      trigger: conversationId ? 'resume' : 'start',
      notice,
      isPassedAtLaunch: runtime.planLaunch !== undefined,
    }),
    ensureLivenessFifo(context, id),
  ]);
  const launchDirectory = ensurePrivateDirectory(getLaunchDirectory(context, launch.tag));
  try {
    const plan = context.runtimes.planLaunch(runtime, {
      agent: startingAgent,
      launchDirectory,
      binDirectory: getBinDirectory(context),
      restartFile: getRestartFilePath(agent),
      agentDirectory: getAgentDirectory(context, id),
      briefing,
      environment,
      conversationId,
    });
    const worktreeEnvironment = context.worktrees.retargetEnvironment(environment, worktree);
    const identityVariables = buildIdentityVariables(context, agent, launch.tag, worktreeEnvironment.PATH);
    const permissionArgs = getPermissionArgs(runtime, agent.permissionMode);
    const command = writeLauncherScript({
      launchDirectory,
      livenessFifoPath,
      worktree,
      command: [program, ...runtime.command.slice(1), ...(plan?.args ?? []), ...permissionArgs],
      stdinPath: plan?.stdin,
      environment: { ...worktreeEnvironment, ...plan?.environment, ...identityVariables },
    });
    recordEnvironment(context, call, id, environment);
    if (isRestart) await terminateLaunch(context, agent.launch, { keepPane: true });
    // The launch is stored before its process exists, so that its first hook can be authenticated, and so that a
    // supervisor crash at this point leaves no untracked process.
    const prompted = briefing.firstPrompt !== undefined;
    dispatchAction(context, id, { type, run, launch: { ...launch, prompted } }, (transaction) => {
      if (agent.resumeFailed) transaction.emit(agentResumeFailedEvent, { agent_id: id });
      const by = call.caller.cause ?? getActorName(call);
      if (agent.startedAt) transaction.emit(isRestart ? agentRestartEvent : agentWakeEvent, { agent_id: id, by });
    });
    if (agent.launch) removeLaunchDirectory(context, agent.launch.tag);
    return await startPendingLaunch(context, lock, target, command, environment);
  } catch (error) {
    if (serializeError(error).code !== 'unknown') removeLaunchDirectory(context, launch.tag);
    throw error;
  }
}

/** Creates the tmux session of the agent of `lock` with a placeholder process, which `thrum tmux launch` replaces. */
export async function createEmptySession(
  context: AgentsContext,
  call: Call,
  lock: AgentLock,
  requestedSession: string | undefined,
): Promise<Agent> {
  const { agent, target, environment } = await prepareLaunch(context, call, lock, requestedSession);
  recordEnvironment(context, call, agent.id, environment);
  dispatchAction(context, agent.id, { type: 'prepare', session: target.session, launch: createPendingLaunch(target) });
  return startPendingLaunch(context, lock, target, ['/bin/sh', '-c', PLACEHOLDER_SCRIPT, target.session], environment);
}

/**
 * Returns the runtime of `agent` and its executable. Throws if the runtime is not installed or set up, or lacks the
 * agent's permission mode.
 */
export function requireLaunchable(
  context: AgentsContext,
  call: Call,
  agent: Agent,
): { runtime: Runtime; program: string } {
  const { runtimes } = context;
  const environment = getEnvironment(context, call, agent.id);
  const runtime = runtimes.requireRuntime(
    agent.runtime ?? runtimes.resolveDefaultRuntime(environment.PATH, agent.worktree),
  );
  getPermissionArgs(runtime, agent.permissionMode);
  const program = requireProgram(runtime, environment.PATH, agent.worktree);
  runtimes.requireSetup(runtime, environment);
  return { runtime, program };
}

/** Claims the agent, selects its session, cleans up after its previous run, and rebuilds its worktree if necessary. */
async function prepareLaunch(
  context: AgentsContext,
  call: Call,
  lock: AgentLock,
  requestedSession: string | undefined,
): Promise<PreparedLaunch> {
  await context.remoteAgents.current.claimAgent(call, lock);
  const environment = getEnvironment(context, call, lock.agentId);
  const target = await resolvePaneTarget(context, call, requireLockedAgent(context, lock), requestedSession);
  await endExternalSession(context, call, lock);
  const agent = requireLockedAgent(context, lock);
  if (agent.launch?.phase === 'ended') await terminateLaunch(context, agent.launch, { keepPane: true });
  await context.snapshots.captureSnapshot(agent);
  await context.worktrees.ensureWorktree(call, agent, environment);
  return { agent: requireLockedAgent(context, lock), target, environment };
}

/**
 * Parks an agent that has a session outside tmux. thrum does not know that session's pid, so it can only warn the user.
 */
async function endExternalSession(context: AgentsContext, call: Call, lock: AgentLock): Promise<void> {
  const { id, state, launch } = requireLockedAgent(context, lock);
  if (state !== 'running' || launch) return;
  call.report(
    `${id} had a session outside tmux, which thrum cannot terminate. Close that session if it is still open.`,
  );
  await parkAgent(context, call, lock, { by: 'operator', force: true });
}

/**
 * Returns the conversation to resume, and the notice for the briefing. An agent that chose to stop continues from its
 * snapshot. After an involuntary stop, its conversation is more recent than any snapshot.
 */
function planResumption(
  { snapshots }: AgentsContext,
  agent: Agent,
  runtime: Runtime,
): { conversationId?: string; notice?: string | undefined } {
  const { id, state, parkedBy, conversation } = agent;
  if (agent.resumeFailed) return { notice: RESUME_FAILED_NOTICE };
  const wasInvoluntary =
    ['crashed', 'lost', 'failed'].includes(state) || parkedBy === 'idle' || parkedBy === 'shutdown';
  const snapshot = snapshots.latestSnapshots.get(id);
  const isSnapshotUnused = snapshot?.usedIn === null && snapshot.offeredIn === agent.startedAt;
  const isSnapshotCurrent = isSnapshotUnused || (state === 'asleep' && !snapshots.checkpoints.has(id));
  if (!wasInvoluntary || isSnapshotCurrent || !runtime.resumes || !conversation) return {};
  return { conversationId: conversation, notice: agent.interrupted ? INTERRUPTED_NOTICE : undefined };
}

function createPendingLaunch({ socket }: PaneTarget): Launch {
  return { socket, tag: generateId(), pane: '', process: null, server: null, phase: 'live' };
}

/** Runs `command` for the stored pending launch, and records its pane and processes. */
async function startPendingLaunch(
  context: AgentsContext,
  lock: AgentLock,
  target: PaneTarget,
  command: string[],
  environment: Environment,
): Promise<Agent> {
  const agent = requireLockedAgent(context, lock) as LaunchedAgent;
  const { id, launch, worktree } = agent;
  try {
    context.livenessMonitor.watchLaunch(agent);
    const variableNames = context.variableTable.get(id)?.names ?? Object.keys(environment);
    const pane = await openPane(target, { tag: launch.tag, command, cwd: worktree, environment, variableNames });
    return dispatchAction(context, id, {
      type: 'recordPane',
      session: pane.session,
      launch: bindLaunchToPane(launch, pane),
    });
  } catch (error) {
    const { code, message } = serializeError(error);
    // After `unknown` or `store_write_failed` the pane may exist, so the launch stays pending until it is reconciled.
    if (code !== 'unknown' && code !== 'store_write_failed')
      dispatchAction(context, id, { type: 'abandonLaunch', event: 'fail', failure: message });
    throw error;
  }
}

function buildIdentityVariables(
  context: AgentsContext,
  agent: Agent,
  tag: string,
  searchPath = '/usr/bin:/bin',
): Environment {
  return {
    [LAUNCH_ID_VARIABLE]: getLaunchId(context, tag),
    [HOME_VARIABLE]: context.stateDirectory,
    THRUM_AGENT: agent.id,
    ...(agent.model ? { THRUM_MODEL: agent.model } : {}),
    ...(agent.effort ? { THRUM_EFFORT: agent.effort } : {}),
    ...(agent.permissionMode ? { THRUM_PERMISSION_MODE: agent.permissionMode } : {}),
    PATH: `${getBinDirectory(context)}:${searchPath}`,
  };
}
