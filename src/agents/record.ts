// The stored record of an agent, and pure queries on it. Property names and their values are the stored format.
import type { ProcessRef } from '../processes/table.ts';
import type { AgentActivity, AgentState, AgentStatus, ParkCause } from '../protocol/member.ts';
import type { PermissionMode } from '../runtimes/index.ts';
import type { PaneRef } from '../tmux/panes.ts';

/** One program in one pane. Until tmux has created the pane, `pane` is empty and both processes are `null`. */
export interface Launch extends PaneRef {
  process: ProcessRef | null;
  server: ProcessRef | null;
  /** `ended` means that the pane's process has exited, and `swept` that its descendants have been terminated too. */
  phase: 'live' | 'ended' | 'swept';
  /** Set if the launch resumes a conversation or follows a crash. A failure to start is then retried. */
  retry?: 'resume' | 'crash' | undefined;
  /** The launch has a first prompt, so the runtime starts a turn as soon as it is ready. */
  prompted?: boolean;
}

export interface WakeCondition {
  wakeAt?: string | null;
  wakeOnMail?: boolean;
}

/** The settings that the user selects. They apply to every launch. */
export interface AgentProfile {
  role: string;
  module: string;
  runtime: string | null;
  model: string | null;
  effort: string | null;
  /** If unset, the runtime's own setting applies. */
  permissionMode?: PermissionMode | null;
}

export interface Agent extends AgentProfile, WakeCondition {
  id: string;
  worktree: string;
  /** The last known branch, which is used when the worktree is missing. */
  branch: string | null;
  state: AgentState;
  activity: AgentActivity;
  /** The text of the open dialog while `activity` is `waiting`. */
  waitingFor: string | null;
  /** The dialog opened while another may still have been open, so the pane may show either one. */
  dialogsOverlap?: boolean;
  status: AgentStatus;
  intent: string | null;
  session: string | null;
  /** The latest launch, which is kept after it ends. `null` for an agent outside tmux. */
  launch: Launch | null;
  /** The runtime's id for the current conversation. */
  conversation: string | null;
  parkedBy: ParkCause | null;
  /** Set before the runtime is terminated, so that the next supervisor can complete an interrupted park. */
  parking: ParkCause | null;
  /** The cause and wake condition to record for the next sleep, regardless of what triggers that sleep. */
  askedToPark?: (WakeCondition & { by: ParkCause }) | null;
  /** The time since which a wake has been waiting for a free slot under `maxRunning`. */
  wakeQueuedAt?: string | null;
  /** The time at which the runtime's usage limit is expected to reset. */
  limitedUntil?: string | null;
  /** The start of the latest turn, in milliseconds since the epoch. */
  turnStartedAt?: number;
  /** The last run ended during a turn. */
  interrupted?: boolean;
  /** The last launch exited while it was resuming `conversation`. */
  resumeFailed?: boolean;
  sessionEnded: boolean;
  /** The reason for the state `crashed`, `failed` or `lost`. */
  failure: string | null;
  createdAt: string;
  /** The start of the latest run (a launch, or a session outside tmux). It also serves as the id of that run. */
  startedAt: string | null;
  changedAt: string;
}

export type LaunchedAgent = Agent & { launch: Launch };

/** The trigger of an automatic wake. `forced` is a schedule that the operator added with `--wake`. */
export type WakeCause = 'mail' | 'time' | 'commitment' | 'schedule' | 'forced';

/** Returns whether the record has a live pane, which may not have a runtime yet. Does not query tmux. */
export function hasPane(agent: Agent): agent is LaunchedAgent {
  return agent.launch?.phase === 'live';
}

export function hasRuntime(agent: Agent): agent is LaunchedAgent {
  return hasPane(agent) && agent.state !== 'created';
}

/** Returns the value of `interrupted` for a run that ends now. For a stopped agent, returns the stored value. */
export function isTurnUnfinished({ state, activity, interrupted = false }: Agent): boolean {
  return state === 'running' ? activity === 'working' || activity === 'waiting' : interrupted;
}

/**
 * Returns whether `cause` may wake the agent without an explicit command. The rules are strict, as a launch consumes
 * tokens.
 */
export function canAutoWake({ state, parkedBy, wakeOnMail, wakeAt }: Agent, cause: WakeCause): boolean {
  if (state !== 'asleep' || parkedBy === 'shutdown') return false;
  if (parkedBy === 'self' || parkedBy === 'operator') return cause === 'forced';
  if (cause === 'mail') return wakeOnMail === true;
  return cause === 'time' ? !!wakeAt : true;
}

export function createAgentRecord(id: string, worktree: string, createdAt: string): Agent {
  return {
    id,
    worktree,
    role: 'agent',
    module: 'main',
    runtime: null,
    model: null,
    effort: null,
    branch: null,
    state: 'created',
    activity: 'unknown',
    waitingFor: null,
    status: 'idle',
    intent: null,
    session: null,
    launch: null,
    conversation: null,
    parkedBy: null,
    parking: null,
    sessionEnded: false,
    failure: null,
    createdAt,
    startedAt: null,
    changedAt: createdAt,
  };
}

/** Returns the record of an agent that migrates from another machine. It is asleep until a command wakes it. */
export function buildImportedAgent(
  source: Pick<Agent, 'id' | 'worktree' | 'createdAt' | 'startedAt' | 'branch'> & { profile: AgentProfile },
): Agent {
  const { id, worktree, createdAt, profile, startedAt, branch } = source;
  const sleepFields = { state: 'asleep', parkedBy: 'operator', sessionEnded: true, session: id } as const;
  return { ...createAgentRecord(id, worktree, createdAt), ...profile, ...sleepFields, startedAt, branch };
}
