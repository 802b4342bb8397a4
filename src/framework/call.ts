// One invocation of an operation, its caller, and the access checks on that caller.
import type { Access } from '../protocol/manifest.ts';
import type { AttachTarget } from '../tmux/attach.ts';
import type { Environment } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';
import type { CoreDependencies } from './dependencies.ts';

export const COORDINATOR_ROLE = 'coordinator';

export interface Caller {
  kind: 'operator' | 'agent';
  /** The calling agent. For the operator, the agent whose worktree contains `cwd`. */
  agentId: string | undefined;
  /** The role of a calling agent, on this machine or another. */
  role?: string | undefined;
  cwd: string;
  /** Absent for a call over the network. */
  env: Environment | undefined;
  /** The trigger of a call that the supervisor makes itself, such as `queue`. */
  cause?: string;
  /** The operator passed `--force`: start an agent although it may be running on an unreachable machine. */
  overridesClaim?: boolean;
}

export interface Call {
  caller: Caller;
  /** Aborted when the caller disconnects or the supervisor stops. Use it to cancel waits, but never writes. */
  signal: AbortSignal;
  /** Sends a progress message or a warning to the caller's stderr. */
  report(text: string): void;
  /** Attaches the caller's terminal to a pane after the call. Absent if the caller has no terminal. */
  attach?: ((target: AttachTarget) => void) | undefined;
}

/** Thrown when a call is queued for an offline machine. The call has neither failed nor completed. */
export class QueuedError extends ThrumError {
  constructor(machine: string, idempotencyKey: string, hint = 'The call runs when that machine reconnects.') {
    super('queued', `Queued for ${machine}, which has not responded.`, hint, {
      machine,
      idempotency_key: idempotencyKey,
    });
  }
}

/**
 * Returns a call with operator access and no environment, for work that `cause` triggered. `report` writes to
 * the log.
 */
export function createInternalCall(
  { root, log, stopSignal }: Pick<CoreDependencies, 'root' | 'log' | 'stopSignal'>,
  cause: string,
): Call {
  return {
    caller: { kind: 'operator', agentId: undefined, cwd: root, env: undefined, cause },
    signal: stopSignal,
    report: (text) => log.info({ cause }, text),
  };
}

/** Throws `forbidden` or `no_identity` unless the caller has `access`. `action` is an operation name or a phrase. */
export function requireAccess(call: Call, access: Access, action: string): void {
  if (access === 'self') requireCallerAgentId(call);
  if (access === 'self' || access === 'any' || call.caller.kind === 'operator') return;
  if (access === 'coordinator' && isCoordinatorOrOperator(call)) return;
  const allowedCallers = access === 'operator' ? 'the operator' : 'the operator or a coordinator';
  throw new ThrumError(
    'forbidden',
    `"${action.replaceAll('.', ' ')}" is for ${allowedCallers}; the caller is agent "${call.caller.agentId}".`,
    `Ask ${allowedCallers} to do it.`,
  );
}

export function isCoordinatorOrOperator({ caller }: Call): boolean {
  return caller.kind === 'operator' || caller.role === COORDINATOR_ROLE;
}

/** Throws `forbidden` unless the caller is the agent `agentId`, a coordinator or the operator. */
export function requireSelfOrCoordinator(call: Call, agentId: string, action: string): void {
  if (call.caller.agentId !== agentId) requireAccess(call, 'coordinator', `${action} for another agent`);
}

/** Returns the id of the agent that the caller acts for. Throws `no_identity` if there is none. */
export function requireCallerAgentId({ caller }: Call): string {
  if (caller.agentId !== undefined) return caller.agentId;
  throw new ThrumError(
    'no_identity',
    `This command needs an agent, but the caller is not an agent and ${caller.cwd} is not in an agent's worktree.`,
    "Run the command in an agent's worktree, or start an agent here with `thrum tmux start`.",
  );
}

/** Returns the name under which records and envelopes attribute the call: an agent id, or `operator`. */
export function getActorName({ caller }: Call): string {
  return caller.kind === 'agent' && caller.agentId ? caller.agentId : 'operator';
}

/**
 * Returns whether the calling process belongs to agent `agentId`; `false` for the operator in that agent's
 * worktree.
 */
export function isCalledByAgent({ caller }: Call, agentId: string): boolean {
  return caller.kind === 'agent' && caller.agentId === agentId;
}
