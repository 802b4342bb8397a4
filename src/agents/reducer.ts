// The state machine of an agent. Every change to the record is a named action, which `reduceAgent` applies.
import type { AgentActivity, AgentState, AgentStatus, ParkCause } from '../protocol/member.ts';
import type { RuntimeEvent } from '../runtimes/index.ts';
import { ThrumError } from '../util/errors.ts';
import { sanitizeText, truncateText } from '../util/text.ts';
import type { Agent, Launch, WakeCondition } from './record.ts';

/** The events that end a launch without a park. */
export type ExitEvent = 'crash' | 'vanish' | 'fail';
/** `prepare` creates a session with no runtime, `join` starts one outside tmux, and `restart` reuses a live pane. */
export type LifecycleEvent = 'prepare' | 'launch' | 'restart' | 'ready' | 'join' | 'park' | ExitEvent;

/** An action that can create the record. */
type CreationAction =
  /** Stores a new agent. For an existing agent, it replaces only the profile, worktree, branch and conversation. */
  | { type: 'register'; agent: Agent }
  /** Stores an agent that migrates from another machine. */
  | { type: 'import'; agent: Agent };

type UpdateAction =
  // Starting a run
  | { type: 'queueWake'; queuedAt: string }
  | { type: 'cancelQueuedWake'; failure: string }
  | { type: 'prepare'; session: string; launch: Launch }
  | { type: 'launch' | 'restart'; run: Run; launch: Launch }
  | { type: 'join'; startedAt: string }
  | { type: 'recordPane'; session: string | null; launch: Launch }
  // During a run
  | { type: 'runtimeEvent'; event: RuntimeEvent; timeMs: number }
  /** Records an activity that was inferred from the screen or from a probe. */
  | { type: 'inferActivity'; activity: Exclude<AgentActivity, 'waiting'> }
  | { type: 'inferDialog'; dialogText: string }
  | { type: 'closeDialog' }
  | { type: 'recordLimit'; limitedUntil: string | null }
  | { type: 'setStatus'; status: AgentStatus }
  | { type: 'setIntent'; intent: string | null }
  | { type: 'endSession' | 'continueSession' }
  // Ending a run. `interrupted` is read before the runtime is terminated, because its last hooks change the activity.
  | { type: 'requestPark' | 'beginPark'; by: ParkCause; until: WakeCondition | undefined }
  | { type: 'cancelParkRequest' }
  | { type: 'park'; by: ParkCause; until: WakeCondition; interrupted: boolean; branch: string | null }
  | { type: 'setWakeCondition'; by: ParkCause; until: WakeCondition }
  | { type: 'recordExit'; event: ExitEvent; failure: string | null; interrupted: boolean }
  | { type: 'recordCleanup' }
  /** Ends a launch that has no remaining process, without a restart. */
  | { type: 'abandonLaunch'; event: 'vanish' | 'fail'; failure: string }
  // Location
  | { type: 'recordBranch'; branch: string | null }
  /** `relocate` sets the path after a repository move. `relocateCopy` also drops the source repository's launch. */
  | { type: 'relocate' | 'relocateCopy'; worktree: string };

export type AgentAction = CreationAction | UpdateAction;

export interface Run {
  runtime: string;
  conversation: string | null;
  startedAt: string;
  session: string;
}

/** The evidence that is available after the process of a launch has exited. */
export interface ExitObservation {
  state: AgentState;
  /** A park was in progress, the agent ended its session, or the user quit the runtime. */
  wasAnnounced: boolean;
  /** A pane outlives its process, so a missing pane means that the session was killed. */
  hasPane: boolean;
  exitStatus: number | undefined;
  hasFinalSnapshot: boolean;
  /** The launch was a recovery attempt that has a fallback. */
  canRetry: boolean;
}

const MAX_DIALOG_TEXT_LENGTH = 10_000;

const _ = null;

/** The next state for each state and event. `_` marks an invalid combination. */
// biome-ignore format: the columns are aligned
const TRANSITIONS: Record<AgentState, Record<LifecycleEvent, AgentState | null>> = {
  created:  { prepare: 'created', launch: 'starting', restart: _,          ready: _,         join: 'running', park: 'asleep', crash: 'created', vanish: 'created', fail: 'created' },
  starting: { prepare: _,         launch: _,          restart: 'starting', ready: 'running', join: _,         park: 'asleep', crash: 'crashed', vanish: 'lost',    fail: 'failed' },
  running:  { prepare: _,         launch: _,          restart: 'starting', ready: 'running', join: 'running', park: 'asleep', crash: 'crashed', vanish: 'lost',    fail: 'failed' },
  asleep:   { prepare: 'created', launch: 'starting', restart: _,          ready: _,         join: 'running', park: 'asleep', crash: _,         vanish: _,         fail: _ },
  crashed:  { prepare: 'created', launch: 'starting', restart: _,          ready: _,         join: 'running', park: 'asleep', crash: _,         vanish: 'lost',    fail: 'failed' },
  lost:     { prepare: 'created', launch: 'starting', restart: _,          ready: _,         join: 'running', park: 'asleep', crash: _,         vanish: _,         fail: _ },
  failed:   { prepare: 'created', launch: 'starting', restart: _,          ready: _,         join: 'running', park: 'asleep', crash: _,         vanish: _,         fail: _ },
};

const RUN_END_FIELDS = { activity: 'unknown', waitingFor: null, limitedUntil: null, askedToPark: null } as const;

/** The fields that a new run does not inherit from the previous one. */
const RUN_START_FIELDS = {
  ...RUN_END_FIELDS,
  parkedBy: null,
  parking: null,
  sessionEnded: false,
  failure: null,
  wakeAt: null,
  wakeOnMail: false,
  wakeQueuedAt: null,
  resumeFailed: false,
} as const;

/** Returns the state that `event` leads to from `state`, or `null` if the combination is invalid. */
export function getNextState(state: AgentState, event: LifecycleEvent): AgentState | null {
  return TRANSITIONS[state][event];
}

/**
 * Returns the record that results from applying `action` to `agent`, which is `undefined` for a new agent. Throws
 * `wrong_state` if the transition table forbids the action. Does not update `changedAt`.
 */
export function reduceAgent(agent: Agent | undefined, action: AgentAction): Agent {
  if (action.type === 'import') return action.agent;
  if (action.type === 'register') {
    if (!agent) return action.agent;
    const { worktree, branch, conversation, role, module, runtime, model, effort, permissionMode } = action.agent;
    return { ...agent, worktree, branch, conversation, role, module, runtime, model, effort, permissionMode };
  }
  if (!agent) throw new Error(`Cannot apply action "${action.type}": the agent record is undefined.`);
  return { ...agent, ...computeChanges(agent, action) };
}

/** Returns the lifecycle event for the exit that `observation` describes. */
export function classifyExit(observation: ExitObservation): ExitEvent | 'park' {
  const { state, wasAnnounced, hasPane, exitStatus, hasFinalSnapshot, canRetry } = observation;
  if (wasAnnounced) return 'park';
  if (!hasPane) return hasFinalSnapshot && state !== 'created' ? 'park' : 'vanish';
  if (state === 'starting') return canRetry ? 'crash' : 'fail';
  return exitStatus === 0 ? 'vanish' : 'crash';
}

function computeChanges(agent: Agent, action: UpdateAction): Partial<Agent> {
  switch (action.type) {
    case 'queueWake':
      return { wakeQueuedAt: agent.wakeQueuedAt ?? action.queuedAt };
    case 'cancelQueuedWake':
      return { wakeQueuedAt: null, failure: action.failure };
    case 'prepare':
      return { ...computeRunStart(agent, 'prepare'), session: action.session, launch: action.launch };
    case 'launch':
    case 'restart':
      return { ...computeRunStart(agent, action.type), ...action.run, launch: action.launch };
    case 'join':
      return { ...computeRunStart(agent, 'join'), launch: null, session: null, startedAt: action.startedAt };
    case 'recordPane':
      return { session: action.session, launch: action.launch };
    case 'runtimeEvent':
      return computeRuntimeEventChanges(agent, action.event, action.timeMs);
    case 'inferActivity':
      return { activity: action.activity, waitingFor: null };
    case 'inferDialog':
      return { activity: 'waiting', waitingFor: action.dialogText };
    case 'closeDialog':
      return { activity: agent.state === 'starting' ? 'unknown' : 'working', waitingFor: null };
    case 'recordLimit':
      return { limitedUntil: action.limitedUntil };
    case 'setStatus':
      return { status: action.status };
    case 'setIntent':
      return { intent: action.intent };
    case 'endSession':
      return { sessionEnded: true };
    case 'continueSession':
      return { sessionEnded: false };
    case 'requestPark':
      return { askedToPark: { by: action.by, ...action.until } };
    case 'cancelParkRequest':
      return { askedToPark: null };
    case 'beginPark': {
      const askedToPark = agent.askedToPark ?? { by: action.by, ...action.until };
      return { parking: action.by, askedToPark, status: 'idle', sessionEnded: true };
    }
    case 'park':
      return {
        ...RUN_END_FIELDS,
        ...computeSleepFields(action.by, action.until),
        state: requireNextState(agent, 'park'),
        launch: setLaunchPhase(agent.launch, 'swept'),
        interrupted: action.interrupted,
        branch: action.branch,
        wakeQueuedAt: null,
        parking: null,
        sessionEnded: true,
        status: 'idle',
        failure: null,
      };
    case 'setWakeCondition':
      return computeSleepFields(action.by, action.until);
    case 'recordExit':
      return {
        ...RUN_END_FIELDS,
        state: requireNextState(agent, action.event),
        launch: setLaunchPhase(agent.launch, 'ended'),
        interrupted: action.interrupted,
        failure: action.failure,
        resumeFailed: agent.state === 'starting' && agent.launch?.retry === 'resume' && action.event === 'crash',
      };
    case 'recordCleanup':
      return { launch: setLaunchPhase(agent.launch, 'swept') };
    case 'abandonLaunch': {
      const state = requireNextState(agent, action.event);
      return { state, failure: action.failure, launch: setLaunchPhase(agent.launch, 'swept') };
    }
    case 'recordBranch':
      return { branch: action.branch };
    case 'relocate':
      return { worktree: action.worktree };
    case 'relocateCopy': {
      const state = agent.state === 'created' ? 'created' : requireNextState(agent, 'park');
      const parkedBy = state === 'asleep' ? 'operator' : null;
      const { worktree } = action;
      return { worktree, state, parkedBy, launch: null, parking: null, activity: 'unknown', waitingFor: null };
    }
  }
}

function computeRuntimeEventChanges(agent: Agent, event: RuntimeEvent, timeMs: number): Partial<Agent> {
  if (agent.state !== 'starting' && agent.state !== 'running') return {};
  // A turn also proves that the runtime is ready, in case its `ready` hook did not fire.
  const isReady = event.type === 'ready' || event.type === 'prompt' || event.type === 'stop';
  return {
    ...computeActivityChanges(agent, event, timeMs),
    state: isReady ? requireNextState(agent, 'ready') : agent.state,
    // A conversation cannot be resumed before its first turn, so the id in `ready` is ignored.
    conversation: (event.type === 'ready' ? undefined : event.conversation) ?? agent.conversation,
  };
}

function computeActivityChanges(agent: Agent, event: RuntimeEvent, timeMs: number): Partial<Agent> {
  switch (event.type) {
    case 'ready': {
      const isInFirstTurn = agent.launch?.prompted && (agent.state === 'starting' || agent.activity === 'working');
      const activity = event.activity ?? (isInFirstTurn ? 'working' : 'idle');
      return { activity, waitingFor: null, sessionEnded: false };
    }
    case 'prompt':
      // A prompt after `session end` means that the agent continues to work, so its next exit is not a sleep.
      return { activity: 'working', waitingFor: null, sessionEnded: false, turnStartedAt: timeMs };
    case 'tool':
    case 'answered':
      return { activity: 'working', waitingFor: null };
    case 'stop':
      return { activity: 'idle', waitingFor: null };
    case 'waiting': {
      // The operator approves this text, so it keeps its line breaks and has a high length limit.
      const waitingFor = truncateText(sanitizeText(event.asks ?? 'a dialog is up').trim(), MAX_DIALOG_TEXT_LENGTH);
      const isOtherDialogOpen = waitingFor !== agent.waitingFor || agent.dialogsOverlap === true;
      return { activity: 'waiting', waitingFor, dialogsOverlap: agent.activity === 'waiting' && isOtherDialogOpen };
    }
    case 'quit':
      return { sessionEnded: true };
    default:
      return {};
  }
}

function computeRunStart(agent: Agent, event: LifecycleEvent): Partial<Agent> {
  return { ...RUN_START_FIELDS, state: requireNextState(agent, event) };
}

function computeSleepFields(parkedBy: ParkCause, { wakeAt = null, wakeOnMail = false }: WakeCondition): Partial<Agent> {
  return { parkedBy, wakeAt, wakeOnMail };
}

function setLaunchPhase(launch: Launch | null, phase: Launch['phase']): Launch | null {
  return launch && { ...launch, phase };
}

function requireNextState({ id, state }: Agent, event: LifecycleEvent): AgentState {
  const nextState = getNextState(state, event);
  if (nextState) return nextState;
  const validStates = Object.entries(TRANSITIONS).flatMap(([name, nextStates]) => (nextStates[event] ? [name] : []));
  throw new ThrumError(
    'wrong_state',
    `Cannot apply "${event}" to agent "${id}": its state is ${state}, expected one of ${validStates.join(', ')}.`,
    'See `thrum team`.',
  );
}
